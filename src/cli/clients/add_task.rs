//! `nodehouse task add`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::assign::assigned;
use super::input::read_text;
use super::job_file::task_in_file;
use super::screen::read;
use super::submit::{command_line, parse_sweep, warn};
use super::wishes::parse_units;
use super::{Session, assignment};
use crate::model::job::Job;
use crate::model::spec::TaskSpec;
use crate::model::sweep::Sweep;
use crate::model::units;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("work").required(true).args(["command", "script", "xml"]))]
pub struct NewTask {
    job: i64,
    /// One word is a line for bash; several are a program and its arguments, passed as they are
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    /// Run this script, as it is now; - reads standard input
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// Add the task in HPC Pack's task file; only --set changes it
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["name", "after", "group", "after_group", "sweep", "cores", "memory", "run_units", "time_limit"])]
    xml: Option<PathBuf>,
    /// By which other tasks can wait for it
    #[arg(long, default_value = "", hide_default_value = true)]
    name: String,
    /// Wait for the tasks with these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    after: Vec<String>,
    /// A label that other tasks can wait for
    #[arg(long, default_value = "", hide_default_value = true)]
    group: String,
    /// Wait for all tasks of these groups
    #[arg(long, value_name = "GROUP", value_delimiter = ',')]
    after_group: Vec<String>,
    /// Run once for each value
    #[arg(long, value_name = "START-END[:STEP]", value_parser = parse_sweep, allow_hyphen_values = true)]
    sweep: Option<Sweep>,
    /// Cores for each unit [default: the job's]
    #[arg(long, value_name = "N")]
    cores: Option<u32>,
    /// Memory for each unit [default: the job's]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_memory)]
    memory: Option<u64>,
    /// The job's units for one run
    #[arg(long, value_name = "MIN[-MAX]", value_parser = parse_units)]
    run_units: Option<(u32, u32)>,
    /// For each run
    #[arg(long, alias = "time", value_name = "TIME", value_parser = units::parse_duration)]
    time_limit: Option<u64>,
    /// Set any field of the task by its name in the API, such as stdout=out.txt or env.MODE=fast; may be repeated
    #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
}

impl NewTask {
    pub(super) async fn add(self, session: &Session) -> Result<()> {
        let (min_units, max_units) = self.run_units.unzip();
        let task = TaskSpec {
            name: self.name,
            command: command_line(&self.command)?,
            script: self.script.as_deref().map(read_text).transpose()?.unwrap_or_default(),
            sweep: self.sweep,
            cores: self.cores,
            memory_mb: self.memory,
            min_units,
            max_units,
            time_limit_seconds: self.time_limit,
            group: self.group,
            depends_on: self.after,
            depends_on_groups: self.after_group,
            ..TaskSpec::default()
        };
        let task = match &self.xml {
            Some(file) => task_in_file(file, &read(session.api.get(&session.in_job(self.job, &["spec"])).await?)?)?,
            None => task,
        };
        let body = json!({"tasks": [assigned(task, &self.set)?]});
        let answer = session.api.post(&session.in_job(self.job, &["tasks"]), &body).await?;
        warn(&answer);
        session.screen.say(answer, |job: Job| format!("Added a task to job {}.", job.id))
    }
}
