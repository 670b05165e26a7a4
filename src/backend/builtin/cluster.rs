//! A cluster's queue in memory: how it is rebuilt from the store, and how changes get back there.

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::Instant;

use super::allocation::Allocation;
use super::job::{ActiveJob, Stop};
use super::nodes::Member;
use super::standing::Orders;
use super::workstations::Templates;
use crate::backend::HEARTBEATS_UNTIL_UNREACHABLE;
use crate::hub::Link;
use crate::link::control::ToAgent;
use crate::model::cluster::ClusterStatus;
use crate::model::job::JobState;
use crate::model::settings::Settings;
use crate::model::{AllocationKey, JobKey, NodeKey};
use crate::scheduler::{Demand, Planner, Tenant};
use crate::store::Store;
use crate::store::changes::Changes;
use crate::store::jobs::PastJob;
use crate::store::node_groups::HourlyRates;

const TICKS_PER_HEARTBEAT: u32 = 5;
/// What fair share and the prediction of run times know after a restart.
const PAST_JOBS: u32 = 50_000;
const RATES_AGE: Duration = Duration::from_millis(250);

/// What outlasts a rebuilding of the queue.
#[derive(Clone)]
pub struct Site {
    pub name: String,
    pub store: Arc<Store>,
    pub settings: watch::Receiver<Settings>,
    pub orders: watch::Receiver<Orders>,
    pub status: watch::Sender<ClusterStatus>,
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

/// One user's or project's jobs that have not ended.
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
    loads: HashMap<Tenant, Load>,
    /// When time alone changes a job.
    pub alarms: BTreeSet<(Timestamp, JobKey)>,
    /// Pairs of a job and one that waits for it.
    pub dependents: BTreeSet<(JobKey, JobKey)>,
    /// Newest first, until the planner has learned from them.
    pub past: Vec<PastJob>,
    pub pause: Option<String>,
    pub rates: HourlyRates,
    rates_read_at: Instant,
    pub next_review: Instant,
    pub is_review_due: bool,
    /// Those that the last forecast gave a place.
    pub forecast_jobs: Vec<JobKey>,
    pub has_forecast_aged: bool,
    /// The jobs that have word of a pool, and the nodes of pools that were given work since those last asked.
    pub told_of_pools: Vec<JobKey>,
    pub worked: BTreeSet<NodeKey>,
    pub last_job_id: i64,
    /// Allocations up to this key are from a backup, and may have ended since.
    pub restored_through: i64,
    pub templates: Templates,
    pub batch: Batch,
    /// New readings, which are not worth a commit each.
    pub measured: Touched,
    pub is_mass_silence: bool,
    ticks: u32,
    ticked_at: Timestamp,
}

impl Cluster {
    pub async fn load(mut site: Site) -> Result<Self> {
        site.orders.mark_changed();
        let (store, name) = (site.store.clone(), site.name.clone());
        let mut cluster = Self {
            site,
            planner: Planner::default(),
            jobs: HashMap::new(),
            allocations: HashMap::new(),
            members: HashMap::new(),
            loads: HashMap::new(),
            alarms: BTreeSet::new(),
            dependents: BTreeSet::new(),
            past: store.past_jobs(&name, PAST_JOBS).await?,
            pause: None,
            rates: store.hourly_rates(&name).await?,
            rates_read_at: Instant::now(),
            next_review: Instant::now(),
            is_review_due: true,
            forecast_jobs: Vec::new(),
            has_forecast_aged: true,
            told_of_pools: Vec::new(),
            worked: BTreeSet::new(),
            last_job_id: store.last_job_id(&name).await?,
            restored_through: store.restored().await?.map_or(0, |it| it.last_key),
            templates: Templates::default(),
            batch: Batch::default(),
            measured: Touched::default(),
            is_mass_silence: false,
            ticks: 0,
            ticked_at: Timestamp::now(),
        };
        store.all_nodes(&name).await?.into_iter().for_each(|node| cluster.add_member(node));
        for stored in store.active_jobs(&name).await? {
            cluster.add_job(ActiveJob::restore(stored)?);
        }
        for holding in store.holdings(&name).await? {
            let allocation = Allocation::restore(&holding)?;
            let job = cluster.job(allocation.job);
            allocation.grants.values().for_each(|grant| job.task(grant.seat.task).pending.remove(grant.left.clone()));
            cluster.add_allocation(holding.key, allocation);
        }
        for key in Vec::from_iter(cluster.jobs.keys().copied()) {
            cluster.refresh_awaited(key).await?;
            cluster.forecast_jobs.extend(cluster.jobs[&key].job.facts.position.map(|_| key));
        }
        cluster.tend_workstations().await?;
        Ok(cluster)
    }

    /// Agents reconnect, and callers hear that their command failed.
    pub fn abandon(self) -> Site {
        self.members.values().filter_map(|member| member.link.as_ref()).for_each(Link::hang_up);
        self.batch.messages.iter().for_each(|(link, _)| link.hang_up());
        self.site
    }

    pub fn add_job(&mut self, job: ActiveJob) {
        let key = job.job.key;
        self.dependents.extend(job.memo.awaited.iter().map(|parent| (parent.key, key)));
        // A job's holdings can be told to the planner only once it knows the job.
        self.planner.set_demand(key, Demand { terms: job.terms.clone(), ..Demand::default() });
        self.jobs.insert(key, job);
        self.count_load(key, true);
        self.batch.touched.jobs.insert(key);
    }

