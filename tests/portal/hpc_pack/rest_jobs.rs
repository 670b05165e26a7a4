use super::*;

async fn wait_for(client: &Client, path: &str, state: &str) -> Value {
    named(&client.wait_until(path, |it| named(it)["State"] == state).await)
}

/// Gives the job's path.
async fn submit(client: &Client, xml: &str) -> String {
    let job = format!("/hpc/jobs/{}", client.post("/hpc/jobs/jobFile", json!(xml)).await.ok());
    client.post(&format!("{job}/submit"), json!({})).await.expect(204);
    job
}

#[tokio::test]
async fn a_job_is_built_from_properties_and_its_tasks_are_listed_filtered_and_paged() {
    let portal = Portal::up().cores(2).start().await;
    portal.user("user1").await;
    let user = portal.anonymous.with_token(&portal.user("user2").await.new_token("tests").await);
    let job = format!(
        "/hpc/jobs/{}",
        user.post("/hpc/jobs", listed(json!({"name": "wing", "Priority": "Lowest+5"}))).await.ok()
    );
    let at = |rest: &str| format!("{job}{rest}");
    let sweep = json!({"commandLine": "echo $MODE$OWN-*; test * != 20", "Type": "ParametricSweep", "StartValue": "10", "EndValue": "30", "IncrementValue": "10"});
    assert_eq!(user.post(&at("/tasks"), listed(sweep)).await.ok(), 1);
    assert_eq!(user.post(&at("/tasks"), listed(json!({"CommandLine": "echo old"}))).await.ok(), 2);
    user.send(Method::PUT, &at("/tasks/2"), listed(json!({"CommandLine": "echo new", "Name": "last"})))
        .await
        .expect(204);
    user.post(&at("/envVariables"), listed(json!({"MODE": "fast"}))).await.expect(204);
    user.post(&at("/tasks/1/envVariables"), listed(json!({"OWN": "er"}))).await.expect(204);
    user.post(&at("/tasks/1/customProperties"), listed(json!({"Ticket": "42"}))).await.expect(204);
    assert_eq!(named(&user.get(&at("/tasks/1/envVariables")).await.ok()), json!({"OWN": "er"}));
    assert_eq!(
        named(&user.get(&at("/tasks/1/CUSTOMPROPERTIES?names=ticket,x")).await.ok()),
        json!({"Ticket": "42", "x": ""})
    );
    assert_contains(
        &user.get(&at("/tasks/1/subtasks/1")).await.expect(404),
        "the specified subtask has not been expanded yet",
    );
    assert_contains(
        &user.send(Method::PUT, &job, listed(json!({"Colour": "red"}))).await.expect(400),
        "no property Colour",
    );

    let (all, spec) = (user.get(&job).await.ok(), user.job(1).path("/spec"));
    assert_has(
        &named(&all),
        json!({"State": "Configuring", "SubmitTime": "", "Priority": "Lowest+5", "Owner": "user2"}),
    );
    let before = user.get(&spec).await.ok();
    user.send(Method::PUT, &job, all).await.expect(204);
    assert_eq!(user.get(&spec).await.ok(), before);
    let stranger = basic(&portal, "user1", PASSWORD);
    stranger.get(&at("/tasks")).await.expect(403);
    stranger.post(&at("/submit"), json!({})).await.expect(403);
    assert_eq!(
        stranger.get("/hpc/jobs?properties=id,NodeGroups").await.ok(),
        json!([{"Properties": [{"Name": "Id", "Value": "1"}]}])
    );

    user.post(&at("/submit"), listed(json!({"UserName": "LAB\\user2", "Password": "unneeded"}))).await.expect(204);
    assert_contains(wait_for(&user, &job, "Failed").await["ErrorMessage"].as_str().unwrap(), "value 20");
    let ids = async |query: &str| column(&user.get(&at(&format!("/tasks?{query}"))).await, "TaskId");
    for (query, wanted) in [
        ("", "1.1.1 1.1.2 1.1.3 1.2"),
        ("expandParametric=False", "1.1 1.2"),
        ("$filter=TaskState eq Failed", "1.1.2"),
        ("$filter=TaskStates eq Finished,Queued and TaskIds eq 1&asc=false", "1.1.3 1.1.1"),
        ("$filter=TaskInstanceIds eq 0,3", "1.1.3 1.2"),
        ("$filter=ChangeTimeFrom eq 01/31/2099 18:00:00", ""),
        ("$filter=ChangeTimeFrom eq 1/31/2020 6:00:00 PM&sortTasksBy=State", "1.1.2 1.1.1 1.1.3 1.2"),
        ("startRow=2&rowsPerRead=1", "1.1.3"),
    ] {
        assert_eq!(ids(query).await, wanted, "{query}");
    }
    let first = user.get(&at("/tasks?rowsPerRead=3")).await;
    assert_eq!(ids(&format!("queryId={}", first.header("x-ms-continuation-queryId"))).await, "1.2");
    let third = json!({"CommandLine": "echo $MODE$OWN-30; test 30 != 20", "Output": "faster-30\n", "ExitCode": "0", "InstanceId": "3"});
    assert_has(&named(&user.get(&at("/tasks/1/subtasks/3")).await.ok()), third);
    assert_eq!(
        named(&user.get(&at("/tasks/2?properties=output,name")).await.ok()),
        json!({"Output": "new\n", "Name": "last"})
    );
}

