//! What a job could start now, and what holds the rest back.

use jiff::Timestamp;

use super::ActiveJob;
use crate::backend::builtin::allocation::Allocation;
use crate::model::NodeKey;
use crate::model::job::{JobState, Obstacle};
use crate::model::node::{Health, Node};
use crate::model::spec::TaskKind;
use crate::scheduler::{Demand, Meter, Share, Stage, WaitReason, Want};

impl ActiveJob {
    /// `lent` is what it needs back, if it is suspended.
    pub fn demand(&mut self, lent: Vec<(NodeKey, Share)>, now: Timestamp) -> Demand {
        while std::mem::take(&mut self.needs_review) {
            (0..self.tasks.len()).for_each(|index| self.review(index));
        }
        let is_resting = self.rests_until.is_some_and(|until| now < until);
        let may_start = lent.is_empty() && self.stop().is_none() && !is_resting && self.hindrance(now).is_none();
        let demand = Demand { lent, ..self.demand_of(|task| if may_start { task.runs() } else { 0 }) };
        self.waits.take_if(|_| !demand.is_waiting());
        demand
    }

    /// What all of its tasks will want in their time.
    pub fn full_demand(&self) -> Demand {
        self.demand_of(|task| task.kind.is_work().into())
    }

    fn demand_of(&self, runs: impl Fn(&super::Task) -> u32) -> Demand {
        let wanting = self.tasks.iter().filter(|task| runs(task) > 0);
        Demand {
            terms: self.terms.clone(),
            waits_since: self.job.submitted_at.max(self.spec.hold_until.unwrap_or_default()).as_millisecond(),
            started: self.clock_start().map(|start| start.as_millisecond()),
            wants: wanting
                .map(|task| Want { task: task.progress.number, runs: runs(task), shape: task.shape.clone() })
                .collect(),
            lent: Vec::new(),
        }
    }

    /// What keeps it out of the queue, as a sentence.
    pub fn hindrance(&self, now: Timestamp) -> Option<String> {
        if self.job.facts.draft {
            return Some("It has not been submitted yet.".into());
        }
        if let Some(stop) = &self.memo.graceful_stop {
            return Some(format!("{} What runs goes on to its end.", self.explain(stop)));
        }
        let hold = self.memo.hold.as_ref().map(|hold| match hold.is_imposed {
            true => format!("Held by {}. An operator can release it.", hold.by),
            false => format!("Held by {}. Release it to let it start.", hold.by),
        });
        let awaited = || self.memo.awaited.iter().max_by_key(|it| it.state.has_ended()).map(|it| it.reason());
        let until = self.spec.hold_until.filter(|until| now < *until);
        hold.or_else(awaited).or_else(|| until.map(|_| "Held until the time that was set for it.".into()))
    }

    /// For programs, what [`Self::why_it_waits`] tells people.
    pub fn obstacle(&self, is_paused: bool) -> Option<Obstacle> {
        use WaitReason::*;
        let awaited = &self.memo.awaited;
        Some(match (&self.memo.hold, &self.waits) {
            _ if self.stop().is_some() => Obstacle::Stopping,
            (Some(hold), _) if hold.is_imposed => Obstacle::OperatorsHold,
            (Some(_), _) => Obstacle::OwnHold,
            _ if awaited.iter().any(|it| it.state.has_ended()) => Obstacle::JobsInVain,
            _ if !awaited.is_empty() => Obstacle::Jobs,
            _ if self.spec.hold_until.is_some_and(|until| Timestamp::now() < until) => Obstacle::StartTime,
            _ if is_paused => Obstacle::Pause,
            (_, None) => return None,
            (_, Some(Room { .. } | Preempting | Suspended | Reconnecting)) => Obstacle::Room,
            (_, Some(Behind | WouldDelay)) => Obstacle::Turn,
            (_, Some(OwnLimit)) => Obstacle::OwnLimit,
            (_, Some(Limit { meter: Meter::License(_), .. })) => Obstacle::Licenses,
            (_, Some(Limit { .. } | Budget(_))) => Obstacle::SiteLimit,
            (_, Some(BeforeReservation(_) | AfterReservation(_) | OutsideReservation(_))) => Obstacle::Reservation,
            (_, Some(_)) => Obstacle::Nodes,
        })
    }

    /// Lets a task go once those that it depends on have finished, and cancels it once one of them cannot.
    fn review(&mut self, index: usize) {
        let task = &self.tasks[index];
        if task.is_ready || task.kind != TaskKind::Basic || task.progress.counts.queued == 0 || self.stop().is_some() {
            return;
        }
        let is_enough =
            |state: JobState| state == JobState::Finished || state.has_ended() && self.spec.run_dependents_anyway;
        let states = self.parents[index].iter().map(|&parent| (parent, self.tasks[parent].progress.counts.state()));
        let reason = match states.filter(|(_, state)| !is_enough(*state)).min_by_key(|(_, state)| !state.has_ended()) {
            None => {
                self.tasks[index].is_ready = true;
                String::new()
            }
            Some((parent, state)) if state.has_ended() => {
                self.tasks[index].cancel(0..u32::MAX);
                self.needs_review = true;
                format!("It depends on {}, which did not finish.", self.spec.task_label(parent))
            }
            Some((parent, _)) => format!("It waits for {}.", self.spec.task_label(parent)),
        };
        let task = &mut self.tasks[index];
        task.is_touched |= task.progress.reason != reason;
        task.progress.reason = reason;
    }

    /// `held` are its allocations, and `pause` is why nothing starts on the cluster.
    pub fn why_it_waits(&self, held: &[(&Allocation, &Node)], pause: Option<&str>) -> String {
        if let Some((_, node)) = held.iter().find(|(_, node)| node.health != Health::Ok) {
            return format!("{} is unreachable. The runs there go on, and are given up if it stays away.", node.name);
        }
        if let Some(stop) = self.stop() {
            return format!("{} Its processes are being stopped.", self.explain(stop));
        }
        if self.job.facts.draft || self.memo.graceful_stop.is_some() {
            return self.hindrance(Timestamp::now()).unwrap_or_default();
        }
        if self.memo.suspended_at.is_some() {
            return WaitReason::Suspended.to_string();
        }
        if held.iter().any(|(allocation, _)| !allocation.grants.is_empty()) {
            return String::new();
        }
        let has_work = !self.tasks.iter().all(|task| task.is_over());
        let paused = pause.map(|why| format!("The start of jobs is paused: {why}"));
        let waits = self.waits.as_ref().map(|reason| match &self.tidings {
            Some((Stage::Denied, tidings)) if !reason.is_lack_of_nodes() => format!("{reason} {tidings}"),
            Some((_, tidings)) => tidings.clone(),
            None => reason.to_string(),
        });
        match self.hindrance(Timestamp::now()).or(paused).or(waits) {
            Some(reason) if has_work => reason,
            None if has_work && self.rests_until.is_some() => {
                "Its last run could not start, or ended at once. It is tried again in a moment.".into()
            }
            _ if !has_work && self.spec.run_until_canceled => {
                "It has no task left, and runs until it is canceled.".into()
            }
            _ => String::new(),
        }
    }
}
