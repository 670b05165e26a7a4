//! How a built-in cluster orders its queue, and what it lets each user and project have.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cluster::Reservation;
use super::words;

words! {
    SchedulingMode {
        /// Each job gets all that it can use before the next gets any.
        Queued = "queued",
        /// Each job gets its minimum first, and the rest is shared by priority.
        Balanced = "balanced",
    }
}

words! {
    /// Among jobs of one priority.
    QueueOrder {
        /// By how long a job has waited against how long it is likely to run. A day's wait goes first.
        Learned = "learned",
        Arrival = "arrival",
    }
}

words! {
    /// What becomes of a job whose place is needed for one of higher priority.
    Preemption {
        /// It gives up each unit as the run there ends.
        Graceful = "graceful",
        /// Its runs there are stopped, and queued again.
        Requeue = "requeue",
        /// It is frozen, and carries on afterwards.
        Suspend = "suspend",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub mode: SchedulingMode,
    /// In Balanced mode, how many times as much a job gets for each step of priority: from 1 to 10.
    pub priority_bias: u32,
    pub order: QueueOrder,
    /// How many unlike waiting jobs are tried for a gap: up to 10,000. 0 turns backfilling off.
    pub backfill_depth: u32,
    /// Whether those who have used least lately go first, among jobs of one priority.
    pub fair_share: bool,
    /// The time after which use counts half: from a minute to a year.
    pub half_life_seconds: u64,
    pub preemption: Preemption,
    /// How many there are of each, by its name in lower case.
    pub licenses: BTreeMap<String, u32>,
    /// For each user who has no limits of their own.
    pub user_limits: UseLimits,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: SchedulingMode::Queued,
            priority_bias: 2,
            order: QueueOrder::Learned,
            backfill_depth: 1000,
            fair_share: false,
            half_life_seconds: 7 * 86400,
            preemption: Preemption::Graceful,
            licenses: BTreeMap::new(),
            user_limits: UseLimits::default(),
        }
    }
}

/// The most at one time, on one cluster. Null is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct UseLimits {
    pub running_jobs: Option<u32>,
    /// Jobs that have not ended. One more is refused.
    pub active_jobs: Option<u32>,
    pub cores: Option<u32>,
    pub gpus: Option<u32>,
}

/// All that a scheduler is told of the site's wishes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub policy: Policy,
    /// By name in lower case. These take the place of the policy's `user_limits`.
    pub users: BTreeMap<String, UseLimits>,
    /// By name, as jobs have it. A job's project that is not here is a mere label.
    pub projects: BTreeMap<String, ProjectRules>,
    /// Who may use one is checked at submission.
    pub reservations: Vec<Reservation>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ProjectRules {
    /// Its weight in fair share, where someone with no project has 1.
    pub shares: u32,
    pub limits: UseLimits,
    /// Its budget is used up, so nothing more of it starts.
    pub is_spent: bool,
}
