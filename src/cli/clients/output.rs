//! `nodehouse job output`: a run's bytes, unchanged, once or as they come.

use std::time::Duration;

use anyhow::Result;
use reqwest::Method;
use serde::Serialize;
use serde_json::json;

use super::api::persistently;
use super::screen::{print, read};
use super::{Session, harmless};
use crate::model::attempt::AttemptState;
use crate::model::job::{Job, JobState};
use crate::model::units;

#[derive(Default, clap::Args, Serialize)]
#[group(skip)]
pub struct Options {
    #[serde(skip)]
    id: i64,
    /// Which task, counting from 1 [default: 1]
    #[arg(long, value_name = "N")]
    task: Option<u32>,
    /// Which run of a sweep, counting from 1 [default: 1]
    #[arg(long, value_name = "N")]
    subtask: Option<u32>,
    /// Its standard error, if that goes to a file of its own
    #[arg(long)]
    #[serde(skip)]
    stderr: bool,
    /// Only this many bytes from the end
    #[arg(long, value_name = "BYTES")]
    #[serde(skip)]
    tail: Option<u64>,
    /// Go on printing until the run has ended
    #[arg(long, short)]
    #[serde(skip)]
    follow: bool,
}

/// How much has been printed, and of which attempt.
#[derive(Default)]
struct Progress {
    offset: Option<u64>,
    attempt: Option<String>,
    has_ended: bool,
}

/// Asks often at first, and seldom of a long job. Says why a job waits.
#[derive(Default)]
pub struct Pace {
    rounds: u32,
    told: String,
}

impl Pace {
    pub async fn wait_for(&mut self, job: &Job) {
        self.rounds += 1;
        if job.state == JobState::Queued && self.rounds > 5 && job.reason != self.told {
            eprintln!("Job {} waits. {}", job.id, harmless(&job.reason));
            self.told.clone_from(&job.reason);
        }
        tokio::time::sleep(Duration::from_millis(25) * self.rounds.min(80)).await;
    }
}

impl Options {
    pub fn of(id: i64, follow: bool) -> Self {
        Self { id, follow, ..Self::default() }
    }

    pub(super) async fn print(&self, session: &Session) -> Result<()> {
        let mut kept = Vec::new();
        let mut write = |bytes: &[u8]| {
            if session.screen.json {
                kept.extend(bytes);
                return Ok(());
            }
            print(bytes)
        };
        let (mut progress, mut pace) = (Progress::default(), Pace::default());
        self.read_on(session, &mut progress, &mut write).await?;
        while self.follow && !progress.has_ended {
            let job: Job = read(persistently(async || session.api.get(&session.in_job(self.id, &[])).await).await?)?;
            if !job.state.has_ended() {
                pace.wait_for(&job).await;
            }
            persistently(async || self.read_on(session, &mut progress, &mut write).await).await?;
            progress.has_ended |= job.state.has_ended() && progress.offset.is_some();
        }
        if session.screen.json {
            print(format!("{:#}\n", json!({"output": String::from_utf8_lossy(&kept)})))?;
        }
        Ok(())
    }

    async fn read_on(
        &self,
        session: &Session,
        progress: &mut Progress,
        write: &mut impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let request = session.api.request(Method::GET, &session.in_job(self.id, &["output"])).query(self);
        let request =
            request.query(&[("offset", progress.offset), ("tail", self.tail.filter(|_| progress.offset.is_none()))]);
        let mut response = session.api.send(request.query(&[("stream", self.stderr.then_some("stderr"))])).await?;
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let (attempt, state) = (header("nodehouse-attempt-started"), header("nodehouse-attempt-state"));
        if std::mem::replace(&mut progress.attempt, attempt).is_some_and(|before| Some(before) != progress.attempt) {
            eprintln!("nodehouse: this is running again, so its output starts anew");
            progress.offset = None;
            return Ok(());
        }
        let begins: u64 = header("nodehouse-offset").and_then(|offset| offset.parse().ok()).unwrap_or(0);
        let wanted = progress.offset.unwrap_or(if self.tail.is_some() { begins } else { 0 });
        if begins > wanted {
            eprintln!("nodehouse: {} of the output were not kept", units::count(begins - wanted, "byte"));
        }
        let offset = progress.offset.insert(begins);
        while let Some(chunk) = response.chunk().await.map_err(|error| session.api.explain(error))? {
            write(&chunk)?;
            *offset += chunk.len() as u64;
        }
        let state = state.and_then(|state| state.parse().ok());
        progress.has_ended = !matches!(state, None | Some(AttemptState::Running | AttemptState::Lost));
        Ok(())
    }
}
