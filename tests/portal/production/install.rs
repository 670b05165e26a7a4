//! The Debian package on four containers with real systemd.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::harness::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const NODES: [&str; 3] = ["login", "cn01", "cn02"];

struct Machines {
    /// They end with its standard input.
    lab: Child,
    sandbox: Sandbox,
}

impl Machines {
    /// Each has the package as `/lab/nodehouse.deb`, and the nodes have `user1`.
    async fn start() -> Self {
        let sandbox = Sandbox::new();
        let mut package = Command::new(format!("{ROOT}/tools/package"));
        package.arg(sandbox.path("nodehouse")).arg(sandbox.path("")).env("DPKG_DEB_COMPRESSOR_TYPE", "none");
        std::fs::rename(run(package, "").await.ok().trim(), sandbox.path("nodehouse.deb")).unwrap();
        let mut lab = Command::new(format!("{ROOT}/tests/lab/machines"));
        lab.arg("up").arg(sandbox.path("")).arg("head").args(NODES).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut machines = Self { lab: lab.spawn().unwrap(), sandbox };
        assert_eq!(BufReader::new(machines.lab.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        for name in NODES {
            machines.run(name, "useradd --create-home --uid 42001 --shell /bin/bash user1").await;
        }
        // Rebuilding the indexes of all of this machine's manual pages would take minutes.
        for name in NODES.into_iter().chain(["head"]) {
            machines.run(name, "rm -rf /var/lib/man-db/auto-update /var/lib/apt/lists/* /etc/apt/apt.conf.d/*").await;
        }
        machines
    }

    fn command(&self, name: &str) -> Command {
        let mut command = Command::new(format!("{ROOT}/tests/lab/machines"));
        command.arg("run").arg(self.sandbox.path("")).arg(name);
        command
    }

    async fn run(&self, name: &str, script: &str) -> String {
        let mut command = self.command(name);
        command.args(["bash", "-ec", script]);
        run(command, "").await.ok()
    }

    async fn as_user(&self, script: &str) -> String {
        let mut command = self.command("login");
        command.args(["runuser", "--login", "user1", "--command", &format!("set -e\n{script}")]);
        run(command, "").await.ok()
    }

    async fn wait_for_nodes(&self) {
        for name in NODES {
            self.run(name, "until [ -S /run/nodehouse/agent.sock ]; do sleep 0.1; done").await;
        }
        self.as_user("until [ $(nodehouse node list | grep -ci online) = 3 ]; do sleep 0.2; done").await;
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        for name in NODES.into_iter().chain(["head"]).filter(|_| std::thread::panicking()) {
            _ = self.command(name).args(["journalctl", "--no-pager", "--lines=30", "--unit=nodehouse-*"]).status();
        }
        self.lab.wait().unwrap();
    }
}

#[tokio::test]
async fn the_tutorial_leads_to_an_mpi_job_and_an_upgrade_stops_no_job() {
    if !can_make_namespaces("the tutorial") {
        return;
    }
    let machines = Machines::start().await;
    let mut printed = String::new();
    for block in include_str!("../../../docs/install.md").split("```sh\n# on ").skip(1) {
        let (place, script) = block.split_once("```").unwrap().0.split_once('\n').unwrap();
        if place == "login, as user1" {
            machines.wait_for_nodes().await;
            printed = machines.as_user(script).await;
            continue;
        }
        let tokens = Vec::from_iter(printed.split_whitespace().filter(|word| word.starts_with("nhj.")));
        let on_each = place.split(", ").map(async |name| {
            let token = tokens.get(usize::from(name != "login")).copied().unwrap_or_default();
            let script = script.replace("=TOKEN", &format!("={token}")).replace("/root/nodehouse", "/lab/nodehouse");
            machines.run(name, &script).await
        });
        printed = futures_util::future::join_all(on_each).await.concat();
    }
    assert!(printed.contains("Hello from cn01") && printed.contains("Hello from cn02"), "{printed}");

    machines
        .as_user("nodehouse job submit --nodes cn01 'touch began; until [ -e go ]; do sleep 0.1; done; echo >>ended'")
        .await;
    machines.as_user("until [ -e began ]; do sleep 0.1; done; rm began").await;
    let upgrade = "pid() { systemctl show --property MainPID nodehouse-head nodehouse-agent; }
        before=$(pid); dpkg --install /lab/nodehouse.deb; [ \"$(pid)\" != \"$before\" ]";
    for name in ["head", "cn01"] {
        machines.run(name, upgrade).await;
    }
    machines.as_user("touch go; until nodehouse job show 2 | grep -qi finished; do sleep 0.2; done").await;
    assert_eq!(machines.as_user("wc -l <ended; [ ! -e began ]").await, "1\n");
    assert_contains(&machines.as_user("/usr/lib/nodehouse/bin/job list /all").await, "user1");
    machines.run("head", "runuser -u nodehouse -- nodehouse backup - | gzip --test").await;
    machines.run("head", "dpkg --purge nodehouse; ! systemctl is-active nodehouse-head").await;
}

#[tokio::test]
#[ignore = "it needs Ansible, and takes a minute"]
async fn the_ansible_role_sets_a_cluster_up_and_then_changes_nothing() {
    let machines = Machines::start().await;
    let sandbox = &machines.sandbox;
    // It takes the place of ssh, whose last two arguments are the host and the command.
    let enter = format!(
        "#!/bin/bash\nexec {ROOT}/tests/lab/machines run {:?} \"${{@: -2:1}}\" sh -c \"${{@: -1}}\"",
        sandbox.path("")
    );
    let prepare = format!(
        "cp -r {ROOT}/config/ansible/* .; chmod +x enter
        openssl req -x509 -newkey rsa:2048 -noenc -keyout portal.key -out portal.pem -subj /CN=head \
            -addext subjectAltName=DNS:head -addext basicConstraints=CA:FALSE"
    );
    let here = |script: &str| {
        let mut command = Command::new("bash");
        command.args(["-ec", script]).current_dir(sandbox.path("")).env("HOME", sandbox.path("home"));
        command.env("LC_ALL", "C.UTF-8").env("ANSIBLE_PIPELINING", "1").env("ANSIBLE_GATHERING", "explicit");
        command.env("ANSIBLE_SSH_EXECUTABLE", sandbox.path("enter")).env("ANSIBLE_SSH_TRANSFER_METHOD", "piped");
        command
    };
    sandbox.write("enter", enter);
    run(here(&prepare), "").await.ok();
    let play = "ansible-playbook -i inventory.yml site.yml -e ansible_become=false -e ansible_python_interpreter=/usr/bin/python3";
    for times_unchanged in [0, 4] {
        let mut playing = sandbox.start("ansible", here(play));
        let recap = playing.wait_for_log("PLAY RECAP").await;
        assert!(playing.exit().await.success(), "{recap}");
        assert_eq!(playing.log().matches("changed=0").count(), times_unchanged, "{recap}");
    }
    let add = "NODEHOUSE_TOKEN=$(runuser -u nodehouse -- nodehouse admin-token) NODEHOUSE_URL=https://head \
        NODEHOUSE_CA=/etc/nodehouse/portal.pem nodehouse user add user1 --local --account user1";
    machines.run("head", add).await;
    machines.wait_for_nodes().await;
    assert_contains(&machines.as_user("nodehouse job submit --wait hostname").await, "cn0");
}
