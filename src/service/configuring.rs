//! Jobs that are made first and submitted later, and changes to a queued job that submit it anew.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::MutexGuard;
use utoipa::ToSchema;

use super::jobs::{Accepted, MAX_WARNINGS, account_for_jobs, blamed};
use super::{Action, Caller, Error, Result, Service};
use crate::backend::Submission;
use crate::model::cluster::Feature;
use crate::model::command::{Amendment, JobChange, JobCommand, JobPart};
use crate::model::job::{Job, JobState};
use crate::model::spec::JobSpec;

/// A job that has just been given more tasks.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Added {
    #[serde(flatten)]
    pub job: Job,
    /// The number of the first of them.
    pub first_task: u32,
    pub warnings: Vec<String>,
}

/// What is done with a job's new description.
#[derive(Clone, Copy, PartialEq)]
pub enum Revision {
    /// A job that is configuring stays so, and one that is queued is submitted anew.
    Change,
    /// For a job that is configuring.
    Submit,
}

impl Service {
    /// Makes a job that is configuring. Templates, the filter and the site's rules judge it when it is submitted.
    /// `warnings` are for its history.
    pub async fn create_job(
        &self,
        caller: &Caller,
        cluster: &str,
        spec: JobSpec,
        warnings: Vec<String>,
    ) -> Result<Accepted> {
        let (permit, cluster) = (caller.permit(Action::ConfigureJob)?, self.cluster(cluster)?);
        cluster.require(Feature::Workflows)?;
        cluster.check_takes_jobs()?;
        let submission = Submission {
            owner: caller.person.clone(),
            account: account_for_jobs(caller)?,
            spec: self.checked_draft(spec)?,
            warnings: warnings.clone(),
            idempotency_key: None,
            is_draft: true,
            audit: permit.audit(String::new()),
        };
        Ok(Accepted { job: cluster.backend.submit(submission).await?, warnings })
    }

    /// `edit` changes the description, and gives its warnings. After a refusal, the job is as it was.
    pub async fn revise_job(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        revision: Revision,
        edit: impl FnOnce(&mut JobSpec) -> Result<Vec<String>>,
    ) -> Result<Accepted> {
        let ((job, _turn), cluster) = (self.own_job(caller, cluster, id, "do this").await?, self.cluster(cluster)?);
        let submitted = match (job.state, revision) {
            (JobState::Configuring, _) => revision == Revision::Submit,
            (JobState::Queued, Revision::Change) => true,
            (state, Revision::Submit) => return Err(Error::Conflict(format!("Job {id} is {state}, not configuring."))),
            (state, Revision::Change) => {
                return Err(Error::Conflict(format!("Job {id} is {state}, so this cannot be changed any more.")));
            }
        };
        let permit = caller.permit(if submitted { Action::SubmitJob } else { Action::ConfigureJob })?;
        let mut spec = self.submitted_spec(&job).await?;
        let mut warnings = edit(&mut spec)?;
        let (spec, headers) = if submitted {
            cluster.check_takes_jobs()?;
            self.completed(caller, cluster, "submit", spec).await?
        } else {
            (self.checked_draft(spec)?, Default::default())
        };
        warnings.extend(headers.all_warnings(MAX_WARNINGS));
        let amendment = Amendment::Revise { spec: Box::new(spec), warnings: warnings.clone(), submitted };
        let audit = permit.audit(format!("Job {id} of {}", job.cluster));
        cluster.backend.amend_job(job.key, amendment, audit).await.map_err(|refusal| blamed(refusal, &headers))?;
        Ok(Accepted { job: self.find_job(caller, &cluster.name, id).await?, warnings })
    }

    /// Makes what `edit` does to the description in the gentlest way: what can change in place does, also for an
    /// operator or while the job runs, and anything else is a revision. Gives the warnings.
    pub async fn edit_job(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        edit: impl Fn(&mut JobSpec) -> Result<Vec<String>>,
    ) -> Result<Vec<String>> {
        let job = self.permitted_job(caller, Action::ChangeJob, cluster, id).await?;
        if job.state.has_ended() {
            return Err(Error::Conflict(format!("Job {id} is {}, so it cannot be changed any more.", job.state)));
        }
        let turn = self.revisions.take(job.key).await;
        let before = self.submitted_spec(&job).await?;
        let mut after = before.clone();
        let warnings = edit(&mut after)?;
        let change = JobChange {
            name: swap_back(&mut after.name, &before.name),
            priority: swap_back(&mut after.priority, &before.priority).flatten(),
            hold_until: swap_back(&mut after.hold_until, &before.hold_until)
                .map(|at| at.unwrap_or_else(Timestamp::now)),
            run_until_canceled: swap_back(&mut after.run_until_canceled, &before.run_until_canceled),
            properties: swap_back(&mut after.properties, &before.properties),
            ..JobChange::default()
        };
        let limit = swap_back(&mut after.time_limit_seconds, &before.time_limit_seconds);
        if after != before || limit == Some(None) || job.facts.draft && job.belongs_to(&caller.person) {
            drop(turn);
            return Ok(self.revise_job(caller, cluster, id, Revision::Change, edit).await?.warnings);
        }
        if let Some(seconds) = limit.flatten() {
            self.command_job(caller, cluster, id, JobCommand::TimeLimit { seconds }, JobPart::default()).await?;
        }
        if change != JobChange::default() {
            self.change_job(caller, cluster, id, change).await?;
        }
        Ok(warnings)
    }

    pub async fn submit_configured(&self, caller: &Caller, cluster: &str, id: i64) -> Result<Accepted> {
        self.revise_job(caller, cluster, id, Revision::Submit, |_| Ok(Vec::new())).await
    }

    /// With the turn to change what it runs, which only its owner may. `deed` is for the refusal.
    pub(super) async fn own_job(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        deed: &str,
    ) -> Result<(Job, MutexGuard<'_, ()>)> {
        let job = self.find_job(caller, cluster, id).await?;
        if !caller.runs(&job) {
            let message = format!("Job {id} runs as {}'s OS account {}. Only they may {deed}.", job.owner, job.account);
            return Err(Error::Forbidden(message));
        }
        self.cluster(cluster)?.require(Feature::Workflows)?;
        let turn = self.revisions.take(job.key).await;
        Ok((self.find_job(caller, cluster, id).await?, turn))
    }

    pub(super) fn checked_draft(&self, mut spec: JobSpec) -> Result<JobSpec> {
        // Only headers give these.
        spec.stated = None;
        spec.tasks.iter_mut().for_each(|task| task.batch = None);
        spec.check_draft()?;
        // Canceling it is an end to tell of.
        self.check_notify(&spec.notify)?;
        Ok(spec)
    }
}

/// Gives the new value, if there is one.
fn swap_back<T: Clone + PartialEq>(field: &mut T, before: &T) -> Option<T> {
    (field != before).then(|| std::mem::replace(field, before.clone()))
}
