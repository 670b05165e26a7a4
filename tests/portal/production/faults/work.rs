//! Jobs whose runs write down for themselves that they began and ended, and the promises held against that.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::site::{NODES, Site};
use crate::harness::*;

const STEPS: u64 = 12;
const ACTIVE_JOBS: usize = 4;
const COMMAND: &str = r#"run="$NODEHOUSE_JOB_ID $NODEHOUSE_VALUE $$-$RANDOM"
echo "began $run" >>journal; sleep 0.3; echo "$run"; echo "ended $run" >>journal"#;
/// All that a fault may do to a run.
const CAUSES: [&str; 4] = ["keeper", "was silent", "restarted", "space"];

#[derive(Debug, Default)]
pub struct Seen {
    jobs: usize,
    runs: usize,
    repeated: usize,
    failed: usize,
}

pub struct Work {
    /// One for each head.
    admins: Vec<Client>,
    folder: PathBuf,
    /// By the number in their idempotency keys.
    ids: Vec<i64>,
    /// Whether the next may have been stored, although no answer came.
    is_in_doubt: bool,
    pub seen: Seen,
}

impl Work {
    pub async fn new(site: &Site) -> Self {
        let admin = &site.portal.admin;
        admin.send(Method::PATCH, "/api/v1/users/admin", json!({"account": me()})).await.ok();
        admin.send(Method::PATCH, "/api/v1/settings", json!({"cancel_grace_seconds": 1})).await.ok();
        let at = |address| {
            let mut there = admin.clone();
            there.url = format!("http://{address}");
            there
        };
        let (admins, folder) = (site.heads.iter().map(at).collect(), site.portal.sandbox.shared_folder("work"));
        Self { admins, folder, ids: Vec::new(), is_in_doubt: false, seen: Seen::default() }
    }

    /// The answer of a head that gives one.
    async fn ask(&self, request: impl Fn(&Client) -> RequestBuilder) -> Result<Value, String> {
        let of_head = async |admin: &Client| {
            let response = request(admin).timeout(Duration::from_secs(3)).send().await.map_err(|it| it.to_string())?;
            let (status, text) = (response.status(), response.text().await.map_err(|it| it.to_string())?);
            if status.is_success() { Ok(serde_json::from_str(&text).unwrap_or(Value::String(text))) } else { Err(text) }
        };
        futures_util::future::select_ok(self.admins.iter().map(|it| Box::pin(of_head(it)))).await.map(|it| it.0)
    }

    async fn get(&self, path: &str) -> Value {
        eventually(path, async || self.ask(|it| it.request(Method::GET, &cluster(path))).await).await
    }

    /// A node drains itself when jobs cannot be set up on its full disk.
    async fn active_jobs(&self) -> Result<Vec<Value>, String> {
        let nodes = self.ask(|it| it.request(Method::GET, &cluster("/nodes"))).await?;
        for (_, name) in nodes["items"].as_array().unwrap().iter().zip(NODES).filter(|it| it.0["state"] != "online") {
            self.ask(|it| it.request(Method::POST, &cluster(&format!("/nodes/{name}/online"))).json(&json!({})))
                .await?;
        }
        let jobs = self.ask(|it| it.request(Method::GET, &cluster("/jobs?active=true"))).await?;
        Ok(jobs["items"].as_array().unwrap().clone())
    }

    /// Every third job is not rerunnable.
    async fn submit(&mut self) -> Result<(), String> {
        let number = self.ids.len();
        let task =
            json!({"command": COMMAND, "sweep": {"start": 1, "end": STEPS}, "rerunnable": !number.is_multiple_of(3)});
        let spec = json!({"work_dir": self.folder, "tasks": [task]});
        self.is_in_doubt = true;
        let request = |it: &Client| it.request(Method::POST, &cluster("/jobs")).header("idempotency-key", number);
        let job = self.ask(|it| request(it).json(&spec)).await?;
        self.ids.push(job["id"].as_i64().unwrap());
        self.is_in_doubt = false;
        Ok(())
    }

    pub async fn keep_submitting(&mut self, is_over: &Cell<bool>) {
        while !is_over.get() {
            if self.is_in_doubt || self.active_jobs().await.is_ok_and(|jobs| jobs.len() < ACTIVE_JOBS) {
                _ = self.submit().await;
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    }

    pub async fn drain(&mut self) -> Result<(), String> {
        if self.is_in_doubt {
            self.submit().await?;
        }
        let jobs = self.active_jobs().await?;
        if jobs.is_empty() { Ok(()) } else { Err(json!(jobs).to_string()) }
    }

    /// Of the jobs since the last check.
    pub async fn check(&mut self) {
        assert_eq!(self.ids, Vec::from_iter(1..=self.ids.len() as i64), "each submission makes one job");
        assert_eq!(self.get("/jobs?limit=1").await["items"][0]["id"], self.ids.len());
        let journal = std::fs::read_to_string(self.folder.join("journal")).unwrap();
        let mut starts = HashMap::<&str, usize>::new();
        for run in journal.lines().filter_map(|line| line.strip_prefix("began ")) {
            *starts.entry(run.rsplit_once(' ').unwrap().0).or_default() += 1;
        }
        for number in self.seen.jobs..self.ids.len() {
            self.check_job(number, &journal, &starts).await;
        }
        self.seen.jobs = self.ids.len();
        for node in self.get("/nodes").await["items"].as_array().unwrap() {
            assert_eq!(node["cores_in_use"], 0, "{node}");
        }
    }

    async fn check_job(&mut self, number: usize, journal: &str, starts: &HashMap<&str, usize>) {
        let path = format!("/jobs/{}", self.ids[number]);
        let (job, history) = (self.get(&path).await, self.get(&format!("{path}/history?limit=1000")).await.to_string());
        let attempts = self.get(&format!("{path}/tasks/1/attempts?limit=1000")).await;
        let story = format!("{job}\n{history}\n{attempts}");
        let was_hit = CAUSES.iter().any(|cause| story.contains(cause));
        assert!(job["state"] == "finished" || was_hit && job["reason"] != "", "it failed for no cause: {story}");
        for value in 1..=STEPS {
            let (run, all) = (format!("{} {value}", job["id"]), attempts["items"].as_array().unwrap());
            let counting = Vec::from_iter(all.iter().filter(|it| it["value"] == value && it["superseded"] == false));
            let [attempt] = counting[..] else { panic!("{} results count for {run}: {story}", counting.len()) };
            let [began, ended] =
                ["started_at", "ended_at"].map(|it| attempt[it].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
            assert!(began <= ended, "{run} ended before it began: {story}");
            let started = starts.get(&*run).copied().unwrap_or(0);
            let may_repeat = was_hit && !number.is_multiple_of(3);
            assert!(started <= 1 || may_repeat, "{run} started {started} times: {story}");
            if attempt["state"] == "finished" {
                let output = self.get(&format!("{path}/output?subtask={value}")).await;
                let output = output.as_str().unwrap();
                let is_its_own = output.starts_with(&format!("{run} ")) && journal.contains(&format!("ended {output}"));
                assert!(is_its_own, "{run} finished with the output {output:?}: {story}");
            } else {
                let reason = attempt["reason"].as_str().unwrap();
                assert!(CAUSES.iter().any(|cause| reason.contains(cause)), "{run} failed for no cause: {story}");
                self.seen.failed += 1;
            }
            (self.seen.runs, self.seen.repeated) =
                (self.seen.runs + started, self.seen.repeated + started.saturating_sub(1));
        }
    }
}
