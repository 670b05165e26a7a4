//! Reading attempts. Only those that did not finish are indexed by state, so a good run costs one entry.

use anyhow::Result;
use jiff::Timestamp;

use super::Store;
use super::paging::{By, Order};
use super::sql::{Row, Sql, sql};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::ranges::RangeSet;
use crate::model::{JobKey, Page, Paging};

fn in_state(state: Option<AttemptState>) -> Sql {
    match state {
        None => sql!(""),
        Some(AttemptState::Finished) => sql!("AND state = 'finished'"),
        Some(state) => sql!("AND state <> 'finished' AND state = ?", state),
    }
}

impl Store {
    pub async fn attempts(
        &self,
        job: JobKey,
        task: u32,
        state: Option<AttemptState>,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        let found = sql!("SELECT * FROM attempts WHERE job_key = ? AND task = ?", job, task).then(in_state(state));
        let order = Order { by: &[By::Number("subtask"), By::Number("grant_key")], descending: false };
        found.page(self.readers(), order, paging, attempt).await
    }

    /// The attempts of its first task that count, of one subtask or of all.
    pub async fn runs(
        &self,
        job: JobKey,
        subtask: Option<u32>,
        state: Option<AttemptState>,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        let found = sql!("SELECT * FROM attempts WHERE job_key = ? AND task = 1 AND superseded = 0", job);
        let order = Order { by: &[By::Number("subtask"), By::Number("grant_key")], descending: false };
        found.and("subtask = ?", subtask).then(in_state(state)).page(self.readers(), order, paging, attempt).await
    }

    pub async fn latest_attempt(&self, job: JobKey, task: u32, subtask: u32) -> Result<Option<Attempt>> {
        let statement =
            "SELECT * FROM attempts WHERE job_key = ? AND task = ? AND subtask = ? ORDER BY grant_key DESC LIMIT 1";
        sql!(statement, job, task, subtask).first(self.readers(), attempt).await
    }

    pub async fn last_started_subtask(&self, job: JobKey, task: u32) -> Result<Option<u32>> {
        let statement = "SELECT subtask FROM attempts WHERE job_key = ? AND task = ? ORDER BY subtask DESC LIMIT 1";
        sql!(statement, job, task).first(self.readers(), |row| row.get("subtask")).await
    }

    /// The subtasks whose attempt that counts is in this state.
    pub async fn subtasks_in(&self, job: JobKey, task: u32, state: AttemptState) -> Result<RangeSet> {
        self.subtasks_where(job, task, in_state(Some(state))).await
    }

    /// Those whose attempt that counts has started or ended at this time or later.
    pub async fn subtasks_changed_since(&self, job: JobKey, task: u32, since: Timestamp) -> Result<RangeSet> {
        self.subtasks_where(job, task, sql!("AND COALESCE(ended_at, started_at) >= ?", since)).await
    }

    /// The first start and the last end among its attempts that count.
    pub async fn task_span(&self, job: JobKey, task: u32) -> Result<[Option<Timestamp>; 2]> {
        let statement = "SELECT MIN(started_at) AS low, MAX(ended_at) AS high
            FROM attempts WHERE job_key = ? AND task = ? AND superseded = 0";
        let span = sql!(statement, job, task).first(self.readers(), |row| Ok([row.get("low")?, row.get("high")?]));
        Ok(span.await?.unwrap_or_default())
    }

    /// How many attempts of a subtask, or of all of a task's, no longer count.
    pub async fn times_rerun(&self, job: JobKey, task: u32, subtask: Option<u32>) -> Result<u64> {
        let statement = "SELECT COUNT(*) AS it FROM attempts WHERE job_key = ? AND task = ? AND superseded = 1";
        sql!(statement, job, task).and("subtask = ?", subtask).single(self.readers()).await
    }

    async fn subtasks_where(&self, job: JobKey, task: u32, condition: Sql) -> Result<RangeSet> {
        // Consecutive subtasks keep the same distance from their rank, so each run of them is one row.
        let ranked = "SELECT subtask, subtask - ROW_NUMBER() OVER (ORDER BY subtask) AS run
            FROM attempts WHERE job_key = ? AND task = ? AND superseded = 0";
        let runs = sql!("SELECT MIN(subtask) AS low, MAX(subtask) + 1 AS high FROM (")
            .then(sql!(ranked, job, task))
            .then(condition)
            .then(sql!(") AS ranked GROUP BY run"));
        let mut subtasks = RangeSet::default();
        subtasks.extend(runs.all(self.readers(), |row| Ok(row.get("low")?..row.get("high")?)).await?);
        Ok(subtasks)
    }
}

fn attempt(row: &Row) -> Result<Attempt> {
    Ok(Attempt {
        grant: row.get("grant_key")?,
        task: row.get("task")?,
        subtask: row.get("subtask")?,
        value: row.get("value")?,
        state: row.get("state")?,
        superseded: row.get("superseded")?,
        node: row.get("node")?,
        hosts: row.json("hosts")?,
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
        exit_code: row.get("exit_code")?,
        cause: row.get("cause")?,
        reason: row.get("reason")?,
        last_error: row.get("last_error")?,
        cpu_ms: row.get("cpu_ms")?,
        peak_memory_kb: row.get("peak_memory_kb")?,
        output_bytes: row.get("output_bytes")?,
        stdout: row.get("stdout")?,
        stderr: row.get("stderr")?,
    })
}
