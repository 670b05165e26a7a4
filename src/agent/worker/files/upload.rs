//! Uploads and saves. The part file is their only state, so they resume after a restart of anything.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use super::fault::{Doing, display};
use super::scope::Scope;
use super::spot::{Spot, Status};
use super::{Result, part};
use crate::link::files::{CHUNK_BYTES, Condition, Upload, Written};
use crate::link::frame;
use crate::link::worker::{Fault, FaultKind};
use crate::model::{os_text, units};

/// The disk is set to work after each of these, so that little is left to wait for at the end.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;

pub fn begin(scope: &Scope, path: &Path, length: u64, condition: Condition) -> Result<Upload> {
    let to = scope.spot(path, true).and_then(|_| scope.target(path)).doing("write", path)?;
    let old = check(&to, path, &condition)?;
    if let Ok(disk) = rustix::fs::fstatvfs(&to.folder.fd)
        && let free = disk.f_bavail.saturating_mul(disk.f_frsize)
        && disk.f_blocks > 0
        && free < length
    {
        let (length, free) = (units::bytes(length), units::bytes(free));
        let message = format!("Cannot write {}: it takes {length}, and the disk has {free} free.", display(path));
        return Err(Fault { kind: FaultKind::Full, message });
    }
    let number = part::random();
    // What replaces a file stays private until it takes over that file's mode.
    let file = part::numbered(&to.folder, number).create(Mode::from(if old.is_some() { 0o600 } else { 0o666 }));
    let inode = file.and_then(Status::of).doing("write in", &to.folder.path)?.inode;
    Ok(Upload { path: os_text::encode(path), length, condition, part: number, inode })
}

/// What is there now, if it may be replaced.
fn check(to: &Spot, path: &Path, condition: &Condition) -> Result<Option<Status>> {
    let old = to.occupant().doing("write", path)?;
    old.iter().try_for_each(Status::check_regular).doing("replace", path)?;
    let what = match (condition, &old) {
        (Condition::Nothing, Some(_)) => "exists already",
        (Condition::Version(_), None) => "was deleted or moved since it was read",
        (Condition::Version(version), Some(old)) if *version != old.version() => "was changed since it was read",
        _ => return old.iter().try_for_each(|_| to.check_writable()).map(|()| old).doing("replace", path),
    };
    Err(Fault { kind: FaultKind::Changed, message: format!("{} {what}.", display(path)) })
}

fn locate(scope: &Scope, path: &Path, upload: &Upload) -> Result<(Spot, Spot)> {
    let to = scope.target(path).doing("write", path)?;
    Ok((part::numbered(&to.folder, upload.part), to))
}

/// A part that is whole but has not taken its place is asked for its last byte again, which sets that off.
fn offset_of(part: &Status, upload: &Upload) -> u64 {
    part.size.min(upload.length.saturating_sub(1))
}

pub fn find(scope: &Scope, path: &Path, upload: &Upload) -> Result<u64> {
    let (part, to) = locate(scope, path, upload)?;
    match (part.status(), to.status()) {
        (Err(_), Ok(file)) if (file.inode, file.size) == (upload.inode, upload.length) => Ok(upload.length),
        (part, _) => part.map(|part| offset_of(&part, upload)).doing("find the upload to", path),
    }
}

pub fn abandon(scope: &Scope, path: &Path, upload: &Upload) -> Result<()> {
    locate(scope, path, upload)?.0.unlink().doing("find the upload to", path)
}

pub fn resume(scope: &Scope, path: &Path, upload: Upload, offset: u64) -> Result<Receiver> {
    let (part, to) = locate(scope, path, &upload)?;
    let (file, status) = part.open_regular(OFlags::WRONLY).doing("find the upload to", path)?;
    match offset_of(&status, &upload) {
        expected if expected == offset => Ok(Receiver { file, part, to, upload, offset }),
        expected => {
            let message = format!("The upload to {} goes on at byte {expected}, not {offset}.", display(path));
            Err(Fault::other(message))
        }
    }
}

/// A request whose client vanished may still be open when its successor comes. They need no lock,
/// because each writes the same bytes at the same offsets.
pub struct Receiver {
    file: File,
    part: Spot,
    to: Spot,
    upload: Upload,
    offset: u64,
}

impl Receiver {
    pub fn receive(mut self, stream: &mut UnixStream) -> io::Result<()> {
        let path = self.to.path();
        let written = self.fill(stream).doing("write", &path).and_then(|()| self.finish(&path));
        stream.write_all(&frame::encoded(&written))?;
        // Hanging up on unread bytes could take the answer with them.
        io::copy(stream, &mut io::sink()).map(drop)
    }

    fn fill(&mut self, stream: &mut UnixStream) -> io::Result<()> {
        let (mut buffer, mut started) = (vec![0; CHUNK_BYTES], self.offset);
        loop {
            let length = match stream.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                other => other?,
            };
            if self.offset + length as u64 > self.upload.length {
                return Err(io::Error::other(format!(
                    "more than the {} bytes announced were sent",
                    self.upload.length
                )));
            }
            self.file.write_all_at(&buffer[..length], self.offset)?;
            self.offset += length as u64;
            if self.offset - started >= WRITE_BEHIND_BYTES {
                let (fd, length) = (self.file.as_raw_fd(), self.offset - started);
                // SAFETY: it takes no pointer, and the descriptor is open.
                unsafe { libc::sync_file_range(fd, started as _, length as _, libc::SYNC_FILE_RANGE_WRITE) };
                started = self.offset;
            }
        }
    }

    fn finish(self, path: &Path) -> Result<Written> {
        let Self { file, part, to, upload, offset } = self;
        if offset < upload.length {
            return part::close(file).map(|()| Written { offset, version: None }).doing("write", path);
        }
        file.sync_all().doing("write", path)?;
        let old = check(&to, path, &upload.condition)?;
        let settle = || {
            old.iter().try_for_each(|_| part::inherit(&file, &to))?;
            let version = Some(Status::of(&file)?.version());
            part.rename(&to, !matches!(upload.condition, Condition::Nothing))?;
            // So that the new name survives a power cut too. A drop box cannot be opened for this.
            _ = to.folder.spot(".").open_with(OFlags::RDONLY, Mode::empty()).map(rustix::fs::fsync);
            io::Result::Ok(Written { offset, version })
        };
        settle().doing("write", path)
    }
}
