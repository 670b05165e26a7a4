//! Submitting, finding and managing jobs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Error, Result, Service};
use crate::backend::{self, Submission};
use crate::formats::sbatch::{Ask, Headers};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::cluster::{Feature, Forecast};
use crate::model::job::{Counts, Job, JobEvent, JobState, Task, Tile};
use crate::model::spec::{Environment, JobSpec, Run};
use crate::model::{Page, Paging, check_label};
use crate::store::changes::TaskProgress;
pub use crate::store::jobs::{Direction, JobFilter, JobSort};

pub const MAX_TILES: u32 = 1000;
pub(super) const MAX_WARNINGS: usize = 50;

/// What a task would run.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Preview {
    pub task: u32,
    pub subtasks: u32,
    pub first: Run,
    pub last: Run,
    /// What its script's `#SBATCH` lines ask for.
    pub asks: Vec<Ask>,
    pub warnings: Vec<String>,
    /// What Slurm would be sent. Null on a built-in cluster.
    pub sent: Option<String>,
}

/// What a job would run, and when.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct JobPreview {
    /// Its tasks.
    #[serde(flatten)]
    pub tasks: Page<Preview>,
    /// Null if the scheduler cannot tell.
    pub forecast: Option<Forecast>,
    /// These three as it would have them, with the defaults.
    pub template: String,
    pub project: String,
    pub time_limit_seconds: Option<u64>,
}

/// A job that has just been submitted.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    #[serde(flatten)]
    pub job: Job,
    /// What in it, or in its scripts' `#SBATCH` lines, has no effect or not the one that was meant.
    pub warnings: Vec<String>,
}

impl Service {
    /// A submission that is repeated with the same `idempotency_key` gives the job that the first one made.
    pub async fn submit(
        &self,
        caller: &Caller,
        cluster: &str,
        spec: JobSpec,
        idempotency_key: Option<String>,
    ) -> Result<Accepted> {
        spec.check_serves_no_app()?;
        self.submit_any(caller, cluster, spec, idempotency_key).await
    }

    pub(super) async fn submit_any(
        &self,
        caller: &Caller,
        cluster: &str,
        spec: JobSpec,
        idempotency_key: Option<String>,
    ) -> Result<Accepted> {
        let permit = caller.permit(Action::SubmitJob)?;
        let cluster = self.cluster(cluster)?;
        cluster.check_takes_jobs()?;
        idempotency_key.iter().try_for_each(|key| check_label("Idempotency-Key", key))?;
        let (spec, headers) = self.completed(caller, cluster, "submit", spec).await?;
        let (owner, account) = (caller.person.clone(), account_for_jobs(caller)?);
        let audit = permit.audit(String::new());
        let warnings = headers.all_warnings(MAX_WARNINGS);
        let submission =
            Submission { owner, account, spec, warnings: warnings.clone(), idempotency_key, is_draft: false, audit };
        let job = cluster.backend.submit(submission).await.map_err(|refusal| blamed(refusal, &headers))?;
        Ok(Accepted { job, warnings })
    }

    /// Checks a job without submitting it, and shows each task's first and last run.
    pub async fn preview(&self, caller: &Caller, cluster: &str, spec: JobSpec) -> Result<JobPreview> {
        caller.permit(Action::SubmitJob)?;
        let cluster = self.cluster(cluster)?;
        let (spec, headers) = self.completed(caller, cluster, "preview", spec).await?;
        if let Some(account) = &caller.person.account {
            cluster.backend.check(account, &spec).await.map_err(|refusal| blamed(refusal, &headers))?;
        }
        let scripts = cluster.backend.scripts(&spec)?;
        let previews = (0..spec.tasks.len()).zip(1..).map(|(index, task)| {
            let it = spec.task(index);
            let (first, last) = (it.run("{job}", task, 1), it.run("{job}", task, it.subtasks()));
            Preview {
                task,
                subtasks: if it.sweep.is_some() { it.subtasks() } else { headers.runs(index) },
                first,
                last,
                asks: headers.asks(index),
                warnings: headers.warnings(index),
                sent: scripts.get(index).cloned(),
            }
        });
        let tasks = Page { items: previews.collect(), next: None };
        let forecast = cluster.backend.forecast(&caller.person, &spec).await?;
        let JobSpec { template, project, time_limit_seconds, .. } = spec;
        Ok(JobPreview { tasks, forecast, template, project, time_limit_seconds })
    }

