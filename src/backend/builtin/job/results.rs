//! What the results of its runs make of a job.

use jiff::Timestamp;

use super::task::MAX_INSTANCES;
use super::{ActiveJob, Stop, Task};
use crate::backend::builtin::allocation::Allocation;
use crate::backend::history;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::{JobEventKind, JobState};
use crate::model::node::Node;
use crate::model::spec::{TaskKind, TaskSpec, Unit};
use crate::model::{hostlist, shorten, units};
use crate::store::changes::Changes;

impl ActiveJob {
    /// Records an attempt that has begun, or one that had begun and has ended. One that is superseded is queued again.
    pub fn record(&mut self, attempt: Attempt, changes: &mut Changes) {
        let task = self.task(attempt.task);
        let (counts, subtask) = (&mut task.progress.counts, attempt.subtask..attempt.subtask + 1);
        if attempt.state == AttemptState::Running {
            (counts.queued, counts.running) = (counts.queued - 1, counts.running + 1);
            task.progress.queued.remove(subtask.clone());
        } else {
            counts.running -= 1;
        }
        match attempt.state {
            AttemptState::Running => {}
            AttemptState::Lost => task.queue(subtask),
            _ if attempt.superseded => task.queue(subtask),
            AttemptState::Finished => counts.finished += 1,
            AttemptState::Failed => counts.failed += 1,
            AttemptState::Canceled => {
                counts.canceled += 1;
                task.progress.canceled.insert(subtask);
            }
        }
        let has_news = task.progress.counts.state().has_ended() || !task.is_ready && attempt.superseded;
        self.needs_review |= has_news;
        if attempt.state != AttemptState::Running && !attempt.superseded {
            self.memo.retries.entry(attempt.task).and_modify(|retries| _ = retries.remove(&attempt.subtask));
        }
        if attempt.state == AttemptState::Failed {
            self.note_failure(&attempt, changes);
        }
        changes.attempts.insert((self.job.key, attempt.grant, attempt.subtask), attempt);
    }

    pub fn retry_of(&self, task: u32, subtask: u32) -> Option<(u32, Option<i32>)> {
        self.memo.retries.get(&task)?.get(&subtask).copied()
    }

    /// Uses up one of a failed subtask's retries, if it has any left.
    pub fn use_retry(&mut self, attempt: &Attempt) -> bool {
        let task = &self.spec.tasks[attempt.task as usize - 1];
        let used = self.retry_of(attempt.task, attempt.subtask).map_or(0, |(used, _)| used);
        let has_one =
            task.kind == TaskKind::Basic && self.stop().is_none() && used < task.retries.unwrap_or(self.spec.retries);
        if has_one {
            self.memo.retries.entry(attempt.task).or_default().insert(attempt.subtask, (used + 1, attempt.exit_code));
        }
        has_one
    }

    fn note_failure(&mut self, attempt: &Attempt, changes: &mut Changes) {
        let index = attempt.task as usize - 1;
        let which = match self.tasks[index].kind {
            TaskKind::NodePrep => format!("The preparation of {} failed: ", attempt.node),
            TaskKind::NodeRelease => format!("The release of {} failed: ", attempt.node),
            TaskKind::Basic | TaskKind::Service => {
                let task = (self.tasks.len() > 1).then(|| self.spec.task_label(index));
                history::which_run(task.as_deref(), attempt.value)
            }
        };
        let failure = format!("{which}{}", attempt.reason);
        let first = match self.tasks[index].kind {
            _ if attempt.superseded => None,
            TaskKind::NodeRelease => None,
            TaskKind::NodePrep => Some(&mut self.memo.preparation_failure),
            TaskKind::Basic | TaskKind::Service => Some(&mut self.memo.first_failure),
        };
        if let Some(first @ None) = first {
            *first = Some(failure.clone());
            self.job.last_error.clone_from(&attempt.last_error);
        }
        if attempt.superseded {
            self.log_mishap(JobEventKind::RunFailed, format!("{failure} It is tried again."), changes);
        } else if !which.is_empty() && (self.stop().is_none() || !self.tasks[index].kind.is_work()) {
            // Otherwise the job's own end says as much.
            self.log_mishap(JobEventKind::RunFailed, failure, changes);
        }
    }

    /// Whether so many runs have failed that it asked to be stopped, and there is more to stop.
    pub fn has_failed_enough(&self) -> bool {
        let is_enough = |(task, spec): (&Task, &TaskSpec)| {
            let most = spec.fail_job_after.or(self.spec.fail_on_task_failure.then_some(1));
            task.kind.is_work() && most.is_some_and(|most| task.progress.counts.failed >= most)
        };
        self.memo.first_failure.is_some() && !self.is_done() && self.tasks.iter().zip(&self.spec.tasks).any(is_enough)
    }

    fn is_done(&self) -> bool {
        !self.spec.run_until_canceled && !self.job.facts.draft && self.tasks.iter().all(|task| task.is_over())
    }

