//! What an agent and a keeper say to each other. The keeper's records are in [`crate::link::work`].

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::hpc_pack;
use crate::agent::hardware::Hardware;
use crate::agent::network::Network;
use crate::agent::os::tree::MARK_VARIABLE;
use crate::link::work::{Allocation, Assignment, Devices};
use crate::model::GrantKey;
use crate::model::command::{Reach, Signal};
use crate::model::step::{RunId, Step};

/// Of the orders, the notices and the spool. An agent must speak that of every keeper it may inherit.
pub const VERSION: u32 = 1;

/// All that a keeper is told of its job.
#[derive(Clone, Serialize, Deserialize)]
pub struct Charter {
    pub allocation: Allocation,
    pub node: String,
    /// The agent's socket for the command line, as [`crate::model::os_text`].
    pub socket: String,
    /// The file that keeps the account's last login environment, likewise. Only the agent's account can open it.
    #[serde(default)]
    pub last_login: String,
    /// Unique on this machine. It names the cgroup, and marks the tasks' environment.
    pub mark: String,
    #[serde(default)]
    pub network: Network,
    #[serde(default)]
    pub hardware: Hardware,
}

impl Charter {
    /// The variables that say where a process is, and what it has there. One with no value must be unset.
    pub fn place(&self, cores: u32, devices: &Devices) -> impl Iterator<Item = (&'static str, Option<String>)> {
        let own = [
            ("NODEHOUSE_NODE", self.node.clone()),
            ("NODEHOUSE_CORES", cores.to_string()),
            ("NODEHOUSE_GPUS", devices.gpus.len().to_string()),
            ("NODEHOUSE_SOCKET", self.socket.clone()),
            (MARK_VARIABLE, self.mark.clone()),
        ];
        let address = ("NODEHOUSE_ADDRESS", self.network.address.map(|address| address.to_string()));
        let own = own.into_iter().map(|(name, value)| (name, Some(value))).chain([address]);
        own.chain(hpc_pack::of_place(&self.hardware, devices)).chain(self.hardware.gpu_variables(devices))
    }
}

/// From the agent, in frames.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Assign(Assignment),
    /// As [`crate::link::control::ToAgent::Withdraw`].
    Withdraw {
        grant: GrantKey,
        stop: Range<u32>,
        grace_ms: u64,
    },
    Signal {
        grant: GrantKey,
        run: RunId,
        signal: Signal,
        reach: Reach,
    },
    /// With all that the allocation has at this moment.
    Step {
        step: Box<Step>,
        cores: u32,
        devices: Devices,
    },
    /// The spool is free up to this offset.
    Committed(u64),
    /// Start nothing more, and exit once no process is left.
    Stop,
}

/// To the agent, one byte each.
pub mod notice {
    /// There are new records, and those of the next [`crate::agent::keeper::NOTICE_PACE`] may come unannounced.
    pub const RECORDS: u8 = b'r';
    /// Nothing more will start, so TERM will miss nothing.
    pub const STOPPING: u8 = b's';
    /// No descendant is left, and the keeper exits.
    pub const DONE: u8 = b'd';
}
