use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::*;

const FILTER: &str = r#"#!/bin/sh
asked=$(cat)
case $asked in
  *hidden-word*) exit 3 ;;
  *'"name":"refuse"'*) echo "Not on a Sunday." >&2; exit 10 ;;
  *'"name":"change"'*'"user":"user1"'*) echo '{"name": "changed", "script": "echo $SECRET"}'; echo "It is better so." >&2 ;;
  *'"name":"spoil"'*) echo '{"script": "true", "cores": 0}' ;;
  *'"name":"babble"'*) echo hello ;;
  *'"name":"hang"'*) sleep 600 & echo $! > "$0.pid"; wait ;;
esac
"#;

#[tokio::test]
async fn the_sites_filter_accepts_changes_or_refuses_and_a_broken_one_lets_nothing_in() {
    let setup = Portal::up().config("[submission_filter]\nprogram = 'filter'\ntime_limit = '5s'");
    std::fs::set_permissions(setup.sandbox.write("filter", FILTER), PermissionsExt::from_mode(0o755)).unwrap();
    let portal = setup.start().await;
    let user = portal.user("user1").await;
    let named = |name| json!({"name": name, "script": "true", "base_env": {"SECRET": "hidden-word", "PATH": "/bin"}});
    let submit = async |name| user.post(&cluster("/jobs"), named(name)).await;

    assert_eq!(submit("plain").await.ok()["warnings"], json!([]));
    assert_contains(&user.get("/jobs/new").await.expect(200), "submission filter may change or refuse it");
    assert_contains(&portal.admin.get("/policy").await.expect(200), "A submission filter also sees each job");
    assert_eq!(refusal(submit("refuse").await).1, "The site's submission filter refused the job. Not on a Sunday.");
    let changed = submit("change").await.ok();
    assert_eq!(changed["name"], "changed");
    assert_eq!(changed["warnings"], json!(["The site's submission filter changed the job. It is better so."]));
    user.job(changed["id"].as_i64().unwrap()).wait_for_output("hidden-word").await;
    assert_eq!(refusal(submit("spoil").await).0, "cores");

    for (name, cause) in [("babble", "what it printed is not a job"), ("hang", "did not answer within 5s")] {
        assert_contains(&submit(name).await.expect(503), "submission filter failed");
        portal.head.wait_for_log(cause).await;
    }
    let pid = std::fs::read_to_string(portal.sandbox.path("filter.pid")).unwrap();
    let command = || std::fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default();
    until("the filter's child is gone", async || command().is_empty()).await;
    assert_eq!(user.list(&cluster("/jobs")).await.len(), 2);
}
