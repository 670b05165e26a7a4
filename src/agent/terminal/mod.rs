//! A terminal holds one shell, as that shell's user, and outlives the agent and the head. It has at most
//! one viewer. With a viewer, output waits for it; without one, output goes on into the [`Screen`].
//! However this process ends, the kernel hangs the shell up.

mod login;
mod screen;

use std::future::pending;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use serde::{Deserialize, Serialize};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncWriteExt, Interest, Ready};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until, timeout};

pub use self::login::Login;
use self::screen::Screen;
use super::os::pty;
use crate::link::frame;
use crate::link::shell::{self, FromTerminal, PACKET_BYTES, Packet, ToTerminal, WINDOW_BYTES};
use crate::model::shell::Size;

/// The first byte on each connection. The agent then sends one frame, the viewer's `Option<Size>`.
pub const VERSION: u8 = 1;
/// A viewer that takes no output for this long is dropped, so that it does not hold the user's programs up.
const VIEWER_PATIENCE: Duration = Duration::from_secs(30);
/// How long the last screen of a shell that ended unseen waits for a viewer.
const LINGER: Duration = Duration::from_secs(60);
/// For a shell that was hung up to save its history and exit.
const HANG_UP_PATIENCE: Duration = Duration::from_secs(2);
/// Typed, and not yet read by the shell. More waits in the stream.
const MAX_TYPED_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Charter {
    /// This and the variables are [`crate::model::os_text`].
    pub folder: String,
    pub size: Size,
    pub variables: Vec<(String, String)>,
    pub through: Vec<String>,
    pub pam_service: Option<String>,
    pub remote_host: String,
    pub unattended_seconds: u64,
}

struct Viewer {
    stream: UnixStream,
    received: BytesMut,
    unsent: BytesMut,
    /// Bytes of output that it has not yet said were shown.
    unshown: u64,
}

struct Terminal {
    master: AsyncFd<OwnedFd>,
    screen: Screen,
    viewer: Option<Viewer>,
    typed: BytesMut,
    /// Of the last output, or the coming or going of a viewer.
    stirred_at: Instant,
}

pub fn serve(charter: &Charter, login: Login, listener: std::os::unix::net::UnixListener) -> io::Result<()> {
    let Login { master, slave: _kept_open, mut child, greeting } = login;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        listener.set_nonblocking(true)?;
        let listener = UnixListener::from_std(listener)?;
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
        let (master, screen) = (unsafe { AsyncFd::register(master) }?, Screen::new(charter.size));
        let mut terminal =
            Terminal { master, screen, viewer: None, typed: BytesMut::new(), stirred_at: Instant::now() };
        terminal.show(greeting.replace('\n', "\r\n").as_bytes());
        let (mut children, mut terminate) = (signal(SignalKind::child())?, signal(SignalKind::terminate())?);
        let mut ended = async || loop {
            if let Some(status) = child.try_wait()? {
                return io::Result::Ok(status);
            }
            children.recv().await;
        };
        let status = tokio::select! {
            status = ended() => Some(status?),
            _ = terminate.recv() => None,
            left = terminal.attend(&listener, Duration::from_secs(charter.unattended_seconds)) => left.map(|()| None)?,
        };
        if let Some(status) = status {
            terminal.finish(&listener, status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))).await;
            return Ok(());
        }
        drop(terminal);
        match timeout(HANG_UP_PATIENCE, ended()).await {
            Ok(_) => Ok(()),
            Err(_) => child.kill(),
        }
    })
}

impl Terminal {
    /// Returns once the shell has been unattended for too long.
    async fn attend(&mut self, listener: &UnixListener, unattended_limit: Duration) -> io::Result<()> {
        let mut chunk = vec![0; PACKET_BYTES];
        loop {
            let takes_input = self.typed.len() < MAX_TYPED_BYTES;
            let has_room = self.viewer.as_ref().is_none_or(|viewer| viewer.has_room(takes_input));
            let deadline = match &self.viewer {
                None => Some(self.stirred_at + unattended_limit),
                Some(_) => (!has_room).then(|| self.stirred_at + VIEWER_PATIENCE),
            };
            let (master, typed) = (&self.master, &self.typed);
            tokio::select! {
                read = master.async_io(Interest::READABLE, |it| Ok(rustix::io::read(it, &mut chunk[..])?)), if has_room => {
                    self.show(&chunk[..read?]);
                }
                written = master.async_io(Interest::WRITABLE, |it| Ok(rustix::io::write(it, typed)?)), if !typed.is_empty() => {
                    self.typed.advance(written?);
                }
                ready = Viewer::ready(self.viewer.as_ref(), takes_input) => {
                    if ready.and_then(|ready| self.exchange(ready, takes_input)).is_err() {
                        self.seat(None);
                    }
                }
                accepted = listener.accept() => self.admit(accepted?.0).await,
                () = sleep_until(deadline.unwrap_or(self.stirred_at)), if deadline.is_some() => {
                    if self.seat(None).is_none() {
                        return Ok(());
                    }
                }
            }
        }
    }

