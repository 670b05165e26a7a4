//! One allocation's life: launch or adopt its keeper, pass orders down and records up, end every
//! process, and say `Closed`. Each step may be repeated by the next agent.

mod commands;
mod ending;
mod starting;

use std::cell::Cell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::Command;
use super::channel::Channel;
use super::journal::Journal;
use super::reports::{Batch, Reports};
use super::site_scripts::SiteScript;
use crate::agent::Agent;
use crate::agent::keeper::{NOTICE_PACE, Order, notice};
use crate::agent::launcher::Refusal;
use crate::agent::os::machine::uptime_ms;
use crate::agent::os::tree::Tree;
use crate::link::control::ToHead;
use crate::link::work::{Ending, Usage};
use crate::model::GrantKey;

const NEVER: u64 = u64::MAX;

pub struct Supervisor {
    agent: Rc<Agent>,
    journal: Journal,
    inbox: UnboundedReceiver<Command>,
    usage: Rc<Cell<Usage>>,
    head: Option<UnboundedSender<ToHead>>,
    reports: Reports,
    /// When to look for records that came unannounced.
    look_at: u64,
    /// There for as long as the keeper is.
    channel: Option<Channel>,
    launching: Option<JoinHandle<Result<(), Refusal>>>,
    script: Option<JoinHandle<Result<(), String>>>,
    /// Whether this agent launched the keeper. A former one may have given the cgroup other limits than the journal has.
    was_launched: bool,
    /// As [`Tree::keeper_seen`].
    keeper_seen: bool,
    keeper_is_stopping: bool,
    keeper_left_nothing: bool,
    last_grant: Option<GrantKey>,
    /// What was sent to an adopted keeper that has started nothing. It may be a launcher that lost
    /// its agent halfway, and then its successor needs these.
    unproven: Option<Vec<Order>>,
    /// Whether the cgroup is known to have the limits and devices that the charter has now.
    is_limited: bool,
    /// No process is left, though the epilogue may still be to run.
    is_empty: bool,
    is_forgotten: bool,
}

impl Supervisor {
    pub fn new(agent: Rc<Agent>, journal: Journal, inbox: UnboundedReceiver<Command>, usage: Rc<Cell<Usage>>) -> Self {
        Self {
            agent,
            journal,
            inbox,
            usage,
            head: None,
            reports: Reports::default(),
            look_at: NEVER,
            channel: None,
            launching: None,
            script: None,
            is_limited: true,
            was_launched: false,
            keeper_seen: false,
            keeper_is_stopping: false,
            keeper_left_nothing: false,
            last_grant: None,
            unproven: None,
            is_empty: false,
            is_forgotten: false,
        }
    }

    pub async fn run(mut self) {
        self.adopt().await;
        if !self.journal.state.is_over {
            self.work().await;
            self.stop().await;
            self.kill().await;
            // Whatever a prologue has done is undone, even if it failed.
            if self.journal.exists() {
                self.run_script(self.agent.allocations.epilogue.clone()).await;
            }
            (self.journal.state.is_over, self.journal.state.usage) = (true, self.usage.get());
            self.save();
        }
        self.settle().await;
        if let Err(error) = self.journal.remove() {
            tracing::warn!("cannot delete the folder of job {}: {error}", self.journal.charter.allocation.job_id);
        }
    }

    /// Until it begins to close.
    async fn work(&mut self) {
        while self.journal.state.ending.is_none() {
            let state = &self.journal.state;
            let deadline = state.deadline.filter(|_| state.suspended_at.is_none()).unwrap_or(NEVER);
            if uptime_ms() >= deadline {
                self.close(Ending::TimeLimit, self.journal.charter.allocation.grace_ms);
            } else if self.reports.is_garbled {
                self.close(Ending::KeeperDied { out_of_memory: false }, 0);
            } else if self.channel.is_some() || self.launching.is_some() {
                self.turn(deadline).await;
            } else if let Some(keeper) =
                self.journal.state.keeper.filter(|keeper| self.unproven.is_some() && keeper.is_alive())
            {
                // It cannot be reached, and a blank spool proves nothing for as long as it lives.
                keeper.signal(Signal::KILL);
                self.turn(uptime_ms() + 10).await;
            } else if !self.journal.state.is_prepared && self.journal.state.keeper.is_none() {
                self.prepare().await;
            } else if let Some(orders) = self.unproven.take().filter(|_| self.reports.is_blank()) {
                if let Err(error) = self.launch(orders).await {
                    self.fail_setup(&error);
                }
            } else {
                let out_of_memory = self.journal.state.cgroup.as_ref().is_some_and(|cgroup| cgroup.oom_kills() > 0);
                self.close(Ending::KeeperDied { out_of_memory }, 0);
            }
        }
    }

