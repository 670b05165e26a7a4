//! An agent with root under a head without: what keeps users apart, from each other and from both.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::running::{pids_in, set_grace};

struct Site {
    portal: Portal,
    agent: Agent,
    user1: Client,
    user2: Client,
}

impl Site {
    async fn start() -> Self {
        Self::with_agent(|command| command).await
    }

    async fn with_agent(adjust: impl FnOnce(Command) -> Command) -> Self {
        let portal = Portal::serve().start().await;
        let agent = portal.join("cn01", adjust(portal.agent_command("cn01", 4, &portal.join_token().await))).await;
        portal.bring_online("cn01").await;
        let [user1, user2] = ["user1", "user2"].map(|name| portal.add_user(name, &[], Some(name)));
        let (user1, user2) = tokio::join!(user1, user2);
        Self { portal, agent, user1, user2 }
    }

    async fn node(&self) -> Value {
        self.portal.admin.get(&cluster("/nodes/cn01")).await.ok()
    }

    async fn cli(&self, account: &str, args: &[&str]) -> Ran {
        cli(&self.portal, &self.agent, account, args).await
    }
}

/// `nodehouse ARGS…` on a node, as an account that has no token.
async fn cli(portal: &Portal, agent: &Agent, account: &str, args: &[&str]) -> Ran {
    let mut command = portal.sandbox.nodehouse(args);
    command.env("NODEHOUSE_SOCKET", &agent.socket).env("HOME", home(account));
    run(as_account(command, account), "").await
}

fn home(account: &str) -> PathBuf {
    Path::new(&lab("NODEHOUSE_TEST_HOMES")).join(account)
}

async fn output_of(client: &Client, command: &str) -> String {
    let job = client.run(command).await;
    job.wait_for("finished").await;
    job.output().await
}

/// The same command, which `launcher` starts once it has run `script`.
fn after(launcher: &[&str], script: &str, command: Command) -> Command {
    let mut outer = Command::new(launcher[0]);
    outer.args(&launcher[1..]).args(["bash", "-ec", &format!("{script}\nexec \"$@\""), "bash"]);
    outer.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    outer.env_clear().envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    outer
}

/// In most containers root cannot.
pub fn may_make_cgroups() -> bool {
    let top = Path::new("/sys/fs/cgroup");
    let parent = if top.join("cgroup.controllers").exists() { top.into() } else { top.join("memory") };
    !top.join("cgroup.type").exists() && rustix::fs::access(parent, rustix::fs::Access::WRITE_OK).is_ok()
}

#[tokio::test]
async fn two_users_jobs_run_under_their_own_accounts_and_neither_reaches_the_others() {
    let Site { portal, agent: _agent, user1, user2 } = &Site::start().await;
    assert!(!status(portal.head.pid(), "Uid").starts_with("0\t"));
    for (client, number) in [(user1, 1), (user2, 2)] {
        let (name, id) = (format!("user{number}"), 42000 + number);
        let output =
            output_of(client, "id -Gn; pwd; echo $USER; grep -E '^([UG]id|Cap[PE])' /proc/$$/status | xargs").await;
        let (ids, none) = (format!("{id} {id} {id} {id}"), "0".repeat(16));
        let status = format!("Uid: {ids} Gid: {ids} CapPrm: {none} CapEff: {none}");
        assert_eq!(output, format!("{name} project{number}\n{}\n{name}\n{status}\n", home(&name).display()));
    }

    let task = json!({"command": "echo $$ private; sleep 600"});
    let job = user1.submit(json!({"stdout": "private.txt", "tasks": [task]})).await;
    let (pid, file) = (pids_in(&job.wait_for_output("private").await)[0], home("user1").join("private.txt"));
    assert_eq!(file.metadata().map(|file| (file.uid(), file.gid())).unwrap(), (42001, 42001));
    for path in ["", "/output", "/spec", "/tasks"] {
        user2.get(&job.path(path)).await.expect(403);
    }
    for action in ["/cancel", "/requeue", "/clone"] {
        user2.post(&job.path(action), json!({})).await.expect(403);
    }
    output_of(user2, &format!("! kill -0 {pid} && ! cat /proc/{pid}/environ && ! cat {}", file.display())).await;

    // The portal opens an output file as the job's owner, to write it and to read it.
    let writer = user2.submit(json!({"stdout": file, "tasks": [{"command": "true"}]})).await;
    assert_contains(writer.wait_for("failed").await["reason"].as_str().unwrap(), "permission denied");
    assert_contains(&user2.get(&writer.path("/output")).await.expect(403), "permission denied");
    assert_contains(&job.output().await, "private");
    assert_eq!(job.get().await["state"], "running");
}

