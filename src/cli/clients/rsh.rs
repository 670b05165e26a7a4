//! `nodehouse rsh`: runs a program inside the job that this is part of, on another of its nodes.
//! The head only passes the request on. Input and output take a connection of their own; see [`crate::link::step`].

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::task::JoinSet;

use super::api::{Api, persistently};
use super::submit::own_environment;
use crate::agent::{self, OUT_OF_MEMORY_VARIABLE};
use crate::link::step::{self, CHUNK_BYTES, ToCaller, ToStep};
use crate::link::{frame, secret};
use crate::model::attempt::Outcome;
use crate::model::node::MAX_CORES_PER_NODE;
use crate::model::os_text;
use crate::model::step::Step;

/// Connections that have not yet shown the secret.
const MAX_STRANGERS: usize = 64;

#[derive(clap::Args)]
pub struct Options {
    /// Give the program no input
    #[arg(short)]
    no_input: bool,
    /// Launchers that take this for ssh add it
    #[arg(short = 'x', hide = true)]
    _no_x11: bool,
    /// One of $NODEHOUSE_NODES
    node: String,
    /// Joined with spaces and run by bash, as ssh does
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<OsString>,
}

/// Exits as the program did.
pub async fn run(Options { no_input, node, command, .. }: Options) -> Result<()> {
    let [Ok(cluster), Ok(job)] = ["NODEHOUSE_CLUSTER", "NODEHOUSE_JOB_ID"].map(std::env::var) else {
        bail!("rsh works only inside a running job, where it reaches the job's other nodes");
    };
    let address = std::env::var("NODEHOUSE_ADDRESS").ok().and_then(|address| address.parse::<IpAddr>().ok());
    let address = address.context("this node has no address in the network that its agent's mpi_network names")?;
    let step = Step {
        node: node.clone(),
        command: os_text::encode(command.join(" ".as_ref())),
        work_dir: std::env::current_dir().map(os_text::encode).unwrap_or_default(),
        env: own_environment(),
        call_back: SocketAddr::new(address, 0),
        secret: secret::generate(),
        launch: None,
    };
    // An agent serves only so many commands at once, so this is dropped before the program runs.
    let api = Api::through_agent(&agent::default_socket())?;
    let connection = connect(&api, &["clusters", &cluster, "jobs", &job, "steps"], step).await?.remove(0);
    drop(api);
    let complain = |why: &str| {
        eprintln!("nodehouse: {}", super::harmless(why));
        1
    };
    // To return would wait for the read of standard input.
    std::process::exit(match converse(connection, no_input, &node).await {
        Ok(Outcome::CannotStart(why)) => complain(&why),
        Ok(outcome) => outcome.exit_code().unwrap_or(1),
        Err(error) => complain(&format!("lost the program on {node}: {error}")),
    })
}

/// Asks for a step, and gives a connection for each of its processes. None of them has started yet.
pub(super) async fn connect(api: &Api, path: &[impl AsRef<str>], mut step: Step) -> Result<Vec<TcpStream>> {
    let address = step.call_back.ip();
    // A node that reaches the head over loopback is on the head's machine, which other nodes know by some other address.
    let listener = match address {
        _ if address.is_unspecified() => match listen(Ipv6Addr::UNSPECIFIED.into()) {
            Err(_) => listen(address),
            of_both_families => of_both_families,
        },
        _ if address.is_loopback() => listen(Ipv4Addr::UNSPECIFIED.into()),
        _ => listen(address),
    };
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    let address = if address.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { address };
    step.call_back = SocketAddr::new(address, listener.local_addr()?.port());
    persistently(async || api.send(api.request(Method::POST, path).json(&step)).await).await?;
    let count = step.launch.as_ref().map_or(1, |launch| launch.processes as usize);
    let Ok(connections) = tokio::time::timeout(step::PATIENCE, accept(listener, &step.secret, count)).await else {
        bail!("{} did not connect to {}. A firewall may be in the way", step.node, step.call_back)
    };
    Ok(connections?)
}

fn listen(address: IpAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.bind(SocketAddr::new(address, 0))?;
    socket.listen(MAX_CORES_PER_NODE)
}

/// The first connections that know the secret.
async fn accept(listener: TcpListener, secret: &str, count: usize) -> io::Result<Vec<TcpStream>> {
    let (mut strangers, mut known, expected) = (JoinSet::new(), Vec::new(), secret::fingerprint(secret));
    while known.len() < count {
        tokio::select! {
            accepted = listener.accept(), if strangers.len() < MAX_STRANGERS => {
                let (mut connection, _) = accepted?;
                strangers.spawn(tokio::time::timeout(step::PATIENCE, async move {
                    (frame::read(&mut connection, frame::SMALL_BYTES).await, connection)
                }));
            }
            Some(greeted) = strangers.join_next() => {
                if let Ok(Ok((Ok(ToCaller::Hello { secret }), connection))) = greeted
                    && secret::fingerprint(secret) == expected
                {
                    step::tune(&connection)?;
                    // However this process ends, the keeper then hears of it at once, even behind input that nothing reads.
                    rustix::net::sockopt::set_socket_linger(&connection, Some(Duration::ZERO))?;
                    known.push(connection);
                }
            }
        }
    }
    Ok(known)
}

async fn converse(connection: TcpStream, no_input: bool, node: &str) -> io::Result<Outcome> {
    let (mut from_step, mut to_step) = connection.into_split();
    frame::write(&mut to_step, &ToStep::Start(Default::default())).await?;
    tokio::spawn(async move {
        let _ = feed(&mut to_step, no_input).await;
        // To drop it would tell the keeper that the caller has gone.
        std::future::pending::<()>().await;
    });
    loop {
        match frame::read(&mut from_step, frame::SMALL_BYTES).await? {
            ToCaller::Output(bytes) => show(io::stdout(), bytes).await?,
            ToCaller::Errors(bytes) => show(io::stderr(), bytes).await?,
            ToCaller::OutOfMemory => {
                note_lack_of_memory(node);
            }
            ToCaller::Ended(outcome) => return Ok(outcome),
            ToCaller::Hello { .. } => {}
        }
    }
}

/// So that the run, if it fails, counts as out of memory.
pub(super) fn note_lack_of_memory(node: &str) {
    let notes = std::env::var_os(OUT_OF_MEMORY_VARIABLE).map(|it| std::fs::File::options().append(true).open(it));
    let _ = notes.map(|notes| writeln!(notes?, "{node}"));
    eprintln!("nodehouse: the job ran out of memory on {node}");
}

async fn show(mut output: impl Write + Send + 'static, bytes: Vec<u8>) -> io::Result<()> {
    tokio::task::spawn_blocking(move || output.write_all(&bytes).and_then(|()| output.flush())).await?
}

async fn feed(to_step: &mut (impl AsyncWrite + Unpin), no_input: bool) -> io::Result<()> {
    let (mut input, mut chunk) = (tokio::io::stdin(), vec![0; CHUNK_BYTES]);
    while !no_input && let Ok(length @ 1..) = input.read(&mut chunk).await {
        frame::write(to_step, &ToStep::Input(chunk[..length].to_vec())).await?;
    }
    frame::write(to_step, &ToStep::InputEnded).await
}
