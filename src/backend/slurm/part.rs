//! One of Slurm's jobs or arrays, which is one task of a job in the portal.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rows::{Row, Source};
use super::text::Resources;
use super::words;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::{Counts, Job, JobState};
use crate::model::ranges::RangeSet;
use crate::model::report::Totals;
use crate::model::sweep::{self, Sweep};
use crate::model::{GrantKey, JobKey, hostlist};
use crate::store::changes::{Changes, TaskProgress};
use crate::store::charges::Charge;

pub const MISSING: &str = "Slurm no longer lists it, and has not said how it ended.";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub id: i64,
    pub task: u32,
    /// The first and the latest, for a requeue moves it. None until Slurm has listed it.
    pub submitted: Option<(i64, i64)>,
    /// An array's indexes, in the order of its subtasks.
    values: Vec<Sweep>,
    states: BTreeMap<JobState, RangeSet>,
    pub runs: BTreeMap<u32, Run>,
    /// Those whose time on the nodes has been added to the job's usage.
    charged: RangeSet,
    /// Likewise for what the accounts say that they used.
    accounted: RangeSet,
    /// As `squeue` had them; `sacct` does not.
    files: Option<(String, String)>,
    pub reason: String,
    pub is_held: bool,
    pub expected_start: Option<i64>,
    /// When it was last known to be listed, and when it was first missed.
    pub missing: Option<(i64, i64)>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub own_id: i64,
    started: i64,
    restarts: u32,
    pub nodes: String,
    pub resources: Resources,
}

/// What a row says beyond its own subtasks.
pub enum News {
    Requeued,
    Ran { nodes: Vec<String>, start: i64 },
    Ended { at: i64 },
    Held(Tenure),
    Failed { value: Option<i64>, why: String, errors_in: String },
}

/// What a run that has ended held, and for how long.
pub struct Tenure {
    pub nodes: String,
    pub resources: Resources,
    pub start: i64,
    pub end: i64,
}

pub fn moment(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap_or_default()
}

impl Part {
    pub fn new(id: i64, task: u32, sweep: Option<Sweep>) -> Self {
        let queued = RangeSet::from(1..sweep.map_or(1, |sweep| sweep.steps()) + 1);
        Self { id, task, values: Vec::from_iter(sweep), states: [(JobState::Queued, queued)].into(), ..Self::default() }
    }

    pub fn in_states(&self, states: &[JobState]) -> RangeSet {
        let mut set = RangeSet::default();
        set.extend(states.iter().filter_map(|state| self.states.get(state)).flat_map(RangeSet::ranges));
        set
    }

    pub fn counts(&self) -> Counts {
        use JobState::*;
        let [queued, running, finished, failed, canceled, unknown] =
            [Queued, Running, Finished, Failed, Canceled, Unknown]
                .map(|state| self.states.get(&state).map_or(0, RangeSet::len));
        Counts { queued, running, finished, failed, canceled, unknown }
    }

    pub fn is_array(&self) -> bool {
        !self.values.is_empty()
    }

    pub fn value(&self, subtask: u32) -> Option<i64> {
        sweep::value_among(&self.values, subtask)
    }

    pub fn progress(&self, job: JobKey) -> TaskProgress {
        let [queued, canceled, unknown] =
            [JobState::Queued, JobState::Canceled, JobState::Unknown].map(|state| self.in_states(&[state]));
        let (reason, ranges) = (self.reason.clone(), self.values.clone());
        TaskProgress { job, number: self.task, reason, counts: self.counts(), queued, canceled, unknown, ranges }
    }

    /// The subtasks that have these indexes.
    pub fn subtasks(&self, indexes: Option<&RangeSet>) -> RangeSet {
        // An array whose elements were all canceled one by one is listed without any.
        let Some(indexes) = indexes else { return if self.is_array() { RangeSet::default() } else { (1..2).into() } };
        let (mut found, mut before) = (RangeSet::default(), 1);
        for piece in &self.values {
            let steps_to =
                |index: u32| index.saturating_sub(piece.start.unsigned_abs()).div_ceil(piece.step).min(piece.steps());
            found.extend(indexes.ranges().map(|range| before + steps_to(range.start)..before + steps_to(range.end)));
            before += piece.steps();
        }
        found
    }

