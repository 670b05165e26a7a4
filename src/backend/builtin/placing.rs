//! Telling the planner what changed, and turning its steps into allocations and grants.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::allocation::{Allocation, Kept};
use super::cluster::Cluster;
use super::grant::{Grant, Seat};
use super::job::{ActiveJob, Stop};
use super::telling::Told;
use crate::link::work::{Host, Usage};
use crate::model::spec::TaskKind;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey};
use crate::scheduler::{Holding, Part, Plan, Step, WaitReason};

/// A grant should last about this long: its commit is then cheap, and its slot soon open to others.
const GRANT_MS: u64 = 1000;
const MAX_SUBTASKS_PER_GRANT: u64 = 1000;
/// A planner up to this size is reviewed at every change. A larger one rests in between, for so long for each step.
const SMALL_PLANNER: usize = 1000;
const REST_PER_STEP: Duration = Duration::from_micros(20);

impl Cluster {
    pub fn plan(&mut self) {
        let now = Timestamp::now();
        self.take_orders();
        loop {
            self.brief_planner(now);
            let plan = if self.pause.is_some() { Plan::default() } else { self.next_plan(now) };
            if !self.carry_out(plan, now) {
                break;
            }
        }
        self.close_what_idles();
        self.release_withheld_grants();
        let grace_ms = self.site.grace_ms();
        for key in &self.batch.touched.allocations {
            let Some(allocation) = self.allocations.get_mut(key) else { continue };
            if let Some(link) = &self.members[&allocation.node].link {
                let news = allocation.news(*key, &self.jobs[&allocation.job], grace_ms);
                self.batch.messages.extend(news.into_iter().map(|command| (link.clone(), command)));
            }
        }
        self.brief_planner(now);
    }

    fn next_plan(&mut self, now: Timestamp) -> Plan {
        let (size, is_due) = (self.planner.size(), std::mem::take(&mut self.is_review_due));
        if !self.planner.needs_review() || size > SMALL_PLANNER && !is_due {
            return self.planner.dispatch(now.as_millisecond());
        }
        let plan = self.planner.review(now.as_millisecond());
        self.next_review = Instant::now() + REST_PER_STEP * size as u32;
        plan
    }

    /// When a review that was put off is due.
    pub fn review_time(&self) -> Option<Instant> {
        let is_put_off = self.planner.needs_review() && self.planner.size() > SMALL_PLANNER && self.pause.is_none();
        is_put_off.then_some(self.next_review)
    }

    fn brief_planner(&mut self, now: Timestamp) {
        for key in self.batch.touched.jobs.clone() {
            if self.jobs[&key].stop().is_none() && self.jobs[&key].has_failed_enough() {
                self.stop_job(key, Stop::RunFailed, now);
            }
            self.end_graceful_stop(key, now);
            self.cancel_if_in_vain(key, now);
            let lent = self.lent_by(key, now);
            let job = self.jobs.get_mut(&key).expect("only active jobs are touched");
            self.planner.set_demand(key, job.demand(lent, now));
            if job.unshared_core_ms > 0 {
                self.planner.charge(&job.terms, std::mem::take(&mut job.unshared_core_ms), now.as_millisecond());
            }
            let alarm = job.next_alarm(now);
            std::mem::replace(&mut job.alarm, alarm).inspect(|former| _ = self.alarms.remove(&(*former, key)));
            self.alarms.extend(alarm.map(|alarm| (alarm, key)));
        }
        let touched = self.batch.touched.allocations.iter().filter_map(|key| self.allocations.get(key));
        for (job, node) in touched.map(|allocation| (allocation.job, allocation.node)).collect::<Vec<_>>() {
            self.update_holding(job, node);
        }
    }

    /// A job has one allocation on a node that takes work, and perhaps some that are closing.
    pub fn allocations_of(&self, job: JobKey, node: NodeKey) -> impl Iterator<Item = (AllocationKey, &Allocation)> {
        let both = self.jobs[&job].allocations.intersection(&self.members[&node].allocations);
        both.map(|key| (*key, &self.allocations[key]))
    }

