//! Inviting, approving and operating nodes.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Error, JoinFailure, Result, Service};
use crate::backend::NodeCommand;
use crate::link::join::JoinToken;
use crate::link::secret;
use crate::model::cluster::Feature;
use crate::model::node::{Node, NodeChange, NodeRole, NodeState};
use crate::model::{Invalid, Page, Paging, check_label, check_name};
use crate::store::nodes::Admission;
pub use crate::store::nodes::{NodeFilter, OpenInvitation};

const MAX_GROUPS_PER_NODE: usize = 64;
const MAX_INVITATION_HOURS: u32 = 366 * 24;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewInvitation {
    /// Any number of nodes can join until then. Defaults to 24.
    pub expires_in_hours: u32,
    /// Defaults to `compute`.
    pub roles: Vec<NodeRole>,
    /// Nodes that join with it come online at once, without an administrator's approval.
    pub approved: bool,
}

impl Default for NewInvitation {
    fn default() -> Self {
        Self { expires_in_hours: 24, roles: vec![NodeRole::Compute], approved: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Invitation {
    pub id: i64,
    /// Shown only this once.
    pub token: String,
    /// What to run on the new node, as root.
    pub command: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

impl Service {
    /// With no cluster, those of all clusters.
    pub async fn nodes(
        &self,
        caller: &Caller,
        cluster: Option<&str>,
        filter: &NodeFilter,
        paging: &Paging,
    ) -> Result<Page<Node>> {
        caller.permit(Action::ViewCluster)?;
        let hidden = self.clusters.iter().filter(|cluster| cluster.privacy_from(caller).nodes);
        let filter =
            NodeFilter { hidden_clusters: hidden.map(|cluster| cluster.name.clone()).collect(), ..filter.clone() };
        Ok(self
            .store
            .nodes(self.cluster_name(cluster)?, &filter, paging)
            .await?
            .map(|node| self.redacted(caller, node)))
    }

    pub async fn node(&self, caller: &Caller, cluster: &str, name: &str) -> Result<Node> {
        caller.permit(Action::ViewCluster)?;
        if self.cluster(cluster)?.privacy_from(caller).nodes {
            return Err(Error::Forbidden("This cluster's scheduler shows its nodes only to operators.".into()));
        }
        Ok(self.redacted(caller, self.find_node(cluster, name).await?))
    }

    /// A Slurm node's groups are its partitions.
    fn redacted(&self, caller: &Caller, mut node: Node) -> Node {
        if self.cluster(&node.cluster).is_ok_and(|cluster| cluster.privacy_from(caller).partitions) {
            node.groups.clear();
        }
        node
    }

    /// Whether its agent is on the line at this moment. Its health says so only after a while.
    pub fn is_connected(&self, node: &Node) -> bool {
        self.hub.is_connected(node.key)
    }

    pub async fn node_groups(&self, caller: &Caller, cluster: Option<&str>) -> Result<Vec<String>> {
        caller.permit(Action::ViewCluster)?;
        let (wanted, mut groups) = (self.cluster_name(cluster)?, BTreeSet::new());
        for cluster in self.clusters.iter().filter(|it| wanted.is_none_or(|wanted| wanted == it.name)) {
            let privacy = cluster.privacy_from(caller);
            if !privacy.nodes && !privacy.partitions {
                groups.extend(self.store.node_groups(Some(&cluster.name)).await?);
            }
        }
        Ok(groups.into_iter().collect())
    }

    pub async fn invite_nodes(&self, caller: &Caller, cluster: &str, new: NewInvitation) -> Result<Invitation> {
        let permit = caller.permit(Action::InviteNode)?;
        if !(1..=MAX_INVITATION_HOURS).contains(&new.expires_in_hours) {
            return Err(Invalid::new("expires_in_hours", "A join token lasts from an hour to a year.").into());
        }
        if new.roles.contains(&NodeRole::Compute) && !self.cluster(cluster)?.has(Feature::ComputeAgents) {
            return Err(
                Invalid::new("roles", "Slurm's compute nodes need no agent. Choose only the role login.").into()
            );
        }
        let admission = Admission {
            cluster: self.cluster(cluster)?.name.clone(),
            state: if new.approved { NodeState::Online } else { NodeState::Unapproved },
            roles: checked_roles(new.roles)?,
            expires_at: Timestamp::now() + SignedDuration::from_hours(new.expires_in_hours.into()),
        };
        let token = JoinToken { authority: self.authority().fingerprint(), secret: secret::generate() };
        let mut write = self.store.write().await?;
        let id = write.add_join_token(&token.secret, &admission).await?;
        let Admission { cluster, state, expires_at, .. } = admission;
        write
            .commit_with(
                permit.audit(format!(
                    "Made token {id}, which joins nodes to {cluster} as {state}, until {expires_at:.0}"
                )),
            )
            .await?;
        let heads: String = self.agent_addresses.iter().map(|address| format!(" --head {address}")).collect();
        Ok(Invitation {
            id,
            command: format!("nodehouse agent{heads} --join {token}"),
            token: token.to_string(),
            expires_at,
        })
    }

    /// The join tokens that still work, newest first. With no cluster, those of all clusters.
    pub async fn invitations(
        &self,
        caller: &Caller,
        cluster: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<OpenInvitation>> {
        caller.permit(Action::InviteNode)?;
        Ok(self.store.open_invitations(self.cluster_name(cluster)?, paging).await?)
    }

    /// Nodes that have joined with it stay.
    pub async fn revoke_invitation(&self, caller: &Caller, cluster: &str, id: i64) -> Result<()> {
        let (permit, cluster) = (caller.permit(Action::InviteNode)?, &self.cluster(cluster)?.name);
        let mut write = self.store.write().await?;
        if !write.remove_join_token(cluster, id).await? {
            return Err(Error::NotFound(format!("Cluster {cluster} has no join token {id}.")));
        }
        Ok(write.commit_with(permit.audit(format!("Revoked join token {id} of {cluster}"))).await?)
    }

    /// Agents that were turned away lately, newest first.
    pub fn join_failures(&self, caller: &Caller) -> Result<Vec<JoinFailure>> {
        caller.permit(Action::InviteNode)?;
        Ok(self.hub.join_failures())
    }

    /// Leaves the node offline.
    pub async fn approve_node(&self, caller: &Caller, cluster: &str, name: &str) -> Result<Node> {
        self.command_node(caller, Action::ApproveNode, cluster, name, NodeCommand::Approve).await?;
        self.find_node(cluster, name).await
    }

    pub async fn bring_online(&self, caller: &Caller, cluster: &str, name: &str) -> Result<Node> {
        self.command_node(caller, Action::BringOnline, cluster, name, NodeCommand::Online).await?;
        self.find_node(cluster, name).await
    }

    /// Running work goes on, and the node is draining until it has ended.
    pub async fn take_offline(&self, caller: &Caller, cluster: &str, name: &str, reason: &str) -> Result<Node> {
        check_label("reason", reason)?;
        let command = NodeCommand::Offline { reason: reason.trim().into() };
        self.command_node(caller, Action::TakeOffline, cluster, name, command).await?;
        self.find_node(cluster, name).await
    }

    pub async fn change_node(&self, caller: &Caller, cluster: &str, name: &str, change: NodeChange) -> Result<Node> {
        let roles = change.roles.map(checked_roles).transpose()?;
        let change = NodeChange { roles, groups: change.groups.map(checked_groups).transpose()? };
        self.command_node(caller, Action::ChangeNode, cluster, name, NodeCommand::Change(change)).await?;
        self.find_node(cluster, name).await
    }

    /// Also rejects a node that asked to join. Its certificate stops working, and its work is given up.
    pub async fn remove_node(&self, caller: &Caller, cluster: &str, name: &str) -> Result<()> {
        self.command_node(caller, Action::RemoveNode, cluster, name, NodeCommand::Remove).await
    }

    async fn command_node(
        &self,
        caller: &Caller,
        action: Action,
        cluster: &str,
        name: &str,
        command: NodeCommand,
    ) -> Result<()> {
        let permit = caller.permit(action)?;
        let node = self.find_node(cluster, name).await?;
        let audit = permit.audit(format!("Node {} of {}: {command}", node.name, node.cluster));
        Ok(self.cluster(cluster)?.backend.command_node(node.key, command, audit).await?)
    }

    pub(super) async fn find_node(&self, cluster: &str, name: &str) -> Result<Node> {
        let cluster = &self.cluster(cluster)?.name;
        self.store
            .node(cluster, name)
            .await?
            .ok_or_else(|| Error::NotFound(format!("Cluster {cluster} has no node {name:?}.")))
    }
}

fn checked_roles(mut roles: Vec<NodeRole>) -> Result<Vec<NodeRole>, Invalid> {
    roles.sort();
    roles.dedup();
    if roles.is_empty() {
        Err(Invalid::new("roles", "A node is a compute node, a login node or both."))
    } else {
        Ok(roles)
    }
}

fn checked_groups(mut groups: Vec<String>) -> Result<Vec<String>, Invalid> {
    groups.iter_mut().for_each(|group| group.make_ascii_lowercase());
    groups.sort();
    groups.dedup();
    if groups.len() > MAX_GROUPS_PER_NODE {
        return Err(Invalid::new("groups", format!("A node is in at most {MAX_GROUPS_PER_NODE} groups.")));
    }
    groups.iter().try_for_each(|group| check_name("groups", group)).map(|()| groups)
}