#[tokio::test]
async fn jobs_tasks_and_subtasks_are_canceled_finished_and_requeued_with_hpc_packs_outcomes() {
    let portal = Portal::up().cores(3).start().await;
    let user = &portal.admin;
    let tasks = "<Task CommandLine='sleep 600'/><Task CommandLine='sleep 600' IsParametric='true' EndValue='3'/>";
    let job = submit(
        user,
        &format!(
            "<Job RunUntilCanceled='true' NodeGroups='ComputeNodes' NodeGroupOp='Uniform'><Tasks>{tasks}</Tasks></Job>"
        ),
    )
    .await;
    let at = |rest: &str| format!("{job}{rest}");
    let order = async |path: &str, verb: &str, state: &str| {
        user.post(&at(&format!("{path}/{verb}")), json!("my reason")).await.expect(204);
        wait_for(user, &at(path), state).await
    };
    for path in ["/tasks/1", "/tasks/2/subtasks/1", "/tasks/2/subtasks/2"] {
        wait_for(user, &at(path), "Running").await;
    }
    user.send(Method::PUT, &job, listed(json!({"Name": "renamed", "Progress": "40"}))).await.expect(204);
    user.post(&at("/customProperties"), listed(json!({"stage": "2"}))).await.expect(204);
    user.send(Method::PUT, &job, listed(json!({"IsExclusive": "true"}))).await.expect(409);
    assert_has(&named(&user.get(&job).await.ok()), json!({"Name": "renamed", "Progress": "40"}));
    assert_eq!(named(&user.get(&at("/customProperties")).await.ok()), json!({"stage": "2"}));
    assert_eq!(column(&user.get("/hpc/jobs?nodeNames=NODE1,node1&owner=nobody").await, "Id"), "1");

    order("/tasks/2/subtasks/3", "cancel", "Canceled").await;
    assert_eq!(
        order("/tasks/1", "cancel?forced=True", "Failed").await["ErrorMessage"],
        "Canceled by admin (my reason)."
    );
    assert_eq!(order("/tasks/1", "requeue", "Running").await["RequeueCount"], "1");
    assert_eq!(
        order("/tasks/2/subtasks/1", "finish", "Finished").await["ErrorMessage"],
        "Finished by admin (my reason)."
    );
    assert_eq!(order("", "cancel", "Canceled").await["ErrorMessage"], "Canceled by admin (my reason).");
    assert_eq!(column(&user.get(&at("/tasks")).await, "State"), "Failed Finished Failed Canceled");
    user.send(Method::PUT, &job, listed(json!({"Name": "late"}))).await.expect(409);
    assert_eq!(order("", "requeue", "Running").await["RequeueCount"], "1");
    order("", "finish", "Finished").await;

    let job = submit(user, "<Job><Tasks><Task CommandLine='sleep 600'/></Tasks></Job>").await;
    wait_for(user, &format!("{job}/tasks/1"), "Running").await;
    Reply::to(user.request(Method::POST, &format!("{job}/tasks/1/cancel"))).await.expect(204);
    wait_for(user, &job, "Failed").await;
    user.get("/hpc/jobs/99").await.expect(404);
}

