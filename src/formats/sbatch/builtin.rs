//! What a script's header means to the built-in scheduler. Each option is honoured, named in a
//! warning, or refused by name.

use super::Script;
use super::lines::place;
use super::options::{Directive, OF_THE_COMMAND, Support};
use super::paths::Patterns;
use super::wishes::Wishes;
use crate::model::batch::{Batch, DEFAULT_PARTITION};
use crate::model::settings::Settings;
use crate::model::spec::{Environment, JobSpec, MAX_TIME_LIMIT_SECONDS, MIN_MEMORY_MB, TaskKind, TaskSpec, Unit};
use crate::model::sweep::{Sweep, span};

impl Script {
    fn of_the_job(&self) -> impl Iterator<Item = &Directive> {
        self.directives.iter().filter(|it| !self.has_command_line || !OF_THE_COMMAND.contains(&it.option.name))
    }

    /// Why the built-in scheduler will not run it.
    pub fn builtin_refusal(&self) -> Option<String> {
        let refusal = |it: &Directive, why: &str| {
            self.about(it.option.name, &format!("the built-in scheduler {why}. Take the option out."))
        };
        let refused = self.of_the_job().find_map(|it| match it.option.support {
            Support::Refused(why) => Some(refusal(it, why)),
            _ => None,
        });
        let choice = self.directive("constraint").filter(|it| it.value.contains(['|', '*', '[', '(']));
        let choice = choice.map(|it| refusal(it, "takes only node groups joined by &, which must all hold"));
        let parts = self.second_part.map(|line| format!("Line {line}: the built-in scheduler has no hetjob."));
        self.fault.clone().or(refused).or(self.wishes().err()).or(choice).or(parts)
    }

    /// What the built-in scheduler does otherwise than Slurm.
    pub fn builtin_warnings(&self) -> Vec<String> {
        let ignored = self.of_the_job().filter(|it| it.option.support == Support::Ignored);
        let ignored: Vec<_> =
            ignored.map(|it| format!("--{} ({})", it.option.name, place(it.line).to_lowercase())).collect();
        let ignored = (!ignored.is_empty()).then(|| format!("The built-in scheduler ignores {}.", ignored.join(", ")));
        let note = |option, applies: bool, text| applies.then(|| self.about(option, text));
        let share = "the built-in scheduler gives the cores' usual share, not all of the node's memory.";
        let is_list = self.value("partition").is_some_and(|names| names.contains(','));
        let warnings = [
            ignored,
            note("mem", self.memory_mb == Some(0), share),
            note("mem-per-cpu", self.memory_per_core_mb == Some(0), share),
            note("partition", is_list, "the built-in scheduler uses only the first of these."),
        ];
        warnings.into_iter().flatten().chain(self.wishes().unwrap_or_default().warnings).collect()
    }

    fn processes(&self) -> Option<u32> {
        self.tasks.or(self.tasks_per_node)
    }

    /// Of a header that leaves it open where its processes are, and asks for nothing by the node.
    fn loose_processes(&self) -> Option<u32> {
        let by_node = [
            "nodes",
            "ntasks-per-node",
            "nodelist",
            "mincpus",
            "mem",
            "gres",
            "gpus",
            "gpus-per-node",
            "gpus-per-task",
        ];
        self.tasks.filter(|all| *all > 1 && by_node.iter().all(|option| self.directive(option).is_none()))
    }

    /// The numbers of nodes that it leaves open, as far as each makes a node's share of the processes smaller.
    pub(super) fn node_counts(&self) -> Vec<u32> {
        let is_open = self.loose_processes().or(self.tasks_per_node).is_none() && self.value("nodelist").is_none();
        let Some(all) = self.tasks.filter(|_| is_open) else { return Vec::new() };
        let range = self.value("nodes").and_then(|text| super::values::node_range(text).ok());
        let (least, most) = range.unwrap_or((1, all));
        let next = |nodes: &u32| Some(all.div_ceil(*nodes) - 1).filter(|each| *each > 0).map(|each| all.div_ceil(each));
        std::iter::successors(Some(least.max(1)), next).take_while(|nodes| *nodes <= most).collect()
    }

