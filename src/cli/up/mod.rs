//! `nodehouse up`: a head and its agents on one machine. Run again on the same folder, it carries on.

mod folder;
mod nodes;
mod slurm;

use std::io::{Write, stdout};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

pub use self::folder::{Access, Folder};
use self::nodes::Nodes;
use super::head;
use crate::config::apps_url::AppsUrl;
use crate::config::head::{HeadConfig, WebConfig};
use crate::config::{host_name, reachable};
use crate::model::cluster::ClusterKind;
use crate::model::pool::ProviderKind;
use crate::model::units;
use crate::service::people::PersonChange;
use crate::service::tokens::NewToken;
use crate::service::{self, Caller, Service};
use crate::web::server::Listener;
use crate::{agent, web};

const MAX_NODES: i64 = 256;
/// The longest that Apple's systems accept. Each start makes a new certificate.
const CERTIFICATE_DAYS: u32 = 820;

#[derive(clap::Args)]
pub struct Options {
    /// Folder for all that it keeps [default: ~/.local/share/nodehouse]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Where browsers connect: HOST:PORT, or a port on loopback [default: 127.0.0.1:7411]
    #[arg(long, value_name = "ADDR", value_parser = head::parse_address)]
    listen: Option<SocketAddr>,
    /// How many nodes to run [default: 1, or as many as DIR has had]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(0..=MAX_NODES))]
    nodes: Option<u32>,
    /// Cores that each node offers [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    cores: Option<u32>,
    /// The head's settings, as for `serve`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Serve HTTPS, with a certificate from the head's own authority
    #[arg(long)]
    tls: bool,
    /// Make the Slurm on PATH the default cluster, and run no job on this machine
    #[arg(long)]
    slurm: bool,
}

pub async fn up(options: Options) -> Result<()> {
    let (mut config, folder) = options.settings()?;
    let account = agent::current_account()?;
    config.ondemand.owners.push(account.clone());
    for pool in config.pools.iter_mut().filter(|pool| pool.provider == ProviderKind::Local) {
        pool.cores = pool.cores.or(options.cores);
    }
    if options.slurm {
        slurm::add_cluster(&mut config, &account)?;
        options.cores.inspect(|_| tracing::warn!("--cores has no effect with --slurm, which runs no job here"));
    }
    let is_slurm = config.clusters[0].kind == ClusterKind::Slurm;
    let site_tls = if options.tls { None } else { head::site_tls(&config.web)? };
    let listen = options.listen.or(config.web.listen);
    let socket = match head::bind_web(listen).await {
        Err(_) if folder.is_in_use() => bail!(
            "another head is already running in {0}; `nodehouse admin-link --data {0}` prints a link to it",
            folder.path().display()
        ),
        // Others on a login node may have the usual port.
        Err(_) if options.slurm && listen.is_none() => head::bind_web(Some((Ipv4Addr::LOCALHOST, 0).into())).await?,
        bound => bound?,
    };
    let agents = bind_agents(config.agents.listen, &folder).await?;
    let (address, agent_address) = (socket.local_addr()?, agents.local_addr()?);

    folder.make()?;
    let service = Service::start(&config, agents).await?;
    folder.forget_access();
    folder.write("agents-port", &agent_address.port().to_string())?;
    let admin = mapped_admin(&service, &account).await?;
    let (head, cores) = (reachable(agent_address), options.cores);
    let nodes = Nodes { service: &service, admin: &admin, folder: &folder, head, account: &account, cores, is_slurm };
    let running = nodes.start(options.nodes.unwrap_or(nodes.known().max(1))).await?;
    let subject = match is_slurm {
        true => slurm::first_answer(&service, &admin).await?,
        false => units::count(running.len() as u64, "node"),
    };

    let public_url = config.web.public_url.clone();
    // The site's certificate is for the site's name.
    let url = public_url.clone().filter(|_| site_tls.is_some());
    let tls = if options.tls { Some(own_tls(&service, address, &config.web)?) } else { site_tls };
    let access = Access {
        url: url.unwrap_or_else(|| head::local_url(address, tls.is_some())),
        token: admin_token(&service, &admin, &folder).await?,
        ca: options.tls.then(|| folder.write("ca.pem", service.authority().pem())).transpose()?,
    };
    let link = head::link(public_url.as_ref().unwrap_or(&access.url), &service.admin_link().await?);
    let stop = head::stop_signal(&service)?;
    if let Err(error) = folder.mark_as_latest() {
        tracing::debug!("clients will need the variables in the file env: {error:#}");
    }
    // Requests have been waiting in the listener's queue, so whoever sees the file or an answer sees both.
    folder.publish(&access)?;
    web::start(service.clone(), &config.web, Listener { socket, tls })?;
    _ = writeln!(stdout(), "{}", welcome(&link, &subject, address, &account, &access, &folder));

    tokio::select! {
        stopped = stop => stopped?,
        Err(error) = nodes.supervise(running) => return Err(error),
    }
    let left = match service.overview(&admin, "default").await?.running_jobs {
        _ if is_slurm => "Slurm goes on with your jobs".into(),
        0 => "No job is running".into(),
        jobs => format!("It leaves {} running", units::count(jobs, "job")),
    };
    let again = options.data.map(|data| format!(" --data {}", data.display())).unwrap_or_default();
    let again = again + if options.slurm { " --slurm" } else { "" };
    // Ctrl-C has also ended any `tee` that was reading this.
    _ = writeln!(stdout(), "\nNodehouse has stopped. {left}. `nodehouse up{again}` carries on from here.");
    Ok(())
}

