//! Diagnostics against agents that each have a host name, a hosts file and mounts of their own.

use std::process::Command;

use serde_json::{Value, json};

use crate::alerts::{QUICK, open_incident, path_of, set, wait_until_over};
use crate::harness::*;

/// An agent in namespaces of its own, in which `setup` has run. It resolves names only by the file NAME.hosts.
pub async fn machine(portal: &Portal, name: &str, setup: &str, settings: &str) -> Agent {
    let hosts = portal.sandbox.write(&format!("{name}.hosts"), "127.0.0.1 localhost cn1 cn2 cn3\n");
    let switch = portal.sandbox.write(&format!("{name}.nsswitch"), "passwd: files\ngroup: files\nhosts: files\n");
    let script = format!(
        "echo {name} >/proc/sys/kernel/hostname; mount --bind {hosts:?} /etc/hosts; mount --bind {switch:?} /etc/nsswitch.conf
        [ ! -d /run/nscd ] || mount -t tmpfs none /run/nscd
        {setup}
        exec \"$@\""
    );
    let plain = portal.agent_command(name, 1, &portal.join_token().await);
    let mut command = Command::new("unshare");
    command.args(["--mount", "--uts", "sh", "-ec", &script, "sh"]).arg(plain.get_program()).args(plain.get_args());
    command.arg("--config").arg(portal.sandbox.write(&format!("{name}.toml"), settings));
    command.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let agent = portal.join(name, command).await;
    portal.bring_online(name).await;
    agent
}

/// Runs a check, and gives `PLACE VERDICT: DETAIL` for each finding.
pub async fn findings(portal: &Portal, check: &str) -> String {
    portal.admin.post("/api/v1/diagnostics/runs", json!({"checks": [check]})).await.expect(202);
    let has_ended = |it: &Value| it["name"] == check && it["running"] == false;
    portal
        .admin
        .wait_until("/api/v1/diagnostics", |page| page["items"].as_array().unwrap().iter().any(has_ended))
        .await;
    let line = |it: &Value| {
        let [node, verdict, detail, remedy] =
            ["node", "verdict", "detail", "remedy"].map(|name| it[name].as_str().unwrap());
        assert_eq!(remedy.is_empty(), matches!(verdict, "passed" | "skipped"), "{it}");
        format!("{node} {verdict}: {detail}\n")
    };
    portal.admin.list(&format!("/api/v1/diagnostics/findings?limit=2&check={check}")).await.iter().map(line).collect()
}

