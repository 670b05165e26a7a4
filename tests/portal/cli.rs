//! The command line, as people and scripts use it.

use serde_json::{Value, json};

use crate::harness::*;

async fn json_of(portal: &Portal, args: &[&str]) -> Value {
    serde_json::from_str(&portal.cli(args).await.ok()).unwrap()
}

/// The words of each line.
fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().map(|line| line.split_whitespace().collect()).collect()
}

#[tokio::test]
async fn a_job_gets_the_callers_words_folder_and_variables_but_not_their_token() {
    let portal = Portal::up().start().await;
    let folder = portal.sandbox.shared_folder("a folder");
    let submit = async |args: &[&str]| {
        let mut command = portal.cli_command(&portal.admin_token, &[&["job", "submit", "--wait"], args].concat());
        command.current_dir(&folder).env("COLOUR", "green");
        run(command, "").await.ok()
    };
    assert_eq!(
        submit(&["printf", "[%s]", "a  b", "$HOME", "it's", "", "--json"]).await,
        "[a  b][$HOME][it's][][--json]"
    );
    let line = "echo $PWD,$COLOUR,$SIZE,$NODEHOUSE_TOKEN";
    assert_eq!(submit(&["--env", "SIZE=a=1", line]).await, format!("{},green,a=1,\n", folder.display()));
    assert_eq!(submit(&["--login", "echo $COLOUR; [ $PWD = $HOME ]"]).await, "\n");
}

#[tokio::test]
async fn flags_and_files_become_the_job_that_the_api_shows() {
    let portal = Portal::up().nodes(0).start().await;
    let flags = "job submit --name a --project b --priority above-normal --cores 2 --max-cores 4 --memory 1.5GB \
        --time-limit 2h30m --node-group x,y --work-dir sub --stdout o{value} --stderr e --sweep -2-10:3 --no-rerun true";
    assert_eq!(portal.cli(&flags.split(' ').collect::<Vec<_>>()).await.ok(), "Submitted job 1\n");
    let spec = json_of(&portal, &["job", "spec", "1"]).await;
    let wanted = json!({
        "name": "a", "project": "b", "priority": "above_normal", "cores": 2, "max_cores": 4, "memory_mb": 1536,
        "time_limit_seconds": 9000, "node_groups": ["x", "y"], "work_dir": portal.sandbox.path("sub"),
        "stdout": "o{value}", "stderr": "e",
    });
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&spec[name], value, "{name}");
    }
    assert_eq!(spec["tasks"][0]["sweep"], json!({"start": -2, "end": 10, "step": 3}));
    assert_eq!(spec["tasks"][0]["rerunnable"], false);

    portal.sandbox.write("job.json", format!("\u{feff}{spec:#}").replace('\n', "\r\n"));
    for _ in 0..2 {
        let again = portal.cli(&["job", "submit", "--spec", "job.json", "--idempotency-key", "k"]).await;
        assert_eq!(again.ok(), "Submitted job 2\n");
    }
    assert_eq!(json_of(&portal, &["job", "spec", "2"]).await, spec);

    portal.sandbox.write("run.sh", "\u{feff}#!/bin/sh\r\necho hi\r\n");
    assert_eq!(json_of(&portal, &["job", "submit", "--script", "run.sh", "--json"]).await["name"], "run.sh");
    assert_eq!(json_of(&portal, &["task", "show", "3", "--json"]).await["spec"]["script"], "#!/bin/sh\necho hi\n");

    let preview =
        portal.cli(&["job", "submit", "--dry-run", "--sweep", "1-20", "--asterisk", "solve in**.dat"]).await.ok();
    assert_eq!(rows(&preview)[1].join(" "), "1 20 NODEHOUSE_VALUE=1 solve in01.dat NODEHOUSE_VALUE=20 solve in20.dat");
    assert_eq!(portal.admin.list(&cluster("/jobs")).await.len(), 3);
}

