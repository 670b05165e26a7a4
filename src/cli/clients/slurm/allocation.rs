//! `salloc`, and the job that `srun` makes outside any. Its script only waits. A step of the caller's then takes the
//! script's place, so the job ends with the caller however that ends.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::json;
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::given::{Given, Options};
use super::queries::Query;
use super::targets::Target;
use super::{Session, connect, sbatch, variable};
use crate::cli::clients::rsh;
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};
use crate::link::step::{ToCaller, ToStep};
use crate::link::{frame, secret};
use crate::model::attempt::AttemptState;
use crate::model::batch::{
    ALLOCATED_BY, ALLOCATED_IN, Batch, Hosts, STEPS_VARIABLE, id_of_run, name_for_id, name_of_run,
};
use crate::model::command::Signal;
use crate::model::job::{Job, JobState};
use crate::model::spec::{Environment, JobSpec, TaskSpec};
use crate::model::step::{Launch, RunId, Step};
use crate::model::{label, os_text, shorten};

pub const OPTIONS: Options = &[
    (Honoured, "h/help I/immediate? no-shell Q/quiet"),
    (Ignored, "bell no-bell K/kill-command? e/error= export= i/input= o/output="),
    (Refused("forwards no X11; start a desktop from the portal"), "x11?"),
];
/// A job whose caller went away while it waited ends by itself.
const UNCLAIMED: &str =
    "#!/bin/sh\nsleep 120\necho 'The srun or salloc that asked for this job has gone.' >&2\nexit 1\n";
const ENDLESS: &str = "#!/bin/sh\nexec sleep 2147483647\n";
const TETHER: &str = "trap '' HUP INT QUIT USR1 USR2 ALRM; read code; exit ${code:-1}";

/// One run, in which steps can start.
pub struct Allocation {
    pub id: i64,
    pub value: Option<i64>,
    pub run: RunId,
    pub hosts: Hosts,
    /// Slurm's, as far as the caller's own do not have them.
    pub variables: Environment,
}

/// Those that this process gets, in place of their usual effect.
pub struct Signals(pub mpsc::Receiver<Signal>);

impl Signals {
    pub fn catch() -> Result<Self> {
        let (caught, signals) = mpsc::channel(16);
        for &which in Signal::ALL.iter().filter(|it| !matches!(it, Signal::Stop | Signal::Cont)) {
            let (mut stream, caught) = (signal(SignalKind::from_raw(which.native().as_raw()))?, caught.clone());
            tokio::spawn(async move { while stream.recv().await.is_some() && caught.send(which).await.is_ok() {} });
        }
        Ok(Self(signals))
    }

    /// Gives up on the work when this process is asked to end.
    pub async fn unless_ended<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let ended = async { while matches!(self.0.recv().await, Some(Signal::Usr1 | Signal::Usr2 | Signal::Alrm)) {} };
        tokio::select! {
            outcome = work => outcome,
            () = ended => bail!("Interrupted before anything had started"),
        }
    }
}

impl Allocation {
    /// `job` is an id as `SLURM_JOB_ID` has it.
    pub async fn find(session: &Session, job: &str) -> Result<Self> {
        let targets = Target::list([job])?;
        let outlines = session.outlines(&Query::from([("run_state", "running".into())]), &targets).await?;
        let outline = outlines.into_values().next().with_context(|| format!("Invalid job id {job}"))?;
        let attempt = outline.runs.items.into_iter().find(|it| it.state == AttemptState::Running);
        let attempt = attempt.with_context(|| format!("Job {job} is not running. Check SLURM_JOB_ID, or unset it"))?;
        let mut variables = outline.batch.unwrap_or_default().variables(&attempt.hosts);
        variables.insert("SLURM_JOB_NAME".into(), outline.job.name);
        let run = RunId { task: attempt.task, subtask: attempt.subtask };
        Ok(Self { id: outline.job.id, value: attempt.value, run, hosts: attempt.hosts, variables }.named(session))
    }

