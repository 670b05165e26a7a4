//! The checks that run a script on each node: the site's own, and that of the shared folders.

use std::time::Duration;

use super::of_nodes::each;
use super::{Field, Outcome, Scope, finding};
use crate::link::script::Script;
use crate::link::secret;
use crate::model::check::{Builtin, Finding, FindingFilter, SiteCheck, Verdict};
use crate::model::node::Node;
use crate::model::{Invalid, check_name};
use crate::service::nodes::script::ScriptRun;
use crate::service::{Action, Caller, Result, Service};

pub const SITE_CHECKS: &str = "checks/scripts";
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MAX_SCRIPT_BYTES: usize = 32 << 10;
const MAX_REMEDY_CHARS: usize = 500;
const LAST_LINES: usize = 5;

/// Run with `STEP` as `mark` on one node, as `visit` on each, and as `tidy` on the first again.
const SHARED_FOLDER: &str = r#"#!/bin/sh
case $FOLDER in "~" | "~/"*) FOLDER=$HOME${FOLDER#"~"} ;; esac
mark=$FOLDER/.nodehouse-check-$TOKEN
case $STEP in
    mark) mkdir "$mark" ;;
    tidy) rm -r "$mark" ;;
    visit)
        [ -d "$FOLDER" ] || { echo "$FOLDER is not there."; exit 1; }
        [ -d "$mark" ] || { echo "$FOLDER is not the folder that $FIRST sees."; exit 1; }
        echo written >"$mark/$NODE"
        ;;
esac
"#;

/// A script that could not be started proves nothing about its node.
pub fn outcome_of(run: Result<ScriptRun>) -> Outcome {
    let run = match run {
        Ok(run) => run,
        Err(refusal) => {
            return (Verdict::Warning, format!("{}. The script could not be run: {refusal}", super::UNANSWERED));
        }
    };
    let lines: Vec<_> = run.output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let said = lines[lines.len().saturating_sub(LAST_LINES)..].join(" ");
    match run.end.is_success() {
        true => (Verdict::Passed, said),
        false => (Verdict::Failed, format!("{said} ({})", run.end).trim().into()),
    }
}

impl Service {
    pub async fn site_checks(&self, caller: &Caller) -> Result<Vec<SiteCheck>> {
        caller.permit(Action::ChangeChecks)?;
        Ok(self.listed(SITE_CHECKS).await?)
    }

    /// Adds it, or replaces the one of its name.
    pub async fn set_site_check(&self, caller: &Caller, mut check: SiteCheck) -> Result<SiteCheck> {
        let permit = caller.permit(Action::ChangeChecks)?;
        check.script = check.script.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        check_name("name", &check.name)?;
        check_name("account", &check.account)?;
        let faults = [
            ("name", check.name.parse::<Builtin>().is_ok(), "A built-in check has this name."),
            (
                "script",
                check.script.trim().is_empty() || check.script.len() > MAX_SCRIPT_BYTES,
                "A script has from 1 byte to 32 KiB.",
            ),
            (
                "remedy",
                !(1..=MAX_REMEDY_CHARS).contains(&check.remedy.trim().chars().count()),
                "Say in up to 500 characters what to do when it fails.",
            ),
        ];
        if let Some((field, _, message)) = faults.into_iter().find(|(_, is_so, _)| *is_so) {
            return Err(Invalid::new(field, message).into());
        }
        if !check.group.is_empty() {
            check_name("group", &check.group)?;
        }
        self.change_listed(SITE_CHECKS, |list| {
            list.items.retain(|it: &SiteCheck| it.name != check.name);
            list.next_id("checks of the site")?;
            list.items.push(check.clone());
            list.items.sort_by(|one, other| one.name.cmp(&other.name));
            let record = permit.audit(format!(
                "Set the check {}, run as {}: {} bytes",
                check.name,
                check.account,
                check.script.len()
            ));
            Ok((check, record))
        })
        .await
    }

