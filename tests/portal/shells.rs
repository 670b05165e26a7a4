//! Shells, through the API and its WebSocket.

use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};

use crate::harness::*;

async fn gone(pid: u32) {
    until(&format!("process {pid} has ended"), async || !is_alive(pid)).await;
}

/// The audit records that name a shell, oldest first, once there are `count`.
async fn audited(portal: &Portal, id: &str, count: usize) -> Vec<String> {
    eventually("the records are there", async || {
        let line = |it: &Value| ["actor", "action", "message"].map(|name| it[name].as_str().unwrap()).join(" ");
        let mut lines: Vec<_> = portal.admin.list("/api/v1/audit").await.iter().rev().map(line).collect();
        lines.retain(|line| line.contains(id));
        if lines.len() == count { Ok(lines) } else { Err(lines.join("\n")) }
    })
    .await
}

/// An agent whose own settings file holds `settings`, on a login node.
async fn add_login_node(portal: &Portal, name: &str, settings: &str) -> Agent {
    let mut command = portal.agent_command(name, 2, &portal.join_token().await);
    command.arg("--config").arg(portal.sandbox.write(&format!("{name}.toml"), settings));
    let agent = portal.join(name, command).await;
    portal.bring_online(name).await;
    let roles = json!({"roles": ["compute", "login"]});
    portal.admin.send(Method::PATCH, &cluster(&format!("/nodes/{name}")), roles).await.ok();
    agent
}

#[tokio::test]
async fn a_shell_is_a_login_shell_on_a_real_terminal_and_only_its_opening_and_end_are_recorded() {
    let portal = Portal::up().start().await;
    let folder = portal.sandbox.shared_folder("a #b%20? 한");
    let mut shell = portal.admin.shell(json!({"folder": folder, "columns": 80, "rows": 24})).await;
    assert_contains(&shell.ask("tty").await, "/dev/pts/");
    assert!(shell.ask("echo $0").await.starts_with('-'));
    assert_eq!(shell.ask("pwd").await, folder.to_str().unwrap());
    assert_eq!(shell.ask("echo $TERM $COLORTERM $USER").await, format!("xterm-256color truecolor {}", me()));
    assert_eq!(shell.ask("env | grep NODEHOUSE_ | cut -d= -f1").await, "NODEHOUSE_SOCKET");
    assert_eq!(shell.ask("ls /proc/self/fd").await, "0 1 2 3");
    shell.control(json!({"type": "resize", "columns": 80, "rows": 5000})).await;
    assert_eq!(shell.ask("stty size").await, "300 80");

    assert_eq!(portal.admin.list(SHELLS).await[0]["node"], "node1");
    shell.type_in("echo keystroke$((6*7)); exit 3\n").await;
    let closing = shell.closing().await;
    assert_eq!((&closing["reason"], &closing["exit_code"]), (&json!("ended"), &json!(3)));
    assert_contains(&shell.text(), "keystroke42");
    assert!(portal.admin.list(SHELLS).await.is_empty());
    let which = format!("shell {} of admin as {} on node1", shell.id, me());
    let expected =
        [format!("admin shell.open Opened {which}"), format!("(head) shell.close Closed {which}: it exited with 3")];
    assert_eq!(audited(&portal, &shell.id, 2).await, expected);
    let mut search = std::process::Command::new("grep");
    search.args(["-rl", "keystroke"]).arg(portal.sandbox.path("data")).arg(portal.sandbox.path("head.log"));
    assert_eq!(run(search, "").await.stdout, "");
}

