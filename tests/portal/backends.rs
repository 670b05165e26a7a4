//! What every backend does alike, asked of each. Both have the nodes cn1 and cn2.

use serde_json::{Value, json};

use crate::harness::*;
use crate::slurm::lab::Slurm;

#[tokio::test]
async fn the_built_in_scheduler_passes() {
    let portal = Portal::serve().start().await;
    let _agents = (portal.add_node("cn1", 4).await, portal.add_node("cn2", 4).await);
    suite(portal, json!({"qos": "normal"})).await;
}

#[tokio::test]
async fn slurm_passes_without_accounting() {
    let slurm = Slurm::start("").await;
    let (portal, _agent) = slurm.portal().await;
    suite(portal, json!({"priority": "lowest"})).await;
}

#[tokio::test]
async fn slurm_passes_with_accounting_and_on_postgres() {
    let slurm = Slurm::with_accounting("").await;
    let setup = Portal::serve().postgres().await.config(&slurm.entry("200ms"));
    let (portal, _agent) = crate::slurm::lab::connect(setup).await;
    suite(portal, json!({"node_groups": ["big"]})).await;
}

/// `lacking` is a field that this backend cannot honour.
async fn suite(mut portal: Portal, lacking: Value) {
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let folder = portal.sandbox.shared_folder("work").display().to_string();
    tokio::join!(a_failed_run_is_requeued_alone(&user, &folder), async {
        a_script_runs_as_its_owner_under_its_header(&user, &folder).await;
        a_failure_leads_with_its_cause_and_cancels_what_waits_for_it(&user, &folder).await;
        a_task_waits_for_a_whole_sweep(&user, &folder).await;
        a_running_job_is_followed_entered_and_canceled(&user, &folder).await;
        a_repeated_submission_makes_one_job(&user, &folder).await;
        what_it_cannot_do_is_refused_by_name(&user, &folder, lacking).await;
    });
    work_waits_for_a_node_to_come_online(&portal, &user, &folder).await;
    a_job_outlives_the_head(&mut portal, &user, &folder).await;
}

async fn a_script_runs_as_its_owner_under_its_header(user: &Client, folder: &str) {
    let script = "\u{feff}#!/bin/sh\r\n#SBATCH -J 결과 -t 5 -c 2\r\necho $(id -un) $PWD $GIVEN $SLURM_CPUS_PER_TASK\r\n#SBATCH -N 9\r\n";
    let spec = json!({"script": script, "work_dir": folder, "env": {"GIVEN": "a=b"}});
    let accepted = user.post(&cluster("/jobs"), spec).await.ok();
    assert_contains(accepted["warnings"][0].as_str().unwrap(), "Line 4");
    let job = user.job(accepted["id"].as_i64().unwrap());
    assert!(user.list(&cluster("/jobs?owner=user1")).await.iter().any(|it| it["id"] == job.id));
    let ended = job.wait_for("finished").await;
    assert_eq!(json!([ended["name"], ended["time_limit_seconds"], ended["cores"]]), json!(["결과", 300, 2]));
    assert_eq!(job.output().await, format!("user1 {folder} a=b 2\n"));
    assert_eq!(user.list(&job.path("/tasks/1/attempts")).await[0]["exit_code"], 0);
}

async fn a_failure_leads_with_its_cause_and_cancels_what_waits_for_it(user: &Client, folder: &str) {
    let tasks = json!([{"name": "first", "command": "echo no input >&2; exit 3"}, {"command": "true", "depends_on": ["first"]}]);
    let job = user.submit(json!({"work_dir": folder, "tasks": tasks})).await;
    let ended = job.wait_for("failed").await;
    assert_contains(ended["reason"].as_str().unwrap(), "Exited with 3.");
    assert_eq!(json!([ended["subtasks"]["failed"], ended["subtasks"]["canceled"]]), json!([1, 1]));
    job.wait_until(|job| job["last_error"] == "no input").await;
    assert_eq!(user.list(&job.path("/tasks/1/attempts")).await[0]["exit_code"], 3);
}

async fn a_task_waits_for_a_whole_sweep(user: &Client, folder: &str) {
    let sweep = json!({"start": 10, "end": 30, "step": 10});
    let tasks = json!([
        {"command": "cat part-*", "depends_on": ["parts"]},
        {"name": "parts", "command": "echo $NODEHOUSE_VALUE", "sweep": sweep, "stdout": "part-{value}"},
    ]);
    let job = user.submit(json!({"work_dir": folder, "tasks": tasks})).await;
    assert_eq!(job.wait_for("finished").await["subtasks"]["finished"], 4);
    assert_eq!(job.output().await, "10\n20\n30\n");
    assert_eq!(user.get(&job.path("/output?task=2&subtask=2")).await.expect(200), "20\n");
}

