//! `nodehouse task`.

use anyhow::Result;

use super::job::tally;
use super::screen::{Row, joined, text, time};
use super::{EVERYTHING, Session, output};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::Task;
use crate::model::units;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List a job's tasks
    List { job: i64 },
    /// Show a task
    #[command(alias = "view")]
    Show {
        job: i64,
        #[arg(default_value_t = 1)]
        task: u32,
    },
    /// List a task's runs, and how each ended
    Attempts {
        job: i64,
        #[arg(default_value_t = 1)]
        task: u32,
        /// running, finished, failed, canceled or lost
        #[arg(long)]
        state: Option<AttemptState>,
        /// At most this many
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Add a task to a job of your own that has not ended
    Add(Box<super::add_task::NewTask>),
    /// Print what a run wrote
    Output(output::Options),
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        match self {
            Self::List { job } => {
                screen.table::<Task>(api.list(&session.in_job(job, &["tasks"]), EVERYTHING, None).await?)
            }
            Self::Show { job, task } => {
                screen.details(api.get(&session.in_job(job, &["tasks", &task.to_string()])).await?, details)
            }
            Self::Attempts { job, task, state, limit } => {
                let path = session.in_job(job, &["tasks", &task.to_string(), "attempts"]);
                screen.table::<Attempt>(api.list(&path, &[("state", state)], Some(limit)).await?)
            }
            Self::Add(task) => task.add(session).await,
            Self::Output(options) => options.print(session).await,
        }
    }
}

fn details(Task { number, state, reason, subtasks, spec }: Task) -> Vec<(&'static str, String)> {
    vec![
        ("Task", number.to_string()),
        ("Name", spec.name),
        ("State", state.to_string()),
        ("Reason", reason),
        ("Subtasks", tally(subtasks)),
        ("Sweep", text(spec.sweep.map(|it| format!("{} to {} by {}", it.start, it.end, it.step)))),
        ("Kind", spec.kind.to_string()),
        ("Group", spec.group),
        ("After", joined(&spec.depends_on)),
        ("After groups", joined(&spec.depends_on_groups)),
        ("Cores", text(spec.cores)),
        ("Memory", text(spec.memory_mb.map(units::memory))),
        ("Folder", spec.work_dir),
        ("Output", spec.stdout),
        ("Error output", spec.stderr),
        ("Command", spec.command),
        ("Script", spec.script),
    ]
}

impl Row for Task {
    const HEADINGS: &[&str] = &["task", "name", "state", "subtasks", "reason"];
    const NONE: &str = "It has no tasks.";

    fn cells(self) -> Vec<String> {
        vec![self.number.to_string(), self.spec.summary(), self.state.to_string(), tally(self.subtasks), self.reason]
    }
}

impl Row for Attempt {
    const HEADINGS: &[&str] = &["subtask", "value", "state", "exit", "node", "started", "ended", "reason"];
    const NONE: &str = "No runs found.";

    fn cells(self) -> Vec<String> {
        let state = format!("{}{}", self.state, if self.superseded { " (requeued)" } else { "" });
        let (started, ended) = (time(self.started_at), time(self.ended_at));
        vec![
            self.subtask.to_string(),
            text(self.value),
            state,
            text(self.exit_code),
            self.node,
            started,
            ended,
            self.reason,
        ]
    }
}
