//! The one log: what reaches it from the head, the agents, files and journals, and how it is read.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// Oldest first.
async fn messages(portal: &Portal, query: &str) -> Vec<String> {
    let entries = portal.admin.list(&format!("/api/v1/logs?limit=1000&{query}")).await;
    entries.iter().rev().map(|entry| entry["message"].as_str().unwrap().into()).collect()
}

async fn logged(portal: &Portal, query: &str) -> Value {
    portal.admin.wait_until(&format!("/api/v1/logs?{query}"), |page| page["items"][0].is_object()).await["items"][0]
        .take()
}

fn append(file: &Path, text: impl AsRef<[u8]>) {
    fs::File::options().append(true).create(true).open(file).unwrap().write_all(text.as_ref()).unwrap();
}

async fn agent_with(portal: &Portal, settings: &str) -> Command {
    let mut command = portal.agent_command("cn1", 1, &portal.join_token().await);
    command.arg("--config").arg(portal.sandbox.write("agent.toml", settings));
    command
}

async fn node_with(portal: &Portal, command: Command) -> Agent {
    let agent = portal.join("cn1", command).await;
    portal.bring_online("cn1").await;
    logged(portal, "node=cn1&source=agent&q=connected").await;
    agent
}

#[tokio::test]
async fn the_head_agents_jobs_and_the_audit_trail_share_one_log() {
    let portal = Portal::serve().start().await;
    let _agent = node_with(&portal, agent_with(&portal, "").await).await;
    let job = portal.user("user1").await.run("exit 3").await;
    job.wait_for("failed").await;
    portal.admin.post(&cluster("/nodes/cn1/offline"), json!({"reason": "새 디스크"})).await.ok();

    // With no wait: what was acknowledged is there.
    let drained = messages(&portal, "q=디스크&node=CN1&user=admin&cluster=default").await;
    assert_eq!(drained, ["Node cn1 of main: taken offline (새 디스크) (node.offline by admin)"]);
    let of_job = messages(&portal, &format!("job={}", job.id)).await.join("\n");
    assert_contains(&of_job, "Submitted by user1.");
    assert_contains(&of_job, "(job.submit by user1)");
    assert_eq!(logged(&portal, "source=job&severity=warning").await["user"], "user1");
    assert_eq!(logged(&portal, "q=serving").await["source"], "head");
    assert_eq!(messages(&portal, "to=2001-01-01T00:00:00%2B09:00").await, [""; 0]);
    for (query, cause) in [("from=yesterday", "from"), ("severity=bad", "severity"), ("cursor=x", "cursor")] {
        assert_contains(&portal.admin.get(&format!("/api/v1/logs?{query}")).await.expect(422), cause);
    }

    let printed = portal.cli(&["logs", "--from", "1h", "--node", "cn1", "taken offline"]).await.ok();
    assert_contains(&printed, &format!("info    cn1: {}\n", drained[0]));
    let follower = portal.sandbox.start("follower", portal.cli_command(&portal.admin_token, &["logs", "-f", "node."]));
    follower.wait_for_log("taken offline").await;
    portal.admin.post(&cluster("/nodes/cn1/offline"), json!({"reason": "again"})).await.ok();
    assert_eq!(follower.wait_for_log("(again)").await.matches("새 디스크").count(), 1);
}

#[tokio::test]
async fn a_file_is_followed_through_rotation_outages_and_restarts_with_each_line_once() {
    let mut portal = Portal::serve().start().await;
    let file = portal.sandbox.write("daemon.log", "history\n");
    std::os::unix::fs::symlink(&file, portal.sandbox.path("link.log")).unwrap();
    let mut agent = node_with(&portal, agent_with(&portal, "log_files = ['daemon.log', 'link.log']").await).await;
    logged(&portal, "q=link.log+symbolic&severity=warning").await;

    append(&file, b"error: JobId=12 caf\xe9\r\nhal");
    let first = logged(&portal, "job=12&severity=error").await;
    assert_eq!((&first["node"], &first["origin"]), (&json!("cn1"), &json!(file)));
    append(&file, "f\n");
    fs::rename(&file, portal.sandbox.path("daemon.log.1")).unwrap();
    append(&file, "after the rotation\n");
    logged(&portal, "q=rotation").await;
    fs::write(&file, "truncated\n").unwrap();
    logged(&portal, "q=truncated").await;

    portal.head.kill();
    append(&file, "while cut off\n");
    let holds = |path: &Path, text: &str| fs::read_to_string(path).is_ok_and(|it| it.contains(text));
    let folder = agent.data.join("log");
    let is_marked = || folder.read_dir().unwrap().any(|entry| holds(&entry.unwrap().path(), ",24]"));
    until("the line is spooled", async || holds(&folder.join("spool"), "while cut off") && is_marked()).await;
    agent.process.wait_for_log("trying again").await;
    agent.process.kill();
    let returned = jiff::Timestamp::now();
    append(&file, "while no agent ran\n");
    agent.process.restart();
    portal.restart().await;
    logged(&portal, "q=%22no+agent+ran%22").await;
    let expected = ["error: JobId=12 caf\u{fffd}", "half", "after the rotation", "truncated", "while cut off"];
    assert_eq!(messages(&portal, &format!("source=file&to={returned}")).await, expected);
    assert_eq!(messages(&portal, "source=file").await.len(), expected.len() + 1);
}

