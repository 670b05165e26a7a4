//! Following a text file through rotation and truncation, from where the last agent stopped.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::{PAUSE, Tap};
use crate::model::log::{LogLine, LogSource, Severity};

/// A longer line is cut into pieces.
const READ_BYTES: usize = 64 << 10;

/// An inode, and the offset of the first line that has not been read.
type Place = (u64, u64);

pub fn follow(path: &Path, bookmark: &Path, mut tap: Tap) {
    let saved: Option<Place> = fs::read(bookmark).ok().and_then(|text| serde_json::from_slice(&text).ok());
    // What a file held before it was first named is history.
    let mut place = saved.unwrap_or_else(|| path.metadata().map_or((0, 0), |it| (it.ino(), it.len())));
    let (mut file, mut marked) = (None, saved);
    loop {
        let outcome = read_on(path, &mut file, &mut place, &mut tap);
        tap.note(outcome);
        tap.pour(Vec::new());
        if marked.replace(place) != Some(place) {
            _ = fs::write(bookmark, format!("[{},{}]", place.0, place.1));
        }
        std::thread::sleep(PAUSE);
    }
}

fn read_on(path: &Path, file: &mut Option<File>, place: &mut Place, tap: &mut Tap) -> io::Result<()> {
    let opened = open(path);
    // What was written to a rotated file comes before its successor.
    if let Some(known) = file {
        drain(known, &mut place.1, tap)?;
    }
    let opened = file.insert(opened?);
    let inode = opened.metadata()?.ino();
    if inode != place.0 {
        *place = (inode, 0);
    }
    drain(opened, &mut place.1, tap)
}

/// The program that writes a log may not lead root to another file, nor make it wait on a pipe.
fn open(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path);
    match file {
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Err(io::Error::other("it is a symbolic link")),
        Ok(file) if !file.metadata()?.is_file() => Err(io::Error::new(ErrorKind::InvalidInput, "it is no plain file")),
        file => file,
    }
}

fn drain(file: &File, offset: &mut u64, tap: &mut Tap) -> io::Result<()> {
    let size = file.metadata()?.len();
    if size < *offset {
        *offset = 0;
    }
    while *offset < size {
        let mut bytes = vec![0; READ_BYTES];
        let length = file.read_at(&mut bytes, *offset)?;
        let whole = bytes[..length].iter().rposition(|byte| *byte == b'\n').map(|last| last + 1);
        let Some(whole) = whole.or((length == READ_BYTES).then_some(length)) else { break };
        let text = String::from_utf8_lossy(&bytes[..whole]);
        // A file that was truncated under a writer begins with zeros.
        let lines = text.lines().map(|line| line.trim_start_matches(['\u{feff}', '\0']).trim_end());
        let lines = lines.filter(|line| !line.is_empty());
        tap.pour(lines.map(|line| LogLine::now(LogSource::File, Severity::told_by(line), line)).collect());
        *offset += whole as u64;
    }
    Ok(())
}
