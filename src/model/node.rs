//! Nodes. State is what an administrator chose; health is what the head observes.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cluster::Gpus;
use super::gpu::{GpuDevice, MAX_GPUS_PER_NODE};
pub use super::reading::Reading;
use super::{Invalid, NodeKey, check_label, check_name, shorten, words};

const MAX_GROUPS_PER_NODE: usize = 64;

/// HPC Pack's groups that every compute node is in. Jobs may name them, and no node lists them.
pub const GROUPS_OF_ALL: [&str; 2] = ["ComputeNodes", "LinuxNodes"];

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

words! {
    OperationKind {
        Provision = "provision",
        Reboot = "reboot",
    }
}

/// Something that is done to a node once no job runs on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NodeOperation {
    pub kind: OperationKind,
    pub by: String,
    #[schema(value_type = String, format = DateTime)]
    pub asked_at: Timestamp,
    /// Null while it waits for the node's jobs or its agent.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub began_at: Option<Timestamp>,
    /// Whether the node comes online if this succeeds.
    pub then_online: bool,
    /// A reboot is over when the node's is another.
    pub boot_id: String,
}

impl NodeOperation {
    pub fn new(kind: OperationKind, by: &str, then_online: bool) -> Self {
        Self { kind, by: by.into(), asked_at: Timestamp::now(), began_at: None, then_online, boot_id: String::new() }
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
    /// Why a workstation takes no work just now, although it may be online.
    pub unavailable_reason: String,
    pub health: Health,
    pub roles: Vec<NodeRole>,
    pub groups: Vec<String>,
    /// Empty if it has none.
    pub template: String,
    /// The elastic pool that made it. Empty for none.
    pub pool: String,
    /// Such as its rack.
    pub location: String,
    pub operation: Option<NodeOperation>,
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
    /// Changes when the machine restarts.
    pub boot_id: String,
    /// Whether its agent's settings name a command for that.
    pub can_reboot: bool,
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
    /// All that it is to be in.
    pub groups: Option<Vec<String>>,
    pub add_groups: Vec<String>,
    pub remove_groups: Vec<String>,
    pub location: Option<String>,
    /// Takes its template, and so its health check, from it.
    pub clear_template: bool,
}

impl NodeChange {
    pub fn checked(self) -> Result<Self, Invalid> {
        self.location.iter().try_for_each(|location| check_label("location", location))?;
        Ok(Self {
            roles: self.roles.map(checked_roles).transpose()?,
            groups: self.groups.map(checked_groups).transpose()?,
            add_groups: checked_groups(self.add_groups)?,
            remove_groups: checked_groups(self.remove_groups)?,
            ..self
        })
    }

    pub fn is_of_roles_or_groups(&self) -> bool {
        self.roles.is_some() || self.groups.is_some() || self.add_groups.len() + self.remove_groups.len() > 0
    }

    /// Leaves the node as it was if it refuses.
    pub fn apply(&self, node: &mut Node) -> Result<(), Invalid> {
        if self.clear_template && node.operation.as_ref().is_some_and(|it| it.kind == OperationKind::Provision) {
            return Err(Invalid::new("template", format!("{} is being provisioned with its template.", node.name)));
        }
        if self.is_of_roles_or_groups() {
            let groups = self.groups.as_ref().unwrap_or(&node.groups).iter().chain(&self.add_groups);
            node.groups = checked_groups(groups.filter(|it| !self.remove_groups.contains(it)).cloned().collect())?;
        }
        self.roles.iter().for_each(|roles| node.roles.clone_from(roles));
        self.location.iter().for_each(|location| node.location.clone_from(location));
        if self.clear_template {
            node.template.clear();
        }
        Ok(())
    }
}

impl fmt::Display for NodeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let some = |verb, groups: &[String]| (!groups.is_empty()).then(|| format!("{verb} {}", groups.join(",")));
        let parts = [
            self.roles
                .as_ref()
                .map(|roles| format!("roles {}", Vec::from_iter(roles.iter().map(|it| it.as_str())).join(","))),
            self.groups.as_ref().map(|groups| some("groups", groups).unwrap_or("no groups".into())),
            some("joins", &self.add_groups),
            some("leaves", &self.remove_groups),
            self.location.as_ref().map(|location| format!("location {location:?}")),
            self.clear_template.then(|| "no template".into()),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

pub fn checked_roles(mut roles: Vec<NodeRole>) -> Result<Vec<NodeRole>, Invalid> {
    roles.sort();
    roles.dedup();
    if roles.is_empty() {
        Err(Invalid::new("roles", "A node is a compute node, a login node or both."))
    } else {
        Ok(roles)
    }
}

pub fn checked_groups(mut groups: Vec<String>) -> Result<Vec<String>, Invalid> {
    groups.iter_mut().for_each(|group| group.make_ascii_lowercase());
    groups.sort();
    groups.dedup();
    if groups.len() > MAX_GROUPS_PER_NODE {
        return Err(Invalid::new("groups", format!("A node is in at most {MAX_GROUPS_PER_NODE} groups.")));
    }
    groups.iter().try_for_each(|group| check_name("groups", group)).map(|()| groups)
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
    /// A node that is out of service for provisioning says so.
    pub fn shown_state(&self, state: NodeState) -> NodeState {
        let is_provisioned = self.operation.as_ref().is_some_and(|it| it.kind == OperationKind::Provision);
        if is_provisioned && state == NodeState::Offline { NodeState::Provisioning } else { state }
    }

    /// Slurm's compute nodes need none.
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
            boot_id: shorten(&self.boot_id, 100),
            limits_note: shorten(&self.limits_note, 1000),
            only_account: self.only_account.map(|account| shorten(&account, 256)),
            gpus: Vec::new(),
            gpu_devices: self.gpu_devices.into_iter().take(MAX_GPUS_PER_NODE).map(GpuDevice::bounded).collect(),
            ..self
        }
    }
}
