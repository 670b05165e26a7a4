//! The files of `static/`, which are part of the binary.

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, StatusCode, header};

use crate::web::Portal;
use crate::web::request::Path;

#[derive(rust_embed::Embed)]
#[folder = "static/"]
struct Static;

pub fn routes() -> Router<Portal> {
    // Browsers ask for this when they show something other than a page, such as a job's raw output.
    let icon = |headers| file(Path("icon.svg".into()), headers);
    Router::new().route("/static/{*path}", get(file)).route("/favicon.ico", get(icon))
}

/// Browsers keep a copy but ask each time, so that an upgrade never mixes old files with new pages.
pub async fn file(Path(path): Path<String>, headers: HeaderMap) -> Response {
    let Some(file) = Static::get(&path) else { return StatusCode::NOT_FOUND.into_response() };
    let tag = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let caching = [(header::ETAG, tag.as_str()), (header::CACHE_CONTROL, "no-cache")];
    // A proxy that compresses puts `W/` before the tag.
    if headers.get(header::IF_NONE_MATCH).is_some_and(|known| known.as_bytes().ends_with(tag.as_bytes())) {
        return (StatusCode::NOT_MODIFIED, caching).into_response();
    }
    (caching, [(header::CONTENT_TYPE, file.metadata.mimetype())], file.data).into_response()
}
