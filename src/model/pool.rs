//! Elastic pools: their machines, their operations, and the settings by which they follow the queue.

use std::fmt;
use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::log::Severity;
use super::timetable::{Hours, Timetable};
use super::{Invalid, hostlist, shorten, words};

pub const MAX_POOL_SIZE: u32 = 1000;
const MAX_SCHEDULE_BYTES: usize = 2000;
const WEEK_SECONDS: u64 = 7 * 24 * 3600;

words! {
    ProviderKind {
        Local = "local",
        Oci = "oci",
        Command = "command",
    }
}

words! {
    /// In the order in which a node passes through them.
    PoolNodeState {
        /// It waits for room below the pool's maximum, or for the provider's turn.
        Planned = "planned",
        Ordered = "ordered",
        /// The provider lists its machine, and its agent has not joined.
        Booting = "booting",
        Provisioning = "provisioning",
        Ready = "ready",
        Draining = "draining",
        Deleting = "deleting",
        /// It has no machine. One that still comes for it is deleted.
        GivenUp = "given_up",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolNode {
    pub name: String,
    pub state: PoolNodeState,
    /// Of that state.
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub planned_at: Timestamp,
    /// The provider's id, once it lists one.
    pub machine: Option<String>,
    /// Empty unless the provider tells it.
    pub address: String,
    /// Why it is kept although it has no work, such as that it is reserved or offline. Otherwise empty.
    pub kept_for: String,
    /// Null while it has work, is not ready, or is kept.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub idle_since: Option<Timestamp>,
}

words! {
    PoolFaultKind {
        NoCapacity = "no_capacity",
        Quota = "quota",
        /// It may pass by itself, as throttling does.
        Unavailable = "unavailable",
        Refused = "refused",
        NeverJoined = "never_joined",
        FailedSetUp = "failed_set_up",
        Vanished = "vanished",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolFault {
    pub kind: PoolFaultKind,
    pub detail: String,
}

impl PoolFaultKind {
    pub fn because(self, detail: impl fmt::Display) -> PoolFault {
        PoolFault { kind: self, detail: shorten(format!("{detail:#}").trim(), 600).replace(char::is_control, " ") }
    }

    pub fn heading(self) -> &'static str {
        match self {
            Self::NoCapacity => "The provider is out of capacity",
            Self::Quota => "A quota of the provider's is used up",
            Self::Unavailable => "The provider does not answer well",
            Self::Refused => "The provider refused",
            Self::NeverJoined => "A node never joined",
            Self::FailedSetUp => "A node failed its set-up",
            Self::Vanished => "A machine vanished",
        }
    }
}

impl fmt::Display for PoolFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}.", self.kind.heading(), self.detail.trim_end_matches('.'))
    }
}

words! {
    PoolOperationKind {
        Grow = "grow",
        Shrink = "shrink",
        Replace = "replace",
    }
}

words! {
    /// Of an operation, or of one of its steps.
    PoolOutcome {
        Running = "running",
        Succeeded = "succeeded",
        /// Some steps succeeded, and some failed.
        Partial = "partial",
        Failed = "failed",
        Canceled = "canceled",
    }
}