    /// On each node.
    fn cores(&self, wishes: &Wishes) -> Option<u32> {
        let factors = [wishes.processes_per_node, self.cores_per_task].into_iter().flatten();
        let per_gpu = self.value("cpus-per-gpu").and_then(|each| each.parse::<u32>().ok());
        let for_gpus = per_gpu.zip(wishes.gpus).map(|(each, gpus)| each.saturating_mul(gpus));
        factors.reduce(u32::saturating_mul).max(self.least_cores).max(for_gpus)
    }

    fn partition(&self) -> Option<String> {
        Some(self.value("partition")?.split(',').find(|name| !name.is_empty())?.to_ascii_lowercase())
    }

    /// Of one run, if `--cpus-per-task` is given from outside.
    pub fn cores_with(&self, per_task: Option<u32>) -> Option<u32> {
        let factors = [self.processes(), per_task.or(self.cores_per_task)].into_iter().flatten();
        factors.reduce(u32::saturating_mul).max(self.least_cores)
    }

    pub(super) fn node_groups(&self) -> Vec<String> {
        let partition = self.partition().filter(|name| name != DEFAULT_PARTITION);
        let features = self.value("constraint").into_iter().flat_map(|names| names.split(['&', ',']));
        partition.into_iter().chain(features.map(str::to_ascii_lowercase)).collect()
    }

