//! Taking nodes out of service without being asked: for a failed health check, or because their agent says so.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::of_nodes::each;
use super::scripts::outcome_of;
use super::{Field, finding};
use crate::model::check::{Builtin, Finding, Verdict};
use crate::model::node::{NodeRole, NodeState};
use crate::model::{label, units};
use crate::service::Service;
use crate::service::nodes::{NodeAction, NodeOrder};
use crate::service::permit::the_head;

/// How the reason of a node begins that the head has drained. The cap counts these, also in Slurm's reasons.
pub const AUTOMATIC: &str = "Automatic";
const NOT_DRAINED: &str = " It was not drained";
/// For an unfit node that the cap has spared.
const RETRY: Duration = Duration::from_secs(60);

fn reason_for(check: Builtin) -> String {
    format!("{AUTOMATIC} ({check}): ")
}

pub async fn hear_agents(service: Arc<Service>) {
    loop {
        let reports = tokio::time::timeout(RETRY, service.hub.unfit.next(1000)).await.unwrap_or_default();
        if let Err(error) = service.drain_unfit(reports).await {
            tracing::error!("cannot drain a node that is unfit: {error:#}");
        }
    }
}

impl Service {
    async fn drain_unfit(&self, reports: Vec<(crate::model::NodeKey, String)>) -> Result<()> {
        let (check, mut clusters) = (Builtin::Fitness.as_str(), BTreeMap::<_, BTreeMap<_, _>>::new());
        for spared in self.store.failed_findings().await?.into_iter().filter(|it| it.check == check && !it.drained) {
            let detail = spared.detail.split(NOT_DRAINED).next().unwrap_or_default().to_owned();
            clusters
                .entry(spared.cluster.clone())
                .or_default()
                .insert(spared.node.clone(), Finding { detail, ..spared });
        }
        for (key, why) in reports {
            if let Some(node) = self.store.node_by_key(key).await?.filter(|it| it.state != NodeState::Unapproved) {
                let unfit = finding(&node.name, (Verdict::Failed, why));
                clusters.entry(node.cluster).or_default().insert(node.name, unfit);
            }
        }
        for (cluster, findings) in clusters {
            let mut findings: Vec<_> = findings.into_values().collect();
            self.drain_failed(Builtin::Fitness, &cluster, &mut findings).await?;
            self.store.replace_findings(check, &cluster, &findings, |_| true).await?;
        }
        Ok(())
    }

    pub(in crate::service) async fn forget_unfitness(&self, cluster: &str, node: &str) -> Result<()> {
        self.forget_finding(Builtin::Fitness.as_str(), cluster, node).await
    }

    pub(super) async fn check_health_of(&self, field: &Field<'_>) -> Result<Vec<Finding>> {
        let (cluster, mut templates) = (&field.cluster.name, HashMap::new());
        for node in field.chosen.iter().filter(|node| !node.template.is_empty()) {
            if !templates.contains_key(&node.template) {
                templates.insert(node.template.clone(), self.store.node_template(&node.template).await?);
            }
        }
        let checked: Vec<_> =
            field.chosen.iter().filter_map(|it| Some((*it, templates.get(&it.template)?.as_ref()?))).collect();
        let runs: Vec<_> = checked.iter().map(|(node, template)| self.check_health(node, template)).collect();
        let ran = checked.iter().zip(each(runs.into_iter()).await);
        let mut findings: Vec<_> =
            ran.filter_map(|((node, _), run)| Some(finding(&node.name, outcome_of(run.transpose()?)))).collect();

        let unfit = self.store.failed_findings().await?;
        let is_unfit = |node: &str| {
            unfit.iter().any(|it| it.check == Builtin::Fitness.as_str() && it.cluster == *cluster && it.node == node)
        };
        // Also those whose template has no check any more.
        let mut passed: std::collections::HashSet<_> = field.chosen.iter().map(|node| &node.name).collect();
        findings.iter().filter(|it| it.verdict != Verdict::Passed).for_each(|it| _ = passed.remove(&it.node));
        // Read anew: an operator may have given one a reason of their own meanwhile.
        for node in if passed.is_empty() { Vec::new() } else { self.store.all_nodes(cluster).await? } {
            let is_mended = node.reason.starts_with(&reason_for(Builtin::Health)) && passed.contains(&node.name);
            if is_mended
                && !is_unfit(&node.name)
                && let Err(error) = self.bring_online(&the_head(), cluster, &node.name).await
            {
                tracing::warn!(cluster, node = node.name, "cannot bring {} online again: {error}", node.name);
            }
        }
        self.drain_failed(Builtin::Health, cluster, &mut findings).await?;
        Ok(findings)
    }

    /// Notes in each finding that failed whether its node is out of service, or why not.
    async fn drain_failed(&self, check: Builtin, cluster: &str, findings: &mut [Finding]) -> Result<()> {
        if findings.iter().all(|it| it.verdict != Verdict::Failed) {
            return Ok(());
        }
        let _turn = self.diagnostics.draining.lock().await;
        let (nodes, percent) = (self.store.all_nodes(cluster).await?, self.current_settings().auto_drain_percent);
        let compute =
            nodes.iter().filter(|it| it.state != NodeState::Unapproved && it.roles.contains(&NodeRole::Compute));
        let cap = (compute.count() * percent as usize / 100).max(usize::from(percent > 0));
        let mut drained =
            nodes.iter().filter(|it| it.state != NodeState::Online && it.reason.starts_with(AUTOMATIC)).count();
        let online: std::collections::HashSet<_> =
            nodes.iter().filter(|it| it.state == NodeState::Online).map(|it| &it.name).collect();
        for finding in findings.iter_mut().filter(|it| it.verdict == Verdict::Failed) {
            // Slurm's own syntax ends a reason at a quote.
            let reason = label(&(reason_for(check) + &finding.detail.replace('"', "'")));
            let refusal = match () {
                () if !online.contains(&finding.node) => None,
                () if percent == 0 => Some("auto_drain_percent is 0.".into()),
                () if drained >= cap => Some(format!("the cap of {} is reached.", units::count(cap as u64, "node"))),
                () => {
                    let order = NodeOrder { reason, ..NodeOrder::new(NodeAction::Offline) };
                    let outcome = self.command_node(&the_head(), cluster, &finding.node, order).await;
                    drained += usize::from(outcome.is_ok());
                    outcome.err().map(|error| error.to_string())
                }
            };
            finding.drained = refusal.is_none();
            finding.detail.extend(refusal.map(|why| format!("{NOT_DRAINED}: {why}")));
        }
        Ok(())
    }
}
