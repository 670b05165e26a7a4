//! Each job's own use over time. Its points grow further apart as it ages, so that a long run takes little more room.

use std::collections::HashMap;
use std::ops::Add;

use jiff::Timestamp;

use super::{ChartQuery, Points};
use crate::model::cluster::Feature;
use crate::model::metric::{Blend, Metric, Sample, megabytes};
use crate::model::node::Node;
use crate::model::reading::Family;
use crate::model::{JobKey, NodeKey};
use crate::service::{Action, Caller, Cluster, Result, Service};
use crate::store::allocations::{Holder, Share};
use crate::store::samples::{Point, Span};

/// A point stands for at least this part of the job's age.
const POINTS_PER_AGE: u64 = 120;

/// A cluster's nodes, with their samples.
type Nodes<'a> = HashMap<NodeKey, (&'a Node, &'a Sample)>;

/// The jobs of a cluster that hold something.
#[derive(Default)]
pub struct Tracks(HashMap<JobKey, Track>);

#[derive(Default)]
struct Track {
    /// The job's processor time and core time at the last sample.
    used: Option<(u64, u64)>,
    /// The point in the making.
    since: i64,
    span: Span,
}

impl Tracks {
    pub async fn record(
        &mut self,
        service: &Service,
        cluster: &Cluster,
        nodes: &Nodes<'_>,
        at: i64,
        seconds: u64,
    ) -> anyhow::Result<()> {
        let is_ours = cluster.has(Feature::ComputeAgents);
        let holders = service.store.holders(&cluster.name, !is_ours).await?;
        let (mut ended, mut points) = (std::mem::take(&mut self.0), Vec::new());
        for job in holders {
            let age = job.started_at.map_or(0, |start| (at - start.as_second()).max(0).unsigned_abs());
            let is_new = age <= seconds;
            let mut track =
                ended.remove(&job.key).unwrap_or(Track { used: is_new.then_some((0, 0)), ..Track::default() });
            let before = track.used.replace((job.cpu_ms, job.core_ms));
            let sample = match is_ours {
                true => measured(service, &job, before),
                false => watched(service, &job, nodes),
            };
            if track.span.seconds == 0 {
                track.since = at;
            }
            track.span.add(&Point { at, seconds, sample: with_holdings(sample, &job) });
            if track.span.seconds * POINTS_PER_AGE >= age {
                points.push((job.key, std::mem::take(&mut track.span).point(track.since)));
            }
            self.0.insert(job.key, track);
        }
        let unwritten = ended.into_iter().filter(|(_, track)| track.span.seconds > 0);
        points.extend(unwritten.map(|(job, track)| (job, track.span.point(track.since))));
        service.store.add_job_samples(&points).await
    }
}

fn cores(job: &Holder) -> f64 {
    job.shares.iter().map(|share| f64::from(share.cores)).sum()
}

fn with_holdings(sample: Sample, job: &Holder) -> Sample {
    let memory_mb = job.shares.iter().map(|share| share.memory_mb).sum();
    sample.with(Metric::CoresInUse, cores(job)).with(Metric::MemoryHeld, (memory_mb > 0).then(|| megabytes(memory_mb)))
}

/// As the agents that run it say.
fn measured(service: &Service, job: &Holder, before: Option<(u64, u64)>) -> Sample {
    let mut blend = Blend::default();
    for share in &job.shares {
        let sample = service.hub.pulse(share.node, |pulse| {
            let is_held = |device| share.gpus.checked_shr(device).is_some_and(|rest| rest & 1 == 1);
            let memory = pulse.memory_mb.get(&share.key).filter(|used| **used > 0).map(|used| megabytes(*used));
            Sample::of_gpus(&pulse.latest, is_held).with(Metric::MemoryUsed, memory)
        });
        sample.inspect(|sample| blend.add_place(sample));
    }
    // Both times are charged together, so their ratio does not depend on when the heartbeats fell.
    let busy = before.filter(|(_, core_ms)| job.core_ms > *core_ms).map(|(cpu_ms, core_ms)| {
        cores(job) * job.cpu_ms.saturating_sub(cpu_ms) as f64 / (job.core_ms - core_ms) as f64
    });
    blend.sample().with(Metric::CoresBusy, busy)
}

/// Under a scheduler that says nothing of a job while it runs. Agents watch its processes, and the readings of a node
/// that it has to itself are its own. What is not known of all its nodes is left out.
fn watched(service: &Service, job: &Holder, nodes: &Nodes) -> Sample {
    let of_node = |share: &Share| {
        let whole = nodes.get(&share.node).filter(|(node, _)| node.facts.cores <= share.cores);
        let of_whole = |metric| whole.and_then(|(_, sample)| sample.get(metric)).map(f64::from);
        let own = service.hub.pulse(share.node, |pulse| {
            let is_own = |it: &&Family| share.titles.lines().any(|title| it.title.starts_with(title));
            let own = || pulse.latest.families.iter().filter(is_own);
            let memory = own().map(|it| megabytes(it.memory_mb)).reduce(Add::add);
            (own().filter_map(|it| it.cores_busy).reduce(Add::add), memory)
        });
        let (busy, memory) = own.unwrap_or_default();
        Sample::default()
            .with(Metric::CoresBusy, busy)
            .with(Metric::MemoryUsed, memory.or(of_whole(Metric::MemoryUsed)))
            .with(Metric::Gpu, of_whole(Metric::Gpu))
            .with(Metric::GpuMemory, of_whole(Metric::GpuMemory))
    };
    let (samples, mut blend) = (job.shares.iter().map(of_node).collect::<Vec<_>>(), Blend::default());
    samples.iter().for_each(|sample| blend.add_place(sample));
    // A node on which no step runs has an agent, and no process of the job.
    let is_measured = |share: &Share| nodes.get(&share.node).is_some_and(|(node, _)| node.has_agent());
    let is_whole =
        |metric| job.shares.iter().zip(&samples).all(|(share, it)| is_measured(share) || it.get(metric).is_some());
    blend.sample().keeping(is_whole)
}

impl Service {
    pub(super) async fn job_points(&self, caller: &Caller, query: &ChartQuery, id: i64) -> Result<Points> {
        let job =
            self.permitted_job(caller, Action::ReadJob, query.cluster.as_deref().unwrap_or("default"), id).await?;
        let end = job.ended_at.unwrap_or_else(Timestamp::now);
        let (from, to) = query.span(Some((job.started_at.unwrap_or(job.submitted_at).min(end), end)))?;
        let stored = self.store.job_samples(job.key, from, to).await?;
        let mut points = Vec::new();
        for (index, point) in stored.iter().enumerate() {
            points.push((point.at, point.sample));
            let end = point.at.saturating_add_unsigned(point.seconds);
            points.extend(stored.get(index + 1).filter(|next| next.at > end).map(|_| (end, Sample::default())));
        }
        let step = stored.last().map_or(self.tiers.finest().step.unsigned_abs(), |last| last.seconds);
        Ok((points.first().map_or(from, |(first, _)| from.min(*first)), to, step, points))
    }
}
