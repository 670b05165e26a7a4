//! This process's own state, and its children.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{self, DumpableBehavior, Pid, PidfdFlags, Resource, Signal};

use crate::model::attempt::Outcome;

/// What a keeper has, and passes on.
pub const OWN_UMASK: u32 = 0o022;

/// The open files that an agent, and all that it starts, may have.
const OPEN_FILES: u64 = 65_536;
/// How often a child is looked at on a kernel without pidfds.
const BLIND_WAIT: Duration = Duration::from_millis(10);

pub fn raise_open_file_limit() {
    let mut limit = process::getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|now| now.max(limit.maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES)));
    let _ = process::setrlimit(Resource::Nofile, limit);
}

/// Sheds all that a new process inherits by accident: session, signal settings, folder and descriptors.
/// Returns what stood as descriptors 0, 1 and 2, which now are /dev/null. Call it before opening anything.
pub fn detach() -> io::Result<[OwnedFd; 3]> {
    process::setsid()?;
    std::env::set_current_dir("/")?;
    process::umask(rustix::fs::Mode::from_raw_mode(OWN_UMASK));
    let names = std::fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let inherited: Vec<i32> = names.filter(|fd| *fd > 2).collect();
    // SAFETY: nothing in this process owns those descriptors, no handler is installed, and the set is initialised.
    unsafe {
        for fd in inherited {
            libc::close(fd);
        }
        // SIGPIPE stays ignored here, and `Command` restores it in each child.
        for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGPIPE) {
            libc::signal(signal, libc::SIG_DFL);
        }
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
    let kept = [
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
        io::stderr().as_fd().try_clone_to_owned()?,
    ];
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(kept)
}

/// The mask is set in the child, and leaves this process's own as it is.
pub fn start_with_umask(command: &mut Command, mask: u32) {
    let set = move || {
        process::umask(rustix::fs::Mode::from_raw_mode(mask));
        Ok(())
    };
    // SAFETY: umask is safe to call between fork and exec.
    unsafe { command.pre_exec(set) };
}

/// Names this process for `ps`, and closes its memory and descriptors to its user's other processes.
pub fn seal(name: &std::ffi::CStr) -> io::Result<()> {
    rustix::thread::set_name(name)?;
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// From now on, descendants that lose their parent become children of the main thread.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Collects the calling thread's children that have ended, and says whether any are left.
pub fn reap_orphans() -> bool {
    loop {
        // SAFETY: a null status is allowed.
        match unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG | libc::__WNOTHREAD | libc::__WALL) } {
            0 => return true,
            -1 => return false,
            _ => {}
        }
    }
}

/// Waits until one of the descriptors can be read, and says whether the first can.
pub fn wait_readable(first: Option<BorrowedFd>, second: Option<BorrowedFd>, patience: Option<Duration>) -> bool {
    let mut fds: Vec<_> = first.iter().chain(&second).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
    rustix::event::poll(&mut fds, patience.as_ref()).is_ok() && first.is_some() && !fds[0].revents().is_empty()
}

/// Whether this is a link to Nodehouse under the name of another scheduler's command.
pub fn is_own_link(path: &std::path::Path) -> bool {
    let target = path.canonicalize().ok();
    target.is_some_and(|it| it.ends_with("nodehouse") || std::env::current_exe().is_ok_and(|own| own == it))
}

#[derive(Clone, Copy)]
pub struct Exit {
    pub status: ExitStatus,
    pub cpu_ms: u64,
    pub peak_memory_kb: u64,
}

impl Exit {
    pub fn outcome(&self) -> Outcome {
        self.status.code().map_or_else(|| Outcome::Signaled(self.status.signal().unwrap_or(0)), Outcome::Exited)
    }
}

/// A child that leads a process group of its own. The thread that made it must wait for it.
pub struct Child {
    pid: Pid,
    ended: Option<OwnedFd>,
}

impl Child {
    /// Takes the command, so that its ends of any pipes are closed.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command.process_group(0).spawn().map(Self::adopt)
    }

    pub fn adopt(child: std::process::Child) -> Self {
        let pid = Pid::from_child(&child);
        Self { pid, ended: process::pidfd_open(pid, PidfdFlags::empty()).ok() }
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// It can be read once the child has ended. An old kernel has none.
    pub fn end(&self) -> Option<BorrowedFd<'_>> {
        self.ended.as_ref().map(AsFd::as_fd)
    }

    pub fn signal_group(&self, signal: Signal) {
        let _ = process::kill_process_group(self.pid, signal);
    }

    /// Waits until the child has ended or `output` can be read, and says whether it can.
    pub fn wait_for_output(&self, output: Option<&PipeReader>, patience: Option<Duration>) -> bool {
        let patience = if self.ended.is_some() { patience } else { Some(BLIND_WAIT) };
        wait_readable(output.map(AsFd::as_fd), self.end(), patience)
    }

    pub fn try_wait(&self) -> Option<Exit> {
        self.wait4(libc::WNOHANG)
    }

    pub fn wait(&self) -> Exit {
        loop {
            if let Some(exit) = self.wait4(0) {
                return exit;
            }
        }
    }

    fn wait4(&self, options: i32) -> Option<Exit> {
        let mut status = 0;
        // SAFETY: all zeroes is a valid rusage, and both pointers are to live values.
        let (pid, usage) = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            (libc::wait4(self.pid.as_raw_pid(), &mut status, options, &mut usage), usage)
        };
        let microseconds = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
        (pid > 0).then(|| Exit {
            status: ExitStatus::from_raw(status),
            cpu_ms: (microseconds(usage.ru_utime) + microseconds(usage.ru_stime) + 500) / 1000,
            peak_memory_kb: usage.ru_maxrss as u64,
        })
    }
}
