//! The rules that a submission must meet.

use std::collections::{BTreeMap, HashSet};

use super::*;
use crate::model::exit_codes::ExitCodes;
use crate::model::{check_between, check_label, check_name, hostlist, shorten, units};

const MAX_UNITS: u64 = 10_000_000;
const MAX_DRAFT_BYTES: usize = 4 << 20;
/// Any part of a job must fit one message on the link, with its grants.
const MAX_JOB_BYTES: usize = 6 << 20;
const MAX_RETRIES: u32 = 100;
const MAX_ENTRIES: usize = 100;
const MAX_JOB_DEPENDENCIES: usize = 1000;

impl JobSpec {
    /// For a job that is configuring. Its parts may not fit together yet, so only their sizes are judged.
    pub fn check_draft(&self) -> Result<(), Invalid> {
        self.check_labels()?;
        check_resources(self.cores, self.memory_mb)?;
        check_units(self.min_units, None)?;
        self.time_limit_seconds.into_iter().try_for_each(check_time_limit)?;
        self.notify.check().map_err(|fault| fault.within("notify"))?;
        check_entries("node_groups", self.node_groups.len(), MAX_ENTRIES)?;
        self.node_groups.iter().try_for_each(|group| check_name("node_groups", group))?;
        check_properties(&self.properties)?;
        refuse_if(!self.script.is_empty(), "script", "A job that is configuring has its scripts in its tasks.")?;
        for (index, task) in self.tasks.iter().enumerate() {
            let sweep = task.sweep.iter().try_for_each(|sweep| sweep.check().map_err(|fault| fault.within("sweep")));
            let limit = task.time_limit_seconds.into_iter().try_for_each(check_time_limit);
            let counts = check_units_per_node(task).and(check_units(task.min_units, task.max_units));
            let checked = check_label("name", &task.name).and(sweep).and(limit).and(counts).and(check_kind(task));
            checked.map_err(|fault| fault.within(&format!("tasks[{index}]")))?;
        }
        self.check_size()?;
        self.check_bytes(MAX_DRAFT_BYTES)
    }

    fn check_bytes(&self, most: usize) -> Result<(), Invalid> {
        let is_large = serde_json::to_vec(self).is_ok_and(|json| json.len() > most);
        refuse_if(is_large, "tasks", &format!("A job's description is at most {} MiB.", most >> 20))
    }

    fn check_size(&self) -> Result<(), Invalid> {
        let message = format!("A job has at most {MAX_TASKS} tasks; use a sweep for many similar runs.");
        refuse_if(self.tasks.len() > MAX_TASKS, "tasks", &message)?;
        let message = format!("A job has at most {} runs in all; split this one.", units::grouped(MAX_SUBTASKS));
        refuse_if(self.subtasks() > MAX_SUBTASKS, "tasks", &message)
    }

    fn check_labels(&self) -> Result<(), Invalid> {
        let Self { name, project, partition, qos, reservation, gpu_type, .. } = self;
        let labels = [("name", name), ("project", project), ("partition", partition), ("qos", qos)];
        let labels = labels.into_iter().chain([
            ("reservation", reservation),
            ("gpu_type", gpu_type),
            ("template", &self.template),
        ]);
        labels.into_iter().try_for_each(|(field, text)| check_label(field, text))
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        self.check_labels()?;
        let has_gpus = (0..self.tasks.len()).any(|index| self.gpus_of(index) > 0);
        if self.gpus == Some(0) || !has_gpus && !self.gpu_type.is_empty() {
            return Err(Invalid::new("gpus", "Ask for at least one GPU, or leave out both their number and type."));
        }
        check_resources(self.cores, self.memory_mb)?;
        check_paths(&self.work_dir, &self.stdout, &self.stderr)?;
        self.software.check()?;
        check_environment("env", &self.env)?;
        self.base_env.iter().try_for_each(|env| check_environment("base_env", env))?;
        self.node_groups.iter().try_for_each(|group| check_name("node_groups", group))?;
        self.time_limit_seconds.into_iter().try_for_each(check_time_limit)?;
        self.check_placement()?;
        self.check_conduct()?;
        if self.tasks.is_empty() {
            return Err(Invalid::new("tasks", "The job has nothing to run: give it a command or a script."));
        }
        if self.tasks.len() > MAX_TASKS {
            return self.check_size();
        }
        for index in 0..self.tasks.len() {
            self.check_task(index).map_err(|fault| fault.within(&format!("tasks[{index}]")))?;
            let (least, _) = self.tasks[index].units();
            if self.max_units.is_some_and(|most| most < least) {
                let message =
                    format!("One run needs {}, more than the job may hold at once.", units::count(least, "unit"));
                return Err(Invalid::new("max_units", message));
            }
            let cores = self.needs(index).0.saturating_mul(least);
            if self.max_cores.is_some_and(|most| most < cores) {
                let message =
                    format!("One run needs {}, more than the job may hold at once.", units::count(cores, "core"));
                return Err(Invalid::new("max_cores", message));
            }
        }
        self.check_size()?;
        self.check_bytes(MAX_JOB_BYTES)?;
        self.check_for_cycles()
    }

