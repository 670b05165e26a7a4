//! The control stream. The agent begins with `Hello`, and the head answers `Welcome` or `Refused`.
//! Every command is safe to repeat, and after a `Welcome` the head repeats all that still holds.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::work::{Allocation, Assignment, Devices, Ending, Limits, Record, Usage};
use crate::model::command::{Reach, Signal};
use crate::model::log::LogLine;
use crate::model::node::{NodeFacts, Reading};
use crate::model::step::RunId;
use crate::model::workstation::{Desk, IdleRule};
use crate::model::{AllocationKey, GrantKey};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToHead {
    Hello(Box<Hello>),
    Heartbeat {
        reading: Reading,
        usage: Vec<(AllocationKey, Usage)>,
    },
    /// The spool's records between two byte offsets, at most about a megabyte of them. An allocation
    /// has one report in flight: the next waits for `Committed`.
    Report {
        allocation: AllocationKey,
        from: u64,
        to: u64,
        records: Vec<Record>,
    },
    /// No process of it is left, and all of its spool is committed. Repeated on each connection until `Forget`.
    Closed {
        allocation: AllocationKey,
        ending: Ending,
        usage: Usage,
    },
    /// From a workstation: in answer to its rule, and then whenever this changes.
    Desk(Desk),
    /// The node should take no more work, through a fault of its own. The text is a sentence.
    Unfit {
        why: String,
    },
    /// Lines for the log, with rising numbers. They are sent again until `Logged`, and the next wait for that.
    Log(Vec<(i64, LogLine)>),
    /// This account connected to the agent's socket. The head opens a stream for the call, and serves its API on it.
    LocalCall {
        call: u64,
        account: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    /// Changes when the machine restarts.
    pub boot_id: String,
    /// Drawn by each agent as it starts, so that two with one key can be told apart.
    #[serde(default)]
    pub instance: String,
    /// Whether its data folder is from other hardware.
    #[serde(default)]
    pub is_moved: bool,
    pub facts: NodeFacts,
    pub holds: Vec<AllocationKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToAgent {
    Welcome(Welcome),
    /// The head will not talk to this agent, and hangs up.
    Refused {
        why: String,
    },
    /// Answers a heartbeat, so that the agent notices a head that went silent.
    Alive,
    Open(Box<Allocation>),
    /// Takes effect before any assignment that follows it.
    Limit {
        allocation: AllocationKey,
        limits: Limits,
        devices: Devices,
    },
    Assign {
        allocation: AllocationKey,
        assignment: Assignment,
    },
    /// The grant starts no more subtasks, and hands them back. If the one that runs is in `stop`, its processes get
    /// TERM, and KILL after the grace period. A grant that the keeper does not have is passed over.
    Withdraw {
        allocation: AllocationKey,
        grant: GrantKey,
        stop: Range<u32>,
        grace_ms: u64,
    },
    /// For the grant's present run, which may have begun on another node. Unlike the others, it is sent only once.
    Signal {
        allocation: AllocationKey,
        grant: GrantKey,
        run: RunId,
        signal: Signal,
        reach: Reach,
    },
    /// Freezes all of its processes, or thaws them. No time limit runs down while they are frozen. `Close` thaws too.
    Suspend {
        allocation: AllocationKey,
        is_suspended: bool,
    },
    /// Takes the place of the allocation's `time_left_ms`.
    Deadline {
        allocation: AllocationKey,
        time_left_ms: Option<u64>,
    },
    /// Start nothing more, send TERM to every process, and KILL after the grace period.
    Close {
        allocation: AllocationKey,
        grace_ms: u64,
    },
    /// The spool is safely stored up to this offset, where the next report begins.
    Committed {
        allocation: AllocationKey,
        to: u64,
    },
    /// `Closed` is safely stored.
    Forget {
        allocation: AllocationKey,
    },
    /// The lines up to this number are stored.
    Logged {
        through: i64,
    },
    /// Measure the descendants of each of root's processes whose title begins so, in every reading from now on.
    Watch {
        title: String,
    },
    /// Takes the place of the welcome's `idle_rule`.
    IdleRule(Option<IdleRule>),
    /// Dial a bulk connection to this head.
    DialBulk,
    /// A fresh certificate for the agent's key, in PEM.
    Certificate(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// An agent remembers the highest that it has seen, and hangs up on a lower one.
    pub epoch: i64,
    pub name: String,
    pub approved: bool,
    pub heartbeat_ms: u64,
    /// Only a workstation has one. Its jobs then start with the lowest priority.
    #[serde(default)]
    pub idle_rule: Option<IdleRule>,
    /// The allocations that still count, each with its committed offset. The agent kills and forgets all others.
    pub allocations: Vec<(AllocationKey, u64)>,
}
