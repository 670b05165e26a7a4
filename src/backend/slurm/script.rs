//! From a job to what `sbatch` is given. What the job leaves out, the script's own directives and then Slurm decide.

use crate::formats::sbatch::Script;
use crate::model::spec::{Environment, JobSpec, TaskSpec};
use crate::model::{Invalid, bash, label, units};

/// Each is a call of `sbatch`.
const MAX_TASKS: usize = 100;
/// With these, sbatch gives no id of this cluster, or none in time.
const UNFOLLOWED: [&str; 3] = ["wait", "test-only", "clusters"];
const VALUE: &str = "export NODEHOUSE_VALUE=$SLURM_ARRAY_TASK_ID\n";

pub struct Batch {
    /// Counts from 0.
    pub task: usize,
    /// The tasks that it waits for. They come before it.
    pub after: Vec<usize>,
    options: Vec<String>,
    /// The script's own, with a comma after it.
    dependency: String,
    pub script: String,
    /// The script's own.
    pub comment: String,
    pub folder: String,
    pub env: Environment,
}

impl Batch {
    /// `id_of` gives what Slurm calls a task.
    pub fn args(&self, id_of: impl Fn(usize) -> String) -> Vec<String> {
        let mut args = self.options.clone();
        if !self.after.is_empty() {
            let ids: Vec<_> = self.after.iter().map(|task| id_of(*task)).collect();
            args.extend([
                format!("--dependency={}afterok:{}", self.dependency, ids.join(":")),
                "--kill-on-invalid-dep=yes".into(),
            ]);
        }
        args
    }

    /// As a person would type it.
    pub fn shown(&self) -> String {
        let args = self.args(|task| format!("TASK{}", task + 1));
        let is_plain = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=:,./%+@".contains(c));
        let quoted =
            |word: &String| if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
        let args: String = args.iter().map(|arg| format!(" \\\n  {}", quoted(arg))).collect();
        format!("sbatch{args} <<'SCRIPT'\n{}\nSCRIPT", self.script.trim_end())
    }
}

/// In an order in which they can be submitted. `home` stands for `~`; `array_size` is Slurm's `MaxArraySize`.
pub fn batches(spec: &JobSpec, home: &str, array_size: Option<u32>) -> Result<Vec<Batch>, Invalid> {
    if spec.tasks.len() > MAX_TASKS {
        return Err(Invalid::new(
            "tasks",
            format!("On Slurm, a job has at most {MAX_TASKS} tasks; use a sweep for many similar runs."),
        ));
    }
    let is_array = |task: &TaskSpec| task.sweep.is_some() || Script::read(&task.script).value("array").is_some();
    if spec.max_cores.is_some() && (spec.tasks.len() > 1 || !is_array(&spec.tasks[0])) {
        return Err(Invalid::new(
            "max_cores",
            "Slurm can limit the cores held at once only for a job that is one sweep.",
        ));
    }
    let (parents, mut batches) = (spec.dependencies(), Vec::<Batch>::new());
    let is_in = |batches: &[Batch], task: usize| batches.iter().any(|batch| batch.task == task);
    while let Some(next) = (0..parents.len())
        .find(|&task| !is_in(&batches, task) && parents[task].iter().all(|&parent| is_in(&batches, parent)))
    {
        batches.push(Batch { after: parents[next].clone(), ..batch(spec, next, home, array_size)? });
    }
    Ok(batches)
}

