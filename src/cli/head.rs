//! `serve`, `admin-link` and `admin-token`, and what `up` shares with them.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::OptionFuture;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;

use super::up::Folder;
use crate::config::head::{HeadConfig, WebConfig};
use crate::config::reachable;
use crate::service::{self, Service};
use crate::store::lease::Lease;
use crate::web::server::Listener;
use crate::{agent, web};

const SYSTEM_CONFIG: &str = "/etc/nodehouse/head.toml";
const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7411));
/// Each costs memory, and the database is the limit long before these are.
const MAX_THREADS: usize = 8;
/// For a head that was just killed to let go of its ports.
const PORT_PATIENCE: Duration = Duration::from_secs(2);

// Where the head's settings and data are.
#[derive(clap::Args)]
pub struct Place {
    /// Settings file [default: /etc/nodehouse/head.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The head's data folder, in place of the setting data_dir
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ServeOptions {
    #[command(flatten)]
    place: Place,
    /// Where browsers connect, in place of the setting web.listen
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
}

impl Place {
    pub fn file(&self) -> Option<&Path> {
        // The machine's own settings are not those of an `up`.
        let is_of_up = self.data.as_ref().is_some_and(|data| Folder::at(data).is_ok_and(|it| it.access().is_some()));
        self.config.as_deref().or(Some(Path::new(SYSTEM_CONFIG)).filter(|file| file.exists() && !is_of_up))
    }

    pub fn settings(&self) -> Result<HeadConfig> {
        let config = self.file().map(HeadConfig::load).transpose()?.unwrap_or_default();
        Ok(HeadConfig { data_dir: self.data.clone().unwrap_or(config.data_dir), ..config })
    }