#[tokio::test]
async fn jobs_are_paged_in_both_ways_and_filtered() {
    let setup = Portal::up().nodes(0);
    #[cfg(feature = "lab")]
    let setup = setup.postgres().await;
    let portal = setup.start().await;
    for id in 1..=12 {
        let properties = json!({"Name": format!("job{}", 100 - id), "NodeGroups": if id == 3 { "Fast" } else { "" }});
        portal.admin.post("/hpc/jobs", listed(properties)).await.ok();
    }
    portal.admin.post("/hpc/jobs/5/cancel", json!({})).await.expect(204);
    let get = async |query: &str| portal.admin.get(&format!("/hpc/jobs?{query}")).await;
    let first = get("asc=True").await;
    assert_eq!(column(&first, "Id"), "1 2 3 4 5 6 7 8 9 10");
    let last = get(&format!("queryId={}", first.header("x-ms-continuation-queryId"))).await;
    assert_eq!((&*column(&last, "Id"), last.header("x-ms-continuation-queryId")), ("11 12", ""));
    let middle = get("startRow=2&rowsPerRead=3&sortJobsBy=name&asc=true").await;
    assert_eq!(column(&middle, "Id"), "10 9 8");
    assert_eq!([middle.header("x-ms-row-count"), middle.header("x-ms-continuation-queryId")], ["12", ""]);
    for (query, wanted) in [
        ("startRow=12", ""),
        ("$filter=JobState eq Canceled and ChangeTimeFrom eq 01/31/2020 18:00:00&owner=LAB\\ADMIN", "5"),
        ("$filter=JobState eq Validating", ""),
        ("$filter=NodeGroup eq fast", "3"),
        ("$filter=ChangeTimeFrom eq 1/31/2099 6:00:00 PM", ""),
    ] {
        assert_eq!(column(&get(query).await, "Id"), wanted, "{query}");
    }
    for query in ["$filter=Colour eq red", "$filter=JobState eq Asleep", "queryId=stale", "rowsPerRead=many"] {
        get(query).await.expect(400);
    }
    assert_eq!(column(&portal.admin.get("/hpc/jobs/1/tasks?$filter=ChangeTimeFrom eq 2099-01-01").await, "TaskId"), "");
    let xml = portal.admin.with("accept", "application/xml").get("/hpc/jobs/3?properties=Name").await.expect(200);
    assert_contains(
        &xml,
        "<Property>\n    <Name>Name</Name>\n    <Value>job97</Value>\n  </Property>\n</ArrayOfProperty>",
    );
}

#[tokio::test]
async fn basic_authentication_takes_a_password_or_a_token_and_an_administrator_may_act_as_another() {
    let portal = Portal::up().nodes(0).start().await;
    let token = portal.user("user1").await.new_token("tests").await;
    let operator = portal.add_user("operator1", &["operator"], None).await;
    let refusal = portal.anonymous.get("/hpc/cluster/version").await;
    assert!(refusal.status == 401 && refusal.header("www-authenticate").starts_with("Basic "));
    basic(&portal, "user1", "wrong").get("/hpc/jobs").await.expect(401);
    basic(&portal, "admin", &token).get("/hpc/jobs").await.expect(401);

    let user = basic(&portal, "LAB\\User1", PASSWORD);
    let many = futures_util::future::join_all((0..12).map(|_| user.get("/hpc/cluster/userRoles"))).await;
    assert!(many.iter().all(|reply| reply.ok() == json!(["User"])));
    let admin = basic(&portal, "LAB\\admin", &portal.admin_token);
    admin.with("x-ms-as-user", "LAB\\user1").post("/hpc/jobs", json!({})).await.ok();
    assert_eq!(column(&user.get("/hpc/jobs").await, "Owner"), "LAB\\User1");
    assert_eq!(column(&admin.get("/hpc/jobs").await, "Owner"), "LAB\\user1");
    let record = json!({"actor": "user1", "action": "job.configure", "origin": "127.0.0.1, by admin"});
    assert_has(&portal.admin.list("/api/v1/audit").await[0], record);
    admin.with("x-ms-as-user", "nobody").get("/hpc/jobs").await.expect(404);
    admin.with("x-ms-as-user", "user1").get("/hpc/cluster/operations").await.expect(403);
    operator.with("x-ms-as-user", "user1").get("/hpc/jobs").await.expect(403);

    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"second_factor_roles": ["operator"]})).await.ok();
    assert_contains(&basic(&portal, "operator1", PASSWORD).get("/hpc/jobs").await.expect(401), "API token");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn someone_from_the_directory_comes_in_by_password_or_is_acted_as() {
    let portal = Portal::serve().ldap().start().await;
    portal.admin.with("x-ms-as-user", "user1").post("/hpc/jobs", json!({})).await.ok();
    let user = basic(&portal, "user1", &lab("LDAP_USER_PASSWORD"));
    assert_eq!(named(&user.get("/hpc/jobs/1").await.ok())["Owner"], "user1");
}
