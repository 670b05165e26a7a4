//! Slurm as a backend, through its commands on a login node. `docs/slurm.md` tells what people see of it.
//!
//! One poller turns Slurm's answers into commits. A person's command runs as that person, beside the poller, and no
//! lock is held while Slurm is waited for.

mod commands;
mod job;
mod ledger;
mod node_commands;
mod nodes;
mod part;
mod pause;
mod poller;
mod rows;
mod script;
mod sinfo;
mod site;
mod submit;
mod text;
mod tools;
mod words;

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::{Mutex, Notify, mpsc, watch};
use tokio::time::timeout;

use self::ledger::Ledger;
use self::nodes::Nodes;
use self::poller::Known;
use self::tools::Tools;
use super::{Backend, Entrance, Error, JobOrder, NodeCommand, Reply, Submission};
use crate::config::head::{AgentsConfig, ClusterConfig};
use crate::hub::{AgentEvent, Hub};
use crate::link::worker::Run;
use crate::model::cluster::{ClusterStatus, Feature, JobChoices, Privacy};
use crate::model::job::Job;
use crate::model::notice::Pause;
use crate::model::person::AuditRecord;
use crate::model::spec::JobSpec;
use crate::model::{Invalid, NodeKey};
use crate::store::Store;

/// For what a page or a caller waits for although it can do without.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Slurm {
    me: Weak<Self>,
    tools: Tools,
    ledger: Mutex<Ledger>,
    nodes: Mutex<Nodes>,
    looking_at_nodes: Mutex<()>,
    known: watch::Sender<Known>,
    /// Changes with each poll that has ended, well or not.
    polls: watch::Sender<()>,
    /// Cuts the poller's pause short.
    wanted: Notify,
}

impl Slurm {
    pub async fn start(
        config: ClusterConfig,
        store: Arc<Store>,
        hub: Arc<Hub>,
        events: mpsc::Receiver<AgentEvent>,
        agents: &AgentsConfig,
    ) -> anyhow::Result<Arc<Self>> {
        let name = &config.name;
        let ledger = Ledger::load(name, store.clone()).await?;
        let nodes = Nodes::load(name, store.clone(), agents.unreachable_after.unsigned_abs()).await?;
        let mut known: Known = store.site_value(&Self::stored_as(name)).await?.unwrap_or_default();
        known.status.problem = "Slurm has not answered since the portal started.".into();
        let slurm = Arc::new_cyclic(|me| Self {
            me: me.clone(),
            tools: Tools::new(config, store, hub),
            ledger: ledger.into(),
            nodes: nodes.into(),
            looking_at_nodes: Mutex::default(),
            known: watch::Sender::new(known),
            polls: watch::Sender::default(),
            wanted: Notify::new(),
        });
        tokio::spawn(poller::run(slurm.clone()));
        tokio::spawn(slurm.clone().serve_agents(events));
        Ok(slurm)
    }

    fn stored_as(cluster: &str) -> String {
        format!("slurm/{cluster}")
    }

    fn interval(&self) -> Duration {
        self.tools.config.poll_interval.unsigned_abs()
    }

    fn known(&self) -> Known {
        self.known.borrow().clone()
    }

    async fn next_poll(&self) {
        let mut polls = self.polls.subscribe();
        self.wanted.notify_one();
        _ = timeout(SHORT_PATIENCE, polls.changed()).await;
    }

    async fn serve_agents(self: Arc<Self>, mut events: mpsc::Receiver<AgentEvent>) {
        let mut ticks = tokio::time::interval(self.nodes.lock().await.heartbeat());
        loop {
            let done = tokio::select! {
                Some(event) = events.recv() => self.nodes.lock().await.hear(event).await,
                _ = ticks.tick() => self.nodes.lock().await.notice_silence().await,
            };
            _ = done.map_err(unrecorded);
        }
    }

    /// Work that has reached Slurm goes on to its commit, even if its caller goes away.
    fn detached<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Self>) -> F) -> Reply<'_, T>
    where
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        let task = tokio::spawn(work(self.me.upgrade().expect("it is in use")));
        Box::pin(async { task.await.unwrap_or_else(|error| Err(unrecorded(error.into()))) })
    }

    async fn groups_of(&self, account: &str) -> Option<String> {
        let run = Run { path: None, ..self.tools.command("id", ["-Gn"]) };
        Some(timeout(SHORT_PATIENCE, self.tools.run(account, run)).await.ok()?.ok()?.0)
    }
}

