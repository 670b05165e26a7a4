//! How states, times and figures are written on every page. Templates call these as methods.

use std::fmt::Display;

use askama::filters::Safe;
use jiff::Timestamp;

use crate::model::attempt::AttemptState;
use crate::model::command::Signal;
use crate::model::job::{Job, JobState};
use crate::model::launch::LaunchState;
use crate::model::node::{Health, Node, NodeRole, NodeState};
use crate::model::person::{ObstacleKind, Role, Source};
use crate::model::priority::Priority;
use crate::model::spec::{TaskKind, Unit};
use crate::model::units;
use crate::service::people::import::RowVerdict;

pub trait Word: Display {
    /// `Above normal` for `above_normal`.
    fn word(&self) -> String {
        let text = self.to_string().replace('_', " ");
        let mut letters = text.chars();
        letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
    }
}

impl Word for AttemptState {}
impl Word for JobState {}
impl Word for LaunchState {}
impl Word for Signal {}
impl Word for NodeRole {}
impl Word for NodeState {}
impl Word for ObstacleKind {}
impl Word for Priority {}
impl Word for TaskKind {}
impl Word for RowVerdict {}

impl Word for Unit {
    fn word(&self) -> String {
        match self {
            Self::Core => "Core",
            Self::Socket => "Socket",
            Self::Node => "Node",
            Self::Gpu => "GPU",
        }
        .into()
    }
}

impl Word for Role {
    fn word(&self) -> String {
        match self {
            Self::User => "User",
            Self::Operator => "Operator",
            Self::Helpdesk => "Help desk",
            Self::Admin => "Administrator",
        }
        .into()
    }
}

impl Word for Source {
    fn word(&self) -> String {
        match self {
            Self::Local => "The portal",
            Self::Directory => "The directory",
            Self::Oidc => "Single sign-on",
        }
        .into()
    }
}

impl Word for Health {
    fn word(&self) -> String {
        match self {
            Self::Ok => "Healthy",
            Self::Unreachable => "Unreachable",
            Self::Lost => "Lost",
        }
        .into()
    }
}

pub trait Tag: Word {
    /// Its class in the style sheet, and its sign.
    fn look(&self) -> (&'static str, &'static str);

    fn tag(&self) -> Safe<String> {
        let (class, sign) = self.look();
        Safe(format!(r#"<span class="tag {class}" data-sign="{sign}">{}</span>"#, self.word()))
    }
}

pub const WAITING: (&str, &str) = ("wait", "◔");
pub const RUNNING: (&str, &str) = ("run", "▶");
pub const GOOD: (&str, &str) = ("ok", "✓");
pub const WARNING: (&str, &str) = ("wait", "!");
pub const BAD: (&str, &str) = ("bad", "✕");
pub const OFF: (&str, &str) = ("off", "–");

impl Tag for JobState {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Configuring | Self::Queued => WAITING,
            Self::Running => RUNNING,
            Self::Finished => GOOD,
            Self::Failed => BAD,
            Self::Canceled => OFF,
            Self::Unknown => ("off", "?"),
        }
    }
}

impl Tag for AttemptState {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Running => RUNNING,
            Self::Finished => GOOD,
            Self::Failed | Self::Lost => BAD,
            Self::Canceled => OFF,
        }
    }
}

impl Tag for LaunchState {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Queued | Self::Stopping => WAITING,
            Self::Starting => RUNNING,
            Self::Ready => GOOD,
            Self::Ended => OFF,
            Self::Failed => BAD,
        }
    }
}

impl Tag for NodeState {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Unapproved | Self::Provisioning | Self::Draining => WAITING,
            Self::Online => GOOD,
            Self::Offline => OFF,
        }
    }
}

impl Tag for Health {
    fn look(&self) -> (&'static str, &'static str) {
        if *self == Self::Ok { GOOD } else { BAD }
    }
}

impl Tag for ObstacleKind {
    fn look(&self) -> (&'static str, &'static str) {
        if matches!(self, Self::MustChangePassword | Self::PasswordExpired | Self::NoPassword) { WAITING } else { BAD }
    }
}

impl Tag for RowVerdict {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::New => GOOD,
            Self::Exists => OFF,
            Self::Refused => BAD,
        }
    }
}

pub trait QrCode: AsRef<[u8]> {
    /// Empty for a text that is too long for one.
    fn qr_code(&self) -> Safe<String> {
        let drawn = qrcode::QrCode::new(self).map(|code| code.render::<qrcode::render::svg::Color>().build());
        Safe(drawn.ok().and_then(|file| Some(file.split_once("?>")?.1.into())).unwrap_or_default())
    }
}