#[tokio::test]
async fn each_check_finds_the_node_that_is_set_up_wrongly() {
    let setup = Portal::serve().config(QUICK).tls();
    let mut soon = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    soon.not_after = (std::time::SystemTime::now() + std::time::Duration::from_secs(20 * 86400)).into();
    let key = rcgen::KeyPair::generate().unwrap();
    setup.sandbox.write("portal.pem", soon.self_signed(&key).unwrap().pem());
    setup.sandbox.write("portal.key", key.serialize_pem());
    let portal = setup.start().await;
    let shared = portal.sandbox.shared_folder("shared");
    let passwd = portal.sandbox.path("passwd");
    let wrongly = format!(
        "mount -t tmpfs none {shared:?}; sed -E 's/^(user2:[^:]*):[0-9]+/\\1:4242/' /etc/passwd >{passwd:?}; mount --bind {passwd:?} /etc/passwd"
    );
    let read_only = format!("mount --bind {shared:?} {shared:?}; mount -o remount,bind,ro {shared:?}");
    let _agents = [
        machine(&portal, "cn1", "", "").await,
        machine(&portal, "cn2", &read_only, "").await,
        machine(&portal, "cn3", &wrongly, "").await,
    ];
    for name in ["user1", "user2"] {
        portal.add_user(name, &["user"], Some(name)).await;
    }
    assert_contains(&findings(&portal, "test_job").await, "skipped: admin has no OS account");
    set(&portal, json!({"check_user": "user1", "shared_folders": ["~", shared]})).await;
    portal.sandbox.write("cn3.hosts", "127.0.0.1 localhost cn1 cn3\n");

    for (check, parts) in [
        ("clock", &["cn1 passed", "cn3 passed"][..]),
        ("names", &["cn2 failed: cn3 cannot resolve cn2", "cn1 passed: On cn2, cn1 is 127.0.0.1."]),
        ("accounts", &["cn3 failed: user2 is 4242:", "cn1 passed: 2 accounts", "cn2 passed"]),
        ("shared_folders", &["cn1 passed: user1 wrote", "Read-only file system", "is not the folder that cn1 sees"]),
        ("reach", &["A round trip to cn2 takes", "A round trip to cn1 takes"]),
        ("versions", &["cn2 passed: Nodehouse 0."]),
        ("certificates", &["portal.pem (web.tls_cert_file) expires on", " warning:", "cn1 passed"]),
        ("disk_space", &["% full"]),
        ("test_job", &["passed: Job 1 ran on cn"]),
    ] {
        let found = findings(&portal, check).await;
        parts.iter().for_each(|part| assert_contains(&found, part));
    }
    assert_contains(
        &portal.admin.get("/clusters/main/nodes/cn3").await.expect(200),
        "The check accounts fails.</b> user2 is 4242:",
    );
    let typo = portal.admin.send(reqwest::Method::PATCH, "/api/v1/settings", json!({"check_user": "user9"})).await;
    assert_contains(&typo.expect(422), "Nobody is named");
    assert_eq!(shared.read_dir().unwrap().count(), 0, "the check left something behind");
    let ran = portal.cli(&["diagnostics", "run", "accounts", "clock", "--nodes", "cn[2-3]"]).await;
    assert!(
        ran.stdout.contains("getent passwd") && ran.stderr.contains("3 results passed"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    assert_contains(&ran.refused(), "1 result failed");
    assert_contains(&portal.cli(&["diagnostics", "run", "clocks"]).await.refused(), "These can: clock, names");
    assert_contains(&portal.cli(&["diagnostics", "run", "clock", "--nodes", "cn9"]).await.refused(), "no node cn9");

    // The timer notices the repair.
    let incident = open_incident(&portal, |it| it["check"] == "names" && it["nodes"] == "cn2").await;
    portal.sandbox.write("cn3.hosts", "127.0.0.1 localhost cn1 cn2 cn3\n");
    set(&portal, json!({"check_interval_seconds": 10})).await;
    wait_until_over(&portal, &incident).await;
}

#[tokio::test]
async fn the_directory_and_the_sites_own_scripts_are_checked() {
    let portal = Portal::serve().ldap().postgres().await.start().await;
    let _agent = portal.add_node("cn1", 1).await;
    assert_contains(&findings(&portal, "directory").await, " passed: All");

    let script =
        portal.sandbox.write("check.sh", "\u{feff}#!/bin/sh\r\necho \"no licence for $(id -un)\"\r\nexit 3\r\n");
    let set = async |name, account| {
        portal
            .cli(&[
                "diagnostics",
                "set",
                name,
                script.to_str().unwrap(),
                "--account",
                account,
                "--remedy",
                "Start lmgrd.",
            ])
            .await
    };
    assert_contains(&set("clock", "user1").await.refused(), "A built-in check has this name");
    set("licences", "user1").await.ok();
    assert_contains(&findings(&portal, "licences").await, "cn1 failed: no licence for user1");
    let incident = open_incident(&portal, |it| it["check"] == "licences").await;
    assert_eq!(incident["remedy"], "Start lmgrd.");
    assert_eq!(portal.admin.get(&cluster("/nodes/cn1")).await.ok()["state"], "online");

    set("refused", "daemon").await.ok();
    assert_contains(&findings(&portal, "refused").await, "cn1 warning: No answer. The script could not be run");
    portal.cli(&["diagnostics", "remove", "licences"]).await.ok();
    wait_until_over(&portal, &incident).await;
}

#[tokio::test]
async fn a_failing_health_check_drains_its_node_up_to_the_cap_and_a_passing_one_brings_it_back() {
    let portal = Portal::serve().config(QUICK).start().await;
    let mut agents = Vec::new();
    let broken = portal.sandbox.shared_folder("broken");
    let check = format!("[ ! -e {}/$(hostname) ] || {{ echo 'The \"fan\" stopped'; exit 1; }}", broken.display());
    let template = json!({"name": "compute", "health_check": check, "account": "user1"});
    portal.admin.send(Method::PUT, "/api/v1/node-templates/compute", template).await.ok();
    for name in ["cn1", "cn2", "cn3"] {
        agents.push(machine(&portal, name, "", "").await);
        portal
            .admin
            .post(&cluster(&format!("/nodes/{name}/provision")), json!({"template": "compute", "online": true}))
            .await
            .ok();
        portal
            .admin
            .wait_until(&cluster(&format!("/nodes/{name}")), |it| {
                it["state"] == "online" && it["template"] == "compute"
            })
            .await;
    }
    set(&portal, json!({"health_check_seconds": 1})).await;

    std::fs::write(broken.join("cn1"), "").unwrap();
    let drained = portal.wait_for_node("cn1", "state", "offline").await;
    assert_contains(drained["reason"].as_str().unwrap(), "Automatic (health): The 'fan' stopped");
    std::fs::write(broken.join("cn2"), "").unwrap();
    let incident = open_incident(&portal, |it| it["check"] == "health" && it["nodes"] == "cn[1-2]").await;
    assert_contains(
        &portal.admin.get(&path_of(&incident, "")).await.expect(200),
        "not drained: the cap of 1 node is reached",
    );
    assert_eq!(portal.admin.get(&cluster("/nodes/cn2")).await.ok()["state"], "online");

    std::fs::remove_file(broken.join("cn1")).unwrap();
    portal.wait_for_node("cn1", "state", "online").await;
    portal.wait_for_node("cn2", "state", "offline").await;
    assert_contains(&portal.cli(&["logs", "--node", "cn1"]).await.ok(), "(node.online by (automatic))");

    // What an operator has taken offline stays so.
    portal.admin.post(&cluster("/nodes/cn2/offline"), json!({"reason": "A new fan is ordered"})).await.ok();
    std::fs::remove_file(broken.join("cn2")).unwrap();
    wait_until_over(&portal, &incident).await;
    assert_eq!(portal.admin.get(&cluster("/nodes/cn2")).await.ok()["state"], "offline");
    portal.cli(&["alert", "resume", &incident["id"].to_string()]).await.ok();
    portal.wait_for_node("cn2", "state", "online").await;
}

#[tokio::test]
async fn a_node_whose_agent_calls_it_unfit_is_drained_within_the_cap_until_someone_resumes_it() {
    let portal = Portal::serve().config(QUICK).start().await;
    let _agents = [
        machine(&portal, "cn1", "", "epilogue = '/bin/false'").await,
        machine(&portal, "cn2", "", "epilogue = '/bin/false'").await,
    ];
    let user = portal.user("user1").await;
    let state = async |name| portal.admin.get(&cluster(&format!("/nodes/{name}"))).await.ok()["state"].take();
    user.run("true").await;
    let first = open_incident(&portal, |it| it["check"] == "fitness").await;
    assert_contains(first["detail"].as_str().unwrap(), "epilogue");
    let (drained, spared) = if first["nodes"] == "cn1" { ("cn1", "cn2") } else { ("cn2", "cn1") };
    assert_contains(
        portal.wait_for_node(drained, "state", "offline").await["reason"].as_str().unwrap(),
        "Automatic (fitness)",
    );

    user.run("true").await;
    let incident = open_incident(&portal, |it| it["check"] == "fitness" && it["nodes"] == "cn[1-2]").await;
    assert_eq!(state(spared).await, "online");
    portal.admin.post(&path_of(&incident, "/resume"), json!({"nodes": [spared]})).await.ok();
    portal.admin.post(&cluster(&format!("/nodes/{drained}/online")), json!({})).await.ok();
    wait_until_over(&portal, &incident).await;
    assert_eq!([state(drained).await, state(spared).await], ["online", "online"]);
}
