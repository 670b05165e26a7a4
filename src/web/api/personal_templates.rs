//! Personal templates.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::apps::OnCluster;
use super::jobs::JobPath;
use crate::model::personal_template::PersonalTemplate;
use crate::service::apps::Templates;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_personal_templates, add_personal_template))
        .routes(routes!(get_personal_template, set_personal_template, remove_personal_template))
        .routes(routes!(use_personal_template))
        .routes(routes!(get_job_as_template))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct TemplatePath {
    name: String,
}

/// List your templates, and those of the Job Composer
#[utoipa::path(get, path = "/templates", tag = "jobs", responses((status = OK, body = Templates)))]
async fn list_personal_templates(State(portal): State<Portal>, caller: Caller) -> Reply<Templates> {
    portal.service.personal_templates(&caller).await.map(Json)
}

/// Keep a job as a new template of yours
#[utoipa::path(post, path = "/templates", tag = "jobs", request_body = PersonalTemplate,
    responses((status = CREATED, body = PersonalTemplate)))]
async fn add_personal_template(
    State(portal): State<Portal>,
    caller: Caller,
    Json(template): Json<PersonalTemplate>,
) -> Result<(StatusCode, Json<PersonalTemplate>)> {
    Ok((StatusCode::CREATED, Json(portal.service.save_template(&caller, template, false).await?)))
}

/// Get a template of yours
#[utoipa::path(get, path = "/templates/{name}", tag = "jobs", params(TemplatePath),
    responses((status = OK, body = PersonalTemplate)))]
async fn get_personal_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TemplatePath>,
) -> Reply<PersonalTemplate> {
    portal.service.personal_template(&caller, &at.name).await.map(Json)
}

/// Keep a template under this name, in place of any other
#[utoipa::path(put, path = "/templates/{name}", tag = "jobs", params(TemplatePath), request_body = PersonalTemplate,
    responses((status = OK, body = PersonalTemplate)))]
async fn set_personal_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TemplatePath>,
    Json(template): Json<PersonalTemplate>,
) -> Reply<PersonalTemplate> {
    portal.service.save_template(&caller, PersonalTemplate { name: at.name, ..template }, true).await.map(Json)
}

/// Remove a template of yours
#[utoipa::path(delete, path = "/templates/{name}", tag = "jobs", params(TemplatePath), responses((status = NO_CONTENT)))]
async fn remove_personal_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TemplatePath>,
) -> Result<StatusCode> {
    portal.service.remove_template(&caller, &at.name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Get a template's job, ready to submit; if it has files, they are copied to a new working folder
#[utoipa::path(post, path = "/templates/{name}/use", tag = "jobs", params(TemplatePath, OnCluster),
    responses((status = OK, body = PersonalTemplate)))]
async fn use_personal_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TemplatePath>,
    Query(on): Query<OnCluster>,
) -> Reply<PersonalTemplate> {
    portal.service.use_template(&caller, &at.name, on.cluster.as_deref()).await.map(Json)
}

/// Get a job as a template, to keep it with `POST /templates`
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/template", tag = "jobs", params(JobPath),
    responses((status = OK, body = PersonalTemplate)))]
async fn get_job_as_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
) -> Reply<PersonalTemplate> {
    portal.service.template_of_job(&caller, &at.cluster, at.id).await.map(Json)
}
