//! `nodehouse up` and `nodehouse serve`: starting, stopping, and starting again.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::*;

/// Runs until the file `go` appears in the sandbox.
async fn gated_job(portal: &Portal) -> Job {
    let gate = portal.sandbox.path("go");
    let job = portal.admin.run(&format!("echo began; until [ -e {gate:?} ]; do sleep 0.05; done; echo ended")).await;
    job.wait_for_output("began").await;
    job
}

#[tokio::test]
async fn up_gives_a_cluster_that_runs_a_job_at_once() {
    let portal = Portal::up().nodes(2).cores(3).start().await;
    let nodes = portal.admin.list(&cluster("/nodes")).await;
    let facts: Vec<_> = nodes.iter().map(|it| json!([it["name"], it["state"], it["cores"], it["roles"]])).collect();
    assert_eq!(facts, ["node1", "node2"].map(|name| json!([name, "online", 3, ["compute", "login"]])));

    let job = portal.admin.run("hostname; id -un").await;
    job.wait_for("finished").await;
    assert_eq!(job.output().await, format!("{}\n{}\n", rustix::system::uname().nodename().to_str().unwrap(), me()));

    let said = portal.head.log();
    assert_contains(&said, &format!("ssh -L {}:{}", portal.web_address.port(), portal.web_address));
    assert_contains(&said, "--listen 0.0.0.0:");
    let env = portal.sandbox.path("data/env");
    let lines = format!("NODEHOUSE_URL={}\nNODEHOUSE_TOKEN={}\n", portal.admin.url, portal.admin_token);
    assert_eq!(std::fs::read_to_string(env).unwrap(), lines);
    for file in std::fs::read_dir(portal.sandbox.path("data")).unwrap().flatten().filter(|it| it.path().is_file()) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600, "{file:?}");
    }
    for agent in portal.sandbox.pids("agent") {
        assert!(!std::fs::read_to_string(format!("/proc/{agent}/cmdline")).unwrap().contains("--join"));
    }
}

#[tokio::test]
async fn the_printed_link_and_that_of_admin_link_each_sign_in_once() {
    let portal = Portal::up().nodes(0).start().await;
    let again = run(portal.sandbox.nodehouse(&["admin-link", "--data", "data"]), "").await.ok();
    for link in [link_in(&portal.head.log()), link_in(&again)] {
        assert!(link.starts_with(&portal.admin.url), "{link}");
        let admin = portal.anonymous.with_cookie_from(&portal.anonymous.redeem(&link).await);
        assert_eq!(admin.get("/api/v1/me").await.ok()["name"], "admin");
        assert_eq!(portal.anonymous.redeem(&link).await.status, 401);
    }
}

#[tokio::test]
async fn up_carries_on_after_kill_9() {
    let mut portal = Portal::up().start().await;
    let job = gated_job(&portal).await;
    portal.head.kill();
    until("its agent has gone too", async || portal.sandbox.pids("agent").is_empty()).await;
    portal.restart().await;
    // Also with no time between the two.
    portal.restart().await;
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    assert_eq!(job.output().await, "began\nended\n");
    assert_eq!(portal.admin.list(&job.path("/tasks/1/attempts")).await.len(), 1);
    assert_eq!(portal.admin.list(&cluster("/nodes")).await.len(), 1);
    assert_eq!(portal.admin.list("/api/v1/tokens").await.len(), 1);
}

#[tokio::test]
async fn ctrl_c_leaves_jobs_running_and_says_so() {
    let mut portal = Portal::up().start().await;
    let job = gated_job(&portal).await;
    // A terminal signals the whole process group.
    let group = rustix::process::Pid::from_raw(portal.head.pid().cast_signed()).unwrap();
    rustix::process::kill_process_group(group, Signal::INT).unwrap();
    assert!(portal.head.exit().await.success());
    assert_contains(&portal.head.log(), "It leaves 1 job running.");
    let nobody_there = run(portal.sandbox.nodehouse(&["job", "list"]), "").await.refused();
    assert_contains(&nobody_there, "found no portal");

    portal.sandbox.write("go", "");
    portal.restart().await;
    job.wait_for("finished").await;
    assert_eq!(job.output().await, "began\nended\n");
}

#[tokio::test]
async fn up_starts_a_killed_agent_again_and_replaces_a_revoked_token() {
    let mut portal = Portal::up().start().await;
    signal(portal.sandbox.pids("agent")[0], Signal::KILL);
    portal.admin.run("true").await.wait_for("finished").await;

    let token = &portal.admin.list("/api/v1/tokens").await[0];
    portal.admin.delete(&format!("/api/v1/tokens/{}", token["id"])).await.ok();
    portal.restart().await;
    portal.admin.get("/api/v1/me").await.expect(401);
    assert_contains(&run(portal.sandbox.nodehouse(&["user", "show"]), "").await.ok(), "admin");
}

