//! Times and sizes as Slurm writes them.

use anyhow::{Context, Result};
use jiff::civil::Time;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::variable;
use crate::formats::sbatch::begin;

/// `0:05`, `1:00:00` or `1-00:00:00`.
pub fn short_span(seconds: u64) -> String {
    match seconds {
        0..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        3600..86400 => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        _ => span(seconds),
    }
}

/// `00:00:05` or `1-00:00:00`.
pub fn span(seconds: u64) -> String {
    let days = if seconds < 86400 { String::new() } else { format!("{}-", seconds / 86400) };
    format!("{days}{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

pub fn moment(at: impl Into<Option<Timestamp>>, if_none: &str) -> String {
    let Some(at) = at.into().map(|at| at.to_zoned_datetime(TimeZone::system())) else { return if_none.into() };
    let own = variable("SLURM_TIME_FORMAT").filter(|format| format.contains('%'));
    let own = own.and_then(|format| jiff::fmt::strtime::format(format, &at).ok());
    own.unwrap_or_else(|| at.strftime("%Y-%m-%dT%H:%M:%S").to_string())
}

/// Of long listings.
pub fn date_line() -> String {
    Timestamp::now().to_zoned_datetime(TimeZone::system()).strftime("%a %b %e %H:%M:%S %Y\n").to_string()
}

/// As `sacct` reads its window, in which a clock time is today's.
pub fn past(text: &str) -> Result<Timestamp> {
    let (now, lower) = (Timestamp::now(), text.to_ascii_lowercase());
    let today = |clock: Time| {
        let day = now.to_zoned_datetime(TimeZone::system()).date();
        Some(day.to_datetime(clock).to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
    };
    let ago = |wait| Some(now - begin(&format!("now+{wait}"), now)?.duration_since(now));
    let found = match lower.as_str() {
        "today" | "midnight" => today(Time::midnight()),
        "noon" => today(Time::midnight()).map(|at| at + SignedDuration::from_hours(12)),
        _ if lower.starts_with("now-") => ago(&lower[4..]),
        _ if !lower.contains('-') && lower.contains(':') => lower.parse().ok().and_then(today),
        _ if lower.contains('/') || lower.bytes().all(|it| it.is_ascii_digit()) => month_first(text, now),
        _ => begin(text, now),
    };
    found.with_context(|| format!("Invalid time specification {text:?}: write it like 2027-01-31T18:00 or now-2days"))
}

/// `MM/DD[/YY][-HH:MM[:SS]]` or `MMDD[YY]`.
fn month_first(text: &str, now: Timestamp) -> Option<Timestamp> {
    let (day, clock) = text.split_once('-').unwrap_or((text, "00:00"));
    let year = now.to_zoned_datetime(TimeZone::system()).strftime("%y").to_string();
    let between = if day.contains('/') { "/" } else { "" };
    let read = |day: &str| jiff::civil::Date::strptime(["%m", "%d", "%y"].join(between), day).ok();
    let day = read(day).or_else(|| read(&[day, &year].join(between)))?;
    Some(day.to_datetime(clock.parse().ok()?).to_zoned_datetime(TimeZone::system()).ok()?.timestamp())
}

/// `1500M` or `2G`.
pub fn size(megabytes: u64) -> String {
    if megabytes > 0 && megabytes.is_multiple_of(1024) {
        format!("{}G", megabytes >> 10)
    } else {
        format!("{megabytes}M")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_is_read_in_each_of_saccts_spellings() {
        let written =
            |text| past(text).ok().map(|at| at.to_zoned_datetime(TimeZone::system()).strftime("%m-%d %R").to_string());
        for text in ["2027-01-31", "2027-01-31T00:00", "01/31/27", "1/31", "013127", "0131", "01/31/27-00:00"] {
            assert_eq!(written(text).as_deref(), Some("01-31 00:00"), "{text}");
        }
        assert_eq!(["31/01/27", "yesterday", ""].map(written), [None, None, None]);
    }
}
