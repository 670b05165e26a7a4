//! One allocation's life: launch or adopt its keeper, pass orders down and records up, end every
//! process, and say `Closed`. Each step may be repeated by the next agent.

use std::cell::Cell;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::JoinHandle;

use super::Command;
use super::channel::Channel;
use super::journal::Journal;
use super::reports::{Batch, Reports};
use super::site_scripts::{self, SiteScript};
use crate::agent::Agent;
use crate::agent::keeper::{Charter, NOTICE_PACE, Order, notice};
use crate::agent::launcher::{Launch, Refusal, Role};
use crate::agent::os::cgroup::Cgroup;
use crate::agent::os::machine::uptime_ms;
use crate::agent::os::tree::Tree;
use crate::agent::os::{activity, cause, socket};
use crate::link::control::ToHead;
use crate::link::work::{Assignment, Ending, Usage};
use crate::model::GrantKey;

/// For the keeper to confirm that it starts nothing more, before TERM goes round all the same.
const STOP_PATIENCE_MS: u64 = 1000;
/// For the keeper to record the runs that were killed, before it is killed too.
const RECORD_PATIENCE_MS: u64 = 3000;
const LONGEST_KILL_PAUSE_MS: u64 = 1000;
/// For the kernel to let go of a cgroup that lists no process.
const REMOVAL_PATIENCE_MS: u64 = 5000;
/// In a row and through the node's fault, before it counts as unfit.
const MAX_FAILED_LAUNCHES: u32 = 3;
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
    /// By this agent. A former one may have given the cgroup other limits than the journal has.
    was_launched: bool,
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

    async fn adopt(&mut self) {
        // Its result went with the former agent, so it runs again.
        let script = self.journal.state.script.take().filter(|_| self.journal.state.boot_id == self.agent.boot_id);
        script.into_iter().for_each(site_scripts::kill);
        let Some(keeper) = self.journal.state.keeper else {
            self.journal.state.boot_id.clone_from(&self.agent.boot_id);
            self.unproven = Some(Vec::new());
            return;
        };
        if let Err(error) = self.reports.open(&self.journal.spool()) {
            tracing::warn!("cannot read {}: {error}", self.journal.spool().display());
            self.close(Ending::KeeperDied { out_of_memory: false }, 0);
        }
        if self.journal.state.boot_id != self.agent.boot_id {
            self.journal.state.is_over = true;
            return self.close(Ending::NodeRestarted, 0);
        }
        self.unproven = self.reports.is_blank().then(Vec::new);
        self.keeper_seen = keeper.is_alive();
        if self.keeper_seen {
            self.channel = socket::connect(&self.journal.socket()).await.ok().map(Channel::new);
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

    async fn prepare(&mut self) {
        if let Some(prologue) = self.agent.allocations.prologue.clone() {
            if let Err(error) = self.journal.create() {
                return self.fail_setup(&error);
            }
            if !self.run_script(Some(prologue)).await {
                self.close(Ending::NodeFault(format!("The site's prologue failed on {}.", self.agent.name())), 0);
            }
        }
        self.journal.state.is_prepared = true;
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

    fn fail_setup(&mut self, error: &io::Error) {
        self.fail_launch(format!("The job could not be set up on {}: {}.", self.agent.name(), cause(error)));
    }

    fn fail_launch(&mut self, why: String) {
        let failed = &self.agent.allocations.failed_launches;
        failed.set(failed.get() + 1);
        if failed.get() >= MAX_FAILED_LAUNCHES {
            self.find_unfit(format!("{MAX_FAILED_LAUNCHES} jobs in a row could not start. {why}"));
        }
        self.close(Ending::NodeFault(why), 0);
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

    async fn launch(&mut self, orders: Vec<Order>) -> io::Result<()> {
        self.journal.create()?;
        let cgroup = self.journal.state.cgroup.clone();
        if let Some(cgroup) = &cgroup {
            cgroup.create()?;
            let Charter { allocation, hardware, .. } = &self.journal.charter;
            cgroup.fence(&hardware.gpu_files(&allocation.devices))?;
            cgroup.limit(allocation.limits)?;
        }
        let spool = self.reports.open(&self.journal.spool())?;
        let listener = socket::listen(&self.journal.socket())?;
        let mut channel = Channel::new(socket::connect(&self.journal.socket()).await?);
        let charter = self.journal.charter.clone();
        let launcher = self.agent.forker.borrow_mut().spawn(charter.allocation.job_id, listener, spool)?;
        (self.journal.state.keeper, self.keeper_seen, self.was_launched) = (Some(launcher.id), true, true);
        self.journal.save()?;
        if self.agent.lookout.is_on() {
            activity::give_lowest_priority(launcher.id);
            cgroup.iter().for_each(Cgroup::give_way);
        }

        let (account, node) = (charter.allocation.account.clone(), charter.node.clone());
        let launch =
            Launch { account, policy: self.agent.policy.clone(), node, cgroup, role: Role::Keeper(charter.into()) };
        self.launching = Some(tokio::spawn(launcher.try_launch(launch)));
        orders.iter().for_each(|order| channel.send(order));
        self.channel = Some(channel);
        Ok(())
    }

    /// TERM, the grace period, then KILL for all but the keeper, which records how each run ended.
    async fn stop(&mut self) {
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
    async fn kill(&mut self) {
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
    async fn settle(&mut self) {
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

    async fn obey(&mut self, command: Command) {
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
            Command::Measure => {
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
    async fn keep_suspended(&mut self) {
        let state = &self.journal.state;
        if state.suspended_at.is_some() && state.ending.is_none() && self.launching.is_none() {
            self.with_tree(|tree| tree.suspend()).await;
        }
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

    fn commit(&mut self, offset: u64) {
        if self.reports.commit(offset) {
            self.order(&Order::Committed(offset));
        }
        // Only a cgroup sees what happens between two heartbeats; without one, the runs' own figures fill in.
        if self.journal.state.cgroup.is_none() {
            self.count(self.reports.usage);
        }
    }

    fn count(&self, seen: Usage) {
        let mut usage = self.usage.get();
        usage.cpu_ms = usage.cpu_ms.max(seen.cpu_ms);
        usage.peak_memory_mb = usage.peak_memory_mb.max(seen.peak_memory_mb);
        self.usage.set(usage);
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

    /// Says how many processes there were.
    async fn signal_tasks(&self, signals: &'static [Signal]) -> usize {
        // Taking the keeper's word saves most jobs a walk through /proc.
        if self.keeper_left_nothing && self.journal.state.cgroup.is_none() && self.journal.state.terminals.is_empty() {
            return 0;
        }
        self.with_tree(|tree| tree.signal(signals)).await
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
