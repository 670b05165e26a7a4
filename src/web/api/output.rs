//! What a run wrote, served so that no browser takes it for a page of the portal.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header;
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::jobs::JobPath;
use crate::service::output::OutputQuery;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::guards::INERT;
use crate::web::request::{Path, Query};

const CHUNK_BYTES: usize = 64 << 10;

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new().routes(routes!(get_output))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Delivery {
    /// Have a browser save it as a file.
    download: Option<bool>,
}

/// Get the output of a subtask's latest run
///
/// To follow it, ask again with `offset` set to `Nodehouse-Offset` plus the length of the body.
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/output", tag = "jobs", params(JobPath, OutputQuery, Delivery),
    responses((status = OK, body = String, content_type = "text/plain", headers(
        ("Nodehouse-Size" = u64, description = "How many bytes the run has written so far."),
        ("Nodehouse-Offset" = u64, description = "At which of them the body begins."),
        ("Nodehouse-Attempt-State" = String, description = "The run's state. Absent until the subtask starts."),
        ("Nodehouse-Attempt-Started" = String, description = "When it started. If this changes, it is a new run."),
    ))))]
async fn get_output(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Query(query): Query<OutputQuery>,
    Query(delivery): Query<Delivery>,
) -> Result<Response> {
    let output = portal.service.output(&caller, &at.cluster, at.id, &query).await?;
    let inert = [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::CONTENT_SECURITY_POLICY, INERT)];
    let position = [("nodehouse-size", output.size), ("nodehouse-offset", output.offset)];
    let attempt = output.attempt.map(|it| {
        [("nodehouse-attempt-state", it.state.to_string()), ("nodehouse-attempt-started", it.started_at.to_string())]
    });
    let attachment = (delivery.download == Some(true)).then(|| {
        let name = format!("job-{}.{}.{}.txt", at.id, query.task.unwrap_or(1), query.subtask.unwrap_or(1));
        [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\""))]
    });
    let body = Body::from_stream(ReaderStream::with_capacity(output.body, CHUNK_BYTES));
    Ok((inert, position, attempt, attachment, body).into_response())
}
