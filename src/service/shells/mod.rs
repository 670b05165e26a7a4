//! Shells. Only the person who opened one can see or reach it, whatever their roles.
//! Each has two audit records, of its opening and its end. What passes through it is not kept.

mod attachment;
mod ending;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

pub use self::attachment::{Attachment, Parting};
pub(super) use self::ending::watch;
use super::workers::no_answer;
use super::{Action, Caller, Error, Result, Service};
use crate::link::shell::{Opening, ShellRequest};
use crate::link::streams::{Purpose, Stream};
use crate::link::worker::{Fault, FaultKind};
use crate::link::{Lane, frame, secret};
use crate::model::node::{Node, NodeRole, NodeState};
use crate::model::shell::{Shell, Size};
use crate::model::{AllocationKey, Invalid, NodeKey, shorten};

const MAX_SHELLS_PER_PERSON: u32 = 20;
const MAX_FOLDER_BYTES: usize = 4096;
/// For a node's answer. An agent gives a slow look-up of the account a minute.
const NODE_PATIENCE: std::time::Duration = std::time::Duration::from_secs(75);

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewShell {
    /// Defaults to the default cluster.
    pub cluster: Option<String>,
    /// A login node, a node of `job`, or for administrators any node. By default one is chosen.
    pub node: Option<String>,
    /// The id of a running job of yours. The shell then shares its limits, and ends with it.
    pub job: Option<i64>,
    /// Where it starts. Defaults to the job's working folder, or your home.
    pub folder: Option<String>,
    /// Defaults to 80.
    pub columns: Option<u16>,
    /// Defaults to 24.
    pub rows: Option<u16>,
}

/// Where a shell is to run.
struct Place {
    /// Whose agent holds it.
    node: Node,
    /// Of the node that its user finds themselves on.
    name: String,
    allocation: Option<AllocationKey>,
    through: Vec<String>,
    folder: String,
}

impl Place {
    fn on(node: Node) -> Self {
        Self { name: node.name.clone(), node, allocation: None, through: Vec::new(), folder: String::new() }
    }
}

impl Service {
    /// Oldest first.
    pub async fn shells(&self, caller: &Caller) -> Result<Vec<Shell>> {
        caller.permit(Action::OpenShell)?;
        Ok(self.store.shells(Some(caller.person.key)).await?.into_iter().filter(|shell| !shell.is_closed).collect())
    }

    pub async fn shell(&self, caller: &Caller, id: &str) -> Result<Shell> {
        caller.permit(Action::OpenShell)?;
        let own = self.store.shell(id).await?.filter(|shell| shell.owner_key == caller.person.key && !shell.is_closed);
        own.ok_or_else(|| Error::NotFound(format!("You have no shell {:?}. It may have ended.", shorten(id, 40))))
    }

    pub async fn open_shell(&self, caller: &Caller, new: NewShell) -> Result<Shell> {
        let permit = caller.permit(Action::OpenShell)?;
        let owner = &caller.person;
        let account = caller.account(" to run a shell as")?.to_owned();
        if new.folder.as_ref().is_some_and(|folder| folder.len() > MAX_FOLDER_BYTES || folder.contains('\0')) {
            let message = format!("A folder's path has at most {MAX_FOLDER_BYTES} bytes, and no NUL.");
            return Err(Invalid::new("folder", message).into());
        }
        let cluster = &self.cluster(new.cluster.as_deref().unwrap_or("default"))?.name;
        let named = match &new.node {
            Some(name) => Some(self.find_node(cluster, name).await?),
            None => None,
        };
        let Place { node, name, allocation, through, folder } = match new.job {
            Some(job) => self.place_in_job(caller, cluster, job, named).await?,
            None => Place::on(self.place_outside_jobs(caller, cluster, named).await?),
        };
        let shell = Shell {
            id: secret::generate().chars().filter(char::is_ascii_alphanumeric).take(16).collect(),
            owner_key: owner.key,
            owner: owner.name.clone(),
            account: account.clone(),
            cluster: node.cluster,
            node_key: node.key,
            node: name,
            job: new.job,
            opened_at: Timestamp::now(),
            is_closed: false,
        };
        self.check_connected(&shell)?;

        // Recorded first, so that no shell ever runs that the head does not know of.
        let mut write = self.store.write().await?;
        if write.count_open_shells(owner.key).await? >= MAX_SHELLS_PER_PERSON {
            return Err(Error::Conflict(format!(
                "You have {MAX_SHELLS_PER_PERSON} shells open already. Close one first."
            )));
        }
        write.add_shell(&shell).await?;
        write.commit_with(permit.audit(format!("Opened {}", describe(&shell)))).await?;
        let opening = Opening {
            id: shell.id.clone(),
            account,
            folder: new.folder.unwrap_or(folder),
            size: Size::new(new.columns, new.rows),
            allocation,
            through,
            remote_host: caller.origin.clone(),
            unattended_seconds: self.current_settings().shell_unattended_seconds,
        };
        if let Err(error) = self.ask_about::<()>(&shell, ShellRequest::Open(opening)).await {
            self.end_shell(&shell, &format!("it could not start. {error}")).await?;
            return Err(error);
        }
        Ok(shell)
    }

