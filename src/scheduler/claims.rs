//! What keeps later jobs out of a waiting job's way. Each node belongs to the first waiting job that could use it.
//! A later job may have room there only if that job can still start when the time limits say that it can.

use std::collections::HashMap;

use super::ask::{Ask, Tally};
use super::nodes::{Build, Node, Nodes};
use super::{Availability, NEVER, Share, Time};
use crate::model::NodeKey;

struct Claim {
    ask: Ask,
    start: Time,
    /// What it would find free then.
    tally: Tally,
    /// How much of that it would use.
    units: u64,
}

/// The first time at which the time limits leave room for an ask.
pub struct Opening {
    pub start: Time,
    /// There is room already, on nodes that are reconnecting.
    pub is_only_away: bool,
    tally: Tally,
    /// What is free by then, where that is more than now.
    future: HashMap<NodeKey, Share>,
}

impl Opening {
    pub fn find(nodes: &Nodes, ask: &Ask, among: &[&Node], now: Time) -> Self {
        let count = |node: &Node, room| Tally::of(ask.units(&nodes.class(node).build, room));
        let mut tally = among.iter().fold(Tally::default(), |sum, node| sum + count(node, node.free));
        let is_only_away = ask.is_met_by(tally) && among.iter().any(|node| node.availability != Availability::Ready);
        let mut releases = Vec::new();
        for (at, node) in among.iter().enumerate() {
            let timed = nodes.holdings_on(node.key).filter(|(_, it)| it.until != NEVER);
            releases.extend(timed.map(|(_, holding)| (holding.until.max(now), at, holding)));
        }
        releases.sort_unstable_by_key(|(time, at, _)| (*time, *at));
        let (mut future, mut start) = (HashMap::<NodeKey, Share>::new(), now);
        for (time, at, holding) in releases {
            if ask.is_met_by(tally) && time > start {
                break;
            }
            let (node, room) = (among[at], future.entry(among[at].key).or_insert(among[at].free));
            tally = tally + count(node, *room + holding.total()) - count(node, *room);
            (*room, start) = (*room + holding.total(), time);
        }
        Self { start: if ask.is_met_by(tally) { start } else { NEVER }, is_only_away, tally, future }
    }
}

pub struct Claims {
    /// For each class, how many of its available nodes nobody has claimed.
    unclaimed: Vec<usize>,
    /// With what would be free there at the claim's start. A node with no claim of its own is closed to all.
    /// None for a quick pass, which only closes whole classes.
    nodes: Option<HashMap<NodeKey, Option<(usize, Share)>>>,
    claims: Vec<Claim>,
    backfills: bool,
}

/// What a long run leaves to a claim, of one node and in all.
pub struct Debit {
    claim: usize,
    node: NodeKey,
    future: Share,
    tally: Tally,
}

pub type Debits = Vec<Debit>;

pub struct Denied;

impl Claims {
    pub fn by_class(nodes: &Nodes) -> Self {
        let unclaimed = nodes.classes.iter().map(|class| class.available.len()).collect();
        Self { unclaimed, nodes: None, claims: Vec::new(), backfills: false }
    }

    pub fn by_node(nodes: &Nodes, backfills: bool) -> Self {
        Self { nodes: Some(HashMap::new()), backfills, ..Self::by_class(nodes) }
    }

    pub fn is_thorough(&self) -> bool {
        self.nodes.is_some()
    }

    pub fn is_closed(&self, class: usize) -> bool {
        self.unclaimed[class] == 0
    }

    pub fn close_class(&mut self, class: usize) {
        self.unclaimed[class] = 0;
    }

    pub fn covers(&self, node: NodeKey) -> bool {
        self.nodes.as_ref().is_some_and(|nodes| nodes.contains_key(&node))
    }

    /// Lets no later job start on these.
    pub fn close<'a>(&mut self, nodes: &Nodes, closed: impl Iterator<Item = &'a Node>) {
        for node in closed.filter(|node| nodes.class(node).available.contains(&node.key)) {
            self.cover(node, None);
        }
    }

    fn cover(&mut self, node: &Node, claim: Option<(usize, Share)>) {
        let Some(nodes) = &mut self.nodes else { return self.close_class(node.class) };
        nodes.entry(node.key).or_insert_with(|| {
            self.unclaimed[node.class] -= 1;
            claim
        });
    }

    /// Claims nodes for as many as `wanted` units.
    pub fn add(&mut self, ask: &Ask, wanted: u64, Opening { start, tally, future, .. }: Opening, claimed: &[&Node]) {
        // With no start to keep to, any run could be the one that delays it.
        let claim = (start != NEVER && self.backfills).then_some(self.claims.len());
        self.claims.extend(claim.map(|_| Claim { ask: ask.clone(), start, tally, units: wanted.min(tally.units) }));
        for node in claimed {
            self.cover(node, claim.map(|claim| (claim, future.get(&node.key).copied().unwrap_or(node.free))));
        }
    }

    /// Whether some run is short enough for what is free on this node.
    pub fn has_gap(&self, node: NodeKey, now: Time) -> bool {
        let claim = self.nodes.as_ref().and_then(|nodes| *nodes.get(&node)?);
        claim.is_some_and(|(claim, _)| self.claims[claim].start > now)
    }

    /// What it would cost the node's claim if `share` were held until `end`, beside `earlier`.
    pub fn debit(
        &self,
        earlier: &[Debit],
        node: &Node,
        build: &Build,
        share: Share,
        end: Time,
    ) -> Result<Option<Debit>, Denied> {
        let (index, future) = match self.nodes.as_ref().map(|nodes| nodes.get(&node.key)) {
            None if self.is_closed(node.class) => return Err(Denied),
            None | Some(None) => return Ok(None),
            Some(Some(claim)) => claim.ok_or(Denied)?,
        };
        let Claim { ask, start, tally, units } = &self.claims[index];
        if end <= *start {
            return Ok(None);
        }
        let tally = earlier.iter().rfind(|debit| debit.claim == index).map_or(*tally, |debit| debit.tally);
        let tally = tally + Tally::of(ask.units(build, future - share)) - Tally::of(ask.units(build, future));
        let debit = Debit { claim: index, node: node.key, future: future - share, tally };
        if ask.is_met_by(tally) && tally.units >= *units { Ok(Some(debit)) } else { Err(Denied) }
    }

    pub fn commit(&mut self, debits: Debits) {
        for Debit { claim, node, future, tally } in debits {
            self.claims[claim].tally = tally;
            self.nodes.get_or_insert_default().insert(node, Some((claim, future)));
        }
    }
}
