//! Reading a run's output: from the store, or from its file through the owner's worker.

use std::pin::Pin;

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use utoipa::IntoParams;

use super::{Action, Caller, Error, Result, Service};
use crate::link::worker::{FilePart, Request};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::cluster::Feature;
use crate::model::job::Job;
use crate::model::node::NodeState;
use crate::model::spec::{KEPT_APART, Run};
use crate::model::words;

words! {
    OutputStream {
        Stdout = "stdout",
        /// The same as `stdout`, unless the task gives it a file of its own.
        Stderr = "stderr",
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OutputQuery {
    /// Defaults to 1.
    pub task: Option<u32>,
    /// Defaults to 1.
    pub subtask: Option<u32>,
    /// Defaults to `stdout`.
    #[param(inline)]
    pub stream: Option<OutputStream>,
    /// Begin at this byte, or at the first after it that is still kept.
    pub offset: Option<u64>,
    /// Only this many bytes from the end. It takes the place of `offset`.
    pub tail: Option<u64>,
}

/// Part of the output of a subtask's latest attempt.
pub struct Output {
    /// None if the subtask has not started; there is then no output.
    pub attempt: Option<Attempt>,
    /// The file that it goes to. None if the portal keeps it.
    pub path: Option<String>,
    /// Of all the output so far.
    pub size: u64,
    /// Where `body` begins.
    pub offset: u64,
    pub body: Pin<Box<dyn AsyncRead + Send>>,
}

impl Service {
    pub async fn output(&self, caller: &Caller, cluster: &str, id: i64, query: &OutputQuery) -> Result<Output> {
        let job = self.permitted_job(caller, Action::ReadJob, cluster, id).await?;
        let (task, subtask) = (query.task.unwrap_or(1), query.subtask.unwrap_or(1));
        let subtasks = self.find_task(&job, task).await?.counts.total();
        if !(1..=subtasks).contains(&subtask) {
            return Err(Error::NotFound(format!("Task {task} of job {id} has subtasks 1 to {subtasks}.")));
        }
        let spec = self.store.job_spec(job.key).await?;
        if !spec.launch.is_empty() && !job.state.has_ended() && !job.belongs_to(&caller.person) {
            let message = "An app may print its password, so only its owner can read its log while it runs.";
            return Err(Error::Forbidden(message.into()));
        }
        let run = spec.task(task as usize - 1).run(&id.to_string(), task, subtask);
        let attempt = self.store.latest_attempt(job.key, task, subtask).await?;
        let path = file_of(&run.in_attempt(attempt.as_ref()), query.stream.unwrap_or(OutputStream::Stdout));
        let is_kept = self.cluster(cluster)?.has(Feature::KeptOutput);
        let (offset, length) = match query.tail {
            Some(tail) => (None, tail),
            None => (Some(query.offset.unwrap_or(0)), u64::MAX),
        };
        let mut output = Output { attempt, path, size: 0, offset: 0, body: Box::pin(tokio::io::empty()) };
        match (&output.attempt, &output.path) {
            (None, _) => {}
            (Some(_), None) if !is_kept => {
                return Err(Error::NotFound("Its output went to a terminal, or Slurm has not said where.".into()));
            }
            (Some(attempt), None) => {
                let kept = self.store.kept_output(attempt.grant, subtask, offset, length).await?;
                if kept.size == 0 && attempt.output_bytes > 0 {
                    let message = "This output was dropped to make room for newer jobs'. Name an output file to keep it for good.";
                    return Err(Error::NotFound(message.into()));
                }
                (output.size, output.offset, output.body) =
                    (kept.size, kept.offset, Box::pin(std::io::Cursor::new(kept.bytes)));
            }
            (Some(attempt), Some(path)) => {
                caller.check_account_of(Action::ReadJob, &job)?;
                match self.read_file(&job, attempt, Request::Read { path: path.clone(), offset, length }).await {
                    Ok((part, body)) => (output.size, output.offset, output.body) = (part.size, part.offset, body),
                    // It is about to be made.
                    Err(Error::NotFound(_)) if attempt.state == AttemptState::Running => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(output)
    }

    /// The run whose output [`Service::output`] gives. None if the subtask has not started.
    pub async fn latest_attempt(&self, caller: &Caller, job: &Job, task: u32, subtask: u32) -> Result<Option<Attempt>> {
        caller.permit_for(Action::ReadJob, job)?;
        Ok(self.store.latest_attempt(job.key, task, subtask).await?)
    }

    /// The subtask whose output says most: the first that failed, the first that runs, or the last that started.
    pub async fn telling_subtask(&self, caller: &Caller, job: &Job, task: u32) -> Result<u32> {
        caller.permit_for(Action::ReadJob, job)?;
        for state in [AttemptState::Failed, AttemptState::Running] {
            if let Some(subtasks) = self.store.subtasks_in(job.key, task, state).await?.ranges().next() {
                return Ok(subtasks.start);
            }
        }
        Ok(self.store.last_started_subtask(job.key, task).await?.unwrap_or(1))
    }

    /// The node that ran it comes first, since the file may be on its own disk.
    async fn read_file(
        &self,
        job: &Job,
        attempt: &Attempt,
        request: Request,
    ) -> Result<(FilePart, Pin<Box<dyn AsyncRead + Send>>)> {
        let ran_on =
            self.store.node(&job.cluster, &attempt.node).await?.filter(|node| node.state != NodeState::Unapproved);
        let mut nodes = ran_on.into_iter().chain(self.store.login_nodes(&job.cluster).await?);
        let Some(node) = nodes.find(|node| self.hub.is_connected(node.key)) else {
            return Err(Error::Unavailable(format!(
                "The output is in a file, and neither {} nor a login node is connected.",
                attempt.node
            )));
        };
        let silent = |error| Error::Unavailable(format!("{} did not deliver the file: {error}.", node.name));
        let (answer, stream) =
            self.hub.ask_worker::<FilePart>(node.key, &job.account, &request).await.map_err(silent)?;
        let part = answer?;
        let body = Box::pin(stream.take(part.length));
        Ok((part, body))
    }
}

/// As the owner's worker finds it: absolute, or from their home.
fn file_of(run: &Run, stream: OutputStream) -> Option<String> {
    let file = if stream == OutputStream::Stderr && !run.stderr.is_empty() { &run.stderr } else { &run.stdout };
    match file.as_str() {
        "" | KEPT_APART => None,
        _ if run.work_dir.is_empty() || file.starts_with('/') || file.starts_with("~/") => Some(file.clone()),
        _ => Some(format!("{}/{file}", run.work_dir.trim_end_matches('/'))),
    }
}
