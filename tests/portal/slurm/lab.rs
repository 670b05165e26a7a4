//! A real Slurm for one test, which may stop it, wipe it or replace its commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use crate::harness::*;

pub struct Slurm {
    pub sandbox: Sandbox,
}

impl Slurm {
    /// `settings` are lines of slurm.conf.
    pub async fn start(settings: &str) -> Self {
        Self::with_cores(4, settings).await
    }

    /// On each of its two nodes.
    pub async fn with_cores(cores: u32, settings: &str) -> Self {
        Self::on_ports(3, cores, settings).await
    }

    pub async fn with_accounting(settings: &str) -> Self {
        Self::on_ports(4, 4, settings).await
    }

    async fn on_ports(count: usize, cores: u32, settings: &str) -> Self {
        let slurm = Self { sandbox: Sandbox::new() };
        let mut up = slurm.script("up");
        up.args((0..count).map(|_| slurm.sandbox.free_address().port().to_string()));
        up.env("CORES", cores.to_string());
        run(up, settings).await.ok();
        slurm
    }

    fn script(&self, verb: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/slurm-lab"));
        command.arg(verb).arg(self.sandbox.path(""));
        command
    }

    /// `start` or `stop`, with a daemon and its options.
    pub async fn control(&self, verb: &str, daemon: &[&str]) {
        let mut command = self.script(verb);
        command.args(daemon);
        run(command, "").await.ok();
    }

    pub fn path(&self) -> String {
        format!("{}:/usr/bin:/bin", self.sandbox.path("bin").display())
    }

    /// Its `[[cluster]]` entry. The account that runs the tests watches it.
    pub fn entry(&self, poll_interval: &str) -> String {
        let (account, path) = (me(), self.path());
        format!(
            "[[cluster]]\nname = 'big'\nkind = 'slurm'\naccount = '{account}'\npath = '{path}'\npoll_interval = '{poll_interval}'\n"
        )
    }

    /// A head that has it as its only cluster, and has heard from it.
    pub async fn portal(&self) -> (Portal, Agent) {
        connect(Portal::serve().config(&self.entry("200ms"))).await
    }

    /// Runs a line of bash as an OS account, beside the portal.
    pub async fn shell(&self, account: &str, line: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-ec", line]).env_clear().env("PATH", self.path()).current_dir(self.work());
        run(as_account(bash, account), "").await.ok().trim().into()
    }

    /// Submits as an OS account, beside the portal, and gives the id.
    pub async fn sbatch(&self, account: &str, options: &str) -> i64 {
        self.shell(account, &format!("sbatch --parsable {options}")).await.parse().unwrap()
    }

    pub fn work(&self) -> PathBuf {
        self.sandbox.shared_folder("work")
    }

    /// How many of its commands have been run.
    pub fn calls(&self) -> usize {
        fs::read_to_string(self.sandbox.path("calls")).unwrap().lines().count()
    }

    /// Puts a shell script in a command's place, in which `$real` is the command. `exec $real "$@"` puts it back.
    pub fn replace(&self, program: &str, script: &str) {
        let [path, real, new] = ["", ".real", ".new"].map(|end| self.sandbox.path(&format!("bin/{program}{end}")));
        _ = fs::hard_link(&path, &real);
        // Were this process to write it, another test's fork could hold it open, and it would not run.
        let text = format!("#!/bin/sh\nreal={}\n{script}\n", real.display());
        let written = Command::new("sh").args(["-c", r#"printf %s "$0" >"$1""#, &text]).arg(&new).status();
        assert!(written.unwrap().success());
        fs::set_permissions(&new, PermissionsExt::from_mode(0o755)).unwrap();
        fs::rename(new, path).unwrap();
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        _ = self.script("down").status();
    }
}

/// Starts a head whose default cluster is Slurm, and an agent on its login node.
pub async fn connect(setup: Setup) -> (Portal, Agent) {
    let portal = setup.start().await;
    let invitation = portal.admin.post(&cluster("/join-tokens"), json!({"roles": ["login"], "approved": true})).await;
    let command = portal.agent_command("login1", 1, invitation.ok()["token"].as_str().unwrap());
    let agent = portal.join("login1", command).await;
    portal.admin.wait_until(&cluster(""), |it| it["problem"] == "").await;
    (portal, agent)
}
