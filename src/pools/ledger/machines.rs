//! Keeping the members and the provider's machines in step.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use super::{Ledger, Member, Outcome, Sight, State};
use crate::model::log::Severity;
use crate::model::node::Health;
use crate::model::pool::{PoolFault, PoolFaultKind};
use crate::model::{hostlist, shorten};
use crate::pools::{Listing, Machine};

/// A list that changes while its pages are read may skip a machine once.
const MISSES: u8 = 2;
/// A machine that is still listed this long after its deletion is deleted again.
const DELETION_SECONDS: u64 = 60;
/// Beyond this, Oracle refuses every request anyway.
const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Order(Vec<String>),
    Delete(Vec<String>),
}

impl Ledger {
    /// `is_current` is false if one of the pool's calls was under way when the listing began.
    pub fn compare(&mut self, listing: &Listing, is_current: bool, nodes: &[Sight]) {
        self.notice_losses(listing, nodes);
        let (known, mut strangers) = (HashSet::<_>::from_iter(self.strangers.clone()), Vec::new());
        for machine in &listing.machines {
            if self.members.iter().all(|it| it.node.machine.as_ref() != Some(&machine.id))
                && !self.bind(machine, known.contains(&machine.id), listing)
            {
                strangers.push(machine.id.clone());
            }
        }
        // While a member's machine is missing, a new one may be what the provider has made in its place.
        let is_missing = |id: &String| listing.machines.iter().all(|it| it.id != *id);
        if listing.tally.is_some() && self.members.iter().flat_map(|it| &it.node.machine).any(is_missing) {
            strangers.retain(|id| known.contains(id));
        }
        let new = strangers.iter().filter(|id| !known.contains(*id));
        let new = shorten(&hostlist::fold(new.map(String::as_str)), 1000);
        if !new.is_empty() {
            self.log(
                Severity::Info,
                None,
                format!("The provider lists {new}, which the pool did not order and leaves alone."),
            );
        }
        self.strangers = strangers;
        let addresses = listing.machines.iter().filter_map(|it| Some((&it.id, it.addresses.as_ref()?.first()?)));
        let addresses: HashMap<_, _> = addresses.collect();
        for Member { node, .. } in &mut self.members {
            node.machine.iter().filter_map(|id| addresses.get(id)).for_each(|it| node.address = it.to_string());
        }
        if is_current {
            self.give_up_on_orders(listing);
        }
    }

    fn notice_losses(&mut self, listing: &Listing, nodes: &[Sight]) {
        for index in (0..self.members.len()).rev() {
            let member = &mut self.members[index];
            let Some(id) = &member.node.machine else { continue };
            // An agent that answers outweighs the list.
            let is_there = listing.machines.iter().any(|it| it.id == *id)
                || nodes.iter().any(|it| it.name == member.node.name && it.health == Health::Ok);
            member.misses = if is_there { 0 } else { member.misses + 1 };
            if member.misses < MISSES {
                continue;
            }
            let (name, state, is_asked) = (member.node.name.clone(), member.node.state, member.is_asked);
            (member.node.machine, member.misses) = (None, 0);
            match state {
                State::Deleting if is_asked => self.tell(Severity::Info, &name, "is deleted."),
                State::Deleting => self.tell(Severity::Info, &name, "is no longer listed."),
                State::Ready | State::Draining => {
                    self.tell(Severity::Warning, &name, "is gone: the provider no longer lists it.")
                }
                _ => self.fail(index, &PoolFaultKind::Vanished.because("the provider listed it, and no longer does")),
            }
            // It may be listed again, and a provider that keeps a number of machines would make another.
            let may_return = (state != State::Deleting || !is_asked) && (listing.tally.is_some() || !self.is_slurms());
            match state {
                State::Ready | State::Draining | State::Deleting if may_return => {
                    self.members[index].enter(State::GivenUp, self.now);
                    self.members[index].node.planned_at = self.now;
                }
                State::Ready | State::Draining | State::Deleting => drop(self.members.remove(index)),
                _ => {}
            }
            self.settle(&name, false, Outcome::Succeeded, None);
        }
    }

