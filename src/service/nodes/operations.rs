//! Seeing provisioning and reboots through. All that is known of one is on its node, so a new head carries on.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::script::template_script;
use crate::backend::{self, NodeCommand, Step};
use crate::link::script::Script;
use crate::link::streams::Purpose;
use crate::link::worker::Fault;
use crate::link::{Lane, frame};
use crate::model::node::{Node, NodeOperation, NodeState, OperationKind};
use crate::model::node_template::NodeTemplate;
use crate::model::person::{AuditRecord, Door};
use crate::model::{NodeKey, label};
use crate::service::{Action, Error, Result, Service, Topic, locked};

/// Others wait their turn.
const AT_ONCE: usize = 256;
const MAX_LOG_BYTES: usize = 256 << 10;
const LOG_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// For the agent's word on its reboot command.
const ANSWER_PATIENCE: Duration = Duration::from_secs(30);
const REBOOT_PATIENCE: SignedDuration = SignedDuration::from_mins(30);

/// What the head is doing for one node.
struct Task {
    asked_at: Timestamp,
    called_off: CancellationToken,
    handle: JoinHandle<()>,
}

pub async fn watch(service: Arc<Service>) {
    let (mut tasks, mut commits) = (HashMap::<NodeKey, Task>::new(), service.subscribe());
    loop {
        // Before the nodes are read, so that what these tasks committed is seen.
        tasks.retain(|_, task| !task.handle.is_finished());
        let began = Instant::now();
        match service.store.nodes_in_operation().await {
            Ok(nodes) => attend(&service, nodes, &mut tasks),
            Err(error) => tracing::warn!("cannot look for nodes to provision or reboot: {error:#}"),
        }
        sleep(SHORTEST_PAUSE.max(began.elapsed() * 10).min(LONGEST_PAUSE)).await;
        if tasks.values().all(|task| !task.handle.is_finished()) {
            let change = async { while commits.recv().await.is_ok_and(|topic| topic != Topic::Nodes) {} };
            _ = timeout(if tasks.is_empty() { LONGEST_PAUSE } else { LOG_PERIOD }, change).await;
        }
        commits = commits.resubscribe();
    }
}

fn attend(service: &Arc<Service>, nodes: Vec<Node>, tasks: &mut HashMap<NodeKey, Task>) {
    let asked: HashMap<_, _> = nodes.iter().filter_map(|it| Some((it.key, it.operation.as_ref()?.asked_at))).collect();
    for (_, task) in tasks.iter().filter(|(key, task)| asked.get(key) != Some(&task.asked_at)) {
        task.called_off.cancel();
    }
    for node in nodes {
        let Some(operation) = node.operation.clone().filter(|_| !tasks.contains_key(&node.key)) else { continue };
        let has_rebooted = node.facts.boot_id != operation.boot_id;
        let is_awaited = operation.kind == OperationKind::Reboot && operation.began_at.is_some() && !has_rebooted;
        let is_due = match node.state {
            NodeState::Unapproved | NodeState::Draining => false,
            NodeState::Online => true,
            _ if is_awaited => operation.began_at.is_some_and(|at| at + REBOOT_PATIENCE < Timestamp::now()),
            _ => service.is_connected(&node),
        };
        if is_due && tasks.len() < AT_ONCE {
            let (key, asked_at, called_off) = (node.key, operation.asked_at, CancellationToken::new());
            let work = Work { service: service.clone(), node, operation, called_off: called_off.clone() };
            tasks.insert(key, Task { asked_at, called_off, handle: tokio::spawn(work.run()) });
        }
    }
}

struct Work {
    service: Arc<Service>,
    node: Node,
    operation: NodeOperation,
    called_off: CancellationToken,
}

impl Work {
    async fn run(self) {
        let verdict = match self.operation.kind {
            _ if self.node.state == NodeState::Online => self.advance(Step::Drain).await.map(|()| None),
            OperationKind::Provision => self.provision().await.map(Some),
            OperationKind::Reboot => self.reboot().await,
        };
        let step = match verdict {
            Ok(None) => return,
            Ok(Some(step)) => step,
            // It is taken up again when the agent or the database is back.
            Err(Error::Unavailable(_)) => return sleep(RETRY_PAUSE).await,
            Err(Error::Internal(cause)) => {
                tracing::error!("work on the node {} is held up: {cause:#}", self.node.name);
                return sleep(LONGEST_PAUSE).await;
            }
            Err(refusal) => Step::Fail(refusal.to_string()),
        };
        let step = if let Step::Fail(why) = step { Step::Fail(label(&why)) } else { step };
        // So that the script need not run again only because Slurm was away at its end.
        while !self.called_off.is_cancelled() && self.advance(step.clone()).await.is_err() {
            self.called_off.run_until_cancelled(sleep(LONGEST_PAUSE)).await;
        }
    }

