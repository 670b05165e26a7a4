//! One walk through the queue: each job in its turn gets what it can, and then keeps later ones out of its way.

use std::collections::HashSet;

use super::ask::Ask;
use super::claims::Claims;
use super::gather::{Found, Reach};
use super::meters::{Meter, Meters};
use super::nodes::Nodes;
use super::queue::{LineId, Walk};
use super::{Holding, Part, Plan, Planner, Step, Time, WaitReason};
use crate::model::JobKey;
use crate::model::policy::{Policy, Rules, SchedulingMode};

/// Of a line that waits for one cause, so many jobs are told that cause. The rest wait behind them.
const EXPLAINED_PER_LINE: usize = 100;
/// A dispatch passes over so many jobs that cannot start, and leaves the rest to the review.
const QUICK_DEPTH: usize = 200;

pub struct Pass {
    pub now: Time,
    pub claims: Claims,
    /// How many more jobs that cannot start are looked at.
    depth: usize,
    /// What jobs that wait for nodes will need of the meters.
    pub promised: Meters,
    /// Those that an earlier job waits for.
    pub exhausted: HashSet<Meter>,
}

impl Pass {
    pub fn quick(now: Time, nodes: &Nodes) -> Self {
        let claims = Claims::by_class(nodes);
        Self { now, claims, depth: QUICK_DEPTH, promised: Meters::default(), exhausted: HashSet::new() }
    }

    pub fn thorough(now: Time, nodes: &Nodes, rules: &Rules) -> Self {
        let backfills = rules.policy.backfill_depth > 0;
        let depth = if backfills { rules.policy.backfill_depth } else { Policy::default().backfill_depth };
        Self { claims: Claims::by_node(nodes, backfills), depth: 1 + depth as usize, ..Self::quick(now, nodes) }
    }
}

/// What came of a job's turn.
#[derive(Default)]
struct Turn {
    has_gained: bool,
    /// Whether it looked for room, and found too little.
    has_searched: bool,
    /// None if it has all that it wants, or is to have another turn.
    waits: Option<WaitReason>,
}

impl Planner {
    pub(super) fn walk(&mut self, mut pass: Pass, plan: &mut Plan) {
        let (mut walk, is_thorough) = (Walk::default(), pass.claims.is_thorough());
        while pass.depth > 0 && (is_thorough || self.has_open_room(&pass)) {
            let Some((job, line)) = walk.next(&self.queue) else { break };
            let classes = &self.queue.lines[&line].classes;
            if !is_thorough && classes.iter().all(|class| pass.claims.is_closed(*class)) {
                continue;
            }
            // In Balanced mode it may have had a turn already, and have called its follower then.
            let is_first_turn = !self.unfiled.contains(&job);
            let Turn { has_gained, has_searched, waits } = self.serve(job, &mut pass, plan);
            if has_gained && is_first_turn {
                walk.add_follower(self, job, line);
            }
            match waits {
                None if self.jobs[&job].demand.is_waiting() => walk.add(self, job, line),
                None => {}
                Some(reason) if is_thorough => self.explain(job, (!has_gained).then_some(line), reason, plan),
                Some(_) => {}
            }
            pass.depth -= usize::from(!has_gained && (has_searched || !is_thorough));
        }
        self.file(plan);
        self.needs_dispatch = false;
    }

    fn has_open_room(&self, pass: &Pass) -> bool {
        let with_room = self.nodes.classes.iter().enumerate().filter(|(_, class)| !class.with_room.is_empty());
        let lingering = self.lingering.iter().filter_map(|(_, node)| Some(self.nodes.get(*node)?.class));
        with_room.map(|(id, _)| id).chain(lingering).any(|class| !pass.claims.is_closed(class))
    }

    fn explain(&mut self, job: JobKey, line: Option<LineId>, reason: WaitReason, plan: &mut Plan) {
        let line = line.filter(|_| reason.holds_for_like_jobs());
        let like = line.into_iter().flat_map(|line| self.queue.lines[&line].jobs.range(job..).take(EXPLAINED_PER_LINE));
        for job in Vec::from_iter(like.copied().chain([job])) {
            self.give_reason(job, reason.clone(), plan);
            self.explained.insert(job);
        }
    }

