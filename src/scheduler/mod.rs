//! The planner decides who gets which part of which node. It has no clock and does no I/O.
//!
//! Jobs are served by priority, then by arrival. A job that must wait keeps later ones off the nodes
//! where it could grow, so nothing starves; nodes that are of no use to it stay open to them.

mod reason;
mod shapes;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::take;
use std::ops::Bound::{Excluded, Unbounded};

pub use self::reason::{Misfit, WaitReason};
pub use self::shapes::{Availability, Demand, Holding, Offer, Size, Want};
use crate::model::priority::Priority;
use crate::model::{JobKey, NodeKey};

/// Room for `slots` runs of a task at a time.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub job: JobKey,
    pub task: u32,
    pub node: NodeKey,
    pub slots: u32,
    /// Of each slot.
    pub size: Size,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub placements: Vec<Placement>,
    /// Only those that changed.
    pub reasons: Vec<(JobKey, WaitReason)>,
}

type Rank = (Reverse<Priority>, JobKey);

struct Waiting {
    demand: Demand,
    reason: Option<WaitReason>,
}

#[derive(Default)]
pub struct Planner {
    offers: BTreeMap<NodeKey, Offer>,
    used: HashMap<NodeKey, Size>,
    holdings: BTreeMap<(JobKey, NodeKey), Holding>,
    waiting: HashMap<JobKey, Waiting>,
    /// The waiting jobs that some available node could hold.
    queue: BTreeSet<Rank>,
    /// Jobs that may have to enter or leave the queue.
    unsorted: BTreeSet<JobKey>,
    /// Those that the last plan reached. All others in the queue wait behind them.
    front: BTreeSet<JobKey>,
    has_news: bool,
}

impl Planner {
    /// None for a node that runs no jobs at all.
    pub fn set_offer(&mut self, node: NodeKey, offer: Option<Offer>) {
        let former = match offer {
            Some(offer) => self.offers.insert(node, offer),
            None => self.offers.remove(&node),
        };
        let current = self.offers.get(&node);
        self.has_news |= former.as_ref() != current;
        if former.as_ref().map(Offer::lasting) != current.map(Offer::lasting) {
            self.unsorted.extend(self.waiting.keys());
        }
    }

    /// A demand with no wants takes the job out of the queue.
    pub fn set_demand(&mut self, job: JobKey, demand: Demand) {
        let former = self.waiting.remove(&job);
        self.has_news |= former.as_ref().map_or(!demand.wants.is_empty(), |former| former.demand != demand);
        former.iter().for_each(|former| _ = self.queue.remove(&(Reverse(former.demand.priority), job)));
        if !demand.wants.is_empty() {
            self.waiting.insert(job, Waiting { demand, reason: former.and_then(|former| former.reason) });
            self.unsorted.insert(job);
        }
    }

    pub fn set_holding(&mut self, job: JobKey, node: NodeKey, holding: Holding) {
        let former = if holding == Holding::default() {
            self.holdings.remove(&(job, node))
        } else {
            self.holdings.insert((job, node), holding)
        };
        let former = former.unwrap_or_default();
        let used = self.used.entry(node).or_default();
        *used = *used + holding.total() - former.total();
        self.has_news |= former != holding;
    }

