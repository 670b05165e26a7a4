//! Elastic pools.

use axum::extract::State;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::model::pool::{Pool, PoolLogLine, PoolOperation, PoolSettings};
use crate::model::{Invalid, Page, Paging};
use crate::service::{Caller, PoolChange, PoolWish, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_pools))
        .routes(routes!(get_pool))
        .routes(routes!(set_pool))
        .routes(routes!(resize_pool))
        .routes(routes!(shrink_pool))
        .routes(routes!(replace_pool_nodes))
        .routes(routes!(power_pool_nodes))
        .routes(routes!(list_pool_operations))
        .routes(routes!(get_pool_operation))
        .routes(routes!(cancel_pool_operation))
        .routes(routes!(get_pool_log))
        .routes(routes!(get_cloud_init, renew_cloud_init))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct PoolPath {
    name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OperationPath {
    name: String,
    id: u32,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfOperation {
    /// Only the lines of the operation with this id.
    operation: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PoolSize {
    size: u32,
    /// Kill the work on nodes that leave, and do not wait for it.
    #[serde(default)]
    force: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct LeavingNodes {
    /// A host list.
    nodes: String,
    /// For a shrink, in place of `nodes`: idle nodes go first, and then the oldest.
    count: Option<u32>,
    /// Kill their work, and do not wait for it.
    force: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PoolPower {
    /// A host list of some of the pool's `slurm_nodes`.
    nodes: String,
    on: bool,
}

/// List the pools
#[utoipa::path(get, path = "/pools", tag = "pools", responses((status = OK, body = Page<Pool>)))]
async fn list_pools(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Pool>> {
    portal.service.pools(&caller).await.map(whole)
}

/// Get a pool
#[utoipa::path(get, path = "/pools/{name}", tag = "pools", params(PoolPath), responses((status = OK, body = Pool)))]
async fn get_pool(State(portal): State<Portal>, caller: Caller, Path(at): Path<PoolPath>) -> Reply<Pool> {
    portal.service.pool(&caller, &at.name).await.map(Json)
}

/// Replace a pool's settings
#[utoipa::path(put, path = "/pools/{name}/settings", tag = "pools", params(PoolPath), request_body = PoolSettings,
    responses((status = OK, body = Pool)))]
async fn set_pool(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Json(settings): Json<PoolSettings>,
) -> Reply<Pool> {
    portal.service.set_pool(&caller, &at.name, settings).await.map(Json)
}

/// Begin to grow or shrink a pool to a size
#[utoipa::path(post, path = "/pools/{name}/resize", tag = "pools", params(PoolPath), request_body = PoolSize,
    responses((status = OK, body = PoolChange)))]
async fn resize_pool(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Json(PoolSize { size, force }): Json<PoolSize>,
) -> Reply<PoolChange> {
    portal.service.change_pool(&caller, &at.name, PoolWish::Resize(size), force).await.map(Json)
}

/// Begin to drain and delete nodes, by their names or by a count
#[utoipa::path(post, path = "/pools/{name}/shrink", tag = "pools", params(PoolPath), request_body = LeavingNodes,
    responses((status = OK, body = PoolChange)))]
async fn shrink_pool(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Json(LeavingNodes { nodes, count, force }): Json<LeavingNodes>,
) -> Reply<PoolChange> {
    if count.is_some() && !nodes.is_empty() {
        return Err(Invalid::new("count", "Give either nodes or a count.").into());
    }
    let wish = count.map_or(PoolWish::Remove(nodes), PoolWish::ShrinkBy);
    portal.service.change_pool(&caller, &at.name, wish, force).await.map(Json)
}

/// Begin to replace nodes with fresh ones
#[utoipa::path(post, path = "/pools/{name}/replace", tag = "pools", params(PoolPath), request_body = LeavingNodes,
    responses((status = OK, body = PoolChange)))]
async fn replace_pool_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Json(LeavingNodes { nodes, count, force }): Json<LeavingNodes>,
) -> Reply<PoolChange> {
    if count.is_some() {
        return Err(Invalid::new("count", "Nodes are replaced by their names.").into());
    }
    portal.service.change_pool(&caller, &at.name, PoolWish::Replace(nodes), force).await.map(Json)
}

/// Begin to make or delete the machines of Slurm's nodes, for its resume and suspend programs
#[utoipa::path(post, path = "/pools/{name}/power", tag = "pools", params(PoolPath), request_body = PoolPower,
    responses((status = OK, body = PoolChange)))]
async fn power_pool_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Json(PoolPower { nodes, on }): Json<PoolPower>,
) -> Reply<PoolChange> {
    let wish = if on { PoolWish::Resume(nodes) } else { PoolWish::Suspend(nodes) };
    portal.service.change_pool(&caller, &at.name, wish, false).await.map(Json)
}

/// List a pool's operations, newest first
#[utoipa::path(get, path = "/pools/{name}/operations", tag = "pools", params(PoolPath, Paging),
    responses((status = OK, body = Page<PoolOperation>)))]
async fn list_pool_operations(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<PoolOperation>> {
    portal.service.pool_operations(&caller, &at.name, &paging).await.map(Json)
}

/// Get an operation of a pool
#[utoipa::path(get, path = "/pools/{name}/operations/{id}", tag = "pools", params(OperationPath),
    responses((status = OK, body = PoolOperation)))]
async fn get_pool_operation(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<OperationPath>,
) -> Reply<PoolOperation> {
    portal.service.pool_operation(&caller, &at.name, at.id).await.map(Json)
}

/// Call an operation off: nodes that have not come are given up, and those that still drain stay
#[utoipa::path(post, path = "/pools/{name}/operations/{id}/cancel", tag = "pools", params(OperationPath),
    responses((status = OK, body = PoolOperation)))]
async fn cancel_pool_operation(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<OperationPath>,
) -> Reply<PoolOperation> {
    portal.service.cancel_pool_operation(&caller, &at.name, at.id).await.map(Json)
}

/// List what a pool did and decided, newest first
#[utoipa::path(get, path = "/pools/{name}/log", tag = "pools", params(PoolPath, OfOperation, Paging),
    responses((status = OK, body = Page<PoolLogLine>)))]
async fn get_pool_log(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<PoolPath>,
    Query(of): Query<OfOperation>,
    Query(paging): Query<Paging>,
) -> Reply<Page<PoolLogLine>> {
    portal.service.pool_log(&caller, &at.name, of.operation, &paging).await.map(Json)
}

/// Get the text with which a pool's new machines enrol
#[utoipa::path(get, path = "/pools/{name}/cloud-init", tag = "pools", params(PoolPath),
    responses((status = OK, body = String, content_type = "text/plain")))]
async fn get_cloud_init(State(portal): State<Portal>, caller: Caller, Path(at): Path<PoolPath>) -> Result<String> {
    portal.service.pool_cloud_init(&caller, &at.name, false).await
}

/// Get that text with a new credential; the old one stops working
#[utoipa::path(post, path = "/pools/{name}/cloud-init", tag = "pools", params(PoolPath),
    responses((status = OK, body = String, content_type = "text/plain")))]
async fn renew_cloud_init(State(portal): State<Portal>, caller: Caller, Path(at): Path<PoolPath>) -> Result<String> {
    portal.service.pool_cloud_init(&caller, &at.name, true).await
}
