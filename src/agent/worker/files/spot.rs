//! An open folder, a name in it, and what is there. All goes through the folder's descriptor and follows no link,
//! so work that begins within the site's roots stays there.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, RawDir, RenameFlags, StatxFlags, Timespec};
use rustix::io::Errno;

use super::Result;
use super::fault::Doing;
use crate::model::os_text;

const LISTING_BUFFER_BYTES: usize = 32 << 10;
pub const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A path that names whatever is open, for the calls that take no descriptor.
pub fn through(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

#[derive(Clone)]
pub struct Folder {
    pub fd: Arc<OwnedFd>,
    /// Only for messages.
    pub path: PathBuf,
}

impl Folder {
    pub fn spot(&self, name: impl Into<OsString>) -> Spot {
        Spot { folder: self.clone(), name: name.into() }
    }

    pub fn real_path(&self) -> io::Result<PathBuf> {
        std::fs::read_link(through(&self.fd))
    }

    /// Visits the entries as the file system gives them, holding few at a time. Some give no type.
    pub fn each(&self, mut visit: impl FnMut(&OsStr, FileType) -> Result<()>) -> Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = fs::open(through(&self.fd), flags, Mode::empty()).doing("list", &self.path)?;
        let mut buffer = Vec::with_capacity(LISTING_BUFFER_BYTES);
        let mut entries = RawDir::new(fd, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next() {
            let entry = entry.doing("list", &self.path)?;
            match entry.file_name().to_bytes() {
                b"." | b".." => {}
                name => visit(OsStr::from_bytes(name), entry.file_type())?,
            }
        }
        Ok(())
    }

    pub fn status_of(&self, name: &OsStr) -> io::Result<Status> {
        Status::at(&self.fd, name, AtFlags::empty())
    }
}

/// A name in an open folder.
#[derive(Clone)]
pub struct Spot {
    pub folder: Folder,
    pub name: OsString,
}

impl Spot {
    pub fn path(&self) -> PathBuf {
        self.folder.path.join(&self.name).components().collect()
    }

    pub fn status(&self) -> io::Result<Status> {
        self.folder.status_of(&self.name)
    }

    /// None if nothing is there.
    pub fn occupant(&self) -> io::Result<Option<Status>> {
        self.status().map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
    }

    pub fn check_writable(&self) -> io::Result<()> {
        Ok(fs::accessat(&self.folder.fd, &self.name, Access::WRITE_OK, AtFlags::empty())?)
    }

    pub fn open_with(&self, flags: OFlags, mode: Mode) -> io::Result<OwnedFd> {
        let always = OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NOCTTY;
        Ok(fs::openat(&self.folder.fd, &self.name, flags | always, mode)?)
    }

    pub fn enter(&self) -> io::Result<Folder> {
        Ok(Folder { fd: Arc::new(self.open_with(FOLDER, Mode::empty())?), path: self.path() })
    }

    pub fn open(&self) -> io::Result<(File, Status)> {
        self.open_regular(OFlags::RDONLY)
    }

    pub fn open_regular(&self, access: OFlags) -> io::Result<(File, Status)> {
        // Merely opening a device can set it off, and the name may change between the two looks.
        self.status()?.check_regular()?;
        let file = File::from(self.open_with(access | OFlags::NONBLOCK, Mode::empty())?);
        let status = Status::of(&file)?;
        status.check_regular().map(|()| (file, status))
    }

    /// The kernel applies the umask or the folder's default ACL to `mode`, and picks the group.
    pub fn create(&self, mode: Mode) -> io::Result<File> {
        self.open_with(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode).map(File::from)
    }

    pub fn make_folder(&self, mode: Mode) -> io::Result<()> {
        Ok(fs::mkdirat(&self.folder.fd, &self.name, mode)?)
    }

    pub fn make_link(&self, target: &OsStr) -> io::Result<()> {
        Ok(fs::symlinkat(target, &self.folder.fd, &self.name)?)
    }

    pub fn read_link(&self) -> io::Result<OsString> {
        Ok(OsString::from_vec(fs::readlinkat(&self.folder.fd, &self.name, Vec::new())?.into_bytes()))
    }

    pub fn unlink(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder.fd, &self.name, AtFlags::empty())?)
    }

    pub fn remove_folder(&self) -> io::Result<()> {
        Ok(fs::unlinkat(&self.folder.fd, &self.name, AtFlags::REMOVEDIR)?)
    }

    pub fn rename(&self, to: &Spot, replace: bool) -> io::Result<()> {
        let rename = |flags| fs::renameat_with(&self.folder.fd, &self.name, &to.folder.fd, &to.name, flags);
        Ok(match rename(if replace { RenameFlags::empty() } else { RenameFlags::NOREPLACE }) {
            // NFS and Lustre do not have the flag.
            Err(Errno::INVAL) if !replace && to.occupant()?.is_some() => Err(Errno::EXIST),
            Err(Errno::INVAL) if !replace => rename(RenameFlags::empty()),
            other => other,
        }?)
    }

    /// This name if it is free, or else the like of `data (2).tar.gz`.
    pub fn or_numbered(&self, is_folder: bool) -> io::Result<Spot> {
        let name = os_text::encode(&self.name);
        let dot = name.find(".tar.").or(name.rfind('.')).filter(|dot| *dot > 0 && !is_folder);
        let (stem, ending) = name.split_at(dot.unwrap_or(name.len()));
        let mut spot = self.clone();
        for number in 2..10_000 {
            if spot.occupant()?.is_none() {
                return Ok(spot);
            }
            spot.name = os_text::decode(&format!("{stem} ({number}){ending}"));
        }
        Err(Errno::EXIST.into())
    }
}

