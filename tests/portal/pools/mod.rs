//! Elastic pools, by hand and with the queue. These use the provider `local`.

pub mod command;
mod oci;
mod oci_mock;

use serde_json::{Value, json};

use crate::harness::*;
use crate::nodes::operating::save_template;
use crate::queue::{gate, lines_of};

const POOL: &str = "/api/v1/pools/burst";

fn local(max: u32) -> String {
    format!("[[pool]]\nname = 'burst'\nprovider = 'local'\nmax = {max}\ncores = 1\npoll_interval = '200ms'")
}

async fn set(portal: &Portal, settings: &[&str]) {
    portal.cli(&[&["pool", "set", "burst"], settings].concat()).await.ok();
}

/// Gives the operation's path.
async fn begin(portal: &Portal, verb: &str, body: Value) -> String {
    format!("{POOL}/operations/{}", portal.admin.post(&format!("{POOL}/{verb}"), body).await.ok()["operation"]["id"])
}

async fn end_of(portal: &Portal, operation: &str) -> Value {
    portal.admin.wait_until(operation, |it| it["state"] != "running").await
}

/// Its state, and the kind of its fault.
async fn resize(portal: &Portal, size: u32) -> Value {
    let operation = end_of(portal, &begin(portal, "resize", json!({"size": size})).await).await;
    json!([operation["state"], operation["fault"]["kind"]])
}

fn members(pool: &Value) -> String {
    let member = |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["state"].as_str().unwrap());
    Vec::from_iter(pool["nodes"].as_array().unwrap().iter().map(member)).join(", ")
}

async fn wait_for_members(portal: &Portal, expected: &str) -> Value {
    portal.admin.wait_until(POOL, |pool| members(pool) == expected).await
}

async fn log(portal: &Portal) -> String {
    portal.cli(&["pool", "log", "burst", "--limit", "1000"]).await.ok()
}

#[tokio::test]
async fn nodes_are_named_set_up_drained_and_replaced_across_a_restart() {
    let mut portal = Portal::up().nodes(0).config(&local(3)).start().await;
    let note = format!("echo $NODEHOUSE_NODE >>{}", portal.sandbox.path("provisioned").display());
    let check = "[ $NODEHOUSE_NODE != vm3 ] || { echo no fabric; exit 1; }";
    let template =
        json!({"naming_series": "vm%1%", "groups": ["cloud"], "provisioning_script": note, "health_check": check});
    save_template(&portal, "cloud", template).await;
    set(&portal, &["autoscale=false", "template=cloud"]).await;
    assert_contains(&portal.admin.delete("/api/v1/node-templates/cloud").await.expect(409), "The pool burst");
    assert_contains(&portal.cli(&["pool", "resize", "burst", "4"]).await.refused(), "at most 3 nodes");

    let partial = portal.cli(&["pool", "resize", "burst", "3", "--wait"]).await;
    ["vm1 is online.", "vm3 printed: no fabric"].iter().for_each(|part| assert_contains(&partial.stdout, part));
    assert_contains(&partial.refused(), "ended as partial. A node failed its set-up");
    assert_eq!(wait_for_members(&portal, "vm1 ready, vm2 ready").await["size"], 2);
    assert_eq!(lines_of(&portal, "provisioned").len(), 3);
    let node = portal.wait_for_node("vm2", "state", "online").await;
    assert_eq!(json!([node["pool"], node["groups"], node["cores"]]), json!(["burst", ["burst", "cloud"], 1]));
    save_template(&portal, "cloud", json!({"naming_series": "vm%1%"})).await;

    let job = portal
        .admin
        .submit(json!({"nodes": "vm1", "tasks": [{"command": gate(&portal, "go"), "rerunnable": false}]}))
        .await;
    job.wait_for("running").await;
    let removal = begin(&portal, "shrink", json!({"nodes": "VM1"})).await;
    portal.wait_for_node("vm1", "state", "draining").await;
    assert_eq!(portal.admin.post(&format!("{removal}/cancel"), json!({})).await.ok()["state"], "canceled");
    portal.wait_for_node("vm1", "state", "online").await;

    let replacement = begin(&portal, "replace", json!({"nodes": "vm1"})).await;
    portal.restart().await;
    wait_for_members(&portal, "vm1 draining, vm2 ready, vm3 ready").await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(end_of(&portal, &replacement).await["state"], "succeeded");

    let job = portal.admin.submit(json!({"tasks": [{"command": "echo $$; sleep 600"}]})).await;
    let pid = job.wait_for_output("\n").await.trim().parse().unwrap();
    portal.cli(&["pool", "shrink", "burst", "--count", "1", "--wait"]).await.ok();
    assert!(is_alive(pid));
    let patient = begin(&portal, "resize", json!({"size": 0})).await;
    let forced = portal.cli(&["pool", "shrink", "burst", "--count", "1", "--force", "--wait"]).await.ok();
    assert_contains(&forced, "has work, which is killed.");
    assert_eq!(end_of(&portal, &patient).await["state"], "succeeded");
    job.wait_until(|it| it["reason"].as_str().unwrap().contains("its autoscaling is off")).await;
    until("its processes are gone", async || !is_alive(pid) && portal.sandbox.pids("agent").is_empty()).await;
    assert!(portal.admin.list(&cluster("/nodes")).await.is_empty());
}