#[tokio::test]
async fn a_shell_outlasts_its_socket_the_head_and_the_agent_with_its_scrollback() {
    let mut portal = Portal::serve().start().await;
    let mut agent = add_login_node(&portal, "login1", "").await;
    let (user, gate) = (portal.user("user1").await, portal.sandbox.path("gate"));
    let mut shell = user.shell(json!({})).await;
    let (id, pid) = (shell.id.clone(), shell.pid().await);
    let later = format!("until [ -e {} ]; do sleep 0.1; done; seq -f 'unseen %g.' 20000", gate.display());
    shell.type_in(&format!("echo be$((2+2)); {later}; rm {}\n", gate.display())).await;
    shell.see("be4").await;
    drop(shell);

    portal.restart().await;
    let mut shell = user.attach(&id).await;
    shell.see("be4").await;
    agent.process.kill();
    assert_eq!(shell.closing().await["reason"], "interrupted");
    assert_eq!(user.try_attach(&id, "").await.err(), Some(503));
    // More than the window, so it would never end if it waited for a viewer.
    portal.sandbox.write("gate", "");
    until("the command has ended", async || !gate.exists()).await;
    agent.process.restart();

    let mut shell = user.attach(&id).await;
    assert_eq!(shell.pid().await, pid);
    let lines: String = (19_000..=20_000).map(|number| format!("unseen {number}.\n")).collect();
    assert_contains(&shell.text(), &lines);

    let mut second = user.attach(&id).await;
    assert_eq!(shell.closing().await["reason"], "displaced");
    assert_eq!(second.pid().await, pid);

    // What is typed just before leaving counts, and the last screen waits for whoever comes next.
    second.type_in(&format!("until [ -e {} ]; do sleep 0.1; done; echo bye$((1+1)); exit 4\n", gate.display())).await;
    second.socket.close(None).await.unwrap();
    while second.socket.next().await.is_some() {}
    portal.sandbox.write("gate", "");
    gone(pid).await;
    let mut last = user.attach(&id).await;
    assert_eq!(last.closing().await["exit_code"], 4);
    assert_contains(&last.text(), "bye2");
}

#[tokio::test]
async fn a_flood_waits_for_its_viewer_and_ctrl_c_ends_it() {
    let portal = Portal::up().start().await;
    let id = portal.admin.shell(json!({})).await.id;
    let mut shell = portal.admin.try_attach(&id, "acknowledge=true").await.unwrap();
    let ended = portal.sandbox.path("ended");
    shell.type_in(&format!("sh -c 'trap \"touch {}\" INT; yes {}'\n", ended.display(), "flood".repeat(15))).await;
    while shell.received < 128 << 10 {
        shell.next().await;
    }
    shell.type_in("\x03").await;
    until("the flood has ended", async || ended.exists()).await;
    shell.control(json!({"type": "acknowledge", "bytes": shell.received})).await;
    shell.ask("true").await;
    // The window, one read beyond it, and what the kernel held.
    assert!(shell.received < 256 << 10, "{} bytes came", shell.received);
}

#[tokio::test]
async fn a_long_paste_and_a_long_output_arrive_whole() {
    let portal = Portal::up().start().await;
    let mut shell = portal.admin.shell(json!({})).await;
    let (file, paste) = (portal.sandbox.path("pasted"), "0123456789".repeat(50_000));
    shell
        .type_in(&format!("stty raw -echo; echo go$((1+1)); head -c 1500000 | tee {}; stty sane\n", file.display()))
        .await;
    shell.see("go2").await;
    let before = shell.received;
    for _ in 0..3 {
        shell.type_in(&paste).await;
    }
    while shell.received < before + 1_500_000 {
        shell.next().await;
    }
    until("all is written", async || std::fs::read_to_string(&file).unwrap() == paste.repeat(3)).await;
}

#[tokio::test]
async fn an_idle_socket_is_kept_alive_and_an_unattended_shell_is_closed() {
    let portal = Portal::up().start().await;
    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"shell_unattended_seconds": 5})).await.ok();
    let mut watched = portal.admin.shell(json!({})).await;
    let mut left = portal.admin.shell(json!({})).await;
    let (id, pid) = (left.id.clone(), left.pid().await);
    drop(left);
    gone(pid).await;
    portal.sql("UPDATE shells SET opened_at = opened_at - 3600000").await;
    assert_contains(&audited(&portal, &id, 2).await[1], "it has ended");
    while watched.next().await != Some(json!({"type": "alive"})) {}
    assert_eq!(watched.ask("echo still here").await, "still here");
}

