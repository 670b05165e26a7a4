//! Pauses, diagnostics and alerts on Slurm.

use serde_json::json;

use super::lab::{Slurm, connect};
use crate::alerts::{open_incident, path_of, set, wait_until_over};
use crate::diagnostics::findings;
use crate::harness::*;

#[tokio::test]
async fn a_pause_sets_the_partitions_that_were_up_and_only_those_come_back() {
    let slurm = Slurm::start("").await;
    let (portal, _agent) = slurm.portal().await;
    let states = async || slurm.shell("root", "sinfo -h -o '%R %a' | sort | xargs").await;
    slurm.shell("root", "scontrol update PartitionName=gpu State=DOWN").await;
    portal.cli(&["cluster", "pause", "--starts", "--reason", "Cooling"]).await.ok();
    assert_eq!(states().await, "gpu down main down");
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let job = user.submit(json!({"tasks": [{"command": "true"}], "work_dir": slurm.work()})).await;
    portal.cli(&["cluster", "pause", "--starts", "--submissions", "--reason", "Cooling"]).await.ok();
    assert_eq!((&*states().await, &job.get().await["state"]), ("gpu down main inactive", &json!("queued")));
    portal.cli(&["cluster", "resume"]).await.ok();
    assert_eq!(states().await, "gpu down main up");
    job.wait_for("finished").await;
}

#[tokio::test]
async fn what_slurm_says_of_nodes_without_an_agent_is_checked_and_told_of() {
    let slurm = Slurm::start("").await;
    let (portal, _agent) = connect(Portal::serve().config(&slurm.entry("200ms"))).await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    set(&portal, json!({"check_user": "user1", "health_check_seconds": 1, "stuck_queue_seconds": 1})).await;
    assert_contains(&findings(&portal, "test_job").await, "passed: Job");

    let job = user.submit(json!({"script": "#SBATCH -w cn2\nsleep 600", "work_dir": slurm.work()})).await;
    job.wait_for("running").await;
    slurm.shell("root", "scontrol update NodeName=cn2 State=DRAIN Reason='Kill task failed'").await;
    let incident = open_incident(&portal, |it| it["check"] == "scheduler" && it["nodes"] == "cn2").await;
    assert_eq!(portal.admin.list(&path_of(&incident, "/jobs")).await[0]["id"], job.id);
    assert_eq!(portal.admin.post(&path_of(&incident, "/resume"), json!({})).await.ok()["done"], 1);
    wait_until_over(&portal, &incident).await;
    assert_contains(&portal.cli(&["logs", "--job", &job.id.to_string()]).await.ok(), "Submitted by user1.");

    slurm.control("stop", &["slurmctld"]).await;
    open_incident(&portal, |it| it["kind"] == "stuck_queue" && it["detail"].as_str().unwrap().contains("Slurm")).await;
}
