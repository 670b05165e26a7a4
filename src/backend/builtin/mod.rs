//! The built-in scheduler. One task owns a cluster's queue. It takes in all that has arrived, plans,
//! commits the lot at once, and only then tells agents and callers.

mod admitting;
mod allocation;
mod cluster;
mod commands;
mod dependencies;
mod forecasts;
mod giving_way;
mod grant;
mod growing;
mod job;
mod managing;
mod node_tasks;
mod nodes;
mod placing;
mod records;
mod reports;
mod rerunning;
mod revising;
mod signals;
mod standing;
mod telling;
#[cfg(test)]
mod tests;
mod trials;
mod workstations;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::MissedTickBehavior;

use self::cluster::{Cluster, Site};
use self::standing::Orders;
use super::{Backend, Error, JobOrder, NodeCommand, Outlook, Reply, Submission, Tidings};
use crate::config::head::AgentsConfig;
use crate::hub::AgentEvent;
use crate::model::cluster::{ClusterStatus, Feature, Forecast, JobChoices};
use crate::model::command::Amendment;
use crate::model::job::Job;
use crate::model::person::{AuditRecord, Person};
use crate::model::policy::Rules;
use crate::model::settings::Settings;
use crate::model::spec::JobSpec;
use crate::model::{JobKey, NodeKey};
use crate::scheduler::{Planner, Prospect, Stage};
use crate::store::{Store, Superseded};

/// Commands and reports that share a commit, at most.
const BATCH: usize = 256;
/// While no job waits, what an agent says waits this long for a command to share its commit.
const LINGER: Duration = Duration::from_millis(4);
const RELOAD_PAUSE: Duration = Duration::from_secs(1);

type Answer<T> = oneshot::Sender<Result<T, Error>>;

enum Command {
    Submit(Box<Submission>, Answer<Job>),
    Check { account: String, spec: Box<JobSpec>, answer: Answer<()> },
    Forecast { owner: String, account: String, spec: Box<JobSpec>, answer: Answer<Option<Forecast>> },
    Job(Box<JobOrder>, Answer<()>),
    Amend(JobKey, Amendment, AuditRecord, Answer<()>),
    Node(NodeKey, NodeCommand, AuditRecord, Answer<()>),
    Excerpt(Answer<(Option<Box<Planner>>, Vec<NodeKey>)>),
    Tidings(HashMap<JobKey, (Stage, String)>, Answer<()>),
}

pub struct Builtin {
    commands: mpsc::Sender<Command>,
    orders: watch::Sender<Orders>,
    status: watch::Sender<ClusterStatus>,
}

impl Builtin {
    pub async fn start(
        name: &str,
        store: Arc<Store>,
        events: mpsc::Receiver<AgentEvent>,
        settings: watch::Receiver<Settings>,
        agents: &AgentsConfig,
    ) -> anyhow::Result<Self> {
        let (unreachable_after, lost_after) =
            (agents.unreachable_after.unsigned_abs(), agents.lost_after.unsigned_abs());
        let (orders, status) = (watch::Sender::default(), watch::Sender::default());
        let site = Site {
            name: name.to_owned(),
            store,
            settings,
            orders: orders.subscribe(),
            status: status.clone(),
            unreachable_after,
            lost_after,
        };
        let (commands, inbox) = mpsc::channel(BATCH);
        tokio::spawn(own(Cluster::load(site).await?, inbox, events));
        Ok(Self { commands, orders, status })
    }

    fn ask<T: Send + 'static>(&self, command: impl FnOnce(Answer<T>) -> Command) -> Reply<'_, T> {
        let (answer, answered) = oneshot::channel();
        let command = command(answer);
        Box::pin(async {
            // A command that could not be committed is dropped, and its answer with it.
            _ = self.commands.send(command).await;
            let message = "The head could not write to its database, so this may not have taken effect. Try again.";
            answered.await.unwrap_or_else(|_| Err(Error::Unavailable(message.into())))
        })
    }
}

