//! Diagnostics: asking for checks, running them, and reading what they found.

pub(super) mod disks;
mod draining;
mod of_head;
mod of_nodes;
mod scripts;
mod timers;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(super) use self::draining::{AUTOMATIC, hear_agents};
pub(super) use self::timers::{check_health_on_timer, check_on_timer};
use super::permit::the_head;
use super::{Action, Caller, Cluster, Error, Result, Service, Topic, locked};
use crate::config::head::HeadConfig;
use crate::model::check::{Builtin, Check, Finding, FindingFilter, SiteCheck, Verdict};
use crate::model::cluster::ClusterKind;
use crate::model::node::{Node, NodeState};
use crate::model::{Invalid, Page, Paging, hostlist, shorten};

/// Runs of one check that go on or wait.
const MAX_RUNS: usize = 4;
const MAX_DETAIL_CHARS: usize = 1000;

pub(super) struct Diagnostics {
    pub data_dir: PathBuf,
    /// Each with the setting that names it.
    certificates: Vec<(&'static str, PathBuf)>,
    /// By check. Each run holds a clone until it ends, and the lock while it works.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// Held while nodes are drained, so that the cap holds.
    draining: tokio::sync::Mutex<()>,
}

impl Diagnostics {
    pub fn new(config: &HeadConfig) -> Self {
        let files = [
            ("web.tls_cert_file", config.web.tls_cert_file.clone()),
            ("directory.ca_file", config.directory.as_ref().and_then(|it| it.ca_file.clone())),
            ("oidc.ca_file", config.oidc.as_ref().and_then(|it| it.ca_file.clone())),
            ("mail.ca_file", config.mail.as_ref().and_then(|it| it.ca_file.clone())),
        ];
        let certificates = files.into_iter().filter_map(|(setting, file)| Some((setting, file?))).collect();
        Self {
            data_dir: config.data_dir.clone(),
            certificates,
            turns: Default::default(),
            draining: Default::default(),
        }
    }

    /// With how many other runs of the check go on or wait.
    fn turn(&self, check: &str) -> (Arc<tokio::sync::Mutex<()>>, usize) {
        let mut turns = locked(&self.turns);
        turns.retain(|_, turn| Arc::strong_count(turn) > 1);
        let turn = turns.entry(check.into()).or_default().clone();
        let others = Arc::strong_count(&turn) - 2;
        (turn, others)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckRun {
    /// Defaults to all.
    pub checks: Vec<String>,
    /// Defaults to all.
    pub cluster: Option<String>,
    /// A host list. With one, the checks of the head and of whole clusters are left out.
    pub nodes: String,
}

/// Where a run looks, and for whom.
#[derive(Default)]
struct Scope {
    cluster: Option<String>,
    /// In lower case. Empty for all.
    nodes: HashSet<String>,
    caller: Option<Caller>,
}

/// The nodes of one cluster whose agents can be asked.
struct Field<'a> {
    cluster: &'a Cluster,
    /// In the order of their names, for checks that compare nodes or pair each with the next.
    all: Vec<&'a Node>,
    /// Those of them that the run is about.
    chosen: Vec<&'a Node>,
}

/// A verdict, and a sentence about it.
type Outcome = (Verdict, String);

fn finding(node: &str, (verdict, detail): Outcome) -> Finding {
    let (check, cluster, drained, remedy) = Default::default();
    let detail = shorten(&detail, MAX_DETAIL_CHARS);
    Finding { check, cluster, node: node.into(), verdict, detail, drained, remedy, at: Timestamp::now() }
}

impl Service {
    /// With what each has found where the filter says.
    pub async fn checks(&self, caller: &Caller, filter: &FindingFilter) -> Result<Vec<Check>> {
        caller.permit(Action::ViewAlerts)?;
        let place = FindingFilter { check: None, verdict: None, ..self.with_cluster_named(filter)? };
        let mut tallies = self.store.finding_tallies(&place).await?;
        let complete = |Check { name, purpose, remedy, .. }| {
            let (tally, running) = (tallies.remove(&name).unwrap_or_default(), self.diagnostics.turn(&name).1 > 0);
            Check { name, purpose, remedy, running, ..tally }
        };
        Ok(self.known_checks().await?.into_iter().map(complete).collect())
    }

    /// The worst first.
    pub async fn findings(&self, caller: &Caller, filter: &FindingFilter, paging: &Paging) -> Result<Page<Finding>> {
        caller.permit(Action::ViewAlerts)?;
        let remedies = self.remedies().await?;
        let findings = self.store.findings(&self.with_cluster_named(filter)?, paging).await?;
        Ok(findings.map(|it| {
            let remedy = remedies.get(&it.check).filter(|_| it.verdict <= Verdict::Warning).cloned();
            Finding { remedy: remedy.unwrap_or_default(), ..it }
        }))
    }

