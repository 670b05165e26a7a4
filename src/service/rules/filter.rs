//! The site's submission filter: a program that accepts, changes or refuses each job.

use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::config::head::FilterConfig;
use crate::model::spec::JobSpec;
use crate::model::{Invalid, shorten};
use crate::service::{Caller, Cluster, Error, Result, Service};

/// Not 1 or 2, with which a script that crashes exits.
const REFUSAL: i32 = 10;
const AT_ONCE: usize = 8;
const MAX_JOB_BYTES: u64 = 8 << 20;
const MAX_MESSAGE_BYTES: u64 = 64 << 10;

pub struct Filter {
    config: FilterConfig,
    turns: Semaphore,
}

/// Its whole process group is killed when this is dropped, so that nothing of it outlasts a request.
struct Group(Option<rustix::process::Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        self.0.inspect(|group| _ = rustix::process::kill_process_group(*group, rustix::process::Signal::KILL));
    }
}

impl Filter {
    pub fn new(config: &FilterConfig) -> anyhow::Result<Self> {
        let runnable = rustix::fs::access(&config.program, rustix::fs::Access::EXEC_OK);
        runnable.with_context(|| format!("cannot run {} (submission_filter.program)", config.program.display()))?;
        Ok(Self { config: config.clone(), turns: Semaphore::new(AT_ONCE) })
    }

    /// Whether it accepts, the job if it printed one, and its message.
    async fn ask(&self, question: String) -> anyhow::Result<(bool, Option<JobSpec>, String)> {
        let _turn = self.turns.acquire().await?;
        let mut command = Command::new(&self.config.program);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = command.kill_on_drop(true).spawn().context("it cannot be started")?;
        let mut group = Group(child.id().and_then(|id| rustix::process::Pid::from_raw(id.cast_signed())));
        let mut input = child.stdin.take().context("it has no input")?;
        // It need not read all of it.
        let write = async move { anyhow::Ok(input.write_all(question.as_bytes()).await.is_ok()) };
        let (_, job, message) = tokio::try_join!(
            write,
            read(child.stdout.take(), MAX_JOB_BYTES),
            read(child.stderr.take(), MAX_MESSAGE_BYTES)
        )?;
        let (status, message) = (child.wait().await?, shorten(message.trim(), 1000));
        group.0 = None;
        match status.code() {
            Some(0) if job.trim().is_empty() => Ok((true, None, message)),
            Some(0) => Ok((true, Some(serde_json::from_str(&job).context("what it printed is not a job")?), message)),
            Some(REFUSAL) => Ok((false, None, message)),
            _ => bail!("it ended with {status}: {message}"),
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, most: u64) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    pipe.context("it has no output")?.take(most + 1).read_to_end(&mut bytes).await?;
    ensure!(bytes.len() as u64 <= most, "it printed more than {most} bytes");
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Service {
    pub fn has_submission_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Gives the filter's message for the user, if it has one. `occasion` is `submit`, `preview` or `add_tasks`.
    pub(in crate::service) async fn filter_job(
        &self,
        caller: &Caller,
        cluster: &Cluster,
        occasion: &str,
        spec: &mut JobSpec,
    ) -> Result<Option<String>> {
        let Some(filter) = &self.filter else { return Ok(None) };
        // The submitter's environment may hold secrets.
        let (base_env, stated, person) = (spec.base_env.take(), spec.stated.take(), &caller.person);
        let question = json!({
            "occasion": occasion, "cluster": cluster.name, "user": person.name, "account": person.account,
            "roles": person.roles, "groups": self.who(caller).groups, "job": spec,
        });
        let limit = filter.config.time_limit.unsigned_abs();
        let answer = tokio::time::timeout(limit, filter.ask(question.to_string())).await;
        let answer = answer.unwrap_or_else(|_| bail!("it did not answer within {limit:?}"));
        let (accepts, changed, message) = answer.map_err(|error| {
            tracing::error!(cluster = %cluster.name, user = %person.name, "the submission filter failed: {error:#}");
            Error::Unavailable(
                "The site's submission filter failed, so nothing was submitted. The head's log has the cause.".into(),
            )
        })?;
        if !accepts {
            let message = if message.is_empty() { "It gave no reason." } else { &message };
            return Err(Invalid::new("", format!("The site's submission filter refused the job. {message}")).into());
        }
        let is_changed = changed.as_ref().is_some_and(|changed| changed != spec);
        *spec = JobSpec { base_env, stated, ..changed.unwrap_or_else(|| std::mem::take(spec)) };
        let verb = if is_changed { "changed the job." } else { "says:" };
        Ok((is_changed || !message.is_empty())
            .then(|| format!("The site's submission filter {verb} {message}").trim_end().into()))
    }
}
