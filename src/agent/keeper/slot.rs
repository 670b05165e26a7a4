//! One grant: its subtasks in order, one process each. `Started` is in the spool before the process exists.

use std::io::{self, PipeReader, Write};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::environment::{Base, Variables};
use super::files::{self, OutputFile};
use super::output::KeptOutput;
use super::program::Program;
use super::scratch::Scratch;
use super::stopping::{Reins, Watch};
use super::{Job, OUT_OF_MEMORY_VARIABLE, batch, hpc_pack, mpi};
use crate::agent::os::process::{Child, Exit};
use crate::agent::os::{cause, check_enterable};
use crate::link::work::{Grant, Host, Record};
use crate::model::attempt::Outcome;
use crate::model::batch::STEPS_VARIABLE;
use crate::model::exit_codes::ExitCodes;
use crate::model::sharing::Sharing;
use crate::model::spec::{KEPT_APART, TaskSpec};
use crate::model::{GrantKey, shorten};

/// Of a sentence that says why a run could not start.
const MAX_REASON_CHARS: usize = 5000;

struct Slot<'a> {
    job: &'a Job,
    base: &'a Base,
    grant: GrantKey,
    task: u32,
    spec: &'a TaskSpec,
    variables: Variables,
    umask: Option<u32>,
    prepared: Result<Prepared, String>,
    sharing: Sharing,
    valid_exit_codes: ExitCodes,
    reins: &'a Reins,
}

/// What all runs of a grant need.
struct Prepared {
    program: Program,
    out_of_memory: Option<Scratch>,
    steps: Option<Scratch>,
    _host_files: Vec<Scratch>,
}

/// A run that has started.
struct Process {
    child: Child,
    kept: Option<PipeReader>,
    /// Where its errors go, if not to `kept`.
    error_file: Option<OutputFile>,
    watch: Option<Watch>,
}

pub fn run(job: &Job, task: u32, spec: &TaskSpec, sharing: Sharing, grant: &Grant, reins: &Reins) {
    let base = job.base.get_or_init(|| Base::capture(job));
    job.charter.hardware.pin(&grant.devices);
    let mut variables = base.for_grant(job, task, spec, grant);
    let umask = spec.batch.as_ref().and_then(|_| batch::take_umask(&mut variables));
    let prepared = Prepared::new(job, spec, &grant.hosts, &mut variables);
    let valid_exit_codes = spec.valid_exit_codes.parse().unwrap_or_default();
    let slot =
        Slot { job, base, grant: grant.key, task, spec, variables, umask, prepared, sharing, valid_exit_codes, reins };
    let (began, mut could_start) = (Instant::now(), true);
    for subtask in grant.subtasks.clone() {
        if job.is_stopping() {
            return;
        }
        let is_late = began.elapsed() >= Duration::from_millis(grant.window_ms);
        // The fault may be this node's, which would then fail a whole sweep in moments.
        if reins.is_withdrawn() || (subtask > grant.subtasks.start && (is_late || !could_start)) {
            return job.spool.append(&Record::HandedBack { grant: grant.key }, true);
        }
        job.spool.append(&Record::Started { grant: grant.key, subtask, at_ms: now_ms() }, false);
        let ended = slot.run(subtask);
        could_start = !matches!(ended, Record::Ended { outcome: Outcome::CannotStart(_), .. });
        job.spool.append(&ended, subtask + 1 == grant.subtasks.end);
    }
}

