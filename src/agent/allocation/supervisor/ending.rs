//! Ending an allocation: its tasks by signals, then every process that is left, and at last `Closed` to the head.

use rustix::process::Signal;

use super::{NEVER, Supervisor};
use crate::agent::keeper::Order;
use crate::agent::os::machine::uptime_ms;
use crate::link::control::ToHead;
use crate::link::work::Ending;

/// For the keeper to confirm that it starts nothing more, before TERM goes round all the same.
const STOP_PATIENCE_MS: u64 = 1000;
/// For the keeper to record the runs that were killed, before it is killed too.
const RECORD_PATIENCE_MS: u64 = 3000;
const LONGEST_KILL_PAUSE_MS: u64 = 1000;
/// For the kernel to let go of a cgroup that lists no process.
const REMOVAL_PATIENCE_MS: u64 = 5000;

impl Supervisor {
    /// TERM, the grace period, then KILL for all but the keeper, which records how each run ended.
    pub(super) async fn stop(&mut self) {
        let Some(keeper) = self.journal.state.keeper.filter(|_| self.channel.is_some()) else { return };
        self.order(&Order::Stop);
        keeper.signal(Signal::CONT);
        let patience = uptime_ms() + STOP_PATIENCE_MS;
        while self.channel.is_some() && !self.keeper_is_stopping && uptime_ms() < patience {
            self.turn(patience).await;
        }
        if !self.keeper_left_nothing || !self.journal.state.terminals.is_empty() {
            self.signal_tasks(&[Signal::TERM, Signal::CONT]).await;
        }
        while self.channel.is_some() && uptime_ms() < self.journal.state.kill_at {
            self.turn(self.journal.state.kill_at).await;
        }
        let patience = uptime_ms() + RECORD_PATIENCE_MS;
        while self.channel.is_some() && uptime_ms() < patience {
            self.signal_tasks(&[Signal::KILL]).await;
            keeper.signal(Signal::CONT);
            self.turn(uptime_ms() + 50).await;
        }
    }

    /// Until no process is left, however long the kernel takes.
    pub(super) async fn kill(&mut self) {
        let keeper = self.journal.state.keeper;
        let (mut pause, overdue_at) = (1, uptime_ms().saturating_add(self.agent.allocations.kill_patience_ms));
        // The keeper goes last: while it lives, no orphan can slip away.
        while self.signal_tasks(&[Signal::KILL]).await > 0 || keeper.is_some_and(|keeper| keeper.is_alive()) {
            keeper.inspect(|keeper| keeper.signal(Signal::KILL));
            if uptime_ms() >= overdue_at {
                let id = self.journal.charter.allocation.job_id;
                self.find_unfit(format!(
                    "Job {id} has a process that cannot be killed. A file system or a driver may hang."
                ));
            }
            self.turn(uptime_ms() + pause).await;
            pause = (pause * 2).min(LONGEST_KILL_PAUSE_MS);
        }
        if let Some(cgroup) = self.journal.state.cgroup.clone() {
            self.count(cgroup.usage());
            let patience = uptime_ms() + REMOVAL_PATIENCE_MS;
            while cgroup.remove().is_err() && uptime_ms() < patience {
                self.signal_tasks(&[Signal::KILL]).await;
                self.turn(uptime_ms() + pause).await;
                pause = (pause * 2).min(LONGEST_KILL_PAUSE_MS);
            }
        }
        (self.channel, self.is_empty) = (None, true);
    }

    /// Reports the rest of the spool and then `Closed`, on each connection, until the head says to forget it.
    pub(super) async fn settle(&mut self) {
        while !self.is_forgotten {
            self.reports.is_due = true;
            self.report();
            if !self.reports.is_in_flight()
                && let Some(head) = self.head.take()
            {
                let (allocation, usage) = (self.journal.charter.allocation.key, self.usage.get());
                let ending = self.journal.state.ending.clone().unwrap_or(Ending::Asked);
                let _ = head.send(ToHead::Closed { allocation, ending, usage });
            }
            self.turn(NEVER).await;
        }
    }

    /// Says how many processes there were.
    async fn signal_tasks(&self, signals: &'static [Signal]) -> usize {
        // Taking the keeper's word saves most jobs a walk through /proc.
        if self.keeper_left_nothing && self.journal.state.cgroup.is_none() && self.journal.state.terminals.is_empty() {
            return 0;
        }
        self.with_tree(|tree| tree.signal(signals)).await
    }
}
