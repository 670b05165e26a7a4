//! What agents say of allocations, and what that means beyond the one allocation.

use std::time::Duration;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::grant::Cut;
use super::job::Stop;
use super::records::{Fate, MAX_REASON_CHARS, Work};
use crate::link::control::ToAgent;
use crate::link::work::{Ending, Record, Usage};
use crate::model::job::JobEventKind;
use crate::model::node::NodeState;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey, shorten, units};

const REST_AFTER_NODE_FAULT: Duration = Duration::from_secs(1);

impl Cluster {
    pub fn take_report(&mut self, node: NodeKey, key: AllocationKey, from: u64, to: u64, records: Vec<Record>) {
        let Some(allocation) = self.allocations.get(&key).filter(|it| it.node == node) else {
            return self.tell(node, ToAgent::Forget { allocation: key });
        };
        if from == allocation.offset && from < to {
            self.enforce_time_limit(allocation.job, Timestamp::now());
            self.work_on(key, |work| {
                work.allocation.offset = to;
                records.into_iter().for_each(|record| _ = work.apply(record));
            });
        }
        self.tell(node, ToAgent::Committed { allocation: key, to: self.allocations[&key].offset });
    }

    pub fn take_ending(&mut self, node: NodeKey, key: AllocationKey, ending: Ending, usage: Usage) {
        self.tell(node, ToAgent::Forget { allocation: key });
        if self.allocations.get(&key).is_none_or(|it| it.node != node) {
            return;
        }
        let (name, now) = (self.members[&node].node.name.clone(), Timestamp::now());
        let (allocation, job, changes) = self.work(key);
        allocation.measure(usage);
        let (job_key, held, is_release) = (allocation.job, (allocation.held, allocation.lent), allocation.is_release);
        let is_unprepared = allocation.grants.values().any(|it| it.is_withheld)
            || job.memo.unprepared.contains(&name.to_ascii_lowercase());
        let has_run_here = !matches!(ending, Ending::Refused(_) | Ending::NodeFault(_) | Ending::NodeRestarted);
        let (fate, stop) = match ending {
            Ending::TimeLimit if is_release => (Fate::Broken("Reached its time limit.".into()), None),
            Ending::Asked if job.stop().is_some() || allocation.is_ousted => (Fate::Stopped, None),
            Ending::Asked | Ending::NodeRestarted => (Fate::Lost(format!("{name} restarted.")), None),
            Ending::TimeLimit => (Fate::Stopped, Some(Stop::TimeLimit)),
            Ending::KeeperDied { out_of_memory: true } => {
                job.job.facts.out_of_memory = true;
                let memory = units::memory(allocation.held.memory_mb);
                (Fate::Broken(format!("The job ran out of memory at {memory} on {name}. Ask for more.")), None)
            }
            Ending::KeeperDied { .. } => {
                let why = format!("The job's keeper on {name} was killed. Leave the process nh-keeper alone.");
                (Fate::Broken(why), None)
            }
            Ending::Refused(why) => {
                let why = shorten(&why, MAX_REASON_CHARS);
                (Fate::Broken(why.clone()), Some(Stop::Refused { why }))
            }
            Ending::NodeFault(why) => {
                let message = format!("{} Its work is queued again.", shorten(&why, MAX_REASON_CHARS));
                job.log_mishap(JobEventKind::Warning, message, changes);
                job.trials.condemn(node);
                job.renew_terms();
                (job.rests_until, allocation.is_ousted) = (Some(now + REST_AFTER_NODE_FAULT), true);
                (Fate::Stopped, None)
            }
        };
        if let Some(stop) = stop.filter(|_| self.jobs[&job_key].stop().is_none() && !is_release) {
            self.stop_job(job_key, stop, now);
        }
        self.drop_allocation(key, &fate);
        if has_run_here && !is_release && !is_unprepared {
            self.release_node(job_key, node, held);
        }
        self.note_departure(job_key, node);
    }

    /// For one that its agent will not close.
    pub fn end_allocation(&mut self, key: AllocationKey, fate: &Fate) {
        let (job, node) = (self.allocations[&key].job, self.allocations[&key].node);
        self.drop_allocation(key, fate);
        self.note_departure(job, node);
    }

    fn drop_allocation(&mut self, key: AllocationKey, fate: &Fate) {
        self.work_on(key, |work| {
            work.give_up(fate);
            work.allocation.charge(work.job, work.now);
        });
        self.work(key).1.allocations.remove(&key);
        let allocation = self.allocations.remove(&key).expect("it was just worked on");
        self.batch.changes.released.push(key);
        self.member(allocation.node).allocations.remove(&key);
        let why = match fate {
            Fate::Broken(why) | Fate::Lost(why) => why.clone(),
            Fate::Stopped => format!("The job had to leave {}.", self.members[&allocation.node].node.name),
        };
        for (grant, (lead, _)) in allocation.guest_seats {
            if self.jobs[&allocation.job].stop().is_none() {
                self.cut(lead, grant, Cut::loss(why.clone()));
            }
        }
        let job = self.job(allocation.job);
        job.was_ousted |= allocation.is_ousted;
    }

    fn note_departure(&mut self, key: JobKey, node: NodeKey) {
        let job = self.job(key);
        let has_work = job.stop().is_none() && !job.tasks.iter().all(|task| task.is_over());
        if job.allocations.is_empty() && std::mem::take(&mut job.was_ousted) && has_work {
            job.back_to_queue();
        }
        let member = self.member(node);
        if member.node.state == NodeState::Draining && member.allocations.is_empty() {
            member.node.state = NodeState::Offline;
            self.update_node(node);
        }
        self.update_holding(key, node);
        self.has_forecast_aged = true;
    }

    /// Does nothing if the grant is over.
    pub fn cut(&mut self, key: AllocationKey, grant: GrantKey, cut: Cut) {
        if self.allocations.get(&key).is_some_and(|allocation| allocation.grants.contains_key(&grant)) {
            self.work_on(key, |work| work.cut(grant, cut));
        }
    }

    fn work_on(&mut self, key: AllocationKey, change: impl FnOnce(&mut Work)) {
        let (node, now) = (self.members[&self.allocations[&key].node].node.name.clone(), Timestamp::now());
        let (allocation, job, changes) = self.work(key);
        let mut work = Work { allocation, job, changes, node, now, vacated: Vec::new(), has_preparation_failed: false };
        change(&mut work);
        let Work { allocation, job, vacated, has_preparation_failed, .. } = work;
        allocation.resize(job, now);
        for (other, grant) in vacated {
            if self.allocations.contains_key(&other) {
                let (allocation, job, _) = self.work(other);
                allocation.guest_seats.remove(&grant);
                allocation.resize(job, now);
            }
        }
        if has_preparation_failed {
            self.take_failed_preparation(key);
        }
    }
}
