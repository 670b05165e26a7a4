//! From a path to an open folder and a name in it. The site's roots are checked against the folder that was
//! really opened, and all else goes through its descriptor and follows no link, so no link leads out of them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{self, Access, AtFlags, FileType, Mode, OFlags, RawDir, RenameFlags, StatxFlags, Timespec};
use rustix::io::Errno;

use super::Result;
use super::tree::Tally;
use crate::agent::os::cause;
use crate::agent::worker::Worker;
use crate::link::worker::{Fault, FaultKind};
use crate::model::{files, os_text};

const MAX_LINKS: usize = 40;
const LISTING_BUFFER_BYTES: usize = 32 << 10;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Where one request may go, and how far it has come.
pub struct Scope {
    pub worker: Arc<Worker>,
    pub tally: Tally,
    patterns: Vec<String>,
    roots: OnceLock<Vec<PathBuf>>,
}

impl Scope {
    pub fn new(worker: Arc<Worker>, roots: Vec<String>) -> Self {
        Self { worker, tally: Tally::default(), patterns: roots, roots: OnceLock::new() }
    }

    /// The same bounds, for work that goes on beside this.
    pub fn sibling(&self) -> Arc<Self> {
        Arc::new(Self::new(self.worker.clone(), self.patterns.clone()))
    }

    /// Absolute and tidy. As with `cd`, `..` undoes the name before it even if that is a link.
    pub fn resolve(&self, path: &str) -> PathBuf {
        let account = &self.worker.account;
        account.resolve(&account.home, path).components().fold(PathBuf::from("/"), |mut tidy, part| {
            match part {
                Component::ParentDir => _ = tidy.pop(),
                Component::Normal(name) => tidy.push(name),
                _ => {}
            }
            tidy
        })
    }

    /// A site's folders for this user: `{group}` gives one for each of their groups.
    pub fn fill_in(&self, patterns: &[String]) -> Vec<PathBuf> {
        let groups = std::cell::LazyCell::new(|| {
            let ids = nix::unistd::getgroups().unwrap_or_default().into_iter().chain([nix::unistd::getegid()]);
            let names = ids.filter_map(|id| Some(nix::unistd::Group::from_gid(id).ok()??.name));
            names.collect::<std::collections::BTreeSet<_>>()
        });
        let filled = patterns.iter().map(|pattern| pattern.replace("{user}", &self.worker.account.name));
        let filled = filled.flat_map(|pattern| match pattern.contains("{group}") {
            true => groups.iter().map(|group| pattern.replace("{group}", group)).collect(),
            false => vec![pattern],
        });
        filled.map(|path| self.resolve(&path)).collect()
    }

    pub fn roots(&self) -> &[PathBuf] {
        self.roots.get_or_init(|| self.fill_in(&self.patterns))
    }

    /// The highest root that `path` is written under.
    pub fn top(&self, path: &Path) -> Option<&Path> {
        if self.patterns.is_empty() {
            return Some(Path::new("/"));
        }
        let roots = self.roots().iter().filter(|root| path.starts_with(root));
        roots.min_by_key(|root| root.as_os_str().len()).map(PathBuf::as_path)
    }

    /// The home, or where that is closed, the first root that exists.
    pub fn beginning(&self) -> PathBuf {
        let home = self.resolve("~");
        match self.top(&home) {
            Some(_) => home,
            None => self.roots().iter().find(|root| root.is_dir()).cloned().unwrap_or(home),
        }
    }

    fn admit(&self, folder: &OwnedFd, written: &Path) -> io::Result<()> {
        if self.patterns.is_empty() {
            return Ok(());
        }
        let real = std::fs::read_link(through(folder))?;
        // A root may itself lie behind a link. Its own comes first, since looking at another may hang.
        let (own, others): (Vec<_>, Vec<_>) = self.roots().iter().partition(|root| written.starts_with(root));
        let mut real_roots = own.into_iter().chain(others).filter_map(|root| root.canonicalize().ok());
        if self.top(&real).is_some() || real_roots.any(|root| real.starts_with(root)) {
            return Ok(());
        }
        Err(io::Error::new(ErrorKind::PermissionDenied, "it is outside the folders that this site opens to you"))
    }

    pub fn folder(&self, path: &Path) -> io::Result<Folder> {
        match fs::open(path, FOLDER, Mode::empty()) {
            Ok(fd) => self.admit(&fd, path).map(|()| Folder { fd: Arc::new(fd), path: path.to_owned() }),
            // What is outside the roots does not even say whether it exists.
            Err(error) if !self.patterns.is_empty() && self.top(path) != Some(path) => {
                path.parent().map(|parent| self.folder(parent)).transpose()?;
                Err(error.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The name itself, even if it is a link.
    pub fn spot(&self, path: &Path, make_folders: bool) -> io::Result<Spot> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::PERM)?;
        let folder = match self.folder(parent) {
            Err(error) if make_folders && error.kind() == ErrorKind::NotFound => {
                match self.spot(parent, true)?.make_folder(Mode::from(0o777)) {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
                    _ => self.folder(parent),
                }
            }
            other => other,
        };
        Ok(folder?.spot(name))
    }

    /// Where the path leads after all links, whether or not something is there. A folder is `.` in itself.
    pub fn target(&self, path: &Path) -> io::Result<Spot> {
        let mut path = path.to_owned();
        for _ in 0..MAX_LINKS {
            let spot = match self.folder(&path) {
                Ok(folder) => return Ok(folder.spot(".")),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    self.spot(&path, false)?
                }
                Err(error) => return Err(error),
            };
            match spot.read_link() {
                Ok(target) => path = spot.folder.path.join(target),
                Err(_) => return Ok(spot),
            }
        }
        Err(Errno::LOOP.into())
    }
}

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

pub fn display(path: &Path) -> String {
    files::shown(&os_text::encode(path))
}

pub trait Doing<T> {
    /// Words a failure for the user: "Cannot VERB PATH: why."
    fn doing(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let (kind, why) = match error.kind() {
                ErrorKind::NotFound => (FaultKind::NotFound, cause(&error)),
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => (FaultKind::Denied, cause(&error)),
                ErrorKind::AlreadyExists => (FaultKind::Other, "that name is taken".into()),
                ErrorKind::StorageFull => (FaultKind::Full, "the disk is full. Delete something there first".into()),
                ErrorKind::QuotaExceeded => {
                    (FaultKind::Full, "the quota is used up. Delete something there first".into())
                }
                _ => (FaultKind::Other, cause(&error)),
            };
            Fault { kind, message: format!("Cannot {verb} {}: {why}.", display(path)) }
        })
    }
}
