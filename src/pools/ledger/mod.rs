//! All that is stored of one pool, and every decision about it. It has no clock and does no I/O.
//!
//! A member is committed before its machine is ordered, and struck off only when the provider no longer lists that.
//! Whatever is to be done next follows from the members and a fresh listing, so a new head needs nothing else.

mod autoscaling;
mod machines;
mod nodes;
mod requests;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::machines::Call;
pub use self::nodes::{NodeOrder, Sight};
pub use self::requests::Request;
use crate::model::log::Severity;
use crate::model::pool::{
    PoolFault, PoolLogLine, PoolNode, PoolNodeState as State, PoolOperation, PoolOutcome as Outcome, PoolSettings,
};
use crate::model::{hostlist, units};

const MOST_DOUBLINGS: u32 = 5;

/// What the head's settings, the node groups and the reservations say of the pool.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub name: String,
    pub max: u32,
    pub hourly_rate: Option<f64>,
    /// Empty unless Slurm decides which of its nodes have machines.
    pub slurm_nodes: Vec<String>,
    /// The nodes of reservations that have not ended, other than for maintenance.
    pub reserved: HashSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub node: PoolNode,
    /// The provider has accepted the order, or the deletion.
    is_asked: bool,
    /// Why its order was refused. It fails unless the next listing has it.
    refusal: Option<PoolFault>,
    /// How many listings in a row have lacked its machine.
    misses: u8,
    has_served: bool,
    /// Its work is given up, and not waited for.
    is_forced: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub settings: PoolSettings,
    /// Of its join token.
    pub secret: String,
    pub members: Vec<Member>,
    /// The ids of listed machines that are no member's.
    pub strangers: Vec<String>,
    /// Those that have not ended.
    pub operations: Vec<PoolOperation>,
    last_operation: u32,
    /// Why nodes failed to start lately.
    pub trouble: Option<PoolFault>,
    failures: u32,
    paused_until: Option<Timestamp>,
    /// The time of all decisions, and up to which `spent` counts.
    pub now: Timestamp,
    pub spent: f64,
    #[serde(skip)]
    pub terms: Terms,
    #[serde(skip)]
    wanted_since: Option<Timestamp>,
    /// So that orders which keep failing do not keep deletions waiting, nor the reverse.
    #[serde(skip)]
    has_just_ordered: bool,
    /// The hindrance that was last logged.
    #[serde(skip)]
    told: Option<String>,
    /// These two are to be committed with the rest.
    #[serde(skip)]
    pub lines: Vec<PoolLogLine>,
    #[serde(skip)]
    pub ended: Vec<PoolOperation>,
}

impl Member {
    fn new(name: &str, now: Timestamp) -> Self {
        let (name, state, (machine, address, kept_for, idle_since)) = (name.into(), State::Planned, Default::default());
        let node = PoolNode { name, state, since: now, planned_at: now, machine, address, kept_for, idle_since };
        Self { node, is_asked: false, refusal: None, misses: 0, has_served: false, is_forced: false }
    }

    fn is_staying(&self) -> bool {
        self.node.state <= State::Ready
    }

    fn enter(&mut self, state: State, now: Timestamp) {
        (self.node.state, self.node.since, self.node.idle_since, self.is_asked) = (state, now, None, false);
        self.has_served |= state == State::Ready;
        self.node.kept_for.clear();
    }
}

impl Ledger {
    /// No agent could join while no head ran, so that time does not count against any.
    pub fn resume(&mut self, now: Timestamp) {
        let waiting = self.members.iter_mut().filter(|it| matches!(it.node.state, State::Ordered | State::Booting));
        waiting.for_each(|it| it.node.since = now);
    }

    /// Begins each round of decisions.
    pub fn advance(&mut self, now: Timestamp) {
        let day = jiff::tz::TimeZone::UTC.to_datetime(now).date().first_of_month();
        let month = jiff::tz::Offset::UTC.to_timestamp(day.at(0, 0, 0, 0)).unwrap_or_default();
        if self.now < month {
            (self.spent, self.now) = (0.0, month);
        }
        self.spent += self.hourly_cost() * now.duration_since(self.now).as_secs_f64().max(0.0) / 3600.0;
        self.now = now;
    }

    pub fn hourly_cost(&self) -> f64 {
        f64::from(self.size()) * self.terms.hourly_rate.unwrap_or(0.0)
    }

    pub fn size(&self) -> u32 {
        self.count(|it| it.node.machine.is_some())
    }

    pub fn target(&self) -> u32 {
        self.count(Member::is_staying)
    }

    pub fn coming(&self) -> u32 {
        self.count(|it| it.node.state < State::Ready)
    }

