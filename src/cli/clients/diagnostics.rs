//! `nodehouse diagnostics`.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::screen::{Row, print, read, text, time};
use super::{EVERYTHING, Session, harmless};
use crate::model::check::{Check, Finding, FindingFilter, SiteCheck, Verdict};
use crate::model::{Page, hostlist, units};
use crate::service::diagnostics::CheckRun;

const PERIOD: Duration = Duration::from_millis(300);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the checks and how each last went
    List,
    /// Run checks, wait for them, and show what calls for something; exits with 1 if one failed
    Run {
        /// [default: all]
        #[arg(value_name = "CHECK")]
        checks: Vec<String>,
        /// Only on these, as a host list
        #[arg(long, value_name = "LIST", default_value = "")]
        nodes: String,
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
    /// Show what a check last found, or with none all failures and warnings
    Show {
        check: Option<String>,
        #[arg(long, value_name = "NAME")]
        node: Option<String>,
    },
    /// Add or replace a check of the site's own, which passes where its script exits with 0
    Set {
        name: String,
        #[arg(value_name = "FILE")]
        script: PathBuf,
        /// The OS account that runs it
        #[arg(long, value_name = "NAME")]
        account: String,
        /// What to do when it fails
        #[arg(long, value_name = "TEXT")]
        remedy: String,
        /// Only on the nodes of this group or partition
        #[arg(long, value_name = "NAME", default_value = "")]
        group: String,
    },
    /// Remove a check of the site's own
    Remove { name: String },
}

impl Command {
    pub(super) async fn run(self, session @ Session { api, screen, .. }: &Session) -> Result<()> {
        let findings = async |filter: FindingFilter| api.list(&["diagnostics", "findings"], &filter, None).await;
        match self {
            Self::List => screen.table::<Check>(api.list(&["diagnostics"], EVERYTHING, None).await?),
            Self::Run { checks, nodes, cluster } => {
                let chosen: HashSet<_> = hostlist::parse(&nodes).map_err(anyhow::Error::msg)?.into_iter().collect();
                let run: CheckRun =
                    read(api.post(&["diagnostics", "runs"], &CheckRun { checks, cluster, nodes }).await?)?;
                let is_awaited = |check: &Check| check.running && run.checks.contains(&check.name);
                while read::<Page<Check>>(api.get(&["diagnostics"]).await?)?.items.iter().any(is_awaited) {
                    tokio::time::sleep(PERIOD).await;
                }
                let mut found = findings(FindingFilter { cluster: run.cluster, ..Default::default() }).await?;
                found.items.retain(|it| {
                    let node = it["node"].as_str().unwrap_or_default().to_ascii_lowercase();
                    run.checks.iter().any(|check| it["check"] == **check)
                        && (chosen.is_empty() || chosen.contains(&node))
                });
                let count =
                    |verdict: Verdict| found.items.iter().filter(|it| it["verdict"] == verdict.as_str()).count() as u64;
                let (failed, passed) = (count(Verdict::Failed), count(Verdict::Passed));
                found.items.retain(|it| screen.json || it["verdict"] != Verdict::Passed.as_str());
                show(session, found)?;
                eprintln!("{} passed.", units::count(passed, "result"));
                ensure!(failed == 0, "{} failed", units::count(failed, "result"));
                Ok(())
            }
            Self::Show { check, node } => {
                let verdict = check.is_none().then_some(Verdict::Warning);
                show(session, findings(FindingFilter { check, cluster: None, node, verdict }).await?)
            }
            Self::Set { name, script, account, remedy, group } => {
                let check = SiteCheck { name, script: crate::config::read_secret(&script)?, remedy, group, account };
                screen.say(api.post(&["diagnostics", "scripts"], &check).await?, |it: SiteCheck| {
                    format!("Set the check {}.", it.name)
                })
            }
            Self::Remove { name } => {
                api.delete(&["diagnostics", "scripts", &name]).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Removed the check {name}."))
            }
        }
    }
}

fn show(Session { screen, .. }: &Session, found: Page<Value>) -> Result<()> {
    let findings = found.items.iter().cloned().map(read::<Finding>).collect::<Result<Vec<_>>>()?;
    screen.table::<Finding>(found)?;
    let remedies =
        findings.into_iter().filter(|it| !it.remedy.is_empty() && !screen.json).map(|it| (it.check, it.remedy));
    BTreeMap::from_iter(remedies)
        .iter()
        .try_for_each(|(check, remedy)| print(harmless(&format!("\n{check}: {remedy}\n"))))
}

impl Row for Check {
    const HEADINGS: &[&str] = &["check", "result", "failed", "warnings", "passed", "last run"];
    const NONE: &str = "There are no checks.";

    fn cells(self) -> Vec<String> {
        let result = if self.running { "running".into() } else { text(self.verdict()) };
        let counts = [self.failed, self.warnings, self.passed].map(|count| count.to_string());
        [self.name, result].into_iter().chain(counts).chain([time(self.at)]).collect()
    }
}

impl Row for Finding {
    const HEADINGS: &[&str] = &["check", "where", "result", "detail"];
    const NONE: &str = "There is nothing to report.";

    fn cells(self) -> Vec<String> {
        let place = [self.node, self.cluster, "head".into()].into_iter().find(|it| !it.is_empty());
        vec![self.check, text(place), self.verdict.to_string(), self.detail]
    }
}
