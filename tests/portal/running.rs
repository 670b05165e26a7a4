//! What a job gets on its node, where its output goes, and how it is stopped.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// The numbers among the words of a text.
pub fn pids_in(text: &str) -> Vec<u32> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

pub async fn set_grace(portal: &Portal, seconds: u32) {
    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"cancel_grace_seconds": seconds})).await.ok();
}

fn command(line: &str, mut spec: Value) -> Value {
    spec["tasks"] = json!([{"command": line}]);
    spec
}

async fn output_of(client: &Client, spec: Value) -> String {
    let job = client.submit(spec).await;
    job.wait_for("finished").await;
    job.output().await
}

async fn reason_for_failure(client: &Client, spec: Value) -> String {
    client.submit(spec).await.wait_for("failed").await["reason"].as_str().unwrap().into()
}

/// One node that uses cgroups where it may, and one that never does. Each is in a group of its own name.
async fn nodes_with_and_without_cgroups(portal: &Portal) -> [(&'static str, Agent); 2] {
    let mut plain = portal.agent_command("plain", 2, &portal.join_token().await);
    plain.arg("--config").arg(portal.sandbox.write("plain.toml", "cgroups = false"));
    let nodes = [("usual", portal.add_node("usual", 2).await), ("plain", portal.join("plain", plain).await)];
    portal.bring_online("plain").await;
    for (name, _) in &nodes {
        portal.admin.send(Method::PATCH, &cluster(&format!("/nodes/{name}")), json!({"groups": [name]})).await.ok();
    }
    nodes
}

#[tokio::test]
async fn cancel_sends_term_to_the_whole_tree_and_lets_it_finish_within_the_grace_period() {
    let portal = Portal::serve().start().await;
    let user1 = portal.user("user1").await;
    set_grace(&portal, 3600).await;
    let script = r#"
        saver() { trap "sleep 1; echo saved > $1; exit" TERM; touch $1; while :; do sleep 600 & wait; done; }
        export -f saver
        saver child &
        (setsid bash -c 'saver daemon' &)
        saver paused & paused=$!
        until [ -e child -a -e daemon -a -e paused ]; do sleep 0.05; done
        kill -STOP $paused
        echo ready
        saver parent"#;
    for (node, _agent) in nodes_with_and_without_cgroups(&portal).await {
        let folder = portal.sandbox.shared_folder(&format!("on-{node}"));
        let job = user1.submit(json!({"script": script, "work_dir": folder, "node_groups": [node]})).await;
        until("all have set their traps", async || folder.join("parent").exists()).await;
        job.cancel().await.ok();
        job.wait_for("canceled").await;
        for name in ["parent", "child", "daemon", "paused"] {
            assert_eq!(fs::read_to_string(folder.join(name)).unwrap(), "saved\n", "{name} on {node}");
        }
    }
}

#[tokio::test]
async fn what_ignores_term_is_killed_after_the_grace_period_whether_its_job_is_canceled_or_just_ends() {
    let portal = Portal::serve().start().await;
    let user1 = portal.user("user1").await;
    set_grace(&portal, 1).await;
    let stubborn = "trap '' TERM; sleep 600 & echo $!; (setsid env -i sleep 600 & echo $!); echo $$ ready";
    for (node, _agent) in nodes_with_and_without_cgroups(&portal).await {
        let on_node = |line: &str| command(line, json!({"node_groups": [node]}));
        let (canceled, ended) =
            (user1.submit(on_node(&format!("{stubborn}; wait"))).await, user1.submit(on_node(stubborn)).await);
        let pids = pids_in(&(canceled.wait_for_output("ready").await + &ended.wait_for_output("ready").await));
        assert_eq!(pids.len(), 6);
        canceled.cancel().await.ok();
        canceled.wait_for("canceled").await;
        ended.wait_for("finished").await;
        portal.admin.wait_until(&cluster(&format!("/nodes/{node}")), |node| node["cores_in_use"] == 0).await;
        assert_eq!(pids.into_iter().find(|pid| is_alive(*pid)), None, "on {node}");
    }
}

#[tokio::test]
async fn a_keeper_that_is_killed_leaves_nothing_of_its_job_behind() {
    let portal = Portal::serve().start().await;
    let user1 = portal.user("user1").await;
    let line = "(setsid sleep 600 & echo $!); (env -i sleep 600 & echo $!); echo $$ $PPID ready; sleep 600";
    for (node, _agent) in nodes_with_and_without_cgroups(&portal).await {
        let job = user1.submit(command(line, json!({"node_groups": [node]}))).await;
        let pids = pids_in(&job.wait_for_output("ready").await);
        signal(pids[3], Signal::KILL);
        assert_contains(job.wait_for("failed").await["reason"].as_str().unwrap(), "keeper");
        assert_eq!(pids.into_iter().find(|pid| is_alive(*pid)), None, "on {node}");
    }
}

#[tokio::test]
async fn a_job_is_stopped_at_its_time_limit_and_says_so() {
    let portal = Portal::up().start().await;
    let task = json!({"command": "sleep 600", "sweep": {"start": 1, "end": 100}});
    let job = portal.admin.submit(json!({"time_limit_seconds": 2, "tasks": [task]})).await.wait_for("failed").await;
    assert_contains(job["reason"].as_str().unwrap(), "time limit");
    assert_eq!([&job["subtasks"]["running"], &job["subtasks"]["queued"], &job["cores_in_use"]], [0, 0, 0]);
    let at = |field: &str| job[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    assert!(at("ended_at").duration_since(at("started_at")).as_millis() >= 1900, "{job}");
}

#[tokio::test]
async fn a_job_that_cannot_start_names_the_cause_and_leaves_the_node_well() {
    let portal = Portal::up().start().await;
    let (file, missing) = (portal.sandbox.write("a-file", ""), portal.sandbox.path("missing"));
    for (spec, cause) in [
        (command("true", json!({"work_dir": missing})), format!("folder {} does not exist", missing.display())),
        (command("true", json!({"work_dir": file})), "cannot be entered".into()),
        (command("true", json!({"stdout": missing.join("out")})), "its folder does not exist".into()),
        (command("true", json!({"stderr": "/"})), "is a directory".into()),
        (command("true", json!({"stderr": "/dev/stdout"})), "cannot be an output file".into()),
        (json!({"script": "#!/no/such/shell\ntrue"}), "interpreter /no/such/shell does not exist".into()),
        (command("no-such-program", json!({})), "a command was not found".into()),
    ] {
        assert_contains(&reason_for_failure(&portal.admin, spec).await, &cause);
    }
    let stranger = portal.add_user("user9", &[], Some("no-such-account")).await;
    // An agent without root is known beforehand to run only its own account's work.
    let cause = match is_root() {
        true => reason_for_failure(&stranger, command("true", json!({}))).await,
        false => stranger.post(&cluster("/jobs"), command("true", json!({}))).await.expect(409),
    };
    assert_contains(&cause, "no-such-account");
    assert_eq!(output_of(&portal.admin, command("echo well", json!({}))).await, "well\n");
}

#[tokio::test]
async fn a_task_gets_the_login_environment_then_the_jobs_variables_then_its_own() {
    let portal = Portal::serve().start().await;
    let (home, user1) = (portal.sandbox.shared_folder("home"), portal.user("user1").await);
    let profile = "echo Welcome; echo >> ~/logins; read -r answer; export A=login B=login C=login";
    for name in [".profile", ".zprofile"] {
        fs::write(home.join(name), profile).unwrap();
    }
    let _agent = portal.add_node("cn01", 2).await;
    let line = "echo $A $B $C $NODEHOUSE_{JOB_NAME,NODE,TASK,SUBTASK,VALUE,CORES} $(umask); pwd";
    let task = json!({"command": line, "env": {"C": "task"}, "sweep": {"start": 5, "end": 9}});
    let output = output_of(&user1, json!({"name": "x", "env": {"B": "job", "C": "job"}, "tasks": [task]})).await;
    assert_eq!(output, format!("login job task x cn01 1 1 5 1 0022\n{}\n", home.display()));
    assert_eq!(fs::read_to_string(home.join("logins")).unwrap(), "\n", "one login serves the whole sweep");

    let brought_along = command("echo $A $B", json!({"base_env": {"A": "caller"}}));
    assert_eq!(output_of(&user1, brought_along).await, "caller\n");
    for name in [".profile", ".zprofile"] {
        fs::write(home.join(name), "export A=login; exit").unwrap();
    }
    assert_contains(&output_of(&user1, command("true", json!({}))).await, "without your login environment");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn lmod_loads_modules_in_login_files_commands_and_scripts() {
    let portal = Portal::serve().start().await;
    let home = portal.sandbox.shared_folder("home");
    for name in ["compiler", "solver"] {
        let bin = portal.sandbox.shared_folder(&format!("home/{name}"));
        std::os::unix::fs::symlink("/bin/pwd", bin.join(name)).unwrap();
        let module = format!("prepend_path('PATH', '{}')", bin.display());
        fs::write(portal.sandbox.shared_folder(&format!("home/modules/{name}")).join("1.0.lua"), module).unwrap();
    }
    fs::write(home.join(".profile"), "module use ~/modules; module load compiler").unwrap();
    let (user1, _agent) = (portal.user("user1").await, portal.add_node("cn01", 2).await);
    let lines = "module load solver && command -v compiler solver && echo $LOADEDMODULES";
    let home = home.display();
    for spec in [command(lines, json!({})), json!({"script": format!("#!/bin/bash\r\n{lines}\r\n")})] {
        let output = output_of(&user1, spec).await;
        assert_contains(&output, &format!("{home}/compiler/compiler\n"));
        assert!(output.ends_with("compiler/1.0:solver/1.0\n"), "{output}");
    }
    let failed = user1.run("module load missing").await.wait_for("failed").await;
    assert_contains(failed["last_error"].as_str().unwrap(), "\"missing\"");
}

#[tokio::test]
async fn output_goes_to_the_files_that_the_job_names() {
    let portal = Portal::up().cores(2).start().await;
    let folder = portal.sandbox.shared_folder("작업 folder");
    fs::write(folder.join("out-2.txt"), "left by an earlier job\n").unwrap();
    let line = "echo out $NODEHOUSE_VALUE; echo error $NODEHOUSE_VALUE >&2; [ $NODEHOUSE_VALUE != 3 ]";
    let task = json!({"command": line, "sweep": {"start": 1, "end": 3}});
    let spec = json!({"work_dir": folder, "stdout": "out-{value}.txt", "stderr": "{job}.err", "tasks": [task]});
    let job = portal.admin.submit(spec).await;
    assert_contains(job.wait_for("failed").await["last_error"].as_str().unwrap(), "error 3");
    assert_eq!(fs::read_to_string(folder.join("out-2.txt")).unwrap(), "out 2\n");
    assert_eq!(portal.admin.get(&job.path("/output?subtask=2")).await.expect(200), "out 2\n");

    let errors = portal.admin.get(&job.path("/output?stream=stderr")).await.expect(200);
    assert_eq!(errors, fs::read_to_string(folder.join(format!("{}.err", job.id))).unwrap());
    assert_eq!(std::collections::BTreeSet::from_iter(errors.lines()), ["error 1", "error 2", "error 3"].into());
    fs::remove_file(folder.join("out-1.txt")).unwrap();
    assert_contains(&portal.admin.get(&job.path("/output")).await.expect(404), "out-1.txt");
}

#[tokio::test]
async fn kept_output_arrives_live_is_bounded_and_outlasts_its_node() {
    let portal = Portal::serve().start().await;
    let (user1, mut agent) = (portal.user("user1").await, portal.add_node("cn01", 2).await);
    let in_folder = |line| command(line, json!({"work_dir": portal.sandbox.shared_folder("work")}));
    let live = user1.submit(in_folder("printf 'no line end'; until [ -e go ]; do sleep 0.05; done; echo . >&2")).await;
    live.wait_for_output("no line end").await;
    portal.sandbox.write("work/go", "");
    let flood = user1.run("seq 4000000").await;
    let in_file = user1.submit(command("echo filed", json!({"stdout": portal.sandbox.path("work/out")}))).await;
    for job in [&live, &flood, &in_file] {
        job.wait_for("finished").await;
    }

    agent.process.kill();
    portal.admin.delete(&cluster("/nodes/cn01")).await.ok();
    assert_eq!(live.output().await, "no line end.\n");
    let kept = user1.get(&flood.path("/output")).await;
    let [offset, size] = ["nodehouse-offset", "nodehouse-size"].map(|name| kept.header(name).parse::<usize>().unwrap());
    assert_eq!((size, offset + kept.text.len()), (30_888_896, size));
    assert!(offset > size / 2 && kept.text.ends_with("3999999\n4000000\n"), "from {offset}");

    assert_contains(&user1.get(&in_file.path("/output")).await.expect(503), "login node");
    let _login = portal.add_node("login01", 1).await;
    portal.admin.send(Method::PATCH, &cluster("/nodes/login01"), json!({"roles": ["login"]})).await.ok();
    assert_eq!(in_file.output().await, "filed\n");
}

#[tokio::test]
async fn a_file_that_tasks_share_keeps_what_each_wrote_through_a_requeue() {
    let portal = Portal::up().start().await;
    let folder = portal.sandbox.shared_folder("work");
    let tasks = json!([{"command": "echo first; ! mkdir once 2>&-", "depends_on": ["other"]}, {"name": "other", "command": "echo other"}]);
    let job = portal.admin.submit(json!({"work_dir": folder, "stdout": "all.log", "tasks": tasks})).await;
    job.wait_for("failed").await;
    portal.admin.post(&job.path("/requeue"), json!({})).await.ok();
    job.wait_for("finished").await;
    assert_eq!(job.output().await, "other\nfirst\nfirst\n");
}