    /// Indexes that are new come after the known ones, so that no subtask changes its number.
    fn learn_indexes(&mut self, rows: &[Row]) {
        let mut new = RangeSet::default();
        new.extend(rows.iter().flat_map(|row| &row.indexes).flat_map(RangeSet::ranges));
        if self.subtasks(Some(&new)).len() == new.len() {
            return;
        }
        let known = self.values.iter().flat_map(|piece| (piece.start..=piece.end).step_by(piece.step as usize));
        known.map(i32::unsigned_abs).for_each(|index| new.remove(index..index + 1));
        let (first, from) = (self.values.iter().map(Sweep::steps).sum::<u32>() + 1, self.values.len());
        for index in new.ranges().flatten().map(u32::cast_signed) {
            match self.values[from..].last_mut() {
                Some(piece) if piece.start == piece.end => (piece.end, piece.step) = (index, index.abs_diff(piece.end)),
                Some(piece) if index.abs_diff(piece.end) == piece.step => piece.end = index,
                _ => self.values.push(Sweep { start: index, end: index, step: 1 }),
            }
        }
        self.set(first..first + new.len(), JobState::Queued);
    }

    fn set(&mut self, subtasks: Range<u32>, state: JobState) {
        self.states.values_mut().for_each(|set| set.remove(subtasks.clone()));
        self.states.entry(state).or_default().insert(subtasks);
        self.states.retain(|_, set| !set.is_empty());
    }

    fn count(&self, subtasks: &Range<u32>, state: JobState) -> usize {
        self.states.get(&state).map_or(0, |set| set.count_in(subtasks.clone())) as usize
    }

    /// Takes in rows, those of `squeue` first. Gives the subtasks that they name.
    pub fn learn(&mut self, rows: &[Row], job: &mut Job, news: &mut Vec<News>, changes: &mut Changes) -> RangeSet {
        self.learn_indexes(rows);
        let mut named = RangeSet::default();
        for row in rows {
            let (first, latest) = self.submitted.unwrap_or((row.submitted, row.submitted));
            self.submitted = Some((first.min(row.submitted), latest.max(row.submitted)));
            if let (Some((stdout, stderr)), Source::Queue { .. }) = (row.files, row.source) {
                self.files = Some((stdout.into(), stderr.into()));
            }
            for subtasks in self.subtasks(row.indexes.as_ref()).ranges() {
                // The accounts lag, and may tell of the run before this one.
                if named.count_in(subtasks.clone()) == 0 || self.count(&subtasks, words::state(row)) > 0 {
                    self.learn_row(row, subtasks.clone(), job, news, changes);
                }
                named.insert(subtasks);
            }
        }
        let waiting = || rows.iter().filter(|row| words::state(row) == JobState::Queued);
        self.is_held = waiting().any(words::is_held);
        self.expected_start = waiting().filter(|row| !words::is_held(row)).filter_map(|row| row.start).min();
        let is_telling = |row: &&Row| {
            !self.is_array() || (self.runs.is_empty() || words::is_held(row)) && words::state(row) == JobState::Queued
        };
        let telling = rows.iter().filter(is_telling).min_by_key(|row| !words::is_held(row));
        // The queue says more than the accounts.
        if self.reason.is_empty()
            || !self.counts().state().has_ended()
            || self.missing.is_some()
            || rows.iter().any(|row| matches!(row.source, Source::Queue { .. }))
        {
            self.reason = telling.map(words::reason).unwrap_or_default();
        }
        named
    }