    /// What a job keeps is its own, whoever comes before it.
    pub(super) fn use_what_it_keeps(&mut self, job: JobKey, now: Time, plan: &mut Plan) {
        let Some(entry) = self.jobs.get(&job).filter(|entry| !entry.idle_on.is_empty()) else { return };
        let pass = &mut Pass::quick(now, &self.nodes);
        if entry.idle_on.iter().any(|node| self.nodes.holding(*node, job).is_some_and(|it| it.keeps)) {
            for index in 0..entry.demand.wants.len() {
                while self.start_runs(job, index, Reach::Kept, u32::MAX, pass, plan).is_ok_and(|runs| runs > 0) {}
            }
            self.count(job, |entry| entry.demand.wants.retain(|want| want.runs > 0));
        }
    }

    fn serve(&mut self, job: JobKey, pass: &mut Pass, plan: &mut Plan) -> Turn {
        let demand = &self.jobs[&job].demand;
        if !demand.lent.is_empty() {
            let has_gained = self.resume(job, pass, plan);
            return Turn { has_gained, has_searched: false, waits: (!has_gained).then_some(WaitReason::Suspended) };
        }
        let is_spent = self.rules.projects.get(&*demand.terms.project).is_some_and(|project| project.is_spent);
        let spent = is_spent.then(|| WaitReason::Budget(demand.terms.project.to_string()));
        if let Some(reason) = spent.or_else(|| self.calendar.closure(&demand.terms.reservation, pass.now)) {
            return Turn { waits: Some(reason), ..Turn::default() };
        }
        let is_sharing = self.rules.policy.mode == SchedulingMode::Balanced;
        let (mut turn, mut unmet) = (Turn::default(), Vec::<(usize, Option<Found>)>::new());
        'wants: for index in 0..demand.wants.len() {
            let wants = &self.jobs[&job].demand.wants;
            if unmet.iter().any(|(other, _)| wants[*other].shape == wants[index].shape) {
                continue;
            }
            while self.jobs[&job].demand.wants[index].runs > 0 {
                if let Some(reason) = self.limit_reached(job, index, pass) {
                    turn.waits.get_or_insert(reason);
                    unmet.push((index, None));
                    break;
                }
                match self.start_runs(job, index, Reach::Anywhere, if is_sharing { 1 } else { u32::MAX }, pass, plan) {
                    Ok(_) => turn.has_gained = true,
                    Err(found) => {
                        unmet.push((index, Some(found)));
                        break;
                    }
                }
                if is_sharing {
                    (turn.waits, unmet) = (None, Vec::new());
                    break 'wants;
                }
            }
        }
        for (index, found) in unmet.into_iter().rev() {
            let reason = found.map(|found| self.wait(job, index, &found, pass, plan));
            turn.has_searched |= reason.is_some();
            turn.waits = reason.or(turn.waits);
        }
        if turn.has_gained {
            self.count(job, |entry| entry.demand.wants.retain(|want| want.runs > 0));
        }
        turn
    }

    /// The ways in which a job can have its next run, or its minimum.
    pub(super) fn asks(&self, job: JobKey, index: usize) -> Vec<Ask> {
        let entry = &self.jobs[&job];
        let (terms, nodes) = (&entry.demand.terms, &self.nodes);
        let keeps_to_group = |ask: &Ask| {
            let group = ask.group.map(|group| &terms.groups[group]);
            group.is_none_or(|it| nodes.among(&entry.nodes).all(|node| nodes.class(node).build.groups.contains(it)))
        };
        let only_node = entry.nodes.first().copied().filter(|_| terms.is_single_node);
        let asks = Ask::all(terms, &entry.demand.wants[index].shape, entry.nodes.is_empty()).filter(keeps_to_group);
        let careful = |ask| {
            let ask = Ask { only_node, shuns: !terms.shunned.is_empty(), ..ask };
            Ask { shuns: ask.shuns && ask.fits_on(nodes, ask.available(nodes)), ..ask }
        };
        asks.map(careful).collect()
    }

    /// Starts up to `at_most` runs, or takes the job's minimum. Gives how many runs.
    fn start_runs(
        &mut self,
        job: JobKey,
        index: usize,
        reach: Reach,
        at_most: u32,
        pass: &mut Pass,
        plan: &mut Plan,
    ) -> Result<u32, Found> {
        let (entry, mut closest) = (&self.jobs[&job], Found::default());
        let (want, terms) = (entry.demand.wants[index].clone(), entry.demand.terms.clone());
        let is_minimum = entry.nodes.is_empty() && terms.min_units.is_some();
        let is_divisible =
            !is_minimum && want.shape.most == 1 && !want.shape.is_exclusive && want.shape.per_node.is_none();
        let (allowance, is_modest) = (self.allowance(job, pass), at_most == 1 && self.queue.heads.len() > 1);
        let end = entry.end_of(&want.shape, pass.now);
        for mut ask in self.asks(job, index).into_iter().filter(|_| want.runs > 0) {
            if is_divisible {
                ask.most = want.runs.min(at_most);
            } else if is_minimum || is_modest {
                ask.most = ask.least;
            }
            let found = self.gather(job, &ask, reach, allowance, end, pass);
            if !ask.is_met_by(found.tally) {
                closest = std::cmp::max_by_key(closest, found, |it| (it.tally.units + it.denied.units, it.is_too_dear));
                continue;
            }
            self.jobs.entry(job).and_modify(|entry| _ = entry.demand.started.get_or_insert(pass.now));
            for part in &found.parts {
                self.keep(job, part, is_minimum, end, plan);
            }
            let runs = match found.parts {
                _ if is_minimum => Vec::new(),
                parts if is_divisible => {
                    parts.iter().flat_map(|part| self.divide(job, &ask, part)).map(|it| vec![it]).collect()
                }
                parts => vec![parts],
            };
            let count = runs.len() as u32;
            runs.into_iter().for_each(|parts| self.run(job, want.task, parts, end, plan));
            self.jobs.entry(job).and_modify(|entry| entry.demand.wants[index].runs -= count);
            pass.claims.commit(found.debits);
            if is_minimum {
                while self.start_runs(job, index, Reach::Kept, u32::MAX, pass, plan).is_ok_and(|runs| runs > 0) {}
            }
            return Ok(count);
        }
        Err(closest)
    }

    fn divide(&self, job: JobKey, ask: &Ask, &Part { node, mut share, units }: &Part) -> Vec<Part> {
        let build = &self.nodes.class(self.nodes.get(node).expect("it has room")).build;
        let idle = self.nodes.holding(node, job).map(|it| it.idle).unwrap_or_default();
        let unit = |_| {
            let one = ask.take(build, share, idle, 1);
            share = share - one;
            Part { node, share: one, units: 1 }
        };
        (0..units).map(unit).collect()
    }

    fn keep(&mut self, job: JobKey, &Part { node, share, .. }: &Part, is_minimum: bool, until: Time, plan: &mut Plan) {
        let is_exclusive = self.jobs[&job].demand.terms.is_exclusive;
        if is_minimum || is_exclusive && self.nodes.holding(node, job).is_none_or(|it| !it.keeps) {
            let share = self.nodes.get(node).filter(|_| is_exclusive).map_or(share, |it| self.nodes.class(it).whole);
            self.set_holding(job, node, Some(Holding { idle: share, keeps: true, until, ..Holding::default() }));
            plan.steps.push((job, Step::Keep { node, share, is_minimum }));
        }
    }

    fn run(&mut self, job: JobKey, task: u32, parts: Vec<Part>, end: Time, plan: &mut Plan) {
        for &Part { node, share, units } in &parts {
            let former = self.nodes.holding(node, job).copied().unwrap_or_default();
            let idle = if former.keeps { former.idle - share } else { Default::default() };
            let (busy, units, until) = (former.busy + share, former.units + units, former.until.max(end));
            self.set_holding(job, node, Some(Holding { busy, units, idle, until, is_leaving: false, ..former }));
        }
        plan.steps.push((job, Step::Run { task, parts }));
    }

    /// It takes its cores back as soon as nobody before it has started on them, since it holds what others may wait for.
    fn resume(&mut self, job: JobKey, pass: &mut Pass, plan: &mut Plan) -> bool {
        let lent = self.jobs[&job].demand.lent.clone();
        if !lent.iter().all(|(node, share)| self.nodes.get(*node).is_none_or(|it| it.free.covers(*share))) {
            pass.claims.close(&self.nodes, lent.iter().filter_map(|(node, _)| self.nodes.get(*node)));
            return false;
        }
        for (node, share) in lent {
            let former = self.nodes.holding(node, job).copied().unwrap_or_default();
            self.set_holding(job, node, Some(Holding { busy: former.busy + share, ..former }));
        }
        self.count(job, |entry| entry.demand.lent.clear());
        plan.steps.push((job, Step::Resume));
        true
    }
}
