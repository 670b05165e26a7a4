//! The allocations that an agent holds. Each has a folder, a keeper and a task that supervises it.
//! The agent may be killed at any moment: the next one finds all that matters in the folders.

mod channel;
mod journal;
mod reports;
mod site_scripts;
mod supervisor;

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::sync::oneshot;

use self::journal::Journal;
pub use self::site_scripts::SiteScript;
use self::supervisor::Supervisor;
use super::Agent;
use super::keeper::{Charter, Order};
use super::os::cgroup::Cgroup;
use super::os::tree::ProcessId;
use crate::config::agent::AgentConfig;
use crate::link::control::ToHead;
use crate::link::work::{Allocation, Assignment, Devices, Ending, Limits, Usage};
use crate::model::AllocationKey;
use crate::model::step::Step;

pub enum Command {
    /// A new connection, whose reports begin at this offset.
    Resume(UnboundedSender<ToHead>, u64),
    Limit(Limits, Devices),
    Assign(Assignment),
    /// For the keeper alone.
    Order(Order),
    Suspend(bool),
    Deadline(Option<u64>),
    Close {
        grace_ms: u64,
    },
    Committed(u64),
    Measure,
    /// Count this terminal among its processes. There is no answer once it has begun to close.
    Admit(ProcessId, oneshot::Sender<(Charter, Option<Cgroup>)>),
    /// The answer is whether there is a keeper to take it yet. There is none once it has begun to close.
    Step(Box<Step>, oneshot::Sender<bool>),
    /// Kill whatever is left, and delete the folder.
    Forget,
}

struct Held {
    /// A supervisor never waits for its keeper, so this holds only what the head sent in the last moments.
    commands: UnboundedSender<Command>,
    usage: Rc<Cell<Usage>>,
}

pub struct Allocations {
    folder: PathBuf,
    held: RefCell<HashMap<AllocationKey, Held>>,
    /// The head has records of these, but their folders are gone. To open them again could repeat a run.
    vanished: RefCell<HashSet<AllocationKey>>,
    prologue: Option<SiteScript>,
    epilogue: Option<SiteScript>,
    kill_patience_ms: u64,
    /// In a row, through the node's fault.
    failed_launches: Cell<u32>,
}

impl Allocations {
    pub fn new(folder: PathBuf, config: &AgentConfig) -> Self {
        let ([prologue, epilogue], kill_patience_ms) =
            (SiteScript::both(config), config.kill_seconds.saturating_mul(1000));
        let (held, vanished, failed_launches) = Default::default();
        Self { folder, held, vanished, prologue, epilogue, kill_patience_ms, failed_launches }
    }

    /// Takes over what a former agent left.
    pub fn recover(&self, agent: &Rc<Agent>) -> io::Result<()> {
        for entry in std::fs::read_dir(&self.folder)? {
            if let Some(journal) = Journal::recover(entry?.path())? {
                self.hold(agent, journal);
            }
        }
        Ok(())
    }

    fn hold(&self, agent: &Rc<Agent>, journal: Journal) {
        let key = journal.charter.allocation.key;
        let (commands, inbox) = mpsc::unbounded_channel();
        let usage = Rc::new(Cell::new(journal.state.usage));
        let supervisor = Supervisor::new(agent.clone(), journal, inbox, usage.clone());
        self.held.borrow_mut().insert(key, Held { commands, usage });
        let agent = agent.clone();
        tokio::task::spawn_local(async move {
            supervisor.run().await;
            agent.allocations.held.borrow_mut().remove(&key);
        });
    }

    pub fn keys(&self) -> Vec<AllocationKey> {
        self.held.borrow().keys().copied().collect()
    }

    /// The figures of the last heartbeat. Those for the next are taken now.
    pub fn usage(&self) -> Vec<(AllocationKey, Usage)> {
        self.keys().into_iter().for_each(|key| self.pass(key, Command::Measure));
        self.held.borrow().iter().map(|(key, held)| (*key, held.usage.get())).collect()
    }

    /// Keeps those that still count for the head, and forgets the rest.
    pub fn reconcile(&self, counting: Vec<(AllocationKey, u64)>, head: &UnboundedSender<ToHead>) {
        let mut counting: HashMap<_, _> = counting.into_iter().collect();
        for key in self.keys() {
            self.pass(key, counting.remove(&key).map_or(Command::Forget, |from| Command::Resume(head.clone(), from)));
        }
        counting.retain(|_, committed| *committed > 0);
        for &allocation in counting.keys() {
            let _ = head.send(ToHead::Closed { allocation, ending: Ending::NodeRestarted, usage: Usage::default() });
        }
        self.vanished.replace(counting.into_keys().collect());
    }

    pub fn open(&self, agent: &Rc<Agent>, allocation: Allocation) {
        let key = allocation.key;
        if self.held.borrow().contains_key(&key) || self.vanished.borrow().contains(&key) {
            return;
        }
        self.hold(agent, Journal::new(self.folder.join(key.to_string()), agent, allocation));
        if let Some(head) = agent.head.borrow().clone() {
            self.pass(key, Command::Resume(head, 0));
        }
    }

    pub fn close(&self, agent: &Agent, allocation: AllocationKey, grace_ms: u64) {
        if self.held.borrow().contains_key(&allocation) {
            self.pass(allocation, Command::Close { grace_ms });
        } else if !self.vanished.borrow().contains(&allocation) {
            agent.tell_head(ToHead::Closed { allocation, ending: Ending::Asked, usage: Usage::default() });
        }
    }

    pub async fn admit(&self, key: AllocationKey, terminal: ProcessId) -> Option<(Charter, Option<Cgroup>)> {
        let (reply, answer) = oneshot::channel();
        self.pass(key, Command::Admit(terminal, reply));
        answer.await.ok()
    }

    /// Says whether it is ready for steps, unless it never will be.
    pub async fn start_step(&self, key: AllocationKey, step: Step) -> Option<bool> {
        if !self.held.borrow().contains_key(&key) {
            return Some(false);
        }
        let (reply, answer) = oneshot::channel();
        self.pass(key, Command::Step(step.into(), reply));
        answer.await.ok()
    }

    pub fn pass(&self, key: AllocationKey, command: Command) {
        let _ = self.held.borrow().get(&key).map(|held| held.commands.send(command));
    }
}
