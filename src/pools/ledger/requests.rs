//! Beginning an operation, and calling one off.

use super::{Ledger, Member, Outcome, State};
use crate::model::log::Severity;
use crate::model::pool::{PoolOperation, PoolOperationKind as Kind, PoolStep};
use crate::model::{Invalid, units};

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Resize(u32),
    Remove(Vec<String>),
    Replace(Vec<String>),
    /// These two are Slurm's. They pass over a node that is as they want it.
    Resume(Vec<String>),
    Suspend(Vec<String>),
}

impl Ledger {
    /// None if there is nothing to do. `free` gives the names of the series that nothing else has. A refusal changes nothing.
    pub fn begin(
        &mut self,
        request: Request,
        is_forced: bool,
        (by, reason): (&str, &str),
        free: &mut dyn Iterator<Item = String>,
    ) -> Result<Option<PoolOperation>, Invalid> {
        let (target, terms) = (self.target(), &self.terms);
        let state_of = |name: &String| self.members.iter().rfind(|it| it.node.name == *name).map(|it| it.node.state);
        let too_many = |field: &str| {
            Invalid::new(field, format!("{} has at most {}.", terms.name, units::count(terms.max, "node")))
        };
        let (kind, old, new) = match request {
            Request::Resume(ref names) | Request::Suspend(ref names)
                if let Some(other) = names.iter().find(|it| !terms.slurm_nodes.contains(it)) =>
            {
                return Err(Invalid::new("nodes", format!("{other} is not among the slurm_nodes of {}.", terms.name)));
            }
            Request::Resume(mut names) => {
                names.retain(|name| state_of(name) != Some(State::Ready));
                (Kind::Grow, Vec::new(), names)
            }
            Request::Suspend(mut names) => {
                names.retain(|name| state_of(name).is_some_and(|state| state != State::GivenUp));
                (Kind::Shrink, names, Vec::new())
            }
            _ if self.is_slurms() => {
                let how = "scontrol update NodeName=NAME State=POWER_UP, or POWER_DOWN_ASAP";
                return Err(Invalid::new("", format!("Slurm decides which nodes of {} run. Use {how}.", terms.name)));
            }
            Request::Resize(size) if size > terms.max => {
                return Err(too_many("size"));
            }
            Request::Resize(size) if size <= target => {
                // Force also ends the wait of an earlier shrink.
                let draining = if is_forced { self.waiting_for_work() } else { Vec::new() };
                (Kind::Shrink, [draining, self.most_dispensable(target - size)].concat(), Vec::new())
            }
            Request::Resize(size) => (Kind::Grow, Vec::new(), self.new_names(size - target, free)?),
            Request::Remove(ref names) | Request::Replace(ref names)
                if let Some(other) = names.iter().find(|it| state_of(it).is_none_or(|it| it == State::GivenUp)) =>
            {
                return Err(Invalid::new("nodes", format!("{other} is no node of the pool {}.", terms.name)));
            }
            Request::Remove(names) => (Kind::Shrink, names, Vec::new()),
            Request::Replace(names) => {
                let leaving = Vec::from_iter(names.iter().filter(|it| state_of(it) > Some(State::Ready)));
                if let Some(name) = leaving.first().filter(|_| !is_forced) {
                    return Err(Invalid::new(
                        "nodes",
                        format!("{name} is leaving already. Force would kill its work."),
                    ));
                }
                let new = self.new_names((names.len() - leaving.len()) as u32, free)?;
                (Kind::Replace, names, new)
            }
        };
        let unknown = Vec::from_iter(new.iter().filter(|it| state_of(it).is_none_or(|state| state > State::Ready)));
        if !unknown.is_empty() && self.is_capped() {
            return Err(Invalid::new("", format!("{} has reached its spending cap for this month.", terms.name)));
        }
        if kind == Kind::Grow && !unknown.is_empty() && target + unknown.len() as u32 > terms.max {
            return Err(too_many("nodes"));
        }
        if old.is_empty() && new.is_empty() {
            return Ok(None);
        }
        self.members.extend(Vec::from_iter(unknown.into_iter().map(|name| Member::new(name, self.now))));
        self.last_operation += 1;
        let step =
            |is_arrival| move |node: &String| PoolStep { node: node.clone(), is_arrival, state: Outcome::Running };
        let operation = PoolOperation {
            id: self.last_operation,
            kind,
            state: Outcome::Running,
            by: by.into(),
            reason: reason.into(),
            steps: old.iter().map(step(false)).chain(new.iter().map(step(true))).collect(),
            fault: None,
            began_at: self.now,
            ended_at: None,
        };
        self.log(Severity::Info, Some(operation.id), format!("{}. {reason}", operation.title()));
        self.operations.push(operation.clone());
        old.iter().for_each(|name| self.dismiss(name, is_forced));
        Ok(Some(self.ended.iter().find(|it| it.id == operation.id).cloned().unwrap_or(operation)))
    }

