//! The figures at the top of the dashboard.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Result, Service};
use crate::model::cluster::Feature;
use crate::model::job::JobState;
use crate::model::node::{Health, is_mass_silence};
pub use crate::store::nodes::NodeTally;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Overview {
    /// Of the compute nodes that are online or draining, and not lost.
    pub cores: u64,
    pub cores_in_use: u64,
    pub memory_mb: u64,
    pub memory_in_use_mb: u64,
    pub gpus: u64,
    pub gpus_in_use: u64,
    /// In the last day.
    pub started_jobs: u64,
    /// How long those had waited, all together.
    pub waited_seconds: u64,
    pub running_jobs: u64,
    pub queued_jobs: u64,
    pub nodes: Vec<NodeTally>,
    /// Clusters in which most nodes fell silent together. Their work is not requeued until most are back.
    pub silent_clusters: Vec<String>,
}

impl Overview {
    pub fn mean_wait_seconds(&self) -> Option<u64> {
        self.waited_seconds.checked_div(self.started_jobs)
    }

    /// Of several clusters together.
    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            cores: sum.cores + part.cores,
            cores_in_use: sum.cores_in_use + part.cores_in_use,
            memory_mb: sum.memory_mb + part.memory_mb,
            memory_in_use_mb: sum.memory_in_use_mb + part.memory_in_use_mb,
            gpus: sum.gpus + part.gpus,
            gpus_in_use: sum.gpus_in_use + part.gpus_in_use,
            started_jobs: sum.started_jobs + part.started_jobs,
            waited_seconds: sum.waited_seconds + part.waited_seconds,
            running_jobs: sum.running_jobs + part.running_jobs,
            queued_jobs: sum.queued_jobs + part.queued_jobs,
            nodes: [sum.nodes, part.nodes.clone()].concat(),
            silent_clusters: [sum.silent_clusters, part.silent_clusters.clone()].concat(),
        })
    }
}

impl Service {
    /// What the cluster's scheduler hides from the caller is not counted.
    pub async fn overview(&self, caller: &Caller, cluster: &str) -> Result<Overview> {
        caller.permit(Action::ViewCluster)?;
        let cluster = self.cluster(cluster)?;
        let (name, privacy) = (Some(cluster.name.as_str()), cluster.privacy_from(caller));
        let sight = self.sight(caller).filter(|_| privacy.jobs);
        let recent = self.recent_totals(&cluster.name, privacy.jobs.then_some(caller)).await?;
        let mut overview = Overview {
            started_jobs: recent.started,
            waited_seconds: recent.wait_ms / 1000,
            running_jobs: self.store.count_jobs(name, sight.as_ref(), JobState::Running).await?,
            queued_jobs: self.store.count_jobs(name, sight.as_ref(), JobState::Queued).await?,
            ..Overview::default()
        };
        if privacy.nodes {
            return Ok(overview);
        }
        let nodes = self.store.node_tallies(name).await?;
        let serving = nodes.iter().filter(|it| it.state.is_serving());
        (overview.cores, overview.memory_mb) = serving
            .clone()
            .filter(|it| it.health != Health::Lost)
            .fold((0, 0), |(cores, memory), it| (cores + it.cores, memory + it.memory_mb));
        (overview.cores_in_use, overview.memory_in_use_mb) = self.store.held(name).await?;
        for gpus in cluster.backend.status().gpus {
            overview.gpus += u64::from(gpus.count);
            overview.gpus_in_use += u64::from(gpus.in_use);
        }
        let count = |health| serving.clone().filter(|it| it.health == health).map(|it| it.nodes).sum();
        if cluster.has(Feature::ComputeAgents) && is_mass_silence(count(Health::Unreachable), count(Health::Ok)) {
            overview.silent_clusters.push(cluster.name.clone());
        }
        Ok(Overview { nodes, ..overview })
    }
}
