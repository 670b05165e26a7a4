//! A step while it runs: its input, its output, the signals for it, and how it ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{self, Sender};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::allocation::{Signals, Tether};
use super::given::Given;
use crate::cli::clients::rsh::note_lack_of_memory;
use crate::formats::sbatch::values;
use crate::link::frame;
use crate::link::step::{CHUNK_BYTES, Particulars, ToCaller, ToStep};
use crate::model::attempt::Outcome;
use crate::model::command::Signal;
use crate::model::ranges::RangeSet;
use crate::model::shell::Size;

/// Between a TERM for `srun` and the KILL for its processes.
const KILL_WAIT: Duration = Duration::from_secs(30);
/// A longer line is passed on in parts.
const MAX_LINE_BYTES: usize = 64 << 10;

pub struct Process {
    pub node: String,
    pub particulars: Particulars,
    /// None is `srun`'s own.
    pub input: Option<OsString>,
    pub output: Option<OsString>,
    pub errors: Option<OsString>,
}

pub struct Streams {
    /// Each with the places of its output and its errors among the sinks.
    processes: Vec<(Process, [usize; 2])>,
    /// Each with the processes that read it.
    sources: Vec<(File, Vec<usize>)>,
    sinks: Vec<File>,
    has_terminal: bool,
    has_labels: bool,
    is_unbuffered: bool,
    kills_on_failure: bool,
    limit: Option<Duration>,
    /// For the others, after the first process has ended.
    wait: Option<Duration>,
}

pub fn terminal_size() -> Option<Size> {
    let size = termios::tcgetwinsize(io::stdin()).ok()?;
    Some(Size::new(Some(size.ws_col).filter(|it| *it > 0), Some(size.ws_row).filter(|it| *it > 0)))
}

/// Puts the terminal back as it was.
struct Raw(Termios);

impl Raw {
    fn enter() -> io::Result<Self> {
        let former = termios::tcgetattr(io::stdin())?;
        let mut raw = former.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(former))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

impl Streams {
    pub fn open(given: &Given, processes: Vec<Process>, has_terminal: bool, limit: Option<u64>) -> Result<Self> {
        let appends = given.or_variable("open-mode", "SLURM_OPEN_MODE").map(|mode| values::appends(&mode));
        let appends = appends.transpose().map_err(|form| anyhow!("--open-mode is not {form}"))? == Some(true);
        let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
        let (mut sinks, mut named) = (vec![own(&io::stdout())?, own(&io::stderr())?], BTreeMap::new());
        let mut sink = |path: &Option<OsString>, usual| -> Result<usize> {
            let Some(path) = path else { return Ok(usual) };
            let place = *named.entry(path.clone()).or_insert(sinks.len());
            if place == sinks.len() {
                let file = File::options().append(true).create(true).open(path);
                let file = file.with_context(|| format!("Could not open the output file {}", path.display()))?;
                if !appends && !path.as_encoded_bytes().starts_with(b"/dev/") {
                    let _ = file.set_len(0);
                }
                sinks.push(file);
            }
            Ok(place)
        };
        let (mut placed, mut readers) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (rank, process) in processes.into_iter().enumerate() {
            readers.entry(process.input.clone()).or_default().push(rank);
            let places = [sink(&process.output, 0)?, sink(&process.errors, 1)?];
            placed.push((process, places));
        }
        let source = |path: Option<OsString>| match path {
            Some(path) => {
                File::open(&path).with_context(|| format!("Could not open the input file {}", path.display()))
            }
            None => Ok(own(&io::stdin())?),
        };
        Ok(Self {
            sources: readers.into_iter().map(|(path, ranks)| Ok((source(path)?, ranks))).collect::<Result<_>>()?,
            sinks,
            has_terminal,
            has_labels: given.has("label"),
            is_unbuffered: given.has("unbuffered") || placed.len() == 1 || has_terminal,
            processes: placed,
            kills_on_failure: given.get("kill-on-bad-exit").is_some_and(|it| it != "0"),
            limit: limit.map(Duration::from_secs),
            wait: given.number("wait")?.filter(|seconds| *seconds > 0).map(|it: u32| Duration::from_secs(it.into())),
        })
    }