impl Backend for Builtin {
    fn submit(&self, submission: Submission) -> Reply<'_, Job> {
        self.ask(|answer| Command::Submit(Box::new(submission), answer))
    }

    fn check<'a>(&'a self, account: &'a str, spec: &'a JobSpec) -> Reply<'a, ()> {
        self.ask(|answer| Command::Check { account: account.into(), spec: Box::new(spec.clone()), answer })
    }

    fn features(&self) -> &'static [Feature] {
        use Feature::*;
        &[
            Hold,
            Signal,
            ChangeTimeLimit,
            PartOfJob,
            Priority,
            NodeGroups,
            Asterisk,
            KeptOutput,
            SiteDefaults,
            ComputeAgents,
            Gpus,
            Reservations,
            Placement,
            Workflows,
            Policy,
        ]
    }

    fn command_job(&self, order: JobOrder) -> Reply<'_, ()> {
        self.ask(|answer| Command::Job(Box::new(order), answer))
    }

    fn amend_job(&self, job: JobKey, amendment: Amendment, audit: AuditRecord) -> Reply<'_, ()> {
        self.ask(|answer| Command::Amend(job, amendment, audit, answer))
    }

    fn forecast<'a>(&'a self, owner: &'a Person, spec: &'a JobSpec) -> Reply<'a, Option<Forecast>> {
        let (account, owner) = (owner.account.clone().unwrap_or_default(), owner.name.clone());
        self.ask(|answer| Command::Forecast { owner, account, spec: Box::new(spec.clone()), answer })
    }

    fn set_rules(&self, rules: Rules) {
        self.orders.send_modify(|orders| orders.rules = Some(Arc::new(rules)));
    }

    fn pause_starts(&self, reason: Option<String>) {
        self.orders.send_modify(|orders| orders.pause = reason);
    }

    fn growth<'a>(&'a self, pools: Vec<(Prospect, u32)>, tidings: &'a Tidings<'a>) -> Reply<'a, Outlook> {
        Box::pin(self.outlook(pools, tidings))
    }

    fn status(&self) -> ClusterStatus {
        self.status.borrow().clone()
    }

    fn choices<'a>(&'a self, _account: &'a str) -> Reply<'a, JobChoices> {
        let gpu_types = self.status.borrow().gpus.iter().map(|gpus| gpus.kind.clone()).collect();
        Box::pin(async { Ok(JobChoices { gpu_types, ..JobChoices::default() }) })
    }

    fn command_node(&self, node: NodeKey, command: NodeCommand, audit: AuditRecord) -> Reply<'_, ()> {
        self.ask(|answer| Command::Node(node, command, audit, answer))
    }
}

/// After a failed commit, memory is ahead of the store. All is then rebuilt as after a restart, and so after a panic.
async fn own(mut cluster: Cluster, mut commands: mpsc::Receiver<Command>, mut events: mpsc::Receiver<AgentEvent>) {
    loop {
        let served = AssertUnwindSafe(serve(&mut cluster, &mut commands, &mut events)).catch_unwind().await;
        let Err(mut error) = served.unwrap_or_else(|_| Err(anyhow::anyhow!("the scheduler panicked"))) else { return };
        let site = cluster.abandon();
        cluster = loop {
            if error.is::<Superseded>() {
                return;
            }
            tracing::error!("the queue of {} will be read again from the database: {error:#}", site.name);
            let refuse_all = async { while commands.recv().await.is_some() {} };
            _ = tokio::time::timeout(RELOAD_PAUSE, refuse_all).await;
            match Cluster::load(site.clone()).await {
                Ok(cluster) => break cluster,
                Err(again) => error = again,
            }
        };
    }
}

async fn serve(
    cluster: &mut Cluster,
    commands: &mut mpsc::Receiver<Command>,
    events: &mut mpsc::Receiver<AgentEvent>,
) -> anyhow::Result<()> {
    let mut ticks = tokio::time::interval(cluster.site.tick());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut orders, mut forecast) = (cluster.site.orders.clone(), None);
    loop {
        cluster.flush().await?;
        let review_time = cluster.review_time();
        tokio::select! {
            command = commands.recv() => match command {
                Some(command) => cluster.obey(command).await?,
                None => return Ok(()),
            },
            Some(event) = events.recv() => {
                cluster.hear(event);
                if cluster.is_at_leisure() && let Ok(Some(command)) = tokio::time::timeout(LINGER, commands.recv()).await {
                    cluster.obey(command).await?;
                }
            }
            _ = ticks.tick() => {
                cluster.tick();
                cluster.tend_workstations().await?;
                forecast = forecast.or_else(|| cluster.begin_forecast());
            }
            Some(projection) = OptionFuture::from(forecast.as_mut()) => {
                forecast = None;
                cluster.take_forecast(projection?);
            }
            Some(()) = OptionFuture::from(review_time.map(tokio::time::sleep_until)) => cluster.is_review_due = true,
            Ok(()) = orders.changed() => {}
        }
        std::iter::from_fn(|| events.try_recv().ok()).take(BATCH).for_each(|event| cluster.hear(event));
        for _ in 0..BATCH {
            let Ok(command) = commands.try_recv() else { break };
            cluster.obey(command).await?;
        }
    }
}