#[tokio::test]
async fn only_work_that_overflows_and_could_run_there_grows_a_pool() {
    let portal = Portal::up().cores(1).config(&local(3)).config("agents.unreachable_after = '6s'").start().await;
    save_template(&portal, "slow", json!({"provisioning_script": gate(&portal, "boot")})).await;
    set(&portal, &["delay_seconds=0", "template=slow"]).await;
    let submit = async |mut spec: Value, units: u32| {
        spec["tasks"] = json!([{"command": gate(&portal, "go"), "min_units": units}]);
        portal.admin.post(&cluster("/jobs"), spec).await
    };
    let first = portal.admin.job(submit(json!({}), 1).await.ok()["id"].as_i64().unwrap());
    first.wait_for("running").await;
    for waits in [json!({"held": true}), json!({"depends_on": [{"job": first.id}]}), json!({"nodes": "node1"})] {
        submit(waits, 1).await.ok();
    }
    assert_contains(&submit(json!({"cores": 2}), 1).await.expect(422), "the largest node that it may use has 1");
    assert_contains(&submit(json!({}), 5).await.expect(422), "room for 4");
    let wide = portal.admin.job(submit(json!({"node_groups": ["burst"]}), 2).await.ok()["id"].as_i64().unwrap());
    wide.wait_until(|it| it["reason"] == "2 nodes are starting for you.").await;
    portal.sandbox.write("boot", "");
    wide.wait_for("running").await;
    assert_eq!(portal.admin.list(&format!("{POOL}/operations")).await.len(), 1);
    assert_contains(&log(&portal).await, "Add burst-[01-02]. Waiting work could use 2 more nodes.");

    assert_contains(&portal.cli(&["pool", "set", "burst", "monthly_cap=1"]).await.refused(), "needs an hourly rate");
    portal.cli(&["node", "group", "set", "burst", "--hourly-rate", "3600"]).await.ok();
    set(&portal, &["monthly_cap=1"]).await;
    wait_for_members(&portal, "burst-01 draining, burst-02 draining").await;
    let late = portal.admin.run("true").await;
    late.wait_until(|it| it["reason"].as_str().unwrap().contains("has reached its spending cap")).await;
    portal
        .admin
        .wait_until("/api/v1/incidents", |it| it["items"].to_string().contains("The pool burst of main is stuck"))
        .await;
    let has_cost = |chart: &Value| chart["series"][0]["values"].as_array().unwrap().contains(&json!(7200.0));
    portal.admin.wait_until("/api/v1/charts?pool=burst&metrics=pool_cost", has_cost).await;
    portal.sandbox.write("go", "");
    wide.wait_for("finished").await;
    wait_for_members(&portal, "").await;
}

#[tokio::test]
async fn a_lost_node_is_replaced_if_that_is_asked_for() {
    let silence = "[agents]\nunreachable_after = '2s'\nlost_after = '2s'";
    let portal = Portal::up().nodes(0).config(&local(1)).config(silence).start().await;
    let too_large = json!({"cores": 2, "tasks": [{"command": "true"}]});
    assert_contains(&portal.admin.post(&cluster("/jobs"), too_large).await.expect(422), "may use has 1");
    set(&portal, &["min=1", "replace_unhealthy=true"]).await;
    assert_contains(&portal.cli(&["pool", "resize", "burst", "0"]).await.refused(), "between 1 and 1");
    portal.admin.wait_until(POOL, |pool| pool["nodes"][0]["state"] == "ready").await;
    let frozen = portal.sandbox.pids("agent")[0];
    signal(frozen, Signal::STOP);
    portal.admin.wait_until(POOL, |pool| pool["nodes"][0]["state"] == "ready" && !is_alive(frozen)).await;
    assert_contains(&log(&portal).await, "Replace burst-01 with burst-02. It is lost");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn in_a_browser_a_burst_grows_a_pool_and_a_busy_node_is_replaced() {
    let setup = Portal::up().nodes(0).config(&local(3)).config("agents.unreachable_after = '6s'");
    let portal = setup.postgres().await.start().await;
    portal.add_user("user2", &["admin"], Some(&me())).await;
    save_template(&portal, "slow", json!({"provisioning_script": gate(&portal, "boot")})).await;
    save_template(&portal, "broken", json!({"health_check": "echo no fabric; exit 1"})).await;
    let command = format!("{}; echo $NODEHOUSE_VALUE >>ran", gate(&portal, "go"));
    portal.browse("pools", json!({"password": PASSWORD, "folder": portal.sandbox.path(""), "command": command})).await;
    let mut ran = lines_of(&portal, "ran");
    ran.sort();
    assert_eq!(ran, ["1", "1", "1", "2", "2", "2"]);
    assert!(portal.sandbox.pids("agent").is_empty());
}
