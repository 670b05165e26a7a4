//! Resumable uploads: tus 1.0.0, with its extensions creation, creation-with-upload and termination.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use axum::body::{Body, BodyDataStream};
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use futures_util::StreamExt;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::At;
use crate::model::files::join;
use crate::model::{Invalid, os_text};
use crate::service::files::{Condition, UploadId};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::api::PREFIX;
use crate::web::problem::Problem;
use crate::web::request::{Path, Query};

const VERSION: HeaderValue = HeaderValue::from_static("1.0.0");
const MEDIA_TYPE: &str = "application/offset+octet-stream";
/// More than the file manager sends at a time.
const MAX_DRAINED_BYTES: usize = 80 << 20;

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(describe_uploads, begin_upload))
        .routes(routes!(find_upload, append_to_upload, abandon_upload))
        .route_layer(from_fn(speak_tus))
}

async fn speak_tus(request: Request, next: Next) -> Response {
    let is_other = request.headers().get("tus-resumable").is_some_and(|version| version != VERSION);
    let mut response = match is_other && request.method() != Method::OPTIONS {
        true => Problem::new(StatusCode::PRECONDITION_FAILED, "This portal speaks tus 1.0.0.").into_response(),
        false => next.run(request).await,
    };
    response.headers_mut().insert("tus-resumable", VERSION);
    response.headers_mut().insert("tus-version", VERSION);
    response
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct UploadPath {
    id: String,
}

/// Learn which parts of tus are spoken
#[utoipa::path(options, path = "/files/uploads", tag = "files", responses((status = NO_CONTENT)))]
async fn describe_uploads(_: Caller) -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [("tus-extension", "creation,creation-with-upload,termination")])
}

/// Begin a resumable upload into the folder `path`
#[utoipa::path(post, path = "/files/uploads", tag = "files",
    params(At, ("Upload-Length" = u64, Header),
        ("Upload-Metadata" = String, Header, description = "`filename`, which may hold folders; and `replace` as `true`.")),
    responses((status = CREATED, headers(("Location" = String), ("Upload-Offset" = u64)))))]
async fn begin_upload(
    State(portal): State<Portal>,
    caller: Caller,
    Query(at): Query<At>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let (files, length, metadata) =
        (at.files(&portal, &caller)?, number(&headers, "Upload-Length")?, metadata(&headers));
    let unnamed = || Invalid::new("Upload-Metadata", "Give the file's name in Upload-Metadata, as `filename BASE64`.");
    let name = metadata.get("filename").filter(|name| !name.is_empty()).ok_or_else(unnamed)?;
    let path = join(if at.path.is_empty() { "~" } else { &at.path }, name);
    let condition =
        if metadata.get("replace").is_some_and(|it| it == "true") { Condition::Anything } else { Condition::Nothing };
    let mut body = body.into_data_stream();
    let begin = async {
        let id = files.begin_upload(&path, length, condition).await?;
        if length > 0 && !brings_bytes(&headers) {
            return Ok((id, 0));
        }
        let written = files.append(&id, 0, &mut body).await;
        if written.is_err() {
            // The client has no address to come back to.
            _ = files.abandon_upload(&id).await;
        }
        written.map(|written| (id, written.offset))
    };
    let begun = begin.await;
    drain(&mut body).await;
    let (id, offset) = begun?;
    let location = [(header::LOCATION, format!("{PREFIX}/files/uploads/{id}"))];
    Ok((StatusCode::CREATED, location, [("upload-offset", offset)]).into_response())
}

/// Learn where an upload goes on
#[utoipa::path(head, path = "/files/uploads/{id}", tag = "files", params(UploadPath),
    responses((status = OK, headers(("Upload-Offset" = u64), ("Upload-Length" = u64)))))]
async fn find_upload(State(portal): State<Portal>, caller: Caller, Path(it): Path<UploadPath>) -> Result<Response> {
    let id: UploadId = it.id.parse()?;
    let offset = portal.service.files(&caller, Some(&id.cluster))?.find_upload(&id).await?;
    Ok([("upload-offset", offset), ("upload-length", id.length())].into_response())
}

/// Send more of an upload
#[utoipa::path(patch, path = "/files/uploads/{id}", tag = "files", params(UploadPath, ("Upload-Offset" = u64, Header)),
    request_body(content_type = "application/offset+octet-stream"),
    responses((status = NO_CONTENT, headers(("Upload-Offset" = u64)))))]
async fn append_to_upload(
    State(portal): State<Portal>,
    caller: Caller,
    Path(it): Path<UploadPath>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let (id, offset): (UploadId, _) = (it.id.parse()?, number(&headers, "Upload-Offset")?);
    if !brings_bytes(&headers) {
        return Ok(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, format!("Send the bytes as {MEDIA_TYPE}."))
            .into_response());
    }
    let mut body = body.into_data_stream();
    let written = portal.service.files(&caller, Some(&id.cluster))?.append(&id, offset, &mut body).await;
    drain(&mut body).await;
    Ok((StatusCode::NO_CONTENT, [("upload-offset", written?.offset)]).into_response())
}

/// Give an upload up, and delete what has arrived
#[utoipa::path(delete, path = "/files/uploads/{id}", tag = "files", params(UploadPath), responses((status = NO_CONTENT)))]
async fn abandon_upload(
    State(portal): State<Portal>,
    caller: Caller,
    Path(it): Path<UploadPath>,
) -> Result<StatusCode> {
    let id: UploadId = it.id.parse()?;
    portal.service.files(&caller, Some(&id.cluster))?.abandon_upload(&id).await.and(Ok(StatusCode::NO_CONTENT))
}

fn brings_bytes(headers: &HeaderMap) -> bool {
    headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == MEDIA_TYPE)
}

pub(super) fn number(headers: &HeaderMap, name: &str) -> Result<u64, Invalid> {
    let number = headers.get(name).and_then(|value| value.to_str().ok()?.parse::<i64>().ok()?.try_into().ok());
    number.ok_or_else(|| Invalid::new(name, format!("Give the header {name}, as a number of bytes.")))
}

fn metadata(headers: &HeaderMap) -> HashMap<&str, String> {
    let text = headers.get("upload-metadata").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let pairs = text.split(',').filter_map(|pair| {
        let (key, value) = pair.trim().split_once(' ')?;
        let bytes = BASE64_STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?;
        Some((key, String::from_utf8(bytes).unwrap_or_else(|raw| os_text::encode(OsStr::from_bytes(raw.as_bytes())))))
    });
    pairs.collect()
}

/// A browser that is refused while it still sends reports a lost connection, not the reason.
pub(super) async fn drain(body: &mut BodyDataStream) {
    let mut drained = 0;
    while drained < MAX_DRAINED_BYTES
        && let Some(Ok(bytes)) = body.next().await
    {
        drained += bytes.len();
    }
}
