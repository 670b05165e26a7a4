//! What jobs want and hold, as far as the planner cares.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{NEVER, Share, Time};
use crate::model::priority::Priority;
use crate::model::spec::{GroupMatch, JobSpec, NodeFilter, NodeOrder, Unit};
use crate::model::{NodeKey, hostlist};

/// What holds for all of a job's runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Terms {
    /// In lower case.
    pub user: Arc<str>,
    pub project: Arc<str>,
    pub account: String,
    pub priority: Priority,
    pub time_limit: Option<Time>,
    pub unit: Unit,
    /// In lower case.
    pub gpu_type: String,
    pub min_units: Option<u32>,
    pub max_units: Option<u32>,
    pub max_cores: Option<u32>,
    pub groups: Vec<String>,
    pub group_match: GroupMatch,
    /// Empty for any.
    pub nodes: BTreeSet<String>,
    pub excluded: BTreeSet<String>,
    /// Used only if the other available nodes could not hold a run.
    pub shunned: BTreeSet<NodeKey>,
    pub filter: NodeFilter,
    pub order: NodeOrder,
    pub is_exclusive: bool,
    pub is_single_node: bool,
    pub is_preemptable: bool,
    pub licenses: BTreeMap<Arc<str>, u32>,
    pub reservation: String,
}

impl Terms {
    pub fn of(spec: &JobSpec, user: &str, account: &str) -> Self {
        Self {
            user: user.to_lowercase().into(),
            project: spec.project.as_str().into(),
            account: account.into(),
            priority: spec.priority.unwrap_or_default(),
            time_limit: spec.time_limit_seconds.map(milliseconds),
            unit: spec.unit,
            gpu_type: spec.gpu_type.to_lowercase(),
            min_units: spec.min_units.or(spec.run_until_canceled.then_some(1)),
            max_units: spec.max_units,
            max_cores: spec.max_cores,
            groups: spec.node_groups.clone(),
            group_match: spec.group_match,
            nodes: names(&spec.nodes),
            excluded: names(&spec.excluded_nodes),
            shunned: BTreeSet::new(),
            filter: spec.node_filter,
            order: spec.node_order,
            is_exclusive: spec.exclusive,
            is_single_node: spec.single_node,
            is_preemptable: spec.preemptable.unwrap_or(true),
            licenses: spec.licenses.iter().map(|(name, count)| (name.as_str().into(), *count)).collect(),
            reservation: spec.reservation.clone(),
        }
    }
}

/// What one run of a task takes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// For each unit; at least one.
    pub cores: u32,
    /// For each unit. None is the cores' share of the node.
    pub memory_mb: Option<u64>,
    /// For each unit.
    pub gpus: u32,
    pub least: u32,
    pub most: u32,
    pub per_node: Option<u32>,
    pub required: BTreeSet<String>,
    pub group: String,
    pub is_exclusive: bool,
    pub time_limit: Option<Time>,
}

impl Shape {
    pub fn of(spec: &JobSpec, index: usize) -> Self {
        let (task, (cores, memory_mb)) = (&spec.tasks[index], spec.needs(index));
        let (least, most) = task.units();
        Self {
            cores,
            memory_mb,
            gpus: spec.gpus_of(index),
            least,
            most,
            per_node: task.units_per_node,
            required: names(&task.required_nodes),
            group: task.node_group.clone(),
            is_exclusive: task.exclusive,
            time_limit: task.time_limit_seconds.map(milliseconds),
        }
    }
}

fn names(list: &str) -> BTreeSet<String> {
    hostlist::parse(list).into_iter().flatten().collect()
}

pub fn milliseconds(seconds: u64) -> Time {
    seconds as Time * 1000
}

/// Runs of one task.
#[derive(Clone, Debug, PartialEq)]
pub struct Want {
    pub task: u32,
    pub runs: u32,
    pub shape: Arc<Shape>,
}

/// A job, and what it could start now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Demand {
    pub terms: Arc<Terms>,
    pub waits_since: Time,
    /// From when its time limit counts. None until it has started.
    pub started: Option<Time>,
    pub wants: Vec<Want>,
    /// What a suspended job needs back. It has no wants meanwhile.
    pub lent: Vec<(NodeKey, Share)>,
}

impl Demand {
    pub fn is_waiting(&self) -> bool {
        !self.wants.is_empty() || !self.lent.is_empty()
    }

    /// When the job ends at the latest, if it has started by `now`.
    pub fn deadline(&self, now: Time) -> Time {
        self.terms.time_limit.map_or(NEVER, |limit| self.started.unwrap_or(now) + limit)
    }
}

/// What one job has of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub busy: Share,
    /// Of `busy`.
    pub units: u32,
    /// Only the same job can use this: it keeps it, or stray processes of its last run may remain.
    pub idle: Share,
    /// Whether it may use `idle` even while others come before it.
    pub keeps: bool,
    /// When all of it is free at the latest.
    pub until: Time,
    /// Its processes are being stopped.
    pub is_leaving: bool,
    /// Whether a run there must not be stopped and started again.
    pub is_fragile: bool,
    /// Its runs never end by themselves.
    pub is_endless: bool,
    /// The memory that its runs have asked for by number.
    pub stated_memory_mb: u64,
}

impl Holding {
    pub fn total(&self) -> Share {
        self.busy + self.idle
    }

    /// What others can use while the job is suspended. Its processes stay on their GPUs, and in the memory that they asked for.
    pub fn lendable(&self) -> Share {
        let kept = Share { gpus: self.total().gpus, memory_mb: self.stated_memory_mb, ..Share::default() };
        self.total() - kept
    }
}
