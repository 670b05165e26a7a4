//! `nodehouse job`.

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::api::persistently;
use super::output::{self, Pace};
use super::screen::{Row, read, text, time};
use super::{EVERYTHING, Session, check, submit};
use crate::model::job::{Counts, Job, JobEvent, JobState};
use crate::model::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a command, a script or a sweep
    Submit(Box<submit::Options>),
    /// Show what a batch script asks for, and what is amiss in it; this needs no portal
    Check {
        /// - reads standard input
        file: std::path::PathBuf,
    },
    /// List jobs, newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// Only your own
        #[arg(long, conflicts_with = "owner")]
        mine: bool,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Show a job, and why it waits or failed
    #[command(alias = "view")]
    Show { id: i64 },
    /// Print what a job wrote
    Output(output::Options),
    /// Wait until a job ends, and fail unless it finished
    Wait { id: i64 },
    /// Stop jobs
    Cancel {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
    },
    /// Run again all of a job that has not finished, under the same id
    Requeue {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
    },
    /// Submit a copy of a job
    Clone { id: i64 },
    /// Print a job as JSON that `submit --spec` takes
    Spec { id: i64 },
    /// List what has happened to a job, newest first
    History { id: i64 },
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// An id, or part of a name, project or owner
    #[arg(value_name = "TEXT")]
    q: Option<String>,
    /// queued, running, finished, failed or canceled
    #[arg(long)]
    state: Option<JobState>,
    /// Only those that have not ended
    #[arg(long)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    active: bool,
    /// Only this person's
    #[arg(long, value_name = "NAME")]
    owner: Option<String>,
    /// Only this project's
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Only those that run on this node now
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        let act = async |id, verb| api.post(&session.in_job(id, &[verb]), &json!({})).await;
        match self {
            Self::Submit(options) => options.submit(session).await,
            Self::Check { file } => check::run(&file, screen),
            Self::List { mut filter, mine, limit } => {
                if mine {
                    filter.owner = api.get(&["me"]).await?["name"].as_str().map(String::from);
                }
                screen.table::<Job>(api.list(&session.in_cluster(&["jobs"]), &filter, Some(limit)).await?)
            }
            Self::Show { id } => screen.details(api.get(&session.in_job(id, &[])).await?, details),
            Self::Output(options) => options.print(session).await,
            Self::Wait { id } => {
                let job = wait(session, api.get(&session.in_job(id, &[])).await?).await?;
                let outcome = outcome(&job);
                if screen.json || outcome.is_ok() {
                    screen.say(job, standing)?;
                }
                outcome
            }
            Self::Cancel { ids } => {
                let stopping = |job: Job| match job.state.has_ended() {
                    true => standing(job),
                    false => format!("Job {} is being stopped.", job.id),
                };
                screen.each(&ids, async |id| act(*id, "cancel").await, stopping).await
            }
            Self::Requeue { ids } => {
                let requeued = |job: Job| format!("Job {} will run again.", job.id);
                screen.each(&ids, async |id| act(*id, "requeue").await, requeued).await
            }
            Self::Clone { id } => screen.say(act(id, "clone").await.inspect(submit::warn)?, submitted),
            Self::Spec { id } => {
                screen.say(api.get(&session.in_job(id, &["spec"])).await?, |it: Value| format!("{it:#}"))
            }
            Self::History { id } => {
                screen.table::<JobEvent>(api.list(&session.in_job(id, &["history"]), EVERYTHING, None).await?)
            }
        }
    }
}

/// Gives the job as it ended.
pub async fn wait(session: &Session, mut answer: Value) -> Result<Value> {
    let mut pace = Pace::default();
    loop {
        let job: Job = read(answer.clone())?;
        if job.state.has_ended() {
            return Ok(answer);
        }
        pace.wait_for(&job).await;
        answer = persistently(async || session.api.get(&session.in_job(job.id, &[])).await).await?;
    }
}

pub fn outcome(ended: &Value) -> Result<()> {
    let job: Job = read(ended.clone())?;
    if job.state != JobState::Finished {
        bail!("{}", standing(job));
    }
    Ok(())
}

pub fn submitted(job: Job) -> String {
    format!("Submitted job {}", job.id)
}

fn standing(job: Job) -> String {
    let verb = match job.state {
        JobState::Finished | JobState::Failed => "has",
        _ => "is",
    };
    format!("Job {} {verb} {}. {}", job.id, job.state, job.reason).trim_end().into()
}

/// `3 running, 990 finished, 7 failed`.
pub fn tally(Counts { queued, running, finished, failed, canceled }: Counts) -> String {
    let parts = [queued, running, finished, failed, canceled].into_iter();
    let parts = parts.zip(["queued", "running", "finished", "failed", "canceled"]).filter(|(count, _)| *count > 0);
    parts.map(|(count, state)| format!("{} {state}", units::grouped(count))).collect::<Vec<_>>().join(", ")
}

fn details(job: Job) -> Vec<(&'static str, String)> {
    let ran = text(job.run_seconds(Timestamp::now()).map(units::duration));
    let peak = Some(job.usage.peak_memory_mb).filter(|peak| *peak > 0).map(units::memory);
    vec![
        ("Job", format!("{} of {}", job.id, job.cluster)),
        ("Name", job.name),
        ("State", job.state.to_string()),
        ("Reason", job.reason),
        ("Last error", job.last_error),
        ("Owner", format!("{} (OS account {})", job.owner, job.account)),
        ("Project", job.project),
        ("Priority", job.priority.to_string()),
        ("Subtasks", tally(job.subtasks)),
        ("Cores", format!("{} for a run, {} in use", job.cores, job.cores_in_use)),
        ("Nodes", job.nodes),
        ("Submitted", time(job.submitted_at)),
        ("Started", time(job.started_at)),
        ("Ended", time(job.ended_at)),
        ("Run time", ran),
        ("Time limit", text(job.time_limit_seconds.map(units::exact_duration))),
        ("CPU time", text(job.started_at.map(|_| units::duration(job.usage.cpu_ms / 1000)))),
        ("Peak memory", text(peak)),
    ]
}

impl Row for Job {
    const HEADINGS: &[&str] = &["id", "name", "owner", "state", "done", "time", "nodes", "reason"];
    const NONE: &str = "No jobs found. `nodehouse job submit COMMAND` makes one.";

    fn cells(self) -> Vec<String> {
        let done = format!("{}/{}", self.subtasks.ended(), self.subtasks.total());
        let ran = text(self.run_seconds(Timestamp::now()).map(units::duration));
        vec![self.id.to_string(), self.name, self.owner, self.state.to_string(), done, ran, self.nodes, self.reason]
    }
}

impl Row for JobEvent {
    const HEADINGS: &[&str] = &["time", "event", "message"];
    const NONE: &str = "Nothing has happened to it yet.";

    fn cells(self) -> Vec<String> {
        vec![time(self.at), self.kind.to_string(), self.message]
    }
}
