//! One person: why they cannot get in, what the help desk can do about it, and their administration.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::Fields;
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word};
use super::viewer::Viewer;
use crate::model::Page;
use crate::model::job::{Job, JobState};
use crate::model::person::{FIRST_ADMIN, ObstacleKind, Role, Source};
use crate::service::people::PersonChange;
use crate::service::people::diagnosis::Diagnosis;
use crate::service::people::help_desk::{Case, Remedy};
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::request::{Origin, Path};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/users/{name}", get(show).post(change))
        .route("/users/{name}/help", post(help))
        .route("/users/{name}/reset-password", post(reset_password))
        .route("/users/{name}/reset-link", post(reset_link))
        .route("/users/{name}/home", post(make_home))
        .route("/users/{name}/delete", post(delete))
}

#[derive(Template, WebTemplate)]
#[template(path = "people/user.html")]
struct User {
    viewer: Viewer,
    it: Diagnosis,
    jobs: Page<Job>,
    with_owner: bool,
    /// Whether the portal can change them where they are kept.
    is_writable: bool,
}

#[derive(Template, WebTemplate)]
#[template(path = "people/secret.html")]
struct Secret {
    note: String,
    secret: String,
}

async fn show(State(portal): State<Portal>, viewer: Viewer, Path(name): Path<String>) -> Result<User> {
    let it = portal.service.diagnose(&viewer.caller, &name).await?;
    let is_writable = it.person.source != Source::Directory || portal.service.writes_directory();
    Ok(User { viewer, jobs: Page { items: it.jobs.clone(), next: None }, it, with_owner: false, is_writable })
}

fn case(fields: &Fields) -> Case {
    Case { ticket: Some(fields.text("ticket")) }
}

async fn help(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<String> {
    let remedy: Remedy = fields.required("remedy", str::parse)?;
    portal.service.help(&caller, &name, remedy, &case(&fields)).await.map(|()| remedy.done(&name) + ".")
}

async fn reset_password(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Secret> {
    let secret = portal.service.reset_password(&caller, &name, &case(&fields)).await?.password;
    Ok(Secret { note: format!("{name} signs in with this password, and must then choose their own."), secret })
}

async fn reset_link(
    State(portal): State<Portal>,
    caller: Caller,
    Origin(origin): Origin,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Secret> {
    let secret = portal.service.issue_reset_link(&caller, &name, &case(&fields), &origin).await?.url;
    Ok(Secret { note: format!("With this link {name} chooses a password, once and within 24 hours."), secret })
}

/// A form sends only what it offers.
async fn change(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<&'static str> {
    let sent = |field| fields.has(field).then(|| fields.text(field));
    let change = PersonChange {
        display_name: sent("display_name"),
        mail: sent("mail"),
        roles: fields.has("roles").then(|| fields.each("roles", str::parse)).transpose()?,
        account: sent("account"),
        shell: sent("shell").filter(|shell| !shell.is_empty()),
        password: None,
        disabled: sent("disabled").map(|word| word == "yes"),
        forget_subject: fields.has("forget_subject"),
    };
    portal.service.change_person(&caller, &name, change).await.map(|_| "The change is saved.")
}

async fn make_home(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<&'static str> {
    portal.service.make_home(&caller, &name, false).await.map(|()| "The home folder is made.")
}

async fn delete(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<Redirect> {
    portal.service.delete_person(&caller, &name).await.map(|()| Redirect::to("/users"))
}
