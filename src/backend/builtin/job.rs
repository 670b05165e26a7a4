//! A job that has not ended: which subtasks are where, and what that makes of the whole.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::allocation::Allocation;
use super::trials::Trials;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::{Counts, Job, JobEvent, JobEventKind, JobState};
use crate::model::node::{Health, Node};
use crate::model::ranges::RangeSet;
use crate::model::sharing::Sharing;
use crate::model::spec::JobSpec;
use crate::model::{AllocationKey, hostlist, units};
use crate::scheduler::{Demand, WaitReason, Want};
use crate::store::changes::{Changes, TaskProgress};
use crate::store::jobs::StoredJob;

/// Failed runs and lost nodes that get a line in a job's history. The attempts have the rest.
const MAX_MISHAPS_IN_HISTORY: u32 = 20;

/// Why a job's work is being ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Cancel {
        by: String,
    },
    Requeue {
        by: String,
    },
    TimeLimit,
    /// A node will not run it.
    Refused {
        why: String,
    },
}

/// Stored as the job's `backend_state`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Memo {
    stop: Option<(Stop, Timestamp)>,
    first_failure: Option<String>,
    mishaps: u32,
}

pub struct Task {
    pub progress: TaskProgress,
    /// Those of the queued subtasks that are in no grant.
    pub pending: RangeSet,
    /// How long its runs have taken lately.
    pub run_ms: Option<u64>,
    is_ready: bool,
    is_touched: bool,
}

pub struct ActiveJob {
    pub job: Job,
    pub spec: Arc<JobSpec>,
    pub sharing: Vec<Sharing>,
    pub trials: Trials,
    pub allocations: BTreeSet<AllocationKey>,
    pub waits: Option<WaitReason>,
    /// Roughly what it takes of the head's memory.
    pub weight: usize,
    tasks: Vec<Task>,
    parents: Vec<Vec<usize>>,
    /// Whether a task has ended since the dependencies were looked at.
    needs_review: bool,
    visited: BTreeSet<String>,
    memo: Memo,
}

impl ActiveJob {
    pub fn new(job: Job, spec: JobSpec) -> Self {
        let progress = |(number, subtasks)| TaskProgress {
            job: job.key,
            number,
            counts: Counts { queued: subtasks, ..Counts::default() },
            queued: (1..subtasks + 1).into(),
            ..TaskProgress::default()
        };
        let tasks = (1..).zip(spec.tasks.iter().map(|task| task.subtasks())).map(progress).collect();
        let mut job = Self::with(job, spec, tasks, Memo::default());
        job.tasks.iter_mut().for_each(|task| task.is_touched = true);
        job
    }

    pub fn restore(StoredJob { job, spec, tasks, backend_state }: StoredJob) -> serde_json::Result<Self> {
        Ok(Self::with(job, spec, tasks, serde_json::from_str(&backend_state)?))
    }

    fn with(job: Job, spec: JobSpec, tasks: Vec<TaskProgress>, memo: Memo) -> Self {
        const BYTES_PER_TASK: usize = 1024;
        let task = |progress: TaskProgress| Task {
            pending: progress.queued.clone(),
            progress,
            run_ms: None,
            is_ready: false,
            is_touched: false,
        };
        let parents = spec.dependencies();
        let text = serde_json::to_vec(&spec).map_or(0, |json| json.len());
        Self {
            weight: text + parents.iter().map(|parents| BYTES_PER_TASK + size_of_val(&parents[..])).sum::<usize>(),
            allocations: BTreeSet::new(),
            sharing: Sharing::of(&spec),
            trials: Trials::default(),
            waits: None,
            tasks: tasks.into_iter().map(task).collect(),
            parents,
            needs_review: true,
            visited: hostlist::unfold(&job.nodes).into_iter().collect(),
            memo,
            job,
            spec: Arc::new(spec),
        }
    }