#[tokio::test]
async fn a_socket_needs_the_portals_origin_and_ends_with_its_sign_in_or_token() {
    let portal = Portal::up().config("web.public_url = 'http://portal.example.test'").start().await;
    let (here, elsewhere) = (portal.user("user1").await, portal.anonymous.sign_in("user1", PASSWORD).await);
    let (mut first, mut second) = (here.shell(json!({})).await, elsewhere.shell(json!({})).await);
    let own = &portal.anonymous.url;
    for origin in ["http://other.example.test", "null", "http://127.0.0.1:1", &format!("{own}.example.test")] {
        assert_eq!(here.with("origin", origin).try_attach(&first.id, "").await.err(), Some(403), "{origin}");
    }
    first.ask("true").await;
    for origin in [own, "http://portal.example.test"] {
        first = here.with("origin", origin).attach(&first.id).await;
    }

    here.form("/logout", &[]).await.expect(303);
    assert_eq!(first.closing().await["reason"], "signed_out");
    assert_eq!(here.try_attach(&first.id, "").await.err(), Some(401));
    assert_eq!(second.ask("echo untouched").await, "untouched");

    let token = elsewhere.post("/api/v1/tokens", json!({"name": "tests"})).await.ok();
    let mut first = portal.anonymous.with_token(token["secret"].as_str().unwrap()).attach(&first.id).await;
    first.ask("true").await;
    elsewhere.delete(&format!("/api/v1/tokens/{}", token["id"])).await.ok();
    assert_eq!(first.closing().await["reason"], "signed_out");
}

#[tokio::test]
async fn disabling_someone_ends_their_shells_even_a_stopped_one_and_one_on_a_node_that_is_away() {
    let portal = Portal::serve().start().await;
    let (_near, mut far) = (add_login_node(&portal, "login1", "").await, add_login_node(&portal, "login2", "").await);
    let user = portal.user("user1").await;
    let (mut near_shell, mut far_shell) =
        (user.shell(json!({"node": "login1"})).await, user.shell(json!({"node": "login2"})).await);
    let (near_pid, far_pid) = (near_shell.pid().await, far_shell.pid().await);
    near_shell.type_in("trap '' HUP; echo deaf$((1+1)); exec sleep 600\n").await;
    near_shell.see("deaf2").await;
    signal(status(near_pid, "PPid").parse().unwrap(), Signal::STOP);
    far.process.kill();
    far_shell.closing().await;

    portal.admin.send(Method::PATCH, "/api/v1/users/user1", json!({"disabled": true})).await.ok();
    assert_ne!(near_shell.closing().await["reason"], "interrupted");
    gone(near_pid).await;
    assert_contains(&audited(&portal, &far_shell.id, 2).await[1], "may no longer use the portal");
    assert!(is_alive(far_pid));
    far.process.restart();
    gone(far_pid).await;
}

#[tokio::test]
async fn only_administrators_get_a_shell_on_a_compute_node_and_only_while_they_are() {
    let portal = Portal::serve().start().await;
    let _agent = portal.add_node("cn01", 1).await;
    let operator = portal.add_user("operator1", &["operator"], Some(&me())).await;
    assert_contains(&operator.post(SHELLS, json!({})).await.expect(503), "No login node");
    assert_contains(&operator.post(SHELLS, json!({"node": "cn01"})).await.expect(403), "not a login node");
    assert_contains(&portal.admin.post(SHELLS, json!({"node": "cn01"})).await.expect(409), "no OS account");

    let mut shell = portal.add_user("admin1", &["admin"], Some(&me())).await.shell(json!({"node": "cn01"})).await;
    let pid = shell.pid().await;
    portal.admin.send(Method::PATCH, "/api/v1/users/admin1", json!({"roles": ["user"]})).await.ok();
    assert_eq!(shell.closing().await["reason"], "ended");
    gone(pid).await;
}

