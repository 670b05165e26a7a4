//! What the head needs to reach the world. `config/head.toml` explains each setting.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use jiff::SignedDuration;
use serde::Deserialize;

use super::apps::{AppsConfig, OnDemandConfig};
use super::directory::{DirectoryConfig, RoleGroups};
use super::pool::PoolConfig;
use super::sign_on::{MailConfig, OidcConfig, RolesFrom};
use crate::model::check_name;
use crate::model::cluster::ClusterKind;
use crate::model::person::Role;
use crate::model::spec::Environment;

pub const AGENT_PORT: u16 = 7412;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeadConfig {
    pub data_dir: PathBuf,
    pub web: WebConfig,
    pub agents: AgentsConfig,
    pub database: DatabaseConfig,
    pub alerts: AlertsConfig,
    pub directory: Option<DirectoryConfig>,
    pub oidc: Option<OidcConfig>,
    pub roles: RoleGroups,
    pub mail: Option<MailConfig>,
    pub submission_filter: Option<FilterConfig>,
    pub apps: AppsConfig,
    pub ondemand: OnDemandConfig,
    /// The first is the default.
    #[serde(rename = "cluster")]
    pub clusters: Vec<ClusterConfig>,
    /// Earlier ones grow first.
    #[serde(rename = "pool")]
    pub pools: Vec<PoolConfig>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    /// Defaults to 127.0.0.1:7411.
    pub listen: Option<SocketAddr>,
    pub public_url: Option<String>,
    pub apps_url: Option<super::apps_url::AppsUrl>,
    pub tls_cert_file: Option<PathBuf>,
    pub tls_key_file: Option<PathBuf>,
    #[serde(deserialize_with = "networks")]
    pub trusted_proxies: Vec<ipnet::IpNet>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentsConfig {
    /// Defaults to port 7412 of every address, and under `up` to a free port on loopback.
    pub listen: Option<SocketAddr>,
    pub public_addresses: Vec<String>,
    pub unreachable_after: SignedDuration,
    pub lost_after: SignedDuration,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AlertsConfig {
    pub webhooks: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DatabaseConfig {
    pub url: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FilterConfig {
    pub program: PathBuf,
    #[serde(default = "usual_filter_limit")]
    pub time_limit: SignedDuration,
}

fn usual_filter_limit() -> SignedDuration {
    SignedDuration::from_secs(15)
}

/// All but `name` and `kind` are for Slurm.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterConfig {
    pub name: String,
    pub kind: ClusterKind,
    /// The OS account that watches the cluster, and acts for operators.
    pub account: String,
    /// Where the login nodes have Slurm's commands, as in `PATH`.
    pub path: Option<String>,
    pub env: Environment,
    pub poll_interval: SignedDuration,
    pub history_days: u32,
    /// Under `up --slurm`, only that account's history is read.
    #[serde(skip)]
    pub is_personal: bool,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            name: "main".into(),
            kind: ClusterKind::Builtin,
            account: String::new(),
            path: None,
            env: Environment::new(),
            poll_interval: SignedDuration::from_secs(5),
            history_days: 7,
            is_personal: false,
        }
    }
}

impl ClusterConfig {
    fn check(&self) -> anyhow::Result<()> {
        let Self { name, kind, account, .. } = self;
        check_name("name", name).context("cluster.name")?;
        ensure!(
            name != "default",
            "cluster.name: \"default\" always stands for the first cluster; choose another name"
        );
        match kind {
            ClusterKind::Builtin => ensure!(
                *self == Self { name: name.clone(), ..Self::default() },
                "cluster {name} has settings that only Slurm takes; add kind = \"slurm\", or take them out"
            ),
            ClusterKind::Slurm => {
                ensure!(
                    !account.is_empty(),
                    "cluster.account is missing for {name}: the OS account that watches Slurm"
                );
                let range = SignedDuration::from_millis(100)..=SignedDuration::from_mins(10);
                ensure!(range.contains(&self.poll_interval), "cluster.poll_interval must be between 100ms and 10m");
            }
        }
        Ok(())
    }
}

impl Default for HeadConfig {
    fn default() -> Self {
        Self {
            data_dir: "/var/lib/nodehouse".into(),
            web: WebConfig::default(),
            agents: AgentsConfig::default(),
            database: DatabaseConfig::default(),
            alerts: AlertsConfig::default(),
            directory: None,
            oidc: None,
            roles: RoleGroups::default(),
            mail: None,
            submission_filter: None,
            apps: AppsConfig::default(),
            ondemand: OnDemandConfig::default(),
            clusters: vec![ClusterConfig::default()],
            pools: Vec::new(),
        }
    }
}

impl Default for AgentsConfig {
    fn default() -> Self {
        Self {
            listen: None,
            public_addresses: Vec::new(),
            unreachable_after: SignedDuration::from_secs(30),
            lost_after: SignedDuration::from_mins(5),
        }
    }
}

impl HeadConfig {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let (mut config, folder): (Self, _) = super::read(path)?;
        let directory = config.directory.iter_mut().flat_map(|it| [&mut it.ca_file, &mut it.bind_password_file]);
        let files = [&mut config.web.tls_cert_file, &mut config.web.tls_key_file].into_iter().chain(directory);
        let files = files.chain(config.oidc.iter_mut().flat_map(|it| [&mut it.ca_file, &mut it.client_secret_file]));
        let files = files.chain(config.mail.iter_mut().flat_map(|it| [&mut it.ca_file, &mut it.password_file]));
        let filter = config.submission_filter.iter_mut().map(|it| &mut it.program);
        let of_pools = config.pools.iter_mut().flat_map(PoolConfig::paths);
        for path in files.flatten().chain(filter).chain(of_pools).chain([&mut config.data_dir]) {
            *path = folder.join(&*path);
        }
        config.check().with_context(|| path.display().to_string())?;
        super::pool::check(&mut config.pools, &config.clusters).with_context(|| path.display().to_string())?;
        Ok(config)
    }

    fn check(&self) -> anyhow::Result<()> {
        let Self { web, agents, .. } = self;
        ensure!(
            web.tls_cert_file.is_some() == web.tls_key_file.is_some(),
            "web.tls_cert_file and web.tls_key_file go together: set both or neither"
        );
        if let Some(url) = &web.public_url {
            let uri = url.parse::<http::Uri>().unwrap_or_default();
            ensure!(
                matches!(uri.scheme_str(), Some("http" | "https"))
                    && uri.path_and_query().is_none_or(|rest| rest == "/"),
                "web.public_url is {url:?}; write it like \"https://hpc.example.org\", with no path"
            );
        }
        web.apps_url.iter().try_for_each(|url| url.check_beside(web.public_url.as_deref()))?;
        ensure!(
            self.alerts.webhooks.iter().all(|url| super::is_web_address(url)),
            "each of alerts.webhooks is a URL with http:// or https://"
        );
        super::check_heads(&agents.public_addresses).context("agents.public_addresses")?;
        ensure!(
            web.listen.is_none_or(|it| it.port() == 0 || agents.listen != Some(it)),
            "web.listen and agents.listen are the same; give each a port of its own"
        );
        ensure!(agents.unreachable_after.as_secs() >= 2, "agents.unreachable_after must be at least 2s");
        ensure!(
            agents.lost_after >= agents.unreachable_after,
            "agents.lost_after must be at least agents.unreachable_after"
        );
        ensure!(
            self.submission_filter.as_ref().is_none_or(|it| (1..=60).contains(&it.time_limit.as_secs())),
            "submission_filter.time_limit must be between 1s and 60s"
        );
        ensure!(!self.clusters.is_empty(), "name at least one [[cluster]], or leave the setting out");
        for (position, cluster @ ClusterConfig { name, .. }) in self.clusters.iter().enumerate() {
            cluster.check()?;
            ensure!(
                self.clusters[..position].iter().all(|other| other.name != *name),
                "two clusters are named {name:?}"
            );
        }
        super::apps::check(&self.apps, &self.ondemand, &Vec::from_iter(self.clusters.iter().map(|it| &*it.name)))?;
        ensure!(
            web.public_url.is_some() || self.oidc.is_none() && self.mail.is_none(),
            "[oidc] and [mail] need web.public_url, to lead people back to the portal"
        );
        ensure!(
            self.directory.is_some() || self.oidc.as_ref().is_none_or(|oidc| oidc.roles_from == RolesFrom::Claim),
            "oidc.roles_from is \"directory\", but there is no [directory]"
        );
        ensure!(
            self.oidc.as_ref().is_none_or(|oidc| !oidc.recheck_after.is_negative()),
            "oidc.recheck_after must not be negative"
        );
        for role in Role::ALL {
            ensure!(
                self.roles.groups(*role).iter().all(|group| !group.trim().is_empty()),
                "roles.{role} holds an empty name"
            );
        }
        match &self.directory {
            Some(directory) => directory.check(),
            None if self.roles.is_empty() || self.oidc.is_some() => Ok(()),
            None => bail!("[roles] names groups, but there is no [directory] and no [oidc]"),
        }
    }
}

/// Networks, or single addresses.
pub(super) fn networks<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<ipnet::IpNet>, D::Error> {
    let parse = |text: &String| {
        let network = text.parse().or_else(|_| text.parse::<std::net::IpAddr>().map(Into::into));
        network
            .map_err(|_| serde::de::Error::custom(format!("{text:?} is not an address, or a network like 10.0.0.0/24")))
    };
    Vec::<String>::deserialize(input)?.iter().map(parse).collect()
}
