//! `nodehouse node import`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use reqwest::Method;

use crate::cli::clients::input::read_bytes;
use crate::cli::clients::screen::{Row, joined, read};
use crate::cli::clients::{Session, harmless};
use crate::service::nodes::{ExpectedNode, FirstStep, NodeImport, NodeImportOptions, NodeImportRow};
use crate::service::people::import::RowVerdict;

#[derive(clap::Args)]
pub struct Options {
    /// HPC Pack's node XML, or CSV with the columns name and perhaps MAC address, template, groups and location
    file: PathBuf,
    /// Import them. Without this, only the verdict on each row is shown
    #[arg(long)]
    apply: bool,
    /// For the rows that name no template, or one that the portal lacks
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
    /// For a file that is not in Unicode, such as windows-1252 or euc-kr
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
}

pub(super) async fn run(Options { file, apply, template, encoding }: Options, session: &Session) -> Result<()> {
    let Session { api, screen, .. } = session;
    let bytes = read_bytes(&file)?;
    let request = api.request(Method::POST, &session.in_cluster(&["node-imports"]));
    let import: NodeImport =
        read(api.json(request.query(&NodeImportOptions { encoding, template, apply }).body(bytes)).await?)?;
    if !import.ignored.is_empty() {
        eprintln!("Left out: {}.", harmless(&import.ignored.join(", ")));
    }
    screen.rows(&import.rows)?;
    let (refused, rows) = (import.count(RowVerdict::Refused), import.rows.len());
    ensure!(refused == 0, "{refused} of {rows} rows are refused, and nothing was imported; mend or remove them");
    match import.applied {
        true => eprintln!("Imported. The new nodes need no approval when they join; see `nodehouse node invite`."),
        false => eprintln!("Nothing was changed. With --apply, they are imported."),
    }
    Ok(())
}

impl Row for NodeImportRow {
    const HEADINGS: &[&str] = &["line", "name", "mac addresses", "template", "groups", "location", "verdict", "remark"];
    const NONE: &str = "The file lists no node.";

    fn cells(self) -> Vec<String> {
        [vec![self.line.to_string()], self.node.cells(), vec![self.verdict.to_string(), self.message]].concat()
    }
}

impl Row for ExpectedNode {
    const HEADINGS: &[&str] = &["name", "mac addresses", "template", "groups", "location"];
    const NONE: &str = "No imported node is still to join.";

    fn cells(self) -> Vec<String> {
        vec![self.name, joined(&self.mac_addresses), self.template, joined(&self.groups), self.location]
    }
}

impl Row for FirstStep {
    const HEADINGS: &[&str] = &["done", "step", "advice"];
    const NONE: &str = "Nothing is left to do: a job has finished.";

    fn cells(self) -> Vec<String> {
        if self.done {
            vec!["yes".into(), self.title, String::new()]
        } else {
            vec!["no".into(), self.title, self.advice]
        }
    }
}
