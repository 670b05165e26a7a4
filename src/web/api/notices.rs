//! Notices, and pausing a cluster.

use axum::extract::State;
use http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::alerts::IdPath;
use super::site::ClusterPath;
use super::{Reply, whole};
use crate::model::Page;
use crate::model::cluster::Cluster;
use crate::model::notice::{Notice, Pause};
use crate::service::notices::NewNotice;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_notices, post_notice))
        .routes(routes!(remove_notice))
        .routes(routes!(pause_cluster))
        .routes(routes!(resume_cluster))
}

/// List the notices that are shown and, for administrators, those still to come
#[utoipa::path(get, path = "/notices", tag = "site", responses((status = OK, body = Page<Notice>)))]
async fn list_notices(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Notice>> {
    portal.service.notices(&caller).await.map(whole)
}

/// Post a notice on the sign-in page and the dashboards
#[utoipa::path(post, path = "/notices", tag = "site", request_body = NewNotice,
    responses((status = CREATED, body = Notice)))]
async fn post_notice(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewNotice>,
) -> Result<(StatusCode, Json<Notice>)> {
    Ok((StatusCode::CREATED, Json(portal.service.post_notice(&caller, new).await?)))
}

/// Remove a notice
#[utoipa::path(delete, path = "/notices/{id}", tag = "site", params(IdPath), responses((status = NO_CONTENT)))]
async fn remove_notice(State(portal): State<Portal>, caller: Caller, Path(at): Path<IdPath>) -> Result<StatusCode> {
    portal.service.remove_notice(&caller, at.id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Pause a cluster's starts, its submissions or both, in place of any earlier pause
#[utoipa::path(post, path = "/clusters/{cluster}/pause", tag = "site", params(ClusterPath), request_body = Pause,
    responses((status = OK, body = Cluster)))]
async fn pause_cluster(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Json(pause): Json<Pause>,
) -> Reply<Cluster> {
    portal.service.pause_cluster(&caller, &at.cluster, Some(pause)).await?;
    portal.service.describe_cluster(&caller, &at.cluster).map(Json)
}

/// End a cluster's pause
#[utoipa::path(post, path = "/clusters/{cluster}/resume", tag = "site", params(ClusterPath),
    responses((status = OK, body = Cluster)))]
async fn resume_cluster(State(portal): State<Portal>, caller: Caller, Path(at): Path<ClusterPath>) -> Reply<Cluster> {
    portal.service.pause_cluster(&caller, &at.cluster, None).await?;
    portal.service.describe_cluster(&caller, &at.cluster).map(Json)
}
