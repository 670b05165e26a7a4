//! Byte streams over one connection. The agent dials, but the head is the HTTP/2 client: it opens
//! every stream, and says in the first frame what the stream is for.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::frame;

const STREAM_WINDOW: u32 = 1 << 20;
/// Streams that nobody reads hold their windows, so the connection's must cover all of them.
const CONNECTION_WINDOW: u32 = MAX_STREAMS * STREAM_WINDOW;
const MAX_STREAMS: u32 = 2000;
const FRAME_BYTES: u32 = 256 << 10;
/// For the head to read an answer and hang up.
const PARTING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// The messages of [`super::control`].
    Control,
    /// Joined to this account's worker; see [`super::worker`].
    Worker { account: String },
    /// Answered by the agent; see [`super::shell`].
    Shell(super::shell::ShellRequest),
    /// Answered by the agent; see [`super::accounts`].
    Account(super::accounts::AccountRequest),
    /// Answered by the agent, with a `Result<(), Fault>` once its reboot command has ended.
    Reboot,
    /// Asks nothing. That the stream is accepted shows that the agent lives.
    Probe,
    /// Answered by the agent; see [`super::probe`].
    Check(super::probe::Probe),
    /// A [`crate::model::step::Step`] follows, and the agent answers once the allocation's keeper has it.
    Step { allocation: crate::model::AllocationKey },
    /// Joined to the command line that made this [`super::control::ToHead::LocalCall`].
    LocalCall { call: u64 },
}

/// The head's end of a connection.
#[derive(Clone)]
pub struct Opener(h2::client::SendRequest<Bytes>);

impl Opener {
    /// The second value drives the connection, and ends with it.
    pub async fn handshake<T>(connection: T) -> io::Result<(Self, impl Future<Output = io::Result<()>>)>
    where
        T: AsyncRead + AsyncWrite + Unpin,
    {
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        let (requests, driver) = builder.max_frame_size(FRAME_BYTES).handshake(connection).await.map_err(broken)?;
        Ok((Self(requests), async { driver.await.map_err(broken) }))
    }

    pub async fn open(&self, purpose: &Purpose) -> io::Result<Stream> {
        let request = http::Request::post("https://agent/").body(()).expect("the request is constant");
        let mut requests = self.0.clone().ready().await.map_err(broken)?;
        let (response, send) = requests.send_request(request, false).map_err(broken)?;
        let receive = response.await.map_err(broken)?.into_body();
        let mut stream = Stream { send, receive, unread: Bytes::new() };
        frame::write(&mut stream, purpose).await?;
        Ok(stream)
    }
}

/// The agent's end of a connection.
pub struct Acceptor<T>(h2::server::Connection<T, Bytes>);

impl<T: AsyncRead + AsyncWrite + Unpin> Acceptor<T> {
    pub async fn handshake(connection: T) -> io::Result<Self> {
        let mut builder = h2::server::Builder::new();
        builder.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        builder.max_frame_size(FRAME_BYTES).max_concurrent_streams(MAX_STREAMS);
        builder.max_pending_accept_reset_streams(MAX_STREAMS as usize);
        Ok(Self(builder.handshake(connection).await.map_err(broken)?))
    }

    /// The next stream, whose first frame is its [`Purpose`]. Open streams move only while this is awaited.
    pub async fn accept(&mut self) -> io::Result<Stream> {
        loop {
            let (request, mut respond) = self.0.accept().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(broken)?;
            // The head may have given up on it already.
            if let Ok(send) = respond.send_response(http::Response::new(()), false) {
                return Ok(Stream { send, receive: request.into_body(), unread: Bytes::new() });
            }
        }
    }
}

/// Flow-controlled in both directions. Shutting it down ends the writing half. Dropping it without
/// that resets it, and what the peer has not read may be lost.
pub struct Stream {
    send: h2::SendStream<Bytes>,
    receive: h2::RecvStream,
    unread: Bytes,
}

impl Stream {
    /// Sends one frame, and ends.
    pub async fn answer(mut self, answer: &impl Serialize) -> io::Result<()> {
        frame::write(&mut self, answer).await?;
        self.end().await
    }

    /// Waits for the peer to hang up too, so that nothing that was written is lost.
    pub async fn end(mut self) -> io::Result<()> {
        self.shutdown().await?;
        tokio::time::timeout(PARTING_PATIENCE, tokio::io::copy(&mut self, &mut tokio::io::sink())).await?.map(drop)
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.receive.poll_data(cx)) {
                Some(Ok(data)) => self.unread = data,
                Some(Err(error)) if error.reason() != Some(h2::Reason::NO_ERROR) => {
                    return Poll::Ready(Err(broken(error)));
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(length));
        Poll::Ready(self.receive.flow_control().release_capacity(length).map_err(broken))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.send.reserve_capacity(bytes.len());
        while self.send.capacity() == 0 && !bytes.is_empty() {
            ready!(self.send.poll_capacity(cx)).ok_or(io::ErrorKind::BrokenPipe)?.map_err(broken)?;
        }
        let length = self.send.capacity().min(bytes.len());
        self.send.send_data(Bytes::copy_from_slice(&bytes[..length]), false).map_err(broken)?;
        Poll::Ready(Ok(length))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.send.send_data(Bytes::new(), true).map_err(broken))
    }
}

fn broken(error: h2::Error) -> io::Error {
    if error.is_io() {
        error.into_io().expect("just checked")
    } else {
        io::Error::new(io::ErrorKind::ConnectionReset, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn streams_that_the_head_gave_up_on_cost_no_other() {
        let (head, agent) = tokio::io::duplex(1 << 20);
        let (opener, driver) = Opener::handshake(head).await.unwrap();
        tokio::spawn(driver);
        let mut acceptor = Acceptor::handshake(agent).await.unwrap();
        for _ in 0..30 {
            assert!(tokio::time::timeout(Duration::from_millis(2), opener.open(&Purpose::Reboot)).await.is_err());
        }
        tokio::spawn(async move {
            let mut open = Vec::new();
            loop {
                open.push(acceptor.accept().await.unwrap());
            }
        });
        opener.open(&Purpose::Probe).await.unwrap();
    }
}
