//! The headers of all of a job's scripts, beside what the job states outside them, which wins.

use super::lines::place;
use super::{Ask, Script};
use crate::model::Invalid;
use crate::model::settings::Settings;
use crate::model::spec::{JobSpec, MAX_MEMORY_MB, MAX_TASKS, MAX_TIME_LIMIT_SECONDS, TaskSpec, Unit};

/// A job's fields, and the options that can fill them.
const FIELDS: [(&str, &[&str]); 28] = [
    ("name", &["job-name"]),
    ("project", &["account"]),
    ("node_groups", &["partition", "constraint"]),
    ("time_limit_seconds", &["time"]),
    ("cores", &["cpus-per-task", "ntasks", "ntasks-per-node", "mincpus"]),
    ("memory_mb", &["mem", "mem-per-cpu"]),
    ("work_dir", &["chdir"]),
    ("stdout", &["output"]),
    ("stderr", &["error"]),
    ("sweep", &["array"]),
    ("rerunnable", &["requeue"]),
    ("env", &["export"]),
    ("partition", &["partition"]),
    ("qos", &["qos"]),
    ("reservation", &["reservation"]),
    ("gpus", &["gres", "gpus", "gpus-per-node", "gpus-per-task"]),
    ("gpu_type", &["gres", "gpus", "gpus-per-node", "gpus-per-task"]),
    ("min_units", &["nodes", "ntasks"]),
    ("required_nodes", &["nodelist"]),
    ("nodes", &["nodelist"]),
    ("excluded_nodes", &["exclude"]),
    ("exclusive", &["exclusive"]),
    ("licenses", &["licenses"]),
    ("depends_on", &["dependency"]),
    ("held", &["hold"]),
    ("hold_until", &["begin"]),
    ("stdin", &["input"]),
    ("notify", &["mail-type", "mail-user"]),
];

#[derive(Default)]
pub struct Headers {
    tasks: Vec<TaskHeader>,
    /// Whether the job came as a `script` and no `tasks`.
    is_short: bool,
    is_honoured: bool,
}

struct TaskHeader {
    script: Script,
    /// The fields that the job or the task states.
    stated: Vec<&'static str>,
    warnings: Vec<String>,
}

impl Headers {
    /// Takes a job as it was submitted, so that lines count as its author sees them.
    pub fn of(job: &JobSpec) -> Self {
        let header = |task: &TaskSpec, text: &str| {
            let has = |own: &str, shared: &str| !own.is_empty() || !shared.is_empty();
            let stated = [
                ("name", !job.name.trim().is_empty()),
                ("project", !job.project.is_empty()),
                ("node_groups", !job.node_groups.is_empty()),
                ("time_limit_seconds", job.time_limit_seconds.is_some()),
                ("cores", task.cores.or(job.cores).is_some()),
                ("memory_mb", task.memory_mb.or(job.memory_mb).is_some()),
                ("work_dir", has(&task.work_dir, &job.work_dir)),
                ("stdout", has(&task.stdout, &job.stdout)),
                ("stderr", has(&task.stderr, &job.stderr)),
                ("sweep", task.sweep.is_some()),
                ("rerunnable", !task.rerunnable),
                ("partition", !job.partition.is_empty()),
                ("qos", !job.qos.is_empty()),
                ("reservation", !job.reservation.is_empty()),
                ("gpus", task.gpus.or(job.gpus).is_some()),
                ("gpu_type", !job.gpu_type.is_empty()),
                ("min_units", task.min_units.or(task.units_per_node).is_some() || job.unit != Unit::Core),
                ("required_nodes", !task.required_nodes.is_empty()),
                ("nodes", !job.nodes.is_empty()),
                ("excluded_nodes", !job.excluded_nodes.is_empty()),
                ("licenses", !job.licenses.is_empty()),
                ("depends_on", !job.depends_on.is_empty()),
                ("hold_until", job.hold_until.is_some()),
                ("stdin", !task.stdin.is_empty()),
                ("notify", job.notify != Default::default()),
            ];
            let stated = stated.into_iter().filter_map(|(field, is_stated)| is_stated.then_some(field)).collect();
            let script = Script::with_options(text, &task.sbatch_options);
            TaskHeader { warnings: script.warnings.iter().chain(&script.fault).cloned().collect(), script, stated }
        };
        let is_short = !job.script.is_empty();
        let tasks = match is_short {
            true => vec![header(&TaskSpec::default(), &job.script)],
            false => job.tasks.iter().take(MAX_TASKS).map(|task| header(task, &task.script)).collect(),
        };
        Self { tasks, is_short, is_honoured: false }
    }

