//! Setting a cluster up: importing a list of nodes, and the steps to a first job.

use axum::extract::State;
use http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::NodePath;
use crate::model::{Page, Paging};
use crate::service::nodes::{ExpectedNode, FirstStep, NodeImport, NodeImportOptions};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::api::site::ClusterPath;
use crate::web::api::{Reply, whole};
use crate::web::request::{Body, Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(import_nodes))
        .routes(routes!(list_expected_nodes, forget_expected_nodes))
        .routes(routes!(forget_expected_node))
        .routes(routes!(list_first_steps))
}

/// Check or import a list of nodes, in HPC Pack's node XML or CSV
///
/// Those that are new need no approval when they join. The others gain the groups and the location.
#[utoipa::path(post, path = "/clusters/{cluster}/node-imports", tag = "nodes", params(ClusterPath, NodeImportOptions),
    request_body(content_type = "application/octet-stream"), responses((status = OK, body = NodeImport)))]
async fn import_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Query(options): Query<NodeImportOptions>,
    Body(file): Body,
) -> Reply<NodeImport> {
    portal.service.import_nodes(&caller, &at.cluster, &file, &options).await.map(Json)
}

/// List the imported nodes that have not joined yet
#[utoipa::path(get, path = "/clusters/{cluster}/expected-nodes", tag = "nodes", params(ClusterPath, Paging),
    responses((status = OK, body = Page<ExpectedNode>)))]
async fn list_expected_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<ExpectedNode>> {
    portal.service.expected_nodes(&caller, Some(&at.cluster), &paging).await.map(Json)
}

/// Forget all imported nodes that have not joined yet
#[utoipa::path(delete, path = "/clusters/{cluster}/expected-nodes", tag = "nodes", params(ClusterPath),
    responses((status = NO_CONTENT)))]
async fn forget_expected_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
) -> Result<StatusCode> {
    portal.service.forget_expected_nodes(&caller, &at.cluster, None).await.map(|()| StatusCode::NO_CONTENT)
}

/// Forget an imported node that has not joined yet
#[utoipa::path(delete, path = "/clusters/{cluster}/expected-nodes/{name}", tag = "nodes", params(NodePath),
    responses((status = NO_CONTENT)))]
async fn forget_expected_node(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
) -> Result<StatusCode> {
    portal.service.forget_expected_nodes(&caller, &at.cluster, Some(&at.name)).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the steps from an empty portal to a first job
///
/// There are none once a job has finished.
#[utoipa::path(get, path = "/first-steps", tag = "nodes", responses((status = OK, body = Page<FirstStep>)))]
async fn list_first_steps(State(portal): State<Portal>, caller: Caller) -> Reply<Page<FirstStep>> {
    portal.service.first_steps(&caller).await.map(whole)
}
