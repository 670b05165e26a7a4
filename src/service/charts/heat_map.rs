//! One metric of every node. It comes as columns, which are a third of the size of objects.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::present::gpus;
use crate::model::Invalid;
use crate::model::hostlist::HostList;
use crate::model::metric::{Metric, Unit, megabytes};
use crate::model::node::{Health, Node, NodeState};
use crate::service::{Action, Caller, Result, Service};

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct HeatMapFilter {
    /// Defaults to `cores_in_use`.
    #[param(inline)]
    pub metric: Option<Metric>,
    /// Defaults to all.
    pub cluster: Option<String>,
    pub group: Option<String>,
    /// Part of the name, or a host list.
    pub q: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct HeatMap {
    pub metric: Metric,
    pub label: String,
    pub unit: Unit,
    pub clusters: Vec<ClusterHeat>,
}

/// Each list has an entry for each node, in the order of their names.
#[derive(Debug, Default, Serialize, ToSchema)]
pub struct ClusterHeat {
    pub name: String,
    pub nodes: Vec<String>,
    /// Null where nothing is measured.
    pub values: Vec<Option<f32>>,
    /// From 0 to 100: of what the node has, or where that sets no limit, of the highest value.
    pub heat: Vec<u8>,
    /// Its health or else its state, unless it is healthy and online.
    pub troubles: Vec<String>,
}

/// The value at which a node is fully used.
fn ceiling(metric: Metric, node: &Node) -> Option<f64> {
    match metric {
        _ if metric.unit() == Unit::Percent => Some(100.0),
        Metric::CoresInUse | Metric::Load => Some(node.facts.cores.into()),
        Metric::GpusInUse => Some(gpus(node).0.into()),
        Metric::MemoryHeld => Some(megabytes(node.facts.memory_mb)),
        _ => None,
    }
}

fn trouble(node: &Node) -> &'static str {
    match (node.health, node.state) {
        (Health::Ok, NodeState::Online) => "",
        (Health::Ok, state) => state.as_str(),
        (health, _) => health.as_str(),
    }
}

impl Service {
    pub async fn heat_map(&self, caller: &Caller, filter: &HeatMapFilter) -> Result<HeatMap> {
        caller.permit(Action::ViewCluster)?;
        let metric = filter.metric.unwrap_or(Metric::CoresInUse);
        if !Metric::of_nodes().any(|it| it == metric) {
            let all = Metric::of_nodes().map(Metric::as_str).collect::<Vec<_>>().join(", ");
            return Err(Invalid::new("metric", format!("A node has no {metric}. Choose one of {all}.")).into());
        }
        let part = filter.q.as_deref().unwrap_or_default().trim().to_lowercase();
        let list = HostList::is_meant(&part).then(|| HostList::parse("q", &part)).transpose()?.map(HostList::into_test);
        let is_named = |name: &str| list.as_ref().map_or_else(|| name.contains(&part), |holds| holds(name));
        let is_in_group = |node: &Node, group: &String| node.groups.iter().any(|it| it.eq_ignore_ascii_case(group));
        let is_wanted = |node: &&Node| {
            is_named(&node.name.to_lowercase()) && filter.group.as_ref().is_none_or(|it| is_in_group(node, it))
        };
        let (mut clusters, mut ceilings) = (Vec::new(), Vec::new());
        for cluster in self.clusters_named(filter.cluster.as_deref())? {
            let (privacy, is_current) = (cluster.privacy_from(caller), cluster.is_current());
            if privacy.nodes || privacy.partitions && filter.group.is_some() {
                continue;
            }
            let mut found = ClusterHeat { name: cluster.name.clone(), ..ClusterHeat::default() };
            for node in self.census(cluster).await?.iter().filter(is_wanted) {
                found.nodes.push(node.name.clone());
                found.values.push(self.latest_sample(node, is_current).get(metric));
                found.troubles.push(trouble(node).into());
                ceilings.push(ceiling(metric, node));
            }
            clusters.push(found);
        }
        let highest = clusters.iter().flat_map(|it| &it.values).flatten().copied().fold(0.0, f32::max);
        let mut ceilings = ceilings.into_iter().map(|ceiling| ceiling.unwrap_or(highest.into()));
        for cluster in &mut clusters {
            let shares = cluster.values.iter().zip(&mut ceilings).map(|(it, most)| f64::from(it.unwrap_or(0.0)) / most);
            cluster.heat = shares.map(|share| ((100.0 * share).ceil() as u8).min(100)).collect();
        }
        Ok(HeatMap { metric, label: metric.label().into(), unit: metric.unit(), clusters })
    }
}