    /// Fills in what the task at `index` and its job leave unsaid. The job has its name, project and node
    /// groups by now. Gives warnings of what only a job's sole task could have had.
    pub(super) fn fill(&self, job: &mut JobSpec, index: usize, user: &str, site: &Settings) -> Vec<String> {
        let (stated, is_alone) = (job.task(index), job.tasks.len() == 1);
        let array = self.array.as_ref().filter(|_| stated.sweep.is_none());
        let sweep = stated.sweep.or(array.and_then(|array| span(&array.ranges)));
        let wishes = self.wishes().unwrap_or_default();
        let is_shaped = stated.min_units.or(stated.units_per_node).is_some() || !stated.required_nodes.is_empty();
        let is_shaped =
            is_shaped || stated.max_units.is_some() || job.unit != Unit::Core || stated.kind != TaskKind::Basic;
        // A unit is one node's share of a run or, if they may be anywhere, one process.
        let is_open = !is_shaped && (stated.cores, stated.memory_mb, stated.gpus) == (None, None, None);
        let loose = self.loose_processes().filter(|_| is_open);
        let asked_cores = if loose.is_some() { self.cores_per_task.or(Some(1)) } else { self.cores(&wishes) };
        let cores = stated.cores.or(asked_cores).unwrap_or(site.default_cores);
        let memory = self.memory_mb.or(self.memory_per_core_mb.map(|each| each.saturating_mul(cores.into())));
        let per_gpu = self.value("mem-per-gpu").and_then(|each| super::values::memory(each).ok());
        let memory = memory.or(per_gpu.zip(wishes.gpus).map(|(each, gpus)| each.saturating_mul(gpus.into())));
        let memory = memory.filter(|memory| *memory > 0).map(|memory| memory.max(MIN_MEMORY_MB));
        let patterns = Patterns { job_name: &job.name, user, is_array: sweep.is_some() };
        let mut task = job.tasks[index].clone();
        task.sweep = sweep;
        task.cores = task.cores.or(asked_cores.filter(|_| job.cores.is_none()));
        task.gpus = task.gpus.or(wishes.gpus.filter(|_| job.gpus.is_none()));
        if !is_shaped {
            let nodes = Some(wishes.nodes).filter(|nodes| *nodes > 1);
            (task.min_units, task.units_per_node) = (nodes.or(loose), nodes.map(|_| 1));
            task.required_nodes = wishes.required_nodes.clone().unwrap_or_default();
        }
        // With loose processes, the number of nodes is not known.
        let is_whole = self.line_of("exclusive").is_some() && self.value("exclusive").is_none();
        if is_whole && is_alone && !is_shaped && loose.is_none() && job.min_units.or(job.max_units).is_none() {
            job.unit = Unit::Node;
        }
        for name in ["comment", "wckey"] {
            self.value(name).into_iter().for_each(|it| _ = job.properties.entry(name.into()).or_insert(it.into()));
        }
        task.memory_mb = task.memory_mb.or(memory.filter(|_| job.memory_mb.is_none()));
        task.rerunnable &= self.directive("no-requeue").is_none();
        let paths = [
            (&mut task.work_dir, &stated.work_dir, self.value("chdir").map(String::from)),
            (&mut task.stdin, &stated.stdin, self.value("input").map(|path| patterns.translate(path))),
            (&mut task.stdout, &stated.stdout, self.value("output").map(|path| patterns.translate(path))),
            (&mut task.stderr, &stated.stderr, self.value("error").map(|path| patterns.translate(path))),
        ];
        for (path, _, asked) in paths.into_iter().filter(|(_, stated, _)| stated.is_empty()) {
            *path = asked.unwrap_or_default();
        }

        let mut batch = Batch {
            appends: self.appends,
            gives_up: self.gives_up,
            warning: wishes.warning,
            indexes: array.map(|array| array.ranges.clone()).filter(|ranges| ranges.len() > 1).unwrap_or_default(),
            ..Batch::default()
        };
        let limit =
            match self.time_limit_seconds.filter(|_| job.time_limit_seconds.or(task.time_limit_seconds).is_none()) {
                Some(0) => site.default_time_limit_seconds.map(|_| MAX_TIME_LIMIT_SECONDS),
                limit => limit,
            };
        // The agent, which is root, enforces a job's limit, and the pages show it.
        if is_alone && sweep.is_none() {
            job.time_limit_seconds = job.time_limit_seconds.or(limit);
        } else {
            task.time_limit_seconds = task.time_limit_seconds.or(limit);
        }
        let ranges = array.map_or(sweep.as_slice(), |array| &array.ranges);
        batch.env = self.variables(job, &wishes, cores, stated.memory_mb.or(memory), ranges);
        if let Some(all) = loose {
            batch.env.retain(|name, _| !name.ends_with("_NODE"));
            batch.env.extend(["SLURM_NTASKS", "SLURM_NPROCS"].map(|name| (name.into(), all.to_string())));
            batch.env.entry("SLURM_CPUS_PER_TASK".into()).and_modify(|each| *each = cores.to_string());
        }
        task.batch = Some(batch);

        let mut warnings = Vec::from_iter(self.export(job, &mut task));
        match array.and_then(|array| array.at_once).filter(|_| job.max_cores.is_none()) {
            Some(runs) if is_alone && job.unit == Unit::Node => {
                job.max_units = job.max_units.or(Some(runs.saturating_mul(task.units().0)));
            }
            Some(runs) if is_alone => job.max_cores = Some(runs.saturating_mul(cores).saturating_mul(task.units().0)),
            Some(_) => warnings.push(self.about("array", "its % is ignored in a job of several tasks.")),
            None => {}
        }
        job.tasks[index] = task;
        warnings
    }