async fn a_failed_run_is_requeued_alone(user: &Client, folder: &str) {
    let command = "echo $NODEHOUSE_VALUE >>ran; [ $NODEHOUSE_VALUE != 2 ] || [ -e mended ]";
    let job = user
        .submit(json!({"work_dir": folder, "tasks": [{"command": command, "sweep": {"start": 1, "end": 3}}]}))
        .await;
    job.wait_for("failed").await;
    let map = user.list(&job.path("/tasks/1/map")).await;
    assert_eq!(map.iter().map(|tile| &tile["subtasks"]["failed"]).collect::<Vec<_>>(), [0, 1, 0]);
    std::fs::write(format!("{folder}/mended"), "").unwrap();
    job.command("requeue", json!({})).await.ok();
    assert_eq!(job.wait_for("finished").await["last_error"], "");
    let mut ran: Vec<_> = std::fs::read_to_string(format!("{folder}/ran")).unwrap().lines().map(String::from).collect();
    ran.sort();
    assert_eq!(ran, ["1", "2", "2", "3"]);
    let attempts = user.list(&job.path("/tasks/1/attempts")).await;
    let of_value: Vec<_> =
        attempts.iter().filter(|it| it["value"] == 2).map(|it| json!([it["state"], it["superseded"]])).collect();
    assert_eq!(json!(of_value), json!([["failed", true], ["finished", false]]));
}

async fn a_running_job_is_followed_entered_and_canceled(user: &Client, folder: &str) {
    let job = user.submit(json!({"work_dir": folder, "script": "echo begun; sleep 600"})).await;
    let node = job.wait_for("running").await["nodes"].as_str().unwrap().to_owned();
    job.wait_for_output("begun").await;
    assert!(user.list(&cluster(&format!("/jobs?node={node}"))).await.iter().any(|it| it["id"] == job.id));
    user.wait_until(&cluster("/overview"), |load| load["cores"] == 8 && load["cores_in_use"] != 0).await;

    let mut shell = user.shell(json!({"job": job.id})).await;
    assert_eq!(user.get(&shell.path()).await.ok()["node"], node);
    let place = shell.ask("id -un; pwd; echo ${SLURM_JOB_ID:-$NODEHOUSE_JOB_ID}").await;
    assert_eq!(place, format!("user1 {folder} {}", job.id));
    job.cancel().await.ok();
    assert_eq!(job.wait_for("canceled").await["reason"], "Canceled by user1.");
    shell.closing().await;
    job.cancel().await.ok();
}

async fn a_repeated_submission_makes_one_job(user: &Client, folder: &str) {
    let (keyed, spec) =
        (user.with("idempotency-key", "once"), json!({"name": "once", "work_dir": folder, "script": "true"}));
    let (first, second) = tokio::join!(keyed.submit(spec.clone()), keyed.submit(spec.clone()));
    assert_eq!([first.id, second.id], [keyed.submit(spec).await.id; 2]);
    keyed.post(&cluster("/jobs"), json!({"script": "false"})).await.expect(409);
    first.wait_for("finished").await;
    assert_eq!(user.list(&cluster("/jobs?q=once")).await.len(), 1);
}

async fn what_it_cannot_do_is_refused_by_name(user: &Client, folder: &str, lacking: Value) {
    let too_large = json!({"memory_mb": 1 << 29});
    for mut spec in [lacking, too_large] {
        let field = spec.as_object().unwrap().keys().next().unwrap().clone();
        (spec["script"], spec["work_dir"], spec["name"]) = (json!("true"), json!(folder), json!("refused"));
        let refusal = user.post(&cluster("/jobs"), spec).await.expect(422);
        assert_eq!(serde_json::from_str::<Value>(&refusal).unwrap()["field"], field, "{refusal}");
    }
    user.submit(json!({"work_dir": folder, "script": "true"})).await.wait_for("finished").await;
    assert_eq!(user.list(&cluster("/jobs?q=refused")).await, [] as [Value; 0]);
}

async fn work_waits_for_a_node_to_come_online(portal: &Portal, user: &Client, folder: &str) {
    for name in ["cn1", "cn2"] {
        let node =
            portal.admin.post(&cluster(&format!("/nodes/{name}/offline")), json!({"reason": "new \"disk\""})).await;
        assert_eq!(node.ok()["reason"], "new \"disk\"");
        portal.wait_for_node(name, "state", "offline").await;
    }
    let job = user.submit(json!({"work_dir": folder, "script": "true"})).await;
    let names_the_cause =
        |reason: &str| reason.contains("offline") || reason.contains("online") || reason.contains("drained");
    assert_eq!(job.wait_until(|job| names_the_cause(job["reason"].as_str().unwrap())).await["state"], "queued");
    let node = portal.admin.post(&cluster("/nodes/cn2/online"), json!({})).await.ok();
    assert_eq!([&node["state"], &node["reason"]], ["online", ""]);
    assert_eq!(job.wait_for("finished").await["nodes"], "cn2");
}

async fn a_job_outlives_the_head(portal: &mut Portal, user: &Client, folder: &str) {
    let job =
        user.submit(json!({"work_dir": folder, "script": "until [ -e gate ]; do sleep 0.1; done; echo through"})).await;
    job.wait_for("running").await;
    let listed = user.list(&cluster("/jobs")).await.len();
    portal.head.kill();
    std::fs::write(format!("{folder}/gate"), "").unwrap();
    portal.restart().await;
    job.wait_for("finished").await;
    job.wait_for_output("through").await;
    assert_eq!(user.list(&cluster("/jobs")).await.len(), listed);
}
