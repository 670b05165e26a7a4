//! Requests to a user's worker. Each has a stream of its own: one request frame, one
//! `Result<_, Fault>` frame in answer, then any raw bytes.

use serde::{Deserialize, Serialize};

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
    Files(super::files::FileRequest),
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
