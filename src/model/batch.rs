//! What a batch script's header gives a task, beyond the fields that anyone can state, and Slurm's variables.

use serde::{Deserialize, Serialize};

use super::command::{Reach, Signal};
use super::hostlist;
use super::spec::Environment;
use super::sweep::Sweep;

/// The program answers to these names.
pub const SLURM_PROGRAMS: &[&str] =
    &["sacct", "sacctmgr", "salloc", "sbatch", "scancel", "scontrol", "sinfo", "squeue", "srun", "sshare"];
/// The partition of all compute nodes. Each node group is one too.
pub const DEFAULT_PARTITION: &str = "all";
/// Names a file in which the `srun`s of one run count their steps, and lock the cores that they use.
pub const STEPS_VARIABLE: &str = "NODEHOUSE_STEPS_FILE";
/// In octal, the umask of the `sbatch` or `srun` that a process comes from. The process gets it as its own.
pub const UMASK_VARIABLE: &str = "SLURM_UMASK";
/// Properties of a job that only holds nodes for an `srun` or `salloc`: that command's line, and its folder.
pub const ALLOCATED_BY: &str = "allocated_by";
pub const ALLOCATED_IN: &str = "allocated_in";
/// The variables that stand for options of every `srun`, and so go along into a job. Each has its option after it.
pub const STEP_VARIABLES: &str = "SLURM_BCAST=bcast SLURM_CPU_BIND=cpu-bind SLURM_CPU_FREQ_REQ=cpu-freq \
    SLURM_DISABLE_STATUS=disable-status SLURM_DISTRIBUTION=distribution SLURM_EPILOG=epilog SLURM_EXACT=exact \
    SLURM_GPU_BIND=gpu-bind SLURM_HINT=hint SLURM_IMMEDIATE=immediate SLURM_KILL_BAD_EXIT=kill-on-bad-exit \
    SLURM_LABELIO=label SLURM_MEM_BIND=mem-bind SLURM_MPI_TYPE=mpi SLURM_OVERCOMMIT=overcommit SLURM_OVERLAP=overlap \
    SLURM_PROLOG=prolog SLURM_REMOTE_CWD=chdir SLURM_WORKING_DIR=chdir SLURM_STDERRMODE=error SLURM_STDINMODE=input \
    SLURM_STDOUTMODE=output SLURM_STEP_GRES=gres SLURM_TASK_EPILOG=task-epilog SLURM_TASK_PROLOG=task-prolog \
    SLURM_THREADS=threads SLURM_UNBUFFEREDIO=unbuffered SLURM_WAIT=wait SRUN_CONTAINER=container \
    SRUN_CPUS_PER_TASK=cpus-per-task";

/// The nodes of a run, each with its cores there. It starts on the first.
pub type Hosts = Vec<(String, u32)>;

/// Read from a script's `#SBATCH` lines at each submission to a built-in cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Batch {
    /// Whether output files are added to, and never emptied.
    pub appends: bool,
    /// Of an array that is not one range, in order. The task's sweep then only spans them.
    pub indexes: Vec<Sweep>,
    /// Those of Slurm's variables that are the same for each run, wherever it is.
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
    pub warning: Option<Warning>,
    /// Whether the job is canceled once one that it waits for has ended in another way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gives_up: bool,
}

/// A signal that each run gets before its time limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Warning {
    pub signal: Signal,
    pub reach: Reach,
    pub seconds_before: u32,
}

impl Batch {
    pub fn number(&self, variable: &str) -> Option<u32> {
        self.env.get(variable)?.parse().ok()
    }

    /// How many processes each host is meant for. If the header names no number, as many as fit.
    pub fn processes_on(&self, hosts: &Hosts) -> Vec<u32> {
        let each = self.number("SLURM_CPUS_PER_TASK").unwrap_or(1).max(1);
        let room = Vec::from_iter(hosts.iter().map(|(_, cores)| (cores / each).max(1)));
        self.number("SLURM_NTASKS").map_or(room.clone(), |all| spread(all, &room))
    }

    /// All of Slurm's variables that describe a run with these hosts.
    pub fn variables(&self, hosts: &Hosts) -> Environment {
        let nodes = hostlist::fold_in_order(hosts.iter().map(|(name, _)| name.as_str()));
        let placed = [
            ("SLURM_JOB_NODELIST", nodes.clone()),
            ("SLURM_NODELIST", nodes),
            ("SLURM_JOB_NUM_NODES", hosts.len().to_string()),
            ("SLURM_NNODES", hosts.len().to_string()),
            ("SLURM_JOB_CPUS_PER_NODE", repeats(&Vec::from_iter(hosts.iter().map(|(_, cores)| *cores)))),
            ("SLURM_TASKS_PER_NODE", repeats(&self.processes_on(hosts))),
        ];
        self.env.clone().into_iter().chain(placed.map(|(name, value)| (name.into(), value))).collect()
    }
}

/// Deals processes out in turn to the places that have room, and what is then left to all.
pub fn spread(processes: u32, room: &[u32]) -> Vec<u32> {
    let (mut counts, mut left) = (vec![0; room.len()], processes);
    while left > 0 && !room.is_empty() {
        let is_full = counts.iter().zip(room).all(|(count, room)| count >= room);
        let open = counts.iter_mut().zip(room).filter(|(count, room)| is_full || **count < **room);
        for (count, _) in open.take(left as usize) {
            (*count, left) = (*count + 1, left - 1);
        }
    }
    counts
}

/// `4(x2),1` for 4, 4 and 1.
pub fn repeats(counts: &[u32]) -> String {
    let same = counts.chunk_by(|one, next| one == next).map(|same| match same.len() {
        1 => same[0].to_string(),
        times => format!("{}(x{times})", same[0]),
    });
    Vec::from_iter(same).join(",")
}

/// As people write it: `12`, or `12_3` in an array.
pub fn name_of_run(job: i64, value: Option<i64>) -> String {
    value.map_or(job.to_string(), |value| format!("{job}_{value}"))
}

/// [`id_of_run`] in an array, as the placeholders of a path.
pub const ID_IN_ARRAY: &str = "1{job:8}{value:7}";

/// `SLURM_JOB_ID`. Scripts reckon with it and name their scratch folders by it, so each run of an array has a number of its
/// own, beyond any job's. Only a sweep that is no array can have a value that does not fit.
pub fn id_of_run(job: i64, value: Option<i64>) -> String {
    match value {
        Some(value @ 0..10_000_000) => format!("1{job:08}{value:07}"),
        _ => name_of_run(job, value),
    }
}

/// The name for an [`id_of_run`]. Any other text stays as it is.
pub fn name_for_id(id: &str) -> String {
    let name = || {
        let number: i64 = id.strip_prefix('1').filter(|digits| digits.len() >= 15)?.parse().ok()?;
        Some(name_of_run(number / 10_000_000, Some(number % 10_000_000)))
    };
    name().unwrap_or_else(|| id.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_run_leads_back_to_it() {
        for (job, value) in
            [(1, None), (123_456_789, None), (6, Some(0)), (123_456_789, Some(4_000_000)), (6, Some(-1))]
        {
            assert_eq!(name_for_id(&id_of_run(job, value)), name_of_run(job, value));
        }
    }

    #[test]
    fn processes_are_spread_as_far_as_there_is_room() {
        let spreads = [3, 6, 9].map(|processes| repeats(&spread(processes, &[4, 1, 1])));
        assert_eq!(spreads, ["1(x3)", "4,1(x2)", "5,2(x2)"]);
    }
}
