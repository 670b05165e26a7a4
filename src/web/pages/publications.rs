//! For administrators: every app, who is offered it, and its files.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::Fields;
use super::policy::read_members;
use super::viewer::Viewer;
use crate::model::Invalid;
use crate::model::app::{AppFiles, AppKind, AppSource, Publication, audience};
use crate::service::apps::PublishedApp;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::Path;

const PAGE: &str = "/apps/-/publications";

pub fn routes() -> Router<Portal> {
    Router::new().route("/apps/-/publications", get(list).post(save)).route("/apps/{app}/withdraw", post(withdraw))
}

#[derive(Template, WebTemplate)]
#[template(path = "apps/publications.html")]
struct Publications {
    viewer: Viewer,
    apps: Vec<PublishedApp>,
    problems: Vec<String>,
    /// Empty for a new one.
    edited: String,
    form: Publication,
}

async fn list(State(portal): State<Portal>, viewer: Viewer) -> Result<Publications> {
    let ((apps, problems), edited) = (portal.service.published_apps(&viewer.caller).await?, viewer.parameter("edit"));
    let form = match edited.as_str() {
        "" => Publication { files: Some(AppFiles::default()), ..Publication::default() },
        name => portal.service.publication(&viewer.caller, name).await?,
    };
    Ok(Publications { viewer, apps, problems, edited, form })
}

async fn save(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    let name = fields.text("name");
    if !fields.has("replaces") && portal.service.publication(&caller, &name).await.is_ok() {
        return Err(Invalid::new("name", format!("There is an app named {name} already. Edit that one.")).into());
    }
    let files =
        AppFiles { definition: fields.exact("files.definition").into(), script: fields.exact("files.script").into() };
    let files = fields.has("files.definition").then_some(files);
    let publication = Publication { files, members: read_members(&fields), hidden: fields.has("hidden") };
    portal.service.publish_app(&caller, &name, publication).await.map(|_| Redirect::to(PAGE))
}

async fn withdraw(State(portal): State<Portal>, caller: Caller, Path(app): Path<String>) -> Result<Redirect> {
    portal.service.withdraw_app(&caller, &app).await.map(|()| Redirect::to(PAGE))
}