/// Other tests run `up` as the account that runs them, which under `tests/run` is root.
#[tokio::test]
async fn up_needs_no_root_and_no_settings() {
    let sandbox = Sandbox::new();
    let account = if is_root() { "nobody".into() } else { me() };
    let folder = sandbox.shared_folder("a folder");
    let nodehouse = |args: &[&str]| {
        let mut command = sandbox.nodehouse(args);
        command.env("HOME", &folder);
        if is_root() { as_account(command, "nobody") } else { command }
    };
    let up = sandbox.start("head", nodehouse(&["up", "--listen", "0", "--tls"]));
    up.wait_for_log("Nodehouse is up").await;
    assert!(folder.join(".local/share/nodehouse/env").exists());
    assert_eq!(run(nodehouse(&["job", "submit", "--wait", "id", "-un"]), "").await.ok(), format!("{account}\n"));
}

#[tokio::test]
async fn up_with_tls_is_trusted_through_its_authority_and_not_without() {
    let mut portal = Portal::up().nodes(0).tls().start().await;
    assert!(portal.admin.url.starts_with("https://"));
    portal.restart().await;
    let answer = portal.admin.request(Method::GET, "/api/v1/me").send().await.unwrap();
    assert_eq!(answer.status(), 200);
    portal.cli(&["job", "list"]).await.ok();

    let mut without = portal.cli_command(&portal.admin_token, &["job", "list"]);
    without.env_remove("NODEHOUSE_CA");
    assert_contains(&run(without, "").await.refused(), "NODEHOUSE_CA");
}

#[tokio::test]
async fn serve_speaks_https_with_the_sites_certificate() {
    let mut portal = Portal::serve().tls().start().await;
    let _agent = portal.add_node("cn01", 1).await;
    portal.user("user1").await.run("true").await.wait_for("finished").await;
    portal.head.signal(Signal::TERM);
    assert!(portal.head.exit().await.success());

    portal.sandbox.write("portal.key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    assert_contains(&run(portal.command(), "").await.refused(), "portal.key (web.tls_key_file) is not a usable key");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn serve_refuses_root() {
    let setup = Portal::serve();
    setup.command();
    let refusal = run(setup.sandbox.nodehouse(&["serve", "--config", "head.toml"]), "").await.refused();
    assert_contains(&refusal, "refuses to run as root");
    assert_eq!(std::fs::read_dir(setup.sandbox.path("data")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_port_in_use_is_named_with_its_setting() {
    let refusal = async |setup: Setup, for_agents: bool, setting: &str| {
        let address = if for_agents { setup.agent_address } else { setup.web_address };
        let _taken = std::net::TcpListener::bind(address).unwrap();
        let said = run(setup.command(), "").await.refused();
        for part in [&address.to_string(), "in use", setting] {
            assert_contains(&said, part);
        }
    };
    tokio::join!(
        refusal(Portal::up(), false, "--listen"),
        refusal(Portal::serve(), false, "web.listen"),
        refusal(Portal::serve(), true, "agents.listen"),
    );
}

#[tokio::test]
async fn a_second_up_on_one_folder_leaves_the_first_alone() {
    let portal = Portal::up().start().await;
    let elsewhere = portal.sandbox.nodehouse(&["up", "--data", "data", "--listen", "0"]);
    for second in <[_; 2]>::from(tokio::join!(run(portal.command(), ""), run(elsewhere, ""))) {
        assert_contains(&second.refused(), "already running in");
    }
    run(portal.sandbox.nodehouse(&["job", "submit", "--wait", "true"]), "").await.ok();
}

#[tokio::test]
async fn a_mistake_in_the_settings_or_the_flags_is_named() {
    for setup in [Portal::up(), Portal::serve()] {
        let said = run(setup.config("web.pubic_url = 'https://example.test'").command(), "").await.refused();
        for part in ["head.toml", "line ", "unknown field `pubic_url`", "public_url"] {
            assert_contains(&said, part);
        }
    }
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    for (args, cause) in [
        (&["up", "--config", "absent.toml"][..], "cannot read absent.toml"),
        (&["up", "--listen", "127.0.0.1"], "write it like 127.0.0.1:7411"),
        (&["up", "--cores", "0"], "--cores"),
        (&["up", "--listen", "0", "--data", "file/data"], "cannot make the data folder"),
        (&["admin-link", "--config", "/dev/null", "--data", "absent"], "no head has run in"),
    ] {
        assert_contains(&run(sandbox.nodehouse(args), "").await.refused(), cause);
    }
}
