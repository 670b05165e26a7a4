//! Reading jobs, their tasks and their history. Backends write them through [`super::changes`].

mod recovery;
mod search;

use anyhow::{Context, Result};

pub use self::recovery::{PastJob, StoredJob};
pub use self::search::{Direction, JobFilter, JobSort, Sight};
use super::Store;
use super::changes::TaskProgress;
use super::paging::{By, Order};
use super::sql::{Row, Sql, sql};
use crate::model::job::{Job, JobEvent, JobUsage};
use crate::model::person::Person;
use crate::model::spec::JobSpec;
use crate::model::{JobKey, Page, Paging, PersonKey};

const ACTIVE: &str = "state IN ('configuring', 'queued', 'running')";

pub(super) fn belongs_to(owner: Option<PersonKey>, account: &str) -> String {
    owner.map_or_else(|| format!("@{account}"), |key| key.to_string())
}

pub(super) fn is_of(person: &Person) -> Sql {
    let account = person.account.as_deref().map(|account| belongs_to(None, account));
    sql!("belongs_to IN (?, ?)", belongs_to(Some(person.key), ""), account)
}

impl Store {
    /// The latest job that had this id.
    pub async fn job(&self, cluster: &str, id: i64) -> Result<Option<Job>> {
        let latest = sql!("SELECT * FROM jobs WHERE cluster = ? AND id = ? ORDER BY key DESC LIMIT 1", cluster, id);
        latest.first(self.readers(), job).await
    }

    pub async fn job_by_key(&self, key: JobKey) -> Result<Option<Job>> {
        sql!("SELECT * FROM jobs WHERE key = ?", key).first(self.readers(), job).await
    }

    pub async fn job_with_idempotency_key(&self, owner: PersonKey, key: &str) -> Result<Option<Job>> {
        sql!("SELECT * FROM jobs WHERE owner_key = ? AND idempotency_key = ?", owner, key)
            .first(self.readers(), job)
            .await
    }

    pub async fn job_spec(&self, job: JobKey) -> Result<JobSpec> {
        let spec =
            sql!("SELECT json FROM job_specs WHERE job_key = ?", job).first(self.readers(), |row| row.json("json"));
        spec.await?.with_context(|| format!("job {job} has no description"))
    }

    pub async fn tasks(&self, job: JobKey, paging: &Paging) -> Result<Page<TaskProgress>> {
        let order = Order { by: &[By::Number("number")], descending: false };
        sql!("SELECT * FROM tasks WHERE job_key = ?", job).page(self.readers(), order, paging, task).await
    }

    pub async fn task(&self, job: JobKey, number: u32) -> Result<Option<TaskProgress>> {
        sql!("SELECT * FROM tasks WHERE job_key = ? AND number = ?", job, number).first(self.readers(), task).await
    }

    pub async fn job_events(&self, job: JobKey, paging: &Paging) -> Result<Page<JobEvent>> {
        let event =
            |row: &Row| Ok(JobEvent { at: row.get("at")?, kind: row.get("kind")?, message: row.get("message")? });
        sql!("SELECT * FROM job_events WHERE job_key = ?", job)
            .page(self.readers(), Order::NEWEST_FIRST, paging, event)
            .await
    }

    pub async fn times_requeued(&self, job: JobKey) -> Result<u64> {
        let statement = "SELECT COUNT(*) AS it FROM job_events WHERE job_key = ? AND kind = 'requeued'";
        sql!(statement, job).single(self.readers()).await
    }

    /// How many queued jobs come before this one.
    pub async fn jobs_ahead_of(&self, job: &Job) -> Result<u64> {
        let statement = "SELECT COUNT(*) AS it FROM jobs WHERE state = 'queued' AND cluster = ?
            AND (priority > ? OR priority = ? AND key < ?)";
        sql!(statement, job.cluster, job.priority, job.priority, job.key).single(self.readers()).await
    }
}

pub(super) fn job(row: &Row) -> Result<Job> {
    Ok(Job {
        key: row.get("key")?,
        owner_key: row.get("owner_key")?,
        cluster: row.get("cluster")?,
        id: row.get("id")?,
        name: row.get("name")?,
        owner: row.get("owner")?,
        account: row.get("account")?,
        project: row.get("project")?,
        priority: row.get("priority")?,
        state: row.get("state")?,
        reason: row.get("reason")?,
        last_error: row.get("last_error")?,
        subtasks: row.json("counts")?,
        cores: row.get("cores")?,
        cores_in_use: row.get("cores_in_use")?,
        time_limit_seconds: row.get("time_limit_seconds")?,
        nodes: row.get("nodes")?,
        usage: JobUsage {
            cpu_ms: row.get("cpu_ms")?,
            core_ms: row.get("core_ms")?,
            gpu_ms: row.get("gpu_ms")?,
            cost: row.get("cost")?,
            peak_memory_mb: row.get("peak_memory_mb")?,
            held_memory_mb: row.get("held_memory_mb")?,
        },
        facts: row.json("facts")?,
        submitted_at: row.get("submitted_at")?,
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
    })
}

fn task(row: &Row) -> Result<TaskProgress> {
    Ok(TaskProgress {
        job: row.get("job_key")?,
        number: row.get("number")?,
        reason: row.get("reason")?,
        counts: row.json("counts")?,
        queued: row.get("queued")?,
        canceled: row.get("canceled")?,
        unknown: row.get("unknown")?,
        ranges: row.json("ranges")?,
    })
}
