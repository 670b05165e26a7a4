//! Reports: what was used in a period, and what there was to use.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::job::Job;
use super::{Invalid, shorten, words};

pub const HOUR_MS: i64 = 3_600_000;
const DEFAULT_DAYS: i64 = 30;
/// A job that left less than this unused is not worth a mention.
const LEAST_WASTE_CORE_MS: u64 = 60_000;

words! {
    /// What a report has a row for.
    Grouping {
        User = "user",
        Project = "project",
        /// A node group, or in Slurm a partition.
        Group = "group",
        Cluster = "cluster",
        Hour = "hour",
        Day = "day",
        Month = "month",
    }
}

impl Grouping {
    pub fn is_time(self) -> bool {
        matches!(self, Self::Hour | Self::Day | Self::Month)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ReportFilter {
    /// A day (2026-03-01) or month (2026-03) in the head's zone, or an RFC 3339 time. Defaults to 30 days before `to`.
    pub from: Option<String>,
    /// Likewise. A day or month is included. Defaults to today.
    pub to: Option<String>,
    pub cluster: Option<String>,
    /// Whoever is no operator gets only their own.
    pub user: Option<String>,
    pub project: Option<String>,
}

/// Whole hours: from the start of one to the start of a later one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Period {
    #[schema(value_type = String, format = DateTime)]
    pub from: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub to: Timestamp,
}

pub fn hour_of(time: Timestamp) -> i64 {
    time.as_millisecond() - time.as_millisecond().rem_euclid(HOUR_MS)
}

impl Period {
    pub fn read(filter: &ReportFilter, zone: &TimeZone, now: Timestamp) -> Result<Self, Invalid> {
        let today = zone.to_datetime(now).date().to_string();
        let edges = |field: &str, text: &str| {
            edges(text.trim(), zone).ok_or_else(|| {
                let forms = "2026-03-01, 2026-03 or 2026-03-01T09:00:00Z";
                Invalid::new(field, format!("\"{}\" is not a day, month or time such as {forms}.", shorten(text, 40)))
            })
        };
        let to = edges("to", filter.to.as_deref().unwrap_or(&today))?.1;
        let from = match &filter.from {
            Some(text) => edges("from", text)?.0,
            None => to.to_zoned_datetime(zone.clone()).saturating_sub(DEFAULT_DAYS.days()).timestamp(),
        };
        if from >= to {
            return Err(Invalid::new("to", "The period must end after it begins."));
        }
        // Both edges move the same way, so that periods which follow each other share no hour.
        let whole = |time| Timestamp::from_millisecond(hour_of(time)).unwrap_or(time);
        let (from, to) = (whole(from), whole(to));
        match from < to {
            true => Ok(Self { from, to }),
            false => Err(Invalid::new("to", "Reports count in whole hours. Let the period end in a later one.")),
        }
    }
}

/// When what the text names begins and ends.
fn edges(text: &str, zone: &TimeZone) -> Option<(Timestamp, Timestamp)> {
    if let Ok(time) = text.parse() {
        return Some((time, time));
    }
    let (first, length) = match text.split('-').count() {
        2 => (Date::strptime("%Y-%m-%d", format!("{text}-01")).ok()?, 1.month()),
        _ => (Date::strptime("%Y-%m-%d", text).ok()?, 1.day()),
    };
    let start = |day: Date| zone.to_timestamp(day.into()).ok();
    Some((start(first)?, start(first.checked_add(length).ok()?)?))
}

/// Of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub core_ms: u64,
    pub cpu_ms: u64,
    pub gpu_ms: u64,
    /// In millionths.
    pub cost: u64,
    pub started: u64,
    pub wait_ms: u64,
    pub finished: u64,
    pub failed: u64,
    pub canceled: u64,
    pub longest_wait_ms: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, more: Self) {
        self.core_ms += more.core_ms;
        self.cpu_ms += more.cpu_ms;
        self.gpu_ms += more.gpu_ms;
        self.cost += more.cost;
        self.started += more.started;
        self.wait_ms += more.wait_ms;
        self.finished += more.finished;
        self.failed += more.failed;
        self.canceled += more.canceled;
        self.longest_wait_ms = self.longest_wait_ms.max(more.longest_wait_ms);
    }
}

impl Totals {
    pub fn ended(&self) -> u64 {
        self.finished + self.failed + self.canceled
    }

    pub fn mean_wait_seconds(&self) -> Option<f64> {
        ratio(self.wait_ms, self.started * 1000)
    }
}

/// Of nodes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capacity {
    pub core_seconds: u64,
    pub up_core_seconds: u64,
    pub held_core_seconds: u64,
    pub up_gpu_seconds: u64,
    pub held_gpu_seconds: u64,
}

impl std::ops::AddAssign for Capacity {
    fn add_assign(&mut self, more: Self) {
        self.core_seconds += more.core_seconds;
        self.up_core_seconds += more.up_core_seconds;
        self.held_core_seconds += more.held_core_seconds;
        self.up_gpu_seconds += more.up_gpu_seconds;
        self.held_gpu_seconds += more.held_gpu_seconds;
    }
}

fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// To a hundredth.
fn percent(part: u64, whole: u64) -> Option<f64> {
    ratio(part, whole).map(|share| (share * 10_000.0).round() / 100.0)
}

