//! Slurm's states, reasons and file patterns, in the portal's terms.

use super::rows::Row;
use crate::model::attempt::Outcome;
use crate::model::job::JobState;
use crate::model::{label, units};

/// The status of a job whose node could not start its script, as `sacct` keeps it.
const LAUNCH_FAILURE: i32 = 53;

/// A state that is new to the portal ends nothing.
pub fn state(row: &Row) -> JobState {
    match row.state {
        "COMPLETED" => JobState::Finished,
        "CANCELLED" | "REVOKED" => JobState::Canceled,
        "FAILED" | "TIMEOUT" | "OUT_OF_MEMORY" | "NODE_FAIL" | "BOOT_FAIL" | "DEADLINE" | "PREEMPTED" => {
            JobState::Failed
        }
        "PENDING" | "CONFIGURING" | "REQUEUED" | "REQUEUE_HOLD" | "SPECIAL_EXIT" | "RESV_DEL_HOLD" => JobState::Queued,
        _ if row.has_run() => JobState::Running,
        _ => JobState::Queued,
    }
}

pub fn is_held(row: &Row) -> bool {
    state(row) == JobState::Queued
        && (row.reason.to_ascii_lowercase().contains("held")
            || row.state.contains("HOLD")
            || row.state == "SPECIAL_EXIT")
}

/// Why it waits, or why it ended other than well. Empty if there is nothing to say.
pub fn reason(row: &Row) -> String {
    match row.state {
        "RUNNING" | "COMPLETED" => "",
        "PENDING" => return why_it_waits(row),
        "CONFIGURING" => "Its nodes are starting up.",
        "COMPLETING" | "STAGE_OUT" => "It is ending, and Slurm is cleaning up after it.",
        "SUSPENDED" | "STOPPED" => "It is suspended, and goes on when Slurm or an administrator resumes it.",
        "REQUEUED" => "It is being queued again.",
        "REQUEUE_HOLD" | "SPECIAL_EXIT" => "It was queued again, and is held. Release it to let it start.",
        "RESV_DEL_HOLD" => "It is held, because its reservation was deleted.",
        "CANCELLED" if row.reason.starts_with("DependencyNever") => "It depends on work that did not finish.",
        "CANCELLED" | "REVOKED" => "Canceled in Slurm.",
        "TIMEOUT" => {
            let limit = row.time_limit_seconds.map(|limit| format!(" of {}", units::duration(limit)));
            return format!("Reached its time limit{}. Ask for more time.", limit.unwrap_or_default());
        }
        "NODE_FAIL" | "BOOT_FAIL" => "A node failed under it. Run it again.",
        "DEADLINE" => "It could no longer end before its deadline.",
        "PREEMPTED" => "It was stopped to make room for more urgent work. Run it again.",
        "FAILED" | "OUT_OF_MEMORY" => match row.outcome() {
            Outcome::Signaled(LAUNCH_FAILURE) => "Slurm could not start it. Check that the folder of its output file exists, and that you may write there.",
            Outcome::Exited(0) => "Slurm says that it failed, and gives no exit code.",
            outcome => return outcome.explain(row.memory_mb_per_node()),
        },
        other => return format!("Slurm says that it is {}.", label(other)),
    }
    .into()
}

