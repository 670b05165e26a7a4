//! Hours of the week, written as `Mon-Fri 18:00-08:00; Sat, Sun`.

use std::ops::Range;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::shorten;

const MAX_BYTES: usize = 2000;
const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// Minutes from the start of Monday, in order and apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Timetable(Vec<Range<u32>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hours {
    Always,
    OpenUntil(Timestamp),
    ClosedUntil(Timestamp),
}

impl Timetable {
    /// By the clock on the wall in `zone`, also when that is put forward or back.
    pub fn at(&self, now: Timestamp, zone: &TimeZone) -> Hours {
        let local = zone.to_datetime(now);
        let day = local.weekday().to_monday_zero_offset() as u32;
        let minute = day * DAY + local.hour() as u32 * 60 + local.minute() as u32;
        let when = |later: u32| {
            let wall =
                local.date().at(0, 0, 0, 0).saturating_add(jiff::SignedDuration::from_mins((later - day * DAY).into()));
            // Of a time that the clock shows twice, the one that is still to come.
            let twice = zone.to_ambiguous_timestamp(wall);
            twice.compatible().and_then(|it| if it > now { Ok(it) } else { twice.later() }).unwrap_or(Timestamp::MAX)
        };
        let first = &self.0[0];
        match self.0.iter().find(|span| span.end > minute) {
            _ if *first == (0..WEEK) => Hours::Always,
            None => Hours::ClosedUntil(when(WEEK + first.start)),
            Some(span) if span.start > minute => Hours::ClosedUntil(when(span.start)),
            Some(span) if span.end == WEEK && first.start == 0 => Hours::OpenUntil(when(WEEK + first.end)),
            Some(span) => Hours::OpenUntil(when(span.end)),
        }
    }
}

/// Entries are lines, or have `;` between them. Each has days, times or both, and no entry at all means always.
impl FromStr for Timetable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_BYTES {
            return Err(format!("A timetable has at most {MAX_BYTES} bytes."));
        }
        let text = text.trim_start_matches('\u{feff}').to_lowercase().replace(['–', '—'], "-").replace(" to ", "-");
        let mut spans = Vec::new();
        for entry in text.split([';', '\n', '\r']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let (days, times) = entry.split_at(entry.find(|c: char| c.is_ascii_digit()).unwrap_or(entry.len()));
            let days = items(days.trim_end().trim_end_matches(':'), "daily", read_days)?.concat();
            for time in items(times, "0-24", read_times)? {
                spans.extend(days.iter().map(|day| day * DAY + time.start..day * DAY + time.end));
            }
        }
        // Sunday night goes on into Monday.
        let parts = |span: Range<u32>| [span.start..span.end.min(WEEK), 0..span.end.saturating_sub(WEEK)];
        let mut spans = Vec::from_iter(spans.into_iter().flat_map(parts).filter(|span| !span.is_empty()));
        spans.extend(spans.is_empty().then_some(0..WEEK));
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, former| {
            (next.start <= former.end).then(|| former.end = former.end.max(next.end)).is_some()
        });
        Ok(Self(spans))
    }
}

/// The zone that someone typed for a timetable. None if they left it empty.
pub fn parse_zone(text: &str) -> Result<Option<TimeZone>, String> {
    let name = text.trim().replace(' ', "_");
    let unknown = |_| format!("The head knows no time zone {:?}. Write it like Europe/Oslo.", shorten(&name, 60));
    (!name.is_empty()).then(|| TimeZone::get(&name)).transpose().map_err(unknown)
}

/// With commas or spaces between them.
fn items<T>(text: &str, default: &str, read: fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    let text = Vec::from_iter(text.split('-').map(str::trim)).join("-").replace(',', " ");
    if text.trim().is_empty() { default } else { &text }.split_whitespace().map(read).collect()
}

fn read_days(text: &str) -> Result<Vec<u32>, String> {
    let day = |word: &str| DAYS.iter().position(|day| word.len() >= 2 && day.starts_with(word)).map(|day| day as u32);
    let (first, last) = match text {
        "daily" => ("mon", "sun"),
        "weekdays" => ("mon", "fri"),
        "weekend" | "weekends" => ("sat", "sun"),
        _ => text.split_once('-').unwrap_or((text, text)),
    };
    let unread = || format!("{:?} is no day. Write days as Mon, Mon-Fri or daily.", shorten(text, 30));
    let (first, last) = day(first).zip(day(last)).ok_or_else(unread)?;
    Ok((0..=(last + 7 - first) % 7).map(|later| (first + later) % 7).collect())
}

