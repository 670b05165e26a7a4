//! What can be asked of a job that has been submitted.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::cluster::Feature;
use super::priority::Priority;
use super::spec::{JobSpec, TaskSpec};
use super::{Invalid, check_label, units, words};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobCommand {
    Cancel,
    Requeue,
    Hold,
    Release,
    Signal(Signal, Reach),
    TimeLimit { seconds: u64 },
}

/// A change to a job of a cluster that has [`Feature::Workflows`].
#[derive(Clone, Debug, PartialEq)]
pub enum Amendment {
    /// Basic ones, which may depend on the tasks that it has. A refusal names a task by its place in the whole job.
    AddTasks(Vec<TaskSpec>),
    Change(JobChange),
    /// Another description, for a job of which nothing has run. Unless it is `submitted`, the job stays configuring.
    Revise {
        spec: Box<JobSpec>,
        warnings: Vec<String>,
        submitted: bool,
    },
    /// Stops it as a cancel does, but it ends as finished.
    Finish(JobPart, Manner),
    /// Queues again the subtasks that failed, and those that were canceled because of them. Whatever runs goes on.
    /// Their tasks get this much memory for each unit.
    RerunFailed {
        memory_mb: Option<u64>,
    },
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobChange {
    pub name: Option<String>,
    pub priority: Option<Priority>,
    /// A time that has passed lets it start.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub hold_until: Option<Timestamp>,
    pub run_until_canceled: Option<bool>,
    /// From 0 to 100.
    pub progress: Option<u8>,
    pub progress_message: Option<String>,
    /// All that it is to have.
    pub properties: Option<BTreeMap<String, String>>,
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

impl Signal {
    pub fn native(self) -> rustix::process::Signal {
        use rustix::process::Signal as Native;
        match self {
            Self::Usr1 => Native::USR1,
            Self::Usr2 => Native::USR2,
            Self::Hup => Native::HUP,
            Self::Int => Native::INT,
            Self::Quit => Native::QUIT,
            Self::Alrm => Native::ALARM,
            Self::Term => Native::TERM,
            Self::Stop => Native::STOP,
            Self::Cont => Native::CONT,
        }
    }

    /// `USR1`, `SIGUSR1` or `10`.
    pub fn named(text: &str) -> Result<Self, String> {
        let numbered = Self::ALL.iter().find(|it| text.parse() == Ok(it.native().as_raw()));
        numbered.copied().map_or_else(|| text.to_ascii_uppercase().trim_start_matches("SIG").parse(), Ok)
    }
}

words! {
    /// Which of a run's processes get a signal.
    #[derive(Default)]
    Reach {
        #[default]
        All = "all",
        /// Only its first process: the script.
        Script = "script",
        /// Only what `srun` has started.
        Steps = "steps",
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

/// How something is canceled or finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manner {
    pub message: String,
    /// Its processes are killed at once, and no node is released.
    pub force: bool,
    /// Nothing more starts, and the job is stopped when its runs have ended.
    pub graceful: bool,
    /// The runs of a part that are stopped count as failed, and its job fails even if none had begun.
    pub fail: bool,
}

impl Manner {
    pub fn check(&self, part: JobPart) -> Result<(), Invalid> {
        match self {
            Self { graceful: true, force: true, .. } => Err(Invalid::new("force", "Choose either force or graceful.")),
            Self { graceful: true, .. } if !part.is_whole() => {
                Err(Invalid::new("graceful", "Only a whole job can be stopped gracefully."))
            }
            Self { fail: true, .. } if part.is_whole() => {
                Err(Invalid::new("fail", "Only a task or a value can be made to fail."))
            }
            _ => check_label("message", &self.message),
        }
    }

    /// `user1`, or `user1 (wrong input)`.
    pub fn after(&self, words: &str) -> String {
        if self.message.is_empty() { words.into() } else { format!("{words} ({})", self.message) }
    }
}

impl JobCommand {
    /// None if every scheduler does it.
    pub fn needs(self) -> Option<Feature> {
        match self {
            Self::Cancel | Self::Requeue => None,
            Self::Hold | Self::Release => Some(Feature::Hold),
            Self::Signal(..) => Some(Feature::Signal),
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
            Self::Signal(signal, _) => format!("sent {signal} to {object}"),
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
