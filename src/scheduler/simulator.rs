//! Replays a trace of jobs through the planner, on a machine of like processors.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use serde::Serialize;

use super::{Availability, Build, Demand, Offer, Planner, Shape, Terms, Time, Want, milliseconds};
use crate::model::node::MAX_CORES_PER_NODE;
use crate::model::policy::{Policy, Rules};
use crate::model::trace::{Trace, TracedJob};
use crate::model::{JobKey, NodeKey};

/// A shorter run counts as this long in a slowdown.
const SHORT_RUN_SECONDS: u64 = 10;

#[derive(Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub jobs: usize,
    pub total_wait_seconds: u64,
    pub max_wait_seconds: u64,
    pub mean_bounded_slowdown: f64,
}

/// At each instant jobs end, then jobs arrive, and then the planner is asked once. It learns a run time at the run's end.
pub fn replay(trace: &Trace, policy: Policy) -> Outcome {
    let waits = waits(trace, policy);
    let slowdown =
        |(job, wait): (&TracedJob, &u64)| ((wait + job.run) as f64 / job.run.max(SHORT_RUN_SECONDS) as f64).max(1.0);
    Outcome {
        jobs: waits.len(),
        total_wait_seconds: waits.iter().sum(),
        max_wait_seconds: waits.iter().copied().max().unwrap_or(0),
        mean_bounded_slowdown: trace.jobs.iter().zip(&waits).map(slowdown).sum::<f64>() / waits.len().max(1) as f64,
    }
}

pub(super) fn waits(Trace { processors, jobs, .. }: &Trace, policy: Policy) -> Vec<u64> {
    let (mut planner, backfills) = (Planner::default(), policy.backfill_depth > 0);
    planner.set_rules(Arc::new(Rules { policy, ..Rules::default() }));
    for (key, first) in (0..).zip((0..*processors).step_by(MAX_CORES_PER_NODE as usize)) {
        let cores = (processors - first).min(MAX_CORES_PER_NODE);
        let build = Build { cores, memory_mb: cores.into(), ..Build::default() };
        planner.set_offer(
            NodeKey(key),
            Some(Offer { name: key.to_string(), build, availability: Availability::Ready, until: None }),
        );
    }
    let (mut waits, mut arrivals) = (vec![None; jobs.len()], jobs.iter().enumerate().peekable());
    let mut ends = BinaryHeap::<Reverse<(Time, usize)>>::new();
    loop {
        let next_arrival = arrivals.peek().map(|(_, job)| milliseconds(job.submit));
        let Some(now) = ends.peek().map(|end| end.0.0).into_iter().chain(next_arrival).min() else { break };
        while let Some(&Reverse((_, index))) = ends.peek().filter(|end| end.0.0 == now) {
            ends.pop();
            let job = &jobs[index];
            planner.remove(JobKey(index as i64));
            planner.note_run(&job.user, milliseconds(job.run), Some(milliseconds(job.limit)));
        }
        while let Some((index, job)) = arrivals.next_if(|(_, job)| milliseconds(job.submit) == now) {
            planner.set_demand(JobKey(index as i64), demand(job));
        }
        let plan = if backfills { planner.review(now) } else { planner.dispatch(now) };
        for index in plan.steps.iter().map(|(job, _)| job.0 as usize) {
            waits[index] = Some((now / 1000).unsigned_abs() - jobs[index].submit);
            ends.push(Reverse((now + milliseconds(jobs[index].run), index)));
        }
    }
    waits.into_iter().map(|wait| wait.expect("each job fits the idle machine")).collect()
}

fn demand(job: &TracedJob) -> Demand {
    let terms = Terms { user: job.user.clone(), time_limit: Some(milliseconds(job.limit)), ..Terms::default() };
    let shape = Shape { cores: 1, least: job.processors, most: job.processors, ..Shape::default() };
    let wants = vec![Want { task: 1, runs: 1, shape: Arc::new(shape) }];
    Demand { terms: Arc::new(terms), waits_since: milliseconds(job.submit), wants, ..Demand::default() }
}
