//! What people ask of the queue. A refusal is answered at once, and all else after its commit.

use anyhow::Result;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::job::{ActiveJob, Stop};
use super::reports::Fate;
use super::{Answer, Command};
use crate::backend::{Error, Submission};
use crate::model::attempt::AttemptState;
use crate::model::job::{Counts, Job, JobEventKind};
use crate::model::node::Health;
use crate::model::person::AuditRecord;
use crate::model::ranges::RangeSet;
use crate::model::{Invalid, JobKey, PersonKey, units};
use crate::scheduler::Misfit;
use crate::store::changes::Submitted;

const MAX_JOBS_PER_PERSON: usize = 100_000;
const MAX_QUEUED_BYTES_PER_PERSON: usize = 1 << 30;

impl Cluster {
    pub async fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Submit(submission, answer) => {
                let verdict = match self.earlier(&submission).await? {
                    Some(earlier) => earlier,
                    None => self.submit(*submission),
                };
                self.answer(answer, verdict, None);
            }
            Command::Check { account, spec, answer } => {
                let job = Job::new(JobKey::default(), &self.site.name, 0, &account, Timestamp::now());
                _ = answer.send(self.check_fit(&ActiveJob::new(job, *spec)));
            }
            Command::Cancel(job, audit, answer) => {
                let verdict = self.cancel(job, &audit.actor);
                self.answer(answer, verdict, Some(audit));
            }
            Command::Requeue(job, audit, answer) => {
                let verdict = self.requeue(job, &audit.actor).await?;
                self.answer(answer, verdict, Some(audit));
            }
            Command::Node(node, command, audit, answer) => {
                let verdict = self.command_node(node, command);
                self.answer(answer, verdict, Some(audit));
            }
        }
        Ok(())
    }

    fn answer<T: Send + Sync + 'static>(
        &mut self,
        to: Answer<T>,
        verdict: Result<T, Error>,
        audit: Option<AuditRecord>,
    ) {
        // A caller who has gone away needs no answer.
        if verdict.is_err() {
            return drop(to.send(verdict));
        }
        self.batch.changes.audit.extend(audit);
        self.batch.answers.push(Box::new(move || drop(to.send(verdict))));
    }

    /// The job that the same idempotency key made before.
    async fn earlier(&mut self, submission: &Submission) -> Result<Option<Result<Job, Error>>> {
        let Some(key) = &submission.idempotency_key else { return Ok(None) };
        if self.batch.changes.submitted.values().any(|it| it.idempotency_key.as_ref() == Some(key)) {
            self.flush().await?;
        }
        submission.earlier(&self.site.store, &self.site.name).await
    }

    fn submit(
        &mut self,
        Submission { owner, account, spec, warnings, idempotency_key, audit }: Submission,
    ) -> Result<Job, Error> {
        let key = JobKey(self.site.store.next_key());
        let job = Job {
            owner_key: Some(owner.key),
            name: spec.name.clone(),
            owner: owner.name,
            project: spec.project.clone(),
            priority: spec.priority.unwrap_or_default(),
            subtasks: Counts { queued: spec.subtasks() as u32, ..Counts::default() },
            cores: (0..spec.tasks.len()).map(|index| spec.needs(index).0).max().unwrap_or(1),
            time_limit_seconds: spec.time_limit_seconds,
            ..Job::new(key, &self.site.name, self.last_job_id + 1, &account, Timestamp::now())
        };
        let active = ActiveJob::new(job.clone(), spec);
        self.check_room(job.owner_key, active.weight)?;
        self.check_fit(&active)?;
        self.last_job_id = job.id;
        let changes = &mut self.batch.changes;
        active.log(JobEventKind::Submitted, format!("Submitted by {}.", job.owner), changes);
        for warning in warnings {
            active.log(JobEventKind::Warning, format!("Warning. {warning}"), changes);
        }
        changes.submitted.insert(job.key, Submitted { spec: active.spec.clone(), idempotency_key });
        changes.audit.push(AuditRecord { message: format!("Job {} of {}", job.id, job.cluster), ..audit });
        self.add_job(active);
        Ok(job)
    }

    fn check_room(&self, owner: Option<PersonKey>, weight: usize) -> Result<(), Error> {
        let load = self.loads.get(&owner).copied().unwrap_or_default();
        let most = if load.jobs >= MAX_JOBS_PER_PERSON {
            format!("{} jobs", units::grouped(MAX_JOBS_PER_PERSON as u64))
        } else if load.bytes + weight > MAX_QUEUED_BYTES_PER_PERSON {
            format!("{} of job descriptions", units::memory(MAX_QUEUED_BYTES_PER_PERSON as u64 >> 20))
        } else {
            return Ok(());
        };
        Err(Error::Conflict(format!("One person can have {most} in the queue. Let some end first, or use a sweep.")))
    }

    /// A cluster with no nodes yet takes any job.
    fn check_fit(&self, job: &ActiveJob) -> Result<(), Error> {
        let demand = job.full_demand();
        let Some((want, misfit)) = self.planner.misfit(&demand) else { return Ok(()) };
        let (index, message) = (want.task as usize - 1, misfit.to_string());
        let field = |name, is_own| if is_own { format!("tasks[{index}].{name}") } else { String::from(name) };
        let field = match misfit {
            Misfit::NoNodes => return Ok(()),
            Misfit::Account(_) => return Err(Error::Conflict(message)),
            Misfit::Groups(_) => "node_groups".into(),
            Misfit::Cores { .. } => field("cores", job.spec.tasks[index].cores.is_some()),
            Misfit::Memory { .. } => field("memory_mb", job.spec.tasks[index].memory_mb.is_some()),
        };
        Err(Invalid::new(field, message).into())
    }

    fn cancel(&mut self, key: JobKey, by: &str) -> Result<(), Error> {
        let job = self.jobs.get(&key).ok_or_else(|| Error::Conflict("The job has already ended.".into()))?;
        if !matches!(job.stop(), Some(Stop::Cancel { .. })) {
            self.stop_job(key, Stop::Cancel { by: by.to_owned() }, Timestamp::now());
        }
        Ok(())
    }

    async fn requeue(&mut self, key: JobKey, by: &str) -> Result<Result<(), Error>> {
        // From here on, the store has all that is known of the job.
        self.flush().await?;
        let stored = self.site.store.stored_job(key).await?;
        if !stored.job.state.can_requeue() {
            let advice = if stored.job.state.has_ended() { "Clone it to run it again." } else { "It has not run yet." };
            return Ok(Err(Error::Conflict(format!("The job is {}. {advice}", stored.job.state))));
        }
        let stop = Stop::Requeue { by: by.to_owned() };
        if self.jobs.contains_key(&key) {
            self.stop_job(key, stop, Timestamp::now());
            return Ok(Ok(()));
        }
        let mut job = ActiveJob::restore(stored)?;
        if let Err(refusal) = self.check_room(job.job.owner_key, job.weight) {
            return Ok(Err(refusal));
        }
        job.set_stop(stop, Timestamp::now());
        self.add_job(job);
        self.restart(key).await.map(Ok)
    }

    /// The job must hold nothing, and all of its attempts be committed.
    pub async fn restart(&mut self, key: JobKey) -> Result<()> {
        let mut failed = Vec::new();
        for (task, has_failures) in (1..).zip(self.job(key).failures()) {
            let subtasks = self.site.store.subtasks_in(key, task, AttemptState::Failed);
            failed.push(if has_failures { subtasks.await? } else { RangeSet::default() });
        }
        self.jobs.get_mut(&key).expect("it was just touched").restart(failed, &mut self.batch.changes);
        Ok(())
    }

    pub fn enforce_time_limit(&mut self, key: JobKey, now: Timestamp) {
        let deadline = self.jobs.get(&key).filter(|job| job.stop().is_none()).and_then(ActiveJob::deadline);
        if let Some(deadline) = deadline.filter(|deadline| *deadline <= now) {
            self.stop_job(key, Stop::TimeLimit, deadline);
        }
    }

    pub fn stop_job(&mut self, key: JobKey, stop: Stop, at: Timestamp) {
        let is_asked_for = matches!(stop, Stop::Cancel { .. } | Stop::Requeue { .. });
        let job = &self.jobs[&key];
        if !job.allocations.is_empty() && !matches!(stop, Stop::Refused { .. }) {
            job.log(JobEventKind::Stopping, format!("Stopping. {}", job.explain(&stop)), &mut self.batch.changes);
        }
        self.job(key).set_stop(stop, at);
        for held in self.jobs[&key].allocations.clone() {
            self.work(held).0.is_closing = true;
            // Nobody should wait for a node that may never return. If it does, it kills what no longer counts.
            if is_asked_for && self.members[&self.allocations[&held].node].node.health != Health::Ok {
                self.end_allocation(held, &Fate::Stopped);
            }
        }
    }
}
