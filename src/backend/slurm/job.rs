//! A job of the portal's: its parts in Slurm, and what they make of the whole.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::part::{MISSING, News, Part, Tenure, moment};
use super::rows::{Row, Source};
use crate::backend::history;
use crate::model::job::{Counts, Job, JobEvent, JobEventKind, JobState};
use crate::model::report::Totals;
use crate::model::{AllocationKey, NodeKey, hostlist, label, shorten, units};
use crate::store::Store;
use crate::store::changes::{Changes, Holding};
use crate::store::charges::Charge;

/// How the process that runs a step on a node names itself, up to the job's id.
pub const STEP_TITLE: &str = "slurmstepd: [";

pub struct Tracked {
    pub job: Job,
    pub memo: Memo,
    /// Of the rows that each part was last given, so that a job which has not changed costs next to nothing.
    digests: Vec<u64>,
    /// When the newest answer that it has learnt from was asked for.
    pub observed_at: Timestamp,
    /// The file with the last words of its first failure, until that has been read.
    pub errors_in: Option<String>,
    /// Until the next commit.
    uncharged: Vec<Tenure>,
}

/// Stored as the job's `backend_state`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    pub parts: Vec<Part>,
    /// The tasks' names, if there are several.
    pub labels: Vec<String>,
    pub canceled_by: Option<String>,
    first_failure: Option<String>,
    last_end: Option<i64>,
    mishaps: u32,
    /// By node, as last stored: the key, cores, memory in MB, and the titles of its steps' processes.
    holdings: BTreeMap<String, (AllocationKey, u32, u64, String)>,
}

/// What is known of the answers that the rows come from.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub asked_at: Timestamp,
    /// When all jobs were last listed before this.
    pub last_listed: i64,
    /// Whether that is so recent that no job can have run, ended and been forgotten since.
    pub is_unbroken: bool,
    /// What was first missed before this is given up.
    pub give_up_before: Option<i64>,
}

impl Tracked {
    pub fn new(job: Job, memo: Memo) -> Self {
        Self {
            digests: vec![0; memo.parts.len()],
            job,
            memo,
            observed_at: Timestamp::MIN,
            errors_in: None,
            uncharged: Vec::new(),
        }
    }

    /// Whether a row with the id of a part tells of this job, and not of another that has been given the id.
    pub fn is_told_by(&self, part: usize, row: &Row) -> bool {
        let part = &self.memo.parts[part];
        if row.user != self.job.account {
            return false;
        }
        let Some((first, latest)) = part.submitted else {
            // Slurm took it but has never listed it. The head's clock and Slurm's may differ somewhat.
            let is_near = row.submitted.abs_diff(self.job.submitted_at.as_second()) < 600;
            return is_near || !self.job.state.has_ended() && matches!(row.source, Source::Queue { .. });
        };
        // A requeue moves the time of submission, and the accounts do not count restarts.
        let may_be_requeued = match row.source {
            Source::Queue { restarts } => restarts > 0,
            Source::Accounts { .. } => !part.counts().state().has_ended() && label(row.name) == self.job.name,
        };
        row.submitted >= first && (row.submitted <= latest || may_be_requeued)
    }

    /// Takes in all rows of one part, which may be none. Says whether anything changed.
    pub fn learn(&mut self, index: usize, rows: &[Row], sighting: Sighting, changes: &mut Changes) -> bool {
        let part = &mut self.memo.parts[index];
        let mut hasher = DefaultHasher::new();
        rows.hash(&mut hasher);
        let is_same = std::mem::replace(&mut self.digests[index], hasher.finish()) == hasher.finish();
        if is_same && part.missing.is_none() || rows.is_empty() && part.counts().state().has_ended() {
            return false;
        }
        let before = serde_json::to_string(&(&*part, &self.job)).ok();
        let mut news = Vec::new();
        let named = part.learn(rows, &mut self.job, &mut news, changes);
        let absent = |part: &Part, states: &[JobState]| {
            let mut subtasks = part.in_states(states);
            named.ranges().for_each(|range| subtasks.remove(range));
            subtasks
        };
        // Slurm keeps no trace of an array's element that was canceled before it started.
        if sighting.is_unbroken
            && part.missing.is_none()
            && rows.iter().any(|row| matches!(row.source, Source::Queue { .. }))
        {
            part.close(&absent(part, &[JobState::Queued]), JobState::Canceled, self.job.key, changes);
        }
        let missing = absent(part, &[JobState::Queued, JobState::Running]);
        let since = part.missing.unwrap_or((sighting.last_listed, sighting.asked_at.as_second()));
        let is_given_up = sighting.give_up_before.is_some_and(|limit| since.1 < limit);
        part.missing = Some(since).filter(|_| !missing.is_empty() && !is_given_up);
        if is_given_up {
            part.close(&missing, JobState::Unknown, self.job.key, changes);
        }
        if !missing.is_empty() && rows.is_empty() {
            part.reason = MISSING.into();
        }
        if let Some(row) = rows.iter().min_by_key(|row| super::words::state(row).has_ended()) {
            self.describe(index, row);
        }
        let part = &self.memo.parts[index];
        let has_changed = !news.is_empty() || before != serde_json::to_string(&(part, &self.job)).ok();
        news.into_iter().for_each(|news| self.take(index, news, changes));
        has_changed
    }

