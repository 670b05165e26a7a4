//! Looking at the clusters every few seconds, and keeping the incidents in step with what is wrong.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use crate::model::alert::{self, AlertKind, Case, Cause, Trouble};
use crate::model::check::{Builtin, Finding};
use crate::model::job::JobState;
use crate::model::node::{Health, Node, NodeState};
use crate::model::{JobKey, Paging, hostlist, units};
use crate::service::diagnostics::disks::{full_disks, head_disk};
use crate::service::jobs::{Direction, JobFilter};
use crate::service::{Cluster, Service};

/// The pause after a look is at least this many times as long as the look was, up to `LONGEST_PAUSE`.
const REST: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(15);
/// A disk that has alerted must get this far below the limit to be clear.
const DISK_MARGIN_PERCENT: u32 = 2;
const LONGEST_SCHEDULER_SILENCE: Duration = Duration::from_secs(300);
/// So long before its node was missed, a job may have lost it.
const NOTICED_WITHIN: Duration = Duration::from_secs(60);

/// For each cluster that stands still: the job that waits first, or none if its scheduler is silent, and since when.
pub type Stalls = HashMap<String, (Option<JobKey>, Instant)>;

#[derive(Default)]
struct Troubles(BTreeMap<Cause, Trouble>);

impl Troubles {
    fn add(&mut self, (kind, cluster, check): (AlertKind, &str, &str), node: &str, detail: String, remedy: &str) {
        let trouble = self.0.entry(Cause { kind, cluster: cluster.into(), check: check.into() }).or_default();
        trouble.remedy = remedy.into();
        trouble.details.insert(node.into(), detail);
    }
}

pub async fn watch(service: Arc<Service>) {
    let mut pause = service.alerts.period;
    loop {
        tokio::time::sleep(pause).await;
        let began = Instant::now();
        pause = match service.look_for_trouble().await {
            Ok(()) => (began.elapsed() * REST).min(LONGEST_PAUSE).max(service.alerts.period),
            Err(error) => {
                tracing::warn!("cannot keep the alerts up to date: {error:#}");
                LONGEST_PAUSE
            }
        };
    }
}

impl Service {
    pub(super) async fn look_for_trouble(&self) -> Result<()> {
        let mut stalls = self.alerts.stalls.lock().await;
        let before = self.store.open_cases().await?;
        let troubles = self.troubles(&before, &mut stalls).await?;
        // Nodes that fail together are missed a few seconds apart, and one message should name them all.
        let (now, settling, mut cases) = (Timestamp::now(), 2 * self.alerts.period, before.clone());
        alert::follow(&mut cases, troubles.0, now, settling);
        let silences = self.current_silences().await?;
        for (place, mut case) in cases.into_iter().enumerate() {
            let was = before.get(place);
            case.incident.silenced = case.is_silenced_by(&silences);
            case.is_told |= !case.incident.silenced && case.incident.opened_at + settling <= now;
            if was != Some(&case) {
                self.record(was, case).await?;
            }
        }
        Ok(())
    }

    async fn record(&self, was: Option<&Case>, mut case: Case) -> Result<()> {
        let known = was.map_or(0, |was| was.members.len());
        let (jobs, recipients) = (self.jobs_hit(&case, known).await?, self.alert_recipients());
        let mut write = self.store.write().await?;
        write.save_case(&mut case).await?;
        let Case { incident, members, is_told, .. } = &case;
        write.add_incident_jobs(incident.id, &jobs).await?;
        if *is_told && was.is_none_or(|was| !was.is_told) {
            write.add_messages(incident, false, &recipients).await?;
        }
        if *is_told && incident.ended_at.is_some() {
            write.add_messages(incident, true, &recipients).await?;
        }
        write.commit().await?;
        self.alerts.has_messages.notify_one();

        let cluster = Some(&*incident.cause.cluster).filter(|name| !name.is_empty());
        for (place, member) in members.iter().enumerate() {
            let (node, id) = (Some(&*member.node).filter(|name| !name.is_empty()), incident.id);
            let subject = node.or(cluster).unwrap_or("the head");
            match (was.and_then(|was| was.members.get(place)).is_none_or(|it| it.is_over), member.is_over) {
                (true, false) => tracing::warn!(cluster, node, "incident {id}, {subject}: {}", member.detail),
                (false, true) => tracing::info!(cluster, node, "incident {id} is over for {subject}"),
                _ => {}
            }
        }
        Ok(())
    }

    /// On the nodes that came after the first `known`.
    async fn jobs_hit(&self, case: &Case, known: usize) -> Result<Vec<JobKey>> {
        let new: HashSet<_> = case.members[known..].iter().map(|it| &it.node).filter(|it| !it.is_empty()).collect();
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let jobs =
            self.store.jobs_and_their_nodes(&case.incident.cause.cluster, Timestamp::now() - NOTICED_WITHIN).await?;
        let is_hit = |nodes: &str| hostlist::unfold(nodes).iter().any(|node| new.contains(node));
        Ok(jobs.into_iter().filter(|(_, nodes)| is_hit(nodes)).map(|(job, _)| job).collect())
    }