    /// Says whether a machine that was no member's is one's now.
    fn bind(&mut self, machine: &Machine, is_stranger: bool, listing: &Listing) -> bool {
        let is_for = |it: &Member| match listing.tally {
            _ if is_stranger => false,
            Some(_) => machine.made_at.is_none_or(|at| at + CLOCK_SKEW >= it.node.planned_at),
            None => it.node.name == machine.id,
        };
        let find = |state| self.members.iter().position(|it| it.node.state == state && is_for(it));
        let is_slurms = listing.tally.is_none() && self.terms.slurm_nodes.contains(&machine.id);
        let planned = self.members.iter().position(|it| it.node.state == State::Planned && it.node.name == machine.id);
        let index = match (find(State::Ordered), find(State::GivenUp)) {
            (Some(index), _) => {
                self.change(index, State::Booting, "has a machine, and boots.");
                index
            }
            (None, Some(index)) => {
                self.members[index].is_forced = true;
                self.change(index, State::Draining, "got a machine after it was given up.");
                index
            }
            // The head's settings make it the pool's own.
            (None, None) if is_slurms => {
                let index = planned.unwrap_or_else(|| self.add_member(&machine.id));
                self.members[index].enter(State::Booting, self.now);
                index
            }
            (None, None) => return false,
        };
        self.members[index].node.machine = Some(machine.id.clone());
        true
    }

    fn add_member(&mut self, name: &str) -> usize {
        self.members.push(Member::new(name, self.now));
        self.members.len() - 1
    }

    fn give_up_on_orders(&mut self, listing: &Listing) {
        let (tally, ordered) = (listing.tally.as_ref(), self.count(|it| it.node.state == State::Ordered));
        // Before those that fail just now, whose order may be in doubt.
        let (now, memory) = (self.now, Duration::from_secs(self.settings.join_seconds));
        let is_void = |it: &Member| tally.map_or(it.node.since + memory <= now, |tally| tally.to_come <= ordered);
        self.members.retain(|it| it.node.state != State::GivenUp || listing.is_busy || !is_void(it));
        for index in 0..self.members.len() {
            let Member { node, refusal, is_asked, .. } = &self.members[index];
            let fault = match node.state {
                State::Planned if self.strangers.contains(&node.name) => {
                    Some(PoolFaultKind::Refused.because("it has a machine of that name which is not the pool's"))
                }
                // Someone else's order, which is withdrawn with this one, keeps the provider busy.
                State::Planned if self.has_passed(node.since, self.settings.join_seconds) => {
                    let stuck = tally.filter(|it| it.to_come > ordered);
                    stuck
                        .map(|it| it.fault.clone().unwrap_or(PoolFaultKind::Unavailable.because("it is still scaling")))
                }
                State::Ordered => {
                    let of_launch =
                        tally.and_then(|it| it.fault.clone().filter(|_| *is_asked || it.to_come >= ordered));
                    refusal.clone().or(of_launch)
                }
                _ => None,
            };
            fault.inspect(|fault| self.fail(index, fault));
        }
    }

