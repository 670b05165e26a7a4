//! What administrators do to nodes: templates, forcing offline, reboots, groups, and many nodes at once.

use serde_json::{Value, json};

use super::{act, noted_pid, noting};
use crate::harness::*;
use crate::queue::{gate, lines_of};

pub async fn save_template(portal: &Portal, name: &str, template: Value) {
    portal.admin.send(Method::PUT, &format!("/api/v1/node-templates/{name}"), template).await.ok();
}

pub async fn token_for(portal: &Portal, invitation: Value) -> String {
    portal.admin.post(&cluster("/join-tokens"), invitation).await.ok()["token"].as_str().unwrap().into()
}

async fn wait_for_log(portal: &Portal, node: &str, part: &str) -> String {
    eventually(&format!("the provisioning log says {part}"), async || {
        let log = portal.admin.get(&cluster(&format!("/nodes/{node}/provisioning-log"))).await.text;
        if log.contains(part) { Ok(log) } else { Err(log) }
    })
    .await
}

async fn audit_trail(portal: &Portal) -> String {
    json!(portal.admin.list("/api/v1/audit").await).to_string()
}

#[tokio::test]
async fn nodes_that_join_with_a_template_are_named_provisioned_checked_and_online_with_nobody_there() {
    let portal = Portal::serve().start().await;
    let script = format!("#!/bin/sh\r\necho for $NODEHOUSE_NODE in $NODEHOUSE_GROUPS >&2\r\n{}", gate(&portal, "go"));
    let check = "[ $NODEHOUSE_NODE = cn08 ] || { echo looking; echo No scratch disk; exit 3; }";
    let template =
        json!({"groups": ["Burst"], "naming_series": "cn%08%", "provisioning_script": script, "health_check": check});
    save_template(&portal, "burst", template).await;
    let (token, mut agents) = (token_for(&portal, json!({"template": "burst", "approved": true})).await, Vec::new());
    for (host, name) in [("host-a", "cn08"), ("host-b", "cn09")] {
        agents.push(portal.sandbox.start(host, portal.agent_command(host, 1, &token)));
        wait_for_log(&portal, name, &format!("for {name} in burst\n")).await;
    }
    let job = portal.user("user1").await.submit(json!({"node_groups": ["burst"], "script": "true"})).await;
    let node = portal.admin.get(&cluster("/nodes/cn08")).await.ok();
    assert_eq!(
        json!([node["state"], node["template"], job.get().await["state"]]),
        json!(["provisioning", "burst", "queued"])
    );

    portal.sandbox.write("go", "");
    assert_eq!(job.wait_for("finished").await["nodes"], "cn08");
    assert_eq!(
        portal.wait_for_node("cn09", "state", "offline").await["reason"],
        "Its health check exited with 3: No scratch disk"
    );
    assert_contains(&portal.cli(&["node", "provisioning-log", "cn09"]).await.ok(), "looking\nNo scratch disk\n");
    assert_contains(&audit_trail(&portal).await, "Node cn08 of main: provisioning succeeded");
    assert_contains(&portal.cli(&["node", "template", "delete", "burst"]).await.refused(), "in use on 2 nodes");

    save_template(&portal, "burst", json!({"naming_series": "cn0%8%"})).await;
    assert_contains(&run(portal.agent_command("host-c", 1, &token), "").await.refused(), "no name left");
}

#[tokio::test]
async fn provisioning_waits_for_jobs_outlasts_the_head_and_can_be_stopped() {
    let mut portal = Portal::serve().start().await;
    let _agent = portal.add_node("node1", 1).await;
    let script = format!("echo $$ >> {}; echo begun; {}", portal.sandbox.path("runs").display(), gate(&portal, "end"));
    let file = portal.sandbox.write("script", script);
    portal.cli(&["node", "template", "set", "plain", "--provisioning-script", file.to_str().unwrap()]).await.ok();
    portal.cli(&["node", "template", "set", "plain", "--group", "new"]).await.ok();
    let job = portal.user("user1").await.run(&gate(&portal, "go")).await;
    job.wait_for("running").await;
    assert_eq!(portal.cli(&["node", "provision", "node1", "--template", "plain"]).await.ok(), "node1 is draining.\n");
    assert_contains(&act(&portal, "node1", "reboot").await.expect(409), "is being provisioned");
    assert!(lines_of(&portal, "runs").is_empty());
    portal.sandbox.write("go", "");
    wait_for_log(&portal, "node1", "begun").await;

    portal.restart().await;
    wait_for_log(&portal, "node1", "Running its provisioning script").await;
    let pid = |line: usize| lines_of(&portal, "runs")[line].parse().unwrap();
    assert!(is_alive(pid(0)) && lines_of(&portal, "runs").len() == 1, "the first run goes on, alone");
    portal.sandbox.write("end", "");
    assert_eq!(portal.wait_for_node("node1", "state", "online").await["groups"], json!(["new"]));

    std::fs::remove_file(portal.sandbox.path("end")).unwrap();
    let runs = lines_of(&portal, "runs").len();
    portal.cli(&["node", "provision", "node1", "--template", "plain"]).await.ok();
    until("it runs again", async || lines_of(&portal, "runs").len() > runs).await;
    assert_eq!(act(&portal, "node1", "offline").await.ok()["operation"], Value::Null);
    wait_for_log(&portal, "node1", "was stopped").await;
    until("it is killed", async || !is_alive(pid(runs))).await;

    save_template(&portal, "plain", json!({"provisioning_script": "sleep 600", "provisioning_time_limit_seconds": 1}))
        .await;
    portal.cli(&["node", "provision", "node1", "--template", "plain", "--online"]).await.ok();
    let node = portal.wait_for_node("node1", "reason", "Its provisioning script ran out of time.").await;
    assert_eq!(node["state"], "offline");
}

