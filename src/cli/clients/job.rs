//! `nodehouse job`.

use std::cell::Cell;
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::api::persistently;
use super::output::{self, Pace};
use super::screen::{Row, harmless, print_json, read, text, time};
use super::{EVERYTHING, Session, check, submit};
use crate::model::batch::name_for_id;
use crate::model::command::{JobChange, JobCommand, JobPart, Signal};
use crate::model::job::{Counts, Job, JobEvent, JobState};
use crate::model::priority::Priority;
use crate::model::typed::parse_moment;
use crate::model::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Submit a command, a script or a sweep
    Submit(Box<submit::Options>),
    /// Show what a batch script or HPC Pack's job file asks for, and what is amiss in it; this needs no portal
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
    Cancel(Targets),
    /// Run again all of a job that has not finished, under the same id
    Requeue(Targets),
    /// Keep what waits of jobs from starting
    Hold(Targets),
    /// Let jobs that are held start
    Release(Targets),
    /// Send a signal to every process of jobs
    Signal {
        /// USR1, USR2, HUP, INT, QUIT, ALRM, TERM, STOP or CONT
        #[arg(value_parser = Signal::named)]
        signal: Signal,
        #[command(flatten)]
        targets: Targets,
    },
    /// Change the time limit, priority, name or earliest start of jobs
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        targets: Targets,
        /// Such as 45m or 2h30m
        #[arg(long, group = "change", alias = "time", value_name = "TIME", value_parser = units::parse_duration)]
        time_limit: Option<u64>,
        /// lowest, below_normal, normal, above_normal, highest, or 0 to 4000
        #[arg(long, group = "change")]
        priority: Option<Priority>,
        /// What lists call it
        #[arg(long, group = "change")]
        name: Option<String>,
        /// Such as "2027-01-31 18:00" or +2h; now lets it start
        #[arg(long, group = "change", value_name = "TIME", value_parser = parse_moment)]
        hold_until: Option<Timestamp>,
        /// Whether it waits for more tasks when none is left
        #[arg(long, group = "change", value_name = "BOOL")]
        run_until_canceled: Option<bool>,
    },
    /// Report how far a job has come, from inside it
    Progress {
        #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
        percent: u8,
        /// What it is doing
        message: Option<String>,
        /// From outside the job, its id
        #[arg(long, env = "NODEHOUSE_JOB_ID", value_name = "ID")]
        job: i64,
    },
    /// Stop jobs, and let them end as finished
    Finish {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
    },
    /// Run again only what failed of jobs, and what was canceled because of it
    RerunFailed {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<i64>,
        /// With this much for each run, such as 8GB
        #[arg(long, value_name = "SIZE", value_parser = units::parse_memory)]
        memory: Option<u64>,
    },
    /// Submit a copy of a job
    Clone { id: i64 },
    /// Print a job as JSON that `submit --spec` takes
    Spec { id: i64 },
    /// Print a job as HPC Pack's XML, which `submit --spec` takes too
    Export {
        id: i64,
        /// Only this task, as a task file
        #[arg(long, value_name = "N")]
        task: Option<u32>,
    },
    /// List what has happened to a job, newest first
    History { id: i64 },
}

#[derive(clap::Args)]
pub struct Targets {
    /// ID_VALUE is one run of a sweep or an array
    #[arg(required = true, value_name = "ID")]
    ids: Vec<Target>,
    /// Only this task, counting from 1
    #[arg(long, value_name = "N")]
    task: Option<u32>,
}

