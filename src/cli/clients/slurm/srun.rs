//! `srun`: a step in the job that `SLURM_JOB_ID` names, or else in a job of its own.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::allocation::{Allocation, Signals, Tether, is_of_a_job};
use super::given::{Given, Options};
use super::placement::Wish;
use super::streams::{self, Process};
use super::{Session, connect, sbatch, usual_cluster, variable};
use crate::agent;
use crate::cli::clients::api::Api;
use crate::cli::clients::screen::Screen;
use crate::cli::clients::submit::own_environment;
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};
use crate::formats::sbatch::paths::{NO_INDEX, expand};
use crate::formats::sbatch::values;
use crate::link::step::Particulars;
use crate::model::batch::{STEPS_VARIABLE, id_of_run, repeats};
use crate::model::spec::Environment;
use crate::model::step::Launch;
use crate::model::{hostlist, os_text};

pub const OPTIONS: Options = &[
    (
        Honoured,
        "h/help exact I/immediate? jobid= K/kill-on-bad-exit? l/label mpi= O/overcommit overlap E/preserve-env pty Q/quiet \
         r/relative= u/unbuffered W/wait=",
    ),
    (
        Ignored,
        "accel-bind= cpu-bind= cpu_bind= X/disable-status msg-timeout= quit-on-interrupt slurmd-debug= T/threads= whole",
    ),
    (Refused("runs one program in a step; start several steps"), "multi-prog het-group="),
    (Refused("runs no such script; call it from your own"), "prolog= epilog= task-prolog= task-epilog="),
    (Refused("copies no program; keep it on a shared file system"), "bcast?"),
    (Refused("forwards no X11; start a desktop from the portal"), "x11?"),
];
const NODES_AT_ONCE: usize = 8;

pub async fn run(given: &Given) -> Result<u8> {
    let program = given.operands.first().context("No command given to execute.")?;
    if let Some(kind) = given.get("mpi").filter(|kind| *kind != "none") {
        bail!("--mpi={kind}: srun gives MPI no ranks here. Start the program with mpirun, which knows the job's nodes");
    }
    given.heed("exact|preserve-env|quiet");
    // These ask only for silence, or for no binding.
    if given
        .directives
        .iter()
        .filter(|it| it.option.name.ends_with("bind"))
        .all(|it| ["q", "quiet", "no", "none"].contains(&&*it.value))
    {
        given.heed("cpu-bind|cpu_bind");
    }
    agent::raise_open_file_limit();
    let mut signals = Signals::catch()?;
    let mut env = own_environment();
    let steps_file = env.remove(STEPS_VARIABLE);
    let own_job = variable("SLURM_JOB_ID").or_else(|| variable("SLURM_JOBID"));
    let job = given.get("jobid").map(String::from).or(own_job.clone());
    if job.is_none() || job != own_job {
        env.retain(|name, _| !is_of_a_job(name));
    }
    let Some(job) = job else {
        let (session, _) = connect(given.get("clusters")).await?;
        let name = program.rsplit('/').next().unwrap_or(program);
        let allocation = Allocation::obtain(&session, given, name, "wait", &mut signals).await?;
        let tether = allocation.tether(&session).await?;
        let status = step(session, given, &allocation, (env, None), Some(&tether), signals).await;
        tether.release(*status.as_ref().unwrap_or(&1)).await;
        return status;
    };
    // Slurm ignores these in a job too.
    given.heed("account|partition|qos|reservation|exclusive|clusters");
    let (session, allocation) = match Allocation::around(&job) {
        Some(allocation) => {
            let api = Api::through_agent(&agent::default_socket())?;
            (Session { api, screen: Screen { json: false }, cluster: usual_cluster() }, allocation)
        }
        None => {
            let (session, _) = connect(given.get("clusters")).await?;
            let allocation = Allocation::find(&session, &job).await?;
            (session, allocation)
        }
    };
    step(session, given, &allocation, (env, steps_file.filter(|_| Some(job) == own_job)), None, signals).await
}

