//! Slurm when it is slow, down, forgetful or wrong. A script stands in for a command only to bring a fault about.

use serde_json::{Value, json};

use super::lab::Slurm;
use crate::harness::*;

const AS_USUAL: &str = r#"exec $real "$@""#;

async fn problem(client: &Client, part: &str) {
    let fits = |problem: &str| problem.contains(part) && problem.is_empty() == part.is_empty();
    client.wait_until(&cluster(""), |it| fits(it["problem"].as_str().unwrap())).await;
}

#[tokio::test]
async fn a_job_that_an_answer_lacks_is_not_finished_and_pages_say_how_old_they_are() {
    let slurm = Slurm::start("").await;
    let (mut portal, _agent) = slurm.portal().await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let job = user.submit(json!({"script": "sleep 600", "work_dir": slurm.work()})).await;
    job.wait_for("running").await;

    let gate = slurm.sandbox.path("gate");
    let hangs = format!("until [ -e {} ]; do sleep 0.1; done; {AS_USUAL}", gate.display());
    let faults = [
        ("echo 'squeue: error: Socket timed out on send/recv operation' >&2", "Socket timed out"),
        (r#"$real "$@" | head -c 40"#, "cannot be read"),
        (&hangs, "slow to answer"),
    ];
    for (script, words) in faults {
        slurm.replace("squeue", AS_USUAL);
        problem(&user, "").await;
        slurm.replace("squeue", script);
        problem(&user, words).await;
        assert_eq!(job.get().await["state"], "running");
        for page in ["/", "/jobs", "/nodes", &format!("/clusters/big/jobs/{}", job.id)] {
            assert_contains(&user.get(page).await.expect(200), "What is shown of big is ");
        }
        assert_contains(&portal.cli(&["job", "list"]).await.stderr, words);
    }
    portal.restart().await;
    assert_contains(&user.get("/jobs").await.expect(200), "What is shown of big is ");
    std::fs::write(gate, "").unwrap();
    problem(&user, "").await;

    slurm.replace("squeue", "true");
    assert_contains(job.wait_for("unknown").await["reason"].as_str().unwrap(), "has not said how it ended");
    slurm.replace("squeue", AS_USUAL);
    job.wait_until(|job| job["state"] == "running").await;
    assert_eq!(user.list(&cluster("/jobs")).await.len(), 1);
    assert_eq!(user.list(&job.path("/tasks/1/attempts?state=running")).await.len(), 1);
}

#[tokio::test]
async fn after_an_outage_a_reused_id_is_a_new_job() {
    let slurm = Slurm::start("MessageTimeout=5").await;
    let (portal, _agent) = slurm.portal().await;
    let user1 = portal.add_user("user1", &["user"], Some("user1")).await;
    let user2 = portal.add_user("user2", &["user"], Some("user2")).await;
    let held = |name| json!({"name": name, "script": "#SBATCH -H\ntrue", "work_dir": slurm.work()});
    let before = [user1.submit(held("old1")).await.id, user1.submit(held("old2")).await.id];

    slurm.control("stop", &["slurmctld"]).await;
    assert_contains(&user1.post(&cluster("/jobs"), held("unsent")).await.expect(503), "The job was not submitted.");
    problem(&user1, "Slurm cannot be reached").await;
    assert_eq!(user1.job(before[0]).get().await["state"], "queued");
    slurm.shell("root", "rm -r ../state/*").await;
    slurm.control("start", &["slurmctld"]).await;
    let after = [slurm.sbatch("user1", "-H -J new1 --wrap true").await, user2.submit(held("new2")).await.id];
    assert_eq!(after, before);

    let summary = |page: &Value| {
        let mut jobs: Vec<_> =
            page["items"].as_array().unwrap().iter().map(|it| format!("{} {}", it["name"], it["state"])).collect();
        jobs.sort();
        jobs.join(" ").replace('"', "")
    };
    user1
        .wait_until(&cluster("/jobs"), |page| summary(page) == "new1 queued new2 queued old1 unknown old2 unknown")
        .await;
    assert_eq!(user1.job(before[0]).get().await["name"], "new1");
    user1.job(before[1]).cancel().await.expect(403);
}

#[tokio::test]
async fn a_submission_whose_answer_was_lost_is_found_and_not_sent_twice() {
    let slurm = Slurm::start("").await;
    let (mut portal, _agent) = slurm.portal().await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let spec = |name| json!({"name": name, "script": "true", "work_dir": slurm.work()});
    let timeout =
        "echo 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation' >&2; exit 1";
    let persistently = async |key, spec: Value| {
        let keyed = user.with("idempotency-key", key);
        let attempt = async || {
            let reply = keyed.post(&cluster("/jobs"), spec.clone()).await;
            if reply.status == 503 { Err(reply.text) } else { Ok(user.job(reply.ok()["id"].as_i64().unwrap())) }
        };
        eventually("it is accepted", attempt).await
    };

    slurm.replace("sbatch", &format!(r#"$real "$@" >/dev/null; {timeout}"#));
    assert_eq!(persistently("1", spec("found")).await.wait_for("finished").await["external"], false);

    // The head dies while it does not know.
    slurm.replace("squeue", "echo 'error: Unable to contact slurm controller (connect failure)' >&2; exit 1");
    problem(&user, "cannot be reached").await;
    let in_doubt = user.with("idempotency-key", "2").post(&cluster("/jobs"), spec("later")).await;
    assert_contains(&in_doubt.expect(503), "do not submit it anew");
    portal.restart().await;
    slurm.replace("squeue", AS_USUAL);
    assert_eq!(persistently("2", spec("later")).await.wait_for("finished").await["external"], false);

    // This one never arrived, so in the end it may be sent again.
    slurm.replace("sbatch", timeout);
    user.with("idempotency-key", "3").post(&cluster("/jobs"), spec("lost")).await.expect(503);
    slurm.replace("sbatch", AS_USUAL);
    persistently("3", spec("lost")).await.wait_for("finished").await;

    // An id that is another's is not believed.
    let theirs = portal.admin.job(slurm.sbatch("user2", "-H -J theirs --wrap true").await);
    theirs.wait_for("queued").await;
    slurm.replace("sbatch", &format!("echo {}", theirs.id));
    user.post(&cluster("/jobs"), spec("claimed")).await.expect(503);
    assert_eq!(theirs.get().await["owner"], "user2");
    assert_eq!(slurm.shell("root", "squeue -h -t all -S i -o %j").await, "found\nlater\nlost\ntheirs");
    assert_eq!(user.list(&cluster("/jobs")).await.len(), 4);
}