    /// Answers at once, with the names of the checks. Each is `running` until its findings are stored.
    pub async fn run_checks(self: &Arc<Self>, caller: &Caller, run: CheckRun) -> Result<Vec<String>> {
        let permit = caller.permit(Action::RunChecks)?;
        let known = self.runnable_checks().await?;
        if let Some(stray) = run.checks.iter().find(|name| !known.contains(name)) {
            let (stray, known) = (shorten(stray, 70), known.join(", "));
            return Err(Invalid::new("checks", format!("No check {stray:?} can be run. These can: {known}.")).into());
        }
        let checks: Vec<_> = known.into_iter().filter(|it| run.checks.is_empty() || run.checks.contains(it)).collect();
        let nodes = hostlist::parse(&run.nodes).map_err(|why| Invalid::new("nodes", why))?;
        let cluster = self.cluster_name(run.cluster.as_deref())?.map(String::from);
        let scope = Scope { cluster, nodes: nodes.into_iter().collect(), caller: Some(caller.clone()) };
        self.refuse_unknown_nodes(&scope).await?;
        if let Some(busy) = checks.iter().find(|check| self.diagnostics.turn(check).1 >= MAX_RUNS) {
            return Err(Error::Conflict(format!("{MAX_RUNS} runs of {busy} are under way. Wait for them.")));
        }
        let place = [scope.cluster.as_deref().unwrap_or("all clusters"), &shorten(&run.nodes, 200)].join(" ");
        let record = permit.audit(format!("Ran {} on {}", checks.join(", "), place.trim()));
        self.audit(record).await?;
        self.start_checks(&checks, scope);
        Ok(checks)
    }

    async fn refuse_unknown_nodes(&self, scope: &Scope) -> Result<()> {
        let mut unknown = scope.nodes.clone();
        for cluster in self.clusters_in(scope).filter(|_| !scope.nodes.is_empty()) {
            for node in self.store.all_nodes(&cluster.name).await? {
                unknown.remove(&node.name.to_ascii_lowercase());
            }
        }
        let names = shorten(&hostlist::fold(unknown.iter().map(String::as_str)), 200);
        if unknown.is_empty() {
            Ok(())
        } else {
            Err(Invalid::new("nodes", format!("There is no node {names}.")).into())
        }
    }

    fn clusters_in(&self, scope: &Scope) -> impl Iterator<Item = &Cluster> {
        self.clusters.iter().filter(|cluster| scope.cluster.as_ref().is_none_or(|name| *name == cluster.name))
    }

    fn with_cluster_named(&self, filter: &FindingFilter) -> Result<FindingFilter> {
        Ok(FindingFilter { cluster: self.cluster_name(filter.cluster.as_deref())?.map(String::from), ..filter.clone() })
    }

    fn has_use_for(&self, check: Builtin) -> bool {
        match check {
            Builtin::Directory => self.directory.is_some(),
            Builtin::Scheduler => self.clusters.iter().any(|cluster| cluster.kind == ClusterKind::Slurm),
            _ => true,
        }
    }

    async fn known_checks(&self) -> anyhow::Result<Vec<Check>> {
        let check = |name: &str, purpose: &str, remedy: &str| Check {
            name: name.into(),
            purpose: purpose.into(),
            remedy: remedy.into(),
            ..Default::default()
        };
        let builtin = Builtin::ALL
            .iter()
            .filter(|it| self.has_use_for(**it))
            .map(|it| check(it.as_str(), it.purpose(), it.remedy()));
        let of_site = self.listed::<SiteCheck>(scripts::SITE_CHECKS).await?;
        Ok(builtin
            .chain(of_site.iter().map(|it| check(&it.name, "The site's script exits with 0.", &it.remedy)))
            .collect())
    }

    async fn runnable_checks(&self) -> anyhow::Result<Vec<String>> {
        Ok(self
            .known_checks()
            .await?
            .into_iter()
            .map(|it| it.name)
            .filter(|it| it != Builtin::Fitness.as_str())
            .collect())
    }

    pub(super) async fn remedies(&self) -> anyhow::Result<HashMap<String, String>> {
        Ok(self.known_checks().await?.into_iter().map(|check| (check.name, check.remedy)).collect())
    }

    pub(super) async fn forget_finding(&self, check: &str, cluster: &str, node: &str) -> anyhow::Result<()> {
        let [check, cluster, node] = [check, cluster, node].map(|name| Some(name.to_owned()));
        self.store.remove_findings(&FindingFilter { check, cluster, node, verdict: None }).await
    }

    fn start_checks(self: &Arc<Self>, checks: &[String], scope: Scope) {
        let scope = Arc::new(scope);
        for check in checks {
            let (turn, _) = self.diagnostics.turn(check);
            let (service, scope, check) = (self.clone(), scope.clone(), check.clone());
            tokio::spawn(async move { service.take_turn(&check, &scope, turn.lock_owned().await).await });
        }
        self.store.announce(Topic::Alerts);
    }