#[tokio::test]
async fn a_failed_job_fails_the_command_and_explains_itself_in_plain_text() {
    let portal = Portal::up().cores(2).start().await;
    let line = r"[ $NODEHOUSE_VALUE != 12 ] || { printf '\033[2Jno input\n' >&2; exit 3; }";
    let said = portal.cli(&["job", "submit", "--wait", "--name", "결과", "--sweep", "11-13", line]).await.refused();
    assert_contains(&said, "Job 1 has failed.");
    assert_contains(&portal.cli(&["job", "wait", "1"]).await.refused(), "Exited with 3");

    let shown = portal.cli(&["job", "show", "1"]).await.ok();
    assert_contains(&shown, "2 finished, 1 failed");
    assert!(shown.contains("no input") && !shown.contains('\x1b'), "{shown:?}");
    assert_eq!(
        rows(&portal.cli(&["job", "list", "--mine"]).await.ok())[1][..5],
        ["1", "결과", "admin", "failed", "3/3"]
    );
    assert_contains(&portal.cli(&["task", "list", "1"]).await.ok(), "2 finished, 1 failed");
    let failed = portal.cli(&["task", "attempts", "1", "--state", "failed"]).await.ok();
    assert_eq!(rows(&failed)[1][..5], ["2", "12", "failed", "3", "node1"]);
    assert_eq!(portal.cli(&["job", "output", "1", "--subtask", "2"]).await.ok(), "\x1b[2Jno input\n");
    let tail = json_of(&portal, &["task", "output", "1", "--subtask", "2", "--tail", "6", "--json"]).await;
    assert_eq!(tail, json!({"output": "input\n"}));

    assert_eq!(portal.cli(&["job", "requeue", "1"]).await.ok(), "Job 1 will run again.\n");
    assert_contains(&portal.cli(&["job", "history", "1"]).await.ok(), "requeued");
    assert_eq!(portal.cli(&["job", "clone", "1"]).await.ok(), "Submitted job 2\n");
}

#[tokio::test]
async fn output_is_followed_across_a_restart_of_the_head() {
    let mut portal = Portal::up().start().await;
    let line = "echo one; until [ -e go ]; do sleep 0.05; done; echo two";
    let command = portal.cli_command(&portal.admin_token, &["job", "submit", "--wait", line]);
    let mut waiter = portal.sandbox.start("waiter", command);
    waiter.wait_for_log("one\n").await;
    portal.head.kill();
    waiter.wait_for_log("still trying").await;
    portal.restart().await;
    portal.sandbox.write("go", "");
    assert!(waiter.exit().await.success());
    let said = waiter.log();
    assert_eq!(said.lines().filter(|line| !line.contains(' ')).collect::<Vec<_>>(), ["one", "two"], "{said}");
}

#[tokio::test]
async fn a_list_is_cut_with_a_note_and_one_refusal_spares_no_other_job() {
    let portal = Portal::up().nodes(0).start().await;
    assert_contains(&portal.cli(&["job", "list"]).await.ok(), "job submit");
    for _ in 0..3 {
        portal.admin.run("true").await;
    }
    let cut = portal.cli(&["job", "list", "--limit", "2"]).await;
    assert_contains(&cut.stderr, "--limit");
    assert_eq!(rows(&cut.ok()).len(), 3);
    assert_contains(&portal.cli(&["job", "cancel", "1", "9", "3"]).await.refused(), "9: Cluster main has no job 9");
    let active = json_of(&portal, &["job", "--json", "list", "--active"]).await;
    assert_eq!(active, json!({"items": [portal.admin.job(2).get().await], "next": null}));
}

#[tokio::test]
async fn on_a_node_it_needs_no_sign_in_and_gives_only_the_user_role() {
    let portal = Portal::serve().start().await;
    let agent = portal.add_node("cn01", 2).await;
    let operator = portal.add_user("user1", &["operator"], Some(&me())).await;
    let on_node = async |args: &[&str]| {
        let mut command = portal.sandbox.nodehouse(args);
        command.env("NODEHOUSE_SOCKET", &agent.socket);
        run(command, "").await
    };
    assert_contains(&on_node(&["job", "list"]).await.refused(), "cn01 is not a login node");
    let nested = operator.run(&format!("{:?} job show $NODEHOUSE_JOB_ID", portal.sandbox.path("nodehouse"))).await;
    nested.wait_for("finished").await;
    assert_contains(&nested.output().await, "running");

    portal.cli(&["node", "set", "cn01", "--role", "compute,login"]).await.ok();
    assert_eq!(on_node(&["job", "submit", "--wait", "echo hello"]).await.ok(), "hello\n");
    assert_eq!(operator.job(2).get().await["owner"], "user1");
    for args in [&["node", "offline", "cn01"], &["token", "create", "lasting"]] {
        assert_contains(&on_node(args).await.refused(), "NODEHOUSE_TOKEN");
    }
}