    /// What to ask of the provider after a current listing. It is committed first.
    pub fn next_call(&mut self, listing: &Listing) -> Option<Call> {
        let is_ordered = |it: &Member| it.node.state == State::Ordered;
        let (to_come, ordered) = (listing.tally.as_ref().map(|it| it.to_come), self.count(is_ordered));
        // If a machine comes while its order is withdrawn, the provider deletes one of its own choice. So a launch that
        // is going well is left to end, and its machines are deleted by name.
        let has_failed = listing.tally.as_ref().is_some_and(|it| it.fault.is_some());
        let is_overdue = |since| self.has_passed(since, self.settings.join_seconds);
        let waits_in_vain = |it: &Member| match it.node.state {
            State::GivenUp => has_failed || is_overdue(it.node.planned_at),
            // Someone else's order, which does not come, has long kept the pool from deleting.
            State::Deleting => is_overdue(it.node.since),
            _ => false,
        };
        if to_come > Some(ordered) && self.count(waits_in_vain) > 0 {
            return Some(Call::Order(self.names(is_ordered)));
        }
        if listing.is_busy {
            return None;
        }
        let room = self.terms.max.saturating_sub(self.size() + ordered) as usize;
        let leaving = self.names(|it| matches!(it.node.state, State::Draining | State::Deleting));
        for name in
            self.names(|it| it.node.state == State::Planned && !leaving.contains(&it.node.name)).iter().take(room)
        {
            self.members.retain(|it| it.node.name != *name || it.node.state != State::GivenUp);
            let index = self.members.iter().position(|it| it.node.name == *name).expect("it was just named");
            self.change(index, State::Ordered, "is ordered.");
        }
        let names = self.names(|it| is_ordered(it) && (to_come.is_some() || !it.is_asked));
        let order = (names.len() as u32 > to_come.unwrap_or(0)).then_some(Call::Order(names));
        let is_due = |it: &&Member| {
            let is_awaited = it.is_asked && !self.has_passed(it.node.since, DELETION_SECONDS);
            it.node.state == State::Deleting && it.misses == 0 && !is_awaited
        };
        let mut due = Vec::from_iter(self.members.iter().filter(is_due).map(|it| &it.node));
        due.sort_by_key(|node| node.since);
        let ids = due.iter().filter_map(|node| node.machine.clone()).take(to_come.map_or(usize::MAX, |_| 1));
        let deletion = Some(Vec::from_iter(ids)).filter(|ids| !ids.is_empty()).map(Call::Delete);
        let call = if self.has_just_ordered && to_come.is_none() { deletion.or(order) } else { order.or(deletion) };
        self.has_just_ordered = matches!(call, Some(Call::Order(_)));
        call
    }

    pub fn hear(&mut self, call: &Call, fault: Option<&PoolFault>) {
        for member in &mut self.members {
            match (call, member.node.state) {
                (Call::Order(names), State::Ordered) if names.contains(&member.node.name) => {
                    member.is_asked |= fault.is_none();
                    member.refusal = fault.filter(|it| it.kind != PoolFaultKind::Unavailable).cloned();
                }
                // After a failure the others have their turn first.
                (Call::Delete(ids), State::Deleting)
                    if member.node.machine.as_ref().is_some_and(|id| ids.contains(id)) =>
                {
                    (member.is_asked, member.node.since) = (fault.is_none(), self.now);
                }
                _ => {}
            }
        }
    }

    pub fn leaving_machines(&self) -> Vec<String> {
        self.members
            .iter()
            .filter(|it| it.node.state == State::Deleting)
            .filter_map(|it| it.node.machine.clone())
            .collect()
    }

    /// The listed machine that an agent runs on. `is_behind_nat` if its address is one that machines share.
    pub fn identify<'a>(
        &self,
        listing: &'a Listing,
        name: &str,
        address: IpAddr,
        is_behind_nat: bool,
    ) -> Option<&'a Machine> {
        let is_at = |it: &&Machine| it.addresses.as_ref().is_some_and(|all| all.contains(&address));
        let is_named = |it: &&Machine| it.host_name.eq_ignore_ascii_case(name);
        let named =
            listing.machines.iter().filter(is_named).find(|it| is_at(it) || is_behind_nat || it.addresses.is_none());
        let there = Vec::from_iter(listing.machines.iter().filter(is_at));
        // The listing may be older than its machine, and show the one that had its address before.
        let is_awaited =
            self.count(|it| it.node.state == State::Ordered && it.node.name.eq_ignore_ascii_case(name)) > 0;
        named.or(there.first().copied().filter(|_| there.len() == 1 && !is_behind_nat && !is_awaited))
    }

    /// Takes in a machine that was not ordered, but is among the provider's number and has the pool's credential.
    pub fn adopt(&mut self, machine: &Machine, name: &str) {
        let index = self.add_member(name);
        self.strangers.retain(|id| *id != machine.id);
        self.members[index].node.machine = Some(machine.id.clone());
        self.change(
            index,
            State::Booting,
            &format!("is {}, which was not ordered but has the pool's credential.", machine.id),
        );
    }
}
