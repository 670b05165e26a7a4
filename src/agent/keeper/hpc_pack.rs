//! The `CCP_*` variables, which scripts written for HPC Pack read.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::environment::Variables;
use super::{Job, joined};
use crate::agent::hardware::Hardware;
use crate::link::work::{Devices, Grant, Host};
use crate::model::os_text;
use crate::model::spec::{KEPT_APART, Run, TaskSpec};

/// HPC Pack's figure for no time limit.
const UNLIMITED_SECONDS: u64 = i32::MAX as u64;
/// Not every run has these, so a job that was submitted from another must not inherit them.
pub const OCCASIONAL: [&str; 4] = ["CCP_STDIN", "CCP_STDOUT", "CCP_STDERR", "CCP_TASK_PREV_EXITCODE"];

/// Those that are the same for all runs of a grant.
pub fn of_grant(job: &Job, task: u32, spec: &TaskSpec, grant: &Grant) -> Vec<(&'static str, String)> {
    let (allocation, hosts) = (&job.charter.allocation, &grant.hosts);
    let truth = |holds: bool| if holds { "True" } else { "False" }.to_owned();
    let nodes = format!("{} {}", hosts.len(), joined(hosts.iter().map(|it| format!("{} {}", it.name, it.cores)), " "));
    let seconds = spec.time_limit_seconds.or(allocation.time_left_ms.map(|ms| ms.div_ceil(1000)));
    let mut variables = vec![
        ("CCP_CLUSTER_NAME", allocation.cluster.clone()),
        ("CCP_SCHEDULER", job.charter.network.head.0.clone()),
        ("CCP_JOBID", allocation.job_id.to_string()),
        ("CCP_JOBNAME", allocation.job_name.clone()),
        ("CCP_JOBTEMPLATE", if allocation.template.is_empty() { "Default" } else { &allocation.template }.into()),
        ("CCP_JOBTYPE", "Batch".into()),
        ("CCP_TASKID", task.to_string()),
        ("CCP_TASKCONTEXT", format!("{}.{task}", allocation.job_id)),
        ("CCP_NODES", nodes.clone()),
        ("CCP_NODES_CORES", nodes),
        ("CCP_NUMCPUS", hosts.iter().map(|host| host.cores).sum::<u32>().to_string()),
        ("CCP_RUNTIME", seconds.unwrap_or(UNLIMITED_SECONDS).min(UNLIMITED_SECONDS).to_string()),
        ("CCP_RETRY_COUNT", grant.retry.map_or(0, |(count, _)| count).to_string()),
        ("CCP_RERUNNABLE", truth(spec.rerunnable)),
        ("CCP_EXCLUSIVE", truth(spec.exclusive || allocation.is_exclusive)),
    ];
    variables.extend(grant.retry.and_then(|(_, code)| code).map(|code| ("CCP_TASK_PREV_EXITCODE", code.to_string())));
    variables
}

/// One with no value must be unset.
pub fn of_place(hardware: &Hardware, devices: &Devices) -> [(&'static str, Option<String>); 2] {
    let cores = joined(hardware.cpus_of(devices).as_ref().unwrap_or(&devices.cores), " ");
    [("CCP_COREIDS", Some(cores)), ("CCP_GPUIDS", (!devices.gpus.is_empty()).then(|| joined(&devices.gpus, " ")))]
}

pub fn of_run(run: &Run, subtask: u32, folder: &Path) -> impl Iterator<Item = (&'static str, OsString)> {
    let files = [("CCP_STDIN", &run.stdin), ("CCP_STDOUT", &run.stdout), ("CCP_STDERR", &run.stderr)];
    let files = files.into_iter().filter(|(_, path)| !path.is_empty() && *path != KEPT_APART);
    let instance = run.value.map_or(0, |_| subtask).to_string();
    let always = [("CCP_TASKINSTANCEID", instance.into()), ("CCP_WORKDIR", folder.into())];
    files.map(|(name, path)| (name, os_text::decode(path))).chain(always)
}

/// The text of `$CCP_MPI_HOSTFILE`, in the form that the job asks for. An error is a sentence for the user.
pub fn host_file(hosts: &[Host], variables: &Variables) -> Result<String, String> {
    let format = variables.get(OsStr::new("CCP_MPI_HOSTFILE_FORMAT")).map(|it| it.to_string_lossy());
    let between = match format.as_deref().unwrap_or_default().trim() {
        "" | "0" => return Ok(hosts.iter().map(|host| format!("{}\n", host.name)).collect()),
        "1" => ":",
        "2" => " slots=",
        "3" => " ",
        other => {
            return Err(format!(
                "CCP_MPI_HOSTFILE_FORMAT is {other:?}. Set it to 1 for name:n, 2 for name slots=n or 3 for name n."
            ));
        }
    };
    Ok(hosts.iter().map(|host| format!("{}{between}{}\n", host.name, host.cores)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_file_has_each_of_hpc_packs_forms() {
        let hosts = [("cn01", 8), ("cn02", 4)].map(|(name, cores)| Host { name: name.into(), cores, units: 1 });
        let text = |form: &str| host_file(&hosts, &[("CCP_MPI_HOSTFILE_FORMAT".into(), form.into())].into());
        let expected = ["cn01\ncn02\n", "cn01:8\ncn02:4\n", "cn01 slots=8\ncn02 slots=4\n", "cn01 8\ncn02 4\n"];
        assert_eq!(["", "1", "2", "3 "].map(|form| text(form).unwrap()), expected);
        assert!(text("4").unwrap_err().contains("CCP_MPI_HOSTFILE_FORMAT"));
    }
}