#[tokio::test]
async fn a_node_that_is_forced_offline_gives_its_work_to_another() {
    let portal = Portal::serve().start().await;
    let _first = portal.add_node("node1", 1).await;
    let job = portal.user("user1").await.submit(json!({"tasks": [noting(&portal)]})).await;
    job.wait_until(|job| job["subtasks"]["running"] == 1 && lines_of(&portal, "ran").len() == 1).await;
    let _second = portal.add_node("node2", 1).await;
    assert_eq!(
        portal.cli(&["node", "offline", "node1", "--force", "--reason", "smoke"]).await.ok(),
        "node1 is offline.\n"
    );
    until("its run is killed", async || !is_alive(noted_pid(&portal, 0))).await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert!(lines_of(&portal, "ran")[1].starts_with("node2"));
    assert_contains(&portal.admin.get(&job.path("/tasks/1/attempts")).await.text, "node1 was forced offline");
    assert_contains(&act(&portal, "node1", "reboot").await.expect(409), "name no reboot_command");
}

#[tokio::test]
async fn a_copy_of_an_agents_folder_is_refused_and_the_original_goes_on() {
    let portal = Portal::serve().start().await;
    let original = portal.add_node("node1", 1).await;
    let job = portal.user("user1").await.submit(json!({"tasks": [noting(&portal)]})).await;
    job.wait_for("running").await;
    let copy_to = |name: &str, machine: &str| {
        let read = |file| std::fs::read(original.data.join(file)).unwrap();
        let mut membership: Value = serde_json::from_slice(&read("membership.json")).unwrap();
        membership["machine"] = machine.into();
        std::fs::create_dir(portal.sandbox.path(name)).unwrap();
        portal.sandbox.write(&format!("{name}/agent.key"), read("agent.key"));
        portal.sandbox.write(&format!("{name}/membership.json"), membership.to_string());
    };
    for (name, machine, cause) in
        [("twin", "", "whose agent is connected from"), ("moved", "another", "but other hardware")]
    {
        copy_to(name, machine);
        let mut copy = portal.sandbox.start(name, portal.agent_command(name, 1, ""));
        copy.wait_for_log(cause).await;
        assert_contains(&portal.cli(&["node", "refused", "--json"]).await.ok(), cause);
        copy.kill();
    }
    let _own = portal.join("moved", portal.agent_command("moved", 1, &portal.join_token().await)).await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!((lines_of(&portal, "ran").len(), original.process.log().matches("connected to").count()), (1, 1));
}

