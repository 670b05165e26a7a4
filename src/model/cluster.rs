//! What a cluster's scheduler can do, and what it has beside jobs and nodes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::notice::Pause;
use super::spec::JobSpec;
use super::{Invalid, units, words};

words! {
    ClusterKind {
        Builtin = "builtin",
        Slurm = "slurm",
    }
}

words! {
    /// Something that only some schedulers do. The others do not offer it, and refuse it by name.
    Feature {
        /// Holding and releasing what waits.
        Hold = "hold",
        Signal = "signal",
        ChangeTimeLimit = "change_time_limit",
        /// Commands for one task or one value of a sweep.
        PartOfJob = "part_of_job",
        /// The queue is ordered by the jobs' `priority`.
        Priority = "priority",
        NodeGroups = "node_groups",
        Asterisk = "asterisk",
        /// The portal keeps output that goes to no file.
        KeptOutput = "kept_output",
        /// The portal's settings and a script's `#SBATCH` lines are applied by the portal.
        SiteDefaults = "site_defaults",
        /// Agents run the jobs, and administrators give their nodes roles and groups.
        ComputeAgents = "compute_agents",
        Partitions = "partitions",
        Qos = "qos",
        Gpus = "gpus",
        Reservations = "reservations",
        /// Units, runs that span nodes, named and exclusive nodes, and licences.
        Placement = "placement",
        /// Kinds of task, retries, exit codes, dependencies between jobs, and changes to a job that has been submitted.
        Workflows = "workflows",
        /// The portal holds its policy, limits and reservations.
        Policy = "policy",
    }
}

impl Feature {
    /// The refusal of a cluster that lacks it.
    pub fn lack(self, cluster: &str) -> String {
        let deed = match self {
            Self::Hold => "hold and release jobs",
            Self::Signal => "send a job a signal",
            Self::ChangeTimeLimit => "change a job's time limit",
            Self::PartOfJob => "act on one task or value of a job",
            Self::Priority => "take a priority from the job",
            Self::NodeGroups => "choose nodes by group",
            Self::Asterisk => "replace * by a sweep's value",
            Self::KeptOutput => "keep output that goes to no file",
            Self::SiteDefaults => "take defaults from the portal",
            Self::ComputeAgents => "take a node's roles and groups from the portal",
            Self::Partitions => "place a job in a partition",
            Self::Qos => "give a job a QOS",
            Self::Gpus => "give a job GPUs",
            Self::Reservations => "place a job in a reservation",
            Self::Placement => "take that from the portal's description of a job; use an #SBATCH line",
            Self::Workflows => "do that for a job",
            Self::Policy => "take its policy from the portal",
        };
        format!("The scheduler of {cluster} cannot {deed}.")
    }
}