    fn describe(&mut self, index: usize, row: &Row) {
        let (is_alone, job) = (self.memo.parts.len() == 1, &mut self.job);
        if index == 0 {
            (job.project, job.facts.partition, job.facts.qos) =
                (label(row.project), label(row.partition), label(row.qos));
        }
        if is_alone {
            (job.name, job.cores, job.facts.gpus) = (label(row.name), 0, 0);
        }
        if is_alone || !super::words::state(row).has_ended() {
            job.time_limit_seconds = row.time_limit_seconds;
        }
        (job.cores, job.facts.gpus) = (job.cores.max(row.resources.cores), job.facts.gpus.max(row.resources.gpus));
    }

    fn take(&mut self, index: usize, news: News, changes: &mut Changes) {
        match news {
            News::Requeued => {
                (self.memo.canceled_by, self.memo.last_end) = (None, None);
                if self.memo.parts.iter().all(|part| part.counts().failed == 0) {
                    (self.memo.first_failure, self.errors_in) = (None, None);
                    self.job.last_error.clear();
                }
                let counts = self.memo.parts.iter().map(Part::counts).sum::<Counts>();
                self.job.started_at.take_if(|_| counts.queued == counts.total());
                self.log_mishap(JobEventKind::Requeued, "Slurm queued it again.".into(), changes);
            }
            News::Ran { nodes, start } => {
                if self.job.started_at.is_none() {
                    let message =
                        format!("Started on {}.", shorten(&hostlist::fold(nodes.iter().map(String::as_str)), 200));
                    self.log(moment(start), JobEventKind::Started, message, changes);
                }
                self.job.started_at = Some(self.job.started_at.map_or(moment(start), |first| first.min(moment(start))));
                let visited: BTreeSet<_> = hostlist::unfold(&self.job.nodes).into_iter().chain(nodes).collect();
                self.job.nodes = hostlist::fold(visited.iter().map(String::as_str));
            }
            News::Held(tenure) => self.uncharged.push(tenure),
            News::Ended { at } => self.memo.last_end = self.memo.last_end.max(Some(at)),
            News::Failed { value, why, errors_in } => {
                let which = history::which_run(self.memo.labels.get(index).map(String::as_str), value);
                if self.memo.first_failure.is_none() {
                    self.memo.first_failure = Some(format!("{which}{why}"));
                    self.errors_in = Some(errors_in).filter(|file| !file.is_empty());
                }
                if !which.is_empty() {
                    self.log_mishap(JobEventKind::RunFailed, format!("{which}{why}"), changes);
                }
            }
        }
    }

    pub fn log(&self, at: Timestamp, kind: JobEventKind, message: String, changes: &mut Changes) {
        changes.events.push((self.job.key, JobEvent { at, kind, message }));
    }

    fn log_mishap(&mut self, kind: JobEventKind, message: String, changes: &mut Changes) {
        self.memo.mishaps = self.memo.mishaps.saturating_add(1);
        if self.memo.mishaps <= history::MAX_MISHAPS {
            self.log(Timestamp::now(), kind, message, changes);
        }
    }

    /// Adds the runs that have ended to its usage. `core_rates` has the price of one core's hour, by node.
    pub fn charge(&mut self, core_rates: &HashMap<String, f64>, changes: &mut Changes) {
        for Tenure { nodes, resources, start, end } in self.uncharged.drain(..) {
            let (nodes, held_ms) = (hostlist::unfold(&nodes), (end - start).max(0).unsigned_abs() * 1000);
            let [core_ms, gpu_ms] = [resources.cores, resources.gpus].map(|count| held_ms * u64::from(count));
            let rate = nodes.iter().filter_map(|node| core_rates.get(node)).sum::<f64>() / nodes.len().max(1) as f64;
            let cost = (core_ms as f64 / 3.6 * rate).round() as u64;
            let usage = &mut self.job.usage;
            (usage.core_ms, usage.gpu_ms, usage.cost) =
                (usage.core_ms + core_ms, usage.gpu_ms + gpu_ms, usage.cost + cost);
            let used = Totals { core_ms, gpu_ms, cost, ..Totals::default() };
            changes.charges.push(Charge { job: self.job.key, from: moment(start), to: moment(end), used });
        }
    }

