//! Interactive apps: a launch's life here, then the proxy, and the shipped apps in Chromium.

mod ondemand;
mod proxy;
mod shipped;

use serde_json::{Value, json};

use crate::harness::*;

/// A portal with one node, and the command that serves the test's app on `$PORT`.
async fn start(setup: Setup) -> (Portal, String) {
    setup.sandbox.offer_programs(&lab("NODEHOUSE_TEST_APPS"));
    let command = format!("{} $PORT", setup.sandbox.web_app());
    (setup.start().await, command)
}

fn reason(launch: &Value) -> &str {
    launch["reason"].as_str().unwrap()
}

#[tokio::test]
async fn a_launch_waits_with_a_reason_starts_answers_and_is_stopped_without_a_trace() {
    let (portal, server) = start(Portal::up().cores(1)).await;
    let (user, gate) = (portal.user("user1").await, portal.sandbox.path("gate"));
    let blocker = user.run("sleep 600").await;
    blocker.wait_for("running").await;
    let command = format!("until [ -e {} ]; do sleep 0.05; done; {server}", gate.display());
    let launch = user.launch("web-server", json!({"command": command, "time_limit": "2h"})).await;
    let queued = user.wait_until(&launch.path(""), |it| it["reason"] != "").await;
    assert_eq!((&queued["state"], &queued["reason"]), (&json!("queued"), &launch.job.get().await["reason"]));

    blocker.cancel().await.ok();
    launch.wait_for("starting").await;
    let app = launch.connect(&portal).await;
    assert_contains(&app.get("/").await.expect(503), "not ready yet");
    portal.sandbox.write("gate", "");
    assert!(launch.wait_for("ready").await["ends_at"].is_string());
    let seen = app.get("/seen").await.ok();
    let variable = |name: &str| seen["env"][format!("NODEHOUSE_APP_{name}")].as_str().unwrap().to_owned();
    assert_contains(&user.delete(&launch.path("")).await.expect(409), "Stop it first");
    assert_contains(&portal.admin.get(&launch.job.path("/output")).await.expect(403), "only its owner");
    assert_contains(
        &portal.admin.get(&format!("/clusters/default/jobs/{}", launch.job.id)).await.expect(200),
        "It serves",
    );

    launch.stop().await;
    assert_eq!(reason(&launch.wait_for("ended").await), "You stopped it.");
    portal.admin.get(&launch.job.path("/output")).await.expect(200);
    for repeat in ["/clone", "/requeue"] {
        assert_contains(&user.post(&launch.job.path(repeat), json!({})).await.expect(422), "Launch the app again");
    }
    assert_contains(&app.get("/").await.expect(409), "You stopped it.");
    assert!(["TMP", "DIR"].iter().all(|name| !std::fs::exists(variable(name)).unwrap()));
    let audit = portal.admin.get("/api/v1/audit").await.text;
    assert!(audit.contains("app.launch") && audit.contains("app.stop"), "{audit}");
    for record in
        [audit, portal.head.log(), launch.job.output().await, user.get(&launch.job.path("/spec")).await.expect(200)]
    {
        assert!(!record.contains(&variable("SECRET")), "{record}");
    }
    user.delete(&launch.path("")).await.ok();
    assert!(user.list("/api/v1/launches").await.is_empty());
}

