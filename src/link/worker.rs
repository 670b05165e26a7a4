//! Requests to a user's worker. Each has a stream of its own: one request frame, one
//! `Result<_, Fault>` frame in answer, then any raw bytes.

use serde::{Deserialize, Serialize};

use crate::model::spec::Environment;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered by [`FilePart`] and the bytes. Only regular files are read.
    Read {
        /// Relative paths and `~/` start from the user's home; see [`crate::model::os_text`].
        path: String,
        /// Without one, the last `length` bytes are read.
        offset: Option<u64>,
        length: u64,
    },
    Home(super::accounts::HomeRequest),
    Files(super::files::FileRequest),
    /// Answered by [`Ran`] and the program's output.
    Run(Run),
    /// See [`super::script`].
    Script(super::script::Script),
    /// Answered by what a job starts from: the given environment, or else the account's login environment.
    Environment {
        given: Option<Environment>,
    },
    /// See [`super::tunnel`].
    Connect(super::tunnel::Connect),
    /// Answered by the start of a file that another machine may just have written, or by null while it is not there.
    Peek {
        path: String,
    },
    /// Puts this program at a path, in a private folder, for machines that share the home but have no agent.
    LendProgram {
        path: String,
    },
}

/// All texts are [`crate::model::os_text`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub program: String,
    /// Where the program is looked for. It is not passed on.
    pub path: Option<String>,
    pub args: Vec<String>,
    pub env: Environment,
    pub folder: String,
    pub input: String,
    /// Once its error output has held this text so many times, it is killed, and counts as having exited with 0.
    pub enough: Option<(String, usize)>,
    /// The rest of its output is dropped.
    pub max_output_bytes: u64,
    /// It is killed after this.
    pub patience_ms: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ran {
    /// None if it was killed.
    pub code: Option<i32>,
    /// The start of its error output.
    pub errors: String,
    /// Of the output that follows.
    pub length: u64,
    pub is_cut: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FilePart {
    /// Of the whole file.
    pub size: u64,
    pub offset: u64,
    pub length: u64,
    /// Changes whenever the content may have.
    pub version: String,
}

/// Why a request failed. The agent answers with one itself when it cannot start the worker.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// A sentence for the user.
    pub message: String,
}

impl Fault {
    pub fn other(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Other, message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    NotFound,
    Denied,
    /// What is there is not what the request counted on.
    Changed,
    /// A disk or a quota.
    Full,
    /// A file system does not answer.
    Unavailable,
    #[serde(other)]
    Other,
}