/// To a millionth, which is under 4 ms.
fn hours(milliseconds: u64) -> f64 {
    (milliseconds as f64 / 3.6).round() / 1e6
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ReportRow {
    /// Empty for work of no project or group. A day is written 2026-03-01, a month 2026-03, an hour as RFC 3339.
    pub name: String,
    /// Cores held, times how long.
    pub core_hours: f64,
    pub gpu_hours: f64,
    /// In the currency of the node groups' rates.
    pub cost: f64,
    /// How much of the cores' time was spent computing. Null if nothing measured it.
    pub cpu_percent: Option<f64>,
    pub started_jobs: u64,
    pub finished_jobs: u64,
    pub failed_jobs: u64,
    pub canceled_jobs: u64,
    /// From submission to the first start, of the jobs that started in the period.
    pub mean_wait_seconds: Option<f64>,
    pub longest_wait_seconds: Option<f64>,
    /// Cores held, of those that could take work. Null for a row that stands for some people's jobs and not for nodes.
    pub utilisation_percent: Option<f64>,
    pub gpu_utilisation_percent: Option<f64>,
    /// Cores that could take work, of those of all approved compute nodes.
    pub availability_percent: Option<f64>,
}

impl ReportRow {
    pub fn new(name: String, used: &Totals, had: &Capacity) -> Self {
        Self {
            name,
            core_hours: hours(used.core_ms),
            gpu_hours: hours(used.gpu_ms),
            cost: used.cost as f64 / 1e6,
            cpu_percent: percent(used.cpu_ms, used.core_ms).filter(|_| used.cpu_ms > 0),
            started_jobs: used.started,
            finished_jobs: used.finished,
            failed_jobs: used.failed,
            canceled_jobs: used.canceled,
            mean_wait_seconds: used.mean_wait_seconds(),
            longest_wait_seconds: (used.started > 0).then_some(used.longest_wait_ms as f64 / 1000.0),
            utilisation_percent: percent(had.held_core_seconds, had.up_core_seconds),
            gpu_utilisation_percent: percent(had.held_gpu_seconds, had.up_gpu_seconds),
            availability_percent: percent(had.up_core_seconds, had.core_seconds),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Report {
    #[serde(flatten)]
    pub period: Period,
    /// The head's, in which days and months begin.
    pub zone: String,
    /// Work on a node of several groups is in the row of each, and in this once.
    pub total: ReportRow,
    /// Times in order, and all else by core-hours.
    pub items: Vec<ReportRow>,
    /// Pass this as `cursor` for the next page; null on the last.
    pub next: Option<String>,
}

/// A job that left most of its cores' time unused.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WastefulJob {
    pub cluster: String,
    pub id: i64,
    pub name: String,
    pub owner: String,
    pub project: String,
    #[schema(value_type = String, format = DateTime)]
    pub ended_at: Timestamp,
    /// That its largest run asked for.
    pub cores: u32,
    pub core_hours: f64,
    pub idle_core_hours: f64,
    pub cpu_percent: f64,
    pub gpu_hours: f64,
    pub cost: f64,
    pub peak_memory_mb: u64,
    pub held_memory_mb: u64,
}

impl WastefulJob {
    /// None unless it has ended, was measured, and is one.
    pub fn of(job: &Job) -> Option<Self> {
        let usage = &job.usage;
        let idle_ms = usage.core_ms.saturating_sub(usage.cpu_ms);
        let is_measured = usage.cpu_ms > 0 || usage.peak_memory_mb > 0;
        let ended_at =
            job.ended_at.filter(|_| is_measured && idle_ms >= LEAST_WASTE_CORE_MS && idle_ms > usage.cpu_ms)?;
        Some(Self {
            cluster: job.cluster.clone(),
            id: job.id,
            name: job.name.clone(),
            owner: job.owner.clone(),
            project: job.project.clone(),
            ended_at,
            cores: job.cores,
            core_hours: hours(usage.core_ms),
            idle_core_hours: hours(idle_ms),
            cpu_percent: percent(usage.cpu_ms, usage.core_ms)?,
            gpu_hours: hours(usage.gpu_ms),
            cost: usage.cost as f64 / 1e6,
            peak_memory_mb: usage.peak_memory_mb,
            held_memory_mb: usage.held_memory_mb,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn read(from: Option<&str>, to: Option<&str>) -> Result<String, Invalid> {
        let filter = ReportFilter { from: from.map(Into::into), to: to.map(Into::into), ..Default::default() };
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        Period::read(&filter, &zone, "2026-04-10T12:00:00Z".parse().unwrap()).map(|it| format!("{} {}", it.from, it.to))
    }

    #[test]
    fn days_and_months_are_the_heads_and_include_the_last() {
        assert_eq!(read(Some("2026-03"), Some("2026-03")).unwrap(), "2026-02-28T23:00:00Z 2026-03-31T22:00:00Z");
        assert_eq!(read(Some(" 2026-4-1"), Some("2026-04-01")).unwrap(), "2026-03-31T22:00:00Z 2026-04-01T22:00:00Z");
        assert_eq!(read(None, None).unwrap(), "2026-03-11T23:00:00Z 2026-04-10T22:00:00Z");
        let times = read(Some("2026-04-01T09:30:00+09:00"), Some("2026-04-01T05:00:00Z"));
        assert_eq!(times.unwrap(), "2026-04-01T00:00:00Z 2026-04-01T05:00:00Z");
    }

    #[test]
    fn what_is_no_period_is_refused_by_its_field() {
        assert_eq!(read(Some("03/04/2026"), None).unwrap_err().field, "from");
        assert_eq!(read(Some("2026-04-01T09:30"), None).unwrap_err().field, "from");
        assert_eq!(read(Some("2026-04-02"), Some("2026-04-01")).unwrap_err().field, "to");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_date_panics(from in "-?(9999|[0-9]{1,5})(-[0-3]?[0-9]){0,2}", to in "-?(9999|[0-9]{1,5})(-[0-3]?[0-9]){0,2}") {
            _ = (read(Some(&from), Some(&to)), read(None, Some(&to)));
        }
    }
}