#[derive(Clone, Copy)]
struct Target {
    id: i64,
    value: Option<i64>,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = name_for_id(text);
        let read = || match text.split_once('_') {
            Some((id, value)) => Some(Self { id: id.parse().ok()?, value: Some(value.parse().ok()?) }),
            None => Some(Self { id: text.parse().ok()?, value: None }),
        };
        read().ok_or("write a job's id, such as 12, or 12_3 for its run with the value 3")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.id, text(self.value.map(|value| format!("_{value}"))))
    }
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// An id, or part of a name, project or owner
    #[arg(value_name = "TEXT")]
    q: Option<String>,
    /// configuring, queued, running, finished, failed, canceled or unknown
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
        let order = async |Targets { ids, task }, verb, body: Value, command: JobCommand| {
            let part = Cell::new(JobPart::default());
            let send = async |&Target { id, value }: &Target| {
                part.set(JobPart { task, value });
                let mut body = body.clone();
                (body["task"], body["value"]) = (json!(task), json!(value));
                api.post(&session.in_job(id, &[verb]), &body).await
            };
            screen.each(&ids, send, |job| obeyed(command, part.get(), job)).await
        };
        match self {
            Self::Submit(options) => options.submit(session).await,
            Self::Check { file } => check::run(&file, screen),
            Self::List { mut filter, mine, limit } => {
                if mine {
                    filter.owner = Some(session.my_name().await?);
                }
                session.warn_if_outdated().await;
                screen.table::<Job>(api.list(&session.in_cluster(&["jobs"]), &filter, Some(limit)).await?)
            }
            Self::Show { id } => {
                session.warn_if_outdated().await;
                screen.details(api.get(&session.in_job(id, &[])).await?, details)
            }
            Self::Output(options) => options.print(session).await,
            Self::Wait { id } => {
                let job = wait(session, api.get(&session.in_job(id, &[])).await?).await?;
                let outcome = outcome(&job, false);
                if screen.json || outcome.is_ok() {
                    screen.say(job, standing)?;
                }
                outcome
            }
            Self::Cancel(targets) => order(targets, "cancel", json!({}), JobCommand::Cancel).await,
            Self::Requeue(targets) => order(targets, "requeue", json!({}), JobCommand::Requeue).await,
            Self::Hold(targets) => order(targets, "hold", json!({}), JobCommand::Hold).await,
            Self::Release(targets) => order(targets, "release", json!({}), JobCommand::Release).await,
            Self::Signal { signal, targets } => {
                order(targets, "signal", json!({"signal": signal}), JobCommand::Signal(signal, Default::default()))
                    .await
            }
            Self::Set { targets, time_limit, priority, name, hold_until, run_until_canceled } => {
                let change = JobChange { name, priority, hold_until, run_until_canceled, ..JobChange::default() };
                let changes_more = change != JobChange::default();
                let is_whole = targets.task.is_none() && targets.ids.iter().all(|it| it.value.is_none());
                ensure!(is_whole || !changes_more, "only the time limit can be changed for a part of a job");
                let limit = json!({"time_limit_seconds": time_limit});
                if let Some(seconds) = time_limit.filter(|_| !changes_more) {
                    return order(targets, "time-limit", limit, JobCommand::TimeLimit { seconds }).await;
                }
                let send = async |it: &Target| {
                    if time_limit.is_some() {
                        api.post(&session.in_job(it.id, &["time-limit"]), &limit).await?;
                    }
                    api.patch(&session.in_job(it.id, &[]), &change).await
                };
                screen.each(&targets.ids, send, |job: Job| format!("Changed job {}.", job.id)).await
            }
            Self::Progress { percent, message, job } => {
                let change = JobChange { progress: Some(percent), progress_message: message, ..JobChange::default() };
                let answer = api.patch(&session.in_job(job, &[]), &change).await?;
                // It adds nothing to the job's output.
                if screen.json { print_json(&answer) } else { Ok(()) }
            }
            Self::Finish { ids } => {
                let send = async |id: &i64| api.post(&session.in_job(*id, &["finish"]), &json!({})).await;
                screen.each(&ids, send, |job: Job| format!("Job {} ends as finished.", job.id)).await
            }
            Self::RerunFailed { ids, memory } => {
                let send = async |id: &i64| {
                    api.post(&session.in_job(*id, &["rerun-failed"]), &json!({"memory_mb": memory})).await
                };
                screen.each(&ids, send, |job: Job| format!("What failed of job {} runs again.", job.id)).await
            }
            Self::Clone { id } => {
                let copy = api.post(&session.in_job(id, &["clone"]), &json!({})).await;
                screen.say(copy.inspect(submit::warn)?, submitted)
            }
            Self::Spec { id } => {
                screen.say(api.get(&session.in_job(id, &["spec"])).await?, |it: Value| format!("{it:#}"))
            }
            Self::Export { id, task } => session.export(&session.in_job(id, &["xml"]), task).await,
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

pub fn outcome(ended: &Value, was_output_shown: bool) -> Result<()> {
    let job: Job = read(ended.clone())?;
    if job.state != JobState::Finished {
        if !was_output_shown && !job.last_error.is_empty() {
            eprintln!("{}", harmless(&job.last_error));
        }
        bail!("{}", standing(job));
    }
    Ok(())
}

pub fn submitted(job: Job) -> String {
    format!("Submitted job {}", job.id)
}

fn obeyed(command: JobCommand, part: JobPart, job: Job) -> String {
    match (command, part.is_whole()) {
        (JobCommand::Cancel, true) if job.state.has_ended() => standing(job),
        (JobCommand::Cancel, true) => format!("Job {} is being stopped.", job.id),
        (JobCommand::Requeue, true) => format!("Job {} will run again.", job.id),
        _ => format!("You {}.", command.done_to(&part.of(format!("job {}", job.id)))),
    }
}

fn standing(job: Job) -> String {
    let verb = match job.state {
        JobState::Finished | JobState::Failed => "has",
        _ => "is",
    };
    format!("Job {} {verb} {}. {}", job.id, job.state, job.reason).trim_end().into()
}

/// `3 running, 990 finished, 7 failed`.
pub fn tally(Counts { queued, running, finished, failed, canceled, unknown }: Counts) -> String {
    let parts = [queued, running, finished, failed, canceled, unknown].into_iter();
    let parts =
        parts.zip(["queued", "running", "finished", "failed", "canceled", "unknown"]).filter(|(count, _)| *count > 0);
    parts.map(|(count, state)| format!("{} {state}", units::grouped(count))).collect::<Vec<_>>().join(", ")
}

fn details(job: Job) -> Vec<(&'static str, String)> {
    let ran = text(job.run_seconds(Timestamp::now()).map(units::duration));
    let percent = text(job.facts.progress.map(|percent| format!("{percent} % ")));
    let peak = Some(job.usage.peak_memory_mb).filter(|peak| *peak > 0).map(units::memory);
    vec![
        ("Job", format!("{} of {}", job.id, job.cluster)),
        ("Name", job.name),
        ("State", format!("{}{}", job.state, if job.facts.suspended { " (suspended)" } else { "" })),
        ("Progress", format!("{percent}{}", job.facts.progress_message)),
        ("Reason", job.reason),
        ("Last error", job.last_error),
        ("Owner", format!("{} (OS account {})", job.owner, job.account)),
        ("Project", job.project),
        ("Priority", text(Some(job.priority).filter(|_| job.facts.partition.is_empty()))),
        ("Partition", job.facts.partition),
        ("QOS", job.facts.qos),
        ("GPUs", text(Some(job.facts.gpus).filter(|gpus| *gpus > 0))),
        ("Subtasks", tally(job.subtasks)),
        ("Cores", format!("{} for a run, {} in use", job.cores, job.cores_in_use)),
        ("Nodes", job.nodes),
        ("Submitted", time(job.submitted_at)),
        ("Expected start", time(job.facts.expected_start_at)),
        ("Place in queue", text(job.facts.position)),
        ("Started", time(job.started_at)),
        ("Ended", time(job.ended_at)),
        ("Run time", ran),
        ("Time limit", text(job.time_limit_seconds.map(units::exact_duration))),
        ("CPU time", text(job.started_at.map(|_| units::duration(job.usage.cpu_ms / 1000)))),
        ("Peak memory", text(peak)),
    ]
}

impl Row for Job {
    const HEADINGS: &[&str] = &["id", "name", "owner", "state", "ended", "time", "nodes", "reason"];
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
