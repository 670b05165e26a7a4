//! Operating nodes, one at a time or many at once.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::NodeFilter;
use crate::backend::NodeCommand;
use crate::model::hostlist::{self, HostList};
use crate::model::node::{Health, Node, NodeChange, NodeState};
use crate::model::{Invalid, check_label, words};
use crate::service::permit::Permit;
use crate::service::{Action, Caller, Error, Result, Service};

words! {
    NodeAction {
        /// Leaves the node offline, after provisioning it if it joined with a template.
        Approve = "approve",
        /// Removes a node that is not approved.
        Reject = "reject",
        Online = "online",
        /// What runs goes on, and the node is draining until that has ended.
        Offline = "offline",
        /// What runs is killed, and queued again if it is rerunnable.
        ForceOffline = "force_offline",
        /// Drains it first. If it was online, it is again afterwards.
        Reboot = "reboot",
        /// Drains it first, and approves it if need be.
        Provision = "provision",
        Change = "change",
        /// Its certificate stops working, and its work is given up.
        Remove = "remove",
    }
}

impl NodeAction {
    pub fn needs(self) -> Action {
        match self {
            Self::Approve => Action::ApproveNode,
            Self::Online => Action::BringOnline,
            Self::Offline | Self::ForceOffline => Action::TakeOffline,
            Self::Reboot => Action::RebootNode,
            Self::Provision => Action::ProvisionNode,
            Self::Change => Action::ChangeNode,
            Self::Reject | Self::Remove => Action::RemoveNode,
        }
    }
}

#[derive(Clone, Debug)]
pub struct NodeOrder {
    pub action: NodeAction,
    pub reason: String,
    pub template: String,
    pub online: Option<bool>,
    pub change: NodeChange,
}

impl NodeOrder {
    pub fn new(action: NodeAction) -> Self {
        Self { action, reason: String::new(), template: String::new(), online: None, change: NodeChange::default() }
    }
}

/// The nodes that meet all that is stated.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeSelection {
    /// Needed if nothing else is stated, so that no slip means every node.
    pub all: bool,
    /// A host list, such as `cn[01-32],gpu*`.
    pub nodes: Option<String>,
    /// A host list of nodes to leave out.
    pub exclude: Option<String>,
    /// Part of the name.
    pub q: Option<String>,
    pub group: Option<String>,
    pub template: Option<String>,
    pub state: Option<NodeState>,
    pub health: Option<Health>,
}

