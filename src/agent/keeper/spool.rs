//! The keeper's end of the spool: whole frames, appended in order. A result is never dropped.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::notice;
use crate::link::frame;
use crate::link::work::Record;

pub const MAX_RECORD_BYTES: usize = 128 << 10;
/// With more than this uncommitted, output is dropped.
const MAX_UNCOMMITTED_BYTES: u64 = 64 << 20;
/// Records that free no slot are announced no more often than this, so rapid runs travel in batches.
pub const NOTICE_PACE: Duration = Duration::from_millis(100);
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);

pub struct Spool {
    file: File,
    /// Held for the whole of a frame.
    writing: Mutex<()>,
    length: AtomicU64,
    committed: AtomicU64,
    audience: Mutex<Audience>,
}

#[derive(Default)]
struct Audience {
    agent: Option<UnixStream>,
    told_at: Option<Instant>,
}

impl Audience {
    /// Never blocks. An agent whose socket is full has notices enough.
    fn tell(&self, notice: u8) {
        let _ = self.agent.as_ref().map(|mut agent| agent.write(&[notice]));
    }
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { file, writing: Mutex::new(()), length: 0.into(), committed: 0.into(), audience: Mutex::default() }
    }

    fn audience(&self) -> MutexGuard<'_, Audience> {
        self.audience.lock().expect("a panic ends the keeper")
    }

    pub fn announce_to(&self, agent: UnixStream) {
        let mut audience = self.audience();
        audience.agent = Some(agent);
        audience.tell(notice::RECORDS);
    }

    pub fn notify(&self, notice: u8) {
        self.audience().tell(notice);
    }

    pub fn committed(&self, offset: u64) {
        self.committed.store(offset, Relaxed);
    }

    pub fn has_room_for_output(&self) -> bool {
        self.length.load(Relaxed).saturating_sub(self.committed.load(Relaxed)) < MAX_UNCOMMITTED_BYTES
    }

    /// Whether the agent's data folder was deleted, so that nobody will ever read this.
    pub fn is_abandoned(&self) -> bool {
        self.file.metadata().is_ok_and(|file| file.nlink() == 0)
    }

    /// On a full disk this waits for room.
    pub fn append(&self, record: &Record, frees_slot: bool) {
        let mut bytes = Vec::with_capacity(192);
        frame::encode(&mut bytes, record);
        let writing = self.writing.lock();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match (&self.file).write(rest) {
                Ok(length @ 1..) => rest = &rest[length..],
                _ => std::thread::sleep(FULL_DISK_PAUSE),
            }
        }
        drop(writing);
        self.length.fetch_add(bytes.len() as u64, Relaxed);
        let mut audience = self.audience();
        if frees_slot || audience.told_at.is_none_or(|at| at.elapsed() >= NOTICE_PACE) {
            audience.told_at = Some(Instant::now());
            audience.tell(notice::RECORDS);
        }
    }
}
