//! Commands for a job. A cluster's `features` say which it takes, and whether for a task or a value.

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::jobs::JobPath;
use crate::model::Invalid;
use crate::model::command::{JobCommand, JobPart, Manner, Reach, Signal};
use crate::model::job::Job;
use crate::service::Caller;
use crate::web::Portal;
use crate::web::request::{Json, Path};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(cancel_job))
        .routes(routes!(requeue_job))
        .routes(routes!(hold_job))
        .routes(routes!(release_job))
        .routes(routes!(signal_job))
        .routes(routes!(change_time_limit))
}

/// With neither `task` nor `value`, the whole job.
#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Stopping {
    task: Option<u32>,
    value: Option<i64>,
    /// Why. It becomes part of the reason.
    message: String,
    /// Kill its processes at once, and run no task that releases nodes.
    force: bool,
    /// Start nothing more, and let what runs go on to its end.
    graceful: bool,
    /// In a cancel of a task or a value: the runs that are stopped count as failed.
    fail: bool,
}

impl Stopping {
    pub fn split(self) -> (JobPart, Manner) {
        let Self { task, value, message, force, graceful, fail } = self;
        (JobPart { task, value }, Manner { message, force, graceful, fail })
    }
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct NewSignal {
    #[schema(required, nullable = false)]
    signal: Option<Signal>,
    reach: Reach,
    task: Option<u32>,
    value: Option<i64>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct NewTimeLimit {
    #[schema(required)]
    time_limit_seconds: u64,
    task: Option<u32>,
    value: Option<i64>,
}

async fn obey(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    command: JobCommand,
    part: JobPart,
) -> Reply<Job> {
    portal.service.command_job(&caller, &at.cluster, at.id, command, part).await.map(Json)
}

/// Cancel a job
///
/// Its processes get TERM, and KILL after the site's grace period. It is `canceled` when none is left.
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/cancel", tag = "jobs", params(JobPath),
    request_body = Option<Stopping>, responses((status = OK, body = Job)))]
async fn cancel_job(portal: State<Portal>, caller: Caller, Path(at): Path<JobPath>, how: Json<Stopping>) -> Reply<Job> {
    let (part, manner) = how.0.split();
    portal.service.cancel_job(&caller, &at.cluster, at.id, part, manner).await.map(Json)
}

/// Run again, under the same id, all of a job that has not finished
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/requeue", tag = "jobs", params(JobPath),
    request_body = Option<JobPart>, responses((status = OK, body = Job)))]
async fn requeue_job(
    portal: State<Portal>,
    caller: Caller,
    at: Path<JobPath>,
    Json(part): Json<JobPart>,
) -> Reply<Job> {
    obey(portal, caller, at, JobCommand::Requeue, part).await
}

/// Keep what waits of a job from starting
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/hold", tag = "jobs", params(JobPath),
    request_body = Option<JobPart>, responses((status = OK, body = Job)))]
async fn hold_job(portal: State<Portal>, caller: Caller, at: Path<JobPath>, Json(part): Json<JobPart>) -> Reply<Job> {
    obey(portal, caller, at, JobCommand::Hold, part).await
}

/// Let a job that is held start
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/release", tag = "jobs", params(JobPath),
    request_body = Option<JobPart>, responses((status = OK, body = Job)))]
async fn release_job(
    portal: State<Portal>,
    caller: Caller,
    at: Path<JobPath>,
    Json(part): Json<JobPart>,
) -> Reply<Job> {
    obey(portal, caller, at, JobCommand::Release, part).await
}

/// Send a signal to a job's processes
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/signal", tag = "jobs", params(JobPath),
    request_body = NewSignal, responses((status = OK, body = Job)))]
async fn signal_job(
    portal: State<Portal>,
    caller: Caller,
    at: Path<JobPath>,
    Json(new): Json<NewSignal>,
) -> Reply<Job> {
    let signal = new.signal.ok_or_else(|| Invalid::new("signal", "Name a signal, such as USR1."))?;
    obey(portal, caller, at, JobCommand::Signal(signal, new.reach), JobPart { task: new.task, value: new.value }).await
}

/// Change the time limit of a job that has not ended
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/time-limit", tag = "jobs", params(JobPath),
    request_body = NewTimeLimit, responses((status = OK, body = Job)))]
async fn change_time_limit(
    portal: State<Portal>,
    caller: Caller,
    at: Path<JobPath>,
    Json(new): Json<NewTimeLimit>,
) -> Reply<Job> {
    let NewTimeLimit { time_limit_seconds: seconds, task, value } = new;
    obey(portal, caller, at, JobCommand::TimeLimit { seconds }, JobPart { task, value }).await
}
