//! One run of one subtask, and how it ended.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::batch::Hosts;
use super::{GrantKey, units, words};

/// The most error text that is kept with a failed attempt.
pub const MAX_ERROR_BYTES: usize = 2048;

words! {
    AttemptState {
        Running = "running",
        Finished = "finished",
        Failed = "failed",
        Canceled = "canceled",
        /// Its node went away, and the subtask runs again.
        Lost = "lost",
    }
}

words! {
    /// What ended a run, if it did not exit by itself.
    Cause {
        Signal = "signal",
        OutOfMemory = "out_of_memory",
        TimeLimit = "time_limit",
        NodeLost = "node_lost",
        CannotStart = "cannot_start",
    }
}

/// How a process ended, as its keeper saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(i32),
    Signaled(i32),
    OutOfMemory,
    /// It was stopped at a time limit of its own, of this many seconds.
    TimeLimit(u64),
    /// It never ran. The text is a sentence for the user.
    CannotStart(String),
}

impl Outcome {
    /// As a shell would report it.
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) => Some(*code),
            Self::Signaled(signal) => Some(signal.saturating_add(128)),
            Self::OutOfMemory => Some(128 + libc::SIGKILL),
            Self::TimeLimit(_) | Self::CannotStart(_) => None,
        }
    }

    pub fn cause(&self) -> Option<Cause> {
        match self {
            Self::Exited(_) => None,
            Self::Signaled(_) => Some(Cause::Signal),
            Self::OutOfMemory => Some(Cause::OutOfMemory),
            Self::TimeLimit(_) => Some(Cause::TimeLimit),
            Self::CannotStart(_) => Some(Cause::CannotStart),
        }
    }

    /// The cause of a failure, in words that say what to do. `memory_mb` is what the run was given.
    pub fn explain(&self, memory_mb: u64) -> String {
        match self {
            Self::Exited(126) => "Exited with 126: a program could not be run. Check that it is executable.".into(),
            Self::Exited(127) => {
                "Exited with 127: a command was not found. Check its spelling, and load its module first.".into()
            }
            Self::Exited(code) => format!("Exited with {code}."),
            Self::Signaled(libc::SIGSEGV) => "Crashed with a segmentation fault.".into(),
            Self::Signaled(signal) => format!("Was ended by signal {signal}."),
            Self::OutOfMemory => format!("Ran out of memory at {}. Ask for more.", units::memory(memory_mb)),
            Self::TimeLimit(limit) => {
                format!("Reached its time limit of {}. Ask for more time.", units::duration(*limit))
            }
            Self::CannotStart(why) => why.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attempt {
    #[serde(skip)]
    pub grant: GrantKey,
    pub task: u32,
    /// Counts from 1, whatever the sweep's values are.
    pub subtask: u32,
    /// The sweep's value.
    pub value: Option<i64>,
    pub state: AttemptState,
    /// Whether the subtask was queued again since, so that this result no longer counts.
    pub superseded: bool,
    pub node: String,
    /// On a built-in cluster, all of its nodes, each with its cores there.
    #[schema(value_type = Vec<(String, u32)>)]
    pub hosts: Hosts,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
    pub exit_code: Option<i32>,
    /// On a built-in cluster.
    pub cause: Option<Cause>,
    /// Why it did not finish.
    pub reason: String,
    /// The last lines of error output, if it failed.
    pub last_error: String,
    pub cpu_ms: u64,
    pub peak_memory_kb: u64,
    /// How much it wrote for the portal to keep. Known once it has ended.
    pub output_bytes: u64,
    /// The file of its output, where the scheduler names it. Otherwise the task does.
    pub stdout: String,
    /// Likewise, if its error output has a file of its own.
    pub stderr: String,
}