    async fn troubles(&self, open: &[Case], stalls: &mut Stalls) -> Result<Troubles> {
        let (mut troubles, settings) = (Troubles::default(), self.current_settings());
        let of_kind = |kind| open.iter().filter(move |case| case.incident.cause.kind == kind);
        let full = of_kind(AlertKind::FullDisk).flat_map(|case| {
            case.members.iter().filter(|it| !it.is_over).map(|it| (&*case.incident.cause.cluster, &*it.node))
        });
        let full: HashSet<_> = full.collect();
        let limit = |cluster: &str, node: &str| {
            let margin = if full.contains(&(cluster, node)) { DISK_MARGIN_PERCENT } else { 0 };
            settings.full_disk_percent.saturating_sub(margin)
        };
        let free_space = Builtin::DiskSpace.remedy();
        if let Some(detail) = full_disks(&head_disk(&self.diagnostics.data_dir).await, limit("", "")) {
            troubles.add((AlertKind::FullDisk, "", ""), "", detail, free_space);
        }
        // Before the nodes, so that a node which a finding has drained is not seen as still online.
        let (mut failed, mut clusters) = (self.store.failed_findings().await?, HashMap::new());
        for cluster in &self.clusters {
            let (name, nodes) = (&*cluster.name, self.store.all_nodes(&cluster.name).await?);
            for node in nodes
                .iter()
                .filter(|it| it.state != NodeState::Unapproved && (it.operation.is_none() || it.state.is_serving()))
            {
                if node.state.is_serving() && node.health != Health::Ok {
                    let (detail, remedy) = silence_of(node);
                    troubles.add((AlertKind::Unreachable, name, ""), &node.name, detail.into(), remedy);
                }
                // What a silent node last said is no news, and no all-clear either.
                let is_known = node.health == Health::Ok || full.contains(&(name, &node.name));
                if let Some(detail) = full_disks(&node.reading.disks, limit(name, &node.name)).filter(|_| is_known) {
                    troubles.add((AlertKind::FullDisk, name, ""), &node.name, detail, free_space);
                }
            }
            let is_open = of_kind(AlertKind::StuckQueue).any(|case| case.incident.cause.cluster == name);
            let patience = Duration::from_secs(if is_open { 0 } else { settings.stuck_queue_seconds });
            if let Some(detail) = self.stall(cluster, stalls, patience).await? {
                let remedy = "Read why the first job waits. Bring nodes online, start the scheduler, or cancel what can never run.";
                troubles.add((AlertKind::StuckQueue, name, ""), "", detail, remedy);
            }
            clusters.insert(name, nodes.into_iter().map(|node| (node.name, node.state)).collect::<HashMap<_, _>>());
        }
        for (cluster, pool, detail) in self.pool_troubles().await {
            let remedy = "Read the pool's log. It tries again by itself, unless it has reached its cap.";
            troubles.add((AlertKind::StuckPool, &cluster, &pool), "", detail, remedy);
        }
        let remedies = self.remedies().await?;
        // Disks and Slurm's silence have alerts of their own.
        failed.retain(|it| match it.check.parse() {
            Ok(Builtin::DiskSpace) => false,
            Ok(Builtin::Scheduler) => !it.node.is_empty(),
            _ => true,
        });
        for Finding { check, cluster, node, detail, drained, .. } in failed {
            let state = clusters.get(&*cluster).and_then(|nodes| nodes.get(&node));
            let is_gone =
                !cluster.is_empty() && !clusters.contains_key(&*cluster) || !node.is_empty() && state.is_none();
            let is_resumed = check == Builtin::Fitness.as_str() && drained && state == Some(&NodeState::Online);
            if is_gone || is_resumed {
                self.forget_finding(&check, &cluster, &node).await?;
            } else if let Some(remedy) = remedies.get(&check) {
                troubles.add((AlertKind::FailedCheck, &cluster, &check), &node, detail, remedy);
            }
        }
        Ok(troubles)
    }

    /// A full cluster is only busy. One is stuck if the same job waits first while none runs, or its scheduler is silent.
    async fn stall(&self, cluster: &Cluster, stalls: &mut Stalls, patience: Duration) -> Result<Option<String>> {
        let (name, problem) = (Some(&*cluster.name), cluster.backend.status().problem);
        let mut stall = (!problem.is_empty()).then(|| (None, problem, patience.min(LONGEST_SCHEDULER_SILENCE)));
        let is_paused = cluster.pause().is_some_and(|pause| pause.starts);
        if stall.is_none() && !is_paused && self.store.count_jobs(name, None, JobState::Running).await? == 0 {
            let queued =
                JobFilter { state: Some(JobState::Queued), order: Some(Direction::Ascending), ..Default::default() };
            let waiting = self.store.jobs(name, None, &queued, &Paging::first(100)).await?.items;
            let is_for_later = |start: Timestamp| start > Timestamp::now();
            stall = waiting
                .into_iter()
                .find(|it| {
                    !it.facts.held && !it.facts.awaits_jobs && !it.facts.expected_start_at.is_some_and(is_for_later)
                })
                .map(|job| {
                    let waited = units::duration(self.current_settings().stuck_queue_seconds);
                    (
                        Some(job.key),
                        format!("No job has run for over {waited}, though job {} waits. {}", job.id, job.reason),
                        patience,
                    )
                });
        }
        let Some((first, detail, patience)) = stall else {
            stalls.remove(&cluster.name);
            return Ok(None);
        };
        let since = stalls.get(&cluster.name).filter(|(job, _)| *job == first).map_or_else(Instant::now, |it| it.1);
        stalls.insert(cluster.name.clone(), (first, since));
        Ok((since.elapsed() >= patience).then_some(detail))
    }
}

/// What is known, and what to do.
fn silence_of(node: &Node) -> (&'static str, &'static str) {
    let agents = "Check that the machine is up, that its agent runs, and that it can reach the head. \
                  If many fell silent together, look at their switch or power first.";
    match (node.has_agent(), node.health) {
        (true, Health::Lost) => ("Its agent has been silent for so long that its work was given up.", agents),
        (true, _) => ("Its agent is silent.", agents),
        (false, _) => {
            ("It does not answer Slurm.", "Check that the machine is up and that slurmd runs. Then resume it.")
        }
    }
}
