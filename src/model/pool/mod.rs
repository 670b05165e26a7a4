//! Elastic pools: their machines, their operations, and the settings by which they follow the queue.

mod settings;

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::settings::PoolSettings;
use super::log::Severity;
use super::{hostlist, shorten, words};

pub const MAX_POOL_SIZE: u32 = 1000;

words! {
    ProviderKind {
        Local = "local",
        Oci = "oci",
        Command = "command",
    }
}

words! {
    /// In the order in which a node passes through them.
    PoolNodeState {
        /// It waits for room below the pool's maximum, or for the provider's turn.
        Planned = "planned",
        Ordered = "ordered",
        /// The provider lists its machine, and its agent has not joined.
        Booting = "booting",
        Provisioning = "provisioning",
        Ready = "ready",
        Draining = "draining",
        Deleting = "deleting",
        /// It has no machine. One that still comes for it is deleted.
        GivenUp = "given_up",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolNode {
    pub name: String,
    pub state: PoolNodeState,
    /// Of that state.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub planned_at: Timestamp,
    /// The provider's id, once it lists one.
    pub machine: Option<String>,
    /// Empty unless the provider tells it.
    pub address: String,
    /// Why it is kept although it has no work, such as that it is reserved or offline. Otherwise empty.
    pub kept_for: String,
    /// Null while it has work, is not ready, or is kept.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub idle_since: Option<Timestamp>,
}

words! {
    PoolFaultKind {
        NoCapacity = "no_capacity",
        Quota = "quota",
        /// It may pass by itself, as throttling does.
        Unavailable = "unavailable",
        Refused = "refused",
        NeverJoined = "never_joined",
        FailedSetUp = "failed_set_up",
        Vanished = "vanished",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolFault {
    pub kind: PoolFaultKind,
    pub detail: String,
}

impl PoolFaultKind {
    pub fn because(self, detail: impl fmt::Display) -> PoolFault {
        PoolFault { kind: self, detail: shorten(format!("{detail:#}").trim(), 600).replace(char::is_control, " ") }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::NoCapacity => "The provider is out of capacity",
            Self::Quota => "A quota of the provider's is used up",
            Self::Unavailable => "The provider does not answer well",
            Self::Refused => "The provider refused",
            Self::NeverJoined => "A node never joined",
            Self::FailedSetUp => "A node failed its set-up",
            Self::Vanished => "A machine vanished",
        }
    }
}

impl fmt::Display for PoolFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}.", self.kind.heading(), self.detail.trim_end_matches('.'))
    }
}

words! {
    PoolOperationKind {
        Grow = "grow",
        Shrink = "shrink",
        Replace = "replace",
    }
}

words! {
    /// Of an operation, or of one of its steps.
    PoolOutcome {
        Running = "running",
        Succeeded = "succeeded",
        /// Some steps succeeded, and some failed.
        Partial = "partial",
        Failed = "failed",
        Canceled = "canceled",
    }
}

/// One node's coming or going.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolStep {
    pub node: String,
    pub is_arrival: bool,
    pub state: PoolOutcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolOperation {
    /// Counts from 1 in each pool.
    pub id: u32,
    pub kind: PoolOperationKind,
    pub state: PoolOutcome,
    pub by: String,
    pub reason: String,
    pub steps: Vec<PoolStep>,
    /// Of the first step that failed.
    pub fault: Option<PoolFault>,
    #[schema(value_type = String, format = DateTime)]
    pub began_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

impl PoolOperation {
    pub fn count(&self, state: PoolOutcome) -> usize {
        self.steps.iter().filter(|it| it.state == state).count()
    }

    /// `Replace cn01 with cn07`.
    pub fn title(&self) -> String {
        let [old, new] = [false, true]
            .map(|is_arrival| self.steps.iter().filter(move |it| it.is_arrival == is_arrival))
            .map(|steps| hostlist::fold(steps.map(|it| it.node.as_str())));
        match self.kind {
            PoolOperationKind::Grow => format!("Add {new}"),
            PoolOperationKind::Shrink => format!("Remove {old}"),
            PoolOperationKind::Replace => format!("Replace {old} with {new}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolLogLine {
    /// Later lines have higher ones.
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub severity: Severity,
    pub operation: Option<u32>,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: String,
    pub cluster: String,
    pub provider: ProviderKind,
    pub max: u32,
    /// How many machines it has.
    pub size: u32,
    /// How many it will have if its operations succeed.
    pub target: u32,
    /// How many of them have work, and how many more the queue could use.
    pub demand: u32,
    pub nodes: Vec<PoolNode>,
    /// Machines that the provider lists, and that the pool did not order. It leaves them alone.
    pub strangers: Vec<String>,
    /// On Slurm, the nodes that it powers, as a host list. Otherwise empty.
    pub slurm_nodes: String,
    /// Of one node.
    pub hourly_rate: Option<f64>,
    /// In this calendar month.
    pub spent: f64,
    /// Why the provider cannot be used just now, or else why nodes failed to start lately.
    pub fault: Option<PoolFault>,
    /// Why it would not grow by itself now, such as `it is at its maximum of 8 nodes`.
    pub hindrance: Option<String>,
    pub settings: PoolSettings,
}
