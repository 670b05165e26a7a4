//! Charts, the heat map, `/metrics` and reports, fed by real agents and jobs.

use serde_json::{Value, json};

use crate::harness::*;
use crate::readings::{BRISK, join_with, with_nvml};

/// Of each metric that is asked for, the values at which something was measured.
pub async fn measured(client: &Client, query: &str) -> Vec<Vec<f64>> {
    let chart = client.get(&format!("/api/v1/charts?{query}")).await.ok();
    let values = |series: &Value| series["values"].as_array().unwrap().iter().filter_map(Value::as_f64).collect();
    chart["series"].as_array().unwrap().iter().map(values).collect()
}

/// Waits until the latest values of a chart are these.
pub async fn wait_for_latest(client: &Client, query: &str, wanted: &[f64]) {
    eventually(&format!("{query} ends in {wanted:?}"), async || {
        let latest: Vec<_> = measured(client, query).await.iter().filter_map(|values| values.last().copied()).collect();
        if latest == wanted { Ok(()) } else { Err(format!("{latest:?}")) }
    })
    .await;
}

/// `gpu1` has the stand-in's GPUs and is in the group `fast`. `cn1` is plain.
async fn two_nodes() -> (Portal, [Agent; 2]) {
    let portal = Portal::serve().config(BRISK).start().await;
    let agents =
        [join_with(&portal, "gpu1", &with_nvml(&portal, "SOUND").await).await, portal.add_node("cn1", 2).await];
    portal.bring_online("gpu1").await;
    portal.admin.send(Method::PATCH, &cluster("/nodes/gpu1"), json!({"groups": ["fast"]})).await.ok();
    (portal, agents)
}

