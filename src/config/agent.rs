//! An agent's own settings, which the head cannot change. `config/agent.toml` explains each.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::model::gpu::{GpuDevice, MAX_GPUS_PER_NODE};
use crate::model::reading::MAX_DISKS;

/// Where an agent with root listens for the command line.
pub const SYSTEM_SOCKET: &str = "/run/nodehouse/agent.sock";

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// `host:port` of each head. Defaults to those that the agent joined with.
    pub heads: Vec<String>,
    /// Defaults to the host name, up to its first dot.
    pub name: Option<String>,
    /// Identity and spools, on local disk. Defaults to /var/lib/nodehouse-agent, or without root to
    /// nodehouse-agent in the user's data folder.
    pub data_dir: Option<PathBuf>,
    /// Defaults to [`SYSTEM_SOCKET`], or without root to agent.sock in the data folder.
    pub socket: Option<PathBuf>,
    pub cores: Option<u32>,
    pub memory_mb: Option<u64>,
    /// In place of those that the driver lists.
    pub gpu: Option<Vec<GpuConfig>>,
    /// A name that the loader finds, or a path. Empty for none.
    pub nvml_library: PathBuf,
    /// Folders whose file systems are watched for fullness, in place of all local ones.
    pub disks: Option<Vec<PathBuf>>,
    pub sockets: Option<u32>,
    /// Whether to pin tasks to their cores where that is possible.
    pub pin: bool,
    /// Accounts with a lower uid are refused.
    pub min_uid: u32,
    /// Accounts that are allowed although they are below `min_uid`.
    pub allow_accounts: Vec<String>,
    /// A program and its arguments. Without one, the head cannot reboot the machine.
    pub reboot_command: Vec<String>,
    /// The folders directly under which the agent may make home folders.
    pub home_bases: Vec<PathBuf>,
    /// Text files whose new lines go to the portal's log.
    pub log_files: Vec<PathBuf>,
    /// Likewise for parts of systemd's journal: units, or matches such as `_TRANSPORT=kernel`.
    pub log_journals: Vec<String>,
    /// For each of those, and for the agent's own lines.
    pub log_lines_per_minute: u32,
    /// Whether to enforce limits with cgroups where that is possible.
    pub cgroups: bool,
    /// The PAM service whose account and session rules apply to shells: a name in /etc/pam.d, or an absolute path.
    pub pam_service: Option<String>,
    /// On a workstation: in place of all keyboards, mice and terminals.
    pub input_devices: Option<Vec<PathBuf>>,
    /// Where MPI's traffic between nodes goes.
    pub mpi_network: Option<ipnet::IpNet>,
    /// Run before each job's first task on this node.
    pub prologue: Option<PathBuf>,
    /// Run after each job's last process on this node.
    pub epilogue: Option<PathBuf>,
    /// The time limit of each of those two.
    pub script_seconds: u64,
    /// How long a process may outlast KILL before the node counts as unfit.
    pub kill_seconds: u64,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GpuConfig {
    /// Defaults to its place in the list, from 0.
    id: Option<String>,
    model: String,
    memory_mb: u64,
    files: Vec<String>,
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            heads: Vec::new(),
            name: None,
            data_dir: None,
            socket: None,
            cores: None,
            memory_mb: None,
            gpu: None,
            nvml_library: "libnvidia-ml.so.1".into(),
            disks: None,
            sockets: None,
            pin: true,
            min_uid: 1000,
            allow_accounts: Vec::new(),
            reboot_command: Vec::new(),
            home_bases: vec!["/home".into()],
            log_files: Vec::new(),
            log_journals: Vec::new(),
            log_lines_per_minute: 1200,
            cgroups: true,
            pam_service: None,
            input_devices: None,
            mpi_network: None,
            prologue: None,
            epilogue: None,
            script_seconds: 300,
            kill_seconds: 60,
        }
    }
}

impl AgentConfig {
    pub fn check_heads(&self) -> anyhow::Result<()> {
        super::check_heads(&self.heads)
    }

    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let (mut config, folder): (Self, _) = super::read(path)?;
        for path in [&mut config.data_dir, &mut config.socket].into_iter().flatten().chain(&mut config.log_files) {
            *path = folder.join(&*path);
        }
        for script in [&mut config.prologue, &mut config.epilogue].into_iter().flatten() {
            *script = std::path::absolute(folder.join(&*script))?;
        }
        anyhow::ensure!(config.log_lines_per_minute > 0, "{}: log_lines_per_minute must be at least 1", path.display());
        anyhow::ensure!(
            config.script_seconds.min(config.kill_seconds) > 0,
            "{}: script_seconds and kill_seconds must be at least 1",
            path.display()
        );
        let disks = config.disks.as_ref().map_or(0, Vec::len);
        anyhow::ensure!(disks <= MAX_DISKS, "{}: disks may name at most {MAX_DISKS} folders", path.display());
        // PAM would silently apply the rules of "other" in its place.
        let is_there =
            |service| ["/etc/pam.d", "/usr/lib/pam.d"].iter().any(|it| Path::new(it).join(service).is_file());
        if let Some(service) = config.pam_service.as_ref().filter(|service| !is_there(*service)) {
            anyhow::bail!("{}: pam_service is {service:?}, but /etc/pam.d has no such file", path.display());
        }
        config.check_gpus().map_err(|why| anyhow::anyhow!("{}: {why}", path.display()))?;
        Ok(config)
    }

    /// None if they are to be discovered.
    pub fn gpu_devices(&self) -> Option<Vec<GpuDevice>> {
        let device = |(place, GpuConfig { id, model, memory_mb, files }): (usize, GpuConfig)| GpuDevice {
            id: id.unwrap_or_else(|| place.to_string()),
            model,
            memory_mb,
            files,
        };
        Some(self.gpu.clone()?.into_iter().enumerate().map(device).collect())
    }

    fn check_gpus(&self) -> Result<(), String> {
        let gpus = self.gpu_devices().unwrap_or_default();
        if gpus.len() > MAX_GPUS_PER_NODE {
            return Err(format!("a node can offer at most {MAX_GPUS_PER_NODE} GPUs"));
        }
        for (place, GpuDevice { id, files, .. }) in gpus.iter().enumerate() {
            if id.is_empty() || id.contains([',', ' ']) {
                return Err(format!("{id:?} is not the id of one GPU; give each GPU a [[gpu]] of its own"));
            } else if gpus[..place].iter().any(|earlier| earlier.id == *id) {
                return Err(format!("two GPUs have the id {id:?}"));
            } else if let Some(file) = files.iter().find(|file| !file.starts_with('/')) {
                return Err(format!("the file {file:?} of GPU {id} is not an absolute path"));
            }
        }
        Ok(())
    }
}