#[tokio::test]
async fn a_shell_in_a_job_ends_with_it_and_leaves_nothing_behind() {
    let portal = Portal::serve().start().await;
    let (user, other) = (portal.user("user1").await, portal.user("user2").await);
    let folder = portal.sandbox.shared_folder("work");
    for (node, settings) in [("cn01", ""), ("cn02", "cgroups = false")] {
        let _agent = add_login_node(&portal, node, settings).await;
        let command = format!("echo $$; until [ -e {node} ]; do sleep 0.1; done");
        let job = user.submit(json!({"work_dir": folder, "env": {"CASE": "7"}, "tasks": [{"command": command}]})).await;
        let task: u32 = job.wait_for_output("\n").await.trim().parse().unwrap();
        other.post(SHELLS, json!({"job": job.id})).await.expect(403);
        portal.admin.send(Method::PATCH, &cluster(&format!("/nodes/{node}")), json!({"roles": ["compute"]})).await.ok();

        let mut shell = user.shell(json!({"job": job.id})).await;
        assert_eq!(shell.ask("echo $NODEHOUSE_JOB_ID $CASE; pwd").await, format!("{} 7 {}", job.id, folder.display()));
        let pid = shell.pid().await;
        let cgroups = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
        assert_eq!(cgroups(pid), cgroups(task));
        let stray = shell.ask("nohup setsid sh -c 'trap \"\" TERM; exec sleep 600' >/dev/null 2>&1 & echo $!").await;

        portal.admin.post(&cluster(&format!("/nodes/{node}/offline")), json!({})).await.ok();
        std::fs::write(folder.join(node), "").unwrap();
        let closing = shell.closing().await;
        assert_contains(closing["message"].as_str().unwrap(), &format!("ended with job {}", job.id));
        job.wait_for("finished").await;
        gone(pid).await;
        gone(stray.parse().unwrap()).await;
        assert_contains(&user.post(SHELLS, json!({"job": job.id})).await.expect(409), "is not running");
    }
}

#[tokio::test]
async fn bad_requests_are_refused_by_name_and_cost_no_shell() {
    let portal = Portal::up().start().await;
    let user = portal.user("user1").await;
    assert_contains(&user.post(SHELLS, json!({"node": "cn99"})).await.expect(404), "cn99");
    assert_contains(&user.post(SHELLS, json!({"folder": "a\0b"})).await.expect(422), "folder");
    let mut shell = user.shell(json!({"folder": "/no/such/folder"})).await;
    assert_contains(&shell.text(), "The folder /no/such/folder cannot be entered on node1: no such file");
    assert_eq!(shell.ask("pwd").await, shell.ask("echo $HOME").await);
    assert_contains(&user.get(&format!("{}/socket", shell.path())).await.expect(400), "Upgrade");

    shell.socket.send("ls\n".into()).await.unwrap();
    assert_contains(shell.closing().await["message"].as_str().unwrap(), "input is binary");
    let mut shell = user.attach(&shell.id).await;
    let pid = shell.pid().await;

    for _ in 1..20 {
        user.post(SHELLS, json!({})).await.ok();
    }
    assert_contains(&user.post(SHELLS, json!({})).await.expect(409), "20 shells");
    user.delete(&shell.path()).await.expect(204);
    assert_eq!(shell.closing().await["message"], "The shell was closed.");
    gone(pid).await;
    assert_contains(&audited(&portal, &shell.id, 2).await[1], "user1 shell.close");
    user.post(SHELLS, json!({})).await.expect(201);
}

#[cfg(feature = "lab")]
mod with_accounts {
    use super::*;

    #[tokio::test]
    async fn each_shell_runs_as_its_owner_and_nobody_else_reaches_it() {
        let portal = Portal::up().start().await;
        let one = portal.add_user("user1", &["user"], Some("user1")).await;
        let two = portal.add_user("user2", &["user"], Some("user2")).await;
        let (mut first, mut second) = (one.shell(json!({})).await, two.shell(json!({})).await);
        assert_eq!(first.ask("id -un; id -Gn; stat -c %U $(tty)").await, "user1 user1 project1 user1");
        assert_eq!(second.ask("pwd").await, format!("{}/user2", lab("NODEHOUSE_TEST_HOMES")));
        for stranger in [&two, &portal.admin] {
            assert_eq!(stranger.try_attach(&first.id, "").await.err(), Some(404));
            stranger.delete(&first.path()).await.expect(404);
            assert!(stranger.list(SHELLS).await.iter().all(|shell| shell["id"] != *first.id));
        }
        let (terminal, sockets) = (first.ask("tty").await, portal.sandbox.path("data/nodes/node1/shells"));
        assert!(sockets.join(&first.id).exists());
        let reach = format!("test -r {terminal} -o -w {terminal} -o -x {} || echo out of reach", sockets.display());
        assert_eq!(second.ask(&reach).await, "out of reach");
    }

