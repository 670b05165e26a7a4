//! What the diagnostics ask of an agent. Each is answered by one frame of `Result<_, String>`.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Probe {
    /// Answered by the time.
    Clock,
    HostName,
    /// Answered by its addresses.
    Resolve {
        name: String,
    },
    /// Answered, for each, by its uid and gid or by null.
    Accounts {
        names: Vec<String>,
    },
    /// Answered by a list of [`Port`].
    Infiniband,
    /// Answered by a port, on which the agent echoes one connection for as long as this stream is open.
    Listen {
        address: IpAddr,
    },
    /// Answered by the microseconds of the quickest of a few round trips to such a port.
    Reach {
        address: SocketAddr,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// `mlx5_0:1`.
    pub name: String,
    /// In the kernel's words, such as `ACTIVE`, `LinkUp` and `100 Gb/sec (4X EDR)`.
    pub state: String,
    pub physical_state: String,
    pub rate: String,
}
