//! Growing and shrinking with the queue.

use std::ops::RangeInclusive;

use super::{Ledger, Member, Request, Sight, State};
use crate::model::log::Severity;
use crate::model::node::{Health, NodeState};
use crate::model::pool::PoolFaultKind;
use crate::model::{Invalid, units};

impl Ledger {
    pub fn is_capped(&self) -> bool {
        self.settings.monthly_cap.is_some_and(|cap| self.spent >= cap)
    }

    /// Then nothing counts towards its cap.
    pub fn lacks_rate(&self) -> bool {
        self.settings.monthly_cap.is_some() && self.terms.hourly_rate.is_none()
    }

    /// The sizes that autoscaling keeps to just now.
    pub fn bounds(&self) -> RangeInclusive<u32> {
        if self.is_capped() { 0..=0 } else { self.settings.bounds(self.terms.max, self.now) }
    }

    /// How many more nodes it would order by itself now.
    pub fn room(&self) -> u32 {
        let taken = self.count(|it| it.node.state != State::GivenUp);
        let room = self.bounds().end().saturating_sub(self.target()).min(self.terms.max.saturating_sub(taken));
        if self.settings.autoscale && !self.is_paused() && !self.lacks_rate() { room } else { 0 }
    }

    /// Why it has no room, as part of a sentence.
    pub fn hindrance(&self) -> Option<String> {
        let most = *self.bounds().end();
        Some(match self.paused_until.filter(|_| self.is_paused()).and(self.trouble.as_ref()) {
            _ if self.is_capped() => "it has reached its spending cap for this month".into(),
            _ if self.is_slurms() || self.room() > 0 => return None,
            _ if !self.settings.autoscale => "its autoscaling is off".into(),
            _ if self.lacks_rate() => "it has a spending cap, and its nodes have no hourly rate".into(),
            Some(trouble) => format!("it pauses after a failure ({})", trouble.kind.heading().to_lowercase()),
            None if self.target() < most => "nodes that are leaving it must go first".into(),
            None if most < self.terms.max => format!("its schedule allows {} at this time", units::count(most, "node")),
            None => format!("it is at its maximum of {}", units::count(most, "node")),
        })
    }

    /// What to do by itself, and why. The queue could use `wanted` nodes beside those on their way, and `denied`
    /// more for which there is no room.
    pub fn autoscale(&mut self, nodes: &[Sight], wanted: u32, denied: u32) -> Option<(Request, String)> {
        let (now, target, (min, max)) = (self.now, self.target(), self.bounds().into_inner());
        let mut unwell = Vec::new();
        for Member { node, .. } in self.members.iter_mut().filter(|it| it.node.state == State::Ready) {
            let Some(sight) = nodes.iter().find(|it| it.name == node.name) else { continue };
            node.kept_for = match sight.state {
                _ if sight.is_busy || sight.is_unfit => String::new(),
                NodeState::Online if sight.health == Health::Lost => String::new(),
                NodeState::Online if self.terms.reserved.contains(&node.name) => "reserved".into(),
                NodeState::Online => String::new(),
                // Someone who took it offline means to look at it.
                state => format!("{state}: {}", sight.reason).trim_end_matches([':', ' ']).into(),
            };
            let is_idle = !sight.is_busy && node.kept_for.is_empty();
            node.idle_since = node.idle_since.or(Some(now)).filter(|_| is_idle);
            unwell.extend((sight.is_unfit || sight.health == Health::Lost && is_idle).then(|| node.name.clone()));
        }
        self.wanted_since = self.wanted_since.or(Some(now)).filter(|_| wanted > 0);
        self.explain(denied);
        let is_quiet = wanted + denied + self.coming() == 0 && (target >= min || !self.settings.autoscale);
        if is_quiet && self.paused_until.is_some_and(|until| until <= now) {
            self.forgive();
        }
        let (settings, nodes) = (&self.settings, |count: u32| units::count(count, "node"));
        if self.is_slurms() {
            return None;
        }
        if settings.autoscale && target > max {
            let reason = match self.is_capped() {
                true => "It has reached its spending cap for this month.".into(),
                false => format!("It may have {} at this time.", nodes(max)),
            };
            return Some((Request::Resize(max), reason));
        }
        if settings.replace_unhealthy && !unwell.is_empty() && !self.is_paused() && !self.is_capped() {
            return Some((Request::Replace(unwell), "It is lost, or has failed a check.".into()));
        }
        let for_queue = if self.wanted_since.is_some_and(|since| self.has_passed(since, settings.delay_seconds)) {
            wanted
        } else {
            0
        };
        let more = for_queue.max(min.saturating_sub(target)).min(self.room());
        if more > 0 {
            let reason = match (more > for_queue, self.coming()) {
                (true, _) => format!("It is to have at least {} at this time.", nodes(min)),
                (false, 0) => format!("Waiting work could use {}.", units::count(wanted, "more node")),
                (false, coming) => format!("Waiting work could use {} beside the {coming} on the way.", nodes(wanted)),
            };
            return Some((Request::Resize(target + more), reason));
        }
        // A job that spans nodes may be waiting for the idle ones and the new ones together.
        let is_growing = wanted > 0 || self.count(|it| (State::Ordered..State::Ready).contains(&it.node.state)) > 0;
        let mut idle =
            self.names(|it| it.node.idle_since.is_some_and(|since| self.has_passed(since, settings.idle_seconds)));
        idle.truncate(target.saturating_sub(min) as usize);
        let reason = format!("No work has come for {}.", units::duration(settings.idle_seconds));
        (settings.autoscale && !is_growing && !idle.is_empty()).then_some((Request::Remove(idle), reason))
    }

    /// For a request of its own that was refused, so that it is not made again at once.
    pub fn back_off(&mut self, refusal: &Invalid) {
        self.log(Severity::Warning, None, format!("It cannot grow. {refusal}"));
        self.stumble(&PoolFaultKind::FailedSetUp.because(refusal));
    }

    /// Not growing is a decision too.
    fn explain(&mut self, denied: u32) {
        let hindrance = self.hindrance().filter(|_| denied > 0);
        if let Some(hindrance) = hindrance.as_ref().filter(|it| self.told.as_ref() != Some(it)) {
            self.log(
                Severity::Info,
                None,
                format!("Waiting work could use {}, but {hindrance}.", units::count(denied, "more node")),
            );
        }
        self.told = hindrance;
    }
}
