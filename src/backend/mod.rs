//! The seam between the portal and a scheduler.
//!
//! A backend takes commands, and reports every change by [`crate::store::Store::apply`]. Nothing above it
//! asks a scheduler anything: pages and the API read the store. A command returns once its
//! effect and its audit record are committed.

pub mod builtin;
mod history;
mod node_command;
pub mod slurm;

use futures_util::future::{BoxFuture, join_all};

pub use self::node_command::{NodeCommand, Step};
use crate::model::cluster::{ClusterStatus, Feature, Forecast, JobChoices, Privacy};
use crate::model::command::{Amendment, JobCommand, JobPart, Manner};
use crate::model::job::Job;
use crate::model::node::Node;
use crate::model::notice::Pause;
use crate::model::person::{AuditRecord, Person};
use crate::model::policy::Rules;
use crate::model::spec::JobSpec;
use crate::model::{Invalid, JobKey, NodeKey};
use crate::scheduler::{Prospect, Stage};
use crate::store::Store;

const HEARTBEATS_UNTIL_UNREACHABLE: u32 = 6;
/// What the agent of a removed node is told.
const REMOVED: &str = "Its node was removed. Join again with a new command from the Nodes page.";

pub type Reply<'a, T> = BoxFuture<'a, Result<T, Error>>;

pub trait Backend: Send + Sync {
    /// It is given no job and no command that needs another.
    fn features(&self) -> &'static [Feature];
    fn submit(&self, submission: Submission) -> Reply<'_, Job>;
    fn command_job(&self, order: JobOrder) -> Reply<'_, ()>;
    fn command_node(&self, node: NodeKey, command: NodeCommand, audit: AuditRecord) -> Reply<'_, ()>;

    /// A verdict for each, in their order.
    fn command_nodes(
        &self,
        nodes: Vec<(NodeKey, AuditRecord)>,
        command: NodeCommand,
    ) -> BoxFuture<'_, Vec<Result<(), Error>>> {
        Box::pin(join_all(nodes.into_iter().map(|(node, audit)| self.command_node(node, command.clone(), audit))))
    }

    /// Refuses a job that could never run, if that can be told without submitting it.
    fn check<'a>(&'a self, _account: &'a str, _spec: &'a JobSpec) -> Reply<'a, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Only for one that has [`Feature::Workflows`].
    fn amend_job(&self, _job: JobKey, _amendment: Amendment, _audit: AuditRecord) -> Reply<'_, ()> {
        unreachable!("it is not among its features")
    }

    /// For one that has [`Feature::Policy`]. It is called before any agent can connect, and at each change.
    fn set_rules(&self, _rules: Rules) {}

    /// Nothing starts while there is a reason. It is called as `set_rules` is.
    fn pause_starts(&self, _reason: Option<String>) {}

    /// For a scheduler that keeps a pause itself. It is called only at a change, before that is stored.
    fn pause(&self, _pause: Option<Pause>) -> Reply<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Of a job that is not submitted yet. None if the scheduler cannot tell.
    fn forecast<'a>(&'a self, _owner: &'a Person, _spec: &'a JobSpec) -> Reply<'a, Option<Forecast>> {
        Box::pin(async { Ok(None) })
    }

    /// Which nodes of its elastic pools the queue could use. Each comes with its maximum, up to which jobs are
    /// admitted from then on. Waiting jobs are told, in the words of `tidings`.
    fn growth<'a>(&'a self, _pools: Vec<(Prospect, u32)>, _tidings: &'a Tidings<'a>) -> Reply<'a, Outlook> {
        Box::pin(async { Ok(Outlook::default()) })
    }

    fn status(&self) -> ClusterStatus {
        ClusterStatus::default()
    }

    fn privacy(&self) -> Privacy {
        Privacy::default()
    }

    fn choices<'a>(&'a self, _account: &'a str) -> Reply<'a, JobChoices> {
        Box::pin(async { Ok(JobChoices::default()) })
    }

    /// What its scheduler would be sent for each task, if that is a text.
    fn scripts(&self, _spec: &JobSpec) -> Result<Vec<String>, Invalid> {
        Ok(Vec::new())
    }

    /// Of a job that was submitted outside the portal, while its scheduler still has it.
    fn script_of<'a>(&'a self, _job: &'a Job) -> Reply<'a, Option<String>> {
        Box::pin(async { Ok(None) })
    }

    /// None if a shell enters a job through the agent of a node that it runs on.
    fn entrance<'a>(&'a self, _job: &'a Job, _node: Option<&'a str>) -> Reply<'a, Option<Entrance>> {
        Box::pin(async { Ok(None) })
    }

    /// Where a login node reaches the node that an [`Entrance`] leads to.
    fn address_of<'a>(&'a self, node: &'a str) -> Reply<'a, String> {
        Box::pin(async { Ok(node.to_owned()) })
    }
}

/// Of a stage, the place of a pool among those asked about, and a number of nodes.
pub type Tidings<'a> = dyn Fn(Stage, usize, u32) -> String + Sync + 'a;

#[derive(Default)]
pub struct Outlook {
    /// For each pool, how many nodes of each [`Stage`]. Empty if nothing waits.
    pub used: Vec<[u32; 4]>,
    /// The nodes of pools that were given work since the last time.
    pub worked: Vec<NodeKey>,
}

pub struct JobOrder {
    pub job: Job,
    pub command: JobCommand,
    pub part: JobPart,
    /// Of a cancel. It has more than a message only for a backend with [`Feature::Workflows`].
    pub manner: Manner,
    /// Whether its giver may do this to anyone's job.
    pub by_operator: bool,
    pub audit: AuditRecord,
}

/// The way from a login node into a running job.
pub struct Entrance {
    pub login_node: Node,
    /// Where it leads.
    pub node: String,
    /// The command that is put before the login shell.
    pub through: Vec<String>,
}

pub struct Submission {
    pub owner: Person,
    pub account: String,
    /// Checked, and with the site's defaults.
    pub spec: JobSpec,
    /// About its scripts, for its history.
    pub warnings: Vec<String>,
    pub idempotency_key: Option<String>,
    /// The job stays configuring, and its description is only a draft. Needs [`Feature::Workflows`].
    pub is_draft: bool,
    /// The backend writes its message, once the job has an id.
    pub audit: AuditRecord,
}

impl Submission {
    /// The job that the same idempotency key made before.
    async fn earlier(&self, store: &Store, cluster: &str) -> anyhow::Result<Option<Result<Job, Error>>> {
        let Some(key) = &self.idempotency_key else { return Ok(None) };
        let Some(job) = store.job_with_idempotency_key(self.owner.key, key).await? else { return Ok(None) };
        // The site's defaults and the caller's environment may have changed since.
        let essence = |spec: &JobSpec| {
            let tasks = spec.tasks.iter().map(|task| (task.command.clone(), task.script.clone(), task.sweep));
            (spec.name.clone(), spec.work_dir.clone(), spec.env.clone(), tasks.collect::<Vec<_>>())
        };
        let is_same = job.cluster == cluster && essence(&store.job_spec(job.key).await?) == essence(&self.spec);
        let clash = format!("This Idempotency-Key made job {}, which is a different one. Use a new key.", job.id);
        Ok(Some(if is_same { Ok(job) } else { Err(Error::Conflict(clash)) }))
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

fn conflict<T>(message: &str) -> Result<T, Error> {
    Err(Error::Conflict(message.into()))
}
