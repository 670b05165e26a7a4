//! What the portal shows of jobs that it did not submit, and to whom.

use serde_json::{Value, json};

use super::lab::{Slurm, connect};
use crate::harness::*;

fn each<'a>(items: &'a [Value], field: &str) -> Vec<&'a Value> {
    items.iter().map(|item| &item[field]).collect()
}

#[tokio::test]
async fn jobs_from_outside_are_listed_whatever_their_names_hold() {
    let slurm = Slurm::start("PartitionName=open Nodes=cn1").await;
    let (portal, _agent) = slurm.portal().await;
    let forged = r"-H -J $'a|b\n77|N/A|forged\x1f\xff<b>' --comment $'x JobState=RUNNING\n~|' -p open --wrap true";
    let odd = slurm.sbatch("user1", forged).await;
    let array = slurm
        .sbatch(
            "user1",
            "--array=0-8:4,15 -o %x.%3a -J sweep --wrap 'echo $SLURM_ARRAY_TASK_ID; [ $SLURM_ARRAY_TASK_ID != 8 ]'",
        )
        .await;
    let unwritable = slurm.sbatch("user2", "-o /nowhere/out --wrap true").await;
    let too_long = slurm.sbatch("user2", "-t 2-0 --wrap true").await;
    portal
        .admin
        .job(too_long)
        .wait_until(|job| job["reason"].as_str().unwrap().contains("more time than its partition"))
        .await;
    assert_eq!(each(&portal.admin.list(&cluster("/jobs")).await, "id"), [too_long, unwritable, array, odd]);
    let job = portal.admin.job(odd).get().await;
    let seen = json!([job["name"], job["state"], job["owner"], job["time_limit_seconds"], job["external"]]);
    assert_eq!(seen, json!(["a|b 77|N/A|forged \u{fffd}<b>", "queued", "user1", null, true]));
    let cause = portal.admin.job(unwritable).wait_for("failed").await;
    assert_contains(cause["reason"].as_str().unwrap(), "folder of its output file");

    // They are theirs from the moment that they have the account.
    let user = portal.add_user("person1", &["user"], Some("user1")).await;
    assert_eq!(each(&user.list(&cluster("/jobs?owner=person1")).await, "id"), [array, odd]);
    assert_eq!(each(&user.list(&cluster("/jobs?owner=user2")).await, "id"), [too_long, unwritable]);
    let array = user.job(array);
    assert_eq!(array.wait_for("failed").await["reason"], "Value 8: Exited with 1.");
    let runs = user.list(&array.path("/tasks/1/attempts")).await;
    assert_eq!(json!([each(&runs, "value"), each(&runs, "exit_code")]), json!([[0, 4, 8, 15], [0, 0, 1, 0]]));
    assert_eq!(user.get(&array.path("/output?subtask=4")).await.expect(200), "15\n");
    assert_contains(&user.get(&format!("/clusters/big/jobs/{}?value=15", array.id)).await.expect(200), "sweep.015");
    assert_contains(&array.command("clone", json!({})).await.expect(409), "outside the portal");
    user.get(&cluster(&format!("/jobs/{unwritable}/output"))).await.expect(403);
    assert_eq!(user.job(odd).cancel().await.ok()["state"], "canceled");
    portal.admin.job(too_long).cancel().await.ok();
}

#[tokio::test]
async fn history_and_usage_come_from_the_accounts_and_the_queue_goes_on_without_them() {
    let slurm = Slurm::with_accounting("MinJobAge=2").await;
    let burn = r#"perl -e '\$x = q(x) x 50e6; 1 while (times)[0] < 2; sleep 2'"#;
    let old = slurm.sbatch("user1", &format!("-J old -c 2 --mem 400M --wrap \"{burn}; echo done; exit 4\"")).await;
    let is_recorded = async || slurm.shell("root", "sacct -anP -o State").await == "FAILED\nFAILED";
    until("it is in the accounts", is_recorded).await;
    // The controller forgets only once a minute, or when it starts afresh.
    slurm.control("stop", &["slurmctld"]).await;
    slurm.control("start", &["slurmctld", "-c"]).await;
    assert_eq!(slurm.shell("root", "squeue -h -t all").await, "");

    let (portal, _agent) = slurm.portal().await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let job = user.job(old).wait_for("failed").await;
    assert_eq!(
        json!([job["name"], job["reason"], job["usage"]["held_memory_mb"]]),
        json!(["old", "Exited with 4.", 400])
    );
    let usage = |name: &str| job["usage"][name].as_u64().unwrap();
    assert!(usage("cpu_ms") >= 1500 && usage("core_ms") > usage("cpu_ms") && usage("peak_memory_mb") >= 45, "{job:#}");
    assert_eq!(user.job(old).output().await, "done\n");
    assert_contains(&user.get(&format!("/clusters/big/jobs/{old}")).await.text, "of 400 MB, at its peak");

    slurm.control("stop", &["slurmdbd"]).await;
    user.wait_until(&cluster(""), |it| it["problem"].as_str().unwrap().contains("accounts do not answer")).await;
    let later = user.job(slurm.sbatch("user1", "-J later --wrap true").await);
    later.wait_until(|job| job["name"] == "later" && job["state"] == "finished").await;
    slurm.control("start", &["slurmdbd"]).await;
    user.wait_until(&cluster(""), |it| it["problem"] == "").await;
    let all = user.list(&cluster("/jobs")).await;
    assert_eq!(json!([each(&all, "name"), all[1]["usage"]]), json!([["later", "old"], job["usage"]]));
}

