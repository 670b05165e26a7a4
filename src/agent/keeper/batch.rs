//! What a batch script's runs get besides: Slurm's variables.

use std::ffi::OsString;
use std::path::Path;

use super::environment::Variables;
use super::{Job, joined};
use crate::link::work::Host;
use crate::model::batch::Batch;
use crate::model::os_text;

/// In place of any that the submitter had, from the job in which they ran.
pub fn set_variables(variables: &mut Variables, job: &Job, batch: &Batch, hosts: &[Host]) {
    let (node, allocation) = (job.charter.node.as_str(), &job.charter.allocation);
    let (nodes, count) = (joined(hosts.iter().map(|host| &host.name), ","), hosts.len().to_string());
    let cores = hosts.first().map_or(1, |host| host.cores).to_string();
    let own = [
        ("SLURM_JOB_NAME", allocation.job_name.as_str()),
        ("SLURM_JOB_USER", &allocation.account),
        ("SLURM_CLUSTER_NAME", &allocation.cluster),
        ("SLURMD_NODENAME", node),
        ("SLURM_JOB_NODELIST", &nodes),
        ("SLURM_NODELIST", &nodes),
        ("SLURM_JOB_NUM_NODES", &count),
        ("SLURM_NNODES", &count),
        ("SLURM_CPUS_ON_NODE", &cores),
        ("SLURM_NODEID", "0"),
        ("SLURM_PROCID", "0"),
        ("SLURM_LOCALID", "0"),
    ];
    variables.retain(|name, _| name == "SLURM_CONF" || !name.as_encoded_bytes().starts_with(b"SLURM_"));
    let given = batch.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    variables.extend(own.into_iter().chain(given).map(|(name, value)| (name.into(), os_text::decode(value))));
}

/// Scripts name their scratch folders by `SLURM_JOB_ID`, so no two runs of an array may share it.
pub fn variables_of_run(job_id: i64, value: Option<i64>, folder: &Path) -> Vec<(&'static str, OsString)> {
    let id = OsString::from(value.map_or(job_id.to_string(), |value| format!("{job_id}_{value}")));
    let array = value.map(|value| [("SLURM_ARRAY_JOB_ID", job_id), ("SLURM_ARRAY_TASK_ID", value)]);
    let array = array.into_iter().flatten().map(|(name, number)| (name, number.to_string().into()));
    array.chain([("SLURM_JOB_ID", id.clone()), ("SLURM_JOBID", id), ("SLURM_SUBMIT_DIR", folder.into())]).collect()
}
