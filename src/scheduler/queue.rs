//! The order of waiting jobs. Like jobs stand in one line by arrival, so that only the first of each is ranked,
//! and a line whose first job cannot start is passed over as a whole.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use super::ask::Ask;
use super::reason::Misfit;
use super::{Availability, Entry, Plan, Planner, Shape, Terms, Time, WaitReason};
use crate::model::JobKey;
use crate::model::policy::{QueueOrder, SchedulingMode};
use crate::model::priority::Priority;

/// A job that has waited this long goes before all of its priority that have not.
const LONG_WAIT: Time = 86_400_000;

pub type LineId = u64;

/// Lower goes first. Figures are the bits of floats that are not negative, which sort as the floats do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// In Balanced mode, a job that has its minimum.
    is_fed: bool,
    priority: Reverse<Priority>,
    load: [u64; 2],
    urgency: Reverse<u64>,
    pub job: JobKey,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness {
    terms: Arc<Terms>,
    shapes: Vec<Arc<Shape>>,
    /// One that has started is like no other.
    own: Option<JobKey>,
}

pub struct Line {
    likeness: Likeness,
    pub jobs: BTreeSet<JobKey>,
    /// Those that could hold one of its runs.
    pub classes: Vec<usize>,
    /// Why it is set aside until the nodes change.
    obstacle: Option<WaitReason>,
    head: Option<Rank>,
}

#[derive(Default)]
pub struct Queue {
    pub lines: HashMap<LineId, Line>,
    by_likeness: HashMap<Likeness, LineId>,
    pub heads: BTreeMap<Rank, LineId>,
    last_id: LineId,
    ranked_at: Time,
    /// The least urgency of the jobs that were next in line then, and had not started.
    bar: Option<f64>,
}

/// Goes through the queue in order. A line's next job comes up only if it is asked for.
#[derive(Default)]
pub struct Walk {
    last_head: Option<Rank>,
    followers: BinaryHeap<Reverse<(Rank, LineId)>>,
}

impl Walk {
    pub fn next(&mut self, queue: &Queue) -> Option<(JobKey, LineId)> {
        let head = queue.heads.range((self.last_head.map_or(Unbounded, Excluded), Unbounded)).next();
        let (rank, line) = match head.filter(|(rank, _)| self.followers.peek().is_none_or(|next| **rank < next.0.0)) {
            Some((rank, line)) => (*self.last_head.insert(*rank), *line),
            None => self.followers.pop()?.0,
        };
        Some((rank.job, line))
    }

    pub fn add(&mut self, planner: &Planner, job: JobKey, line: LineId) {
        self.followers.push(Reverse((planner.rank(job), line)));
    }

    pub fn add_follower(&mut self, planner: &Planner, job: JobKey, line: LineId) {
        if let Some(next) = planner.queue.lines[&line].jobs.range((Excluded(job), Unbounded)).next() {
            self.add(planner, *next, line);
        }
    }
}

impl Planner {
    fn rank(&self, job: JobKey) -> Rank {
        let (entry, policy, now) = (&self.jobs[&job], &self.rules.policy, self.queue.ranked_at);
        let (demand, terms) = (&entry.demand, &entry.demand.terms);
        let mut rank =
            Rank { is_fed: false, priority: Reverse(terms.priority), load: [0; 2], urgency: Reverse(0), job };
        if !demand.lent.is_empty() {
            return Rank { urgency: Reverse(u64::MAX), ..rank };
        }
        if policy.mode == SchedulingMode::Balanced && entry.units > 0 {
            let weight = f64::from(policy.priority_bias.max(1)).powf(f64::from(terms.priority.number()) / 1000.0);
            let load = [(entry.busy_cores as f64 / weight).to_bits(), 0];
            return Rank { is_fed: true, priority: Reverse(Priority::default()), load, ..rank };
        }
        if policy.fair_share {
            rank.load = self.history.standing(terms, now, &self.rules).map(f64::to_bits);
        }
        if policy.order == QueueOrder::Learned {
            rank.urgency = Reverse(self.urgency(entry).to_bits());
        }
        rank
    }

