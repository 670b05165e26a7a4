//! A job's tasks, and their runs.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::jobs::JobPath;
use super::{Reply, whole};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::job::{Task, Tile};
use crate::model::step::Step;
use crate::model::{Page, Paging};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_tasks))
        .routes(routes!(get_task))
        .routes(routes!(list_attempts))
        .routes(routes!(get_task_map))
        .routes(routes!(start_step))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct TaskPath {
    cluster: String,
    id: i64,
    /// Counts from 1.
    task: u32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct AttemptFilter {
    state: Option<AttemptState>,
}

/// List a job's tasks
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/tasks", tag = "tasks", params(JobPath, Paging),
    responses((status = OK, body = Page<Task>)))]
async fn list_tasks(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Task>> {
    portal.service.tasks(&caller, &at.cluster, at.id, &paging).await.map(Json)
}

/// Get a task
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/tasks/{task}", tag = "tasks", params(TaskPath),
    responses((status = OK, body = Task)))]
async fn get_task(State(portal): State<Portal>, caller: Caller, Path(at): Path<TaskPath>) -> Reply<Task> {
    portal.service.task(&caller, &at.cluster, at.id, at.task).await.map(Json)
}

/// List the runs of a task
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/tasks/{task}/attempts", tag = "tasks",
    params(TaskPath, AttemptFilter, Paging), responses((status = OK, body = Page<Attempt>)))]
async fn list_attempts(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TaskPath>,
    Query(filter): Query<AttemptFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Attempt>> {
    portal.service.attempts(&caller, &at.cluster, at.id, at.task, filter.state, &paging).await.map(Json)
}

/// Get the states of a task's subtasks, in at most 1,000 tiles of equal size
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/tasks/{task}/map", tag = "tasks", params(TaskPath),
    responses((status = OK, body = Page<Tile>)))]
async fn get_task_map(State(portal): State<Portal>, caller: Caller, Path(at): Path<TaskPath>) -> Reply<Page<Tile>> {
    portal.service.sweep_map(&caller, &at.cluster, at.id, at.task).await.map(whole)
}

/// Run a program inside a job of yours, on one of its nodes
///
/// This is for `nodehouse rsh` and `srun`. The node connects to `call_back`, and the program starts when the caller answers there.
#[utoipa::path(post, path = "/clusters/{cluster}/jobs/{id}/steps", tag = "tasks", params(JobPath),
    request_body = Step, responses((status = NO_CONTENT)))]
async fn start_step(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Json(step): Json<Step>,
) -> Result<StatusCode> {
    portal.service.start_step(&caller, &at.cluster, at.id, step).await.map(|()| StatusCode::NO_CONTENT)
}