    /// To its end, whatever the head says meanwhile. Says whether the node is still fit.
    async fn run_script(&mut self, script: Option<SiteScript>) -> bool {
        if let Some(script) = script {
            let (process, ending) = script.start(&self.journal.charter, &self.journal.script_log());
            (self.journal.state.script, self.script) = (process, Some(ending));
            self.save();
            while self.script.is_some() {
                self.turn(NEVER).await;
            }
        }
        self.journal.state.unfit.is_none()
    }

    /// The first reason stands.
    fn find_unfit(&mut self, why: String) {
        if self.journal.state.unfit.is_none() {
            tracing::warn!(job = self.journal.charter.allocation.job_id, "{why}");
            self.journal.state.unfit = Some(why);
            self.tell_unfit();
        }
    }

    fn tell_unfit(&self) {
        if let Some((head, why)) = self.head.as_ref().zip(self.journal.state.unfit.clone()) {
            let _ = head.send(ToHead::Unfit { why });
        }
    }

    /// Deals with one event, or returns at the time `until`.
    async fn turn(&mut self, until: u64) {
        let wake_at = until.min(self.look_at);
        let (channel, launching, script) = (&mut self.channel, &mut self.launching, &mut self.script);
        tokio::select! {
            Some(command) = self.inbox.recv() => self.obey(command).await,
            notices = async { if let Some(channel) = channel { channel.notices().await } else { pending().await } } => {
                self.hear(notices);
            }
            verdict = async { if let Some(launching) = launching { launching.await } else { pending().await } } => {
                self.launching = None;
                match verdict {
                    Ok(Err(Refusal::Account(why))) => self.close(Ending::Refused(why), 0),
                    Ok(Err(Refusal::Node(why))) => self.fail_launch(why),
                    _ => self.agent.allocations.failed_launches.set(0),
                }
                self.keep_suspended().await;
            }
            verdict = async { if let Some(script) = script { script.await } else { pending().await } } => {
                (self.script, self.journal.state.script) = (None, None);
                if let Ok(Err(why)) = verdict {
                    self.find_unfit(why);
                }
            }
            () = tokio::time::sleep(Duration::from_millis(wake_at.saturating_sub(uptime_ms()))), if wake_at != NEVER => {}
        }
        if uptime_ms() >= self.look_at {
            (self.reports.is_due, self.look_at) = (true, NEVER);
        }
        self.report();
    }

    fn hear(&mut self, notices: Option<Vec<u8>>) {
        self.reports.is_due = true;
        let Some(notices) = notices else { return self.channel = None };
        self.look_at = uptime_ms() + NOTICE_PACE.as_millis() as u64 + 5;
        self.keeper_is_stopping |= notices.contains(&notice::STOPPING);
        self.keeper_left_nothing |= notices.contains(&notice::DONE);
    }

    fn order(&mut self, order: &Order) {
        self.channel.iter_mut().for_each(|channel| channel.send(order));
    }

    /// The first reason stands, and the shortest grace.
    fn close(&mut self, ending: Ending, grace_ms: u64) {
        let state = &mut self.journal.state;
        let kill_at = uptime_ms().saturating_add(grace_ms);
        if state.ending.is_none() || (kill_at < state.kill_at && !state.is_over) {
            state.ending.get_or_insert(ending);
            state.kill_at = kill_at;
            self.save();
        }
    }

    fn save(&mut self) {
        if let Err(error) = self.journal.save() {
            tracing::warn!("cannot record the state of job {}: {error}", self.journal.charter.allocation.job_id);
        }
    }

    fn report(&mut self) {
        if let Some(head) = self.head.as_ref().filter(|head| !head.is_closed())
            && let Some(Batch { from, to, records }) = self.reports.next()
        {
            let _ = head.send(ToHead::Report { allocation: self.journal.charter.allocation.key, from, to, records });
        }
    }

    fn count(&self, seen: Usage) {
        let mut usage = self.usage.get();
        usage.cpu_ms = usage.cpu_ms.max(seen.cpu_ms);
        usage.peak_memory_mb = usage.peak_memory_mb.max(seen.peak_memory_mb);
        self.usage.set(usage);
    }

    async fn with_tree<T: Default + Send + 'static>(&self, work: impl FnOnce(Tree) -> T + Send + 'static) -> T {
        let state = &self.journal.state;
        let Some(keeper) = state.keeper.filter(|_| !state.is_over && !self.is_empty) else { return T::default() };
        let mark = self.journal.charter.mark.clone();
        let terminals = state.terminals.clone();
        let tree = Tree { cgroup: state.cgroup.clone(), keeper, terminals, mark, keeper_seen: self.keeper_seen };
        tokio::task::spawn_blocking(|| work(tree)).await.unwrap_or_default()
    }
}
