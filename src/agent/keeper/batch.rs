//! What a batch script's runs get besides: Slurm's variables, and a time limit for each.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::Job;
use super::environment::Variables;
use crate::agent::os::tree::ProcessId;
use crate::model::batch::Batch;
use crate::model::os_text;

/// With Slurm's variables about, Open MPI and MPICH would start their processes through srun.
const MPI_WITHOUT_SRUN: [(&str, &str); 6] = [
    ("OMPI_MCA_ras", "^slurm"),
    ("OMPI_MCA_plm", "^slurm"),
    ("PRTE_MCA_ras", "^slurm"),
    ("PRTE_MCA_plm", "^slurm"),
    ("HYDRA_RMK", "user"),
    ("HYDRA_LAUNCHER", "fork"),
];
const WATCH_STACK_BYTES: usize = 128 << 10;
const GRACE_STEP: Duration = Duration::from_millis(50);

/// In place of any that the submitter had, from the job in which they ran.
pub fn set_variables(variables: &mut Variables, job: &Job, batch: &Batch) {
    let (node, allocation) = (job.charter.node.as_str(), &job.charter.allocation);
    let own = [
        ("SLURM_JOB_NAME", allocation.job_name.as_str()),
        ("SLURM_JOB_USER", &allocation.account),
        ("SLURM_CLUSTER_NAME", &allocation.cluster),
        ("SLURMD_NODENAME", node),
        ("SLURM_JOB_NODELIST", node),
        ("SLURM_NODELIST", node),
        ("SLURM_JOB_NUM_NODES", "1"),
        ("SLURM_NNODES", "1"),
        ("SLURM_NODEID", "0"),
        ("SLURM_PROCID", "0"),
        ("SLURM_LOCALID", "0"),
    ];
    variables.retain(|name, _| name == "SLURM_CONF" || !name.as_encoded_bytes().starts_with(b"SLURM_"));
    let given = batch.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    variables.extend(own.into_iter().chain(given).map(|(name, value)| (name.into(), os_text::decode(value))));
    for (name, value) in MPI_WITHOUT_SRUN {
        variables.entry(name.into()).or_insert(value.into());
    }
}

/// Scripts name their scratch folders by `SLURM_JOB_ID`, so no two runs of an array may share it.
pub fn variables_of_run(job_id: i64, value: Option<i64>, folder: &Path) -> Vec<(&'static str, OsString)> {
    let id = OsString::from(value.map_or(job_id.to_string(), |value| format!("{job_id}_{value}")));
    let array = value.map(|value| [("SLURM_ARRAY_JOB_ID", job_id), ("SLURM_ARRAY_TASK_ID", value)]);
    let array = array.into_iter().flatten().map(|(name, number)| (name, number.to_string().into()));
    array.chain([("SLURM_JOB_ID", id.clone()), ("SLURM_JOBID", id), ("SLURM_SUBMIT_DIR", folder.into())]).collect()
}

/// Stops one run at its time limit. It is made first, so that no run starts unwatched.
pub struct Watch {
    started: mpsc::Sender<Pid>,
    thread: JoinHandle<bool>,
}

impl Watch {
    pub fn new(limit: Duration, grace: Duration) -> io::Result<Self> {
        let (started, news) = mpsc::channel();
        let thread = std::thread::Builder::new().stack_size(WATCH_STACK_BYTES).spawn(move || {
            let overdue = news.recv().ok().filter(|_| news.recv_timeout(limit) == Err(RecvTimeoutError::Timeout));
            overdue.map(|leader| stop(leader, grace)).is_some()
        })?;
        Ok(Self { started, thread })
    }

    pub fn start(&self, leader: Pid) {
        let _ = self.started.send(leader);
    }

    /// For when the run's first process has ended. Says whether the limit had passed.
    pub fn end(self) -> bool {
        drop(self.started);
        self.thread.join().unwrap_or(false)
    }
}

/// MPI ranks and others leave the run's process group, so its descendants count too.
fn stop(leader: Pid, grace: Duration) {
    let (began, mut processes) = (Instant::now(), ProcessId::family_of(leader));
    processes.iter().for_each(|process| process.signal(Signal::TERM));
    while began.elapsed() < grace && processes.iter().any(|process| process.is_alive()) {
        std::thread::sleep(GRACE_STEP);
    }
    if processes.first().is_some_and(|leader| leader.is_alive()) {
        processes.extend(ProcessId::family_of(leader));
    }
    processes.iter().for_each(|process| process.signal(Signal::KILL));
    let _ = kill_process_group(leader, Signal::KILL);
}
