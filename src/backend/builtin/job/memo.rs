//! What is stored of a job beside its row and its tasks.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::JobKey;
use crate::model::job::JobState;
use crate::model::spec::{JobDependency, Milestone};

/// Stored as the job's `backend_state`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    pub stop: Option<(Stop, Timestamp)>,
    /// The stop gives no time between TERM and KILL, and releases no node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_forced: bool,
    /// What becomes of it once its runs have ended by themselves. No more start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graceful_stop: Option<Stop>,
    pub first_failure: Option<String>,
    /// The tasks of which a run failed for lack of memory.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub short_of_memory: BTreeSet<u32>,
    pub mishaps: u32,
    /// How often all of it has been queued again.
    pub restarts: u32,
    pub hold: Option<Hold>,
    /// The jobs that it still waits for.
    pub awaited: Vec<Awaited>,
    /// By task and subtask: how often it has been tried again, and its last exit code.
    pub retries: BTreeMap<u32, BTreeMap<u32, (u32, Option<i32>)>>,
    pub suspended_at: Option<Timestamp>,
    /// Time that does not count towards its limit.
    pub suspended_ms: i64,
    /// The nodes on which its preparation failed, and the first cause.
    pub unprepared: BTreeSet<String>,
    pub preparation_failure: Option<String>,
    /// Where a job for a single node has run.
    pub home: Option<String>,
}

/// Why a job's work is being ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Cancel {
        by: String,
    },
    Finish {
        by: String,
    },
    Requeue {
        by: String,
    },
    TimeLimit,
    /// It asked to be stopped when a run fails.
    RunFailed,
    /// No node will run it.
    Refused {
        why: String,
    },
}

impl Stop {
    pub fn is_asked_for(&self) -> bool {
        matches!(self, Self::Cancel { .. } | Self::Finish { .. } | Self::Requeue { .. })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Hold {
    pub by: String,
    /// Its owner cannot release it.
    pub is_imposed: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Awaited {
    pub key: JobKey,
    pub dependency: JobDependency,
    pub state: JobState,
}

impl Awaited {
    pub fn is_met(&self) -> bool {
        match self.dependency.until {
            // A job that ends unstarted will never start, and Slurm lets its dependents go too.
            Milestone::Started => !matches!(self.state, JobState::Configuring | JobState::Queued),
            Milestone::Ended => self.state.has_ended(),
            Milestone::Finished => self.state == JobState::Finished,
            Milestone::Failed => matches!(self.state, JobState::Failed | JobState::Canceled),
        }
    }

    /// As a sentence.
    pub fn reason(&self) -> String {
        let JobDependency { job, until } = self.dependency;
        let deed = match until {
            Milestone::Started => "start",
            Milestone::Ended => "end",
            Milestone::Finished => "finish",
            Milestone::Failed => "fail",
        };
        match self.state {
            JobState::Failed | JobState::Canceled => {
                format!(
                    "It waits for job {job} to {deed}, but that is {}. Requeue that job, or cancel this one.",
                    self.state
                )
            }
            state if state.has_ended() => {
                format!("It waits for job {job} to {deed}, but that is {state}. Cancel this one.")
            }
            _ => format!("It waits for job {job} to {deed}."),
        }
    }
}
