//! What a user asks for: a job and its tasks, and the rules that a submission must meet.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::attempt::Attempt;
use super::batch::Batch;
use super::priority::Priority;
use super::sweep::{self, Sweep};
use super::{Invalid, check_label, check_name, shorten, units};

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
    pub priority: Option<Priority>,
    /// Cores for each run of a task.
    pub cores: Option<u32>,
    /// Memory for each run of a task. Defaults to the cores' share of the node.
    pub memory_mb: Option<u64>,
    /// The most cores that the job holds at once. Defaults to as many as its tasks can use.
    pub max_cores: Option<u32>,
    /// For the whole job, from its start. On Slurm, for each run.
    pub time_limit_seconds: Option<u64>,
    /// Run only on nodes that are in all of these groups.
    pub node_groups: Vec<String>,
    /// Slurm's partition, or several with commas between them.
    pub partition: String,
    pub qos: String,
    pub reservation: String,
    /// GPUs for each run, on each of its nodes.
    pub gpus: Option<u32>,
    /// Defaults to any.
    pub gpu_type: String,
    /// Defaults to the owner's home, from which a relative path or `~/` also starts.
    pub work_dir: String,
    /// A file for standard output; see the task's `stdout`.
    pub stdout: String,
    /// A file for standard error; see the task's `stderr`.
    pub stderr: String,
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
    /// Of a stored job that headers have filled in; see [`JobSpec::without_headers`].
    #[schema(ignore)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stated: Option<Box<JobSpec>>,
}

/// A `command` or a `script`. Resources, folder and files that are left out are the job's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSpec {
    pub name: String,
    /// Run by bash.
    pub command: String,
    /// Run by the interpreter on its `#!` line, or else by bash.
    pub script: String,
    /// Each value is in `$NODEHOUSE_VALUE`, and `{value}` stands for it in paths.
    pub sweep: Option<Sweep>,
    /// Also replace `*` in the command and in file paths by the value, as HPC Pack does.
    pub asterisk: bool,
    pub cores: Option<u32>,
    pub memory_mb: Option<u64>,
    pub work_dir: String,
    /// A file for standard output, relative to the working folder; `{job}`, `{task}` and `{value}` are
    /// replaced. Without one, the portal keeps the output.
    pub stdout: String,
    /// A file for standard error. Without one, it goes where standard output goes.
    pub stderr: String,
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
    /// Names of tasks that must finish first. If one of them fails, this task is canceled.
    pub depends_on: Vec<String>,
    /// Whether it may run again when its node is lost. Defaults to true.
    pub rerunnable: bool,
    #[schema(read_only)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
}

impl Default for TaskSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            command: String::new(),
            script: String::new(),
            sweep: None,
            asterisk: false,
            cores: None,
            memory_mb: None,
            work_dir: String::new(),
            stdout: String::new(),
            stderr: String::new(),
            env: Environment::new(),
            depends_on: Vec::new(),
            rerunnable: true,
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

/// Without a BOM, and with Unix line ends. A lone CR stays, unless the text has no other line end.
pub fn unix_text(text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\n') { text.replace("\r\n", "\n") } else { text.replace('\r', "\n") }
}

