//! What people ask of Slurm's nodes. Nodes that need the same of `scontrol` share one call.

use std::collections::BTreeMap;

use super::Slurm;
use super::commands::is_denial;
use super::tools::Failure;
use crate::backend::{Error, NodeCommand, Step};
use crate::model::node::{Node, NodeRole, NodeState, OperationKind};
use crate::model::person::AuditRecord;
use crate::model::{Invalid, NodeKey, hostlist};

/// Keeps a host list well within the length of an argument.
const NODES_PER_CALL: usize = 1000;

/// The arguments of `scontrol`, but for the nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    Resume,
    Drain(String),
    Down(String),
    /// By Slurm's own `RebootProgram`.
    Reboot {
        reason: String,
        resumes: bool,
    },
}

impl Slurm {
    pub(super) async fn obey_for_nodes(
        &self,
        orders: Vec<(NodeKey, AuditRecord)>,
        command: NodeCommand,
    ) -> Vec<Result<(), Error>> {
        let (mut verdicts, mut calls) = (vec![Ok(()); orders.len()], BTreeMap::<_, Vec<_>>::new());
        let mut nodes = self.nodes.lock().await;
        for (index, (key, _)) in orders.iter().enumerate() {
            nodes.adopt(*key).await;
            match nodes.find(*key).and_then(|node| Ok((wish(node, &command)?, node.name.clone()))) {
                Ok((Some(wish), name)) => calls.entry(wish).or_default().push((index, name)),
                Ok((None, _)) => {}
                Err(refusal) => verdicts[index] = Err(refusal),
            }
        }
        drop(nodes);
        for (wish, nodes) in &calls {
            for some in nodes.chunks(NODES_PER_CALL) {
                let verdict = self.scontrol(wish, &hostlist::fold(some.iter().map(|(_, name)| name.as_str()))).await;
                for (index, name) in some {
                    verdicts[*index] = match &verdict {
                        // Slurm does not say which node it objects to.
                        Err(Failure::Refused(words)) if some.len() > 1 && !is_denial(words) => {
                            self.scontrol(wish, name).await
                        }
                        verdict => verdict.clone(),
                    }
                    .map_err(|failure| self.explained(failure));
                }
            }
        }
        let accepted = orders.into_iter().zip(&mut verdicts).filter(|(_, verdict)| verdict.is_ok());
        let (accepted, mut places): (Vec<_>, Vec<_>) = accepted.unzip();
        if let Err(error) = self.nodes.lock().await.record(accepted, &command).await {
            let error = super::unrecorded(error);
            places.iter_mut().for_each(|verdict| **verdict = Err(error.clone()));
        }
        if !calls.is_empty() || matches!(command, NodeCommand::Approve) {
            _ = self.look_at_nodes().await;
        }
        verdicts
    }

    async fn scontrol(&self, wish: &Wish, nodes: &str) -> Result<(), Failure> {
        let because = |reason: &str| format!("Reason=\"{reason}\"");
        let update = |state: &str| vec!["update".into(), format!("NodeName={nodes}"), format!("State={state}")];
        let drain = |reason| [update("DRAIN"), vec![because(reason)]].concat();
        let calls = match wish {
            Wish::Resume => vec![update("RESUME")],
            Wish::Drain(reason) => vec![drain(reason)],
            // With `ReturnToService=2`, a node that is only down is back as soon as its slurmd is heard.
            Wish::Down(reason) => vec![drain(reason), [update("DOWN"), vec![because(reason)]].concat()],
            Wish::Reboot { reason, resumes } => {
                let how = if *resumes { &["reboot", "ASAP", "nextstate=RESUME"][..] } else { &["reboot"] };
                vec![
                    how.iter().map(|word| word.to_string()).chain([format!("reason={reason}"), nodes.into()]).collect(),
                ]
            }
        };
        for args in calls {
            self.tools.query("scontrol", args).await?;
        }
        Ok(())
    }

    fn explained(&self, failure: Failure) -> Error {
        let account = &self.tools.config.account;
        match failure {
            Failure::Refused(words) if is_denial(&words) => Error::Conflict(format!(
                "Slurm does not let the account {account} change nodes; that takes its AdminLevel Admin. It said: {words}"
            )),
            failure => failure.into(),
        }
    }
}

/// What Slurm must be told, if the command can be obeyed at all.
fn wish(node: &Node, command: &NodeCommand) -> Result<Option<Wish>, Error> {
    let conflict = |what: &str| Err(Error::Conflict(format!("{} {what}", node.name)));
    let is_slurms = node.roles.contains(&NodeRole::Compute);
    let or = |reason: &str, otherwise: &str| String::from(if reason.is_empty() { otherwise } else { reason });
    match command {
        NodeCommand::Change(change) if change.is_of_roles_or_groups() => {
            return conflict("has the roles and partitions that Slurm gives it.");
        }
        NodeCommand::Remove if !node.has_agent() => return conflict("is Slurm's node. Change that in slurm.conf."),
        NodeCommand::Offline { reason } | NodeCommand::ForceOffline { reason } if is_slurms && reason.is_empty() => {
            return Err(Invalid::new("reason", "Slurm drains a node only with a reason.").into());
        }
        NodeCommand::Reboot { reason, .. }
            if is_slurms
                && !node.facts.can_reboot
                && node.operation.is_none()
                && node.state != NodeState::Unapproved =>
        {
            let reason = or(reason, &or(&node.reason, "Reboot"));
            return Ok(Some(Wish::Reboot { reason, resumes: node.state == NodeState::Online }));
        }
        _ => {}
    }
    let mut after = node.clone();
    command.apply(&mut after, true)?;
    let work =
        after.operation.as_ref().map(|it| if it.kind == OperationKind::Reboot { "Reboot" } else { "Provisioning" });
    Ok(match command {
        _ if !is_slurms || command.removes() => None,
        NodeCommand::Change(_) | NodeCommand::Advance { step: Step::Begin, .. } => None,
        NodeCommand::Approve if node.state != NodeState::Unapproved || work.is_none() => None,
        NodeCommand::Online if work.is_some() => None,
        NodeCommand::ForceOffline { reason } => Some(Wish::Down(reason.clone())),
        _ if after.state == NodeState::Online => {
            (node.state != NodeState::Online || !node.reason.is_empty()).then_some(Wish::Resume)
        }
        NodeCommand::Advance { step: Step::Succeed, .. } if node.reason == "Provisioning" => {
            Some(Wish::Drain("Provisioned".into()))
        }
        _ => Some(Wish::Drain(or(&after.reason, work.unwrap_or("Offline")))),
    })
}
