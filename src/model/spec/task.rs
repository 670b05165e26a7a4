//! One task of a job, and one run of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Environment;
use crate::model::attempt::Attempt;
use crate::model::batch::Batch;
use crate::model::sweep::{self, Sweep};
use crate::model::{hostlist, shorten, words};

/// As `stderr`: the portal keeps the errors, although the output goes to a file.
pub const KEPT_APART: &str = "/dev/stderr";

words! {
    #[derive(Default)]
    TaskKind {
        /// Runs once, or once for each value of its sweep.
        #[default]
        Basic = "basic",
        /// Runs on each node as it joins the job, before any other task there. If it fails, the job does without the node.
        NodePrep = "node_prep",
        /// Runs on each node as it leaves the job, also after a cancel.
        NodeRelease = "node_release",
        /// Runs on each unit that the job can get, and is started again when it exits, until the job is stopped.
        Service = "service",
    }
}

impl TaskKind {
    /// Whether it is the job's own work, and not the care of its nodes.
    pub fn is_work(self) -> bool {
        matches!(self, Self::Basic | Self::Service)
    }
}

/// A `command` or a `script`. Resources, folder and files that are left out are the job's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSpec {
    pub name: String,
    pub kind: TaskKind,
    /// Run by bash.
    pub command: String,
    /// Run by the interpreter on its `#!` line, or else by bash.
    pub script: String,
    /// For the script.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub arguments: Vec<String>,
    /// Words of sbatch's command line, such as `--time=5`. They win over the script's `#SBATCH` lines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sbatch_options: Vec<String>,
    /// Each value is in `$NODEHOUSE_VALUE`, and `{value}` stands for it in paths.
    pub sweep: Option<Sweep>,
    /// Also replace `*` in the command and in file paths by the value, as HPC Pack does.
    pub asterisk: bool,
    pub cores: Option<u32>,
    pub memory_mb: Option<u64>,
    pub gpus: Option<u32>,
    /// The fewest of the job's units that one run needs, on as many nodes as that takes. Defaults to 1.
    pub min_units: Option<u32>,
    /// The most that one run takes, if they are free when it starts. Defaults to `min_units`.
    pub max_units: Option<u32>,
    /// A run has exactly this many of its units on each of its nodes.
    pub units_per_node: Option<u32>,
    /// A host list. A run has all of these nodes, and no other.
    pub required_nodes: String,
    /// Run only on those of the job's nodes that are in this group.
    pub node_group: String,
    /// A run has its nodes to itself, even within its job.
    pub exclusive: bool,
    /// For each run, from its own start.
    pub time_limit_seconds: Option<u64>,
    pub work_dir: String,
    /// A file for standard input, written as `stdout` is.
    pub stdin: String,
    /// A file for standard output, relative to the working folder; `{job}`, `{task}` and `{value}` are
    /// replaced. Without one, the portal keeps the output.
    pub stdout: String,
    /// A file for standard error. Without one, it goes where standard output goes. With `/dev/stderr`, the portal keeps it.
    pub stderr: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
    /// A label that other tasks can depend on.
    pub group: String,
    /// Names of tasks that must finish first. If one of them fails, this task is canceled.
    pub depends_on: Vec<String>,
    /// Likewise for all tasks of these groups.
    pub depends_on_groups: Vec<String>,
    /// Whether it may run again when its node is lost or needed. Defaults to true.
    pub rerunnable: bool,
    pub valid_exit_codes: String,
    pub retries: Option<u32>,
    /// The job is stopped, and fails, once this many of the task's subtasks have failed.
    pub fail_job_after: Option<u32>,
    #[schema(value_type = BTreeMap<String, String>)]
    pub properties: BTreeMap<String, String>,
    #[schema(read_only)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
}

impl Default for TaskSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            kind: TaskKind::Basic,
            command: String::new(),
            script: String::new(),
            arguments: Vec::new(),
            sbatch_options: Vec::new(),
            sweep: None,
            asterisk: false,
            cores: None,
            memory_mb: None,
            gpus: None,
            min_units: None,
            max_units: None,
            units_per_node: None,
            required_nodes: String::new(),
            node_group: String::new(),
            exclusive: false,
            time_limit_seconds: None,
            work_dir: String::new(),
            stdin: String::new(),
            stdout: String::new(),
            stderr: String::new(),
            env: Environment::new(),
            group: String::new(),
            depends_on: Vec::new(),
            depends_on_groups: Vec::new(),
            rerunnable: true,
            valid_exit_codes: String::new(),
            retries: None,
            fail_job_after: None,
            properties: BTreeMap::new(),
            batch: None,
        }
    }
}

