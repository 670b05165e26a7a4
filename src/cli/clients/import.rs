//! `nodehouse user import`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use reqwest::Method;

use super::Session;
use super::input::read_bytes;
use super::screen::{Row, joined, read, text};
use crate::service::people::adding::Added;
use crate::service::people::import::{ImportOptions, ImportPreview, ImportRow, RowVerdict};

#[derive(clap::Args)]
pub struct Options {
    /// A column is headed login; others may be name, first name, last name, mail, groups, roles and OS account
    file: PathBuf,
    /// Add them, and print their one-time passwords. Without this, only the verdict on each row is shown
    #[arg(long)]
    apply: bool,
    /// For a file that is not in Unicode, such as windows-1252 or euc-kr
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// A group that all of them join; may be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// Keep them in the portal although it has a directory
    #[arg(long)]
    local: bool,
    /// Put an SSH key pair into each home folder
    #[arg(long)]
    ssh_key: bool,
}

pub async fn run(Options { file, apply, encoding, groups, local, ssh_key }: Options, session: &Session) -> Result<()> {
    let Session { api, screen, .. } = session;
    let bytes = read_bytes(&file)?;
    let options = ImportOptions { encoding, groups: groups.join(","), local, ssh_key };
    let request = api.request(Method::POST, &["user-imports", "preview"]).query(&options).body(bytes);
    let ImportPreview { rows, ignored_columns } = read(api.json(request).await?)?;
    if !ignored_columns.is_empty() {
        eprintln!("Columns that are left out: {}.", super::harmless(&ignored_columns.join(", ")));
    }
    let refused = rows.iter().filter(|row| row.verdict == RowVerdict::Refused).count();
    if !apply || refused > 0 {
        screen.rows(&rows)?;
        ensure!(
            refused == 0,
            "{refused} of {} rows are refused, and nobody was added; mend or remove them",
            rows.len()
        );
        eprintln!("Nothing was changed. With --apply, those who are new are added.");
        return Ok(());
    }
    let new: Vec<_> = rows.into_iter().filter(|row| row.verdict == RowVerdict::New).collect();
    eprintln!("Adding {}.", crate::model::units::count(new.len() as u64, "user"));
    let line = |added: Added| format!("{}\t{}\t{}", added.person.name, text(added.password), added.warnings.join(" "));
    screen.each(&new, async |row: &ImportRow| api.post(&["users"], &row.person).await, line).await
}

impl std::fmt::Display for ImportRow {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "line {}", self.line)
    }
}

impl Row for ImportRow {
    const HEADINGS: &[&str] = &["line", "login", "name", "mail", "groups", "roles", "verdict", "why"];
    const NONE: &str = "The file lists nobody.";

    fn cells(self) -> Vec<String> {
        let (it, line) = (self.person, self.line.to_string());
        vec![
            line,
            it.name,
            it.display_name,
            it.mail,
            joined(&it.groups),
            joined(&it.roles),
            self.verdict.to_string(),
            self.message,
        ]
    }
}
