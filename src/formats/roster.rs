//! A list of people, as a spreadsheet saves it.

use super::sheet::{self, Layout, Record};
use crate::model::Invalid;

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

const LAYOUT: Layout<Column> = Layout {
    headings: &[
        (Column::Login, "login loginname username user userid uid samaccountname"),
        (Column::FullName, "name fullname displayname"),
        (Column::FirstName, "firstname givenname forename first"),
        (Column::LastName, "lastname surname familyname last"),
        (Column::Mail, "mail email emailaddress mailaddress"),
        (Column::Groups, "group groups"),
        (Column::Roles, "role roles"),
        (Column::Account, "osaccount"),
    ],
    advice: "No column is headed login or username. The others may be name, first name, last name, mail, groups and roles.",
    things: "people",
    max_rows: 2000,
};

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

pub fn read(bytes: &[u8], encoding: Option<&str>) -> Result<Roster, Invalid> {
    let sheet = LAYOUT.read(&sheet::decode(bytes, encoding)?)?;
    Ok(Roster { rows: sheet.records.iter().map(row).collect(), ignored: sheet.ignored })
}

fn row(record: &Record<Column>) -> Row {
    let (cell, list) = (|column| record.cell(column), |column| record.list(column));
    let full_name = match (cell(Column::FullName), cell(Column::FirstName), cell(Column::LastName)) {
        ("", first, last) => format!("{first} {last}"),
        // Beside a first name alone, "name" is the last one.
        (name, first, "") if !name.contains(first) => format!("{first} {name}"),
        (name, "", last) if !name.contains(last) => format!("{name} {last}"),
        (name, ..) => name.into(),
    };
    Row {
        line: record.line,
        login: cell(Column::Login).to_lowercase(),
        full_name: full_name.trim().into(),
        mail: cell(Column::Mail).into(),
        groups: list(Column::Groups),
        roles: list(Column::Roles),
        account: cell(Column::Account).into(),
        fault: record.fault,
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
        fn a_written_name_is_read_back(name in "[a-zé한,;|\"*(]{1,12}", separator in prop::sample::select(&sheet::SEPARATORS[..])) {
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
