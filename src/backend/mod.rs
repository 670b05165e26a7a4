//! The seam between the portal and a scheduler.
//!
//! A backend takes commands, and reports every change by [`crate::store::Store::apply`]. Nothing above it
//! asks a scheduler anything: pages and the API read the store. A command returns once its
//! effect and its audit record are committed.

pub mod builtin;

use std::fmt;

use futures_util::future::BoxFuture;

use crate::model::job::Job;
use crate::model::node::NodeChange;
use crate::model::person::{AuditRecord, Person};
use crate::model::spec::JobSpec;
use crate::model::{Invalid, JobKey, NodeKey};

pub type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

pub trait Backend: Send + Sync {
    fn submit(&self, submission: Submission) -> Reply<'_, Job>;
    /// Whether its scheduler reads a script's `#SBATCH` lines itself. If not, they are in the job that it is given.
    fn reads_headers(&self) -> bool {
        true
    }
    fn cancel(&self, job: JobKey, audit: AuditRecord) -> Reply<'_, ()>;
    fn requeue(&self, job: JobKey, audit: AuditRecord) -> Reply<'_, ()>;
    fn command_node(&self, node: NodeKey, command: NodeCommand, audit: AuditRecord) -> Reply<'_, ()>;
}

pub struct Submission {
    pub owner: Person,
    pub account: String,
    /// Checked, and with the site's defaults.
    pub spec: JobSpec,
    /// About its scripts, for its history.
    pub warnings: Vec<String>,
    pub idempotency_key: Option<String>,
    /// The backend writes its message, once the job has an id.
    pub audit: AuditRecord,
}

pub enum NodeCommand {
    Approve,
    Online,
    Offline { reason: String },
    Change(NodeChange),
    Remove,
}

impl fmt::Display for NodeCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approve => f.write_str("approved"),
            Self::Online => f.write_str("brought online"),
            Self::Offline { reason } if reason.is_empty() => f.write_str("taken offline"),
            Self::Offline { reason } => write!(f, "taken offline ({reason})"),
            Self::Change(change) => write!(f, "changed to {}", serde_json::to_string(change).map_err(|_| fmt::Error)?),
            Self::Remove => f.write_str("removed"),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    Unavailable(String),
}
