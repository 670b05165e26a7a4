//! Launches. What their jobs tell is not repeated here.

use anyhow::Result;
use jiff::Timestamp;

use super::paging::Order;
use super::sql::{Row, json, sql};
use super::{Store, Topic, Write};
use crate::model::app::{Values, Way};
use crate::model::launch::LaunchState;
use crate::model::{JobKey, Page, Paging, PersonKey};

const OPEN: &str = "state NOT IN ('ended', 'failed')";

#[derive(Clone)]
pub struct StoredLaunch {
    pub id: String,
    pub owner: PersonKey,
    pub app: String,
    pub title: String,
    pub job: JobKey,
    pub way: Way,
    pub values: Values,
    /// `Queued` until the app has answered.
    pub state: LaunchState,
    pub reason: String,
    pub last_lines: String,
}

impl Store {
    pub async fn launch(&self, id: &str) -> Result<Option<StoredLaunch>> {
        sql!("SELECT * FROM launches WHERE id = ?", id).first(self.readers(), launch).await
    }

    pub async fn launches(&self, owner: PersonKey, paging: &Paging) -> Result<Page<StoredLaunch>> {
        let owned = sql!("SELECT * FROM launches WHERE owner_key = ?", owner);
        owned.page(self.readers(), Order::NEWEST_FIRST, paging, launch).await
    }

    /// Newest first.
    pub async fn open_launches(&self, owner: Option<PersonKey>) -> Result<Vec<StoredLaunch>> {
        let open = sql!(format!("SELECT * FROM launches WHERE {OPEN}")).and("owner_key = ?", owner);
        open.then(sql!("ORDER BY key DESC")).all(self.readers(), launch).await
    }

    pub async fn launches_over_before(&self, time: Timestamp, most: u32) -> Result<Vec<StoredLaunch>> {
        let old = format!("SELECT * FROM launches WHERE NOT {OPEN} AND changed_at < ? LIMIT ?");
        sql!(old, time, most).all(self.readers(), launch).await
    }
}

impl Write<'_> {
    pub async fn add_launch(&mut self, it: &StoredLaunch) -> Result<()> {
        self.topics.push(Topic::Launches);
        let statement = "INSERT INTO launches
            (id, owner_key, app, title, job_key, way, chosen, state, reason, last_lines, changed_at)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, '', '', ?)";
        let (way, values) = (json(&it.way), json(&it.values));
        let add = sql!(statement, it.id, it.owner, it.app, it.title, it.job, way, values, it.state, Timestamp::now());
        add.run(&mut self.tx).await.map(drop)
    }

    /// Says whether it was still in the state `from`.
    pub async fn change_launch(&mut self, it: &StoredLaunch, from: LaunchState) -> Result<bool> {
        self.topics.push(Topic::Launches);
        let statement =
            "UPDATE launches SET state = ?, reason = ?, last_lines = ?, changed_at = ? WHERE id = ? AND state = ?";
        Ok(sql!(statement, it.state, it.reason, it.last_lines, Timestamp::now(), it.id, from).run(&mut self.tx).await?
            > 0)
    }

    pub async fn remove_launch(&mut self, id: &str) -> Result<()> {
        self.topics.push(Topic::Launches);
        sql!("DELETE FROM launches WHERE id = ?", id).run(&mut self.tx).await.map(drop)
    }
}

fn launch(row: &Row) -> Result<StoredLaunch> {
    Ok(StoredLaunch {
        id: row.get("id")?,
        owner: row.get("owner_key")?,
        app: row.get("app")?,
        title: row.get("title")?,
        job: row.get("job_key")?,
        way: row.json("way")?,
        values: row.json("chosen")?,
        state: row.get("state")?,
        reason: row.get("reason")?,
        last_lines: row.get("last_lines")?,
    })
}
