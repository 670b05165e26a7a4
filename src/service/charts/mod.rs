//! Charts of nodes, groups, clusters and jobs, the heat map, and the figures of this moment.

mod heat_map;
mod jobs;
mod present;
pub(super) mod recorder;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

pub use self::heat_map::{HeatMap, HeatMapFilter};
pub(super) use self::present::Census;
pub use self::present::Present;
use super::{Action, Caller, Error, Result, Service};
use crate::model::cluster::Privacy;
use crate::model::metric::{Blend, Chart, Metric, Sample, Series};
use crate::model::node::Node;
use crate::model::{Invalid, shorten, units};
use crate::store::samples::Subject;

const DEFAULT_SECONDS: u64 = 3600;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ChartQuery {
    /// With commas between them, such as `cpu,memory`. Defaults to all that have a value.
    pub metrics: Option<String>,
    /// Defaults to all clusters together, or for a job to the default cluster.
    pub cluster: Option<String>,
    /// A node group, or in Slurm a partition.
    pub group: Option<String>,
    pub node: Option<String>,
    /// An elastic pool.
    pub pool: Option<String>,
    /// A job's id.
    pub job: Option<i64>,
    /// How long before `to` it begins, such as `24h` or `7d`. Defaults to an hour, or to a job's whole run.
    pub last: Option<String>,
    /// In place of `last`.
    #[param(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
    /// Defaults to now.
    #[param(value_type = Option<String>, format = DateTime)]
    pub to: Option<Timestamp>,
}

impl ChartQuery {
    fn wanted(&self) -> Result<Option<Vec<Metric>>, Invalid> {
        let Some(names) = &self.metrics else { return Ok(None) };
        let mut metrics = Vec::new();
        for name in names.split(',') {
            let metric = shorten(name, 40).parse().map_err(|why| Invalid::new("metrics", format!("{why}.")))?;
            metrics.extend(Some(metric).filter(|metric| !metrics.contains(metric)));
        }
        Ok(Some(metrics))
    }

    /// In seconds since 1970. `whole` is what there is to show, if that has a beginning and an end.
    fn span(&self, whole: Option<(Timestamp, Timestamp)>) -> Result<(i64, i64), Invalid> {
        let last = self.last.as_deref().map(|text| units::parse_duration(&shorten(text, 40))).transpose();
        let last = last.map_err(|why| Invalid::new("last", format!("{why}.")))?;
        let to = self.to.or(whole.map(|(_, end)| end)).unwrap_or_else(Timestamp::now).as_second();
        let from = match (self.from, last, whole) {
            (Some(_), Some(_), _) => return Err(Invalid::new("last", "Give either from or last.")),
            (Some(from), ..) | (None, None, Some((from, _))) => from.as_second(),
            (None, last, _) => to.saturating_sub_unsigned(last.unwrap_or(DEFAULT_SECONDS)).max(0),
        };
        if from <= to { Ok((from, to)) } else { Err(Invalid::new("to", "The chart must end after it begins.")) }
    }
}

impl Service {
    /// What a cluster's scheduler hides from the caller is left out.
    pub async fn chart(&self, caller: &Caller, query: &ChartQuery) -> Result<Chart> {
        caller.permit(Action::ViewCluster)?;
        if [&query.group, &query.node, &query.pool].into_iter().flatten().count() + query.job.iter().count() > 1 {
            return Err(Invalid::new("node", "A chart is of one group, one node, one pool or one job.").into());
        }
        let wanted = query.wanted()?;
        let (from, to, step_seconds, points) = match query.job {
            Some(id) => self.job_points(caller, query, id).await?,
            None => self.node_points(caller, query).await?,
        };
        let is_measured = |metric: &Metric| points.iter().any(|(_, sample)| sample.get(*metric).is_some());
        let metrics = wanted.unwrap_or_else(|| Metric::ALL.iter().copied().filter(is_measured).collect());
        let series = metrics.into_iter().map(|metric| Series {
            metric,
            label: metric.label().into(),
            unit: metric.unit(),
            values: points.iter().map(|(_, sample)| sample.get(metric)).collect(),
        });
        Ok(Chart {
            from,
            to,
            step_seconds,
            times: points.iter().map(|(at, _)| *at).collect(),
            series: series.collect(),
        })
    }

    async fn node_points(&self, caller: &Caller, query: &ChartQuery) -> Result<Points> {
        let (from, to) = query.span(None)?;
        let (tier, first, last) = self.tiers.covering(from, to, Timestamp::now().as_second());
        let points = |slots: BTreeMap<i64, Blend>| -> Points {
            (from, to, tier.step.unsigned_abs(), slots.into_iter().map(|(at, slot)| (at, slot.sample())).collect())
        };
        let mut slots: BTreeMap<_, _> =
            (first..=last).step_by(tier.step as usize).map(|at| (at, Blend::default())).collect();
        if let Some(pool) = &query.pool {
            let pool = self.pool(caller, pool).await?.name;
            for point in self.store.samples(&self.tiers, tier, Subject::Pool(&pool), first, last).await? {
                slots.entry(point.at).and_modify(|slot| slot.add_place(&point.sample));
            }
            return Ok(points(slots));
        }
        let node = match &query.node {
            Some(name) => Some(self.node_in_any(caller, query.cluster.as_deref(), name).await?),
            None => None,
        };
        for cluster in self.clusters_named(node.as_ref().map(|it| it.cluster.as_str()).or(query.cluster.as_deref()))? {
            let privacy = cluster.privacy_from(caller);
            let subject = match (&node, &query.group) {
                (Some(node), _) => Subject::Node(node.key),
                (None, Some(_)) if privacy.partitions => continue,
                (None, Some(group)) => Subject::Group { cluster: &cluster.name, group },
                (None, None) => Subject::Cluster(&cluster.name),
            };
            for point in self.store.samples(&self.tiers, tier, subject, first, last).await? {
                slots.entry(point.at).and_modify(|slot| slot.add_place(&shown(&point.sample, privacy)));
            }
        }
        Ok(points(slots))
    }

    /// Of the first cluster that has it, unless one is named.
    pub async fn node_in_any(&self, caller: &Caller, cluster: Option<&str>, name: &str) -> Result<Node> {
        for cluster in self.clusters_named(cluster)? {
            match self.node(caller, &cluster.name, name.trim()).await {
                Err(Error::NotFound(_) | Error::Forbidden(_)) => {}
                found => return found,
            }
        }
        Err(Error::NotFound(format!("You can see no node named {:?}.", shorten(name, 70))))
    }
}

/// From, to, the step, and the samples by their times.
type Points = (i64, i64, u64, Vec<(i64, Sample)>);

fn shown(sample: &Sample, privacy: Privacy) -> Sample {
    sample.keeping(|metric| if metric < Metric::QueuedJobs { !privacy.nodes } else { !privacy.jobs })
}
