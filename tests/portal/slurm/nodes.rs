//! Operating Slurm's nodes, with an agent and without.

use serde_json::json;

use super::lab::Slurm;
use crate::harness::*;
use crate::nodes::operating::{rebootable, save_template, token_for};
use crate::queue::{gate, lines_of};

#[tokio::test]
async fn slurms_nodes_are_drained_together_forced_down_priced_and_rebooted() {
    let slurm = Slurm::start("RebootProgram=/bin/true").await;
    let (portal, _agent) = slurm.portal().await;
    portal.wait_for_node("cn2", "state", "online").await;
    assert_eq!(
        portal.cli(&["node", "drain", "--in-group", "main", "--reason", "new cables"]).await.ok(),
        "cn[1-2] are offline.\n"
    );
    assert_eq!(slurm.shell("user1", "sinfo -h -R -o '%N %E'").await, "cn[1-2] new cables");
    assert_eq!(portal.cli(&["node", "online", "cn*"]).await.ok(), "cn[1-2] are online.\n");

    let id = slurm.sbatch("user1", "-w cn1 --no-requeue --wrap 'sleep 600'").await;
    portal.admin.wait_until(&cluster(&format!("/jobs/{id}")), |job| job["state"] == "running").await;
    portal.cli(&["node", "offline", "cn1", "--force", "--reason", "smoke"]).await.ok();
    portal.admin.wait_until(&cluster(&format!("/jobs/{id}")), |job| job["state"] == "failed").await;
    portal.wait_for_node("cn1", "state", "offline").await;

    portal.cli(&["node", "group", "set", "gpu", "--hourly-rate", "3"]).await.ok();
    assert_contains(&portal.cli(&["node", "group", "set", "other"]).await.refused(), "no partition other");
    assert_contains(&portal.cli(&["node", "set", "cn2", "--add-group", "x"]).await.refused(), "that Slurm gives it");
    portal.cli(&["node", "set", "cn2", "--location", "Rack 7"]).await.ok();
    portal.cli(&["node", "reboot", "cn2", "--reason", "new kernel"]).await.ok();
    assert_contains(&slurm.shell("user1", "scontrol show node cn2").await, "REBOOT_");
    assert_contains(portal.admin.get(&cluster("/nodes/cn2")).await.ok()["reason"].as_str().unwrap(), "new kernel");
    let page = portal.admin.get("/clusters/big/nodes/cn2").await.expect(200);
    ["<dd>3.00</dd>", "<dd>Rack 7</dd>"].iter().for_each(|part| assert_contains(&page, part));
}

#[tokio::test]
async fn a_compute_node_with_an_agent_is_drained_in_slurm_while_it_is_provisioned_or_rebooted() {
    let slurm = Slurm::start("").await;
    let (portal, _login) = slurm.portal().await;
    portal.wait_for_node("cn1", "state", "online").await;
    save_template(&portal, "plain", json!({"provisioning_script": gate(&portal, "go")})).await;
    let token = token_for(&portal, json!({"template": "plain", "approved": true})).await;
    let mut agent = portal.sandbox.start("cn1", rebootable(&portal, "cn1", &token));
    let node = portal.wait_for_node("cn1", "state", "provisioning").await;
    assert_eq!(json!([node["roles"], node["groups"], node["cores"]]), json!([["compute"], ["main"], 4]));
    let drained = async || slurm.shell("user1", "sinfo -h -R -o '%N %E'").await;
    assert_eq!(drained().await, "cn1 Provisioning");
    portal.sandbox.write("go", "");
    portal.wait_for_node("cn1", "state", "online").await;
    assert_eq!(drained().await, "");

    let printed = portal.cli(&["clusrun", "--in-group", "main", "--root", "echo $NODEHOUSE_NODE"]).await.stdout;
    ["cn1 returns 0", "cn2 failed", "It has no agent."].iter().for_each(|part| assert_contains(&printed, part));

    portal.cli(&["node", "reboot", "cn1"]).await.ok();
    until("it is told to reboot", async || lines_of(&portal, "reboots").len() == 1).await;
    assert_eq!(drained().await, "cn1 Reboot");
    portal.sandbox.write("boot_id", "second");
    agent.restart();
    portal.wait_for_node("cn1", "state", "online").await;
    assert_eq!(drained().await, "");

    portal.cli(&["node", "remove", "cn1"]).await.ok();
    assert_eq!(portal.wait_for_node("cn1", "agent_version", "").await["state"], "online");
}
