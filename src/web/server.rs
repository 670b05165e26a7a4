//! Accepting connections: HTTP/1.1 and HTTP/2, plain or over TLS. A silent client is not waited for.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

/// Further connections wait in the kernel's queue.
const MAX_CONNECTIONS: usize = 10_000;
const MAX_REQUESTS_PER_CONNECTION: u32 = 100;
const MAX_HEADER_BYTES: u32 = 64 << 10;
/// For a TLS handshake, for a request's headers, and for the answer to a ping.
const PATIENCE: Duration = Duration::from_secs(30);

/// How a request from the network arrived.
#[derive(Clone)]
pub(super) struct Connection {
    pub address: IpAddr,
    pub tls: bool,
    _place: Arc<OwnedSemaphorePermit>,
}

pub(super) trait Routes:
    tower::Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + 'static
{
}

impl<T> Routes for T where
    T: tower::Service<http::Request<Incoming>, Response = Response, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static
{
}

pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<TlsAcceptor>,
}

impl Listener {
    pub(super) async fn serve(self, routes: impl Routes) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let (stream, from) = self.accept().await;
            let connection =
                Connection { address: from.ip().to_canonical(), tls: self.tls.is_some(), _place: place.into() };
            let (routes, tls) = (routes.clone(), self.tls.clone());
            tokio::spawn(async move {
                let Some(tls) = tls else { return converse(stream, routes, connection).await };
                match timeout(PATIENCE, tls.accept(stream)).await.unwrap_or_else(|late| Err(late.into())) {
                    Ok(stream) => converse(stream, routes, connection).await,
                    Err(error) => tracing::debug!("no TLS handshake with {from}: {error}"),
                }
            });
        }
    }

    async fn accept(&self) -> (tokio::net::TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok((stream, from)) if stream.set_nodelay(true).is_ok() => return (stream, from),
                Ok(_) => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}

/// Answers the requests of one connection, each of which is given `origin` as an extension.
pub(super) async fn converse<S, O>(stream: S, routes: impl Routes, origin: O)
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    O: Clone + Send + Sync + 'static,
{
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEADER_BYTES as usize);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(PATIENCE).keep_alive_timeout(PATIENCE);
    builder.http2().max_concurrent_streams(MAX_REQUESTS_PER_CONNECTION).max_header_list_size(MAX_HEADER_BYTES);
    let asked = Notify::new();
    let answer = hyper::service::service_fn(|mut request: http::Request<Incoming>| {
        asked.notify_one();
        request.extensions_mut().insert(origin.clone());
        routes.clone().oneshot(request)
    });
    // hyper's own timers start only once it knows which protocol the client speaks.
    tokio::select! {
        Err(_) = timeout(PATIENCE, asked.notified()) => {}
        ended = builder.serve_connection_with_upgrades(TokioIo::new(stream), answer) => {
            if let Err(error) = ended {
                tracing::debug!("a connection broke: {error}");
            }
        }
    }
}
