//! A table as a spreadsheet saves it: a row of headings somewhere near the top, and a thing a row.

use encoding_rs::Encoding;

use crate::model::{Invalid, shorten};

pub const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the headings may be.
const MAX_TITLE_ROWS: usize = 20;

/// What one kind of file holds.
pub struct Layout<C: 'static> {
    /// The spellings of each, in lower case and with only their letters. The first column must be there.
    pub headings: &'static [(C, &'static str)],
    /// Said if it is not.
    pub advice: &'static str,
    /// What the rows are, in the plural.
    pub things: &'static str,
    pub max_rows: usize,
}

pub struct Sheet<C> {
    pub records: Vec<Record<C>>,
    /// The headings that mean nothing here.
    pub ignored: Vec<String>,
}

pub struct Record<C> {
    pub line: u64,
    /// Why its cells cannot be trusted to be under their headings.
    pub fault: Option<&'static str>,
    cells: Vec<(C, String)>,
}

impl<C: PartialEq> Record<C> {
    pub fn cell(&self, column: C) -> &str {
        self.cells.iter().find(|(it, _)| *it == column).map_or("", |(_, cell)| cell)
    }

    pub fn list(&self, column: C) -> Vec<String> {
        self.cell(column).split([',', ';', '|']).map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect()
    }
}

/// Unicode is known by its byte order mark, or else taken to be UTF-8. Any other `encoding` must be named.
pub fn decode(bytes: &[u8], encoding: Option<&str>) -> Result<String, Invalid> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Invalid::new("file", "This is a workbook. Save its sheet as CSV, and choose that file."));
    }
    let label = encoding.unwrap_or("utf-8");
    let unknown = || Invalid::new("encoding", format!("{:?} is not a known encoding.", shorten(label, 40)));
    let (text, used, is_damaged) = Encoding::for_label(label.as_bytes()).ok_or_else(unknown)?.decode(bytes);
    if is_damaged || text.contains('\0') {
        let message = format!(
            "The file is not in {}. Choose the encoding that it was saved in, or save it as UTF-8.",
            used.name()
        );
        return Err(Invalid::new("encoding", message));
    }
    // The readers count only line feeds.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

impl<C: Copy + PartialEq> Layout<C> {
    pub fn read(&self, text: &str) -> Result<Sheet<C>, Invalid> {
        let known = |cells: &[String]| Vec::from_iter(cells.iter().filter_map(|it| self.column(it)));
        let tables = SEPARATORS.into_iter().rev().flat_map(|separator| {
            let top = rows(text, separator).take(MAX_TITLE_ROWS).enumerate();
            let headed = top.filter(|(_, (_, cells))| known(cells).contains(&self.headings[0].0));
            headed.map(move |(at, (_, headings))| (separator, at, headings))
        });
        // A title may be a word that could head a column.
        let best = tables.max_by_key(|(_, at, headings)| (known(headings).len(), std::cmp::Reverse(*at)));
        let (separator, at, headings) = best.ok_or_else(|| {
            let place = format!(" The headings must be in the first {MAX_TITLE_ROWS} rows.");
            let is_long = text.lines().nth(MAX_TITLE_ROWS).is_some();
            Invalid::new("file", format!("{}{}", self.advice, if is_long { place.as_str() } else { "" }))
        })?;
        let columns: Vec<_> = headings.iter().map(|it| self.column(it)).collect();
        for (second, kind) in columns.iter().enumerate().filter(|(_, kind)| kind.is_some()) {
            if let Some(first) = columns[..second].iter().position(|other| other == kind) {
                let (first, second) = (&headings[first], &headings[second]);
                let message = format!("The columns {first:?} and {second:?} mean the same. Remove or rename one.");
                return Err(Invalid::new("file", message));
            }
        }
        let record = |(line, cells): (u64, Vec<String>)| Record {
            line,
            fault: (cells.len() > columns.len()).then_some(
                "It has more cells than there are headings. Put quotes around a cell that holds the separator.",
            ),
            cells: columns.iter().zip(cells).filter_map(|(column, cell)| Some(((*column)?, cell))).collect(),
        };
        let below = rows(text, separator).skip(at + 1).filter(|(_, cells)| *cells != headings);
        let records: Vec<_> = below.take(self.max_rows + 1).map(record).collect();
        if !(1..=self.max_rows).contains(&records.len()) {
            let Self { max_rows, things, .. } = self;
            return Err(Invalid::new(
                "file",
                format!("The file must list from 1 to {max_rows} {things} below its headings."),
            ));
        }
        let ignored = headings.iter().filter(|it| !it.is_empty() && self.column(it).is_none());
        Ok(Sheet { records, ignored: ignored.map(|it| shorten(it, 60)).collect() })
    }

    fn column(&self, heading: &str) -> Option<C> {
        let letters = heading.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let found = self.headings.iter().find(|(_, spellings)| spellings.split(' ').any(|it| it == letters));
        found.map(|(column, _)| *column)
    }
}

/// The rows that hold anything, each with its line, and without the empty cells at its end.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
    let reader =
        csv::ReaderBuilder::new().has_headers(false).flexible(true).delimiter(separator).from_reader(text.as_bytes());
    reader.into_records().flatten().filter_map(|record| {
        let mut cells: Vec<_> =
            record.iter().map(|cell| cell.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        // A record's position is before the empty lines above it.
        let start = record.position()?;
        let skipped = text.as_bytes()[start.byte() as usize..].iter().take_while(|byte| **byte == b'\n').count();
        Some((start.line() + skipped as u64, cells))
    })
}