#[tokio::test]
async fn a_node_joins_with_the_printed_command_and_is_operated_by_name() {
    let portal = Portal::serve().start().await;
    let printed = portal.cli(&["node", "invite"]).await.ok();
    let mut command = portal.sandbox.nodehouse(&rows(&printed)[0][1..]);
    command.args(["--name", "cn01", "--data", "cn01", "--socket", "cn01.sock"]);
    let _agent = portal.join("cn01", command).await;
    assert_eq!(rows(&portal.cli(&["node", "list"]).await.ok())[1][..2], ["cn01", "unapproved"]);
    assert_eq!(portal.cli(&["node", "approve", "cn01"]).await.ok(), "cn01 is offline.\n");
    assert_eq!(portal.cli(&["node", "online", "cn01"]).await.ok(), "cn01 is online.\n");
    portal.cli(&["node", "offline", "cn01", "--reason", "new disk"]).await.ok();
    assert_contains(&portal.cli(&["node", "show", "cn01"]).await.ok(), "new disk");
    for (groups, wanted) in [("gpu,big", json!(["big", "gpu"])), ("", json!([]))] {
        assert_eq!(json_of(&portal, &["node", "set", "cn01", "--group", groups, "--json"]).await["groups"], wanted);
    }

    let mut namesake = portal.sandbox.nodehouse(&rows(&printed)[0][1..]);
    namesake.args(["--name", "cn01", "--data", "other", "--socket", "other.sock"]);
    run(namesake, "").await.refused();
    assert_contains(&portal.cli(&["node", "refused"]).await.ok(), "A node named cn01 exists");
    assert_eq!(portal.cli(&["node", "remove", "cn01"]).await.ok(), "Removed cn01.\n");
    assert_contains(&portal.cli(&["node", "list"]).await.ok(), "node invite");
}

#[tokio::test]
async fn people_tokens_and_settings_are_managed() {
    let portal = Portal::up().nodes(0).start().await;
    let add = ["user", "add", "user1", "--local", "--role", "operator", "--account", "user1", "--password-stdin"];
    run(portal.cli_command(&portal.admin_token, &add), &format!("\u{feff}{PASSWORD}\r\n")).await.ok();
    let token = portal.anonymous.sign_in("user1", PASSWORD).await.new_token("tests").await;
    let as_user = async |args: &[&str]| run(portal.cli_command(&token, args), "").await;
    assert_eq!(
        rows(&portal.cli(&["user", "list", "ser1"]).await.ok())[1],
        ["user1", "local", "user,operator", "user1"]
    );
    assert_contains(&as_user(&["user", "add", "user2"]).await.refused(), "needs the admin role");

    let second = as_user(&["token", "create", "backup", "--days", "1"]).await.ok();
    let holder = portal.anonymous.with_token(second.trim());
    let tokens = holder.list("/api/v1/tokens").await;
    assert_contains(&as_user(&["token", "list"]).await.ok(), "backup");
    let id = &tokens.iter().find(|token| token["name"] == "backup").unwrap()["id"];
    as_user(&["token", "revoke", &id.to_string()]).await.ok();
    holder.get("/api/v1/me").await.expect(401);

    portal.cli(&["user", "set", "user1", "--disable"]).await.ok();
    assert_contains(&as_user(&["user", "show"]).await.refused(), "disabled");
    portal.cli(&["user", "set", "user1", "--enable"]).await.ok();

    let changes = ["default_time_limit_seconds=2h", "users_see_all_jobs=false", "highest_user_priority=normal"];
    portal.cli(&[&["settings", "set"], &changes[..]].concat()).await.ok();
    let shown = as_user(&["settings", "show"]).await.ok();
    for line in ["default_time_limit_seconds=7200", changes[1], changes[2]] {
        assert_contains(&shown, line);
    }
    let unset = json_of(&portal, &["settings", "set", "default_time_limit_seconds=", "--json"]).await;
    assert_eq!(unset["default_time_limit_seconds"], Value::Null);
}

