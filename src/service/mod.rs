//! The operations. Each passes one permission check, and each change leaves an audit record,
//! whichever door it came through.

pub mod alerts;
mod amendments;
pub mod apps;
pub mod charts;
mod clusters;
mod commands;
pub mod configuring;
pub mod diagnostics;
mod duties;
pub mod files;
pub mod jobs;
pub mod launches;
mod log;
mod mail;
pub mod nodes;
pub mod notices;
mod notifications;
pub mod outlines;
pub mod output;
pub mod overview;
mod paging;
pub mod people;
mod permit;
mod pools;
mod reports;
mod restored;
mod rules;
mod scripts;
mod settings;
pub mod shells;
pub mod sign_in;
mod site_values;
mod start;
mod steps;
pub mod subtasks;
mod throttle;
pub mod tokens;
mod turns;
mod webhook;
mod workers;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{broadcast, watch};

pub use self::permit::{Action, Caller};
pub use self::pools::{PoolChange, PoolWish};
pub use self::start::{admin_link, admin_token, bind_agent_listener, check_has_store, check_settings};
use crate::backend::{self, Backend};
use crate::hub::Hub;
pub use crate::hub::{JoinFailure, LocalCall};
use crate::identity::directory::Directory;
use crate::link::pki::Authority;
use crate::model::Invalid;
use crate::model::cluster::ClusterKind;
use crate::model::person::AuditRecord;
use crate::model::settings::Settings;
use crate::store::Store;
pub use crate::store::Topic;

pub struct Service {
    store: Arc<Store>,
    hub: Arc<Hub>,
    /// The first is the default.
    clusters: Vec<Cluster>,
    directory: Option<Directory>,
    provider: Option<Arc<crate::identity::oidc::Provider>>,
    mailer: Option<mail::Mailer>,
    /// Without a slash at its end.
    public_url: Option<String>,
    settings: watch::Sender<Settings>,
    /// What agents are told to dial.
    agent_addresses: Vec<String>,
    launches: launches::Launches,
    logbook: log::Logbook,
    tiers: crate::store::samples::Tiers,
    census: charts::Census,
    alerts: alerts::Alerts,
    diagnostics: diagnostics::Diagnostics,
    failures: throttle::Throttle,
    looked_up: people::LookUps,
    /// Of those from the directory, as it last told.
    held_groups: Mutex<std::collections::HashMap<crate::model::PersonKey, Vec<String>>>,
    filter: Option<rules::Filter>,
    apps: apps::Apps,
    pools: pools::Pools,
    node_runs: nodes::clusrun::NodeRuns,
    former_passwords: sign_in::former_passwords::FormerPasswords,
    /// Held while a uid or gid is chosen and given out.
    numbering: tokio::sync::Mutex<()>,
    /// A job's is held from reading its description to storing one that was made from it.
    revisions: turns::Turns,
    /// A name's is held while a password that came with a request is checked.
    password_turns: turns::Turns,
    /// Held, so that no second head uses the data folder.
    _lock: std::fs::File,
}

struct Cluster {
    name: String,
    kind: ClusterKind,
    pause: watch::Sender<Option<crate::model::notice::Pause>>,
    backend: Arc<dyn Backend>,
    rules: rules::Keeping,
}

/// Every message is a sentence for the caller, except `Internal`, which is for the log.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    NotSignedIn(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// Not possible as things stand.
    #[error("{0}")]
    Conflict(String),
    /// A file is not as the caller last saw it.
    #[error("{0}")]
    Changed(String),
    /// A disk or a quota.
    #[error("{0}")]
    Full(String),
    #[error("{message}")]
    TooMany { message: String, retry_after_seconds: u64 },
    /// Something that the head depends on does not answer.
    #[error("{0}")]
    Unavailable(String),
    #[error("{}", match crate::store::is_outage(.0) {
        true => "The database does not answer. Try again soon.",
        false => "Something went wrong on the head. Its log has the details.",
    })]
    Internal(#[source] anyhow::Error),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        error.downcast().map_or_else(Self::Internal, Self::Invalid)
    }
}

impl From<backend::Error> for Error {
    fn from(error: backend::Error) -> Self {
        match error {
            backend::Error::Invalid(invalid) => Self::Invalid(invalid),
            backend::Error::Conflict(message) => Self::Conflict(message),
            backend::Error::Unavailable(message) => Self::Unavailable(message),
        }
    }
}

impl Service {
    /// The first is the default.
    pub fn cluster_names(&self) -> impl Iterator<Item = &str> {
        self.clusters.iter().map(|cluster| cluster.name.as_str())
    }

    /// What each commit touched. A topic says that something changed, and nothing about it.
    pub fn subscribe(&self) -> broadcast::Receiver<Topic> {
        self.store.subscribe()
    }

    pub fn authority(&self) -> &Authority {
        self.hub.authority()
    }

    /// The next command line that connects through an agent's socket; see [`Service::vouched_caller`].
    pub async fn next_local_call(&self) -> LocalCall {
        self.hub.next_local_call().await
    }

    pub async fn check_ready(&self) -> Result<()> {
        self.store.check().await.map_err(|_| Error::Unavailable("The database does not answer.".into()))
    }

    /// Ends when another head has taken over the database. This one should then exit.
    pub async fn superseded(&self) -> anyhow::Error {
        self.store.superseded().await;
        crate::store::Superseded.into()
    }

    fn cluster(&self, name: &str) -> Result<&Cluster> {
        self.clusters.iter().find(|cluster| name == "default" || cluster.name == name).ok_or_else(|| {
            let names = self.cluster_names().collect::<Vec<_>>().join(", ");
            Error::NotFound(format!("There is no cluster named {name:?}. This portal has: {names}."))
        })
    }

    /// For lists, where no cluster means all of them.
    pub fn cluster_name(&self, name: Option<&str>) -> Result<Option<&str>> {
        name.map(|name| Ok(self.cluster(name)?.name.as_str())).transpose()
    }

    /// With no name, all.
    fn clusters_named(&self, name: Option<&str>) -> Result<Vec<&Cluster>> {
        name.map_or_else(|| Ok(self.clusters.iter().collect()), |name| Ok(vec![self.cluster(name)?]))
    }

    /// Commits a record by itself, for something that was done outside the store.
    async fn audit(&self, record: AuditRecord) -> Result<()> {
        Ok(self.store.write().await?.commit_with(record).await?)
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
