//! Unix sockets at paths of any length, and who listens on a port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use tokio::net::UnixStream;

/// The kernel takes 108 bytes, so this names the folder by a descriptor. It is good within this process while it lives.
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

/// Each TCP listener on a port: an address at which this machine reaches it, and its owner's uid.
pub fn listeners_on(port: u16) -> Vec<(IpAddr, u32)> {
    let tables = ["tcp", "tcp6"].map(|name| super::read(format!("/proc/net/{name}")));
    tables.iter().flat_map(|table| table.lines()).filter_map(|line| listener(line, port)).collect()
}

fn listener(line: &str, wanted: u16) -> Option<(IpAddr, u32)> {
    const LISTENING: &str = "0A";
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, _, LISTENING, _, _, _, uid, ..] = fields[..] else { return None };
    let (address, _) = local.split_once(':').filter(|(_, port)| u16::from_str_radix(port, 16) == Ok(wanted))?;
    // Each four bytes are written as a number of this machine.
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = match address.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        address => address,
    };
    Some((address, uid.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_is_found_with_its_address_and_owner() {
        let listener = std::net::TcpListener::bind("127.0.0.9:0").unwrap();
        let at = listener.local_addr().unwrap();
        assert!(listeners_on(at.port()).contains(&(at.ip(), rustix::process::geteuid().as_raw())));
    }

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
