//! Which subtasks of one task are where.

use std::ops::Range;
use std::sync::Arc;

use crate::model::JobKey;
use crate::model::exit_codes::ExitCodes;
use crate::model::job::Counts;
use crate::model::ranges::RangeSet;
use crate::model::spec::{JobSpec, TaskKind};
use crate::scheduler::Shape;
use crate::store::changes::TaskProgress;

/// How often a service is started, at most.
pub const MAX_INSTANCES: u32 = 1_000_000;

pub struct Task {
    pub progress: TaskProgress,
    pub kind: TaskKind,
    pub shape: Arc<Shape>,
    pub valid_codes: ExitCodes,
    /// Those of the queued subtasks that are in no grant.
    pub pending: RangeSet,
    /// How long its runs have taken lately.
    pub run_ms: Option<u64>,
    /// The tasks that it depends on no longer hold it back.
    pub is_ready: bool,
    pub is_touched: bool,
}

impl Task {
    pub fn new(job: JobKey, spec: &JobSpec, index: usize) -> Self {
        let subtasks = spec.tasks[index].subtasks();
        let (counts, queued) = (Counts { queued: subtasks, ..Counts::default() }, (1..subtasks + 1).into());
        let progress = TaskProgress { job, number: index as u32 + 1, counts, queued, ..TaskProgress::default() };
        Self { is_touched: true, ..Self::restore(progress, spec) }
    }

    pub fn restore(progress: TaskProgress, spec: &JobSpec) -> Self {
        let index = progress.number as usize - 1;
        let codes = [&spec.tasks[index].valid_exit_codes, &spec.valid_exit_codes].into_iter().find(|it| !it.is_empty());
        Self {
            kind: spec.tasks[index].kind,
            shape: Arc::new(Shape::of(spec, index)),
            valid_codes: codes.and_then(|codes| codes.parse().ok()).unwrap_or_default(),
            pending: progress.queued.clone(),
            progress,
            run_ms: None,
            is_ready: false,
            is_touched: false,
        }
    }

    /// How many runs it could start now.
    pub fn runs(&self) -> u32 {
        match self.kind {
            TaskKind::Basic if self.is_ready => self.pending.len(),
            TaskKind::Service => self.pending.len() + MAX_INSTANCES.saturating_sub(self.progress.counts.total()),
            _ => 0,
        }
    }

    /// Whether the job need not wait for it.
    pub fn is_over(&self) -> bool {
        !self.kind.is_work() || self.progress.counts.state().has_ended() && self.runs() == 0
    }

    /// Takes up to `most` subtasks for a grant. Only a basic task knows beforehand how many it has.
    pub fn take(&mut self, most: u32) -> Range<u32> {
        if self.pending.is_empty() && self.kind != TaskKind::Basic {
            let next = self.progress.counts.total() + 1;
            self.queue(next..next + 1);
        }
        self.pending.take(most).expect("a slot is planned only for a pending subtask")
    }

    pub fn queue(&mut self, subtasks: Range<u32>) {
        self.progress.counts.queued += subtasks.len() as u32;
        self.progress.queued.insert(subtasks.clone());
        self.pending.insert(subtasks);
        self.is_touched = true;
    }

    /// Cancels those of these subtasks that are in no grant.
    pub fn cancel(&mut self, subtasks: Range<u32>) {
        self.skip(subtasks, false);
    }

    /// Ends those of these subtasks that are in no grant, as finished or else as canceled.
    pub fn skip(&mut self, subtasks: Range<u32>, as_finished: bool) {
        for range in self.pending.within(subtasks).ranges() {
            let TaskProgress { counts, queued, canceled, .. } = &mut self.progress;
            counts.queued -= range.len() as u32;
            queued.remove(range.clone());
            if as_finished {
                counts.finished += range.len() as u32;
            } else {
                counts.canceled += range.len() as u32;
                canceled.insert(range.clone());
            }
            self.pending.remove(range);
            self.is_touched = true;
        }
    }

    /// Queues again subtasks that have failed, and some that were canceled.
    pub fn queue_again(&mut self, failed: &RangeSet, canceled: &RangeSet) {
        let counts = &mut self.progress.counts;
        (counts.failed, counts.canceled) = (counts.failed - failed.len(), counts.canceled - canceled.len());
        canceled.ranges().for_each(|range| self.progress.canceled.remove(range));
        failed.ranges().chain(canceled.ranges()).for_each(|range| self.queue(range));
    }

    /// Whether it was canceled because of a task that it depends on.
    pub fn is_abandoned(&self) -> bool {
        !self.progress.reason.is_empty() && self.progress.counts.queued == 0
    }
}
