//! What a backend reads to take up its cluster again.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{ACTIVE, job, task};
use crate::model::JobKey;
use crate::model::job::Job;
use crate::model::spec::JobSpec;
use crate::store::Store;
use crate::store::changes::TaskProgress;
use crate::store::sql::{Row, ToValue, among, sql};

/// All that a backend needs to take a job up again.
pub struct StoredJob {
    pub job: Job,
    pub spec: JobSpec,
    pub tasks: Vec<TaskProgress>,
    pub backend_state: String,
}

/// What a scheduler learns from a job that has run.
pub struct PastJob {
    /// In lower case.
    pub user: String,
    pub project: String,
    pub core_ms: u64,
    pub time_limit_seconds: Option<u64>,
    /// Its end, or else its start.
    pub last_at: Timestamp,
    /// None unless it has run to its end.
    pub took_ms: Option<i64>,
}

impl Store {
    pub async fn last_job_id(&self, cluster: &str) -> Result<i64> {
        sql!("SELECT COALESCE(MAX(last_job_id), 0) AS it FROM clusters WHERE name = ?", cluster)
            .single(self.readers())
            .await
    }

    /// Those of the newest jobs that have started, newest first.
    pub async fn past_jobs(&self, cluster: &str, count: u32) -> Result<Vec<PastJob>> {
        let statement =
            "SELECT lower_owner, project, core_ms, time_limit_seconds, COALESCE(ended_at, started_at) AS last_at,
            CASE WHEN state <> 'canceled' THEN ended_at - started_at END AS took_ms
            FROM jobs WHERE cluster = ? AND started_at IS NOT NULL ORDER BY key DESC LIMIT ?";
        let past = |row: &Row| {
            Ok(PastJob {
                user: row.get("lower_owner")?,
                project: row.get("project")?,
                core_ms: row.get("core_ms")?,
                time_limit_seconds: row.get("time_limit_seconds")?,
                last_at: row.get("last_at")?,
                took_ms: row.get("took_ms")?,
            })
        };
        sql!(statement, cluster, count).all(self.readers(), past).await
    }

    pub async fn active_jobs(&self, cluster: &str) -> Result<Vec<StoredJob>> {
        self.stored_jobs(&format!("cluster || '' = ? AND {ACTIVE}"), cluster).await
    }

    /// With their backend's state: those that have or had one of these ids, or else those that have not ended.
    pub async fn jobs_with_state(&self, cluster: &str, ids: Option<&[i64]>) -> Result<Vec<(Job, String)>> {
        let condition = match ids {
            None => sql!(format!("cluster || '' = ? AND {ACTIVE}"), cluster),
            Some(ids) => {
                let list = || among(ids.iter().map(i64::to_value).collect());
                sql!("key IN (SELECT key FROM jobs WHERE cluster = ? AND id", cluster)
                    .then(list())
                    .then(sql!("UNION SELECT job_key FROM other_job_ids WHERE id"))
                    .then(list())
                    .then(sql!(")"))
            }
        };
        let found = sql!("SELECT * FROM jobs WHERE").then(condition);
        let mut jobs = found.all(self.readers(), |row| Ok((job(row)?, row.get("backend_state")?))).await?;
        jobs.retain(|(job, _): &(Job, String)| job.cluster == cluster);
        Ok(jobs)
    }

    pub async fn open_submissions<T: DeserializeOwned>(&self, cluster: &str) -> Result<Vec<T>> {
        sql!("SELECT json FROM open_submissions WHERE cluster = ?", cluster)
            .all(self.readers(), |row| row.json("json"))
            .await
    }

    pub async fn stored_job(&self, key: JobKey) -> Result<StoredJob> {
        self.stored_jobs("key = ?", key).await?.pop().with_context(|| format!("job {key} is gone"))
    }

    async fn stored_jobs(&self, condition: &str, value: impl ToValue + Send + Sync) -> Result<Vec<StoredJob>> {
        let jobs =
            sql!(format!("SELECT * FROM jobs JOIN job_specs ON job_key = key WHERE {condition} ORDER BY key"), value);
        let stored = |row: &Row| {
            Ok(StoredJob {
                job: job(row)?,
                spec: row.json("json")?,
                tasks: Vec::new(),
                backend_state: row.get("backend_state")?,
            })
        };
        let mut jobs = jobs.all(self.readers(), stored).await?;
        let tasks = format!(
            "SELECT * FROM tasks WHERE job_key IN (SELECT key FROM jobs WHERE {condition}) ORDER BY job_key, number"
        );
        for task in sql!(tasks, value).all(self.readers(), task).await? {
            if let Ok(position) = jobs.binary_search_by_key(&task.job, |stored| stored.job.key) {
                jobs[position].tasks.push(task);
            }
        }
        Ok(jobs)
    }
}