    /// Gives a warning if the submitter's whole environment stays, against the script's wish.
    fn export(&self, job: &mut JobSpec, task: &mut TaskSpec) -> Option<String> {
        let (mut wants_all, mut wants_some) = (false, false);
        for entry in super::values::exports(self.value("export")?) {
            match entry.split_once('=') {
                Some((name, _)) if job.env.contains_key(name) || task.env.contains_key(name) => {}
                Some((name, value)) => _ = task.env.insert(name.into(), value.into()),
                None if entry.eq_ignore_ascii_case("all") => wants_all = true,
                None => wants_some |= !["none", "nil"].iter().any(|word| entry.eq_ignore_ascii_case(word)),
            }
        }
        job.base_env.take_if(|_| !wants_all && !wants_some && job.tasks.len() == 1);
        let text = "the built-in scheduler passes on all of the submitter's variables here.";
        (job.base_env.is_some() && !wants_all).then(|| self.about("export", text))
    }

    /// Slurm's variables, as far as they are the same for each run. They say what the job gets, not what it asked.
    fn variables(
        &self,
        job: &JobSpec,
        wishes: &Wishes,
        cores: u32,
        memory_mb: Option<u64>,
        ranges: &[Sweep],
    ) -> Environment {
        let processes = wishes.processes_per_node.map(|asked| asked.min(cores));
        let in_all = processes.map(|each| each.saturating_mul(wishes.nodes).min(self.tasks.unwrap_or(u32::MAX)));
        let as_asked = self.cores(wishes) == Some(cores);
        let shared = (cores / processes.unwrap_or(1).max(1)).max(1);
        let per_core = self.memory_per_core_mb.and(memory_mb).map(|all| all / u64::from(cores.max(1)));
        let numbers = [
            ("NTASKS", in_all.map(u64::from)),
            ("NPROCS", in_all.map(u64::from)),
            ("NTASKS_PER_NODE", self.tasks_per_node.and(processes).map(u64::from)),
            ("CPUS_PER_TASK", self.cores_per_task.map(|asked| if as_asked { asked } else { shared }.into())),
            ("GPUS_ON_NODE", wishes.gpus.map(u64::from)),
            ("MEM_PER_CPU", per_core),
            ("MEM_PER_NODE", memory_mb.filter(|_| per_core.is_none())),
        ];
        let array = ranges.first().zip(ranges.last()).map(|(first, last)| {
            [
                ("ARRAY_TASK_COUNT", ranges.iter().map(Sweep::steps).sum::<u32>().to_string()),
                ("ARRAY_TASK_MIN", first.start.to_string()),
                ("ARRAY_TASK_MAX", last.value(last.steps()).to_string()),
                ("ARRAY_TASK_STEP", first.step.to_string()),
            ]
        });
        let is_as_asked = job.node_groups == self.node_groups();
        let partition = if is_as_asked { self.partition() } else { job.node_groups.first().cloned() };
        let names = [
            ("JOB_ACCOUNT", Some(job.project.as_str())),
            ("JOB_PARTITION", partition.as_deref().or(Some(DEFAULT_PARTITION))),
            ("JOB_RESERVATION", Some(&job.reservation)),
            ("JOB_DEPENDENCY", self.value("dependency")),
            ("JOB_CONSTRAINTS", self.value("constraint")),
            ("OPEN_MODE", self.appends.then_some("a")),
            ("GPUS", self.value("gpus")),
            ("GPUS_PER_NODE", self.value("gpus-per-node")),
            ("GPUS_PER_TASK", self.value("gpus-per-task")),
            ("CPUS_PER_GPU", self.value("cpus-per-gpu")),
            ("MEM_PER_GPU", self.value("mem-per-gpu")),
        ];
        let names =
            names.into_iter().filter_map(|(name, value)| Some((name, value.filter(|it| !it.is_empty())?.to_owned())));
        let numbers = numbers.into_iter().filter_map(|(name, number)| Some((name, number?.to_string())));
        let all = numbers.chain(array.into_iter().flatten()).chain(names);
        all.map(|(name, value)| (format!("SLURM_{name}"), value)).collect()
    }

    pub(super) fn about(&self, option: &str, text: &str) -> String {
        format!("{}, --{option}: {text}", place(self.line_of(option).unwrap_or(1)))
    }
}
