//! Looking at nodes, and inviting new ones.

mod checklist;
pub(super) mod clusrun;
mod commands;
mod groups;
mod import;
mod operations;
pub(super) mod script;
mod templates;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::checklist::FirstStep;
pub use self::clusrun::{NewNodeRun, NodeRun, NodeRunResult, NodeRunState};
pub use self::commands::{NodeAction, NodeOrder, NodeOutcome, NodeSelection, anonymous};
pub use self::groups::{NodeGroup, NodeGroupSettings};
pub use self::import::{ExpectedNode, NodeImport, NodeImportOptions, NodeImportRow};
pub(super) use self::operations::watch;
use super::{Action, Caller, Error, JoinFailure, Result, Service};
use crate::link::join::JoinToken;
use crate::link::secret;
use crate::model::node::{Node, NodeRole, NodeState, checked_roles};
use crate::model::{Invalid, Page, Paging};
use crate::store::nodes::Admission;
pub use crate::store::nodes::{NodeFilter, NodeSort, OpenInvitation};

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
    /// Gives them its names, roles and groups, and provisions them once they are approved.
    pub template: String,
}

impl Default for NewInvitation {
    fn default() -> Self {
        Self { expires_in_hours: 24, roles: vec![NodeRole::Compute], approved: false, template: String::new() }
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
        let found = self.store.nodes(self.cluster_name(cluster)?, &self.within_sight(caller, filter)?, paging).await?;
        Ok(found.map(|node| self.redacted(caller, node)))
    }

    pub async fn count_nodes(&self, caller: &Caller, cluster: Option<&str>, filter: &NodeFilter) -> Result<u32> {
        Ok(self.store.count_nodes(self.cluster_name(cluster)?, &self.within_sight(caller, filter)?).await?)
    }

    fn within_sight(&self, caller: &Caller, filter: &NodeFilter) -> Result<NodeFilter> {
        caller.permit(Action::ViewCluster)?;
        let hidden = self.clusters.iter().filter(|cluster| cluster.privacy_from(caller).nodes);
        Ok(NodeFilter { hidden_clusters: hidden.map(|cluster| cluster.name.clone()).collect(), ..filter.clone() })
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
        // The rest is what a script of the site printed.
        if node.reason.starts_with(super::diagnostics::AUTOMATIC) && !caller.may(Action::ViewAlerts) {
            node.reason.truncate(node.reason.find(':').unwrap_or(node.reason.len()));
        }
        node
    }

    /// Whether its agent is on the line at this moment. Its health says so only after a while.
    pub fn is_connected(&self, node: &Node) -> bool {
        self.hub.is_connected(node.key)
    }

    pub async fn invite_nodes(&self, caller: &Caller, cluster: &str, new: NewInvitation) -> Result<Invitation> {
        let permit = caller.permit(Action::InviteNode)?;
        if !(1..=MAX_INVITATION_HOURS).contains(&new.expires_in_hours) {
            return Err(Invalid::new("expires_in_hours", "A join token lasts from an hour to a year.").into());
        }
        let (template, roles) = match new.template.as_str() {
            "" => (String::new(), checked_roles(new.roles)?),
            name => self.find_template(name).await.map(|template| (template.name, template.roles))?,
        };
        let admission = Admission {
            cluster: self.cluster(cluster)?.name.clone(),
            state: if new.approved { NodeState::Online } else { NodeState::Unapproved },
            roles,
            template,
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

    pub(super) async fn find_node(&self, cluster: &str, name: &str) -> Result<Node> {
        let cluster = &self.cluster(cluster)?.name;
        self.store
            .node(cluster, name)
            .await?
            .ok_or_else(|| Error::NotFound(format!("Cluster {cluster} has no node {name:?}.")))
    }
}
