//! `nodehouse logs`.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::api::persistently;
use super::screen::{print, print_json, read, time};
use super::{Session, harmless};
use crate::model::log::{LogEntry, LogFilter, LogSource, Severity};
use crate::model::units;

const PERIOD: Duration = Duration::from_secs(1);
/// A line may be stored after newer ones, so following looks back this far.
const LOOK_BACK: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// Words that must all occur; quote a phrase
    words: Vec<String>,
    /// From this long ago, such as 2h, or from a time such as 2025-03-01T08:00Z
    #[arg(long, value_name = "WHEN", value_parser = past)]
    from: Option<Timestamp>,
    /// Up to this long ago, or this time
    #[arg(long, value_name = "WHEN", value_parser = past, conflicts_with = "follow")]
    to: Option<Timestamp>,
    /// Only warning and worse, or only error
    #[arg(long, value_name = "WORD")]
    severity: Option<Severity>,
    /// Only head, agent, job, file or audit
    #[arg(long, value_name = "WORD")]
    source: Option<LogSource>,
    /// Only lines of this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Only lines of this node
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only lines of this job
    #[arg(long, value_name = "ID")]
    job: Option<i64>,
    /// Only lines of this person
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// How many of the newest lines
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    /// Go on printing lines as they come
    #[arg(long, short)]
    follow: bool,
    /// Print the API's JSON; with --follow, one entry a line
    #[arg(long)]
    pub json: bool,
}

fn past(text: &str) -> Result<Timestamp, String> {
    let ago = || Timestamp::now().checked_sub(Duration::from_secs(units::parse_duration(text).ok()?)).ok();
    text.parse().ok().or_else(ago).ok_or_else(|| "write it like 2h, or like 2025-03-01T08:00Z".into())
}

impl Options {
    pub(super) async fn run(self, Session { api, .. }: &Session) -> Result<()> {
        let Self { words, from, to, severity, source, cluster, node, job, user, limit, follow, json } = self;
        let q = Some(words.iter().map(|word| format!("\"{}\"", word.replace('"', "\" \""))).collect());
        let mut filter = LogFilter { q, from, to, severity, source, cluster, node, job, user };
        let mut page = api.list(&["logs"], &filter, Some(limit)).await?;
        if json && !follow {
            return print_json(&serde_json::to_value(page)?);
        }
        let (mut printed, mut oldest) = (HashSet::new(), None);
        loop {
            let before = std::mem::take(&mut printed);
            for item in page.items.into_iter().rev() {
                let entry: LogEntry = read(item.clone())?;
                let oldest = *oldest.get_or_insert(entry.line.at);
                filter.from = filter.from.max(Some(oldest.max(entry.line.at - LOOK_BACK)));
                if !before.contains(&entry.id) {
                    print(if json { format!("{item}\n") } else { shown(&entry) })?;
                }
                printed.insert(entry.id);
            }
            if !follow {
                return Ok(());
            }
            tokio::time::sleep(PERIOD).await;
            page = persistently(async || api.list(&["logs"], &filter, None).await).await?;
        }
    }
}

fn shown(LogEntry { line, .. }: &LogEntry) -> String {
    let from = line.node.as_deref().unwrap_or(line.source.as_str());
    harmless(&format!("{} {:7} {from}: {}", time(line.at), line.severity, line.message.replace('\n', " "))) + "\n"
}
