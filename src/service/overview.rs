//! The figures at the top of the dashboard.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Result, Service};
use crate::model::job::JobState;
use crate::model::node::{Health, NodeState, is_mass_silence};
pub use crate::store::nodes::NodeTally;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// Of the compute nodes that are online or draining, and not lost.
    pub cores: u64,
    pub cores_in_use: u64,
    pub memory_mb: u64,
    pub memory_in_use_mb: u64,
    pub running_jobs: u64,
    pub queued_jobs: u64,
    pub nodes: Vec<NodeTally>,
    /// Clusters in which most nodes fell silent together. Their work is not requeued until most are back.
    pub silent_clusters: Vec<String>,
}

impl Service {
    /// With no cluster, of all clusters together.
    pub async fn overview(&self, caller: &Caller, cluster: Option<&str>) -> Result<Overview> {
        caller.permit(Action::ViewCluster)?;
        let cluster = self.cluster_name(cluster)?;
        let nodes = self.store.node_tallies(cluster).await?;
        let serving = nodes
            .iter()
            .filter(|it| matches!(it.state, NodeState::Online | NodeState::Draining) && it.health != Health::Lost);
        let (cores, memory_mb) = serving.fold((0, 0), |(cores, memory), it| (cores + it.cores, memory + it.memory_mb));
        let (cores_in_use, memory_in_use_mb) = self.store.held(cluster).await?;
        let mut silent_clusters = Vec::new();
        for name in self.clusters.iter().map(|it| &it.name) {
            let nodes = self.store.node_tallies(Some(name)).await?;
            let count = |health| {
                nodes
                    .iter()
                    .filter(|it| it.health == health && it.state != NodeState::Unapproved)
                    .map(|it| it.nodes)
                    .sum()
            };
            if cluster.is_none_or(|wanted| wanted == name)
                && is_mass_silence(count(Health::Unreachable), count(Health::Ok))
            {
                silent_clusters.push(name.clone());
            }
        }
        let running_jobs = self.store.count_jobs(cluster, JobState::Running).await?;
        let queued_jobs = self.store.count_jobs(cluster, JobState::Queued).await?;
        Ok(Overview {
            cores,
            cores_in_use,
            memory_mb,
            memory_in_use_mb,
            running_jobs,
            queued_jobs,
            nodes,
            silent_clusters,
        })
    }
}