/// One node's coming or going.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolStep {
    pub node: String,
    pub is_arrival: bool,
    pub state: PoolOutcome,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolOperation {
    /// Counts from 1 in each pool.
    pub id: u32,
    pub kind: PoolOperationKind,
    pub state: PoolOutcome,
    pub by: String,
    pub reason: String,
    pub steps: Vec<PoolStep>,
    /// Of the first step that failed.
    pub fault: Option<PoolFault>,
    #[schema(value_type = String, format = DateTime)]
    pub began_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

impl PoolOperation {
    pub fn count(&self, state: PoolOutcome) -> usize {
        self.steps.iter().filter(|it| it.state == state).count()
    }

    /// `Replace cn01 with cn07`.
    pub fn title(&self) -> String {
        let [old, new] = [false, true]
            .map(|is_arrival| self.steps.iter().filter(move |it| it.is_arrival == is_arrival))
            .map(|steps| hostlist::fold(steps.map(|it| it.node.as_str())));
        match self.kind {
            PoolOperationKind::Grow => format!("Add {new}"),
            PoolOperationKind::Shrink => format!("Remove {old}"),
            PoolOperationKind::Replace => format!("Replace {old} with {new}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PoolLogLine {
    /// Later lines have higher ones.
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub severity: Severity,
    pub operation: Option<u32>,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSettings {
    /// Whether it grows and shrinks with the queue. Defaults to true.
    pub autoscale: bool,
    /// Kept even while idle.
    pub min: u32,
    /// Lines such as `Mon-Fri 08:00-18:00 min 2 max 8`. The first whose hours have come counts.
    pub schedule: String,
    /// Of the schedule. Defaults to the head's.
    pub time_zone: String,
    /// How long work must have waited before nodes are ordered for it. Defaults to 5.
    pub delay_seconds: u64,
    /// How long a node may have no work. Defaults to 10 minutes.
    pub idle_seconds: u64,
    /// The most that its machines may cost in a calendar month, in UTC.
    pub monthly_cap: Option<f64>,
    /// The pause after a failure. It doubles with each further one, up to 32 times this. Defaults to a minute.
    pub backoff_seconds: u64,
    /// Whether nodes are replaced that are lost, or that the head drained for a failed check.
    pub replace_unhealthy: bool,
    /// The node template that names, provisions and checks new nodes. Empty for none.
    pub template: String,
    /// From a node's order until its agent joins. Defaults to 15 minutes.
    pub join_seconds: u64,
}

impl Default for PoolSettings {
    fn default() -> Self {
        Self {
            autoscale: true,
            min: 0,
            schedule: String::new(),
            time_zone: String::new(),
            delay_seconds: 5,
            idle_seconds: 600,
            monthly_cap: None,
            backoff_seconds: 60,
            replace_unhealthy: false,
            template: String::new(),
            join_seconds: 900,
        }
    }
}

struct ScheduleLine {
    hours: Timetable,
    min: Option<u32>,
    max: Option<u32>,
}

impl PoolSettings {
    /// For a pool of at most `max` nodes.
    pub fn check(&self, max: u32) -> Result<(), Invalid> {
        let times = [
            ("delay_seconds", self.delay_seconds, 0),
            ("idle_seconds", self.idle_seconds, 1),
            ("backoff_seconds", self.backoff_seconds, 1),
            ("join_seconds", self.join_seconds, 1),
        ];
        if let Some((field, _, least)) = times.iter().find(|(_, time, least)| !(*least..=WEEK_SECONDS).contains(time)) {
            return Err(Invalid::new(*field, format!("This is from {least} s to a week.")));
        }
        if self.monthly_cap.is_some_and(|cap| !(0.0..=1e12).contains(&cap)) {
            return Err(Invalid::new("monthly_cap", "A cap is from 0 to 1,000,000,000,000."));
        }
        let scheduled = self.lines()?.into_iter().flat_map(|line| [line.min, line.max]).flatten();
        let mut sizes = scheduled.map(|size| ("schedule", size)).chain([("min", self.min)]);
        if let Some((field, size)) = sizes.find(|(_, size)| *size > max) {
            return Err(Invalid::new(field, format!("{size} is more than the pool's maximum, {max}.")));
        }
        self.zone().map(drop)
    }

    /// The sizes that a pool of at most `max` nodes may have at this time.
    pub fn bounds(&self, max: u32, now: Timestamp) -> RangeInclusive<u32> {
        let zone = self.zone().unwrap_or(TimeZone::UTC);
        let has_come = |line: &ScheduleLine| !matches!(line.hours.at(now, &zone), Hours::ClosedUntil(_));
        let line = self.lines().unwrap_or_default().into_iter().find(has_come);
        let max = line.as_ref().and_then(|it| it.max).unwrap_or(max).min(max);
        line.and_then(|it| it.min).unwrap_or(self.min).min(max)..=max
    }

    fn zone(&self) -> Result<TimeZone, Invalid> {
        let name = self.time_zone.trim().replace(' ', "_");
        let unknown = format!("The head knows no time zone {:?}. Write it like Europe/Oslo.", shorten(&name, 60));
        if name.is_empty() { Ok(TimeZone::system()) } else { TimeZone::get(&name) }
            .map_err(|_| Invalid::new("time_zone", unknown))
    }

    fn lines(&self) -> Result<Vec<ScheduleLine>, Invalid> {
        if self.schedule.len() > MAX_SCHEDULE_BYTES {
            return Err(Invalid::new("schedule", format!("A schedule has at most {MAX_SCHEDULE_BYTES} bytes.")));
        }
        let text = self.schedule.trim_start_matches('\u{feff}').to_lowercase();
        let lines = text.split([';', '\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        lines.map(|line| ScheduleLine::read(line).map_err(|why| Invalid::new("schedule", why))).collect()
    }
}

impl ScheduleLine {
    fn read(text: &str) -> Result<Self, String> {
        let unread = || format!("Write {:?} like Mon-Fri 08:00-18:00 min 2 max 8.", shorten(text, 60));
        let sizes_begin = ["min", "max"].iter().filter_map(|word| text.find(word)).min().ok_or_else(unread)?;
        let (hours, sizes) = text.split_at(sizes_begin);
        let mut line = Self { hours: hours.trim_end_matches([' ', ':', ',']).parse()?, min: None, max: None };
        let mut words = sizes.split([' ', '\t', ',', '=', ':']).filter(|word| !word.is_empty());
        while let Some(word) = words.next() {
            let size = Some(words.next().and_then(|size| size.parse().ok()).ok_or_else(unread)?);
            match word {
                "min" | "minimum" => line.min = size,
                "max" | "maximum" => line.max = size,
                _ => return Err(unread()),
            }
        }
        match line.min.zip(line.max) {
            Some((min, max)) if min > max => Err(format!("In {:?} the min is above the max.", shorten(text, 60))),
            _ => Ok(line),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: String,
    pub cluster: String,
    pub provider: ProviderKind,
    pub max: u32,
    /// How many machines it has.
    pub size: u32,
    /// How many it will have if its operations succeed.
    pub target: u32,
    /// How many of them have work, and how many more the queue could use.
    pub demand: u32,
    pub nodes: Vec<PoolNode>,
    /// Machines that the provider lists, and that the pool did not order. It leaves them alone.
    pub strangers: Vec<String>,
    /// On Slurm, the nodes that it powers, as a host list. Otherwise empty.
    pub slurm_nodes: String,
    /// Of one node.
    pub hourly_rate: Option<f64>,
    /// In this calendar month.
    pub spent: f64,
    /// Why the provider cannot be used just now, or else why nodes failed to start lately.
    pub fault: Option<PoolFault>,
    /// Why it would not grow by itself now, such as `it is at its maximum of 8 nodes`.
    pub hindrance: Option<String>,
    pub settings: PoolSettings,
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn settings(schedule: &str) -> PoolSettings {
        PoolSettings { min: 1, schedule: schedule.into(), time_zone: "UTC".into(), ..PoolSettings::default() }
    }

    #[test]
    fn the_first_line_whose_hours_have_come_gives_the_bounds() {
        let typed = "\u{feff}WEEKDAYS 8-18: Minimum=2, max 6\r\n\r\nSat, Sun max 0\r\n";
        for schedule in ["Mon-Fri 08:00-18:00 min 2 max 6; Sat,Sun max 0", typed] {
            // The 5th is a Monday.
            let bounds = |at: &str| settings(schedule).bounds(8, at.parse().unwrap());
            assert_eq!(
                ["2026-01-05T09:00Z", "2026-01-05T18:00Z", "2026-01-10T09:00Z"].map(bounds),
                [2..=6, 1..=8, 0..=0]
            );
        }
        for (wrong, cause) in [
            ("Mon-Fri", "like Mon-Fri"),
            ("Mon min two", "like Mon-Fri"),
            ("Mun min 2", "no day"),
            ("min 3 max 2", "above the max"),
            ("max 9", "maximum, 8"),
        ] {
            assert!(settings(wrong).check(8).unwrap_err().message.contains(cause), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_schedule_leaves_some_size(text in "((Mon|Fri-Tue|İ)? ?([0-9]-[0-9])? ?((min|max) [0-9] ?){0,2}[;,]){0,3}") {
            let bounds = settings(&text).bounds(4, Timestamp::UNIX_EPOCH);
            prop_assert!(!bounds.is_empty() && *bounds.end() <= 4);
        }
    }
}
