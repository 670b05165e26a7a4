//! What a supervisor does for each [`Command`].

use super::Supervisor;
use crate::agent::allocation::Command;
use crate::agent::keeper::{Charter, Order};
use crate::agent::os::activity;
use crate::agent::os::machine::uptime_ms;
use crate::agent::os::tree::Tree;
use crate::link::work::{Assignment, Ending, Usage};

impl Supervisor {
    pub(super) async fn obey(&mut self, command: Command) {
        match command {
            Command::Resume(head, from) => {
                self.head = Some(head);
                self.tell_unfit();
                self.commit(from);
                self.reports.is_due = true;
            }
            Command::Committed(to) => self.commit(to),
            Command::Limit(limits, devices) => {
                let allocation = &mut self.journal.charter.allocation;
                self.is_limited &= self.was_launched && (limits, &devices) == (allocation.limits, &allocation.devices);
                (allocation.limits, allocation.devices) = (limits, devices);
                self.apply_limits().await;
            }
            Command::Assign(assignment) => self.assign(assignment),
            Command::Order(order) => self.entrust(order),
            Command::Suspend(is_suspended) => self.suspend(is_suspended).await,
            Command::Deadline(left) => {
                let state = &mut self.journal.state;
                state.deadline = left.map(|left| state.suspended_at.unwrap_or_else(uptime_ms).saturating_add(left));
                self.save();
            }
            Command::Close { grace_ms } => self.close(Ending::Asked, grace_ms),
            Command::Forget => {
                (self.is_forgotten, self.head) = (true, None);
                self.close(Ending::Asked, 0);
            }
            Command::Admit(..) | Command::Step(..) if self.journal.state.ending.is_some() => {}
            Command::Step(step, reply) => {
                let allocation = &self.journal.charter.allocation;
                let is_ready = self.channel.is_some() && self.journal.state.suspended_at.is_none();
                if reply.send(is_ready).is_ok() && is_ready {
                    self.order(&Order::Step {
                        step,
                        cores: allocation.limits.cores,
                        devices: allocation.devices.clone(),
                    });
                }
            }
            Command::Admit(terminal, reply) => {
                self.journal.state.terminals.retain(|former| former.is_alive());
                self.journal.state.terminals.push(terminal);
                if self.agent.lookout.is_on() {
                    activity::give_lowest_priority(terminal);
                }
                self.save();
                let _ = reply.send((self.journal.charter.clone(), self.journal.state.cgroup.clone()));
            }
            Command::Measure if self.journal.state.is_over => {}
            Command::Measure => self.measure().await,
        }
    }

    /// At each heartbeat, which is also when all that may have slipped is put right.
    async fn measure(&mut self) {
        // A child of the keeper that hangs before its exec holds the socket open.
        if !self.journal.state.keeper.is_some_and(|keeper| keeper.is_alive()) {
            self.hear(None);
        }
        self.apply_limits().await;
        self.keep_suspended().await;
        let usage = self.with_tree(|tree| tree.usage()).await;
        self.usage.set(Usage { memory_mb: usage.memory_mb, ..self.usage.get() });
        self.count(usage);
    }

    fn commit(&mut self, offset: u64) {
        if self.reports.commit(offset) {
            self.order(&Order::Committed(offset));
        }
        // Only a cgroup sees what happens between two heartbeats; without one, the runs' own figures fill in.
        if self.journal.state.cgroup.is_none() {
            self.count(self.reports.usage);
        }
    }

    fn assign(&mut self, mut assignment: Assignment) {
        assignment.grants.retain(|grant| Some(grant.key) > self.last_grant);
        let Some(last) = assignment.grants.last().filter(|_| self.journal.state.ending.is_none()) else { return };
        self.last_grant = Some(last.key);
        self.entrust(Order::Assign(assignment));
    }

    /// To the keeper, or to one that is still to be launched.
    fn entrust(&mut self, order: Order) {
        self.unproven.take_if(|_| !self.reports.is_blank());
        self.unproven.iter_mut().for_each(|sent| sent.push(order.clone()));
        self.order(&order);
    }

    async fn suspend(&mut self, is_suspended: bool) {
        let state = &mut self.journal.state;
        match state.suspended_at {
            None if is_suspended => state.suspended_at = Some(uptime_ms()),
            Some(since) if !is_suspended => {
                state.deadline = state.deadline.map(|deadline| deadline.saturating_add(uptime_ms() - since));
                // Before it is recorded, so that the next agent would do it again.
                self.with_tree(|tree| tree.resume()).await;
                self.journal.state.suspended_at = None;
            }
            _ => return,
        }
        self.save();
        self.keep_suspended().await;
    }

    /// Also at each heartbeat, since the job's owner can send CONT. A launcher is left to finish first.
    pub(super) async fn keep_suspended(&mut self) {
        let state = &self.journal.state;
        if state.suspended_at.is_some() && state.ending.is_none() && self.launching.is_none() {
            self.with_tree(|tree| tree.suspend()).await;
        }
    }

    /// A limit below what is still in use is tried again at each heartbeat.
    async fn apply_limits(&mut self) {
        if !self.is_limited && self.journal.state.ending.is_none() {
            let Charter { allocation, hardware, .. } = &self.journal.charter;
            let (limits, files) = (allocation.limits, hardware.gpu_files(&allocation.devices));
            let apply = move |tree: Tree| tree.cgroup.is_none_or(|it| it.fence(&files).and(it.limit(limits)).is_ok());
            self.is_limited = self.with_tree(apply).await;
        }
    }
}
