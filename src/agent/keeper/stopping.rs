//! Stopping one run while the rest of its job goes on: at its own time limit, or when its grant is withdrawn.

use std::io;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::small_thread;
use crate::agent::os::process::Exit;
use crate::agent::os::tree::ProcessId;
use crate::model::command::{self, Reach};

const GRACE_STEP: Duration = Duration::from_millis(20);
const CLOCK_STEP: Duration = Duration::from_millis(500);
/// A step of the clock that took longer than this was spent suspended.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// Stops one run at its time limit. It is made first, so that no run starts unwatched.
pub struct Watch {
    started: mpsc::Sender<Pid>,
    thread: JoinHandle<bool>,
}

impl Watch {
    pub fn new(limit: Duration, grace: Duration) -> io::Result<Self> {
        let (started, news) = mpsc::channel();
        let thread = small_thread().spawn(move || {
            let overdue = news.recv().ok().filter(|_| outlasts(&news, limit));
            overdue.map(|leader| stop(leader, grace)).is_some()
        })?;
        Ok(Self { started, thread })
    }

    pub fn start(&self, leader: Pid) {
        let _ = self.started.send(leader);
    }

    /// For when the run's first process has ended. Says whether the limit had passed.
    pub fn end(self) -> bool {
        drop(self.started);
        self.thread.join().unwrap_or(false)
    }
}

/// The keeper is suspended with its job, so counting in steps leaves that time out.
fn outlasts(news: &Receiver<Pid>, mut left: Duration) -> bool {
    while !left.is_zero() {
        let began = Instant::now();
        if news.recv_timeout(left.min(CLOCK_STEP)) != Err(RecvTimeoutError::Timeout) {
            return false;
        }
        left = left.saturating_sub(Some(began.elapsed()).filter(|step| *step <= LONGEST_STEP).unwrap_or_default());
    }
    true
}

/// How the keeper's orders reach a slot.
#[derive(Default)]
pub struct Reins(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// The subtasks to stop, and their grace period.
    withdrawal: Option<(Range<u32>, Duration)>,
    run: Option<(u32, Pid)>,
    stopper: Option<JoinHandle<()>>,
    successor: Option<Receiver<Exit>>,
}

impl Reins {
    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.lock().expect("a panic ends the keeper")
    }

    pub fn is_withdrawn(&self) -> bool {
        self.held().withdrawal.is_some()
    }

    pub fn withdraw(&self, stop: Range<u32>, grace: Duration) {
        let mut held = self.held();
        held.withdrawal = Some((stop, grace));
        held.enforce();
    }

    pub fn signal(&self, signal: command::Signal, reach: Reach) {
        let _ = self.held().run.map(|(_, leader)| match reach {
            Reach::All => kill_process_group(leader, signal.native()),
            Reach::Script => kill_process(leader, signal.native()),
            Reach::Steps => Ok(()),
        });
    }

    /// Makes a step the run's first process, and kills the one that was. None unless a run is going.
    pub fn take_over(&self, step: Pid) -> Option<mpsc::Sender<Exit>> {
        let (mut held, (exit, successor)) = (self.held(), mpsc::channel());
        let is_free = held.successor.is_none();
        let (_, leader) = held.run.as_mut().filter(|_| is_free)?;
        let _ = kill_process_group(std::mem::replace(leader, step), Signal::KILL);
        held.successor = Some(successor);
        Some(exit)
    }

    pub fn start(&self, subtask: u32, leader: Pid) {
        let mut held = self.held();
        held.run = Some((subtask, leader));
        held.enforce();
    }

    /// For when the run's first process has ended. If it was being stopped, this waits for the others.
    /// If a step has taken over, this waits for its exit.
    pub fn end(&self) -> Option<Exit> {
        let (mut held, mut exit) = (self.held(), None);
        while let Some(successor) = held.successor.take() {
            drop(held);
            exit = successor.recv().ok();
            held = self.held();
        }
        held.run = None;
        let stopper = held.stopper.take();
        drop(held);
        let _ = stopper.map(JoinHandle::join);
        exit
    }
}

impl Held {
    fn enforce(&mut self) {
        if let (Some((unwanted, grace)), Some((subtask, leader)), None) =
            (self.withdrawal.clone(), self.run, &self.stopper)
            && unwanted.contains(&subtask)
        {
            // A job that has used up its threads gets no grace.
            let stopper = small_thread().spawn(move || stop(leader, grace));
            self.stopper = stopper.inspect_err(|_| stop(leader, Duration::ZERO)).ok();
        }
    }
}

/// TERM, the grace period, then KILL. MPI ranks and others leave the run's process group, so descendants count too.
pub fn stop(leader: Pid, grace: Duration) {
    let (began, mut processes) = (Instant::now(), ProcessId::family_of(leader));
    for signal in [Signal::TERM, Signal::CONT] {
        processes.iter().for_each(|process| process.signal(signal));
    }
    while began.elapsed() < grace && processes.iter().any(|process| process.is_alive()) {
        std::thread::sleep(GRACE_STEP);
    }
    if processes.iter().any(|process| process.is_alive()) {
        processes.extend(ProcessId::family_of(leader));
    }
    processes.iter().for_each(|process| process.signal(Signal::KILL));
    let _ = kill_process_group(leader, Signal::KILL);
}
