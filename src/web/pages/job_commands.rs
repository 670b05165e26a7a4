//! The buttons and dialogs of a job's page.

use axum::Router;
use axum::extract::State;
use axum::routing::{MethodRouter, post};

use super::form::{Fields, number};
use crate::model::Invalid;
use crate::model::command::{JobCommand, JobPart};
use crate::model::units::parse_duration;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::Path;

pub fn routes() -> Router<Portal> {
    let signal = |fields: &Fields| fields.required("signal", str::parse).map(JobCommand::Signal);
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
