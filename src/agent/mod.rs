//! The node's side of Nodehouse. The agent talks to the head and owns limits, deadlines and the final
//! kill; keepers and workers do the users' work, and go on when the agent stops. See `docs/link.md`.

mod accounts;
mod allocation;
mod dial;
mod gpus;
mod hardware;
mod identity;
mod keeper;
mod launcher;
mod local;
mod log;
mod network;
mod options;
mod os;
mod probe;
mod reboot;
mod sensors;
mod session;
mod shells;
mod steps;
mod terminal;
mod tunnel;
mod worker;
mod workers;
mod workstation;

use std::cell::RefCell;
use std::fs::{DirBuilder, File, TryLockError};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedSender;

use self::allocation::{Allocations, SiteScript};
use self::hardware::Hardware;
use self::identity::Identity;
pub use self::keeper::OUT_OF_MEMORY_VARIABLE;
pub use self::launcher::{FORKER_COMMAND, launch};
use self::network::Network;
pub use self::network::RSH_NAME;
pub use self::options::{Options, default_socket};
pub use self::os::account::current_account;
use self::os::account::{self, Policy};
use self::os::cgroup::Cgroup;
use self::os::machine;
use self::os::mounts::Mounts;
pub use self::os::process::{is_own_link, raise_open_file_limit};
pub use self::os::socket::ShortPath;
use self::session::Session;
pub use self::tunnel::run_relay;
use crate::config::agent::AgentConfig;
use crate::link::control::{ToHead, Welcome};
use crate::link::join::JoinToken;
use crate::link::secret;
use crate::model::node::NodeFacts;

/// For a predecessor that is still dying.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

/// What the agent's tasks share. They all run on one thread.
struct Agent {
    /// The head's name for this node, once it has said it.
    name: RefCell<String>,
    /// Unique to this agent among those on the machine, and the same after a restart.
    mark: String,
    instance: String,
    reboot_command: Vec<String>,
    boot_id: String,
    facts: NodeFacts,
    sensors: sensors::Sensors,
    hardware: Hardware,
    policy: Policy,
    home_bases: Vec<PathBuf>,
    /// The parent of the allocations' cgroups.
    cgroup: Option<Cgroup>,
    socket: PathBuf,
    /// A folder with each account's last login environment.
    logins: PathBuf,
    is_quiet: bool,
    head: RefCell<Option<UnboundedSender<ToHead>>>,
    network: RefCell<Network>,
    /// This program's file, as it was before any upgrade.
    program: PathBuf,
    allocations: Allocations,
    forker: RefCell<launcher::Forker>,
    workers: workers::Workers,
    shells: shells::Shells,
    calls: local::Calls,
    lookout: workstation::Lookout,
    log: log::Log,
    /// Another thread moves the bytes of files, so that a keystroke never waits behind them.
    bulk: Handle,
}

/// Runs until SIGTERM or SIGINT, and leaves keepers and workers running.
pub fn run(options: Options) -> anyhow::Result<()> {
    options.hide_join_token()?;
    // Users must get through to the socket, and their jobs must see their own cgroups.
    rustix::process::umask(0o022.into());
    if options.exit_with_stdin {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
    }
    raise_open_file_limit();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = tokio::task::LocalSet::new().block_on(&runtime, async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        tokio::select! {
            outcome = serve(&options) => return outcome,
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        if !options.exit_with_stdin {
            tracing::info!("stopping; running jobs go on, and are taken up again at the next start");
        }
        Ok(())
    });
    runtime.shutdown_background();
    outcome
}

/// What an agent on this machine would offer, unless told otherwise.
pub fn facts_of_this_machine() -> NodeFacts {
    let only_account = current_account().ok().filter(|_| !account::is_root());
    NodeFacts {
        cores: machine::cores(),
        memory_mb: machine::memory_mb(&Mounts::read()),
        only_account,
        ..NodeFacts::default()
    }
}

