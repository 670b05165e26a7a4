//! The built-in scheduler: who runs when, why a job waits, and what cancel and requeue make of it.

use serde_json::{Value, json};

use crate::harness::*;

/// A command that waits until the test writes the file `name`.
pub fn gate(portal: &Portal, name: &str) -> String {
    format!("until [ -e {} ]; do sleep 0.05; done", portal.sandbox.path(name).display())
}

pub fn lines_of(portal: &Portal, name: &str) -> Vec<String> {
    std::fs::read_to_string(portal.sandbox.path(name)).unwrap_or_default().lines().map(String::from).collect()
}

pub fn counts(queued: u32, running: u32, finished: u32, failed: u32, canceled: u32) -> Value {
    json!({"queued": queued, "running": running, "finished": finished, "failed": failed, "canceled": canceled, "unknown": 0})
}

pub async fn wait_for_reason(job: &Job, part: &str) -> Value {
    job.wait_until(|job| job["reason"].as_str().unwrap().contains(part)).await
}

#[tokio::test]
async fn jobs_start_by_priority_then_by_arrival_and_say_why_they_wait_also_after_a_restart() {
    let mut portal = Portal::up().cores(1).start().await;
    portal.admin.run(&gate(&portal, "go")).await.wait_for("running").await;
    let mut jobs = Vec::new();
    for (name, priority) in [("third", "normal"), ("fourth", "normal"), ("last", "lowest"), ("first", "highest")] {
        let task = json!({"command": format!("echo {name} >> order")});
        let spec = json!({"priority": priority, "work_dir": portal.sandbox.path(""), "tasks": [task]});
        jobs.push(portal.admin.submit(spec).await);
    }
    assert_contains(jobs[3].get().await["reason"].as_str().unwrap(), "Next in line. One run needs 1 core");
    assert_contains(jobs[0].get().await["reason"].as_str().unwrap(), "higher priority");
    portal.restart().await;
    portal.sandbox.write("go", "");
    jobs[2].wait_for("finished").await;
    assert_eq!(lines_of(&portal, "order"), ["first", "third", "fourth", "last"]);
    assert_eq!(jobs[2].get().await["reason"], "");
}

#[tokio::test]
async fn an_urgent_job_gets_in_between_the_runs_of_a_long_sweep() {
    let portal = Portal::up().cores(1).start().await;
    let sweep =
        portal.admin.submit(json!({"tasks": [{"command": "true", "sweep": {"start": 1, "end": 1_000_000}}]})).await;
    sweep.wait_until(|job| job["subtasks"]["finished"].as_u64() > Some(0)).await;
    portal
        .admin
        .submit(json!({"priority": "highest", "tasks": [{"command": "true"}]}))
        .await
        .wait_for("finished")
        .await;
    let before = sweep.get().await["subtasks"]["finished"].as_u64();
    sweep.wait_until(|job| job["subtasks"]["finished"].as_u64() > before).await;
    sweep.cancel().await.ok();
    let counts = &sweep.wait_for("canceled").await["subtasks"];
    assert_eq!(counts["finished"].as_u64().unwrap() + counts["canceled"].as_u64().unwrap(), 1_000_000);
}

#[tokio::test]
async fn a_job_that_can_never_fit_is_refused_with_the_cause_and_the_field() {
    let portal = Portal::up().cores(2).start().await;
    let task = json!({"command": "true"});
    for (spec, field, cause) in [
        (json!({"cores": 3, "tasks": [task]}), "cores", "asks for 3 cores, but the largest node that it may use has 2"),
        (
            json!({"tasks": [task, {"command": "true", "memory_mb": 1 << 29}]}),
            "tasks[1].memory_mb",
            "of memory, but no node",
        ),
        (json!({"node_groups": ["gpu"], "tasks": [task]}), "node_groups", "No compute node is in the group gpu"),
    ] {
        let problem = portal.admin.post(&cluster("/jobs"), spec).await.expect(422);
        assert_contains(&problem, cause);
        assert_contains(&problem, &format!("\"{field}\""));
    }
    assert_eq!(portal.admin.run("true").await.id, 1);
}

#[tokio::test]
async fn a_sweep_keeps_to_its_most_cores_and_leaves_the_rest_to_others() {
    let portal = Portal::up().cores(3).start().await;
    let task = json!({"command": gate(&portal, "go"), "sweep": {"start": 1, "end": 5}});
    let sweep = portal.admin.submit(json!({"max_cores": 2, "tasks": [task]})).await;
    portal.admin.run("true").await.wait_for("finished").await;
    assert_eq!(sweep.wait_until(|job| job["subtasks"] == counts(3, 2, 0, 0, 0)).await["cores_in_use"], 2);
    portal.sandbox.write("go", "");
    let ended = sweep.wait_for("finished").await;
    assert_eq!((&ended["cores_in_use"], &ended["subtasks"]), (&json!(0), &counts(0, 0, 5, 0, 0)));
    assert!(ended["usage"]["core_ms"].as_u64() > Some(0));
}