    /// Starts the processes, and gives the highest of their exit statuses.
    pub async fn attend(
        mut self,
        given: &Given,
        connections: Vec<TcpStream>,
        mut signals: Signals,
        tether: Option<&Tether>,
    ) -> Result<u8> {
        let raw = self.has_terminal.then(Raw::enter).transpose()?;
        let (written, mut unwritten) = mpsc::channel::<(usize, Vec<u8>)>(16);
        let mut sinks = std::mem::take(&mut self.sinks);
        let mut writing = tokio::task::spawn_blocking(move || {
            std::iter::from_fn(|| unwritten.blocking_recv()).try_for_each(|(sink, bytes)| sinks[sink].write_all(&bytes))
        });
        let (mut running, mut orders) = (JoinSet::new(), Vec::new());
        let width = (self.processes.len() - 1).to_string().len();
        for (rank, ((process, places), connection)) in self.processes.iter().zip(connections).enumerate() {
            let ((from_step, mut to_step), (order, mut unsent)) = (connection.into_split(), mpsc::channel(4));
            frame::write(&mut to_step, &ToStep::Start(process.particulars.clone())).await?;
            tokio::spawn(async move {
                while let Some(order) = unsent.recv().await
                    && frame::write(&mut to_step, &order).await.is_ok()
                {}
            });
            let label = if self.has_labels { format!("{rank:width$}: ") } else { String::new() };
            let lines = places.map(|sink| Lines {
                sink,
                label: label.clone(),
                is_unbuffered: self.is_unbuffered && !self.has_labels,
                held: Vec::new(),
            });
            let following = follow(from_step, lines, written.clone(), process.node.clone());
            running.spawn(async move { (rank, following.await) });
            orders.push(order);
        }
        for (source, ranks) in self.sources.drain(..) {
            let readers = Vec::from_iter(ranks.into_iter().map(|rank| orders[rank].clone()));
            std::thread::Builder::new().spawn(move || feed(source, readers))?;
        }
        // An order may have to wait behind input.
        let tell_all = |order: ToStep| {
            for (process, order) in orders.iter().cloned().zip(std::iter::repeat(order)) {
                tokio::spawn(async move { process.send(order).await.is_ok() });
            }
        };
        let (mut resized, mut outcomes) = (signal(SignalKind::window_change())?, BTreeMap::new());
        let (mut term_at, mut kill_at) = (self.limit.map(|limit| Instant::now() + limit), None::<Instant>);
        let (mut tether, mut was_interrupted) = (tether, false);
        let until = async |at: Option<Instant>| tokio::time::sleep_until(at.unwrap_or_else(Instant::now)).await;
        while !running.is_empty() {
            tokio::select! {
                Some(Ok((rank, outcome))) = running.join_next() => {
                    let has_failed = !matches!(outcome, Ok(Outcome::Exited(0)));
                    let wait = if has_failed && self.kills_on_failure { Some(Duration::ZERO) } else { self.wait };
                    kill_at = kill_at.into_iter().chain(wait.map(|wait| Instant::now() + wait)).min();
                    outcomes.insert(rank, outcome);
                }
                Some(signal) = signals.0.recv() => {
                    let is_second = signal == Signal::Int && std::mem::replace(&mut was_interrupted, true);
                    tell_all(if is_second { ToStep::Kill } else { ToStep::Signal(signal) });
                    kill_at = kill_at.or((signal == Signal::Term).then(|| Instant::now() + KILL_WAIT));
                }
                () = until(term_at), if term_at.is_some() => {
                    given.tell("error: The step has reached its time limit");
                    tell_all(ToStep::Signal(Signal::Term));
                    (term_at, kill_at) = (None, Some(Instant::now() + KILL_WAIT));
                }
                () = until(kill_at), if kill_at.is_some() => {
                    tell_all(ToStep::Kill);
                    kill_at = None;
                }
                () = async { if let Some(tether) = tether { tether.broken().await } }, if tether.is_some() => {
                    tether = None;
                    given.tell("Job step aborted: the job was canceled, or has reached its time limit.");
                    // A shell on a terminal ignores TERM.
                    self.has_terminal.then_some(ToStep::Signal(Signal::Hup)).into_iter().for_each(tell_all);
                }
                _ = resized.recv(), if self.has_terminal => terminal_size().map(ToStep::Resize).into_iter().for_each(tell_all),
                failure = &mut writing => return unwritable(failure?),
            }
        }
        drop(written);
        let status = unwritable(writing.await?)?;
        drop(raw);
        Ok(status.max(self.report(given, outcomes)))
    }