#[tokio::test]
async fn an_app_that_fails_or_ends_says_why() {
    let (portal, server) = start(Portal::up().cores(6)).await;
    let user = portal.user("user1").await;
    let [missing, early, deaf, quitting, crashing] = [
        user.serve("no-such-server").await,
        user.serve("echo usage: serve PORT").await,
        user.serve("echo waiting for a licence; sleep 600").await,
        user.serve(&server).await,
        user.serve(&server).await,
    ];
    let failed = missing.wait_for("failed").await;
    assert_contains(reason(&failed), "It ended before it answered.");
    assert_contains(failed["last_lines"].as_str().unwrap(), "no-such-server: command not found");
    assert_eq!(early.wait_for("failed").await["last_lines"], "usage: serve PORT");

    deaf.job.wait_for_output("licence").await;
    eventually("the start is given up", async || {
        portal.sql(&format!("UPDATE jobs SET started_at = started_at - 900000 WHERE id = {}", deaf.job.id)).await;
        let launch = user.get(&deaf.path("")).await.ok();
        if launch["state"] == "failed" { Ok(()) } else { Err(launch.to_string()) }
    })
    .await;
    let failed = deaf.wait_for("failed").await;
    assert_contains(reason(&failed), "did not answer within 15 min. Nothing of yours listens on port");
    assert_eq!(failed["last_lines"], "waiting for a licence");
    deaf.job.wait_for("canceled").await;

    for (launch, code, state, why) in [(quitting, 0, "ended", "The app has quit."), (crashing, 3, "failed", "3")] {
        launch.wait_for("ready").await;
        launch.connect(&portal).await.get(&format!("/quit?code={code}")).await.expect(200);
        assert_contains(reason(&launch.wait_for(state).await), why);
    }

    let limited = user.serve(&server).await;
    limited.wait_for("ready").await;
    portal.admin.job(limited.job.id).command("time-limit", json!({"time_limit_seconds": 1})).await.ok();
    assert_contains(reason(&limited.wait_for("ended").await), "It reached its time limit");
}

#[tokio::test]
async fn an_app_and_its_pass_outlive_restarts_of_the_head_and_the_agent() {
    let (mut portal, server) = start(Portal::serve().postgres().await).await;
    let mut agent = portal.add_node("cn01", 2).await;
    let user = portal.user("user1").await;
    let launch = user.serve(&server).await;
    launch.wait_for("ready").await;
    let app = launch.connect(&portal).await;
    let before = app.get("/seen").await.ok()["env"].clone();
    let queued = user.launch("web-server", json!({"command": server, "cores": 2})).await;

    portal.restart().await;
    app.wait_until("/seen", |seen| seen["env"] == before).await;
    agent.process.kill();
    assert_contains(&app.get("/seen").await.expect(503), "detail");
    agent.process.restart();
    app.wait_until("/seen", |seen| seen["env"] == before).await;
    launch.stop().await;
    queued.wait_for("ready").await;
}

#[tokio::test]
async fn a_site_can_stop_idle_apps_and_one_that_computes_or_is_used_stays() {
    let (portal, server) = start(Portal::up().cores(3)).await;
    let user = portal.user("user1").await;
    let (idle, used) = (user.serve(&server).await, user.serve(&server).await);
    let computing = user.serve(&format!("{server} & while :; do :; done")).await;
    for launch in [&idle, &used, &computing] {
        assert_eq!(launch.wait_for("ready").await["idle_stop_at"], Value::Null);
    }
    let app = used.connect(&portal).await;
    let limit = async |seconds| {
        portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"app_idle_seconds": seconds})).await.ok()
    };

    // Nothing is stopped under this limit, so the test need not be quick.
    limit(3600).await;
    let stop_of = async |launch: &Launch| user.get(&launch.path("")).await.ok()["idle_stop_at"].clone();
    let (idle_stop, used_stop) = (stop_of(&idle).await, stop_of(&used).await);
    app.get("/seen").await.ok();
    assert!(stop_of(&idle).await == idle_stop && stop_of(&used).await != used_stop);
    used.stop().await;

    limit(6).await;
    assert_eq!(reason(&idle.wait_for("ended").await), "It was stopped after 6 s without use.");
    let first = stop_of(&computing).await;
    user.wait_until(&computing.path(""), |it| it["idle_stop_at"] != first).await;
    computing.wait_for("ready").await;
}

#[tokio::test]
async fn the_command_line_launches_lists_reads_and_stops() {
    let (portal, server) = start(Portal::up().cores(2)).await;
    let url = portal.cli(&["app", "launch", "web-server", &format!("command={server}"), "cores=2"]).await.ok();
    let (host, _) = split(url.trim());
    let id = host.split('.').next().unwrap();
    assert_eq!(portal.admin.with("host", &host).get("/seen").await.ok()["url"], "/seen");
    assert_contains(&portal.cli(&["app", "launches"]).await.ok(), url.trim());
    portal.cli(&["app", "stop", id]).await.ok();
    assert_contains(&portal.cli(&["app", "log", id, "--follow"]).await.ok(), "listening");
    let refusal = portal.cli(&["app", "launch", "web-server", "command=no-such-server"]).await.refused();
    assert_contains(&refusal, "no-such-server: command not found");
}
