//! HPC Pack's tables and lists, which scripts read by their columns and labels.

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::arguments::Arguments;
use crate::cli::clients::screen::{harmless, print};
use crate::formats::hpc_pack::{Properties, values};

const LABEL_WIDTH: usize = 32;

/// Labels and their values.
pub type Record = Vec<(&'static str, String)>;

pub fn is_table(given: &Arguments, usually: bool) -> Result<bool> {
    Ok(given.parsed("format", |text| values::choice(&[(true, "table"), (false, "list")], text))?.unwrap_or(usually))
}

/// Only the first cell is never cut, since it names the row.
pub fn table(columns: &[(&str, usize)], records: &[Record]) -> Result<()> {
    let line = |cell: &dyn Fn(&str, usize) -> String| {
        let cells = columns.iter().enumerate().map(|(place, &(label, width))| {
            let (whole, mut used) = (cell(label, width).replace(char::is_control, " "), 0);
            let text = String::from_iter(whole.chars().take_while(|c| {
                used += c.width().unwrap_or(0);
                place == 0 || used <= width
            }));
            format!("{text}{} ", " ".repeat(width.saturating_sub(text.width())))
        });
        format!("{}\n", String::from_iter(cells).trim_end())
    };
    let value =
        |record: &Record, label: &str| record.iter().find(|(it, _)| *it == label).map(|(_, value)| value.clone());
    let rows = records.iter().map(|record| line(&|label, _| value(record, label).unwrap_or_default()));
    print(line(&|label, _| label.into()) + &line(&|_, width| "-".repeat(width)) + &String::from_iter(rows))
}

pub fn list<L: AsRef<str>>(records: &[Vec<(L, String)>]) -> Result<()> {
    let line = |(label, value): &(L, String)| format!("{:LABEL_WIDTH$}: {}\n", label.as_ref(), value.trim_end());
    let texts = records.iter().map(|record| String::from_iter(record.iter().map(line)));
    print(harmless(&Vec::from_iter(texts).join("\n").replace("\r\n", "\n")))
}

pub fn show(given: &Arguments, columns: &[(&str, usize)], records: &[Record]) -> Result<()> {
    if is_table(given, true)? { table(columns, records) } else { list(records) }
}

pub fn moment(of: &Properties, name: &str) -> Option<Timestamp> {
    values::date(of.text(name), TimeZone::UTC).ok()
}

/// In this machine's zone.
pub fn time(of: &Properties, name: &str) -> String {
    values::write_date(moment(of, name), TimeZone::system())
}

/// `dd:hh:mm:ss`.
pub fn span(seconds: i64) -> String {
    format!("{:02}:{:02}:{:02}:{:02}", seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)
}

pub fn times(of: &Properties) -> Record {
    let elapsed = |start| moment(of, "EndTime").unwrap_or_else(Timestamp::now).duration_since(start).as_secs().max(0);
    vec![
        ("Submit Time", time(of, "SubmitTime")),
        ("Start Time", time(of, "StartTime")),
        ("End Time", time(of, "EndTime")),
        ("Elapsed Time", span(moment(of, "StartTime").map_or(0, elapsed))),
    ]
}

/// `1-4 cores`, with `*` for a bound that is calculated. Empty for a job that the caller may not read.
pub fn resource_request(of: &Properties) -> String {
    let Some(unit) = of.get("UnitType") else { return String::new() };
    let [least, most] = ["Min", "Max"].map(|end| match of.text(&format!("AutoCalculate{end}")) {
        "True" => "*",
        _ => of.text(&format!("{end}{unit}s")),
    });
    format!("{least}-{most} {}s", unit.to_lowercase())
}