#[tokio::test]
async fn a_flooding_node_is_throttled_says_so_and_pushes_out_no_audit_record() {
    let portal = Portal::serve().start().await;
    let (flood, calm) = (portal.sandbox.write("flood.log", ""), portal.sandbox.write("calm.log", ""));
    let settings = "log_files = ['flood.log', 'calm.log']\nlog_lines_per_minute = 300";
    let _agent = node_with(&portal, agent_with(&portal, settings).await).await;
    append(&flood, "again and again\n".repeat(5000));
    logged(&portal, "node=cn1&severity=warning&q=flood.log+throttled").await;
    append(&calm, "a quiet word\n");
    logged(&portal, "q=quiet").await;
    let report = logged(&portal, "q=flood.log+dropped").await;
    let kept = messages(&portal, "q=again&source=file").await.len();
    assert_contains(&report["message"].as_str().unwrap().replace(',', ""), &format!("dropped {} lines", 5000 - kept));

    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"kept_log_lines": 1000})).await.ok();
    until("the oldest lines are dropped", async || messages(&portal, "source=file").await.len() < 1000).await;
    assert_eq!(messages(&portal, "q=%22first+administrator%22").await.len(), 1);
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn a_journal_is_followed_from_where_the_agent_stopped() {
    let portal = Portal::serve().postgres().await.start().await;
    let mut journald = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/private-journal"));
    journald.arg(portal.sandbox.path("machine-id"));
    let journald = portal.sandbox.start("journald", journald);
    journald.wait_for_log("ready").await;
    let beside_journald = |program: &std::ffi::OsStr| {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &journald.pid().to_string()]).arg(program);
        command
    };
    let say = async |tag: &str, priority: &str, text: &str| {
        let mut command = beside_journald("systemd-cat".as_ref());
        command.args(["-t", tag, "-p", priority]);
        run(command, text).await.ok();
    };
    let plain = agent_with(&portal, "log_journals = ['SYSLOG_IDENTIFIER=daemon1']").await;
    let mut command = beside_journald(plain.get_program());
    command.args(plain.get_args()).envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut agent = node_with(&portal, command).await;

    say("daemon2", "err", "not wanted").await;
    say("daemon1", "err", "the fan stopped").await;
    let entry = logged(&portal, "q=fan&severity=error").await;
    assert_eq!(entry["origin"], "journal SYSLOG_IDENTIFIER=daemon1");
    let has_bookmark =
        || agent.data.join("log").read_dir().unwrap().flatten().all(|it| it.metadata().unwrap().len() > 0);
    until("its place is marked", async || agent.data.join("log").read_dir().unwrap().count() == 2 && has_bookmark())
        .await;
    agent.process.kill();
    say("daemon1", "info", "meanwhile \u{1b}").await;
    agent.process.restart();
    logged(&portal, "q=meanwhile").await;
    assert_eq!(messages(&portal, "source=file").await, ["the fan stopped", "meanwhile \u{1b}"]);
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn an_operator_searches_the_log_and_watches_it_grow() {
    let portal = Portal::serve().start().await;
    let file = portal.sandbox.write("slurmctld.log", "");
    let _agent = node_with(&portal, agent_with(&portal, "log_files = ['slurmctld.log']").await).await;
    portal.add_user("operator1", &["operator"], None).await;
    portal.user("user1").await.run("exit 3").await.wait_for("failed").await;
    portal.browse("logs", json!({"password": PASSWORD, "file": file})).await;
}