    /// Whether nothing is expected of the provider.
    pub fn is_calm(&self) -> bool {
        self.members.iter().all(|it| it.node.state == State::Ready && it.misses == 0)
    }

    pub fn is_slurms(&self) -> bool {
        !self.terms.slurm_nodes.is_empty()
    }

    fn count(&self, counts: impl Fn(&Member) -> bool) -> u32 {
        self.members.iter().filter(|it| counts(it)).count() as u32
    }

    fn names(&self, counts: impl Fn(&Member) -> bool) -> Vec<String> {
        self.members.iter().filter(|it| counts(it)).map(|it| it.node.name.clone()).collect()
    }

    fn has_passed(&self, since: Timestamp, seconds: u64) -> bool {
        since + Duration::from_secs(seconds) <= self.now
    }

    pub fn log(&mut self, severity: Severity, operation: Option<u32>, message: String) {
        self.lines.push(PoolLogLine { id: 0, at: self.now, severity, operation, message });
    }

    /// A line about one node, in the log of the latest operation that waits for it.
    pub fn tell(&mut self, severity: Severity, node: &str, news: &str) {
        let waits =
            |it: &&PoolOperation| it.steps.iter().any(|step| step.node == node && step.state == Outcome::Running);
        let operation = self.operations.iter().rev().find(waits).map(|it| it.id);
        self.log(severity, operation, format!("{node} {news}"));
    }

    fn change(&mut self, index: usize, state: State, news: &str) {
        self.members[index].enter(state, self.now);
        let name = self.members[index].node.name.clone();
        self.tell(Severity::Info, &name, news);
        if state == State::Ready {
            self.settle(&name, true, Outcome::Succeeded, None);
        }
    }

    /// A member that was on its way will not come.
    fn fail(&mut self, index: usize, fault: &PoolFault) {
        let member = &mut self.members[index];
        member.enter(if member.node.machine.is_some() { State::Draining } else { State::GivenUp }, self.now);
        member.is_forced = true;
        let name = member.node.name.clone();
        self.tell(Severity::Warning, &name, &format!("is given up. {fault}"));
        self.settle(&name, true, Outcome::Failed, Some(fault));
        self.stumble(fault);
    }

    /// Nodes that fail together count as one failure.
    fn stumble(&mut self, fault: &PoolFault) {
        if !self.is_paused() {
            let seconds = self.settings.backoff_seconds << self.failures.min(MOST_DOUBLINGS);
            (self.failures, self.paused_until) = (self.failures + 1, Some(self.now + Duration::from_secs(seconds)));
            if self.settings.autoscale && !self.is_slurms() {
                self.log(
                    Severity::Warning,
                    None,
                    format!("It orders no node by itself for {}.", units::duration(seconds)),
                );
            }
        }
        self.trouble = Some(fault.clone());
    }

    pub fn forgive(&mut self) {
        (self.trouble, self.failures, self.paused_until) = (None, 0, None);
    }

    fn is_paused(&self) -> bool {
        self.paused_until.is_some_and(|until| self.now < until)
    }

    /// Ends a node's step in each operation that waits for it, and the operations that have none left.
    fn settle(&mut self, node: &str, is_arrival: bool, outcome: Outcome, fault: Option<&PoolFault>) {
        for PoolOperation { steps, fault: first, .. } in &mut self.operations {
            for step in steps.iter_mut().filter(|it| it.node == node && it.is_arrival == is_arrival) {
                if step.state == Outcome::Running {
                    step.state = outcome;
                    *first = first.take().or(fault.cloned());
                }
            }
        }
        for mut operation in Vec::from_iter(self.operations.extract_if(.., |it| it.count(Outcome::Running) == 0)) {
            let (done, all) = (operation.count(Outcome::Succeeded), operation.steps.len());
            let failed = operation.steps.iter().filter(|it| it.state == Outcome::Failed);
            let failed = hostlist::fold(failed.map(|it| it.node.as_str()));
            let (state, severity, end) = match operation.fault {
                None if done == all => (Outcome::Succeeded, Severity::Info, "Done".into()),
                None => (Outcome::Canceled, Severity::Info, format!("Called off, with {done} of {all} steps done")),
                Some(_) if done == 0 => (Outcome::Failed, Severity::Warning, format!("Failed: {failed} did not come")),
                Some(_) => (Outcome::Partial, Severity::Warning, format!("Partly done: {failed} did not come")),
            };
            if state == Outcome::Succeeded && operation.steps.iter().any(|it| it.is_arrival) {
                self.forgive();
            }
            let size = units::count(self.count(|it| it.node.state == State::Ready), "node");
            self.log(severity, Some(operation.id), format!("{end}. The pool has {size} ready."));
            (operation.state, operation.ended_at) = (state, Some(self.now));
            self.ended.push(operation);
        }
    }
}
