//! The checks that the head makes without asking an agent.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::{Outcome, Scope, disks, finding};
use crate::link::pki;
use crate::model::check::{Builtin, Finding, Verdict};
use crate::model::cluster::ClusterKind;
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::JobState;
use crate::model::node::{Health, Node, NodeState};
use crate::model::spec::{JobSpec, TaskSpec};
use crate::model::units;
use crate::service::{Cluster, Error, Service};

const JOB_PATIENCE: Duration = Duration::from_secs(120);
const DAY: SignedDuration = SignedDuration::from_hours(24);
/// Before a certificate expires: a warning, and a failure.
const EXPIRY_DAYS: (i32, i32) = (30, 7);

impl Service {
    /// None for a check that is not of the head.
    pub(super) async fn check_head(&self, check: Builtin) -> Option<Outcome> {
        match check {
            Builtin::DiskSpace => {
                let limit = self.current_settings().full_disk_percent;
                disks::judge(&disks::head_disk(&self.diagnostics.data_dir).await, limit)
            }
            Builtin::Directory => {
                let steps = self.directory.as_ref()?.check(None, None).await;
                let failed =
                    steps.iter().filter(|step| !step.ok).map(|it| format!("Could not {}: {}", it.step, it.detail));
                Some(match failed.collect::<Vec<_>>().join(" ") {
                    none if none.is_empty() => (Verdict::Passed, format!("All {} steps worked.", steps.len())),
                    failed => (Verdict::Failed, failed),
                })
            }
            Builtin::Certificates => {
                let mut ends =
                    vec![("The head's own authority".into(), pki::expiries(self.authority().pem().as_bytes()))];
                for (setting, file) in &self.diagnostics.certificates {
                    let pem = tokio::fs::read(file).await.unwrap_or_default();
                    ends.push((format!("{} ({setting})", file.display()), pki::expiries(&pem)));
                }
                // A chain is as good as its weakest link, and a list of authorities as its best.
                let end_of = |what: &str, ends: Vec<Timestamp>| match what.ends_with("ca_file)") {
                    true => ends.into_iter().max(),
                    false => ends.into_iter().min(),
                };
                let (end, what) =
                    ends.into_iter().map(|(what, ends): (String, _)| (end_of(&what, ends), what)).min()?;
                Some(end.map_or((Verdict::Failed, format!("No certificate can be read from {what}.")), |end| {
                    expiry(&what, end)
                }))
            }
            _ => None,
        }
    }

    pub(super) async fn run_test_job(&self, cluster: &Cluster, scope: &Scope) -> anyhow::Result<Outcome> {
        if let Some(pause) = cluster.pause() {
            return Ok((Verdict::Skipped, pause.sentence(&cluster.name)));
        }
        let caller = match self.check_user(scope).await {
            Ok((caller, _)) => caller,
            Err(outcome) => return Ok(outcome),
        };
        let spec = JobSpec {
            name: "Diagnostics".into(),
            cores: Some(1),
            time_limit_seconds: Some(300),
            stdout: if cluster.kind == ClusterKind::Slurm { "/dev/null".into() } else { String::new() },
            tasks: vec![TaskSpec { command: "hostname".into(), ..Default::default() }],
            ..Default::default()
        };
        let (mut job, began) = match self.submit(&caller, &cluster.name, spec, None).await {
            Ok(accepted) => (accepted.job, Instant::now()),
            Err(Error::Internal(error)) => return Err(error),
            Err(refusal) => return Ok((Verdict::Failed, format!("The job was refused: {refusal}"))),
        };
        while !job.state.has_ended() && began.elapsed() < JOB_PATIENCE {
            tokio::time::sleep(Duration::from_millis(250)).await;
            job = self.store.job_by_key(job.key).await?.unwrap_or(job);
        }
        if !job.state.has_ended() {
            _ = self.command_job(&caller, &cluster.name, job.id, JobCommand::Cancel, JobPart::default()).await;
        }
        let (id, took) = (job.id, units::duration(began.elapsed().as_secs().max(1)));
        Ok(match job.state {
            JobState::Finished => (Verdict::Passed, format!("Job {id} ran on {} within {took}.", job.nodes)),
            // A busy cluster is not a broken one.
            JobState::Queued => (Verdict::Warning, format!("Job {id} still waited after {took}. {}", job.reason)),
            JobState::Running => (Verdict::Failed, format!("Job {id} had not ended on {} after {took}.", job.nodes)),
            state => (Verdict::Failed, format!("Job {id} is {state}. {} {}", job.reason, job.last_error).trim().into()),
        })
    }
}

fn expiry(what: &str, end: Timestamp) -> Outcome {
    let left = end.duration_since(Timestamp::now());
    let verdict = match left {
        left if left < DAY * EXPIRY_DAYS.1 => Verdict::Failed,
        left if left < DAY * EXPIRY_DAYS.0 => Verdict::Warning,
        _ => Verdict::Passed,
    };
    (
        verdict,
        format!("{what} {} on {}.", if left.is_negative() { "expired" } else { "expires" }, end.strftime("%Y-%m-%d")),
    )
}

/// An agent gets a new one each day that it is connected, so only one that stays away can run out.
pub fn agent_certificates(nodes: &[&Node]) -> Vec<Finding> {
    let end = |node: &Node| node.seen_at + DAY * (pki::AGENT_DAYS as i32 - 1);
    nodes.iter().filter(|it| it.has_agent()).map(|it| finding(&it.name, expiry("Its certificate", end(it)))).collect()
}

/// What Slurm says of itself and of its nodes, which need no agent for this.
pub fn scheduler(cluster: &Cluster, nodes: &[&Node], is_whole: bool) -> Vec<Finding> {
    // The reasons that slurmctld gives when it takes a node out by itself.
    const ITS_OWN: [&str; 8] = [
        "Not responding",
        "Low ",
        "Kill task failed",
        "Prolog error",
        "Epilog error",
        "Node unexpectedly",
        "gres/",
        "batch job complete failure",
    ];
    if cluster.kind != ClusterKind::Slurm {
        return Vec::new();
    }
    let of_node =
        |node: &&Node| match node.state != NodeState::Online && ITS_OWN.iter().any(|it| node.reason.starts_with(it)) {
            true => finding(&node.name, (Verdict::Failed, format!("Slurm took it out of service: {}", node.reason))),
            false if node.health != Health::Ok => finding(&node.name, (Verdict::Warning, "It does not answer.".into())),
            false => finding(&node.name, (Verdict::Passed, format!("It is {}.", node.state))),
        };
    let answers = match cluster.backend.status().problem {
        none if none.is_empty() => (Verdict::Passed, "Slurm answers.".into()),
        problem => (Verdict::Failed, problem),
    };
    nodes.iter().map(of_node).chain(is_whole.then(|| finding("", answers))).collect()
}
