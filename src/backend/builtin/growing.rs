//! What the queue could make of elastic pools' nodes, and telling its jobs so.

use std::collections::HashMap;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::job::ActiveJob;
use super::{Builtin, Command};
use crate::backend::{Error, Outlook, Tidings};
use crate::model::{JobKey, NodeKey};
use crate::scheduler::{Growth, Planner, Prospect, Stage};

/// Jobs further back ask for nodes when these have started.
const DEPTH: usize = 5000;
pub const NEEDS_A_POOL: &str = "It needs nodes that a pool has yet to start.";

impl Builtin {
    pub(super) async fn outlook(&self, pools: Vec<(Prospect, u32)>, tidings: &Tidings<'_>) -> Result<Outlook, Error> {
        // Only admission reads them, so nothing need be planned anew.
        self.orders.send_if_modified(|orders| {
            orders.pools = pools.iter().map(|(prospect, max)| (prospect.build.clone(), *max)).collect();
            false
        });
        let (copy, worked) = self.ask(Command::Excerpt).await?;
        let Some(copy) = copy else { return Ok(Outlook { used: Vec::new(), worked }) };
        let (prospects, now) = (Vec::from_iter(pools.into_iter().map(|(it, _)| it)), Timestamp::now().as_millisecond());
        let tried = tokio::task::spawn_blocking(move || copy.growth(&prospects, now)).await;
        let Growth { used, jobs } = tried.map_err(|error| Error::Unavailable(error.to_string()))?;
        let jobs =
            jobs.into_iter().map(|(job, (stage, pool, nodes))| (job, (stage, tidings(stage, pool, nodes)))).collect();
        self.ask(|answer| Command::Tidings(jobs, answer)).await?;
        Ok(Outlook { used, worked })
    }
}

impl Cluster {
    /// Without this, a job that only a pool could hold would hear that no node can, until the pools' next round.
    pub fn tell_of_pools_at_once(&mut self, job: &mut ActiveJob) {
        if !self.site.orders.borrow().pools.is_empty() && self.planner.misfit(&job.full_demand()).is_some() {
            job.tidings = Some((Stage::Allowed, NEEDS_A_POOL.into()));
            self.told_of_pools.push(job.job.key);
        }
    }

    pub fn excerpt_for_pools(&mut self) -> (Option<Box<Planner>>, Vec<NodeKey>) {
        let has_queue = self.planner.has_queue() && self.pause.is_none();
        if !has_queue {
            self.take_tidings(HashMap::new());
        }
        let copy = has_queue.then(|| Box::new(self.planner.excerpt_for_growth(DEPTH)));
        (copy, std::mem::take(&mut self.worked).into_iter().collect())
    }

    pub fn take_tidings(&mut self, mut tidings: HashMap<JobKey, (Stage, String)>) {
        let former = std::mem::replace(&mut self.told_of_pools, tidings.keys().copied().collect());
        for key in std::collections::BTreeSet::from_iter(former.iter().chain(&self.told_of_pools).copied()) {
            let news = tidings.remove(&key);
            if self.jobs.get(&key).is_some_and(|job| job.tidings != news) {
                self.job(key).tidings = news;
            }
        }
    }
}
