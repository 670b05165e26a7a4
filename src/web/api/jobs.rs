//! Jobs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::job_files::{blamed, job_in};
use super::site::ClusterPath;
use super::{PREFIX, Reply};
use crate::model::job::{Job, JobEvent};
use crate::model::spec::JobSpec;
use crate::model::{Page, Paging, os_text};
use crate::service::jobs::{Accepted, JobFilter, JobPreview};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, JsonOrXml, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_jobs, submit_job))
        .routes(routes!(preview_job))
        .routes(routes!(get_job))
        .routes(routes!(get_job_spec))
        .routes(routes!(get_job_position))
        .routes(routes!(list_job_history))
        .routes(routes!(clone_job))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct JobPath {
    pub cluster: String,
    pub id: i64,
}

#[derive(Serialize, ToSchema)]
struct Position {
    /// How many queued jobs come before it. Null unless it is queued on a built-in cluster.
    jobs_ahead: Option<u64>,
}

/// List jobs
#[utoipa::path(get, path = "/clusters/{cluster}/jobs", tag = "jobs", params(ClusterPath, JobFilter, Paging),
    responses((status = OK, body = Page<Job>)))]
async fn list_jobs(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Query(filter): Query<JobFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Job>> {
    portal.service.jobs(&caller, Some(&at.cluster), &filter, &paging).await.map(Json)
}

/// Submit a job, as JSON or as HPC Pack's job file or task file
#[utoipa::path(post, path = "/clusters/{cluster}/jobs", tag = "jobs",
    request_body(content((JobSpec = "application/json"), (String = "application/xml"))),
    params(ClusterPath, ("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "A submission that is repeated with the same key gives the job that the first one made.")),
    responses((status = CREATED, body = Accepted)))]
async fn submit_job(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    headers: HeaderMap,
    body: JsonOrXml<JobSpec>,
) -> Result<Response> {
    let key = idempotency_key(&headers);
    let (spec, file) = job_in(&portal, &caller, &at.cluster, body)?;
    let mut accepted = portal.service.submit(&caller, &at.cluster, spec, key).await.map_err(|it| blamed(&file, it))?;
    accepted.warnings.extend(file.warnings);
    Ok(created(accepted))
}

pub(super) fn idempotency_key(headers: &HeaderMap) -> Option<String> {
    let key = headers.get("idempotency-key").filter(|key| !key.is_empty());
    key.map(|key| os_text::encode(OsStr::from_bytes(key.as_bytes())))
}

/// Check a job without submitting it, and show each task's first and last run, and when it would start
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/preview", tag = "jobs", params(ClusterPath),
    request_body(content((JobSpec = "application/json"), (String = "application/xml"))),
    responses((status = OK, body = JobPreview)))]
async fn preview_job(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    body: JsonOrXml<JobSpec>,
) -> Reply<JobPreview> {
    let (spec, file) = job_in(&portal, &caller, &at.cluster, body)?;
    let mut preview = portal.service.preview(&caller, &at.cluster, spec).await.map_err(|it| blamed(&file, it))?;
    preview.tasks.items[0].warnings.extend(file.warnings);
    Ok(Json(preview))
}

/// Get a job
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}", tag = "jobs", params(JobPath),
    responses((status = OK, body = Job)))]
async fn get_job(State(portal): State<Portal>, caller: Caller, Path(at): Path<JobPath>) -> Reply<Job> {
    portal.service.job(&caller, &at.cluster, at.id).await.map(Json)
}

/// Get a job as it was submitted, with the site's defaults and without `base_env`
///
/// One whose scripts have `#SBATCH` lines comes without the defaults, which would win over them in a copy.
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/spec", tag = "jobs", params(JobPath),
    responses((status = OK, body = JobSpec)))]
async fn get_job_spec(State(portal): State<Portal>, caller: Caller, Path(at): Path<JobPath>) -> Reply<JobSpec> {
    portal.service.job_spec(&caller, &at.cluster, at.id).await.map(Json)
}

/// Get a job's place in the queue
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/position", tag = "jobs", params(JobPath),
    responses((status = OK, body = Position)))]
async fn get_job_position(State(portal): State<Portal>, caller: Caller, Path(at): Path<JobPath>) -> Reply<Position> {
    let job = portal.service.job(&caller, &at.cluster, at.id).await?;
    Ok(Json(Position { jobs_ahead: portal.service.jobs_ahead(&caller, &job).await? }))
}

/// List what has happened to a job, newest first
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/history", tag = "jobs", params(JobPath, Paging),
    responses((status = OK, body = Page<JobEvent>)))]
async fn list_job_history(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<JobEvent>> {
    portal.service.job_history(&caller, &at.cluster, at.id, &paging).await.map(Json)
}

/// Submit a copy of a job, as the caller
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/clone", tag = "jobs", params(JobPath),
    responses((status = CREATED, body = Accepted)))]
async fn clone_job(State(portal): State<Portal>, caller: Caller, Path(at): Path<JobPath>) -> Result<Response> {
    portal.service.clone_job(&caller, &at.cluster, at.id).await.map(created)
}

pub fn created(accepted: Accepted) -> Response {
    let location = format!("{PREFIX}/clusters/{}/jobs/{}", accepted.job.cluster, accepted.job.id);
    (StatusCode::CREATED, [(header::LOCATION, location)], Json(accepted)).into_response()
}
