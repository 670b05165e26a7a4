//! The agent's connection to a head, made again for ever. Allocations go on without it.

use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::{MissedTickBehavior, timeout};

use super::allocation::Command;
use super::dial::{self, Connection};
use super::identity::{Identity, Membership};
use super::keeper::Order;
use super::{Agent, shells, workers};
use crate::link::control::{Hello, ToAgent, ToHead, Welcome};
use crate::link::join::JoinToken;
use crate::link::streams::{Acceptor, Purpose, Stream};
use crate::link::{self, Lane, frame};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(15);
/// A head that says nothing for this many heartbeats is gone.
const SILENT_HEARTBEATS: u32 = 4;

/// Why a connection ended.
enum Parting {
    Broken(io::Error),
    Refused(String),
    /// The head's epoch is older than one that this agent has seen.
    Superseded(i64),
}

impl<E: Into<io::Error>> From<E> for Parting {
    fn from(error: E) -> Self {
        Self::Broken(error.into())
    }
}

pub struct Session {
    pub agent: Rc<Agent>,
    pub identity: Identity,
    pub membership: Membership,
    pub heads: Vec<String>,
    /// Good for joining again, once, if no head will have the agent as it is.
    pub token: Option<JoinToken>,
}

impl Session {
    /// Returns only if joining again fails.
    pub async fn keep_up(mut self) -> anyhow::Result<()> {
        let mut pause = FIRST_PAUSE;
        // What was last logged of each head, so that a lasting trouble is logged once.
        let mut troubles = vec![String::new(); self.heads.len()];
        loop {
            let mut all_refuse = true;
            for (head, logged) in self.heads.clone().iter().zip(&mut troubles) {
                let Err(parting) = self.connect(head).await;
                if self.agent.disconnect() {
                    (pause, self.token) = (FIRST_PAUSE, None);
                    logged.clear();
                }
                let is_unwanted = match &parting {
                    Parting::Broken(error) => dial::is_own_certificate_expired(error),
                    Parting::Refused(_) => true,
                    Parting::Superseded(_) => false,
                };
                if let Some(token) = self.token.take_if(|_| is_unwanted) {
                    let agent = &self.agent;
                    self.membership = self.identity.join(&token, &self.heads, &agent.name(), &agent.facts).await?;
                    all_refuse = false;
                    continue;
                }
                all_refuse &= is_unwanted;
                self.log(head, &parting, logged);
            }
            tokio::time::sleep(jittered(if all_refuse { PAUSE_WHEN_REFUSED } else { pause })).await;
            pause = (pause * 3 / 2).min(LONGEST_PAUSE);
        }
    }

    fn log(&self, head: &str, parting: &Parting, logged: &mut String) {
        let trouble = match parting {
            Parting::Broken(error) => dial::explain(head, error),
            Parting::Refused(why) => format!("the head at {head} refuses this agent: {}", why.trim_end_matches('.')),
            Parting::Superseded(epoch) => format!(
                "the head at {head} has epoch {epoch}, but this agent has seen {}; \
                 if its database was restored, delete membership.json in the data folder and join again",
                self.membership.epoch
            ),
        };
        if *logged != trouble {
            match parting {
                Parting::Broken(_) if self.agent.is_quiet => tracing::debug!("{trouble}; trying again"),
                _ => tracing::warn!("{trouble}; trying again"),
            }
            *logged = trouble;
        }
    }

    async fn connect(&mut self, head: &str) -> Result<Infallible, Parting> {
        let tls = self.identity.tls(&self.membership, Lane::Control).map_err(io::Error::other)?;
        let (mut acceptor, ends) = dial::for_streams(head, tls).await?;
        let control = timeout(dial::PATIENCE, acceptor.accept()).await??;
        // Dropped with the session, which closes its connections.
        let mut lanes = JoinSet::new();
        lanes.spawn_local(accept_streams(self.agent.clone(), acceptor));

        let (input, mut output) = tokio::io::split(control);
        let mut input = BufReader::new(input);
        let welcome = timeout(dial::PATIENCE, self.greet(&mut input, &mut output)).await??;
        let heartbeat = Duration::from_millis(welcome.heartbeat_ms.max(1));
        let (to_head, outbox) = mpsc::unbounded_channel();
        self.agent.connect(head, ends, welcome, to_head);
        let agent = self.agent.clone();
        tokio::select! {
            parting = self.listen(head, &mut input, heartbeat * SILENT_HEARTBEATS, &mut lanes) => parting,
            parting = speak(&agent, &mut output, outbox, heartbeat) => parting,
        }
    }

    async fn greet(
        &mut self,
        input: &mut (impl AsyncRead + Unpin),
        output: &mut (impl AsyncWrite + Unpin),
    ) -> Result<Welcome, Parting> {
        let Purpose::Control = frame::read(input, frame::SMALL_BYTES).await? else {
            return Err(io::Error::other("its first stream is not the control stream").into());
        };
        let (facts, holds) = (self.agent.facts.clone(), self.agent.allocations.keys());
        let (boot_id, instance) = (self.agent.boot_id.clone(), self.agent.instance.clone());
        let hello =
            Hello { version: link::VERSION, boot_id, instance, is_moved: self.membership.is_moved(), facts, holds };
        frame::write(output, &ToHead::Hello(Box::new(hello))).await?;
        let welcome = match frame::read(input, frame::MAX_BYTES).await? {
            ToAgent::Welcome(welcome) => welcome,
            ToAgent::Refused { why } => return Err(Parting::Refused(why)),
            _ => return Err(io::Error::other("it did not begin with a welcome").into()),
        };
        if welcome.epoch < self.membership.epoch {
            return Err(Parting::Superseded(welcome.epoch));
        }
        if welcome.epoch > self.membership.epoch {
            self.membership.epoch = welcome.epoch;
            self.remember();
        }
        Ok(welcome)
    }

