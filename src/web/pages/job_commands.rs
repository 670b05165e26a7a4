//! The buttons and dialogs of a job's page.

use axum::Router;
use axum::extract::State;
use axum::routing::{MethodRouter, post};
use jiff::Timestamp;

use super::form::{Fields, number};
use super::job_form;
use crate::model::Invalid;
use crate::model::command::{JobChange, JobCommand, JobPart, Manner};
use crate::model::typed::parse_moment;
use crate::model::units::{parse_duration, parse_memory};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::Path;

pub fn routes() -> Router<Portal> {
    let signal = |fields: &Fields| {
        fields.required("signal", str::parse).map(|signal| JobCommand::Signal(signal, Default::default()))
    };
    let time_limit = |fields: &Fields| {
        fields.required("time_limit_seconds", parse_duration).map(|seconds| JobCommand::TimeLimit { seconds })
    };
    Router::new()
        .route("/clusters/{cluster}/jobs/{id}/cancel", command(|_| Ok(JobCommand::Cancel)))
        .route("/clusters/{cluster}/jobs/{id}/requeue", command(|_| Ok(JobCommand::Requeue)))
        .route("/clusters/{cluster}/jobs/{id}/hold", command(|_| Ok(JobCommand::Hold)))
        .route("/clusters/{cluster}/jobs/{id}/release", command(|_| Ok(JobCommand::Release)))
        .route("/clusters/{cluster}/jobs/{id}/signal", command(signal))
        .route("/clusters/{cluster}/jobs/{id}/time-limit", command(time_limit))
        .route("/clusters/{cluster}/jobs/{id}/change", post(change))
        .route("/clusters/{cluster}/jobs/{id}/tasks", post(add_task))
        .route("/clusters/{cluster}/jobs/{id}/submit", post(submit))
        .route("/clusters/{cluster}/jobs/{id}/finish", post(finish))
        .route("/clusters/{cluster}/jobs/{id}/rerun-failed", post(rerun_failed))
}

type JobPath = Path<(String, i64)>;

/// Each dialog sends only its own fields.
async fn change(portal: State<Portal>, caller: Caller, Path((cluster, id)): JobPath, fields: Fields) -> Result<String> {
    let hold_until =
        fields.optional("hold_until", parse_moment)?.or_else(|| fields.has("hold_until").then(Timestamp::now));
    let change = JobChange {
        name: fields.has("name").then(|| fields.text("name")),
        priority: fields.optional("priority", str::parse)?,
        hold_until,
        ..JobChange::default()
    };
    portal.service.change_job(&caller, &cluster, id, change).await.map(|_| format!("Changed job {id}."))
}

async fn add_task(
    portal: State<Portal>,
    caller: Caller,
    Path((cluster, id)): JobPath,
    fields: Fields,
) -> Result<String> {
    let added = portal.service.add_tasks(&caller, &cluster, id, vec![job_form::task(&fields, "tasks[0].")?]).await?;
    Ok(format!("Added a task to job {id}. {}", added.warnings.join(" ")))
}

async fn finish(portal: State<Portal>, caller: Caller, Path((cluster, id)): JobPath) -> Result<String> {
    let finished = portal.service.finish_job(&caller, &cluster, id, JobPart::default(), Manner::default()).await;
    finished.map(|_| format!("Job {id} ends as finished."))
}

async fn submit(portal: State<Portal>, caller: Caller, Path((cluster, id)): JobPath) -> Result<String> {
    portal.service.submit_configured(&caller, &cluster, id).await.map(|_| format!("Submitted job {id}."))
}

async fn rerun_failed(
    portal: State<Portal>,
    caller: Caller,
    Path((cluster, id)): JobPath,
    fields: Fields,
) -> Result<String> {
    let memory = fields.has("memory_mb").then(|| fields.required("memory_mb", parse_memory)).transpose()?;
    portal
        .service
        .rerun_failed(&caller, &cluster, id, memory)
        .await
        .map(|_| format!("What failed of job {id} runs again."))
}

fn command(read: fn(&Fields) -> Result<JobCommand, Invalid>) -> MethodRouter<Portal> {
    post(
        move |State(portal): State<Portal>,
              caller: Caller,
              Path((cluster, id)): Path<(String, i64)>,
              fields: Fields| async move {
            let (command, part) = (read(&fields)?, part(&fields)?);
            portal.service.command_job(&caller, &cluster, id, command, part).await?;
            let mut done = command.done_to(&part.of(format!("job {id}"))) + ".";
            done[..1].make_ascii_uppercase();
            Result::<_>::Ok(done)
        },
    )
}

/// Each dialog has fields of its own, since no two on a page may share an id.
fn part(fields: &Fields) -> Result<JobPart, Invalid> {
    let of = fields.exact("dialog");
    let (task, value) = (format!("{of}task"), format!("{of}value"));
    Ok(JobPart { task: fields.optional(&task, number)?, value: fields.optional(&value, number)? })
}
