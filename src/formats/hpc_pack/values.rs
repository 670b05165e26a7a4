//! How HPC Pack spells values. An error is a sentence without its full stop.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::model::priority::Priority;
use crate::model::spec::Unit;
use crate::model::typed::parse_list;
use crate::model::{hostlist, shorten};

/// As .NET writes it.
pub const DATE_FORMAT: &str = "M/d/yyyy h:mm:ss tt";
const PRIORITIES: [&str; 5] = ["Lowest", "BelowNormal", "Normal", "AboveNormal", "Highest"];
pub const UNITS: &[(Unit, &str)] =
    &[(Unit::Core, "Core"), (Unit::Socket, "Socket"), (Unit::Node, "Node"), (Unit::Gpu, "Gpu")];

fn refusal(text: &str, what: &str) -> String {
    format!("{:?} is not {what}", shorten(text, 70))
}

pub fn text(text: &str) -> Result<String, String> {
    Ok(text.into())
}

pub fn list(text: &str) -> Result<Vec<String>, String> {
    Ok(parse_list(text))
}

/// Without the characters that XML cannot hold.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c < ' ' && !"\t\n\r".contains(c), "\u{fffd}")
}

pub fn flag(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(refusal(text, "true or false")),
    }
}

pub fn write_flag(flag: bool) -> String {
    if flag { "True" } else { "False" }.into()
}

pub fn integer(text: &str) -> Result<i32, String> {
    text.trim().parse().map_err(|_| refusal(text, "a whole number"))
}

pub fn count(text: &str) -> Result<u32, String> {
    u32::try_from(integer(text)?).map_err(|_| refusal(text, "0 or more"))
}

/// 0 and the largest integer both mean that there is none.
pub fn limit<T: From<u32>>(text: &str) -> Result<Option<T>, String> {
    Ok(Some(count(text)?).filter(|it| (1..i32::MAX.unsigned_abs()).contains(it)).map(T::from))
}

pub fn write_limit(limit: Option<impl Into<u64>>) -> String {
    limit.map_or(0, Into::into).to_string()
}

/// `[[days:]hours:]minutes` or `Infinite`, as seconds.
pub fn runtime(text: &str) -> Result<Option<u64>, String> {
    if text.eq_ignore_ascii_case("infinite") {
        return Ok(None);
    }
    let parts: Option<Vec<u32>> = text.rsplit(':').map(|part| part.trim().parse().ok()).collect();
    let parts = parts.filter(|it| it.len() <= 3).ok_or_else(|| refusal(text, "[[days:]hours:]minutes or Infinite"))?;
    let seconds: u64 = parts.into_iter().zip([60, 3600, 86400]).map(|(part, each)| u64::from(part) * each).sum();
    Ok(Some(seconds).filter(|seconds| *seconds > 0))
}

pub fn choice<T: Copy>(all: &[(T, &str)], text: &str) -> Result<T, String> {
    let names = || Vec::from_iter(all.iter().map(|(_, name)| *name)).join(", ");
    let found = all.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
    found.map(|(it, _)| *it).ok_or_else(|| refusal(text, &format!("one of {}", names())))
}

pub fn name_of<T: PartialEq>(all: &[(T, &str)], value: T) -> String {
    all.iter().find(|(it, _)| *it == value).map_or("", |(_, name)| name).into()
}

/// `MinCores`, for `Min` and a core.
pub fn bound_name(end: &str, unit: Unit) -> String {
    format!("{end}{}s", name_of(UNITS, unit))
}

/// A name, `Name+n`, `Name-n` or a number.
pub fn priority(text: &str) -> Result<Priority, String> {
    let (name, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let named = PRIORITIES.iter().position(|it| it.eq_ignore_ascii_case(name)).map(|place| 1000 * place as i64);
    let offset = if offset.is_empty() { Some(0) } else { offset.parse::<i32>().ok() };
    let number = named.zip(offset).map(|(base, offset)| base + i64::from(offset)).or(text.parse().ok());
    let wanted = || format!("{}, one of them with +n or -n, or a number from 0 to 4000", PRIORITIES.join(", "));
    number.and_then(Priority::from_number).ok_or_else(|| refusal(text, &wanted()))
}

/// From the nearest name, and at a tie the lower.
pub fn write_priority(priority: Priority) -> String {
    let nearest = (priority.number() + 499) / 1000;
    match (PRIORITIES[usize::from(nearest)], i32::from(priority.number()) - 1000 * i32::from(nearest)) {
        (name, 0) => name.into(),
        (name, offset) => format!("{name}{offset:+}"),
    }
}

/// A host list with each name written out.
pub fn write_nodes(list: &str) -> String {
    hostlist::parse(list).map_or(list.into(), |names| names.join(","))
}

fn numbers_in(text: &str) -> Vec<&str> {
    text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty()).collect()
}

