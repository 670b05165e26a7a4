//! A failure with a file, in words for the user.

use std::io::{self, ErrorKind};
use std::path::Path;

use super::Result;
use crate::agent::os::cause;
use crate::link::worker::{Fault, FaultKind};
use crate::model::{files, os_text};

pub fn display(path: &Path) -> String {
    files::shown(&os_text::encode(path))
}

/// "Cannot VERB PATH: why."
pub fn cannot(verb: &str, path: &Path, error: io::Error) -> Fault {
    let (kind, why) = match error.kind() {
        ErrorKind::NotFound => (FaultKind::NotFound, cause(&error)),
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => (FaultKind::Denied, cause(&error)),
        ErrorKind::AlreadyExists => (FaultKind::Other, "that name is taken".into()),
        ErrorKind::StorageFull => (FaultKind::Full, "the disk is full. Delete something there first".into()),
        ErrorKind::QuotaExceeded => (FaultKind::Full, "the quota is used up. Delete something there first".into()),
        _ => (FaultKind::Other, cause(&error)),
    };
    Fault { kind, message: format!("Cannot {verb} {}: {why}.", display(path)) }
}

pub trait Doing<T> {
    /// Words an error as [`cannot`] does.
    fn doing(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for Result<T, E> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|error| cannot(verb, path, error.into()))
    }
}