impl JobSpec {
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
            self.name = self.tasks.first().map(TaskSpec::program).unwrap_or_default();
        }
        self.node_groups.iter_mut().for_each(|group| group.make_ascii_lowercase());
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
        let paths =
            [(&mut task.work_dir, &self.work_dir), (&mut task.stdout, &self.stdout), (&mut task.stderr, &self.stderr)];
        for (own, inherited) in paths {
            if own.is_empty() {
                own.clone_from(inherited);
            }
        }
        task
    }

    /// The cores and the stated memory of one run of the task at `index`.
    pub fn needs(&self, index: usize) -> (u32, Option<u64>) {
        let task = &self.tasks[index];
        (task.cores.or(self.cores).unwrap_or(1), task.memory_mb.or(self.memory_mb))
    }

    pub fn subtasks(&self) -> u64 {
        self.tasks.iter().map(|task| u64::from(task.subtasks())).sum()
    }

    /// For each task, the indexes of the tasks that it waits for.
    pub fn dependencies(&self) -> Vec<Vec<usize>> {
        let mut named = HashMap::<&str, Vec<usize>>::new();
        for (index, task) in self.tasks.iter().enumerate() {
            named.entry(&task.name).or_default().push(index);
        }
        let parents = |task: &TaskSpec| {
            let names: std::collections::BTreeSet<_> = task.depends_on.iter().collect();
            names.into_iter().filter_map(|name| named.get(name.as_str())).flatten().copied().collect()
        };
        self.tasks.iter().map(parents).collect()
    }

    fn check(&self) -> Result<(), Invalid> {
        let Self { name, project, partition, qos, reservation, gpu_type, .. } = self;
        let labels = [("name", name), ("project", project), ("partition", partition), ("qos", qos)];
        let labels = labels.into_iter().chain([("reservation", reservation), ("gpu_type", gpu_type)]);
        labels.into_iter().try_for_each(|(field, text)| check_label(field, text))?;
        if self.gpus == Some(0) || self.gpus.is_none() && !gpu_type.is_empty() {
            return Err(Invalid::new("gpus", "Ask for at least one GPU, or leave out both their number and type."));
        }
        check_resources(self.cores, self.memory_mb)?;
        check_paths(&self.work_dir, &self.stdout, &self.stderr)?;
        check_environment("env", &self.env)?;
        self.base_env.iter().try_for_each(|env| check_environment("base_env", env))?;
        self.node_groups.iter().try_for_each(|group| check_name("node_groups", group))?;
        let mut limits = self.tasks.iter().filter_map(TaskSpec::time_limit_seconds).chain(self.time_limit_seconds);
        limits.try_for_each(check_time_limit)?;
        if self.tasks.is_empty() {
            return Err(Invalid::new("tasks", "The job has nothing to run: give it a command or a script."));
        }
        if self.tasks.len() > MAX_TASKS {
            let message = format!("A job has at most {MAX_TASKS} tasks; use a sweep for many similar runs.");
            return Err(Invalid::new("tasks", message));
        }
        for index in 0..self.tasks.len() {
            self.check_task(index).map_err(|fault| fault.within(&format!("tasks[{index}]")))?;
            let (cores, _) = self.needs(index);
            if self.max_cores.is_some_and(|most| most < cores) {
                let message =
                    format!("One run needs {}, more than the job may hold at once.", units::count(cores, "core"));
                return Err(Invalid::new("max_cores", message));
            }
        }
        if self.subtasks() > MAX_SUBTASKS {
            let message = format!("A job has at most {} runs in all; split this one.", units::grouped(MAX_SUBTASKS));
            return Err(Invalid::new("tasks", message));
        }
        self.check_for_cycles()
    }

    fn check_task(&self, index: usize) -> Result<(), Invalid> {
        let task = &self.tasks[index];
        check_label("name", &task.name)?;
        match (task.command.is_empty(), task.script.is_empty()) {
            (true, true) => return Err(Invalid::new("command", "Type a command or a script to run.")),
            (false, false) => return Err(Invalid::new("script", "A task has a command or a script, not both.")),
            _ => {}
        }
        check_text("command", &task.command, MAX_COMMAND_BYTES)?;
        check_text("script", &task.script, MAX_SCRIPT_BYTES)?;
        check_resources(task.cores, task.memory_mb)?;
        check_paths(&task.work_dir, &task.stdout, &task.stderr)?;
        check_environment("env", &task.env)?;
        task.sweep.iter().try_for_each(|sweep| sweep.check().map_err(|fault| fault.within("sweep")))?;
        if task.asterisk && task.sweep.is_none() {
            return Err(Invalid::new("asterisk", "Only a sweep has a value to put in place of *."));
        }
        let is_known = |name: &&String| !name.is_empty() && self.tasks.iter().any(|other| other.name == **name);
        match task.depends_on.iter().find(|name| !is_known(name)) {
            Some(name) => {
                Err(Invalid::new("depends_on", format!("The job has no task named {:?}.", shorten(name, 70))))
            }
            None => Ok(()),
        }
    }

    fn check_for_cycles(&self) -> Result<(), Invalid> {
        let parents = self.dependencies();
        let mut unmet: Vec<usize> = parents.iter().map(Vec::len).collect();
        let mut ready: Vec<usize> = (0..unmet.len()).filter(|&task| unmet[task] == 0).collect();
        while let Some(done) = ready.pop() {
            for child in (0..parents.len()).filter(|&child| parents[child].contains(&done)) {
                unmet[child] -= 1;
                ready.extend((unmet[child] == 0).then_some(child));
            }
        }
        let Some(stuck) = unmet.iter().position(|&count| count > 0) else { return Ok(()) };
        let message = "This task could never start: the tasks that it waits for go round in a circle.";
        Err(Invalid::new(format!("tasks[{stuck}].depends_on"), message))
    }
}

impl TaskSpec {
    pub fn subtasks(&self) -> u32 {
        self.ranges().iter().map(Sweep::steps).reduce(u32::saturating_add).unwrap_or(1)
    }

    /// The value of a subtask, which counts from 1. Unlike the sweep, this knows of an array's gaps.
    pub fn value(&self, subtask: u32) -> Option<i64> {
        sweep::value_among(self.ranges(), subtask)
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

    /// For each run, beside the job's.
    pub fn time_limit_seconds(&self) -> Option<u64> {
        self.batch.as_ref()?.time_limit_seconds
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
            stdout: path(&starred(&self.stdout)),
            stderr: path(&starred(&self.stderr)),
        }
    }

