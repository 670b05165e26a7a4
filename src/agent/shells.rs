//! The agent's part in shells: launch a terminal for each, join viewers to it, and hang it up.
//! A terminal is known by two files, its socket and a record of its process, so it outlives the agent.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use super::launcher::{Launch, Launcher, Role};
use super::os::tree::ProcessId;
use super::os::{cause, cpus, socket};
use super::terminal::{self, Charter};
use super::{Agent, workers};
use crate::link::frame;
use crate::link::shell::{Opening, ShellRequest};
use crate::link::streams::Stream;
use crate::link::worker::{Fault, FaultKind};
use crate::model::os_text;
use crate::model::shell::Size;

/// For a terminal to go on TERM, and its PAM session to close.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Shells {
    pub folder: PathBuf,
    pub pam_service: Option<String>,
}

pub async fn serve(agent: &Agent, request: ShellRequest, mut stream: Stream) -> io::Result<()> {
    match request {
        ShellRequest::Open(opening) => stream.answer(&open(agent, opening).await).await,
        ShellRequest::Close { id } => stream.answer(&close(agent, &id).await).await,
        ShellRequest::List => stream.answer(&list(agent).map_err(|error| failed(agent, &error))).await,
        ShellRequest::Attach { id, size } => match attach(agent, &id, size).await {
            Ok(mut terminal) => {
                frame::write(&mut stream, &Ok::<_, Fault>(())).await?;
                let (mut from_head, mut to_head) = tokio::io::split(stream);
                let (mut from_terminal, mut to_terminal) = terminal.split();
                // Typing into a terminal that has just gone fails, and must not cost the head its last words.
                let input = async {
                    let _ = tokio::io::copy(&mut from_head, &mut to_terminal).await;
                    let _ = to_terminal.shutdown().await;
                    tokio::io::copy(&mut from_head, &mut tokio::io::sink()).await
                };
                let output = async {
                    let _ = tokio::io::copy(&mut from_terminal, &mut to_head).await;
                    to_head.shutdown().await
                };
                tokio::try_join!(input, output).map(drop)
            }
            Err(fault) => stream.answer(&Err::<(), _>(fault)).await,
        },
    }
}

fn failed(agent: &Agent, error: &io::Error) -> Fault {
    Fault::other(format!("The shell on {} failed: {}.", agent.name(), cause(error)))
}

fn socket_of(agent: &Agent, id: &str) -> Result<PathBuf, Fault> {
    let is_fit = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_fit.then(|| agent.shells.folder.join(id)).ok_or_else(|| failed(agent, &io::ErrorKind::InvalidInput.into()))
}

fn record_of(socket: &Path) -> PathBuf {
    socket.with_extension("process")
}

fn living_process(agent: &Agent, socket: &Path) -> Option<ProcessId> {
    let (boot_id, process): (String, ProcessId) = serde_json::from_slice(&fs::read(record_of(socket)).ok()?).ok()?;
    (boot_id == agent.boot_id && process.is_alive()).then_some(process)
}

fn forget(socket: &Path) {
    let _ = (fs::remove_file(socket), fs::remove_file(record_of(socket)));
}

async fn open(agent: &Agent, opening: Opening) -> Result<(), Fault> {
    let Opening { id, account, folder, size, allocation, through, remote_host, unattended_seconds } = opening;
    let (path, node) = (socket_of(agent, &id)?, agent.name());
    let spawn = || {
        list(agent)?;
        let launcher = Launcher::spawn(&["terminal", &id], socket::listen(&path)?)?;
        fs::write(record_of(&path), serde_json::to_vec(&(&agent.boot_id, launcher.id))?)?;
        Ok(launcher)
    };
    let launcher = spawn().map_err(|error| failed(agent, &error))?;

    let variables = vec![("NODEHOUSE_SOCKET".into(), os_text::encode(&agent.socket))];
    let pam_service = agent.shells.pam_service.clone();
    let mut charter = Charter { folder, size, variables, through, pam_service, remote_host, unattended_seconds };
    let mut cgroup = None;
    if let Some(key) = allocation {
        let admitted = agent.allocations.admit(key, launcher.id).await;
        let gone = || Fault::other(format!("The job is no longer running on {node}."));
        let (job, its_cgroup) = admitted.filter(|(job, _)| job.allocation.account == account).ok_or_else(gone)?;
        let place = Vec::from_iter(job.place(job.allocation.limits.cores, &job.allocation.devices));
        job.hardware.cpus_of(&job.allocation.devices).inspect(|cpus| cpus::pin(Some(launcher.id), cpus));
        charter.variables.extend(job.allocation.env);
        charter.variables.extend(place.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
        let own = [
            ("NODEHOUSE_JOB_ID", job.allocation.job_id.to_string()),
            ("NODEHOUSE_JOB_NAME", job.allocation.job_name),
            ("NODEHOUSE_CLUSTER", job.allocation.cluster),
        ];
        charter.variables.extend(own.map(|(name, value)| (name.into(), value)));
        // It gets what the job's tasks get. A session module such as pam_systemd would take it out of the cgroup.
        (charter.pam_service, cgroup) = (None, its_cgroup);
    }
    let launch = Launch { account, policy: agent.policy.clone(), node, cgroup, role: Role::Terminal(charter) };
    launcher.launch(launch).await.map_err(|message| Fault { kind: FaultKind::Denied, message })
}

async fn attach(agent: &Agent, id: &str, size: Option<Size>) -> Result<UnixStream, Fault> {
    let path = socket_of(agent, id)?;
    let greeted = async {
        let mut terminal = workers::greet(&path, terminal::VERSION).await?;
        frame::write(&mut terminal, &size).await.map(|()| terminal)
    };
    greeted.await.map_err(|error| match living_process(agent, &path) {
        Some(_) => failed(agent, &error),
        None => Fault { kind: FaultKind::NotFound, message: "The shell has ended.".into() },
    })
}

/// Its user may have stopped the terminal, so nothing is asked of it.
async fn close(agent: &Agent, id: &str) -> Result<(), Fault> {
    let path = socket_of(agent, id)?;
    if let Some(process) = living_process(agent, &path) {
        process.signal(Signal::TERM);
        process.signal(Signal::CONT);
        let gone = async {
            while process.is_alive() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = tokio::time::timeout(CLOSE_PATIENCE, gone).await;
        process.signal(Signal::KILL);
    }
    forget(&path);
    Ok(())
}

/// Also deletes the files of those that have ended.
fn list(agent: &Agent) -> io::Result<Vec<String>> {
    let mut ids = Vec::new();
    for entry in fs::read_dir(&agent.shells.folder)? {
        let socket = entry?.path();
        match socket.extension() {
            None if living_process(agent, &socket).is_some() => ids.extend(socket.file_name().map(os_text::encode)),
            None => forget(&socket),
            Some(_) => {}
        }
    }
    Ok(ids)
}
