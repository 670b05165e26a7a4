//! The keeper runs one job's tasks on one node, as the job's owner, and outlives the agent.
//! It takes each grant once, runs it on a thread of its own, and writes what happens to the spool.

mod batch;
pub(super) mod environment;
mod files;
mod hpc_pack;
mod last_login;
mod mpi;
mod output;
pub mod program;
mod protocol;
mod scratch;
mod slot;
mod spool;
mod step;
mod stopping;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, kill_process_group};

use self::environment::Base;
pub use self::protocol::{Charter, Order, VERSION, notice};
use self::spool::Spool;
pub use self::spool::{MAX_RECORD_BYTES, NOTICE_PACE};
use self::stopping::Reins;
use super::os::account::Account;
use super::os::cgroup::Cgroup;
use super::os::process;
use crate::link::frame;
use crate::link::work::{Assignment, Devices, Grant, Host};
use crate::model::GrantKey;
use crate::model::batch::Hosts;
use crate::model::command::{Reach, Signal};
use crate::model::step::{RunId, Step};

/// In a run that spans nodes, a file to which `nodehouse rsh` adds each other node that ran out of memory.
pub const OUT_OF_MEMORY_VARIABLE: &str = "NODEHOUSE_OUT_OF_MEMORY_FILE";
/// How often orphans are collected.
const TICK: Duration = Duration::from_millis(500);
const LONGEST_TICK_WHILE_STOPPING: Duration = Duration::from_millis(50);
const STACK_BYTES: usize = 256 << 10;

/// What the slots share.
struct Job {
    charter: Charter,
    account: Account,
    spool: Spool,
    last_login: Option<File>,
    base: OnceLock<Base>,
    cgroup: Option<Cgroup>,
    stopping: AtomicBool,
    running: AtomicUsize,
    /// What `srun` has running here.
    launched: Mutex<Vec<(RunId, Pid)>>,
}

impl Job {
    fn new(
        charter: Charter,
        account: Account,
        spool: File,
        last_login: Option<File>,
        cgroup: Option<Cgroup>,
    ) -> Arc<Self> {
        let (base, stopping, running, launched) = Default::default();
        Arc::new(Self {
            charter,
            account,
            spool: Spool::new(spool),
            last_login,
            base,
            cgroup,
            stopping,
            running,
            launched,
        })
    }

    fn launched(&self) -> MutexGuard<'_, Vec<(RunId, Pid)>> {
        self.launched.lock().expect("a panic ends the keeper")
    }

    fn oom_kills(&self) -> u64 {
        self.cgroup.as_ref().map_or(0, Cgroup::oom_kills)
    }

    fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }
}

struct Slot {
    task: u32,
    grant: Grant,
    reins: Arc<Reins>,
    thread: JoinHandle<()>,
}

struct Keeper {
    job: Arc<Job>,
    slots: Vec<Slot>,
    steps: Vec<JoinHandle<()>>,
    last_grant: Option<GrantKey>,
    tick: Duration,
}

pub fn serve(
    charter: Charter,
    account: Account,
    listener: UnixListener,
    spool: File,
    last_login: Option<File>,
    cgroup: Option<Cgroup>,
) -> io::Result<()> {
    process::adopt_orphans()?;
    // A slot that panicked would leave its grant open for ever, whereas a dead keeper is reported.
    std::panic::set_hook(Box::new(|_| std::process::abort()));
    let mut keeper = Keeper::new(Job::new(charter, account, spool, last_login, cgroup));
    let mut agent: Option<(UnixStream, Vec<u8>)> = None;
    while !keeper.is_done() {
        // A former agent's orders are read to their end before the next agent's, so grants stay in order.
        let source = agent.as_ref().map_or(listener.as_fd(), |(stream, _)| stream.as_fd());
        if !process::wait_readable(Some(source), None, Some(keeper.tick)) {
            continue;
        }
        if let Some((stream, unread)) = &mut agent {
            if !keeper.read_orders(stream, unread)? {
                agent = None;
            }
        } else {
            let (stream, _) = listener.accept()?;
            stream.set_nonblocking(true)?;
            keeper.job.spool.announce_to(stream.try_clone()?);
            agent = Some((stream, Vec::new()));
        }
    }
    keeper.job.spool.notify(notice::DONE);
    Ok(())
}

fn small_thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(STACK_BYTES)
}

fn joined(items: impl IntoIterator<Item = impl ToString>, between: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(between)
}

fn hosts_of(hosts: &[Host]) -> Hosts {
    hosts.iter().map(|host| (host.name.clone(), host.cores)).collect()
}

impl Keeper {
    fn new(job: Arc<Job>) -> Self {
        Self { job, slots: Vec::new(), steps: Vec::new(), last_grant: None, tick: TICK }
    }