/// An end that is not after the start is on the next day.
fn read_times(text: &str) -> Result<Range<u32>, String> {
    let minute = |time: &str| {
        let (hour, minute) = time.split_once([':', '.']).unwrap_or((time, "00"));
        let minute = minute.parse::<u8>().ok().filter(|it| *it < 60 && minute.len() == 2)?;
        Some(u32::from(hour.parse::<u8>().ok()?) * 60 + u32::from(minute)).filter(|minute| *minute <= DAY)
    };
    let span = text.split_once('-').and_then(|(start, end)| minute(start).filter(|it| *it < DAY).zip(minute(end)));
    let unread = || {
        let rule = "Write it as 18:00-08:00, and begin other days on a new line or after a semicolon";
        format!("{:?} is no span of the 24-hour clock. {rule}.", shorten(text, 30))
    };
    span.map(|(start, end)| start..if end > start { end } else { end + DAY }).ok_or_else(unread)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

    fn at(timetable: &str, now: &str) -> Hours {
        timetable.parse::<Timetable>().unwrap().at(now.parse().unwrap(), &TimeZone::posix(BERLIN).unwrap())
    }

    #[test]
    fn nights_run_into_the_next_day_and_join_the_weekend() {
        let nights = "Mon-Fri 18:00-08:00; Sat, Sun 08:00-08:00";
        let [open, closed] = [Hours::OpenUntil, Hours::ClosedUntil].map(|it| move |at: &str| it(at.parse().unwrap()));
        // The 5th is a Monday.
        assert_eq!(at(nights, "2026-01-05T08:00+01"), closed("2026-01-05T18:00+01"));
        assert_eq!(at(nights, "2026-01-05T18:00+01"), open("2026-01-06T08:00+01"));
        assert_eq!(at(nights, "2026-01-09T19:00+01"), open("2026-01-12T08:00+01"));
        assert_eq!(at("Tue 9-10", "2026-01-11T19:00+01"), closed("2026-01-13T09:00+01"));
        assert_eq!([at("", "2026-01-05T08:00Z"), at("8-8", "2026-01-05T08:00Z")], [Hours::Always; 2]);
        // The clocks go forward on the 29th of March, and back on the 25th of October.
        assert_eq!(at(nights, "2026-03-27T19:00+01"), open("2026-03-30T08:00+02"));
        assert_eq!(at("Sun 0-2:30", "2026-10-25T02:10+01"), open("2026-10-25T02:30+01"));
    }

    #[test]
    fn a_timetable_is_read_however_it_is_typed_or_else_its_fault_is_named() {
        let clean = "Mon-Fri 18:00-08:00; Sat,Sun".parse::<Timetable>();
        for typed in
            ["\u{feff}weekdays: 18 – 8\r\n\r\nWEEKENDS\r\n", "Monday to Friday 18.00 to 8.00;Sa Su 0-12, 12-24;"]
        {
            assert_eq!(typed.parse(), clean, "{typed}");
        }
        assert_eq!("Fri-Mon".parse::<Timetable>(), "Mon; Fri-Sun".parse());
        for (wrong, cause) in [
            ("Mon-Fro", "no day"),
            ("T", "no day"),
            ("6pm-8am", "24-hour"),
            ("18-25", "24-hour"),
            ("Mon 1-2, Tue 3-4", "semicolon"),
        ] {
            assert!(wrong.parse::<Timetable>().unwrap_err().contains(cause), "{wrong}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn whatever_is_read_changes_next_within_eight_days(
            text in "((Mon|Fri-Tue|Sun|é)? ?([12]?[0-9](:30)?-[12]?[0-9])?[;,]){0,4}", second in 0..2_000_000_000i64,
        ) {
            let now = Timestamp::from_second(second).unwrap();
            let hours = text.parse::<Timetable>().map(|it| it.at(now, &TimeZone::posix(BERLIN).unwrap()));
            if let Ok(Hours::OpenUntil(then) | Hours::ClosedUntil(then)) = hours {
                prop_assert!((1..8 * 86400).contains(&(then.as_second() - second)));
            }
        }
    }
}
