//! Nodes joining, leaving and falling silent, and what becomes of their work.

mod many;
pub mod operating;

use serde_json::{Value, json};

use crate::harness::*;
use crate::queue::{counts, gate, lines_of, wait_for_reason};

async fn impatient_portal(lost_after: &str) -> Portal {
    Portal::serve().config(&format!("[agents]\nunreachable_after = '3s'\nlost_after = '{lost_after}'")).start().await
}

async fn act(portal: &Portal, node: &str, action: &str) -> Reply {
    portal.admin.post(&cluster(&format!("/nodes/{node}/{action}")), json!({})).await
}

/// A task that notes its node and its process in the file `ran`, and waits for the file `go`.
fn noting(portal: &Portal) -> Value {
    json!({"command": format!("echo $NODEHOUSE_NODE $$ >> {}; {}", portal.sandbox.path("ran").display(), gate(portal, "go"))})
}

fn noted_pid(portal: &Portal, line: usize) -> u32 {
    lines_of(portal, "ran")[line].split_once(' ').unwrap().1.parse().unwrap()
}

#[tokio::test]
async fn a_node_gets_work_only_once_it_is_approved_online_and_in_the_jobs_group() {
    let portal = Portal::serve().start().await;
    let user = portal.user("user1").await;
    let job = user.submit(json!({"node_groups": ["Fast"], "script": gate(&portal, "go")})).await;
    let _agent = portal.join("node1", portal.agent_command("node1", 2, &portal.join_token().await)).await;
    let node =
        portal.admin.wait_until(&cluster("/nodes/node1"), |node| node["memory_used_mb"].as_u64() > Some(0)).await;
    assert_eq!((&node["state"], &node["cores"]), (&json!("unapproved"), &json!(2)));
    assert_contains(job.get().await["reason"].as_str().unwrap(), "no approved compute node");
    assert_contains(&act(&portal, "node1", "online").await.expect(409), "not approved");

    assert_eq!(act(&portal, "node1", "approve").await.ok()["state"], "offline");
    assert_contains(job.get().await["reason"].as_str().unwrap(), "No compute node is in the group fast");
    portal.admin.send(Method::PATCH, &cluster("/nodes/node1"), json!({"groups": ["fast"]})).await.ok();
    assert_contains(job.get().await["reason"].as_str().unwrap(), "offline or unreachable");
    act(&portal, "node1", "online").await.ok();
    assert_eq!(job.wait_for("running").await["nodes"], "node1");

    assert_eq!(act(&portal, "node1", "offline").await.ok()["state"], "draining");
    let next = user.run("true").await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    portal.wait_for_node("node1", "state", "offline").await;
    assert_eq!(next.get().await["state"], "queued");
}

#[tokio::test]
async fn a_failed_join_says_why_on_both_sides() {
    let portal = Portal::serve().start().await;
    let _first = portal.add_node("node1", 1).await;
    let (good, expired) = (portal.join_token().await, portal.join_token().await);
    portal.sql("UPDATE join_tokens SET expires_at = 0 WHERE key = (SELECT MAX(key) FROM join_tokens)").await;
    let (authority, secret) = good["nhj.".len()..].split_once('.').unwrap();
    for (name, token, on_the_node, on_the_head) in [
        (
            "node2",
            format!("nhj.{authority}.{authority}"),
            "does not know this join token",
            "does not know this join token",
        ),
        ("node3", expired, "expired", "expired"),
        ("NODE1", good.clone(), "A node named NODE1 exists", "A node named NODE1 exists"),
        ("node4", format!("nhj.{secret}.{secret}"), "is not the head that issued the join token", "another head's"),
    ] {
        assert_contains(&run(portal.agent_command(name, 1, &token), "").await.refused(), on_the_node);
        let is_listed = |page: &Value| page["items"][0]["why"].as_str().is_some_and(|why| why.contains(on_the_head));
        portal.admin.wait_until("/api/v1/join-failures", is_listed).await;
    }
    assert_eq!(portal.admin.list(&cluster("/nodes")).await.len(), 1);
}

