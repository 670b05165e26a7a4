use super::*;

#[tokio::test]
async fn a_run_is_tried_again_until_it_exits_with_a_valid_code_or_has_no_retry_left() {
    let portal = Portal::up().start().await;
    let job = submit(&portal, "exit $((CCP_RETRY_COUNT + 1))", json!({"retries": 5, "valid_exit_codes": "3..4"})).await;
    assert_eq!(job.wait_for("finished").await["subtasks"], counts(0, 0, 1, 0, 0));
    assert_eq!(attempt_states(&portal, &job, 1).await, ["failed", "failed", "finished"]);
    let job = submit(&portal, "true", json!({"tasks": [{"retries": 1, "valid_exit_codes": "1"}]})).await;
    assert_eq!(job.wait_for("failed").await["reason"], "Exited with 0, which is not among its valid exit codes.");
    assert_eq!(attempt_states(&portal, &job, 1).await, ["failed", "failed"]);
}

#[tokio::test]
async fn a_job_can_ask_to_be_stopped_by_a_failure_or_to_go_on_after_one() {
    let portal = Portal::up().cores(2).start().await;
    let job =
        submit(&portal, "false", json!({"fail_on_task_failure": true, "tasks": [{}, {"command": "sleep 600"}]})).await;
    let failed = job.wait_for("failed").await;
    assert_eq!(failed["reason"], "Task 1: Exited with 1. The rest was stopped, as the job asked.");
    assert_eq!(failed["subtasks"], counts(0, 0, 0, 1, 1));

    let tasks = json!([{"command": "echo last >> ran", "depends_on_groups": ["first"]}, {"group": "first"}, {"group": "first"}]);
    let job = submit(&portal, "echo first >> ran; false", json!({"run_dependents_anyway": true, "tasks": tasks})).await;
    assert_eq!(job.wait_for("failed").await["subtasks"], counts(0, 0, 1, 2, 0));
    assert_eq!(lines_of(&portal, "ran"), ["first", "first", "last"]);
}

#[tokio::test]
async fn a_job_waits_for_others_through_a_restart_and_a_requeue() {
    let mut portal = Portal::up().cores(2).start().await;
    let parent = submit(&portal, &format!("{}; [ -e mended ]", gate(&portal, "go")), json!({})).await;
    let after =
        async |until| submit(&portal, "true", json!({"depends_on": [{"job": parent.id, "until": until}]})).await;
    let [started, failed, finished] = [after("started").await, after("failed").await, after("finished").await];
    started.wait_for("finished").await;
    assert_eq!(finished.get().await["reason"], "It waits for job 1 to finish.");
    portal.restart().await;
    portal.sandbox.write("go", "");
    failed.wait_for("finished").await;
    wait_for_reason(&finished, "but that is failed").await;
    portal.sandbox.write("mended", "");
    parent.command("requeue", json!({})).await.ok();
    finished.wait_for("finished").await;
    let refusal = portal.admin.post(&cluster("/jobs"), json!({"script": "true", "depends_on": [{"job": 99}]})).await;
    assert_contains(&refusal.expect(422), "has no job 99");
}

#[tokio::test]
async fn a_held_job_starts_at_its_time_or_when_whoever_may_releases_it() {
    let portal = Portal::up().start().await;
    let until = from_now(2);
    let started =
        submit(&portal, "true", json!({"hold_until": until})).await.wait_for("finished").await["started_at"].clone();
    assert!(
        started.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond()
            >= until.parse::<jiff::Timestamp>().unwrap().as_millisecond()
    );

    let job = portal.user("user1").await.submit(json!({"script": "true", "held": true})).await;
    assert_eq!(job.get().await["reason"], "Held by user1. Release it to let it start.");
    portal.admin.job(job.id).command("hold", json!({})).await.ok();
    assert_contains(&job.command("release", json!({})).await.expect(409), "only an operator");
    portal.admin.job(job.id).command("release", json!({})).await.ok();
    job.wait_for("finished").await;
}

#[tokio::test]
async fn single_runs_are_signalled_canceled_and_requeued_while_the_others_go_on() {
    let portal = Portal::up().cores(2).start().await;
    let command =
        format!("trap 'echo told $NODEHOUSE_VALUE >> ran' USR1; echo $NODEHOUSE_VALUE >> ran; {}", gate(&portal, "go"));
    let job = submit(&portal, &command, json!({"tasks": [{"sweep": {"start": 10, "end": 40, "step": 10}}]})).await;
    wait_for_lines(&portal, "ran", 2).await;
    job.wait_until(|job| job["subtasks"]["running"] == 2).await;
    job.command("signal", json!({"signal": "USR1", "value": 20})).await.ok();
    assert_eq!(wait_for_lines(&portal, "ran", 3).await[2], "told 20");
    for value in [30, 10] {
        job.command("cancel", json!({"value": value})).await.ok();
    }
    assert_eq!(wait_for_lines(&portal, "ran", 4).await[3], "40");
    job.command("requeue", json!({"value": 20})).await.ok();
    assert_eq!(wait_for_lines(&portal, "ran", 5).await[4], "20");
    assert_contains(&job.command("cancel", json!({"value": 15})).await.expect(422), "no run with the value 15");
    portal.sandbox.write("go", "");
    assert_eq!(job.wait_for("canceled").await["subtasks"], counts(0, 0, 2, 0, 2));
    job.command("requeue", json!({"value": 30})).await.ok();
    assert_eq!(job.wait_for("canceled").await["subtasks"], counts(0, 0, 3, 0, 1));
}

#[tokio::test]
async fn what_failed_is_run_again_with_its_dependents_while_the_rest_goes_on() {
    let portal = Portal::up().cores(2).start().await;
    let tasks = json!([
        {"command": format!("echo long >> ran; {}", gate(&portal, "go"))},
        {"name": "solve", "command": "[ -e mended ] || [ $NODEHOUSE_VALUE != 2 ]", "sweep": {"start": 1, "end": 3}},
        {"command": "true", "depends_on": ["solve"]},
    ]);
    let job = submit(&portal, "", json!({"tasks": tasks})).await;
    job.wait_until(|job| job["subtasks"] == counts(0, 1, 2, 1, 1)).await;
    portal.sandbox.write("mended", "");
    job.command("rerun-failed", json!({})).await.ok();
    job.wait_until(|job| job["subtasks"] == counts(0, 1, 4, 0, 0)).await;
    assert_contains(&job.command("rerun-failed", json!({})).await.expect(409), "No run of it has failed");
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(lines_of(&portal, "ran"), ["long"]);
}

#[tokio::test]
async fn an_operator_gives_a_running_job_more_time_and_its_owner_only_less() {
    let portal = Portal::up().start().await;
    let job = portal.user("user1").await.submit(json!({"script": "sleep 600", "time_limit_seconds": 600})).await;
    job.wait_for("running").await;
    let limit = |seconds: u64| json!({"time_limit_seconds": seconds});
    assert_contains(&job.command("time-limit", limit(900)).await.expect(409), "Only an operator");
    assert_eq!(portal.admin.job(job.id).command("time-limit", limit(900)).await.ok()["time_limit_seconds"], 900);
    job.command("time-limit", limit(1)).await.ok();
    assert_contains(job.wait_for("failed").await["reason"].as_str().unwrap(), "time limit of 1 s");
}
