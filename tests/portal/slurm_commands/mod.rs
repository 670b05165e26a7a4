//! Slurm's commands on the built-in cluster: beside real Slurm, under real clients, and where the two differ.

mod clients;
mod differences;

use std::process::Command;

use serde_json::json;

use crate::harness::*;
use crate::running::set_grace;
use crate::slurm::lab::Slurm;

/// Shaped like the lab's Slurm. Commands run on cn1, a login node too, and need no sign-in.
struct Builtin {
    portal: Portal,
    agents: [Agent; 2],
}

impl Builtin {
    async fn start() -> Self {
        let portal = Portal::serve().start().await;
        let settings = "memory_mb = 8192\n[[gpu]]\nid = 'GPU-1'\n[[gpu]]\nid = 'GPU-2'";
        let agents = [
            crate::readings::join_with(&portal, "cn1", "memory_mb = 8192").await,
            crate::readings::join_with(&portal, "cn2", settings).await,
        ];
        let one = json!({"groups": ["main"], "roles": ["compute", "login"]});
        for (name, change) in [("cn1", one), ("cn2", json!({"groups": ["main", "gpu"]}))] {
            portal.bring_online(name).await;
            portal.admin.send(Method::PATCH, &cluster(&format!("/nodes/{name}")), change).await.ok();
        }
        set_grace(&portal, 1).await;
        for name in ["user1", "user2"] {
            portal.add_user(name, &[], Some(name)).await;
        }
        portal.cli(&["links", "bin"]).await.ok();
        Self { portal, agents }
    }

    fn bash(&self, account: &str, folder: &str) -> Command {
        let path = format!("{}:/usr/bin:/bin", self.portal.sandbox.path("bin").display());
        let mut bash = bash(&self.portal.sandbox, &path, account, folder);
        bash.env("NODEHOUSE_SOCKET", &self.agents[0].socket);
        bash
    }

    /// As user1, in the folder `work`. Gives its output and its error output as one.
    async fn run(&self, script: &str) -> String {
        let mut bash = self.bash("user1", "work");
        bash.args(["-c", &format!("exec 2>&1\n{script}\ntrue")]);
        run(bash, "").await.ok()
    }
}

fn bash(sandbox: &Sandbox, path: &str, account: &str, folder: &str) -> Command {
    let (mut bash, folder) = (Command::new("bash"), sandbox.shared_folder(folder));
    bash.env_clear().envs([("PATH", path), ("USER", account)]).env("HOME", &folder).current_dir(folder);
    as_account(bash, account)
}

#[tokio::test]
async fn a_table_of_invocations_is_answered_as_real_slurm_answers_it() {
    let partitions = "PartitionName=all Nodes=cn[1-2] Default=YES";
    let (slurm, builtin) = tokio::join!(Slurm::with_accounting(partitions), Builtin::start());
    slurm.shell(&me(), "for name in main gpu; do scontrol update PartitionName=$name MaxTime=UNLIMITED; done").await;
    let table =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/portal/slurm_commands/table.sh")).unwrap();
    let mut cases = table.split("\n## ");
    let (prelude, mut transcript, mut differences) = (cases.next().unwrap(), String::new(), String::new());
    for (number, case) in cases.enumerate() {
        let ((title, body), folder) = (case.split_once('\n').unwrap(), format!("case{number}"));
        let answer = async |mut bash: Command| {
            bash.args(["-c", &format!("{prelude}\n{body}\nawait '[[ -z $(squeue -h) ]]'")]);
            run(bash, "").await.stdout
        };
        let real = answer(bash(&slurm.sandbox, &slurm.path(), "user1", &folder));
        let (real, own) = tokio::join!(real, answer(builtin.bash("user1", &folder)));
        if real != own {
            differences += &format!("## {title}\n-- Slurm\n{real}-- Nodehouse\n{own}");
        }
        transcript += &format!("## {title}\n{real}");
    }
    assert!(differences.is_empty(), "{differences}");
    // So that the two cannot agree by both failing.
    insta::with_settings!({ omit_expression => true }, { insta::assert_snapshot!("table", transcript) });
}
