//! Running a script on a node. The permit and the audit record are for whoever calls these.

use std::io;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::link::script::{Script, ScriptEnd, ScriptEvent, TAIL_BYTES};
use crate::link::streams::Purpose;
use crate::link::worker::{Fault, Request};
use crate::link::{Lane, frame};
use crate::model::node::{Node, NodeState};
use crate::model::node_template::NodeTemplate;
use crate::service::workers::no_answer;
use crate::service::{Error, Result, Service};

/// Beyond a script's time limit: for the account's look-up, its login files and the way back.
const MARGIN: Duration = Duration::from_secs(150);
/// For a node to confirm that it has stopped a script.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct ScriptRun {
    pub end: ScriptEnd,
    /// Standard output and error together.
    pub output: String,
}

impl Service {
    /// An error means that the agent is away or refuses the account, not that the script failed.
    pub(in crate::service) async fn run_script(
        &self,
        node: &Node,
        account: &str,
        script: &Script,
    ) -> Result<ScriptRun> {
        let (mut output, never) = (Vec::new(), CancellationToken::new());
        let end = self.stream_script(node, account, script, &never, |bytes| output.extend_from_slice(bytes)).await?;
        Ok(ScriptRun { end, output: String::from_utf8_lossy(&output).into() })
    }

    /// None if the template has no health check.
    pub(in crate::service) async fn check_health(
        &self,
        node: &Node,
        template: &NodeTemplate,
    ) -> Result<Option<ScriptRun>> {
        if template.health_check.is_empty() {
            return Ok(None);
        }
        let script = template_script(node, &template.health_check, template.health_check_time_limit_seconds);
        self.run_script(node, template.account_on(node), &script).await.map(Some)
    }

    pub(super) async fn stream_script(
        &self,
        node: &Node,
        account: &str,
        script: &Script,
        stop: &CancellationToken,
        mut print: impl FnMut(&[u8]),
    ) -> Result<ScriptEnd> {
        check_reachable(node)?;
        let broken = |error: io::Error| no_answer(&node.name, error);
        // On the control lane, so that a command for every node does not make each of them dial a second time.
        let opened = self.hub.open(node.key, Lane::Control, &Purpose::Worker { account: account.into() }).await;
        let (mut input, mut output) = tokio::io::split(opened.map_err(broken)?);
        frame::write(&mut output, &Request::Script(script.clone())).await.map_err(broken)?;
        let listen = async {
            if let Err(fault) = frame::read::<Result<(), Fault>>(&mut input, frame::SMALL_BYTES).await? {
                return Ok(Err(fault));
            }
            // Its user can speak for a worker.
            let mut room = script.max_output_bytes + 2 * TAIL_BYTES;
            loop {
                match frame::read(&mut input, frame::SMALL_BYTES).await? {
                    ScriptEvent::Ended(end) => return io::Result::Ok(Ok(end)),
                    ScriptEvent::Output(bytes) => {
                        room = room.checked_sub(bytes.len()).ok_or_else(|| io::Error::other("it said too much"))?;
                        print(&bytes);
                    }
                }
            }
        };
        let stopping = async {
            stop.cancelled().await;
            _ = timeout(STOP_PATIENCE, output.write_u8(0)).await;
            tokio::time::sleep(STOP_PATIENCE).await;
        };
        let patience = script.time_limit * if script.is_exclusive { 2 } else { 1 } + MARGIN;
        tokio::select! {
            heard = timeout(patience, listen) => Ok(heard.map_err(io::Error::from).flatten().map_err(broken)??),
            () = stopping => Err(broken(io::ErrorKind::TimedOut.into())),
        }
    }
}

pub(in crate::service) fn check_reachable(node: &Node) -> Result<()> {
    match node.state {
        _ if !node.has_agent() => Err(Error::Conflict(format!("{} has no agent.", node.name))),
        NodeState::Unapproved => Err(Error::Conflict(format!("{} is not approved.", node.name))),
        _ => Ok(()),
    }
}

pub(super) fn template_script(node: &Node, text: &str, time_limit_seconds: u64) -> Script {
    let env = [
        ("NODEHOUSE_CLUSTER", node.cluster.clone()),
        ("NODEHOUSE_TEMPLATE", node.template.clone()),
        ("NODEHOUSE_GROUPS", node.groups.join(",")),
    ];
    let env = env.into_iter().map(|(name, value)| (name.into(), value)).collect();
    Script { env, ..Script::new(text, Duration::from_secs(time_limit_seconds)) }
}
