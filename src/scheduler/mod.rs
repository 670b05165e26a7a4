//! The planner decides who gets which part of which node. It has no clock and does no I/O.
//!
//! [`Planner::dispatch`] serves the queue in order, and does work in proportion to what has changed. It leaves alone
//! every class of node that a waiting job could use. [`Planner::review`] looks at everything: it ranks the queue anew,
//! fills gaps, pre-empts, and says why each job waits. `docs/scheduling.md` has the rules.

mod ask;
mod calendar;
mod claims;
mod demand;
mod forecast;
mod gather;
mod growth;
mod history;
mod limits;
mod meters;
mod nodes;
mod pass;
mod preemption;
mod queue;
mod reason;
mod share;
pub mod simulator;
#[cfg(test)]
mod tests;
mod waiting;

use std::collections::{BTreeSet, HashMap};
use std::mem::take;
use std::sync::Arc;

use self::calendar::Calendar;
pub use self::demand::{Demand, Holding, Shape, Terms, Want, milliseconds};
pub use self::growth::{Growth, Prospect, Stage};
use self::history::History;
pub use self::meters::{Meter, Tenant};
use self::meters::{Meters, Taking};
use self::nodes::Nodes;
pub use self::nodes::{Availability, Build, Offer};
use self::pass::Pass;
use self::queue::{LineId, Queue};
pub use self::reason::{Misfit, WaitReason};
pub use self::share::Share;
use crate::model::policy::Rules;
use crate::model::{JobKey, NodeKey};

/// Milliseconds: since 1970, or a length.
pub type Time = i64;
pub const NEVER: Time = Time::MAX;

/// What a run has of one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Part {
    pub node: NodeKey,
    pub share: Share,
    pub units: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// The job holds this whether or not it runs anything there: as part of its minimum, or to have the node alone.
    Keep { node: NodeKey, share: Share, is_minimum: bool },
    /// A slot for runs of a task, one at a time. They start on the first part.
    Run { task: u32, parts: Vec<Part> },
    /// It has back what it lent.
    Resume,
    /// Its place on this node is needed for another job. Nothing changes until the planner is told so.
    GiveWay { node: NodeKey, to: JobKey },
}