    /// The run that this process is part of, if it has that id. The head is not asked.
    pub fn around(job: &str) -> Option<Self> {
        let number = |name| variable(name)?.parse::<i64>().ok();
        let (id, value) = (number("NODEHOUSE_JOB_ID")?, number("NODEHOUSE_VALUE"));
        let run = RunId { task: number("NODEHOUSE_TASK")? as u32, subtask: number("NODEHOUSE_SUBTASK")? as u32 };
        let listed = variable("CCP_NODES")?;
        let words = Vec::from_iter(listed.split(' ').skip(1));
        let hosts: Hosts =
            words.chunks(2).map(|it| Some((it[0].into(), it.get(1)?.parse().ok()?))).collect::<Option<_>>()?;
        let mut variables = Batch::default().variables(&hosts);
        variables.retain(|name, _| variable(name).is_none());
        (name_of_run(id, value) == name_for_id(job) || id.to_string() == job).then_some(Self {
            id,
            value,
            run,
            hosts,
            variables,
        })
    }

    fn named(mut self, session: &Session) -> Self {
        let (id, cluster) = (id_of_run(self.id, self.value), &session.cluster);
        let names = [
            ("SLURM_JOB_ID", &id),
            ("SLURM_JOBID", &id),
            ("SLURM_CLUSTER_NAME", cluster),
            ("NODEHOUSE_CLUSTER", cluster),
        ];
        self.variables.extend(names.map(|(name, value)| (name.into(), value.clone())));
        self
    }

    /// Submits a job, and waits until it runs. `but` are the options that are not about the job.
    pub async fn obtain(
        session: &Session,
        given: &Given,
        name: &str,
        but: &str,
        signals: &mut Signals,
    ) -> Result<Self> {
        // The caller's folder need not exist on the nodes.
        let mut options = vec![format!("--job-name={}", label(name)), "--no-requeue".into(), "--chdir=/".into()];
        options.extend(given.for_the_job(&format!("{but}|chdir|error|export|input|open-mode|output")));
        let script = if given.has("no-shell") { ENDLESS } else { UNCLAIMED }.into();
        let spec = JobSpec {
            base_env: Some(Environment::new()),
            properties: described(given),
            tasks: vec![TaskSpec { script, sbatch_options: options, ..TaskSpec::default() }],
            ..JobSpec::default()
        };
        let patience = patience(given)?;
        let (id, began, mut has_waited) = (sbatch::submit(session, &spec, given).await?, Instant::now(), false);
        let is_settled = |job: &Job| {
            let must_wait = job.state == JobState::Queued && job.facts.obstacle.is_some();
            if must_wait && patience.is_none() && !std::mem::replace(&mut has_waited, true) {
                given.inform(&format!("job {id} queued and waiting for resources"));
            }
            job.subtasks.queued == 0 || must_wait && patience.is_some_and(|it| it <= began.elapsed())
        };
        let found = signals.unless_ended(async {
            match session.wait_until(id, is_settled).await? {
                job if job.subtasks.running > 0 => Self::find(session, &id.to_string()).await,
                job => bail!("Unable to allocate resources: {}", job.reason),
            }
        });
        let mut found = found.await;
        match &mut found {
            Err(_) => drop(session.api.post(&session.in_job(id, &["cancel"]), &json!({})).await),
            Ok(found) => found.variables.extend(sbatch::origin()),
        }
        if has_waited && found.is_ok() {
            given.inform(&format!("job {id} has been allocated resources"));
        }
        found
    }

    /// One connection for each of the step's processes.
    pub async fn connect(
        &self,
        session: &Session,
        node: &str,
        launch: Launch,
        env: Environment,
        work_dir: String,
    ) -> Result<Vec<TcpStream>> {
        let address = variable("NODEHOUSE_ADDRESS").and_then(|address| address.parse().ok());
        let call_back = SocketAddr::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), 0);
        let (command, secret, launch) = (String::new(), secret::generate(), Some(launch));
        let step = Step { node: node.into(), command, work_dir, env, call_back, secret, launch };
        rsh::connect(&session.api, &session.in_job(self.id, &["steps"]), step).await
    }

    /// The job is canceled if this fails.
    pub async fn tether(&self, session: &Session) -> Result<Tether> {
        let program = ["/bin/sh", "-c", TETHER].map(String::from).into();
        let launch = Launch { program, processes: 1, run: self.run, terminal: None, takes_over: true };
        let tied = async {
            let mut connection =
                self.connect(session, &self.hosts[0].0, launch, Environment::new(), "/".into()).await?.remove(0);
            frame::write(&mut connection, &ToStep::Start(Default::default())).await?;
            Ok(Tether(connection))
        };
        let tied = tied.await;
        if tied.is_err() {
            drop(session.api.post(&session.in_job(self.id, &["cancel"]), &json!({})).await);
        }
        tied
    }
}

