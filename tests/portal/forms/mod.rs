//! Apps' folders and forms, software, personal templates, and what comes from Open OnDemand.

mod batch;
#[cfg(feature = "lab")]
mod ondemand;
#[cfg(feature = "lab")]
mod software;
mod templates;

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::harness::*;

const SOLVER: &str = r#"title = "Solver"
description = "Solves *one* case."
category = "Flow"

[[field]]
name = "input"
type = "file"
help = "A mesh."
required = true

[[field]]
name = "method"
choices = ["direct", { value = "multigrid", label = "Multigrid" }]

[[field]]
name = "levels"
type = "number"
min = 2
max = 9
default = 4
when = { method = "multigrid" }

[[field]]
name = "verbose"
type = "switch"

[[field]]
name = "licence_key"
type = "password"

[[field]]
name = "cores"
heading = "Resources"
default = 1

[[field]]
name = "time_limit"
default = "1h"
max = "2h"

[[field]]
name = "software"
"#;
const SOLVE: &str = "#SBATCH --job-name={{ method }}\n\
    printf '[%s]' {{ input }}{% if levels %} {{ levels }}{% endif %}{% if verbose %} -v{% endif %}\n";

/// Writes files below a folder of the sandbox, which only their owner can change. Those with `#!` can be run.
fn write_folder(sandbox: &Sandbox, folder: &str, files: &[(&str, &str)]) -> PathBuf {
    for (name, text) in files {
        let mode = if text.starts_with("#!") { "755" } else { "644" };
        // Were this process to write a program, another test's fork could hold it open, and it would not run.
        let write = r#"umask 022; mkdir -p "${1%/*}" && printf %s "$0" >"$1" && chmod $2 "$1""#;
        let status =
            Command::new("sh").args(["-c", write, text]).arg(sandbox.path(folder).join(name)).arg(mode).status();
        assert!(status.unwrap().success());
    }
    sandbox.path(folder)
}

async fn publish_solver(portal: &Portal) {
    write_folder(&portal.sandbox, "solver", &[("app.toml", SOLVER), ("script.sh", SOLVE)]);
    assert_eq!(portal.cli(&["app", "publish", "solver"]).await.ok(), "Published solver to everyone.\n");
}

async fn is_offered(client: &Client, app: &str) -> bool {
    client.list("/api/v1/apps").await.iter().any(|it| it["name"] == app)
}

/// Of a job that must finish.
async fn output_of(client: &Client, accepted: Value) -> String {
    let job = client.job(accepted["id"].as_i64().unwrap());
    job.wait_for("finished").await;
    job.output().await
}

/// It computes too.
#[cfg(feature = "lab")]
async fn add_login_node(portal: &Portal) -> Agent {
    let invitation =
        portal.admin.post(&cluster("/join-tokens"), serde_json::json!({"roles": ["login", "compute"]})).await;
    let agent = portal.join("cn1", portal.agent_command("cn1", 4, invitation.ok()["token"].as_str().unwrap())).await;
    portal.bring_online("cn1").await;
    agent
}