/// Only rows of the database: no machine runs ten thousand agents.
#[tokio::test]
async fn ten_thousand_nodes_are_found_changed_and_priced_by_host_lists() {
    let mut portal = Portal::serve().config("[agents]\nunreachable_after = '1h'\nlost_after = '2h'").start().await;
    let rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
        INSERT INTO nodes (cluster, name, sort_name, state, reason, health, roles, node_groups, address, cores, memory_mb,
            facts, reading, joined_at, seen_at)
        SELECT 'main', 'cn' || i, printf('cn%010d', i), IIF(i > 9990, 'unapproved', 'offline'), '', 'ok', 'compute', '',
            '', 4, 1024, '{\"cores\": 4}', '{}', 0, 0 FROM n";
    portal.sql(rows).await;
    portal.restart().await;
    let online = portal.cli(&["node", "online", "cn[1-10001]", "--exclude", "cn7"]).await;
    assert_eq!(online.stdout, "cn[1-6,8-9],cn[10-99],cn[100-999],cn[1000-9990] are online.\n");
    assert_contains(&online.stderr, "cn[9991-9999],cn10000: It is not approved");
    assert_contains(&online.refused(), "cn10001: It is no node of main");
    assert_contains(&portal.cli(&["node", "offline"]).await.refused(), "say which nodes");
    assert_contains(&portal.cli(&["node", "offline", "cn[1-"]).await.refused(), "not a host list");
    assert_contains(&portal.cli(&["node", "reject", "cn[9990-9999]"]).await.refused(), "cn9990: It is approved");

    let page = portal.admin.get("/nodes?q=cn[1-8],cn99*&state=online").await.expect(200);
    assert_contains(&page, "109 nodes");
    assert_eq!(page.matches("<tr id=\"node-").count(), 100);
    let fields = [("which", "matching"), ("action", "add_groups"), ("groups", "gpu")];
    assert_eq!(
        portal.admin.form("/nodes/actions?q=cn[1-8],cn99*&state=online", &fields).await.text,
        "Done: 109 nodes online."
    );
    portal.cli(&["node", "set", "cn[1-2]", "--add-group", "old"]).await.ok();
    for (group, rate) in [("gpu", "2.5"), ("old", "0.035")] {
        portal.cli(&["node", "group", "set", group, "--hourly-rate", rate]).await.ok();
    }
    assert_contains(
        &portal.cli(&["node", "group", "set", "gpu", "--hourly-rate", "2,5"]).await.refused(),
        "with a point",
    );
    assert_contains(&portal.cli(&["node", "group", "list"]).await.ok(), "gpu   109    436    2.50");
    let rate = async || portal.admin.get("/clusters/main/nodes/cn1").await.expect(200);
    assert_contains(&rate().await, "<dd>2.50</dd>");
    portal.cli(&["node", "group", "delete", "gpu"]).await.ok();
    assert_contains(&rate().await, "<dd>0.035</dd>");
    assert_eq!(portal.admin.list(&cluster("/node-groups")).await.len(), 1);
}

#[tokio::test]
async fn imported_nodes_need_no_approval() {
    let portal = Portal::serve().start().await;
    let _old = portal.add_node("old1", 1).await;
    save_template(&portal, "big-memory", json!({"groups": ["big"], "provisioning_script": "echo set up"})).await;
    let xml = r#"<Nodes><Node Name="CN01"><Template Name="Big Memory"/><Tag>Fast Disk</Tag><Location Rack="R7"/></Node>
        <Node Name="cn02"><MacAddress>02005E0000A2</MacAddress></Node><Node Name="old1"><Tag>kept</Tag></Node></Nodes>"#;
    let import = async |text: &str, more: &[&str]| {
        portal.cli(&[&["node", "import", portal.sandbox.write("list", text).to_str().unwrap()], more].concat()).await
    };
    import(xml, &[]).await.ok();
    let twice = import("name\ncn[01-02]\nCN02\n", &["--apply"]).await;
    assert_contains(&twice.stdout, "Line 2 has the same name");
    assert_contains(&twice.refused(), "nothing was imported");
    assert!(portal.admin.list(&cluster("/expected-nodes")).await.is_empty());
    import(xml, &["--apply"]).await.ok();
    assert_eq!(portal.admin.get(&cluster("/nodes/old1")).await.ok()["groups"], json!(["kept"]));
    assert_contains(&import("name,mac\ncn03,02:00:5e:00:00:a2", &[]).await.stdout, "cn02 has the MAC address");

    let (token, mut agents) = (portal.join_token().await, Vec::new());
    for name in ["cn01", "cn02"] {
        agents.push(portal.join(name, portal.agent_command(name, 1, &token)).await);
    }
    let node = portal.wait_for_node("cn01", "state", "offline").await;
    assert_eq!(json!([node["groups"], node["location"]]), json!([["big", "fast-disk"], "R7"]));
    wait_for_log(&portal, "cn01", "set up").await;
    assert_eq!(portal.admin.get(&cluster("/nodes/cn02")).await.ok()["state"], "unapproved", "its address is another");
    assert_eq!(portal.cli(&["node", "forget", "cn[02]"]).await.ok(), "Forgot cn02.\n");
    assert!(portal.admin.list(&cluster("/expected-nodes")).await.is_empty());
}

