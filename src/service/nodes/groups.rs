//! Node groups, and what their nodes cost. On Slurm they are its partitions.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{NodeAction, NodeOrder, NodeSelection};
use crate::model::cluster::Feature;
use crate::model::node::{Node, NodeChange};
use crate::model::{Invalid, check_label, check_name, shorten};
use crate::service::{Action, Caller, Error, Result, Service};
pub use crate::store::node_groups::NodeGroup;

const MAX_GROUPS: usize = 1000;
const MAX_HOURLY_RATE: f64 = 1e9;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeGroupSettings {
    pub description: String,
    /// What an hour of one whole node costs, in the site's currency.
    pub hourly_rate: Option<f64>,
}

impl Service {
    /// With no cluster, those of all clusters.
    pub async fn node_group_details(&self, caller: &Caller, cluster: Option<&str>) -> Result<Vec<NodeGroup>> {
        caller.permit(Action::ViewCluster)?;
        let mut groups = Vec::new();
        for cluster in self.clusters_named(cluster)? {
            let privacy = cluster.privacy_from(caller);
            if !privacy.nodes && !privacy.partitions {
                groups.extend(self.store.node_group_details(&cluster.name).await?);
            }
        }
        Ok(groups)
    }

    /// The names of those that have nodes.
    pub async fn node_groups(&self, caller: &Caller, cluster: Option<&str>) -> Result<Vec<String>> {
        let groups = self.node_group_details(caller, cluster).await?.into_iter().filter(|it| it.nodes > 0);
        Ok(groups.map(|it| it.name).collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    pub async fn hourly_rate(&self, node: &Node) -> Result<Option<f64>> {
        Ok(self.store.hourly_rates(&node.cluster).await?.of(&node.groups))
    }

    /// Makes the group, if there is none of that name.
    pub async fn save_node_group(
        &self,
        caller: &Caller,
        cluster: &str,
        name: &str,
        NodeGroupSettings { description, hourly_rate }: NodeGroupSettings,
    ) -> Result<NodeGroup> {
        let (permit, cluster) = (caller.permit(Action::ManageNodeGroups)?, self.cluster(cluster)?);
        check_name("name", name)?;
        check_label("description", &description)?;
        if hourly_rate.is_some_and(|rate| !(0.0..=MAX_HOURLY_RATE).contains(&rate)) {
            return Err(Invalid::new("hourly_rate", "An hourly rate is from 0 to 1,000,000,000.").into());
        }
        let mut write = self.store.write().await?;
        let all = self.store.node_group_details(&cluster.name).await?;
        let group = match all.iter().find(|it| it.name.eq_ignore_ascii_case(name)) {
            Some(known) => known.clone(),
            None if !cluster.has(Feature::ComputeAgents) => {
                return Err(
                    Invalid::new("name", format!("{} has no partition {name} with nodes.", cluster.name)).into()
                );
            }
            None if all.len() >= MAX_GROUPS => {
                return Err(Error::Conflict(format!("A cluster has at most {MAX_GROUPS} node groups.")));
            }
            None => NodeGroup { cluster: cluster.name.clone(), name: name.to_ascii_lowercase(), ..Default::default() },
        };
        let group = NodeGroup { description, hourly_rate, ..group };
        write.save_node_group(&group).await?;
        let rate = hourly_rate.map_or("no rate".into(), |rate| format!("{rate} an hour"));
        write
            .commit_with(permit.audit(format!("Saved the node group {} of {}: {rate}", group.name, group.cluster)))
            .await?;
        Ok(group)
    }

    /// Its nodes leave it. A partition of Slurm's only loses its description and its rate.
    pub async fn remove_node_group(&self, caller: &Caller, cluster: &str, name: &str) -> Result<()> {
        let (permit, cluster) = (caller.permit(Action::ManageNodeGroups)?, self.cluster(cluster)?);
        let all = self.store.node_group_details(&cluster.name).await?;
        let Some(group) = all.into_iter().find(|it| it.name.eq_ignore_ascii_case(name)) else {
            return Err(Error::NotFound(format!(
                "Cluster {} has no node group {:?}.",
                cluster.name,
                shorten(name, 70)
            )));
        };
        if group.nodes > 0 && cluster.has(Feature::ComputeAgents) {
            let select = NodeSelection { group: Some(group.name.clone()), ..Default::default() };
            let change = NodeChange { remove_groups: vec![group.name.clone()], ..Default::default() };
            let order = NodeOrder { change, ..NodeOrder::new(NodeAction::Change) };
            let outcomes = self.command_nodes(caller, &cluster.name, &select, order).await?;
            if let Some(refusal) = outcomes.into_iter().find_map(|it| it.refusal) {
                return Err(Error::Conflict(refusal));
            }
        }
        let mut write = self.store.write().await?;
        write.remove_node_group(&cluster.name, name).await?;
        Ok(write
            .commit_with(permit.audit(format!("Deleted the node group {} of {}", group.name, group.cluster)))
            .await?)
    }
}
