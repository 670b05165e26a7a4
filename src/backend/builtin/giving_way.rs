//! Taking a node from a job that would have gone on there: for a job of higher priority, or for the node's owner.

use jiff::Timestamp;

use super::cluster::Cluster;
use super::grant::Cut;
use crate::model::job::JobEventKind;
use crate::model::policy::Preemption;
use crate::model::spec::TaskKind;
use crate::model::{AllocationKey, JobKey, NodeKey};
use crate::scheduler::Share;

impl Cluster {
    /// Says whether that has changed what the job holds.
    pub fn give_way(&mut self, job: JobKey, node: NodeKey, to: JobKey, now: Timestamp) -> bool {
        let Some(key) = self.open_allocation_of(job, node).filter(|key| self.allocations[key].lent.is_none()) else {
            return false;
        };
        let (id, name) = (self.jobs[&to].job.id, self.members[&node].node.name.clone());
        let is_service = self.jobs[&job].task_of_kind(TaskKind::Service).is_some();
        let why = match self.planner.rules().policy.preemption {
            Preemption::Graceful if !is_service => {
                let (allocation, job, _) = self.work(key);
                let Some(kept) = allocation.kept.as_mut().filter(|kept| !kept.is_yielding) else { return false };
                kept.is_yielding = true;
                allocation.kept.take_if(|_| !job.spec.exclusive);
                allocation.resize(job, now);
                format!("Gives up {name} as its runs there end, for job {id} of higher priority.")
            }
            Preemption::Graceful | Preemption::Requeue => {
                let why = format!("Pre-empted on {name} by job {id} of higher priority.");
                self.oust(key, why.clone());
                why
            }
            Preemption::Suspend => {
                self.suspend(job, now);
                format!("Suspended for job {id} of higher priority.")
            }
        };
        let (_, job, changes) = self.work(key);
        job.log_mishap(JobEventKind::Preempted, why, changes);
        true
    }

    /// Stops all work on a node, and queues again what is rerunnable. `why` is a sentence.
    pub fn hand_back(&mut self, node: NodeKey, why: &str) {
        for key in self.members[&node].allocations.clone() {
            let (allocation, job, changes) = self.work(key);
            if !allocation.is_closing && !allocation.is_release {
                job.log_mishap(JobEventKind::Preempted, why.into(), changes);
                self.oust(key, why.into());
            }
        }
    }

    /// Closes an allocation, and stops on other nodes the runs that reach into it.
    pub fn oust(&mut self, key: AllocationKey, why: String) {
        let (allocation, ..) = self.work(key);
        (allocation.is_closing, allocation.is_ousted) = (true, true);
        let own = allocation.grants.keys().map(|grant| (key, *grant));
        let guests = allocation.guest_seats.iter().map(|(grant, (lead, _))| (*lead, *grant));
        for (lead, grant) in Vec::from_iter(own.chain(guests)) {
            self.cut(lead, grant, Cut::loss(why.clone()));
        }
    }

    fn open_allocations(&self, job: JobKey) -> Vec<AllocationKey> {
        let is_open = |key: &AllocationKey| !self.allocations[key].is_closing && !self.allocations[key].is_release;
        self.jobs[&job].allocations.iter().copied().filter(is_open).collect()
    }

    fn suspend(&mut self, job: JobKey, now: Timestamp) {
        for key in self.open_allocations(job) {
            let (allocation, job, _) = self.work(key);
            allocation.charge(job, now);
            allocation.lent = Some(allocation.holding(job).lendable());
        }
        self.job(job).memo.suspended_at = Some(now);
    }

    pub fn resume(&mut self, job: JobKey, now: Timestamp) {
        for key in self.open_allocations(job) {
            let (allocation, job, _) = self.work(key);
            allocation.charge(job, now);
            allocation.lent = None;
            allocation.resize(job, now);
        }
        // With nothing lent, this ends the suspension.
        self.lent_by(job, now);
        self.jobs.get_mut(&job).expect("it is active").log_mishap(
            JobEventKind::Resumed,
            "Resumed.".into(),
            &mut self.batch.changes,
        );
    }

    /// What a job needs back. One that needs nothing is suspended no longer.
    pub fn lent_by(&mut self, job: JobKey, now: Timestamp) -> Vec<(NodeKey, Share)> {
        let Some(since) = self.jobs[&job].memo.suspended_at else { return Vec::new() };
        let open = self.open_allocations(job).into_iter().map(|key| &self.allocations[&key]);
        let lent: Vec<_> = open.filter_map(|allocation| Some((allocation.node, allocation.lent?))).collect();
        if lent.is_empty() {
            let memo = &mut self.job(job).memo;
            (memo.suspended_at, memo.suspended_ms) =
                (None, memo.suspended_ms + now.duration_since(since).as_millis().max(0) as i64);
        }
        lent
    }
}
