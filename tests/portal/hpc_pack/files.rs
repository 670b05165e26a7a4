use super::*;

const JOB: &str = r#"<Job Name="wing" RuntimeSeconds="600" EstimatedProcessMemory="512"><Tasks>
<Task Name="solve" CommandLine="echo case ***" Type="ParametricSweep" StartValue="7" EndValue="9" />
</Tasks></Job>"#;

async fn send(client: &Client, path: &str, file: impl Into<reqwest::Body>) -> Reply {
    Reply::to(client.request(Method::POST, &cluster(path)).body(file)).await
}

#[tokio::test]
async fn a_job_file_is_checked_submitted_and_exported_without_loss() {
    let portal = Portal::up().cores(2).start().await;
    let utf16 = Vec::from_iter(format!("\u{feff}{JOB}").encode_utf16().flat_map(u16::to_le_bytes));
    portal.sandbox.write("job.xml", &utf16);
    let check = async |file| run(portal.sandbox.nodehouse(&["job", "check", file, "--json"]), "").await;
    let warnings = ["Line 1: EstimatedProcessMemory has no effect here."];
    let report =
        json!({"name": "wing", "time_limit_seconds": 600, "memory_mb": null, "subtasks": 3, "warnings": warnings});
    assert_has(&serde_json::from_str(&check("job.xml").await.ok()).unwrap(), report);
    let backwards = JOB.replace("\"9\"", "\"1\"");
    portal.sandbox.write("wrong.xml", &backwards);
    assert_contains(&check("wrong.xml").await.refused(), "Line 2: The sweep ends at 1");
    assert_contains(&send(&portal.admin, "/jobs", backwards).await.expect(422), "Line 2: The sweep ends at 1");

    assert_eq!(send(&portal.admin, "/jobs", utf16).await.ok()["warnings"], json!(warnings));
    portal.admin.job(1).wait_for("finished").await;
    assert_eq!(portal.admin.job(1).output().await, "case 007\n");
    let tasks = json!([{"script": "#!/bin/sh\nls *", "group": "first", "retries": 1}, {"command": "true", "depends_on_groups": ["first"]}]);
    portal.admin.submit(json!({"held": true, "cores": 2, "work_dir": "/", "env": {"EMPTY": ""}, "tasks": tasks})).await;
    for id in [1, 2] {
        let export = portal.cli(&["job", "export", &id.to_string()]).await.ok();
        let copy = send(&portal.admin, "/jobs", export).await.ok()["id"].as_i64().unwrap();
        let spec = async |id| portal.admin.get(&portal.admin.job(id).path("/spec")).await.ok();
        assert_eq!(spec(copy).await, spec(id).await);
    }
    portal.sandbox.write("task.xml", portal.cli(&["job", "export", "1", "--task", "1"]).await.ok());
    portal.cli(&["task", "add", "--xml", "task.xml", "2"]).await.ok();
    assert_eq!(portal.admin.job(2).get().await["subtasks"]["queued"], 5);
    portal.cli(&["job", "submit", "--wait", "--spec", "job.xml"]).await.ok();
}

#[tokio::test]
async fn a_template_file_limits_jobs_and_keeps_the_members_of_the_one_that_it_replaces() {
    let portal = Portal::up().nodes(0).start().await;
    portal.cli(&["job-template", "add", "short", "members.people=admin"]).await.ok();
    let file = r#"<JobTemplate Name="short"><TemplateItem PropertyName="RuntimeSeconds" Default="60" MaxVal="300"/></JobTemplate>"#;
    portal.sandbox.write("short.xml", file);
    portal.cli(&["job-template", "import", "short.xml"]).await.ok();
    assert_contains(
        &send(&portal.admin, "/jobs", JOB.replace("<Job", "<Job JobTemplate='Short'")).await.expect(422),
        "at most 5 min",
    );
    let saved = portal.admin.get(&cluster("/job-templates/short")).await.ok();
    assert_eq!(saved["members"]["people"], json!(["admin"]));
    let export = portal.cli(&["job-template", "export", "short"]).await.ok();
    portal.cli(&["job-template", "delete", "short"]).await.ok();
    send(&portal.admin, "/job-templates", export).await.ok();
    assert_eq!(portal.admin.get(&cluster("/job-templates/short")).await.ok(), saved);
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn files_are_imported_and_exported_in_the_browser() {
    let portal = Portal::up().cores(2).start().await;
    portal.add_user("admin1", &["admin"], Some(&me())).await;
    portal.browse("hpc-pack", json!({"password": PASSWORD, "job": JOB})).await;
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn a_job_file_runs_on_slurm_and_shows_in_the_rest_api() {
    let slurm = crate::slurm::lab::Slurm::start("").await;
    let (portal, _agent) = crate::slurm::lab::connect(Portal::serve().config(&slurm.entry("200ms"))).await;
    let (user, folder) =
        (portal.add_user("user1", &["user"], Some("user1")).await, portal.sandbox.shared_folder("work"));
    let task =
        format!("<Task CommandLine='echo $SLURM_CPUS_PER_TASK' MinCores='2' WorkDirectory='{}'/>", folder.display());
    let made = send(&user, "/jobs", format!("<Job MinCores='2' MaxCores='2'><Tasks>{task}</Tasks></Job>")).await.ok();
    let job = user.job(made["id"].as_i64().unwrap());
    job.wait_for("finished").await;
    assert_eq!(job.output().await, "2\n");
    assert_eq!(column(&user.get(&format!("/hpc/jobs/{}/tasks", job.id)).await, "State"), "Finished");
    assert_contains(&send(&user, "/jobs", JOB).await.expect(422), "Line 2: The scheduler of");
    user.post("/hpc/jobs", json!({})).await.expect(409);
}
