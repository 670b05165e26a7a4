//! `clusrun` and `hpcfile`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;
use crate::queue::{gate, lines_of};

const RULE: &str = "--------------------------";

#[tokio::test]
async fn a_command_runs_on_all_nodes_and_identical_results_are_folded() {
    let portal = Portal::up().nodes(3).start().await;
    let _stranger = portal.join("stranger", portal.agent_command("stranger", 1, &portal.join_token().await)).await;
    let command = "echo $USER; [ $NODEHOUSE_NODE != node2 ] || { echo broken >&2; exit 4; }";
    let ran = portal.cli(&["clusrun", "--all", "--json", command]).await;
    let answer: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_contains(&ran.refused(), "failed on 1 of 3 nodes");
    let seen = Vec::from_iter(
        answer["results"].as_array().unwrap().iter().map(|it| json!([it["nodes"], it["exit_code"], it["output"]])),
    );
    assert_eq!(seen, [json!(["node2", 4, me() + "\nbroken\n"]), json!(["node[1,3]", 0, me() + "\n"])]);
    let audit = json!(portal.admin.list("/api/v1/audit").await).to_string();
    assert_contains(&audit, &format!("as {} on node[1-3] of main: {command}", me()));
    assert_contains(&audit, "succeeded on 2 nodes and failed on 1");

    // A child in the background keeps the pipe open.
    let printed = portal.cli(&["clusrun", "--nodes", "NODE1", "--work-dir", "/", "sleep 100 & pwd", "-P"]).await.ok();
    assert_eq!(
        printed,
        format!("{RULE} node1 returns 0 {RULE}\n/\n\n{RULE} Summary {RULE}\n1 Nodes succeeded\n0 Nodes failed\n")
    );
    assert_contains(&portal.admin.get("/api/v1/logs?node=node1").await.expect(200), "sleep 100 & pwd");
    let lines =
        portal.cli(&["clusrun", "-w", "node*", "--exclude", "node1", "--interleaved", "printf 'a\\nb'"]).await.ok();
    ["node2: a\n", "node2: b\n", "node3: b\n", "2 Nodes succeeded"]
        .iter()
        .for_each(|line| assert_contains(&lines, line));
    let flood = portal.cli(&["clusrun", "-w", "node1", "seq 1000000"]).await.ok();
    assert!(flood.len() < 1_100_000 && flood.contains(" left out]\n") && flood.contains("\n1000000\n"));
    assert_contains(&portal.cli(&["clusrun", "-w", "stranger", "true"]).await.stdout, "It is not approved.");
    assert_contains(&portal.cli(&["clusrun", "-w", "node[3-5]", "true"]).await.refused(), "no node node[4-5]");
    assert_contains(&portal.cli(&["clusrun", "true"]).await.refused(), "say which nodes");
}

#[tokio::test]
async fn a_command_shows_its_output_as_it_runs_and_ends_with_its_children_at_its_limit_or_on_ctrl_c() {
    let portal = Portal::up().start().await;
    let command = format!(
        "echo so far; ({}) & echo $! >> {}; wait",
        gate(&portal, "never"),
        portal.sandbox.path("pids").display()
    );
    let mut client = portal
        .sandbox
        .start("client", portal.cli_command(&portal.admin_token, &["clusrun", "--all", "--interleaved", &command]));
    client.wait_for_log("node1: so far").await;
    until("its child runs", async || lines_of(&portal, "pids").len() == 1).await;
    client.signal(Signal::INT);
    assert!(!client.exit().await.success());
    assert_contains(&client.log(), "node1: The command was stopped.");
    assert_contains(
        &portal.cli(&["clusrun", "--all", "--time-limit", "1s", &command]).await.stdout,
        "The command ran out of time.",
    );
    until("its children are killed", async || {
        lines_of(&portal, "pids").iter().all(|pid| !is_alive(pid.parse().unwrap()))
    })
    .await;
}

