//! The provider `local`. A machine is a folder, and an agent on it that runs while the head does.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;

use super::{Invitation, Listing, Machine, Provider, Reply, make_folder};
use crate::config::pool::PoolConfig;
use crate::model::pool::PoolFaultKind::Refused;

/// For agents to kill the work that was given up.
const CLEARING_PATIENCE: Duration = Duration::from_secs(10);
const RESTART_PAUSE: Duration = Duration::from_secs(1);

/// An agent on this machine that ends with this process, however that ends.
pub fn agent_command(name: &str, data: &Path, head: SocketAddr, account: &str, token: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(std::env::args_os().next().unwrap_or_default());
    // The machine's own agent.toml is for its own agent.
    command.args(["agent", "--name", name, "--config", "/dev/null", "--exit-with-stdin"]);
    command.args(["--head", &head.to_string(), "--allow-account", account]);
    // It shares this machine's CPUs with other agents.
    command.arg("--no-pin");
    command.arg("--data").arg(data).arg("--socket").arg(data.join("agent.sock"));
    // Anyone can read a command line.
    command.env("NODEHOUSE_JOIN", token);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
    command
}

pub struct Local {
    folder: PathBuf,
    head: SocketAddr,
    account: String,
    flags: Vec<String>,
    /// With when each was started.
    agents: Mutex<HashMap<String, (Child, Instant)>>,
}

impl Local {
    pub fn new(config: &PoolConfig, folder: PathBuf, head: SocketAddr) -> Result<Self> {
        let folder = folder.join("nodes");
        let flags =
            [config.cores.map(|it| format!("--cores={it}")), config.memory_mb.map(|it| format!("--memory={it}"))];
        let (account, flags) = (crate::agent::current_account()?, flags.into_iter().flatten().collect());
        Ok(Self { folder, head, account, flags, agents: Mutex::default() })
    }

    /// Starts each agent that does not run, as a machine's service manager would.
    async fn tend(&self, leaving: &[String], token: &str) -> Result<Listing> {
        let (mut agents, mut listing) = (self.agents.lock().await, Listing::default());
        make_folder(&self.folder)?;
        for entry in std::fs::read_dir(&self.folder)? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            let has_ended = |(agent, began): &mut (Child, Instant)| {
                began.elapsed() > RESTART_PAUSE && matches!(agent.try_wait(), Ok(Some(_)))
            };
            if !leaving.contains(&name) && agents.get_mut(&name).is_none_or(has_ended) {
                let mut command = agent_command(&name, &self.folder.join(&name), self.head, &self.account, token);
                // It would complain of its node's removal. Its warnings reach the portal's log anyway.
                command.env("RUST_LOG", std::env::var_os("RUST_LOG").unwrap_or("error".into()));
                let agent = command.args(&self.flags).spawn().context("cannot start an agent")?;
                agents.insert(name.clone(), (agent, Instant::now()));
            }
            listing.machines.push(Machine::named(&name));
        }
        Ok(listing)
    }

    async fn remove(&self, names: &[String]) -> Result<()> {
        let began = Instant::now();
        for name in names {
            let data = self.folder.join(name);
            let has_work = || std::fs::read_dir(data.join("allocations")).is_ok_and(|mut all| all.next().is_some());
            while has_work() && began.elapsed() < CLEARING_PATIENCE {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            let agent = self.agents.lock().await.remove(name);
            if let Some((mut agent, _)) = agent {
                _ = agent.kill().await;
            }
            tokio::fs::remove_dir_all(&data).await.with_context(|| format!("cannot remove {}", data.display()))?;
        }
        Ok(())
    }
}

impl Provider for Local {
    fn list<'a>(&'a self, leaving: &'a [String], invitation: &'a Invitation) -> Reply<'a, Listing> {
        Box::pin(async { self.tend(leaving, &invitation.token).await.map_err(|error| Refused.because(error)) })
    }

    fn order<'a>(&'a self, names: &'a [String], _: &'a Listing, _: &'a Invitation) -> Reply<'a, ()> {
        let make = |name| make_folder(&self.folder.join(name)).map_err(|error| Refused.because(error));
        Box::pin(async move { names.iter().try_for_each(make) })
    }

    fn delete<'a>(&'a self, ids: &'a [String]) -> Reply<'a, ()> {
        Box::pin(async { self.remove(ids).await.map_err(|error| Refused.because(error)) })
    }
}
