//! Launches of interactive apps.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::apps::AppPath;
use crate::config::apps_url::AppsUrl;
use crate::model::app::AppRequest;
use crate::model::launch::Launch;
use crate::model::{Page, Paging};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(launch_app))
        .routes(routes!(list_launches))
        .routes(routes!(get_launch, dismiss_launch))
        .routes(routes!(stop_launch))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct LaunchPath {
    id: String,
}

/// Start an interactive app in a job
#[utoipa::path(post, path = "/apps/{app}/launches", tag = "apps", params(AppPath), request_body = Option<AppRequest>,
    responses((status = CREATED, body = Launch)))]
async fn launch_app(
    State(portal): State<Portal>,
    caller: Caller,
    apps: AppsUrl,
    Path(at): Path<AppPath>,
    Json(request): Json<AppRequest>,
) -> Result<(StatusCode, Json<Launch>)> {
    let id = portal.service.launch(&caller, &at.app, request).await?.id;
    Ok((StatusCode::CREATED, Json(portal.service.find_launch(&caller, &id, &apps).await?)))
}

/// List your launches, newest first
#[utoipa::path(get, path = "/launches", tag = "apps", params(Paging), responses((status = OK, body = Page<Launch>)))]
async fn list_launches(
    State(portal): State<Portal>,
    caller: Caller,
    apps: AppsUrl,
    Query(paging): Query<Paging>,
) -> Reply<Page<Launch>> {
    portal.service.launches(&caller, &apps, &paging).await.map(Json)
}

/// Get one of your launches
#[utoipa::path(get, path = "/launches/{id}", tag = "apps", params(LaunchPath), responses((status = OK, body = Launch)))]
async fn get_launch(
    State(portal): State<Portal>,
    caller: Caller,
    apps: AppsUrl,
    Path(at): Path<LaunchPath>,
) -> Reply<Launch> {
    portal.service.find_launch(&caller, &at.id, &apps).await.map(Json)
}

/// Stop a launch, unless it is over already
#[utoipa::path(post, path = "/launches/{id}/stop", tag = "apps", params(LaunchPath),
    responses((status = OK, body = Launch)))]
async fn stop_launch(
    State(portal): State<Portal>,
    caller: Caller,
    apps: AppsUrl,
    Path(at): Path<LaunchPath>,
) -> Reply<Launch> {
    portal.service.stop_launch(&caller, &at.id).await?;
    portal.service.find_launch(&caller, &at.id, &apps).await.map(Json)
}

/// Take a launch that is over off your list
#[utoipa::path(delete, path = "/launches/{id}", tag = "apps", params(LaunchPath), responses((status = NO_CONTENT)))]
async fn dismiss_launch(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<LaunchPath>,
) -> Result<StatusCode> {
    portal.service.dismiss_launch(&caller, &at.id).await.map(|()| StatusCode::NO_CONTENT)
}
