//! Jobs with their runs, as `squeue` and `sacct` show them.

use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::jobs::JobPath;
use super::site::ClusterPath;
use crate::model::attempt::Attempt;
use crate::model::{Page, Paging};
use crate::service::Caller;
use crate::service::jobs::JobFilter;
use crate::service::outlines::{Outline, RunFilter};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new().routes(routes!(list_outlines)).routes(routes!(list_runs))
}

/// List jobs with what they ask for, and with their first runs
#[utoipa::path(get, path = "/clusters/{cluster}/outlines", tag = "jobs",
    params(ClusterPath, JobFilter, RunFilter, Paging), responses((status = OK, body = Page<Outline>)))]
async fn list_outlines(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Query(jobs): Query<JobFilter>,
    Query(runs): Query<RunFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Outline>> {
    portal.service.outlines(&caller, &at.cluster, (&jobs, &runs), &paging).await.map(Json)
}

/// List the runs of a job's outline
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/runs", tag = "jobs", params(JobPath, RunFilter, Paging),
    responses((status = OK, body = Page<Attempt>)))]
async fn list_runs(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Query(filter): Query<RunFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Attempt>> {
    portal.service.runs(&caller, &at.cluster, at.id, &filter, &paging).await.map(Json)
}
