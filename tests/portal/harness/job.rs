//! A submitted job, as one client sees it.

use serde_json::{Value, json};

use super::{Client, Reply, cluster, eventually};

pub struct Job {
    pub id: i64,
    client: Client,
}

impl Client {
    pub async fn submit(&self, spec: Value) -> Job {
        self.job(self.post(&cluster("/jobs"), spec).await.ok()["id"].as_i64().unwrap())
    }

    /// Submits one command.
    pub async fn run(&self, command: &str) -> Job {
        self.submit(json!({"tasks": [{"command": command}]})).await
    }

    pub fn job(&self, id: i64) -> Job {
        Job { id, client: self.clone() }
    }
}

impl Job {
    /// Its API path, with `rest` added: `job.path("/tasks")`.
    pub fn path(&self, rest: &str) -> String {
        cluster(&format!("/jobs/{}{rest}", self.id))
    }

    pub async fn get(&self) -> Value {
        self.client.get(&self.path("")).await.ok()
    }

    /// Fails at once if the job ends in another state.
    pub async fn wait_for(&self, state: &str) -> Value {
        let has_ended =
            |job: &Value| matches!(job["state"].as_str(), Some("finished" | "failed" | "canceled" | "unknown"));
        let job = self.wait_until(|job| job["state"] == state || has_ended(job)).await;
        assert_eq!(job["state"], state, "{job:#}");
        job
    }

    pub async fn wait_until(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        self.client.wait_until(&self.path(""), wanted).await
    }

    pub async fn output(&self) -> String {
        self.client.get(&self.path("/output")).await.expect(200)
    }

    pub async fn wait_for_output(&self, text: &str) -> String {
        eventually(&format!("job {} prints {text:?}", self.id), async || {
            let reply = self.client.get(&self.path("/output")).await;
            if reply.status == 200 && reply.text.contains(text) { Ok(reply.text) } else { Err(reply.text) }
        })
        .await
    }

    pub async fn cancel(&self) -> Reply {
        self.command("cancel", json!({})).await
    }

    pub async fn command(&self, verb: &str, body: Value) -> Reply {
        self.client.post(&self.path(&format!("/{verb}")), body).await
    }
}