fn batch(spec: &JobSpec, index: usize, home: &str, array_size: Option<u32>) -> Result<Batch, Invalid> {
    let (task, own) = (spec.task(index), &spec.tasks[index]);
    let refusal = |field: &str, is_own: bool, message: &str| {
        Invalid::new(if is_own { format!("tasks[{index}].{field}") } else { field.into() }, message)
    };
    if task.work_dir.contains("{value}") || task.work_dir.contains("{job}") {
        let message = "Slurm cannot put {value} or {job} in the working folder. Change to the folder in the command.";
        return Err(refusal("work_dir", !own.work_dir.is_empty(), message));
    }
    let header = Script::read(&task.script);
    if let Some((line, option)) = UNFOLLOWED.iter().find_map(|option| Some((header.line_of(option)?, option))) {
        let message = format!("Line {line}, --{option}: the portal could not follow such a job. Take the option out.");
        return Err(refusal("script", true, &message));
    }
    if let Some(message) = clash(spec, &task, &header) {
        return Err(refusal("script", true, &message));
    }
    let env: Environment = spec.env.clone().into_iter().chain(task.env.clone()).collect();
    let is_array = task.sweep.is_some() || header.value("array").is_some();
    let cores = header.cores_with(task.cores).unwrap_or(1).max(1);
    let folder = task.work_dir.replace("{task}", &(index + 1).to_string());
    let mut options = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        options.extend(value.filter(|it| !it.is_empty()).map(|it| format!("--{name}={it}")))
    };
    let name =
        if spec.tasks.len() > 1 { format!("{}.{}", spec.name, spec.task_label(index)) } else { spec.name.clone() };
    add("job-name", Some(name).filter(|name| header.value("job-name").is_none_or(|own| label(own) != *name)));
    if header.value("chdir").is_some() && !folder.is_empty() {
        let from_home = folder.strip_prefix("~/").unwrap_or(if folder == "~" { "" } else { &folder });
        add("chdir", Some(if folder.starts_with('/') { folder.clone() } else { format!("{home}/{from_home}") }));
    }
    for (option, value) in [
        ("account", &spec.project),
        ("partition", &spec.partition),
        ("qos", &spec.qos),
        ("reservation", &spec.reservation),
    ] {
        add(option, Some(value.clone()));
    }
    add("cpus-per-task", task.cores.map(|cores| cores.to_string()));
    // Only the option that the script uses takes the place of the script's.
    let (memory, shares) = if header.value("mem-per-cpu").is_some() { ("mem-per-cpu", cores) } else { ("mem", 1) };
    add(memory, task.memory_mb.map(|megabytes| format!("{}M", megabytes.div_ceil(shares.into()))));
    let gpus = spec.gpus.map(|count| format!("{}:{count}", spec.gpu_type).trim_start_matches(':').to_owned());
    match header.value("gpus") {
        Some(_) => add("gpus", gpus),
        None => add("gres", gpus.map(|gpus| format!("gpu:{gpus}"))),
    }
    if let Some(own) = header.value("export").filter(|own| !env.is_empty() && !own.to_uppercase().starts_with("ALL")) {
        let own = Some(own).filter(|own| !["NONE", "NIL"].contains(&own.to_uppercase().as_str()));
        add("export", Some(Vec::from_iter(own.into_iter().chain(env.keys().map(String::as_str))).join(",")));
    }
    let at_once = spec.max_cores.map(|most| format!("%{}", (most / cores).max(1))).unwrap_or_default();
    add("time", spec.time_limit_seconds.map(|seconds| seconds.div_ceil(60).to_string()));
    if let Some(sweep) = task.sweep {
        if sweep.start < 0 {
            return Err(refusal("sweep.start", true, "A sweep is an array in Slurm, whose values cannot be negative."));
        }
        if let Some(size) = array_size.filter(|size| sweep.value(sweep.steps()) >= i64::from(*size)) {
            let message =
                format!("This Slurm takes a sweep's values only below {} (its MaxArraySize).", units::grouped(size));
            return Err(refusal("sweep.end", true, &message));
        }
        let step = if sweep.step > 1 { format!(":{}", sweep.step) } else { String::new() };
        add("array", Some(format!("{}-{}{step}{at_once}", sweep.start, sweep.value(sweep.steps()))));
    } else if spec.max_cores.is_some() {
        add("array", header.value("array").and_then(|own| own.split('%').next()).map(|own| format!("{own}{at_once}")));
    }
    let mut is_shared = false;
    for (option, field, path, is_own) in [
        ("output", "stdout", &task.stdout, !own.stdout.is_empty()),
        ("error", "stderr", &task.stderr, !own.stderr.is_empty()),
    ] {
        if path.contains('\\') {
            return Err(refusal(field, is_own, "Slurm cannot write to a file with a backslash in its path."));
        }
        is_shared |= !path.is_empty()
            && (is_array && !path.contains("{value}") || spec.tasks.len() > 1 && !is_own && !path.contains("{task}"));
        add(option, Some(pattern(path, is_array, index, home)));
    }
    options.extend(is_shared.then(|| "--open-mode=append".into()));
    options.extend((!task.rerunnable).then(|| "--no-requeue".into()));
    let script = script(&spec.software.around(task)).map_err(|message| refusal("sweep", true, message))?;
    let comment = header.value("comment").unwrap_or_default().into();
    let dependency = header.value("dependency").map(|own| format!("{own},")).unwrap_or_default();
    Ok(Batch { task: index, after: Vec::new(), options, dependency, script, comment, folder, env })
}

/// A directive that could neither hold beside what the job states, nor be replaced by it.
fn clash(spec: &JobSpec, task: &TaskSpec, header: &Script) -> Option<String> {
    let is_either_or = header.value("dependency").is_some_and(|own| own.contains('?'));
    let clashes = [
        ("hold", spec.tasks.len() > 1, "other tasks. Hold the job once it is submitted"),
        ("dependency", is_either_or && !task.depends_on.is_empty(), "depends_on, since it has a ?"),
        ("mem-per-gpu", task.memory_mb.is_some(), "the job's memory. Leave one of them out"),
        ("gpus-per-node", spec.gpus.is_some(), "the job's GPUs. Leave one of them out"),
        ("gpus-per-task", spec.gpus.is_some(), "the job's GPUs. Leave one of them out"),
    ];
    clashes.into_iter().filter(|(_, applies, _)| *applies).find_map(|(option, _, other)| {
        Some(format!("Line {}, --{option}: it cannot be combined with {other}.", header.line_of(option)?))
    })
}

fn pattern(path: &str, is_array: bool, index: usize, home: &str) -> String {
    let path = path.strip_prefix("~/").map_or(path.into(), |rest| format!("{home}/{rest}"));
    let path = path.replace('%', "%%").replace("{task}", &(index + 1).to_string());
    if is_array { path.replace("{job}", "%A").replace("{value}", "%a") } else { path.replace("{job}", "%j") }
}

