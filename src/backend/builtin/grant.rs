//! One slot of a job: a range of subtasks that run in it one after another, on one node or on several.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::link::work::Host;
use crate::model::AllocationKey;
use crate::model::spec::TaskKind;
use crate::scheduler::Share;

/// What a slot has of one node.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Seat {
    pub task: u32,
    /// Empty for a task that prepares or releases the node.
    pub share: Share,
    pub units: u32,
    pub given_at: Timestamp,
}

/// Kept with the allocation where its runs start.
#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub seat: Seat,
    pub kind: TaskKind,
    /// The subtasks that have not started.
    pub left: Range<u32>,
    pub run: Option<Run>,
    /// Each of these has a seat for it, too.
    pub others: Vec<AllocationKey>,
    pub hosts: Vec<Host>,
    /// Not sent until all of its nodes are prepared.
    pub is_withheld: bool,
    pub cuts: Vec<Cut>,
    /// How many of them the agent has been told of over its present link.
    #[serde(skip)]
    pub cuts_told: usize,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub subtask: u32,
    pub started_at: Timestamp,
    pub output_bytes: u64,
    /// Of its time limit.
    #[serde(default)]
    pub is_warned: bool,
}

/// Stops some subtasks, while the job goes on.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cut {
    pub subtasks: Range<u32>,
    pub at: Timestamp,
    pub kind: CutKind,
    /// A sentence.
    pub why: String,
    /// With no time between TERM and KILL.
    #[serde(default)]
    pub is_forced: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CutKind {
    Cancel,
    /// Like a cancel, but what had started has failed.
    Fail,
    Finish,
    Requeue,
    /// They run again if they are rerunnable.
    Loss,
}

impl CutKind {
    /// Whether its subtasks are not queued again.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Cancel | Self::Fail | Self::Finish)
    }
}

impl Cut {
    /// Of all subtasks.
    pub fn new(kind: CutKind, why: String) -> Self {
        Self { subtasks: 0..u32::MAX, at: Timestamp::now(), kind, why, is_forced: false }
    }

    pub fn loss(why: String) -> Self {
        Self::new(CutKind::Loss, why)
    }
}

impl Grant {
    pub fn new(seat: Seat, kind: TaskKind, left: Range<u32>, is_withheld: bool) -> Self {
        Self {
            seat,
            kind,
            left,
            run: None,
            others: Vec::new(),
            hosts: Vec::new(),
            is_withheld,
            cuts: Vec::new(),
            cuts_told: 0,
        }
    }

    pub fn has_any_of(&self, subtasks: &Range<u32>) -> bool {
        self.run.map_or(self.left.start, |run| run.subtask) < subtasks.end && subtasks.start < self.left.end
    }

    /// A final one counts before any other.
    pub fn cut_of(&self, subtask: u32) -> Option<&Cut> {
        self.cuts.iter().filter(|cut| cut.subtasks.contains(&subtask)).min_by_key(|cut| !cut.kind.is_final())
    }
}
