//! Showing answers: as tables for people, or as the API's JSON for programs.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::model::{Page, shorten};

const MAX_CELL_CHARS: usize = 160;

/// Something that a table can list.
pub trait Row: DeserializeOwned {
    const HEADINGS: &[&str];
    /// Said in place of an empty table.
    const NONE: &str;

    fn cells(self) -> Vec<String>;
}

pub struct Screen {
    pub json: bool,
}

impl Screen {
    pub fn table<T: Row>(&self, page: Page<Value>) -> Result<()> {
        if self.json {
            return print_json(&page);
        }
        if page.items.is_empty() {
            return print(format!("{}\n", T::NONE));
        }
        let mut rows = vec![T::HEADINGS.iter().map(|heading| heading.to_uppercase()).collect()];
        for item in page.items {
            let one_line = |cell: String| shorten(&cell.replace(char::is_control, " "), MAX_CELL_CHARS);
            rows.push(read::<T>(item)?.cells().into_iter().map(one_line).collect());
        }
        print(aligned(&rows))?;
        if page.next.is_some() {
            eprintln!("These are the first {}; --limit shows more.", rows.len() - 1);
        }
        Ok(())
    }

    /// A table of what the portal did not give as a page.
    pub fn rows<T: Row + Serialize>(&self, rows: &[T]) -> Result<()> {
        self.table::<T>(Page { items: rows.iter().map(|row| json!(row)).collect(), next: None })
    }

    /// One thing, as labels and values. Empty values are left out.
    pub fn details<T: DeserializeOwned>(
        &self,
        answer: Value,
        fields: fn(T) -> Vec<(&'static str, String)>,
    ) -> Result<()> {
        self.say(answer, |it| {
            let lines = |(label, value): (&str, String)| {
                let labels = std::iter::once(label).chain(std::iter::repeat(""));
                labels.zip(value.lines()).map(|(label, line)| vec![label.into(), line.into()]).collect::<Vec<_>>()
            };
            aligned(&fields(it).into_iter().flat_map(lines).collect::<Vec<_>>())
        })
    }

    /// One answer, put into words.
    pub fn say<T: DeserializeOwned>(&self, answer: Value, words: impl FnOnce(T) -> String) -> Result<()> {
        if self.json { print_json(&answer) } else { print(harmless(words(read(answer)?).trim_end()) + "\n") }
    }

    /// Does one thing to each of several. A refusal of one does not spare the others. With `--json`, one name
    /// gives its object, and several give a list.
    pub async fn each<N: Display, T: DeserializeOwned>(
        &self,
        names: &[N],
        act: impl AsyncFn(&N) -> Result<Value>,
        words: impl Fn(T) -> String,
    ) -> Result<()> {
        if let [name] = names {
            return self.say(act(name).await?, words);
        }
        let (mut items, mut refused) = (Vec::new(), 0);
        for name in names {
            match act(name).await {
                Ok(answer) if self.json => items.push(answer),
                Ok(answer) => self.say(answer, &words)?,
                Err(error) => {
                    eprintln!("nodehouse: {name}: {}", harmless(&format!("{error:#}")));
                    refused += 1;
                }
            }
        }
        if self.json {
            print_json(&Page { items, next: None })?;
        }
        anyhow::ensure!(refused == 0, "that failed for {refused} of {}", names.len());
        Ok(())
    }
}

pub fn read<T: DeserializeOwned>(answer: Value) -> Result<T> {
    serde_json::from_value(answer).context("cannot read the portal's answer; is it newer than this program?")
}

pub fn print_json(answer: &impl Serialize) -> Result<()> {
    print(serde_json::to_string_pretty(answer)? + "\n")
}

/// Exits quietly, as other tools do, when a reader such as `head` has had enough.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(128 + libc::SIGPIPE),
        outcome => outcome.context("cannot write the output"),
    }
}

pub fn warn(warning: &str) {
    eprintln!("nodehouse: warning: {}", harmless(warning));
}

/// Without the control characters by which someone's text could command the reader's terminal.
pub fn harmless(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
}

fn aligned(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line = |row: &Vec<String>| {
        let padded = row.iter().zip(&widths).map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.width()));
        format!("{}\n", padded.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

/// In this machine's zone.
pub fn time(at: impl Into<Option<Timestamp>>) -> String {
    text(at.into().map(|at| at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S")))
}

/// Empty for none.
pub fn text(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn joined(items: &[impl ToString]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    #[test]
    fn columns_line_up_whatever_the_script() {
        let rows = [["결과", "a"], ["abc", "b"], ["", ""]].map(|row| row.map(String::from).to_vec());
        assert_eq!(super::aligned(&rows), "결과  a\nabc   b\n\n");
    }
}
