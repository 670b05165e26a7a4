//! Reaching into a job: through its owner's worker on the job's node or, where that has no agent, through the
//! worker on a login node and then a relay inside the job.

use serde::{Deserialize, Serialize};

/// Of a file that is peeked at.
pub const MAX_PEEK_BYTES: u64 = 64 << 10;
/// In the relay's folder. It holds a [`RelayPort`].
pub const RELAY_FILE: &str = "relay.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Connect {
    pub errand: Errand,
    pub relay: Option<Relay>,
}

/// Answered by a number.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    /// The answer is 0, and the stream is then joined to this Unix socket, if the same account listens there.
    Socket(String),
    /// Likewise for a TCP port of that machine.
    Port(u16),
    /// The answer is how many milliseconds of CPU this process and its descendants have used.
    CpuTime(i32),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relay {
    /// From the scheduler, and not from anything that the job wrote.
    pub host: String,
    pub at: RelayPort,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RelayPort {
    pub port: u16,
    /// Each side proves that it knows this, without sending it.
    pub key: String,
}
