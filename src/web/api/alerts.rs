//! Incidents and silences.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::model::alert::{Delivery, Incident, Silence};
use crate::model::job::Job;
use crate::model::{Page, Paging};
use crate::service::alerts::{IncidentDetails, IncidentOutcome, NewSilence};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_incidents))
        .routes(routes!(get_incident))
        .routes(routes!(list_incident_jobs))
        .routes(routes!(requeue_incident_jobs))
        .routes(routes!(resume_incident_nodes))
        .routes(routes!(list_silences, add_silence))
        .routes(routes!(end_silence))
        .routes(routes!(test_alerts))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct IdPath {
    pub id: i64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct IncidentFilter {
    /// Only those that go on (true), or only those that are over (false).
    open: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct IncidentJobs {
    jobs: Vec<i64>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct IncidentNodes {
    /// Defaults to all of them.
    #[serde(default)]
    nodes: Vec<String>,
}

/// List incidents, newest first
#[utoipa::path(get, path = "/incidents", tag = "alerts", params(IncidentFilter, Paging),
    responses((status = OK, body = Page<Incident>)))]
async fn list_incidents(
    State(portal): State<Portal>,
    caller: Caller,
    Query(filter): Query<IncidentFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Incident>> {
    portal.service.incidents(&caller, filter.open, &paging).await.map(Json)
}

/// Get an incident, with its nodes and who was told
#[utoipa::path(get, path = "/incidents/{id}", tag = "alerts", params(IdPath),
    responses((status = OK, body = IncidentDetails)))]
async fn get_incident(State(portal): State<Portal>, caller: Caller, Path(at): Path<IdPath>) -> Reply<IncidentDetails> {
    portal.service.incident(&caller, at.id).await.map(Json)
}

/// List the jobs that were on an incident's nodes when they failed
#[utoipa::path(get, path = "/incidents/{id}/jobs", tag = "alerts", params(IdPath, Paging),
    responses((status = OK, body = Page<Job>)))]
async fn list_incident_jobs(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<IdPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Job>> {
    portal.service.incident_jobs(&caller, at.id, &paging).await.map(Json)
}

/// Requeue several jobs of an incident's cluster
#[utoipa::path(post, path = "/incidents/{id}/requeue", tag = "alerts", params(IdPath), request_body = IncidentJobs,
    responses((status = OK, body = IncidentOutcome)))]
async fn requeue_incident_jobs(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<IdPath>,
    Json(chosen): Json<IncidentJobs>,
) -> Reply<IncidentOutcome> {
    portal.service.requeue_after(&caller, at.id, &chosen.jobs).await.map(Json)
}

/// Bring an incident's nodes online
#[utoipa::path(post, path = "/incidents/{id}/resume", tag = "alerts", params(IdPath), request_body = IncidentNodes,
    responses((status = OK, body = IncidentOutcome)))]
async fn resume_incident_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<IdPath>,
    Json(chosen): Json<IncidentNodes>,
) -> Reply<IncidentOutcome> {
    portal.service.resume_after(&caller, at.id, &chosen.nodes).await.map(Json)
}

/// List the silences that have not run out
#[utoipa::path(get, path = "/silences", tag = "alerts", responses((status = OK, body = Page<Silence>)))]
async fn list_silences(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Silence>> {
    portal.service.silences(&caller).await.map(whole)
}

/// Keep alerts from being sent, and off the dashboard, for a time
#[utoipa::path(post, path = "/silences", tag = "alerts", request_body = NewSilence,
    responses((status = CREATED, body = Silence)))]
async fn add_silence(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewSilence>,
) -> Result<(StatusCode, Json<Silence>)> {
    Ok((StatusCode::CREATED, Json(portal.service.silence(&caller, new).await?)))
}

/// End a silence
#[utoipa::path(delete, path = "/silences/{id}", tag = "alerts", params(IdPath), responses((status = NO_CONTENT)))]
async fn end_silence(State(portal): State<Portal>, caller: Caller, Path(at): Path<IdPath>) -> Result<StatusCode> {
    portal.service.end_silence(&caller, at.id).await.map(|()| StatusCode::NO_CONTENT)
}

/// Send a test to everyone who gets alerts
#[utoipa::path(post, path = "/alert-tests", tag = "alerts", responses((status = OK, body = Page<Delivery>)))]
async fn test_alerts(State(portal): State<Portal>, caller: Caller) -> Reply<Page<Delivery>> {
    portal.service.test_alerts(&caller).await.map(whole)
}
