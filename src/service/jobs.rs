//! Submitting, finding and managing jobs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Error, Result, Service};
use crate::backend::{self, Submission};
use crate::formats::sbatch::Ask;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::{Counts, Job, JobEvent, JobState, Task, Tile};
use crate::model::spec::{JobSpec, Run};
use crate::model::{Page, Paging, check_label};
use crate::store::changes::TaskProgress;
pub use crate::store::jobs::{Direction, JobFilter, JobSort};

pub const MAX_TILES: u32 = 1000;
const MAX_WARNINGS: usize = 50;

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
}

/// A job that has just been submitted.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Accepted {
    #[serde(flatten)]
    pub job: Job,
    /// What in its scripts' `#SBATCH` lines has no effect, or not the one that was meant.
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
        let permit = caller.permit(Action::SubmitJob)?;
        let cluster = self.cluster(cluster)?;
        idempotency_key.iter().try_for_each(|key| check_label("Idempotency-Key", key))?;
        let (spec, headers) = self.completed(caller, cluster, spec)?;
        let owner = caller.person.clone();
        let Some(account) = owner.account.clone() else {
            let fix = format!("nodehouse user set {} --account NAME", owner.name);
            return Err(Error::Conflict(format!(
                "{} has no OS account to run jobs as. An administrator can give one: {fix}",
                owner.name
            )));
        };
        let audit = permit.audit(String::new());
        let warnings = headers.all_warnings(MAX_WARNINGS);
        let submission = Submission { owner, account, spec, warnings: warnings.clone(), idempotency_key, audit };
        match cluster.backend.submit(submission).await {
            Err(backend::Error::Invalid(fault)) => Err(headers.blame(fault).into()),
            job => Ok(Accepted { job: job?, warnings }),
        }
    }

    /// Checks a job without submitting it, and shows each task's first and last run.
    pub fn preview(&self, caller: &Caller, cluster: &str, spec: JobSpec) -> Result<Vec<Preview>> {
        caller.permit(Action::SubmitJob)?;
        let (spec, headers) = self.completed(caller, self.cluster(cluster)?, spec)?;
        let previews = (0..spec.tasks.len()).zip(1..).map(|(index, task)| {
            let it = spec.task(index);
            let (first, last) = (it.run("{job}", task, 1), it.run("{job}", task, it.subtasks()));
            Preview {
                task,
                subtasks: it.subtasks(),
                first,
                last,
                asks: headers.asks(index),
                warnings: headers.warnings(index),
            }
        });
        Ok(previews.collect())
    }

    /// Submits the same again, as the caller.
    pub async fn clone_job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Accepted> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let mut spec = self.store.job_spec(job.key).await?.without_headers();
        spec.base_env.take_if(|_| job.owner_key != caller.person.key);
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
        let only_of = (!self.sees_all_jobs(caller)).then_some(caller.person.key);
        Ok(self
            .store
            .jobs(self.cluster_name(cluster)?, only_of, filter, paging)
            .await?
            .map(|job| redacted(caller, job)))
    }

    pub fn sees_all_jobs(&self, caller: &Caller) -> bool {
        caller.may(Action::ViewJob) || self.settings.borrow().users_see_all_jobs
    }

    pub async fn job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Job> {
        Ok(redacted(caller, self.permitted_job(caller, Action::ViewJob, cluster, id).await?))
    }

    /// How many queued jobs come before this one.
    pub async fn jobs_ahead(&self, caller: &Caller, job: &Job) -> Result<u64> {
        caller.permit_for(Action::ViewJob, job)?;
        Ok(self.store.jobs_ahead_of(job).await?)
    }

    /// The job as it was submitted, with the site's defaults. The environment that a command line
    /// brought along may hold secrets, so it is left out.
    pub async fn job_spec(&self, caller: &Caller, cluster: &str, id: i64) -> Result<JobSpec> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        Ok(JobSpec { base_env: None, ..self.store.job_spec(job.key).await?.without_headers() })
    }

    pub async fn tasks(&self, caller: &Caller, cluster: &str, id: i64, paging: &Paging) -> Result<Page<Task>> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let spec = self.store.job_spec(job.key).await?;
        Ok(self.store.tasks(job.key, paging).await?.map(|progress| task_of(&spec, progress)))
    }

    pub async fn task(&self, caller: &Caller, cluster: &str, id: i64, task: u32) -> Result<Task> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let progress = self.find_task(&job, task).await?;
        Ok(task_of(&self.store.job_spec(job.key).await?, progress))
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
            let [queued, running, failed, canceled] =
                [&queued, &running, &failed, &progress.canceled].map(|set| set.count_in(span.clone()));
            let finished = (span.end - first).saturating_sub(queued + running + failed + canceled);
            Tile { first, last: span.end - 1, subtasks: Counts { queued, running, finished, failed, canceled } }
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

    /// Its processes get TERM, and KILL after the site's grace period. It is canceled when none is left.
    pub async fn cancel(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Job> {
        let job = self.find_job(caller, cluster, id).await?;
        let audit = caller.permit_for(Action::CancelJob, &job)?.audit(format!("Job {id} of {}", job.cluster));
        if job.state != JobState::Canceled {
            self.cluster(cluster)?.backend.cancel(job.key, audit).await?;
        }
        self.find_job(caller, cluster, id).await
    }

    /// Runs again, under the same id, all that has not finished. What is running is stopped first.
    pub async fn requeue(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Job> {
        let job = self.find_job(caller, cluster, id).await?;
        let audit = caller.permit_for(Action::RequeueJob, &job)?.audit(format!("Job {id} of {}", job.cluster));
        self.cluster(cluster)?.backend.requeue(job.key, audit).await?;
        self.find_job(caller, cluster, id).await
    }

    pub(super) async fn permitted_job(&self, caller: &Caller, action: Action, cluster: &str, id: i64) -> Result<Job> {
        let job = self.find_job(caller, cluster, id).await?;
        caller.permit_for(action, &job)?;
        Ok(job)
    }

    /// A job that the site hides from the caller does not exist for them.
    async fn find_job(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Job> {
        let cluster = &self.cluster(cluster)?.name;
        let job = self
            .store
            .job(cluster, id)
            .await?
            .filter(|job| job.owner_key == caller.person.key || self.sees_all_jobs(caller));
        job.ok_or_else(|| Error::NotFound(format!("Cluster {cluster} has no job {id}.")))
    }

    pub(super) async fn find_task(&self, job: &Job, task: u32) -> Result<TaskProgress> {
        self.store
            .task(job.key, task)
            .await?
            .ok_or_else(|| Error::NotFound(format!("Job {} has no task {task}.", job.id)))
    }
}

fn task_of(spec: &JobSpec, progress: TaskProgress) -> Task {
    let TaskProgress { number, reason, counts, .. } = progress;
    Task { number, state: counts.state(), reason, subtasks: counts, spec: spec.task(number as usize - 1) }
}

fn redacted(caller: &Caller, mut job: Job) -> Job {
    if !caller.may_for(Action::ReadJob, &job) {
        job.last_error.clear();
    }
    // A failure's cause can name the owner's files.
    if !caller.may_for(Action::ViewJob, &job) && job.state.has_ended() {
        job.reason.clear();
    }
    job
}