#[tokio::test]
async fn a_failure_cancels_what_depends_on_it_and_requeue_runs_only_what_did_not_finish() {
    let portal = Portal::up().cores(2).start().await;
    let flaky =
        "echo $NODEHOUSE_VALUE >> ran; [ -e mended ] || [ $NODEHOUSE_VALUE -lt 3 ] || { echo broken >&2; exit 7; }";
    let tasks = json!([
        {"name": "report", "command": "echo report >> ran", "depends_on": ["merge"]},
        {"name": "merge", "command": "echo merge >> ran", "depends_on": ["solve"]},
        {"name": "solve", "command": flaky, "sweep": {"start": 1, "end": 4}},
    ]);
    let job = portal.admin.submit(json!({"max_cores": 1, "work_dir": portal.sandbox.path(""), "tasks": tasks})).await;
    let failed = job.wait_for("failed").await;
    assert_eq!(failed["reason"], "2 of 6 runs failed. Task solve, value 3: Exited with 7.");
    assert_eq!(
        (failed["last_error"].as_str().unwrap().trim(), &failed["subtasks"]),
        ("broken", &counts(0, 0, 2, 2, 2))
    );
    let tasks = portal.admin.list(&job.path("/tasks")).await;
    assert_eq!(tasks[0]["reason"], "It depends on merge, which did not finish.");

    portal.sandbox.write("mended", "");
    portal.admin.post(&job.path("/requeue"), json!({})).await.ok();
    let finished = job.wait_for("finished").await;
    assert_eq!((&finished["last_error"], &finished["subtasks"]), (&json!(""), &counts(0, 0, 6, 0, 0)));
    assert_eq!(lines_of(&portal, "ran"), ["1", "2", "3", "4", "3", "4", "merge", "report"]);
    let attempts = portal.admin.list(&job.path("/tasks/3/attempts")).await;
    assert_eq!(attempts.iter().filter(|attempt| attempt["superseded"] == true).count(), 2);
    assert_contains(&portal.admin.post(&job.path("/requeue"), json!({})).await.expect(409), "Clone it");
    assert_contains(&job.cancel().await.expect(409), "already ended");
}

#[tokio::test]
async fn a_running_job_that_is_requeued_is_stopped_first_even_if_it_exits_with_0() {
    let portal = Portal::up().cores(1).start().await;
    let command = format!("trap 'exit 0' TERM; echo began >> ran; {}", gate(&portal, "go"));
    let job = portal.admin.submit(json!({"work_dir": portal.sandbox.path(""), "tasks": [{"command": command}]})).await;
    let queued = portal.admin.run("true").await;
    assert_eq!(queued.cancel().await.ok()["reason"], "Canceled by admin.");
    until("it has begun", async || lines_of(&portal, "ran").len() == 1).await;
    portal.admin.post(&job.path("/requeue"), json!({})).await.ok();
    until("it has begun again", async || lines_of(&portal, "ran").len() == 2).await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    let history = portal.admin.list(&job.path("/history")).await;
    let kinds: Vec<_> = history.iter().rev().map(|event| event["kind"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["submitted", "started", "stopping", "requeued", "started", "ended"]);
}

#[tokio::test]
async fn a_commit_that_fails_is_reported_and_loses_no_work() {
    let portal = Portal::up().cores(2).start().await;
    let job = portal.admin.run(&gate(&portal, "go")).await;
    job.wait_until(|job| job["subtasks"]["running"] == 1).await;
    portal.sql("CREATE TRIGGER broken BEFORE INSERT ON jobs BEGIN SELECT RAISE(ABORT, 'the disk is full'); END").await;
    let refusal = portal.admin.post(&cluster("/jobs"), json!({"script": "true"})).await.expect(503);
    assert_contains(&refusal, "could not write to its database");
    portal.sandbox.write("go", "");
    portal.sql("DROP TRIGGER broken").await;
    job.wait_for("finished").await;
    assert_eq!(portal.admin.list(&job.path("/tasks/1/attempts")).await.len(), 1);
    assert_eq!(portal.admin.run("true").await.id, job.id + 1);
}

#[tokio::test]
async fn a_preview_refuses_what_cannot_fit_and_warns_of_what_is_seldom_meant() {
    let portal = Portal::up().cores(2).start().await;
    let preview = async |job| portal.admin.post(&cluster("/jobs/preview"), job).await;
    assert_contains(&preview(json!({"script": "true", "cores": 99})).await.expect(422), "asks for 99 cores");
    let task = json!({"command": "echo {value}", "sweep": {"start": 1, "end": 2}});
    let warnings = preview(json!({"tasks": [task], "env": {"PATH": "${PATH}:/opt/bin"}})).await.expect(200);
    for warning in ["$PATH in the value of PATH is not expanded", "write $NODEHOUSE_VALUE"] {
        assert_contains(&warnings, warning);
    }
}

#[tokio::test]
async fn someone_who_has_lost_an_account_can_neither_requeue_as_it_nor_read_its_files() {
    let portal = Portal::up().start().await;
    let (user, file) = (portal.user("user1").await, portal.sandbox.shared_folder("work").join("out"));
    let job = user.submit(json!({"script": "echo mine; false", "stdout": file})).await;
    job.wait_for("failed").await;
    assert_eq!(job.output().await, "mine\n");
    portal.cli(&["user", "set", "user1", "--account", ""]).await.ok();
    for refused in [user.post(&job.path("/requeue"), json!({})).await, user.get(&job.path("/output")).await] {
        assert_contains(&refused.expect(403), "no longer yours");
    }
}

#[tokio::test]
async fn a_copy_from_the_form_keeps_the_environment_of_a_command_line_without_showing_it() {
    let portal = Portal::up().start().await;
    let (user, command) = (portal.user("user1").await, "echo $CARRIED");
    let first = user.submit(json!({"tasks": [{"command": command}], "base_env": {"CARRIED": "hush"}})).await;
    let form = user.get(&format!("/jobs/new?clone={}", first.id)).await.expect(200);
    assert!(form.contains("environment_of") && !form.contains("hush"));
    let fields =
        [("cluster", "main"), ("tasks[0].kind", "command"), ("tasks[0].command", command), ("environment_of", "1")];
    Reply::to(user.request(Method::POST, "/jobs/new").form(&fields)).await.expect(303);
    user.job(2).wait_for_output("hush").await;
}
