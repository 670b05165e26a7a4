//! What nodes and clusters are doing at this moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use crate::model::job::JobState;
use crate::model::metric::{Blend, Metric, Sample, megabytes};
use crate::model::node::{Health, Node, NodeRole, NodeState};
use crate::model::report::Totals;
use crate::service::{Action, Caller, Cluster, Result, Service};

/// A list of nodes serves for this many times as long as it took to read, however many people are watching.
const CENSUS_LIFE: u32 = 20;
/// A scheduler that has said nothing for this long leaves a gap.
const LONGEST_LAG: SignedDuration = SignedDuration::from_secs(120);

/// Each cluster's nodes, and until when they count as current.
#[derive(Default)]
pub struct Census(Mutex<HashMap<String, (Nodes, Instant)>>);

type Nodes = Arc<Vec<Node>>;

/// One cluster.
pub struct Present {
    pub cluster: String,
    /// Whether its scheduler answers.
    pub is_current: bool,
    pub whole: Sample,
    pub nodes: Nodes,
    /// In the order of `nodes`.
    pub samples: Vec<Sample>,
    /// Since the head started.
    pub flow: Totals,
}

impl Cluster {
    pub(super) fn is_current(&self) -> bool {
        let status = self.backend.status();
        let is_recent = |at| Timestamp::now().duration_since(at) < LONGEST_LAG;
        status.problem.is_empty() || status.observed_at.is_some_and(is_recent)
    }
}

/// Whether it belongs in the figures of its cluster and groups.
pub(super) fn counts(node: &Node) -> bool {
    node.state != NodeState::Unapproved && node.roles.contains(&NodeRole::Compute)
}

pub(super) fn is_up(node: &Node) -> bool {
    node.state.is_serving() && node.health == Health::Ok
}

/// How many it has, and how many of them are held.
pub(super) fn gpus(node: &Node) -> (u32, u32) {
    let (count, in_use) = node.facts.gpus.iter().fold((0, 0), |sum, it| (sum.0 + it.count, sum.1 + it.in_use));
    (if count > 0 { count } else { node.facts.gpu_devices.len() as u32 }, in_use)
}

/// What its agent measured, or else its scheduler, and what jobs hold of it.
pub(super) fn node_sample(node: &Node, measured: Option<Sample>, is_current: bool) -> Sample {
    let is_told = is_current && !node.has_agent() && node.health == Health::Ok;
    let sample = measured.or_else(|| is_told.then(|| Sample::of_reading(&node.reading))).unwrap_or_default();
    if !is_current || !counts(node) {
        return sample;
    }
    let (up, (gpus, gpus_in_use)) = (f64::from(u8::from(is_up(node))), gpus(node));
    // What jobs hold still counts on a node that is down, so that no more is in use than there is.
    let offered = |all: u32, in_use: u32| f64::from(if is_up(node) { all } else { in_use });
    sample
        .with(Metric::Nodes, 1.0)
        .with(Metric::NodesUp, up)
        .with(Metric::Cores, offered(node.facts.cores, node.cores_in_use))
        .with(Metric::CoresInUse, f64::from(node.cores_in_use))
        .with(Metric::MemoryHeld, megabytes(node.memory_in_use_mb))
        .with(Metric::Gpus, (gpus > 0).then_some(offered(gpus, gpus_in_use)))
        .with(Metric::GpusInUse, (gpus > 0).then_some(f64::from(gpus_in_use)))
}

/// The nodes' samples together: by group in lower case, and under the empty name all of them.
pub(super) fn blended(nodes: &[Node], samples: &[Sample]) -> BTreeMap<String, Sample> {
    let mut groups = BTreeMap::from([(String::new(), Blend::default())]);
    for (node, sample) in nodes.iter().zip(samples).filter(|(node, _)| counts(node)) {
        groups_of(node).for_each(|group| groups.entry(group).or_default().add_place(sample));
    }
    groups.into_iter().map(|(group, blend)| (group, blend.sample())).collect()
}

/// With the empty one, which stands for the cluster.
pub(super) fn groups_of(node: &Node) -> impl Iterator<Item = String> {
    node.groups.iter().map(|group| group.to_lowercase()).chain([String::new()])
}

impl Service {
    /// For a monitoring system.
    pub async fn present(&self, caller: &Caller) -> Result<Vec<Present>> {
        caller.permit(Action::ReadReports)?;
        let mut all = Vec::new();
        for cluster in &self.clusters {
            let (nodes, is_current) = (self.census(cluster).await?, cluster.is_current());
            let samples: Vec<_> = nodes.iter().map(|node| self.latest_sample(node, is_current)).collect();
            let mut whole = blended(&nodes, &samples)[""];
            if is_current {
                whole = self.with_queue(cluster, whole).await?;
            }
            let flow = self.store.flow(&cluster.name);
            all.push(Present { cluster: cluster.name.clone(), is_current, whole, nodes, samples, flow });
        }
        Ok(all)
    }

    pub(super) fn latest_sample(&self, node: &Node, is_current: bool) -> Sample {
        let measured = self.hub.pulse(node.key, |pulse| Sample::of_reading(&pulse.latest));
        node_sample(node, measured.filter(|_| self.hub.is_connected(node.key)), is_current)
    }

    pub(super) async fn with_queue(&self, cluster: &Cluster, sample: Sample) -> anyhow::Result<Sample> {
        let count = async |state| self.store.count_jobs(Some(&cluster.name), None, state).await;
        let (queued, running) = (count(JobState::Queued).await?, count(JobState::Running).await?);
        Ok(sample.with(Metric::QueuedJobs, queued as f64).with(Metric::RunningJobs, running as f64))
    }

    pub(super) async fn census(&self, cluster: &Cluster) -> anyhow::Result<Nodes> {
        let mut known = self.census.0.lock().await;
        let began = Instant::now();
        if let Some((nodes, _)) = known.get(&cluster.name).filter(|(_, until)| began < *until) {
            return Ok(nodes.clone());
        }
        known.remove(&cluster.name);
        let nodes = Arc::new(self.store.all_nodes(&cluster.name).await?);
        known.insert(cluster.name.clone(), (nodes.clone(), began + began.elapsed() * CENSUS_LIFE));
        Ok(nodes)
    }
}