#[tokio::test]
async fn a_job_inherits_nothing_of_the_agent_and_can_read_no_secret() {
    let mut token = String::new();
    let site = Site::with_agent(|command| {
        token = command.get_args().nth(2).unwrap().to_str().unwrap().into();
        after(&["env"], "export AGENT_SECRET=hush; exec 9< /etc/passwd; umask 077; trap '' HUP", command)
    })
    .await;
    let inherited = output_of(&site.user1, "ls /proc/$$/fd; umask; bash -c 'trap -p'; true").await;
    assert_eq!(inherited, "0\n1\n2\n0022\n");

    let [head, agent] = [site.portal.head.pid(), site.agent.process.pid()];
    let seen =
        output_of(&site.user1, &format!("env; cat /proc/{{$PPID,{head},{agent}}}/{{cmdline,environ}}; true")).await;
    assert_contains(&seen, "--name\0cn01");
    for secret in ["hush", &token, &site.portal.admin_token] {
        assert!(!seen.contains(secret), "{secret} in {seen}");
    }

    let folders = [site.portal.sandbox.path("data"), site.agent.data.clone()].map(|it| it.display().to_string());
    let mut find = Command::new("find");
    find.args(&folders).args(["-type", "f", "!", "-path", "*/public/*"]);
    let files = run(find, "").await.ok();
    assert!(files.contains("state.sqlite") && files.contains("agent.key"), "{files}");
    let own = format!("{}/allocations/${{NODEHOUSE_ALLOCATION##*-}}/spool /proc/$PPID/fd", folders[1]);
    let readable = format!("for file in {} {own}; do [ ! -r $file ] || echo $file; done", files.replace('\n', " "));
    assert_eq!(output_of(&site.user1, &readable).await, "");
}

#[tokio::test]
async fn a_user_who_kills_or_stops_their_keeper_harms_only_their_own_job() {
    let site = Site::start().await;
    let Site { user1, user2, .. } = &site;
    let bystander = user2.run("echo ready; until [ -e go ]; do sleep 0.05; done; echo well").await;
    bystander.wait_for_output("ready").await;
    let stopped =
        user1.run("echo $$ $PPID ready; until [ -e stop ]; do sleep 0.05; done; kill -STOP $PPID; sleep 600").await;
    let pids = pids_in(&stopped.wait_for_output("ready").await);
    std::fs::write(home("user1").join("stop"), "").unwrap();
    until("the keeper is stopped", async || status(pids[1], "State").starts_with('T')).await;

    let killed = user1.run("kill -KILL $PPID; sleep 600").await;
    assert_contains(killed.wait_for("failed").await["reason"].as_str().unwrap(), "keeper");
    assert_eq!(output_of(user1, "echo next").await, "next\n");
    stopped.cancel().await.ok();
    stopped.wait_for("canceled").await;
    assert_eq!(pids.into_iter().find(|pid| is_alive(*pid)), None);

    std::fs::write(home("user2").join("go"), "").unwrap();
    bystander.wait_for("finished").await;
    assert_eq!(bystander.output().await, "ready\nwell\n");
    let node = site.node().await;
    assert_eq!([&node["health"], &node["state"]], ["ok", "online"]);
}

#[tokio::test]
async fn an_account_that_the_node_lacks_or_keeps_for_its_system_is_refused_by_name() {
    let site = Site::start().await;
    for (account, cause) in [("user9", "account user9 does not exist on cn01"), ("daemon", "uid 1 is below 1000")] {
        let job = site.portal.add_user(account, &[], Some(account)).await.run("true").await;
        assert_contains(job.wait_for("failed").await["reason"].as_str().unwrap(), cause);
    }
    assert_eq!(site.node().await["state"], "online");
}

