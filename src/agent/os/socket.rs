//! Unix sockets at paths of any length. The kernel takes 108 bytes, so the folder is named by a descriptor.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

/// A short name for a socket, good within this process for as long as the value lives.
pub struct ShortPath {
    _folder: OwnedFd,
    path: PathBuf,
}

impl ShortPath {
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let folder = rustix::fs::open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        let path = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name);
        Ok(Self { _folder: folder, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    let short = ShortPath::new(path)?;
    UnixStream::connect(short.path()).await
}

/// Takes the place of a socket that is there already, but of no other file.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    if path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
        std::fs::remove_file(path)?;
    }
    UnixListener::bind(ShortPath::new(path)?.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_socket_works_in_a_deep_folder() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("deep".repeat(50));
        std::fs::create_dir(&folder).unwrap();
        let listener = listen(&folder.join("agent.sock")).unwrap();
        let _client = connect(&folder.join("agent.sock")).await.unwrap();
        assert!(listener.accept().is_ok());
    }
}