    /// Why one of these wants would not fit even if every node were idle and online.
    pub fn misfit<'a>(&self, demand: &'a Demand) -> Option<(&'a Want, Misfit)> {
        demand.wants.iter().find_map(|want| Some((want, Misfit::of(demand, want, self.offers.values())?)))
    }

    /// The placements count as held from now on.
    pub fn plan(&mut self) -> Plan {
        let mut plan = Plan::default();
        if !take(&mut self.has_news) {
            return plan;
        }
        let mut unreached = take(&mut self.front);
        for job in take(&mut self.unsorted) {
            self.sort(job, &mut plan);
            unreached.insert(job);
        }
        let available = self.offers.iter().filter(|(_, offer)| offer.availability != Availability::Closed);
        let mut open: BTreeSet<NodeKey> = available.map(|(node, _)| *node).collect();
        // Spares a look at each node for the many jobs that wait for the same busy group.
        let mut shut_groups = HashSet::new();
        let mut next = self.queue.first().copied();
        while let Some(rank @ (_, job)) = next.filter(|_| !open.is_empty()) {
            let demand = &self.waiting[&job].demand;
            if !shut_groups.contains(&demand.groups) {
                if open.iter().any(|node| self.offers[node].is_in(&demand.groups)) {
                    self.serve(job, &mut open, &mut plan);
                    self.front.insert(job);
                    unreached.remove(&job);
                } else {
                    shut_groups.insert(demand.groups.clone());
                }
            }
            next = self.queue.range((Excluded(rank), Unbounded)).next().copied();
        }
        for job in unreached {
            if self.waiting.get(&job).is_some_and(|it| self.queue.contains(&(Reverse(it.demand.priority), job))) {
                self.give_reason(job, WaitReason::Behind, &mut plan);
            }
        }
        plan
    }

    /// Puts a job in the queue, or sets it aside until the nodes change.
    fn sort(&mut self, job: JobKey, plan: &mut Plan) {
        let Some(Waiting { demand, .. }) = self.waiting.get(&job) else { return };
        let rank = (Reverse(demand.priority), job);
        let mut available = self.offers.values().filter(|offer| offer.availability != Availability::Closed);
        if available.any(|offer| demand.wants.iter().any(|want| offer.slot_for(demand, want).is_some())) {
            self.queue.insert(rank);
        } else {
            let reason = self.misfit(demand).map_or(WaitReason::NodesUnavailable, |(_, it)| WaitReason::Misfit(it));
            self.queue.remove(&rank);
            self.give_reason(job, reason, plan);
        }
    }

    /// Gives a job what it can have of the `open` nodes, and takes from them those that it waits for.
    fn serve(&mut self, job: JobKey, open: &mut BTreeSet<NodeKey>, plan: &mut Plan) {
        let Some(mut waiting) = self.waiting.remove(&job) else { return };
        let holdings = self.holdings.range((job, NodeKey(i64::MIN))..=(job, NodeKey(i64::MAX)));
        let busy_cores = holdings.map(|(_, holding)| holding.busy.cores).sum();
        let mut allowance = waiting.demand.max_cores.unwrap_or(u32::MAX).saturating_sub(busy_cores);
        for index in 0..waiting.demand.wants.len() {
            let want = waiting.demand.wants[index];
            let mut most = want.runs.min(allowance / want.cores);
            for (node, size, room) in self.candidates(job, &waiting.demand, &want, open) {
                let slots = room.min(most);
                if slots == 0 {
                    break;
                }
                let busy = self.holding(job, node).busy + size * slots;
                self.set_holding(job, node, Holding { busy, idle: Size::default() });
                plan.placements.push(Placement { job, task: want.task, node, slots, size });
                (most, allowance) = (most - slots, allowance - slots * want.cores);
                waiting.demand.wants[index].runs -= slots;
            }
        }

        let demand = &waiting.demand;
        let mut reason = WaitReason::Behind;
        for want in demand.wants.iter().filter(|want| want.runs > 0) {
            if want.cores > allowance {
                reason = WaitReason::OwnLimit;
                continue;
            }
            open.retain(|&node| {
                let (offer, busy) = (&self.offers[&node], self.holding(job, node).busy);
                let Some(size) = self.slot_on(node, demand, want) else { return true };
                if self.free_for(job, node).slots_of(size) > 0 {
                    reason = WaitReason::Reconnecting;
                } else if reason != WaitReason::Reconnecting {
                    reason = WaitReason::Room { cores: want.cores, memory_mb: want.memory_mb };
                }
                // What its own runs leave of a node may be too little for another, and is then for later jobs.
                (offer.size - busy).slots_of(size) == 0
            });
        }
        self.waiting.insert(job, waiting);
        self.give_reason(job, reason, plan);
    }

    /// Where runs could start now, and how many: first where the job's keeper idles, then on the fullest
    /// nodes, so that whole ones stay free.
    fn candidates(
        &self,
        job: JobKey,
        demand: &Demand,
        want: &Want,
        open: &BTreeSet<NodeKey>,
    ) -> Vec<(NodeKey, Size, u32)> {
        let candidate = |&node: &NodeKey| {
            let is_ready = self.offers[&node].availability == Availability::Ready;
            let size = self.slot_on(node, demand, want).filter(|_| is_ready)?;
            Some((node, size, self.free_for(job, node).slots_of(size))).filter(|(.., room)| *room > 0)
        };
        let mut candidates: Vec<_> = open.iter().filter_map(candidate).collect();
        candidates.sort_by_cached_key(|&(node, _, room)| (self.holding(job, node).idle.cores == 0, room));
        candidates
    }

    fn slot_on(&self, node: NodeKey, demand: &Demand, want: &Want) -> Option<Size> {
        let is_better = |(other, offer): (&NodeKey, &Offer)| {
            let is_available = offer.availability != Availability::Closed;
            is_available && !demand.shunned.contains(other) && offer.slot_for(demand, want).is_some()
        };
        let is_shunned = demand.shunned.contains(&node) && self.offers.iter().any(is_better);
        self.offers[&node].slot_for(demand, want).filter(|_| !is_shunned)
    }

    fn holding(&self, job: JobKey, node: NodeKey) -> Holding {
        self.holdings.get(&(job, node)).copied().unwrap_or_default()
    }

    fn free_for(&self, job: JobKey, node: NodeKey) -> Size {
        self.offers[&node].size - (self.used.get(&node).copied().unwrap_or_default() - self.holding(job, node).idle)
    }

    fn give_reason(&mut self, job: JobKey, reason: WaitReason, plan: &mut Plan) {
        if let Some(waiting) = self.waiting.get_mut(&job).filter(|waiting| waiting.reason.as_ref() != Some(&reason)) {
            waiting.reason = Some(reason.clone());
            plan.reasons.push((job, reason));
        }
    }
}