    /// Where nothing names a store and the system has none, it is that of the latest `up`.
    pub fn settings_of_a_store(&self) -> Result<HeadConfig> {
        let mut config = self.settings()?;
        if self.file().is_none() && self.data.is_none() && !config.data_dir.exists() {
            config.data_dir = Folder::latest().map_or(config.data_dir, |folder| folder.path().into());
        }
        Ok(config)
    }
}

pub fn run(head: impl Future<Output = Result<()>>) -> Result<()> {
    agent::raise_open_file_limit();
    let threads = std::thread::available_parallelism()?.get().min(MAX_THREADS);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    #[cfg(target_env = "gnu")]
    std::thread::spawn(give_back_free_memory);
    let outcome = runtime.block_on(head);
    runtime.shutdown_background();
    outcome
}

/// By itself glibc gives back only the top of a heap, so the head would stay as large as its busiest moment made it.
#[cfg(target_env = "gnu")]
fn give_back_free_memory() {
    let mut took = Duration::ZERO;
    loop {
        // Others cannot allocate meanwhile, so it gets a thousandth of the time at most.
        std::thread::sleep((took * 1000).clamp(Duration::from_secs(10), Duration::from_secs(600)));
        let began = Instant::now();
        // SAFETY: it takes no pointer, and locks each heap.
        unsafe { libc::malloc_trim(0) };
        took = began.elapsed();
    }
}

pub async fn serve(options: ServeOptions) -> Result<()> {
    ensure!(
        !rustix::process::geteuid().is_root(),
        "the head refuses to run as root: it faces the network and needs no privilege. \
         Give it an account of its own, or use `nodehouse up` to try Nodehouse out"
    );
    let config = options.place.settings()?;
    let tls = site_tls(&config.web)?;
    let bind = async || {
        let socket = bind_web(options.listen.or(config.web.listen)).await?;
        anyhow::Ok((socket, patiently(async || service::bind_agent_listener(config.agents.listen).await).await?))
    };
    let (mut listeners, mut keeping) = (bind().await?, None);
    if let Some(url) = &config.database.url {
        // A fault must not wait for the moment of taking over.
        for (what, outcome) in super::config::needed_to_start(&config).await {
            outcome.context(what)?;
        }
        let mut lease = Lease::open(url).await?;
        if !lease.try_take().await {
            // A refused connection is what sends agents, proxies and browsers on to the other head.
            drop(listeners);
            tracing::info!("standing by; the active head is on {}", lease.holder);
            lease.wait().await;
            tracing::info!("taking over from the head on {}", lease.holder);
            listeners = bind().await?;
        }
        keeping = Some(tokio::spawn(lease.keep()));
    }
    let (socket, agents) = listeners;
    let (address, agent_address) = (socket.local_addr()?, agents.local_addr()?);
    if tls.is_none() && !address.ip().is_loopback() && config.web.trusted_proxies.is_empty() {
        tracing::warn!("passwords will cross the network unencrypted; set web.tls_cert_file, or use a proxy");
    }
    let url = config.web.public_url.clone().unwrap_or_else(|| local_url(address, tls.is_some()));
    let service = Service::start(&config, agents).await?;
    let stop = stop_signal(&service)?;
    web::start(service.clone(), &config.web, Listener { socket, tls })?;
    tracing::info!("serving {url} on {address}, and agents on {agent_address}");
    tracing::info!("`nodehouse admin-link` prints a link that signs the administrator in");
    tokio::select! {
        stopped = stop => stopped?,
        Some(lost) = OptionFuture::from(keeping) => return Err(lost?),
    }
    tracing::info!("stopping; running jobs go on, and are taken up again at the next start");
    Ok(())
}

pub async fn admin_link(options: Place) -> Result<()> {
    let config = options.settings_of_a_store()?;
    let secret = service::admin_link(&config).await?;
    let WebConfig { public_url, listen, tls_cert_file, .. } = config.web;
    let url = public_url.or_else(|| Some(Folder::at(&config.data_dir).ok()?.access()?.url));
    let url = url.unwrap_or_else(|| local_url(listen.unwrap_or(DEFAULT_ADDRESS), tls_cert_file.is_some()));
    println!("{}", link(&url, &secret));
    Ok(())
}

pub async fn admin_token(options: Place) -> Result<()> {
    println!("{}", service::admin_token(&options.settings_of_a_store()?).await?);
    Ok(())
}

pub fn link(url: &str, secret: &str) -> String {
    format!("{}/login/link?token={secret}", url.trim_end_matches('/'))
}

/// `HOST:PORT`, or only a port on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback = text.parse().ok().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    let address = on_loopback.or_else(|| text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6));
    address.ok_or_else(|| "write it like 127.0.0.1:7411, or 0.0.0.0:7411 for every address of this machine".into())
}

pub fn local_url(listener: SocketAddr, tls: bool) -> String {
    format!("{}://{}", if tls { "https" } else { "http" }, reachable(listener))
}

pub fn site_tls(web: &WebConfig) -> Result<Option<TlsAcceptor>> {
    let files = web.tls_cert_file.as_ref().zip(web.tls_key_file.as_ref());
    files.map(|(certificate, key)| web::tls::from_files(certificate, key)).transpose()
}

pub async fn bind_web(address: Option<SocketAddr>) -> Result<TcpListener> {
    let address = address.unwrap_or(DEFAULT_ADDRESS);
    let bound = patiently(async || Ok(TcpListener::bind(address).await?)).await;
    bound.with_context(|| format!("cannot listen on {address} (choose another with --listen, or web.listen)"))
}

pub async fn patiently(bind: impl AsyncFn() -> Result<TcpListener>) -> Result<TcpListener> {
    let began = Instant::now();
    let is_in_use =
        |error: &anyhow::Error| error.downcast_ref().map(std::io::Error::kind) == Some(ErrorKind::AddrInUse);
    loop {
        match bind().await {
            Err(error) if is_in_use(&error) && began.elapsed() < PORT_PATIENCE => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Ends at SIGINT or SIGTERM, which are caught from now on, and fails if another head takes the database over.
pub fn stop_signal(service: &Service) -> Result<impl Future<Output = Result<()>>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
            cause = service.superseded() => Err(cause),
        }
    })
}
