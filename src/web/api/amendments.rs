//! Jobs that are configuring, and changes to those that have been submitted, on a cluster that has the feature `workflows`.

use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::commands::Stopping;
use super::job_files::{blamed, job_in};
use super::jobs::{JobPath, created};
use super::site::ClusterPath;
use crate::formats::hpc_pack::read_task;
use crate::model::command::JobChange;
use crate::model::job::Job;
use crate::model::spec::{JobSpec, TaskSpec};
use crate::service::configuring::{Added, Revision};
use crate::service::jobs::Accepted;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, JsonOrXml, Path};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(create_job))
        .routes(routes!(replace_job_spec))
        .routes(routes!(submit_configured_job))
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
struct LastChange {
    /// Takes the place of its description, unless the job is refused.
    spec: Option<JobSpec>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Rerun {
    /// For each unit of the tasks that run again, in place of what they had.
    memory_mb: Option<u64>,
}

/// Add tasks to a job of your own, as JSON or as HPC Pack's task file
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/tasks", tag = "tasks", params(JobPath),
    request_body(content((NewTasks = "application/json"), (String = "application/xml"))),
    responses((status = OK, body = Added)))]
async fn add_tasks(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    body: JsonOrXml<NewTasks>,
) -> Reply<Added> {
    let (tasks, warnings) = match body {
        JsonOrXml::Json(new) => (new.tasks, Vec::new()),
        JsonOrXml::Xml(file) => {
            let (task, warnings) = read_task(&file, &portal.service.job_spec(&caller, &at.cluster, at.id).await?)?;
            (vec![task], warnings)
        }
    };
    let mut added = portal.service.add_tasks(&caller, &at.cluster, at.id, tasks).await?;
    added.warnings.extend(warnings);
    Ok(Json(added))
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

/// Stop a job, or a part of it, and let that end as finished
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/finish", tag = "jobs", params(JobPath),
    request_body = Option<Stopping>, responses((status = OK, body = Job)))]
async fn finish_job(portal: State<Portal>, caller: Caller, Path(at): Path<JobPath>, how: Json<Stopping>) -> Reply<Job> {
    let (part, manner) = how.0.split();
    portal.service.finish_job(&caller, &at.cluster, at.id, part, manner).await.map(Json)
}

/// Make a job that is configuring: it may have no tasks yet, and nothing of it runs until it is submitted
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/new", tag = "jobs", params(ClusterPath),
    request_body(content((JobSpec = "application/json"), (String = "application/xml"))),
    responses((status = CREATED, body = Accepted)))]
async fn create_job(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    body: JsonOrXml<JobSpec>,
) -> Result<Response> {
    let (spec, file) = job_in(&portal, &caller, &at.cluster, body)?;
    let made = portal.service.create_job(&caller, &at.cluster, spec, file.warnings.clone()).await;
    made.map(created).map_err(|it| blamed(&file, it))
}

/// Replace the description of a job of your own that is configuring, or queued with nothing of it run
///
/// One that is queued is submitted anew. Without `base_env`, it keeps the one that it has.
#[utoipa::path(put, path = "/clusters/{cluster}/jobs/{id}/spec", tag = "jobs", params(JobPath),
    request_body = JobSpec, responses((status = OK, body = Accepted)))]
async fn replace_job_spec(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Json(new): Json<JobSpec>,
) -> Reply<Accepted> {
    portal.service.revise_job(&caller, &at.cluster, at.id, Revision::Change, replacing(Some(new))).await.map(Json)
}

fn replacing(new: Option<JobSpec>) -> impl FnOnce(&mut JobSpec) -> Result<Vec<String>> {
    |spec| {
        if let Some(new) = new {
            *spec = JobSpec { base_env: new.base_env.or(spec.base_env.take()), ..new };
        }
        Ok(Vec::new())
    }
}

/// Submit a job of your own that is configuring. If it is refused, it stays so
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/submit", tag = "jobs", params(JobPath),
    request_body = Option<LastChange>, responses((status = OK, body = Accepted)))]
async fn submit_configured_job(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Json(LastChange { spec }): Json<LastChange>,
) -> Reply<Accepted> {
    portal.service.revise_job(&caller, &at.cluster, at.id, Revision::Submit, replacing(spec)).await.map(Json)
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
