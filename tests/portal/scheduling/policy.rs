use super::*;

fn seconds_between(from: &Value, to: &Value) -> i64 {
    let time = |it: &Value| it.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    time(to) - time(from)
}

#[tokio::test]
async fn a_short_job_fills_the_gap_before_a_large_one_which_is_told_when_it_starts() {
    let portal = Portal::up().cores(2).start().await;
    let job = async |cores, seconds| {
        submit(&portal, &gate(&portal, "go"), json!({"cores": cores, "time_limit_seconds": seconds})).await
    };
    let (running, large, long) = (job(1, 3600).await, job(2, 600).await, job(1, 7200).await);
    wait_for_reason(&long, "With a shorter time limit").await;
    let began = running.get().await["started_at"].clone();
    for (job, position, after) in [(&large, 1, 3600), (&long, 2, 4200)] {
        let waiting = job.wait_until(|job| job["position"] == position && job["expected_start_at"].is_string()).await;
        assert!((after..=after + 1).contains(&seconds_between(&began, &waiting["expected_start_at"])), "{waiting:#}");
    }
    job(1, 1800).await.wait_for("running").await;
    portal.sandbox.write("go", "");
    assert_eq!(long.wait_for("finished").await["expected_start_at"], Value::Null);
}

#[tokio::test]
async fn licences_limits_and_reservations_hold_jobs_back_also_after_a_restart() {
    let mut portal = Portal::up().cores(4).start().await;
    set(&portal, "/policy", json!({"licenses": {"ansys": 2}, "user_limits": {"running_jobs": 2, "active_jobs": 5}}))
        .await;
    set(
        &portal,
        "/reservations/repair",
        json!({"maintenance": true, "starts_at": from_now(3600), "ends_at": from_now(7200)}),
    )
    .await;
    let (command, short) = (gate(&portal, "go"), json!({"time_limit_seconds": 600}));
    let licensed = json!({"time_limit_seconds": 600, "licenses": {"Ansys": 2}});
    let mut jobs = Vec::new();
    for fields in [licensed.clone(), licensed, json!({})] {
        jobs.push(submit(&portal, &command, fields).await);
    }
    wait_for_reason(&jobs[1], "licences of ansys").await;
    wait_for_reason(&jobs[2], "could run into the reservation repair").await;
    submit(&portal, &command, short.clone()).await.wait_for("running").await;
    let last = submit(&portal, &command, short).await;
    assert_contains(
        &portal.admin.post(&cluster("/jobs"), json!({"script": "true"})).await.expect(409),
        "may have 5 jobs",
    );
    portal.restart().await;
    wait_for_reason(&last, "may have 2 running jobs").await;
    portal.sandbox.write("go", "");
    last.wait_for("finished").await;
    portal.admin.delete(&cluster("/reservations/repair")).await.expect(204);
    jobs[2].wait_for("finished").await;
}

#[tokio::test]
async fn a_job_that_is_pre_empted_is_queued_again_unless_it_cannot_bear_that() {
    let portal = Portal::up().cores(2).start().await;
    set(&portal, "/policy", json!({"preemption": "requeue"})).await;
    let command = format!("echo $NODEHOUSE_JOB_ID >> ran; {}", gate(&portal, "go"));
    let victim = submit(&portal, &command, json!({})).await;
    submit(&portal, &command, json!({"priority": "lowest", "tasks": [{"rerunnable": false}]})).await;
    wait_for_lines(&portal, "ran", 2).await;
    submit(&portal, &gate(&portal, "done"), json!({"priority": "highest"})).await.wait_for("running").await;
    assert_eq!(victim.get().await["state"], "queued");
    portal.sandbox.write("done", "");
    assert_eq!(wait_for_lines(&portal, "ran", 3).await[2], "1");
    portal.sandbox.write("go", "");
    victim.wait_for("finished").await;
    let attempts = portal.admin.list(&victim.path("/tasks/1/attempts")).await;
    assert_contains(attempts[0]["reason"].as_str().unwrap(), "by job 3 of higher priority. It is queued again.");
}

#[tokio::test]
async fn a_job_that_is_suspended_stands_still_and_carries_on_afterwards() {
    let mut portal = Portal::up().cores(1).start().await;
    set(&portal, "/policy", json!({"preemption": "suspend"})).await;
    let victim = submit(&portal, &format!("echo $$ >> pid; {}", gate(&portal, "go")), json!({})).await;
    let pid = wait_for_lines(&portal, "pid", 1).await[0].parse().unwrap();
    let urgent = submit(&portal, &gate(&portal, "done"), json!({"priority": "highest"})).await;
    urgent.wait_for("running").await;
    until("it is stopped", async || status(pid, "State").starts_with('T')).await;
    portal.restart().await;
    portal.sandbox.write("go", "");
    assert_eq!(wait_for_reason(&victim, "Suspended").await["suspended"], true);
    portal.sandbox.write("done", "");
    victim.wait_for("finished").await;
    assert_eq!(attempt_states(&portal, &victim, 1).await, ["finished"]);
}

#[tokio::test]
async fn fair_share_remembers_past_use_through_a_restart() {
    let mut portal = Portal::up().cores(1).start().await;
    set(&portal, "/policy", json!({"fair_share": true})).await;
    let (heavy, light) = (portal.user("user1").await, portal.user("user2").await);
    heavy.run("sleep 0.2").await.wait_for("finished").await;
    submit(&portal, &gate(&portal, "go"), json!({})).await.wait_for("running").await;
    let (earlier, later) = (heavy.run("true").await, light.run("true").await);
    portal.restart().await;
    portal.sandbox.write("go", "");
    let start = async |job: &Job| {
        job.wait_for("finished").await["started_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
    };
    assert!(start(&later).await < start(&earlier).await);
}
