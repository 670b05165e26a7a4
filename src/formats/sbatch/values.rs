//! Times, sizes, counts and arrays, as Slurm spells them. Each error completes "… is not".

use std::collections::BTreeSet;

use crate::model::sweep::Sweep;

/// The most that a Slurm site can allow.
const MAX_INDEX: u32 = 4_000_000;
/// Of a list's entries, and of its indexes if entries overlap.
const MAX_LISTED: usize = 10_000;

/// In seconds, rounded up to whole minutes. 0 is no limit.
pub fn time(text: &str) -> Result<u64, &'static str> {
    if ["-1", "infinite", "unlimited"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(0);
    }
    let read = || {
        let (days, clock) = match text.split_once('-') {
            Some((days, "")) => (Some(digits(days)?), "0"),
            Some((days, clock)) => (Some(digits(days)?), clock),
            None => (None, text),
        };
        let parts: Vec<u64> = clock.split(':').map(|part| digits(part).map(u64::from)).collect::<Option<_>>()?;
        let scales: &[u64] = match (days, parts.len()) {
            (None, 1 | 2) => &[60, 1],
            (_, 1..=3) => &[3600, 60, 1],
            _ => return None,
        };
        let seconds: u64 = parts.iter().zip(scales).map(|(part, scale)| part * scale).sum();
        Some((u64::from(days.unwrap_or(0)) * 86400 + seconds).next_multiple_of(60))
    };
    read().ok_or("a time: write minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS, such as 90, 1:30:00 or 2-12")
}

/// In megabytes, rounded up. 0 is all that a node has.
pub fn memory(text: &str) -> Result<u64, &'static str> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let kilobytes = match text[number.len()..].to_ascii_lowercase().as_str() {
        "k" | "kb" => Some(1),
        "" | "m" | "mb" => Some(1 << 10),
        "g" | "gb" => Some(1 << 20),
        "t" | "tb" => Some(1 << 30),
        _ => None,
    };
    let megabytes = || Some(number.parse::<u64>().ok()?.checked_mul(kilobytes?)?.div_ceil(1024));
    megabytes().ok_or("an amount of memory: write a whole number with K, M, G or T, such as 1500M")
}

pub fn count(text: &str) -> Result<u32, &'static str> {
    text.parse().ok().filter(|count| *count > 0).ok_or("a whole number above 0")
}

/// The fewest that will do.
pub fn nodes(text: &str) -> Result<u32, &'static str> {
    node_range(text).map(|(least, _)| least)
}

/// The fewest and the most. Of a list, that of its lowest entry.
pub fn node_range(text: &str) -> Result<(u32, u32), &'static str> {
    let one = |text: &str| match text.strip_suffix(['k', 'K']) {
        Some(number) => number.parse::<u32>().ok()?.checked_mul(1024),
        None => text.parse().ok(),
    };
    // Lists and steps came after 22.05.
    let range_of = |entry: &str| {
        let range = entry.split_once(':').filter(|(_, step)| count(step).is_ok()).map_or(entry, |(range, _)| range);
        let (least, most) = range.split_once('-').unwrap_or((range, range));
        one(least).zip(one(most)).filter(|(least, most)| least <= most)
    };
    // None sorts first, so one bad entry spoils the list.
    text.split(',').map(range_of).min().flatten().ok_or("a number of nodes, such as 2 or 2-4")
}

pub fn yes_or_no(text: &str) -> Result<bool, &'static str> {
    match &*text.to_ascii_lowercase() {
        "yes" => Ok(true),
        "no" => Ok(false),
        _ => Err("yes or no"),
    }
}

pub fn appends(text: &str) -> Result<bool, &'static str> {
    match text.chars().next() {
        Some('a' | 'A') => Ok(true),
        Some('t' | 'T') => Ok(false),
        _ => Err("append or truncate"),
    }
}

/// The entries of `--export`. Quotes keep a comma in its entry, and stay in the value.
pub fn exports(text: &str) -> Vec<&str> {
    let mut open = None;
    let is_between = |c: char| {
        open = if open == Some(c) { None } else { open.or(Some(c).filter(|c| matches!(c, '"' | '\''))) };
        c == ',' && open.is_none()
    };
    text.split(is_between).filter(|entry| !entry.is_empty()).collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct Array {
    /// Not empty. Each ends on its last index, and before the next begins.
    pub ranges: Vec<Sweep>,
    /// The most runs at a time.
    pub at_once: Option<u32>,
}

impl Array {
    pub fn runs(&self) -> u32 {
        self.ranges.iter().map(Sweep::steps).sum()
    }
}

pub fn array(text: &str) -> Result<Array, &'static str> {
    const FORM: &str = "an array: write indexes from 0 to 4000000, such as 1-100, 0-20:5, 1,4,7-9 or 1-100%10";
    const LENGTH: &str = "short enough: a list has at most 10,000 entries, or 10,000 indexes if entries overlap";
    let entries = text.split(',').filter(|entry| !entry.is_empty()).take(MAX_LISTED + 1);
    let mut ranges: Vec<_> = entries.map(range).collect::<Option<_>>().ok_or(FORM)?;
    ranges.sort_by_key(|range| range.start);
    if ranges.windows(2).any(|pair| pair[1].start <= pair[0].end) {
        if ranges.iter().map(|range| range.steps() as usize).sum::<usize>() > MAX_LISTED {
            return Err(LENGTH);
        }
        let indexes: BTreeSet<_> = ranges.iter().flat_map(|it| (it.start..=it.end).step_by(it.step as usize)).collect();
        let indexes = Vec::from_iter(indexes);
        let runs = indexes.chunk_by(|one, next| one + 1 == *next);
        ranges = runs.map(|run| Sweep { start: run[0], end: run[run.len() - 1], step: 1 }).collect();
    }
    let limit = text.split_once('%').and_then(|(_, rest)| rest.split(|c: char| !c.is_ascii_digit()).next());
    match ranges.len() {
        0 => Err(FORM),
        1..=MAX_LISTED => Ok(Array { ranges, at_once: limit.and_then(|limit| count(limit).ok()) }),
        _ => Err(LENGTH),
    }
}

fn range(entry: &str) -> Option<Sweep> {
    let entry = entry.split(['%', ']']).next()?.trim_start().trim_start_matches('[');
    let (start, rest) = entry.split_once('-').unwrap_or((entry, entry));
    let (end, step) = rest.split_once(':').unwrap_or((rest, "1"));
    let (start, end, step) = (digits(start)?, digits(end)?, count(step).ok()?);
    let span = end.checked_sub(start).filter(|_| end <= MAX_INDEX)?;
    Some(Sweep { start: start as i32, end: (end - span % step) as i32, step })
}

fn digits(text: &str) -> Option<u32> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