impl Prepared {
    /// An error is a sentence for the user.
    fn new(job: &Job, spec: &TaskSpec, hosts: &[Host], variables: &mut Variables) -> Result<Self, String> {
        let (node, listed) = (&job.charter.node, hpc_pack::host_file(hosts, variables)?);
        let save = |what, text: &str| Scratch::save(what, text.as_bytes(), variables, node);
        let own_hosts = (listed.trim_end() != node).then(|| save("hostfile", &listed)).transpose()?;
        let out_of_memory = (hosts.len() > 1).then(|| save("notes", "")).transpose()?;
        let steps = spec.batch.as_ref().map(|_| save("steps", "")).transpose()?;
        let host_file = own_hosts.as_ref().map_or_else(|| job.charter.network.host_file(), |file| file.0.clone());
        variables.insert("CCP_MPI_HOSTFILE".into(), host_file.into());
        variables.extend(out_of_memory.iter().map(|file| (OUT_OF_MEMORY_VARIABLE.into(), file.0.clone().into())));
        variables.extend(steps.iter().map(|file| (STEPS_VARIABLE.into(), file.0.clone().into())));
        let _host_files = mpi::prepare(job, spec, hosts, variables)?.into_iter().chain(own_hosts).collect();
        Ok(Self { program: Program::prepare(spec, variables, node)?, out_of_memory, steps, _host_files })
    }

    /// Since it was last asked.
    fn another_node_ran_out_of_memory(&self) -> bool {
        let file = self.out_of_memory.as_ref().map(|file| &file.0);
        file.is_some_and(|file| file.metadata().is_ok_and(|it| it.len() > 0) && std::fs::write(file, "").is_ok())
    }
}