impl Options {
    fn settings(&self) -> Result<(HeadConfig, Folder)> {
        let config = self.config.as_deref().map(HeadConfig::load).transpose()?.unwrap_or_default();
        let from_file = Some(&config.data_dir).filter(|folder| **folder != HeadConfig::default().data_dir);
        let folder = match self.data.as_ref().or(from_file) {
            Some(path) => Folder::at(path)?,
            None => Folder::usual().context("there is no home folder; name a folder with --data")?,
        };
        Ok((HeadConfig { data_dir: folder.path().into(), ..config }, folder))
    }
}

/// On last time's port if it is free, so that agents which were joined by hand find the head again.
async fn bind_agents(stated: Option<SocketAddr>, folder: &Folder) -> Result<TcpListener> {
    if stated.is_some() {
        return head::patiently(async || service::bind_agent_listener(stated).await).await;
    }
    let before = folder.read("agents-port").and_then(|port| port.parse().ok());
    let addresses = [before.unwrap_or(0), 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    TcpListener::bind(&addresses[..]).await.context("cannot listen for agents on loopback")
}

async fn mapped_admin(service: &Service, account: &str) -> Result<Caller> {
    let admin = service.local_admin().await?;
    if admin.person.account.is_none() {
        let change = PersonChange { account: Some(account.into()), ..Default::default() };
        service.change_person(&admin, &admin.person.name, change).await?;
    }
    Ok(admin)
}

/// The same as last time, unless it was revoked, so that scripts work on across a restart.
async fn admin_token(service: &Service, admin: &Caller, folder: &Folder) -> Result<String> {
    if let Some(token) = folder.read("admin-token")
        && service.caller_with_token(&token, Ipv4Addr::LOCALHOST.into()).await.is_ok()
    {
        return Ok(token);
    }
    let issued = service.create_token(admin, NewToken { name: "nodehouse up".into(), expires_in_days: None }).await?;
    folder.write("admin-token", &issued.secret)?;
    Ok(issued.secret)
}

fn own_tls(service: &Service, address: SocketAddr, web: &WebConfig) -> Result<TlsAcceptor> {
    let mut names = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    names.extend([host_name(), reachable(address).ip().to_string()]);
    names.push(web.apps_url.clone().unwrap_or_else(|| AppsUrl::local(true, None)).hosts());
    let public_url = web.public_url.as_ref().and_then(|url| url.parse::<http::Uri>().ok());
    names.extend(public_url.and_then(|url| Some(url.host()?.trim_matches(['[', ']']).to_owned())));
    let (chain, key) = service.authority().certify_server(&names, CERTIFICATE_DAYS)?;
    web::tls::fixed(chain, key)
}

fn welcome(link: &str, subject: &str, address: SocketAddr, account: &str, access: &Access, folder: &Folder) -> String {
    let (port, target, host) = (address.port(), reachable(address), host_name());
    let container = match address.ip().is_loopback() {
        true => format!("add --listen 0.0.0.0:{port} here, and publish the port with -p 127.0.0.1:{port}:{port}"),
        false => format!("publish the port with -p 127.0.0.1:{port}:{port}"),
    };
    let caution = match &access.ca {
        Some(ca) => format!("Browsers warn of the certificate until they trust {}.\n", ca.display()),
        None if access.url.starts_with("http:") && !address.ip().is_loopback() => {
            "Other machines can reach it, and nothing is encrypted without --tls.\n".into()
        }
        None => String::new(),
    };
    format!(
        "Nodehouse is up, with {subject}. This link signs you in as admin, once:\n\n    {link}\n\n\
         Over SSH:        first run `ssh -L {port}:{target} {account}@{host}` on your own machine\n\
         In a container:  {container}\n\
         Command line:    nodehouse job submit --wait hostname\n\
         API:             the address and a token are in {env}\n\n\
         {caution}Ctrl-C stops the portal, and leaves running jobs running.",
        env = folder.path().join("env").display(),
    )
}
