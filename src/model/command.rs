//! What can be asked of a job that has been submitted.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cluster::Feature;
use super::{units, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobCommand {
    Cancel,
    Requeue,
    Hold,
    Release,
    Signal(Signal),
    TimeLimit { seconds: u64 },
}

words! {
    Signal {
        Usr1 = "USR1",
        Usr2 = "USR2",
        Hup = "HUP",
        Int = "INT",
        Quit = "QUIT",
        Alrm = "ALRM",
        Term = "TERM",
        Stop = "STOP",
        Cont = "CONT",
    }
}

/// With neither field, the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobPart {
    /// Only this task, counting from 1.
    pub task: Option<u32>,
    /// Only the run with this value of a sweep, or index of an array.
    pub value: Option<i64>,
}

impl JobCommand {
    /// None if every scheduler does it.
    pub fn needs(self) -> Option<Feature> {
        match self {
            Self::Cancel | Self::Requeue => None,
            Self::Hold | Self::Release => Some(Feature::Hold),
            Self::Signal(_) => Some(Feature::Signal),
            Self::TimeLimit { .. } => Some(Feature::ChangeTimeLimit),
        }
    }

    /// `held job 7`, with `job 7` as its object.
    pub fn done_to(self, object: &str) -> String {
        match self {
            Self::Cancel => format!("canceled {object}"),
            Self::Requeue => format!("requeued {object}"),
            Self::Hold => format!("held {object}"),
            Self::Release => format!("released {object}"),
            Self::Signal(signal) => format!("sent {signal} to {object}"),
            Self::TimeLimit { seconds } => {
                format!("set the time limit of {object} to {}", units::exact_duration(seconds))
            }
        }
    }
}

impl JobPart {
    pub fn is_whole(self) -> bool {
        self == Self::default()
    }

    /// `value 3 of task 2 of job 7`.
    pub fn of(self, job: impl fmt::Display) -> String {
        let value = self.value.map(|value| format!("value {value} of ")).unwrap_or_default();
        let task = self.task.map(|task| format!("task {task} of ")).unwrap_or_default();
        format!("{value}{task}{job}")
    }
}