    fn check_placement(&self) -> Result<(), Invalid> {
        check_units(self.min_units, self.max_units)?;
        check_nodes("nodes", &self.nodes)?;
        check_nodes("excluded_nodes", &self.excluded_nodes)?;
        check_entries("node_groups", self.node_groups.len(), MAX_ENTRIES)?;
        check_entries("licenses", self.licenses.len(), MAX_ENTRIES)?;
        for (name, count) in &self.licenses {
            check_name("licenses", name)?;
            refuse_if(*count == 0, "licenses", &format!("Ask for at least one licence of {name}, or leave it out."))?;
        }
        let NodeFilter { min_cores, max_cores, min_memory_mb, max_memory_mb } = self.node_filter;
        let is_empty = max_cores.is_some_and(|most| Some(most) < min_cores)
            || max_memory_mb.is_some_and(|most| Some(most) < min_memory_mb);
        refuse_if(is_empty, "node_filter", "No node can pass this filter: its minimum is above its maximum.")?;
        let spreads = self.single_node && self.unit == Unit::Node && self.min_units > Some(1);
        refuse_if(spreads, "single_node", "A job on a single node cannot hold several nodes.")
    }

    fn check_conduct(&self) -> Result<(), Invalid> {
        check_outcomes(&self.valid_exit_codes, Some(self.retries))?;
        check_properties(&self.properties)?;
        check_entries("depends_on", self.depends_on.len(), MAX_JOB_DEPENDENCIES)?;
        self.notify.check().map_err(|fault| fault.within("notify"))?;
        let count = |kind| self.tasks.iter().filter(|task| task.kind == kind).count();
        for kind in [TaskKind::NodePrep, TaskKind::NodeRelease, TaskKind::Service] {
            refuse_if(count(kind) > 1, "tasks", &format!("A job has at most one task of the kind {kind}."))?;
        }
        let (basic, services) = (count(TaskKind::Basic), count(TaskKind::Service));
        refuse_if(basic > 0 && services > 0, "tasks", "A service task cannot share its job with basic tasks.")?;
        let message = "The job only prepares or releases nodes. Add a task that does its work.";
        refuse_if(!self.tasks.is_empty() && basic + services == 0, "tasks", message)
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
        for (field, words) in [("arguments", &task.arguments), ("sbatch_options", &task.sbatch_options)] {
            refuse_if(!words.is_empty() && task.script.is_empty(), field, &format!("Only a script takes {field}."))?;
            check_text(field, &words.join(" "), MAX_COMMAND_BYTES)?;
        }
        let is_wrapped = !self.software.is_empty() && !task.arguments.is_empty();
        refuse_if(is_wrapped, "arguments", "A script with arguments must load its software itself.")?;
        check_resources(task.cores, task.memory_mb)?;
        check_paths(&task.work_dir, &task.stdout, &task.stderr)?;
        check_environment("env", &task.env)?;
        task.sweep.iter().try_for_each(|sweep| sweep.check().map_err(|fault| fault.within("sweep")))?;
        if task.asterisk && task.value(1).is_none() {
            return Err(Invalid::new("asterisk", "Only a sweep has a value to put in place of *."));
        }
        check_text("stdin", &task.stdin, MAX_PATH_BYTES)?;
        check_label("group", &task.group)?;
        task.time_limit_seconds.into_iter().try_for_each(check_time_limit)?;
        check_outcomes(&task.valid_exit_codes, task.retries)?;
        refuse_if(task.fail_job_after == Some(0), "fail_job_after", "Give at least 1, or leave it out.")?;
        check_properties(&task.properties)?;
        self.check_spread(task)?;
        check_kind(task)?;
        let basic = || self.tasks.iter().filter(|other| other.kind == TaskKind::Basic);
        for name in &task.depends_on {
            if name.is_empty() || !basic().any(|other| other.name == *name) {
                return Err(Invalid::new("depends_on", format!("The job has no task named {:?}.", shorten(name, 70))));
            }
        }
        for name in &task.depends_on_groups {
            if name.is_empty() || !basic().any(|other| other.group == *name) {
                let message = format!("The job has no task in the group {:?}.", shorten(name, 70));
                return Err(Invalid::new("depends_on_groups", message));
            }
        }
        Ok(())
    }

