//! What nodes offer and what jobs want, as far as the planner cares.

use std::collections::BTreeSet;
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};

use crate::model::NodeKey;
use crate::model::priority::Priority;

/// Part of a node. Subtraction stops at nothing, since a node can come back smaller than its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub cores: u32,
    pub memory_mb: u64,
}

impl Size {
    pub fn slots_of(self, slot: Self) -> u32 {
        let by_memory = u32::try_from(self.memory_mb / slot.memory_mb.max(1)).unwrap_or(u32::MAX);
        by_memory.min(self.cores / slot.cores)
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { cores: self.cores + other.cores, memory_mb: self.memory_mb + other.memory_mb }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
        }
    }
}

impl Mul<u32> for Size {
    type Output = Self;

    fn mul(self, times: u32) -> Self {
        Self { cores: self.cores * times, memory_mb: self.memory_mb * u64::from(times) }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}

/// What one job has of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub busy: Size,
    /// Its runs there have ended, but stray processes may remain, so only the same job can use this.
    pub idle: Size,
}

impl Holding {
    pub fn total(self) -> Size {
        self.busy + self.idle
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Ready,
    /// Not connected, but not yet unreachable. Jobs wait for it.
    Reconnecting,
    /// Offline, draining or unreachable.
    Closed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub size: Size,
    pub groups: Vec<String>,
    pub only_account: Option<String>,
    pub availability: Availability,
}

impl Offer {
    pub(super) fn is_in(&self, groups: &[String]) -> bool {
        groups.iter().all(|group| self.groups.contains(group))
    }

    pub(super) fn serves(&self, account: &str) -> bool {
        self.only_account.as_ref().is_none_or(|only| only == account)
    }

    /// What one run would take of this node, if it can run here at all.
    pub(super) fn slot_for(&self, demand: &Demand, want: &Want) -> Option<Size> {
        if want.cores > self.size.cores || !self.is_in(&demand.groups) || !self.serves(&demand.account) {
            return None;
        }
        let share = self.size.memory_mb * u64::from(want.cores) / u64::from(self.size.cores);
        let slot = Size { cores: want.cores, memory_mb: want.memory_mb.unwrap_or(share) };
        (self.size.slots_of(slot) > 0).then_some(slot)
    }

    /// All that decides whether a job belongs in the queue.
    pub(super) fn lasting(&self) -> impl PartialEq + '_ {
        (self.size, &self.groups, &self.only_account, self.availability == Availability::Closed)
    }
}

/// What a job could start now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub priority: Priority,
    pub account: String,
    pub groups: Vec<String>,
    pub max_cores: Option<u32>,
    /// Used only if no other available node could hold a run.
    pub shunned: BTreeSet<NodeKey>,
    pub wants: Vec<Want>,
}

/// Runs of one task.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Want {
    pub task: u32,
    pub runs: u32,
    /// For each run; at least one.
    pub cores: u32,
    /// For each run. None is the cores' share of the node.
    pub memory_mb: Option<u64>,
}