#[tokio::test]
async fn a_job_shows_in_the_charts_of_itself_its_node_its_group_and_its_cluster() {
    let (mut portal, _agents) = two_nodes().await;
    let (owner, other) = (portal.user("user1").await, portal.user("user2").await);
    let spin = json!({"cores": 3, "tasks": [{"command": "x=$(head -c 30000000 /dev/zero | tr '\\0' x); while :; do sleep 0.01; done"}]});
    let job = owner.submit(spin).await;
    let waiting = owner.submit(json!({"cores": 4, "tasks": [{"command": "false"}]})).await;
    wait_for_latest(&other, "metrics=cores,cores_in_use,nodes_up,running_jobs,queued_jobs", &[6.0, 3.0, 2.0, 1.0, 1.0])
        .await;
    wait_for_latest(&other, "group=FAST&metrics=cores,cores_in_use,gpus,gpu,gpu_memory", &[4.0, 3.0, 3.0, 73.0, 25.0])
        .await;
    wait_for_latest(&other, "node=cn1&last=7d&metrics=cores_in_use,gpu", &[0.0]).await;
    until("the agent's readings show", async || {
        measured(&other, "node=cn1&metrics=cpu,memory,load,disk_space").await.iter().all(|values| !values.is_empty())
    })
    .await;

    let own_use = format!("job={}&metrics=cores_in_use,cores_busy,memory_used", job.id);
    eventually("the job's own use shows", async || {
        let seen = measured(&owner, &own_use).await;
        let has = |index: usize, range: std::ops::Range<f64>| seen[index].iter().any(|value| range.contains(value));
        (has(0, 3.0..3.1) && has(1, 0.001..1.5) && has(2, 25e6..5e8)).then_some(()).ok_or(format!("{seen:?}"))
    })
    .await;
    other.get(&format!("/api/v1/charts?{own_use}")).await.expect(403);

    let map = other.get("/api/v1/heat-map").await.ok();
    let expected = json!([{"name": "main", "nodes": ["cn1", "gpu1"], "values": [0.0, 3.0], "heat": [0, 75], "troubles": ["", ""]}]);
    assert_eq!(map["clusters"], expected);
    assert_eq!(other.get("/api/v1/heat-map?metric=gpu&group=fast").await.ok()["clusters"][0]["values"], json!([73.0]));
    for (q, nodes) in [("N1", json!(["cn1"])), ("cn[1-4],*z", json!(["cn1"])), ("G*u*1", json!(["gpu1"]))] {
        assert_eq!(other.get(&format!("/api/v1/heat-map?q={q}")).await.ok()["clusters"][0]["nodes"], nodes, "{q}");
    }

    job.cancel().await.ok();
    waiting.wait_for("failed").await;
    let lines = portal.admin.get("/metrics").await.expect(200);
    for line in [
        "# TYPE nodehouse_cluster_cores gauge\nnodehouse_cluster_cores{cluster=\"main\"} 6\n",
        "nodehouse_node_gpu_ratio{cluster=\"main\",node=\"gpu1\"} 0.73\n",
        "nodehouse_node_info{cluster=\"main\",node=\"cn1\",state=\"online\",health=\"ok\"} 1\n",
        "# TYPE nodehouse_jobs_started_total counter\nnodehouse_jobs_started_total{cluster=\"main\"} 2\n",
        "nodehouse_jobs_ended_total{cluster=\"main\",state=\"failed\"} 1\n",
    ] {
        assert_contains(&lines, line);
    }
    assert!(!portal.admin.get("/metrics?nodes=false").await.expect(200).contains("gpu1"));
    until("the failure is in the throughput", async || {
        let flow = measured(&other, "metrics=failed_jobs,wait").await;
        flow[0].iter().any(|hourly| *hourly > 0.0) && flow[1].iter().any(|seconds| *seconds > 0.0)
    })
    .await;

    // No head runs for the whole of one step.
    portal.head.signal(Signal::KILL);
    let stopped_at = jiff::Timestamp::now();
    until("two steps have passed", async || jiff::Timestamp::now().duration_since(stopped_at).as_secs() >= 12).await;
    portal.restart().await;
    let table = eventually("samples are taken again", async || {
        let table = portal.cli(&["report", "chart", "nodes,load", "--last", "30m"]).await.ok();
        let nodes: String = table.lines().skip(1).map(|row| if row.contains("Z,2,") { '2' } else { ' ' }).collect();
        if nodes.split_whitespace().count() > 1 && nodes.trim_end().ends_with(" 2") { Ok(table) } else { Err(nodes) }
    })
    .await;
    assert!(table.starts_with("time,nodes,load\n") && table.contains("Z,,\n"), "{table}");
}

#[tokio::test]
async fn what_cannot_be_charted_or_reported_is_refused_with_its_cause() {
    let portal = Portal::up().start().await;
    for (query, status, cause) in [
        ("charts?metrics=cpu,heat", 422, "is not one of cpu, memory"),
        ("charts?last=soon", 422, "is not a length of time"),
        ("charts?from=2026-02-01T00:00:00Z&to=2026-01-01T00:00:00Z", 422, "must end after it begins"),
        ("charts?node=node1&group=a", 422, "one group, one node, one pool or one job"),
        ("charts?node=cn9", 404, "no node named"),
        ("heat-map?metric=wait", 422, "A node has no wait"),
        ("reports/usage?from=1.3.2026", 422, "is not a day, month or time"),
        ("reports/usage?cursor=x", 422, "not from this list"),
    ] {
        assert_contains(&portal.admin.get(&format!("/api/v1/{query}")).await.expect(status), cause);
    }
    for range in [
        "last=99999999999d",
        "from=0001-01-01T00:00:00Z&to=9999-01-01T00:00:00Z",
        "to=1969-01-01T00:00:00Z&from=1968-01-01T00:00:00Z",
    ] {
        let chart = portal.admin.get(&format!("/api/v1/charts?{range}")).await.ok();
        assert!(chart["times"].as_array().unwrap().len() <= 1500, "{range}");
    }
}

