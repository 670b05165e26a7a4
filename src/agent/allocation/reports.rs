//! The agent's end of a spool. What is in it is untrusted, and stays until the head has committed it.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::FallocateFlags;

use crate::agent::keeper::MAX_RECORD_BYTES;
use crate::link::frame;
use crate::link::work::{Record, Usage};

const REPORT_BYTES: u64 = 1 << 20;
/// Committed bytes are given back to the file system in steps of this.
const RELEASE_BYTES: u64 = 1 << 20;

pub struct Batch {
    pub from: u64,
    pub to: u64,
    pub records: Vec<Record>,
}

#[derive(Default)]
pub struct Reports {
    file: Option<File>,
    committed: u64,
    released: u64,
    /// Where the report in flight ends, and what its runs used.
    in_flight: Option<(u64, Usage)>,
    /// Whether the spool is worth a look.
    pub is_due: bool,
    /// Whether something that is no record follows the last one.
    pub is_garbled: bool,
    /// Of the runs that were committed in this agent's time.
    pub usage: Usage,
}

impl Reports {
    /// Returns a descriptor of its own for the keeper.
    pub fn open(&mut self, path: &Path) -> io::Result<File> {
        self.file = Some(File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?);
        File::options().append(true).open(path)
    }

    /// Whether nothing was ever written, and so nothing has started.
    pub fn is_blank(&self) -> bool {
        self.file.as_ref().is_none_or(|file| file.metadata().is_ok_and(|file| file.len() == 0))
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// The next report, if it is due and the last was committed. A frame that is not yet whole waits.
    pub fn next(&mut self) -> Option<Batch> {
        if self.is_in_flight() || !std::mem::take(&mut self.is_due) {
            return None;
        }
        let (file, from) = (self.file.as_ref()?, self.committed);
        let waiting = file.metadata().ok()?.len().saturating_sub(from);
        let mut bytes = vec![0; waiting.min(REPORT_BYTES) as usize];
        self.is_garbled |= file.read_exact_at(&mut bytes, from).is_err();
        let (mut rest, mut to, mut records, mut usage) = (&bytes[..], from, Vec::new(), Usage::default());
        while let Some(record) =
            frame::decode(&mut rest, MAX_RECORD_BYTES).inspect_err(|_| self.is_garbled = true).ok().flatten()
        {
            if let Record::Ended { cpu_ms, peak_memory_kb, .. } = record {
                usage = add(usage, Usage { cpu_ms, peak_memory_mb: peak_memory_kb.div_ceil(1024), memory_mb: 0 });
            }
            records.push(record);
            to = from + (bytes.len() - rest.len()) as u64;
        }
        if records.is_empty() {
            return None;
        }
        self.is_due = waiting > REPORT_BYTES;
        self.in_flight = Some((to, usage));
        Some(Batch { from, to, records })
    }

    /// The head has stored all before `offset`, and wants what follows. Says whether room was freed.
    pub fn commit(&mut self, offset: u64) -> bool {
        match self.in_flight.take() {
            Some((to, usage)) if to == offset => self.usage = add(self.usage, usage),
            _ => self.is_due = true,
        }
        self.committed = offset;
        let releasable = offset - offset % RELEASE_BYTES;
        let Some(file) = self.file.as_ref().filter(|_| releasable > self.released) else { return false };
        // Where holes cannot be punched, the room comes back when the allocation is forgotten.
        let _ = rustix::fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, releasable);
        self.released = releasable;
        true
    }
}

fn add(one: Usage, other: Usage) -> Usage {
    Usage {
        cpu_ms: one.cpu_ms.saturating_add(other.cpu_ms),
        peak_memory_mb: one.peak_memory_mb.max(other.peak_memory_mb),
        memory_mb: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::GrantKey;
    use proptest::prelude::*;
    use std::io::Write;

    fn record() -> Vec<u8> {
        frame::encoded(&Record::HandedBack { grant: GrantKey(1) })
    }

    fn spool_with(bytes: &[u8]) -> (Reports, File) {
        let mut reports = Reports { is_due: true, ..Reports::default() };
        let mut keeper = reports.open(&tempfile::tempdir().unwrap().path().join("spool")).unwrap();
        keeper.write_all(bytes).unwrap();
        (reports, keeper)
    }

    #[test]
    fn half_a_frame_waits_for_its_other_half_and_for_the_commit() {
        let record = record();
        let (mut reports, mut keeper) = spool_with(&[&record, &record[..9]].concat());
        let first = reports.next().unwrap();
        assert_eq!((first.from, first.to, first.records.len()), (0, record.len() as u64, 1));
        keeper.write_all(&record[9..]).unwrap();
        reports.is_due = true;
        assert!(reports.next().is_none());
        reports.commit(first.to);
        assert_eq!(reports.next().map(|second| (second.from, second.to)), Some((first.to, 2 * first.to)));
        assert!(!reports.is_garbled);
    }

    #[test]
    fn a_long_spool_goes_in_bounded_reports_and_loses_nothing() {
        let (mut reports, _) = spool_with(&record().repeat(100_000));
        let mut count = 0;
        while let Some(batch) = reports.next() {
            assert!(batch.to - batch.from <= REPORT_BYTES);
            count += batch.records.len();
            reports.commit(batch.to);
        }
        assert_eq!(count, 100_000);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_records_before_garbage_are_still_reported(garbage: Vec<u8>) {
            let (mut reports, _) = spool_with(&[&record()[..], b"\0\0\0\x01!", &garbage].concat());
            prop_assert_eq!(reports.next().map(|batch| batch.to), Some(record().len() as u64));
            prop_assert!(reports.is_garbled);
        }
    }
}
