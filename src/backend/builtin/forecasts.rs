//! Each waiting job's place in the queue and its expected start. They are worked out on another thread.

use std::collections::HashMap;

use jiff::Timestamp;
use tokio::task::JoinHandle;

use super::Answer;
use super::cluster::Cluster;
use super::growing::NEEDS_A_POOL;
use super::job::ActiveJob;
use crate::model::JobKey;
use crate::model::cluster::Forecast;
use crate::model::job::JobState;
use crate::scheduler::{Time, WaitReason};

/// So many jobs at the front of the queue are given a place and a start.
const DEPTH: usize = 200;

/// The jobs at the front in their order, and the starts of some.
pub type Projection = (Vec<JobKey>, HashMap<JobKey, Time>);

impl Cluster {
    /// None if the last one still holds.
    pub fn begin_forecast(&mut self) -> Option<JoinHandle<Projection>> {
        let front = std::mem::take(&mut self.has_forecast_aged).then(|| self.planner.front(DEPTH))?;
        let queued: Vec<_> = front.iter().copied().filter(|job| self.jobs[job].job.state == JobState::Queued).collect();
        if queued.is_empty() || self.pause.is_some() {
            self.take_forecast((queued, HashMap::new()));
            return None;
        }
        let (planner, now) = (self.planner.excerpt(&front), Timestamp::now().as_millisecond());
        Some(tokio::task::spawn_blocking(move || (queued, planner.forecast(now))))
    }

    pub fn take_forecast(&mut self, (queued, starts): Projection) {
        let former = std::mem::replace(&mut self.forecast_jobs, queued.clone());
        let mut places: HashMap<_, _> = former.into_iter().map(|job| (job, None)).collect();
        places.extend(queued.into_iter().zip((1..).map(Some)));
        for (key, position) in places {
            let Some(job) = self.jobs.get(&key).filter(|it| it.job.state == JobState::Queued && it.waits.is_some())
            else {
                continue;
            };
            let outlook = (position, starts.get(&key).and_then(|start| second_of(*start)));
            if outlook != (job.job.facts.position, job.job.facts.expected_start_at) {
                let facts = &mut self.job(key).job.facts;
                (facts.position, facts.expected_start_at) = outlook;
            }
        }
    }

    /// For a job that is not submitted yet.
    pub fn forecast_for(&self, mut job: ActiveJob, answer: Answer<Option<Forecast>>) {
        let now = Timestamp::now();
        let demand = job.demand(Vec::new(), now);
        if !demand.is_waiting() || self.pause.is_some() {
            let start_at =
                job.spec.hold_until.filter(|until| now < *until && !job.spec.held && job.memo.awaited.is_empty());
            let reason = job.why_it_waits(&[], self.pause.as_deref());
            return drop(answer.send(Ok(Some(Forecast { start_at, reason, ..Forecast::default() }))));
        }
        let (key, now, front) = (job.job.key, now.as_millisecond(), self.planner.front(DEPTH));
        let mut planner = self.planner.excerpt(&front);
        let has_pools = !self.site.orders.borrow().pools.is_empty();
        tokio::task::spawn_blocking(move || {
            let place = planner.try_out(key, demand, now);
            let reason = planner.excerpt(&[&front[..], &[key]].concat()).reason_of(key, now);
            // Beyond the front there are more jobs than the excerpt has.
            let is_deep = front.len() == DEPTH && place.is_none_or(|place| place as usize > DEPTH);
            let start = planner.forecast(now).remove(&key).filter(|start| *start == now || !is_deep);
            let (start_at, position) = (start.and_then(second_of), place.filter(|_| !is_deep));
            let starts_at_once = start == Some(now);
            let reason = match reason.filter(|_| !starts_at_once) {
                // It was admitted, so it fits once they have grown.
                Some(WaitReason::Misfit(_)) if has_pools => NEEDS_A_POOL.into(),
                reason => reason.map(|it| it.to_string()).unwrap_or_default(),
            };
            _ = answer.send(Ok(Some(Forecast { start_at, starts_at_once, position, reason })));
        });
    }
}

fn second_of(time: Time) -> Option<Timestamp> {
    Timestamp::from_second((time + 999) / 1000).ok()
}
