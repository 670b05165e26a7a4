//! The state of each of a job's subtasks, as ranges.

use jiff::Timestamp;

use super::jobs::task_of;
use super::{Action, Caller, Result, Service};
use crate::model::Paging;
use crate::model::attempt::AttemptState;
use crate::model::job::{Job, JobState, Task};
use crate::model::ranges::RangeSet;
use crate::model::spec::{JobSpec, MAX_TASKS};

pub struct TaskOutline {
    pub task: Task,
    /// Each subtask is in one of these.
    pub states: [(JobState, RangeSet); 6],
    /// Those of the canceled that had started.
    pub cut_short: RangeSet,
}

impl Service {
    /// The job as it runs, and one of its tasks or all.
    pub async fn task_outlines(
        &self,
        caller: &Caller,
        job: &Job,
        only: Option<u32>,
    ) -> Result<(JobSpec, Vec<TaskOutline>)> {
        let spec = self.job_as_run(caller, job).await?;
        let tasks = match only {
            Some(task) => vec![self.find_task(job, task).await?],
            None => self.store.tasks(job.key, &Paging::first(MAX_TASKS as u32)).await?.items,
        };
        let mut outlines = Vec::new();
        for progress in tasks.into_iter().filter(|task| task.number as usize <= spec.tasks.len()) {
            let (number, counts) = (progress.number, progress.counts);
            let subtasks_in = async |state, count: u32| match count {
                0 => Ok(RangeSet::default()),
                _ => self.store.subtasks_in(job.key, number, state).await,
            };
            // A run that has ended since the task was read is no longer among the running, and has failed or not.
            let running = subtasks_in(AttemptState::Running, counts.running).await?;
            let failed = subtasks_in(AttemptState::Failed, counts.failed + counts.running).await?;
            let cut_short = subtasks_in(AttemptState::Canceled, counts.canceled + counts.running).await?;
            let mut canceled = progress.canceled.clone();
            canceled.extend(cut_short.ranges());
            let mut states = [
                (JobState::Finished, RangeSet::from(1..counts.total() + 1)),
                (JobState::Queued, progress.queued.clone()),
                (JobState::Running, running),
                (JobState::Failed, failed),
                (JobState::Canceled, canceled),
                (JobState::Unknown, progress.unknown.clone()),
            ];
            // Each set is more recent than those before it.
            for later in 1..states.len() {
                let (before, rest) = states.split_at_mut(later);
                before.iter_mut().for_each(|(_, set)| rest[0].1.ranges().for_each(|range| set.remove(range)));
            }
            outlines.push(TaskOutline { task: task_of(job, &spec, progress), states, cut_short });
        }
        Ok((spec, outlines))
    }

    /// Those that have started or ended at this time or later.
    pub async fn subtasks_changed_since(
        &self,
        caller: &Caller,
        job: &Job,
        task: u32,
        since: Timestamp,
    ) -> Result<RangeSet> {
        caller.permit_for(Action::ReadJob, job)?;
        Ok(self.store.subtasks_changed_since(job.key, task, since).await?)
    }

    /// Of one subtask, or of all together.
    pub async fn times_rerun(&self, caller: &Caller, job: &Job, task: u32, subtask: Option<u32>) -> Result<u64> {
        caller.permit_for(Action::ReadJob, job)?;
        Ok(self.store.times_rerun(job.key, task, subtask).await?)
    }

    /// The first start and the last end among its runs.
    pub async fn task_span(&self, caller: &Caller, job: &Job, task: u32) -> Result<[Option<Timestamp>; 2]> {
        caller.permit_for(Action::ReadJob, job)?;
        Ok(self.store.task_span(job.key, task).await?)
    }
}