#[tokio::test]
async fn what_slurm_keeps_private_only_operators_see() {
    let slurm = Slurm::start("PrivateData=jobs,nodes,partitions,reservations").await;
    slurm
        .shell("root", "scontrol create reservation=secret1 users=user2 nodes=cn1 starttime=now+2days duration=60")
        .await;
    let (portal, _agent) =
        connect(Portal::serve().config(&(slurm.entry("200ms") + "[[cluster]]\nname = 'small'"))).await;
    let user1 = portal.add_user("user1", &["user"], Some("user1")).await;
    let user2 = portal.add_user("user2", &["user"], Some("user2")).await;
    let operator = portal.add_user("operator1", &["operator"], None).await;
    user2.post("/api/v1/clusters/small/jobs", json!({"name": "public1", "script": "true"})).await.ok();
    let own = slurm.sbatch("user1", "-H -J own1 --wrap true").await;
    let outside = slurm.sbatch("user2", "-H -J secret2 --wrap true").await;
    let inside = user2.submit(json!({"name": "secret3", "script": "#SBATCH -H\ntrue", "work_dir": slurm.work()})).await;
    operator.wait_until(&cluster("/overview"), |load| load["queued_jobs"] == 3).await;

    assert_eq!(each(&user1.list(&cluster("/jobs")).await, "id"), [own]);
    assert_eq!(each(&user1.list(&cluster("/jobs?owner=user2")).await, "id"), [0; 0]);
    assert_eq!(user1.get(&cluster("/overview")).await.ok()["queued_jobs"], 1);
    for id in [outside, inside.id] {
        user1.get(&cluster(&format!("/jobs/{id}"))).await.expect(404);
    }
    user1.get(&cluster("/nodes/cn1")).await.expect(403);
    let pages = ["/", "/jobs", "/nodes", "/jobs/new", "/api/v1/clusters", &cluster("/nodes"), &cluster("/node-groups")];
    let (mut to_user, mut to_operator) = (String::new(), String::new());
    for page in pages.into_iter().chain(["/api/v1/heat-map", "/api/v1/reports/usage?by=group"]) {
        to_user += &user1.get(page).await.expect(200);
        to_operator += &operator.get(page).await.expect(200);
    }
    for hidden in ["secret1", "secret2", "secret3", "cn2", "group=gpu"] {
        assert!(to_operator.contains(hidden) && !to_user.contains(hidden), "{hidden}");
    }
    assert!(to_user.contains("own1") && to_user.contains("public1"));
}

#[tokio::test]
async fn pages_ask_slurm_nothing_and_a_job_is_listed_before_any_poll() {
    let slurm = Slurm::start("").await;
    let (portal, _agent) = connect(Portal::serve().config(&slurm.entry("10m"))).await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let job = user.submit(json!({"script": "#SBATCH -H -p gpu\ntrue", "work_dir": slurm.work()})).await;
    let listed = &user.list(&cluster("/jobs")).await[0];
    assert_eq!(json!([listed["id"], listed["partition"], listed["held"]]), json!([job.id, "gpu", true]));
    let calls = slurm.calls();
    for page in
        ["/", "/jobs", "/jobs/new", "/nodes", "/clusters/big/nodes/cn2", &format!("/clusters/big/jobs/{}", job.id)]
    {
        user.get(page).await.expect(200);
    }
    assert_eq!(slurm.calls(), calls);
}
