//! The flags of `nodehouse agent`, which go before its settings file, and where its files are by default.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};

use super::os::account;
use crate::config::agent::{AgentConfig, SYSTEM_SOCKET};
use crate::model::units;

const SYSTEM_CONFIG: &str = "/etc/nodehouse/agent.toml";
const SYSTEM_DATA: &str = "/var/lib/nodehouse-agent";
const JOIN_VARIABLE: &str = "NODEHOUSE_JOIN";
const SOCKET_NAME: &str = "agent.sock";

#[derive(clap::Args)]
pub struct Options {
    /// Settings file [default: /etc/nodehouse/agent.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Join token, from the Nodes page; needed only the first time
    #[arg(long, value_name = "TOKEN", env = JOIN_VARIABLE, hide_env_values = true)]
    pub(super) join: Option<String>,
    /// The head's address for agents; may be repeated, and is remembered from the join
    #[arg(long = "head", value_name = "HOST:PORT")]
    heads: Vec<String>,
    /// Name to join with [default: the host name]
    #[arg(long)]
    name: Option<String>,
    /// Folder for identity and spools, on local disk
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where the command line reaches this agent
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Cores to offer [default: all]
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// Sockets that those cores are shared out among [default: the machine's]
    #[arg(long, value_name = "N")]
    sockets: Option<u32>,
    /// Do not pin tasks to their cores, as when several agents share a machine
    #[arg(long)]
    no_pin: bool,
    /// Memory to offer, such as 64GB [default: all]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_memory)]
    memory: Option<u64>,
    /// Run this account's work although its uid is below the floor; may be repeated
    #[arg(long = "allow-account", value_name = "NAME")]
    allow_accounts: Vec<String>,
    /// Exit when standard input closes, and log only trouble
    #[arg(long, hide = true)]
    pub(super) exit_with_stdin: bool,
}

impl Options {
    /// Every account can read a process's arguments, so a token among them moves to the environment.
    /// That takes running this program again, in the same process.
    pub(super) fn hide_join_token(&self) -> anyhow::Result<()> {
        let mut args: Vec<_> = std::env::args_os().collect();
        let flag = args.iter().position(|arg| arg == "--join" || arg.as_encoded_bytes().starts_with(b"--join="));
        let Some((at, token)) = flag.zip(self.join.as_ref()) else { return Ok(()) };
        if args.remove(at) == "--join" {
            args.remove(at);
        }
        let error =
            Command::new(std::env::current_exe()?).arg0(&args[0]).args(&args[1..]).env(JOIN_VARIABLE, token).exec();
        Err(error).context("cannot run this program again to hide the join token")
    }

    pub(super) fn settings(&self) -> anyhow::Result<AgentConfig> {
        let file = self.config.as_deref().or(Some(Path::new(SYSTEM_CONFIG)).filter(|file| file.exists()));
        let mut config = file.map(AgentConfig::load).transpose()?.unwrap_or_default();
        if !self.heads.is_empty() {
            config.heads.clone_from(&self.heads);
        }
        config.name = self.name.clone().or(config.name);
        config.data_dir = self.data.clone().or(config.data_dir);
        config.socket = self.socket.clone().or(config.socket);
        config.cores = self.cores.or(config.cores);
        config.sockets = self.sockets.or(config.sockets);
        config.pin &= !self.no_pin;
        config.memory_mb = self.memory.or(config.memory_mb);
        config.allow_accounts.extend_from_slice(&self.allow_accounts);
        if config.cores == Some(0) || config.memory_mb == Some(0) {
            bail!("an agent must offer at least one core and some memory");
        }
        config.check_heads()?;
        Ok(config)
    }
}

/// The data folder and the socket, as absolute paths.
pub fn places(config: &AgentConfig) -> anyhow::Result<(PathBuf, PathBuf)> {
    let default = || if account::is_root() { Some(SYSTEM_DATA.into()) } else { user_data() };
    let data = config.data_dir.clone().or_else(default).context("there is no home folder; name one with --data")?;
    let default = || if account::is_root() { SYSTEM_SOCKET.into() } else { data.join(SOCKET_NAME) };
    let socket = config.socket.clone().unwrap_or_else(default);
    Ok((std::path::absolute(data)?, std::path::absolute(socket)?))
}

fn user_data() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("nodehouse-agent"))
}

/// Where the command line looks for an agent on this machine. There may be none.
pub fn default_socket() -> PathBuf {
    let named = std::env::var_os("NODEHOUSE_SOCKET").filter(|path| !path.is_empty()).map(PathBuf::from);
    let own = || user_data().filter(|_| !Path::new(SYSTEM_SOCKET).exists()).map(|data| data.join(SOCKET_NAME));
    named.or_else(own).unwrap_or_else(|| SYSTEM_SOCKET.into())
}