#[tokio::test]
async fn a_removed_node_ends_its_work_and_is_refused_from_then_on() {
    let portal = Portal::serve().start().await;
    let agent = portal.add_node("node1", 1).await;
    let job = portal.user("user1").await.submit(json!({"tasks": [noting(&portal)]})).await;
    job.wait_until(|job| job["subtasks"]["running"] == 1 && lines_of(&portal, "ran").len() == 1).await;
    portal.admin.delete(&cluster("/nodes/node1")).await.ok();
    agent.process.wait_for_log("Its node was removed").await;
    until("its run is killed", async || !is_alive(noted_pid(&portal, 0))).await;
    assert_eq!(wait_for_reason(&job, "no approved compute node").await["subtasks"], counts(1, 0, 0, 0, 0));
}

#[tokio::test]
async fn a_lost_nodes_work_runs_elsewhere_unless_it_must_not_and_is_killed_when_the_node_returns() {
    let portal = impatient_portal("8s").await;
    let (user, mut silent) = (portal.user("user1").await, portal.add_node("node1", 2).await);
    let mut once = noting(&portal);
    once["rerunnable"] = false.into();
    let (again, once) =
        (user.submit(json!({"tasks": [noting(&portal)]})).await, user.submit(json!({"tasks": [once]})).await);
    again.wait_until(|job| job["subtasks"]["running"] == 1 && lines_of(&portal, "ran").len() == 2).await;
    let _other = portal.add_node("node2", 2).await;

    silent.process.signal(Signal::STOP);
    portal.wait_for_node("node1", "health", "lost").await;
    assert_contains(once.wait_for("failed").await["reason"].as_str().unwrap(), "node1 was silent for 8 s");
    until("it runs again", async || lines_of(&portal, "ran").len() == 3).await;
    assert!(lines_of(&portal, "ran")[2].starts_with("node2") && is_alive(noted_pid(&portal, 0)));

    silent.process.signal(Signal::CONT);
    portal.wait_for_node("node1", "health", "ok").await;
    until("the old runs are killed", async || !is_alive(noted_pid(&portal, 0)) && !is_alive(noted_pid(&portal, 1)))
        .await;
    portal.sandbox.write("go", "");
    assert_eq!(again.wait_for("finished").await["subtasks"], counts(0, 0, 1, 0, 0));
    let attempts = user.list(&again.path("/tasks/1/attempts")).await;
    let seen: Vec<_> = attempts.iter().map(|it| json!([it["node"], it["state"], it["superseded"]])).collect();
    assert_eq!(seen, [json!(["node1", "lost", true]), json!(["node2", "finished", false])]);
}

#[tokio::test]
async fn a_job_on_an_unreachable_node_says_so_and_can_be_canceled_at_once() {
    let portal = impatient_portal("1h").await;
    let (user, mut agent) = (portal.user("user1").await, portal.add_node("node1", 2).await);
    let canceled = user.submit(json!({"tasks": [noting(&portal)]})).await;
    until("it runs", async || lines_of(&portal, "ran").len() == 1).await;
    let patient = user.submit(json!({"tasks": [noting(&portal)]})).await;
    until("it runs", async || lines_of(&portal, "ran").len() == 2).await;
    agent.process.kill();
    wait_for_reason(&patient, "node1 is unreachable").await;
    assert_eq!(canceled.cancel().await.ok()["state"], "canceled");
    agent.process.restart();
    until("the canceled run is killed", async || !is_alive(noted_pid(&portal, 0))).await;
    portal.sandbox.write("go", "");
    patient.wait_for("finished").await;
    assert_eq!(lines_of(&portal, "ran").len(), 2);
}

#[tokio::test]
async fn when_most_nodes_fall_silent_together_nothing_is_given_up() {
    let portal = impatient_portal("8s").await;
    let mut agents = [portal.add_node("node1", 1).await, portal.add_node("node2", 1).await];
    // A node that is not approved does not count among them, so its loss shows that the time has passed.
    let mut clock = portal.join("node3", portal.agent_command("node3", 1, &portal.join_token().await)).await;
    let job = portal.user("user1").await.submit(json!({"tasks": [noting(&portal), noting(&portal)]})).await;
    until("both run", async || lines_of(&portal, "ran").len() == 2).await;
    agents.iter_mut().for_each(|agent| agent.process.signal(Signal::STOP));
    portal.admin.wait_until(&cluster("/overview"), |it| it["silent_clusters"] != json!([])).await;
    clock.process.kill();
    portal.wait_for_node("node3", "health", "lost").await;
    agents.iter_mut().for_each(|agent| agent.process.signal(Signal::CONT));
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(lines_of(&portal, "ran").len(), 2);
}

