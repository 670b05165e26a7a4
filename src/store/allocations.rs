//! What jobs hold of nodes now. Backends write it through [`super::changes`].

use std::collections::HashMap;

use anyhow::Result;
use jiff::Timestamp;

use super::Store;
use super::changes::Holding;
use super::sql::{Row, sql};
use crate::model::{AllocationKey, JobKey, NodeKey};

/// A job that holds part of some nodes.
pub struct Holder {
    pub key: JobKey,
    pub started_at: Option<Timestamp>,
    pub cpu_ms: u64,
    pub core_ms: u64,
    pub shares: Vec<Share>,
}

pub struct Share {
    pub key: AllocationKey,
    pub node: NodeKey,
    pub cores: u32,
    pub memory_mb: u64,
    /// A bit for each of the node's `gpu_devices`.
    pub gpus: u64,
    /// Where no agent starts its work, how the titles of the processes that do begin, one to a line.
    pub titles: String,
}

impl Store {
    pub async fn holdings(&self, cluster: &str) -> Result<Vec<Holding>> {
        let holding = |row: &Row| {
            Ok(Holding {
                key: row.get("key")?,
                job: row.get("job_key")?,
                node: row.get("node_key")?,
                cores: row.get("cores")?,
                memory_mb: row.get("memory_mb")?,
                gpus: row.get("gpus")?,
                hourly_cost: row.get("hourly_cost")?,
                backend_state: row.get("backend_state")?,
            })
        };
        let statement = "SELECT a.* FROM allocations a JOIN jobs j ON j.key = a.job_key WHERE j.cluster || '' = ?";
        sql!(statement, cluster).all(self.readers(), holding).await
    }

    pub async fn holders(&self, cluster: &str, has_titles: bool) -> Result<Vec<Holder>> {
        // Left to itself, SQLite would walk the cluster's whole history.
        let statement =
            "SELECT a.key, a.job_key, a.node_key, a.cores, a.memory_mb, a.gpus, j.started_at, j.cpu_ms, j.core_ms,
            CASE WHEN ? = 1 THEN a.backend_state ELSE '' END AS titles
            FROM allocations a CROSS JOIN jobs j WHERE j.key = a.job_key AND j.cluster = ?";
        let mut holders = HashMap::new();
        for row in sql!(statement, has_titles, cluster).rows(self.readers()).await? {
            let (key, started_at) = (row.get("job_key")?, row.get("started_at")?);
            let job = Holder {
                key,
                started_at,
                cpu_ms: row.get("cpu_ms")?,
                core_ms: row.get("core_ms")?,
                shares: Vec::new(),
            };
            holders.entry(key).or_insert(job).shares.push(Share {
                key: row.get("key")?,
                node: row.get("node_key")?,
                cores: row.get("cores")?,
                memory_mb: row.get("memory_mb")?,
                gpus: row.get::<i64>("gpus")?.cast_unsigned(),
                titles: row.get("titles")?,
            });
        }
        Ok(holders.into_values().collect())
    }

    /// Where a job runs now, oldest first.
    pub async fn places_of(&self, job: JobKey) -> Result<Vec<(NodeKey, AllocationKey)>> {
        let places = sql!("SELECT node_key, key FROM allocations WHERE job_key = ? ORDER BY key", job);
        places.all(self.readers(), |row| Ok((row.get("node_key")?, row.get("key")?))).await
    }

    /// The owner of a job that this account has on this node now.
    pub async fn owner_of_work_on(&self, node: NodeKey, account: &str) -> Result<Option<String>> {
        let statement = "SELECT j.owner FROM allocations a JOIN jobs j ON j.key = a.job_key
            WHERE a.node_key = ? AND j.account = ? AND j.owner_key IS NOT NULL ORDER BY a.key LIMIT 1";
        sql!(statement, node, account).first(self.readers(), |row| row.get("owner")).await
    }
}
