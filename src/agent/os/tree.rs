//! All the processes of an allocation: those in its cgroup or, without one, those that /proc shows
//! to descend from its keeper. Everything here may block, apart from looking at one process.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroup;
use super::{figure, read};
use crate::link::work::Usage;

/// In every task's environment, so that strays can be found after their keeper was killed.
pub const MARK_VARIABLE: &str = "NODEHOUSE_ALLOCATION";
/// Linux reports times in hundredths of a second, whatever its own tick is.
const TICK_MS: u64 = 10;
const MAX_SUSPENDING_ROUNDS: usize = 100;

/// Names one process even after its pid has been reused.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessId {
    pid: i32,
    started: u64,
}

impl ProcessId {
    pub fn of(pid: i32) -> Option<Self> {
        Status::read(pid).map(|status| status.id)
    }

    pub fn pid(self) -> i32 {
        self.pid
    }

    /// A process and the group that it leads, and then all that descend from them.
    pub fn family_of(pid: Pid) -> Vec<Self> {
        let mut others = Status::all();
        let is_near = |it: &mut Status| [it.id.pid, it.group].contains(&pid.as_raw_pid());
        let mut family: Vec<_> = others.extract_if(.., is_near).map(|it| it.id).collect();
        let mut next = 0;
        while let Some(parent) = family.get(next).copied() {
            family.extend(others.extract_if(.., |it| it.parent == parent.pid).map(|it| it.id));
            next += 1;
        }
        family
    }

    pub fn is_alive(self) -> bool {
        Status::read(self.pid).is_some_and(|status| status.id == self && !status.ended)
    }

    pub fn signal(self, signal: Signal) {
        if self.is_alive() {
            send(self.pid, signal);
        }
    }
}

/// Of a process, its group and their descendants.
pub fn cpu_ms_of_family(pid: i32) -> u64 {
    let family = Pid::from_raw(pid.max(0)).map(ProcessId::family_of).unwrap_or_default();
    family.into_iter().filter_map(|it| Status::read(it.pid)).map(|it| it.cpu_ms).sum()
}

/// What descends from each of root's processes whose title begins so, by the whole title.
pub fn families_titled(beginning: &str) -> Vec<(String, Usage)> {
    let all = Status::all();
    let mut children = HashMap::<i32, Vec<&Status>>::new();
    all.iter().for_each(|it| children.entry(it.parent).or_default().push(it));
    let family = |elder: &Status| {
        let mut members = children.get(&elder.id.pid)?.clone();
        // Anyone can give a process of their own any title.
        figure(&read_of(elder.id.pid, "status"), "Uid:").filter(|uid| *uid == 0)?;
        let title = Some(read_of(elder.id.pid, "cmdline")).filter(|title| title.starts_with(beginning))?;
        let mut next = 0;
        while let Some(parent) = members.get(next).filter(|_| members.len() <= all.len()) {
            members.extend(children.get(&parent.id.pid).into_iter().flatten());
            next += 1;
        }
        let cpu_ms = elder.cpu_ms + members.iter().map(|it| it.cpu_ms).sum::<u64>();
        let memory_mb = megabytes(members.iter().map(|it| it.resident_pages).sum());
        Some((title.split('\0').next()?.to_owned(), Usage { cpu_ms, memory_mb, ..Usage::default() }))
    };
    all.iter().filter_map(family).collect()
}

/// Whether the session on a terminal, which is named by its device number, began inside a job.
pub fn is_a_jobs_terminal(device: u64) -> bool {
    Status::recent().iter().any(|it| it.terminal == device && it.session == it.id.pid && has_mark(it.id.pid, |_| true))
}

fn has_mark(pid: i32, fits: impl Fn(&str) -> bool) -> bool {
    let environment = read_of(pid, "environ");
    environment.split('\0').filter_map(|entry| entry.strip_prefix(MARK_VARIABLE)?.strip_prefix('=')).any(fits)
}

fn read_of(pid: i32, file: &str) -> String {
    read(format!("/proc/{pid}/{file}"))
}

fn megabytes(pages: u64) -> u64 {
    // SAFETY: sysconf only reads a constant.
    let page_bytes = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    (pages * page_bytes) >> 20
}

fn send(pid: i32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid) {
        let _ = kill_process(pid, signal);
    }
}

#[derive(Debug, PartialEq)]
struct Status {
    id: ProcessId,
    parent: i32,
    group: i32,
    session: i32,
    terminal: u64,
    ended: bool,
    /// With that of the children it has waited for.
    cpu_ms: u64,
    resident_pages: u64,
}

impl Status {
    fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &read_of(pid, "stat"))
    }

    fn parse(pid: i32, line: &str) -> Option<Self> {
        // A process chooses its own name, brackets and all. The fields after it count from 3.
        let fields: Vec<_> = line.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            id: ProcessId { pid, started: field(22)? },
            parent: field(4)? as i32,
            group: field(5)? as i32,
            session: field(6)? as i32,
            terminal: field(7).unwrap_or(0),
            // A process whose first thread has ended looks like a zombie while the others run on.
            ended: matches!(fields[0], "Z" | "X") && field(20)? <= 1,
            cpu_ms: (14..=17).filter_map(field).sum::<u64>() * TICK_MS,
            resident_pages: field(24)?,
        })
    }

    fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::read(entry.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// One reading of /proc serves all the allocations that are measured at a heartbeat.
    fn recent() -> Arc<Vec<Self>> {
        static LAST: Mutex<Option<(Instant, Arc<Vec<Status>>)>> = Mutex::new(None);
        let mut last = LAST.lock().expect("reading /proc does not panic");
        last.take_if(|(at, _)| at.elapsed() > Duration::from_millis(500));
        last.get_or_insert_with(|| (Instant::now(), Arc::new(Self::all()))).1.clone()
    }
}