    /// For changing it. Tasks count from 1.
    pub fn task(&mut self, number: u32) -> &mut Task {
        let task = &mut self.tasks[number as usize - 1];
        task.is_touched = true;
        task
    }

    pub fn is_rerunnable(&self, task: u32) -> bool {
        self.spec.tasks[task as usize - 1].rerunnable
    }

    pub fn deadline(&self) -> Option<Timestamp> {
        Some(self.job.started_at? + Duration::from_secs(self.job.time_limit_seconds?))
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.memo.stop.as_ref().map(|(stop, _)| stop)
    }

    pub fn stopped_at(&self) -> Option<Timestamp> {
        self.memo.stop.as_ref().map(|(_, at)| *at)
    }

    /// A later stop changes what becomes of the job, but not when its runs were cut short.
    pub fn set_stop(&mut self, stop: Stop, at: Timestamp) {
        self.memo.stop = Some((stop, self.stopped_at().unwrap_or(at)));
    }

    /// As a sentence.
    pub fn explain(&self, stop: &Stop) -> String {
        match stop {
            Stop::Cancel { by } => format!("Canceled by {by}."),
            Stop::Requeue { by } => format!("Requeued by {by}."),
            Stop::TimeLimit => {
                let limit = units::duration(self.job.time_limit_seconds.unwrap_or_default());
                format!("Reached its time limit of {limit}. Ask for more time.")
            }
            Stop::Refused { why } => why.clone(),
        }
    }

    pub fn log(&self, kind: JobEventKind, message: String, changes: &mut Changes) {
        changes.events.push((self.job.key, JobEvent { at: Timestamp::now(), kind, message }));
    }

    pub fn log_mishap(&mut self, kind: JobEventKind, message: String, changes: &mut Changes) {
        self.memo.mishaps = self.memo.mishaps.saturating_add(1);
        if self.memo.mishaps <= MAX_MISHAPS_IN_HISTORY {
            self.log(kind, message, changes);
        }
    }

    pub fn visit(&mut self, node: &str, now: Timestamp, changes: &mut Changes) {
        if self.visited.insert(node.to_owned()) {
            self.job.nodes = hostlist::fold(self.visited.iter().map(String::as_str));
        }
        if self.job.state == JobState::Queued {
            (self.job.state, self.job.started_at) = (JobState::Running, Some(now));
            self.log(JobEventKind::Started, format!("Started on {node}."), changes);
        }
    }

    /// Records an attempt that has begun, or one that had begun and has ended.
    pub fn record(&mut self, mut attempt: Attempt, changes: &mut Changes) {
        let Task { progress, pending, .. } = self.task(attempt.task);
        let (counts, subtask) = (&mut progress.counts, attempt.subtask..attempt.subtask + 1);
        if attempt.state == AttemptState::Running {
            (counts.queued, counts.running) = (counts.queued - 1, counts.running + 1);
            progress.queued.remove(subtask.clone());
        } else {
            counts.running -= 1;
        }
        match attempt.state {
            AttemptState::Running => {}
            AttemptState::Finished => counts.finished += 1,
            AttemptState::Failed => counts.failed += 1,
            AttemptState::Canceled => {
                counts.canceled += 1;
                progress.canceled.insert(subtask);
            }
            AttemptState::Lost => {
                (counts.queued, attempt.superseded) = (counts.queued + 1, true);
                progress.queued.insert(subtask.clone());
                pending.insert(subtask);
            }
        }
        let has_ended = counts.state().has_ended();
        self.needs_review |= has_ended;
        if attempt.state == AttemptState::Failed {
            self.note_failure(&attempt, changes);
        }
        changes.attempts.insert((self.job.key, attempt.grant, attempt.subtask), attempt);
    }

