//! The portal as a whole: its clusters, its settings and its audit trail.

use axum::extract::State;
use serde::Deserialize;
use serde_json::{Map, Value};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::model::cluster::{Cluster, JobChoices};
use crate::model::person::AuditRecord;
use crate::model::settings::Settings;
use crate::model::{Page, Paging};
use crate::service::Caller;
use crate::service::overview::Overview;
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_clusters))
        .routes(routes!(get_cluster))
        .routes(routes!(get_choices))
        .routes(routes!(get_overview))
        .routes(routes!(get_settings, change_settings))
        .routes(routes!(list_audit_records))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct ClusterPath {
    pub cluster: String,
}

/// List clusters: what each can do and has, and how old the portal's knowledge of it is
#[utoipa::path(get, path = "/clusters", tag = "site", responses((status = OK, body = Page<Cluster>)))]
async fn list_clusters(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Cluster>> {
    portal.service.clusters(&caller).map(whole)
}

/// Get a cluster
#[utoipa::path(get, path = "/clusters/{cluster}", tag = "site", params(ClusterPath),
    responses((status = OK, body = Cluster)))]
async fn get_cluster(State(portal): State<Portal>, caller: Caller, Path(at): Path<ClusterPath>) -> Reply<Cluster> {
    portal.service.describe_cluster(&caller, &at.cluster).map(Json)
}

/// Get the partitions, accounts, QOS, GPU types and reservations that the caller's jobs may name
#[utoipa::path(get, path = "/clusters/{cluster}/choices", tag = "site", params(ClusterPath),
    responses((status = OK, body = JobChoices)))]
async fn get_choices(State(portal): State<Portal>, caller: Caller, Path(at): Path<ClusterPath>) -> Reply<JobChoices> {
    portal.service.job_choices(&caller, &at.cluster).await.map(Json)
}

/// Get a cluster's load
#[utoipa::path(get, path = "/clusters/{cluster}/overview", tag = "site", params(ClusterPath),
    responses((status = OK, body = Overview)))]
async fn get_overview(State(portal): State<Portal>, caller: Caller, Path(at): Path<ClusterPath>) -> Reply<Overview> {
    portal.service.overview(&caller, &at.cluster).await.map(Json)
}

/// Get the site's settings
#[utoipa::path(get, path = "/settings", tag = "site", responses((status = OK, body = Settings)))]
async fn get_settings(State(portal): State<Portal>, caller: Caller) -> Reply<Settings> {
    portal.service.settings(&caller).map(Json)
}

/// Change the settings that are named, and leave the others
#[utoipa::path(patch, path = "/settings", tag = "site", request_body = Settings,
    responses((status = OK, body = Settings)))]
async fn change_settings(
    State(portal): State<Portal>,
    caller: Caller,
    Json(changes): Json<Map<String, Value>>,
) -> Reply<Settings> {
    portal.service.change_settings(&caller, changes).await.map(Json)
}

/// List who changed what, newest first
#[utoipa::path(get, path = "/audit", tag = "site", params(Paging), responses((status = OK, body = Page<AuditRecord>)))]
async fn list_audit_records(
    State(portal): State<Portal>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<AuditRecord>> {
    portal.service.audit_trail(&caller, &paging).await.map(Json)
}