/// An agent that sees `file` in place of one of the kernel's.
#[cfg(feature = "lab")]
pub fn pretending(agent: std::process::Command, file: &std::path::Path, kernels: &str) -> std::process::Command {
    let mut command = std::process::Command::new("unshare");
    command.args(["--mount", "sh", "-c", r#"mount --bind "$0" "$1" && shift && exec "$@""#]).arg(file).arg(kernels);
    command.arg(agent.get_program()).args(agent.get_args()).env_clear();
    command.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command
}

/// Its reboot command only adds a line to the file `reboots`. It has rebooted once `boot_id` is rewritten and it is
/// started again.
#[cfg(feature = "lab")]
pub fn rebootable(portal: &Portal, name: &str, token: &str) -> std::process::Command {
    let line = format!(
        "echo >> {}; [ ! -e {} ]",
        portal.sandbox.path("reboots").display(),
        portal.sandbox.path("stuck").display()
    );
    let mut agent = portal.agent_command(name, 1, token);
    agent.arg("--config").arg(portal.sandbox.write("agent.toml", format!("reboot_command = ['sh', '-c', '{line}']")));
    pretending(agent, &portal.sandbox.write("boot_id", "first"), "/proc/sys/kernel/random/boot_id")
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn a_node_is_rebooted_once_when_it_is_drained_and_returns_only_if_it_is_healthy() {
    let mut portal = Portal::serve().start().await;
    save_template(
        &portal,
        "plain",
        json!({"health_check": format!("[ ! -e {} ]", portal.sandbox.path("sick").display())}),
    )
    .await;
    let token = token_for(&portal, json!({"template": "plain", "approved": true})).await;
    let mut agent = portal.join("node1", rebootable(&portal, "node1", &token)).await;
    let job = portal.user("user1").await.run(&gate(&portal, "go")).await;
    job.wait_for("running").await;
    assert_eq!(portal.cli(&["node", "reboot", "node1", "--reason", "kernel"]).await.ok(), "node1 is draining.\n");
    assert!(lines_of(&portal, "reboots").is_empty());
    portal.sandbox.write("go", "");
    until("it is told to reboot", async || lines_of(&portal, "reboots").len() == 1).await;
    portal.restart().await;
    portal.sandbox.write("boot_id", "second");
    agent.process.restart();
    assert_eq!(portal.wait_for_node("node1", "state", "online").await["reason"], "");
    assert_eq!(lines_of(&portal, "reboots").len(), 1);

    portal.sandbox.write("sick", "");
    act(&portal, "node1", "reboot").await.ok();
    until("it is told to reboot", async || lines_of(&portal, "reboots").len() == 2).await;
    portal.sandbox.write("boot_id", "third");
    agent.process.restart();
    assert_eq!(portal.wait_for_node("node1", "reason", "Its health check exited with 1.").await["state"], "offline");

    portal.sandbox.write("stuck", "");
    act(&portal, "node1", "reboot").await.ok();
    portal.wait_for_node("node1", "reason", "Its reboot_command exited with 1.").await;
    assert_contains(&audit_trail(&portal).await, "Node node1 of main: to be rebooted when drained (kernel)");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn an_imported_node_is_known_by_its_mac_address_whatever_it_calls_itself() {
    let portal = Portal::serve().start().await;
    let list = portal.sandbox.write("list.csv", "Name;MAC address\ncn17;02-00-5E-00-00-A2\n");
    portal.cli(&["node", "import", "--apply", list.to_str().unwrap()]).await.ok();
    std::fs::create_dir_all(portal.sandbox.path("net/eth0")).unwrap();
    portal.sandbox.write("net/eth0/address", "02:00:5e:00:00:a2\n");
    let agent = portal.agent_command("localhost", 1, &portal.join_token().await);
    let _agent = portal.sandbox.start("agent", pretending(agent, &portal.sandbox.path("net"), "/sys/class/net"));
    portal.wait_for_node("cn17", "state", "offline").await;
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn an_administrator_goes_from_an_empty_portal_to_provisioned_nodes_and_a_command_on_all_of_them() {
    let portal = Portal::serve().start().await;
    portal.cli(&["user", "set", "admin", "--account", &me()]).await.ok();
    let agents = ["a", "b", "c"].map(|host| {
        let mut agent = portal.sandbox.nodehouse(&["--name", host, "--cores", "4", "--allow-account", &me()]);
        agent
            .arg("--data")
            .arg(portal.sandbox.path(host))
            .arg("--socket")
            .arg(portal.sandbox.path(&format!("{host}.sock")));
        agent.arg("--config").arg(portal.sandbox.write("agent.toml", "reboot_command = ['true']"));
        Vec::from_iter(agent.get_args().map(|arg| arg.to_str().unwrap().to_owned()))
    });
    let given =
        json!({"link": portal.admin_link().await, "program": portal.sandbox.path("nodehouse"), "agents": agents});
    portal.browse("nodes", given).await;
}