#[derive(Clone, Copy)]
pub struct Status {
    pub kind: FileType,
    pub mode: u32,
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
    pub device: (u32, u32),
    pub inode: u64,
    pub modified: Timespec,
    pub changed_seconds: i64,
}

impl Status {
    pub fn at(folder: impl AsFd, name: &OsStr, flags: AtFlags) -> io::Result<Self> {
        let flags = flags | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let it = fs::statx(folder, name, flags, StatxFlags::BASIC_STATS)?;
        Ok(Self {
            kind: FileType::from_raw_mode(it.stx_mode.into()),
            mode: u32::from(it.stx_mode) & 0o7777,
            size: it.stx_size,
            uid: it.stx_uid,
            gid: it.stx_gid,
            device: (it.stx_dev_major, it.stx_dev_minor),
            inode: it.stx_ino,
            modified: Timespec { tv_sec: it.stx_mtime.tv_sec, tv_nsec: it.stx_mtime.tv_nsec.into() },
            changed_seconds: it.stx_ctime.tv_sec,
        })
    }

    pub fn of(open: impl AsFd) -> io::Result<Self> {
        Self::at(open, OsStr::new(""), AtFlags::EMPTY_PATH)
    }

    pub fn is_folder(&self) -> bool {
        self.kind == FileType::Directory
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }

    pub fn modified_at(&self) -> jiff::Timestamp {
        jiff::Timestamp::new(self.modified.tv_sec, self.modified.tv_nsec as i32).unwrap_or_default()
    }

    /// Changes whenever the content may have. The inode comes first, so a log that was replaced is told from one that grew.
    pub fn version(&self) -> String {
        format!("{:x}-{:x}-{:x}.{:x}", self.inode, self.size, self.modified.tv_sec, self.modified.tv_nsec)
    }

    pub fn check_regular(&self) -> io::Result<()> {
        let what = match self.kind {
            FileType::RegularFile => return Ok(()),
            FileType::Directory => "a folder",
            FileType::Symlink => "a link",
            FileType::Fifo => "a named pipe",
            FileType::Socket => "a socket",
            _ => "a device",
        };
        Err(io::Error::other(format!("it is {what}, not a regular file")))
    }
}
