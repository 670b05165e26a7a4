//! Forgetting old jobs and audit records, in steps that hold up no other writer. Reports have tables of their own.

use anyhow::Result;
use jiff::Timestamp;

use super::Store;
use super::sql::sql;

const JOBS_AT_ONCE: u32 = 100;
const ROWS_AT_ONCE: u32 = 2000;
const OF_A_JOB: [&str; 6] = ["other_job_ids", "job_specs", "notifications", "job_events", "tasks", "incident_jobs"];

impl Store {
    /// Those that ended before that time. What they left among the kept output and the charts has bounds of its own.
    pub async fn forget_jobs(&self, before: Timestamp) -> Result<()> {
        let oldest = "SELECT key FROM jobs WHERE ended_at < ? AND key NOT IN (SELECT job_key FROM launches)
            ORDER BY ended_at LIMIT ?";
        loop {
            let mut write = self.write().await?;
            let keys = sql!(oldest, before, JOBS_AT_ONCE).all(&mut *write.tx, |row| row.get::<i64>("key")).await?;
            if keys.is_empty() {
                return Ok(());
            }
            // Numbers need no quoting.
            let keys = Vec::from_iter(keys.iter().map(i64::to_string)).join(",");
            let attempts = format!(
                "DELETE FROM attempts WHERE (job_key, task, subtask, grant_key) IN
                (SELECT job_key, task, subtask, grant_key FROM attempts WHERE job_key IN ({keys}) LIMIT ?)"
            );
            if sql!(attempts, ROWS_AT_ONCE).run(&mut write.tx).await? < ROWS_AT_ONCE.into() {
                for table in OF_A_JOB {
                    sql!(format!("DELETE FROM {table} WHERE job_key IN ({keys})")).run(&mut write.tx).await?;
                }
                sql!(format!("DELETE FROM jobs WHERE key IN ({keys})")).run(&mut write.tx).await?;
            }
            write.commit().await?;
        }
    }

    pub async fn forget_audit(&self, before: Timestamp) -> Result<()> {
        let oldest = "DELETE FROM audit WHERE at < ? AND key IN (SELECT key FROM audit ORDER BY key LIMIT ?)";
        loop {
            let mut write = self.write().await?;
            let dropped = sql!(oldest, before, ROWS_AT_ONCE).run(&mut write.tx).await?;
            write.commit().await?;
            if dropped < ROWS_AT_ONCE.into() {
                return self.trim_logged_audit(before).await;
            }
        }
    }
}