/// Refuses, by its field, whatever a job asks of a feature that is not among these.
pub fn check_features(spec: &JobSpec, cluster: &str, features: &[Feature]) -> Result<(), Invalid> {
    fn is_set<T: Default + PartialEq>(value: &T) -> bool {
        *value != T::default()
    }
    macro_rules! wishes {
        ($of:expr, $($feature:ident: $($field:ident)*;)*) => {
            [$($((Feature::$feature, is_set(&$of.$field), stringify!($field)),)*)*].into_iter()
        };
    }
    let is_lacking = |(feature, is_wanted, _): &(Feature, bool, &str)| *is_wanted && !features.contains(feature);
    let refusal = |(feature, _, field): (Feature, bool, &str)| {
        Invalid::new(field, format!("{} Leave out {field}.", feature.lack(cluster)))
    };
    let mut of_job = wishes!(spec,
        Priority: priority; NodeGroups: node_groups group_match; Partitions: partition; Qos: qos; Gpus: gpus;
        Reservations: reservation; Policy: preemptable;
        Placement: unit min_units max_units nodes excluded_nodes node_filter node_order exclusive single_node licenses;
        Workflows: depends_on held hold_until run_until_canceled fail_on_task_failure run_dependents_anyway
            valid_exit_codes retries;
    );
    let of_tasks = spec.tasks.iter().enumerate().find_map(|(index, task)| {
        let mut wishes = wishes!(task,
            Asterisk: asterisk; NodeGroups: node_group;
            Placement: gpus min_units max_units units_per_node required_nodes exclusive time_limit_seconds stdin;
            Workflows: kind valid_exit_codes retries fail_job_after arguments sbatch_options;
        );
        Some(refusal(wishes.find(is_lacking)?).within(&format!("tasks[{index}]")))
    });
    of_job.find(is_lacking).map(refusal).or(of_tasks).map_or(Ok(()), Err)
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cluster {
    pub name: String,
    /// Whether the name `default` stands for it.
    pub default: bool,
    pub kind: ClusterKind,
    pub features: Vec<Feature>,
    /// Null unless an administrator has paused it.
    pub pause: Option<Pause>,
    #[serde(flatten)]
    pub status: ClusterStatus,
}

impl Cluster {
    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    /// What is amiss and how old the portal's knowledge is, or why it is paused. None if all is well.
    pub fn outage(&self) -> Option<String> {
        let ClusterStatus { observed_at, problem, .. } = &self.status;
        let age = |at| units::duration(Timestamp::now().duration_since(at).as_secs().max(0).unsigned_abs());
        let outage = (!problem.is_empty()).then(|| match *observed_at {
            Some(at) => format!("What is shown of {} is {} old. {problem}", self.name, age(at)),
            None => format!("Nothing is known of {} yet. {problem}", self.name),
        });
        let pause = self.pause.as_ref().map(|pause| pause.sentence(&self.name));
        outage.into_iter().chain(pause).reduce(|outage, pause| format!("{outage} {pause}"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterStatus {
    /// When its scheduler last told of its jobs. Null if it never has, or if it tells of each change at once.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub observed_at: Option<Timestamp>,
    /// Why what the portal shows of it is not up to date. Empty if it is.
    pub problem: String,
    pub partitions: Vec<Partition>,
    pub gpus: Vec<Gpus>,
    pub reservations: Vec<Reservation>,
    pub licenses: Vec<Licenses>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Partition {
    pub name: String,
    /// Whether a job that names none goes here.
    pub default: bool,
    /// `up`, `down`, `drain` or `inactive`.
    pub state: String,
    pub max_time_seconds: Option<u64>,
    pub nodes: u32,
    pub cores: u64,
    pub cores_in_use: u64,
    pub gpus: u32,
    pub gpus_in_use: u32,
}

/// The GPUs of one type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Gpus {
    /// Empty if the site gave them none.
    #[serde(rename = "type")]
    pub kind: String,
    pub count: u32,
    pub in_use: u32,
}

impl Gpus {
    /// One for each type.
    pub fn summed(all: impl Iterator<Item = Self>) -> Vec<Self> {
        let mut sums = BTreeMap::<String, (u32, u32)>::new();
        for Self { kind, count, in_use } in all {
            let sum = sums.entry(kind).or_default();
            *sum = (sum.0 + count, sum.1 + in_use);
        }
        sums.into_iter().map(|(kind, (count, in_use))| Self { kind, count, in_use: in_use.min(count) }).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub name: String,
    /// As a host list.
    pub nodes: String,
    pub maintenance: bool,
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub ends_at: Timestamp,
}

/// The licences of one name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Licenses {
    pub name: String,
    pub count: u32,
    pub in_use: u32,
}

/// When a job that waits is likely to start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Forecast {
    /// If all jobs before it take their whole time limits. Null if one that it waits for has none.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start_at: Option<Timestamp>,
    pub starts_at_once: bool,
    /// Its place in the queue, from 1.
    pub position: Option<u32>,
    /// Why it would wait.
    pub reason: String,
}

/// What one person's jobs may name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct JobChoices {
    pub partitions: Vec<Partition>,
    pub templates: Vec<String>,
    /// Theirs, or Slurm's accounts.
    pub projects: Vec<String>,
    pub qos: Vec<String>,
    /// An empty one stands for GPUs of no type.
    pub gpu_types: Vec<String>,
    pub reservations: Vec<String>,
}

/// What the scheduler hides from its users, and so the portal does too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Privacy {
    pub jobs: bool,
    pub nodes: bool,
    pub partitions: bool,
    pub reservations: bool,
}