    #[tokio::test]
    async fn an_account_that_may_not_log_in_gets_no_shell() {
        let portal = Portal::up().start().await;
        for (account, why) in
            [("nobody", "its shell is /usr/sbin/nologin"), ("daemon", "below 1000"), ("user9", "does not exist")]
        {
            let person = portal.add_user(account, &["user"], Some(account)).await;
            assert_contains(&person.post(SHELLS, json!({})).await.expect(403), why);
            assert!(person.list(SHELLS).await.is_empty());
        }
    }

    #[tokio::test]
    async fn a_sites_pam_rules_admit_limit_greet_and_see_the_session_close() {
        let portal = Portal::serve().start().await;
        let file = |name, text: &str| portal.sandbox.write(name, text).display().to_string();
        let (limits, variables) = (file("limits", "user1 - nofile 321\n"), file("variables", "SITE DEFAULT=north\n"));
        let (sessions, record) =
            (file("sessions", ""), file("record", "echo $PAM_TYPE $PAM_USER $PAM_RHOST $(id -u) >>$1"));
        let rules = format!(
            "account requisite pam_succeed_if.so user = user1
            session required pam_limits.so conf={limits}
            session required pam_env.so conffile={variables} readenv=0
            session optional pam_echo.so Maintenance on Friday
            session required pam_exec.so /bin/sh {record} {sessions}\n"
        );
        let _agent = add_login_node(&portal, "login1", &format!("pam_service = '{}'", file("rules", &rules))).await;
        let refused = portal.add_user("user2", &["user"], Some("user2")).await.post(SHELLS, json!({})).await;
        assert_contains(&refused.expect(403), "The login rules of login1 refuse user2");

        let user = portal.add_user("user1", &["user"], Some("user1")).await;
        let mut shell = user.shell(json!({})).await;
        assert!(shell.text().starts_with("Maintenance on Friday\n"));
        assert_eq!(shell.ask("id -un; ulimit -n; echo $SITE").await, "user1 321 north");
        user.delete(&shell.path()).await.expect(204);
        let mut shell = user.shell(json!({})).await;
        shell.type_in("exit\n").await;
        shell.closing().await;
        let one_session = "open_session user1 127.0.0.1 0\nclose_session user1 127.0.0.1 0\n";
        eventually("both sessions have closed", async || {
            let recorded = std::fs::read_to_string(&sessions).unwrap();
            if recorded == one_session.repeat(2) { Ok(()) } else { Err(recorded) }
        })
        .await;

        let mut misspelt = portal.agent_command("login2", 1, "");
        misspelt.arg("--config").arg(file("misspelt.toml", "pam_service = 'shhd'"));
        assert_contains(&run(misspelt, "").await.refused(), "pam_service is \"shhd\"");
    }

    #[tokio::test]
    async fn the_terminal_works_in_a_browser() {
        let mut portal = Portal::up().cores(2).start().await;
        let job = portal.add_user("user1", &["user"], Some("user1")).await.run("sleep 600").await;
        portal.add_user("user2", &["user"], Some("user2")).await;
        job.wait_for("running").await;
        let (folder, restart) = (portal.sandbox.shared_folder("a #b"), portal.sandbox.path("restart"));
        let given = json!({"password": PASSWORD, "folder": folder, "job": job.id, "restart": restart});
        let url = portal.anonymous.url.clone();
        let restart_when_asked = async {
            // The script has its own patience, and its failure ends this wait.
            while !restart.exists() {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
            portal.restart().await;
        };
        tokio::join!(browse(&url, "shell", given), restart_when_asked);
    }
}