    async fn take_turn(&self, check: &str, scope: &Scope, turn: tokio::sync::OwnedMutexGuard<()>) {
        if let Err(error) = self.run_check(check, scope).await {
            tracing::warn!("the check {check} could not be run: {error:#}");
        }
        drop(turn);
        self.store.announce(Topic::Alerts);
    }

    async fn run_check(&self, check: &str, scope: &Scope) -> anyhow::Result<()> {
        let (builtin, is_whole) = (check.parse::<Builtin>().ok(), scope.nodes.is_empty());
        if let Some(builtin) = builtin.filter(|_| is_whole)
            && let Some(outcome) = self.check_head(builtin).await
        {
            self.store.replace_findings(check, "", &[finding("", outcome)], |_| false).await?;
        }
        for cluster in self.clusters_in(scope) {
            let mut nodes = self.store.all_nodes(&cluster.name).await?;
            nodes.retain(|node| node.state != NodeState::Unapproved);
            nodes.sort_by(|one, other| one.name.cmp(&other.name));
            let is_chosen = |node: &&Node| is_whole || scope.nodes.contains(&node.name.to_ascii_lowercase());
            let named: Vec<_> = nodes.iter().filter(is_chosen).collect();
            let all: Vec<_> = nodes
                .iter()
                .filter(|it| self.hub.is_connected(it.key) && (it.operation.is_none() || it.state.is_serving()))
                .collect();
            let field = Field { cluster, chosen: all.iter().copied().filter(is_chosen).collect(), all };
            let (asked, mut findings) = match builtin {
                Some(Builtin::Directory) => continue,
                Some(Builtin::TestJob) if !is_whole => continue,
                Some(Builtin::TestJob) => (&named, vec![finding("", self.run_test_job(cluster, scope).await?)]),
                Some(Builtin::Scheduler) => (&named, of_head::scheduler(cluster, &named, is_whole)),
                Some(Builtin::Certificates) => (&named, of_head::agent_certificates(&named)),
                Some(Builtin::SharedFolders) => (&field.chosen, self.check_shared_folders(&field, scope).await),
                Some(Builtin::Health) => (&field.chosen, self.check_health_of(&field).await?),
                Some(builtin) => (&field.chosen, self.check_nodes(builtin, &field).await?),
                None => (&field.chosen, self.run_site_check(check, &field).await?),
            };
            if findings.is_empty() && is_whole && builtin != Some(Builtin::Scheduler) {
                findings
                    .push(finding("", (Verdict::Skipped, "It applies to no node whose agent is connected.".into())));
            }
            // A node that could not be asked keeps what was last found, or its incident would end in a false all-clear.
            let mut kept: HashSet<_> = nodes.iter().map(|node| &*node.name).collect();
            asked.iter().for_each(|node| _ = kept.remove(&*node.name));
            // Nor does a warning that a node did not answer take the place of its failure.
            let mut failed = self.store.failed_findings().await?;
            failed.retain(|it| it.check == check && it.cluster == cluster.name);
            for earlier in &failed {
                if let Some(at) = findings.iter().position(|it| it.node == earlier.node && is_unanswered(it)) {
                    findings.remove(at);
                    kept.insert(&earlier.node);
                }
            }
            let keeps = |node: &str| kept.contains(node) || node.is_empty() && !is_whole;
            self.store.replace_findings(check, &cluster.name, &findings, keeps).await?;
        }
        Ok(())
    }

    /// Whom the test job and the writing of a file are done as.
    async fn check_user(&self, scope: &Scope) -> Result<(Caller, String), Outcome> {
        let caller = match (self.current_settings().check_user, &scope.caller) {
            (Some(name), _) => {
                let unusable = |why: String| (Verdict::Warning, format!("The setting check_user names {name}. {why}"));
                let person = self.store.person(&name).await.ok().flatten();
                let person = person.ok_or_else(|| unusable("The portal knows no such person.".into()))?;
                Caller { person: self.refreshed(person).await.map_err(|why| unusable(why.to_string()))?, ..the_head() }
            }
            (None, caller) => caller.clone().unwrap_or_else(the_head),
        };
        let lack = format!("{} has no OS account. Name someone who has in the setting check_user.", caller.person.name);
        let account = caller.person.account.clone().ok_or((Verdict::Skipped, lack))?;
        Ok((caller, account))
    }
}

/// How the detail of a check begins that got no answer from its node.
const UNANSWERED: &str = "No answer";

fn is_unanswered(finding: &Finding) -> bool {
    finding.verdict == Verdict::Warning && finding.detail.starts_with(UNANSWERED)
}
