//! One command on many nodes, outside any job. Its output is kept in memory, and the audit trail has the rest.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::NodeSelection;
use crate::link::script::{Script, ScriptEnd};
use crate::link::secret;
use crate::model::node::{Node, NodeState};
use crate::model::node_template::ROOT;
use crate::model::person::AuditRecord;
use crate::model::{Invalid, Page, Paging, hostlist, shorten, units, words};
use crate::service::paging::page_of;
use crate::service::{Action, Caller, Error, Result, Service, locked};

const MAX_COMMAND_BYTES: usize = 64 << 10;
const MAX_TIME_LIMIT_SECONDS: u64 = 24 * 3600;
const MAX_RUNNING: usize = 8;
const MAX_KEPT: usize = 50;
/// Of the runs that have ended, beside the latest.
const MAX_KEPT_BYTES: usize = 64 << 20;
/// Shared among a run's nodes.
const RUN_OUTPUT_BYTES: usize = 32 << 20;
const NODE_OUTPUT_BYTES: usize = 1 << 20;
/// Other nodes wait their turn.
const NODES_AT_ONCE: usize = 1024;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewNodeRun {
    #[schema(required)]
    pub select: NodeSelection,
    /// For bash, unless it begins with `#!`.
    #[schema(required)]
    pub command: String,
    /// Instead of the caller's account. Each agent's own settings must allow it.
    pub root: bool,
    /// Defaults to the account's home.
    pub work_dir: String,
    /// On each node. Defaults to 600.
    pub time_limit_seconds: u64,
}

impl Default for NewNodeRun {
    fn default() -> Self {
        let (select, command, root, work_dir) = Default::default();
        Self { select, command, root, work_dir, time_limit_seconds: 600 }
    }
}

