//! The connected agents, and streams to them. The hub knows who is on the line; what a node
//! should do is for its cluster's backend, which gets the [`AgentEvent`]s.

mod connection;
mod enrolment;
mod listener;
mod pulses;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;

use self::connection::Connection;
pub use self::connection::Link;
pub use self::enrolment::{Claim, JoinFailure, Seat};
use crate::link::control::{Hello, ToHead};
use crate::link::pki::Authority;
use crate::link::streams::{Purpose, Stream};
use crate::link::worker::{Fault, Request};
use crate::link::{Lane, frame};
use crate::model::NodeKey;
use crate::model::log::LogLine;
use crate::model::node::Node;
use crate::store::Store;

/// For each step of making a connection or a stream.
const PATIENCE: Duration = Duration::from_secs(10);
/// For a worker's answer, which may wait for a slow directory or file system.
const WORKER_PATIENCE: Duration = Duration::from_secs(60);
/// Beyond these, agents are not read until the backend has caught up.
const WAITING_EVENTS: usize = 256;

pub enum AgentEvent {
    /// It is in the store already.
    Joined(Box<Node>),
    /// The agent waits for a `Welcome`. Any earlier link of the node is void.
    Connected {
        node: NodeKey,
        link: Link,
        hello: Box<Hello>,
        address: String,
    },
    Message {
        node: NodeKey,
        link: Link,
        message: ToHead,
    },
    Disconnected {
        node: NodeKey,
        link: Link,
    },
}

/// A command line on a node, which speaks HTTP on this stream.
pub struct LocalCall {
    pub node: NodeKey,
    /// The caller, if the node is to be believed.
    pub account: String,
    pub stream: Stream,
}

/// A [`ToHead::Log`], and where to confirm it.
pub struct AgentLines {
    pub node: NodeKey,
    pub link: Link,
    pub lines: Vec<(i64, LogLine)>,
}

/// What agents say to the service, and not to a backend.
pub struct Inbox<T>(mpsc::Sender<T>, tokio::sync::Mutex<mpsc::Receiver<T>>);

impl<T> Default for Inbox<T> {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel(WAITING_EVENTS);
        Self(sender, receiver.into())
    }
}

impl<T> Inbox<T> {
    /// At least one.
    pub async fn next(&self, most: usize) -> Vec<T> {
        let mut arrived = Vec::new();
        self.1.lock().await.recv_many(&mut arrived, most).await;
        arrived
    }
}

pub struct Hub {
    store: Arc<Store>,
    authority: Authority,
    /// An agent that says nothing for this long is hung up on.
    longest_silence: Duration,
    clusters: HashMap<String, mpsc::Sender<AgentEvent>>,
    connections: Mutex<HashMap<NodeKey, Arc<Connection>>>,
    pulses: Mutex<HashMap<NodeKey, pulses::Pulse>>,
    join_failures: Mutex<VecDeque<JoinFailure>>,
    /// The addresses of machines that are being deleted, and since when.
    departures: Mutex<HashMap<String, Instant>>,
    calls: Inbox<LocalCall>,
    pub lines: Inbox<AgentLines>,
    /// Nodes that should take no more work, and why.
    pub unfit: Inbox<(NodeKey, String)>,
    pub claims: Inbox<Claim>,
}

impl Hub {
    pub fn new(store: Arc<Store>, authority: Authority, longest_silence: Duration) -> Self {
        let (clusters, connections, pulses, join_failures, departures) = Default::default();
        let (calls, lines, unfit, claims) = Default::default();
        Self {
            store,
            authority,
            longest_silence,
            clusters,
            connections,
            pulses,
            join_failures,
            departures,
            calls,
            lines,
            unfit,
            claims,
        }
    }

    pub fn events_of(&mut self, cluster: &str) -> mpsc::Receiver<AgentEvent> {
        let (sender, receiver) = mpsc::channel(WAITING_EVENTS);
        self.clusters.insert(cluster.to_owned(), sender);
        receiver
    }

    pub fn listen(self: &Arc<Self>, listener: TcpListener) -> anyhow::Result<()> {
        let tls = self.authority.listener_config()?.into();
        tokio::spawn(listener::accept_all(self.clone(), listener, tls));
        Ok(())
    }

    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    pub async fn next_local_call(&self) -> LocalCall {
        self.calls.1.lock().await.recv().await.expect("the hub holds a sender")
    }

    pub fn is_connected(&self, node: NodeKey) -> bool {
        self.connection(node).is_ok()
    }

    /// A stream on the control lane, for what must not wait, or else on the bulk lane.
    pub async fn open(&self, node: NodeKey, lane: Lane, purpose: &Purpose) -> io::Result<Stream> {
        self.connection(node)?.open(lane, purpose).await
    }

    /// The worker's answer, and the stream for any bytes that follow it.
    pub async fn ask_worker<T: DeserializeOwned>(
        &self,
        node: NodeKey,
        account: &str,
        request: &Request,
    ) -> io::Result<(Result<T, Fault>, Stream)> {
        let mut stream = self.open(node, Lane::Bulk, &Purpose::Worker { account: account.to_owned() }).await?;
        let exchange = async {
            frame::write(&mut stream, request).await?;
            frame::read(&mut stream, frame::MAX_BYTES).await
        };
        let answer = timeout(WORKER_PATIENCE, exchange).await??;
        Ok((answer, stream))
    }

    fn connection(&self, node: NodeKey) -> io::Result<Arc<Connection>> {
        let found = locked(&self.connections).get(&node).cloned();
        found.ok_or_else(|| io::Error::new(io::ErrorKind::NotConnected, "its agent is not connected"))
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
