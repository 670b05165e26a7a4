//! What administrators lay down, and what it does to a submission.

mod commands;
mod filter;
mod notifications;
mod projects;
#[cfg(feature = "lab")]
mod slurm;
mod templates;

use serde_json::Value;

use crate::harness::*;

async fn put(portal: &Portal, path: &str, rule: Value) -> Reply {
    portal.admin.send(Method::PUT, &cluster(path), rule).await
}

/// The field and the message.
#[track_caller]
fn refusal(reply: Reply) -> (String, String) {
    let problem: Value = serde_json::from_str(&reply.expect(422)).unwrap();
    (problem["field"].as_str().unwrap_or_default().into(), problem["detail"].as_str().unwrap().into())
}

async fn refused(client: &Client, spec: Value) -> (String, String) {
    refusal(client.post(&cluster("/jobs"), spec).await)
}
