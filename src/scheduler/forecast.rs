//! When waiting jobs will start: a copy of the planner is run ahead, with every job taking its whole time limit.

use std::collections::{BTreeMap, HashMap};

use super::{Demand, NEVER, Plan, Planner, Time, WaitReason};
use crate::model::JobKey;

/// Bounds the time that a forecast takes, in the steps of [`Planner::size`].
const MAX_WORK: usize = 2_000_000;
const MAX_EVENTS: usize = 1000;

impl Planner {
    /// A copy that has the jobs which hold something, and of the others only these.
    pub fn excerpt(&self, waiting: &[JobKey]) -> Self {
        let mut copy = Self {
            rules: self.rules.clone(),
            calendar: self.calendar.clone(),
            history: self.history.clone(),
            nodes: self.nodes.clone(),
            meters: self.meters.clone(),
            ..Self::default()
        };
        for job in self.nodes.holdings().map(|(_, job, _)| job).chain(waiting.iter().copied()) {
            let entry = || super::Entry { line: None, reason: None, ..self.jobs[&job].clone() };
            if copy.jobs.entry(job).or_insert_with(entry).demand.is_waiting() {
                copy.unfiled.insert(job);
            }
        }
        copy
    }

    /// Adds a job, and gives its place among those that have not started.
    pub fn try_out(&mut self, job: JobKey, demand: Demand, now: Time) -> Option<u32> {
        self.set_demand(job, demand);
        self.file(&mut Plan::default());
        self.rank_all(now, &mut Plan::default());
        let unstarted = self.front(usize::MAX).into_iter().filter(|job| self.jobs[job].demand.started.is_none());
        (1..).zip(unstarted).find(|(_, other)| *other == job).map(|(place, _)| place)
    }

    /// Why a job would not start now. It is asked of a copy, which then is of no further use.
    pub fn reason_of(mut self, job: JobKey, now: Time) -> Option<WaitReason> {
        self.review(now);
        self.jobs.remove(&job)?.reason
    }

    /// The start of each job that has not started. One that is left out waits for something that has no known end.
    pub fn forecast(mut self, mut now: Time) -> HashMap<JobKey, Time> {
        let is_new = |demand: &Demand| demand.started.is_none() && demand.is_waiting();
        let mut unstarted = self.jobs.values().filter(|entry| is_new(&entry.demand)).count();
        let mut releases = BTreeMap::<Time, Vec<_>>::new();
        for (node, job, holding) in self.nodes.holdings() {
            releases.entry(holding.until.max(now + 1)).or_default().push((job, node));
        }
        let mut starts = HashMap::new();
        let was_started: HashMap<_, _> =
            self.jobs.iter().map(|(job, it)| (*job, it.demand.started.is_some())).collect();
        for _ in 0..(MAX_WORK / self.size().max(1)).clamp(1, MAX_EVENTS) {
            for (job, step) in self.review(now).steps {
                for node in step.nodes() {
                    let until = self.nodes.holding(node, job).map_or(NEVER, |holding| holding.until);
                    releases.entry(until.max(now + 1)).or_default().push((job, node));
                    if !was_started[&job] && !starts.contains_key(&job) {
                        starts.insert(job, now);
                        unstarted -= 1;
                    }
                }
            }
            let next_release = releases.keys().next().copied().filter(|time| *time != NEVER);
            let Some(next) =
                next_release.into_iter().chain(self.calendar.next_change(now)).min().filter(|_| unstarted > 0)
            else {
                break;
            };
            now = next;
            for (job, node) in releases.remove(&now).unwrap_or_default() {
                if self.nodes.holding(node, job).is_some_and(|holding| holding.until <= now) {
                    self.set_holding(job, node, None);
                    let entry = &self.jobs[&job];
                    if entry.nodes.is_empty() && (!entry.demand.is_waiting() || entry.demand.deadline(now) <= now) {
                        self.remove(job);
                    }
                }
            }
        }
        starts
    }
}
