//! What a user asks for: a job and its tasks.

mod check;
mod task;
mod wishes;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::check::{check_resources, check_time_limit};
pub use self::task::{KEPT_APART, Run, TaskKind, TaskSpec};
pub use self::wishes::{GroupMatch, JobDependency, Milestone, NodeFilter, NodeOrder, Notify, Unit};
use super::Invalid;
use super::batch::{ALLOCATED_BY, ALLOCATED_IN};
use super::priority::Priority;
use super::software::Software;

pub const MAX_TASKS: usize = 1000;
pub const MAX_SUBTASKS: u64 = 10_000_000;
/// Below Linux's limit for one argument or variable, 128 KiB.
pub const MAX_COMMAND_BYTES: usize = 100 * 1024;
pub const MAX_SCRIPT_BYTES: usize = 1024 * 1024;
pub const MAX_PATH_BYTES: usize = 4095;
pub const MIN_MEMORY_MB: u64 = 16;
pub const MAX_MEMORY_MB: u64 = 1 << 30;
pub const MAX_TIME_LIMIT_SECONDS: u64 = 10 * 366 * 86400;

pub type Environment = BTreeMap<String, String>;

/// A job to submit: `tasks`, or a `script`. What is left out takes the site's default.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// Defaults to the first task's name or program.
    pub name: String,
    pub project: String,
    /// The job template that gives its defaults and limits.
    pub template: String,
    pub priority: Option<Priority>,
    pub unit: Unit,
    /// Cores for each unit. A run has one unit unless its task asks for more.
    pub cores: Option<u32>,
    /// Memory for each unit. Defaults to the cores' share of the node.
    pub memory_mb: Option<u64>,
    /// The job starts when it can have this many units at once, and keeps as many while it has work going.
    pub min_units: Option<u32>,
    /// The most units that it grows to. Defaults to as many as its tasks can use.
    pub max_units: Option<u32>,
    /// The most cores that the job holds at once. Defaults to as many as its tasks can use.
    pub max_cores: Option<u32>,
    /// For the whole job, from its start. On Slurm, for each run.
    pub time_limit_seconds: Option<u64>,
    /// Run only on nodes that are in these groups.
    pub node_groups: Vec<String>,
    pub group_match: GroupMatch,
    /// A host list. Run only on these nodes, or on some of them.
    pub nodes: String,
    /// A host list.
    pub excluded_nodes: String,
    pub node_filter: NodeFilter,
    pub node_order: NodeOrder,
    /// No other job runs on its nodes.
    pub exclusive: bool,
    /// All of it runs on one node.
    pub single_node: bool,
    /// How many of each of the site's licences it holds while it runs.
    #[schema(value_type = BTreeMap<String, u32>)]
    pub licenses: BTreeMap<String, u32>,
    /// Whether a job of higher priority may take its place. Defaults to true.
    pub preemptable: Option<bool>,
    pub depends_on: Vec<JobDependency>,
    /// It does not start until it is released.
    pub held: bool,
    /// It does not start before this time.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub hold_until: Option<Timestamp>,
    /// When no task is left, it keeps its `min_units` and waits for more tasks.
    pub run_until_canceled: bool,
    /// The first run that fails stops the job.
    pub fail_on_task_failure: bool,
    /// A task runs once those that it depends on have ended, even if they did not finish.
    pub run_dependents_anyway: bool,
    /// Those that count as success, such as `0,3,10..20`. Defaults to `0`.
    pub valid_exit_codes: String,
    /// How often a run that fails is tried again.
    pub retries: u32,
    pub notify: Notify,
    /// Notes of the owner's own. They have no effect.
    #[schema(value_type = BTreeMap<String, String>)]
    pub properties: BTreeMap<String, String>,
    /// Slurm's partition, or several with commas between them.
    pub partition: String,
    pub qos: String,
    pub reservation: String,
    /// GPUs for each unit; on Slurm, on each node of a run.
    pub gpus: Option<u32>,
    /// Defaults to any.
    pub gpu_type: String,
    /// Defaults to the owner's home, from which a relative path or `~/` also starts.
    pub work_dir: String,
    /// A file for standard output; see the task's `stdout`.
    pub stdout: String,
    /// A file for standard error; see the task's `stderr`.
    pub stderr: String,
    /// What every task runs in.
    pub software: Software,
    /// Variables added to the environment.
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
    /// The environment to start from, in place of the owner's login environment.
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_env: Option<Environment>,
    /// Short for one task with this script.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub script: String,
    pub tasks: Vec<TaskSpec>,
    /// The launch whose app it serves. Only launching makes such a job.
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schema(read_only)]
    pub launch: String,
    /// Of a stored job that headers have filled in; see [`JobSpec::without_headers`].
    #[schema(ignore)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated: Option<Box<JobSpec>>,
}

/// Without a BOM, and with Unix line ends. A lone CR stays, unless the text has no other line end.
pub fn unix_text(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\n') { text.replace("\r\n", "\n") } else { text.replace('\r', "\n") }
}

impl JobSpec {
    /// If it only holds nodes for an `srun` or `salloc`: that command's line, and its folder.
    pub fn allocated_by(&self) -> Option<(&str, &str)> {
        let folder = self.properties.get(ALLOCATED_IN).map_or("", String::as_str);
        self.properties.get(ALLOCATED_BY).map(|line| (line.as_str(), folder))
    }

