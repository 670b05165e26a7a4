//! Output that goes to no file. The pipe is always drained, so a flood never slows its process;
//! what reaches the spool is paced, and always includes the end.

use std::collections::VecDeque;
use std::io::{PipeReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::spool::Spool;
use crate::agent::os::process::{self, Child, Exit};
use crate::link::work::Record;
use crate::model::GrantKey;
use crate::model::attempt::MAX_ERROR_BYTES;

const FLUSH_EVERY: Duration = Duration::from_millis(125);
/// One record, and one flush of a run that goes on: 256 KiB a second.
const CHUNK_BYTES: usize = 32 << 10;
/// After the process has ended, for a `tee` of its own to finish, even on a busy node. A background child gets no longer.
const LINGER: Duration = Duration::from_secs(1);

pub struct KeptOutput<'a> {
    spool: &'a Spool,
    grant: GrantKey,
    subtask: u32,
    kept_bytes: usize,
    /// The end of what has been read, as far as it is not in the spool.
    unsent: VecDeque<u8>,
    tail: VecDeque<u8>,
    total: u64,
    flush_at: Option<Instant>,
}

impl<'a> KeptOutput<'a> {
    pub fn new(spool: &'a Spool, grant: GrantKey, subtask: u32, kept_bytes: u64) -> Self {
        let (unsent, tail) = Default::default();
        Self { spool, grant, subtask, kept_bytes: kept_bytes as usize, unsent, tail, total: 0, flush_at: None }
    }

    /// Keeps what comes from the pipe until the child has ended.
    pub fn follow(&mut self, child: &Child, mut pipe: PipeReader) -> Exit {
        let mut is_open = true;
        let exit = loop {
            let patience = self.flush_at.map(|at| at.saturating_duration_since(Instant::now()));
            if !is_open && patience.is_none() {
                break child.wait();
            }
            if child.wait_for_output(is_open.then_some(&pipe), patience) {
                is_open = self.read(&mut pipe);
            }
            if let Some(exit) = child.try_wait() {
                break exit;
            }
            if self.flush_at.is_some_and(|at| at <= Instant::now()) {
                self.flush_chunk();
                self.flush_at = (!self.unsent.is_empty()).then(|| Instant::now() + FLUSH_EVERY);
            }
        };
        if is_open {
            self.drain(&mut pipe);
        }
        while self.flush_chunk() {}
        exit
    }

    /// Reads all that the ended process wrote, however long that takes, and what others add while it lingers.
    fn drain(&mut self, pipe: &mut PipeReader) {
        let written = self.total + rustix::io::ioctl_fionread(&*pipe).unwrap_or(0);
        let until = Instant::now() + LINGER;
        while self.total < written || Instant::now() < until {
            let patience = until.saturating_duration_since(Instant::now());
            if !process::wait_readable(Some(pipe.as_fd()), None, Some(patience)) || !self.read(pipe) {
                return;
            }
        }
    }

    /// Says whether more may come.
    fn read(&mut self, pipe: &mut PipeReader) -> bool {
        let mut chunk = [0; CHUNK_BYTES];
        let length = pipe.read(&mut chunk).unwrap_or(0);
        if length > 0 {
            self.total += length as u64;
            keep_end(&mut self.unsent, &chunk[..length], self.kept_bytes);
            keep_end(&mut self.tail, &chunk[..length], MAX_ERROR_BYTES);
            self.flush_at.get_or_insert_with(|| Instant::now() + FLUSH_EVERY);
        }
        length > 0
    }

    /// Says whether it wrote anything.
    fn flush_chunk(&mut self) -> bool {
        if self.unsent.is_empty() || !self.spool.has_room_for_output() {
            return false;
        }
        let position = self.total - self.unsent.len() as u64;
        let bytes = self.unsent.drain(..self.unsent.len().min(CHUNK_BYTES)).collect();
        self.spool.append(&Record::Output { grant: self.grant, subtask: self.subtask, position, bytes }, false);
        true
    }

    pub fn last_lines(&mut self) -> String {
        let is_cut = self.total > self.tail.len() as u64;
        last_lines(self.tail.make_contiguous(), is_cut)
    }
}

fn keep_end(buffer: &mut VecDeque<u8>, bytes: &[u8], most: usize) {
    let bytes = &bytes[bytes.len().saturating_sub(most)..];
    buffer.drain(..(buffer.len() + bytes.len()).saturating_sub(most));
    buffer.extend(bytes);
}

/// The end of a stream as text, from the start of a line if there is one.
pub fn last_lines(tail: &[u8], is_cut: bool) -> String {
    let text = String::from_utf8_lossy(tail).replace('\0', "\u{fffd}");
    let text = text.trim_end();
    let start = text.ceil_char_boundary(text.len().saturating_sub(MAX_ERROR_BYTES));
    let whole_lines = text[start..].split_once('\n').filter(|_| is_cut || start > 0);
    whole_lines.map_or(&text[start..], |(_, lines)| lines).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::frame;
    use proptest::prelude::*;

    /// The positions and bytes that a command's output leaves in the spool.
    fn spooled(script: &str, kept_bytes: u64) -> Vec<(u64, Vec<u8>)> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let spool = Spool::new(file.reopen().unwrap());
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = std::process::Command::new("sh");
        command.args(["-c", script]).stdout(writer);
        let child = Child::spawn(command).unwrap();
        assert!(KeptOutput::new(&spool, GrantKey(1), 1, kept_bytes).follow(&child, reader).status.success());
        child.signal_group(rustix::process::Signal::KILL);
        let bytes = std::fs::read(file.path()).unwrap();
        let mut rest = &bytes[..];
        let records = std::iter::from_fn(|| frame::decode(&mut rest, super::super::MAX_RECORD_BYTES).unwrap());
        let output = |record| match record {
            Record::Output { position, bytes, .. } => (position, bytes),
            other => panic!("{other:?}"),
        };
        records.map(output).collect()
    }

    #[test]
    fn a_flood_leaves_its_end_whole_and_in_place() {
        let whole: Vec<u8> = (1..=300_000).flat_map(|number| format!("{number}\n").into_bytes()).collect();
        let chunks = spooled("seq 300000", 100_000);
        assert!(chunks.iter().all(|(position, bytes)| whole[*position as usize..].starts_with(bytes)));
        let kept: Vec<u8> = chunks.into_iter().flat_map(|(_, bytes)| bytes).collect();
        assert!(kept.ends_with(&whole[whole.len() - 100_000..]));
    }

    #[test]
    fn a_background_child_that_holds_the_pipe_does_not_hold_the_run() {
        assert_eq!(spooled("sleep 100000 & echo hi", 100), [(0, b"hi\n".to_vec())]);
    }

    #[test]
    fn a_cut_line_is_left_out_unless_it_is_the_only_one() {
        assert_eq!(last_lines(b"ne\ntwo\n", true), "two");
        assert_eq!(last_lines(b"one\ntwo\n", false), "one\ntwo");
        assert_eq!(last_lines(b"ne\n", true), "ne");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_last_lines_of_any_bytes_fit(tail in prop::collection::vec(any::<u8>(), 0..=MAX_ERROR_BYTES)) {
            prop_assert!(last_lines(&tail, false).len() <= MAX_ERROR_BYTES);
        }
    }
}
