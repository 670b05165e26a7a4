//! What a job has of its node, what the site runs around it, and when a node finds itself unfit.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;
use crate::readings::join_with;

async fn node_with(portal: &Portal, name: &str, settings: &str) -> Agent {
    let agent = join_with(portal, name, settings).await;
    portal.bring_online(name).await;
    agent
}

async fn note_of(portal: &Portal, name: &str) -> String {
    portal.wait_for_node(name, "name", name).await["limits_note"].as_str().unwrap().into()
}

/// Its first line, while it goes on holding what it has.
async fn first_line(user: &Client, mut job: Value, command: &str) -> String {
    job["tasks"] = json!([{"command": format!("echo $({command}); sleep 600")}]);
    user.submit(job).await.wait_for_output("\n").await.trim().into()
}

/// The agent's setting for a script that runs in the sandbox.
fn site_script(portal: &Portal, setting: &str, text: &str) -> String {
    let path = portal.sandbox.write(setting, format!("#!/bin/bash\ncd {}\n{text}", portal.sandbox.path("").display()));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();
    format!("{setting} = '{setting}'\n")
}

fn read(portal: &Portal, name: &str) -> String {
    std::fs::read_to_string(portal.sandbox.path(name)).unwrap_or_default()
}

/// Waits until it has been taken out of service.
async fn reason_of(portal: &Portal, name: &str) -> String {
    let node = portal.admin.wait_until(&cluster(&format!("/nodes/{name}")), |node| node["state"] != "online").await;
    node["reason"].as_str().unwrap().into()
}

#[tokio::test]
async fn tasks_are_pinned_to_their_own_cores_unless_the_node_offers_more_than_it_has() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count();
    if std::thread::available_parallelism().unwrap().get() < cpus.max(2) as usize {
        return not_checked("pinning, because this machine has one CPU, or only a share of its CPUs' time");
    }
    let portal = Portal::serve().start().await;
    let _agents = [portal.add_node("cn01", 2).await, portal.add_node("cn02", cpus + 1).await];
    let user = portal.user("user1").await;
    let look = "awk '/Cpus_allowed_list/ { print $2 }' /proc/self/status; echo $CCP_COREIDS";
    let seen = [
        first_line(&user, json!({"nodes": "cn01"}), look).await,
        first_line(&user, json!({"nodes": "cn01"}), look).await,
    ];
    let [(first, first_told), (second, second_told)] = seen.each_ref().map(|line| line.split_once(' ').unwrap());
    assert!(first != second && first == first_told && second == second_told, "{seen:?}");
    assert_contains(&note_of(&portal, "cn01").await, "Tasks are pinned");

    assert_eq!(first_line(&user, json!({"nodes": "cn02"}), "nproc").await, cpus.to_string());
    assert_contains(
        &note_of(&portal, "cn02").await,
        &format!("because the agent offers {} cores and has {cpus}", cpus + 1),
    );
}

/// Two harmless devices stand in for the GPUs.
#[tokio::test]
async fn a_job_sees_and_opens_only_its_own_gpus() {
    let portal = Portal::serve().start().await;
    let gpus = ["zero", "full"].map(|it| format!("[[gpu]]\nid = 'GPU-{it}'\nmodel = '{it}'\nfiles = ['/dev/{it}']\n"));
    let _agent = node_with(&portal, "gpu1", &gpus.concat()).await;
    let is_fenced = note_of(&portal, "gpu1").await.contains("can open only its own GPUs");
    #[cfg(feature = "lab")]
    assert_eq!(is_fenced, crate::isolation::may_make_cgroups());
    let user = portal.user("user1").await;
    let look = "echo [${CUDA_VISIBLE_DEVICES-unset}] $NODEHOUSE_GPUS; for it in zero full; do true 2>&- < /dev/$it && echo $it; done";
    let expected =
        |told: &str, own: &str| format!("{told} {}", if is_fenced { own } else { "zero full" }).trim().to_owned();

    // The second task makes the job's allocation grow.
    let tasks = [
        json!({"command": "sleep 600"}),
        json!({"name": "wait", "command": "true"}),
        json!({"command": format!("echo $({look})"), "gpus": 1, "depends_on": ["wait"]}),
    ];
    let growing = user.submit(json!({"gpu_type": "zero", "tasks": tasks})).await;
    user.wait_until(&growing.path("/tasks/3"), |task| task["state"] == "finished").await;
    assert_eq!(user.get(&growing.path("/output?task=3")).await.expect(200).trim(), expected("[GPU-zero] 1", "zero"));
    growing.cancel().await.ok();

    assert_eq!(first_line(&user, json!({"gpus": 1, "gpu_type": "full"}), look).await, expected("[GPU-full] 1", "full"));
    assert_eq!(first_line(&user, json!({"gpus": 1}), look).await, expected("[GPU-zero] 1", "zero"));
    assert_eq!(first_line(&user, json!({"env": {"CUDA_VISIBLE_DEVICES": "0"}}), look).await, expected("[] 0", ""));
}