    fn learn_row(
        &mut self,
        row: &Row,
        subtasks: Range<u32>,
        job: &mut Job,
        news: &mut Vec<News>,
        changes: &mut Changes,
    ) {
        let (subtask, mut state) = (subtasks.start, words::state(row));
        if let Source::Queue { restarts } = row.source {
            // While Slurm cleans up after a requeue, the row is a mixture of both runs.
            if row.state == "COMPLETING"
                && restarts > 0
                && self.runs.get(&subtask).is_none_or(|run| run.restarts < restarts)
            {
                state = JobState::Queued;
            }
            let is_another_run =
                self.runs.get(&subtask).is_some_and(|run| run.restarts < restarts || state == JobState::Queued);
            let ended: usize = [JobState::Finished, JobState::Failed, JobState::Canceled]
                .iter()
                .map(|state| self.count(&subtasks, *state))
                .sum();
            if is_another_run || ended > 0 && !state.has_ended() {
                self.requeue(row, subtasks.clone(), job.key, news, changes);
            }
        }
        let is_change = self.count(&subtasks, state) < subtasks.len();
        self.set(subtasks, state);
        let usage = match row.source {
            Source::Accounts { cpu_ms, peak_memory_kb } if self.accounted.count_in(subtask..subtask + 1) == 0 => {
                Some((cpu_ms, peak_memory_kb))
            }
            _ => None,
        };
        if state == JobState::Queued || !is_change && usage.is_none() {
            return;
        }
        // A run keeps the start that it was first seen with, which tells it from other runs.
        let start = self.runs.remove(&subtask).map(|run| run.started).or(row.start.filter(|_| row.has_run()));
        let end = state.has_ended().then(|| row.end.unwrap_or(row.submitted));
        news.extend(end.map(|at| News::Ended { at }));
        let Some(start) = start.or(end.filter(|_| state == JobState::Failed)) else { return };
        let mut attempt = self.attempt(subtask, start, row.nodes);
        if let Some((stdout, stderr)) = self.files.as_ref().map(|(stdout, stderr)| (&**stdout, &**stderr)).or(row.files)
        {
            let file = |pattern| words::file(pattern, row, attempt.value, &attempt.node);
            (attempt.stdout, attempt.stderr) =
                (file(stdout), if stderr.is_empty() { String::new() } else { file(stderr) });
        }
        if row.has_run() {
            news.push(News::Ran { nodes: hostlist::unfold(row.nodes), start });
        }
        match (end, row.source) {
            (Some(end), _) => {
                attempt.state = match state {
                    JobState::Finished => AttemptState::Finished,
                    JobState::Failed => AttemptState::Failed,
                    _ => AttemptState::Canceled,
                };
                (attempt.ended_at, attempt.reason) = (Some(moment(end)), words::reason(row));
                attempt.exit_code = row.outcome().exit_code().filter(|code| *code != 0 || state == JobState::Finished);
            }
            (None, Source::Queue { restarts }) => {
                let run = Run {
                    own_id: row.own_id,
                    started: start,
                    restarts,
                    nodes: row.nodes.into(),
                    resources: row.resources,
                };
                self.runs.insert(subtask, run);
            }
            (None, Source::Accounts { .. }) => {}
        }
        if is_change && state == JobState::Failed {
            let errors_in = if attempt.stderr.is_empty() { &attempt.stdout } else { &attempt.stderr }.clone();
            news.push(News::Failed { value: attempt.value, why: attempt.reason.clone(), errors_in });
        }
        if let Some(end) = end.filter(|_| row.has_run() && self.charged.count_in(subtask..subtask + 1) == 0) {
            self.charged.insert(subtask..subtask + 1);
            news.push(News::Held(Tenure { nodes: row.nodes.into(), resources: row.resources, start, end }));
        }
        if let Some((used, end)) = usage.zip(end) {
            self.accounted.insert(subtask..subtask + 1);
            (attempt.cpu_ms, attempt.peak_memory_kb) = used;
            add_usage(job, row, &attempt, start..end, changes);
        }
        changes.attempts.insert((job.key, attempt.grant, subtask), attempt);
    }

    /// For subtasks that a row shows to have been queued again. Their earlier run is charged, and no longer counts.
    fn requeue(&mut self, row: &Row, subtasks: Range<u32>, job: JobKey, news: &mut Vec<News>, changes: &mut Changes) {
        // The requeue has moved the time of submission.
        news.extend(self.runs.get(&subtasks.start).map(|run| {
            let (nodes, resources) = (run.nodes.clone(), run.resources);
            News::Held(Tenure { nodes, resources, start: run.started, end: row.submitted })
        }));
        self.drop_run(subtasks.start, job, AttemptState::Canceled, "It was stopped, to run again.", changes);
        self.charged.remove(subtasks.clone());
        self.accounted.remove(subtasks.clone());
        self.set(subtasks.clone(), JobState::Queued);
        changes.superseded.push((job, self.task, subtasks));
        news.push(News::Requeued);
    }