    pub fn open_allocation_of(&self, job: JobKey, node: NodeKey) -> Option<AllocationKey> {
        self.allocations_of(job, node).find(|(_, it)| !it.is_closing && !it.is_release).map(|(key, _)| key)
    }

    pub fn update_holding(&mut self, job: JobKey, node: NodeKey) {
        let holdings = self.allocations_of(job, node).map(|(_, allocation)| allocation.holding(&self.jobs[&job]));
        let holding = holdings.reduce(|one, other| {
            let (staying, leaving) = if one.is_leaving { (other, one) } else { (one, other) };
            Holding { busy: staying.busy + leaving.busy, units: staying.units + leaving.units, ..staying }
        });
        self.planner.set_holding(job, node, holding);
        self.count_gpus(node);
    }

    /// Says whether the planner has to be asked again.
    fn carry_out(&mut self, Plan { steps, reasons }: Plan, now: Timestamp) -> bool {
        self.has_forecast_aged |= !steps.is_empty() || !reasons.is_empty();
        let mut slots = HashMap::<JobKey, u32>::new();
        for (job, _) in steps.iter().filter(|(_, step)| matches!(step, Step::Run { .. })) {
            let granted = || self.jobs[job].allocations.iter().map(|it| self.allocations[it].grants.len() as u32).sum();
            *slots.entry(*job).or_insert_with(granted) += 1;
        }
        let (mut has_news, mut grown) = (false, BTreeSet::new());
        for (job, step) in steps {
            match step {
                Step::Keep { node, share, is_minimum } => {
                    let key = self.enter(job, node, now);
                    self.work(key).0.kept = Some(Kept { share, is_minimum, is_yielding: false });
                    grown.insert(key);
                }
                Step::Run { task, parts } => grown.extend(self.grant(job, task, &parts, slots[&job], now)),
                Step::Resume => self.resume(job, now),
                Step::GiveWay { node, to } => {
                    self.resize(std::mem::take(&mut grown), now);
                    has_news |= self.give_way(job, node, to, now);
                }
            }
        }
        self.resize(grown, now);
        for (job, reason) in reasons {
            self.job(job).waits = Some(reason);
        }
        for job in self.batch.touched.jobs.clone() {
            has_news |= self.heed_reason(job, now);
        }
        has_news
    }

    fn resize(&mut self, allocations: BTreeSet<AllocationKey>, now: Timestamp) {
        for key in allocations {
            let (allocation, job, _) = self.work(key);
            allocation.resize(job, now);
        }
    }

    /// Some reasons to wait would last for ever. Says whether the job's demand has changed.
    fn heed_reason(&mut self, key: JobKey, now: Timestamp) -> bool {
        let job = self.job(key);
        if !job.allocations.is_empty() || job.stop().is_some() {
            return false;
        }
        let why = match (&job.waits, &job.memo.preparation_failure) {
            (Some(reason), _) if reason.is_lack_of_nodes() && job.memo.home.is_some() => {
                (job.memo.home, job.waits) = (None, None);
                job.renew_terms();
                return true;
            }
            (Some(WaitReason::Misfit(_)), Some(failure)) => format!("{failure} No node is left."),
            (Some(WaitReason::AfterReservation(name)), _) if job.job.started_at.is_some() => {
                format!("Its reservation, {name}, ended before all of its runs had started.")
            }
            _ => return false,
        };
        self.stop_job(key, Stop::Refused { why }, now);
        true
    }

