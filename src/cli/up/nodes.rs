//! The agents of `up`. Each is a process of its own, which ends with `up`, however that ends.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::process::Child;

use super::Folder;
use crate::model::node::{Health, MAX_CORES_PER_NODE, NodeRole};
use crate::pools::local::agent_command;
use crate::service::nodes::NewInvitation;
use crate::service::{Caller, Service};

const RESTART_PAUSE: Duration = Duration::from_secs(1);
/// With many more, joins outlast their patience on a small machine.
const STARTING_AT_ONCE: usize = 8;

pub struct Nodes<'a> {
    pub service: &'a Service,
    pub admin: &'a Caller,
    pub folder: &'a Folder,
    pub head: SocketAddr,
    pub account: &'a str,
    pub cores: Option<u32>,
    /// They are then only login nodes.
    pub is_slurm: bool,
}

pub struct Running {
    name: String,
    agent: Child,
}

impl Nodes<'_> {
    /// How many an earlier `up` ran in this folder.
    pub fn known(&self) -> u32 {
        (1..).take_while(|number| self.data_of(&self.name(*number)).exists()).last().unwrap_or(0)
    }

    /// Ends when all of them have connected.
    pub async fn start(&self, count: u32) -> Result<Vec<Running>> {
        let token = if count > 0 { Some(self.invite().await?) } else { None };
        let starts = (1..=count).map(|number| self.start_one(self.name(number), token.as_deref()));
        stream::iter(starts).buffered(STARTING_AT_ONCE).try_collect().await
    }

    /// Starts again any agent that dies.
    pub async fn supervise(&self, nodes: Vec<Running>) -> Result<Infallible> {
        let keep_up = async |Running { name, mut agent }| -> Result<Infallible> {
            loop {
                // Waiting would close it, which tells the agent to exit.
                let _stdin = agent.stdin.take();
                tracing::warn!("the agent of {name} ended ({}); starting it again", agent.wait().await?);
                tokio::time::sleep(RESTART_PAUSE).await;
                agent = self.spawn(&name, None)?;
            }
        };
        try_join_all(nodes.into_iter().map(keep_up)).await?;
        std::future::pending().await
    }

    async fn invite(&self) -> Result<String> {
        let roles = if self.is_slurm { vec![NodeRole::Login] } else { vec![NodeRole::Compute, NodeRole::Login] };
        let invitation = NewInvitation { expires_in_hours: 1, roles, approved: true, ..Default::default() };
        Ok(self.service.invite_nodes(self.admin, "default", invitation).await?.token)
    }

    async fn start_one(&self, name: String, token: Option<&str>) -> Result<Running> {
        let mut agent = self.spawn(&name, token)?;
        while !self.is_ready(&name).await {
            if let Some(status) = agent.try_wait()? {
                bail!("the agent of {name} could not start ({status}); its message is above");
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Running { name, agent })
    }

    async fn is_ready(&self, name: &str) -> bool {
        self.service.node(self.admin, "default", name).await.is_ok_and(|node| {
            let is_current = self.cores.is_none_or(|cores| cores.min(MAX_CORES_PER_NODE) == node.facts.cores);
            is_current && node.health == Health::Ok && self.service.is_connected(&node)
        })
    }

    fn spawn(&self, name: &str, token: Option<&str>) -> Result<Child> {
        let mut command = agent_command(name, &self.data_of(name), self.head, self.account, token.unwrap_or_default());
        command.args(self.cores.map(|cores| format!("--cores={cores}")));
        command.spawn().with_context(|| format!("cannot start the agent of {name}"))
    }

    fn data_of(&self, name: &str) -> PathBuf {
        self.folder.path().join("nodes").join(name)
    }

    fn name(&self, number: u32) -> String {
        format!("{}{number}", if self.is_slurm { "login" } else { "node" })
    }
}
