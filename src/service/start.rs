//! Putting a head together, and what can be done on its machine without signing in.

use std::fs::{DirBuilder, File};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::rules::{Filter, Keeping};
use super::tokens::TOKEN_PREFIX;
use super::{Action, Caller, Cluster, Service, duties, settings};
use crate::backend::Backend;
use crate::backend::builtin::Builtin;
use crate::backend::slurm::Slurm;
use crate::config::head::{AGENT_PORT, HeadConfig};
use crate::hub::Hub;
use crate::identity::directory::Directory;
use crate::identity::oidc::Provider;
use crate::link::pki::Authority;
use crate::link::secret;
use crate::model::cluster::ClusterKind;
use crate::model::person::{CredentialKind, Door, FIRST_ADMIN, Person, Role, Source, complete_roles};
use crate::store::Store;
use crate::store::credentials::SHORT_TOKEN;
use crate::store::samples::Tiers;

const LINK_LIFE: SignedDuration = SignedDuration::from_hours(24);
const TOKEN_LIFE: SignedDuration = SignedDuration::from_hours(1);

/// Bound before the head starts, so that a port in use leaves a running head undisturbed.
pub async fn bind_agent_listener(address: Option<SocketAddr>) -> Result<TcpListener> {
    let everywhere = [(Ipv6Addr::UNSPECIFIED, AGENT_PORT).into(), (Ipv4Addr::UNSPECIFIED, AGENT_PORT).into()];
    let addresses = address.as_ref().map_or(&everywhere[..], std::slice::from_ref);
    let shown = address.unwrap_or(everywhere[1]);
    TcpListener::bind(addresses)
        .await
        .with_context(|| format!("cannot listen for agents on {shown} (the setting agents.listen)"))
}

impl Service {
    /// Takes a new epoch, rebuilds each cluster's queue and begins to accept agents.
    pub async fn start(config: &HeadConfig, agents: TcpListener) -> Result<Arc<Self>> {
        let directory =
            config.directory.as_ref().map(|directory| Directory::new(directory, &config.roles)).transpose()?;
        let public_url = config.web.public_url.as_ref().map(|url| url.trim_end_matches('/').to_owned());
        let provider = config.oidc.as_ref().zip(public_url.as_ref());
        let provider = provider.map(|(oidc, url)| Provider::new(oidc, &config.roles, url).map(Arc::new)).transpose()?;
        let mailer = config.mail.as_ref().map(super::mail::Mailer::new).transpose()?;
        let filter = config.submission_filter.as_ref().map(Filter::new).transpose()?;
        let lock = lock_folder(&config.data_dir).await?;
        let store = Arc::new(Store::open(config.database.url.as_deref(), &config.data_dir).await?.take_epoch().await?);
        super::restored::pause_starts(&store, config, &first_admin(&store).await?).await?;
        let settings = watch::Sender::new(settings::load(&store).await?);
        let mut hub = Hub::new(store.clone(), authority(&store).await?, config.agents.unreachable_after.unsigned_abs());
        let events: Vec<_> = config.clusters.iter().map(|cluster| hub.events_of(&cluster.name)).collect();
        let agent_addresses = agent_addresses(config, agents.local_addr()?);
        let pools = super::pools::Pools::load(config, &store, agents.local_addr()?).await?;
        let hub = Arc::new(hub);
        let mut clusters = Vec::new();
        for (cluster, events) in config.clusters.iter().zip(events) {
            let name = cluster.name.clone();
            let pause = super::notices::stored_pause(&store, &name).await?;
            let backend: Arc<dyn Backend> = match cluster.kind {
                ClusterKind::Builtin => {
                    Arc::new(Builtin::start(&name, store.clone(), events, settings.subscribe(), &config.agents).await?)
                }
                ClusterKind::Slurm => {
                    Slurm::start(cluster.clone(), store.clone(), hub.clone(), events, &config.agents).await?
                }
            };
            let rules = Keeping::load(&store, &name, &*backend).await?;
            let cluster = Cluster { name, kind: cluster.kind, backend, rules, pause: Default::default() };
            cluster.obey(pause);
            clusters.push(cluster);
        }
        // Only now, so that nothing starts against the rules.
        hub.listen(agents)?;
        let (failures, looked_up, numbering) = Default::default();
        let launches = super::launches::Launches::load(&store, config.web.apps_url.clone()).await?;
        let service = Arc::new(Self {
            store,
            hub,
            clusters,
            directory,
            provider,
            mailer,
            public_url,
            settings,
            agent_addresses,
            launches,
            logbook: Default::default(),
            tiers: Tiers::new(config.agents.unreachable_after.as_secs()),
            census: Default::default(),
            alerts: super::alerts::Alerts::new(config),
            diagnostics: super::diagnostics::Diagnostics::new(config),
            failures,
            looked_up,
            held_groups: Default::default(),
            filter,
            apps: super::apps::Apps::new(config),
            pools,
            node_runs: Default::default(),
            former_passwords: Default::default(),
            numbering,
            revisions: Default::default(),
            password_turns: Default::default(),
            _lock: lock,
        });
        duties::start(&service);
        super::pools::start(&service).await?;
        service.resume_launches().await?;
        Ok(service)
    }