impl Step {
    /// Those on which it gives its job something new.
    fn nodes(&self) -> Vec<NodeKey> {
        match self {
            Self::Keep { node, .. } => vec![*node],
            Self::Run { parts, .. } => parts.iter().map(|part| part.node).collect(),
            Self::Resume | Self::GiveWay { .. } => Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<(JobKey, Step)>,
    /// Only those that changed. A later one for the same job counts.
    pub reasons: Vec<(JobKey, WaitReason)>,
}

#[derive(Clone, Default)]
struct Entry {
    demand: Demand,
    nodes: BTreeSet<NodeKey>,
    /// Those of `nodes` where it has idle room.
    idle_on: BTreeSet<NodeKey>,
    units: u32,
    busy_cores: u64,
    taking: Taking,
    line: Option<LineId>,
    reason: Option<WaitReason>,
}

impl Entry {
    /// When what it is given now for a run of this shape is free again. What it keeps, it may keep to its end.
    fn end_of(&self, shape: &Shape, now: Time) -> Time {
        let (terms, deadline) = (&self.demand.terms, self.demand.deadline(now));
        let keeps = terms.is_exclusive || terms.min_units.is_some() && self.nodes.is_empty();
        shape.time_limit.filter(|_| !keeps).map_or(deadline, |limit| deadline.min(now + limit))
    }
}

#[derive(Default)]
pub struct Planner {
    rules: Arc<Rules>,
    calendar: Calendar,
    history: History,
    nodes: Nodes,
    meters: Meters,
    jobs: HashMap<JobKey, Entry>,
    queue: Queue,
    unfiled: BTreeSet<JobKey>,
    /// Holdings with idle room that is theirs only in their turn.
    lingering: BTreeSet<(JobKey, NodeKey)>,
    /// Those that the last review gave a reason of their own. All others in the queue wait behind them.
    explained: BTreeSet<JobKey>,
    have_nodes_changed: bool,
    needs_dispatch: bool,
    needs_review: bool,
}

impl Planner {
    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn set_rules(&mut self, rules: Arc<Rules>) {
        (self.calendar, self.rules) = (Calendar::of(&rules.reservations), rules);
        self.note_news();
    }

    /// None for a node that runs no jobs at all.
    pub fn set_offer(&mut self, node: NodeKey, offer: Option<Offer>) {
        let (has_changed, is_lasting) = self.nodes.set_offer(node, offer);
        self.have_nodes_changed |= is_lasting;
        if has_changed {
            self.note_news();
        }
    }

    /// A job's user, project and licences must not change once it has started, or the meters would go wrong.
    pub fn set_demand(&mut self, job: JobKey, demand: Demand) {
        let entry = self.jobs.entry(job).or_default();
        if entry.demand != demand {
            entry.reason.take_if(|_| !demand.is_waiting());
            entry.demand = demand;
            self.count(job, |_| {});
        }
    }

    /// The job's demand must have been set.
    pub fn set_holding(&mut self, job: JobKey, node: NodeKey, holding: Option<Holding>) {
        let former = self.nodes.set_holding(node, job, holding);
        if former == holding {
            return;
        }
        let (before, after) = (former.unwrap_or_default(), holding.unwrap_or_default());
        set_member(&mut self.lingering, (job, node), !after.idle.is_empty() && !after.keeps);
        self.count(job, |entry| {
            let replace = |sum: &mut u64, figure: fn(&Holding) -> u32| {
                *sum = *sum + u64::from(figure(&after)) - u64::from(figure(&before));
            };
            replace(&mut entry.busy_cores, |it| it.busy.cores.count());
            replace(&mut entry.taking.cores, |it| it.total().cores.count());
            replace(&mut entry.taking.gpus, |it| it.total().gpus.count());
            entry.units = entry.units + after.units - before.units;
            set_member(&mut entry.nodes, node, holding.is_some());
            set_member(&mut entry.idle_on, node, !after.idle.is_empty());
        });
    }

    /// Forgets a job, and frees what it holds.
    pub fn remove(&mut self, job: JobKey) {
        for node in self.jobs.get(&job).map(|entry| entry.nodes.clone()).unwrap_or_default() {
            self.set_holding(job, node, None);
        }
        let Some(entry) = self.jobs.remove(&job) else { return };
        self.meters.replace(&entry.demand.terms, entry.taking, Taking::default());
        entry.line.into_iter().for_each(|line| self.unfile(job, line));
        self.note_news();
    }

    /// Learns from a job that has run to its end.
    pub fn note_run(&mut self, user: &Arc<str>, took: Time, limit: Option<Time>) {
        self.history.note_run(user, took, limit);
    }

    /// Counts use towards fair share.
    pub fn charge(&mut self, terms: &Terms, core_ms: u64, at: Time) {
        self.history.charge(terms, core_ms, at, &self.rules);
    }

    pub fn in_use(&self, meter: &Meter) -> u64 {
        self.meters.get(meter)
    }

    /// Why one of these wants could not be met even if every node were idle and online, and nothing else ran.
    pub fn misfit<'a>(&self, demand: &'a Demand) -> Option<(&'a Want, Misfit)> {
        let misfit = |want: &Want| {
            let over_limit = || self.over_limit(&demand.terms, &want.shape);
            Misfit::of(&self.nodes, &demand.terms, &want.shape, true).or_else(over_limit)
        };
        let unlike = demand.wants.chunk_by(|one, other| one.shape == other.shape).map(|like| &like[0]);
        unlike.into_iter().find_map(|want| Some((want, misfit(want)?)))
    }

    /// Time alone changes ranks, and opens and closes reservations.
    pub fn note_time(&mut self) {
        self.needs_review |= self.has_queue();
    }

    pub fn has_queue(&self) -> bool {
        !self.queue.lines.is_empty()
    }

    pub fn needs_review(&self) -> bool {
        self.needs_review
    }

    /// What a review costs, in steps of well under a microsecond.
    pub fn size(&self) -> usize {
        self.nodes.size() + self.queue.lines.len()
    }

    /// Its steps count as taken from now on, and the wants that they meet as gone.
    pub fn dispatch(&mut self, now: Time) -> Plan {
        let mut plan = Plan::default();
        if self.needs_dispatch {
            self.prepare(now, &mut plan);
            self.walk(Pass::quick(now, &self.nodes), &mut plan);
        }
        plan
    }

    /// Does all that a dispatch does, too.
    pub fn review(&mut self, now: Time) -> Plan {
        let mut plan = Plan::default();
        self.prepare(now, &mut plan);
        self.rank_all(now, &mut plan);
        self.walk(Pass::quick(now, &self.nodes), &mut plan);
        let unreached = take(&mut self.explained);
        self.walk(Pass::thorough(now, &self.nodes, &self.rules), &mut plan);
        for job in &unreached - &self.explained {
            if self.jobs.get(&job).and_then(|entry| entry.reason.as_ref()).is_some_and(|it| !it.is_lack_of_nodes()) {
                self.give_reason(job, WaitReason::Behind, &mut plan);
            }
        }
        self.needs_review = false;
        plan
    }

    fn prepare(&mut self, now: Time, plan: &mut Plan) {
        for job in Vec::from_iter(self.unfiled.iter().copied()) {
            self.use_what_it_keeps(job, now, plan);
        }
        self.file(plan);
    }

    /// Changes a job's entry, and with it the meters.
    fn count(&mut self, job: JobKey, change: impl FnOnce(&mut Entry)) {
        let entry = self.jobs.get_mut(&job).expect("its demand was set");
        let before = entry.taking;
        change(entry);
        (entry.taking.is_running, entry.taking.has_licenses) =
            (entry.demand.started.is_some(), !entry.nodes.is_empty());
        self.meters.replace(&entry.demand.terms, before, entry.taking);
        self.unfiled.insert(job);
        self.note_news();
    }

    fn note_news(&mut self) {
        (self.needs_dispatch, self.needs_review) = (true, true);
    }

    fn give_reason(&mut self, job: JobKey, reason: WaitReason, plan: &mut Plan) {
        if let Some(entry) = self.jobs.get_mut(&job).filter(|entry| entry.reason.as_ref() != Some(&reason)) {
            entry.reason = Some(reason.clone());
            plan.reasons.push((job, reason));
        }
    }
}

fn set_member<T: Ord>(set: &mut BTreeSet<T>, member: T, is_in: bool) {
    _ = if is_in { set.insert(member) } else { set.remove(&member) };
}
