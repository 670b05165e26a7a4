//! Lines of the portal's one log, and what can be told from their text.

use std::time::Instant;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{shorten, words};

pub const MAX_MESSAGE_CHARS: usize = 2000;

words! {
    Severity {
        Info = "info",
        Warning = "warning",
        Error = "error",
    }
}

words! {
    LogSource {
        Head = "head",
        Agent = "agent",
        /// A job's history.
        Job = "job",
        /// A file or a journal that an agent follows.
        File = "file",
        Audit = "audit",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LogLine {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub severity: Severity,
    pub source: LogSource,
    /// Which file or journal, or where an audited request came from.
    #[serde(default)]
    pub origin: String,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub job: Option<i64>,
    pub user: Option<String>,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogEntry {
    pub id: String,
    #[serde(flatten)]
    pub line: LogLine,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct LogFilter {
    /// Words or "phrases" that must all occur in the message, in any letter case.
    pub q: Option<String>,
    /// At this time or later.
    #[param(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
    /// At this time or earlier.
    #[param(value_type = Option<String>, format = DateTime)]
    pub to: Option<Timestamp>,
    /// This or worse.
    #[param(inline)]
    pub severity: Option<Severity>,
    #[param(inline)]
    pub source: Option<LogSource>,
    pub cluster: Option<String>,
    pub node: Option<String>,
    pub job: Option<i64>,
    pub user: Option<String>,
}

impl LogFilter {
    pub fn terms(&self) -> Vec<&str> {
        let parts = self.q.as_deref().unwrap_or_default().split('"').enumerate();
        let terms = parts.flat_map(|(place, part)| match place % 2 {
            0 => part.split_whitespace().collect(),
            _ => vec![part],
        });
        terms.filter(|term| !term.is_empty()).collect()
    }
}

impl LogLine {
    pub fn now(source: LogSource, severity: Severity, message: &str) -> Self {
        let (origin, cluster, node, job, user) = Default::default();
        let message = shorten(message, MAX_MESSAGE_CHARS);
        Self { at: Timestamp::now(), severity, source, origin, cluster, node, job, user, message }
    }
}

impl Severity {
    /// Of a line that another program wrote, by the words that programs mark their lines with.
    pub fn told_by(text: &str) -> Self {
        let start = shorten(text, 200).to_ascii_lowercase();
        let of_word = |word| match word {
            "error" | "err" | "fatal" | "panic" | "crit" | "critical" | "emerg" => Some(Self::Error),
            "warning" | "warn" => Some(Self::Warning),
            "info" | "notice" | "debug" => Some(Self::Info),
            _ => None,
        };
        start.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').find_map(of_word).unwrap_or(Self::Info)
    }
}

/// The job in `JobId=7`, as Slurm writes it, or in `job 7`.
pub fn job_named(text: &str) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    let rests = ["jobid=", "job "].into_iter().flat_map(|mark| text.split(mark).skip(1));
    rests.filter_map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()).next()
}

/// Lets lines through at a steady rate, and a burst of five minutes' worth.
pub struct Allowance {
    per_minute: f64,
    left: f64,
    at: Instant,
}

impl Allowance {
    const BURST_MINUTES: f64 = 5.0;

    pub fn new(per_minute: u32) -> Self {
        let per_minute = f64::from(per_minute);
        Self { per_minute, left: per_minute * Self::BURST_MINUTES, at: Instant::now() }
    }

    pub fn take(&mut self, lines: usize, now: Instant) -> bool {
        let earned = now.saturating_duration_since(std::mem::replace(&mut self.at, now)).as_secs_f64() / 60.0;
        self.left = (self.left + earned * self.per_minute).min(self.per_minute * Self::BURST_MINUTES);
        let fits = self.left >= lines as f64;
        if fits {
            self.left -= lines as f64;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_foreign_line_gives_its_severity_and_its_job() {
        for (text, severity, job) in [
            ("[2025-01-02T03:04:05.678] error: Nodes cn1 not responding", Severity::Error, None),
            ("[2025-01-02T03:04:05.678] sched: Allocate JobId=42_7(49) NodeList=cn1", Severity::Info, Some(42)),
            ("INFO the job ended with no error; job 9 is next", Severity::Info, Some(9)),
            ("mlx5_core: WARNING: error_count=0", Severity::Warning, None),
        ] {
            assert_eq!((Severity::told_by(text), job_named(text)), (severity, job), "{text}");
        }
    }

    #[test]
    fn an_allowance_is_a_burst_and_then_a_rate() {
        let mut allowance = Allowance::new(60);
        let start = Instant::now();
        let mut take = |lines, second| allowance.take(lines, start + Duration::from_secs(second));
        assert_eq!([take(300, 0), take(1, 0), take(11, 10), take(10, 10)], [true, false, false, true]);
        assert_eq!([take(301, 9000), take(300, 9000)], [false, true]);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn every_term_is_part_of_what_was_typed(typed in "[a-cä결 \"=0-9]{0,12}(job |JobId=)?[0-9]{0,25}") {
            _ = (Severity::told_by(&typed), job_named(&typed));
            let filter = LogFilter { q: Some(typed.clone()), ..Default::default() };
            proptest::prop_assert!(filter.terms().iter().all(|term| typed.contains(term) && !term.contains('"')));
        }
    }
}