    fn urgency(&self, Entry { demand, reason, .. }: &Entry) -> f64 {
        let wait = (self.queue.ranked_at - demand.waits_since).max(0);
        let limit = demand.terms.time_limit.or(demand.wants.first().and_then(|want| want.shape.time_limit));
        let urgency = wait as f64 / self.history.prediction(&demand.terms.user, limit);
        // The job that is next in line yields only to one that has waited for longer than it will run, and will end.
        match (reason, self.queue.bar) {
            _ if wait >= LONG_WAIT => f64::INFINITY,
            (Some(WaitReason::Room { .. }), _) => urgency.max(1.0),
            (_, Some(bar)) if limit.is_none() => urgency.min(bar.next_down()),
            _ => urgency,
        }
    }

    /// Puts each job that has changed in its line.
    pub(super) fn file(&mut self, plan: &mut Plan) {
        let mut changed = BTreeSet::new();
        for job in std::mem::take(&mut self.unfiled) {
            let Some(entry) = self.jobs.get_mut(&job) else { continue };
            let (demand, former) = (&entry.demand, entry.line.take());
            let likeness = demand.is_waiting().then(|| {
                let mut shapes: Vec<_> = demand.wants.iter().map(|want| want.shape.clone()).collect();
                shapes.dedup();
                Likeness { terms: demand.terms.clone(), shapes, own: demand.started.map(|_| job) }
            });
            if let Some(line) = former.and_then(|id| self.queue.lines.get_mut(&id)) {
                line.jobs.remove(&job);
            }
            changed.extend(former);
            let Some(likeness) = likeness else {
                entry.reason = None;
                continue;
            };
            let id = self.queue.by_likeness.get(&likeness).copied().unwrap_or_else(|| self.open_line(likeness, job));
            let (line, entry) = (self.queue.lines.get_mut(&id).expect("it is listed"), self.jobs.get_mut(&job));
            line.jobs.insert(job);
            changed.insert(id);
            let entry = entry.expect("it was just found");
            entry.line = Some(id);
            if former != Some(id) || entry.reason.is_none() {
                let reason = line.obstacle.clone().unwrap_or(WaitReason::Behind);
                self.give_reason(job, reason, plan);
            }
        }
        changed.into_iter().for_each(|line| self.rank_line(line));
    }

    pub(super) fn unfile(&mut self, job: JobKey, line: LineId) {
        self.queue.lines.entry(line).and_modify(|line| _ = line.jobs.remove(&job));
        self.rank_line(line);
    }

    fn open_line(&mut self, likeness: Likeness, job: JobKey) -> LineId {
        let (classes, obstacle) = self.assess(job);
        self.queue.last_id += 1;
        self.queue.by_likeness.insert(likeness.clone(), self.queue.last_id);
        self.queue
            .lines
            .insert(self.queue.last_id, Line { likeness, jobs: BTreeSet::new(), classes, obstacle, head: None });
        self.queue.last_id
    }

    pub(super) fn rank_line(&mut self, id: LineId) {
        let Some(line) = self.queue.lines.get(&id) else { return };
        let head = line.jobs.first().filter(|_| line.obstacle.is_none()).map(|job| self.rank(*job));
        let Queue { lines, heads, by_likeness, .. } = &mut self.queue;
        let line = lines.get_mut(&id).expect("it was just found");
        // The job may head another line by now, with the same rank.
        if let Some(former) = std::mem::replace(&mut line.head, head).filter(|former| heads.get(former) == Some(&id)) {
            heads.remove(&former);
        }
        heads.extend(head.map(|head| (head, id)));
        if line.jobs.is_empty() {
            by_likeness.remove(&line.likeness);
            lines.remove(&id);
        }
    }

