//! The viewer's own templates: saving, using, importing and downloading them.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use http::header;

use super::form::Fields;
use super::job_form;
use super::viewer::Viewer;
use crate::formats::personal_template as file;
use crate::model::personal_template::PersonalTemplate;
use crate::model::{Invalid, shorten};
use crate::service::apps::Templates;
use crate::service::{Caller, Error, Result};
use crate::web::Portal;
use crate::web::request::Path;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/templates", get(list).post(import))
        .route("/templates/-/from-form", post(save_form))
        .route("/templates/{name}/file", get(download))
        .route("/templates/{name}/use", post(start_from))
        .route("/templates/{name}/remove", post(remove))
        .route("/clusters/{cluster}/jobs/{id}/save-template", post(save_job))
}

#[derive(Template, WebTemplate)]
#[template(path = "jobs/personal_templates.html")]
struct List {
    viewer: Viewer,
    all: Templates,
}

async fn list(State(portal): State<Portal>, viewer: Viewer) -> Result<List> {
    Ok(List { all: portal.service.personal_templates(&viewer.caller).await?, viewer })
}

async fn import(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    if fields.text("text").is_empty() {
        return Err(Invalid::new("file", "Choose a template's file.").into());
    }
    let template = file::read("The file", fields.exact("text")).map_err(|it| Invalid::new("file", it.to_string()))?;
    let name = fields.stated("name").unwrap_or(template.name);
    portal.service.save_template(&caller, PersonalTemplate { name, ..template }, fields.has("replaces")).await?;
    Ok(Redirect::to("/templates"))
}

async fn save_job(
    State(portal): State<Portal>,
    caller: Caller,
    Path((cluster, id)): Path<(String, i64)>,
    fields: Fields,
) -> Result<String> {
    let (name, notes) = (fields.text("template.name"), fields.text("template.notes"));
    let template = PersonalTemplate { name, notes, ..portal.service.template_of_job(&caller, &cluster, id).await? };
    match portal.service.save_template(&caller, template, fields.has("replaces")).await {
        Err(Error::Invalid(fault)) => Err(fault.within("template").into()),
        saved => Ok(kept(&saved?)),
    }
}

/// A new template is named as its job is.
async fn save_form(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let (mut job, replaces) = (job_form::read(&fields)?, fields.has("personal_template"));
    let earlier = match replaces {
        true => portal.service.personal_template(&caller, &fields.text("personal_template")).await?,
        false => PersonalTemplate { name: job.name.clone(), ..PersonalTemplate::default() },
    };
    job.work_dir.retain(|_| earlier.files_from.is_empty());
    let template = PersonalTemplate { cluster: fields.text("cluster"), job, ..earlier };
    match portal.service.save_template(&caller, template, replaces).await {
        Err(Error::Invalid(fault)) => Err(Invalid::new(fault.field.trim_start_matches("job."), fault.message).into()),
        saved => Ok(kept(&saved?)),
    }
}

fn kept(template: &PersonalTemplate) -> String {
    format!("Saved as {}. It is under Jobs, My templates.", template.name)
}

async fn download(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<impl IntoResponse> {
    let template = portal.service.personal_template(&caller, &name).await?;
    let name = shorten(&template.name, 60).replace(|c: char| !c.is_alphanumeric(), "-");
    let name: String = form_urlencoded::byte_serialize(name.as_bytes()).collect();
    let headers = [
        (header::CONTENT_TYPE, "application/toml".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}.job.toml")),
    ];
    Ok((headers, file::write(&template)))
}

async fn start_from(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<Redirect> {
    let PersonalTemplate { name, cluster, files_from, job, .. } =
        portal.service.use_template(&caller, &name, None).await?;
    let mut query = form_urlencoded::Serializer::new(String::new());
    query.extend_pairs([("cluster", cluster), ("template", name)]);
    query.extend_pairs((!files_from.is_empty()).then_some(("work_dir", job.work_dir)));
    Ok(Redirect::to(&format!("/jobs/new?{}", query.finish())))
}

async fn remove(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<&'static str> {
    portal.service.remove_template(&caller, &name).await.map(|()| "The template is removed.")
}
