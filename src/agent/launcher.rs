//! The one place where root becomes a user. The agent starts this program afresh, or has its [`Forker`]
//! copy a fresh one, so that nothing of its memory comes along; the new process enters the cgroup, changes user,
//! and is then the keeper, worker or terminal.
//!
//! It inherits a socket to the agent as descriptor 0, a keeper's spool as 1, and the socket to listen on as 2.
//! It does nothing until it has read a whole [`Launch`], and answers only to refuse.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::os::account::{Account, Policy};
use super::os::cgroup::Cgroup;
use super::os::tree::ProcessId;
use super::os::{cause, forker, pam, process};
use super::terminal::{self, Login};
use super::{keeper, worker};
use crate::model::os_text;

/// For the account's look-up, which may go to a directory.
const LAUNCH_PATIENCE: Duration = Duration::from_secs(60);
/// The agent does nothing else meanwhile.
const FORK_PATIENCE: Duration = Duration::from_secs(10);
pub const FORKER_COMMAND: &str = "fork-keepers";
const MAX_REFUSAL_BYTES: u64 = 4096;
/// Goes before a refusal that any account would have got.
const NODE_FAULT: u8 = 0;

/// Whose fault it is, and a sentence for the user.
pub enum Refusal {
    Account(String),
    Node(String),
}

#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub account: String,
    pub policy: Policy,
    pub node: String,
    pub cgroup: Option<Cgroup>,
    pub role: Role,
}

#[derive(Serialize, Deserialize)]
pub enum Role {
    Keeper(Box<keeper::Charter>),
    Worker,
    Terminal(terminal::Charter),
}

/// A launcher that waits to be told what to become. If this is dropped, or the agent dies, it exits.
pub struct Launcher {
    pub id: ProcessId,
    channel: tokio::net::UnixStream,
}

/// Makes the launchers of keepers, since a short job would spend more time loading this program than running.
#[derive(Default)]
pub struct Forker(Option<UnixStream>);

impl Forker {
    /// Its process starts with the first job, and again if it has died.
    pub fn spawn(&mut self, job_id: i64, listener: UnixListener, spool: File) -> io::Result<Launcher> {
        let (title, fresh) = (format!("launch\0keeper\0job\0{job_id}"), self.0.is_none());
        let forker = match self.0.take() {
            Some(forker) => forker,
            None => {
                let (ours, theirs) = UnixStream::pair()?;
                ours.set_read_timeout(Some(FORK_PATIENCE))?;
                start(&[FORKER_COMMAND, &" ".repeat(forker::TITLE_BYTES)], theirs, Stdio::null(), Stdio::null())?;
                ours
            }
        };
        let (channel, theirs) = UnixStream::pair()?;
        match forker::ask(&forker, &title, [theirs.as_fd(), spool.as_fd(), listener.as_fd()]) {
            Ok(pid) => {
                self.0 = Some(forker);
                Launcher::new(pid, channel)
            }
            Err(error) if fresh => Err(error),
            Err(_) => self.spawn(job_id, listener, spool),
        }
    }
}

