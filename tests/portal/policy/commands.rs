use serde_json::json;

use super::*;

/// Words have one space between them, and `_` stands for a space within one that begins with a quote.
async fn cli(portal: &Portal, line: &str) -> Ran {
    let word = |word: &str| word.strip_prefix('\'').map_or(word.into(), |quoted| quoted.replace('_', " "));
    let words: Vec<String> = line.split(' ').map(word).collect();
    portal.cli(&words.iter().map(String::as_str).collect::<Vec<_>>()).await
}

#[tokio::test]
async fn an_administrator_keeps_the_rulebook_from_the_command_line() {
    let mut portal = Portal::up().cores(2).start().await;
    let user = portal.user("user1").await;
    for line in [
        "policy set mode=balanced half_life_seconds=3d licenses.Ansys=4 licenses.old=1 user_limits.cores=8",
        "policy set licenses.old=",
        "user-limits add user1 limits.active_jobs=1",
        "project add wing lead=user1 budget.core_hours=1000 shares=3",
        "project set WING budget.period=month",
        "job-template add short fields.time_limit_seconds.max=2h fields.exclusive.allowed=no members.people=user1,admin",
    ] {
        cli(&portal, line).await.ok();
    }
    assert_contains(&cli(&portal, "project add wing").await.refused(), "exists already");
    assert_contains(&cli(&portal, "policy set priority_bias=11").await.refused(), "Choose between 1 and 10");
    portal.restart().await;
    assert_contains(
        &cli(&portal, "policy show").await.ok(),
        "half_life_seconds=259200\nlicenses.ansys=4\nmode=balanced\n",
    );
    assert_contains(
        &cli(&portal, "project show wing").await.ok(),
        "budget.core_hours=1000.0\nbudget.cost=\nbudget.period=month\n",
    );
    assert_contains(&cli(&portal, "job-template list").await.ok(), "Time limit: at most 2 h. Exclusive: only no.");

    let job = user.submit(json!({"script": "sleep 600", "licenses": {"ansys": 3}, "template": "short"})).await;
    job.wait_for("running").await;
    until("the licences are in use", async || cli(&portal, "policy licenses").await.ok().contains("ansys    4      3"))
        .await;
    assert_ne!(user.post(&cluster("/jobs"), json!({"script": "true"})).await.status, 201);
    let longer = job.command("time-limit", json!({"time_limit_seconds": 7201})).await;
    assert_contains(&refusal(longer).1, "allows at most 2 h");

    let soon = cli(&portal, "reservation add course starts_at=+1h ends_at=+2h members.people=user1").await;
    assert_contains(&soon.stderr, &format!("job {} of user1 may still run on its nodes", job.id));
    assert_eq!(cli(&portal, "reservation add repairs starts_at=+3h ends_at=+4h maintenance=true").await.stderr, "");
    assert_contains(
        &cli(&portal, "reservation add other starts_at=now ends_at=+90m").await.refused(),
        "reserved for course",
    );
    assert_contains(&cli(&portal, "reservation set course nodes=node9").await.refused(), "no compute node node9");
    assert_eq!(user.get(&cluster("")).await.ok()["reservations"][1]["name"], "repairs");
    assert_eq!(user.get(&cluster("/choices")).await.ok()["reservations"], json!(["course"]));
    assert_contains(
        &refused(&user, json!({"script": "true", "reservation": "repairs"})).await.1,
        "You may use: course.",
    );
    cli(&portal, "user-limits delete user1").await.ok();
    user.submit(json!({"script": "true", "reservation": "Course"})).await;
}

#[tokio::test]
async fn a_job_is_held_changed_added_to_and_finished_from_the_command_line() {
    let portal = Portal::up().cores(2).start().await;
    let submit = "job submit --hold-until +1h --run-until-canceled --set tasks.0.name=first --node-prep true";
    cli(&portal, &format!("{submit} {} job progress 40 meshing", env!("CARGO_BIN_EXE_nodehouse"))).await.ok();
    let job = portal.admin.job(1);
    cli(&portal, "job submit --after 1 --valid-exit-codes 3 'exit_3").await.ok();
    assert_eq!(job.get().await["state"], "queued");
    cli(&portal, "job set 1 --priority lowest --name wing --hold-until now").await.ok();
    let running = job.wait_until(|job| job["progress"] == 40).await;
    assert_eq!(
        json!([running["progress_message"], running["priority"], running["name"]]),
        json!(["meshing", "lowest", "wing"])
    );

    assert_contains(
        &cli(&portal, "task add --after frist 1 true").await.refused(),
        "tasks[0].depends_on: The job has no task",
    );
    let (fixed, folder) = (portal.sandbox.path("fixed"), portal.sandbox.path("."));
    cli(&portal, &format!("task add --after first --set work_dir={} 1 ls fixed", folder.display())).await.ok();
    job.wait_until(|job| job["subtasks"]["failed"] == 1).await;
    std::fs::write(fixed, "").unwrap();
    cli(&portal, "job rerun-failed 1 --memory 100MB").await.ok();
    let task = portal.admin.wait_until(&job.path("/tasks/3"), |task| task["state"] == "finished").await;
    assert_eq!(task["spec"]["memory_mb"], 100);

    assert_eq!(portal.admin.job(2).get().await["state"], "queued");
    cli(&portal, "job finish 1").await.ok();
    job.wait_for("finished").await;
    portal.admin.job(2).wait_for("finished").await;
    assert_contains(&cli(&portal, "job submit --dry-run true").await.stderr, "It would start at once.");
}

#[tokio::test]
async fn a_script_spans_the_nodes_that_its_header_asks_for() {
    let portal = Portal::up().nodes(2).cores(2).start().await;
    for (header, wanted) in [("-N 2 --ntasks-per-node=1", "2 2 1\n"), ("-n 4", "2 4 2\n")] {
        let script = format!("#SBATCH {header}\necho $SLURM_NNODES $SLURM_NTASKS $SLURM_CPUS_ON_NODE");
        let job = portal.admin.submit(json!({"script": script})).await;
        assert_eq!(job.wait_for("finished").await["nodes"], "node[1-2]");
        assert_eq!(job.output().await, wanted);
    }
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn the_rulebook_and_workflows_are_kept_in_a_browser() {
    let portal = Portal::up().cores(2).start().await;
    portal.user("user1").await;
    portal.user("user2").await;
    let given = json!({"link": link_in(&portal.head.log()), "password": PASSWORD, "folder": portal.sandbox.shared_folder("work")});
    portal.browse("policy", given.clone()).await;
    portal.browse("workflows", given).await;
}