    pub fn asks(&self, task: usize) -> Vec<Ask> {
        let Some(TaskHeader { script, stated, .. }) = self.tasks.get(task) else { return Vec::new() };
        let overridden = FIELDS.iter().filter(|(field, _)| stated.contains(field)).flat_map(|(_, options)| *options);
        let is_overridden = |ask: &Ask| overridden.clone().any(|option| ask.option[2..] == **option);
        script.asks().into_iter().map(|ask| Ask { overridden: is_overridden(&ask), ..ask }).collect()
    }

    /// Where Slurm is to judge the script, its faults are among them.
    pub fn warnings(&self, task: usize) -> Vec<String> {
        self.tasks.get(task).map(|header| header.warnings.clone()).unwrap_or_default()
    }

    /// Adds warnings that are about the rest of a task.
    pub fn warn(&mut self, of_task: impl Fn(usize) -> Vec<String>) {
        self.tasks.iter_mut().enumerate().for_each(|(index, header)| header.warnings.extend(of_task(index)));
    }

    /// Adds one about the whole job.
    pub fn note(&mut self, warning: String) {
        self.tasks.first_mut().into_iter().for_each(|header| header.warnings.push(warning.clone()));
    }

    /// The job with what a scheduler that reads the headers itself will find in them. None if there is no more.
    pub fn foreseen(&self, job: &JobSpec) -> Option<JobSpec> {
        let scripts = || self.tasks.iter().map(|header| &header.script).filter(|script| script.is_batch());
        scripts().next().filter(|_| !self.is_honoured)?;
        let first = |own: &str, option| match own {
            "" => scripts().find_map(|script| script.value(option)).unwrap_or_default().to_owned(),
            _ => own.to_owned(),
        };
        let memory = |it: &Script| {
            let per_core =
                it.memory_per_core_mb.map(|each| each.saturating_mul(it.cores_with(None).unwrap_or(1).into()));
            it.memory_mb.or(per_core).map(|all| if all == 0 { MAX_MEMORY_MB } else { all })
        };
        let limit = |it: &Script| it.time_limit_seconds.map(|it| if it == 0 { MAX_TIME_LIMIT_SECONDS } else { it });
        Some(JobSpec {
            project: first(&job.project, "account"),
            partition: first(&job.partition, "partition"),
            qos: first(&job.qos, "qos"),
            reservation: first(&job.reservation, "reservation"),
            cores: job.cores.or(scripts().filter_map(|it| it.cores_with(None)).max()),
            memory_mb: job.memory_mb.or(scripts().filter_map(memory).max()),
            time_limit_seconds: job.time_limit_seconds.or(scripts().filter_map(limit).max()),
            ..job.clone()
        })
    }

    pub fn all_warnings(&self, most: usize) -> Vec<String> {
        let mut all = Vec::new();
        for (number, header) in (1..).zip(&self.tasks) {
            let task = if self.tasks.len() > 1 { format!("Task {number}. ") } else { String::new() };
            all.extend(header.warnings.iter().map(|warning| format!("{task}{warning}")));
        }
        let unlisted = all.drain(most.min(all.len())..).count();
        all.extend((unlisted > 0).then(|| format!("There are {unlisted} more warnings.")));
        all
    }

    /// For a scheduler that reads no headers itself. Takes the same job, normalized, and leaves it to be checked again.
    pub fn honour(&mut self, job: &mut JobSpec, user: &str, site: &Settings) -> Result<(), Invalid> {
        for (index, header) in self.tasks.iter().enumerate() {
            if let Some(refusal) = header.script.builtin_refusal() {
                return Err(Invalid::new(self.script_field(index), refusal));
            }
        }
        let Some(first) = self.tasks.iter().find(|header| header.script.is_batch()) else { return Ok(()) };
        self.is_honoured = true;
        let is_named = first.stated.contains(&"name");
        let mut stated = JobSpec { name: if is_named { job.name.clone() } else { String::new() }, ..job.clone() };

        self.settle("name", &mut job.name, |script| script.value("job-name").map(String::from));
        self.settle("project", &mut job.project, |script| script.value("account").map(String::from));
        self.settle("node_groups", &mut job.node_groups, |script| {
            Some(script.node_groups()).filter(|it| !it.is_empty())
        });
        self.settle("reservation", &mut job.reservation, |script| script.value("reservation").map(String::from));
        self.settle("excluded_nodes", &mut job.excluded_nodes, |script| script.value("exclude").map(String::from));
        self.settle("exclusive", &mut job.exclusive, |script| script.line_of("exclusive").map(|_| true));
        self.settle("held", &mut job.held, |script| script.line_of("hold").map(|_| true));
        self.settle("gpu_type", &mut job.gpu_type, |script| script.wishes().ok()?.gpu_type);
        self.settle("nodes", &mut job.nodes, |script| script.wishes().ok()?.allowed_nodes);
        self.settle("licenses", &mut job.licenses, |script| script.wishes().ok()?.licenses);
        self.settle("depends_on", &mut job.depends_on, |script| script.wishes().ok()?.depends_on);
        self.settle("hold_until", &mut job.hold_until, |script| script.wishes().ok()?.begin.map(Some));
        self.settle("notify", &mut job.notify, |script| script.wishes().ok()?.notify);
        for (index, header) in self.tasks.iter_mut().enumerate().filter(|(_, header)| header.script.is_batch()) {
            header.warnings.extend(header.script.builtin_warnings());
            header.warnings.extend(header.script.fill(job, index, user, site));
        }
        // What is large is kept once.
        stated.base_env.take_if(|_| job.base_env.is_some());
        stated.tasks.iter_mut().for_each(|task| task.script.clear());
        job.stated = Some(Box::new(stated));
        Ok(())
    }

