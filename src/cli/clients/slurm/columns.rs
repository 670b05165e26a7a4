//! The formats of `squeue` and `sinfo`: `-o '%.8i %j'` and `-O JobID:.8,Name`.

use anyhow::{Context, Result};

use super::given::Given;
use super::harmless;

/// Entries such as `i/jobarrayid=JOBID`: the letter for `-o` if there is one, the name for `-O`, and the heading.
#[derive(Clone, Copy)]
pub struct Fields(pub &'static str);

/// The width that `#` gives, unless a value is longer.
const LEAST_FITTED_WIDTH: usize = 9;
const MAX_WIDTH: usize = 4096;

#[derive(Default)]
struct Column {
    name: &'static str,
    heading: &'static str,
    /// 0 is as wide as each value, and None as the widest.
    width: Option<usize>,
    is_right: bool,
    suffix: String,
}

#[derive(Default)]
pub struct Layout {
    prefix: String,
    columns: Vec<Column>,
}

impl Fields {
    fn entries(self) -> impl Iterator<Item = (&'static str, &'static str, &'static str)> {
        self.0.split_whitespace().filter_map(|entry| {
            let (names, heading) = entry.split_once('=')?;
            let (letter, name) = names.split_once('/').unwrap_or(("", names));
            Some((letter, name, heading))
        })
    }

    fn column(self, asked: &str) -> Result<Column> {
        let found = self.entries().find(|(letter, name, _)| *letter == asked || name.eq_ignore_ascii_case(asked));
        let (_, name, heading) = found.filter(|_| !asked.is_empty()).with_context(|| {
            let all = self.entries().map(|(letter, name, _)| {
                format!("{name} %{letter}").replace(" %", if letter.is_empty() { "" } else { " %" })
            });
            format!("Invalid format specification: {asked}. The fields here are {}", Vec::from_iter(all).join(", "))
        })?;
        Ok(Column { name, heading, ..Column::default() })
    }

    /// `variables` are those for `-o` and `-O`.
    pub fn layout(self, given: &Given, variables: [&str; 2], usual: &str) -> Result<Layout> {
        let [short, long] = variables.map(|name| super::variable(name).filter(|_| !given.has("long|summarize|start")));
        match (given.get("format"), given.get("Format")) {
            (Some(format), _) => self.short(format),
            (_, Some(format)) => self.long(format),
            _ => long.map_or_else(|| self.short(short.as_deref().unwrap_or(usual)), |format| self.long(&format)),
        }
    }

    fn short(self, format: &str) -> Result<Layout> {
        if format == "%all" {
            let letters = self.entries().filter(|it| !it.0.is_empty()).map(|(letter, ..)| format!("%{letter}"));
            return self.short(&Vec::from_iter(letters).join("|"));
        }
        let mut parts = format.split('%');
        let mut layout = Layout { prefix: parts.next().unwrap_or_default().into(), columns: Vec::new() };
        for part in parts {
            let (is_right, width, rest) = sized(part.trim_start_matches('-'));
            let (letter, suffix) = rest.split_at(rest.chars().next().map_or(0, char::len_utf8));
            layout.columns.push(Column { width, is_right, suffix: suffix.into(), ..self.column(letter)? });
        }
        Ok(layout)
    }

    fn long(self, format: &str) -> Result<Layout> {
        let column = |entry: &str| {
            let (name, size) = entry.split_once(':').unwrap_or((entry, "20"));
            let (is_right, width, suffix) = sized(size);
            Ok(Column { width, is_right, suffix: suffix.into(), ..self.column(name.trim())? })
        };
        let columns = format.split(',').filter(|entry| !entry.is_empty()).map(column).collect::<Result<_>>()?;
        Ok(Layout { prefix: String::new(), columns })
    }

    /// By letters such as `P,-t`.
    pub fn sort<T>(self, rows: &mut [T], order: &str, value: impl Fn(&T, &str) -> String) -> Result<()> {
        for key in order.rsplit(',').map(|key| key.trim_start_matches(['#', '+'])) {
            let (name, is_falling) = (self.column(key.trim_start_matches('-'))?.name, key.starts_with('-'));
            let turn = |rows: &mut [T]| {
                if is_falling {
                    rows.reverse()
                }
            };
            turn(rows);
            rows.sort_by_cached_key(|row| natural(&value(row, name)));
            turn(rows);
        }
        Ok(())
    }
}

fn sized(text: &str) -> (bool, Option<usize>, &str) {
    let rest = text.strip_prefix('.').unwrap_or(text);
    let after = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    let width = rest[..rest.len() - after.len()].parse().unwrap_or(0).min(MAX_WIDTH);
    let (width, after) = after.strip_prefix('#').map_or((Some(width), after), |after| (None, after));
    (rest.len() < text.len(), width, after)
}

/// Orders numbers by their values, and lengths of time by their number of parts first.
fn natural(text: &str) -> (usize, Vec<(usize, Vec<u8>)>) {
    let parts = text.as_bytes().chunk_by(|one, next| one.is_ascii_digit() && next.is_ascii_digit());
    let rank = if text.contains(':') { text.matches([':', '-']).count() } else { 0 };
    (rank, parts.map(|part| (part.len(), part.to_vec())).collect())
}

impl Layout {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.columns.iter().map(|column| column.name)
    }

    pub fn show<T>(&self, rows: &[T], has_heading: bool, value: impl Fn(&T, &str) -> String) -> String {
        let heading = has_heading.then(|| Vec::from_iter(self.columns.iter().map(|it| it.heading.to_owned())));
        let rows = rows.iter().map(|row| Vec::from_iter(self.names().map(|name| harmless(&value(row, name)))));
        let lines = Vec::from_iter(heading.into_iter().chain(rows));
        let fitted = |index: usize| lines.iter().map(|line| line[index].len()).fold(LEAST_FITTED_WIDTH, usize::max);
        let widths = Vec::from_iter(
            self.columns
                .iter()
                .zip(0..)
                .map(|(it, index)| it.width.unwrap_or_else(|| fitted(index).min(u16::MAX.into()))),
        );
        let mut text = String::new();
        for line in &lines {
            text += &self.prefix;
            for ((column, &width), cell) in self.columns.iter().zip(&widths).zip(line) {
                text += &match (width, column.is_right) {
                    (0, _) => cell.clone(),
                    // A length of time that was cut would read as another.
                    (_, true) if column.name.starts_with("time") && cell != column.heading => format!("{cell:>width$}"),
                    (_, true) => format!("{cell:>width$.width$}"),
                    (_, false) => format!("{cell:width$.width$}"),
                };
                text += &column.suffix;
            }
            text.push('\n');
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const FIELDS: Fields = Fields("j/name=NAME cluster=CLUSTER");

    #[test]
    fn numbers_and_times_sort_by_their_values() {
        let mut rows = ["1:00:00", "10", "59:00", "9_10", "9_2"];
        FIELDS.sort(&mut rows, "-j", |row, _| row.to_string()).unwrap();
        assert_eq!(rows, ["1:00:00", "59:00", "10", "9_10", "9_2"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_format_gives_a_line_for_each_row_or_a_refusal(format in "(%|\\.|[0-9]{1,20}|#|j|name|:|,|é|-){0,6}") {
            for layout in [FIELDS.short(&format), FIELDS.long(&format)].into_iter().flatten() {
                prop_assert_eq!(layout.show(&["날개", ""], true, |row, _| row.to_string()).lines().count(), 3);
            }
        }
    }
}
