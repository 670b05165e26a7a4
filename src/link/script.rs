//! Running a script on a node. The worker answers `Ok(())` once it has taken the request, and then sends
//! [`ScriptEvent`]s. Any byte from the head stops the script; a broken link does not.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::spec::Environment;

/// Of output that is too long, this much of the end is kept beside the start.
pub const TAIL_BYTES: usize = 2 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Script {
    /// For bash, unless it begins with `#!`.
    pub text: String,
    pub env: Environment,
    /// Relative paths start from the account's home.
    pub folder: String,
    /// Start from the account's login environment, which takes longer.
    pub logs_in: bool,
    /// Wait for any other such script of the account, which a broken link may have left running.
    pub is_exclusive: bool,
    pub time_limit: Duration,
    pub max_output_bytes: usize,
}

impl Script {
    pub fn new(text: impl Into<String>, time_limit: Duration) -> Self {
        let (env, folder, logs_in, is_exclusive) = Default::default();
        Self { text: text.into(), env, folder, logs_in, is_exclusive, time_limit, max_output_bytes: 64 << 10 }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptEvent {
    /// Standard output and error together.
    Output(#[serde(with = "super::base64_bytes")] Vec<u8>),
    Ended(ScriptEnd),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptEnd {
    Exited(i32),
    Signaled(i32),
    TimedOut,
    Stopped,
}

impl ScriptEnd {
    pub fn is_success(self) -> bool {
        self == Self::Exited(0)
    }
}

/// Completes "The script …".
impl fmt::Display for ScriptEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exited with {code}"),
            Self::Signaled(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("ran out of time"),
            Self::Stopped => f.write_str("was stopped"),
        }
    }
}
