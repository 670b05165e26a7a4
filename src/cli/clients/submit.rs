//! `nodehouse job submit`: from flags and files to a job.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use reqwest::Method;
use serde_json::Value;

use super::assign::assigned;
use super::input::{as_text, read_bytes, read_text};
use super::job_file::job_in_file;
use super::screen::{self, Row, harmless, print, print_json, read, text, time};
use super::wishes::Wishes;
use super::{Session, assignment, job, output};
use crate::formats::hpc_pack::is_xml;
use crate::formats::sbatch::Script;
use crate::model::cluster::Forecast;
use crate::model::job::Job;
use crate::model::priority::Priority;
use crate::model::software::Software;
use crate::model::spec::{Environment, JobSpec, TaskSpec};
use crate::model::sweep::Sweep;
use crate::model::{Page, os_text, units};
use crate::service::jobs::{JobPreview, Preview};

/// A job reaches the portal through its node's agent, so it needs none of these secrets.
const NOT_CARRIED: [&str; 4] = ["NODEHOUSE_URL", "NODEHOUSE_TOKEN", "NODEHOUSE_CA", "NODEHOUSE_JOIN"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).args(["command", "script", "spec"]))]
pub struct Options {
    /// One word is a line for bash; several are a program and its arguments, passed as they are
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run this script, as it is now; - reads standard input
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Submit a job written as the API's JSON or as HPC Pack's XML; other flags override it
    #[arg(long, alias = "xml", value_name = "FILE")]
    spec: Option<PathBuf>,
    /// Run once for each value, which is in $NODEHOUSE_VALUE and {value} in paths
    #[arg(long, value_name = "START-END[:STEP]", value_parser = parse_sweep, allow_hyphen_values = true)]
    #[arg(conflicts_with = "spec")]
    sweep: Option<Sweep>,
    /// Also replace * in the command and in paths by the sweep's value
    #[arg(long, requires = "sweep")]
    asterisk: bool,
    /// Do not run it again when its node is lost
    #[arg(long, conflicts_with = "spec")]
    no_rerun: bool,
    /// What lists call it [default: the program's or the script's name]
    #[arg(long)]
    name: Option<String>,
    /// The project that it is for; on Slurm, the account
    #[arg(long, alias = "account")]
    project: Option<String>,
    /// lowest, below_normal, normal, above_normal, highest, or 0 to 4000
    #[arg(long)]
    priority: Option<Priority>,
    /// Cores for each run
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// The most cores to hold at once
    #[arg(long, value_name = "N")]
    max_cores: Option<u32>,
    /// Memory for each run, such as 512MB or 4GB
    #[arg(long, value_name = "SIZE", value_parser = units::parse_memory)]
    memory: Option<u64>,
    /// For the whole job, or on Slurm for each run, such as 45m or 2h30m
    #[arg(long, alias = "time", value_name = "TIME", value_parser = units::parse_duration)]
    time_limit: Option<u64>,
    /// Run only on nodes that are in all of these groups
    #[arg(long = "node-group", value_name = "NAME", value_delimiter = ',')]
    node_groups: Vec<String>,
    /// Slurm's partition
    #[arg(long, value_name = "NAME")]
    partition: Option<String>,
    /// Slurm's QOS
    #[arg(long, value_name = "NAME")]
    qos: Option<String>,
    /// Run in this reservation
    #[arg(long, value_name = "NAME")]
    reservation: Option<String>,
    /// GPUs for each run
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// Their type [default: any]
    #[arg(long, value_name = "NAME")]
    gpu_type: Option<String>,
    /// Where it starts [default: the current folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// A file for the output, with {job}, {task} and {value} replaced [default: the portal keeps it; on Slurm, slurm-ID.out]
    #[arg(long, value_name = "FILE")]
    stdout: Option<PathBuf>,
    /// A file for error output [default: with the rest]
    #[arg(long, value_name = "FILE")]
    stderr: Option<PathBuf>,
    /// Load a module first; may be repeated
    #[arg(long = "module", value_name = "NAME", value_delimiter = ',')]
    modules: Vec<String>,
    /// Run in this conda or virtual environment
    #[arg(long, value_name = "DIR")]
    environment: Option<PathBuf>,
    /// Run in this Apptainer image
    #[arg(long, value_name = "FILE|URI")]
    image: Option<PathBuf>,
    /// Set a variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// Start from your login environment and home on the cluster, not from this shell's variables and folder
    #[arg(long)]
    login: bool,
    /// A submission that is repeated with the same key gives the first job, and makes no second
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Wait until it ends, printing the output if it is one run and --stdout is not given, and fail unless it finished
    #[arg(long)]
    wait: bool,
    /// Submit nothing: check the job, and show each task's first and last run
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// Set any field by its name in the API, such as node_filter.min_cores=32 or tasks.0.stdin=in.txt; may be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    #[command(flatten)]
    wishes: Wishes,
}