    async fn advance(&self, step: Step) -> Result<(), Error> {
        let Self { service, node, operation, .. } = self;
        let (action, work) = match operation.kind {
            OperationKind::Provision => (Action::ProvisionNode, "provisioning"),
            OperationKind::Reboot => (Action::RebootNode, "reboot"),
        };
        let command = NodeCommand::Advance { asked_at: operation.asked_at, step };
        let audit = AuditRecord {
            at: Timestamp::now(),
            actor: operation.by.clone(),
            door: Door::Head,
            origin: crate::config::host_name(),
            action: action.to_string(),
            message: format!("Node {} of {}: {work} {command}", node.name, node.cluster),
        };
        let backend: &dyn backend::Backend = &*service.cluster(&node.cluster)?.backend;
        Ok(backend.command_node(node.key, command, audit).await?)
    }

    async fn provision(&self) -> Result<Step> {
        self.advance(Step::Begin).await?;
        let mut write = self.service.store.write().await?;
        write.clear_provisioning_log(self.node.key).await?;
        write.commit().await?;
        let verdict = self.run_template().await;
        let (last, step) = match &verdict {
            Ok(Step::Fail(why)) => (format!("Failed. {why}"), verdict),
            Ok(_) => ("Done.".into(), verdict),
            Err(error @ Error::Unavailable(_)) => (format!("{error} This begins again when it is back."), verdict),
            Err(error) => (format!("Failed. {error}"), Ok(Step::Fail(format!("Provisioning failed. {error}")))),
        };
        self.note(&last).await?;
        step
    }

    async fn run_template(&self) -> Result<Step> {
        let Self { service, node, operation, .. } = self;
        let template = service.find_template(&node.template).await?;
        self.note(&format!("Applying the template {}, for {}.", template.name, operation.by)).await?;
        if !template.provisioning_script.is_empty() {
            let account = template.account_on(node);
            self.note(&format!("Running its provisioning script as {account}.")).await?;
            let script = template_script(node, &template.provisioning_script, template.provisioning_time_limit_seconds);
            let script = Script { is_exclusive: true, max_output_bytes: MAX_LOG_BYTES, ..script };
            let printed = Mutex::new(Vec::new());
            let print = |bytes: &[u8]| locked(&printed).extend_from_slice(bytes);
            let mut running = std::pin::pin!(service.stream_script(node, account, &script, &self.called_off, print));
            let end = loop {
                let end = timeout(LOG_PERIOD, &mut running).await.ok();
                let text = whole_lines(&mut locked(&printed), end.is_some());
                self.log(&text).await?;
                if let Some(end) = end {
                    break end?;
                }
            };
            if !end.is_success() {
                return Ok(Step::Fail(format!("Its provisioning script {end}.")));
            }
        }
        self.check(&template).await
    }

    async fn check(&self, template: &NodeTemplate) -> Result<Step> {
        let Some(run) = self.service.check_health(&self.node, template).await? else { return Ok(Step::Succeed) };
        if self.operation.kind == OperationKind::Provision {
            self.note(&format!("Its health check {}.", run.end)).await?;
            self.log(&whole_lines(&mut run.output.clone().into_bytes(), true)).await?;
        }
        let said = run.output.lines().rfind(|line| !line.trim().is_empty()).map(|line| format!(": {line}"));
        Ok(match run.end.is_success() {
            true => Step::Succeed,
            false => Step::Fail(format!("Its health check {}{}", run.end, said.unwrap_or(".".into()))),
        })
    }

    /// None while the machine is on its way.
    async fn reboot(&self) -> Result<Option<Step>> {
        let Self { service, node, operation, .. } = self;
        if node.facts.boot_id != operation.boot_id {
            return match service.store.node_template(&node.template).await? {
                Some(template) => self.check(&template).await.map(Some),
                None => Ok(Some(Step::Succeed)),
            };
        }
        if operation.began_at.is_some() {
            let minutes = REBOOT_PATIENCE.as_mins();
            return Ok(Some(Step::Fail(format!("It was not back from its reboot after {minutes} minutes."))));
        }
        // Committed first, so that no machine is rebooted twice.
        self.advance(Step::Begin).await?;
        let Ok(mut stream) = service.hub.open(node.key, Lane::Control, &Purpose::Reboot).await else {
            return Ok(Some(Step::Fail("Its agent went away just as it was to reboot.".into())));
        };
        // A machine that is going down may not answer any more.
        match timeout(ANSWER_PATIENCE, frame::read::<Result<(), Fault>>(&mut stream, frame::SMALL_BYTES)).await {
            Ok(Ok(Err(fault))) => Ok(Some(Step::Fail(fault.message))),
            _ => Ok(None),
        }
    }

    async fn note(&self, line: &str) -> Result<()> {
        self.log(&format!("== {:.0} {line}\n", Timestamp::now())).await
    }

    async fn log(&self, text: &str) -> Result<()> {
        if !text.is_empty() {
            let mut write = self.service.store.write().await?;
            write.extend_provisioning_log(self.node.key, text).await?;
            write.commit().await?;
        }
        Ok(())
    }
}

/// Takes them out of `bytes`, so that no character is cut in two.
fn whole_lines(bytes: &mut Vec<u8>, is_last: bool) -> String {
    if is_last && bytes.last().is_some_and(|last| *last != b'\n') {
        bytes.push(b'\n');
    }
    let length = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    String::from_utf8_lossy(bytes.drain(..length).as_slice()).into()
}
