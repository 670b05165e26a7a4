//! Queueing again what did not finish, under the same job.

use anyhow::Result;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::grant::{Cut, CutKind};
use super::job::{ActiveJob, Memo, Stop};
use super::managing::{Selection, select};
use crate::backend::{Error, conflict};
use crate::model::JobKey;
use crate::model::attempt::AttemptState;
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::{JobEventKind, JobState};
use crate::model::ranges::RangeSet;
use crate::model::spec::{JobSpec, TaskKind};

#[derive(Clone, Copy, PartialEq)]
pub enum Rerun {
    /// What runs is stopped first.
    All,
    /// The tasks that ran out of memory, or else all that failed, get at least this much for each unit.
    Failed {
        memory_mb: Option<u64>,
    },
    Part(JobPart),
}

impl Cluster {
    pub async fn rerun(&mut self, key: JobKey, what: Rerun, by: &str) -> Result<Result<(), Error>> {
        // From here on, the store has all that is known of the job.
        self.flush().await?;
        let stored = self.site.store.stored_job(key).await?;
        let (state, has_ended) = (stored.job.state, stored.job.state.has_ended());
        if stored.job.facts.draft {
            return Ok(conflict("The job has never been submitted."));
        }
        if what == Rerun::All && !state.can_requeue() || state == JobState::Finished {
            let advice = if has_ended { "Clone it to run it again." } else { "It has not run yet." };
            return Ok(conflict(&format!("The job is {state}. {advice}")));
        }
        let stop = Stop::Requeue { by: by.to_owned() };
        if !has_ended && what == Rerun::All {
            self.stop_job(key, stop, Timestamp::now());
            return Ok(Ok(()));
        }
        let restored = ActiveJob::restore(stored)?;
        let failed = self.failed_subtasks(&restored).await?;
        let (selection, spec) = match self.check_rerun(&restored, what, &failed) {
            Ok(checked) => checked,
            Err(refusal) => return Ok(Err(refusal)),
        };
        if has_ended {
            self.add_job(restored);
        }
        spec.into_iter().for_each(|spec| self.set_spec(key, spec));
        match what {
            Rerun::All => {
                self.job(key).set_stop(stop, Timestamp::now());
                self.restart(key).await?;
            }
            Rerun::Failed { .. } => self.rerun_failed(key, &failed, by),
            Rerun::Part(part) => {
                self.rerun_part(key, &selection, &failed, by);
                self.log_change(key, by, &JobCommand::Requeue.done_to(&part.of("the job")));
            }
        }
        if has_ended {
            self.refresh_awaited(key).await?;
        }
        Ok(Ok(()))
    }

    /// For each task. All of the job's attempts must be committed.
    async fn failed_subtasks(&self, job: &ActiveJob) -> Result<Vec<RangeSet>> {
        let mut failed = Vec::new();
        for task in &job.tasks {
            let subtasks = self.site.store.subtasks_in(job.job.key, task.progress.number, AttemptState::Failed);
            let has_some = task.kind == TaskKind::Basic && task.progress.counts.failed > 0;
            failed.push(if has_some { subtasks.await? } else { RangeSet::default() });
        }
        Ok(failed)
    }

    /// Gives the subtasks that are meant, and the job's description if that changes.
    fn check_rerun(
        &self,
        job: &ActiveJob,
        what: Rerun,
        failed: &[RangeSet],
    ) -> Result<(Selection, Option<JobSpec>), Error> {
        match job.job.state.has_ended() {
            true => self.check_room(job)?,
            false if job.stop().is_some() => return conflict("The job is being stopped."),
            false => {}
        }
        match what {
            Rerun::Failed { .. } if failed.iter().all(RangeSet::is_empty) => match job.memo.preparation_failure {
                Some(_) => conflict("Only the preparation of its nodes has failed. Requeue it to try that again."),
                None => conflict("No run of it has failed."),
            },
            Rerun::Failed { memory_mb: Some(memory_mb) } => {
                let mut spec = JobSpec::clone(&job.spec);
                let short = &job.memo.short_of_memory;
                let is_meant = |index: &usize| short.is_empty() || short.contains(&(*index as u32 + 1));
                for index in (0..failed.len()).filter(|index| !failed[*index].is_empty()).filter(is_meant) {
                    let memory_mb = memory_mb.max(spec.needs(index).1.unwrap_or(0));
                    let stated = spec.stated.as_mut().and_then(|stated| stated.tasks.get_mut(index));
                    stated
                        .into_iter()
                        .chain([&mut spec.tasks[index]])
                        .for_each(|task| task.memory_mb = Some(memory_mb));
                }
                let of_request = |error| match error {
                    Error::Invalid(fault) => crate::model::Invalid::new("memory_mb", fault.message).into(),
                    other => other,
                };
                let spec = spec.normalized().map_err(|fault| of_request(fault.into()))?;
                self.check_fit(&self.draft(&job.job.owner, &job.job.account, spec.clone()), true)
                    .map_err(of_request)?;
                Ok((Vec::new(), Some(spec)))
            }
            Rerun::Part(part) => {
                let selection = select(job, part)?;
                let is_running =
                    self.jobs.contains_key(&job.job.key) && !self.grants_with(job.job.key, &selection).is_empty();
                let has_ended_badly = |(task, subtasks): &(u32, std::ops::Range<u32>)| {
                    let index = *task as usize - 1;
                    [&failed[index], &job.tasks[index].progress.canceled]
                        .iter()
                        .any(|set| set.count_in(subtasks.clone()) > 0)
                };
                match is_running || selection.iter().any(has_ended_badly) {
                    true => Ok((selection, None)),
                    false => conflict("Nothing of it is running, failed or canceled."),
                }
            }
            Rerun::All | Rerun::Failed { memory_mb: None } => Ok((Vec::new(), None)),
        }
    }

