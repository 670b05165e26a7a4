//! `nodehouse rsh`: runs a program inside the job that this is part of, on another of its nodes.
//! The head only passes the request on. Input and output take a connection of their own; see [`crate::link::step`].

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use reqwest::Method;
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::api::{Api, persistently};
use super::submit::own_environment;
use crate::agent::{self, OUT_OF_MEMORY_VARIABLE};
use crate::link::step::{self, CHUNK_BYTES, ToCaller, ToStep};
use crate::link::{frame, secret};
use crate::model::attempt::Outcome;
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
    // A node that reaches the head over loopback is on the head's machine, which other nodes know by some other address.
    let listener =
        TcpListener::bind((if address.is_loopback() { Ipv4Addr::UNSPECIFIED.into() } else { address }, 0)).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
    let address = if address.is_loopback() { Ipv4Addr::LOCALHOST.into() } else { address };
    let step = Step {
        node,
        command: os_text::encode(command.join(" ".as_ref())),
        work_dir: std::env::current_dir().map(os_text::encode).unwrap_or_default(),
        env: own_environment(),
        call_back: SocketAddr::new(address, listener.local_addr()?.port()),
        secret: secret::generate(),
    };
    let api = Api::through_agent(&agent::default_socket())?;
    let request = || api.request(Method::POST, &["clusters", &cluster, "jobs", &job, "steps"]).json(&step);
    persistently(async || api.send(request()).await).await?;
    // An agent serves only so many commands at once.
    drop(api);
    let Ok(connection) = tokio::time::timeout(step::PATIENCE, accept(listener, &step.secret)).await else {
        bail!("{} did not connect to {}. A firewall may be in the way", step.node, step.call_back)
    };
    let complain = |why: &str| {
        eprintln!("nodehouse: {}", super::harmless(why));
        1
    };
    // To return would wait for the read of standard input.
    std::process::exit(match converse(connection?, no_input, &step.node).await {
        Ok(Outcome::CannotStart(why)) => complain(&why),
        Ok(outcome) => outcome.exit_code().unwrap_or(1),
        Err(error) => complain(&format!("lost the program on {}: {error}", step.node)),
    })
}

/// The first connection that knows the secret.
async fn accept(listener: TcpListener, secret: &str) -> io::Result<TcpStream> {
    let (mut strangers, expected) = (JoinSet::new(), secret::fingerprint(secret));
    loop {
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
                    return Ok(connection);
                }
            }
        }
    }
}

async fn converse(connection: TcpStream, no_input: bool, node: &str) -> io::Result<Outcome> {
    step::tune(&connection)?;
    // However this process ends, the keeper then hears of it at once, even behind input that nothing reads.
    rustix::net::sockopt::set_socket_linger(&connection, Some(Duration::ZERO))?;
    let (mut from_step, mut to_step) = connection.into_split();
    frame::write(&mut to_step, &ToStep::Start).await?;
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
                let notes =
                    std::env::var_os(OUT_OF_MEMORY_VARIABLE).map(|it| std::fs::File::options().append(true).open(it));
                let _ = notes.map(|notes| writeln!(notes?, "{node}"));
                eprintln!("nodehouse: the job ran out of memory on {node}");
            }
            ToCaller::Ended(outcome) => return Ok(outcome),
            ToCaller::Hello { .. } => {}
        }
    }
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