    /// The first administrator, for the process that started this head.
    pub async fn local_admin(&self) -> Result<Caller> {
        first_admin(&self.store).await
    }

    /// The secret of a link that signs the first administrator in once.
    pub async fn admin_link(&self) -> Result<String> {
        issue_link(&self.store).await
    }
}

/// Like [`Service::admin_link`], from another process. The head may be running or not.
pub async fn admin_link(config: &HeadConfig) -> Result<String> {
    check_has_store(config)?;
    issue_link(&Store::open(config.database.url.as_deref(), &config.data_dir).await?).await
}

/// An API token of the first administrator, for a script on the head's machine.
pub async fn admin_token(config: &HeadConfig) -> Result<String> {
    check_has_store(config)?;
    let store = Store::open(config.database.url.as_deref(), &config.data_dir).await?;
    let (admin, secret) = (first_admin(&store).await?, format!("{TOKEN_PREFIX}{}", secret::generate()));
    let (mut write, end) = (store.write().await?, Some(Timestamp::now() + TOKEN_LIFE));
    write.add_credential(CredentialKind::Token, admin.person.key, SHORT_TOKEN, &secret, end).await?;
    write.commit_with(admin.permit(Action::ManageTokens)?.audit("Created a token for an hour")).await?;
    Ok(secret)
}

/// Each part of the settings that a head would try as it starts, and whether that works. It asks no server.
pub fn check_settings(config: &HeadConfig) -> Vec<(&'static str, Result<()>)> {
    let url = config.web.public_url.as_deref().unwrap_or_default();
    let parts = [
        config.directory.as_ref().map(|it| ("directory", Directory::new(it, &config.roles).map(drop))),
        config.oidc.as_ref().map(|it| ("oidc", Provider::new(it, &config.roles, url).map(drop))),
        config.mail.as_ref().map(|it| ("mail", super::mail::Mailer::new(it).map(drop))),
        config.submission_filter.as_ref().map(|it| ("submission_filter", Filter::new(it).map(drop))),
    ];
    let nowhere = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    let pools = config.pools.iter().map(|it| ("pool", crate::pools::provider(it, &config.data_dir, nowhere).map(drop)));
    parts.into_iter().flatten().chain(pools).collect()
}

pub fn check_has_store(config: &HeadConfig) -> Result<()> {
    let is_there = config.database.url.is_some() || config.data_dir.join("state.sqlite").try_exists().unwrap_or(true);
    ensure!(
        is_there,
        "no head has run in {} yet; start it first, or name its folder or its settings",
        config.data_dir.display()
    );
    Ok(())
}

async fn issue_link(store: &Store) -> Result<String> {
    let admin = first_admin(store).await?;
    let secret = secret::generate();
    let mut write = store.write().await?;
    write
        .add_credential(CredentialKind::Link, admin.person.key, "", &secret, Some(Timestamp::now() + LINK_LIFE))
        .await?;
    write.trim_credentials(CredentialKind::Link, admin.person.key, 5).await?;
    write.commit_with(admin.permit(Action::ChangePerson)?.audit("Made a one-time sign-in link")).await?;
    Ok(secret)
}

async fn first_admin(store: &Store) -> Result<Caller> {
    let caller = |person| Caller { person, door: Door::Head, origin: crate::config::host_name(), credential: None };
    if let Some(person) = store.person(FIRST_ADMIN).await? {
        return Ok(caller(person));
    }
    let person = Person {
        key: Default::default(),
        name: FIRST_ADMIN.into(),
        display_name: String::new(),
        source: Source::Local,
        roles: complete_roles([Role::Admin]),
        account: None,
        disabled: false,
    };
    let mut write = store.write().await?;
    let admin = caller(write.add_person(&person).await?.context("another head is starting on this database")?);
    write.commit_with(admin.permit(Action::AddPerson)?.audit("Created the first administrator")).await?;
    Ok(admin)
}

async fn authority(store: &Store) -> Result<Authority> {
    let (certificate, key) = match store.site_value("authority").await? {
        Some(stored) => stored,
        None => {
            let fresh = Authority::generate()?;
            let mut write = store.write().await?;
            write.set_site_value("authority", &fresh).await?;
            write.commit().await?;
            fresh
        }
    };
    Authority::from_pem(&certificate, &key)
}

async fn lock_folder(folder: &Path) -> Result<File> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| File::open(folder));
    let lock = made.with_context(|| format!("cannot use the data folder {}", folder.display()))?;
    // A head that was just killed may take a moment to go.
    let deadline = Instant::now() + Duration::from_secs(3);
    while lock.try_lock().is_err() {
        ensure!(Instant::now() < deadline, "another head is already running in {}", folder.display());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(lock)
}

fn agent_addresses(config: &HeadConfig, bound: SocketAddr) -> Vec<String> {
    match &config.agents.public_addresses[..] {
        [] if bound.ip().is_unspecified() => vec![format!("{}:{}", crate::config::host_name(), bound.port())],
        [] => vec![bound.to_string()],
        stated => stated.to_vec(),
    }
}
