//! How a job's processes on this node reach those on its other nodes.

use std::fs::{self, DirBuilder};
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::os::interfaces;
use crate::model::batch::SLURM_PROGRAMS;
use crate::model::os_text;

/// Called by this name, the program is `nodehouse rsh`. MPICH takes a launcher without arguments.
pub const RSH_NAME: &str = "nodehouse-rsh";
pub const SLURM_FOLDER: &str = "nodehouse-slurm";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Network {
    /// The one that the site names for MPI.
    pub named: Option<IpNet>,
    /// This node's address in that, or else on its way to the head.
    pub address: Option<IpAddr>,
    /// The interface that has the address.
    pub interface: String,
    /// That interface as UCX wants it: after its RDMA port, if it has one.
    pub devices: String,
    /// The host by which the agent reached the head, and its address.
    pub head: (String, Option<IpAddr>),
    /// A folder of the agent's that any account may read, as [`os_text`].
    public: String,
}

impl Network {
    pub fn new(named: Option<IpNet>, data: &Path) -> Self {
        Self { named, public: os_text::encode(data.join("public")), ..Self::default() }
    }

    /// `head` is as it was dialled, and the addresses are of both ends of that connection.
    pub fn connect(&mut self, head: &str, [own, heads]: [IpAddr; 2]) {
        self.head = (head.rsplit_once(':').map_or(head, |(host, _)| host).into(), Some(heads));
        self.find(|address| *address == own);
    }

    /// For each job, since a fabric may come up after the agent.
    pub fn current(&mut self) -> Self {
        if self.address.is_none() {
            self.find(|_| false);
        }
        self.clone()
    }

    fn find(&mut self, leads_to_head: impl Fn(&IpAddr) -> bool) {
        let fits = |address: &IpAddr| self.named.map_or_else(|| leads_to_head(address), |it| it.contains(address));
        let (interface, address) = interfaces::addresses().into_iter().find(|(_, address)| fits(address)).unzip();
        (self.interface, self.address) = (interface.unwrap_or_default(), address);
        let port = interfaces::rdma_port(Path::new("/sys/class/net"), &self.interface);
        self.devices = port.map_or(self.interface.clone(), |port| format!("{port},{}", self.interface));
    }

    fn public(&self, name: &str) -> PathBuf {
        Path::new(&os_text::decode(&self.public)).join(name)
    }

    pub fn rsh(&self) -> PathBuf {
        self.public(RSH_NAME)
    }

    /// It names only this node, so most runs need write none of their own.
    pub fn host_file(&self) -> PathBuf {
        self.public("hostfile")
    }

    /// It holds Slurm's commands, for batch scripts.
    pub fn slurm_folder(&self) -> PathBuf {
        self.public(SLURM_FOLDER)
    }

    /// Makes the launcher, the host file and Slurm's commands. Each is renamed into place, since jobs may be using it.
    pub fn publish(&self, node: &str, program: &Path) -> io::Result<()> {
        let (fresh, hosts) = (self.public("fresh"), format!("{node}\n"));
        DirBuilder::new().recursive(true).mode(0o755).create(self.slurm_folder())?;
        let _ = fs::remove_file(&fresh);
        for link in SLURM_PROGRAMS.iter().map(|name| self.slurm_folder().join(name)).chain([self.rsh()]) {
            if fs::read_link(&link).ok().as_deref() != Some(program) {
                std::os::unix::fs::symlink(program, &fresh).and_then(|()| fs::rename(&fresh, link))?;
            }
        }
        if fs::read_to_string(self.host_file()).ok().as_ref() != Some(&hosts) {
            fs::write(&fresh, hosts).and_then(|()| fs::rename(&fresh, self.host_file()))?;
        }
        Ok(())
    }
}
