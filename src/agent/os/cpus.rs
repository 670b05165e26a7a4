//! Which of the machine's CPUs the cores that a node offers are.

use std::collections::BTreeMap;

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use super::tree::ProcessId;

/// A hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cpu {
    socket: i32,
    /// The lowest number among the threads of its physical core.
    core: u32,
    number: u32,
}

/// Those that this process may run on.
pub fn allowed() -> Vec<Cpu> {
    let allowed = sched_getaffinity(None).unwrap_or_default();
    let cpu = |number: u32| {
        let read = |file| super::read(format!("/sys/devices/system/cpu/cpu{number}/topology/{file}"));
        let socket = read("physical_package_id").trim().parse().ok();
        let core = read("thread_siblings_list").split([',', '-', '\n']).next().and_then(|it| it.parse().ok());
        Cpu { socket: socket.unwrap_or(0), core: core.unwrap_or(number), number }
    };
    (0..CpuSet::MAX_CPU).filter(|number| allowed.is_set(*number)).map(|number| cpu(number as u32)).collect()
}

/// How many sockets `cores` are shared out among, and the CPU of each core, socket by socket.
/// Every physical core is used before a second thread of any, and the threads of one core are neighbours.
pub fn lay_out(cpus: &[Cpu], cores: usize) -> (u32, Vec<u32>) {
    let mut sockets = BTreeMap::<i32, Vec<(usize, Cpu)>>::new();
    for cpu in cpus {
        let socket = sockets.entry(cpu.socket).or_default();
        socket.push((socket.iter().filter(|(_, other)| other.core == cpu.core).count(), *cpu));
    }
    let mut sockets = Vec::from_iter(sockets.into_values());
    let each = |sockets: &[_]| cores.min(cpus.len()) / sockets.len().max(1);
    // The head takes a node's sockets to be alike.
    if each(&sockets) == 0 || sockets.iter().any(|socket| socket.len() < each(&sockets)) {
        sockets = vec![sockets.concat()];
    }
    let (count, each) = (sockets.len() as u32, each(&sockets));
    let (mut chosen, mut spare) = (Vec::new(), Vec::new());
    for mut socket in sockets {
        socket.sort();
        spare.extend(socket.split_off(each));
        socket.sort_by_key(|(_, cpu)| *cpu);
        chosen.extend(socket);
    }
    spare.sort();
    (count, chosen.into_iter().chain(spare).take(cores).map(|(_, cpu)| cpu.number).collect())
}

/// Holds a process or else the calling thread, and all that it starts from now on, to these CPUs.
pub fn pin(process: Option<ProcessId>, cpus: &[u32]) {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(*cpu as usize));
    // It fails only if all of them have gone offline, and the job is then better off on others.
    let _ = sched_setaffinity(process.and_then(|it| Pid::from_raw(it.pid())), &set);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_go_socket_by_socket_and_take_whole_physical_cores_first() {
        // Two sockets of two cores of two threads, numbered in turn as many machines do.
        let cpus = Vec::from_iter((0..8).map(|number| Cpu { socket: number as i32 % 2, core: number % 4, number }));
        assert_eq!(lay_out(&cpus, 8), (2, vec![0, 4, 2, 6, 1, 5, 3, 7]));
        assert_eq!(lay_out(&cpus, 4), (2, vec![0, 2, 1, 3]));
        assert_eq!(lay_out(&cpus, 5), (2, vec![0, 2, 1, 3, 4]));
        assert_eq!(lay_out(&cpus, 1), (1, vec![0]));
        assert_eq!(lay_out(&cpus, 64).0, 2);
        let uneven = [0, 1, 2, 4].map(|number| cpus[number]);
        assert_eq!(lay_out(&uneven, 4), (1, vec![0, 4, 2, 1]));
    }
}
