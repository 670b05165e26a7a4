//! Charts and reports from what Slurm says, with no accounts and no agent on its nodes.

use serde_json::json;

use super::lab::{Slurm, connect};
use crate::charts::{measured, wait_for_latest};
use crate::harness::*;
use crate::readings::BRISK;

#[tokio::test]
async fn slurms_jobs_and_nodes_are_charted_and_reported() {
    let slurm = Slurm::start("").await;
    let (portal, _agent) = connect(Portal::serve().config(BRISK).config(&slurm.entry("200ms"))).await;
    let user = portal.add_user("person1", &["user"], Some("user1")).await;
    portal.admin.send(Method::PUT, &cluster("/node-groups/gpu"), json!({"hourly_rate": 7200})).await.ok();
    let job = slurm.sbatch("user1", "-p gpu -c 4 --gres gpu:2 --wrap 'until [ -e go ]; do sleep 0.1; done'").await;
    wait_for_latest(&user, "metrics=cores,cores_in_use,gpus,gpus_in_use,running_jobs", &[8.0, 4.0, 2.0, 2.0, 1.0])
        .await;
    wait_for_latest(&user, "group=gpu&metrics=cores,cores_in_use", &[4.0, 4.0]).await;
    wait_for_latest(&user, &format!("job={job}&metrics=cores_in_use"), &[4.0]).await;
    let of_node = measured(&user, "node=cn2&metrics=cores_in_use,cpu").await;
    assert!(of_node[0].contains(&4.0) && of_node[1].is_empty(), "{of_node:?}");

    slurm.shell("user1", "touch go").await;
    let job = user.job(job).wait_for("finished").await;
    let time = |field: &str| job[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
    let ran_ms = time("ended_at") - time("started_at");
    assert_eq!(json!([job["usage"]["core_ms"], job["usage"]["gpu_ms"]]), json!([4 * ran_ms, 2 * ran_ms]));
    assert_eq!(job["usage"]["cost"], 2000 * ran_ms, "the whole node, at 2 a second");
    let hours = |count: i64| ((count * ran_ms) as f64 / 3.6).round() / 1e6;
    let own = &user.get("/api/v1/reports/usage?by=group").await.ok()["items"][0];
    let seen = json!([own["name"], own["core_hours"], own["gpu_hours"], own["finished_jobs"], own["cpu_percent"]]);
    assert_eq!(seen, json!(["gpu", hours(4), hours(2), 1, null]));
    let all = portal.admin.list("/api/v1/reports/usage?by=group").await;
    assert!(all[0]["gpu_utilisation_percent"].as_f64() > Some(0.0), "{all:?}");
    assert_eq!(json!([all[1]["name"], all[1]["availability_percent"]]), json!(["main", 100.0]));
}

#[tokio::test]
async fn an_agent_on_slurms_node_measures_the_node_and_each_job() {
    let slurm = Slurm::start("FirstJobId=880000").await;
    let (portal, _login) = connect(Portal::serve().config(BRISK).config(&slurm.entry("200ms"))).await;
    let invitation = portal.admin.post(&cluster("/join-tokens"), json!({"roles": ["compute"], "approved": true})).await;
    let _agent = portal.join("cn2", portal.agent_command("cn2", 4, invitation.ok()["token"].as_str().unwrap())).await;
    let work = r#"perl -e '\$x = q(x) x 40e6; select undef, undef, undef, 0.002 until -e q(go)'"#;
    let array = slurm.sbatch("user1", &format!("-p gpu --array 1-2 --wrap \"{work}\"")).await;
    let idle = slurm.sbatch("user1", "-p gpu --wrap 'until [ -e go ]; do sleep 1; done'").await;
    for job in [array, idle] {
        until("the portal knows of it", async || portal.admin.get(&portal.admin.job(job).path("")).await.status == 200)
            .await;
    }
    eventually("each has its own use", async || {
        let of = async |job| measured(&portal.admin, &format!("job={job}&metrics=cores_busy,memory_used")).await;
        let (array, idle) = (of(array).await, of(idle).await);
        let is_told = array[0].iter().any(|busy| *busy > 0.0) && array[1].last() > Some(&80e6) && !idle[1].is_empty();
        (is_told && idle[1].iter().all(|bytes| *bytes < 30e6)).then_some(()).ok_or(format!("{array:?} {idle:?}"))
    })
    .await;
    until("the node is measured", async || !measured(&portal.admin, "node=cn2&metrics=cpu").await[0].is_empty()).await;
    assert!(!portal.admin.get(&cluster("/nodes/cn2")).await.text.contains("slurmstepd"));
    slurm.shell("user1", "touch go").await;
    portal.admin.job(array).wait_for("finished").await;
}
