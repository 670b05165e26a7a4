//! Work on whole trees: keeping count, walking, deleting and changing modes. Links are never followed.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::{FileType, Mode, OFlags};
use tokio_util::sync::CancellationToken;

use super::fault::Doing;
use super::spot::{Folder, Spot, Status, through};
use super::{Result, login};
use crate::link::worker::{Fault, FaultKind};
use crate::model::mode::ModeChange;

/// Each level holds a descriptor and a buffer.
pub const MAX_DEPTH: usize = 200;
const MAX_PROBLEMS: usize = 20;
const MAX_PROBLEM_CHARS: usize = 500;

/// How far some work has come, and what went wrong on the way.
#[derive(Default)]
pub struct Tally {
    pub stop: CancellationToken,
    pub items: AtomicU64,
    pub bytes: AtomicU64,
    pub bytes_total: AtomicU64,
    /// The first few, and how many in all.
    problems: Mutex<(Vec<String>, u64)>,
}

impl Tally {
    pub fn steps(&self) -> u64 {
        self.items.load(Relaxed) + self.bytes.load(Relaxed)
    }

    /// Counts progress, or fails because the work is to stop.
    pub fn add(&self, items: u64, bytes: u64) -> io::Result<()> {
        if self.stop.is_cancelled() {
            return Err(io::Error::other("it was canceled"));
        }
        self.items.fetch_add(items, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn note(&self, fault: &Fault) {
        let mut problems = self.problems.lock().expect("no holder panics");
        if problems.0.len() < MAX_PROBLEMS {
            problems.0.push(without_middle(&fault.message));
        }
        problems.1 += 1;
    }

    /// Notes a failure and goes on, as cp and rm do, unless all that follows would fail too.
    pub fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Err(fault) if fault.kind != FaultKind::Full && !self.stop.is_cancelled() => {
                self.note(&fault);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn problems(&self) -> (Vec<String>, u64) {
        self.problems.lock().expect("no holder panics").clone()
    }

    pub fn problem_count(&self) -> u64 {
        self.problems.lock().expect("no holder panics").1
    }

    /// Adds the size of these trees to the total.
    pub fn measure(&self, spots: &[Spot]) {
        let (quiet, mut total) = (Tally { stop: self.stop.clone(), ..Tally::default() }, 0);
        for spot in spots {
            _ = walk(&quiet, spot, Path::new(""), &mut |_, _, status| {
                total += if status.kind == FileType::RegularFile { status.size } else { 0 };
                Ok(())
            });
        }
        self.bytes_total.fetch_add(total, Relaxed);
    }
}

/// The cause comes last, after a path that may be long.
fn without_middle(message: &str) -> String {
    let chars = Vec::from_iter(message.chars());
    if chars.len() <= MAX_PROBLEM_CHARS {
        return message.into();
    }
    let half = MAX_PROBLEM_CHARS / 2;
    chars[..half].iter().chain(&['…']).chain(&chars[chars.len() - half..]).collect()
}

/// Counts what is read, and fails when the work is to stop.
pub struct Counted<'a, R>(pub &'a Tally, pub R);

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.1.read(buffer)?;
        self.0.add(0, length as u64).map(|()| length)
    }
}

pub fn descend(spot: &Spot, depth: usize) -> Result<Folder> {
    let too_deep = || Err(io::Error::other(format!("it is more than {MAX_DEPTH} folders deep")));
    if depth < MAX_DEPTH { spot.enter() } else { too_deep() }.doing("enter", &spot.path())
}

/// Visits a folder before its entries, each with its path from `name`. What cannot be reached is noted;
/// a failure of `visit` ends the walk.
pub fn walk(
    tally: &Tally,
    spot: &Spot,
    name: &Path,
    visit: &mut dyn FnMut(&Spot, &Path, &Status) -> Result<()>,
) -> Result<()> {
    let Some(status) = tally.tolerate(tally.add(1, 0).and(spot.status()).doing("read", &spot.path()))? else {
        return Ok(());
    };
    visit(spot, name, &status)?;
    if status.is_folder()
        && let Some(folder) = tally.tolerate(descend(spot, name.iter().count()))?
    {
        let mut was_ended = false;
        let listed = folder.each(|entry, _| {
            walk(tally, &folder.spot(entry), &name.join(entry), visit).inspect_err(|_| was_ended = true)
        });
        return if was_ended { listed } else { tally.tolerate(listed).map(drop) };
    }
    Ok(())
}

pub fn delete(tally: &Tally, spot: &Spot, depth: usize) -> Result<()> {
    let path = spot.path();
    let status = tally.add(1, 0).and(spot.status()).doing("delete", &path)?;
    if !status.is_folder() {
        return spot.unlink().doing("delete", &path);
    }
    if spot.remove_folder().is_ok() {
        return Ok(());
    }
    let (folder, problems) = (descend(spot, depth)?, tally.problem_count());
    folder.each(|name, _| tally.tolerate(delete(tally, &folder.spot(name), depth + 1)).map(drop))?;
    // If something had to stay, that has been said.
    if tally.problem_count() > problems { Ok(()) } else { spot.remove_folder().doing("delete", &path) }
}

pub fn chmod(tally: &Tally, spot: &Spot, change: &ModeChange, recursive: bool) -> Result<()> {
    let umask = login::umask();
    let change_one = |spot: &Spot| {
        let open = spot.open_with(OFlags::PATH, Mode::empty())?;
        match Status::of(&open)? {
            Status { kind: FileType::Symlink, .. } => io::Result::Ok(()),
            status => {
                Ok(rustix::fs::chmod(through(&open), change.apply(status.mode, status.is_folder(), umask).into())?)
            }
        }
    };
    let mut visit = |spot: &Spot, _: &Path, _: &Status| {
        tally.tolerate(change_one(spot).doing("change the mode of", &spot.path())).map(drop)
    };
    match recursive {
        true => walk(tally, spot, Path::new(""), &mut visit),
        false => tally.add(1, 0).and_then(|()| change_one(spot)).doing("change the mode of", &spot.path()),
    }
}
