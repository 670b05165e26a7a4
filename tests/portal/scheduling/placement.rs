use super::*;
use crate::readings::join_with;

async fn without_nodes() -> Portal {
    let portal = Portal::serve().start().await;
    portal.cli(&["user", "set", "admin", "--account", &me()]).await.ok();
    portal
}

#[tokio::test]
async fn a_run_that_spans_nodes_holds_all_of_them_and_runs_again_when_one_is_taken_away() {
    let portal = without_nodes().await;
    let _agents = [portal.add_node("cn1", 2).await, portal.add_node("cn2", 2).await, portal.add_node("cn3", 2).await];
    let command = format!("echo $CCP_NODES >> ran; {}", gate(&portal, "go"));
    let job = submit(&portal, &command, json!({"unit": "node", "tasks": [{"min_units": 2}]})).await;
    assert_eq!(wait_for_lines(&portal, "ran", 1).await, ["2 cn3 2 cn2 2"]);
    assert_eq!(job.get().await["cores_in_use"], 4);
    portal.admin.delete(&cluster("/nodes/cn2")).await.ok();
    assert_eq!(wait_for_lines(&portal, "ran", 2).await[1], "2 cn3 2 cn1 2");
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(attempt_states(&portal, &job, 1).await, ["lost", "finished"]);
}

#[tokio::test]
async fn each_run_has_a_gpu_of_its_own_and_of_the_model_that_it_names() {
    let portal = without_nodes().await;
    let gpus = ["L40S", "A100", "A100"].map(|model| format!("[[gpu]]\nmodel = '{model}'\n")).concat();
    let _agent = join_with(&portal, "gpu1", &gpus).await;
    portal.bring_online("gpu1").await;
    let command = format!("echo $CUDA_VISIBLE_DEVICES >> seen; {}", gate(&portal, "go"));
    let fields = json!({"unit": "gpu", "gpu_type": "a100", "tasks": [{"sweep": {"start": 1, "end": 3}}]});
    let job = submit(&portal, &command, fields).await;
    let mut seen = wait_for_lines(&portal, "seen", 2).await;
    seen.sort();
    assert_eq!(seen, ["1", "2"]);
    let node = portal.admin.get(&cluster("/nodes/gpu1")).await.ok();
    assert_eq!(node["gpus"][0], json!({"type": "A100", "count": 2, "in_use": 2}));
    portal.sandbox.write("go", "");
    assert!(job.wait_for("finished").await["usage"]["gpu_ms"].as_u64() > Some(0));
    let refusal = portal.admin.post(&cluster("/jobs"), json!({"script": "true", "gpus": 1, "gpu_type": "h100"})).await;
    assert_contains(&refusal.expect(422), "a GPU of the type h100");
}

#[tokio::test]
async fn a_job_grows_with_its_tasks_shrinks_to_its_minimum_and_takes_more_until_it_is_finished() {
    let mut portal = Portal::up().cores(4).start().await;
    let fields = json!({"min_units": 2, "max_units": 3, "run_until_canceled": true, "tasks": [{"sweep": {"start": 1, "end": 5}}]});
    let job = submit(&portal, &gate(&portal, "go"), fields).await;
    assert_eq!(job.wait_until(|job| job["subtasks"] == counts(2, 3, 0, 0, 0)).await["cores_in_use"], 3);
    portal.sandbox.write("go", "");
    assert_eq!(wait_for_reason(&job, "no task left").await["cores_in_use"], 2);
    let large = submit(&portal, "true", json!({"cores": 3})).await;
    portal.restart().await;
    job.command("tasks", json!({"tasks": [{"command": "true"}]})).await.ok();
    job.wait_until(|job| job["subtasks"] == counts(0, 0, 6, 0, 0)).await;
    assert_eq!(large.get().await["state"], "queued");
    job.command("finish", json!({})).await.ok();
    job.wait_for("finished").await;
    large.wait_for("finished").await;
}

#[tokio::test]
async fn nodes_are_prepared_before_the_work_and_released_after_it_even_by_a_job_that_is_canceled() {
    let portal = without_nodes().await;
    let _agents = [portal.add_node("cn1", 1).await, portal.add_node("cn2", 1).await];
    let tasks = json!([
        {"kind": "node_prep", "command": "echo prep $NODEHOUSE_NODE >> ran; [ $NODEHOUSE_NODE = cn2 ]"},
        {"kind": "node_release", "command": "echo release $NODEHOUSE_NODE >> ran"},
        {"command": "echo work $NODEHOUSE_NODE >> ran; sleep 600", "rerunnable": false},
    ]);
    let job = submit(&portal, "", json!({"tasks": tasks})).await;
    wait_for_lines(&portal, "ran", 3).await;
    job.cancel().await.ok();
    assert_eq!(job.wait_for("canceled").await["subtasks"], counts(0, 0, 0, 0, 1));
    assert_eq!(lines_of(&portal, "ran"), ["prep cn1", "prep cn2", "work cn2", "release cn2"]);
    assert_eq!(attempt_states(&portal, &job, 2).await, ["finished"]);

    let hopeless = submit(&portal, "false", json!({"tasks": [{"kind": "node_prep"}, {}]})).await;
    let reason = &hopeless.wait_for("failed").await["reason"];
    assert_eq!(reason, "The preparation of cn1 failed: Exited with 1. No node is left.");
}

#[tokio::test]
async fn a_service_runs_on_each_unit_and_is_started_again_until_its_job_is_canceled() {
    let portal = Portal::up().cores(3).start().await;
    let command = "echo $NODEHOUSE_SUBTASK >> ran; [ $NODEHOUSE_SUBTASK = 1 ] || sleep 600";
    let job = submit(&portal, command, json!({"max_units": 2, "tasks": [{"kind": "service"}]})).await;
    job.wait_until(|job| job["subtasks"] == counts(0, 2, 1, 0, 0)).await;
    job.cancel().await.ok();
    assert_eq!(job.wait_for("canceled").await["subtasks"], counts(0, 0, 1, 0, 2));
}

#[tokio::test]
async fn a_service_gives_way_to_a_job_of_higher_priority_and_comes_back() {
    let portal = Portal::up().cores(1).start().await;
    let service = submit(&portal, "echo up >> ran; sleep 600", json!({"tasks": [{"kind": "service"}]})).await;
    wait_for_lines(&portal, "ran", 1).await;
    submit(&portal, "echo urgent >> ran", json!({"priority": "highest"})).await.wait_for("finished").await;
    assert_eq!(wait_for_lines(&portal, "ran", 3).await, ["up", "urgent", "up"]);
    service.cancel().await.ok();
}

#[tokio::test]
async fn a_job_for_a_single_node_moves_only_when_that_is_drained() {
    let portal = without_nodes().await;
    let _agents = [portal.add_node("cn1", 1).await, portal.add_node("cn2", 1).await];
    let command = format!("echo $NODEHOUSE_NODE >> ran; {}", gate(&portal, "go"));
    let job =
        submit(&portal, &command, json!({"single_node": true, "tasks": [{"sweep": {"start": 1, "end": 2}}]})).await;
    wait_for_lines(&portal, "ran", 1).await;
    portal.admin.post(&cluster("/nodes/cn1/offline"), json!({})).await.ok();
    assert_eq!(job.get().await["cores_in_use"], 1);
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(lines_of(&portal, "ran"), ["cn1", "cn2"]);
}