impl Options {
    pub(super) async fn submit(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        let mut spec = self.job(session).await?;
        self.wishes.apply(&mut spec);
        let spec = assigned(spec, &self.set)?;
        if self.dry_run {
            let answer = api.post(&session.in_cluster(&["jobs", "preview"]), &spec).await?;
            let previews: Page<Value> = read(answer.clone())?;
            previews.items.iter().for_each(warn);
            if screen.json {
                return print_json(&answer);
            }
            read::<JobPreview>(answer)?.forecast.into_iter().for_each(|it| eprintln!("{}", foretold(it)));
            let sent: Vec<_> = previews.items.iter().filter_map(|task| task["sent"].as_str()).collect();
            if !sent.is_empty() {
                return print(os_text::decode(&(sent.join("\n\n") + "\n")).as_encoded_bytes());
            }
            return screen.table::<Preview>(previews);
        }
        let mut request = api.request(Method::POST, &session.in_cluster(&["jobs"])).json(&spec);
        if let Some(key) = &self.idempotency_key {
            request = request.header("idempotency-key", key);
        }
        let answer = api.json(request).await?;
        warn(&answer);
        if !self.wait {
            return screen.say(answer, job::submitted);
        }
        let job: Job = read(answer.clone())?;
        eprintln!("{}", job::submitted(job.clone()));
        let shows_output = job.subtasks.total() == 1 && spec.stdout.is_empty() && !screen.json;
        if shows_output {
            output::Options::of(job.id, true).print(session).await?;
        }
        let ended = job::wait(session, answer).await?;
        if screen.json {
            print_json(&ended)?;
        }
        job::outcome(&ended, shows_output && spec.stderr.is_empty())
    }

    async fn job(&self, session: &Session) -> Result<JobSpec> {
        let mut base = match &self.spec {
            Some(file) => match read_bytes(file)? {
                bytes if is_xml(&bytes) => session.suited(job_in_file(file, &bytes)?).await?,
                bytes => read_spec(file, bytes)?,
            },
            None => JobSpec { name: self.script_name(), tasks: vec![self.task()?], ..JobSpec::default() },
        };
        let path = |given: &Option<PathBuf>, otherwise| given.as_ref().map_or(otherwise, os_text::encode);
        // The file's name and this folder are only defaults, so a header wins over them.
        let header = base.tasks.first().filter(|_| base.tasks.len() == 1).map(|task| Script::read(&task.script));
        let asked = |option| header.as_ref().and_then(|header| header.value(option));
        if self.spec.is_none() && asked("job-name").is_some() {
            base.name.clear();
        }
        if base.work_dir.is_empty() && !self.login {
            base.work_dir = asked("chdir").unwrap_or_default().into();
        }
        let is_elsewhere = self.work_dir.is_some() || !base.work_dir.is_empty();
        if is_elsewhere && !self.login && header.is_some_and(|header| header.is_batch()) {
            let here = std::env::current_dir().map(|here| ("SLURM_SUBMIT_DIR".into(), os_text::encode(here)));
            base.env.extend(here);
        }
        let mut work_dir = path(&self.work_dir, base.work_dir);
        if !self.login && !work_dir.starts_with(['/', '~']) {
            let here = std::env::current_dir().context("cannot tell the current folder; name one with --work-dir")?;
            work_dir = os_text::encode(here.join(os_text::decode(&work_dir)).components().as_path());
        }
        Ok(JobSpec {
            name: self.name.clone().unwrap_or(base.name),
            project: self.project.clone().unwrap_or(base.project),
            priority: self.priority.or(base.priority),
            cores: self.cores.or(base.cores),
            memory_mb: self.memory.or(base.memory_mb),
            max_cores: self.max_cores.or(base.max_cores),
            time_limit_seconds: self.time_limit.or(base.time_limit_seconds),
            node_groups: if self.node_groups.is_empty() { base.node_groups } else { self.node_groups.clone() },
            partition: self.partition.clone().unwrap_or(base.partition),
            qos: self.qos.clone().unwrap_or(base.qos),
            reservation: self.reservation.clone().unwrap_or(base.reservation),
            gpus: self.gpus.or(base.gpus),
            gpu_type: self.gpu_type.clone().unwrap_or(base.gpu_type),
            work_dir,
            stdout: path(&self.stdout, base.stdout),
            stderr: path(&self.stderr, base.stderr),
            software: Software {
                modules: [base.software.modules, self.modules.clone()].concat(),
                environment: whole(&self.environment).unwrap_or(base.software.environment),
                image: whole(&self.image).unwrap_or(base.software.image),
            },
            env: base.env.into_iter().chain(self.env.clone()).collect(),
            base_env: base.base_env.or_else(|| (!self.login).then(own_environment)),
            ..base
        })
    }