    /// A full disk must not cut the agent off from the head that could empty its spools.
    fn remember(&self) {
        if let Err(error) = self.identity.remember(&self.membership) {
            tracing::warn!("{error:#}");
        }
    }

    async fn listen(
        &mut self,
        head: &str,
        input: &mut (impl AsyncRead + Unpin),
        patience: Duration,
        lanes: &mut JoinSet<io::Result<()>>,
    ) -> Result<Infallible, Parting> {
        let agent = self.agent.clone();
        let pass = |key, command| agent.allocations.pass(key, command);
        loop {
            match timeout(patience, frame::read(input, frame::MAX_BYTES)).await?? {
                ToAgent::Alive | ToAgent::Welcome(_) => {}
                ToAgent::Refused { why } => return Err(Parting::Refused(why)),
                ToAgent::Open(allocation) => agent.allocations.open(&agent, *allocation),
                ToAgent::Limit { allocation, limits, devices } => pass(allocation, Command::Limit(limits, devices)),
                ToAgent::Assign { allocation, assignment } => pass(allocation, Command::Assign(assignment)),
                ToAgent::Withdraw { allocation, grant, stop, grace_ms } => {
                    pass(allocation, Command::Order(Order::Withdraw { grant, stop, grace_ms }));
                }
                ToAgent::Signal { allocation, grant, run, signal, reach } => {
                    pass(allocation, Command::Order(Order::Signal { grant, run, signal, reach }));
                }
                ToAgent::Suspend { allocation, is_suspended } => pass(allocation, Command::Suspend(is_suspended)),
                ToAgent::Deadline { allocation, time_left_ms } => pass(allocation, Command::Deadline(time_left_ms)),
                ToAgent::Close { allocation, grace_ms } => agent.allocations.close(&agent, allocation, grace_ms),
                ToAgent::Committed { allocation, to } => pass(allocation, Command::Committed(to)),
                ToAgent::Forget { allocation } => pass(allocation, Command::Forget),
                ToAgent::Logged { through } => agent.log.stored(through),
                ToAgent::IdleRule(rule) => agent.lookout.set(rule),
                ToAgent::Certificate(certificate) => {
                    self.membership.certificate = certificate;
                    self.remember();
                }
                ToAgent::Watch { title } => agent.sensors.watch(title)?,
                ToAgent::DialBulk => {
                    while lanes.try_join_next().is_some() {}
                    let tls = self.identity.tls(&self.membership, Lane::Bulk).map_err(io::Error::other)?;
                    let (arrive, arrivals) = mpsc::unbounded_channel();
                    lanes.spawn_on(bulk_lane(head.to_owned(), tls, arrive), &agent.bulk);
                    lanes.spawn_local(serve_arrivals(agent.clone(), arrivals));
                }
            }
        }
    }
}

/// The outbox needs no bound of its own: it holds a report and an ending for each allocation, and the local calls.
async fn speak(
    agent: &Agent,
    output: &mut (impl AsyncWrite + Unpin),
    mut outbox: UnboundedReceiver<ToHead>,
    heartbeat: Duration,
) -> Result<Infallible, Parting> {
    let mut beats = tokio::time::interval(heartbeat);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let first = tokio::select! {
            _ = beats.tick() => ToHead::Heartbeat { reading: agent.sensors.reading(), usage: agent.allocations.usage() },
            Some(message) = outbox.recv() => message,
        };
        output.write_all(&frame::batch(first, || outbox.try_recv().ok())).await?;
    }
}

async fn accept_streams(agent: Rc<Agent>, mut acceptor: Acceptor<Connection>) -> io::Result<()> {
    loop {
        spawn_local(serve_stream(agent.clone(), acceptor.accept().await?));
    }
}

/// The channel needs no bound, since a connection's streams have one.
async fn bulk_lane(head: String, tls: Arc<ClientConfig>, arrive: UnboundedSender<Stream>) -> io::Result<()> {
    let dialled = dial::for_streams(&head, tls).await;
    let (mut acceptor, _) = dialled.inspect_err(|error| tracing::warn!("{}", dial::explain(&head, error)))?;
    while arrive.send(acceptor.accept().await?).is_ok() {}
    Ok(())
}

async fn serve_arrivals(agent: Rc<Agent>, mut arrivals: UnboundedReceiver<Stream>) -> io::Result<()> {
    while let Some(stream) = arrivals.recv().await {
        spawn_local(serve_stream(agent.clone(), stream));
    }
    Ok(())
}

async fn serve_stream(agent: Rc<Agent>, mut stream: Stream) -> io::Result<()> {
    match frame::read(&mut stream, frame::SMALL_BYTES).await? {
        Purpose::Worker { account } => workers::relay(&agent, &account, stream).await?,
        Purpose::Shell(request) => shells::serve(&agent, request, stream).await?,
        Purpose::Account(request) => super::accounts::serve(&agent, request, stream).await?,
        Purpose::Check(probe) => super::probe::serve(probe, stream).await?,
        Purpose::Step { allocation } => super::steps::serve(&agent, allocation, stream).await?,
        Purpose::LocalCall { call } => agent.calls.answer(call, stream),
        Purpose::Reboot => super::reboot::serve(&agent, stream).await?,
        Purpose::Control | Purpose::Probe => {}
    }
    Ok(())
}

/// Between half and all of it, so that a cluster's agents do not return in step.
fn jittered(pause: Duration) -> Duration {
    use std::hash::{BuildHasher, RandomState};
    pause.mul_f64(0.5 + (RandomState::new().hash_one(()) % 1000) as f64 / 2000.0)
}