    /// The name, or else the program without its arguments, which are not for other users to see.
    fn program(&self) -> String {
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

pub fn check_time_limit(seconds: u64) -> Result<(), Invalid> {
    let refusal = || Invalid::new("time_limit_seconds", "A time limit is between a second and ten years.");
    (1..=MAX_TIME_LIMIT_SECONDS).contains(&seconds).then_some(()).ok_or_else(refusal)
}

fn check_resources(cores: Option<u32>, memory_mb: Option<u64>) -> Result<(), Invalid> {
    if cores == Some(0) {
        return Err(Invalid::new("cores", "Ask for at least one core."));
    }
    if memory_mb.is_some_and(|memory| !(MIN_MEMORY_MB..=MAX_MEMORY_MB).contains(&memory)) {
        let (least, most) = (units::memory(MIN_MEMORY_MB), units::memory(MAX_MEMORY_MB));
        return Err(Invalid::new("memory_mb", format!("Ask for between {least} and {most} of memory.")));
    }
    Ok(())
}

fn check_paths(work_dir: &str, stdout: &str, stderr: &str) -> Result<(), Invalid> {
    let paths = [("work_dir", work_dir), ("stdout", stdout), ("stderr", stderr)];
    paths.into_iter().try_for_each(|(field, path)| check_text(field, path, MAX_PATH_BYTES))
}

fn check_text(field: &str, text: &str, most: usize) -> Result<(), Invalid> {
    if text.len() > most {
        let message = format!(
            "This is {} long; the limit is {}.",
            units::count(text.len() as u64, "byte"),
            units::grouped(most as u64)
        );
        return Err(Invalid::new(field, message));
    }
    if text.contains('\0') {
        return Err(Invalid::new(field, "This holds NUL bytes, so it is not plain text. Save it as UTF-8."));
    }
    Ok(())
}

fn check_environment(field: &str, env: &Environment) -> Result<(), Invalid> {
    for (name, value) in env {
        if name.is_empty() || name.len() > 1024 || name.contains(['=', '\0']) {
            return Err(Invalid::new(field, format!("{:?} cannot be the name of a variable.", shorten(name, 70))));
        }
        check_text(field, value, MAX_COMMAND_BYTES).map_err(|fault| Invalid::new(field, format!("{name}: {fault}")))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn normalized(spec: serde_json::Value) -> Result<JobSpec, Invalid> {
        serde_json::from_value::<JobSpec>(spec).unwrap().normalized()
    }

    #[test]
    fn a_script_saved_on_windows_equals_a_clean_one() {
        let clean = normalized(json!({"script": "#!/bin/sh\necho hi\n"})).unwrap();
        assert_eq!(normalized(json!({"script": "\u{feff}\r\n#!/bin/sh\r\necho hi\r\n"})).unwrap(), clean);
        assert_eq!(clean.name, "script");
        assert_eq!(normalized(json!({"tasks": [{"command": "KEY=secret ./solve -p secret"}]})).unwrap().name, "solve");
    }

    #[test]
    fn a_refusal_names_its_field() {
        let waits = |name, other| json!({"name": name, "command": "true", "depends_on": [other]});
        let cases = [
            (json!({}), "tasks"),
            (json!({"script": " \n"}), "script"),
            (json!({"script": "e\0c\0"}), "script"),
            (json!({"script": "true", "cores": 0}), "cores"),
            (json!({"script": "true", "cores": 4, "max_cores": 2}), "max_cores"),
            (json!({"script": "true", "env": {"A=B": ""}}), "env"),
            (json!({"tasks": [{"command": "true", "sweep": {"start": 2, "end": 1}}]}), "tasks[0].sweep.end"),
            (json!({"tasks": [waits("a", "b")]}), "tasks[0].depends_on"),
            (json!({"tasks": [{"command": "true"}, waits("a", "b"), waits("b", "a")]}), "tasks[1].depends_on"),
        ];
        for (spec, field) in cases {
            assert_eq!(normalized(spec.clone()).unwrap_err().field, field, "{spec}");
        }
    }

    #[test]
    fn asterisks_are_replaced_only_on_request() {
        let task = json!({"command": "cp *.dat out", "sweep": {"start": 5, "end": 9}});
        let mut task = normalized(json!({"stdout": "{job}-{value}-**", "tasks": [task]})).unwrap().task(0);
        let plain = task.run("12", 1, 3);
        assert_eq!([plain.command, plain.stdout], ["cp *.dat out", "12-7-**"]);
        task.asterisk = true;
        let starred = task.run("12", 1, 3);
        assert_eq!([starred.command, starred.stdout], ["cp 7.dat out", "12-7-07"]);
    }
}
