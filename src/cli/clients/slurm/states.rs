//! Slurm's names for the states of jobs and runs.

use anyhow::{Result, ensure};

use crate::model::attempt::{Attempt, AttemptState, Cause};
use crate::model::job::{Job, JobState, Obstacle};
use crate::service::outlines::Outline;

/// Each with its short name. Those after `NF` never occur here.
const STATES: &str = "PENDING=PD RUNNING=R SUSPENDED=S COMPLETING=CG CONFIGURING=CF COMPLETED=CD CANCELLED=CA FAILED=F \
    TIMEOUT=TO OUT_OF_MEMORY=OOM NODE_FAIL=NF PREEMPTED=PR BOOT_FAIL=BF DEADLINE=DL RESIZING=RS RESV_DEL_HOLD=RD \
    REQUEUED=RQ REQUEUE_FED=RF REQUEUE_HOLD=RH REVOKED=RV SIGNALING=SI SPECIAL_EXIT=SE STAGE_OUT=SO STOPPED=ST";
pub const ACTIVE: [&str; 5] = ["PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"];

fn states() -> impl Iterator<Item = (&'static str, &'static str)> {
    STATES.split_whitespace().filter_map(|entry| entry.split_once('='))
}

/// The long names of those that a list names in either way.
pub fn named_states(list: &str) -> Result<Vec<&'static str>> {
    let mut named = Vec::new();
    for name in list.split(',').map(str::to_ascii_uppercase) {
        let before = named.len();
        named.extend(states().filter(|(long, short)| [*long, *short, "ALL"].contains(&&*name)).map(|(long, _)| long));
        ensure!(named.len() > before, "Invalid job state specified: {}", name.to_ascii_lowercase());
    }
    Ok(named)
}

pub fn short_name(state: &str) -> &'static str {
    states().find(|(long, _)| *long == state).map_or("", |(_, short)| short)
}

pub fn state_of_run(job: &Job, attempt: &Attempt) -> &'static str {
    match (attempt.state, attempt.cause) {
        (AttemptState::Running, _) if job.facts.obstacle == Some(Obstacle::Stopping) => "COMPLETING",
        (AttemptState::Running, _) if job.facts.suspended => "SUSPENDED",
        (AttemptState::Running, _) => "RUNNING",
        (AttemptState::Finished, _) => "COMPLETED",
        (AttemptState::Canceled, _) => "CANCELLED",
        (_, Some(Cause::TimeLimit)) => "TIMEOUT",
        (_, Some(Cause::OutOfMemory)) => "OUT_OF_MEMORY",
        (_, Some(Cause::NodeLost)) => "NODE_FAIL",
        _ => "FAILED",
    }
}

pub fn state_of_job(Outline { job, tasks, .. }: &Outline, attempt: Option<&Attempt>) -> &'static str {
    match job.state {
        JobState::Finished => "COMPLETED",
        JobState::Canceled => "CANCELLED",
        JobState::Failed | JobState::Unknown => {
            // Its time may run out while no run goes on, as during a slow login.
            let ran = job.ended_at.and_then(|end| job.run_seconds(end));
            let own = if job.time_limit_seconds.is_some_and(|limit| ran >= Some(limit)) { "TIMEOUT" } else { "FAILED" };
            attempt.filter(|it| it.state == AttemptState::Failed).map_or(own, |it| state_of_run(job, it))
        }
        JobState::Configuring | JobState::Queued => "PENDING",
        JobState::Running if job.facts.obstacle == Some(Obstacle::Stopping) => "COMPLETING",
        JobState::Running if job.facts.suspended => "SUSPENDED",
        JobState::Running if job.subtasks.running > 0 => "RUNNING",
        JobState::Running if job.cores_in_use == 0 && job.subtasks.queued > 0 => "PENDING",
        JobState::Running if *tasks > 1 => "RUNNING",
        JobState::Running if job.subtasks.queued > 0 => "CONFIGURING",
        JobState::Running => "COMPLETING",
    }
}
