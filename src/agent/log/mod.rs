//! The node's part of the portal's log: the agent's own lines, and the files and journals that its settings name.
//! All go through a spool on local disk, where they stay until the head has stored them.

mod file;
mod journal;
mod spool;

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use self::spool::Spool;
use super::Agent;
use crate::config::agent::AgentConfig;
use crate::link::control::ToHead;
use crate::link::{self, secret};
use crate::model::log::{Allowance, LogLine, LogSource, Severity, job_named};
use crate::model::units;

/// For the head to say that it has stored a batch. Then it is sent again.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(500);
/// How often a flood is summed up while it lasts.
const FLOOD_REPORT: Duration = Duration::from_secs(10);

pub struct Log {
    shared: Arc<Shared>,
    /// The number of the last line that the head has.
    stored: watch::Sender<i64>,
    lines_per_minute: u32,
}

struct Shared {
    spool: Mutex<Spool>,
    grown: Notify,
}

impl Shared {
    fn spool(&self) -> MutexGuard<'_, Spool> {
        self.spool.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Log {
    /// Each file and journal is followed by a thread, so that one which hangs holds up nothing else.
    pub fn start(config: &AgentConfig, folder: &Path) -> io::Result<Self> {
        let shared = Arc::new(Shared { spool: Spool::open(folder)?.into(), grown: Notify::new() });
        let log = Self { shared, stored: watch::Sender::new(0), lines_per_minute: config.log_lines_per_minute };
        let thread = || std::thread::Builder::new().name("nh-log".into());
        for path in config.log_files.clone() {
            let tap = log.tap(LogSource::File, path.display().to_string());
            let bookmark = folder.join(secret::fingerprint(&tap.origin));
            thread().spawn(move || file::follow(&path, &bookmark, tap))?;
        }
        for selector in config.log_journals.clone() {
            let tap = log.tap(LogSource::File, format!("journal {selector}"));
            let bookmark = folder.join(secret::fingerprint(&tap.origin));
            thread().spawn(move || journal::follow(&selector, &bookmark, tap))?;
        }
        Ok(log)
    }

    fn tap(&self, source: LogSource, origin: String) -> Tap {
        let (shared, rate) = (self.shared.clone(), self.lines_per_minute);
        Tap { shared, source, origin, rate, allowance: Allowance::new(rate), flood: None, trouble: String::new() }
    }

    pub fn stored(&self, through: i64) {
        self.stored.send_replace(through);
    }
}

pub async fn deliver(agent: Rc<Agent>) {
    let Log { shared, stored, .. } = &agent.log;
    let mut own = agent.log.tap(LogSource::Agent, String::new());
    let keep = async {
        loop {
            own.pour(link::log::take());
            _ = timeout(FLOOD_REPORT, link::log::arrival()).await;
        }
    };
    let send = async {
        loop {
            let batch = shared.spool().oldest();
            let Some(&(last, _)) = batch.lines.last() else {
                shared.spool().forget(batch.end);
                shared.grown.notified().await;
                continue;
            };
            if !agent.tell_head(ToHead::Log(batch.lines)) {
                tokio::time::sleep(PAUSE).await;
            } else if timeout(PATIENCE, stored.subscribe().wait_for(|through| *through >= last)).await.is_ok() {
                shared.spool().forget(batch.end);
            }
        }
    };
    tokio::join!(keep, send);
}

/// One source's way into the spool. Each has an allowance of its own, so that a flood drowns no other.
struct Tap {
    shared: Arc<Shared>,
    source: LogSource,
    origin: String,
    rate: u32,
    allowance: Allowance,
    /// How many lines were dropped and not yet reported, and since when.
    flood: Option<(u64, Instant)>,
    /// What was last said to be wrong with the source.
    trouble: String,
}

impl Tap {
    fn pour(&mut self, lines: Vec<LogLine>) {
        let (now, mut kept) = (Instant::now(), Vec::new());
        let what = if self.origin.is_empty() { "The agent" } else { &self.origin };
        let notice = |message: String| LogLine::now(LogSource::Agent, Severity::Warning, &message);
        if let Some((dropped, _)) = self.flood.take_if(|(_, since)| now - *since >= FLOOD_REPORT) {
            self.flood = (dropped > 0).then_some((0, now));
            kept.extend(self.flood.map(|_| notice(format!("{what}: dropped {}.", units::count(dropped, "line")))));
        }
        for line in lines {
            if self.allowance.take(1, now) {
                let job = line.job.or_else(|| job_named(&line.message));
                kept.push(LogLine { source: self.source, origin: self.origin.clone(), job, ..line });
                continue;
            }
            if self.flood.is_none() {
                let rate = units::count(self.rate, "line");
                kept.push(notice(format!("{what} floods the log, and is throttled to {rate} a minute.")));
            }
            self.flood.get_or_insert((0, now)).0 += 1;
        }
        if !kept.is_empty() {
            self.shared.spool().append(kept);
            self.shared.grown.notify_one();
        }
    }

    /// Says a lasting trouble once.
    fn note(&mut self, outcome: io::Result<()>) {
        let trouble = outcome.err().map(|error| super::os::cause(&error)).unwrap_or_default();
        if !trouble.is_empty() && trouble != self.trouble {
            tracing::warn!("cannot follow {}: {trouble}", self.origin);
        }
        self.trouble = trouble;
    }
}