    fn show(&mut self, output: &[u8]) {
        if let Some(viewer) = &mut self.viewer {
            viewer.queue(output);
            // An echo should not wait for the screen. A failure shows again at the next exchange.
            let _ = viewer.send();
        }
        self.screen.feed(output);
        self.stirred_at = Instant::now();
    }

    fn seat(&mut self, viewer: Option<Viewer>) -> Option<Viewer> {
        self.stirred_at = Instant::now();
        std::mem::replace(&mut self.viewer, viewer)
    }

    async fn admit(&mut self, mut stream: UnixStream) {
        let greeted = async {
            stream.write_u8(VERSION).await?;
            frame::read::<Option<Size>>(&mut stream, frame::SMALL_BYTES).await
        };
        let Ok(Ok(size)) = timeout(VIEWER_PATIENCE, greeted).await else { return };
        size.into_iter().for_each(|size| self.resize(size));
        let mut viewer = Viewer { stream, received: BytesMut::new(), unsent: BytesMut::new(), unshown: 0 };
        self.screen.replay(|part| viewer.queue(part));
        if let Some(former) = self.seat(Some(viewer)) {
            tokio::spawn(former.dismiss(FromTerminal::Displaced));
        }
    }

    fn resize(&mut self, size: Size) {
        self.screen.resize(size);
        let _ = pty::resize(self.master.get_ref(), size);
    }

    /// An error means that the viewer has gone.
    fn exchange(&mut self, ready: Ready, takes_input: bool) -> io::Result<()> {
        let Some(viewer) = &mut self.viewer else { return Ok(()) };
        viewer.send()?;
        if takes_input && (ready.is_readable() || ready.is_read_closed()) {
            viewer.received.reserve(4096);
            match viewer.stream.try_read_buf(&mut viewer.received) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
        let mut size = None;
        while let Some(packet) = shell::take(&mut viewer.received)? {
            match packet {
                Packet::Bytes(bytes) => self.typed.extend_from_slice(&bytes),
                Packet::Control(ToTerminal::Resize(new)) => size = Some(new),
                Packet::Control(ToTerminal::Shown(bytes)) => {
                    viewer.unshown = viewer.unshown.saturating_sub(bytes);
                    self.stirred_at = Instant::now();
                }
            }
        }
        size.into_iter().for_each(|size| self.resize(size));
        Ok(())
    }

    /// Delivers the shell's last output, which may say why it ended.
    async fn finish(mut self, listener: &UnixListener, exit_code: i32) {
        let mut chunk = vec![0; PACKET_BYTES];
        // Bounded, since what the shell left running may go on writing.
        for _ in 0..64 {
            let Ok(length @ 1..) = rustix::io::read(self.master.get_ref(), &mut chunk[..]) else { break };
            self.show(&chunk[..length]);
        }
        if self.viewer.is_none()
            && let Ok(Ok((stream, _))) = timeout(LINGER, listener.accept()).await
        {
            self.admit(stream).await;
        }
        drop(self.master);
        if let Some(viewer) = self.viewer {
            viewer.dismiss(FromTerminal::Exited(exit_code)).await;
        }
    }
}

impl Viewer {
    /// While input is held back, so is word of what was shown, and only the stream can hold output back.
    fn has_room(&self, takes_input: bool) -> bool {
        self.unsent.len() < PACKET_BYTES && (self.unshown < WINDOW_BYTES || !takes_input)
    }

    async fn ready(viewer: Option<&Self>, takes_input: bool) -> io::Result<Ready> {
        let Some(viewer) = viewer else { return pending().await };
        let interest = match (takes_input, !viewer.unsent.is_empty()) {
            (true, true) => Interest::READABLE | Interest::WRITABLE,
            (true, false) => Interest::READABLE,
            (false, true) => Interest::WRITABLE,
            (false, false) => return pending().await,
        };
        viewer.stream.ready(interest).await
    }

    fn queue(&mut self, output: &[u8]) {
        shell::put_bytes(&mut self.unsent, output);
        self.unshown += output.len() as u64;
    }

    fn send(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match self.stream.try_write(&self.unsent) {
                Ok(length) => self.unsent.advance(length),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        // Gives back the room that a replay took.
        self.unsent = BytesMut::new();
        Ok(())
    }

    async fn dismiss(mut self, why: FromTerminal) {
        shell::put_control(&mut self.unsent, &why);
        let _ = timeout(VIEWER_PATIENCE, self.stream.write_all(&self.unsent)).await;
    }
}
