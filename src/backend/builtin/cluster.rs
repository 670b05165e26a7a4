//! A cluster's queue in memory: how it is rebuilt from the store, and how changes get back there.

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;

use super::allocation::Allocation;
use super::job::{ActiveJob, Stop};
use super::nodes::Member;
use crate::hub::Link;
use crate::link::control::ToAgent;
use crate::model::settings::Settings;
use crate::model::{AllocationKey, JobKey, NodeKey, PersonKey};
use crate::scheduler::Planner;
use crate::store::Store;
use crate::store::changes::Changes;

const HEARTBEATS_UNTIL_UNREACHABLE: u32 = 6;
const TICKS_PER_HEARTBEAT: u32 = 5;

/// What outlasts a rebuilding of the queue.
#[derive(Clone)]
pub struct Site {
    pub name: String,
    pub store: Arc<Store>,
    pub settings: watch::Receiver<Settings>,
    pub unreachable_after: Duration,
    pub lost_after: Duration,
}

impl Site {
    pub fn heartbeat(&self) -> Duration {
        self.unreachable_after / HEARTBEATS_UNTIL_UNREACHABLE
    }

    pub fn tick(&self) -> Duration {
        self.heartbeat() / TICKS_PER_HEARTBEAT
    }

    pub fn grace_ms(&self) -> u64 {
        self.settings.borrow().cancel_grace_seconds * 1000
    }
}

/// What differs from the store.
#[derive(Default)]
pub struct Touched {
    pub jobs: BTreeSet<JobKey>,
    pub allocations: BTreeSet<AllocationKey>,
    pub nodes: BTreeSet<NodeKey>,
}

/// The next commit, and what follows it.
#[derive(Default)]
pub struct Batch {
    pub changes: Changes,
    pub touched: Touched,
    pub messages: Vec<(Link, ToAgent)>,
    pub answers: Vec<Box<dyn FnOnce() + Send + Sync>>,
}

/// One person's jobs that have not ended.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub jobs: usize,
    pub bytes: usize,
}

pub struct Cluster {
    pub site: Site,
    pub planner: Planner,
    pub jobs: HashMap<JobKey, ActiveJob>,
    pub allocations: HashMap<AllocationKey, Allocation>,
    pub members: HashMap<NodeKey, Member>,
    pub loads: HashMap<Option<PersonKey>, Load>,
    /// An entry may outlive its job's deadline, and is checked when it falls due.
    pub deadlines: BTreeSet<(Timestamp, JobKey)>,
    pub last_job_id: i64,
    pub batch: Batch,
    /// New readings, which are not worth a commit each.
    pub measured: Touched,
    pub is_mass_silence: bool,
    ticks: u32,
}

impl Cluster {
    pub async fn load(site: Site) -> Result<Self> {
        let (store, name) = (site.store.clone(), site.name.clone());
        let mut cluster = Self {
            site,
            planner: Planner::default(),
            jobs: HashMap::new(),
            allocations: HashMap::new(),
            members: HashMap::new(),
            loads: HashMap::new(),
            deadlines: BTreeSet::new(),
            last_job_id: store.last_job_id(&name).await?,
            batch: Batch::default(),
            measured: Touched::default(),
            is_mass_silence: false,
            ticks: 0,
        };
        store.all_nodes(&name).await?.into_iter().for_each(|node| cluster.add_member(node));
        for stored in store.active_jobs(&name).await? {
            cluster.add_job(ActiveJob::restore(stored)?);
        }
        for holding in store.holdings(&name).await? {
            let allocation = Allocation::restore(&holding)?;
            let job = cluster.job(allocation.job);
            allocation.grants.values().for_each(|grant| job.task(grant.task).pending.remove(grant.left.clone()));
            cluster.add_allocation(holding.key, allocation);
        }
        Ok(cluster)
    }

    /// Agents reconnect, and callers hear that their command failed.
    pub fn abandon(self) -> Site {
        self.members.values().filter_map(|member| member.link.as_ref()).for_each(Link::hang_up);
        self.batch.messages.iter().for_each(|(link, _)| link.hang_up());
        self.site
    }

    pub fn add_job(&mut self, job: ActiveJob) {
        let (key, load) = (job.job.key, self.loads.entry(job.job.owner_key).or_default());
        *load = Load { jobs: load.jobs + 1, bytes: load.bytes + job.weight };
        self.deadlines.extend(job.deadline().map(|deadline| (deadline, key)));
        self.jobs.insert(key, job);
        self.batch.touched.jobs.insert(key);
    }

