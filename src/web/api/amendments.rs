//! Changes to a job that has been submitted, on a cluster that has the feature `workflows`.

use axum::extract::State;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::jobs::JobPath;
use crate::model::command::JobChange;
use crate::model::job::Job;
use crate::model::spec::TaskSpec;
use crate::service::Caller;
use crate::service::jobs::Accepted;
use crate::web::Portal;
use crate::web::request::{Json, Path};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(add_tasks))
        .routes(routes!(change_job))
        .routes(routes!(finish_job))
        .routes(routes!(rerun_failed))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewTasks {
    /// They may depend on the tasks that the job has.
    tasks: Vec<TaskSpec>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Rerun {
    /// For each unit of the tasks that run again, in place of what they had.
    memory_mb: Option<u64>,
}

/// Add tasks to a job of your own
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/tasks", tag = "tasks", params(JobPath),
    request_body = NewTasks, responses((status = OK, body = Accepted)))]
async fn add_tasks(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Json(new): Json<NewTasks>,
) -> Reply<Accepted> {
    portal.service.add_tasks(&caller, &at.cluster, at.id, new.tasks).await.map(Json)
}

/// Change a job's name, priority or earliest start, or report its progress
#[utoipa::path(patch, path = "/clusters/{cluster}/jobs/{id}", tag = "jobs", params(JobPath),
    request_body = JobChange, responses((status = OK, body = Job)))]
async fn change_job(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Json(change): Json<JobChange>,
) -> Reply<Job> {
    portal.service.change_job(&caller, &at.cluster, at.id, change).await.map(Json)
}

/// Stop a job, and let it end as finished
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/finish", tag = "jobs", params(JobPath),
    responses((status = OK, body = Job)))]
async fn finish_job(portal: State<Portal>, caller: Caller, Path(at): Path<JobPath>) -> Reply<Job> {
    portal.service.finish_job(&caller, &at.cluster, at.id).await.map(Json)
}

/// Run again only what failed, and what was canceled because of it
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/rerun-failed", tag = "jobs", params(JobPath),
    request_body = Option<Rerun>, responses((status = OK, body = Job)))]
async fn rerun_failed(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Json(rerun): Json<Rerun>,
) -> Reply<Job> {
    portal.service.rerun_failed(&caller, &at.cluster, at.id, rerun.memory_mb).await.map(Json)
}