/// One run of a task, with its value filled in. Empty paths are unset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Run {
    pub value: Option<i64>,
    pub command: String,
    pub work_dir: String,
    pub stdin: String,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    /// Fills in what is known once it has started: the node, and any files that the scheduler has named.
    pub fn in_attempt(self, attempt: Option<&Attempt>) -> Self {
        match attempt {
            None => self,
            Some(attempt) if attempt.stdout.is_empty() => self.on(&attempt.node),
            Some(attempt) => Self { stdout: attempt.stdout.clone(), stderr: attempt.stderr.clone(), ..self },
        }
    }

    /// Fills in the node.
    pub fn on(self, node: &str) -> Self {
        Self { stdout: self.stdout.replace("{node}", node), stderr: self.stderr.replace("{node}", node), ..self }
    }
}

impl TaskSpec {
    pub fn subtasks(&self) -> u32 {
        self.ranges().iter().map(Sweep::steps).reduce(u32::saturating_add).unwrap_or(1)
    }

    /// The value of a subtask, which counts from 1. Unlike the sweep, this knows of an array's gaps.
    /// The runs of the other kinds of task have their number as their value.
    pub fn value(&self, subtask: u32) -> Option<i64> {
        if self.kind == TaskKind::Basic { sweep::value_among(self.ranges(), subtask) } else { Some(subtask.into()) }
    }

    /// The fewest and the most units of one run.
    pub fn units(&self) -> (u32, u32) {
        let nodes =
            || hostlist::parse(&self.required_nodes).map_or(0, |it| it.len() as u32) * self.units_per_node.unwrap_or(1);
        let least = self.min_units.unwrap_or_else(nodes).max(self.units_per_node.unwrap_or(1));
        (least, self.max_units.unwrap_or(least))
    }

    /// Makes it a sweep over these ranges, in their order.
    pub fn set_ranges(&mut self, ranges: Vec<Sweep>) {
        self.sweep = sweep::span(&ranges);
        if ranges.len() > 1 {
            self.batch.get_or_insert_default().indexes = ranges;
        }
    }

    /// Its values, in order.
    pub fn ranges(&self) -> &[Sweep] {
        let indexes = self.batch.as_ref().map(|batch| &batch.indexes[..]);
        indexes.filter(|indexes| !indexes.is_empty()).unwrap_or(self.sweep.as_slice())
    }

    /// Fills in one subtask's value. `job` is the job's id; `task` and `subtask` count from 1.
    pub fn run(&self, job: &str, task: u32, subtask: u32) -> Run {
        let value = self.value(subtask);
        let starred = |text: &str| match value {
            Some(value) if self.asterisk => sweep::replace_asterisks(text, value),
            _ => text.to_owned(),
        };
        let path = |text: &str| {
            let text = fill(&fill(text, "job", job), "task", &task.to_string());
            value.map_or(text.clone(), |value| fill(&text, "value", &value.to_string()))
        };
        Run {
            value,
            command: starred(&self.command),
            work_dir: path(&self.work_dir),
            stdin: path(&starred(&self.stdin)),
            stdout: path(&starred(&self.stdout)),
            stderr: path(&starred(&self.stderr)),
        }
    }

    /// The name, or else the program without its arguments, which are not for other users to see.
    pub(super) fn program(&self) -> String {
        let word =
            self.command.split_whitespace().find(|word| !word.contains('=')).and_then(|word| word.rsplit('/').next());
        let is_plain =
            |word: &&str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "._-+".contains(c));
        if self.name.is_empty() { shorten(word.filter(is_plain).unwrap_or("script"), 40) } else { self.name.clone() }
    }

    /// The name, or else the start of the first line that does something.
    pub fn summary(&self) -> String {
        let lines = self.name.lines().chain(self.command.lines()).chain(self.script.lines());
        let first = lines.map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        shorten(&first.unwrap_or("script").replace(char::is_control, " "), 40)
    }
}

/// Replaces `{name}`, and `{name:4}` with zeros before a shorter number.
fn fill(text: &str, name: &str, with: &str) -> String {
    let text = text.replace(&format!("{{{name}}}"), with);
    if !text.contains(':') {
        return text;
    }
    (1..=10).fold(text, |text, width| {
        let padded = with.parse::<i64>().map_or(with.into(), |number| format!("{number:0width$}"));
        text.replace(&format!("{{{name}:{width}}}"), &padded)
    })
}
