//! HPC Pack's XML files of jobs, tasks and job templates.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::header;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::jobs::JobPath;
use super::rules::RulePath;
use super::site::ClusterPath;
use crate::formats::hpc_pack::{JobFile, template, write_job, write_task};
use crate::model::rulebook::JobTemplate;
use crate::model::spec::JobSpec;
use crate::service::jobs::no_task;
use crate::service::{Caller, Error, Result};
use crate::web::Portal;
use crate::web::request::{Body, Json, JsonOrXml, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(export_job))
        .routes(routes!(import_job_template))
        .routes(routes!(export_job_template))
}

/// The job in a request's body, and what its file still has to say about it.
pub fn job_in(portal: &Portal, caller: &Caller, cluster: &str, body: JsonOrXml<JobSpec>) -> Result<(JobSpec, JobFile)> {
    let mut file = match body {
        JsonOrXml::Json(spec) => JobFile::of(spec),
        JsonOrXml::Xml(bytes) => {
            JobFile::read(&bytes)?.suited_to(&portal.service.describe_cluster(caller, cluster)?.features)
        }
    };
    Ok((std::mem::take(&mut file.spec), file))
}

pub fn blamed(file: &JobFile, error: Error) -> Error {
    match error {
        Error::Invalid(fault) => file.blame(fault).into(),
        other => other,
    }
}

fn attachment(name: &str, xml: String) -> Response {
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !".-_".contains(c), "_");
    let disposition = [(header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.xml\""))];
    ([(header::CONTENT_TYPE, "application/xml; charset=utf-8")], disposition, xml).into_response()
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Part {
    /// Only this task, as a task file.
    task: Option<u32>,
}

/// Get a job as HPC Pack's XML, which reads back as the same job
#[utoipa::path(get, path = "/clusters/{cluster}/jobs/{id}/xml", tag = "jobs", params(JobPath, Part),
    responses((status = OK, body = String, content_type = "application/xml")))]
async fn export_job(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JobPath>,
    Query(part): Query<Part>,
) -> Result<Response> {
    let spec = portal.service.job_spec(&caller, &at.cluster, at.id).await?;
    match part.task {
        None => Ok(attachment(&format!("job-{}", at.id), write_job(&spec))),
        Some(task) if (1..=spec.tasks.len()).contains(&(task as usize)) => {
            Ok(attachment(&format!("task-{}.{task}", at.id), write_task(&spec, task as usize - 1)))
        }
        Some(task) => Err(no_task(&portal.service.job(&caller, &at.cluster, at.id).await?, task)),
    }
}

#[derive(Serialize, ToSchema)]
struct ImportedTemplate {
    name: String,
    /// What in the file has no effect.
    warnings: Vec<String>,
}

/// Add or replace a job template from HPC Pack's XML
///
/// One that it replaces keeps its members, unless the file names some.
#[utoipa::path(post, path = "/clusters/{cluster}/job-templates", tag = "policy", params(ClusterPath),
    request_body(content = String, content_type = "application/xml"), responses((status = OK, body = ImportedTemplate)))]
async fn import_job_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Body(file): Body,
) -> Reply<ImportedTemplate> {
    let (mut new, warnings) = template::read(&file)?;
    let earlier = portal.service.rule::<JobTemplate>(&caller, &at.cluster, &new.name);
    if let Some(earlier) = earlier.ok().filter(|_| new.members.is_empty()) {
        new.members = earlier.members;
    }
    let name = portal.service.set_rule(&caller, &at.cluster, &new.name.clone(), new).await?.name;
    Ok(Json(ImportedTemplate { name, warnings }))
}

/// Get a job template as HPC Pack's XML
#[utoipa::path(get, path = "/clusters/{cluster}/job-templates/{name}/xml", tag = "policy", params(RulePath),
    responses((status = OK, body = String, content_type = "application/xml")))]
async fn export_job_template(portal: State<Portal>, caller: Caller, Path(at): Path<RulePath>) -> Result<Response> {
    let found: JobTemplate = portal.service.rule(&caller, &at.cluster, &at.name)?;
    Ok(attachment(&found.name, template::write(&found)))
}
