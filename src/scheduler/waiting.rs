//! What becomes of a job that found no room in its turn: the nodes that it claims, and the reason that it is given.

use super::ask::Ask;
use super::calendar::Clash;
use super::claims::Opening;
use super::gather::Found;
use super::nodes::Node;
use super::pass::Pass;
use super::{NEVER, Plan, Planner, WaitReason};
use crate::model::JobKey;

impl Planner {
    pub(super) fn wait(
        &self,
        job: JobKey,
        index: usize,
        found: &Found,
        pass: &mut Pass,
        plan: &mut Plan,
    ) -> WaitReason {
        let (asks, demand) = (self.asks(job, index), &self.jobs[&job].demand);
        let (want, terms) = (&demand.wants[index], &demand.terms);
        let promise = |pass: &mut Pass, ask| {
            self.further_taking(job, ask).amounts(terms).for_each(|(meter, amount)| pass.promised.add(meter, amount));
        };
        if !pass.claims.is_thorough() {
            asks.iter().flat_map(|ask| ask.classes(&self.nodes)).for_each(|(class, _)| pass.claims.close_class(class));
            asks.first().into_iter().for_each(|ask| promise(pass, ask));
            return WaitReason::Behind;
        }
        if found.is_too_dear {
            return self.nearest_limit(terms, pass);
        }
        let room = |units| WaitReason::Room { shape: want.shape.clone(), unit: terms.unit, units };
        let run = pass.now..self.jobs[&job].end_of(&want.shape, pass.now);
        let clash = |node: &Node| self.calendar.clash(node, &terms.reservation, &run);
        let is_open =
            |ask: &&Ask| ask.fits_on(&self.nodes, ask.available(&self.nodes).filter(|node| clash(node).is_none()));
        let open: Vec<_> = asks.iter().filter(is_open).collect();
        if open.is_empty() {
            let clashes = asks.iter().flat_map(|ask| ask.available(&self.nodes)).filter_map(clash);
            return match clashes.min_by_key(|clash| matches!(clash, Clash::Outside)) {
                Some(Clash::Reserved { name, has_begun }) => {
                    WaitReason::Reserved { name: name.into(), has_begun, has_limit: run.end != NEVER }
                }
                Some(Clash::Outside) => WaitReason::OutsideReservation(terms.reservation.clone()),
                Some(Clash::HoursEnd) => WaitReason::HoursEnd,
                None => room(want.shape.least),
            };
        }
        let would_fit = open[0].is_met_by(found.tally + found.denied);
        let behind = if would_fit && found.has_gap { WaitReason::WouldDelay } else { WaitReason::Behind };
        if open.iter().flat_map(|ask| ask.classes(&self.nodes)).all(|(class, _)| pass.claims.is_closed(class)) {
            return behind;
        }

        let choices = open.into_iter().map(|ask| {
            let usable: Vec<_> = ask.available(&self.nodes).filter(|node| clash(node).is_none()).collect();
            let is_free_to_claim = |node: &&Node| !pass.claims.covers(node.key) && self.could_grow_on(job, ask, node);
            let claimed: Vec<_> = usable.iter().copied().filter(is_free_to_claim).collect();
            // It counts on nodes that others have claimed only if it cannot do without.
            let counted = if ask.fits_on(&self.nodes, claimed.iter().copied()) { &claimed } else { &usable };
            let opening = Opening::find(&self.nodes, ask, counted, pass.now);
            (ask, usable.iter().any(|node| pass.claims.covers(node.key)), claimed, opening)
        });
        let best = choices.min_by_key(|(_, _, claimed, opening)| (claimed.is_empty(), opening.start));
        let (ask, has_rivals, claimed, opening) = best.expect("one is open");
        if claimed.is_empty() {
            return if has_rivals { behind } else { room(ask.least) };
        }
        let own = self.allowance(job, pass);
        let affordable = (own.busy_cores.min(own.held_cores) / u64::from(want.shape.cores)).min(own.units.into());
        let wanted = (u64::from(want.runs) * u64::from(want.shape.least)).min(affordable).max(ask.least.into());
        promise(pass, ask);
        if self.preempt(job, ask, wanted, &claimed, plan) {
            pass.claims.close(&self.nodes, claimed.into_iter());
            return WaitReason::Preempting;
        }
        let reason = match opening.is_only_away {
            _ if would_fit => behind,
            true => WaitReason::Reconnecting,
            false => room(ask.least),
        };
        pass.claims.add(ask, wanted, opening, &claimed);
        reason
    }

    /// What a job's own runs leave of a node may be too little for another, and is then for later jobs.
    fn could_grow_on(&self, job: JobKey, ask: &Ask, node: &Node) -> bool {
        let (class, own) = (self.nodes.class(node), self.nodes.holding(node.key, job).filter(|it| !it.is_leaving));
        own.is_none_or(|own| ask.units_at_home(&class.build, class.whole - own.busy) > 0)
    }
}
