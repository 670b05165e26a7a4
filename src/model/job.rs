//! Jobs and tasks as they are stored and shown, whichever backend runs them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::person::Person;
use super::priority::Priority;
use super::spec::TaskSpec;
use super::{JobKey, PersonKey, words};

words! {
    /// The state of a job or a task.
    JobState {
        Configuring = "configuring",
        Queued = "queued",
        Running = "running",
        Finished = "finished",
        Failed = "failed",
        Canceled = "canceled",
        /// Its scheduler lists it no longer, and has not said how it ended.
        Unknown = "unknown",
    }
}

impl JobState {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Finished | Self::Failed | Self::Canceled | Self::Unknown)
    }

    /// A job that finished has nothing left to run again; it can be cloned instead.
    pub fn can_requeue(self) -> bool {
        matches!(self, Self::Running | Self::Failed | Self::Canceled)
    }
}

/// How many subtasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub queued: u32,
    pub running: u32,
    pub finished: u32,
    pub failed: u32,
    pub canceled: u32,
    pub unknown: u32,
}

impl Counts {
    pub fn ended(&self) -> u32 {
        self.finished + self.failed + self.canceled + self.unknown
    }

    pub fn total(&self) -> u32 {
        self.queued + self.running + self.ended()
    }

    /// The state of a task with these subtasks.
    pub fn state(&self) -> JobState {
        if self.queued == self.total() {
            JobState::Queued
        } else if self.queued + self.running > 0 {
            JobState::Running
        } else if self.failed > 0 {
            JobState::Failed
        } else if self.unknown > 0 {
            JobState::Unknown
        } else if self.canceled > 0 {
            JobState::Canceled
        } else {
            JobState::Finished
        }
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            queued: sum.queued + part.queued,
            running: sum.running + part.running,
            finished: sum.finished + part.finished,
            failed: sum.failed + part.failed,
            canceled: sum.canceled + part.canceled,
            unknown: sum.unknown + part.unknown,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Job {
    #[serde(skip)]
    pub key: JobKey,
    /// None for a job that was submitted outside the portal. It belongs to whoever has its OS account.
    #[serde(skip)]
    pub owner_key: Option<PersonKey>,
    pub cluster: String,
    pub id: i64,
    pub name: String,
    pub owner: String,
    /// The OS account that it runs as.
    pub account: String,
    pub project: String,
    pub priority: Priority,
    pub state: JobState,
    /// Why it waits, or why it ended other than well. Empty otherwise.
    pub reason: String,
    /// The last lines of error output of its first failure.
    pub last_error: String,
    pub subtasks: Counts,
    /// The cores that its largest run asks for.
    pub cores: u32,
    /// The cores that it holds now.
    pub cores_in_use: u32,
    pub time_limit_seconds: Option<u64>,
    /// Where it has run, as a host list.
    pub nodes: String,
    pub usage: JobUsage,
    #[serde(flatten)]
    pub facts: JobFacts,
    #[schema(value_type = String, format = DateTime)]
    pub submitted_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub started_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

/// What only some schedulers say of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct JobFacts {
    pub partition: String,
    pub qos: String,
    /// For its largest run.
    pub gpus: u32,
    /// Whether some of it is held, and does not start until it is released.
    pub held: bool,
    /// The scheduler's forecast for what waits.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expected_start_at: Option<Timestamp>,
    /// Whether it waits for other jobs that it depends on.
    pub awaits_jobs: bool,
    /// On a built-in cluster, what keeps more of it from starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Obstacle>,
    /// Its place in the queue, from 1, if it waits near the front.
    pub position: Option<u32>,
    /// Frozen while a job of higher priority has its cores.
    pub suspended: bool,
    /// Whether a run has failed for lack of memory.
    pub out_of_memory: bool,
    /// From 0 to 100, as the job itself has reported it.
    pub progress: Option<u8>,
    pub progress_message: String,
    /// Whether it was submitted outside the portal.
    pub external: bool,
    /// Whether it has never been submitted: it is configuring, or was canceled then.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub draft: bool,
    /// Of a job that was made before its latest submission.
    #[schema(value_type = Option<String>, format = DateTime)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<Timestamp>,
    /// Those that it names.
    // The store finds jobs by the text of this list, so it stays the last field.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_groups: Vec<String>,
}

words! {
    Obstacle {
        Stopping = "stopping",
        OwnHold = "own_hold",
        OperatorsHold = "operators_hold",
        Jobs = "jobs",
        /// One that it depends on has ended in another way.
        JobsInVain = "jobs_in_vain",
        StartTime = "start_time",
        Pause = "pause",
        /// It is next in line.
        Room = "room",
        Turn = "turn",
        OwnLimit = "own_limit",
        SiteLimit = "site_limit",
        Licenses = "licenses",
        Reservation = "reservation",
        Nodes = "nodes",
    }
}

impl Job {
    /// Queued, with no name and no work yet, and owned by its OS account.
    pub fn new(key: JobKey, cluster: &str, id: i64, account: &str, submitted_at: Timestamp) -> Self {
        Self {
            key,
            owner_key: None,
            cluster: cluster.into(),
            id,
            name: String::new(),
            owner: account.into(),
            account: account.into(),
            project: String::new(),
            priority: Priority::default(),
            state: JobState::Queued,
            reason: String::new(),
            last_error: String::new(),
            subtasks: Counts::default(),
            cores: 1,
            cores_in_use: 0,
            time_limit_seconds: None,
            nodes: String::new(),
            usage: JobUsage::default(),
            facts: JobFacts::default(),
            submitted_at,
            started_at: None,
            ended_at: None,
        }
    }

    pub fn belongs_to(&self, person: &Person) -> bool {
        self.owner_key.map_or(person.account.as_ref() == Some(&self.account), |owner| owner == person.key)
    }

    /// When it was last submitted, started or ended.
    pub fn changed_at(&self) -> Timestamp {
        self.ended_at.or(self.started_at).unwrap_or(self.submitted_at)
    }

    /// How long it has run, or ran.
    pub fn run_seconds(&self, now: Timestamp) -> Option<u64> {
        Some(self.ended_at.unwrap_or(now).duration_since(self.started_at?).as_secs().max(0).unsigned_abs())
    }
}

/// What a job has used, beside what it held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct JobUsage {
    pub cpu_ms: u64,
    /// Cores held, times how long they were held.
    pub core_ms: u64,
    /// GPUs held, times how long they were held.
    pub gpu_ms: u64,
    /// In millionths of the site's currency.
    pub cost: u64,
    /// The most memory in use on any one node.
    pub peak_memory_mb: u64,
    /// The most memory held on any one node.
    pub held_memory_mb: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Task {
    /// Counts from 1.
    pub number: u32,
    pub state: JobState,
    /// Why it waits for another task, or was canceled because of one.
    pub reason: String,
    pub subtasks: Counts,
    /// With what it leaves to the job filled in.
    pub spec: TaskSpec,
}

/// One line of a job's history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct JobEvent {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub kind: JobEventKind,
    pub message: String,
}

words! {
    JobEventKind {
        Created = "created",
        Submitted = "submitted",
        Warning = "warning",
        Started = "started",
        RunFailed = "run_failed",
        NodeLost = "node_lost",
        Preempted = "preempted",
        Resumed = "resumed",
        Stopping = "stopping",
        Requeued = "requeued",
        Changed = "changed",
        Ended = "ended",
    }
}

/// A tile of a sweep map: the subtasks `first` to `last`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tile {
    pub first: u32,
    pub last: u32,
    pub subtasks: Counts,
}