fn bulk_thread() -> io::Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().name("nh-bulk".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

async fn serve(options: &Options) -> anyhow::Result<()> {
    let config = options.settings()?;
    SiteScript::check(&config)?;
    let token = options.join.as_deref().filter(|token| !token.is_empty()).map(str::parse::<JoinToken>);
    let mut token = token.transpose().map_err(|why| anyhow!(why))?;
    let (data, socket) = options::places(&config)?;
    let _lock = claim_folder(&data).await?;
    let mut identity = Identity::open(&data)?;
    if token.is_some() && identity.membership()?.is_some_and(|joined| joined.is_moved()) {
        tracing::info!("the data folder is from another machine, so this one joins as a node of its own");
        identity = identity.start_afresh(&data)?;
    }
    let membership = identity.membership()?;
    let mut heads = config.heads.clone();
    if heads.is_empty() {
        heads.extend(membership.iter().flat_map(|joined| joined.heads.clone()));
    }
    let input_devices = config.input_devices.clone();
    let listener = local::listen(&socket).await?;
    let agent = Rc::new(Agent::new(config, &data, socket, &identity, options.exit_with_stdin)?);
    agent.allocations.recover(&agent).with_context(|| format!("cannot take up the jobs in {}", data.display()))?;
    tokio::task::spawn_local(workstation::watch(agent.clone(), input_devices));
    tokio::task::spawn_local(local::serve(agent.clone(), listener));
    tokio::task::spawn_local(log::deliver(agent.clone()));

    let membership = match membership.filter(|joined| token.as_ref().is_none_or(|token| joined.is_under(token))) {
        Some(membership) => membership,
        None => {
            let unjoined = "this agent has not joined a cluster; copy the command with --join from the Nodes page";
            let token = token.take().context(unjoined)?;
            ensure!(!heads.is_empty(), "say which head to join, with --head HOST:PORT");
            identity.join(&token, &heads, &agent.name(), &agent.facts).await?
        }
    };
    Session { agent, identity, membership, heads, token }.keep_up().await
}

/// Makes the data folder and locks it. Others may pass through it to a socket, but read nothing.
async fn claim_folder(data: &Path) -> anyhow::Result<File> {
    let unusable = || format!("cannot use {} as the data folder", data.display());
    DirBuilder::new().recursive(true).mode(0o711).create(data).with_context(unusable)?;
    let folder = data.metadata().with_context(unusable)?;
    if account::is_root() && (folder.uid() != 0 || folder.mode() & 0o022 != 0) {
        bail!("{}: an agent with root needs a folder that only root can change", unusable());
    }
    for private in ["allocations", "logins", "workers", "shells"] {
        DirBuilder::new().recursive(true).mode(0o700).create(data.join(private)).with_context(unusable)?;
    }
    let lock = File::options().append(true).create(true).mode(0o600).open(data.join("agent.lock"));
    let (lock, began) = (lock.with_context(unusable)?, Instant::now());
    loop {
        match lock.try_lock() {
            Ok(()) => return Ok(lock),
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
            Err(_) if began.elapsed() > LOCK_PATIENCE => bail!("another agent is using {}", data.display()),
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

impl Agent {
    fn new(
        config: AgentConfig,
        data: &Path,
        socket: PathBuf,
        identity: &Identity,
        is_quiet: bool,
    ) -> anyhow::Result<Self> {
        let mark = format!("nodehouse-{}", &secret::fingerprint(identity.public_key())[..10]);
        let (mounts, probe) = (Mounts::read(), format!("{mark}-probe"));
        let cgroup = config.cgroups.then(|| Cgroup::claim(&mounts, account::is_root(), &probe));
        let limits_note = match &cgroup {
            Some(Ok(cgroup)) => format!("Jobs are held to their cores and memory by cgroups v{}.", cgroup.version()),
            Some(Err(why)) => format!(
                "Jobs are not held to their cores and memory, because {why}. To enforce limits, run the agent \
                 as root, on a machine or in a container whose cgroups it may write to."
            ),
            None => {
                "Jobs are not held to their cores and memory, because the agent's settings say cgroups = false.".into()
            }
        };
        let mut cgroup = cgroup.and_then(Result::ok);
        let (sensors, gpu_devices) = sensors::Sensors::start(&config)?;
        let mut facts = NodeFacts {
            gpu_devices,
            cores: config.cores.unwrap_or_else(machine::cores),
            memory_mb: config.memory_mb.unwrap_or_else(|| machine::memory_mb(&mounts)),
            os: machine::os_name(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            limits_enforced: cgroup.is_some(),
            limits_note,
            boot_id: machine::boot_id(),
            can_reboot: !config.reboot_command.is_empty(),
            only_account: (!account::is_root()).then(current_account).transpose()?,
            ..NodeFacts::default()
        };
        let hardware = Hardware::survey(&config, &mut facts);
        hardware.fence_gpus(cgroup.as_mut(), &mounts, &probe, &mut facts);
        if !is_quiet {
            tracing::info!("{}", facts.limits_note);
        }
        let log = log::Log::start(&config, &data.join("log")).context("cannot open the spool of the log")?;
        let allocations = Allocations::new(data.join("allocations"), &config);
        let short_host_name = || crate::config::host_name().split('.').next().unwrap_or_default().to_owned();
        Ok(Self {
            name: config.name.unwrap_or_else(short_host_name).into(),
            mark,
            instance: secret::generate(),
            reboot_command: config.reboot_command,
            boot_id: machine::boot_id(),
            facts,
            sensors,
            hardware,
            policy: Policy { min_uid: config.min_uid, allow_accounts: config.allow_accounts },
            home_bases: config.home_bases,
            cgroup,
            socket,
            logins: data.join("logins"),
            is_quiet,
            head: RefCell::default(),
            network: Network::new(config.mpi_network, data).into(),
            program: std::env::current_exe()?,
            allocations,
            forker: RefCell::default(),
            workers: workers::Workers::new(data.join("workers")),
            shells: shells::Shells { folder: data.join("shells"), pam_service: config.pam_service },
            calls: local::Calls::default(),
            lookout: workstation::Lookout::default(),
            log,
            bulk: bulk_thread()?,
        })
    }

    fn name(&self) -> String {
        self.name.borrow().clone()
    }

    fn connect(&self, address: &str, ends: [IpAddr; 2], welcome: Welcome, head: UnboundedSender<ToHead>) {
        if !self.is_quiet {
            let next = if welcome.approved { "" } else { "; an administrator must now approve it on the Nodes page" };
            tracing::info!("connected to {address} as {}{next}", welcome.name);
        }
        self.name.replace(welcome.name);
        self.lookout.set(welcome.idle_rule);
        let mut network = self.network.borrow_mut();
        network.connect(address, ends);
        if let Some(named) = network.named.filter(|_| network.address.is_none()) {
            tracing::warn!("this machine has no address in mpi_network, {named}, so no run can span it and another");
        }
        if let Err(error) = network.publish(&self.name(), &self.program) {
            tracing::warn!("cannot write {}, which MPI needs: {error}", network.rsh().display());
        }
        self.allocations.reconcile(welcome.allocations, &head);
        self.head.replace(Some(head));
    }

    /// Says whether it was connected.
    fn disconnect(&self) -> bool {
        self.calls.hang_up();
        self.head.take().is_some()
    }

    /// Says whether there is a head to tell.
    fn tell_head(&self, message: ToHead) -> bool {
        self.head.borrow().as_ref().is_some_and(|head| head.send(message).is_ok())
    }
}