fn why_it_waits(row: &Row) -> String {
    let code = &*label(row.reason);
    match code {
        "" | "WaitingForScheduling" => "Slurm has not looked at it yet.",
        "Priority" => "Jobs of higher priority come first.",
        "Resources" => "It is next in line, and waits for enough cores, memory or GPUs to come free.",
        "Dependency" => "It waits for work that it depends on.",
        "DependencyNeverSatisfied" => "It will never start: work that it depends on did not finish. Cancel it.",
        _ if code.contains("JobHeldUser") => "It is held. Release it to let it start.",
        _ if code.contains("JobHeldAdmin") => "An administrator holds it, and only one can release it.",
        "BeginTime" => "Its earliest start has not come: the time that it asked for, or two minutes after a requeue.",
        "JobArrayTaskLimit" => "Its other runs wait, since only so many may run at once.",
        "PartitionTimeLimit" => {
            "It asks for more time than its partition allows. Lower its time limit, or it will not start."
        }
        "PartitionNodeLimit" | "PartitionConfig" | "BadConstraints" => {
            "Its partition has no set of nodes with what it asks for. Ask for less, or choose another partition."
        }
        "PartitionDown" | "PartitionInactive" => "Its partition is closed for now.",
        "Reservation" => "It waits for its reservation to begin, or for room in it.",
        "Licenses" => "It waits for a licence to come free.",
        "InvalidAccount" | "AccountNotAllowed" => "Its account may not be used here. Submit it with another.",
        "InvalidQOS" | "QOSNotAllowed" => "Its QOS may not be used here. Submit it with another.",
        "JobLaunchFailure" => "Its last start was broken off. Slurm will try again.",
        "Cleaning" => "Slurm is still cleaning up after its last run.",
        _ if code.contains("Reserved for maintenance") => {
            "It could not end before a maintenance begins. With a shorter time limit it may start sooner."
        }
        _ if code.starts_with("ReqNodeNotAvail") || code.starts_with("Nodes required") || code == "NodeDown" => {
            "Nodes that it needs are down, drained or reserved."
        }
        _ if code.starts_with("QOS") || code.starts_with("Assoc") || code.starts_with("Max") => {
            let whose = if code.starts_with("Assoc") { "your account" } else { "its QOS" };
            return match code {
                _ if code.contains("PerJob") || code.contains("PerNode") || code.starts_with("QOSMin") => format!(
                    "What it asks for is outside the limits of {whose} ({code}). Change it, or it will not start."
                ),
                _ if code.contains("Minutes") && !code.contains("RunMinutes") => {
                    format!("The time granted to {whose} is used up ({code}). Ask an administrator.")
                }
                _ => format!("Other jobs use as much as {whose} allows at once ({code}). It starts when some end."),
            };
        }
        _ => return format!("Slurm says: {}.", code.trim_end_matches('.')),
    }
    .into()
}

/// The file that a pattern of `sbatch --output` stands for.
pub fn file(pattern: &str, row: &Row, index: Option<i64>, first_node: &str) -> String {
    let default = if index.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
    let mut rest = if pattern.is_empty() { default } else { pattern };
    let mut path =
        if rest.starts_with('/') { String::new() } else { format!("{}/", row.work_dir.trim_end_matches('/')) };
    // A backslash turns the patterns off.
    if rest.contains('\\') {
        return path + &rest.replace('\\', "");
    }
    while let Some((before, after)) = rest.split_once('%') {
        let code = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let width = after[..after.len() - code.len()].parse().unwrap_or(0).min(10);
        let number = |number: i64| format!("{number:0width$}");
        let filled = match code.chars().next() {
            Some('%') => Some("%".into()),
            Some('A') => Some(number(row.id)),
            Some('a') => Some(number(index.unwrap_or(i64::from(u32::MAX - 1)))),
            Some('b') => Some(number(index.unwrap_or(0) % 10)),
            Some('j' | 'J') => Some(number(row.own_id)),
            Some('n' | 't') => Some(number(0)),
            Some('N') => Some(first_node.into()),
            Some('s') => Some("batch".into()),
            Some('u') => Some(row.user.into()),
            Some('x') => Some(row.name.into()),
            _ => None,
        };
        rest = if filled.is_some() { &code[1..] } else { after };
        path = path + before + filled.as_deref().unwrap_or("%");
    }
    path + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_filled_in_as_slurm_fills_them() {
        let row = Row { id: 7, own_id: 9, name: "n", user: "user1", work_dir: "/w/%j", ..Row::default() };
        let cases =
            [("", "/w/%j/slurm-7_3.out"), ("/o/%x-%u.%4j.%N%%%é%", "/o/n-user1.0009.cn1%%é%"), ("/o/\\%j", "/o/%j")];
        for (pattern, path) in cases {
            assert_eq!(file(pattern, &row, Some(3), "cn1"), path);
        }
    }

    #[test]
    fn a_state_or_a_reason_that_is_new_is_quoted_and_ends_nothing() {
        let row = Row { state: "EXPEDITING", ..Row::default() };
        assert_eq!((state(&row), reason(&row)), (JobState::Queued, "Slurm says that it is EXPEDITING.".into()));
        assert_eq!(reason(&Row { state: "PENDING", reason: "Moon", ..row }), "Slurm says: Moon.");
    }
}