impl QrCode for String {}

pub trait Moment {
    /// The browser rewrites it in the viewer's zone.
    fn time(&self) -> Safe<String>;
    /// The same with its seconds, for a line of a log.
    fn exact_time(&self) -> Safe<String>;
    /// How long ago it was.
    fn age(&self) -> String;
}

impl Moment for Timestamp {
    fn time(&self) -> Safe<String> {
        Safe(format!(r#"<time datetime="{self:.0}">{}</time>"#, self.strftime("%Y-%m-%d %H:%M UTC")))
    }

    fn exact_time(&self) -> Safe<String> {
        Safe(format!(r#"<time datetime="{self}" data-seconds>{}</time>"#, self.strftime("%Y-%m-%d %H:%M:%S UTC")))
    }

    fn age(&self) -> String {
        seconds_between(*self, Timestamp::now()).duration()
    }
}

pub fn seconds_between(start: Timestamp, end: Timestamp) -> u64 {
    end.duration_since(start).as_secs().max(0).unsigned_abs()
}

pub trait Figure: Copy + Into<u64> {
    fn grouped(self) -> String {
        units::grouped(self)
    }

    /// `2 cores`.
    fn of(self, noun: &str) -> String {
        units::count(self, noun)
    }

    fn bytes(self) -> String {
        units::bytes(self.into())
    }

    /// Of megabytes.
    fn memory(self) -> String {
        units::memory(self.into())
    }

    /// Of seconds.
    fn duration(self) -> String {
        units::duration(self.into())
    }
}

impl Figure for u32 {}
impl Figure for u64 {}

/// What is not known is a dash.
pub trait Amount: Copy + Into<Option<f64>> {
    fn shown(self, write: impl Fn(f64) -> String) -> String {
        self.into().map_or_else(|| "–".into(), write)
    }

    fn money(self) -> String {
        self.shown(|value| {
            let hundredths = (value * 100.0).round() as u64;
            format!("{}.{:02}", (hundredths / 100).grouped(), hundredths % 100)
        })
    }

    fn amount(self) -> String {
        self.shown(
            |value| if value >= 100.0 || value == 0.0 { (value.round() as u64).grouped() } else { value.money() },
        )
    }

    fn percent(self) -> String {
        self.shown(|value| format!("{value:.1} %"))
    }

    /// Of seconds.
    fn wait(self) -> String {
        self.shown(|seconds| (seconds.round() as u64).duration())
    }
}

impl Amount for f64 {}
impl Amount for Option<f64> {}

/// Something with a page of its own.
pub trait Link {
    fn url(&self) -> String;
}

impl Link for Job {
    fn url(&self) -> String {
        format!("/clusters/{}/jobs/{}", self.cluster, self.id)
    }
}

impl Link for Node {
    fn url(&self) -> String {
        format!("/clusters/{}/nodes/{}", self.cluster, self.name)
    }
}

pub trait JobSummary {
    /// `waiting 9 min`, `42 min of 2 h` or `3 min`.
    fn elapsed(&self) -> String;
    /// What there is to say of a job that gives no reason for its state.
    fn remark(&self) -> String;
}

impl JobSummary for Job {
    fn elapsed(&self) -> String {
        match (self.state, self.run_seconds(Timestamp::now()), self.time_limit_seconds) {
            (JobState::Configuring, ..) => "not submitted".into(),
            (JobState::Queued, ..) => format!("waiting {}", self.submitted_at.age()),
            (JobState::Unknown, ..) => "not known".into(),
            (_, None, _) => "never ran".into(),
            // In a partition, which only Slurm has, the limit is for each run.
            (JobState::Running, Some(run), Some(limit))
                if self.subtasks.total() == 1 || self.facts.partition.is_empty() =>
            {
                format!("{} of {}", run.duration(), limit.duration())
            }
            (_, Some(run), _) => run.duration(),
        }
    }

    fn remark(&self) -> String {
        let usage = self.usage;
        if self.subtasks.total() > 1 {
            format!("{} of {} finished", self.subtasks.finished.grouped(), self.subtasks.total().of("run"))
        } else if self.state.has_ended() && usage.core_ms >= 60_000 && usage.cpu_ms > 0 {
            let cores = f64::from(self.cores) * usage.cpu_ms as f64 / usage.core_ms as f64;
            format!("Used {cores:.1} of {} on average", self.cores.of("core"))
        } else if self.nodes.is_empty() {
            String::new()
        } else {
            format!("On {}", self.nodes)
        }
    }
}