/// For a grant that could get no thread: its first subtask fails, and the rest go back.
pub fn refuse(job: &Job, grant: &Grant, error: &io::Error) {
    let (key, subtask) = (grant.key, grant.subtasks.start);
    let why = format!("No process could be made on {}: {}.", job.charter.node, cause(error));
    job.spool.append(&Record::Started { grant: key, subtask, at_ms: now_ms() }, false);
    job.spool.append(&not_started(key, subtask, &why), true);
    if grant.subtasks.len() > 1 {
        job.spool.append(&Record::HandedBack { grant: key }, true);
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn not_started(grant: GrantKey, subtask: u32, why: &str) -> Record {
    let outcome = Outcome::CannotStart(shorten(why, MAX_REASON_CHARS));
    Record::Ended {
        grant,
        subtask,
        at_ms: now_ms(),
        outcome,
        cpu_ms: 0,
        peak_memory_kb: 0,
        last_error: String::new(),
        lost_process: false,
    }
}

impl Slot<'_> {
    /// Returns the run's `Ended`.
    fn run(&self, subtask: u32) -> Record {
        let (job, grant) = (self.job, self.grant);
        let oom_kills = job.oom_kills();
        let Process { child, kept, error_file, watch } = match self.start(subtask) {
            Ok(process) => process,
            Err(why) => return not_started(grant, subtask, &why),
        };
        // The agent's TERM may have gone round just before this process existed.
        if job.is_stopping() {
            child.signal_group(Signal::TERM);
        }
        self.reins.start(subtask, child.pid());
        job.running.fetch_add(1, SeqCst);
        let mut output = KeptOutput::new(&job.spool, grant, subtask, job.charter.allocation.kept_output_bytes);
        let exit = kept.map_or_else(|| child.wait(), |pipe| output.follow(&child, pipe));
        let exit = self.reins.end().unwrap_or(exit);
        let passed_limit = self.spec.time_limit_seconds.filter(|_| watch.is_some_and(Watch::end));
        let was_alone = job.running.fetch_sub(1, SeqCst) == 1;
        let has_failed = !exit.status.code().is_some_and(|code| self.valid_exit_codes.contains(code));
        let last_error = match error_file {
            _ if !has_failed && passed_limit.is_none() => String::new(),
            Some(file) => file.last_lines(),
            None => output.last_lines(),
        };
        let outcome =
            passed_limit.map_or_else(|| self.outcome(&exit, oom_kills, was_alone && has_failed), Outcome::TimeLimit);
        let was_short = self.prepared.as_ref().is_ok_and(Prepared::another_node_ran_out_of_memory);
        let outcome = if was_short && has_failed && passed_limit.is_none() { Outcome::OutOfMemory } else { outcome };
        let Exit { cpu_ms, peak_memory_kb, .. } = exit;
        let lost_process = !has_failed && (was_short || was_alone && job.oom_kills() > oom_kills);
        Record::Ended { grant, subtask, at_ms: now_ms(), outcome, cpu_ms, peak_memory_kb, last_error, lost_process }
    }

    /// The kernel counts kills for the whole job. One is laid to a failed run that was killed itself,
    /// whose shell reports a killed child, or that had the job to itself.
    fn outcome(&self, exit: &Exit, oom_kills_before: u64, failed_alone: bool) -> Outcome {
        let outcome = exit.outcome();
        let is_suspect = outcome.exit_code() == Some(128 + libc::SIGKILL) || failed_alone;
        if is_suspect && self.job.oom_kills() > oom_kills_before { Outcome::OutOfMemory } else { outcome }
    }

    /// An error is a sentence for the user.
    fn start(&self, subtask: u32) -> Result<Process, String> {
        let Job { charter, account, .. } = self.job;
        let node = &charter.node;
        let Prepared { program, steps, .. } = self.prepared.as_ref().map_err(String::clone)?;
        // Each run counts its steps from 0.
        let _ = steps.as_ref().map(|file| std::fs::write(&file.0, ""));
        let run = self.spec.run(&charter.allocation.job_id.to_string(), self.task, subtask).on(node);
        let folder = account.resolve(&account.home, &run.work_dir);
        check_enterable(&folder).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("The working folder {} does not exist on {node}.", folder.display()),
            _ => format!("The working folder {} cannot be entered on {node}: {}.", folder.display(), cause(&error)),
        })?;

        let input = (!run.stdin.is_empty()).then(|| files::open_input(&account.resolve(&folder, &run.stdin), node));
        let stdin = input.transpose()?.map_or_else(Stdio::null, Stdio::from);
        let open = |path: &str, shared| {
            let path = (!path.is_empty()).then(|| account.resolve(&folder, path));
            path.map(|path| OutputFile::open(path, shared, self.umask, node)).transpose()
        };
        let keeps_errors = run.stderr == KEPT_APART;
        let out_file = open(&run.stdout, self.sharing.stdout)?;
        let error_file = if keeps_errors { None } else { open(&run.stderr, self.sharing.stderr)? };
        let no_process = |error: io::Error| format!("No process could be made on {node}: {}.", cause(&error));
        let pipe = (out_file.is_none() || keeps_errors).then(io::pipe).transpose().map_err(no_process)?;
        let (kept, to_portal) = pipe.map(|(reader, writer)| (reader, OwnedFd::from(writer))).unzip();
        let (stdout, to_portal) = match &out_file {
            Some(file) => (file.descriptor().map_err(no_process)?, to_portal),
            None => (to_portal.expect("there is a pipe"), None),
        };
        let stderr = error_file.as_ref().map(OutputFile::descriptor).or(to_portal.map(Ok));
        let stderr = stderr.unwrap_or_else(|| stdout.try_clone());
        let mut stderr = std::fs::File::from(stderr.map_err(no_process)?);
        if let Some(warning) = &self.base.warning {
            let _ = writeln!(stderr, "nodehouse: {warning}");
        }

        let mut command = program.command(&run.command);
        command.current_dir(&folder).stdin(stdin).stdout(stdout).stderr(stderr);
        command.env_clear();
        batch::set_umask(&mut command, self.umask);
        if self.spec.batch.is_some() {
            command.envs(batch::variables_of_run(charter.allocation.job_id, run.value, &folder));
        }
        command.envs(&self.variables).env("PWD", &folder).env("NODEHOUSE_SUBTASK", subtask.to_string());
        command.envs(run.value.map(|value| ("NODEHOUSE_VALUE", value.to_string())));
        command.envs(hpc_pack::of_run(&run, subtask, &folder));
        let grace = Duration::from_millis(charter.allocation.grace_ms);
        let watch = self.spec.time_limit_seconds.map(|limit| Watch::new(Duration::from_secs(limit), grace));
        let watch = watch.transpose().map_err(no_process)?;
        let child = Child::spawn(command).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => no_process(error),
            _ => program.explain(&error, node),
        })?;
        watch.iter().for_each(|watch| watch.start(child.pid()));
        Ok(Process { child, kept, error_file: error_file.or(out_file).filter(|_| !keeps_errors), watch })
    }
}