#[tokio::test]
async fn cgroups_hold_a_job_to_its_memory_and_cores() {
    if !may_make_cgroups() {
        return not_checked("limits on memory and cores, because root cannot make cgroups on this machine");
    }
    let site = Site::start().await;
    assert_eq!(site.node().await["limits_enforced"], true, "{}", site.node().await);
    let filling = |mb: u32| json!({"memory_mb": 100, "tasks": [{"command": format!("dd if=/dev/zero of=/dev/null bs={mb}M count=1")}]});
    let (greedy, modest) = (site.user1.submit(filling(200)).await, site.user2.submit(filling(60)).await);
    assert_contains(greedy.wait_for("failed").await["reason"].as_str().unwrap(), "out of memory at 100 MB");
    let peak = modest.wait_for("finished").await["usage"]["peak_memory_mb"].as_u64().unwrap();
    assert!((60..=108).contains(&peak), "{peak}");

    let fills = "dd if=/dev/zero of=/dev/null bs=200M count=1";
    let heedless = site.user1.submit(json!({"memory_mb": 100, "script": format!("{fills}; true")})).await;
    assert_eq!(heedless.wait_for("finished").await["out_of_memory"], true);
    let tasks = json!([{"memory_mb": 100, "command": fills}, {"memory_mb": 150, "command": "false"}]);
    let both = site.user1.submit(json!({"tasks": tasks})).await;
    both.wait_for("failed").await;
    both.command("rerun-failed", json!({"memory_mb": 250})).await.ok();
    both.wait_until(|job| job["state"] == "failed" && job["subtasks"]["finished"] == 1).await;
    let spec = site.user1.get(&cluster(&format!("/jobs/{}/spec", both.id))).await.ok();
    assert_eq!([&spec["tasks"][0]["memory_mb"], &spec["tasks"][1]["memory_mb"]], [250, 150]);

    // The quota is read back from the kernel, because on a busy machine timing would show nothing.
    let line = "cd /sys/fs/cgroup; [ ! -d cpu ] || cd cpu; cd $(find $PWD -name $NODEHOUSE_ALLOCATION); grep -qx $$ cgroup.procs &&
        cat cpu.max cpu.cfs_{quota,period}_us 2>&- | xargs; pwd; echo ready
        perl -e '$SIG{TERM} = q(IGNORE); for (1..100000) { fork and exit; select undef, undef, undef, 0.001 }'
        sleep 600";
    // Its last process keeps changing its pid, and must not outrun the final kill.
    set_grace(&site.portal, 1).await;
    let job = site.user1.submit(json!({"cores": 2, "tasks": [{"command": line}]})).await;
    let output = job.wait_for_output("ready").await;
    let [quota, group, _] = output.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    assert_eq!(quota, "200000 100000");
    job.cancel().await.ok();
    job.wait_for("canceled").await;
    assert!(!Path::new(group).exists());
}

#[tokio::test]
async fn with_read_only_cgroups_jobs_still_run_and_the_node_says_that_limits_do_not_hold() {
    let read_only = "findmnt -rn -t cgroup,cgroup2 -o TARGET | xargs -n 1 mount -o remount,bind,ro";
    let site =
        Site::with_agent(|it| if may_make_cgroups() { after(&["unshare", "--mount"], read_only, it) } else { it })
            .await;
    assert_eq!(output_of(&site.user1, "id -un").await, "user1\n");
    let node = site.node().await;
    assert_eq!(node["limits_enforced"], false);
    assert_contains(node["limits_note"].as_str().unwrap(), "not held to their cores and memory, because");
    assert_contains(
        &site.user1.get("/clusters/main/nodes/cn01").await.expect(200),
        "not held to their cores and memory",
    );
}

