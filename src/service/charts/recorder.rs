//! Takes a sample of every node, group, cluster and running job at each step, whichever backend they belong to.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::jobs::Tracks;
use super::present::{blended, counts, gpus, groups_of, is_up, node_sample};
use crate::model::metric::{Metric, Sample};
use crate::model::node::Node;
use crate::model::report::{Capacity, Totals, hour_of};
use crate::service::Service;
use crate::store::samples::{Point, Subject};

/// What the next sample of a cluster is compared with.
#[derive(Default)]
struct Memory {
    flow: Totals,
    jobs: Tracks,
}

pub async fn run(service: Arc<Service>) {
    let (tier, mut memories) = (service.tiers.finest(), HashMap::new());
    let mut last_end = Timestamp::now().as_second();
    loop {
        let now = Timestamp::now();
        let end = tier.start_of(now.as_second()) + tier.step;
        tokio::time::sleep(Duration::from_millis((end * 1000).abs_diff(now.as_millisecond()))).await;
        if end == last_end {
            continue;
        }
        // Less than a step for the first, and more after the machine has stalled.
        let elapsed = (end - std::mem::replace(&mut last_end, end)).max(tier.step);
        if let Err(error) = record(&service, end, elapsed, &mut memories).await {
            tracing::warn!("the charts will have a gap, since a sample could not be stored: {error:#}");
        }
    }
}

async fn record(service: &Service, end: i64, elapsed: i64, memories: &mut HashMap<String, Memory>) -> Result<()> {
    let (store, tier, measured) = (&service.store, service.tiers.finest(), service.hub.take_samples());
    let (at, seconds) = (end - tier.step, tier.step.unsigned_abs());
    let (mut points, mut capacities) = (Vec::new(), Vec::new());
    let mut add = |subject: Subject, sample| {
        points.extend((sample != Sample::default()).then(|| (subject.to_string(), Point { at, seconds, sample })));
    };
    for cluster in &service.clusters {
        let (nodes, is_current) = (service.census(cluster).await?, cluster.is_current());
        let sample = |node: &Node| node_sample(node, measured.get(&node.key).copied(), is_current);
        let samples: Vec<_> = nodes.iter().map(sample).collect();
        nodes.iter().zip(&samples).for_each(|(node, sample)| add(Subject::Node(node.key), *sample));
        let mut groups = blended(&nodes, &samples);
        let mut whole = groups.remove("").unwrap_or_default();
        groups.iter().for_each(|(group, sample)| add(Subject::Group { cluster: &cluster.name, group }, *sample));

        let memory = memories.entry(cluster.name.clone()).or_default();
        let flow = store.flow(&cluster.name);
        let before = std::mem::replace(&mut memory.flow, flow);
        if is_current {
            whole = with_flow(service.with_queue(cluster, whole).await?, &before, &flow, elapsed);
            capacities.extend(capacity(&nodes, seconds).into_iter().map(|(group, had)| (&*cluster.name, group, had)));
            let nodes = nodes.iter().zip(&samples).map(|(node, sample)| (node.key, (node, sample))).collect();
            memory.jobs.record(service, cluster, &nodes, at, seconds).await?;
        }
        add(Subject::Cluster(&cluster.name), whole);
    }
    service.pool_samples().await.into_iter().for_each(|(pool, sample)| add(Subject::Pool(&pool), sample));
    store.add_samples(tier, points).await?;
    if !capacities.is_empty() {
        let mut write = store.write().await?;
        write.add_capacity(hour_of(Timestamp::from_second(at)?), &capacities).await?;
        write.commit().await?;
    }
    store.roll_up_samples(&service.tiers, end).await
}

fn with_flow(sample: Sample, before: &Totals, now: &Totals, seconds: i64) -> Sample {
    let hourly = |count: u64| count as f64 * 3600.0 / seconds as f64;
    let starts = Totals { started: now.started - before.started, wait_ms: now.wait_ms - before.wait_ms, ..*now };
    sample
        .with(Metric::StartedJobs, hourly(starts.started))
        .with(Metric::EndedJobs, hourly(now.ended() - before.ended()))
        .with(Metric::FailedJobs, hourly(now.failed - before.failed))
        .with(Metric::Wait, starts.mean_wait_seconds())
}

fn capacity(nodes: &[Node], seconds: u64) -> BTreeMap<String, Capacity> {
    let mut groups = BTreeMap::<String, Capacity>::new();
    for node in nodes.iter().filter(|node| counts(node)) {
        let (cores, (gpus, held_gpus)) = (node.facts.cores, gpus(node));
        let while_up = |count: u32| u64::from(count) * if is_up(node) { seconds } else { 0 };
        let had = Capacity {
            core_seconds: u64::from(cores) * seconds,
            up_core_seconds: while_up(cores),
            held_core_seconds: while_up(node.cores_in_use.min(cores)),
            up_gpu_seconds: while_up(gpus),
            held_gpu_seconds: while_up(held_gpus),
        };
        groups_of(node).for_each(|group| *groups.entry(group).or_default() += had);
    }
    groups
}
