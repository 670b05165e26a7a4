//! `up --slurm`: a personal portal on a login node.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::agent::is_own_link;
use crate::config::head::{ClusterConfig, HeadConfig};
use crate::model::cluster::ClusterKind;
use crate::model::os_text;
use crate::service::{Caller, Service};

const NAME: &str = "slurm";
/// What tells Slurm's commands where their cluster is.
const VARIABLES: [&str; 2] = ["SLURM_CONF", "SLURM_CONF_SERVER"];
const FIRST_ANSWER_PATIENCE: Duration = Duration::from_secs(10);

/// It comes before any that the settings name.
pub fn add_cluster(config: &mut HeadConfig, account: &str) -> Result<()> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    for program in ["sbatch", "squeue", "sinfo", "scontrol", "scancel"] {
        ensure!(
            crate::cli::clients::slurm::slurms_own(program).is_some(),
            "{program} is not on PATH; run this on a login node, after loading Slurm's module if it has one"
        );
    }
    if config.clusters == HeadConfig::default().clusters {
        config.clusters.clear();
    }
    ensure!(
        config.clusters.iter().all(|cluster| cluster.name != NAME),
        "the settings already have a cluster named {NAME}; leave out --slurm, or rename it"
    );
    let variable = |name: &&str| Some((name.to_string(), os_text::encode(std::env::var_os(name)?)));
    let folders = std::env::split_paths(&path).filter(|folder| !is_own_link(&folder.join("srun")));
    let cluster = ClusterConfig {
        name: NAME.into(),
        kind: ClusterKind::Slurm,
        account: account.into(),
        path: Some(os_text::encode(std::env::join_paths(folders)?)),
        env: VARIABLES.iter().filter_map(variable).collect(),
        is_personal: true,
        ..ClusterConfig::default()
    };
    config.clusters.insert(0, cluster);
    Ok(())
}

/// Waits a while, so that the first page is not empty. Completes "Nodehouse is up, with …".
pub async fn first_answer(service: &Service, admin: &Caller) -> Result<String> {
    let began = Instant::now();
    while began.elapsed() < FIRST_ANSWER_PATIENCE {
        if service.describe_cluster(admin, "default")?.status.problem.is_empty() {
            return Ok("Slurm".into());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok("Slurm, which has not answered in full yet".into())
}
