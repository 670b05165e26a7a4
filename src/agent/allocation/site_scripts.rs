//! The site's prologue and epilogue, which the agent runs under its own account around each job's stay on the node.

use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::task::JoinHandle;

use crate::agent::keeper::Charter;
use crate::agent::os::cause;
use crate::agent::os::tree::ProcessId;
use crate::config::agent::AgentConfig;
use crate::model::{os_text, shorten, units};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Of the end of its output, in which its last line is looked for.
const TAIL_BYTES: i64 = 1024;
const MAX_QUOTED_CHARS: usize = 200;

#[derive(Clone)]
pub struct SiteScript {
    name: &'static str,
    path: PathBuf,
    time_limit: Duration,
}

impl SiteScript {
    /// The prologue and the epilogue.
    pub fn both(config: &AgentConfig) -> [Option<Self>; 2] {
        let time_limit = Duration::from_secs(config.script_seconds);
        [("prologue", &config.prologue), ("epilogue", &config.epilogue)]
            .map(|(name, path)| Some(Self { name, path: path.clone()?, time_limit }))
    }

    /// So that a slip in the settings stops the agent at its start, and not every node at its first job.
    pub fn check(config: &AgentConfig) -> anyhow::Result<()> {
        for Self { name, path, .. } in Self::both(config).into_iter().flatten() {
            let may_run = path.is_file() && rustix::fs::access(&path, rustix::fs::Access::EXEC_OK).is_ok();
            anyhow::ensure!(may_run, "the {name} {} is not a program that can be run", path.display());
        }
        Ok(())
    }

    /// Its process, and how it ends. An error is a sentence for an administrator.
    pub fn start(&self, charter: &Charter, log: &Path) -> (Option<ProcessId>, JoinHandle<Result<(), String>>) {
        let spawned = self.spawn(charter, log);
        let id = spawned.as_ref().ok().and_then(|(child, _)| ProcessId::of(child.id()? as i32));
        let subject = format!("The {} {} for job {}", self.name, self.path.display(), charter.allocation.job_id);
        let time_limit = self.time_limit;
        let ending = async move {
            let (mut child, log) = spawned.map_err(|error| format!("{subject} could not start: {}.", cause(&error)))?;
            let fault = match tokio::time::timeout(time_limit, child.wait()).await {
                Ok(Ok(status)) if status.success() => return Ok(()),
                Ok(Ok(status)) => match status.code() {
                    Some(code) => format!("exited with {code}"),
                    None => format!("was ended by signal {}", status.signal().unwrap_or(0)),
                },
                Ok(Err(error)) => format!("was lost: {}", cause(&error)),
                Err(_) => {
                    id.into_iter().for_each(kill);
                    format!("did not end within {}", units::exact_duration(time_limit.as_secs()))
                }
            };
            Err(last_line(log).map_or(format!("{subject} {fault}."), |line| format!("{subject} {fault}: {line}")))
        };
        (id, tokio::spawn(ending))
    }

    /// Nothing that the job's owner typed is passed on, since the script may be root.
    fn spawn(&self, charter: &Charter, log: &Path) -> io::Result<(tokio::process::Child, std::fs::File)> {
        let allocation = &charter.allocation;
        let cpus = charter.hardware.cpus_of(&allocation.devices).unwrap_or_default();
        let variables = [
            ("PATH", PATH.into()),
            ("NODEHOUSE_CLUSTER", allocation.cluster.clone()),
            ("NODEHOUSE_NODE", charter.node.clone()),
            ("NODEHOUSE_JOB_ID", allocation.job_id.to_string()),
            ("NODEHOUSE_ACCOUNT", allocation.account.clone()),
            ("NODEHOUSE_PROJECT", allocation.project.clone()),
            ("NODEHOUSE_EXCLUSIVE", u8::from(allocation.is_exclusive).to_string()),
            ("NODEHOUSE_CORES", allocation.limits.cores.to_string()),
            ("NODEHOUSE_CPU_LIST", Vec::from_iter(cpus.iter().map(u32::to_string)).join(",")),
            ("NODEHOUSE_MEMORY_MB", allocation.limits.memory_mb.to_string()),
            ("NODEHOUSE_GPUS", allocation.devices.gpus.len().to_string()),
        ];
        let gpus = charter.hardware.gpu_variables(&allocation.devices).into_iter();
        let variables = variables.into_iter().chain(gpus.filter_map(|(name, value)| Some((name, value?))));
        // A file, which unlike a pipe does not break when the agent restarts.
        let log = std::fs::File::options().read(true).write(true).create(true).truncate(true).open(log)?;
        let mut command = tokio::process::Command::new(&self.path);
        command.env_clear().envs(variables.map(|(name, value)| (name, os_text::decode(&value))));
        command.current_dir("/").process_group(0).stdin(Stdio::null());
        Ok((command.stdout(log.try_clone()?).stderr(log.try_clone()?).spawn()?, log))
    }
}

/// With its process group, unless it has ended.
pub fn kill(script: ProcessId) {
    let _ = Pid::from_raw(script.pid()).filter(|_| script.is_alive()).map(|it| kill_process_group(it, Signal::KILL));
}

fn last_line(mut log: std::fs::File) -> Option<String> {
    log.seek(SeekFrom::End(-TAIL_BYTES)).or_else(|_| log.seek(SeekFrom::Start(0))).ok()?;
    let mut tail = Vec::new();
    log.take(TAIL_BYTES as u64).read_to_end(&mut tail).ok()?;
    let text = String::from_utf8_lossy(&tail);
    let line = text.lines().map(str::trim).rfind(|line| !line.is_empty())?;
    Some(shorten(&line.replace(char::is_control, " "), MAX_QUOTED_CHARS))
}
