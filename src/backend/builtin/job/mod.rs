//! A job that has not ended.

mod memo;
mod results;
mod task;
mod waiting;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

pub use self::memo::{Awaited, Hold, Memo, Stop};
pub use self::task::Task;
use super::trials::Trials;
use crate::backend::history;
use crate::model::job::{Job, JobEvent, JobEventKind, JobState};
use crate::model::sharing::Sharing;
use crate::model::spec::{JobSpec, TaskKind};
use crate::model::{AllocationKey, hostlist, units};
use crate::scheduler::{Shape, Stage, Terms, WaitReason};
use crate::store::changes::Changes;
use crate::store::jobs::StoredJob;

pub struct ActiveJob {
    pub job: Job,
    pub spec: Arc<JobSpec>,
    pub memo: Memo,
    pub tasks: Vec<Task>,
    pub sharing: Vec<Sharing>,
    pub terms: Arc<Terms>,
    pub trials: Trials,
    pub allocations: BTreeSet<AllocationKey>,
    pub waits: Option<WaitReason>,
    /// What an elastic pool does for it, or why it does nothing.
    pub tidings: Option<(Stage, String)>,
    /// Keeps a service that exits at once, or a node at fault, from spinning.
    pub rests_until: Option<Timestamp>,
    /// Since it last held nothing, it has had to make way somewhere.
    pub was_ousted: bool,
    /// The state that its dependents know.
    pub announced: JobState,
    /// Its entry among the cluster's alarms.
    pub alarm: Option<Timestamp>,
    /// Not yet counted towards fair share.
    pub unshared_core_ms: u64,
    /// Roughly what it takes of the head's memory.
    pub weight: usize,
    /// Whether a task has ended or begun anew since the dependencies were looked at.
    pub needs_review: bool,
    parents: Vec<Vec<usize>>,
    visited: BTreeSet<String>,
    /// Its history is told once all of its first nodes are known.
    has_just_started: bool,
}

impl ActiveJob {
    pub fn new(job: Job, spec: JobSpec) -> Self {
        let hold = spec.held.then(|| Hold { by: job.owner.clone(), is_imposed: false });
        Self::with(job, spec, Vec::new(), Memo { hold, ..Memo::default() })
    }

    pub fn restore(StoredJob { job, spec, tasks, backend_state }: StoredJob) -> serde_json::Result<Self> {
        let tasks = tasks.into_iter().map(|progress| Task::restore(progress, &spec)).collect();
        Ok(Self::with(job, spec, tasks, serde_json::from_str(&backend_state)?))
    }

    fn with(job: Job, spec: JobSpec, tasks: Vec<Task>, memo: Memo) -> Self {
        let mut active = Self {
            visited: hostlist::unfold(&job.nodes).into_iter().collect(),
            announced: job.state,
            was_ousted: false,
            job,
            spec: Arc::default(),
            memo,
            tasks,
            sharing: Vec::new(),
            terms: Arc::default(),
            trials: Trials::default(),
            allocations: BTreeSet::new(),
            waits: None,
            tidings: None,
            rests_until: None,
            alarm: None,
            unshared_core_ms: 0,
            weight: 0,
            needs_review: true,
            parents: Vec::new(),
            has_just_started: false,
        };
        active.set_spec(spec);
        active
    }

    /// The new one has the same tasks, and perhaps more.
    pub fn set_spec(&mut self, spec: JobSpec) {
        const BYTES_PER_TASK: usize = 1024;
        /// Beside its text, in a set.
        const BYTES_PER_NAME: usize = 64;
        self.tasks.iter_mut().enumerate().for_each(|(index, task)| task.shape = Arc::new(Shape::of(&spec, index)));
        self.tasks.extend((self.tasks.len()..spec.tasks.len()).map(|index| Task::new(self.job.key, &spec, index)));
        (self.parents, self.sharing, self.needs_review) = (spec.dependencies(), Sharing::of(&spec), true);
        let text = serde_json::to_vec(&spec).map_or(0, |json| json.len());
        let tasks: usize = self.parents.iter().map(|parents| BYTES_PER_TASK + size_of_val(&parents[..])).sum();
        // The planner keeps each name of a host list, however short the list is as text.
        let listed = [&spec.nodes, &spec.excluded_nodes].map(|list| hostlist::parse(list).unwrap_or_default());
        let required = self.tasks.iter().flat_map(|task| &task.shape.required);
        let names: usize = listed.iter().flatten().chain(required).map(|name| BYTES_PER_NAME + name.len()).sum();
        self.weight = text + tasks + names;
        let work = || self.tasks.iter().filter(|task| task.kind.is_work());
        let largest = |each: fn(&Shape) -> u32| {
            work().map(|it| each(&it.shape).saturating_mul(it.shape.least)).max().unwrap_or(0)
        };
        (self.job.cores, self.job.facts.gpus) = (largest(|shape| shape.cores), largest(|shape| shape.gpus));
        self.job.subtasks = work().map(|task| task.progress.counts).sum();
        (self.job.priority, self.job.time_limit_seconds) = (spec.priority.unwrap_or_default(), spec.time_limit_seconds);
        self.job.name.clone_from(&spec.name);
        self.job.facts.node_groups.clone_from(&spec.node_groups);
        self.spec = Arc::new(spec);
        self.renew_terms();
    }