    /// The nodes that drain without force.
    pub fn waiting_for_work(&self) -> Vec<String> {
        self.names(|it| !it.is_forced && it.node.state == State::Draining)
    }

    /// Those that have not come yet, the latest first; then the idle, the kept and the busy, the oldest first.
    fn most_dispensable(&self, count: u32) -> Vec<String> {
        let mut staying = Vec::from_iter(self.members.iter().enumerate().filter(|(_, it)| it.is_staying()));
        staying.sort_by_key(|(place, Member { node, .. })| {
            (
                node.state,
                node.idle_since.is_none(),
                node.kept_for.is_empty(),
                if node.state == State::Ready { *place } else { !place },
            )
        });
        staying.into_iter().take(count as usize).map(|(_, it)| it.node.name.clone()).collect()
    }

    /// A name that has just failed comes last, since it may stand for a broken machine.
    fn new_names(&self, count: u32, free: &mut dyn Iterator<Item = String>) -> Result<Vec<String>, Invalid> {
        let (mut names, mut failed) = (Vec::new(), Vec::new());
        while names.len() < count as usize
            && let Some(name) = free.next()
        {
            match self.members.iter().rfind(|it| it.node.name == name) {
                Some(member) => failed.extend((member.node.state == State::GivenUp).then_some(name)),
                None => names.extend((!self.strangers.contains(&name)).then_some(name)),
            }
        }
        names.extend(failed.into_iter().take(count as usize - names.len()));
        match names.len() == count as usize {
            true => Ok(names),
            false => Err(Invalid::new(
                "",
                format!("The naming series has only {} left.", units::count(names.len() as u64, "name")),
            )),
        }
    }

    fn dismiss(&mut self, name: &str, is_forced: bool) {
        let Some(index) = self.members.iter().rposition(|it| it.node.name == name) else { return };
        self.members[index].is_forced |= is_forced;
        match self.members[index].node.state {
            State::Planned => drop(self.members.remove(index)),
            State::Ordered => {
                // Its machine is waited for from its order on.
                self.members[index].node.planned_at = self.members[index].node.since;
                self.members[index].enter(State::GivenUp, self.now);
            }
            State::Booting | State::Provisioning | State::Ready => self.members[index].enter(State::Draining, self.now),
            // So that the log tells of the work that is killed.
            State::Draining => self.members[index].is_asked &= !is_forced,
            State::Deleting | State::GivenUp => {}
        }
        self.settle(name, true, Outcome::Canceled, None);
        if self.members.iter().all(|it| it.node.name != name || it.node.machine.is_none()) {
            self.settle(name, false, Outcome::Succeeded, None);
        }
    }

    /// Nodes that have not come are given up, and those that still drain stay.
    pub fn cancel(&mut self, id: u32, by: &str) -> Result<(), String> {
        let operation = self.operations.iter().find(|it| it.id == id).ok_or(format!("Operation {id} has ended."))?;
        let open = operation.steps.iter().filter(|it| it.state == Outcome::Running);
        let (new, old): (Vec<_>, Vec<_>) = open.cloned().partition(|it| it.is_arrival);
        let may_stay = |it: &Member| it.node.state == State::Draining && it.has_served && !it.is_forced;
        let staying = self.names(|it| may_stay(it) && old.iter().any(|step| step.node == it.node.name));
        if new.is_empty() && staying.is_empty() {
            return Err(format!("Operation {id} is only deleting machines, which cannot be called off."));
        }
        if !staying.is_empty() && self.target() as usize + staying.len() - new.len() > self.terms.max as usize {
            return Err("Other nodes are planned in their place. Call those off first.".into());
        }
        self.log(Severity::Info, Some(id), format!("{by} calls it off."));
        for name in &staying {
            let member = self.members.iter_mut().find(|it| it.node.name == *name);
            member.into_iter().for_each(|it| it.enter(State::Ready, self.now));
            self.tell(Severity::Info, name, "stays.");
            self.settle(name, false, Outcome::Canceled, None);
        }
        new.iter().for_each(|step| self.dismiss(&step.node, false));
        Ok(())
    }
}
