//! The way to one connected agent: commands on its control stream, and new streams on either lane.

use std::io;
use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::PATIENCE;
use crate::link::Lane;
use crate::link::control::ToAgent;
use crate::link::streams::{Opener, Purpose, Stream};

/// An agent that falls this far behind is hung up on, and catches up when it reconnects.
const WAITING_COMMANDS: usize = 1 << 16;

/// The way to an agent over one control connection. What is sent after that has ended is dropped.
#[derive(Clone)]
pub struct Link {
    outbox: mpsc::Sender<ToAgent>,
    pub(super) ended: CancellationToken,
}

impl Link {
    pub fn send(&self, command: ToAgent) {
        if self.outbox.try_send(command).is_err() {
            self.hang_up();
        }
    }

    /// One that leads to no agent, but to the receiver.
    #[cfg(test)]
    pub fn detached() -> (Self, mpsc::Receiver<ToAgent>) {
        let (outbox, inbox) = mpsc::channel(1000);
        (Self { outbox, ended: CancellationToken::new() }, inbox)
    }

    pub fn hang_up(&self) {
        self.ended.cancel();
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        self.outbox.same_channel(&other.outbox)
    }
}

pub(super) struct Connection {
    pub instance: String,
    pub link: Link,
    pub control: Opener,
    pub bulk: watch::Sender<Option<Arc<Opener>>>,
    /// Held by whoever has asked the agent for a bulk lane.
    dialling: tokio::sync::Mutex<()>,
}

impl Connection {
    /// With the commands that are sent on its link.
    pub(super) fn new(instance: String, control: Opener) -> (Arc<Self>, mpsc::Receiver<ToAgent>) {
        let (outbox, commands) = mpsc::channel(WAITING_COMMANDS);
        let link = Link { outbox, ended: CancellationToken::new() };
        let (bulk, dialling) = Default::default();
        (Arc::new(Self { instance, link, control, bulk, dialling }), commands)
    }

    pub(super) async fn open(&self, lane: Lane, purpose: &Purpose) -> io::Result<Stream> {
        if lane != Lane::Bulk {
            return timeout(PATIENCE, self.control.open(purpose)).await?;
        }
        let attempt = async || {
            let bulk = timeout(PATIENCE, self.bulk_lane()).await??;
            let opened = async { timeout(PATIENCE, bulk.open(purpose)).await? }.await;
            opened.inspect_err(|_| self.forget_bulk_lane(&bulk))
        };
        // A firewall may have dropped the lane while it was idle.
        match attempt().await {
            Ok(stream) => Ok(stream),
            Err(_) => attempt().await,
        }
    }

    async fn bulk_lane(&self) -> io::Result<Arc<Opener>> {
        let _turn = self.dialling.lock().await;
        let mut lane = self.bulk.subscribe();
        if lane.borrow().is_none() {
            self.link.send(ToAgent::DialBulk);
        }
        let dialled = self.link.ended.run_until_cancelled(lane.wait_for(Option::is_some)).await;
        dialled.and_then(|lane| lane.ok()?.clone()).ok_or_else(|| io::ErrorKind::ConnectionReset.into())
    }

    pub(super) fn forget_bulk_lane(&self, broken: &Arc<Opener>) {
        self.bulk.send_if_modified(|lane| lane.take_if(|lane| Arc::ptr_eq(lane, broken)).is_some());
    }
}
