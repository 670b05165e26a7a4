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

/// Scripts name their scratch folders by `SLURM_JOB_ID`, so no two runs of an array may share it.
pub fn id_of_run(job: i64, value: Option<i64>) -> String {
    value.map_or(job.to_string(), |value| format!("{job}_{value}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_are_spread_as_far_as_there_is_room() {
        let spreads = [3, 6, 9].map(|processes| repeats(&spread(processes, &[4, 1, 1])));
        assert_eq!(spreads, ["1(x3)", "4,1(x2)", "5,2(x2)"]);
    }
}
