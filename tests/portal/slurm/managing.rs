//! Submitting to Slurm and managing what it runs.

use serde_json::{Value, json};

use super::lab::{Slurm, connect};
use crate::harness::*;

#[tokio::test]
async fn an_array_is_held_signaled_limited_and_canceled_down_to_one_element() {
    let slurm = Slurm::start("").await;
    let (portal, _agent) = slurm.portal().await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let token = user.new_token("tests").await;
    let cli = async |line: &str| run(portal.cli_command(&token, &line.split(' ').collect::<Vec<_>>()), "").await;
    let script = "#SBATCH --array=1-1000%2 -t 60 --comment 'for me'\ntrap 'echo caught' USR1; echo ready; while :; do sleep 0.2; done";
    let job = user.submit(json!({"script": script, "work_dir": slurm.work()})).await;
    let id = job.id;
    let counts = |job: &Value| ["queued", "running", "canceled"].map(|state| job["subtasks"][state].as_u64().unwrap());
    job.wait_until(|job| counts(job) == [998, 2, 0]).await;
    assert!(slurm.shell("user1", &format!("squeue -h -j {id}_1 -o %k")).await.starts_with("for me nodehouse:"));

    let second = job.path("/output?subtask=2");
    job.wait_for_output("ready").await;
    until("the second is ready", async || user.get(&second).await.text.contains("ready")).await;
    assert_eq!(
        cli(&format!("job signal sigusr1 {id}_2")).await.ok(),
        format!("You sent USR1 to value 2 of job {id}.\n")
    );
    until("it has caught the signal", async || user.get(&second).await.text.contains("caught")).await;
    assert_eq!(job.output().await, "ready\n");
    job.command("signal", json!({"signal": "USR1"})).await.ok();
    job.wait_for_output("caught").await;

    assert_eq!(job.command("hold", json!({})).await.ok()["held"], true);
    cli(&format!("job cancel {id}_1 {id}_500")).await.ok();
    let held = job.wait_until(|job| counts(job) == [997, 1, 2]).await;
    assert_eq!(held["reason"], "It is held. Release it to let it start.");
    assert_eq!(user.list(&job.path("/tasks/1/map")).await[499]["subtasks"]["canceled"], 1);
    assert_contains(&cli(&format!("job cancel {id}_500")).await.refused(), "already ended");
    cli(&format!("job release {id}_7")).await.ok();
    job.wait_until(|job| counts(job) == [996, 2, 2]).await;
    let running = user.list(&job.path("/tasks/1/attempts?state=running")).await;
    assert_eq!(running.iter().map(|run| &run["value"]).collect::<Vec<_>>(), [2, 7]);
    assert_eq!(job.command("release", json!({})).await.ok()["held"], false);

    cli(&format!("job set {id}_7 --time-limit 20m")).await.ok();
    assert_eq!(
        slurm.shell("user1", &format!("squeue -h -j {id}_7 -o %l; squeue -h -j {id}_2 -o %l")).await,
        "20:00\n1:00:00"
    );
    assert_contains(&cli(&format!("job set {id} --time-limit 2h")).await.refused(), "only its operators");
    let raised = portal.admin.job(id).command("time-limit", json!({"time_limit_seconds": 7200})).await.ok();
    assert_eq!(raised["time_limit_seconds"], 7200);

    job.command("signal", json!({"signal": "TERM", "value": 2})).await.ok();
    job.wait_until(|job| job["subtasks"]["failed"] == 1).await;
    job.command("signal", json!({})).await.expect(422);
    job.command("hold", json!({"task": 2})).await.expect(404);
    portal.add_user("user2", &["user"], Some("user2")).await.job(id).cancel().await.expect(403);
    job.cancel().await.ok();
    assert_eq!(counts(&job.wait_for("canceled").await), [0, 0, 999]);
    let audit = json!(portal.admin.list("/api/v1/audit").await).to_string();
    assert_contains(&audit, &format!("Job {id} of big: canceled value 500 of it"));
    assert_contains(&user.get(&job.path("/history")).await.text, "admin set the time limit of the job to 2 h.");

    assert_contains(&portal.cli(&["node", "drain", "cn1"]).await.refused(), "only with a reason");
    portal.cli(&["node", "drain", "cn1", "--reason", "bad memory"]).await.ok();
    assert_eq!(slurm.shell("user1", "sinfo -h -R -o '%N %E'").await, "cn1 bad memory");
    assert_eq!(portal.cli(&["node", "resume", "cn1"]).await.ok(), "cn1 is online.\n");
    assert_contains(&portal.cli(&["node", "remove", "cn1"]).await.refused(), "slurm.conf");
}

