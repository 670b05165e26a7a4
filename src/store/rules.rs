//! Each cluster's rulebook, and what its projects have used.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sql::{Row, json, sql};
use super::{Store, Write};
use crate::model::report::HOUR_MS;
use crate::model::rulebook::Spending;

impl Store {
    /// Each with its name in lower case.
    pub async fn rules<T: DeserializeOwned>(&self, cluster: &str, kind: &str) -> Result<Vec<(String, T)>> {
        let rules = sql!("SELECT * FROM rules WHERE cluster = ? AND kind = ?", cluster, kind);
        rules.all(self.readers(), |row| Ok((row.get("name")?, row.json("json")?))).await
    }

    /// By owner.
    pub async fn project_use(
        &self,
        cluster: &str,
        project: &str,
        since: Option<Timestamp>,
    ) -> Result<Vec<(String, Spending)>> {
        let spending = |row: &Row| {
            let sum = |column| row.get::<u64>(column).map(|sum| sum as f64);
            let (core_hours, gpu_hours) = (sum("core_ms")? / HOUR_MS as f64, sum("gpu_ms")? / HOUR_MS as f64);
            Ok((row.get("owner")?, Spending { core_hours, gpu_hours, cost: sum("cost")? / 1e6 }))
        };
        let sums = "SELECT owner, CAST(SUM(core_ms) AS BIGINT) AS core_ms, CAST(SUM(gpu_ms) AS BIGINT) AS gpu_ms,
            CAST(SUM(cost) AS BIGINT) AS cost FROM usage WHERE cluster = ? AND project = ?";
        let sums = sql!(sums, cluster, project).and("hour >= ?", since);
        sums.then(sql!("GROUP BY owner")).all(self.readers(), spending).await
    }
}

impl Write<'_> {
    pub async fn save_rule(
        &mut self,
        cluster: &str,
        kind: &str,
        name: &str,
        rule: &(impl Serialize + Sync),
    ) -> Result<()> {
        let statement = "INSERT INTO rules VALUES (?, ?, ?, ?) ON CONFLICT (cluster, kind, name) DO UPDATE SET json = excluded.json";
        sql!(statement, cluster, kind, name, json(rule)).run(&mut self.tx).await.map(drop)
    }

    pub async fn remove_rule(&mut self, cluster: &str, kind: &str, name: &str) -> Result<()> {
        let statement = "DELETE FROM rules WHERE cluster = ? AND kind = ? AND name = ?";
        sql!(statement, cluster, kind, name).run(&mut self.tx).await.map(drop)
    }
}