/// A script is sent as it is, but for a missing `#!` line and the one line that gives a sweep its value.
fn script(task: &TaskSpec) -> Result<String, &'static str> {
    let text = match &task.script {
        script if script.starts_with("#!") => script.clone(),
        script => format!("#!/bin/bash\n{script}{}\n", task.command),
    };
    if task.sweep.is_none() {
        return Ok(text);
    }
    let mut words = text.lines().take(1).flat_map(|line| line.split([' ', '\t', '/']));
    if !words.any(|word| ["bash", "sh", "dash", "ksh", "zsh"].contains(&word)) {
        return Err(
            "On Slurm, only a shell script can be given $NODEHOUSE_VALUE. In this one, write #SBATCH --array and read SLURM_ARRAY_TASK_ID.",
        );
    }
    // Slurm reads directives only up to the first command.
    let (header, body) = bash::split_header(&text);
    Ok(if header.is_empty() { text.clone() } else { format!("{header}{VALUE}{body}") })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn batches_of(spec: serde_json::Value) -> Result<Vec<Batch>, Invalid> {
        batches(&serde_json::from_value::<JobSpec>(spec).unwrap().normalized().unwrap(), "/home/u", Some(1001))
    }

    #[test]
    fn a_task_comes_after_those_that_it_waits_for_and_a_sweep_is_an_array() {
        let solve = json!({"name": "solve", "script": "#!/bin/sh\n#SBATCH -N 2\nsolve", "sweep": {"start": 0, "end": 10, "step": 4}, "stdout": "~/5%-{value}"});
        let tasks = json!([{"command": "merge", "depends_on": ["solve"]}, solve]);
        let batches = batches_of(json!({"name": "it's", "gpus": 2, "time_limit_seconds": 61, "tasks": tasks})).unwrap();
        let shown: Vec<_> = batches.iter().map(|batch| batch.shown().replace(" \\\n ", "")).collect();
        let first =
            "sbatch '--job-name=it'\\''s.solve' --gres=gpu:2 --time=2 --array=0-8:4 --output=/home/u/5%%-%a <<'SCRIPT'";
        assert_eq!(shown[0], format!("{first}\n#!/bin/sh\n#SBATCH -N 2\n{VALUE}solve\nSCRIPT"));
        assert!(
            shown[1].ends_with(
                "--dependency=afterok:TASK2 --kill-on-invalid-dep=yes <<'SCRIPT'\n#!/bin/bash\nmerge\nSCRIPT"
            )
        );
    }

    #[test]
    fn what_the_job_states_takes_the_place_of_the_scripts_own_option() {
        let cases = [
            ("-c 2 --mem-per-cpu=100", json!({"memory_mb": 400}), "--mem-per-cpu=200M"),
            ("--gpus=2", json!({"gpus": 1}), "--gpus=1"),
            ("--export=NONE", json!({"env": {"A": "1"}}), "--export=A"),
            ("--array=1-9%8 -n 2", json!({"max_cores": 4}), "--array=1-9%2"),
            ("--array=1-3", json!({"stdout": "{job}-{value}"}), "--output=%A-%a"),
            ("--array=1-3", json!({"stdout": "all"}), "--output=all --open-mode=append"),
        ];
        for (header, mut spec, expected) in cases {
            spec["script"] = format!("#SBATCH {header}\ntrue").into();
            assert_eq!(batches_of(spec).unwrap()[0].options[1..].join(" "), expected);
        }
        let tasks =
            json!([{"name": "a", "command": "true"}, {"script": "#SBATCH -d afterany:7\ntrue", "depends_on": ["a"]}]);
        assert!(batches_of(json!({"tasks": tasks})).unwrap()[1].shown().contains("=afterany:7,afterok:TASK1"));
    }

    #[test]
    fn what_slurm_cannot_express_is_refused_by_its_field() {
        let sweep = |script, start, end| json!({"tasks": [{"script": script, "sweep": {"start": start, "end": end}}]});
        let cases = [
            (sweep("true", -1, 5), "tasks[0].sweep.start"),
            (sweep("true", 1, 1001), "tasks[0].sweep.end"),
            (sweep("#!/usr/bin/python3\npass", 1, 5), "tasks[0].sweep"),
            (json!({"script": "true", "max_cores": 4}), "max_cores"),
            (json!({"script": "#SBATCH --wait\ntrue"}), "tasks[0].script"),
            (json!({"tasks": [{"command": "true"}, {"script": "#SBATCH --hold\ntrue"}]}), "tasks[1].script"),
            (json!({"script": "#SBATCH --gpus-per-task=1\ntrue", "gpus": 2}), "tasks[0].script"),
            (json!({"script": "true", "work_dir": "run{job}"}), "work_dir"),
            (json!({"tasks": [{"command": "true", "stderr": "a\\b"}]}), "tasks[0].stderr"),
        ];
        for (spec, field) in cases {
            assert_eq!(batches_of(spec).err().unwrap().field, field);
        }
    }
}