    async fn place_in_job(&self, caller: &Caller, cluster: &str, id: i64, named: Option<Node>) -> Result<Place> {
        let job = match self.permitted_job(caller, Action::ViewJob, cluster, id).await {
            Ok(job) if caller.runs(&job) => job,
            Ok(_) | Err(Error::Forbidden(_)) => {
                return Err(Error::Forbidden(format!("Only the owner of job {id} can open a shell in it.")));
            }
            Err(error) => return Err(error),
        };
        let spec = self.store.job_spec(job.key).await?;
        // A job that is configuring may have no task yet.
        let folder =
            if spec.tasks.is_empty() { String::new() } else { spec.task(0).run(&id.to_string(), 1, 1).work_dir };
        let wanted = named.as_ref().map(|node| node.name.as_str());
        if let Some(entrance) = self.cluster(cluster)?.backend.entrance(&job, wanted).await? {
            return Ok(Place {
                name: entrance.node,
                through: entrance.through,
                folder,
                ..Place::on(entrance.login_node)
            });
        }
        let mut places = self.store.places_of(job.key).await?;
        places.retain(|(node, _)| named.as_ref().is_none_or(|named| named.key == *node));
        let place = places.iter().find(|(node, _)| self.hub.is_connected(*node)).or(places.first());
        let not_there = || {
            let on = named.as_ref().map_or_else(String::new, |node| format!(" on {}", node.name));
            Error::Conflict(format!("Job {id} is not running{on}."))
        };
        let &(node, allocation) = place.ok_or_else(not_there)?;
        let node = self.store.node_by_key(node).await?.ok_or_else(not_there)?;
        Ok(Place { allocation: Some(allocation), folder, ..Place::on(node) })
    }

    async fn place_outside_jobs(&self, caller: &Caller, cluster: &str, named: Option<Node>) -> Result<Node> {
        let Some(node) = named else {
            let mut nodes = self.store.login_nodes(cluster).await?;
            nodes.retain(|node| self.hub.is_connected(node.key));
            // People are spread over the nodes, but each comes back to the same one, where their tmux is.
            let choice = nodes.into_iter().max_by_key(|node| {
                (node.state == NodeState::Online, secret::fingerprint(format!("{} {}", caller.person.key, node.key)))
            });
            return choice.ok_or_else(|| {
                let fix = "An administrator can give a node the login role on its page";
                Error::Unavailable(format!("No login node of {cluster} is connected. {fix}."))
            });
        };
        if node.state == NodeState::Unapproved {
            return Err(Error::Conflict(format!("An administrator has not approved {} yet.", node.name)));
        }
        if !node.roles.contains(&NodeRole::Login) && !caller.may(Action::OpenShellAnywhere) {
            let message =
                format!("{} is not a login node. You can open a shell there inside a job of yours.", node.name);
            return Err(Error::Forbidden(message));
        }
        Ok(node)
    }

    fn check_connected(&self, shell: &Shell) -> Result<()> {
        let silent = || Error::Unavailable(format!("{} is not connected.", shell.node));
        self.hub.is_connected(shell.node_key).then_some(()).ok_or_else(silent)
    }

    async fn ask_about<T: DeserializeOwned>(&self, shell: &Shell, request: ShellRequest) -> Result<(T, Stream)> {
        self.check_connected(shell)?;
        let asked = self.ask_node(shell.node_key, request).await;
        let (answer, stream) = asked.map_err(|error| no_answer(&shell.node, error))?;
        let answer = answer.map_err(|fault| match fault.kind {
            FaultKind::NotFound => Error::NotFound(fault.message),
            FaultKind::Denied => Error::Forbidden(fault.message),
            _ => Error::Conflict(fault.message),
        })?;
        Ok((answer, stream))
    }

    /// On the control lane, where no download can delay a keystroke.
    async fn ask_node<T: DeserializeOwned>(
        &self,
        node: NodeKey,
        request: ShellRequest,
    ) -> std::io::Result<(Result<T, Fault>, Stream)> {
        let asked = async {
            let mut stream = self.hub.open(node, Lane::Control, &Purpose::Shell(request)).await?;
            Ok((frame::read(&mut stream, frame::MAX_BYTES).await?, stream))
        };
        tokio::time::timeout(NODE_PATIENCE, asked).await?
    }
}

fn describe(shell: &Shell) -> String {
    let job = shell.job.map_or_else(String::new, |id| format!(" in job {id}"));
    format!("shell {} of {} as {} on {}{job}", shell.id, shell.owner, shell.account, shell.node)
}