    /// Submits the same again, as the caller.
    pub async fn clone_job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Accepted> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let mut spec = self.submitted_spec(&job).await?;
        spec.check_repeatable()?;
        spec.base_env.take_if(|_| !job.belongs_to(&caller.person));
        self.submit(caller, cluster, spec, None).await
    }

    /// With no cluster, those of all clusters. Other people's jobs come without what they ran or wrote.
    pub async fn jobs(
        &self,
        caller: &Caller,
        cluster: Option<&str>,
        filter: &JobFilter,
        paging: &Paging,
    ) -> Result<Page<Job>> {
        caller.permit(Action::ViewCluster)?;
        let is_lead =
            cluster.zip(filter.project.as_ref()).is_some_and(|(at, project)| self.oversees(caller, at, project));
        let sight = self.sight(caller).filter(|_| !is_lead);
        let jobs = self.store.jobs(self.cluster_name(cluster)?, sight.as_ref(), filter, paging).await?;
        Ok(jobs.map(|job| redacted(caller, job)))
    }

    /// Those from a row on, counting from 0, and how many there are in all.
    pub async fn jobs_from_row(
        &self,
        caller: &Caller,
        cluster: &str,
        filter: &JobFilter,
        rows: (u64, u32),
    ) -> Result<(Vec<Job>, u64)> {
        caller.permit(Action::ViewCluster)?;
        let (cluster, sight) = (&self.cluster(cluster)?.name, self.sight(caller));
        let (jobs, total) = self.store.jobs_from_row(cluster, sight.as_ref(), filter, rows).await?;
        Ok((jobs.into_iter().map(|job| redacted(caller, job)).collect(), total))
    }

    pub async fn times_requeued(&self, caller: &Caller, job: &Job) -> Result<u64> {
        caller.permit_for(Action::ViewJob, job)?;
        Ok(self.store.times_requeued(job.key).await?)
    }

    pub async fn job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Job> {
        Ok(redacted(caller, self.permitted_job(caller, Action::ViewJob, cluster, id).await?))
    }

    /// How many queued jobs come before this one. None unless it is queued, in an order that the portal knows.
    pub async fn jobs_ahead(&self, caller: &Caller, job: &Job) -> Result<Option<u64>> {
        caller.permit_for(Action::ViewJob, job)?;
        if job.state != JobState::Queued || !self.cluster(&job.cluster)?.has(Feature::Priority) {
            return Ok(None);
        }
        match job.facts.position {
            Some(position) => Ok(Some(position.saturating_sub(1).into())),
            None if job.facts.held || job.facts.awaits_jobs || job.facts.expected_start_at.is_some() => Ok(None),
            None => Ok(Some(self.store.jobs_ahead_of(job).await?)),
        }
    }

    /// The job as it was submitted, with the site's defaults. The environment that a command line
    /// brought along may hold secrets, so it is left out.
    pub async fn job_spec(&self, caller: &Caller, cluster: &str, id: i64) -> Result<JobSpec> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        Ok(JobSpec { base_env: None, ..self.submitted_spec(&job).await? })
    }

    /// Unlike [`Self::job_spec`], with what its scripts' headers filled in.
    pub async fn job_as_run(&self, caller: &Caller, job: &Job) -> Result<JobSpec> {
        caller.permit_for(Action::ReadJob, job)?;
        Ok(JobSpec { base_env: None, stated: None, ..self.store.job_spec(job.key).await? })
    }

    pub(super) async fn submitted_spec(&self, job: &Job) -> Result<JobSpec> {
        if job.facts.external {
            let message = format!("Job {} was submitted outside the portal, which does not have its script.", job.id);
            return Err(Error::Conflict(message));
        }
        Ok(self.store.job_spec(job.key).await?.without_headers())
    }

    /// What a command line brought along with one of the caller's own jobs, for a copy of it. It is not for showing.
    pub async fn carried_environment(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Option<Environment>> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        Ok(self.submitted_spec(&job).await?.base_env.filter(|_| job.belongs_to(&caller.person)))
    }

    pub async fn tasks(&self, caller: &Caller, cluster: &str, id: i64, paging: &Paging) -> Result<Page<Task>> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let spec = self.store.job_spec(job.key).await?;
        let mut tasks = self.store.tasks(job.key, paging).await?;
        // Some may have been added since its description was read.
        tasks.items.retain(|task| task.number as usize <= spec.tasks.len());
        Ok(tasks.map(|progress| task_of(&job, &spec, progress)))
    }

    pub async fn task(&self, caller: &Caller, cluster: &str, id: i64, task: u32) -> Result<Task> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let (progress, spec) = (self.find_task(&job, task).await?, self.store.job_spec(job.key).await?);
        if task as usize > spec.tasks.len() {
            return Err(no_task(&job, task));
        }
        Ok(task_of(&job, &spec, progress))
    }

    pub async fn attempts(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        task: u32,
        state: Option<AttemptState>,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        self.find_task(&job, task).await?;
        Ok(self.store.attempts(job.key, task, state, paging).await?)
    }

    /// A task's subtasks in order, in at most [`MAX_TILES`] tiles of equal size.
    pub async fn sweep_map(&self, caller: &Caller, cluster: &str, id: i64, task: u32) -> Result<Vec<Tile>> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let progress = self.find_task(&job, task).await?;
        let running = self.store.subtasks_in(job.key, task, AttemptState::Running).await?;
        let failed = self.store.subtasks_in(job.key, task, AttemptState::Failed).await?;
        // What started since the task was read is in two of the sets.
        let mut queued = progress.queued;
        running.ranges().chain(failed.ranges()).for_each(|range| queued.remove(range));
        let (total, size) = (progress.counts.total(), progress.counts.total().div_ceil(MAX_TILES));
        let tile = |first: u32| {
            let span = first..(first + size).min(total + 1);
            let [queued, running, failed, canceled, unknown] =
                [&queued, &running, &failed, &progress.canceled, &progress.unknown]
                    .map(|set| set.count_in(span.clone()));
            let finished = (span.end - first).saturating_sub(queued + running + failed + canceled + unknown);
            Tile {
                first,
                last: span.end - 1,
                subtasks: Counts { queued, running, finished, failed, canceled, unknown },
            }
        };
        Ok((1..=total).step_by(size as usize).map(tile).collect())
    }

    /// Newest first.
    pub async fn job_history(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        paging: &Paging,
    ) -> Result<Page<JobEvent>> {
        let job = self.permitted_job(caller, Action::ViewJob, cluster, id).await?;
        Ok(self.store.job_events(job.key, paging).await?)
    }

    pub(super) async fn permitted_job(&self, caller: &Caller, action: Action, cluster: &str, id: i64) -> Result<Job> {
        let job = self.find_job(caller, cluster, id).await?;
        caller.permit_for(action, &job)?;
        Ok(job)
    }

    /// A job that the site hides from the caller does not exist for them.
    pub(super) async fn find_job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Job> {
        let cluster = self.cluster(cluster)?.name.as_str();
        let is_open = self.sight(caller).is_none_or(|sight| !sight.hides(Some(cluster)));
        let job = self.store.job(cluster, id).await?.filter(|job| is_open || job.belongs_to(&caller.person));
        job.ok_or_else(|| Error::NotFound(format!("Cluster {cluster} has no job {id}.")))
    }

    pub(super) async fn find_task(&self, job: &Job, task: u32) -> Result<TaskProgress> {
        self.store.task(job.key, task).await?.ok_or_else(|| no_task(job, task))
    }
}

