use serde_json::json;

use super::*;

#[tokio::test]
async fn a_template_gives_defaults_and_limits_to_those_who_may_use_it() {
    let mut portal = Portal::up().cores(4).start().await;
    let (user, other) = (portal.user("user1").await, portal.user("user2").await);
    let fields = json!({"time_limit_seconds": {"max": 3600}, "cores": {"default": 2, "max": 2}});
    put(&portal, "/job-templates/Default", json!({"fields": fields})).await.ok();
    put(&portal, "/job-templates/long runs", json!({"members": {"people": ["user1"]}})).await.ok();
    let unfit = put(&portal, "/job-templates/x", json!({"fields": {"partition": {"default": "big"}}})).await;
    assert_eq!(refusal(unfit).0, "fields.partition.default");
    portal.restart().await;

    let job = other.run("echo $NODEHOUSE_CORES").await;
    assert_eq!(job.wait_for("finished").await["time_limit_seconds"], 3600);
    assert_eq!(job.output().await, "2\n");
    let long = "#SBATCH -t 2:00:00\ntrue";
    let (_, why) = refused(&other, json!({"script": long})).await;
    assert_eq!(why, "Line 1, --time: Time limit: the template Default allows at most 1 h.");
    assert_eq!(refused(&other, json!({"tasks": [{"command": "true", "cores": 3}]})).await.0, "tasks[0].cores");

    let spec = json!({"script": long, "template": "Long Runs"});
    assert_contains(&refused(&other, spec.clone()).await.1, "user2 may not use the job template long runs.");
    assert_eq!(user.submit(spec).await.wait_for("finished").await["time_limit_seconds"], 7200);
    assert_contains(
        &refused(&user, json!({"script": "true", "template": "x"})).await.1,
        "You may use: Default, long runs.",
    );
    let first = user.get(&cluster("/job-templates?limit=1")).await.ok();
    assert_eq!((&first["items"][0]["name"], &first["next"]), (&json!("Default"), &json!("default")));
    assert_eq!(user.list(&cluster("/job-templates?limit=1")).await.len(), 2);
}