words! {
    NodeRunState {
        Waiting = "waiting",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeRun {
    pub id: String,
    pub cluster: String,
    pub command: String,
    pub by: String,
    pub account: String,
    pub work_dir: String,
    pub time_limit_seconds: u64,
    /// As a host list.
    pub nodes: String,
    pub total: u32,
    pub succeeded: u32,
    pub failed: u32,
    #[schema(value_type = String, format = DateTime)]
    pub started_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

/// The nodes on which the command has come to the same, so far.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeRunResult {
    /// As a host list.
    pub nodes: String,
    pub count: u32,
    pub state: NodeRunState,
    pub exit_code: Option<i32>,
    /// Why it failed with no exit code.
    pub problem: String,
    /// Standard output and error together.
    pub output: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Progress {
    state: NodeRunState,
    exit_code: Option<i32>,
    problem: String,
    output: Vec<u8>,
}

struct Run {
    stop: CancellationToken,
    /// The nodes are in the order of their names.
    shared: Mutex<(NodeRun, Vec<(String, Progress)>)>,
}

/// Newest first.
#[derive(Default)]
pub struct NodeRuns(Mutex<VecDeque<Arc<Run>>>);

impl NodeRuns {
    fn add(&self, new: Arc<Run>) -> Result<()> {
        let mut all = locked(&self.0);
        if all.iter().filter(|run| run.summary().ended_at.is_none()).count() >= MAX_RUNNING {
            return Err(Error::Conflict(format!("{MAX_RUNNING} commands are running. Wait for one, or cancel it.")));
        }
        let (mut count, mut bytes) = (0, 0);
        all.retain(|run| {
            let (summary, nodes) = &*locked(&run.shared);
            (count, bytes) = (count + 1, bytes + nodes.iter().map(|(_, it)| it.output.len()).sum::<usize>());
            summary.ended_at.is_none() || count < MAX_KEPT && bytes <= MAX_KEPT_BYTES
        });
        all.push_front(new);
        Ok(())
    }

    fn find(&self, id: &str) -> Result<Arc<Run>> {
        let found = locked(&self.0).iter().find(|run| locked(&run.shared).0.id == id).cloned();
        found.ok_or_else(|| {
            Error::NotFound(format!(
                "There is no command {:?}. The head keeps the latest, until it restarts.",
                shorten(id, 40)
            ))
        })
    }
}

impl Run {
    fn summary(&self) -> NodeRun {
        locked(&self.shared).0.clone()
    }

    fn conclude(&self, index: usize, end: Result<ScriptEnd>) {
        let (summary, nodes) = &mut *locked(&self.shared);
        let (name, progress) = &mut nodes[index];
        match &end {
            Ok(ScriptEnd::Exited(code)) => progress.exit_code = Some(*code),
            Ok(end) => progress.problem = format!("The command {end}."),
            // Without their names, nodes that fail alike are folded.
            Err(error) => progress.problem = super::anonymous(&error.to_string(), name),
        }
        let (count, state) = match end.is_ok_and(ScriptEnd::is_success) {
            true => (&mut summary.succeeded, NodeRunState::Succeeded),
            false => (&mut summary.failed, NodeRunState::Failed),
        };
        (*count, progress.state) = (*count + 1, state);
    }
}

impl Service {
    pub async fn start_node_run(self: &Arc<Self>, caller: &Caller, cluster: &str, new: NewNodeRun) -> Result<NodeRun> {
        let (permit, cluster) = (caller.permit(Action::RunOnNodes)?, &self.cluster(cluster)?.name);
        let NewNodeRun { select, command, root, work_dir, time_limit_seconds } = new;
        let command = command.trim_start().replace("\r\n", "\n");
        if command.is_empty() || command.len() > MAX_COMMAND_BYTES || command.contains('\0') {
            return Err(
                Invalid::new("command", format!("Give a command of at most {} KiB.", MAX_COMMAND_BYTES >> 10)).into()
            );
        }
        if !(1..=MAX_TIME_LIMIT_SECONDS).contains(&time_limit_seconds) {
            return Err(Invalid::new("time_limit_seconds", "A command may take from a second to a day.").into());
        }
        if !work_dir.is_empty() {
            crate::model::files::check_path("work_dir", &work_dir)?;
        }
        let account = account_of(caller, root)?.to_owned();
        let (mut nodes, unknown) = self.select_nodes(cluster, &select).await?;
        if !unknown.is_empty() {
            let unknown = shorten(&hostlist::fold(unknown.iter().map(String::as_str)), 200);
            return Err(Invalid::new("nodes", format!("{cluster} has no node {unknown}.")).into());
        }
        // Unless they are asked for, those are no part of the cluster yet.
        nodes.retain(|node| node.state != NodeState::Unapproved || select.nodes.is_some());
        if nodes.is_empty() {
            return Err(Error::NotFound(format!("No approved node of {cluster} matches.")));
        }
        let script = Script {
            folder: work_dir.clone(),
            logs_in: true,
            max_output_bytes: (RUN_OUTPUT_BYTES / nodes.len()).min(NODE_OUTPUT_BYTES),
            ..Script::new(&command, Duration::from_secs(time_limit_seconds))
        };
        let summary = NodeRun {
            id: secret::fingerprint(secret::generate()).replace(['-', '_'], "")[..10].into(),
            cluster: cluster.clone(),
            command,
            by: caller.person.name.clone(),
            account,
            work_dir,
            time_limit_seconds,
            nodes: hostlist::fold(nodes.iter().map(|node| node.name.as_str())),
            total: nodes.len() as u32,
            succeeded: 0,
            failed: 0,
            started_at: Timestamp::now(),
            ended_at: None,
        };
        let waiting =
            Progress { state: NodeRunState::Waiting, exit_code: None, problem: String::new(), output: Vec::new() };
        let progress = nodes.iter().map(|node| (node.name.clone(), waiting.clone())).collect();
        let run = Arc::new(Run { stop: CancellationToken::new(), shared: Mutex::new((summary.clone(), progress)) });
        let NodeRun { id, account, nodes: list, command, .. } = &summary;
        let audit = permit.audit(match nodes.len() {
            1 => format!("Node {list} of {cluster}: command {id}, as {account}: {command}"),
            _ => format!("Command {id}, as {account} on {list} of {cluster}: {command}"),
        });
        let service = self.clone();
        // In a task, so that a caller who goes away leaves no run half begun.
        let beginning = tokio::spawn(async move {
            service.node_runs.add(run.clone())?;
            if let Err(error) = service.audit(audit.clone()).await {
                locked(&service.node_runs.0).retain(|other| !Arc::ptr_eq(other, &run));
                return Err(error);
            }
            tokio::spawn(service.drive(run, nodes, script, audit));
            Ok(())
        });
        beginning.await.map_err(|error| Error::Internal(error.into()))?.map(|()| summary)
    }

    async fn drive(self: Arc<Self>, run: Arc<Run>, nodes: Vec<Node>, script: Script, audit: AuditRecord) {
        let account = run.summary().account;
        let (service, run, script, account, nodes) = (&self, &run, &script, &account, &nodes);
        let on_node = |index: usize| async move {
            if run.stop.is_cancelled() {
                return run.conclude(index, Err(Error::Conflict("The command was canceled before it began.".into())));
            }
            locked(&run.shared).1[index].1.state = NodeRunState::Running;
            let print = |bytes: &[u8]| locked(&run.shared).1[index].1.output.extend_from_slice(bytes);
            run.conclude(index, service.stream_script(&nodes[index], account, script, &run.stop, print).await);
        };
        stream::iter(0..nodes.len()).for_each_concurrent(NODES_AT_ONCE, on_node).await;
        let NodeRun { id, succeeded, failed, .. } = run.summary();
        let message = format!("Command {id} succeeded on {} and failed on {failed}", units::count(succeeded, "node"));
        let record = AuditRecord { at: Timestamp::now(), message, ..audit };
        if let Err(error) = async { self.store.write().await?.commit_with(record).await }.await {
            tracing::warn!("cannot record the end of command {id}: {error:#}");
        }
        locked(&run.shared).0.ended_at = Some(Timestamp::now());
    }

    /// Newest first.
    pub fn node_runs(&self, caller: &Caller) -> Result<Vec<NodeRun>> {
        caller.permit(Action::RunOnNodes)?;
        Ok(locked(&self.node_runs.0).iter().map(|run| run.summary()).collect())
    }

    pub fn node_run(&self, caller: &Caller, id: &str) -> Result<NodeRun> {
        caller.permit(Action::RunOnNodes)?;
        Ok(self.node_runs.find(id)?.summary())
    }

    /// Failures first, and then the commonest. The order is settled only once the run has ended.
    pub fn node_run_results(&self, caller: &Caller, id: &str, paging: &Paging) -> Result<Page<NodeRunResult>> {
        caller.permit(Action::RunOnNodes)?;
        let run = self.node_runs.find(id)?;
        let (_, nodes) = &*locked(&run.shared);
        let mut alike = HashMap::<&Progress, Vec<usize>>::new();
        nodes.iter().enumerate().for_each(|(index, (_, progress))| alike.entry(progress).or_default().push(index));
        let mut alike = Vec::from_iter(alike);
        alike.sort_by_key(|(it, members)| (std::cmp::Reverse((it.state, members.len())), members[0]));
        Ok(page_of(alike, paging)?.map(|(it, members)| NodeRunResult {
            nodes: hostlist::fold(members.iter().map(|index| nodes[*index].0.as_str())),
            count: members.len() as u32,
            state: it.state,
            exit_code: it.exit_code,
            problem: it.problem.clone(),
            output: String::from_utf8_lossy(&it.output).into(),
        }))
    }

    pub async fn cancel_node_run(&self, caller: &Caller, id: &str) -> Result<NodeRun> {
        let (permit, run) = (caller.permit(Action::RunOnNodes)?, self.node_runs.find(id)?);
        if run.summary().ended_at.is_none() {
            run.stop.cancel();
            self.audit(permit.audit(format!("Command {id} is canceled"))).await?;
        }
        Ok(run.summary())
    }
}

pub(in crate::service) fn account_of(caller: &Caller, as_root: bool) -> Result<&str> {
    let name = &caller.person.name;
    as_root.then_some(ROOT).or(caller.person.account.as_deref()).ok_or_else(|| {
        Error::Conflict(format!(
            "{name} has no OS account to act as. Ask for root, or: nodehouse user set {name} --account NAME"
        ))
    })
}