#[tokio::test]
async fn a_run_is_told_of_itself_as_hpc_pack_would_tell_it() {
    let portal = Portal::serve().start().await;
    let _agent = portal.add_node("cn01", 4).await;
    portal.sandbox.write("in-7", "input\n");
    let command = "[ $NODEHOUSE_RETRY = 1 ] || exit 5; cat - $CCP_MPI_HOSTFILE; env | grep ^CCP_ | grep -v 'HOSTFILE\\|COREIDS' | LC_ALL=C sort";
    let task =
        json!({"command": command, "stdin": "in-{value}", "sweep": {"start": 7, "end": 7}, "time_limit_seconds": 600});
    let (user, folder) = (portal.user("user1").await, portal.sandbox.path(""));
    let job =
        user.submit(json!({"name": "probe", "cores": 2, "retries": 1, "work_dir": folder, "tasks": [task]})).await;
    job.wait_for("finished").await;
    let variables = format!(
        "CLUSTER_NAME=main;EXCLUSIVE=False;JOBID=1;JOBNAME=probe;JOBTEMPLATE=Default;JOBTYPE=Batch;NODES=1 cn01 2;\
        NODES_CORES=1 cn01 2;NUMCPUS=2;RERUNNABLE=True;RETRY_COUNT=1;RUNTIME=600;SCHEDULER=127.0.0.1;STDIN=in-7;\
        TASKCONTEXT=1.1;TASKID=1;TASKINSTANCEID=1;TASK_PREV_EXITCODE=5;WORKDIR={}",
        folder.display()
    );
    assert_eq!(job.output().await, format!("input\ncn01\nCCP_{}\n", variables.replace(';', "\nCCP_")));
}

#[tokio::test]
async fn the_sites_scripts_run_before_a_jobs_first_task_and_after_its_last_process() {
    let portal = Portal::serve().start().await;
    let prologue = "echo before $NODEHOUSE_JOB_ID $NODEHOUSE_ACCOUNT $NODEHOUSE_CORES ${MINE-} >> order; until [ -e go ]; do sleep 0.05; done";
    let epilogue = "[ -e /proc/$(cat stray) ] || echo after >> order";
    let settings = site_script(&portal, "prologue", prologue) + &site_script(&portal, "epilogue", epilogue);
    let mut agent = node_with(&portal, "cn01", &settings).await;
    let task = json!({"command": "setsid sleep 600 &> /dev/null & echo $! > stray; echo task >> order"});
    let job = json!({"cores": 2, "env": {"MINE": "x"}, "work_dir": portal.sandbox.path(""), "tasks": [task]});
    let job = portal.user("user1").await.submit(job).await;

    // A prologue whose agent has gone is run again.
    let before = format!("before 1 {} 2\n", me());
    until("the prologue runs", async || read(&portal, "order") == before).await;
    agent.process.restart();
    until("the prologue runs again", async || read(&portal, "order") == before.repeat(2)).await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(read(&portal, "order"), format!("{before}{before}task\nafter\n"));
}

#[tokio::test]
async fn a_node_whose_own_fault_keeps_a_job_from_starting_is_drained_and_the_job_loses_nothing() {
    let portal = Portal::serve().start().await;
    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"auto_drain_percent": 100})).await.ok();
    let prologue = site_script(
        &portal,
        "prologue",
        "[ $NODEHOUSE_NODE = cn01 ] || sleep 600; echo first; echo /scratch is full >&2; exit 3",
    );
    let agents = [
        node_with(&portal, "cn01", &prologue).await,
        node_with(&portal, "cn02", &format!("{prologue}script_seconds = 1")).await,
        node_with(&portal, "cn03", "").await,
    ];
    std::fs::remove_dir(agents[2].data.join("allocations")).unwrap();
    portal.sandbox.write("cn03/allocations", "");

    let user = portal.user("user1").await;
    let spec = json!({"tasks": [{"command": "echo $NODEHOUSE_NODE $NODEHOUSE_RETRY", "rerunnable": false}]});
    let jobs = [user.submit(spec.clone()).await, user.submit(spec.clone()).await, user.submit(spec).await];
    assert_contains(&reason_of(&portal, "cn01").await, " exited with 3: /scratch is full");
    assert_contains(&reason_of(&portal, "cn02").await, "did not end within 1 s");
    assert_contains(&reason_of(&portal, "cn03").await, "3 jobs in a row could not start");
    let _sound = portal.add_node("cn04", 1).await;
    for job in jobs {
        job.wait_for("finished").await;
        assert_eq!(job.output().await, "cn04 0\n");
    }
}

