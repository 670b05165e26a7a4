//! Finding room for an ask among what is free now.

use std::cmp::Reverse;

use super::ask::{Ask, Tally};
use super::claims::Debits;
use super::nodes::{Class, Node};
use super::pass::Pass;
use super::{Availability, Part, Planner, Share, Time};
use crate::model::spec::NodeOrder;
use crate::model::{JobKey, NodeKey};

#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Only what the job keeps.
    Kept,
    Anywhere,
}

/// How much more a job may have, by its own bounds and by the limits of its user and project.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub units: u32,
    pub busy_cores: u64,
    pub held_cores: u64,
    pub held_gpus: u64,
}

impl Allowance {
    fn after(self, units: u32, busy: Share, newly_held: Share) -> Option<Self> {
        Some(Self {
            units: self.units.checked_sub(units)?,
            busy_cores: self.busy_cores.checked_sub(busy.cores.count().into())?,
            held_cores: self.held_cores.checked_sub(newly_held.cores.count().into())?,
            held_gpus: self.held_gpus.checked_sub(newly_held.gpus.count().into())?,
        })
    }
}

#[derive(Default)]
pub struct Found {
    pub parts: Vec<Part>,
    pub tally: Tally,
    /// What is free, but kept for earlier jobs.
    pub denied: Tally,
    /// Whether a shorter run would have been given some of that.
    pub has_gap: bool,
    /// Whether the job's allowance kept it from what is free.
    pub is_too_dear: bool,
    pub debits: Debits,
}

impl Planner {
    /// Takes nothing. `end` is when the units would be free again.
    pub(super) fn gather(
        &self,
        job: JobKey,
        ask: &Ask,
        reach: Reach,
        mut left: Allowance,
        end: Time,
        pass: &Pass,
    ) -> Found {
        let (mut found, entry, run) = (Found::default(), &self.jobs[&job], pass.now..end);
        // A keeper that idles takes a run sooner than a new one.
        let at_home = self.nodes.among(&entry.idle_on).filter(|node| ask.suits(self.nodes.class(node)));
        let elsewhere = self.with_room(ask, pass).filter(|node| !entry.idle_on.contains(&node.key));
        let is_hopeless =
            entry.idle_on.is_empty() && self.free_cores(ask) < u64::from(ask.least) * u64::from(ask.shape.cores);
        let elsewhere = (reach == Reach::Anywhere && !is_hopeless).then_some(elsewhere).into_iter().flatten();
        for node in at_home.chain(elsewhere).filter(|node| node.availability == Availability::Ready && ask.admits(node))
        {
            let (Class { build, whole, .. }, own) = (self.nodes.class(node), self.nodes.holding(node.key, job));
            let (idle, keeps) = own.map(|it| (it.idle, it.keeps)).unwrap_or_default();
            if reach == Reach::Kept && !keeps || self.calendar.clash(node, &ask.terms.reservation, &run).is_some() {
                continue;
            }
            let room = if reach == Reach::Kept { idle } else { idle + node.free };
            let fitting = if keeps { ask.units_at_home(build, room) } else { ask.units(build, room) };
            // Each required node that is still to come needs its part.
            let to_come = (ask.shape.required.len() as u32).saturating_sub(found.tally.nodes + 1);
            let wanted =
                (ask.most - found.tally.units as u32).saturating_sub(to_come * ask.shape.per_node.unwrap_or(1));
            let shares = |units| {
                let busy = ask.take(build, room, idle, units);
                (busy, if ask.terms.is_exclusive { *whole } else { busy })
            };
            let afterwards = |units| {
                let (busy, held) = shares(units);
                left.after(units, busy, if keeps && ask.terms.is_exclusive { Share::default() } else { held - idle })
            };
            let most = ask.rounded(fitting.min(wanted));
            let affordable = ask.rounded(largest(most, |units| afterwards(units).is_some()));
            let debit = |units| pass.claims.debit(&found.debits, node, build, shares(units).1, end);
            let is_own = reach == Reach::Kept || keeps && ask.terms.is_exclusive;
            let units = ask.rounded(largest(affordable, |units| is_own || debit(units).is_ok()));
            if units < affordable {
                found.denied = found.denied + Tally::of(affordable) - Tally::of(units);
                found.has_gap |= pass.claims.has_gap(node.key, pass.now);
            }
            if units > 0 {
                let (debit, part) =
                    (debit(units).ok().flatten(), Part { node: node.key, share: shares(units).0, units });
                left = afterwards(units).expect("it is affordable");
                found.debits.extend(debit.filter(|_| !is_own));
                found.parts.push(part);
                found.tally = found.tally + Tally::of(units);
            }
            found.is_too_dear |= affordable < most;
            let is_complete = found.tally.units == u64::from(ask.most) || ask.terms.is_single_node && units > 0;
            if is_complete || affordable < most && idle.is_empty() {
                break;
            }
        }
        found
    }

    fn free_cores(&self, ask: &Ask) -> u64 {
        ask.classes(&self.nodes).map(|(_, class)| class.free_cores).sum()
    }

    /// The fullest nodes that could hold a whole run come first. A run that must span nodes gets the emptiest.
    fn with_room<'a>(&'a self, ask: &'a Ask, pass: &'a Pass) -> impl Iterator<Item = &'a Node> {
        let nodes_of = move |class: &'a Class| {
            let unit = ask.unit_cores(&class.build);
            let on_one_node = ask.shape.per_node.unwrap_or(ask.shape.most.max(ask.least));
            let (unit, run) = ((unit, NodeKey(i64::MIN)), (unit.saturating_mul(on_one_node), NodeKey(i64::MIN)));
            class.with_room.range(run..).chain(class.with_room.range(unit..run).rev())
        };
        let is_open = |(id, _): &(usize, &Class)| pass.claims.is_thorough() || !pass.claims.is_closed(*id);
        let mut classes: Vec<_> = ask.classes(&self.nodes).filter(is_open).map(|(_, class)| class).collect();
        classes.sort_by_cached_key(|class| {
            let (build, free) = (&class.build, nodes_of(class).next().map_or(0, |(free, _)| *free));
            let size = match ask.terms.order {
                NodeOrder::Fullest => 0,
                NodeOrder::MostCores => -i64::from(build.cores),
                NodeOrder::FewestCores => build.cores.into(),
                NodeOrder::MostMemory => -(build.memory_mb as i64),
                NodeOrder::LeastMemory => build.memory_mb as i64,
            };
            // Work that needs no GPU leaves the nodes that have some for last.
            let wastes_gpus = ask.shape.gpus == 0 && !build.gpu_models.is_empty();
            let missing = ask.unit_cores(build).saturating_mul(ask.least).saturating_sub(free);
            // A pool's nodes take only the overflow, so that they fall idle and can go.
            (!build.pool.is_empty(), size, wastes_gpus, missing, free, Reverse(build.cores))
        });
        classes.into_iter().flat_map(nodes_of).filter_map(|(_, key)| self.nodes.get(*key))
    }
}

/// The largest number up to `most` that is allowed, or 0. All below an allowed one must be allowed.
fn largest(most: u32, is_allowed: impl Fn(u32) -> bool) -> u32 {
    if most == 0 || is_allowed(most) {
        return most;
    }
    let (mut allowed, mut refused) = (0, most);
    while allowed + 1 < refused {
        let middle = allowed.midpoint(refused);
        *if is_allowed(middle) { &mut allowed } else { &mut refused } = middle;
    }
    allowed
}