    fn note_failure(&mut self, attempt: &Attempt, changes: &mut Changes) {
        let task = (self.tasks.len() > 1).then(|| self.label(attempt.task as usize - 1));
        let which = match (task, attempt.value) {
            (None, None) => String::new(),
            (None, Some(value)) => format!("Value {value}: "),
            (Some(task), None) => format!("Task {task}: "),
            (Some(task), Some(value)) => format!("Task {task}, value {value}: "),
        };
        let failure = format!("{which}{}", attempt.reason);
        if self.memo.first_failure.is_none() {
            self.memo.first_failure = Some(failure.clone());
            self.job.last_error.clone_from(&attempt.last_error);
        }
        // The job's own end says as much.
        if !which.is_empty() && self.stop().is_none() {
            self.log_mishap(JobEventKind::RunFailed, failure, changes);
        }
    }

    fn label(&self, index: usize) -> String {
        Some(self.spec.tasks[index].name.clone()).filter(|name| !name.is_empty()).unwrap_or((index + 1).to_string())
    }

    /// What its tasks could start now.
    pub fn demand(&mut self) -> Demand {
        while std::mem::take(&mut self.needs_review) {
            (0..self.tasks.len()).for_each(|index| self.review(index));
        }
        let is_waiting = |task: &Task| task.is_ready && !task.pending.is_empty() && self.stop().is_none();
        let waiting = self.tasks.iter().enumerate().filter(|(_, task)| is_waiting(task));
        let demand = self.demand_of(waiting.map(|(index, task)| (index, task.pending.len())));
        self.waits.take_if(|_| demand.wants.is_empty());
        demand
    }

    /// What all of its tasks will want in their time.
    pub fn full_demand(&self) -> Demand {
        self.demand_of(self.spec.tasks.iter().map(|task| task.subtasks()).enumerate())
    }

    fn demand_of(&self, tasks: impl Iterator<Item = (usize, u32)>) -> Demand {
        let want = |(index, runs)| {
            let (cores, memory_mb) = self.spec.needs(index);
            Want { task: index as u32 + 1, runs, cores, memory_mb }
        };
        Demand {
            priority: self.job.priority,
            account: self.job.account.clone(),
            groups: self.spec.node_groups.clone(),
            max_cores: self.spec.max_cores,
            shunned: self.trials.shunned(),
            wants: tasks.map(want).collect(),
        }
    }

    /// Lets a task go once those that it depends on have finished, and cancels it once one of them cannot.
    fn review(&mut self, index: usize) {
        if self.tasks[index].is_ready || self.tasks[index].progress.counts.queued == 0 || self.stop().is_some() {
            return;
        }
        let states = self.parents[index].iter().map(|&parent| (parent, self.tasks[parent].progress.counts.state()));
        let unfinished = states.filter(|(_, state)| *state != JobState::Finished);
        let reason = match unfinished.min_by_key(|(_, state)| !state.has_ended()) {
            None => {
                self.tasks[index].is_ready = true;
                String::new()
            }
            Some((parent, state)) if state.has_ended() => {
                self.tasks[index].cancel_the_rest();
                self.needs_review = true;
                format!("It depends on {}, which did not finish.", self.label(parent))
            }
            Some((parent, _)) => format!("It waits for {}.", self.label(parent)),
        };
        let task = &mut self.tasks[index];
        task.is_touched |= task.progress.reason != reason;
        task.progress.reason = reason;
    }

    /// Queues again all that did not finish. `failed` has the failed subtasks of each task.
    pub fn restart(&mut self, failed: Vec<RangeSet>, changes: &mut Changes) {
        for (task, failed) in self.tasks.iter_mut().zip(failed) {
            let TaskProgress { counts, queued, canceled, reason, .. } = &mut task.progress;
            queued.extend(failed.ranges().chain(std::mem::take(canceled).ranges()));
            *counts = Counts { queued: queued.len(), finished: counts.finished, ..Counts::default() };
            reason.clear();
            (task.pending, task.is_ready, task.is_touched) = (queued.clone(), false, true);
        }
        if let Some(stop) = self.stop() {
            self.log(JobEventKind::Requeued, self.explain(stop), changes);
        }
        changes.requeued.push(self.job.key);
        (self.memo, self.trials, self.needs_review) = (Memo::default(), Trials::default(), true);
        (self.job.state, self.job.started_at, self.job.ended_at) = (JobState::Queued, None, None);
        self.job.last_error.clear();
    }

