use super::*;

#[tokio::test]
async fn nodes_groups_metrics_and_operations_answer_in_the_routes_of_2016_and_2019() {
    let portal = Portal::up().nodes(2).cores(3).start().await;
    let admin = &portal.admin;
    let get = async |path: &str| admin.get(&format!("/hpc{path}")).await;
    assert_eq!(get("/cluster/version").await.ok().as_str().unwrap().split('.').count(), 4);
    assert_eq!(get("/cluster/info/dateTimeFormat").await.ok(), "M/d/yyyy h:mm:ss tt");
    assert_eq!(get("/jobs/templates").await.ok(), json!(["Default"]));
    let operate =
        async |client: &Client, what: &str| client.post(&format!("/hpc/cluster/nodes/{what}"), json!({})).await;
    operate(&portal.user("user1").await, "node1/operations/takeOffline").await.expect(403);
    operate(admin, "node1/operations/shutdown").await.expect(409);
    for what in ["NODE2/operations/takeOffline", "node2/operations/bringOnline", "node2/operations/takeOffline"] {
        operate(admin, what).await.expect(202);
    }

    assert_eq!(column(&get("/nodes?sortNodesBy=Name&asc=false").await, "Name"), "node2 node1");
    assert_eq!(column(&get("/nodes?$filter=NodeState eq Offline").await, "Name"), "node2");
    assert_eq!(get("/nodes?startRow=1").await.header("x-ms-row-count"), "2");
    assert_has(
        &named(&get("/nodes/Node1").await.ok()),
        json!({"State": "Online", "NumCores": "3", "Reachable": "True"}),
    );
    assert_eq!(get("/nodes/groups/computenodes").await.ok(), json!(["node1", "node2"]));
    assert_has(
        &get("/cluster/nodes?state=offline&group=ComputeNodes").await.ok()[0],
        json!({"Name": "node2", "Health": "OK", "Cores": 3}),
    );
    assert_eq!(
        get("/cluster/nodes/stats/state").await.ok(),
        json!([{"Name": "Offline", "Value": 1}, {"Name": "Online", "Value": 1}])
    );

    let groups = "/hpc/cluster/nodeGroups";
    let made = admin.post(groups, json!({"name": "fast", "description": "New"})).await.ok();
    assert_eq!(made, json!({"Name": "fast", "Description": "New", "Managed": false}));
    admin.post(groups, made).await.expect(409);
    for (operation, nodes, left) in [("add", json!(["node1", "node2"]), 2), ("remove", json!(["node2"]), 1)] {
        let change = json!({"GroupName": "fast", "Operation": operation, "NodeNames": nodes});
        assert_eq!(
            admin.send(Method::PATCH, &format!("{groups}/fast/nodes"), change).await.ok().as_array().unwrap().len(),
            left
        );
    }
    admin.send(Method::PUT, &format!("{groups}/fast"), json!({"Name": "quick"})).await.ok();
    assert_eq!(get("/cluster/nodeGroups/quick/nodes").await.ok(), json!(["node1"]));
    assert_eq!(column(&get("/nodes/groups").await, "Name"), "ComputeNodes LinuxNodes quick");
    admin.delete(&format!("{groups}/quick")).await.expect(204);
    admin.delete(&format!("{groups}/ComputeNodes")).await.expect(409);

    admin.run("sleep 600").await.wait_for("running").await;
    assert_eq!(get("/cluster/nodes?jobs=1").await.ok().as_array().unwrap().len(), 1);
    let busy = json!({"NodeName": "node1", "Metrics": {"HPCCoresInUse": 1.0}});
    admin.wait_until("/hpc/cluster/nodes/metrics?metricNames=HPCCoresInUse,HPCMemoryPaging", |it| it[0] == busy).await;
    for definition in get("/cluster/metrics/definitions").await.ok().as_array().unwrap() {
        let span = "fromTime=2020-02-12T00:00:00&toTime=2020-02-12T01:00:00Z";
        let history =
            get(&format!("/cluster/metrics/history/{}?{span}", definition["Name"].as_str().unwrap())).await.ok();
        assert_has(&history, json!({"MetricName": definition["Name"], "FromTime": "2020-02-12T00:00:00Z"}));
    }
    assert_eq!(get("/cluster/metrics/jobs").await.ok()["Instances"][1]["InstanceName"], "Running");

    let operations = get("/cluster/operations?nodeNames=node2&withDetail=true").await.ok();
    let oldest = operations.as_array().unwrap().last().unwrap();
    assert_has(&operations[0], json!({"Node": "node2", "Operator": "admin", "State": "Committed"}));
    assert_eq!(get("/cluster/operations/first?nodeNames=node2").await.ok(), *oldest);
    assert_eq!(get(&format!("/cluster/operations/{}", oldest["Id"].as_str().unwrap())).await.ok(), *oldest);
    get("/cluster/operations/1").await.expect(404);
}
