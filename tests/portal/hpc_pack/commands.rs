use std::process::Command;

use super::*;
use crate::queue::gate;

/// Runs a script for bash, as the administrator and with the links on its PATH.
async fn script(portal: &Portal, text: &str) -> Ran {
    let (client, mut bash) = (portal.cli_command(&portal.admin_token, &[]), Command::new("bash"));
    bash.env_clear().envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    bash.current_dir(portal.sandbox.path(""));
    run(bash, &format!("set -e; PATH=$PWD/bin:$PATH\n{text}")).await
}

async fn with_links(setup: Setup) -> Portal {
    let portal = setup.start().await;
    for _ in 0..2 {
        portal.cli(&["links", "bin"]).await.ok();
    }
    portal
}

#[tokio::test]
async fn a_script_builds_submits_lists_and_stops_jobs() {
    let portal = with_links(Portal::up().cores(2)).await;
    let built = "job new /JobName:wing -priority:Lowest '/jobenv:A=1;B=2' /scheduler:localhost
        job add !! /name:solve /parametric:2-6:2 /env:C=3 /workdir:$PWD '/stdout:out**.txt' /bin/echo '$A$B$C' '*'
        job add !! /depend:solve /numcores:2 /workdir:$PWD cat 'out*' '>' all '&&' echo 'two  words'
        job list /state:configuring
        job submit /id:!! /runtime:1:30";
    let ran = script(&portal, built).await;
    assert_eq!(ran.stderr, "");
    let printed = "Created job, ID: 1\nTask 1.1 added.\nTask 1.2 added.\n\
        Id         Owner                Name                 State        Priority        Resource Request\n\
        ---------- -------------------- -------------------- ------------ --------------- ------------------\n\
        1          admin                wing                 Configuring  Lowest          *-* cores\n\
        Job has been submitted. ID: 1.\n";
    assert_eq!(ran.ok(), printed);
    assert_eq!(portal.admin.job(1).wait_for("finished").await["time_limit_seconds"], 5400);
    assert_eq!(std::fs::read_to_string(portal.sandbox.path("all")).unwrap(), "123 2\n123 4\n123 6\n");
    let shown = script(&portal, "job view 1; job listtasks 1 /expand; task view 1.2 /peekoutput; job view 1 /history")
        .await
        .ok();
    for (label, value) in [
        ("State", "Finished"),
        ("Task Id", "1.1.3"),
        ("Task Type", "Parametric Sweep Task"),
        ("Resource Request", "2-2 cores"),
        ("Output", "two  words\ntwo  words"),
    ] {
        assert_contains(&shown, &format!("{label:32}: {value}\n"));
    }

    portal.sandbox.write("job.xml", r"<Job Name='file' Pool='x'><Tasks><Task CommandLine='sleep 600'/></Tasks></Job>");
    let ran =
        script(&portal, "job submit /jobfile:job.xml /jobname:flag; job submit /numnodes:1 /holduntil:60 sleep 600")
            .await;
    assert_contains(&ran.stderr, "job.xml: Line 1: Pool has no effect");
    assert_eq!(ran.ok(), "Job has been submitted. ID: 2.\nJob has been submitted. ID: 3.\n");
    portal.admin.job(2).wait_for("running").await;
    let changed = "job modify 3 /addexcludednodes:n7,n8; job modify !! /removeexcludednodes:N7 /progress:5; job view !! /detailed";
    assert_contains(&script(&portal, changed).await.ok(), &format!("{:32}: n8\n", "ExcludedNodes"));
    let listed =
        script(&portal, "job list /jobname:'FL*' | tail -n +3; node listcores /jobid:2 | tail -n +3").await.ok();
    assert_eq!(
        Vec::from_iter(listed.split_whitespace()).join(" "),
        "2 admin flag Running Normal *-* cores node1 - 0 TaskRunning 2"
    );
    script(&portal, "job cancel 3 /message:enough; task cancel 2.1 /force").await.ok();
    assert_eq!(portal.admin.job(3).wait_for("canceled").await["reason"], "Canceled by admin (enough).");
    portal.admin.job(2).wait_for("failed").await;
    assert_eq!(
        script(&portal, "job clone 1; job submit 4").await.ok(),
        "Created job, ID: 4\nJob has been submitted. ID: 4.\n"
    );

    for (wrong, cause) in [
        ("job submit /numcore:2 true", "job: there is no option /numcore"),
        ("job submit /numcores:9 true", "It needs 9 units"),
        ("job new /priority:high", "is not Lowest"),
        ("job view 99", "has no job 99"),
        ("task view 1", "JOB.TASK"),
        ("HOME=$PWD/other job view !!", "there was none"),
    ] {
        assert_contains(&script(&portal, wrong).await.refused(), cause);
    }
    assert_eq!(portal.admin.list(&cluster("/jobs")).await.len(), 4);
    assert_contains(&script(&portal, "job add /?").await.ok(), "/parametric:");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn the_last_job_is_known_in_a_container_that_cannot_see_its_session() {
    let portal = with_links(Portal::up().nodes(0)).await;
    let shown = script(&portal, "unshare --pid --fork sh -ec 'job new /jobname:wing; job view !!'").await.ok();
    assert_contains(&shown, ": wing\n");
}

#[tokio::test]
async fn a_script_operates_nodes_and_copies_files() {
    let portal = with_links(Portal::up().nodes(2).cores(2)).await;
    let listed = "Node Name           State       Max Run Idle Availability    Cost Per Hour\n\
        ------------------- ----------- --- --- ---- --------------- -------------\n\
        node1               Online      2   0   2    AlwaysOn\n\
        node2               Offline     2   0   0    AlwaysOn\n";
    assert_eq!(script(&portal, "node offline NODE2; node list /group:ComputeNodes").await.ok(), listed);
    assert_contains(&script(&portal, "node pause node2").await.refused(), "offline already");
    assert_contains(&script(&portal, "node online /all; node view node2 /history").await.ok(), "brought online");

    let block = |title: &str| format!("{rule} {title} {rule}\n", rule = "-".repeat(26));
    let [one, two, summary] = ["node1 returns 0", "node2 returns 0", "Summary"].map(block);
    let printed = script(&portal, "clusrun /nodegroup:ComputeNodes /env:A=same echo '$A'").await.ok();
    assert!(printed.contains(&format!("{one}same\n\n")) && printed.contains(&format!("{two}same\n\n")), "{printed}");
    assert!(printed.ends_with(&format!("{summary}2 Nodes succeeded\n0 Nodes failed\n")), "{printed}");
    let failed = script(&portal, "clusrun '/nodes:NODE*' /exclude:node1 /outputdir:said 'echo no; exit 3'").await;
    assert!(!failed.status.success() && failed.stdout.contains(&block("node2 returns 3")), "{failed:?}");
    assert_eq!(std::fs::read_to_string(portal.sandbox.path("said/node2.txt")).unwrap(), "no\n");

    let copying = "printf '1\\n2\\n3\\n' > a.log; cp a.log b.log; on='/targetnode:node1'
        hpcfile put $on '/file:*.log' /destfile:$PWD/far/deep /quiet
        hpcfile put $on /file:a.log /destfile:$PWD/far/start /head:3 /quiet
        hpcfile get $on /file:$PWD/far/deep/b.log /tail:2 /lines /stdout
        hpcfile get $on /file:$PWD/far/start /destfile:back /quiet; cat back; echo
        hpcfile del $on \"/file:$PWD/far/deep/*\" /quiet; touch far/deep/left
        hpcfile dir $on /dir:$PWD/far /s | awk '/M /{print $NF}'";
    assert_eq!(script(&portal, &copying.replace(".log", ".dat")).await.ok(), "2\n3\n1\n2\ndeep\nstart\nleft\n");
    let nowhere = "hpcfile put /targetnode:node1 /file:a.dat /destfile:$PWD/none/a /nofoldercreation";
    assert_contains(&script(&portal, nowhere).await.refused(), "has no folder");

    std::fs::create_dir(portal.sandbox.path("used")).unwrap();
    portal.sandbox.write("used/node", "another program");
    assert_contains(&portal.cli(&["links", "used"]).await.refused(), "has its own node");
    assert_eq!(std::fs::read_dir(portal.sandbox.path("used")).unwrap().count(), 1);
}

#[tokio::test]
async fn what_is_refused_changes_nothing_and_a_task_gets_its_words_and_streams_as_on_windows() {
    let portal = with_links(Portal::up().cores(1)).await;
    let lines = r#"job new /numcores:1
        ! job submit /id:!! /nodegroup:nosuch echo twice
        ! job add !! /numnodes:1 true
        job submit /id:!! /workdir:$PWD /stdout:out echo "it's" 'f(1)' ';' echo wrong '>&2'
        job new; ! job add !! /numnodes:1 /runtime:zz true; job add !! /numcores:1 true; ! job add !! /numnodes:1 true"#;
    script(&portal, lines).await.ok();
    assert_eq!(portal.admin.job(1).wait_for("finished").await["subtasks"]["finished"], 1);
    assert_eq!(std::fs::read_to_string(portal.sandbox.path("out")).unwrap(), "it's f(1)\n");
    let task = portal.admin.get("/hpc/jobs/1/tasks?$filter=TaskIds eq 1.1&properties=Output,StdErrFilePath").await;
    assert_eq!([column(&task, "Output"), column(&task, "StdErrFilePath")], ["wrong\n", ""]);
    assert_eq!(portal.admin.get(&cluster("/jobs/2/spec")).await.ok()["unit"], "core");

    for change in [json!({"MinCores": 8, "MaxCores": 16}), json!({"UnitType": "Node"}), json!({"MinCores": 4})] {
        portal.admin.send(Method::PUT, "/hpc/jobs/2", listed(change)).await.ok();
    }
    assert_has(
        &named(&portal.admin.get("/hpc/jobs/2").await.ok()),
        json!({"MinNodes": "1", "AutoCalculateMin": "True"}),
    );

    let waiting =
        format!("job new; job add !! /name:a '{}'; job add !! /depend:a true; job submit /id:!!", gate(&portal, "go"));
    script(&portal, &format!("{waiting}; task cancel 3.2 /message:needless; touch go")).await.ok();
    assert_contains(portal.admin.job(3).wait_for("failed").await["reason"].as_str().unwrap(), "needless");
    assert_eq!(column(&portal.admin.get("/hpc/jobs?$filter=JobState eq 257").await, "Id"), "3 2");
}