#[tokio::test]
async fn an_agent_refuses_a_head_whose_epoch_is_older_than_one_it_has_seen() {
    let portal = Portal::serve().start().await;
    let mut agent = portal.add_node("node1", 1).await;
    portal.user("user1").await.run("true").await.wait_for("finished").await;
    agent.process.kill();
    let file = agent.data.join("membership.json");
    let mut membership: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    membership["epoch"] = (membership["epoch"].as_i64().unwrap() + 1).into();
    std::fs::write(file, membership.to_string()).unwrap();
    agent.process.restart();
    agent.process.wait_for_log("but this agent has seen").await;
}

#[tokio::test]
async fn a_head_exits_when_another_has_taken_its_database() {
    let mut portal = Portal::serve().start().await;
    let user = portal.user("user1").await;
    portal.sql("UPDATE head SET epoch = epoch + 1").await;
    let submitted = user.request(Method::POST, &cluster("/jobs")).json(&json!({"script": "true"})).send().await;
    assert!(!submitted.is_ok_and(|reply| reply.status().is_success()));
    assert!(!portal.head.exit().await.success());
    assert_contains(&portal.head.log(), "another head has taken over");
}

#[tokio::test]
async fn nodes_that_are_offline_and_switched_off_do_not_keep_another_from_being_lost() {
    let portal = impatient_portal("8s").await;
    let mut agents = Vec::new();
    for name in ["node1", "node2", "node3"] {
        agents.push(portal.add_node(name, 1).await);
    }
    for name in ["node1", "node2"] {
        portal.admin.post(&cluster(&format!("/nodes/{name}/offline")), json!({})).await.ok();
    }
    agents.iter_mut().for_each(|agent| agent.process.kill());
    portal.wait_for_node("node3", "health", "unreachable").await;
    assert_eq!(portal.admin.get(&cluster("/overview")).await.ok()["silent_clusters"], json!([]));
    portal.wait_for_node("node3", "health", "lost").await;
}

#[tokio::test]
async fn a_node_on_which_no_run_can_start_costs_a_sweep_only_a_few() {
    let portal = Portal::serve().start().await;
    let _agents = [portal.add_node("good", 1).await, portal.add_node("bad", 1).await];
    let (user, folder) = (portal.user("user1").await, portal.sandbox.shared_folder("on-good"));
    let script = format!("#!/bin/sh\n#SBATCH -a 1-60\n#SBATCH -o {}/../on-%N/%a.out\ntrue", folder.display());
    let job = user.submit(json!({"script": script})).await;
    let failed = job.wait_for("failed").await["subtasks"]["failed"].clone();
    assert_eq!(failed, 3);
    assert_contains(&user.get(&job.path("/history")).await.expect(200), "No run could start on bad");
}

#[tokio::test]
async fn a_revoked_join_command_admits_no_more_nodes() {
    let portal = Portal::serve().start().await;
    let token = portal.join_token().await;
    let mut agents = Vec::new();
    for name in ["cn1", "cn2"] {
        agents.push(portal.join(name, portal.agent_command(name, 1, &token)).await);
    }
    let id = portal.admin.list(&cluster("/join-tokens")).await[0]["id"].to_string();
    assert_contains(&portal.admin.get("/nodes").await.expect(200), &format!("/join-tokens/{id}/revoke"));
    portal.cli(&["node", "revoke", &id]).await.ok();
    assert!(portal.admin.list(&cluster("/join-tokens")).await.is_empty());
    assert_contains(&run(portal.agent_command("cn3", 1, &token), "").await.refused(), "does not know this join token");
    portal.cli(&["node", "approve", "cn[1-2]"]).await.ok();
    portal.wait_for_node("cn2", "state", "offline").await;
}
