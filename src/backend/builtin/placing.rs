//! Telling the planner what changed, and turning its placements into grants.

use std::collections::HashMap;

use jiff::Timestamp;

use super::allocation::{Allocation, Grant};
use super::cluster::Cluster;
use super::job::Task;
use crate::link::work::Usage;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey};
use crate::scheduler::{Holding, Placement, Plan, Size};

/// A grant should last about this long: its commit is then cheap, and its slot soon open to others.
const GRANT_MS: u64 = 1000;
const MAX_SUBTASKS_PER_GRANT: u64 = 1000;

impl Cluster {
    pub fn plan(&mut self) {
        self.brief_planner();
        let Plan { placements, reasons } = self.planner.plan();
        let mut slots = HashMap::<JobKey, u32>::new();
        for placement in &placements {
            let granted =
                || self.jobs[&placement.job].allocations.iter().map(|it| self.allocations[it].grants.len() as u32);
            *slots.entry(placement.job).or_insert_with(|| granted().sum()) += placement.slots;
        }
        placements.iter().for_each(|placement| self.place(placement, slots[&placement.job]));
        reasons.into_iter().for_each(|(job, reason)| self.job(job).waits = Some(reason));

        let grace_ms = self.site.grace_ms();
        for key in &self.batch.touched.allocations {
            let Some(allocation) = self.allocations.get_mut(key) else { continue };
            allocation.is_closing |= allocation.grants.is_empty();
            if let Some(link) = &self.members[&allocation.node].link {
                let news = allocation.news(*key, &self.jobs[&allocation.job], grace_ms);
                self.batch.messages.extend(news.into_iter().map(|command| (link.clone(), command)));
            }
        }
        self.brief_planner();
    }

    fn brief_planner(&mut self) {
        for key in &self.batch.touched.jobs {
            let job = self.jobs.get_mut(key).expect("only active jobs are touched");
            self.planner.set_demand(*key, job.demand());
        }
        let touched = self.batch.touched.allocations.iter().filter_map(|key| self.allocations.get(key));
        for (job, node) in touched.map(|allocation| (allocation.job, allocation.node)).collect::<Vec<_>>() {
            self.update_holding(job, node);
        }
    }

    /// A job has one allocation on a node that takes work, and perhaps some that are closing.
    fn allocations_of(&self, job: JobKey, node: NodeKey) -> impl Iterator<Item = (AllocationKey, &Allocation)> {
        let both = self.jobs[&job].allocations.intersection(&self.members[&node].allocations);
        both.map(|key| (*key, &self.allocations[key]))
    }

    pub fn update_holding(&mut self, job: JobKey, node: NodeKey) {
        let held =
            |idle| self.allocations_of(job, node).filter(|(_, it)| it.is_idle() == idle).map(|(_, it)| it.held).sum();
        let holding = Holding { busy: held(false), idle: held(true) };
        self.planner.set_holding(job, node, holding);
    }

    /// `all_slots` is how many the job has once the whole plan is carried out.
    fn place(&mut self, &Placement { job, task, node, slots, size }: &Placement, all_slots: u32) {
        let (now, store) = (Timestamp::now(), self.site.store.clone());
        let open = self.allocations_of(job, node).find(|(_, it)| !it.is_closing).map(|(key, _)| key);
        let key = open.unwrap_or_else(|| self.open_allocation(job, node, now));
        let (allocation, job, _) = self.work(key);
        allocation.charge(job, now);
        if allocation.is_idle() {
            allocation.held = Size::default();
        }
        let (is_rerunnable, progress) = (job.is_rerunnable(task), job.task(task));
        for _ in 0..slots {
            let most = if is_rerunnable { grant_length(progress, all_slots) } else { 1 };
            let left = progress.pending.take(most).expect("a slot is planned only for a pending subtask");
            allocation.grants.insert(GrantKey(store.next_key()), Grant { task, size, given_at: now, left, run: None });
            allocation.held = allocation.held + size;
        }
    }

    fn open_allocation(&mut self, job: JobKey, node: NodeKey, now: Timestamp) -> AllocationKey {
        let (key, member) = (AllocationKey(self.site.store.next_key()), &self.members[&node]);
        let (name, boot_id) = (member.node.name.clone(), member.boot_id.clone());
        self.add_allocation(
            key,
            Allocation { job, node, boot_id, charged: (Usage::default(), now), ..Default::default() },
        );
        let (_, active, changes) = self.work(key);
        active.visit(&name, now, changes);
        let deadline = active.deadline();
        self.deadlines.extend(deadline.map(|deadline| (deadline, job)));
        key
    }
}

/// Grants shrink towards a sweep's end, so that all of its slots finish together.
fn grant_length(task: &Task, slots: u32) -> u32 {
    let by_time = task.run_ms.map_or(1, |run_ms| (GRANT_MS / run_ms.max(1)).min(MAX_SUBTASKS_PER_GRANT));
    (by_time as u32).min(task.pending.len() / (2 * slots)).max(1)
}
