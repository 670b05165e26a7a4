//! One command on many nodes.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::model::{Page, Paging};
use crate::service::nodes::{NewNodeRun, NodeRun, NodeRunResult};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::api::site::ClusterPath;
use crate::web::api::{Reply, whole};
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(start_node_run))
        .routes(routes!(list_node_runs))
        .routes(routes!(get_node_run))
        .routes(routes!(list_node_run_results))
        .routes(routes!(cancel_node_run))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct RunPath {
    id: String,
}

/// Run a command on many nodes, outside any job
#[utoipa::path(post, path = "/clusters/{cluster}/node-runs", tag = "nodes", params(ClusterPath),
    request_body = NewNodeRun, responses((status = CREATED, body = NodeRun)))]
async fn start_node_run(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Json(new): Json<NewNodeRun>,
) -> Result<(StatusCode, Json<NodeRun>)> {
    Ok((StatusCode::CREATED, Json(portal.service.start_node_run(&caller, &at.cluster, new).await?)))
}

/// List the latest commands on nodes, newest first
#[utoipa::path(get, path = "/node-runs", tag = "nodes", responses((status = OK, body = Page<NodeRun>)))]
async fn list_node_runs(State(portal): State<Portal>, caller: Caller) -> Reply<Page<NodeRun>> {
    portal.service.node_runs(&caller).map(whole)
}

/// Get how far a command on nodes is
#[utoipa::path(get, path = "/node-runs/{id}", tag = "nodes", params(RunPath), responses((status = OK, body = NodeRun)))]
async fn get_node_run(State(portal): State<Portal>, caller: Caller, Path(at): Path<RunPath>) -> Reply<NodeRun> {
    portal.service.node_run(&caller, &at.id).map(Json)
}

/// List what a command has printed so far, with identical results folded together
///
/// Failures come first, and then the commonest. The order is settled once the command has ended.
#[utoipa::path(get, path = "/node-runs/{id}/results", tag = "nodes", params(RunPath, Paging),
    responses((status = OK, body = Page<NodeRunResult>)))]
async fn list_node_run_results(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<RunPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<NodeRunResult>> {
    portal.service.node_run_results(&caller, &at.id, &paging).map(Json)
}

/// Kill a command wherever it still runs
#[utoipa::path(post, path = "/node-runs/{id}/cancel", tag = "nodes", params(RunPath),
    responses((status = OK, body = NodeRun)))]
async fn cancel_node_run(State(portal): State<Portal>, caller: Caller, Path(at): Path<RunPath>) -> Reply<NodeRun> {
    portal.service.cancel_node_run(&caller, &at.id).await.map(Json)
}
