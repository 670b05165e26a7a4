//! The variables that stand for options, such as `SBATCH_ACCOUNT`. They win over a header, and lose to the command line.

use super::variable;
use crate::formats::sbatch::options::{Directive, Known, Operands, Parsed};
use crate::model::batch::STEP_VARIABLES;

/// Each is the end of a variable's name, and then its option unless that is spelled alike.
const OF_A_JOB: &str = "ACCOUNT ACCTG_FREQ BURST_BUFFER=bb CONSTRAINT CORE_SPEC CPUS_PER_GPU DELAY_BOOT EXCLUSIVE GPU_FREQ GPUS \
    GPUS_PER_NODE GPUS_PER_TASK GRES GRES_FLAGS MEM_PER_CPU MEM_PER_GPU MEM_PER_NODE=mem NETWORK NO_KILL PARTITION POWER \
    PROFILE QOS REQ_SWITCH=switches RESERVATION SIGNAL SPREAD_JOB THREAD_SPEC THREADS_PER_CORE TIMELIMIT=time USE_MIN_NODES \
    WCKEY";
const OF_SBATCH_AND_SALLOC: &str =
    "CLUSTERS CONTAINER DISTRIBUTION GPU_BIND HINT JOB_NAME MEM_BIND OVERCOMMIT WAIT_ALL_NODES";
const OF_SBATCH: &str =
    "ARRAY_INX=array BATCH ERROR EXPORT GET_USER_ENV IGNORE_PBS INPUT NO_REQUEUE OPEN_MODE OUTPUT REQUEUE WAIT";
const OF_SALLOC: &str = "BELL IMMEDIATE KILL_CMD=kill-command NO_BELL";
const OF_SRUN: &str = "DEPENDENCY JOB_NAME JOB_NUM_NODES=nodes NNODES=nodes NTASKS NPROCS=ntasks NTASKS_PER_CORE \
    NTASKS_PER_GPU NTASKS_PER_NODE NTASKS_PER_SOCKET RESV_PORTS";

/// Each with its variable's name. Of two for one option, the first counts.
pub fn directives(program: &str, known: &'static [Known], given: &[Directive]) -> Vec<(String, Directive)> {
    // In a job, the same names describe that job.
    let is_in_job = variable("SLURM_JOB_ID").or(variable("SLURM_JOBID")).is_some()
        || given.iter().any(|it| it.option.name == "jobid");
    let tables: &[(&str, &str)] = match program {
        "sbatch" => &[("SBATCH_", OF_A_JOB), ("SBATCH_", OF_SBATCH_AND_SALLOC), ("SBATCH_", OF_SBATCH)],
        "salloc" => &[("SALLOC_", OF_A_JOB), ("SALLOC_", OF_SBATCH_AND_SALLOC), ("SALLOC_", OF_SALLOC)],
        "srun" if is_in_job => &[("", STEP_VARIABLES)],
        "srun" => &[("SLURM_", OF_A_JOB), ("SLURM_", OF_SRUN), ("", STEP_VARIABLES)],
        "scancel" => &[("SCANCEL_", "ACCOUNT BATCH FULL HURRY INTERACTIVE NAME PARTITION QOS STATE USER WCKEY")],
        "squeue" => &[("SQUEUE_", "ACCOUNT ARRAY LICENSES NAMES=name PARTITION PRIORITY QOS")],
        "sinfo" => &[("SINFO_", "PARTITION")],
        _ => &[],
    };
    let mut found = Vec::<(String, Directive)>::new();
    for &(prefix, table) in tables {
        for entry in table.split_whitespace() {
            let (end, option) = entry.split_once('=').unwrap_or((entry, entry));
            let (name, option) = (format!("{prefix}{end}"), option.to_ascii_lowercase().replace('_', "-"));
            let mut earlier = given.iter().chain(found.iter().map(|(_, it)| it));
            if !earlier.any(|it| subject(it.option.name) == subject(&option)) {
                found.extend(directive(known, &option, &name).map(|it| (name, it)));
            }
        }
    }
    found
}

/// Options with one subject exclude each other.
fn subject(option: &str) -> &str {
    match option {
        "mem-per-cpu" | "mem-per-gpu" => "mem",
        "jobname" => "name",
        _ => option,
    }
}

fn directive(known: &'static [Known], option: &str, name: &str) -> Option<Directive> {
    let value = variable(name)?;
    let word = match known.iter().find(|it| it.name == option)?.takes_value() && option != "exclusive" {
        true => format!("--{option}={value}"),
        false if value == "0" || value.eq_ignore_ascii_case("no") => return None,
        false => format!("--{option}"),
    };
    Parsed::of_arguments(known, &[word], Operands::Refused).directives.pop()
}
