//! One job's stay on one node, as the head knows it, and the commands that bring the agent up to date.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::job::ActiveJob;
use crate::link::control::ToAgent;
use crate::link::work::{self, Assignment, Limits, Usage};
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey};
use crate::scheduler::Size;
use crate::store::changes::Holding;

/// A grant's subtasks that have not started within this time come back.
const GRANT_WINDOW_MS: u64 = 2000;
/// Kept output of one job, shared out among its runs within the bounds below.
const KEPT_BYTES_PER_JOB: u64 = 256 << 20;
const KEPT_BYTES_PER_RUN: (u64, u64) = (1 << 10, 2 << 20);

/// Stored as the holding's `backend_state`.
#[derive(Default, Serialize, Deserialize)]
pub struct Allocation {
    #[serde(skip)]
    pub job: JobKey,
    #[serde(skip)]
    pub node: NodeKey,
    /// What its grants take. The last grant's part stays held until no process is left.
    #[serde(skip)]
    pub held: Size,
    /// Of the node, when this was opened.
    pub boot_id: String,
    /// How much of its spool is stored.
    pub offset: u64,
    pub is_closing: bool,
    pub grants: BTreeMap<GrantKey, Grant>,
    pub usage: Usage,
    /// How much of `usage` the job's figures have, and since when they lack its cores.
    pub charged: (Usage, Timestamp),
    #[serde(skip)]
    pub told: Told,
}

#[derive(Serialize, Deserialize)]
pub struct Grant {
    pub task: u32,
    pub size: Size,
    pub given_at: Timestamp,
    /// The subtasks that have not started.
    pub left: Range<u32>,
    pub run: Option<Run>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Run {
    pub subtask: u32,
    pub started_at: Timestamp,
    pub output_bytes: u64,
}

/// What was sent over the node's present link.
#[derive(Default)]
pub struct Told {
    limits: Option<Limits>,
    last_grant: GrantKey,
    close: bool,
}

pub fn kept_bytes_per_run(job: &ActiveJob) -> u64 {
    let (least, most) = KEPT_BYTES_PER_RUN;
    (KEPT_BYTES_PER_JOB / u64::from(job.job.subtasks.total().max(1))).clamp(least, most)
}

impl Allocation {
    pub fn restore(holding: &Holding) -> serde_json::Result<Self> {
        let held = Size { cores: holding.cores, memory_mb: holding.memory_mb };
        Ok(Self { job: holding.job, node: holding.node, held, ..serde_json::from_str(&holding.backend_state)? })
    }

    pub fn holding(&self, key: AllocationKey) -> Holding {
        let backend_state = serde_json::to_string(self).expect("it is plain data");
        let Size { cores, memory_mb } = self.held;
        Holding { key, job: self.job, node: self.node, cores, memory_mb, backend_state }
    }

    pub fn is_idle(&self) -> bool {
        self.grants.is_empty() && !self.is_closing
    }

    /// Adds to the job's figures what was used and held since the last time.
    pub fn charge(&mut self, job: &mut ActiveJob, now: Timestamp) {
        let ((charged, since), total) = (self.charged, &mut job.job.usage);
        let held_ms = u64::try_from(now.duration_since(since).as_millis()).unwrap_or_default();
        total.core_ms += held_ms * u64::from(self.held.cores);
        total.cpu_ms += self.usage.cpu_ms - charged.cpu_ms;
        total.peak_memory_mb = total.peak_memory_mb.max(self.usage.peak_memory_mb);
        total.held_memory_mb = total.held_memory_mb.max(self.held.memory_mb);
        self.charged = (self.usage, since + std::time::Duration::from_millis(held_ms));
    }

    /// Figures only rise, and no further than the store can add up.
    pub fn measure(&mut self, seen: Usage) {
        let rising = |known: u64, seen: u64| known.max(bounded(seen));
        self.usage.cpu_ms = rising(self.usage.cpu_ms, seen.cpu_ms);
        self.usage.peak_memory_mb = rising(self.usage.peak_memory_mb, seen.peak_memory_mb);
    }

    /// What the agent has not been told yet.
    pub fn news(&mut self, key: AllocationKey, job: &ActiveJob, grace_ms: u64) -> Vec<ToAgent> {
        if self.is_closing {
            let is_new = !std::mem::replace(&mut self.told.close, true);
            return Vec::from_iter(is_new.then_some(ToAgent::Close { allocation: key, grace_ms }));
        }
        let mut news = Vec::new();
        let limits = Limits { cores: self.held.cores, memory_mb: self.held.memory_mb };
        if self.told.limits.is_none() {
            news.push(ToAgent::Open(Box::new(opening(key, job, limits, grace_ms))));
        }
        // An agent that knows the allocation already takes nothing from a repeated `Open`.
        if self.told.limits.replace(limits) != Some(limits) {
            news.push(ToAgent::Limit { allocation: key, limits, devices: Default::default() });
        }
        let untold = self.grants.range(GrantKey(self.told.last_grant.0 + 1)..);
        let untold: Vec<_> = untold.filter(|(_, grant)| !grant.left.is_empty()).collect();
        for same_task in untold.chunk_by(|(_, one), (_, other)| one.task == other.task) {
            let grant = |&(&key, it): &(&GrantKey, &Grant)| work::Grant {
                key,
                subtasks: it.left.clone(),
                window_ms: GRANT_WINDOW_MS,
                devices: Default::default(),
                hosts: Vec::new(),
                retry: None,
            };
            let task = same_task[0].1.task;
            let spec = Arc::new(job.spec.task(task as usize - 1));
            let sharing = job.sharing[task as usize - 1];
            let assignment = Assignment { task, spec, sharing, grants: same_task.iter().map(grant).collect() };
            news.push(ToAgent::Assign { allocation: key, assignment });
        }
        self.told.last_grant = untold.last().map_or(self.told.last_grant, |(key, _)| **key);
        news
    }
}

/// A figure from a node, cut to what no honest one reaches.
pub fn bounded(figure: u64) -> u64 {
    figure.min(1 << 48)
}

fn opening(key: AllocationKey, job: &ActiveJob, limits: Limits, grace_ms: u64) -> work::Allocation {
    // Rounded up, so that the head's deadline has passed whenever the agent's has.
    let time_left = |deadline: Timestamp| deadline.duration_since(Timestamp::now()).as_millis() + 1;
    work::Allocation {
        key,
        cluster: job.job.cluster.clone(),
        job_id: job.job.id,
        job_name: job.job.name.clone(),
        account: job.job.account.clone(),
        base_env: job.spec.base_env.clone(),
        env: job.spec.env.clone(),
        project: job.job.project.clone(),
        template: job.spec.template.clone(),
        is_exclusive: job.spec.exclusive,
        limits,
        devices: Default::default(),
        time_left_ms: job.deadline().map(|deadline| u64::try_from(time_left(deadline)).unwrap_or_default()),
        grace_ms,
        kept_output_bytes: kept_bytes_per_run(job),
    }
}
