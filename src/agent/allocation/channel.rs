//! The agent's connection to a keeper. It never waits for the keeper, whose user may have stopped it.

use std::collections::VecDeque;
use std::io;

use tokio::io::Interest;
use tokio::net::UnixStream;

use crate::agent::keeper::Order;
use crate::link::frame;

/// A keeper that leaves more than this unread counts as dead.
const MAX_UNSENT_BYTES: usize = 64 << 20;

pub struct Channel {
    stream: UnixStream,
    unsent: VecDeque<u8>,
}

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, unsent: VecDeque::new() }
    }

    pub fn send(&mut self, order: &Order) {
        self.unsent.extend(frame::encoded(order));
    }

    /// Sends what it can until there are notices. None come from a keeper that is gone. Safe to cancel.
    pub async fn notices(&mut self) -> Option<Vec<u8>> {
        while self.unsent.len() <= MAX_UNSENT_BYTES {
            let interest =
                if self.unsent.is_empty() { Interest::READABLE } else { Interest::READABLE | Interest::WRITABLE };
            self.stream.ready(interest).await.ok()?;
            if !self.unsent.is_empty() {
                match self.stream.try_write(self.unsent.as_slices().0) {
                    Ok(length) => drop(self.unsent.drain(..length)),
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    // Its last notices may still be there to read.
                    Err(_) => self.unsent.clear(),
                }
            }
            let mut notices = [0; 512];
            match self.stream.try_read(&mut notices) {
                Ok(length @ 1..) => return Some(notices[..length].to_vec()),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return None,
            }
        }
        None
    }
}