/// user1 has two accounts and a QOS, which user2 has not; one partition and one reservation are for neither.
async fn with_rules() -> Slurm {
    let rules = "AccountingStorageEnforce=associations,qos
        PartitionName=chem Nodes=cn1 AllowAccounts=chem
        PartitionName=second Nodes=cn1 AllowGroups=project2";
    let slurm = Slurm::with_accounting(rules).await;
    let setup = "sacctmgr -i add qos long; sacctmgr -i add account chem,bio
        sacctmgr -i add user user1 account=chem,bio defaultaccount=bio qos=normal,long; sacctmgr -i add user user2 account=bio
        scontrol create reservation=course users=user1 nodes=cn1 starttime=now+2days duration=60
        scontrol create reservation=repairs users=root nodes=ALL starttime=now+3days duration=60 flags=maint
        until sbatch --test-only --uid user2 --wrap true; do sleep 0.1; done 2>/dev/null";
    slurm.shell("root", setup).await;
    slurm
}

#[tokio::test]
async fn each_is_offered_what_they_may_use_and_hears_slurms_own_refusal() {
    let slurm = with_rules().await;
    let (portal, _agent) = slurm.portal().await;
    let user1 = portal.add_user("user1", &["user"], Some("user1")).await;
    let user2 = portal.add_user("user2", &["user"], Some("user2")).await;
    let offered = |it: &Value| {
        let partitions: Vec<_> = it["partitions"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
        json!([partitions, it["projects"], it["qos"], it["gpu_types"], it["reservations"]])
    };
    let first = json!([["main", "gpu", "chem"], ["bio", "chem"], ["long", "normal"], ["model1"], ["course"]]);
    user1.wait_until(&cluster("/choices"), |it| offered(it) == first).await;
    let second = json!([["main", "gpu", "second"], ["bio"], ["normal"], ["model1"], []]);
    user2.wait_until(&cluster("/choices"), |it| offered(it) == second).await;

    let spec = json!({
        "script": "echo $SLURM_JOB_ACCOUNT $SLURM_JOB_QOS $SLURM_JOB_PARTITION $CUDA_VISIBLE_DEVICES; sleep 600",
        "project": "chem", "qos": "long", "partition": "gpu", "gpus": 2, "gpu_type": "model1",
        "time_limit_seconds": 600, "work_dir": slurm.work(),
    });
    let preview = user1.post(&cluster("/jobs/preview"), spec.clone()).await.ok();
    assert_contains(preview["items"][0]["sent"].as_str().unwrap(), "--gres=gpu:model1:2");
    let job = user1.submit(spec.clone()).await;
    assert_eq!(job.wait_for_output("\n").await, "chem long gpu 0,1\n");
    let status =
        user2.wait_until(&cluster(""), |it| it["gpus"] == json!([{"type": "model1", "count": 2, "in_use": 2}])).await;
    assert_eq!(status["reservations"][1]["maintenance"], true);
    let is_explained = |job: &Value| job["reason"].as_str().unwrap().contains("waits for enough cores, memory or GPUs");
    user1.submit(spec.clone()).await.wait_until(|job| is_explained(job) && job["expected_start_at"].is_string()).await;

    let refusal: Value = serde_json::from_str(&user2.post(&cluster("/jobs"), spec).await.expect(422)).unwrap();
    assert_eq!(refusal["field"], "project");
    assert_contains(refusal["detail"].as_str().unwrap(), "Invalid account or account/partition combination");
    let nowhere = user1.post(&cluster("/jobs"), json!({"script": "true", "work_dir": "nowhere"})).await.expect(422);
    assert_contains(&nowhere, "cannot be entered on login1");

    // Slurm takes the first task and refuses the second, so neither runs.
    let tasks = json!([{"command": "touch half"}, {"command": "true", "memory_mb": 1 << 20}]);
    let half = user1.post(&cluster("/jobs"), json!({"name": "half", "tasks": tasks, "work_dir": slurm.work()})).await;
    assert_contains(&half.expect(422), "Slurm refused task 2");
    assert_eq!(slurm.shell("user1", "squeue -h -t all -n half.1 -o %T").await, "CANCELLED");
}

#[tokio::test]
async fn a_researcher_without_root_has_a_personal_portal() {
    let slurm = Slurm::start("").await;
    let sandbox = Sandbox::new();
    let data = sandbox.shared_folder("personal").join("data");
    let nodehouse = |args: &[&str], path: &str| {
        let mut command = sandbox.nodehouse(args);
        command.env("PATH", path).env("HOME", format!("{}/user1", lab("NODEHOUSE_TEST_HOMES")));
        command.env("XDG_DATA_HOME", sandbox.path("personal")).current_dir(slurm.work());
        as_account(command, "user1")
    };
    let address = sandbox.free_address().to_string();
    let up = ["up", "--slurm", "--listen", &address, "--data", data.to_str().unwrap()];
    assert_contains(&run(nodehouse(&up, "/nowhere"), "").await.refused(), "sbatch is not on PATH");
    let head = sandbox.start("head", nodehouse(&up, &slurm.path()));
    head.wait_for_log("Nodehouse is up, with Slurm").await;

    let cli = async |args: &[&str]| run(nodehouse(args, &slurm.path()), "").await;
    std::fs::create_dir(slurm.sandbox.shared_folder("work").join("inner")).unwrap();
    let script = slurm.sandbox.write("job.sh", "#!/bin/sh\n#SBATCH -J named -D inner -o /dev/null\nexit 0\n");
    cli(&["job", "submit", "--script", script.to_str().unwrap()]).await.ok();
    let expected = format!("named {}/inner", slurm.work().display());
    assert_eq!(slurm.shell("user1", "squeue -h -t all -o '%j %Z'").await, expected);
    assert_eq!(cli(&["job", "submit", "--wait", "echo $USER in $SLURM_JOB_PARTITION"]).await.ok(), "user1 in main\n");
    let refusal = cli(&["node", "drain", "cn1", "--reason", "none of mine"]).await.refused();
    assert_contains(&refusal, "does not let the account user1 change nodes");
}

#[tokio::test]
async fn someone_from_the_directory_submits_follows_and_cancels_beside_a_built_in_cluster() {
    let slurm = with_rules().await;
    let clusters = slurm.entry("200ms") + "[[cluster]]\nname = 'small'";
    let (portal, _agent) = connect(Portal::serve().ldap().config(&clusters)).await;
    let invitation = portal.admin.post("/api/v1/clusters/small/join-tokens", json!({"approved": true})).await.ok();
    let _own = portal.sandbox.start("own1", portal.agent_command("own1", 2, invitation["token"].as_str().unwrap()));
    portal.admin.wait_until("/api/v1/clusters/small/nodes/own1", |node| node["state"] == "online").await;
    slurm.sbatch("user2", "-J theirs -p gpu --gres gpu:2 -t 30 --wrap 'sleep 600'").await;
    let given = json!({
        "password": lab("LDAP_USER_PASSWORD"), "folder": slurm.work(), "link": portal.admin_link().await,
        "stop": [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/slurm-lab"), "stop", slurm.sandbox.path(""), "slurmctld"],
    });
    portal.browse("slurm", given).await;
}
