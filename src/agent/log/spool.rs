//! Lines that the head does not have yet, as JSON, one a line. Their numbers only rise, also across restarts.

use std::fs::{DirBuilder, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

use jiff::Timestamp;

use crate::link::log::MAX_BATCH_LINES;
use crate::model::log::{LogLine, LogSource, Severity};
use crate::model::units;

const MAX_BYTES: u64 = 32 << 20;
/// The file begins with the last number that was given out, padded to this length.
const HEADER_BYTES: u64 = 21;

pub struct Spool {
    file: File,
    /// Where the lines begin that the head has not confirmed, and where all end.
    start: u64,
    end: u64,
    number: i64,
    /// For lack of room.
    dropped: u64,
}

pub struct Batch {
    pub lines: Vec<(i64, LogLine)>,
    pub end: u64,
}

impl Spool {
    pub fn open(folder: &Path) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let file = File::options().read(true).write(true).create(true).truncate(false).open(folder.join("spool"))?;
        let mut header = String::new();
        _ = BufReader::new(&file).read_line(&mut header);
        // From the clock, so that the numbers also rise after this folder was lost.
        let number = header.trim().parse().unwrap_or(0).max(Timestamp::now().as_microsecond());
        Ok(Self { start: HEADER_BYTES, end: file.metadata()?.len().max(HEADER_BYTES), file, number, dropped: 0 })
    }

    pub fn append(&mut self, lines: Vec<LogLine>) {
        let count = lines.len() as u64;
        let loss = (self.dropped > 0).then(|| {
            let lost = units::count(self.dropped, "line");
            let message = format!("Dropped {lost} for lack of room, while the head was not taking them.");
            LogLine::now(LogSource::Agent, Severity::Warning, &message)
        });
        // A crash may have left the last line unfinished.
        let mut bytes = vec![b'\n'];
        for line in loss.into_iter().chain(lines) {
            self.number += 1;
            serde_json::to_writer(&mut bytes, &(self.number, line)).expect("lines are plain data");
            bytes.push(b'\n');
        }
        let write = || {
            self.file.write_all_at(format!("{:20}\n", self.number).as_bytes(), 0)?;
            self.file.write_all_at(&bytes, self.end)
        };
        match self.end < MAX_BYTES && write().is_ok() {
            true => (self.end, self.dropped) = (self.end + bytes.len() as u64, 0),
            false => self.dropped += count,
        }
    }

    /// What cannot be read is passed over.
    pub fn oldest(&mut self) -> Batch {
        let (mut batch, mut text) = (Batch { lines: Vec::new(), end: self.start }, Vec::new());
        let mut reader = BufReader::new(&self.file);
        _ = reader.seek(SeekFrom::Start(self.start));
        while batch.lines.len() < MAX_BATCH_LINES && batch.end < self.end {
            text.clear();
            batch.end = match reader.read_until(b'\n', &mut text) {
                Ok(length @ 1..) => batch.end + length as u64,
                _ => self.end,
            };
            batch.lines.extend(serde_json::from_slice(&text).ok());
        }
        batch
    }

    pub fn forget(&mut self, before: u64) {
        self.start = before;
        if self.start >= self.end && self.end > HEADER_BYTES && self.file.set_len(HEADER_BYTES).is_ok() {
            (self.start, self.end) = (HEADER_BYTES, HEADER_BYTES);
            if self.dropped > 0 {
                self.append(Vec::new());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(text: &str, count: usize) -> Vec<LogLine> {
        vec![LogLine::now(LogSource::File, Severity::Info, text); count]
    }

    fn drain(spool: &mut Spool) -> Vec<(i64, LogLine)> {
        let batches = std::iter::from_fn(|| {
            let batch = spool.oldest();
            spool.forget(batch.end);
            Some(batch.lines).filter(|lines| !lines.is_empty())
        });
        batches.flatten().collect()
    }

    #[test]
    fn a_line_that_a_crash_tore_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path()).unwrap();
        spool.append(lines("before", 2));
        spool.file.set_len(spool.end - 9).unwrap();
        let mut spool = Spool::open(folder.path()).unwrap();
        spool.append(lines("after", 1));
        let kept = drain(&mut spool);
        assert_eq!(kept.iter().map(|(_, line)| &line.message).collect::<Vec<_>>(), ["before", "after"]);
        assert!(kept[0].0 < kept[1].0);
    }

    #[test]
    fn a_full_spool_drops_what_is_new_and_says_how_much() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::open(folder.path()).unwrap();
        spool.append(lines("old", 1));
        spool.end = MAX_BYTES;
        spool.append(lines("new", 3));
        let kept = drain(&mut spool);
        assert_eq!((kept.len(), &*kept[0].1.message), (2, "old"));
        assert!(kept[1].1.message.starts_with("Dropped 3 lines for lack of room"));
    }
}
