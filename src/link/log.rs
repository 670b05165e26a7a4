//! What a head or an agent says in its own log, kept for the portal's log too.

use std::fmt::Debug;
use std::sync::{Mutex, PoisonError};

use tokio::sync::Notify;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use crate::model::log::{LogLine, LogSource, MAX_MESSAGE_CHARS, Severity};
use crate::model::{shorten, units};

/// In one [`super::control::ToHead::Log`].
pub const MAX_BATCH_LINES: usize = 500;
const MAX_WAITING: usize = 10_000;

/// With how many did not fit.
static WAITING: Mutex<(Vec<LogLine>, u64)> = Mutex::new((Vec::new(), 0));
static ARRIVED: Notify = Notify::const_new();

/// Takes this program's events from `info` up. The fields `cluster`, `node`, `job` and `user` say what one is about.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>() -> impl Layer<S> {
    Capture.with_filter(Targets::new().with_target("nodehouse", Level::INFO))
}

/// Ends when there is something to [`take`].
pub async fn arrival() {
    ARRIVED.notified().await;
}

pub fn take() -> Vec<LogLine> {
    let (mut lines, dropped) = std::mem::take(&mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner));
    if dropped > 0 {
        let message = format!("Dropped {} that came faster than they could be stored.", units::count(dropped, "line"));
        lines.push(LogLine::now(LogSource::Head, Severity::Warning, &message));
    }
    lines
}

struct Capture;

impl<S: Subscriber> Layer<S> for Capture {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let severity = match *event.metadata().level() {
            Level::ERROR => Severity::Error,
            Level::WARN => Severity::Warning,
            _ => Severity::Info,
        };
        let mut line = LogLine::now(LogSource::Head, severity, "");
        event.record(&mut line);
        let (lines, dropped) = &mut *WAITING.lock().unwrap_or_else(PoisonError::into_inner);
        match lines.len() < MAX_WAITING {
            true => lines.push(line),
            false => *dropped += 1,
        }
        ARRIVED.notify_one();
    }
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = shorten(value, MAX_MESSAGE_CHARS),
            "cluster" => self.cluster = Some(value.into()),
            "node" => self.node = Some(value.into()),
            "job" => self.job = value.parse().ok(),
            "user" => self.user = Some(value.into()),
            _ => {}
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
