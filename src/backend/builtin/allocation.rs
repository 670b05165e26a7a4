//! One job's stay on one node, as the head knows it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::grant::{Grant, Seat};
use super::job::ActiveJob;
use super::telling::Told;
use crate::link::work::Usage;
use crate::model::spec::TaskKind;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey};
use crate::scheduler::{self, NEVER, Share};
use crate::store::changes::Holding;

/// Stored as the holding's `backend_state`.
#[derive(Default, Serialize, Deserialize)]
pub struct Allocation {
    #[serde(skip)]
    pub job: JobKey,
    #[serde(skip)]
    pub node: NodeKey,
    /// What its seats take and what it keeps. The last seat stays held until no process is left.
    pub held: Share,
    pub kept: Option<Kept>,
    /// Of the node, when this was opened.
    pub boot_id: String,
    /// How much of its spool is stored.
    pub offset: u64,
    pub is_closing: bool,
    /// Closed to make way, so that its work is not lost but queued again.
    pub is_ousted: bool,
    /// It follows the job's real stay, and runs only the task that releases the node.
    pub is_release: bool,
    /// While its job is suspended: what others may use.
    pub lent: Option<Share>,
    pub grants: BTreeMap<GrantKey, Grant>,
    /// For runs that start on another node, with the allocation that has their grant.
    pub guest_seats: BTreeMap<GrantKey, (AllocationKey, Seat)>,
    pub usage: Usage,
    /// How much of `usage` the job's figures have, and since when they lack its cores.
    pub charged: (Usage, Timestamp),
    /// Of one core, as it was when this was opened.
    pub hourly_rate: f64,
    #[serde(skip)]
    pub told: Told,
}

/// Held whether or not anything runs in it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Kept {
    pub share: Share,
    /// Otherwise it is kept only to have the node alone, and goes with the last run there.
    pub is_minimum: bool,
    /// It takes no more runs while another job comes first.
    pub is_yielding: bool,
}

impl Allocation {
    pub fn restore(holding: &Holding) -> serde_json::Result<Self> {
        Ok(Self { job: holding.job, node: holding.node, ..serde_json::from_str(&holding.backend_state)? })
    }

    pub fn row(&self, key: AllocationKey) -> Holding {
        let (backend_state, held) = (serde_json::to_string(self).expect("it is plain data"), self.in_use());
        let gpus = held.gpus.members().map(|index| 1_i64 << index).fold(0, std::ops::BitOr::bitor);
        Holding {
            key,
            job: self.job,
            node: self.node,
            cores: held.cores.count(),
            memory_mb: held.memory_mb,
            gpus,
            hourly_cost: (f64::from(held.cores.count()) * self.hourly_rate * 1e6) as u64,
            backend_state,
        }
    }

    pub fn in_use(&self) -> Share {
        self.held - self.lent.unwrap_or_default()
    }

    pub fn seats(&self) -> impl Iterator<Item = &Seat> + Clone {
        self.grants.values().map(|grant| &grant.seat).chain(self.guest_seats.values().map(|(_, seat)| seat))
    }

    pub fn is_preparing(&self) -> bool {
        self.grants.values().next().is_some_and(|grant| grant.kind == TaskKind::NodePrep)
    }

    /// Follows a change of its seats, or of what it keeps.
    pub fn resize(&mut self, job: &mut ActiveJob, now: Timestamp) {
        let kept = self.kept.map(|kept| kept.share).unwrap_or_default();
        let needed = kept.kept_beside(self.seats().map(|seat| seat.share), self.held);
        if !self.is_closing && self.lent.is_none() && !needed.is_empty() && needed != self.held {
            self.charge(job, now);
            self.held = needed;
        }
    }

    /// What the planner is to know of it.
    pub fn holding(&self, job: &ActiveJob) -> scheduler::Holding {
        let spec_of = |seat: &Seat| &job.spec.tasks[seat.task as usize - 1];
        let deadline = job.deadline().map_or(NEVER, |deadline| deadline.as_millisecond());
        let end_of = |seat: &Seat| {
            let limit = job.shape(seat.task).time_limit;
            limit.map_or(deadline, |limit| deadline.min(seat.given_at.as_millisecond() + limit))
        };
        let units = self.seats().map(|seat| seat.units).sum();
        if self.is_closing || self.is_release {
            return scheduler::Holding { busy: self.in_use(), units, is_leaving: true, ..Default::default() };
        }
        if self.lent.is_some() {
            return scheduler::Holding { busy: self.in_use(), units, until: NEVER, ..Default::default() };
        }
        let busy: Share = self.seats().map(|seat| seat.share).sum();
        let keeps = self.kept.is_some_and(|kept| !kept.is_yielding);
        let stated = self.seats().filter(|seat| job.shape(seat.task).memory_mb.is_some());
        scheduler::Holding {
            busy,
            units,
            idle: self.held - busy,
            keeps,
            until: if keeps { deadline } else { self.seats().map(end_of).max().unwrap_or(0) },
            is_leaving: false,
            is_fragile: self.seats().any(|seat| !spec_of(seat).rerunnable),
            is_endless: self.grants.values().any(|grant| grant.kind == TaskKind::Service),
            stated_memory_mb: stated.map(|seat| seat.share.memory_mb).sum(),
        }
    }

    /// Adds to the job's figures what was used and held since the last time.
    pub fn charge(&mut self, job: &mut ActiveJob, now: Timestamp) {
        const MS_PER_HOUR: f64 = 3_600_000.0;
        let ((charged, since), held, total) = (self.charged, self.in_use(), &mut job.job.usage);
        let held_ms = u64::try_from(now.duration_since(since).as_millis()).unwrap_or_default();
        let core_ms = held_ms * u64::from(held.cores.count());
        total.core_ms += core_ms;
        total.gpu_ms += held_ms * u64::from(held.gpus.count());
        total.cost += (core_ms as f64 / MS_PER_HOUR * self.hourly_rate * 1e6).round() as u64;
        total.cpu_ms += self.usage.cpu_ms - charged.cpu_ms;
        total.peak_memory_mb = total.peak_memory_mb.max(self.usage.peak_memory_mb);
        total.held_memory_mb = total.held_memory_mb.max(self.held.memory_mb);
        job.unshared_core_ms += core_ms;
        self.charged = (self.usage, since + std::time::Duration::from_millis(held_ms));
    }

    /// Figures only rise, and no further than the store can add up.
    pub fn measure(&mut self, seen: Usage) {
        let rising = |known: u64, seen: u64| known.max(bounded(seen));
        self.usage.cpu_ms = rising(self.usage.cpu_ms, seen.cpu_ms);
        self.usage.peak_memory_mb = rising(self.usage.peak_memory_mb, seen.peak_memory_mb);
    }
}

/// A figure from a node, cut to what no honest one reaches.
pub fn bounded(figure: u64) -> u64 {
    figure.min(1 << 48)
}
