//! The audit trail. A record is committed with the change that it describes.

use anyhow::Result;

use super::paging::Order;
use super::sql::{self, Row, sql, values};
use super::{Store, Write};
use crate::model::person::AuditRecord;
use crate::model::{Page, Paging};

impl Write<'_> {
    pub async fn commit_with(mut self, record: AuditRecord) -> Result<()> {
        self.audit(&[record]).await?;
        self.commit().await
    }

    pub(super) async fn audit(&mut self, records: &[AuditRecord]) -> Result<()> {
        let rows =
            records.iter().map(|it| values![it.at, it.actor, it.door, it.origin, it.action, it.message]).collect();
        sql::insert(&mut self.tx, "audit (at, actor, door, origin, action, message)", rows, "").await
    }
}

impl Store {
    pub async fn failed_sign_ins(&self, name: &str, most: u32) -> Result<Vec<AuditRecord>> {
        let failures = sql!("SELECT * FROM audit WHERE action = 'person.sign_in_failed' AND actor = ?", name);
        Ok(failures.page(self.readers(), Order::NEWEST_FIRST, &Paging::first(most), record).await?.items)
    }

    pub async fn audit_trail(&self, paging: &Paging) -> Result<Page<AuditRecord>> {
        sql!("SELECT * FROM audit WHERE 1 = 1").page(self.readers(), Order::NEWEST_FIRST, paging, record).await
    }
}

pub(super) fn record(row: &Row) -> Result<AuditRecord> {
    Ok(AuditRecord {
        at: row.get("at")?,
        actor: row.get("actor")?,
        door: row.get("door")?,
        origin: row.get("origin")?,
        action: row.get("action")?,
        message: row.get("message")?,
    })
}