#[tokio::test]
async fn reports_add_up_what_the_jobs_used_and_users_see_their_own() {
    let portal = Portal::up().cores(64).config(BRISK).start().await;
    let (one, two) = (portal.user("user1").await, portal.user("user2").await);
    let mut ended = Vec::new();
    for (owner, project, cores, command, state) in [
        (&one, "=1+1", 60, "sleep 2", "finished"),
        (&one, "", 2, "exit 1", "failed"),
        (&two, "날개, \"b\"", 1, "sleep 0.2", "finished"),
    ] {
        let job = owner.submit(json!({"project": project, "cores": cores, "tasks": [{"command": command}]})).await;
        ended.push(job.wait_for(state).await);
    }
    let core_hours = |jobs: &[Value]| {
        let core_ms: f64 = jobs.iter().map(|job| job["usage"]["core_ms"].as_f64().unwrap()).sum();
        json!((core_ms / 3.6).round() / 1e6)
    };
    let has_capacity = |report: &Value| report["total"]["availability_percent"].is_number();
    let report = portal.admin.wait_until("/api/v1/reports/usage", has_capacity).await;
    let (total, first) = (&report["total"], &report["items"][0]);
    assert_eq!((&total["core_hours"], &total["started_jobs"]), (&core_hours(&ended), &json!(3)));
    assert!(total["core_hours"].as_f64().unwrap() >= 120.0 / 3600.0, "{total}");
    assert_eq!((&first["name"], &first["core_hours"]), (&json!("user1"), &core_hours(&ended[..2])));
    assert_eq!((&first["finished_jobs"], &first["failed_jobs"]), (&json!(1), &json!(1)));
    assert_eq!(portal.admin.list("/api/v1/reports/usage?by=project&limit=1").await.len(), 3);

    let own = two.get("/api/v1/reports/usage?by=cluster").await.ok();
    assert_eq!(
        (&own["total"]["core_hours"], &own["total"]["availability_percent"]),
        (&core_hours(&ended[2..]), &Value::Null)
    );
    two.get("/api/v1/reports/usage?user=user1").await.expect(403);
    assert!(!two.list("/api/v1/reports/waste").await.iter().any(|job| job["owner"] == "user1"));
    assert_eq!(one.list("/api/v1/reports/waste").await[0]["id"], ended[0]["id"]);
    assert_eq!(portal.admin.get("/api/v1/reports/usage?to=2020-01").await.ok()["items"], json!([]));

    let table = portal.admin.get("/api/v1/reports/usage?by=project&format=csv").await.expect(200);
    let mut rows = csv::Reader::from_reader(table.as_bytes());
    let projects: Vec<_> = rows.records().map(|row| row.unwrap()[0].to_owned()).collect();
    assert!(projects[0] == "'=1+1" && projects.contains(&"날개, \"b\"".into()), "{table}");
    let printed = portal.cli(&["report", "usage"]).await.ok();
    assert_eq!(
        printed.lines().filter_map(|line| line.split(' ').next()).collect::<Vec<_>>(),
        ["NAME", "user1", "user2", "total"]
    );
    assert!(portal.cli(&["report", "usage", "--by", "day", "--csv"]).await.ok().starts_with("day,core_hours,"));
    assert_contains(&portal.cli(&["report", "waste", "--user", "USER1"]).await.ok(), "user1");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn charts_the_heat_map_and_reports_work_in_a_browser() {
    let (portal, _agents) = two_nodes().await;
    let owner = portal.user("user1").await;
    portal.add_user("operator1", &["operator"], None).await;
    let idle =
        owner.submit(json!({"name": "idle", "project": "wings", "cores": 4, "tasks": [{"command": "sleep 16"}]})).await;
    let job = owner.submit(json!({"cores": 1, "tasks": [{"command": "while :; do sleep 0.02; done"}]})).await;
    wait_for_latest(&owner, &format!("job={}&metrics=cores_in_use", job.id), &[1.0]).await;
    idle.wait_for("finished").await;
    portal.browse("charts", json!({"password": PASSWORD, "job": job.id})).await;
}
