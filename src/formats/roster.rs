//! A list of people, as a spreadsheet saves it: a row of headings somewhere near the top, and a person a row.

use encoding_rs::Encoding;

use crate::model::{Invalid, shorten};

pub const MAX_ROWS: usize = 2000;
const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the headings may be.
const MAX_TITLE_ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Login,
    FullName,
    FirstName,
    LastName,
    Mail,
    Groups,
    Roles,
    Account,
}

/// In lower case, with only their letters.
const HEADINGS: [(Column, &str); 8] = [
    (Column::Login, "login loginname username user userid uid samaccountname"),
    (Column::FullName, "name fullname displayname"),
    (Column::FirstName, "firstname givenname forename first"),
    (Column::LastName, "lastname surname familyname last"),
    (Column::Mail, "mail email emailaddress mailaddress"),
    (Column::Groups, "group groups"),
    (Column::Roles, "role roles"),
    (Column::Account, "osaccount"),
];

#[derive(Debug, Default, PartialEq)]
pub struct Roster {
    pub rows: Vec<Row>,
    /// The headings that mean nothing here.
    pub ignored: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Row {
    pub line: u64,
    pub login: String,
    pub full_name: String,
    pub mail: String,
    pub groups: Vec<String>,
    pub roles: Vec<String>,
    pub account: String,
    /// Why its cells cannot be trusted to be under their headings.
    pub fault: Option<&'static str>,
}

/// Unicode is known by its byte order mark, or else taken to be UTF-8. Any other `encoding` must be named.
pub fn read(bytes: &[u8], encoding: Option<&str>) -> Result<Roster, Invalid> {
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(Invalid::new("file", "This is a workbook. Save its sheet as CSV, and choose that file."));
    }
    let label = encoding.unwrap_or("utf-8");
    let unknown = || Invalid::new("encoding", format!("{:?} is not a known encoding.", shorten(label, 40)));
    let (text, used, is_damaged) = Encoding::for_label(label.as_bytes()).ok_or_else(unknown)?.decode(bytes);
    if is_damaged || text.contains('\0') {
        let message = format!(
            "The file is not in {}. Choose the encoding that it was saved in, or save it as CSV UTF-8.",
            used.name()
        );
        return Err(Invalid::new("encoding", message));
    }
    // The reader counts only line feeds.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let tables = SEPARATORS.into_iter().rev().filter_map(|separator| {
        let mut rows = records(&text, separator).take(MAX_TITLE_ROWS).enumerate();
        let (at, (_, headings)) =
            rows.find(|(_, (_, cells))| cells.iter().any(|it| column(it) == Some(Column::Login)))?;
        Some((separator, at, headings))
    });
    let best = tables.max_by_key(|(.., headings)| headings.iter().filter_map(|it| column(it)).count());
    let (separator, at, headings) = best.ok_or_else(|| {
        Invalid::new("file", "No column is headed login or username. The others may be name, first name, last name, mail, groups and roles.")
    })?;
    let columns: Vec<_> = headings.iter().map(|it| column(it)).collect();
    for (second, kind) in columns.iter().enumerate().filter(|(_, kind)| kind.is_some()) {
        if let Some(first) = columns[..second].iter().position(|other| other == kind) {
            let message = format!(
                "The columns {:?} and {:?} mean the same. Remove or rename one.",
                headings[first], headings[second]
            );
            return Err(Invalid::new("file", message));
        }
    }
    let people = records(&text, separator).skip(at + 1).filter(|(_, cells)| *cells != headings);
    let rows: Vec<_> = people.take(MAX_ROWS + 1).map(|(line, cells)| row(line, &cells, &columns)).collect();
    if !(1..=MAX_ROWS).contains(&rows.len()) {
        return Err(Invalid::new(
            "file",
            format!("The file must list from 1 to {MAX_ROWS} people below its headings."),
        ));
    }
    let ignored = headings.iter().filter(|it| !it.is_empty() && column(it).is_none()).map(|it| shorten(it, 60));
    Ok(Roster { rows, ignored: ignored.collect() })
}