/// What a job's page shows in place of its script and folder.
fn described(given: &Given) -> BTreeMap<String, String> {
    let quoted = |word: OsString| {
        let word = word.to_string_lossy();
        shlex::try_quote(&word).unwrap_or_default().into_owned()
    };
    let words = Vec::from_iter([given.program.to_owned()].into_iter().chain(std::env::args_os().skip(1).map(quoted)));
    let folder =
        std::env::current_dir().unwrap_or_default().join(os_text::decode(given.get("chdir").unwrap_or_default()));
    let texts = [(ALLOCATED_BY, words.join(" ")), (ALLOCATED_IN, os_text::encode(folder.components().as_path()))];
    texts.map(|(name, text)| (name.into(), shorten(&text, 1000))).into()
}

/// How long `--immediate` lets it wait.
pub fn patience(given: &Given) -> Result<Option<Duration>> {
    let seconds = if given.get("immediate") == Some("") { Some(1) } else { given.number("immediate")? };
    Ok(seconds.map(Duration::from_secs))
}

pub struct Tether(TcpStream);

impl Tether {
    /// Until the job is stopped from outside.
    pub async fn broken(&self) {
        drop(self.0.peek(&mut [0]).await);
    }

    /// The job ends as a script with this exit status would.
    pub async fn release(mut self, status: u8) {
        let released = async {
            frame::write(&mut self.0, &ToStep::Input(format!("{status}\n").into())).await?;
            frame::read::<ToCaller>(&mut self.0, frame::SMALL_BYTES).await
        };
        drop(tokio::time::timeout(crate::link::step::PATIENCE, released).await);
    }
}

pub async fn salloc(given: &Given) -> Result<u8> {
    let mut signals = Signals::catch()?;
    let (session, _) = connect(given.get("clusters")).await?;
    let allocation = Allocation::obtain(&session, given, "interactive", "", &mut signals).await?;
    let (id, folder) = (allocation.id, os_text::decode(given.get("chdir").unwrap_or(".")));
    let tether = if given.has("no-shell") { None } else { Some(allocation.tether(&session).await?) };
    drop(session);
    given.inform(&format!("Granted job allocation {id}"));
    given.warn_of_unused();
    let Some(tether) = tether else { return Ok(0) };

    let shell = [variable("SHELL").unwrap_or("/bin/sh".into())];
    let words = Vec::from_iter(
        if given.operands.is_empty() { &shell[..] } else { &given.operands }.iter().map(|it| os_text::decode(it)),
    );
    let steps = std::env::temp_dir().join(format!("nodehouse-steps-{}", &secret::generate()[..16]));
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).current_dir(folder);
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_of_a_job(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command.envs(allocation.variables.iter().map(|(name, value)| (name, os_text::decode(value))));
    command.envs(std::fs::File::create_new(&steps).map(|_| (STEPS_VARIABLE, &steps)));
    let attended = async {
        let mut child = command.spawn().with_context(|| format!("cannot run {}", words[0].display()))?;
        let (pid, mut is_revoked) = (child.id().and_then(|id| rustix::process::Pid::from_raw(id as i32)), false);
        loop {
            let passed_on = tokio::select! {
                status = child.wait() => break status.map(|it| it.code().unwrap_or(128 + it.signal().unwrap_or(0)) as u8).map_err(Into::into),
                () = tether.broken(), if !is_revoked => {
                    is_revoked = true;
                    given.tell(&format!("Job allocation {id} has been revoked."));
                    if given.operands.is_empty() { Signal::Hup } else { Signal::Term }
                }
                Some(signal) = signals.0.recv() => signal,
            };
            // The terminal has given those to the command too.
            if !matches!(passed_on, Signal::Int | Signal::Quit) {
                let _ = pid.map(|pid| rustix::process::kill_process(pid, passed_on.native()));
            }
        }
    };
    let status: Result<u8> = attended.await;
    drop(std::fs::remove_file(&steps));
    given.inform(&format!("Relinquishing job allocation {id}"));
    tether.release(*status.as_ref().unwrap_or(&1)).await;
    status
}

/// Whether a variable describes the job that this was started in, and so not a new one.
pub fn is_of_a_job(name: &str) -> bool {
    let kinds =
        "SLURM_JOB SLURM_ARRAY SLURM_STEP SLURM_NTASKS SLURM_NPROCS SLURM_CPUS SLURM_MEM SLURM_GPUS NODEHOUSE_VALUE";
    name == STEPS_VARIABLE || kinds.split(' ').any(|kind| name.starts_with(kind))
}