    fn report(&self, given: &Given, outcomes: BTreeMap<usize, io::Result<Outcome>>) -> u8 {
        let (mut highest, mut failures) = (0, BTreeMap::<_, RangeSet>::new());
        for (rank, outcome) in outcomes {
            let (status, words) = match outcome {
                Ok(Outcome::Exited(0)) => continue,
                Ok(Outcome::Exited(code)) => (code, format!("Exited with exit code {code}")),
                Ok(Outcome::Signaled(signal)) => (128 + signal, name_of(signal)),
                Ok(other) => (2, other.explain(0)),
                Err(error) => (1, format!("Lost: {error}")),
            };
            highest = highest.max(status as u8);
            failures.entry((&self.processes[rank].0.node, words)).or_default().insert(rank as u32..rank as u32 + 1);
        }
        for ((node, words), ranks) in failures {
            given.tell(&format!("error: {node}: task{} {ranks}: {words}", if ranks.len() > 1 { "s" } else { "" }));
        }
        highest
    }
}

fn name_of(signal: i32) -> String {
    let names = [
        (libc::SIGHUP, "Hangup"),
        (libc::SIGKILL, "Killed"),
        (libc::SIGTERM, "Terminated"),
        (libc::SIGSEGV, "Segmentation fault"),
        (libc::SIGABRT, "Aborted"),
        (libc::SIGINT, "Interrupt"),
    ];
    names.iter().find(|it| it.0 == signal).map_or(format!("Signal {signal}"), |it| it.1.into())
}

/// A reader such as `head` may have had enough.
fn unwritable(outcome: io::Result<()>) -> Result<u8> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(128 + libc::SIGPIPE as u8),
        outcome => outcome.map(|()| 0).context("cannot write the step's output"),
    }
}

fn feed(mut source: File, mut readers: Vec<Sender<ToStep>>) {
    let mut chunk = vec![0; CHUNK_BYTES];
    while !readers.is_empty()
        && let Ok(length @ 1..) = source.read(&mut chunk)
    {
        readers.retain(|reader| reader.blocking_send(ToStep::Input(chunk[..length].to_vec())).is_ok());
    }
    readers.iter().for_each(|reader| drop(reader.blocking_send(ToStep::InputEnded)));
}

/// One stream of one process. Whole lines keep those of several apart.
struct Lines {
    sink: usize,
    label: String,
    is_unbuffered: bool,
    held: Vec<u8>,
}

impl Lines {
    /// What can be written now. With no bytes, all that is left.
    fn add(&mut self, bytes: &[u8]) -> (usize, Vec<u8>) {
        self.held.extend(bytes);
        let whole = self.held.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let is_due = bytes.is_empty() || self.is_unbuffered || self.held.len() - whole > MAX_LINE_BYTES;
        let end = if is_due { self.held.len() } else { whole };
        let mut ready = Vec::from_iter(self.held.drain(..end));
        if !self.label.is_empty() {
            let labelled =
                |line: &[u8]| [self.label.as_bytes(), line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat();
            ready = ready.split_inclusive(|byte| *byte == b'\n').flat_map(labelled).collect();
        }
        (self.sink, ready)
    }
}

async fn follow(
    mut from_step: OwnedReadHalf,
    mut lines: [Lines; 2],
    written: Sender<(usize, Vec<u8>)>,
    node: String,
) -> io::Result<Outcome> {
    let outcome = loop {
        match frame::read(&mut from_step, frame::SMALL_BYTES).await {
            Ok(ToCaller::Output(bytes)) => drop(written.send(lines[0].add(&bytes)).await),
            Ok(ToCaller::Errors(bytes)) => drop(written.send(lines[1].add(&bytes)).await),
            Ok(ToCaller::OutOfMemory) => note_lack_of_memory(&node),
            Ok(ToCaller::Hello { .. }) => {}
            Ok(ToCaller::Ended(outcome)) => break Ok(outcome),
            Err(error) => break Err(error),
        }
    };
    for stream in &mut lines {
        drop(written.send(stream.add(&[])).await);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_line_after_a_long_one_stays_whole() {
        let mut lines = Lines { sink: 0, label: String::new(), is_unbuffered: false, held: Vec::new() };
        let long = "x".repeat(MAX_LINE_BYTES - 1) + "\n";
        assert_eq!(lines.add(format!("{long}who").as_bytes()).1, long.as_bytes());
        assert_eq!(lines.add(b"le\n").1, b"whole\n");
    }
}
