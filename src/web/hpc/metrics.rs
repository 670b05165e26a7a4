//! Metrics, of each node now and of the cluster over time.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::{Call, moment};
use super::reply::Reply;
use crate::model::metric::Metric::{self, *};
use crate::model::{Invalid, shorten};
use crate::service::charts::{ChartQuery, HeatMapFilter};
use crate::service::{Error, Result};

/// Each with its title and its instances. A node's value is their sum.
const METRICS: &[(&str, &str, &[Metric])] = &[
    ("HPCCpuUsage", "CPU usage (%)", &[Cpu]),
    ("HPCDiskThroughput", "Disk throughput (bytes a second)", &[DiskRead, DiskWrite]),
    ("HPCNetwork", "Network usage (bytes a second)", &[NetworkIn, NetworkOut]),
    ("HPCCoresInUse", "Cores in use", &[CoresInUse]),
    ("HPCClusterCpu", "Cluster CPU usage (%)", &[Cpu]),
    ("HPCSchedulerCores", "Cluster cores", &[Cores, CoresInUse]),
    ("HPCSchedulerNodes", "Cluster nodes", &[Nodes, NodesUp]),
    ("HPCSchedulerJobs", "Cluster jobs", &[QueuedJobs, RunningJobs]),
];
/// It is not measured, so no node has a value.
const PAGING: &str = "HPCMemoryPaging";

fn find(name: &str) -> Result<(&'static str, &'static [Metric])> {
    let found = METRICS.iter().find(|(it, ..)| it.eq_ignore_ascii_case(name)).map(|(name, _, parts)| (*name, *parts));
    let found = found.or(name.eq_ignore_ascii_case(PAGING).then_some((PAGING, &[])));
    found.ok_or_else(|| Error::NotFound(format!("There is no metric {:?}.", shorten(name, 70))))
}

pub fn definitions() -> Reply {
    Reply::of(Value::from_iter(METRICS.iter().map(|(name, title, parts)| {
        let description = Vec::from_iter(parts.iter().map(|metric| metric.label())).join(", ");
        json!({"Name": name, "DisplayName": title, "Description": description})
    })))
}

pub async fn of_nodes(call: &Call) -> Result<Reply> {
    let names = call.list("metricNames").ok_or(Invalid::new("metricNames", "Name some metrics in metricNames."))?;
    let mut nodes = BTreeMap::<String, BTreeMap<&str, f32>>::new();
    for name in std::collections::BTreeSet::from_iter(&names) {
        for &metric in find(name)?.1 {
            let filter =
                HeatMapFilter { metric: Some(metric), cluster: Some(call.cluster.clone()), ..Default::default() };
            let clusters = call.service.heat_map(&call.caller, &filter).await?.clusters;
            for (node, value) in clusters.into_iter().flat_map(|it| it.nodes.into_iter().zip(it.values)) {
                let sums = nodes.entry(node).or_default();
                value.into_iter().for_each(|value| *sums.entry(name).or_default() += value);
            }
        }
    }
    Ok(Reply::of(Value::from_iter(nodes.iter().map(|(node, sums)| json!({"NodeName": node, "Metrics": sums})))))
}

async fn over_time(call: &Call, name: &str, metrics: &[Metric], span: ChartQuery) -> Result<Reply> {
    let query = ChartQuery { cluster: Some(call.cluster.clone()), ..span };
    let chart = call.service.chart(&call.caller, &query).await?;
    let at = |second: i64| Timestamp::from_second(second).ok();
    let instance = |metric: &Metric| {
        let values = chart.series.iter().filter(|it| it.metric == *metric).flat_map(|it| &it.values);
        let points = chart
            .times
            .iter()
            .zip(values)
            .filter_map(|(time, value)| Some(json!({"Key": at(*time), "Value": (*value)?})));
        json!({"InstanceName": metric.label(), "Values": Value::from_iter(points)})
    };
    let instances = Value::from_iter(metrics.iter().map(instance));
    Ok(Reply::of(
        json!({"MetricName": name, "FromTime": at(chart.from), "ToTime": at(chart.to), "Instances": instances}),
    ))
}

pub async fn history(call: &Call, name: &str) -> Result<Reply> {
    let ((name, metrics), from, to) =
        (find(name)?, call.parameter("fromTime", moment)?, call.parameter("toTime", moment)?);
    over_time(call, name, metrics, ChartQuery { from, to, ..ChartQuery::default() }).await
}

pub async fn of_jobs(call: &Call) -> Result<Reply> {
    let week = ChartQuery { last: Some("7d".into()), ..ChartQuery::default() };
    over_time(call, "Jobs", &[QueuedJobs, RunningJobs, StartedJobs, EndedJobs, FailedJobs], week).await
}
