//! Reaching a head, and saying in plain words why that failed.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use rustls::{AlertDescription, CertificateError, ClientConfig};
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::os::cause;
use crate::link::pki;
use crate::link::streams::Acceptor;

/// For each step of making a connection.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub type Connection = tokio_rustls::client::TlsStream<TcpStream>;

pub async fn connect(head: &str, tls: Arc<ClientConfig>) -> io::Result<Connection> {
    let tcp = timeout(PATIENCE, TcpStream::connect(head)).await??;
    tcp.set_nodelay(true)?;
    let connection = timeout(PATIENCE, TlsConnector::from(tls).connect(pki::head_name(), tcp)).await??;
    match connection.get_ref().1.alpn_protocol() {
        Some(_) => Ok(connection),
        None => Err(io::Error::other(rustls::Error::NoApplicationProtocol)),
    }
}

/// A connection on which the head opens streams, with the addresses of this end and of the head's.
pub async fn for_streams(head: &str, tls: Arc<ClientConfig>) -> io::Result<(Acceptor<Connection>, [IpAddr; 2])> {
    let mut connection = connect(head, tls).await?;
    // In TLS 1.3 a rejected certificate shows only at the first read, and HTTP/2 would blur the reason.
    timeout(PATIENCE, connection.fill_buf()).await??;
    let tcp = connection.get_ref().0;
    let ends = [tcp.local_addr()?, tcp.peer_addr()?].map(|end| end.ip().to_canonical());
    Ok((timeout(PATIENCE, Acceptor::handshake(connection)).await??, ends))
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

pub fn is_own_certificate_expired(error: &io::Error) -> bool {
    matches!(tls_error(error), Some(rustls::Error::AlertReceived(AlertDescription::CertificateExpired)))
}

pub fn explain(head: &str, error: &io::Error) -> String {
    use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, NoApplicationProtocol};
    match tls_error(error) {
        Some(InvalidMessage(_) | NoApplicationProtocol | AlertReceived(AlertDescription::NoApplicationProtocol)) => {
            format!(
                "{head} is not a head's port for agents, but perhaps its web port; the Nodes page shows the address"
            )
        }
        Some(InvalidCertificate(Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. })) => {
            let now = jiff::Timestamp::now();
            format!("the certificate of {head} is not valid at {now:.0}, this machine's time; check both clocks")
        }
        Some(InvalidCertificate(_)) => format!(
            "{head} is not the head that issued the join token, as its certificate authority differs; \
             copy the command again from the Nodes page"
        ),
        _ if is_own_certificate_expired(error) => {
            format!("{head} finds this agent's certificate out of date; check both clocks, or join again with --join")
        }
        Some(other) => format!("TLS with {head} failed: {other}"),
        None if error.kind() == io::ErrorKind::UnexpectedEof => format!("{head} hung up"),
        None => format!("cannot reach {head}: {}", cause(error)),
    }
}
