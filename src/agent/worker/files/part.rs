//! A file is written under a hidden name beside its place, and renamed once it is whole.
//! So nothing that fails half way damages the file that it would replace.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, Gid, Mode, OFlags, XattrFlags};

use super::spot::{Folder, Spot, Status, through};
use super::tree::{self, Tally};
use crate::link::secret;

const PREFIX: &str = ".nodehouse-part-";
/// After this long without a write, nobody is coming back for it.
const ABANDONED_SECONDS: i64 = 7 * 86400;
/// The kernel's limit for a value, and for the list of names.
const XATTR_BYTES: usize = 64 << 10;

pub fn random() -> u64 {
    u64::from_ne_bytes(secret::random())
}

pub fn numbered(folder: &Folder, number: u64) -> Spot {
    folder.spot(format!("{PREFIX}{number:016x}"))
}

pub fn is_part(name: &OsStr) -> bool {
    name.as_bytes().strip_prefix(PREFIX.as_bytes()).is_some_and(|number| number.len() == 16)
}

/// Deletes the user's own part file or folder if it is abandoned, and says whether it did.
pub fn sweep(spot: &Spot) -> bool {
    let is_abandoned = |status: Status| {
        status.uid == rustix::process::geteuid().as_raw()
            && jiff::Timestamp::now().as_second() - status.changed_seconds > ABANDONED_SECONDS
    };
    spot.status().is_ok_and(is_abandoned) && tree::delete(&Tally::default(), spot, 0).is_ok()
}

/// Has `fill` write a new file, and puts that at `to`.
pub fn write<E>(
    to: &Spot,
    mode: Mode,
    replace: bool,
    failed: impl Fn(io::Error) -> E,
    fill: impl FnOnce(&mut File) -> Result<(), E>,
) -> Result<(), E> {
    let part = numbered(&to.folder, random());
    let mut file = part.create(mode).map_err(&failed)?;
    let written = fill(&mut file).and_then(|()| settle(file, &part, to, replace).map_err(failed));
    written.inspect_err(|_| _ = part.unlink())
}

fn settle(file: File, part: &Spot, to: &Spot, replace: bool) -> io::Result<()> {
    if replace && to.occupant()?.is_some() {
        file.sync_all()?;
    }
    close(file)?;
    part.rename(to, replace)
}

/// NFS says only now that the quota was exceeded.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor was just taken from its only owner.
    if unsafe { libc::close(file.into_raw_fd()) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Gives `new` the group, mode, ACL and other attributes of `old`, as far as the user may.
pub fn inherit(new: &File, old: &Spot) -> io::Result<()> {
    let open = old.open_with(OFlags::PATH, Mode::empty())?;
    let (status, path) = (Status::of(&open)?, through(&open));
    let has_group =
        Status::of(new)?.gid == status.gid || fs::fchown(new, None, Some(Gid::from_raw(status.gid))).is_ok();
    _ = fs::fremovexattr(new, "system.posix_acl_access");
    let (mut names, mut value) = (vec![0; XATTR_BYTES], vec![0; XATTR_BYTES]);
    let length = fs::listxattr(&path, &mut names[..]).unwrap_or_default();
    for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
        if let Ok(length) = fs::getxattr(&path, name, &mut value[..]) {
            _ = fs::fsetxattr(new, name, &value[..length], XattrFlags::empty());
        }
    }
    // Another group gets no more than everybody, and another owner does not lend their name.
    let mode = if has_group { status.mode } else { status.mode & !0o2070 | (status.mode & 0o7) << 3 };
    let mode = if status.uid == rustix::process::geteuid().as_raw() { mode } else { mode & 0o1777 };
    if Status::of(new)?.mode == mode { Ok(()) } else { Ok(fs::fchmod(new, mode.into())?) }
}