    /// Ends subtasks that Slurm will say no more of.
    pub fn close(&mut self, subtasks: &RangeSet, state: JobState, job: JobKey, changes: &mut Changes) {
        for range in subtasks.ranges() {
            for subtask in self.runs.range(range.clone()).map(|(subtask, _)| *subtask).collect::<Vec<_>>() {
                self.drop_run(subtask, job, AttemptState::Lost, MISSING, changes);
            }
            self.set(range, state);
        }
    }

    fn drop_run(&mut self, subtask: u32, job: JobKey, state: AttemptState, why: &str, changes: &mut Changes) {
        let Some(run) = self.runs.remove(&subtask) else { return };
        let (superseded, ended_at) = (state == AttemptState::Canceled, Some(Timestamp::now()));
        let attempt = Attempt {
            state,
            superseded,
            ended_at,
            reason: why.into(),
            ..self.attempt(subtask, run.started, &run.nodes)
        };
        changes.attempts.insert((job, attempt.grant, subtask), attempt);
    }

    fn attempt(&self, subtask: u32, start: i64, nodes: &str) -> Attempt {
        Attempt {
            // The queue and the accounts agree on this, and no two runs of a subtask share it.
            grant: GrantKey(start << 10 | i64::from(self.task)),
            task: self.task,
            subtask,
            value: self.value(subtask),
            state: AttemptState::Running,
            superseded: false,
            node: hostlist::unfold(nodes).into_iter().next().unwrap_or_default(),
            hosts: Vec::new(),
            started_at: moment(start),
            ended_at: None,
            cause: None,
            exit_code: None,
            reason: String::new(),
            last_error: String::new(),
            cpu_ms: 0,
            peak_memory_kb: 0,
            output_bytes: 0,
            stdout: String::new(),
            stderr: String::new(),
        }
    }
}

/// Adds to a job what the accounts say that one of its runs used.
fn add_usage(job: &mut Job, row: &Row, attempt: &Attempt, Range { start, end }: Range<i64>, changes: &mut Changes) {
    // Slurm counts in whole seconds, so a short run can seem to have used more than it held.
    let core_ms = attempt.cpu_ms.saturating_sub(end.abs_diff(start) * 1000 * u64::from(row.resources.cores));
    let usage = &mut job.usage;
    usage.cpu_ms += attempt.cpu_ms;
    usage.core_ms += core_ms;
    usage.peak_memory_mb = usage.peak_memory_mb.max(attempt.peak_memory_kb.div_ceil(1024));
    usage.held_memory_mb = usage.held_memory_mb.max(row.memory_mb_per_node());
    let used = Totals { core_ms, cpu_ms: attempt.cpu_ms, ..Totals::default() };
    changes.charges.push(Charge { job: job.key, from: moment(start), to: moment(end), used });
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn each_index_keeps_one_subtask_however_the_array_comes_to_light(batches in prop::collection::vec(prop::collection::vec(0..40u32, 1..15), 1..4)) {
            let (mut part, mut seen) = (Part::new(1, 1, None), BTreeMap::new());
            for batch in batches {
                let rows: Vec<_> = batch.iter().map(|index| Row { indexes: Some((*index..index + 1).into()), ..Row::default() }).collect();
                part.learn_indexes(&rows);
                for (index, row) in batch.iter().zip(&rows) {
                    let subtasks: Vec<_> = part.subtasks(row.indexes.as_ref()).ranges().flatten().collect();
                    prop_assert_eq!(&subtasks[..], [*seen.entry(*index).or_insert(subtasks[0])]);
                    prop_assert_eq!(part.value(subtasks[0]), Some(i64::from(*index)));
                }
                prop_assert_eq!(part.counts().queued as usize, seen.len());
            }
        }
    }
}