    /// Follows a change of the nodes that it keeps away from, or to.
    pub fn renew_terms(&mut self) {
        let mut terms =
            Terms { shunned: self.trials.shunned(), ..Terms::of(&self.spec, &self.job.owner, &self.job.account) };
        terms.excluded.extend(self.memo.unprepared.iter().cloned());
        if let Some(home) = &self.memo.home {
            terms.nodes = [home.clone()].into();
        }
        self.terms = Arc::new(terms);
    }

    /// For changing it. Tasks count from 1.
    pub fn task(&mut self, number: u32) -> &mut Task {
        let task = &mut self.tasks[number as usize - 1];
        task.is_touched = true;
        task
    }

    pub fn shape(&self, task: u32) -> &Shape {
        &self.tasks[task as usize - 1].shape
    }

    /// Of those that a job has only one of.
    pub fn task_of_kind(&self, kind: TaskKind) -> Option<u32> {
        self.tasks.iter().find(|task| task.kind == kind).map(|task| task.progress.number)
    }

    pub fn is_rerunnable(&self, task: u32) -> bool {
        self.spec.tasks[task as usize - 1].rerunnable
    }

    /// From when its time limit counts.
    fn clock_start(&self) -> Option<Timestamp> {
        Some(self.job.started_at? + SignedDuration::from_millis(self.memo.suspended_ms))
    }

    /// None while it is suspended.
    pub fn deadline(&self) -> Option<Timestamp> {
        let limit = self.job.time_limit_seconds.filter(|_| self.memo.suspended_at.is_none())?;
        Some(self.clock_start()? + SignedDuration::from_secs(limit as i64))
    }

    /// When time alone next changes it.
    pub fn next_alarm(&self, now: Timestamp) -> Option<Timestamp> {
        let pauses = [self.spec.hold_until, self.rests_until].into_iter().flatten().filter(|time| *time > now);
        pauses.chain(self.deadline()).min().filter(|_| self.stop().is_none())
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
            Stop::Finish { by } => format!("Finished by {by}."),
            Stop::Requeue { by } => format!("Requeued by {by}."),
            Stop::TimeLimit => {
                let limit = units::duration(self.job.time_limit_seconds.unwrap_or_default());
                format!("Reached its time limit of {limit}. Ask for more time.")
            }
            Stop::RunFailed => "The job asked to be stopped at such a failure.".into(),
            Stop::Refused { why } => why.clone(),
        }
    }

    pub fn log(&self, kind: JobEventKind, message: String, changes: &mut Changes) {
        changes.events.push((self.job.key, JobEvent { at: Timestamp::now(), kind, message }));
    }

    pub fn log_warnings(&self, warnings: Vec<String>, changes: &mut Changes) {
        warnings.iter().for_each(|warning| self.log(JobEventKind::Warning, format!("Warning. {warning}"), changes));
    }

    pub fn log_mishap(&mut self, kind: JobEventKind, message: String, changes: &mut Changes) {
        self.memo.mishaps = self.memo.mishaps.saturating_add(1);
        if self.memo.mishaps <= history::MAX_MISHAPS {
            self.log(kind, message, changes);
        }
    }

    pub fn visit(&mut self, node: &str, now: Timestamp) {
        self.visited.insert(node.to_owned());
        if self.spec.single_node && self.memo.home.is_none() {
            self.memo.home = Some(node.to_ascii_lowercase());
            self.renew_terms();
        }
        // Folded again when the job is settled, once for all new nodes.
        self.job.nodes.clear();
        if self.job.state == JobState::Queued {
            (self.job.state, self.job.started_at) = (JobState::Running, Some(now));
            self.has_just_started = true;
        }
    }

    /// Puts it back among the jobs that have not started, with its whole time limit before it.
    pub fn back_to_queue(&mut self) {
        (self.job.state, self.job.started_at, self.job.ended_at) = (JobState::Queued, None, None);
        (self.memo.suspended_at, self.memo.suspended_ms, self.memo.home) = (None, 0, None);
        self.renew_terms();
    }
}