    fn remove_job(&mut self, key: JobKey) {
        self.count_load(key, false);
        self.planner.remove(key);
        let ActiveJob { job, memo, terms, alarm, .. } = self.jobs.remove(&key).expect("it is active");
        alarm.inspect(|alarm| _ = self.alarms.remove(&(*alarm, key)));
        memo.awaited.iter().for_each(|parent| _ = self.dependents.remove(&(parent.key, key)));
        if let Some((start, end)) = job.started_at.zip(job.ended_at).filter(|_| job.state != JobState::Canceled) {
            let took = end.as_millisecond() - start.as_millisecond() - memo.suspended_ms;
            self.planner.note_run(&terms.user, took.max(0), terms.time_limit);
        }
    }

    pub fn load_of(&self, tenant: &Tenant) -> Load {
        self.loads.get(tenant).copied().unwrap_or_default()
    }

    /// Adds a job to the loads of its user and project, or takes it off.
    pub fn count_load(&mut self, key: JobKey, is_added: bool) {
        let job = &self.jobs[&key];
        for tenant in Tenant::all(&job.terms) {
            let (Load { jobs, bytes }, weight) = (self.load_of(&tenant), job.weight);
            match is_added {
                true => self.loads.insert(tenant, Load { jobs: jobs + 1, bytes: bytes + weight }),
                false if jobs > 1 => self.loads.insert(tenant, Load { jobs: jobs - 1, bytes: bytes - weight }),
                false => self.loads.remove(&tenant),
            };
        }
    }

    pub fn add_allocation(&mut self, key: AllocationKey, allocation: Allocation) {
        self.job(allocation.job).allocations.insert(key);
        self.member(allocation.node).allocations.insert(key);
        self.worked.extend(Some(allocation.node).filter(|node| !self.members[node].node.pool.is_empty()));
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
        // A clock that was set back would make a rest of a second last as long as its step.
        if now < std::mem::replace(&mut self.ticked_at, now) {
            let resting = self.jobs.iter_mut().filter_map(|(key, job)| job.rests_until.take().map(|_| *key));
            self.batch.touched.jobs.extend(resting);
        }
        while let Some(&(_, job)) = self.alarms.first().filter(|(alarm, _)| *alarm <= now) {
            self.alarms.pop_first();
            self.batch.touched.jobs.insert(job);
            self.enforce_time_limit(job, now);
        }
        self.warn_of_time_limits(now);
        self.planner.note_time();
        self.publish_gpus();
        self.count_silence();
        self.ticks = (self.ticks + 1) % TICKS_PER_HEARTBEAT;
        if self.ticks == 0 {
            self.has_forecast_aged = true;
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

    /// Whether there is something to commit, but no job in the queue that it could let start.
    pub fn is_at_leisure(&self) -> bool {
        !self.batch.touched.jobs.is_empty() && !self.planner.has_queue()
    }

    /// Plans, commits, and then acts.
    pub async fn flush(&mut self) -> Result<()> {
        if !self.batch.touched.jobs.is_empty() && self.rates_read_at.elapsed() > RATES_AGE {
            (self.rates, self.rates_read_at) = (self.site.store.hourly_rates(&self.site.name).await?, Instant::now());
        }
        loop {
            self.plan();
            let (ended, stopped_to_requeue) = self.gather();
            self.site.store.apply(&self.batch.changes).await?;
            self.publish_licenses();
            self.batch.changes = Changes::default();
            self.batch.messages.drain(..).for_each(|(link, command)| link.send(command));
            self.batch.answers.drain(..).for_each(|answer| answer());
            // The end of a job may let another of its user start.
            let is_settled = ended.is_empty() && stopped_to_requeue.is_empty() && self.batch.touched.jobs.is_empty();
            for job in ended {
                self.remove_job(job);
                self.batch.touched.jobs.remove(&job);
            }
            for job in stopped_to_requeue {
                self.restart(job).await?;
            }
            if is_settled {
                return Ok(());
            }
        }
    }

    /// Turns all that was touched into rows. Returns the jobs that ended, and those that can start anew.
    fn gather(&mut self) -> (Vec<JobKey>, Vec<JobKey>) {
        let (Touched { jobs, allocations, nodes }, changes) = (take(&mut self.batch.touched), &mut self.batch.changes);
        changes.nodes.extend(nodes.iter().filter_map(|key| Some(self.members.get(key)?.node.clone())));
        changes.holdings.extend(allocations.iter().filter_map(|key| Some(self.allocations.get(key)?.row(*key))));
        let (mut ended, mut stopped_to_requeue) = (Vec::new(), Vec::new());
        for key in jobs {
            let job = self.jobs.get_mut(&key).expect("only active jobs are touched");
            let held = job.allocations.iter().map(|key| &self.allocations[key]);
            let held: Vec<_> = held.map(|allocation| (allocation, &self.members[&allocation.node].node)).collect();
            job.settle(&held, self.pause.as_deref(), &mut self.batch.changes);
            let state = job.job.state;
            if state.has_ended() {
                ended.push(key);
            } else if held.is_empty() && matches!(job.stop(), Some(Stop::Requeue { .. })) {
                stopped_to_requeue.push(key);
            }
            if std::mem::replace(&mut job.announced, state) != state {
                self.tell_dependents(key, state);
            }
        }
        (ended, stopped_to_requeue)
    }
}
