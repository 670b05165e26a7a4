//! A file that the keeper writes for a run to read, such as its script.

use std::ffi::OsStr;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::environment::Variables;
use crate::agent::os::cause;

/// Deleted with this value.
pub struct Scratch(pub PathBuf);

impl Scratch {
    /// In the job's `$TMPDIR`, or else in /tmp. An error is a sentence for the user.
    pub fn save(what: &str, bytes: &[u8], variables: &Variables, node: &str) -> Result<Self, String> {
        let save = |folder: &Path| {
            // The generator of secrets takes milliseconds to start in a new process.
            let path = folder.join(format!("nodehouse-{what}-{:016x}", RandomState::new().hash_one(())));
            let mut file = File::options().write(true).create_new(true).mode(0o700).open(&path)?;
            let saved = Self(path);
            io::Result::map(file.write_all(bytes), |()| saved)
        };
        let own_folder = variables.get(OsStr::new("TMPDIR")).map(Path::new).filter(|folder| folder.is_absolute());
        own_folder.and_then(|folder| save(folder).ok()).map_or_else(|| save(Path::new("/tmp")), Ok).map_err(|error| {
            format!("The {what} cannot be saved in /tmp on {node}: {}. Set TMPDIR to another folder.", cause(&error))
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