    /// The numbers of nodes between which a job's sole script leaves the choice, rising.
    pub fn node_counts(&self) -> Vec<u32> {
        match &self.tasks[..] {
            [only] => only.script.node_counts(),
            _ => Vec::new(),
        }
    }

    /// Chooses one of [`Self::node_counts`], and gives the job that [`Self::honour`] will then make.
    pub fn choose_nodes(&mut self, nodes: u32, job: &JobSpec, user: &str, site: &Settings) -> Result<JobSpec, Invalid> {
        self.tasks[0].script.nodes = Some(nodes);
        let (mut job, warnings) = (JobSpec { base_env: None, ..job.clone() }, self.tasks[0].warnings.clone());
        self.honour(&mut job, user, site)?;
        self.tasks[0].warnings = warnings;
        site.apply_defaults(&mut job);
        job.normalized()
    }

    /// Whether it is to wait for its owner's earlier jobs of its name.
    pub fn is_singleton(&self) -> bool {
        let open = self.tasks.iter().filter(|header| !header.stated.contains(&"depends_on"));
        open.filter_map(|header| header.script.value("dependency")).any(|it| it.to_lowercase().contains("singleton"))
    }

    pub fn runs(&self, task: usize) -> u32 {
        self.tasks.get(task).map_or(1, |header| header.script.runs())
    }

    /// The name that the first script gives a job which has none of its own.
    pub fn name(&self) -> Option<&str> {
        self.tasks.iter().filter(|it| !it.stated.contains(&"name")).find_map(|it| it.script.value("job-name"))
    }

    /// Lays a refusal of a field to the line that filled it.
    pub fn blame(&self, fault: Invalid) -> Invalid {
        let in_task = fault.field.strip_prefix("tasks[").and_then(|rest| rest.split_once("]."));
        let (task, field) =
            in_task.map_or((None, &*fault.field), |(index, field)| (index.parse::<usize>().ok(), field));
        let field = field.split('.').next().unwrap_or(field);
        let options = FIELDS.iter().filter(|(name, _)| *name == field).flat_map(|(_, options)| *options);
        for (index, header) in self.tasks.iter().enumerate().filter(|(index, _)| task.is_none_or(|it| it == *index)) {
            let was_filled = self.is_honoured && !header.stated.contains(&field);
            if let Some(places) = header.places(options.clone()).filter(|_| was_filled) {
                return Invalid::new(self.script_field(index), format!("{places}: {}", fault.message));
            }
        }
        fault
    }

    /// Of what a job has only once, the first script's word holds.
    fn settle<T: PartialEq>(&mut self, field: &str, place: &mut T, asked: impl Fn(&Script) -> Option<T>) {
        let mut is_settled = false;
        for header in self.tasks.iter_mut().filter(|header| !header.stated.contains(&field)) {
            match asked(&header.script) {
                Some(value) if !is_settled => (*place, is_settled) = (value, true),
                Some(value) if value != *place => {
                    let options = FIELDS.iter().filter(|(name, _)| *name == field).flat_map(|(_, options)| *options);
                    let text = "ignored, because an earlier task's script settles this for the whole job.";
                    header.warnings.extend(header.places(options).map(|places| format!("{places}: {text}")));
                }
                _ => {}
            }
        }
    }

    fn script_field(&self, task: usize) -> String {
        if self.is_short { "script".into() } else { format!("tasks[{task}].script") }
    }
}

impl TaskHeader {
    /// `Line 3, --ntasks and line 4, --cpus-per-task`, for those that the script has.
    fn places<'a>(&self, options: impl Iterator<Item = &'a &'a str> + Clone) -> Option<String> {
        let used = self.script.directives.iter().filter(|it| options.clone().any(|option| *option == it.option.name));
        let places: Vec<_> = used.map(|it| format!("{}, --{}", place(it.line), it.option.name)).collect();
        places.into_iter().reduce(|all, next| format!("{all} and {}", next.to_lowercase()))
    }
}