/// In the spelling of any locale. With slashes the month comes first, unless it cannot.
pub fn date(text: &str, zone: TimeZone) -> Result<Timestamp, String> {
    let spelled = || {
        let (numbers, lower) = (numbers_in(text), text.to_lowercase());
        let at = |place: usize| numbers.get(place).map_or(Some(0), |digits| digits.parse::<i8>().ok());
        let (year, month, day) = match numbers[..] {
            [year, _, _, ..] if year.len() == 4 => (year, at(1)?, at(2)?),
            [_, _, year, ..] if year.len() != 4 => return None,
            [_, _, year, ..] if text.contains('/') && at(0)? <= 12 => (year, at(0)?, at(1)?),
            [_, _, year, ..] => (year, at(1)?, at(0)?),
            _ => return None,
        };
        let says = |marks: [&str; 5]| marks.iter().any(|mark| lower.contains(mark));
        let hour = match at(3)? {
            hour @ ..12 if says(["pm", "p.m", "오후", "下午", "午後"]) => hour + 12,
            12 if says(["am", "a.m", "오전", "上午", "午前"]) => 0,
            hour => hour,
        };
        let time = DateTime::new(year.parse().ok()?, month, day, hour, at(4)?, at(5)?, 0).ok()?;
        Some(time.to_zoned_datetime(zone).ok()?.timestamp())
    };
    text.parse().ok().or_else(spelled).ok_or_else(|| refusal(text, "a date and time such as 2027-01-31 18:00"))
}

/// Whether another locale would read it as another day.
pub fn is_ambiguous_date(text: &str) -> bool {
    let could_be_month = |digits: &str| digits.parse::<u32>().ok().filter(|number| *number <= 12);
    let ends = Vec::from_iter(numbers_in(text).into_iter().take(2).filter_map(could_be_month));
    text.contains('/') && matches!(ends[..], [one, other] if one != other)
}

/// Empty for none.
pub fn write_date(at: impl Into<Option<Timestamp>>, zone: TimeZone) -> String {
    let written = |at: Timestamp| at.to_zoned_datetime(zone).strftime("%-m/%-d/%Y %-I:%M:%S %p").to_string();
    at.into().map(written).unwrap_or_default()
}

/// What in a path or a command line works only on Windows. It completes "X has …".
pub fn windows_habit(text: &str, is_path: bool) -> Option<&'static str> {
    let words = || text.split(|c: char| c.is_whitespace() || "\"'=<>".contains(c));
    let has_drive = |word: &str| matches!(word.as_bytes(), [drive, b':', b'\\', ..] if drive.is_ascii_alphabetic());
    let is_share = |word: &str| word.strip_prefix(r"\\").is_some_and(|rest| rest.trim_matches('\\').contains('\\'));
    let is_program = |word: &str| [".exe", ".bat", ".cmd", ".ps1"].iter().any(|it| word.to_lowercase().ends_with(it));
    let is_variable = |name: &&str| name.len() > 2 && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let between_percents = Vec::from_iter(text.split('%').skip(1));
    if is_path && text.contains('\\') || words().any(|word| has_drive(word) || is_share(word)) {
        Some("a Windows path, which a Linux node cannot open")
    } else if between_percents.split_last().is_some_and(|(_, names)| names.iter().any(is_variable)) {
        Some("a Windows variable, %NAME%, which is not filled in on Linux")
    } else if !is_path && words().any(is_program) {
        Some("a Windows program, which a Linux node cannot run")
    } else if !is_path && text.contains(" & ") && !text.contains("wait") {
        Some("&, after which bash does not wait as Windows does; write ; instead")
    } else {
        None
    }
}