#[tokio::test]
async fn a_failed_epilogue_drains_the_node_and_leaves_the_job_finished() {
    let portal = Portal::serve().start().await;
    let _agent = node_with(&portal, "cn01", &site_script(&portal, "epilogue", "exit 1")).await;
    portal.user("user1").await.run("true").await.wait_for("finished").await;
    assert_contains(&reason_of(&portal, "cn01").await, "epilogue for job 1 exited with 1");

    portal.sandbox.write("wrong.toml", "prologue = 'missing'");
    let refusal = run(portal.sandbox.nodehouse(&["agent", "--config", "wrong.toml"]), "").await.refused();
    assert_contains(&refusal, "missing is not a program that can be run");
}

/// A process that cgroups v1 has frozen dies of no signal, as one that waits for a dead file server does not.
#[cfg(feature = "lab")]
#[tokio::test]
async fn a_job_that_cannot_be_killed_drains_its_node() {
    struct Freezer(std::path::PathBuf);
    impl Drop for Freezer {
        fn drop(&mut self) {
            _ = std::fs::write(self.0.join("freezer.state"), "THAWED");
            _ = std::fs::remove_dir(&self.0);
        }
    }
    let freezer = Freezer(format!("/sys/fs/cgroup/freezer/nodehouse-test-{}", std::process::id()).into());
    if std::fs::create_dir(&freezer.0).is_err() {
        return not_checked("a process that cannot be killed, because this machine has no freezer of cgroups v1");
    }
    let portal = Portal::serve().start().await;
    let _agent = node_with(&portal, "cn01", "kill_seconds = 1").await;
    crate::running::set_grace(&portal, 1).await;
    let job = portal.user("user1").await.run("echo $$ ready; exec sleep 600").await;
    let pid = crate::running::pids_in(&job.wait_for_output("ready").await)[0];
    let frozen = Freezer(freezer.0.clone());
    std::fs::write(frozen.0.join("cgroup.procs"), pid.to_string()).unwrap();
    std::fs::write(frozen.0.join("freezer.state"), "FROZEN").unwrap();
    job.cancel().await.ok();
    assert_contains(&reason_of(&portal, "cn01").await, "Job 1 has a process that cannot be killed");
    assert_eq!(job.get().await["state"], "running");
    drop(frozen);
    job.wait_for("canceled").await;
}

#[tokio::test]
async fn jobs_share_a_login_only_while_it_would_give_them_the_same() {
    let portal = Portal::up().start().await;
    let see = async || {
        let job = portal.admin.run("echo $MINE").await;
        job.wait_for("finished").await;
        job.output().await.trim().to_owned()
    };
    let until_shared = async |value: &str| {
        until("a job starts without a login", async || {
            let logins = read(&portal, "home/logins");
            assert_eq!(see().await, value);
            read(&portal, "home/logins") == logins
        })
        .await;
    };
    portal.sandbox.write("home/.bash_profile", "echo >> logins; export MINE=1; [ ! -e ~/later ] || . ~/later");
    until_shared("1").await;
    portal.sandbox.write("home/value", "2");
    portal.sandbox.write("home/later", "MINE=$(cat ~/value)");
    until_shared("2").await;
    portal.sandbox.write("home/value", "3");
    until_shared("3").await;
    portal.sandbox.write("home/.bash_profile", "export MINE=$(mktemp -p ~)");
    let seen = std::collections::BTreeSet::from([see().await, see().await, see().await, see().await]);
    assert_eq!(seen.len(), 4);
    portal.sandbox.write("home/.bash_profile", "echo hello >>/dev/stderr && export MINE=4");
    for _ in 0..4 {
        assert_eq!(see().await, "4");
    }
}