#[derive(Clone)]
pub struct Tree {
    pub cgroup: Option<Cgroup>,
    pub keeper: ProcessId,
    /// Of shells inside the job. They do not descend from the keeper, and may be on their way into the cgroup.
    pub terminals: Vec<ProcessId>,
    /// The value of [`MARK_VARIABLE`].
    pub mark: String,
    /// Whether this agent has seen the keeper alive. If not, its session's number may be a stranger's by now.
    pub keeper_seen: bool,
}

impl Tree {
    /// Signals every process but the keeper, and says how many there were.
    pub fn signal(&self, signals: &[Signal]) -> usize {
        if signals.contains(&Signal::KILL) {
            self.cgroup.iter().for_each(Cgroup::forbid_new_processes);
        }
        let pids = self.others();
        for signal in signals {
            pids.iter().for_each(|pid| send(*pid, *signal));
        }
        pids.len()
    }

    /// Stops every process, the keeper too. Parents go first, so that no shell sees its child stop.
    pub fn suspend(&self) {
        self.keeper.signal(Signal::STOP);
        let mut stopped = HashSet::new();
        // Until a round finds none that was forked during the one before.
        for _ in 0..MAX_SUSPENDING_ROUNDS {
            let fresh = Vec::from_iter(self.oldest_first().into_iter().filter(|pid| stopped.insert(*pid)));
            if fresh.is_empty() {
                break;
            }
            fresh.into_iter().for_each(|pid| send(pid, Signal::STOP));
        }
    }

    pub fn resume(&self) {
        self.oldest_first().into_iter().rev().for_each(|pid| send(pid, Signal::CONT));
        self.keeper.signal(Signal::CONT);
    }

    fn oldest_first(&self) -> Vec<i32> {
        let mut pids = self.others();
        pids.sort_by_cached_key(|pid| (ProcessId::of(*pid).map(|id| id.started), *pid));
        pids
    }

    /// All but the keeper.
    fn others(&self) -> Vec<i32> {
        let mut pids = match &self.cgroup {
            Some(cgroup) => cgroup.processes(),
            None => self.members(&Status::all()).iter().filter(|it| !it.ended).map(|it| it.id.pid).collect(),
        };
        pids.extend(self.terminals.iter().filter(|terminal| terminal.is_alive()).map(|terminal| terminal.pid));
        pids.retain(|pid| *pid != self.keeper.pid || ProcessId::of(*pid).is_some_and(|id| id != self.keeper));
        pids
    }

    /// Without a cgroup, the memory is that of this moment.
    pub fn usage(&self) -> Usage {
        if let Some(cgroup) = &self.cgroup {
            return cgroup.usage();
        }
        let all = Status::recent();
        let members = self.members(&all);
        let memory_mb = megabytes(members.iter().filter(|it| it.id != self.keeper).map(|it| it.resident_pages).sum());
        Usage { cpu_ms: members.iter().map(|it| it.cpu_ms).sum(), peak_memory_mb: memory_mb, memory_mb }
    }

    /// A living keeper adopts all orphans, so parentage finds everything. After its death, its
    /// session and the mark find all but a process that has shed both.
    fn members<'a>(&self, all: &'a [Status]) -> Vec<&'a Status> {
        let holder = all.iter().find(|it| it.id.pid == self.keeper.pid);
        let keeper_lives = holder.is_some_and(|it| it.id == self.keeper && !it.ended);
        let session_is_ours = holder.map_or(self.keeper_seen, |it| it.id == self.keeper);
        let is_root = |it: &Status| match keeper_lives {
            _ if self.terminals.contains(&it.id) => true,
            true => it.id == self.keeper || (!self.terminals.is_empty() && self.is_marked(it.id.pid)),
            false => (session_is_ours && it.session == self.keeper.pid) || self.is_marked(it.id.pid),
        };
        let (mut members, others): (Vec<_>, Vec<_>) =
            all.iter().filter(|it| it.id.started >= self.keeper.started).partition(|it| is_root(it));
        let mut children = HashMap::<_, Vec<_>>::new();
        others.into_iter().for_each(|it| children.entry(it.parent).or_default().push(it));
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(children.remove(&member.id.pid).unwrap_or_default());
            next += 1;
        }
        members
    }

    fn is_marked(&self, pid: i32) -> bool {
        pid != std::process::id() as i32 && has_mark(pid, |mark| mark == self.mark)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_name_of_a_process_changes_what_is_read_of_it(name in "[() Z1\n]{0,15}") {
            let line = format!("7 ({name}) S 5 7 3 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 900 1000 25 0\n");
            let id = ProcessId { pid: 7, started: 900 };
            let expected = Status { id, parent: 5, group: 7, session: 3, terminal: 0, ended: false, cpu_ms: 100, resident_pages: 25 };
            prop_assert_eq!(Status::parse(7, &line), Some(expected));
        }
    }
}
