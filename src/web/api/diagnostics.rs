//! Diagnostics.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::model::check::{Check, Finding, FindingFilter, SiteCheck};
use crate::model::{Page, Paging};
use crate::service::diagnostics::CheckRun;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_checks))
        .routes(routes!(run_checks))
        .routes(routes!(list_findings))
        .routes(routes!(list_site_checks, set_site_check))
        .routes(routes!(remove_site_check))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct CheckPath {
    name: String,
}

/// List the checks: whether each is running, and how often it failed when it last ran
#[utoipa::path(get, path = "/diagnostics", tag = "diagnostics", responses((status = OK, body = Page<Check>)))]
async fn list_checks(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Check>> {
    portal.service.checks(&caller, &FindingFilter::default()).await.map(whole)
}

/// Start checks, and get their names
#[utoipa::path(post, path = "/diagnostics/runs", tag = "diagnostics", request_body = CheckRun,
    responses((status = ACCEPTED, body = CheckRun)))]
async fn run_checks(
    State(portal): State<Portal>,
    caller: Caller,
    Json(run): Json<CheckRun>,
) -> Result<(StatusCode, Json<CheckRun>)> {
    let checks = portal.service.run_checks(&caller, run.clone()).await?;
    Ok((StatusCode::ACCEPTED, Json(CheckRun { checks, ..run })))
}

/// List what the checks last found, worst first, with remedies
#[utoipa::path(get, path = "/diagnostics/findings", tag = "diagnostics", params(FindingFilter, Paging),
    responses((status = OK, body = Page<Finding>)))]
async fn list_findings(
    State(portal): State<Portal>,
    caller: Caller,
    Query(filter): Query<FindingFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Finding>> {
    portal.service.findings(&caller, &filter, &paging).await.map(Json)
}

/// List the site's own checks
#[utoipa::path(get, path = "/diagnostics/scripts", tag = "diagnostics", responses((status = OK, body = Page<SiteCheck>)))]
async fn list_site_checks(State(portal): State<Portal>, caller: Caller) -> Reply<Page<SiteCheck>> {
    portal.service.site_checks(&caller).await.map(whole)
}

/// Add a check of the site's own, or replace the one of its name
#[utoipa::path(post, path = "/diagnostics/scripts", tag = "diagnostics", request_body = SiteCheck,
    responses((status = OK, body = SiteCheck)))]
async fn set_site_check(
    State(portal): State<Portal>,
    caller: Caller,
    Json(check): Json<SiteCheck>,
) -> Reply<SiteCheck> {
    portal.service.set_site_check(&caller, check).await.map(Json)
}

/// Remove a check of the site's own, and what it found
#[utoipa::path(delete, path = "/diagnostics/scripts/{name}", tag = "diagnostics", params(CheckPath),
    responses((status = NO_CONTENT)))]
async fn remove_site_check(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<CheckPath>,
) -> Result<StatusCode> {
    portal.service.remove_site_check(&caller, &at.name).await.map(|()| StatusCode::NO_CONTENT)
}