    /// Brings the job's row up to date, and ends the job if nothing of it is left. `held` are its allocations.
    pub fn settle(&mut self, held: &[(&Allocation, &Node)], pause: Option<&str>, changes: &mut Changes) {
        let is_over =
            held.is_empty() && self.stop().map_or_else(|| self.is_done(), |it| !matches!(it, Stop::Requeue { .. }));
        for task in self.tasks.iter_mut().filter(|task| is_over && !task.pending.is_empty()) {
            task.cancel(0..u32::MAX);
            task.progress.reason.clear();
        }
        self.job.subtasks = self.tasks.iter().filter(|task| task.kind.is_work()).map(|task| task.progress.counts).sum();
        self.job.cores_in_use = held.iter().map(|(allocation, _)| allocation.in_use().cores.count()).sum();
        if self.job.nodes.is_empty() {
            self.job.nodes = hostlist::fold(self.visited.iter().map(String::as_str));
        }
        if std::mem::take(&mut self.has_just_started) {
            let nodes = hostlist::fold(held.iter().map(|(_, node)| node.name.as_str()));
            self.log(JobEventKind::Started, format!("Started on {}.", shorten(&nodes, 200)), changes);
        }
        // How many cores a socket or a node has is known only once the job is there.
        if matches!(self.spec.unit, Unit::Socket | Unit::Node) {
            let grants = held.iter().flat_map(|(allocation, _)| allocation.grants.values());
            let sizes = grants.map(|grant| grant.hosts.iter().map(|host| host.cores).sum());
            self.job.cores = sizes.fold(self.job.cores, u32::max);
        }
        if is_over {
            self.end(changes);
        } else {
            self.job.reason = self.why_it_waits(held, pause);
        }
        self.job.facts.obstacle = self.obstacle(pause.is_some()).filter(|_| !is_over);
        let (is_queued, facts) = (self.job.state == JobState::Queued, &mut self.job.facts);
        (facts.held, facts.suspended) = (self.memo.hold.is_some() && !is_over, self.memo.suspended_at.is_some());
        facts.awaits_jobs = !self.memo.awaited.is_empty() && !is_over;
        if self.waits.is_none() || !is_queued {
            let until = self.spec.hold_until.filter(|until| is_queued && Timestamp::now() < *until);
            (facts.position, facts.expected_start_at) =
                (None, until.filter(|_| !facts.held && self.memo.awaited.is_empty()));
        }
        for task in self.tasks.iter_mut().filter(|task| task.is_touched) {
            task.is_touched = false;
            changes.tasks.push(task.progress.clone());
        }
        changes.jobs.push((self.job.clone(), serde_json::to_string(&self.memo).expect("it is plain data")));
    }

    fn end(&mut self, changes: &mut Changes) {
        let (counts, first_failure) = (self.job.subtasks, self.memo.first_failure.clone().unwrap_or_default());
        let is_endless = self.spec.run_until_canceled || self.task_of_kind(TaskKind::Service).is_some();
        let is_used_up = self.task_of_kind(TaskKind::Service).is_some() && counts.total() >= MAX_INSTANCES;
        let of_all = |count: u32| format!("{} of {} runs", units::grouped(count), units::grouped(counts.total()));
        (self.job.state, self.job.reason) = match self.stop() {
            Some(Stop::Finish { .. }) => (JobState::Finished, String::new()),
            _ if counts.finished == counts.total() && !is_endless && !self.job.facts.draft => {
                (JobState::Finished, String::new())
            }
            Some(stop @ Stop::Cancel { .. }) => (JobState::Canceled, self.explain(stop)),
            Some(stop @ Stop::TimeLimit) if is_endless => (JobState::Canceled, self.explain(stop)),
            Some(Stop::RunFailed) => {
                (JobState::Failed, format!("{first_failure} The rest was stopped, as the job asked."))
            }
            Some(stop) => (JobState::Failed, self.explain(stop)),
            None if counts.failed == 0 && is_used_up => (
                JobState::Canceled,
                format!("Its service was started {} times, which is the most.", units::grouped(MAX_INSTANCES)),
            ),
            None if counts.failed == 0 && first_failure.is_empty() => {
                (JobState::Canceled, format!("{} did not run to their end.", of_all(counts.canceled)))
            }
            None if counts.failed <= 1 => (JobState::Failed, first_failure),
            None => (JobState::Failed, format!("{} failed. {first_failure}", of_all(counts.failed))),
        };
        self.job.ended_at = Some(Timestamp::now());
        let message = match self.stop() {
            Some(stop @ Stop::Finish { .. }) => self.explain(stop),
            _ => history::ending(&self.job),
        };
        if self.job.state == JobState::Finished {
            self.job.last_error.clear();
        }
        self.log(JobEventKind::Ended, message, changes);
    }
}