impl Backend for Slurm {
    fn features(&self) -> &'static [Feature] {
        use Feature::*;
        &[Hold, Signal, ChangeTimeLimit, PartOfJob, Partitions, Qos, Gpus, Reservations]
    }

    fn status(&self) -> ClusterStatus {
        let Known { mut status, due_at, .. } = self.known();
        if status.problem.is_empty() && due_at < Timestamp::now() {
            status.problem = "Slurm is slow to answer.".into();
        }
        status
    }

    fn privacy(&self) -> Privacy {
        self.known.borrow().site.privacy
    }

    fn choices<'a>(&'a self, account: &'a str) -> Reply<'a, JobChoices> {
        Box::pin(async {
            let Known { site, status, .. } = self.known();
            let groups = if site.asks_for_groups() { self.groups_of(account).await } else { None };
            let groups = groups.as_deref().map(|names| names.split_whitespace().collect::<Vec<_>>());
            let mut choices = site.choices(account, groups.as_deref());
            for offered in choices.partitions.iter_mut().filter(|_| !site.privacy.partitions && !site.privacy.nodes) {
                if let Some(with_load) = status.partitions.iter().find(|it| it.name == offered.name) {
                    offered.clone_from(with_load);
                }
            }
            let nodes = self.nodes.lock().await;
            let usable =
                nodes.all.values().filter(|node| choices.partitions.iter().any(|it| node.groups.contains(&it.name)));
            let types: BTreeSet<_> = usable.flat_map(|node| &node.facts.gpus).map(|gpus| gpus.kind.clone()).collect();
            Ok(JobChoices { gpu_types: types.into_iter().collect(), ..choices })
        })
    }

    fn scripts(&self, spec: &JobSpec) -> Result<Vec<String>, Invalid> {
        let mut batches = script::batches(spec, "~", self.known.borrow().site.array_size)?;
        batches.sort_by_key(|batch| batch.task);
        Ok(batches.iter().map(script::Batch::shown).collect())
    }

    fn script_of<'a>(&'a self, job: &'a Job) -> Reply<'a, Option<String>> {
        Box::pin(async {
            let id = &job.id.to_string();
            let kept = self.tools.command("sacct", ["--batch-script", "--jobs", id]);
            for run in [self.tools.command("scontrol", ["write", "batch_script", id, "-"]), kept] {
                match self.tools.run(&job.account, run).await {
                    // sacct puts a heading above it.
                    Ok((text, _)) if let Some(start) = text.find("#!") => return Ok(Some(text[start..].into())),
                    Ok(_) | Err(tools::Failure::Refused(_)) => {}
                    Err(failure) => return Err(failure.into()),
                }
            }
            Ok(None)
        })
    }

    fn submit(&self, submission: Submission) -> Reply<'_, Job> {
        self.detached(async |slurm| slurm.submit_once(submission).await)
    }

    fn command_job(&self, order: JobOrder) -> Reply<'_, ()> {
        self.detached(async |slurm| slurm.obey(order).await)
    }

    fn command_node(&self, key: NodeKey, command: NodeCommand, audit: AuditRecord) -> Reply<'_, ()> {
        self.detached(async move |slurm| slurm.obey_for_nodes(vec![(key, audit)], command).await.remove(0))
    }

    fn command_nodes(
        &self,
        nodes: Vec<(NodeKey, AuditRecord)>,
        command: NodeCommand,
    ) -> BoxFuture<'_, Vec<Result<(), Error>>> {
        let count = nodes.len();
        let verdicts = self.detached(async move |slurm| Ok(slurm.obey_for_nodes(nodes, command).await));
        Box::pin(async move { verdicts.await.unwrap_or_else(|error| vec![Err(error); count]) })
    }

    fn pause(&self, pause: Option<Pause>) -> Reply<'_, ()> {
        self.detached(async |slurm| slurm.set_partitions(pause).await)
    }

    fn entrance<'a>(&'a self, job: &'a Job, node: Option<&'a str>) -> Reply<'a, Option<Entrance>> {
        Box::pin(async move { self.entrance_of(job, node).await.map(Some) })
    }

    fn address_of<'a>(&'a self, node: &'a str) -> Reply<'a, String> {
        Box::pin(async move {
            let args = ["--noheader", "--Node", "--all", "--format=%o", "--nodes", node];
            // A site may keep its nodes private.
            Ok(self.tools.query("sinfo", args).await?.split_whitespace().next().unwrap_or(node).to_owned())
        })
    }
}

fn unrecorded(error: anyhow::Error) -> Error {
    tracing::error!("what Slurm said could not be recorded: {error:#}");
    Error::Unavailable("The head could not write to its database. What Slurm has done shows once it can.".into())
}
