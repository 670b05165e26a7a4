//! Agents that join a portal as a real node's does. They run as the account that runs the tests.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{Portal, Process, cluster, me};

pub struct Agent {
    pub process: Process,
    pub data: PathBuf,
    pub socket: PathBuf,
}

impl Portal {
    pub async fn join_token(&self) -> String {
        self.admin.post(&cluster("/join-tokens"), json!({})).await.ok()["token"].as_str().unwrap().into()
    }

    /// The command that starts an agent. Add arguments to it at will.
    pub fn agent_command(&self, name: &str, cores: u32, token: &str) -> Command {
        let mut command = self.sandbox.nodehouse(&["agent", "--join", token, "--name", name, "--allow-account", &me()]);
        command.args(["--head", &self.agent_address.to_string(), "--cores", &cores.to_string()]);
        command.arg("--data").arg(self.sandbox.path(name));
        command.arg("--socket").arg(self.sandbox.path(&format!("{name}.sock")));
        command
    }

    /// Starts an agent, and waits until its node is listed.
    pub async fn join(&self, name: &str, command: Command) -> Agent {
        let process = self.sandbox.start(name, command);
        self.wait_for_node(name, "name", name).await;
        Agent { process, data: self.sandbox.path(name), socket: self.sandbox.path(&format!("{name}.sock")) }
    }

    pub async fn bring_online(&self, name: &str) {
        for step in ["approve", "online"] {
            self.admin.post(&cluster(&format!("/nodes/{name}/{step}")), json!({})).await.ok();
        }
        self.wait_for_node(name, "health", "ok").await;
    }

    /// A node that has joined, been approved and come online.
    pub async fn add_node(&self, name: &str, cores: u32) -> Agent {
        let agent = self.join(name, self.agent_command(name, cores, &self.join_token().await)).await;
        self.bring_online(name).await;
        agent
    }

    /// Waits until a field of a node, such as `health` or `state`, has a value.
    pub async fn wait_for_node(&self, name: &str, field: &str, value: &str) -> Value {
        self.admin.wait_until(&cluster(&format!("/nodes/{name}")), |node| node[field] == value).await
    }
}
