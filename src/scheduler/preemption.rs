//! Choosing the jobs of lower priority that make way for one that waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::ask::{Ask, Tally};
use super::nodes::Node;
use super::{Availability, Holding, Plan, Planner, Share, Step};
use crate::model::JobKey;
use crate::model::policy::Preemption;

impl Planner {
    /// Nobody gives way unless that lets the ask be met. Says whether it will be met without waiting for a run's end.
    pub(super) fn preempt(&self, job: JobKey, ask: &Ask, wanted: u64, nodes: &[&Node], plan: &mut Plan) -> bool {
        let mode = self.rules.policy.preemption;
        let nodes = Vec::from_iter(nodes.iter().copied().filter(|node| node.availability == Availability::Ready));
        // A graceful job gives up all else at the end of each run anyway.
        let must_be_told = |holding: &Holding| mode != Preemption::Graceful || holding.keeps || holding.is_endless;
        let count = |node: &Node, room| Tally::of(ask.units(&self.nodes.class(node).build, room));
        let mut rooms: Vec<Share> = nodes.iter().map(|node| node.free).collect();
        let mut victims = Vec::new();
        for (at, node) in nodes.iter().enumerate() {
            for (other, holding) in self.nodes.holdings_on(node.key) {
                let demand = &self.jobs[&other].demand;
                let is_lesser = demand.terms.is_preemptable && demand.terms.priority < ask.terms.priority;
                if holding.is_leaving {
                    rooms[at] = rooms[at] + holding.total();
                } else if is_lesser && demand.lent.is_empty() && !(mode == Preemption::Requeue && holding.is_fragile) {
                    victims.push((demand.terms.priority, Reverse(demand.started), other, at, holding));
                }
            }
        }
        let is_graceful = mode == Preemption::Graceful;
        if is_graceful && !victims.iter().any(|victim| must_be_told(victim.4)) {
            return false;
        }
        // The lowest priority goes first, and then what has run the shortest.
        victims.sort_by_key(|&(priority, started, other, at, _)| (priority, started, Reverse(other), at));
        let mut tally = nodes.iter().zip(&rooms).fold(Tally::default(), |sum, (node, room)| sum + count(node, *room));
        let is_coming = ask.is_met_by(tally) && nodes.iter().zip(&rooms).any(|(node, room)| node.free != *room);
        // A job that is suspended too early would only be resumed.
        if is_coming && mode == Preemption::Suspend {
            return false;
        }
        let (mut undecided, mut chosen) = (BTreeMap::<usize, Vec<(JobKey, bool)>>::new(), Vec::new());
        for (_, _, other, at, holding) in victims {
            if ask.is_met_by(tally) && tally.units >= wanted {
                break;
            }
            let (before, freed) = (
                count(nodes[at], rooms[at]),
                if mode == Preemption::Suspend { holding.lendable() } else { holding.total() },
            );
            rooms[at] = rooms[at] + freed;
            undecided.entry(at).or_default().push((other, must_be_told(holding)));
            let after = count(nodes[at], rooms[at]);
            if after.units > before.units {
                tally = tally + after - before;
                chosen.extend(undecided.remove(&at).into_iter().flatten().map(|(other, is_told)| (other, is_told, at)));
            }
        }
        if !ask.is_met_by(tally) {
            return false;
        }
        chosen.retain(|(_, is_told, _)| *is_told);
        plan.steps.extend(chosen.iter().map(|&(other, _, at)| (other, Step::GiveWay { node: nodes[at].key, to: job })));
        !is_graceful && (is_coming || !chosen.is_empty())
    }
}