#[tokio::test]
async fn a_mistake_gets_a_message_that_names_its_cause() {
    let portal = Portal::up().nodes(0).start().await;
    portal.sandbox.write("utf16.sh", b"\xff\xfel\0s\0");
    portal.sandbox.write("job.json", r#"{"tasks": [{"comand": "true"}]}"#);
    for (args, cause) in [
        ("job submit", "COMMAND"),
        ("job submit --cores 0 true", "at least one core"),
        ("job submit --memory 4GHz true", "not an amount of memory"),
        ("job submit --sweep 9-1 true", "before its start"),
        ("job submit --script absent.sh", "cannot read absent.sh"),
        ("job submit --script utf16.sh", "UTF-16"),
        ("job submit --spec job.json", "tasks[0].comand"),
        ("job list --state done", "is not one of"),
        ("job list --cluster other", "no cluster named"),
        ("node show a/b?c", "no node \"a/b?c\""),
        ("user add user1 --password-stdin", "holds no password"),
        ("settings set default_core=2", "default_cores"),
        ("settings set default_cores=0", "default_cores: Choose between"),
    ] {
        assert_contains(&portal.cli(&args.split(' ').collect::<Vec<_>>()).await.refused(), cause);
    }
    let closed = format!("http://{}", portal.sandbox.free_address());
    for (variable, value, cause) in [
        ("NODEHOUSE_URL", "hpc.example.test", "write it like https://"),
        ("NODEHOUSE_URL", &closed, &*format!("cannot reach {closed}")),
        ("NODEHOUSE_TOKEN", "", "NODEHOUSE_TOKEN is not"),
        ("NODEHOUSE_TOKEN", "nht_wrong", "token is not valid"),
        ("NODEHOUSE_CA", "job.json", "job.json (NODEHOUSE_CA)"),
    ] {
        let mut command = portal.cli_command(&portal.admin_token, &["job", "list"]);
        command.env(variable, value);
        assert_contains(&run(command, "").await.refused(), cause);
    }
}

#[tokio::test]
async fn bash_completes_commands_and_each_has_a_manual_page() {
    let sandbox = Sandbox::new();
    let completions = run(sandbox.nodehouse(&["completions", "bash"]), "").await.ok();
    let typing = "COMP_WORDS=(nodehouse job submit --swe) COMP_CWORD=3; _nodehouse nodehouse --swe submit";
    let script = format!("{completions}\n{typing}\necho $COMPREPLY");
    assert_eq!(run(std::process::Command::new("bash"), &script).await.ok(), "--sweep\n");
    for (words, offered) in [("list --state", "failed finished\n"), ("submit --priority", "below_normal\n")] {
        let (last, start) = (words.split(' ').next_back().unwrap(), &offered[..1]);
        let typing =
            format!("COMP_WORDS=(nodehouse job {words} {start}) COMP_CWORD=4; _nodehouse nodehouse {start} {last}");
        let script = format!("{completions}\n{typing}\nprintf '%s\\n' \"${{COMPREPLY[@]}}\" | sort | xargs");
        assert_eq!(run(std::process::Command::new("bash"), &script).await.ok(), offered);
    }
    assert_contains(&run(sandbox.nodehouse(&["links", "--help"]), "").await.ok(), "Slurm's: sacct, ");

    run(sandbox.nodehouse(&["man", sandbox.path("man1").to_str().unwrap()]), "").await.ok();
    let page = |name: &str| std::fs::read_to_string(sandbox.path(&format!("man1/{name}.1"))).unwrap();
    assert_contains(&page("nodehouse"), r"nodehouse\-job(1)");
    assert_contains(&page("nodehouse-job-submit"), r"\-\-sweep");
}
