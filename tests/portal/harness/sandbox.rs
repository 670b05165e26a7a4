//! A test's folder, ports and processes.
//! Each sandbox has its own link to the binary, by which it knows its keepers and workers after their parents die.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{self as unix, UnixListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Mutex;
use std::time::{Duration, Instant};

pub use rustix::process::Signal;

use super::{PATIENCE, eventually};

pub struct Sandbox {
    folder: tempfile::TempDir,
    port_claims: Mutex<Vec<UnixListener>>,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("nodehouse-").tempdir().unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let sandbox = Self { folder, port_claims: Mutex::default() };
        // Or jobs of the account that runs the tests would start in its real home, if it has one.
        fs::create_dir(sandbox.path("home")).unwrap();
        let (built, program) = (env!("CARGO_BIN_EXE_nodehouse"), sandbox.path("nodehouse"));
        let anyone_may_run_it = fs::metadata(built).unwrap().permissions().mode() & 0o005 == 0o005;
        if !anyone_may_run_it || fs::hard_link(built, &program).is_err() {
            // Were this process to write the copy, another test's fork could hold it open, and it would not run.
            assert!(Command::new("install").arg(built).arg(program).status().unwrap().success());
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    /// Writes a file that every account may read.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
        path
    }

    /// Makes a folder in which every account may write.
    pub fn shared_folder(&self, name: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(&path).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o1777)).unwrap();
        path
    }

    /// A loopback address that stays free while its server restarts: the port is below those that the kernel hands
    /// out, and other tests, in any process, see the claim on it.
    pub fn free_address(&self) -> SocketAddr {
        let claim = |port: u16| {
            let name = unix::SocketAddr::from_abstract_name(format!("nodehouse-test-port-{port}")).ok()?;
            let claim = UnixListener::bind_addr(&name).ok()?;
            let address = SocketAddr::from(([127, 0, 0, 1], port));
            // Not listening, because a fork that copied a listening socket would keep the port taken for a moment.
            let socket = tokio::net::TcpSocket::new_v4().ok()?;
            socket.set_reuseaddr(true).and_then(|()| socket.bind(address)).ok()?;
            self.port_claims.lock().unwrap().push(claim);
            Some(address)
        };
        (24000..32000).find_map(claim).expect("no port is free")
    }

    /// `nodehouse ARGS…`, which sees none of the caller's own portals.
    pub fn nodehouse(&self, args: &[&str]) -> Command {
        let mut command = Command::new(self.path("nodehouse"));
        command.args(args).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_LOG"));
        command.env("HOME", self.path("home")).env("NODEHOUSE_SOCKET", self.path("no-agent.sock"));
        command
    }

    /// Starts a command in the background, with its output in `NAME.log`.
    pub fn start(&self, name: &str, mut command: Command) -> Process {
        let log = self.path(&format!("{name}.log"));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let log_start = file.metadata().unwrap().len() as usize;
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).process_group(0).spawn().unwrap();
        Process { command, child, log, log_start }
    }

    /// The ids of this sandbox's `nodehouse SUBCOMMAND` processes, such as its keepers.
    pub fn pids(&self, subcommand: &str) -> Vec<u32> {
        let runs_it = |pid: &u32| proc_file(*pid, "cmdline").split('\0').nth(1) == Some(subcommand);
        self.all_pids().into_iter().filter(runs_it).collect()
    }

    /// Every live process that runs this sandbox's binary, and their descendants.
    fn all_pids(&self) -> Vec<u32> {
        let program = self.path("nodehouse");
        let runs_program = |pid: &u32| {
            fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == program)
                || proc_file(*pid, "cmdline").split('\0').next().map(Path::new) == Some(&program)
        };
        let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        let (mut ours, mut others): (Vec<u32>, _) = pids.filter(|pid| is_alive(*pid)).partition(runs_program);
        loop {
            let is_child = |pid: &mut u32| status(*pid, "PPid").parse().is_ok_and(|parent| ours.contains(&parent));
            let children: Vec<_> = others.extract_if(.., is_child).collect();
            if children.is_empty() {
                return ours;
            }
            ours.extend(children);
        }
    }

    fn print_logs(&self) {
        let files = fs::read_dir(self.path("")).unwrap().flatten().map(|entry| entry.path());
        for log in files.filter(|path| path.extension().is_some_and(|it| it == "log")) {
            let text = String::from_utf8_lossy(&fs::read(&log).unwrap()).into_owned();
            let lines: Vec<_> = text.lines().collect();
            eprintln!("---- the end of {}\n{}", log.display(), lines[lines.len().saturating_sub(80)..].join("\n"));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_logs();
        }
        let began = Instant::now();
        while began.elapsed() < PATIENCE {
            let pids = self.all_pids();
            if pids.is_empty() {
                break;
            }
            pids.into_iter().for_each(|pid| signal(pid, Signal::KILL));
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// A program in the background. Dropping it kills it.
pub struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
    log_start: usize,
}

impl Process {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// `Signal::STOP` freezes it, and `Signal::CONT` lets it go on.
    pub fn signal(&mut self, which: Signal) {
        if self.is_running() {
            signal(self.pid(), which);
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    /// Kills it if it runs, and runs the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.log_start = fs::metadata(&self.log).unwrap().len() as usize;
        self.child = self.command.spawn().unwrap();
    }

    pub async fn exit(&mut self) -> ExitStatus {
        eventually("the process exits", async || self.child.try_wait().unwrap().ok_or_else(|| self.log())).await
    }

    /// What it has printed since it last started.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()[self.log_start..]).into_owned()
    }

    pub async fn wait_for_log(&self, text: &str) -> String {
        let what = format!("{} says {text:?}", self.log.display());
        eventually(&what, async || Some(self.log()).filter(|log| log.contains(text)).ok_or_else(|| self.log())).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What a command printed, and how it ended.
#[derive(Debug)]
pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

/// Runs a command to its end, with `input` on its standard input.
pub async fn run(command: Command, input: &str) -> Ran {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    std::io::Write::write_all(&mut file, input.as_bytes()).unwrap();
    let mut command = tokio::process::Command::from(command);
    let output = command.stdin(file.reopen().unwrap()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE, output).await.unwrap_or_else(|_| panic!("{command:?} hangs")).unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

impl Ran {
    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(self.status.success(), "{self:#?}");
        self.stdout
    }

    /// The complaint of a command that must have failed, though not by a panic or a signal.
    #[track_caller]
    pub fn refused(self) -> String {
        assert!(self.status.code().is_some_and(|code| code != 0) && !self.stderr.contains("panicked"), "{self:#?}");
        self.stderr
    }
}

/// Makes a command run as an OS account, with only that account's own group. Needs root.
pub fn as_account(mut command: Command, account: &str) -> Command {
    let user = nix::unistd::User::from_name(account).unwrap();
    let user = user.unwrap_or_else(|| panic!("there is no account {account}: run this test through tests/run"));
    command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    command
}

/// Signals a process, unless it has already gone.
pub fn signal(pid: u32, which: Signal) {
    _ = rustix::process::kill_process(rustix::process::Pid::from_raw(pid.cast_signed()).unwrap(), which);
}

pub fn is_alive(pid: u32) -> bool {
    status(pid, "State").starts_with(|state| state != 'Z' && state != 'X')
}

/// A field of `/proc/PID/status`, such as `VmRSS`. Empty if the process has gone.
pub fn status(pid: u32, field: &str) -> String {
    let status = proc_file(pid, "status");
    status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap_or_default().trim().to_owned()
}

fn proc_file(pid: u32, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into_owned()
}

/// By libfaketime, which the caller tells the time. Timers and the times of files stay true.
#[cfg(feature = "lab")]
pub fn give_own_clock(command: &mut Command) -> &mut Command {
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("FAKETIME_CACHE_DURATION", "1");
    command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1").env("NO_FAKE_STAT", "1").env("FAKETIME_DISABLE_SHM", "1")
}
