//! The built-in scheduler's whole job model and its policies, on real agents.

mod configuring;
mod placement;
mod policy;
mod simulate;
mod workflows;

use serde_json::{Value, json};

use crate::harness::*;
use crate::queue::{counts, gate, lines_of, wait_for_reason};

/// A job of one command that starts in the sandbox, with further fields.
async fn submit(portal: &Portal, command: &str, mut fields: Value) -> Job {
    fields["work_dir"] = json!(portal.sandbox.path(""));
    match fields["tasks"].as_array_mut() {
        Some(tasks) => {
            tasks.iter_mut().filter(|it| it["command"].is_null()).for_each(|it| it["command"] = json!(command))
        }
        None => fields["tasks"] = json!([{"command": command}]),
    }
    portal.admin.submit(fields).await
}

async fn set(portal: &Portal, path: &str, body: Value) {
    portal.admin.send(Method::PUT, &cluster(path), body).await.ok();
}

async fn wait_for_lines(portal: &Portal, name: &str, count: usize) -> Vec<String> {
    until(&format!("{name} has {count} lines"), async || lines_of(portal, name).len() >= count).await;
    lines_of(portal, name)
}

async fn attempt_states(portal: &Portal, job: &Job, task: u32) -> Vec<String> {
    let attempts = portal.admin.list(&job.path(&format!("/tasks/{task}/attempts"))).await;
    attempts.iter().map(|attempt| attempt["state"].as_str().unwrap().into()).collect()
}

fn from_now(seconds: i64) -> String {
    (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)).to_string()
}
