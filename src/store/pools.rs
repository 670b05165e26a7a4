//! Elastic pools: each one's ledger, operations and log.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::paging::{By, Order};
use super::sql::{self, Row, json, overwriting, sql, values};
use super::{Store, Topic, Write};
use crate::model::pool::{PoolLogLine, PoolOperation};
use crate::model::{Page, Paging};

impl Store {
    pub async fn pool_ledgers<T: DeserializeOwned>(&self) -> Result<Vec<(String, T)>> {
        sql!("SELECT * FROM pools").all(self.readers(), |row| Ok((row.get("name")?, row.json("json")?))).await
    }

    /// Newest first.
    pub async fn pool_operations(&self, pool: &str, id: Option<u32>, paging: &Paging) -> Result<Page<PoolOperation>> {
        let found = sql!("SELECT * FROM pool_operations WHERE pool = ?", pool).and("id = ?", id);
        found
            .page(self.readers(), Order { by: &[By::Number("id")], descending: true }, paging, |row| row.json("json"))
            .await
    }

    /// Newest first.
    pub async fn pool_log(&self, pool: &str, operation: Option<u32>, paging: &Paging) -> Result<Page<PoolLogLine>> {
        let line = |row: &Row| {
            let (id, at, severity) = (row.get("key")?, row.get("at")?, row.get("severity")?);
            Ok(PoolLogLine { id, at, severity, operation: row.get("operation")?, message: row.get("message")? })
        };
        let found = sql!("SELECT * FROM pool_log WHERE pool = ?", pool).and("operation = ?", operation);
        found.page(self.readers(), Order::NEWEST_FIRST, paging, line).await
    }
}

impl Write<'_> {
    pub async fn save_pool(
        &mut self,
        pool: &str,
        ledger: &(impl Serialize + Sync),
        operations: &[&PoolOperation],
        lines: &[PoolLogLine],
    ) -> Result<()> {
        self.topics.push(Topic::Nodes);
        sql::insert(&mut self.tx, "pools", vec![values![pool, json(ledger)]], &overwriting("name", "json")).await?;
        let rows = operations.iter().map(|it| values![pool, it.id, it.ended_at, json(it)]).collect();
        sql::insert(&mut self.tx, "pool_operations", rows, &overwriting("pool, id", "ended_at, json")).await?;
        let rows = lines.iter().map(|it| values![pool, it.operation, it.at, it.severity, it.message]).collect();
        sql::insert(&mut self.tx, "pool_log (pool, operation, at, severity, message)", rows, "").await
    }

    pub async fn remove_pool_history(&mut self, before: Timestamp) -> Result<()> {
        sql!("DELETE FROM pool_operations WHERE ended_at < ?", before).run(&mut self.tx).await?;
        sql!("DELETE FROM pool_log WHERE at < ?", before).run(&mut self.tx).await.map(drop)
    }
}
