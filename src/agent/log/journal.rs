//! Following part of systemd's journal through `journalctl`, from where the last agent stopped.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use super::Tap;
use crate::model::log::{LogLine, LogSource, Severity};

const MAX_RECORD_BYTES: u64 = 1 << 20;
const RESTART_PAUSE: Duration = Duration::from_secs(10);

/// `selector` is a unit, or a match such as `_TRANSPORT=kernel`.
pub fn follow(selector: &str, bookmark: &Path, mut tap: Tap) {
    let since = Timestamp::now();
    loop {
        let outcome = run(selector, since, bookmark, &mut tap);
        tap.note(outcome);
        std::thread::sleep(RESTART_PAUSE);
    }
}

fn run(selector: &str, since: Timestamp, bookmark: &Path, tap: &mut Tap) -> io::Result<()> {
    let mut command = Command::new("journalctl");
    command.args(["--follow", "--no-tail", "--all", "--output=json", "--output-fields=MESSAGE,PRIORITY"]);
    command.arg(match fs::read_to_string(bookmark).ok().filter(|cursor| !cursor.is_empty()) {
        Some(cursor) => format!("--after-cursor={cursor}"),
        None => format!("--since=@{}", since.as_second()),
    });
    command.arg(if selector.contains('=') { selector.into() } else { format!("--unit={selector}") });
    let end_with_agent = || Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM))?);
    // SAFETY: it makes one system call, and allocates nothing.
    unsafe { command.pre_exec(end_with_agent) };
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child = spawned.map_err(|error| io::Error::other(format!("journalctl cannot be run: {error}")))?;
    let mut output = BufReader::new(child.stdout.take().expect("it is a pipe"));
    let mut stderr = child.stderr.take().expect("it is a pipe");
    // Read to its end, or its warnings would fill the pipe and stop it.
    let errors = std::thread::spawn(move || {
        let mut start = String::new();
        _ = (&mut stderr).take(1000).read_to_string(&mut start);
        _ = io::copy(&mut stderr, &mut io::sink());
        start
    });
    let mut text = Vec::new();
    // The pieces of a longer record are no JSON, so it is left out.
    while read_record(&mut output, &mut text, tap) {
        if let Ok(record) = serde_json::from_slice::<Value>(&std::mem::take(&mut text)) {
            tap.pour(vec![line(&record)]);
            if let Some(cursor) = record["__CURSOR"].as_str().filter(|_| output.buffer().is_empty()) {
                _ = fs::write(bookmark, cursor);
            }
        }
    }
    Err(io::Error::other(format!(
        "journalctl ended with {}. {}",
        child.wait()?,
        errors.join().unwrap_or_default().trim()
    )))
}

/// False at the end. While it waits, the tap sums up a flood that has stopped.
fn read_record(output: &mut BufReader<ChildStdout>, text: &mut Vec<u8>, tap: &mut Tap) -> bool {
    let second = Timespec { tv_sec: 1, tv_nsec: 0 };
    while output.buffer().is_empty()
        && poll(&mut [PollFd::new(output.get_ref(), PollFlags::IN)], Some(&second)) == Ok(0)
    {
        tap.pour(Vec::new());
    }
    output.take(MAX_RECORD_BYTES).read_until(b'\n', text).is_ok_and(|length| length > 0)
}

fn line(record: &Value) -> LogLine {
    let number = |field: &str| record[field].as_str()?.parse::<i64>().ok();
    // What is not printable text comes as a list of bytes.
    let bytes = serde_json::from_value::<Vec<u8>>(record["MESSAGE"].clone()).unwrap_or_default();
    let message = record["MESSAGE"].as_str().map_or_else(|| String::from_utf8_lossy(&bytes), Into::into);
    let severity = match number("PRIORITY") {
        Some(..=3) => Severity::Error,
        Some(4) => Severity::Warning,
        // A service's plain output has this priority, whatever it says.
        _ => Severity::told_by(&message),
    };
    let line = LogLine::now(LogSource::File, severity, &message);
    let at = number("__REALTIME_TIMESTAMP").and_then(|at| Timestamp::from_microsecond(at).ok());
    LogLine { at: at.unwrap_or(line.at), ..line }
}