    fn task(&self) -> Result<TaskSpec> {
        let command = command_line(&self.command)?;
        let script = self.script.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let (sweep, asterisk, rerunnable) = (self.sweep, self.asterisk, !self.no_rerun);
        Ok(self.wishes.shape(TaskSpec { command, script, sweep, asterisk, rerunnable, ..TaskSpec::default() }))
    }

    fn script_name(&self) -> String {
        let name = self.script.as_deref().and_then(Path::file_name).filter(|name| *name != "-");
        text(name.map(|name| crate::model::shorten(&name.to_string_lossy().replace(char::is_control, " "), 100)))
    }
}

pub(super) fn command_line(words: &[OsString]) -> Result<String> {
    match &Vec::from_iter(words.iter().map(os_text::encode))[..] {
        [line] => Ok(line.clone()),
        words => Ok(shlex::try_join(words.iter().map(String::as_str))?),
    }
}

fn foretold(forecast: Forecast) -> String {
    let place = text(forecast.position.map(|place| format!(", as number {place} in the queue")));
    let start = text(forecast.start_at.map(|at| format!(" Expected start: {}.", time(at))));
    if forecast.starts_at_once {
        "It would start at once.".into()
    } else {
        format!("It would wait{place}. {}{start}", harmless(&forecast.reason))
    }
}

/// Prints the warnings of a new job or of a preview.
pub(super) fn warn(answer: &Value) {
    answer["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str).for_each(screen::warn);
}

/// From the current folder, if it is there.
fn whole(path: &Option<PathBuf>) -> Option<String> {
    let path = path.as_ref()?;
    Some(os_text::encode(std::path::absolute(path).ok().filter(|it| it.exists()).as_ref().unwrap_or(path)))
}

pub(super) fn own_environment() -> Environment {
    let variables = std::env::vars_os().map(|(name, value)| (os_text::encode(name), os_text::encode(value)));
    variables.filter(|(name, _)| !NOT_CARRIED.contains(&name.as_str())).collect()
}

fn read_spec(file: &Path, bytes: Vec<u8>) -> Result<JobSpec> {
    let text = as_text(file, bytes)?;
    let mut reader = serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}'));
    let spec = serde_path_to_error::deserialize(&mut reader).map_err(|fault| anyhow!("{}: {fault}", file.display()))?;
    reader.end().with_context(|| file.display().to_string())?;
    Ok(spec)
}

pub(super) fn parse_sweep(text: &str) -> Result<Sweep, &'static str> {
    let read = || {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        // The start may have a sign of its own.
        let (start, end) = range.split_at(1 + range.get(1..)?.find('-')?);
        Some(Sweep { start: start.parse().ok()?, end: end[1..].parse().ok()?, step: step.parse().ok()? })
    };
    read().ok_or("write it like 1-1000, or 0-100:5 for every fifth value")
}

impl Row for Preview {
    const HEADINGS: &[&str] = &["task", "runs", "first", "last"];
    const NONE: &str = "It has no tasks.";

    fn cells(self) -> Vec<String> {
        let [first, last] = [self.first, self.last].map(|run| {
            let value = text(run.value.map(|value| format!("NODEHOUSE_VALUE={value} ")));
            let command = if run.command.is_empty() { "(script)" } else { &run.command };
            format!("{value}{command}{}{}", if run.stdout.is_empty() { "" } else { " > " }, run.stdout)
        });
        vec![self.task.to_string(), units::grouped(self.subtasks), first, last]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_sweep_can_be_written(start: i32, end: i32, step: u32) {
            prop_assert_eq!(parse_sweep(&format!("{start}-{end}:{step}")), Ok(Sweep { start, end, step }));
            prop_assert_eq!(parse_sweep(&format!("{start}-{end}")), Ok(Sweep { start, end, step: 1 }));
        }

        #[test]
        fn what_is_not_a_sweep_is_refused(before in "[0-9:-]{0,4}", after in "[0-9:-]{0,4}") {
            let text = format!("{before}é{after}");
            prop_assert!(parse_sweep(&text).is_err());
        }
    }
}
