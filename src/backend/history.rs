//! What a job's history says in the same words, whichever scheduler runs it.

use crate::model::job::{Job, JobState};

/// Failed runs, lost nodes and the like that get a line in a job's history. The attempts have the rest.
pub const MAX_MISHAPS: u32 = 20;

/// What goes before a run's failure, such as `Task solve, value 3: `. Empty for a job's only run.
pub fn which_run(task: Option<&str>, value: Option<i64>) -> String {
    match (task, value) {
        (None, None) => String::new(),
        (None, Some(value)) => format!("Value {value}: "),
        (Some(task), None) => format!("Task {task}: "),
        (Some(task), Some(value)) => format!("Task {task}, value {value}: "),
    }
}

/// The last line, for a job that has ended.
pub fn ending(job: &Job) -> String {
    match job.state {
        JobState::Finished => "Finished.".into(),
        JobState::Failed => format!("Failed. {}", job.reason),
        _ => job.reason.clone(),
    }
}