    /// Brings the job's row up to date with its parts, and writes all of it.
    pub fn settle(&mut self, nodes: &HashMap<String, NodeKey>, store: &Store, changes: &mut Changes) {
        let (Memo { parts, canceled_by, first_failure, last_end, .. }, job) = (&self.memo, &mut self.job);
        let (counts, had_ended) = (parts.iter().map(Part::counts).sum::<Counts>(), job.state.has_ended());
        let failure = first_failure.clone().unwrap_or_default();
        let active = || parts.iter().filter(|part| !part.counts().state().has_ended());
        let telling = active().min_by_key(|part| (part.runs.is_empty(), part.reason.contains("depends on")));
        let waits = telling.map(|part| part.reason.clone()).unwrap_or_default();
        (job.state, job.reason) = match (counts.state(), canceled_by) {
            (JobState::Queued | JobState::Running, _) if job.started_at.is_none() => (JobState::Queued, waits),
            (JobState::Queued | JobState::Running, _) => (JobState::Running, waits),
            (JobState::Finished, _) => (JobState::Finished, String::new()),
            (JobState::Unknown, _) => (JobState::Unknown, MISSING.into()),
            (_, Some(by)) => (JobState::Canceled, format!("Canceled by {by}.")),
            (JobState::Failed, _) if counts.failed == 1 => (JobState::Failed, failure),
            (JobState::Failed, _) => {
                let (failed, total) = (units::grouped(counts.failed), units::grouped(counts.total()));
                (JobState::Failed, format!("{failed} of {total} runs failed. {failure}"))
            }
            (_, None) if counts.total() == 1 => (JobState::Canceled, parts[0].reason.clone()),
            (_, None) => {
                (JobState::Canceled, format!("{} of its runs were canceled.", units::grouped(counts.canceled)))
            }
        };
        let end = last_end.filter(|_| counts.unknown == 0).map(moment).or(job.ended_at).unwrap_or_else(Timestamp::now);
        (job.subtasks, job.ended_at) = (counts, job.state.has_ended().then_some(end));
        job.cores_in_use = parts.iter().flat_map(|part| part.runs.values()).map(|run| run.resources.cores).sum();
        job.facts.held = active().any(|part| part.is_held);
        job.facts.expected_start_at = active().filter_map(|part| part.expected_start).min().map(moment);
        if job.state.has_ended() && !had_ended {
            let message = history::ending(job);
            self.log(end, JobEventKind::Ended, message, changes);
        }
        self.hold(nodes, store, changes);
        changes.tasks.extend(self.memo.parts.iter().map(|part| part.progress(self.job.key)));
        changes.jobs.push((self.job.clone(), serde_json::to_string(&self.memo).expect("it is plain data")));
    }

    /// Notes which nodes it is on. Slurm does not say how a run is spread over them, so each gets an equal share.
    fn hold(&mut self, nodes: &HashMap<String, NodeKey>, store: &Store, changes: &mut Changes) {
        let mut shares = BTreeMap::<String, (u32, u64, String)>::new();
        for run in self.memo.parts.iter().flat_map(|part| part.runs.values()) {
            let names = hostlist::unfold(&run.nodes);
            for name in &names {
                let (cores, memory_mb, titles) = shares.entry(name.clone()).or_default();
                *titles += &format!("{STEP_TITLE}{}.\n", run.own_id);
                *cores += run.resources.cores / names.len() as u32;
                *memory_mb += (run.resources.memory_kb >> 10) / names.len() as u64;
            }
        }
        let mut before = std::mem::take(&mut self.memo.holdings);
        for (name, (cores, memory_mb, titles)) in shares {
            let Some(&node) = nodes.get(&name) else { continue };
            let known = before.remove(&name);
            let key = known.as_ref().map_or_else(|| AllocationKey(store.next_key()), |(key, ..)| *key);
            if known != Some((key, cores, memory_mb, titles.clone())) {
                changes.holdings.push(Holding {
                    key,
                    job: self.job.key,
                    node,
                    cores,
                    memory_mb,
                    backend_state: titles.clone(),
                    ..Holding::default()
                });
            }
            self.memo.holdings.insert(name, (key, cores, memory_mb, titles));
        }
        changes.released.extend(before.into_values().map(|(key, ..)| key));
    }
}