async fn step(
    session: Session,
    given: &Given,
    allocation: &Allocation,
    (mut env, steps_file): (Environment, Option<String>),
    tether: Option<&Tether>,
    mut signals: Signals,
) -> Result<u8> {
    let job = id_of_run(allocation.id, allocation.value);
    // What the caller has changed of its own job's variables stands.
    allocation.variables.iter().for_each(|(name, value)| match tether {
        Some(_) => drop(env.insert(name.clone(), value.clone())),
        None => drop(env.entry(name.clone()).or_insert(value.clone())),
    });
    let placing = async {
        let wish = Wish::read(given, &allocation.hosts, |name| env.get(name)?.parse().ok())?;
        wish.place(given, &job, steps_file).await
    };
    let placed = signals.unless_ended(placing).await.with_context(|| format!("Unable to create step for job {job}"))?;
    let counts = allocation.hosts.iter().zip(&placed.processes).map(|((name, _), it)| (name.as_str(), it.len() as u32));
    let (used, gpus) = (Vec::from_iter(counts.filter(|(_, count)| *count > 0)), placed.processes.concat());
    let env = variables(given, allocation, env, &used, placed.step);
    let terminal = given.has("pty").then(streams::terminal_size).flatten();
    if given.has("pty") && terminal.is_none() {
        given.tell("error: Not using a pseudo-terminal, disregarding --pty option");
    }
    let limit = given.get("time").filter(|_| tether.is_none()).map(values::time).transpose();
    let limit = limit.map_err(|form| anyhow!("--time is not {form}"))?.filter(|seconds| *seconds > 0);

    let (mut processes, mut launches) = (Vec::new(), Vec::new());
    for (node_id, &(node, count)) in used.iter().enumerate() {
        // Only the first process has the terminal.
        let alone = u32::from(node_id == 0 && terminal.is_some());
        launches.extend([(node, alone, terminal), (node, count - alone, None)].into_iter().filter(|it| it.1 > 0));
        let ranks = processes.len()..processes.len() + count as usize;
        let all_here = Vec::from_iter(ranks.clone().map(|rank| rank.to_string())).join(",");
        for (local, rank) in ranks.enumerate() {
            let numbers = [("SLURM_PROCID", rank), ("SLURM_LOCALID", local), ("SLURM_NODEID", node_id)];
            let mut variables = Environment::from(numbers.map(|(name, number)| (name.into(), number.to_string())));
            variables.insert("SLURM_GTIDS".into(), all_here.clone());
            let place =
                Place { allocation, step: placed.step, rank, node, node_id, job_name: env.get("SLURM_JOB_NAME") };
            let silenced = (terminal.is_some() && rank > 0).then(|| "/dev/null".into());
            let [input, output, errors] =
                ["input", "output", "error"].map(|option| silenced.clone().or(place.file(given.get(option))));
            let particulars = Particulars { variables, gpus: gpus[rank].clone() };
            processes.push(Process {
                node: node.into(),
                particulars,
                input,
                errors: errors.or(output.clone()),
                output,
            });
        }
    }
    let folder =
        std::env::current_dir().unwrap_or_default().join(os_text::decode(given.get("chdir").unwrap_or_default()));
    let streams = streams::Streams::open(given, processes, terminal.is_some(), limit)?;
    given.warn_of_unused();

    let (program, folder) = (program(given, &env, &folder)?, os_text::encode(folder.components().as_path()));
    let launch = |(node, processes, terminal)| {
        let launch = Launch { program: program.clone(), processes, run: allocation.run, terminal, takes_over: false };
        allocation.connect(&session, node, launch, env.clone(), folder.clone())
    };
    let connections = stream::iter(launches).map(launch).buffered(NODES_AT_ONCE).try_concat();
    let connections =
        signals.unless_ended(connections).await.with_context(|| format!("Unable to create step for job {job}"))?;
    // An agent serves only so many commands at once.
    drop(session);
    streams.attend(given, connections, signals, tether).await
}

/// All that the names of one process's files can tell.
struct Place<'a> {
    allocation: &'a Allocation,
    step: u64,
    rank: usize,
    node: &'a str,
    node_id: usize,
    job_name: Option<&'a String>,
}

