//! The data folder of `up`, and how clients find an `up` that runs.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// In the usual folder, a link to the folder of the `up` that started last.
const LATEST: &str = "latest";

pub struct Folder(PathBuf);

/// What a client needs to reach a portal: the contents of `DIR/env`.
pub struct Access {
    pub url: String,
    pub token: String,
    pub ca: Option<PathBuf>,
}

impl Folder {
    pub fn at(path: &Path) -> Result<Self> {
        Ok(Self(std::path::absolute(path)?))
    }

    /// `~/.local/share/nodehouse`.
    pub fn usual() -> Option<Self> {
        let chosen = std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        Self::at(&chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share")))?.join("nodehouse")).ok()
    }

    /// That of this account's `up` which started last, or else the usual one. One that runs comes first.
    pub fn latest() -> Option<Self> {
        let usual = Self::usual()?;
        let linked = fs::read_link(usual.0.join(LATEST)).ok().map(Self);
        linked.into_iter().chain([usual]).filter(|it| it.access().is_some()).min_by_key(|it| !it.is_in_use())
    }

    pub fn mark_as_latest(&self) -> Result<()> {
        let usual = Self::usual().context("there is no home folder")?;
        usual.make()?;
        _ = fs::remove_file(usual.0.join(LATEST));
        Ok(std::os::unix::fs::symlink(&self.0, usual.0.join(LATEST))?)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Other accounts' jobs may pass through it to their agent's socket. Each file in it is private.
    pub fn make(&self) -> Result<()> {
        let made = DirBuilder::new().recursive(true).mode(0o711).create(&self.0);
        made.with_context(|| format!("cannot make the data folder {}; name another with --data", self.0.display()))
    }

    /// A head holds a lock on its folder.
    pub fn is_in_use(&self) -> bool {
        File::open(&self.0).is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn read(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.0.join(name)).ok()
    }

    /// Replaces a private file, so that no reader sees half of it.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let (path, draft) = (self.0.join(name), self.0.join(format!("{name}.new")));
        _ = fs::remove_file(&draft);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft);
        let written = file.and_then(|mut file| file.write_all(text.as_bytes())).and_then(|()| fs::rename(draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    pub fn access(&self) -> Option<Access> {
        let lines = shlex::split(&self.read("env")?)?;
        let value = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
        let ca = value("NODEHOUSE_CA=").map(PathBuf::from);
        Some(Access { url: value("NODEHOUSE_URL=")?, token: value("NODEHOUSE_TOKEN=")?, ca })
    }

    pub fn forget_access(&self) {
        _ = fs::remove_file(self.0.join("env"));
    }

    /// A shell can read the file, and so can a program that splits each line at its first `=`.
    pub fn publish(&self, Access { url, token, ca }: &Access) -> Result<()> {
        let mut text = format!("NODEHOUSE_URL={url}\nNODEHOUSE_TOKEN={token}\n");
        if let Some(ca) = ca {
            text += &format!("NODEHOUSE_CA={}\n", shlex::try_quote(&ca.to_string_lossy())?);
        }
        self.write("env", &text).map(drop)
    }
}