    pub async fn remove_site_check(&self, caller: &Caller, name: &str) -> Result<()> {
        let permit = caller.permit(Action::ChangeChecks)?;
        let removing = self.change_listed(SITE_CHECKS, |list| {
            list.remove(|it: &SiteCheck| it.name == name, &format!("check {name:?} of the site"))?;
            Ok(((), permit.audit(format!("Removed the check {name}"))))
        });
        removing.await?;
        // A run that is under way would bring its findings back.
        let _turn = self.diagnostics.turn(name).0.lock_owned().await;
        Ok(self.store.remove_findings(&FindingFilter { check: Some(name.into()), ..Default::default() }).await?)
    }

    pub(super) async fn run_site_check(&self, name: &str, field: &Field<'_>) -> anyhow::Result<Vec<Finding>> {
        let checks = self.listed::<SiteCheck>(SITE_CHECKS).await?;
        let Some(check) = checks.iter().find(|check| check.name == name) else { return Ok(Vec::new()) };
        let is_for =
            |node: &Node| check.group.is_empty() || node.groups.iter().any(|it| it.eq_ignore_ascii_case(&check.group));
        let nodes: Vec<_> = field.chosen.iter().copied().filter(|node| is_for(node)).collect();
        let script = Script::new(check.script.clone(), TIME_LIMIT);
        let runs: Vec<_> = nodes.iter().map(|node| self.run_script(node, &check.account, &script)).collect();
        Ok(nodes
            .iter()
            .zip(each(runs.into_iter()).await)
            .map(|(node, run)| finding(&node.name, outcome_of(run)))
            .collect())
    }

    pub(super) async fn check_shared_folders(&self, field: &Field<'_>, scope: &Scope) -> Vec<Finding> {
        let account = match self.check_user(scope).await {
            Ok((_, account)) => account,
            Err(outcome) => return vec![finding("", outcome)],
        };
        let folders = self.current_settings().shared_folders;
        // The folders that count are those that people see where they sign in.
        let first =
            field.all.iter().find(|it| it.roles.contains(&crate::model::node::NodeRole::Login)).or(field.all.first());
        let Some(first) = first.filter(|_| !folders.is_empty()) else { return Vec::new() };
        let passed = (Verdict::Passed, format!("{account} wrote in {}.", folders.join(", ")));
        let mut outcomes = vec![passed; field.chosen.len()];
        for folder in &folders {
            let trial = Trial {
                service: self,
                account: &account,
                folder,
                first,
                token: secret::fingerprint(secret::generate()),
            };
            if let (verdict @ (Verdict::Failed | Verdict::Warning), why) = trial.step("mark", first).await {
                return vec![finding(&first.name, (verdict, format!("{account} cannot write in {folder}: {why}")))];
            }
            let visits: Vec<_> = field.chosen.iter().map(|node| trial.step("visit", node)).collect();
            for (worst, outcome) in outcomes.iter_mut().zip(each(visits.into_iter()).await) {
                if outcome.0 < worst.0 {
                    *worst = outcome;
                }
            }
            trial.step("tidy", first).await;
        }
        field.chosen.iter().zip(outcomes).map(|(node, outcome)| finding(&node.name, outcome)).collect()
    }
}

struct Trial<'a> {
    service: &'a Service,
    account: &'a str,
    folder: &'a str,
    first: &'a Node,
    token: String,
}

impl Trial<'_> {
    async fn step(&self, step: &str, node: &Node) -> Outcome {
        let mut script = Script::new(SHARED_FOLDER, TIME_LIMIT);
        let given = [
            ("STEP", step),
            ("FOLDER", self.folder),
            ("TOKEN", &self.token[..12]),
            ("FIRST", &self.first.name),
            ("NODE", &node.name),
        ];
        script.env.extend(given.map(|(name, value)| (name.into(), value.into())));
        outcome_of(self.service.run_script(node, self.account, &script).await)
    }
}