    pub fn add_allocation(&mut self, key: AllocationKey, allocation: Allocation) {
        self.job(allocation.job).allocations.insert(key);
        self.member(allocation.node).allocations.insert(key);
        self.allocations.insert(key, allocation);
        self.batch.touched.allocations.insert(key);
    }

    /// For changing it. The job must be active, as the job of any allocation is.
    pub fn job(&mut self, key: JobKey) -> &mut ActiveJob {
        self.batch.touched.jobs.insert(key);
        self.jobs.get_mut(&key).expect("the job is active")
    }

    /// For changing an allocation and its job.
    pub fn work(&mut self, key: AllocationKey) -> (&mut Allocation, &mut ActiveJob, &mut Changes) {
        let allocation = self.allocations.get_mut(&key).expect("the allocation is open");
        self.batch.touched.allocations.insert(key);
        self.batch.touched.jobs.insert(allocation.job);
        let job = self.jobs.get_mut(&allocation.job).expect("a job outlives its allocations");
        (allocation, job, &mut self.batch.changes)
    }

    pub fn member(&mut self, key: NodeKey) -> &mut Member {
        self.members.get_mut(&key).expect("a node outlives its allocations")
    }

    /// Sends a command once the batch is committed. An agent that is away gets what it needs when it returns.
    pub fn tell(&mut self, node: NodeKey, command: ToAgent) {
        let link = self.members.get(&node).and_then(|member| member.link.clone());
        self.batch.messages.extend(link.map(|link| (link, command)));
    }

    pub fn tick(&mut self) {
        let now = Timestamp::now();
        while let Some(&(_, job)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= now) {
            self.deadlines.pop_first();
            self.enforce_time_limit(job, now);
        }
        self.count_silence();
        self.ticks = (self.ticks + 1) % TICKS_PER_HEARTBEAT;
        if self.ticks == 0 {
            let Touched { allocations, nodes, .. } = take(&mut self.measured);
            self.batch.touched.nodes.extend(nodes);
            for key in allocations {
                if self.allocations.contains_key(&key) {
                    let (allocation, job, _) = self.work(key);
                    allocation.charge(job, now);
                }
            }
        }
    }

    /// Plans, commits, and then acts.
    pub async fn flush(&mut self) -> Result<()> {
        loop {
            self.plan();
            let (ended, stopped_to_requeue) = self.gather();
            self.site.store.apply(&self.batch.changes).await?;
            let Batch { messages, answers, .. } = take(&mut self.batch);
            messages.into_iter().for_each(|(link, command)| link.send(command));
            answers.into_iter().for_each(|answer| answer());
            for job in ended.iter().filter_map(|key| self.jobs.remove(key)) {
                let load = self.loads.entry(job.job.owner_key).or_default();
                *load = Load { jobs: load.jobs - 1, bytes: load.bytes - job.weight };
                job.deadline().inspect(|deadline| _ = self.deadlines.remove(&(*deadline, job.job.key)));
            }
            if stopped_to_requeue.is_empty() {
                return Ok(());
            }
            for job in stopped_to_requeue {
                self.restart(job).await?;
            }
        }
    }

    /// Turns all that was touched into rows. Returns the jobs that ended, and those that can start anew.
    fn gather(&mut self) -> (Vec<JobKey>, Vec<JobKey>) {
        let (Touched { jobs, allocations, nodes }, changes) = (take(&mut self.batch.touched), &mut self.batch.changes);
        changes.nodes.extend(nodes.iter().filter_map(|key| Some(self.members.get(key)?.node.clone())));
        changes.holdings.extend(allocations.iter().filter_map(|key| Some(self.allocations.get(key)?.holding(*key))));
        let (mut ended, mut stopped_to_requeue) = (Vec::new(), Vec::new());
        for key in jobs {
            let job = self.jobs.get_mut(&key).expect("only active jobs are touched");
            let held = job.allocations.iter().map(|key| &self.allocations[key]);
            let held: Vec<_> = held.map(|allocation| (allocation, &self.members[&allocation.node].node)).collect();
            job.settle(&held, changes);
            if job.job.state.has_ended() {
                ended.push(key);
            } else if held.is_empty() && matches!(job.stop(), Some(Stop::Requeue { .. })) {
                stopped_to_requeue.push(key);
            }
        }
        (ended, stopped_to_requeue)
    }
}