impl Place<'_> {
    /// None for `srun`'s own stream. A number gives that stream to one process only.
    fn file(&self, pattern: Option<&str>) -> Option<OsString> {
        let Allocation { id, value, .. } = *self.allocation;
        let meaning = |letter, width: usize| {
            let padded = |number: i64| format!("{number:0width$}");
            Some(match letter {
                'j' if value.is_some() => id_of_run(id, value),
                'j' | 'A' => padded(id),
                'J' => format!("{}.{}", id_of_run(id, value), self.step),
                'a' => value.map_or(NO_INDEX.into(), padded),
                's' => padded(self.step as i64),
                't' => padded(self.rank as i64),
                'n' => padded(self.node_id as i64),
                'N' => self.node.into(),
                'u' => agent::current_account().ok()?,
                'x' => self.job_name?.clone(),
                _ => return None,
            })
        };
        let pattern = pattern.filter(|pattern| *pattern != "all")?;
        match pattern.parse::<usize>() {
            Ok(only) => (only != self.rank).then(|| "/dev/null".into()),
            Err(_) => Some(os_text::decode(&expand(pattern, meaning))),
        }
    }
}

/// Slurm also finds a program in the working folder.
fn program(given: &Given, env: &Environment, folder: &Path) -> Result<Vec<String>> {
    let mut words = given.operands.clone();
    ensure!(!words.iter().any(|word| word == ":"), "the built-in scheduler has no heterogeneous steps");
    let (name, path) = (os_text::decode(&words[0]), os_text::decode(env.get("PATH").map_or("", String::as_str)));
    let is_in = |folder: &Path| folder.join(&name).is_file();
    if !words[0].contains('/') && is_in(folder) && !std::env::split_paths(&path).any(|it| is_in(&it)) {
        words[0].insert_str(0, "./");
    }
    Ok(words)
}

/// Those that all of the step's processes have.
fn variables(
    given: &Given,
    allocation: &Allocation,
    mut env: Environment,
    used: &[(&str, u32)],
    step: u64,
) -> Environment {
    let list = given.or_variable("export", "SRUN_EXPORT_ENV").or_else(|| variable("SLURM_EXPORT_ENV"));
    let (takes_all, named) = sbatch::exported(list.as_deref());
    env.retain(|name, _| takes_all || name.starts_with("SLURM") || name.starts_with("NODEHOUSE_"));
    env.extend(named.into_iter().chain([sbatch::umask()]));
    let counts = Vec::from_iter(used.iter().map(|(_, count)| *count));
    let (processes, nodes) = (counts.iter().sum::<u32>().to_string(), used.len().to_string());
    let hosts = &allocation.hosts;
    let with_cores = String::from_iter(hosts.iter().map(|(name, cores)| format!(" {name} {cores}")));
    let mut own = vec![
        ("SLURM_STEP_ID", step.to_string()),
        ("SLURM_STEPID", step.to_string()),
        ("SLURM_STEP_NODELIST", hostlist::fold_in_order(used.iter().map(|(name, _)| *name))),
        ("SLURM_STEP_NUM_NODES", nodes.clone()),
        ("SLURM_STEP_NUM_TASKS", processes.clone()),
        ("SLURM_STEP_TASKS_PER_NODE", repeats(&counts)),
        // So that `srun` and `nodehouse rsh` work among them, also if this one is outside the job.
        ("NODEHOUSE_JOB_ID", allocation.id.to_string()),
        ("NODEHOUSE_TASK", allocation.run.task.to_string()),
        ("NODEHOUSE_SUBTASK", allocation.run.subtask.to_string()),
        ("NODEHOUSE_NODES", Vec::from_iter(hosts.iter().map(|(name, _)| name.as_str())).join(",")),
        ("CCP_NODES", format!("{}{with_cores}", hosts.len())),
    ];
    own.extend(allocation.value.map(|value| ("NODEHOUSE_VALUE", value.to_string())));
    own.extend(given.get("cpus-per-task").map(|cores| ("SLURM_CPUS_PER_TASK", cores.into())));
    own.extend(given.get("job-name").map(|name| ("SLURM_JOB_NAME", name.into())));
    if !given.has("preserve-env") {
        own.extend([("SLURM_NTASKS", processes.clone()), ("SLURM_NPROCS", processes), ("SLURM_NNODES", nodes)]);
        own.push(("SLURM_TASKS_PER_NODE", repeats(&counts)));
    }
    env.extend(own.into_iter().map(|(name, value)| (name.into(), value)));
    env
}
