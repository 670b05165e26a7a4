//! Notices, and pausing a cluster.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use jiff::Timestamp;

use super::form::Fields;
use super::show::Moment;
use super::viewer::Viewer;
use crate::model::notice::{Notice, Pause};
use crate::model::typed::parse_moment;
use crate::service::notices::NewNotice;
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::request::Path;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/notices", get(show).post(add))
        .route("/notices/{id}/remove", post(remove))
        .route("/notices/-/pause", post(pause))
        .route("/clusters/{cluster}/resume", post(resume))
}

#[derive(Template, WebTemplate)]
#[template(path = "watching/notices.html")]
struct Notices {
    viewer: Viewer,
    notices: Vec<Notice>,
    now: Timestamp,
}

async fn show(State(portal): State<Portal>, viewer: Viewer) -> Result<Notices> {
    viewer.require(Action::PostNotice, "post notices and pause clusters")?;
    Ok(Notices { notices: portal.service.notices(&viewer.caller).await?, now: Timestamp::now(), viewer })
}

async fn add(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<&'static str> {
    let time = |name| fields.optional(name, parse_moment);
    let new = NewNotice { text: fields.text("text"), from: time("from")?, until: time("until")? };
    portal.service.post_notice(&caller, new).await.map(|_| "The notice is posted.")
}

async fn remove(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<&'static str> {
    portal.service.remove_notice(&caller, id).await.map(|()| "The notice is removed.")
}

async fn pause(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let pause =
        Pause { starts: fields.has("starts"), submissions: fields.has("submissions"), reason: fields.text("reason") };
    let (cluster, what) = (fields.stated("cluster"), pause.what());
    portal.service.pause_cluster(&caller, cluster.as_deref().unwrap_or("default"), Some(pause)).await?;
    Ok(format!("Paused job {what}."))
}

async fn resume(State(portal): State<Portal>, caller: Caller, Path(cluster): Path<String>) -> Result<String> {
    portal.service.pause_cluster(&caller, &cluster, None).await.map(|()| format!("Resumed {cluster}."))
}
