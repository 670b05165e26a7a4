//! A step's own connection, which its keeper dials straight to the caller, so that it outlives the head and both agents.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;
use serde::{Deserialize, Serialize};

use crate::model::attempt::Outcome;
use crate::model::command::Signal;
use crate::model::shell::Size;
use crate::model::spec::Environment;

/// Of the bytes in one packet. As base64 they fit a small frame.
pub const CHUNK_BYTES: usize = 32 << 10;
/// For each step of making the connection.
pub const PATIENCE: Duration = Duration::from_secs(30);
const PROBE_AFTER: Duration = Duration::from_secs(60);

/// The keeper begins with `Hello`, and starts nothing before the caller's `Start`. So a step that was asked for twice runs once.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToCaller {
    Hello {
        secret: String,
    },
    Output(#[serde(with = "super::base64_bytes")] Vec<u8>),
    Errors(#[serde(with = "super::base64_bytes")] Vec<u8>),
    /// The kernel has killed one of the job's processes on that node.
    OutOfMemory,
    Ended(Outcome),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToStep {
    Start(Particulars),
    Input(#[serde(with = "super::base64_bytes")] Vec<u8>),
    InputEnded,
    Signal(Signal),
    Kill,
    Resize(Size),
}

/// What one of a step's processes has, and the others have not.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Particulars {
    pub variables: Environment,
    /// Places among the run's GPUs on that node. None is all of them.
    pub gpus: Option<Vec<u32>>,
}

/// Sends without delay, and notices a peer whose machine has gone.
pub fn tune(connection: &impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(connection, true)?;
    sockopt::set_tcp_keepidle(connection, PROBE_AFTER)?;
    Ok(sockopt::set_socket_keepalive(connection, true)?)
}
