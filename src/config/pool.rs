//! How the head reaches a pool's provider. `config/head.toml` explains each setting.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use serde::Deserialize;

use super::head::ClusterConfig;
use crate::model::cluster::ClusterKind;
use crate::model::gpu::MAX_GPUS_PER_NODE;
use crate::model::hostlist;
use crate::model::node::MAX_CORES_PER_NODE;
use crate::model::pool::{MAX_POOL_SIZE, ProviderKind};

const MAX_POOLS: usize = 100;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PoolConfig {
    pub name: String,
    pub provider: ProviderKind,
    pub max: u32,
    /// Filled in with the first, when the file is read.
    #[serde(default)]
    pub cluster: String,
    pub cores: Option<u32>,
    pub memory_mb: Option<u64>,
    /// The model of each.
    #[serde(default)]
    pub gpus: Vec<String>,
    /// A host list.
    #[serde(default)]
    pub slurm_nodes: String,
    #[serde(default, deserialize_with = "super::head::networks")]
    pub nat_addresses: Vec<ipnet::IpNet>,
    poll_interval: Option<SignedDuration>,
    pub command: Option<CommandConfig>,
    pub oci: Option<OciConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandConfig {
    pub create: PathBuf,
    pub list: PathBuf,
    pub delete: PathBuf,
    #[serde(default = "usual_time_limit")]
    pub time_limit: SignedDuration,
}

fn usual_time_limit() -> SignedDuration {
    SignedDuration::from_mins(10)
}

/// No address has a default, so that nothing is contacted which the file does not name.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OciConfig {
    pub endpoint: String,
    pub instance_pool: Option<String>,
    pub cluster_network: Option<String>,
    pub api_key: Option<ApiKeyConfig>,
    pub instance_principal: Option<PrincipalConfig>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiKeyConfig {
    pub tenancy: String,
    pub user: String,
    pub fingerprint: String,
    pub key_file: PathBuf,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrincipalConfig {
    pub metadata_url: String,
    pub federation_url: String,
}

pub fn check(pools: &mut [PoolConfig], clusters: &[ClusterConfig]) -> Result<()> {
    ensure!(pools.len() <= MAX_POOLS, "a portal has at most {MAX_POOLS} pools");
    let (mut names, mut powered) = (Vec::new(), Vec::new());
    for pool in pools {
        pool.check(clusters).with_context(|| format!("pool {}", pool.name))?;
        ensure!(!names.contains(&pool.name), "two pools are named {:?}", pool.name);
        names.push(pool.name.clone());
        for node in pool.powered_nodes().into_iter().map(|node| (pool.cluster.clone(), node)) {
            ensure!(!powered.contains(&node), "two pools have {} among their slurm_nodes", node.1);
            powered.push(node);
        }
    }
    Ok(())
}

impl PoolConfig {
    /// In lower case. Empty unless its cluster is Slurm.
    pub fn powered_nodes(&self) -> Vec<String> {
        hostlist::parse(&self.slurm_nodes).unwrap_or_default()
    }

    pub fn poll_interval(&self) -> Duration {
        let usual = SignedDuration::from_secs(if self.provider == ProviderKind::Local { 1 } else { 5 });
        self.poll_interval.unwrap_or(usual).unsigned_abs()
    }

    pub(super) fn paths(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let programs = self.command.iter_mut().flat_map(|it| [&mut it.create, &mut it.list, &mut it.delete]);
        programs.chain(self.oci.iter_mut().flat_map(|it| &mut it.api_key).map(|it| &mut it.key_file))
    }

    fn check(&mut self, clusters: &[ClusterConfig]) -> Result<()> {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '_';
        ensure!(
            (1..=40).contains(&self.name.len()) && self.name.chars().all(is_plain) && !self.name.starts_with('-'),
            "a name has 1 to 40 lower-case letters, digits, hyphens and underscores, and begins with no hyphen"
        );
        ensure!((1..=MAX_POOL_SIZE).contains(&self.max), "max must be from 1 to {MAX_POOL_SIZE}");
        ensure!(
            self.cores.is_none_or(|cores| (1..=MAX_CORES_PER_NODE).contains(&cores)) && self.memory_mb != Some(0),
            "cores must be from 1 to {MAX_CORES_PER_NODE}, and memory_mb at least 1"
        );
        ensure!(self.gpus.len() <= MAX_GPUS_PER_NODE, "gpus names at most {MAX_GPUS_PER_NODE}");
        let range = SignedDuration::from_millis(100)..=SignedDuration::from_mins(10);
        ensure!(self.poll_interval.is_none_or(|it| range.contains(&it)), "poll_interval must be between 100ms and 10m");
        let cluster = clusters.iter().find(|it| self.cluster.is_empty() || it.name == self.cluster);
        let cluster = cluster.with_context(|| format!("there is no cluster {:?}", self.cluster))?;
        self.cluster.clone_from(&cluster.name);
        let powered = hostlist::parse(&self.slurm_nodes).map_err(anyhow::Error::msg).context("slurm_nodes")?;
        match (cluster.kind, self.provider) {
            (ClusterKind::Slurm, ProviderKind::Local) => bail!("the provider local cannot serve Slurm"),
            (ClusterKind::Slurm, _) => ensure!(!powered.is_empty(), "slurm_nodes must name the nodes that it powers"),
            _ if !powered.is_empty() => bail!("slurm_nodes is set, but the cluster {} is not Slurm", cluster.name),
            (_, ProviderKind::Local) => ensure!(self.gpus.is_empty(), "the provider local takes no gpus"),
            _ => ensure!(
                self.cores.is_some() && self.memory_mb.is_some(),
                "cores and memory_mb must say what one node has, so that it is known which jobs it could run"
            ),
        }
        for (kind, is_stated) in
            [(ProviderKind::Command, self.command.is_some()), (ProviderKind::Oci, self.oci.is_some())]
        {
            ensure!((self.provider == kind) == is_stated, "provider = \"{kind}\" and [pool.{kind}] go together");
        }
        ensure!(
            self.command.as_ref().is_none_or(|it| (1..=7200).contains(&it.time_limit.as_secs())),
            "command.time_limit must be between 1s and 2h"
        );
        self.oci.as_ref().map_or(Ok(()), OciConfig::check)
    }
}

impl OciConfig {
    fn check(&self) -> Result<()> {
        let targets = Vec::from_iter(self.instance_pool.iter().chain(&self.cluster_network));
        ensure!(
            matches!(targets[..], [id] if id.starts_with("ocid1.") && !id.contains(['/', '?', '#', ' '])),
            "set either oci.instance_pool or oci.cluster_network, to its OCID"
        );
        ensure!(
            self.api_key.is_some() != self.instance_principal.is_some(),
            "set either [pool.oci.api_key] or [pool.oci.instance_principal]"
        );
        let of_principal = self.instance_principal.iter().flat_map(|it| [&it.metadata_url, &it.federation_url]);
        for url in of_principal.chain([&self.endpoint]) {
            ensure!(super::is_web_address(url), "{url:?} is no URL with http:// or https://");
        }
        Ok(())
    }
}