impl NodeSelection {
    pub fn is_stated(&self) -> bool {
        let has_text =
            [&self.nodes, &self.q, &self.group, &self.template].into_iter().flatten().any(|it| !it.trim().is_empty());
        self.all || has_text || self.state.is_some() || self.health.is_some()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeOutcome {
    pub name: String,
    /// Afterwards. Null if there is no such node, or none any more.
    pub state: Option<NodeState>,
    /// Why nothing was done to it.
    pub refusal: Option<String>,
}

impl Service {
    pub async fn bring_online(&self, caller: &Caller, cluster: &str, name: &str) -> Result<Node> {
        self.command_node(caller, cluster, name, NodeOrder::new(NodeAction::Online)).await
    }

    /// Gives the node as it is afterwards, or as it last was.
    pub async fn command_node(&self, caller: &Caller, cluster: &str, name: &str, order: NodeOrder) -> Result<Node> {
        let permit = caller.permit(order.action.needs())?;
        let (command, node) = (self.command_for(caller, order).await?, self.find_node(cluster, name).await?);
        let audit = record(&permit, &node, &command);
        self.cluster(cluster)?.backend.command_node(node.key, command, audit).await?;
        Ok(self.store.node_by_key(node.key).await?.unwrap_or(node))
    }

    /// A refusal of one does not spare the others.
    pub async fn command_nodes(
        &self,
        caller: &Caller,
        cluster: &str,
        select: &NodeSelection,
        order: NodeOrder,
    ) -> Result<Vec<NodeOutcome>> {
        let (permit, cluster) = (caller.permit(order.action.needs())?, self.cluster(cluster)?);
        let command = self.command_for(caller, order).await?;
        let (nodes, unknown) = self.select_nodes(&cluster.name, select).await?;
        let orders = nodes.iter().map(|node| (node.key, record(&permit, node, &command))).collect();
        let verdicts = cluster.backend.command_nodes(orders, command).await;
        let states: HashMap<_, _> = self.store.node_states(&cluster.name).await?.into_iter().collect();
        let outcomes = nodes.into_iter().zip(verdicts).map(|(node, verdict)| NodeOutcome {
            state: states.get(&node.key).copied(),
            refusal: verdict.err().map(|refusal| refusal.to_string()),
            name: node.name,
        });
        let unknown = unknown.into_iter().map(|name| {
            let refusal = Some(format!("{name} is no node of {}.", cluster.name));
            NodeOutcome { name, state: None, refusal }
        });
        Ok(outcomes.chain(unknown).collect())
    }

    pub async fn host_list(&self, caller: &Caller, cluster: &str, select: &NodeSelection) -> Result<String> {
        caller.permit(Action::RunOnNodes)?;
        let (nodes, unknown) = self.select_nodes(&self.cluster(cluster)?.name, select).await?;
        Ok(hostlist::fold(nodes.iter().map(|node| &node.name).chain(&unknown).map(String::as_str)))
    }

    /// In the order of their names, and the names in its host list that no node has.
    pub(in crate::service) async fn select_nodes(
        &self,
        cluster: &str,
        select: &NodeSelection,
    ) -> Result<(Vec<Node>, Vec<String>)> {
        let NodeSelection { nodes, exclude, q, group, template, state, health, .. } = select.clone();
        let stated = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let [nodes, exclude, q, group, template] = [nodes, exclude, q, group, template].map(stated);
        if !select.is_stated() {
            return Err(Invalid::new("nodes", "Say which nodes: by a host list, by a group, or all.").into());
        }
        let read = |field, list: &Option<String>| HostList::parse(field, list.as_deref().unwrap_or_default());
        let (mut unknown, left_out) = (read("nodes", &nodes)?.names, read("exclude", &exclude)?);
        let named = NodeFilter { nodes: nodes.clone(), ..NodeFilter::default() };
        if !unknown.is_empty() {
            let known = self.store.matching_nodes(cluster, &named).await?;
            let mut seen: HashSet<_> =
                known.iter().map(|node| &node.name).chain(&left_out.names).map(|it| it.to_lowercase()).collect();
            unknown.retain(|name| seen.insert(name.to_lowercase()));
        }
        let filter = NodeFilter { exclude, q, group, template, state, health, ..named };
        let found = self.store.matching_nodes(cluster, &filter).await?;
        match &unknown[..] {
            [] if found.is_empty() => Err(Error::NotFound(format!("No node of {cluster} matches."))),
            _ => Ok((found, unknown)),
        }
    }

    async fn command_for(&self, caller: &Caller, order: NodeOrder) -> Result<NodeCommand> {
        let (reason, by) = (order.reason.trim().to_owned(), caller.person.name.clone());
        check_label("reason", &reason)?;
        Ok(match order.action {
            NodeAction::Approve => NodeCommand::Approve,
            NodeAction::Reject => NodeCommand::Reject,
            NodeAction::Online => NodeCommand::Online,
            NodeAction::Offline => NodeCommand::Offline { reason },
            NodeAction::ForceOffline => NodeCommand::ForceOffline { reason },
            NodeAction::Reboot => NodeCommand::Reboot { reason, by },
            NodeAction::Provision if order.template.is_empty() => {
                return Err(Invalid::new("template", "Name a node template.").into());
            }
            NodeAction::Provision => {
                let template = Box::new(self.find_template(&order.template).await?);
                NodeCommand::Provision { template, online: order.online, by }
            }
            NodeAction::Change => NodeCommand::Change(order.change.checked()?),
            NodeAction::Remove => NodeCommand::Remove,
        })
    }
}

/// A sentence about a node without its name, so that those about several can be folded.
pub fn anonymous(sentence: &str, name: &str) -> String {
    let sentence = sentence
        .strip_prefix(name)
        .filter(|rest| rest.starts_with(' '))
        .map_or(sentence.into(), |rest| format!("It{rest}"));
    [" ", ":", ".", ","]
        .iter()
        .fold(sentence, |text, next| text.replace(&format!(" on {name}{next}"), &format!(" on the node{next}")))
}

pub(super) fn record(permit: &Permit, node: &Node, command: &NodeCommand) -> crate::model::person::AuditRecord {
    permit.audit(format!("Node {} of {}: {command}", node.name, node.cluster))
}