    fn check_spread(&self, task: &TaskSpec) -> Result<(), Invalid> {
        check_units(task.min_units, task.max_units)?;
        check_units_per_node(task)?;
        let each = task.units_per_node.unwrap_or(1);
        let required = check_nodes("required_nodes", &task.required_nodes)?;
        let allowed = if required.is_empty() { Vec::new() } else { check_nodes("nodes", &self.nodes)? };
        let allowed: HashSet<_> = allowed.into_iter().collect();
        if let Some(node) = required.iter().find(|node| !allowed.is_empty() && !allowed.contains(*node)) {
            return Err(Invalid::new("required_nodes", format!("{node} is not among the job's nodes.")));
        }
        refuse_if(required.len() > 1000, "required_nodes", "A task can require at most 1,000 nodes.")?;
        let (least, most) = task.units();
        refuse_if(most < least, "max_units", &format!("One run needs at least {}.", units::count(least, "unit")))?;
        refuse_if(
            least % each != 0,
            "units_per_node",
            &format!("{least} units cannot be shared out as {each} on each node."),
        )?;
        let message = "A run has a unit on each required node, so ask for at least as many.";
        refuse_if(((least / each) as usize) < required.len(), "min_units", message)?;
        let has_nodes = required.len() > 1 || task.units_per_node.is_some_and(|each| least > each);
        let spreads = has_nodes || self.unit == Unit::Node && least > 1;
        refuse_if(
            self.single_node && spreads,
            "min_units",
            "This needs several nodes, but the job is to have only one.",
        )?;
        Some(&task.node_group).filter(|group| !group.is_empty()).map_or(Ok(()), |it| check_name("node_group", it))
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

fn refuse_if(is_wrong: bool, field: &str, message: &str) -> Result<(), Invalid> {
    if is_wrong { Err(Invalid::new(field, message)) } else { Ok(()) }
}

fn check_kind(task: &TaskSpec) -> Result<(), Invalid> {
    let only_basic = [
        ("sweep", task.sweep.is_some()),
        ("min_units", task.min_units.is_some()),
        ("max_units", task.max_units.is_some()),
        ("units_per_node", task.units_per_node.is_some()),
        ("required_nodes", !task.required_nodes.is_empty()),
        ("group", !task.group.is_empty()),
        ("depends_on", !task.depends_on.is_empty()),
        ("depends_on_groups", !task.depends_on_groups.is_empty()),
        ("retries", task.retries.is_some()),
    ];
    let only_work = [
        ("cores", task.cores.is_some()),
        ("memory_mb", task.memory_mb.is_some()),
        ("gpus", task.gpus.is_some()),
        ("node_group", !task.node_group.is_empty()),
        ("exclusive", task.exclusive),
        ("fail_job_after", task.fail_job_after.is_some()),
    ];
    let barred = only_basic.iter().filter(|_| task.kind != TaskKind::Basic);
    let mut barred = barred.chain(only_work.iter().filter(|_| !task.kind.is_work()));
    match barred.find(|(_, is_given)| *is_given) {
        Some((field, _)) => Err(Invalid::new(*field, format!("A {} task has no {field}. Leave it out.", task.kind))),
        None => Ok(()),
    }
}

fn check_units(least: Option<u32>, most: Option<u32>) -> Result<(), Invalid> {
    check_between("min_units", least.map(u64::from), 1, MAX_UNITS, units::grouped)?;
    check_between("max_units", most.map(u64::from), 1, MAX_UNITS, units::grouped)?;
    refuse_if(most.is_some() && most < least, "max_units", "The maximum is below the minimum.")
}

fn check_units_per_node(task: &TaskSpec) -> Result<(), Invalid> {
    let is_wrong = task.units_per_node.is_some_and(|each| !(1..=1 << 16).contains(&each));
    refuse_if(is_wrong, "units_per_node", "Choose between 1 and 65,536, or leave it out.")
}

fn check_nodes(field: &str, list: &str) -> Result<Vec<String>, Invalid> {
    hostlist::parse(list).map_err(|why| Invalid::new(field, why))
}

fn check_outcomes(valid_exit_codes: &str, retries: Option<u32>) -> Result<(), Invalid> {
    valid_exit_codes.parse::<ExitCodes>().map_err(|why| Invalid::new("valid_exit_codes", why))?;
    refuse_if(retries > Some(MAX_RETRIES), "retries", &format!("A run is tried again at most {MAX_RETRIES} times."))
}

fn check_entries(field: &str, count: usize, most: usize) -> Result<(), Invalid> {
    refuse_if(count > most, field, &format!("This has {count} entries; the limit is {most}."))
}

fn check_properties(properties: &BTreeMap<String, String>) -> Result<(), Invalid> {
    check_entries("properties", properties.len(), MAX_ENTRIES)?;
    properties
        .iter()
        .try_for_each(|(name, value)| check_label("properties", name).and(check_text("properties", value, 4096)))
}

pub fn check_time_limit(seconds: u64) -> Result<(), Invalid> {
    let refusal = || Invalid::new("time_limit_seconds", "A time limit is between a second and ten years.");
    (1..=MAX_TIME_LIMIT_SECONDS).contains(&seconds).then_some(()).ok_or_else(refusal)
}

pub fn check_resources(cores: Option<u32>, memory_mb: Option<u64>) -> Result<(), Invalid> {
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
    fn a_job_that_no_message_to_a_node_could_hold_is_refused() {
        let env = BTreeMap::from_iter((0..15).map(|n| (format!("V{n}"), "\u{1}".repeat(100_000))));
        assert!(normalized(json!({"script": "true", "env": env})).unwrap_err().message.contains("at most 6 MiB"));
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
            (json!({"script": "true", "min_units": 3, "max_units": 2}), "max_units"),
            (json!({"script": "true", "nodes": "n[1-"}), "nodes"),
            (json!({"script": "true", "valid_exit_codes": "0,x"}), "valid_exit_codes"),
            (json!({"script": "true", "licenses": {"ansys": 0}}), "licenses"),
            (json!({"script": "true", "notify": {"webhook": "ftp://x"}}), "notify.webhook"),
            (json!({"tasks": [{"command": "true", "kind": "node_prep"}]}), "tasks"),
            (json!({"tasks": [{"command": "true", "kind": "service", "min_units": 2}]}), "tasks[0].min_units"),
            (json!({"tasks": [{"command": "true", "min_units": 5, "units_per_node": 2}]}), "tasks[0].units_per_node"),
            (json!({"tasks": [{"command": "true", "min_units": 1, "required_nodes": "a,b"}]}), "tasks[0].min_units"),
            (json!({"tasks": [{"command": "true", "depends_on_groups": ["a"]}]}), "tasks[0].depends_on_groups"),
            (json!({"tasks": [{"command": "true", "group": "a", "depends_on_groups": ["a"]}]}), "tasks[0].depends_on"),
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
