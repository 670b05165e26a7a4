use super::*;

#[tokio::test]
async fn a_job_is_built_step_by_step_through_a_restart_and_runs_once_it_is_submitted() {
    let mut portal = Portal::up().cores(1).start().await;
    let made = portal.admin.post(&cluster("/jobs/new"), json!({})).await.ok();
    let job = portal.admin.job(made["id"].as_i64().unwrap());
    portal.anonymous.with_token(&portal.admin_token).get(&format!("/clusters/main/jobs/{}", job.id)).await.expect(200);
    assert_contains(&job.command("submit", json!({})).await.expect(422), "nothing to run");
    let tasks = json!([{"command": "echo old", "depends_on": ["later"]}, {"command": "true", "kind": "node_prep"}]);
    assert_eq!(job.command("tasks", json!({"tasks": tasks})).await.ok()["first_task"], 1);
    assert_contains(&job.command("submit", json!({})).await.expect(422), "no task named");
    portal.restart().await;
    assert_eq!(job.wait_for("configuring").await["reason"], "It has not been submitted yet.");

    let replace = async |spec| portal.admin.send(Method::PUT, &job.path("/spec"), spec).await;
    replace(json!({"held": true, "tasks": [{"command": "echo held"}]})).await.ok();
    assert_eq!(job.command("submit", json!({})).await.ok()["state"], "queued");
    let tasks = json!([{"command": "true"}, {"command": "true"}, {"command": "true", "cores": 1000}]);
    assert_contains(&job.command("tasks", json!({"tasks": tasks})).await.expect(422), "tasks[2].cores");
    assert_eq!(portal.admin.list(&job.path("/tasks")).await.len(), 1);
    replace(json!({"node_groups": ["ComputeNodes"], "tasks": [{"command": "echo new"}]})).await.ok();
    job.wait_for("finished").await;
    assert_eq!(job.output().await, "new\n");
    assert_contains(&replace(json!({})).await.expect(409), "cannot be changed");
    assert_eq!(portal.admin.list(&cluster("/jobs?node_group=computenodes")).await.len(), 1);

    let unwanted =
        portal.admin.job(portal.admin.post(&cluster("/jobs/new"), json!({})).await.ok()["id"].as_i64().unwrap());
    assert_eq!(unwanted.cancel().await.ok()["state"], "canceled");
    assert_contains(&unwanted.command("requeue", json!({})).await.expect(409), "never been submitted");
}

#[tokio::test]
async fn a_graceful_stop_lets_runs_end_and_a_forced_one_gives_them_no_time() {
    let portal = Portal::up().cores(1).start().await;
    let job = submit(&portal, &format!("echo began; {}", gate(&portal, "go")), json!({"tasks": [{}, {}]})).await;
    job.wait_for_output("began").await;
    job.command("cancel", json!({"graceful": true, "message": "enough"})).await.ok();
    portal.sandbox.write("go", "");
    let ended = job.wait_for("canceled").await;
    assert_eq!([&ended["subtasks"], &ended["reason"]], [&counts(0, 0, 1, 0, 1), &json!("Canceled by admin (enough).")]);

    portal.cli(&["settings", "set", "cancel_grace_seconds=3600"]).await.ok();
    let tasks = json!([{}, {"kind": "node_release", "command": "echo released >> seen"}]);
    let job = submit(&portal, "trap '' TERM; echo began; sleep 600", json!({"tasks": tasks})).await;
    job.wait_for_output("began").await;
    job.command("cancel", json!({"force": true})).await.ok();
    job.wait_for("canceled").await;
    assert!(!lines_of(&portal, "seen").contains(&"released".into()));
}