    /// A copy would hold nodes for a command that has gone.
    pub fn check_repeatable(&self) -> Result<(), Invalid> {
        match self.allocated_by() {
            None => self.check_serves_no_app(),
            Some(_) => {
                Err(Invalid::new("", "This job belongs to an srun or salloc, and cannot be repeated. Run that again."))
            }
        }
    }

    /// A copy of a launch's job would start an app that nothing leads to.
    pub fn check_serves_no_app(&self) -> Result<(), Invalid> {
        match self.launch.is_empty() {
            true => Ok(()),
            false => Err(Invalid::new("", "This job serves an app, and cannot be repeated. Launch the app again.")),
        }
    }

    /// Brings a submission to its stored form, which has tasks, a name and Unix line ends, and checks it.
    pub fn normalized(mut self) -> Result<Self, Invalid> {
        let as_script = !self.script.is_empty();
        if as_script && !self.tasks.is_empty() {
            return Err(Invalid::new("script", "Give either a script or tasks, not both."));
        }
        if as_script {
            self.tasks.push(TaskSpec { script: std::mem::take(&mut self.script), ..TaskSpec::default() });
        }
        for task in &mut self.tasks {
            for text in [&mut task.command, &mut task.script] {
                *text = unix_text(text.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace()));
            }
        }
        self.name = self.name.trim().to_owned();
        if self.name.is_empty() {
            self.name = self.tasks.iter().find(|task| task.kind.is_work()).map(TaskSpec::program).unwrap_or_default();
        }
        self.node_groups.iter_mut().for_each(|group| group.make_ascii_lowercase());
        self.licenses = self.licenses.into_iter().map(|(name, count)| (name.to_ascii_lowercase(), count)).collect();
        self.tasks.iter_mut().for_each(|task| task.node_group.make_ascii_lowercase());
        self.check().map_err(|fault| match fault.field.as_str() {
            "tasks[0].script" | "tasks[0].command" if as_script => Invalid { field: "script".into(), ..fault },
            _ => fault,
        })?;
        Ok(self)
    }

    /// A stored job without what its scripts' headers filled in, so that a copy obeys a changed header.
    pub fn without_headers(self) -> Self {
        let Some(mut stated) = self.stated else { return self };
        stated.tasks.iter_mut().zip(self.tasks).for_each(|(task, stored)| task.script = stored.script);
        Self { base_env: self.base_env.or(stated.base_env), ..*stated }
    }

    /// The task at `index` with what it leaves to the job filled in.
    pub fn task(&self, index: usize) -> TaskSpec {
        let mut task = self.tasks[index].clone();
        task.cores = task.cores.or(self.cores);
        task.memory_mb = task.memory_mb.or(self.memory_mb);
        task.gpus = Some(self.gpus_of(index)).filter(|gpus| *gpus > 0);
        task.retries =
            task.retries.or(Some(self.retries)).filter(|retries| *retries > 0 && task.kind == TaskKind::Basic);
        let texts = [
            (&mut task.work_dir, &self.work_dir),
            (&mut task.stdout, &self.stdout),
            (&mut task.stderr, &self.stderr),
            (&mut task.valid_exit_codes, &self.valid_exit_codes),
        ];
        for (own, inherited) in texts {
            if own.is_empty() {
                own.clone_from(inherited);
            }
        }
        task
    }

    /// What messages call the task at `index`: its name, or else its number.
    pub fn task_label(&self, index: usize) -> String {
        let name = &self.tasks[index].name;
        if name.is_empty() { (index + 1).to_string() } else { name.clone() }
    }

    /// The cores and the stated memory of one unit of the task at `index`.
    pub fn needs(&self, index: usize) -> (u32, Option<u64>) {
        let task = &self.tasks[index];
        (task.cores.or(self.cores).unwrap_or(1), task.memory_mb.or(self.memory_mb))
    }

    /// Of one unit of the task at `index`.
    pub fn gpus_of(&self, index: usize) -> u32 {
        let task = &self.tasks[index];
        let gpus = task.gpus.or(self.gpus).unwrap_or(u32::from(self.unit == Unit::Gpu));
        if task.kind.is_work() { gpus } else { 0 }
    }

    pub fn subtasks(&self) -> u64 {
        self.tasks.iter().filter(|task| task.kind.is_work()).map(|task| u64::from(task.subtasks())).sum()
    }

    /// For each task, the indexes of the tasks that it waits for.
    pub fn dependencies(&self) -> Vec<Vec<usize>> {
        let (mut named, mut grouped) = (HashMap::<&str, Vec<usize>>::new(), HashMap::<&str, Vec<usize>>::new());
        for (index, task) in self.tasks.iter().enumerate().filter(|(_, task)| task.kind == TaskKind::Basic) {
            named.entry(&task.name).or_default().push(index);
            grouped.entry(&task.group).or_default().push(index);
        }
        let parents = |task: &TaskSpec| {
            let by_name = BTreeSet::from_iter(&task.depends_on).into_iter().filter_map(|it| named.get(it.as_str()));
            let by_group =
                BTreeSet::from_iter(&task.depends_on_groups).into_iter().filter_map(|it| grouped.get(it.as_str()));
            Vec::from_iter(by_name.chain(by_group).flatten().copied().collect::<BTreeSet<_>>())
        };
        self.tasks.iter().map(parents).collect()
    }
}
