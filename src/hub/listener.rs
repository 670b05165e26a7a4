//! Serving each agent that dials in, from the TLS handshake until either side hangs up.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connection::{Connection, Link};
use super::{AgentEvent, AgentLines, Hub, LocalCall, PATIENCE, locked};
use crate::link::control::{Hello, ToAgent, ToHead};
use crate::link::streams::{Opener, Purpose};
use crate::link::{self, Lane, frame, pki};
use crate::model::node::Node;
use crate::model::shorten;

/// Connections that have not yet shown whose they are.
const MAX_STRANGERS: usize = 512;
const BULK_READ_BYTES: usize = 128 << 10;
/// Local calls of one node whose streams are being opened.
const MAX_OPENING_CALLS: usize = 1024;
const MAX_UNFIT_CHARS: usize = 1000;
/// For an agent to show that it lives, when another brings its key. That one waits twice as long for an answer.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);
const CERTIFICATE_RENEWAL: Duration = Duration::from_secs(86400);

pub(super) async fn accept_all(hub: Arc<Hub>, listener: TcpListener, tls: TlsAcceptor) {
    let strangers = Arc::new(Semaphore::new(MAX_STRANGERS));
    while let Ok(place) = strangers.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((tcp, peer)) => {
                let (hub, tls, address) = (hub.clone(), tls.clone(), peer.ip().to_canonical().to_string());
                tokio::spawn(async move {
                    if let Err(error) = hub.serve(tcp, tls, &address, place).await {
                        tracing::debug!("the connection from {address} ended: {error:#}");
                    }
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept an agent: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

impl Hub {
    async fn serve(
        &self,
        tcp: TcpStream,
        tls: TlsAcceptor,
        address: &str,
        place: OwnedSemaphorePermit,
    ) -> anyhow::Result<()> {
        tcp.set_nodelay(true)?;
        let accepted = timeout(PATIENCE, tls.accept(BufReader::with_capacity(1, tcp))).await?;
        let mut tls = accepted
            .inspect_err(|error| tls_trouble(error).into_iter().for_each(|why| self.note_failure(address, "", why)))?;
        let session = tls.get_ref().1;
        let lane = session.alpn_protocol().and_then(Lane::from_alpn);
        if lane == Some(Lane::Join) {
            let request = timeout(PATIENCE, frame::read(&mut tls, frame::SMALL_BYTES)).await??;
            return Ok(frame::write_last(&mut tls, &self.enrol(&request, address).await).await?);
        }
        let (Some(lane), Some([certificate, ..])) = (lane, session.peer_certificates()) else {
            anyhow::bail!("it is no agent that has joined");
        };
        let public_key = pki::public_key_of(certificate)?;
        let node = self.store.node_with_public_key(&public_key).await?;
        if lane == Lane::Bulk {
            // rustls reads 4 KiB at a time. Control lanes, of which there are thousands, do without a buffer.
            let tcp = tls.get_mut().0;
            let same = TcpStream::from_std(tcp.get_ref().as_fd().try_clone_to_owned()?.into())?;
            *tcp = BufReader::with_capacity(BULK_READ_BYTES, same);
        }
        let (opener, driver) = timeout(PATIENCE, Opener::handshake(tls)).await??;
        drop(place);
        tokio::select! {
            ended = driver => ended?,
            ended = self.serve_lane(lane, node, opener, address, &public_key) => ended?,
        }
        Ok(())
    }

    async fn serve_lane(
        &self,
        lane: Lane,
        node: Option<Node>,
        opener: Opener,
        address: &str,
        public_key: &[u8],
    ) -> io::Result<()> {
        if lane == Lane::Bulk {
            let connection = self.connection(node.ok_or(io::ErrorKind::PermissionDenied)?.key)?;
            let opener = Arc::new(opener);
            // Only the connection holds it, so a lane that was replaced closes with its last stream.
            let held = Arc::downgrade(&opener);
            let _forgetting = OnDrop(|| held.upgrade().iter().for_each(|it| connection.forget_bulk_lane(it)));
            connection.bulk.send_replace(Some(opener));
            connection.link.ended.cancelled().await;
            return Ok(());
        }
        let (input, mut output) = tokio::io::split(timeout(PATIENCE, opener.open(&Purpose::Control)).await??);
        let mut input = BufReader::new(input);
        let ToHead::Hello(hello) = timeout(PATIENCE, frame::read(&mut input, frame::MAX_BYTES)).await?? else {
            return Err(io::Error::other("it did not begin with a hello"));
        };
        let verdict = match &node {
            Some(node) => self.check_original(node, &hello).await,
            None => Ok(()),
        };
        let (node, backend) = match verdict.and_then(|()| self.backend_of(node.as_ref(), hello.version)) {
            Ok(known) => known,
            Err(why) => {
                if node.is_some() || !self.is_departing(address) {
                    self.note_failure(address, node.as_ref().map_or("", |node| &node.name), &why);
                }
                frame::write(&mut output, &ToAgent::Refused { why }).await?;
                // The agent hangs up once it has read that.
                return timeout(PATIENCE, tokio::io::copy(&mut input, &mut tokio::io::sink())).await?.map(drop);
            }
        };

        let (connection, mut commands) = Connection::new(hello.instance.clone(), opener);
        let link = connection.link.clone();
        let _parting = OnDrop(|| self.part(node, &link, backend));
        let address = address.to_owned();
        let connected = AgentEvent::Connected { node: node.key, link: link.clone(), hello, address };
        backend.send(connected).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        // Nobody else may send on the link before the backend has answered the hello.
        let Some(Some(welcome)) = link.ended.run_until_cancelled(commands.recv()).await else { return Ok(()) };
        if let Some(former) = locked(&self.connections).insert(node.key, connection.clone()) {
            former.link.hang_up();
        }
        frame::write(&mut output, &welcome).await?;
        tokio::select! {
            () = link.ended.cancelled() => Ok(()),
            ended = speak(&mut output, commands) => ended,
            ended = self.hear(&mut input, node, &connection, backend, public_key) => ended,
        }
    }

    /// Refuses an agent whose identity was copied. One that has restarted finds its former connection dead.
    async fn check_original(&self, node: &Node, hello: &Hello) -> Result<(), String> {
        let name = &node.name;
        if hello.is_moved {
            return Err(format!(
                "It has the identity of {name}, but other hardware. If its disk is a copy, start the agent with a \
                 join token. If it is {name} itself, delete the line \"machine\" in the agent's membership.json."
            ));
        }
        let Some(other) = self.connection(node.key).ok().filter(|it| it.instance != hello.instance) else {
            return Ok(());
        };
        match timeout(PROBE_PATIENCE, other.control.open(&Purpose::Probe)).await {
            Ok(Ok(_)) => Err(format!(
                "It has the identity of {name}, whose agent is connected from {}. If its disk is a copy, empty the \
                 agent's data folder and join again.",
                node.address
            )),
            _ => Ok(()),
        }
    }

    fn backend_of<'a>(
        &'a self,
        node: Option<&'a Node>,
        version: u32,
    ) -> Result<(&'a Node, &'a mpsc::Sender<AgentEvent>), String> {
        let node = node.ok_or("Its node was removed. Join again with a new command from the Nodes page.")?;
        if version > link::VERSION {
            return Err("The agent is newer than the head. Upgrade the head first.".into());
        }
        let backend = self.clusters.get(&node.cluster);
        Ok((node, backend.ok_or_else(|| format!("Its cluster, {}, is not in the head's settings.", node.cluster))?))
    }

    fn part(&self, node: &Node, link: &Link, backend: &mpsc::Sender<AgentEvent>) {
        link.hang_up();
        let mut connections = locked(&self.connections);
        if connections.get(&node.key).is_some_and(|current| current.link == *link) {
            connections.remove(&node.key);
        }
        let (backend, event) = (backend.clone(), AgentEvent::Disconnected { node: node.key, link: link.clone() });
        tokio::spawn(async move { backend.send(event).await.is_ok() });
    }

    async fn hear(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        node: &Node,
        connection: &Arc<Connection>,
        backend: &mpsc::Sender<AgentEvent>,
        public_key: &[u8],
    ) -> io::Result<()> {
        let link = &connection.link;
        let mut renewal_due = Instant::now();
        let opening = Arc::new(Semaphore::new(MAX_OPENING_CALLS));
        loop {
            let message = timeout(self.longest_silence, frame::read(input, frame::MAX_BYTES)).await??;
            match message {
                ToHead::LocalCall { call, account } => {
                    let place =
                        opening.clone().try_acquire_owned().map_err(|_| io::Error::other("too many local calls"))?;
                    let (connection, calls, node) = (connection.clone(), self.calls.0.clone(), node.key);
                    tokio::spawn(async move {
                        if let Ok(stream) = connection.open(Lane::Control, &Purpose::LocalCall { call }).await {
                            _ = calls.send(LocalCall { node, account, stream }).await;
                        }
                        drop(place);
                    });
                }
                ToHead::Unfit { why } => _ = self.unfit.0.send((node.key, shorten(&why, MAX_UNFIT_CHARS))).await,
                // They must not hold up heartbeats, and will be sent again.
                ToHead::Log(lines) => {
                    _ = self.lines.0.try_send(AgentLines { node: node.key, link: link.clone(), lines })
                }
                mut message => {
                    if let ToHead::Heartbeat { reading, usage } = &mut message {
                        *reading = std::mem::take(reading).bounded();
                        self.note_pulse(node.key, reading, usage);
                        link.send(ToAgent::Alive);
                        if renewal_due <= Instant::now() {
                            renewal_due += CERTIFICATE_RENEWAL;
                            let certificate = self.authority.certify_agent(&node.name, public_key);
                            link.send(ToAgent::Certificate(certificate.map_err(io::Error::other)?));
                        }
                    }
                    let event = AgentEvent::Message { node: node.key, link: link.clone(), message };
                    backend.send(event).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
                }
            }
        }
    }
}

async fn speak(output: &mut (impl AsyncWrite + Unpin), mut commands: mpsc::Receiver<ToAgent>) -> io::Result<()> {
    while let Some(first) = commands.recv().await {
        output.write_all(&frame::batch(first, || commands.try_recv().ok())).await?;
    }
    Ok(())
}

/// What an administrator should hear of a failed handshake. Port scans and browsers get no mention.
fn tls_trouble(error: &io::Error) -> Option<&'static str> {
    use rustls::AlertDescription::{BadCertificate, CertificateExpired, DecryptError, UnknownCA};
    use rustls::CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    use rustls::Error::{AlertReceived, InvalidCertificate};
    match error.get_ref()?.downcast_ref()? {
        AlertReceived(UnknownCA | BadCertificate | DecryptError) => {
            Some("Its join token or its certificate is another head's. Join again with a command from the Nodes page.")
        }
        AlertReceived(CertificateExpired) => Some("It finds the head's certificate out of date. Check both clocks."),
        InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. }) => {
            Some("Its certificate is out of date. Check both clocks, or join again.")
        }
        InvalidCertificate(_) => Some("Its certificate is not from this head. Join again."),
        _ => None,
    }
}

/// Runs also when the future that holds it is dropped.
struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