#[tokio::test]
async fn an_agent_without_root_runs_only_its_own_accounts_work_and_says_so() {
    let site = Site::with_agent(|command| {
        std::os::unix::fs::chown(command.get_current_dir().unwrap(), Some(42001), None).unwrap();
        as_account(command, "user1")
    })
    .await;
    let node = site.node().await;
    assert_eq!((&node["limits_enforced"], &node["only_account"]), (&json!(false), &json!("user1")));
    assert_contains(node["limits_note"].as_str().unwrap(), "not held to their cores and memory, because");
    let refused = site.user2.post(&cluster("/jobs"), json!({"script": "true"})).await;
    assert_contains(&refused.expect(409), "No node can run work as user2");
    assert_eq!(output_of(&site.user1, "id -un").await, "user1\n");
    assert_contains(&site.cli("user2", &["job", "list"]).await.refused(), "without root");
}

#[tokio::test]
async fn a_compute_node_vouches_only_for_those_with_a_job_on_it() {
    let site = Site::start().await;
    assert_contains(&site.cli("user1", &["job", "list"]).await.refused(), "not a login node");
    let job = site.user1.run("echo ready; sleep 600").await;
    job.wait_for_output("ready").await;
    assert_contains(&site.cli("user2", &["job", "list"]).await.refused(), "not a login node");

    let program = site.portal.sandbox.path("nodehouse");
    output_of(&site.user1, &format!("{} job cancel {}", program.display(), job.id)).await;
    job.wait_for("canceled").await;
    assert_contains(&site.cli("user1", &["job", "list"]).await.refused(), "not a login node");
}

#[tokio::test]
async fn a_login_node_vouches_for_anyone_but_only_as_a_user() {
    let site = Site::start().await;
    let change = async |path: &str, change| site.portal.admin.send(Method::PATCH, path, change).await.ok();
    change(&cluster("/nodes/cn01"), json!({"roles": ["login"]})).await;
    change("/api/v1/users/user2", json!({"roles": ["admin"]})).await;

    let submitted = site.cli("user1", &["job", "submit", "--json", "--", "true"]).await.ok();
    let job: Value = serde_json::from_str(&submitted).unwrap();
    assert_eq!([&job["owner"], &job["account"]], ["user1", "user1"]);
    let record = &site.portal.admin.list("/api/v1/audit").await[0];
    assert_eq!([&record["actor"], &record["door"], &record["origin"]], ["user1", "node", "cn01"]);

    assert_contains(&site.cli("user2", &["job", "cancel", &job["id"].to_string()]).await.refused(), "belongs to user1");
    assert_contains(&site.cli("user2", &["node", "offline", "cn01"]).await.refused(), "NODEHOUSE_TOKEN");
    assert_contains(&site.cli("user2", &["user", "add", "user3"]).await.refused(), "NODEHOUSE_TOKEN");
    let socket = reqwest::Client::builder().no_proxy().unix_socket(site.agent.socket.clone()).build().unwrap();
    let as_root = async || Reply::to(socket.post("http://node/api/v1/tokens").json(&json!({"name": "lasting"}))).await;
    assert_contains(&as_root().await.expect(403), "No portal user has the OS account root");
    change("/api/v1/users/admin", json!({"account": "root"})).await;
    assert_contains(&as_root().await.expect(403), "NODEHOUSE_TOKEN");

    change("/api/v1/users/user1", json!({"disabled": true})).await;
    assert_contains(&site.cli("user1", &["job", "list"]).await.refused(), "disabled");
}

#[tokio::test]
async fn once_approved_a_login_node_vouches_for_a_directory_user_who_never_signed_in() {
    let portal = Portal::serve().ldap().start().await;
    let invitation = portal.admin.post(&cluster("/join-tokens"), json!({"roles": ["login", "compute"]})).await.ok();
    let agent = portal.join("cn01", portal.agent_command("cn01", 1, invitation["token"].as_str().unwrap())).await;
    agent.process.wait_for_log("connected").await;
    let submit = async || cli(&portal, &agent, "user1", &["job", "submit", "--wait", "--login", "id -un"]).await;
    assert_contains(&submit().await.refused(), "not approved");
    portal.bring_online("cn01").await;
    assert_eq!(submit().await.ok(), "user1\n");
    assert_eq!(portal.admin.get("/api/v1/users/user1").await.ok()["source"], "directory");
}