    fn is_done(&mut self) -> bool {
        // Joining waits until the thread is gone, and with it its claim on any child.
        self.slots.extract_if(.., |slot| slot.thread.is_finished()).for_each(|slot| drop(slot.thread.join()));
        self.steps.extract_if(.., |step| step.is_finished()).for_each(|step| drop(step.join()));
        let has_orphans = process::reap_orphans();
        if self.job.spool.is_abandoned() {
            self.job.stopping.store(true, SeqCst);
        }
        if self.job.is_stopping() {
            self.tick = (self.tick * 2).min(LONGEST_TICK_WHILE_STOPPING);
        }
        self.job.is_stopping() && self.slots.is_empty() && self.steps.is_empty() && !has_orphans
    }

    /// Says whether the agent is still there.
    fn read_orders(&mut self, stream: &mut UnixStream, unread: &mut Vec<u8>) -> io::Result<bool> {
        let mut chunk = [0; 16 << 10];
        match stream.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(true),
            Ok(0) | Err(_) => return Ok(false),
            Ok(length) => unread.extend(&chunk[..length]),
        }
        let mut rest = &unread[..];
        while let Some(order) = frame::decode(&mut rest, frame::MAX_BYTES)? {
            self.obey(order);
        }
        unread.drain(..unread.len() - rest.len());
        Ok(true)
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Assign(assignment) => self.assign(assignment),
            Order::Withdraw { grant, stop, grace_ms } => {
                self.reins(grant).into_iter().for_each(|it| it.withdraw(stop.clone(), Duration::from_millis(grace_ms)));
            }
            Order::Signal { grant, run, signal, reach } => {
                self.reins(grant).into_iter().for_each(|it| it.signal(signal, reach));
                // `srun` passes on all the others that it gets.
                if reach == Reach::Steps || reach == Reach::All && matches!(signal, Signal::Stop | Signal::Cont) {
                    for (_, pid) in self.job.launched().iter().filter(|(of, _)| *of == run) {
                        let _ = kill_process_group(*pid, signal.native());
                    }
                }
            }
            Order::Step { .. } if self.job.is_stopping() => {}
            Order::Step { step, cores, devices } => self.start_step(step.into(), cores, devices),
            Order::Committed(offset) => self.job.spool.committed(offset),
            Order::Stop => {
                self.job.stopping.store(true, SeqCst);
                self.tick = Duration::from_millis(1);
                self.job.spool.notify(notice::STOPPING);
            }
        }
    }

    fn reins(&self, grant: GrantKey) -> Option<&Reins> {
        self.slots.iter().find(|slot| slot.grant.key == grant).map(|slot| &*slot.reins)
    }

    /// On a run's first node its steps have only its share, and elsewhere all that the job has there.
    fn start_step(&mut self, step: Arc<Step>, cores: u32, devices: Devices) {
        let has_run = |slot: &&Slot| {
            step.launch
                .as_ref()
                .is_some_and(|it| it.run.task == slot.task && slot.grant.subtasks.contains(&it.run.subtask))
        };
        let slot = self.slots.iter().rfind(has_run);
        let (cores, devices) = slot.map_or((cores, devices), |it| (it.grant.hosts[0].cores, it.grant.devices.clone()));
        for _ in 0..step.launch.as_ref().map_or(1, |launch| launch.processes) {
            let (job, step, devices) = (self.job.clone(), step.clone(), devices.clone());
            let reins = slot.map(|slot| slot.reins.clone());
            let run = move || drop(step::run(&job, &step, cores, &devices, reins.as_deref()));
            self.steps.extend(small_thread().spawn(run));
        }
    }

    fn assign(&mut self, Assignment { task, spec, sharing, grants }: Assignment) {
        for mut grant in grants {
            if Some(grant.key) <= self.last_grant || self.job.is_stopping() {
                continue;
            }
            self.last_grant = Some(grant.key);
            if grant.hosts.is_empty() {
                let cores = Some(grant.devices.cores.len() as u32).filter(|cores| *cores > 0).or(spec.cores);
                grant.hosts.push(Host { name: self.job.charter.node.clone(), cores: cores.unwrap_or(1), units: 1 });
            }
            let reins = Arc::new(Reins::default());
            let (job, spec, taken, held) = (self.job.clone(), spec.clone(), grant.clone(), reins.clone());
            match small_thread().spawn(move || slot::run(&job, task, &spec, sharing, &taken, &held)) {
                Ok(thread) => self.slots.push(Slot { task, grant, reins, thread }),
                Err(error) => slot::refuse(&self.job, &grant, &error),
            }
        }
    }
}