    /// Queues again all that did not finish. The job must hold nothing, and all of its attempts be committed.
    pub async fn restart(&mut self, key: JobKey) -> Result<()> {
        let failed = self.failed_subtasks(&self.jobs[&key]).await?;
        self.batch.changes.requeued.push(key);
        self.batch.touched.jobs.insert(key);
        let job = self.jobs.get_mut(&key).expect("it is active");
        for (task, failed) in job.tasks.iter_mut().zip(failed).filter(|(task, _)| task.kind == TaskKind::Basic) {
            task.queue_again(&failed, &task.progress.canceled.clone());
            task.progress.reason.clear();
            task.is_ready = false;
        }
        if let Some(stop) = job.stop() {
            job.log(JobEventKind::Requeued, job.explain(stop), &mut self.batch.changes);
        }
        begin_anew(job);
        Ok(())
    }

    fn rerun_failed(&mut self, key: JobKey, failed: &[RangeSet], by: &str) {
        self.batch.changes.failures_rerun.push(key);
        self.batch.touched.jobs.insert(key);
        let job = self.jobs.get_mut(&key).expect("it is active");
        let was_cut_short = job.stop().is_some_and(|stop| !stop.is_asked_for());
        for (task, failed) in job.tasks.iter_mut().zip(failed).filter(|(task, _)| task.kind == TaskKind::Basic) {
            let canceled = if was_cut_short { task.progress.canceled.clone() } else { RangeSet::default() };
            task.queue_again(failed, &canceled);
        }
        self.batch.changes.requeued.extend(was_cut_short.then_some(key));
        job.log(JobEventKind::Requeued, format!("{by} queued again what failed."), &mut self.batch.changes);
        go_on(job);
    }

    fn rerun_part(&mut self, key: JobKey, selection: &Selection, failed: &[RangeSet], by: &str) {
        self.cut_selection(key, selection, &Cut::new(CutKind::Requeue, format!("Requeued by {by}.")));
        let job = self.jobs.get_mut(&key).expect("it is active");
        for (number, subtasks) in selection {
            let task = job.task(*number);
            let [failed, canceled] =
                [&failed[*number as usize - 1], &task.progress.canceled].map(|it| it.within(subtasks.clone()));
            if task.kind == TaskKind::Basic {
                task.queue_again(&failed, &canceled);
                self.batch
                    .changes
                    .superseded
                    .extend(failed.ranges().chain(canceled.ranges()).map(|it| (key, *number, it)));
            }
        }
        go_on(job);
    }
}

/// Gives the tasks that were canceled for their dependencies another chance, and takes up a job that had ended.
fn go_on(job: &mut ActiveJob) {
    for task in job.tasks.iter_mut().filter(|task| task.is_abandoned()) {
        task.queue_again(&RangeSet::default(), &task.progress.canceled.clone());
        task.is_ready = false;
    }
    let is_still_failed = job.tasks.iter().any(|task| task.kind.is_work() && task.progress.counts.failed > 0);
    let first_failure = job.memo.first_failure.take().filter(|_| is_still_failed);
    if job.job.state.has_ended() {
        begin_anew(job);
    }
    if !is_still_failed {
        forget_failure(job);
    }
    (job.memo.first_failure, job.needs_review) = (first_failure, true);
}

fn begin_anew(job: &mut ActiveJob) {
    let Memo { hold, awaited, restarts, .. } = std::mem::take(&mut job.memo);
    job.memo = Memo { hold, awaited, restarts: restarts + 1, ..Memo::default() };
    (job.trials, job.needs_review) = (Default::default(), true);
    (job.job.facts.progress, job.job.facts.progress_message) = (None, String::new());
    forget_failure(job);
    job.back_to_queue();
}

fn forget_failure(job: &mut ActiveJob) {
    (job.job.last_error, job.job.facts.out_of_memory) = (String::new(), false);
    job.memo.short_of_memory.clear();
}
