//! Copying as `cp -r` does and moving as `mv` does, but no file is ever left half written.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, SeekFrom, Timestamps};
use rustix::io::Errno;

use super::fault::{Doing, display};
use super::scope::Scope;
use super::spot::{Spot, Status, through};
use super::tree::{Tally, descend};
use super::{Result, part};
use crate::link::worker::{Fault, FaultKind};
use crate::model::files::IfTaken;

/// Between two looks at whether to stop.
const STRIDE_BYTES: u64 = 8 << 20;

pub struct Transfer<'a> {
    pub tally: &'a Tally,
    pub is_move: bool,
    pub if_taken: IfTaken,
}

impl Transfer<'_> {
    fn verb(&self) -> &'static str {
        if self.is_move { "move" } else { "copy" }
    }

    /// Pairs each source with where it goes, and refuses what cannot work before anything has changed.
    pub fn plan(&self, scope: &Scope, sources: &[Spot], to: &Path) -> Result<Vec<(Spot, Spot)>> {
        let folder = scope.folder(to).doing("write in", to)?;
        let real_folder = folder.real_path().doing("write in", to)?;
        let pair = |from: &Spot| {
            let (path, to) = (from.path(), folder.spot(&from.name));
            let real_parent = from.folder.real_path().doing(self.verb(), &path)?;
            let refuse = |why: &str| Err(io::Error::other(why)).doing(self.verb(), &path);
            if real_folder.starts_with(real_parent.join(&from.name)) {
                return refuse("a folder cannot go inside itself");
            }
            if real_folder == real_parent && (self.is_move || self.if_taken == IfTaken::Replace) {
                return refuse("it is in that folder already");
            }
            if self.if_taken == IfTaken::Refuse && to.occupant().doing("write", &to.path())?.is_some() {
                return Err(Fault {
                    kind: FaultKind::Changed,
                    message: format!("{} exists already.", display(&to.path())),
                });
            }
            Ok((from.clone(), to))
        };
        sources.iter().map(pair).collect()
    }

    pub fn run(&self, pairs: &[(Spot, Spot)]) -> Result<()> {
        let device = |spot: &Spot| Status::of(&spot.folder.fd).map(|status| status.device).ok();
        let copied = pairs.iter().filter(|(from, to)| !self.is_move || device(from) != device(to));
        self.tally.measure(&copied.map(|(from, _)| from.clone()).collect::<Vec<_>>());
        for (from, to) in pairs {
            let to = match self.if_taken {
                IfTaken::KeepBoth => {
                    to.or_numbered(from.status().is_ok_and(|it| it.is_folder())).doing("write", &to.path())?
                }
                _ => to.clone(),
            };
            self.tally.tolerate(self.one(from, &to, 0))?;
        }
        Ok(())
    }

    fn one(&self, from: &Spot, to: &Spot, depth: usize) -> Result<()> {
        let (path, replace) = (from.path(), self.if_taken == IfTaken::Replace);
        let status = self.tally.add(1, 0).and(from.status()).doing(self.verb(), &path)?;
        let old = if replace { to.occupant().doing("write", &to.path())? } else { None };
        match old {
            Some(old) if old.is_folder() != status.is_folder() => {
                return Err(io::Error::other("only one of the two is a folder")).doing("replace", &to.path());
            }
            Some(old) if old.is_same(&status) => {
                return Err(io::Error::other("the two are the same file")).doing("replace", &to.path());
            }
            _ => {}
        }
        let is_merge = status.is_folder() && old.is_some();
        if self.is_move && !is_merge {
            match from.rename(to, replace) {
                Err(error) if error.kind() == ErrorKind::CrossesDevices => {}
                outcome => return outcome.doing("move", &path),
            }
        }
        match status.kind {
            FileType::Directory => return self.folder(from, to, &status, is_merge, depth),
            FileType::Symlink => {
                let (target, part) =
                    (from.read_link().doing("read", &path)?, part::numbered(&to.folder, part::random()));
                let linked = part.make_link(&target).and_then(|()| part.rename(to, replace));
                linked.inspect_err(|_| _ = part.unlink()).doing("write", &to.path())?;
            }
            _ => self.file(from, to, old.filter(|old| old.kind == FileType::RegularFile).is_some())?,
        }
        if self.is_move { from.unlink().doing("delete the original", &path) } else { Ok(()) }
    }

    fn folder(&self, from: &Spot, to: &Spot, status: &Status, is_merge: bool, depth: usize) -> Result<()> {
        let (source, problems) = (descend(from, depth)?, self.tally.problem_count());
        if !is_merge {
            // Until it has its own group, a moved folder is closed to the group that it is made with.
            let mode = if self.is_move { 0o700 } else { status.mode & 0o1777 | 0o700 };
            to.make_folder(Mode::from(mode)).doing("create", &to.path())?;
        }
        let copy = descend(to, depth)?;
        source
            .each(|name, _| self.tally.tolerate(self.one(&source.spot(name), &copy.spot(name), depth + 1)).map(drop))?;
        // Not every file system has modes.
        if !is_merge && self.is_move {
            _ = to.open_with(OFlags::RDONLY, Mode::empty()).and_then(|made| part::inherit(&made.into(), from));
            _ = fs::utimensat(fs::CWD, through(&copy.fd), &times(status), fs::AtFlags::empty());
        } else if !is_merge {
            let made = Status::of(&copy.fd).doing("create", &to.path())?.mode;
            let mode = made & (status.mode | !0o700);
            _ = (mode != made).then(|| fs::chmod(through(&copy.fd), mode.into()));
        }
        match self.is_move && self.tally.problem_count() == problems {
            true => from.remove_folder().doing("delete the original", &from.path()),
            false => Ok(()),
        }
    }

    fn file(&self, from: &Spot, to: &Spot, is_over_a_file: bool) -> Result<()> {
        let (mut source, status) = from.open().doing(self.verb(), &from.path())?;
        let mode = Mode::from(if self.is_move || is_over_a_file { 0o600 } else { status.mode & 0o777 });
        let fill = |copy: &mut File| {
            copy_content(self.tally, &mut source, copy, status.size)?;
            if self.is_move {
                _ = part::inherit(copy, from);
                _ = fs::futimens(&*copy, &times(&status));
                // The original is about to go.
                copy.sync_all()?;
                if Status::of(&source)?.version() != status.version() {
                    return Err(io::Error::other("its original is still being written"));
                }
            } else if is_over_a_file {
                to.check_writable().and_then(|()| part::inherit(copy, to))?;
            }
            Ok(())
        };
        part::write(to, mode, self.if_taken == IfTaken::Replace, |error| error, fill).doing("write", &to.path())
    }
}

fn times(status: &Status) -> Timestamps {
    Timestamps { last_access: status.modified, last_modification: status.modified }
}

/// Holes stay holes.
fn copy_content(tally: &Tally, source: &mut File, copy: &mut File, size: u64) -> io::Result<()> {
    let mut done = 0;
    while done < size {
        let start = match fs::seek(&*source, SeekFrom::Data(done)) {
            Err(Errno::NXIO) => break,
            found => found.unwrap_or(done).min(size),
        };
        let end = fs::seek(&*source, SeekFrom::Hole(start)).unwrap_or(size).min(size).min(start + STRIDE_BYTES);
        source.seek(io::SeekFrom::Start(start))?;
        copy.seek(io::SeekFrom::Start(start))?;
        if io::copy(&mut Read::take(&*source, end - start), copy)? < end - start {
            return Err(io::Error::other("its original shrank meanwhile"));
        }
        tally.add(0, end - done)?;
        done = end;
    }
    if done < size { tally.add(0, size - done).and_then(|()| copy.set_len(size)) } else { Ok(()) }
}
