//! What a batch script's runs get besides: Slurm's variables and commands.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use super::environment::{Variables, decoded};
use super::{Job, hosts_of, joined};
use crate::agent::network::SLURM_FOLDER;
use crate::agent::os::account::DEFAULT_PATH;
use crate::agent::os::process::{self, OWN_UMASK};
use crate::link::work::Grant;
use crate::model::batch::{Batch, STEP_VARIABLES, UMASK_VARIABLE, id_of_run};
use crate::model::os_text;

/// In place of any that the submitter had, from the job in which they ran.
pub fn set_variables(variables: &mut Variables, job: &Job, batch: &Batch, Grant { hosts, devices, .. }: &Grant) {
    let own = [("SLURM_NODEID", "0"), ("SLURM_PROCID", "0"), ("SLURM_LOCALID", "0"), ("SLURM_GTIDS", "0")];
    // These tell Slurm's commands how to behave.
    let of_steps = STEP_VARIABLES.split_whitespace().filter_map(|entry| entry.split('=').next());
    let settings = Vec::from_iter(of_steps.chain(["SLURM_CONF", "SLURM_TIME_FORMAT", "SLURM_EXPORT_ENV"]));
    let is_setting = |name: &OsStr| settings.iter().any(|it| name == *it);
    variables.retain(|name, _| is_setting(name) || !name.as_encoded_bytes().starts_with(b"SLURM_"));
    variables.extend(own.map(|(name, value)| (name.into(), os_text::decode(value))));
    variables.extend(decoded(&batch.variables(&hosts_of(hosts))));
    variables.extend((!devices.gpus.is_empty()).then(|| ("SLURM_JOB_GPUS".into(), joined(&devices.gpus, ",").into())));
    set_place(variables, job, hosts.first().map_or(1, |host| host.cores));
}

/// Those that a step needs too, wherever its caller is.
pub fn set_place(variables: &mut Variables, job: &Job, cores: u32) {
    let own = [
        ("SLURMD_NODENAME", job.charter.node.clone()),
        ("SLURM_CLUSTER_NAME", job.charter.allocation.cluster.clone()),
        ("SLURM_JOB_USER", job.charter.allocation.account.clone()),
        ("SLURM_JOB_UID", rustix::process::getuid().as_raw().to_string()),
        ("SLURM_JOB_GID", rustix::process::getgid().as_raw().to_string()),
        ("SLURM_CPUS_ON_NODE", cores.to_string()),
    ];
    variables.extend(own.map(|(name, value)| (name.into(), value.into())));
    let names =
        [("SLURM_JOB_NAME", &job.charter.allocation.job_name), ("SLURM_JOB_ACCOUNT", &job.charter.allocation.project)];
    for (name, value) in names.into_iter().filter(|(_, value)| !value.is_empty()) {
        variables.entry(name.into()).or_insert(os_text::decode(value));
    }
    // They come first, since a real Slurm's commands would take this job's id for one of their own.
    let path = variables.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    let others = std::env::split_paths(path).filter(|folder| !folder.ends_with(SLURM_FOLDER));
    if let Ok(longer) = std::env::join_paths([job.charter.network.slurm_folder()].into_iter().chain(others)) {
        *path = longer;
    }
}

/// The variable goes no further, so that a script's own `umask` holds for the commands that it runs.
pub fn take_umask(variables: &mut Variables) -> Option<u32> {
    let text = variables.remove(OsStr::new(UMASK_VARIABLE))?;
    u32::from_str_radix(text.to_str()?, 8).ok().map(|mask| mask & 0o777)
}

/// In the child, since all of the keeper's threads share one.
pub fn set_umask(command: &mut Command, mask: Option<u32>) {
    // Without a hook, a process starts faster.
    if let Some(mask) = mask.filter(|mask| *mask != OWN_UMASK) {
        process::start_with_umask(command, mask);
    }
}

pub fn variables_of_run(job_id: i64, value: Option<i64>, folder: &Path) -> Vec<(&'static str, OsString)> {
    let id = OsString::from(id_of_run(job_id, value));
    let array = value.map(|value| [("SLURM_ARRAY_JOB_ID", job_id), ("SLURM_ARRAY_TASK_ID", value)]);
    let array = array.into_iter().flatten().map(|(name, number)| (name, number.to_string().into()));
    array.chain([("SLURM_JOB_ID", id.clone()), ("SLURM_JOBID", id), ("SLURM_SUBMIT_DIR", folder.into())]).collect()
}
