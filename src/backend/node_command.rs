//! What can be asked of a node, and what that makes of its record. The rules are the same for every scheduler.

use std::fmt;

use jiff::Timestamp;

use super::Error;
use crate::model::node::{Node, NodeChange, NodeOperation, NodeState, OperationKind};
use crate::model::node_template::NodeTemplate;

#[derive(Clone)]
pub enum NodeCommand {
    Approve,
    Online,
    Offline {
        reason: String,
    },
    /// Its work is given up at once.
    ForceOffline {
        reason: String,
    },
    Change(NodeChange),
    /// It approves the node too. With no wish, the node comes online afterwards if it is now.
    Provision {
        template: Box<NodeTemplate>,
        online: Option<bool>,
        by: String,
    },
    Reboot {
        reason: String,
        by: String,
    },
    /// Takes on the operation that was asked for at this time, unless it has been called off.
    Advance {
        asked_at: Timestamp,
        step: Step,
    },
    /// Like `Remove`, but only for a node that is not approved.
    Reject,
    /// Like `Remove`, but only for a node that is out of service and has no work.
    Retire,
    Remove,
}

#[derive(Clone)]
pub enum Step {
    /// Slurm knows nothing of operations, and may have put the node in service.
    Drain,
    Begin,
    Succeed,
    Fail(String),
}

impl NodeCommand {
    pub fn removes(&self) -> bool {
        matches!(self, Self::Reject | Self::Retire | Self::Remove)
    }

    /// Leaves the node as it was if it refuses. Removing it, and ending its work, are for the backend.
    pub fn apply(&self, node: &mut Node, is_busy: bool) -> Result<(), Error> {
        let conflict = |what: &str| Err(Error::Conflict(format!("{} {what}", node.name)));
        let closed = if is_busy { NodeState::Draining } else { NodeState::Offline };
        let (kind, is_approved) = (node.operation.as_ref().map(|it| it.kind), node.state != NodeState::Unapproved);
        // An operation that replaces another also inherits its end.
        let resumes = node.operation.as_ref().map_or(node.state == NodeState::Online, |it| it.then_online);
        match self {
            Self::Reject if is_approved => return conflict("is approved, so it can only be removed."),
            Self::Retire if is_busy || node.state.is_serving() => return conflict("is in service again."),
            Self::Reject | Self::Retire | Self::Remove => {}
            Self::Approve if is_approved => {}
            Self::Approve => node.state = if kind.is_some() { closed } else { NodeState::Offline },
            Self::Change(change) => change.apply(node)?,
            Self::Provision { .. } if !node.has_agent() => {
                return conflict("has no agent to run a template's scripts.");
            }
            Self::Provision { .. } if kind == Some(OperationKind::Reboot) => {
                return conflict("is being rebooted. Wait for that, or call it off by bringing the node online.");
            }
            Self::Provision { template, online, by } => {
                let change = NodeChange { add_groups: template.groups.clone(), ..NodeChange::default() };
                change.apply(node)?;
                (node.template, node.roles) = (template.name.clone(), template.roles.clone());
                node.operation = Some(NodeOperation::new(OperationKind::Provision, by, online.unwrap_or(resumes)));
                (node.state, node.reason) = (closed, String::new());
            }
            _ if !is_approved => return conflict("is not approved. An administrator must do that first."),
            Self::Online => match node.operation.as_mut().filter(|it| it.kind == OperationKind::Provision) {
                Some(provisioning) => provisioning.then_online = true,
                None => (node.state, node.reason, node.operation) = (NodeState::Online, String::new(), None),
            },
            Self::Offline { reason } | Self::ForceOffline { reason } => {
                node.operation.take_if(|it| it.kind == OperationKind::Provision);
                node.operation.iter_mut().for_each(|reboot| reboot.then_online = false);
                (node.state, node.reason) = (closed, reason.clone());
            }
            Self::Reboot { .. } if kind == Some(OperationKind::Reboot) => {}
            Self::Reboot { .. } if kind.is_some() => return conflict("is being provisioned. Reboot it afterwards."),
            Self::Reboot { .. } if !node.facts.can_reboot => {
                return conflict("cannot be rebooted from here: its agent's settings name no reboot_command.");
            }
            Self::Reboot { reason, by } => {
                let boot_id = node.facts.boot_id.clone();
                node.operation =
                    Some(NodeOperation { boot_id, ..NodeOperation::new(OperationKind::Reboot, by, resumes) });
                node.state = closed;
                if !reason.is_empty() {
                    node.reason.clone_from(reason);
                }
            }
            Self::Advance { asked_at, step } => {
                let Some(operation) = node.operation.as_mut().filter(|it| it.asked_at == *asked_at) else {
                    return conflict("has been given other orders since.");
                };
                match step {
                    Step::Drain => node.state = closed,
                    Step::Begin => operation.began_at = Some(Timestamp::now()),
                    Step::Succeed if resumes => {
                        (node.state, node.reason, node.operation) = (NodeState::Online, String::new(), None);
                    }
                    Step::Succeed => (node.state, node.operation) = (closed, None),
                    Step::Fail(why) => (node.state, node.reason, node.operation) = (closed, why.clone(), None),
                }
            }
        }
        node.state = node.shown_state(node.state);
        Ok(())
    }
}

impl fmt::Display for NodeCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (deed, reason) = match self {
            Self::Approve => ("approved", ""),
            Self::Online => ("brought online", ""),
            Self::Offline { reason } => ("taken offline", reason.as_str()),
            Self::ForceOffline { reason } => ("forced offline", reason.as_str()),
            Self::Change(change) => return write!(f, "changed: {change}"),
            Self::Provision { template, .. } => return write!(f, "given the template {}", template.name),
            Self::Reboot { reason, .. } => ("to be rebooted when drained", reason.as_str()),
            Self::Advance { step: Step::Drain, .. } => ("drained", ""),
            Self::Advance { step: Step::Begin, .. } => ("began", ""),
            Self::Advance { step: Step::Succeed, .. } => ("succeeded", ""),
            Self::Advance { step: Step::Fail(why), .. } => ("failed", why.as_str()),
            Self::Reject => ("rejected", ""),
            Self::Retire | Self::Remove => ("removed", ""),
        };
        if reason.is_empty() { f.write_str(deed) } else { write!(f, "{deed} ({reason})") }
    }
}