    /// The tasks that have failed subtasks, as true.
    pub fn failures(&self) -> Vec<bool> {
        self.tasks.iter().map(|task| task.progress.counts.failed > 0).collect()
    }

    /// Brings the job's row up to date, and ends the job if nothing of it is left. `held` are its allocations.
    pub fn settle(&mut self, held: &[(&Allocation, &Node)], changes: &mut Changes) {
        let is_over = held.is_empty()
            && match self.stop() {
                Some(stop) => !matches!(stop, Stop::Requeue { .. }),
                None => self.tasks.iter().all(|task| task.progress.counts.state().has_ended()),
            };
        if is_over {
            self.tasks.iter_mut().for_each(Task::cancel_the_rest);
        }
        self.job.subtasks = self.tasks.iter().map(|task| task.progress.counts).sum();
        self.job.cores_in_use = held.iter().map(|(allocation, _)| allocation.held.cores).sum();
        if is_over {
            self.end(changes);
        } else {
            self.job.reason = self.why_it_waits(held);
        }
        for task in self.tasks.iter_mut().filter(|task| task.is_touched) {
            task.is_touched = false;
            changes.tasks.push(task.progress.clone());
        }
        changes.jobs.push((self.job.clone(), serde_json::to_string(&self.memo).expect("it is plain data")));
    }

    fn why_it_waits(&self, held: &[(&Allocation, &Node)]) -> String {
        let is_working = held.iter().any(|(allocation, _)| !allocation.grants.is_empty());
        match (held.iter().find(|(_, node)| node.health != Health::Ok), self.stop(), &self.waits) {
            (Some((_, node)), ..) => {
                format!("{} is unreachable. The runs there go on, and are given up if it stays away.", node.name)
            }
            (None, Some(stop), _) => format!("{} Its processes are being stopped.", self.explain(stop)),
            (None, None, Some(reason)) if !is_working => reason.to_string(),
            _ => String::new(),
        }
    }

    fn end(&mut self, changes: &mut Changes) {
        let (counts, first_failure) = (self.job.subtasks, self.memo.first_failure.clone().unwrap_or_default());
        (self.job.state, self.job.reason) = match self.stop() {
            _ if counts.finished == counts.total() => (JobState::Finished, String::new()),
            Some(stop @ Stop::Cancel { .. }) => (JobState::Canceled, self.explain(stop)),
            Some(stop) => (JobState::Failed, self.explain(stop)),
            None if counts.failed <= 1 => (JobState::Failed, first_failure),
            None => {
                let (failed, total) = (units::grouped(counts.failed), units::grouped(counts.total()));
                (JobState::Failed, format!("{failed} of {total} runs failed. {first_failure}"))
            }
        };
        self.job.ended_at = Some(Timestamp::now());
        let message = match self.job.state {
            JobState::Finished => "Finished.".into(),
            JobState::Failed => format!("Failed. {}", self.job.reason),
            _ => self.job.reason.clone(),
        };
        self.log(JobEventKind::Ended, message, changes);
    }
}

impl Task {
    /// None of its subtasks may be in a grant.
    fn cancel_the_rest(&mut self) {
        let TaskProgress { counts, queued, canceled, reason, .. } = &mut self.progress;
        if !queued.is_empty() {
            (counts.queued, counts.canceled) = (0, counts.canceled + counts.queued);
            canceled.extend(std::mem::take(queued).ranges());
            reason.clear();
            (self.pending, self.is_touched) = (RangeSet::default(), true);
        }
    }
}
