//! The terminal. Its script does the rest through the API.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::response::IntoResponse;
use axum::routing::get;
use http::HeaderMap;

use super::viewer::Viewer;
use crate::web::{Portal, guards};

pub fn routes() -> Router<Portal> {
    Router::new().route("/shell", get(show))
}

#[derive(Template, WebTemplate)]
#[template(path = "shell.html")]
struct ShellPage {
    viewer: Viewer,
    /// A link on another site may lead here, but starts nothing without a click.
    is_from_elsewhere: bool,
}

async fn show(viewer: Viewer, headers: HeaderMap) -> impl IntoResponse {
    let is_from_elsewhere =
        headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site");
    (guards::allow_inline_styles(), ShellPage { viewer, is_from_elsewhere })
}
