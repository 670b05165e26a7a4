//! Work as the head hands it out, and the records that a keeper writes of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::attempt::Outcome;
use crate::model::sharing::Sharing;
use crate::model::spec::{Environment, TaskSpec};
use crate::model::{AllocationKey, GrantKey};

/// One job's stay on one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub key: AllocationKey,
    pub cluster: String,
    pub job_id: i64,
    pub job_name: String,
    pub account: String,
    pub project: String,
    pub template: String,
    pub is_exclusive: bool,
    /// In place of the login environment.
    pub base_env: Option<Environment>,
    /// Added to it.
    pub env: Environment,
    pub limits: Limits,
    pub devices: Devices,
    /// Until the job's time limit. A length of time, since clocks may differ.
    pub time_left_ms: Option<u64>,
    /// Between TERM and KILL at the time limit.
    pub grace_ms: u64,
    /// How much of the end of each run's output the portal keeps.
    pub kept_output_bytes: u64,
}

/// For all of an allocation's processes together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub cores: u32,
    pub memory_mb: u64,
}

/// Which parts of a node, each counted from 0: cores socket by socket, and GPUs as the agent listed them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Devices {
    pub cores: Vec<u32>,
    pub gpus: Vec<u32>,
}

/// One of the nodes of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub cores: u32,
    pub units: u32,
}

/// Grants for one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    /// The task's number, from 1.
    pub task: u32,
    /// With what it leaves to the job filled in, apart from the job's variables.
    pub spec: Arc<TaskSpec>,
    pub sharing: Sharing,
    pub grants: Vec<Grant>,
}

/// One slot, and subtasks to run in it in order. A keeper takes each grant once, however often it
/// is sent. An allocation's grants are always sent in the order of their keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub key: GrantKey,
    pub subtasks: std::ops::Range<u32>,
    /// The first subtask always starts. Those that have not started this long after it are handed
    /// back, so that one slow run cannot hold up the rest. So are those after one that cannot start.
    pub window_ms: u64,
    /// What its runs have of this node.
    pub devices: Devices,
    /// This node comes first. The job has an allocation on each of the others for as long as the run lasts.
    pub hosts: Vec<Host>,
    /// How often its one subtask has failed and been tried again, with the last exit code.
    pub retry: Option<(u32, Option<i32>)>,
}

/// An entry of a keeper's spool. Its user can forge these, so the head checks each against its grants.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// Written before the process is made. Times are the node's, in milliseconds since 1970.
    Started { grant: GrantKey, subtask: u32, at_ms: i64 },
    /// Output that goes to no file. `position` counts from the run's first byte, and jumps where
    /// bytes were dropped. All of a run's output comes between its `Started` and its `Ended`.
    Output {
        grant: GrantKey,
        subtask: u32,
        position: u64,
        #[serde(with = "super::base64_bytes")]
        bytes: Vec<u8>,
    },
    Ended {
        grant: GrantKey,
        subtask: u32,
        at_ms: i64,
        outcome: Outcome,
        cpu_ms: u64,
        peak_memory_kb: u64,
        /// The last lines of error output of a run that failed.
        #[serde(default, skip_serializing_if = "String::is_empty")]
        last_error: String,
        /// It succeeded, although the kernel killed a process of it for want of memory.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        lost_process: bool,
    },
    /// The subtasks of this grant that have not started never will.
    HandedBack { grant: GrantKey },
}

/// The agent's figures for a whole allocation so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub cpu_ms: u64,
    pub peak_memory_mb: u64,
    /// In use now, without the cached files that the kernel would drop first.
    #[serde(default)]
    pub memory_mb: u64,
}

/// Why an allocation is over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The head closed it.
    Asked,
    TimeLimit,
    /// Its user, or the kernel, ended the keeper.
    KeeperDied {
        out_of_memory: bool,
    },
    /// The machine restarted under it.
    NodeRestarted,
    /// Nothing of it could run here. The text is a sentence for the user.
    Refused(String),
    /// Nothing of it ran, through the node's fault, so its work may go elsewhere. The text is a sentence.
    NodeFault(String),
}
