//! From a path to an open folder and a name in it. The site's roots are checked against the folder that was
//! really opened, so no link leads out of them.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{self, Mode};
use rustix::io::Errno;

use super::spot::{FOLDER, Folder, Spot, through};
use super::tree::Tally;
use crate::agent::worker::Worker;

const MAX_LINKS: usize = 40;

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