    /// Ranks change with time, and which jobs could run at all with the nodes.
    pub(super) fn rank_all(&mut self, now: Time, plan: &mut Plan) {
        self.queue.ranked_at = now;
        let explained = self.explained.iter().filter_map(|job| self.jobs.get(job));
        let next =
            explained.filter(|it| it.demand.started.is_none() && matches!(it.reason, Some(WaitReason::Room { .. })));
        self.queue.bar = next.map(|entry| self.urgency(entry)).reduce(f64::min);
        let have_nodes_changed = std::mem::take(&mut self.have_nodes_changed);
        for id in Vec::from_iter(self.queue.lines.keys().copied()) {
            if have_nodes_changed {
                self.assess_again(id, plan);
            }
            self.rank_line(id);
        }
    }

    fn assess_again(&mut self, id: LineId, plan: &mut Plan) {
        let (classes, obstacle) = self.assess(*self.queue.lines[&id].jobs.first().expect("an empty line is closed"));
        let line = self.queue.lines.get_mut(&id).expect("it is listed");
        line.classes = classes;
        if std::mem::replace(&mut line.obstacle, obstacle.clone()) != obstacle {
            for job in line.jobs.clone() {
                self.give_reason(job, obstacle.clone().unwrap_or(WaitReason::Behind), plan);
            }
        }
    }

    /// The classes that a job could use, or why the available nodes would not do even if they were idle.
    fn assess(&self, job: JobKey) -> (Vec<usize>, Option<WaitReason>) {
        let demand = &self.jobs[&job].demand;
        if !demand.lent.is_empty() {
            return (demand.lent.iter().filter_map(|(node, _)| Some(self.nodes.get(*node)?.class)).collect(), None);
        }
        let mut shapes: Vec<_> = demand.wants.iter().map(|want| &want.shape).collect();
        shapes.dedup();
        let asks = shapes.iter().flat_map(|shape| Ask::all(&demand.terms, shape, demand.started.is_none()));
        let viable: Vec<_> = asks.filter(|ask| ask.fits_on(&self.nodes, ask.available(&self.nodes))).collect();
        let classes: BTreeSet<_> = viable.iter().flat_map(|ask| ask.classes(&self.nodes)).map(|(id, _)| id).collect();
        let misfit = || Misfit::of(&self.nodes, &demand.terms, shapes[0], demand.started.is_none());
        let unavailable = || {
            let would_do = |ask: Ask| {
                let open = ask.candidates(&self.nodes).filter(|node| node.availability != Availability::Closed);
                ask.fits_on(&self.nodes, open)
            };
            let needs_workstations = Ask::all(&demand.terms, shapes[0], demand.started.is_none()).any(would_do);
            if needs_workstations { WaitReason::Workstations } else { WaitReason::NodesUnavailable }
        };
        let obstacle = classes.is_empty().then(|| misfit().map_or_else(unavailable, WaitReason::Misfit));
        (classes.into_iter().collect(), obstacle)
    }

    /// Some of those that the nodes could not hold, from the front of each line.
    pub(super) fn set_aside(&self, count: usize) -> Vec<JobKey> {
        let lines = Vec::from_iter(self.queue.lines.values().filter(|line| line.obstacle.is_some()));
        let mut jobs = Vec::from_iter(lines.iter().flat_map(|line| line.jobs.iter().copied().enumerate().take(count)));
        jobs.sort_unstable();
        jobs.into_iter().take(count).map(|(_, job)| job).collect()
    }

    /// The first jobs in the order in which they are served.
    pub fn front(&self, count: usize) -> Vec<JobKey> {
        let mut walk = Walk::default();
        let next = || {
            let (job, line) = walk.next(&self.queue)?;
            walk.add_follower(self, job, line);
            Some(job)
        };
        std::iter::from_fn(next).take(count).collect()
    }
}
