//! The settings by which a pool follows the queue, and its schedule of sizes.

use std::ops::RangeInclusive;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::timetable::{Hours, Timetable, parse_zone};
use crate::model::{Invalid, shorten};

const MAX_SCHEDULE_BYTES: usize = 2000;
const WEEK_SECONDS: u64 = 7 * 24 * 3600;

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
        let zone = parse_zone(&self.time_zone).map_err(|why| Invalid::new("time_zone", why))?;
        Ok(zone.unwrap_or_else(TimeZone::system))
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
