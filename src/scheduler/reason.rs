//! Why a job waits, as data and in words.

use std::fmt;

use super::{Demand, Offer, Want};
use crate::model::units;

#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    /// It comes next on the nodes that could hold it, and they are full.
    Room {
        cores: u32,
        memory_mb: Option<u64>,
    },
    Behind,
    /// It holds as many cores as it asked to.
    OwnLimit,
    Reconnecting,
    NodesUnavailable,
    Misfit(Misfit),
}

/// Why no node could hold a run, even if all were idle and online.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    NoNodes,
    Groups(Vec<String>),
    Account(String),
    Cores { asked: u32, largest: u32 },
    Memory { asked: u64, largest: u64 },
}

impl Misfit {
    pub(super) fn of<'a>(
        demand: &Demand,
        want: &Want,
        offers: impl Iterator<Item = &'a Offer> + Clone,
    ) -> Option<Self> {
        if offers.clone().any(|offer| offer.slot_for(demand, want).is_some()) {
            return None;
        }
        let in_groups = offers.clone().filter(|offer| offer.is_in(&demand.groups));
        let sizes = in_groups.clone().filter(|offer| offer.serves(&demand.account)).map(|offer| offer.size);
        let most_cores = sizes.clone().map(|size| size.cores).max();
        let most_memory = sizes.filter(|size| size.cores >= want.cores).map(|size| size.memory_mb).max();
        Some(match (most_cores, most_memory) {
            (_, Some(largest)) => Self::Memory { asked: want.memory_mb.unwrap_or_default(), largest },
            (Some(largest), None) => Self::Cores { asked: want.cores, largest },
            _ if in_groups.count() > 0 => Self::Account(demand.account.clone()),
            _ if offers.count() > 0 => Self::Groups(demand.groups.clone()),
            _ => Self::NoNodes,
        })
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Room { cores, memory_mb } => {
                let memory =
                    memory_mb.map_or("its share of memory".into(), |it| format!("{} of memory", units::memory(it)));
                write!(f, "Next in line. One run needs {} and {memory} free on one node.", units::count(*cores, "core"))
            }
            Self::Behind => f.write_str("Jobs with a higher priority, or submitted earlier, come first."),
            Self::OwnLimit => f.write_str("It holds as many cores as it may at once."),
            Self::Reconnecting => f.write_str("A node that has room for it is reconnecting."),
            Self::NodesUnavailable => f.write_str("Every node that could run it is offline or unreachable."),
            Self::Misfit(misfit) => misfit.fmt(f),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("The cluster has no approved compute node yet."),
            Self::Groups(groups) => match &groups[..] {
                [group] => write!(f, "No compute node is in the group {group}."),
                _ => write!(f, "No compute node is in all of the groups {}.", groups.join(", ")),
            },
            Self::Account(account) => {
                write!(f, "No node can run work as {account}: an agent without root runs only its own account's jobs.")
            }
            Self::Cores { asked, largest } => {
                let asked = units::count(*asked, "core");
                write!(
                    f,
                    "One run asks for {asked}, but the largest node that it may use has {largest}. Ask for fewer."
                )
            }
            Self::Memory { asked, largest } => {
                let (asked, largest) = (units::memory(*asked), units::memory(*largest));
                write!(f, "One run asks for {asked} of memory, but no node that it may use has more than {largest}.")
            }
        }
    }
}