pub fn no_task(job: &Job, task: u32) -> Error {
    Error::NotFound(format!("Job {} has no task {task}.", job.id))
}

pub(super) fn account_for_jobs(caller: &Caller) -> Result<String> {
    caller.account(" to run jobs as").map(String::from)
}

/// Names the `#SBATCH` line, if one is at fault.
pub(super) fn blamed(refusal: backend::Error, headers: &Headers) -> Error {
    match refusal {
        backend::Error::Invalid(fault) => headers.blame(fault).into(),
        other => other.into(),
    }
}

pub(super) fn task_of(job: &Job, spec: &JobSpec, progress: TaskProgress) -> Task {
    let TaskProgress { number, reason, counts, ranges, .. } = progress;
    let mut spec = spec.task(number as usize - 1);
    if !ranges.is_empty() {
        spec.set_ranges(ranges);
    }
    let state = if job.state == JobState::Configuring { job.state } else { counts.state() };
    Task { number, state, reason, subtasks: counts, spec }
}

fn redacted(caller: &Caller, mut job: Job) -> Job {
    if !caller.may_for(Action::ReadJob, &job) {
        job.last_error.clear();
        job.facts.progress_message.clear();
    }
    // A failure's cause can name the owner's files.
    if !caller.may_for(Action::ViewJob, &job) && job.state.has_ended() {
        job.reason.clear();
    }
    job
}
