//! The files that a user names for input and output. Each attempt empties its own file, but a file that
//! several runs may share is only ever added to.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

use super::output::last_lines;
use crate::agent::os::cause;
use crate::agent::os::process::OWN_UMASK;
use crate::model::attempt::MAX_ERROR_BYTES;

/// An error is a sentence for the user.
pub fn open_input(path: &Path, node: &str) -> Result<File, String> {
    let open = || {
        // Without O_NONBLOCK, a FIFO that nobody writes to would block here for ever.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
        if file.metadata()?.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(file) }
    };
    open().map_err(|error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => format!("The input file {} does not exist on {node}.", path.display()),
        _ => format!("The input file {} cannot be read on {node}: {}.", path.display(), cause(&error)),
    })
}

pub struct OutputFile {
    path: PathBuf,
    file: File,
    /// Where this run's part begins, in a regular file.
    start: Option<u64>,
}

impl OutputFile {
    /// An error is a sentence for the user.
    pub fn open(path: PathBuf, is_shared: bool, umask: Option<u32>, node: &str) -> Result<Self, String> {
        // Opened here, these would be the keeper's own, and the output would be lost.
        if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own)) {
            return Err(format!(
                "{} cannot be an output file. Name none, and the portal keeps the output.",
                path.display()
            ));
        }
        // The keeper's threads share one umask. What the run's forbids is never given, and what only it allows is added.
        let umask = umask.unwrap_or(OWN_UMASK);
        let added = Some(OWN_UMASK & !umask).filter(|bits| *bits != 0 && !path.exists());
        let open = || {
            // Without O_NONBLOCK, a FIFO that nobody reads would block here for ever.
            let file = File::options()
                .append(true)
                .create(true)
                .mode(0o666 & !(umask & !OWN_UMASK))
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(&path)?;
            rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
            let status = file.metadata()?;
            // Some file systems have no modes.
            let _ = added.map(|bits| rustix::fs::fchmod(&file, rustix::fs::Mode::from_raw_mode(status.mode() | bits)));
            let mut start = status.is_file().then_some(status.len());
            if !is_shared && start > Some(0) {
                file.set_len(0)?;
                start = Some(0);
            }
            io::Result::Ok((file, start))
        };
        let (file, start) = open().map_err(|error| {
            let why = match error.raw_os_error() {
                Some(libc::ENOENT) => "its folder does not exist".into(),
                Some(libc::ENXIO) => "it is a pipe or device that nothing reads".into(),
                _ => cause(&error),
            };
            format!("The output file {} cannot be written on {node}: {why}.", path.display())
        })?;
        Ok(Self { path, file, start })
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.file.try_clone().map(OwnedFd::from)
    }

    /// Of what was written since the file was opened.
    pub fn last_lines(&self) -> String {
        let read = |start: u64| {
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path).ok()?;
            let from = file.metadata().ok()?.len().saturating_sub(MAX_ERROR_BYTES as u64).max(start);
            let mut tail = [0; MAX_ERROR_BYTES];
            let length = file.read_at(&mut tail, from).ok()?;
            Some(last_lines(&tail[..length], from > start))
        };
        self.start.and_then(read).unwrap_or_default()
    }
}
