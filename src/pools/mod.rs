//! Elastic pools. A [`Provider`] makes and deletes machines, and the [`ledger`] decides which, with no clock or I/O.

mod command;
pub mod ledger;
pub mod local;
mod oci;

use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use futures_util::future::BoxFuture;
use jiff::Timestamp;

use crate::config::pool::PoolConfig;
use crate::model::pool::PoolFault;

/// Items of a provider's list, which may have machines that are not the pool's.
const MAX_LISTED: usize = 20_000;

pub type Reply<'a, T> = BoxFuture<'a, Result<T, PoolFault>>;

/// A change is asked for only right after a listing, and one at a time. What came of it is read from the next listing.
pub trait Provider: Send + Sync {
    /// `leaving` are the ids of machines that it has been asked to delete, or will be.
    fn list<'a>(&'a self, leaving: &'a [String], invitation: &'a Invitation) -> Reply<'a, Listing>;

    /// Beside those of the listing, the machines of these nodes are to come. One with a [`Tally`] is to bring no others.
    fn order<'a>(&'a self, names: &'a [String], listing: &'a Listing, invitation: &'a Invitation) -> Reply<'a, ()>;

    fn delete<'a>(&'a self, ids: &'a [String]) -> Reply<'a, ()>;
}

#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub machines: Vec<Machine>,
    /// A change is under way, and a machine that is not listed may still come of it.
    pub is_busy: bool,
    /// None if each machine's id is the name that it was ordered under.
    pub tally: Option<Tally>,
}

/// Of a provider that keeps a number of machines, and names them itself. It deletes one a call.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub present: u32,
    pub to_come: u32,
    /// Why those do not come.
    pub fault: Option<PoolFault>,
    /// An order is refused if this has changed since.
    pub version: String,
}

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub id: String,
    /// What its agent calls itself.
    pub host_name: String,
    /// None if the provider tells none, so that the name must do.
    pub addresses: Option<Vec<IpAddr>>,
    pub made_at: Option<Timestamp>,
}

impl Machine {
    fn named(name: &str) -> Self {
        Self { id: name.into(), host_name: name.into(), ..Self::default() }
    }
}

/// What a new machine needs to join.
pub struct Invitation {
    pub token: String,
    pub heads: Vec<String>,
}

impl Invitation {
    /// For an image that has the binary.
    pub fn cloud_init(&self) -> String {
        let heads: String = self.heads.iter().map(|head| format!(" --head {head}")).collect();
        let unit = include_str!("../../config/nodehouse-agent.service")
            .replace("nodehouse agent", &format!("nodehouse agent{heads}"));
        let unit = unit.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let unit: String = unit.map(|line| format!("      {line}\n")).collect();
        format!(
            "#cloud-config\nwrite_files:\n  - path: /etc/nodehouse/join\n    permissions: \"0600\"\n    content: |\n      \
             NODEHOUSE_JOIN={}\n  - path: /etc/systemd/system/nodehouse-agent.service\n    content: |\n{unit}\
             runcmd:\n  - [systemctl, enable, --now, --no-block, nodehouse-agent]\n",
            self.token
        )
    }
}

/// It contacts and makes nothing yet. `head` is where this machine reaches the head's port for agents.
pub fn provider(config: &PoolConfig, data: &Path, head: SocketAddr) -> anyhow::Result<Arc<dyn Provider>> {
    let folder = data.join("pools").join(&config.name);
    let open = || -> anyhow::Result<Arc<dyn Provider>> {
        Ok(match (&config.command, &config.oci) {
            (Some(programs), _) => Arc::new(command::Programs::new(&config.name, programs, folder)?),
            (_, Some(oci)) => Arc::new(oci::Oci::new(oci)?),
            _ => Arc::new(local::Local::new(config, folder, head)?),
        })
    };
    open().with_context(|| format!("pool {}", config.name))
}

/// Other accounts' jobs may pass through it to their agent's socket.
fn make_folder(path: &Path) -> anyhow::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    let made = std::fs::DirBuilder::new().recursive(true).mode(0o711).create(path);
    made.with_context(|| format!("cannot make {}", path.display()))
}
