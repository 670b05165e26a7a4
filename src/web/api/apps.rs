//! Apps, their forms and their publication, and the software that jobs can run in.

use axum::extract::State;
use axum::response::Response;
use http::{HeaderMap, StatusCode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::jobs::{created, idempotency_key};
use super::site::ClusterPath;
use crate::model::Page;
use crate::model::app::{AppForm, AppRequest, Publication};
use crate::model::software::SoftwareChoices;
use crate::service::apps::{AppPreview, Catalogue, PublishedApp};
use crate::service::jobs::Accepted;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_apps))
        .routes(routes!(get_app_form))
        .routes(routes!(preview_app))
        .routes(routes!(submit_app))
        .routes(routes!(list_publications))
        .routes(routes!(get_publication, publish_app, withdraw_app))
        .routes(routes!(get_software))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct AppPath {
    pub app: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct OnCluster {
    pub cluster: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Publications {
    #[serde(flatten)]
    apps: Page<PublishedApp>,
    /// Mistakes in apps, and why some may be missing.
    problems: Vec<String>,
}

/// List the apps and job forms that you are offered
#[utoipa::path(get, path = "/apps", tag = "apps", responses((status = OK, body = Catalogue)))]
async fn list_apps(State(portal): State<Portal>, caller: Caller) -> Reply<Catalogue> {
    portal.service.apps(&caller).await.map(Json)
}

/// Get an app's form, with the values of last time
#[utoipa::path(get, path = "/apps/{app}", tag = "apps", params(AppPath, OnCluster),
    responses((status = OK, body = AppForm)))]
async fn get_app_form(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<AppPath>,
    Query(on): Query<OnCluster>,
) -> Reply<AppForm> {
    portal.service.app_form(&caller, &at.app, on.cluster.as_deref(), None).await.map(Json)
}

/// Check a form's values, and show the script that a batch form builds of them
#[utoipa::path(post, path = "/apps/{app}/preview", tag = "apps", params(AppPath), request_body = AppRequest,
    responses((status = OK, body = AppPreview)))]
async fn preview_app(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<AppPath>,
    Json(request): Json<AppRequest>,
) -> Reply<AppPreview> {
    portal.service.preview_app(&caller, &at.app, &request, None).await.map(Json)
}

/// Submit the job of a batch form
#[utoipa::path(post, path = "/apps/{app}/jobs", tag = "apps", request_body = AppRequest,
    params(AppPath, ("Idempotency-Key" = Option<String>, Header, nullable = false)),
    responses((status = CREATED, body = Accepted)))]
async fn submit_app(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<AppPath>,
    headers: HeaderMap,
    Json(request): Json<AppRequest>,
) -> Result<Response> {
    portal.service.submit_app(&caller, &at.app, &request, idempotency_key(&headers)).await.map(created)
}

/// List every app, with who is offered it
#[utoipa::path(get, path = "/publications", tag = "apps", responses((status = OK, body = Publications)))]
async fn list_publications(State(portal): State<Portal>, caller: Caller) -> Reply<Publications> {
    let (items, problems) = portal.service.published_apps(&caller).await?;
    Ok(Json(Publications { apps: Page { items, next: None }, problems }))
}

/// Get an app's files, and who is offered it
#[utoipa::path(get, path = "/publications/{app}", tag = "apps", params(AppPath),
    responses((status = OK, body = Publication)))]
async fn get_publication(State(portal): State<Portal>, caller: Caller, Path(at): Path<AppPath>) -> Reply<Publication> {
    portal.service.publication(&caller, &at.app).await.map(Json)
}

/// Publish an app, or say who is offered one that is there
#[utoipa::path(put, path = "/publications/{app}", tag = "apps", params(AppPath), request_body = Publication,
    responses((status = OK, body = Publication)))]
async fn publish_app(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<AppPath>,
    Json(publication): Json<Publication>,
) -> Reply<Publication> {
    portal.service.publish_app(&caller, &at.app, publication).await.map(Json)
}

/// Withdraw a publication
#[utoipa::path(delete, path = "/publications/{app}", tag = "apps", params(AppPath), responses((status = NO_CONTENT)))]
async fn withdraw_app(State(portal): State<Portal>, caller: Caller, Path(at): Path<AppPath>) -> Result<StatusCode> {
    portal.service.withdraw_app(&caller, &at.app).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the modules, environments and images that your jobs can run in
#[utoipa::path(get, path = "/clusters/{cluster}/software", tag = "apps", params(ClusterPath),
    responses((status = OK, body = SoftwareChoices)))]
async fn get_software(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
) -> Reply<SoftwareChoices> {
    portal.service.software(&caller, &at.cluster).await.map(Json)
}
