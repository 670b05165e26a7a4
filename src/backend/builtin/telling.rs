//! The commands that bring an agent up to date with an allocation.

use std::sync::Arc;

use jiff::Timestamp;

use super::allocation::Allocation;
use super::grant::Grant;
use super::job::ActiveJob;
use crate::link::control::ToAgent;
use crate::link::work::{self, Assignment, Devices, Limits};
use crate::model::spec::TaskKind;
use crate::model::{AllocationKey, GrantKey};
use crate::scheduler::Share;

/// A grant's subtasks that have not started within this time come back.
const GRANT_WINDOW_MS: u64 = 2000;
/// For a task that releases a node and names no limit.
const RELEASE_SECONDS: u64 = 60;
/// Kept output of one job, shared out among its runs within the bounds below.
const KEPT_BYTES_PER_JOB: u64 = 256 << 20;
const KEPT_BYTES_PER_RUN: (u64, u64) = (1 << 10, 2 << 20);

/// What was sent over the node's present link.
#[derive(Default)]
pub struct Told {
    /// No agent has heard of the allocation, so `Open` says all.
    is_new: bool,
    held: Option<Share>,
    /// Whether it is suspended, and its deadline.
    clock: Option<(bool, Option<Timestamp>)>,
    last_grant: GrantKey,
    close: bool,
}

impl Told {
    pub fn nothing_yet() -> Self {
        Self { is_new: true, ..Self::default() }
    }

    /// So that it is sent again, with less time.
    pub fn forget_close(&mut self) {
        self.close = false;
    }
}

pub fn kept_bytes_per_run(job: &ActiveJob) -> u64 {
    let (least, most) = KEPT_BYTES_PER_RUN;
    (KEPT_BYTES_PER_JOB / u64::from(job.job.subtasks.total().max(1))).clamp(least, most)
}

impl Allocation {
    /// What the agent has not been told yet.
    pub fn news(&mut self, key: AllocationKey, job: &ActiveJob, grace_ms: u64) -> Vec<ToAgent> {
        let unless_forced = |is_forced| if is_forced { 0 } else { grace_ms };
        if self.is_closing {
            let grace_ms = unless_forced(job.memo.is_forced);
            let is_new = !std::mem::replace(&mut self.told.close, true);
            return Vec::from_iter(is_new.then_some(ToAgent::Close { allocation: key, grace_ms }));
        }
        let (mut news, clock) = (Vec::new(), (self.lent.is_some(), job.deadline()));
        if self.told.held.is_none() {
            news.push(ToAgent::Open(Box::new(self.opening(key, job, grace_ms))));
            self.grants.values_mut().for_each(|grant| grant.cuts_told = 0);
        }
        if std::mem::take(&mut self.told.is_new) {
            (self.told.held, self.told.clock) = (Some(self.held), Some((false, clock.1)));
        }
        // An agent that knows the allocation already takes nothing from a repeated `Open`.
        if self.told.held.replace(self.held) != Some(self.held) {
            news.push(ToAgent::Limit { allocation: key, limits: limits(self.held), devices: devices(self.held) });
        }
        self.assign(key, job, &mut news);
        for (&grant, it) in &mut self.grants {
            let untold = &it.cuts[std::mem::replace(&mut it.cuts_told, it.cuts.len())..];
            news.extend(untold.iter().map(|cut| ToAgent::Withdraw {
                allocation: key,
                grant,
                stop: cut.subtasks.clone(),
                grace_ms: unless_forced(cut.is_forced),
            }));
        }
        if !self.is_release && self.told.clock.replace(clock) != Some(clock) {
            news.push(ToAgent::Suspend { allocation: key, is_suspended: clock.0 });
            news.extend(
                (!clock.0).then(|| ToAgent::Deadline { allocation: key, time_left_ms: clock.1.map(time_left) }),
            );
        }
        news
    }

    fn assign(&mut self, key: AllocationKey, job: &ActiveJob, news: &mut Vec<ToAgent>) {
        let untold = self.grants.range(GrantKey(self.told.last_grant.0 + 1)..).take_while(|(_, it)| !it.is_withheld);
        let untold: Vec<_> = untold.filter(|(_, grant)| !grant.left.is_empty()).collect();
        for same_task in untold.chunk_by(|(_, one), (_, other)| one.seat.task == other.seat.task) {
            let task = same_task[0].1.seat.task;
            let grant = |&(&key, it): &(&GrantKey, &Grant)| work::Grant {
                key,
                subtasks: it.left.clone(),
                window_ms: GRANT_WINDOW_MS,
                devices: devices(if it.kind.is_work() { it.seat.share } else { self.held }),
                hosts: it.hosts.clone(),
                retry: job.retry_of(task, it.left.start),
            };
            let (spec, sharing) =
                (Arc::new(job.spec.software.around(job.spec.task(task as usize - 1))), job.sharing[task as usize - 1]);
            let assignment = Assignment { task, spec, sharing, grants: same_task.iter().map(grant).collect() };
            news.push(ToAgent::Assign { allocation: key, assignment });
        }
        self.told.last_grant = untold.last().map_or(self.told.last_grant, |(key, _)| **key);
    }

    fn opening(&self, key: AllocationKey, job: &ActiveJob, grace_ms: u64) -> work::Allocation {
        let release = job.task_of_kind(TaskKind::NodeRelease).filter(|_| self.is_release);
        let release_seconds =
            release.map(|task| job.spec.tasks[task as usize - 1].time_limit_seconds.unwrap_or(RELEASE_SECONDS));
        // Batch scripts that requeue themselves stop by this.
        let restarts = Some(job.memo.restarts).filter(|count| *count > 0 && job.spec.stated.is_some());
        let restarts = restarts.map(|count| ("SLURM_RESTART_COUNT".into(), count.to_string()));
        work::Allocation {
            key,
            cluster: job.job.cluster.clone(),
            job_id: job.job.id,
            job_name: job.job.name.clone(),
            account: job.job.account.clone(),
            project: job.job.project.clone(),
            template: job.spec.template.clone(),
            is_exclusive: job.spec.exclusive,
            base_env: job.spec.base_env.clone(),
            env: job.spec.env.clone().into_iter().chain(restarts).collect(),
            limits: limits(self.held),
            devices: devices(self.held),
            time_left_ms: release_seconds.map(|seconds| seconds * 1000).or(job.deadline().map(time_left)),
            grace_ms,
            kept_output_bytes: kept_bytes_per_run(job),
        }
    }
}

/// Rounded up, so that the head's deadline has passed whenever the agent's has.
fn time_left(deadline: Timestamp) -> u64 {
    u64::try_from(deadline.duration_since(Timestamp::now()).as_millis() + 1).unwrap_or_default()
}

fn limits(share: Share) -> Limits {
    Limits { cores: share.cores.count(), memory_mb: share.memory_mb }
}

fn devices(share: Share) -> Devices {
    Devices { cores: share.cores.members().collect(), gpus: share.gpus.members().collect() }
}