#[tokio::test]
async fn files_are_put_listed_fetched_and_deleted_on_nodes() {
    let portal = Portal::up().nodes(2).start().await;
    let (bytes, file) = (Vec::from_iter((0..3_000_000u32).map(|n| (n % 251) as u8)), portal.sandbox.path("tool.sh"));
    fs::write(&file, &bytes).unwrap();
    fs::set_permissions(&file, PermissionsExt::from_mode(0o750)).unwrap();
    let hpcfile = async |args: &str| portal.cli(&[&["hpcfile"], &Vec::from_iter(args.split(' '))[..]].concat()).await;
    assert_contains(&hpcfile("put tool.sh new/bin/ --all").await.ok(), "node2  new/bin/tool.sh  wrote");
    portal.sandbox.write("home/new/bin/OTHER.SH", "other");
    assert_contains(&hpcfile("dir new/bin -w node1").await.ok(), "node1  0750");
    hpcfile("get new/bin/*.sh fetched --all").await.ok();
    assert!(fs::read(portal.sandbox.path("fetched/node2/tool.sh")).unwrap() == bytes);
    assert_eq!(hpcfile("get new/bin/OTHER.SH - -w node1").await.ok(), "other");
    assert_contains(&hpcfile("get new/none -w node1").await.refused(), "new/none");

    assert_contains(&hpcfile("del new -w node1").await.refused(), "is a folder");
    hpcfile("del new/bin/*.sh -w node1").await.ok();
    let left = fs::read_dir(portal.sandbox.path("home/new/bin")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(Vec::from_iter(left), ["OTHER.SH"]);
    hpcfile("del -r new -w node2").await.ok();
    assert!(!portal.sandbox.path("home/new").exists());
    let audit = json!(portal.admin.list("/api/v1/audit").await).to_string();
    assert_contains(&audit, &format!("Node node1 of main: Read new/bin/OTHER.SH, as {}", me()));
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn both_run_as_the_caller_and_as_root_only_where_the_agent_allows_it() {
    let portal = Portal::serve().start().await;
    let _trusting = portal.add_node("open", 1).await;
    let mut wary = portal.sandbox.nodehouse(&["agent", "--name", "wary", "--join", &portal.join_token().await]);
    wary.args(["--head", &portal.agent_address.to_string(), "--data", "wary", "--socket", "wary.sock"]);
    let _wary = portal.join("wary", wary).await;
    portal.bring_online("wary").await;
    assert_contains(&portal.cli(&["clusrun", "--all", "true"]).await.refused(), "no OS account");
    portal.cli(&["user", "set", "admin", "--account", "user1"]).await.ok();
    until("both are connected", async || portal.cli(&["clusrun", "--all", "true"]).await.status.success()).await;

    assert_contains(&portal.cli(&["clusrun", "-w", "open", "id -un"]).await.ok(), "\nuser1\n");
    let as_root = portal.cli(&["clusrun", "--all", "--root", "id -un"]).await.stdout;
    assert_contains(&as_root, &format!("open returns 0 {RULE}\nroot\n"));
    assert_contains(&as_root, &format!("wary failed {RULE}\nThe agent on the node refuses the account root"));
    let private = portal.sandbox.write("private", "for root");
    fs::set_permissions(&private, PermissionsExt::from_mode(0o600)).unwrap();
    let get =
        async |more: &[&str]| portal.cli(&[&["hpcfile", "get", private.to_str().unwrap(), "-"], more].concat()).await;
    assert_contains(&get(&["-w", "open"]).await.refused().to_lowercase(), "permission");
    assert_contains(&get(&["-w", "wary", "--root"]).await.refused(), "refuses the account root");
    assert_eq!(get(&["-w", "open", "--root"]).await.ok(), "for root");

    super::operating::save_template(&portal, "plain", json!({"provisioning_script": "true"})).await;
    portal.cli(&["node", "provision", "wary", "--template", "plain"]).await.ok();
    assert_contains(
        portal.wait_for_node("wary", "state", "offline").await["reason"].as_str().unwrap(),
        "refuses the account root",
    );
}
