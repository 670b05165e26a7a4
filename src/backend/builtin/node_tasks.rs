//! A job's own preparation of each node that it enters, and its release of each that it leaves.

use jiff::Timestamp;

use super::cluster::Cluster;
use super::grant::{Grant, Seat};
use super::job::Stop;
use crate::model::spec::TaskKind;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey};
use crate::scheduler::Share;

const MAX_UNPREPARED_NODES: usize = 10;

impl Cluster {
    /// Does nothing if the job has no task of this kind.
    pub fn grant_node_task(&mut self, key: AllocationKey, kind: TaskKind, now: Timestamp) {
        let store = self.site.store.clone();
        let (allocation, job, _) = self.work(key);
        let Some(task) = job.task_of_kind(kind) else { return };
        let seat = Seat { task, share: Share::default(), units: 0, given_at: now };
        let grant = Grant::new(seat, kind, job.task(task).take(1), kind == TaskKind::NodePrep);
        allocation.grants.insert(GrantKey(store.next_key()), grant);
    }

    /// Work waits until all of its nodes are prepared, and a preparation until the node's last release is over.
    pub fn release_withheld_grants(&mut self) {
        let touched = self.batch.touched.jobs.iter().map(|key| &self.jobs[key]);
        let preparing = touched.filter(|job| job.task_of_kind(TaskKind::NodePrep).is_some());
        for key in Vec::from_iter(preparing.flat_map(|job| job.allocations.iter().copied())) {
            let allocation = &self.allocations[&key];
            let is_ready =
                |key: &AllocationKey| self.allocations.get(key).is_some_and(|it| !it.is_closing && !it.is_preparing());
            let may_go = |(_, grant): &(&GrantKey, &Grant)| match grant.kind {
                TaskKind::NodePrep => self.allocations_of(allocation.job, allocation.node).count() == 1,
                _ => is_ready(&key) && grant.others.iter().all(is_ready),
            };
            let withheld = allocation.grants.iter().filter(|(_, grant)| grant.is_withheld);
            for grant in Vec::from_iter(withheld.take_while(may_go).map(|(grant, _)| *grant)) {
                self.work(key).0.grants.entry(grant).and_modify(|grant| grant.is_withheld = false);
            }
        }
    }

    /// The job does without the node, and its work there goes elsewhere.
    pub fn take_failed_preparation(&mut self, key: AllocationKey) {
        let name = self.members[&self.allocations[&key].node].node.name.to_ascii_lowercase();
        let (allocation, job, _) = self.work(key);
        let job_key = allocation.job;
        job.memo.unprepared.insert(name.clone());
        job.memo.home = None;
        job.renew_terms();
        let is_hopeless = job.memo.unprepared.len() >= MAX_UNPREPARED_NODES && job.stop().is_none();
        let failure = job.memo.preparation_failure.clone().filter(|_| is_hopeless);
        self.oust(key, format!("{name} could not be prepared."));
        if let Some(why) = failure {
            let why = format!("{why} It has failed on {MAX_UNPREPARED_NODES} nodes.");
            self.stop_job(job_key, Stop::Refused { why }, Timestamp::now());
        }
    }

    /// Holds on to the job's place on a node, now that none of its processes is left there, for its release task.
    pub fn release_node(&mut self, job: JobKey, node: NodeKey, (held, lent): (Share, Option<Share>)) {
        let now = Timestamp::now();
        let active = &self.jobs[&job];
        if active.task_of_kind(TaskKind::NodeRelease).is_some() && !held.cores.is_empty() && !active.memo.is_forced {
            let key = self.open_allocation(job, node, now);
            let (allocation, ..) = self.work(key);
            (allocation.is_release, allocation.held, allocation.lent) = (true, held, lent);
            self.grant_node_task(key, TaskKind::NodeRelease, now);
        }
    }
}
