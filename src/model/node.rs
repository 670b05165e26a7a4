//! Nodes. State is what an administrator chose; health is what the head observes.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cluster::Gpus;
use super::gpu::{GpuDevice, MAX_GPUS_PER_NODE};
pub use super::reading::Reading;
use super::{NodeKey, shorten, words};

pub const MAX_CORES_PER_NODE: u32 = 1024;

words! {
    NodeState {
        Unapproved = "unapproved",
        Provisioning = "provisioning",
        Offline = "offline",
        Online = "online",
        Draining = "draining",
    }
}

words! {
    Health {
        Ok = "ok",
        Unreachable = "unreachable",
        /// Silent for so long that its work was given up.
        Lost = "lost",
    }
}

words! {
    NodeRole {
        /// Runs jobs.
        Compute = "compute",
        /// Opens users' files, and may vouch for any account that uses the command line there.
        Login = "login",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Node {
    #[serde(skip)]
    pub key: NodeKey,
    pub cluster: String,
    pub name: String,
    pub state: NodeState,
    /// Why it was taken offline.
    pub reason: String,
    pub health: Health,
    pub roles: Vec<NodeRole>,
    pub groups: Vec<String>,
    /// Where its agent last connected from.
    pub address: String,
    #[serde(flatten)]
    pub facts: NodeFacts,
    #[serde(flatten)]
    pub reading: Reading,
    /// Held by jobs.
    pub cores_in_use: u32,
    /// Held by jobs.
    pub memory_in_use_mb: u64,
    #[schema(value_type = String, format = DateTime)]
    pub joined_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub seen_at: Timestamp,
}

/// What an agent says of its machine when it connects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NodeFacts {
    /// Offered to jobs.
    pub cores: u32,
    /// Offered to jobs.
    pub memory_mb: u64,
    pub os: String,
    pub agent_version: String,
    /// Whether jobs are held to their cores and memory.
    pub limits_enforced: bool,
    /// How limits are enforced, or why they are not, as a sentence.
    pub limits_note: String,
    /// The one account that an agent without root can run work as.
    pub only_account: Option<String>,
    /// The cores are numbered socket by socket. 0 counts as 1.
    pub sockets: u32,
    /// Offered to jobs.
    pub gpu_devices: Vec<GpuDevice>,
    /// As Slurm counts them.
    pub gpus: Vec<Gpus>,
}

/// What an administrator may change about a node. What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeChange {
    pub roles: Option<Vec<NodeRole>>,
    pub groups: Option<Vec<String>>,
}

impl NodeState {
    /// Others have no work, and may be switched off with nobody the worse.
    pub fn is_serving(self) -> bool {
        matches!(self, Self::Online | Self::Draining)
    }
}

/// Whether so many serving nodes are silent that the fault is more likely the head's or the network's.
/// Their work is then not given up.
pub fn is_mass_silence(unreachable: u32, answering: u32) -> bool {
    unreachable >= 2 && unreachable > answering
}

impl Node {
    /// Slurm's compute nodes have none.
    pub fn has_agent(&self) -> bool {
        !self.facts.agent_version.is_empty()
    }
}

impl NodeFacts {
    /// An agent may say anything, so its figures and texts are cut to size.
    pub fn bounded(self) -> Self {
        Self {
            cores: self.cores.min(MAX_CORES_PER_NODE),
            memory_mb: self.memory_mb.min(super::spec::MAX_MEMORY_MB),
            os: shorten(&self.os, 200),
            agent_version: shorten(&self.agent_version, 40),
            limits_note: shorten(&self.limits_note, 1000),
            only_account: self.only_account.map(|account| shorten(&account, 256)),
            gpus: Vec::new(),
            gpu_devices: self.gpu_devices.into_iter().take(MAX_GPUS_PER_NODE).collect(),
            ..self
        }
    }
}