    /// `all_slots` is how many the job has once the whole plan is carried out. Gives the allocations that have grown.
    fn grant(&mut self, job: JobKey, task: u32, parts: &[Part], all_slots: u32, now: Timestamp) -> Vec<AllocationKey> {
        let keys: Vec<_> = parts.iter().map(|part| self.enter(job, part.node, now)).collect();
        let grant_key = GrantKey(self.site.store.next_key());
        let seat = |part: &Part| Seat { task, share: part.share, units: part.units, given_at: now };
        let host = |it: &Part| Host {
            name: self.members[&it.node].node.name.clone(),
            cores: it.share.cores.count(),
            units: it.units,
        };
        let hosts = parts.iter().map(host).collect();
        for (key, part) in keys.iter().zip(parts).skip(1) {
            self.work(*key).0.guest_seats.insert(grant_key, (keys[0], seat(part)));
        }
        let (allocation, job, _) = self.work(keys[0]);
        let (length, is_withheld) =
            (grant_length(job, task, all_slots), job.task_of_kind(TaskKind::NodePrep).is_some());
        let grant = Grant::new(seat(&parts[0]), job.task(task).kind, job.task(task).take(length), is_withheld);
        allocation.grants.insert(grant_key, Grant { others: keys[1..].to_vec(), hosts, ..grant });
        keys
    }

    /// The job's allocation on the node that takes work. A new one begins with the node's preparation.
    fn enter(&mut self, job: JobKey, node: NodeKey, now: Timestamp) -> AllocationKey {
        self.open_allocation_of(job, node).unwrap_or_else(|| {
            let (key, name) = (self.open_allocation(job, node, now), self.members[&node].node.name.clone());
            self.job(job).visit(&name, now);
            self.grant_node_task(key, TaskKind::NodePrep, now);
            key
        })
    }

    pub fn open_allocation(&mut self, job: JobKey, node: NodeKey, now: Timestamp) -> AllocationKey {
        let (key, member) = (AllocationKey(self.site.store.next_key()), &self.members[&node]);
        let (boot_id, charged, told) = (member.boot_id.clone(), (Usage::default(), now), Told::nothing_yet());
        let hourly_rate = self.rates.of(&member.node.groups).unwrap_or(0.0) / f64::from(member.node.facts.cores.max(1));
        self.add_allocation(key, Allocation { job, node, boot_id, charged, told, hourly_rate, ..Default::default() });
        key
    }

    /// A job keeps its minimum only while it has work going or awaits more. Otherwise two could wait for each other.
    fn close_what_idles(&mut self) {
        let mut idle: Vec<_> = self.batch.touched.allocations.iter().copied().collect();
        let mut staying = BTreeSet::new();
        for (key, job) in self.batch.touched.jobs.iter().map(|key| (*key, &self.jobs[key])) {
            if job.terms.min_units.is_some() {
                let is_working = job
                    .allocations
                    .iter()
                    .map(|it| &self.allocations[it])
                    .any(|it| !it.is_closing && !it.grants.is_empty());
                let expects_work = job.spec.run_until_canceled || job.task_of_kind(TaskKind::Service).is_some();
                staying.extend((is_working || expects_work && job.waits.is_none()).then_some(key));
                idle.extend(&job.allocations);
            }
        }
        for key in idle {
            let Some(allocation) = self.allocations.get(&key) else { continue };
            let stays =
                allocation.kept.is_some_and(|it| it.is_minimum && !it.is_yielding) && staying.contains(&allocation.job);
            if !allocation.is_closing && allocation.seats().next().is_none() && !stays {
                self.work(key).0.is_closing = true;
            }
        }
    }
}

/// Grants shrink towards a sweep's end, so that all of its slots finish together. A run that must be told apart from
/// the others, or is all that may be in doubt if its node is lost, has a grant of its own.
fn grant_length(job: &ActiveJob, number: u32, slots: u32) -> u32 {
    let task = &job.tasks[number as usize - 1];
    let Some(first) = task.pending.ranges().next().map(|range| range.start) else { return 1 };
    let next_retry = job.memo.retries.get(&number).and_then(|retries| retries.range(first..).next());
    let until_retry = next_retry.map_or(u32::MAX, |(subtask, _)| subtask - first);
    let run_ms = task.run_ms.filter(|_| task.kind == TaskKind::Basic && job.is_rerunnable(number));
    let by_time = run_ms.map_or(1, |run_ms| (GRANT_MS / run_ms.max(1)).min(MAX_SUBTASKS_PER_GRANT));
    (by_time as u32).min(task.pending.len() / (2 * slots)).min(until_retry).max(1)
}