/// Runs this program afresh, and gives its pid.
fn start(args: &[&str], channel: UnixStream, second: Stdio, third: Stdio) -> io::Result<i32> {
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command.arg0(std::env::args_os().next().unwrap_or_default()).args(args).env_clear();
    command.envs(["HOME", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    let mut child = command.stdin(OwnedFd::from(channel)).stdout(second).stderr(third).spawn()?;
    let pid = child.id().unwrap_or_default() as i32;
    tokio::spawn(async move { child.wait().await });
    Ok(pid)
}

impl Launcher {
    /// `title` is only for `ps`.
    pub fn spawn(title: &[&str], listener: UnixListener) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        Self::new(
            start(&[&["launch"], title].concat(), theirs, Stdio::null(), OwnedFd::from(listener).into())?,
            channel,
        )
    }

    fn new(pid: i32, channel: UnixStream) -> io::Result<Self> {
        channel.set_nonblocking(true)?;
        let id = ProcessId::of(pid).ok_or_else(|| io::Error::other("/proc does not show the agent's own children"))?;
        Ok(Self { id, channel: tokio::net::UnixStream::from_std(channel)? })
    }

    /// A refusal is a sentence for the user. A launcher that died without one counts as launched.
    pub async fn launch(self, launch: Launch) -> Result<(), String> {
        self.try_launch(launch).await.map_err(|(Refusal::Account(why) | Refusal::Node(why))| why)
    }

    pub async fn try_launch(mut self, launch: Launch) -> Result<(), Refusal> {
        let mut refusal = Vec::new();
        let exchange = async {
            self.channel.write_all(&serde_json::to_vec(&launch)?).await?;
            self.channel.shutdown().await?;
            (&mut self.channel).take(MAX_REFUSAL_BYTES).read_to_end(&mut refusal).await
        };
        if tokio::time::timeout(LAUNCH_PATIENCE, exchange).await.is_err() {
            self.id.signal(rustix::process::Signal::KILL);
            let Launch { account, node, .. } = launch;
            let why = format!("The account {account} could not be looked up on {node}: no answer came in time.");
            return Err(Refusal::Account(why));
        }
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match &refusal[..] {
            [] => Ok(()),
            [NODE_FAULT, why @ ..] => Err(Refusal::Node(text(why))),
            why => Err(Refusal::Account(text(why))),
        }
    }
}

/// The hidden `nodehouse launch`, or the forker. Call it before any thread exists.
pub fn launch(is_forker: bool) -> ExitCode {
    let run = || match process::detach()? {
        [agent, ..] if is_forker => forker::serve(agent.into())?.map_or(Ok(()), become_role),
        descriptors => become_role(descriptors),
    };
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nodehouse launch is only for the agent to run: {error}");
            ExitCode::FAILURE
        }
    }
}

fn become_role([channel, spool, listener]: [OwnedFd; 3]) -> io::Result<()> {
    let (mut channel, listener) = (UnixStream::from(channel), UnixListener::from(listener));
    let mut text = Vec::with_capacity(16 << 10);
    channel.read_to_end(&mut text)?;
    let launch: Launch = serde_json::from_slice(&text)?;
    if let Err(error) = launch.cgroup.iter().try_for_each(Cgroup::enter) {
        let why = format!("The job could not enter its cgroup on {}: {}.", launch.node, cause(&error));
        return channel.write_all(&[&[NODE_FAULT], why.as_bytes()].concat());
    }
    let last_login = match &launch.role {
        Role::Keeper(charter) => {
            let path = os_text::decode(&charter.last_login);
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path).ok()
        }
        _ => None,
    };
    let (account, session) = match assume(&launch, &[channel.as_raw_fd(), listener.as_raw_fd()]) {
        Ok(assumed) => assumed,
        Err(refusal) => return channel.write_all(refusal.as_bytes()),
    };
    drop(text);
    let launched = |name, channel: UnixStream| process::seal(name).map(|()| drop(channel));
    match launch.role {
        Role::Keeper(charter) => {
            launched(c"nh-keeper", channel)?;
            keeper::serve(*charter, account, listener, spool.into(), last_login, launch.cgroup)
        }
        Role::Worker => launched(c"nh-worker", channel).and_then(|()| worker::serve(account, launch.node, listener)),
        Role::Terminal(charter) => match Login::start(&charter, &account, &launch.node, session) {
            Ok(login) => launched(c"nh-terminal", channel).and_then(|()| terminal::serve(&charter, login, listener)),
            Err(refusal) => channel.write_all(refusal.as_bytes()),
        },
    }
}

fn assume(launch: &Launch, sockets: &[RawFd]) -> Result<(Account, pam::Session), String> {
    let Launch { account, policy, node, role, .. } = launch;
    let mut session = pam::Session::default();
    let apply_pam = || {
        if let Role::Terminal(terminal::Charter { pam_service: Some(service), remote_host, .. }) = role {
            session = pam::open_session(service, account, remote_host, sockets)
                .map_err(|why| format!("The login rules of {node} refuse {account}: {}.", why.trim_end_matches('.')))?;
        }
        Ok(())
    };
    let agent_home = std::env::var_os("HOME").map(PathBuf::from);
    Ok((Account::assume(account, policy, node, agent_home.as_deref(), apply_pam)?, session))
}