/// The rows that hold anything, each with its line, and without the empty cells at its end.
fn records(text: &str, separator: u8) -> impl Iterator<Item = (u64, Vec<String>)> {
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

fn column(heading: &str) -> Option<Column> {
    let letters = heading.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    HEADINGS.iter().find(|(_, spellings)| spellings.split(' ').any(|it| it == letters)).map(|(column, _)| *column)
}

fn row(line: u64, cells: &[String], columns: &[Option<Column>]) -> Row {
    let cell =
        |wanted| columns.iter().zip(cells).find(|(it, _)| **it == Some(wanted)).map_or("", |(_, cell)| cell.as_str());
    let list = |wanted| {
        cell(wanted).split([',', ';', '|']).map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect()
    };
    let full_name = match (cell(Column::FullName), cell(Column::FirstName), cell(Column::LastName)) {
        ("", first, last) => format!("{first} {last}"),
        // Beside a first name alone, "name" is the last one.
        (name, first, "") if !name.contains(first) => format!("{first} {name}"),
        (name, "", last) if !name.contains(last) => format!("{name} {last}"),
        (name, ..) => name.into(),
    };
    Row {
        line,
        login: cell(Column::Login).to_lowercase(),
        full_name: full_name.trim().into(),
        mail: cell(Column::Mail).into(),
        groups: list(Column::Groups),
        roles: list(Column::Roles),
        account: cell(Column::Account).into(),
        fault: (cells.len() > columns.len())
            .then_some("It has more cells than there are headings. Put quotes around a cell that holds the separator."),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLEAN: &str = "login,name,mail,groups\nuser1,\"Thrée, Usér\",user1@example.test,a;b\nuser2,User Two,,\n";

    fn people(bytes: &[u8], encoding: Option<&str>) -> Vec<Row> {
        read(bytes, encoding).unwrap().rows.into_iter().map(|row| Row { line: 0, ..row }).collect()
    }

    #[test]
    fn a_list_is_the_same_however_it_was_saved() {
        let clean = people(CLEAN.as_bytes(), None);
        assert_eq!(
            (clean[0].full_name.as_str(), &clean[0].groups[..]),
            ("Thrée, Usér", &["a".to_owned(), "b".into()][..])
        );
        let german = "sep=;\r\nClass of 2027;;\r\n\r\n;E-Mail;User Name ;Full name;Groups;Room\r\n\
            ;user1@example.test;USER1\u{a0};Thrée,  Usér;a, b;7\r\n;;;;\r\n;;user2;User Two";
        let utf16: Vec<u8> =
            format!("\u{feff}{}", german.replace(';', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(people(format!("\u{feff}{german}").as_bytes(), None), clean);
        assert_eq!(people(CLEAN.replace('\n', "\r").as_bytes(), None), clean);
        assert_eq!(people(&utf16, None), clean);
        assert_eq!(people(&encoding_rs::WINDOWS_1252.encode(german).0, Some("windows-1252")), clean);
        let roster = read(german.replace("\r\n;;;;", "\r\n").as_bytes(), None).unwrap();
        assert_eq!((roster.rows[0].line, roster.rows[1].line, &roster.ignored[..]), (5, 7, &["Room".to_owned()][..]));
        assert_eq!(people(b"Surname,First name,UID\nTwo,User,user2", None), clean[1..]);
    }

    #[test]
    fn what_is_unclear_is_refused_with_the_cause() {
        let korean = encoding_rs::EUC_KR.encode("login,name\nuser1,사용자").0;
        assert_eq!(people(&korean, Some("euc-kr"))[0].full_name, "사용자");
        for (bytes, cause) in [
            (&korean[..], "not in UTF-8"),
            (b"user1,User One\n", "No column is headed login"),
            (b"login,uid\nuser1,1001", "mean the same"),
            (b"login,name\n", "from 1 to"),
            (b"PK\x03\x04", "workbook"),
        ] {
            assert!(read(bytes, None).unwrap_err().message.contains(cause), "{cause}");
        }
        assert!(people(b"login,name\nuser1,One, User", None)[0].fault.is_some());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_written_name_is_read_back(name in "[a-zé한,;|\"*(]{1,12}", separator in prop::sample::select(&SEPARATORS[..])) {
            let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
            for record in [["name", "login"], [&name, "user1"]] {
                writer.write_record(record).unwrap();
            }
            let rows = people(&writer.into_inner().unwrap(), None);
            prop_assert_eq!(rows, [Row { login: "user1".into(), full_name: name, ..Row::default() }]);
        }

        #[test]
        fn no_text_makes_it_panic(text in "(login|name|[,;\t\"\r\né ]){0,30}") {
            _ = read(text.as_bytes(), None);
        }
    }
}
