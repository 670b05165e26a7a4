//! Reading a user's files. Every call that may hang runs on a thread of its own.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use tokio::io::{AsyncReadExt, BufReader};
use tokio::net::UnixStream;

use super::{Worker, refuse};
use crate::agent::os::cause;
use crate::link::frame;
use crate::link::worker::{Fault, FaultKind, FilePart};

/// After this, a file system counts as hung.
const OPEN_PATIENCE: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 256 << 10;

pub async fn read(
    worker: &Worker,
    path: &str,
    offset: Option<u64>,
    length: u64,
    stream: &mut UnixStream,
) -> io::Result<()> {
    let path = worker.account.resolve(&worker.account.home, path);
    let opening = tokio::task::spawn_blocking({
        let path = path.clone();
        move || open_part(&path, offset, length)
    });
    let opened = match tokio::time::timeout(OPEN_PATIENCE, opening).await {
        Ok(finished) => finished?,
        Err(_) => Err(io::Error::other("its file system does not answer")),
    };
    match opened {
        Ok((file, part)) => {
            frame::write(stream, &Ok::<_, Fault>(&part)).await?;
            let bytes = tokio::fs::File::from_std(file).take(part.length);
            tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, bytes), stream).await.map(drop)
        }
        Err(error) => refuse(stream, fault(&path, &worker.node, &error)).await,
    }
}

fn open_part(path: &Path, offset: Option<u64>, length: u64) -> io::Result<(File, FilePart)> {
    let size_of = |status: std::fs::Metadata| {
        status.is_file().then_some(status.len()).ok_or_else(|| io::Error::other("it is not a regular file"))
    };
    // Merely opening a device can set it off, and the path may change between the two looks.
    size_of(path.metadata()?)?;
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let size = size_of(file.metadata()?)?;
    let offset = offset.unwrap_or(size.saturating_sub(length)).min(size);
    file.seek(SeekFrom::Start(offset))?;
    Ok((file, FilePart { size, offset, length: length.min(size - offset) }))
}

fn fault(path: &Path, node: &str, error: &io::Error) -> Fault {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => FaultKind::NotFound,
        io::ErrorKind::PermissionDenied => FaultKind::Denied,
        _ => FaultKind::Other,
    };
    Fault { kind, message: format!("{} cannot be read on {node}: {}.", path.display(), cause(error)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_stays_within_its_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "0123456789").unwrap();
        for (offset, length, expected) in
            [(None, 4, (6, 4)), (None, 99, (0, 10)), (Some(8), 4, (8, 2)), (Some(99), 4, (10, 0))]
        {
            let (_, part) = open_part(file.path(), offset, length).unwrap();
            assert_eq!((part.offset, part.length), expected);
        }
    }

    #[test]
    fn only_regular_files_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let fifo = folder.path().join("fifo");
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o600.into()).unwrap();
        for path in [&fifo, folder.path(), Path::new("/dev/zero")] {
            assert!(open_part(path, None, 1).unwrap_err().to_string().contains("not a regular file"));
        }
    }
}
