//! The jobs that a machine once ran, for replaying them.

use std::sync::Arc;

#[derive(Debug, PartialEq)]
pub struct Trace {
    pub processors: u32,
    /// In the order of their arrival.
    pub jobs: Vec<TracedJob>,
    /// Records of jobs that never ran, or could not have.
    pub dropped: usize,
}

/// Times are in seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct TracedJob {
    pub user: Arc<str>,
    pub submit: u64,
    pub processors: u32,
    pub limit: u64,
    /// At most `limit`.
    pub run: u64,
}
