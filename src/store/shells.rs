//! The shells that are open, and those whose nodes have yet to hear that they are closed.

use anyhow::Result;

use super::sql::{Row, sql};
use super::{Store, Write};
use crate::model::PersonKey;
use crate::model::shell::Shell;

const SHELLS: &str = "SELECT s.*, p.name AS owner FROM shells s JOIN people p ON p.key = s.owner_key WHERE 1 = 1";

impl Store {
    /// Oldest first.
    pub async fn shells(&self, owner: Option<PersonKey>) -> Result<Vec<Shell>> {
        sql!(SHELLS).and("owner_key = ?", owner).then(sql!("ORDER BY s.key")).all(self.readers(), shell).await
    }

    pub async fn shell(&self, id: &str) -> Result<Option<Shell>> {
        sql!(SHELLS).and("id = ?", Some(id)).first(self.readers(), shell).await
    }
}

impl Write<'_> {
    pub async fn count_open_shells(&mut self, owner: PersonKey) -> Result<u32> {
        let count = sql!("SELECT COUNT(*) AS it FROM shells WHERE owner_key = ? AND is_closed = 0", owner);
        count.single(&mut *self.tx).await
    }

    pub async fn add_shell(&mut self, it: &Shell) -> Result<()> {
        let statement =
            "INSERT INTO shells (id, owner_key, account, cluster, node_key, node, job_id, opened_at, is_closed)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)";
        let add =
            sql!(statement, it.id, it.owner_key, it.account, it.cluster, it.node_key, it.node, it.job, it.opened_at);
        add.run(&mut self.tx).await.map(drop)
    }

    /// Says whether it was open.
    pub async fn close_shell(&mut self, it: &Shell) -> Result<bool> {
        self.access_changes.push(it.owner_key);
        Ok(sql!("UPDATE shells SET is_closed = 1 WHERE id = ? AND is_closed = 0", it.id).run(&mut self.tx).await? > 0)
    }

    pub async fn remove_shell(&mut self, id: &str) -> Result<()> {
        sql!("DELETE FROM shells WHERE id = ?", id).run(&mut self.tx).await.map(drop)
    }
}

fn shell(row: &Row) -> Result<Shell> {
    Ok(Shell {
        id: row.get("id")?,
        owner_key: row.get("owner_key")?,
        owner: row.get("owner")?,
        account: row.get("account")?,
        cluster: row.get("cluster")?,
        node_key: row.get("node_key")?,
        node: row.get("node")?,
        job: row.get("job_id")?,
        opened_at: row.get("opened_at")?,
        is_closed: row.get("is_closed")?,
    })
}
