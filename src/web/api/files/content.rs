//! A file's bytes, served so that no browser takes them for a page or a script of the portal.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, HeaderName, StatusCode, header};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::At;
use super::uploads::{drain, number};
use crate::model::files::{PDF, SVG, media_type, name_of, shown};
use crate::service::files::Condition;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::guards::INERT;
use crate::web::problem::Problem;
use crate::web::request::Query;

pub(super) const CHUNK_BYTES: usize = 256 << 10;
/// Browsers show a PDF in a viewer of their own, with its own origin, and not in a sandbox.
const FRAMED: &str = "default-src 'none'; frame-ancestors 'self'";

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new().routes(routes!(read_file, write_file)).routes(routes!(zip_folder))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Delivery {
    /// Give a picture or a PDF its media type, so that a browser can show it.
    preview: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Choice {
    /// Only these entries of the folder, separated by slashes.
    names: Option<String>,
}

/// Download a file, or one range of it
#[utoipa::path(get, path = "/files/content", tag = "files",
    params(At, Delivery, ("Range" = Option<String>, Header), ("If-Range" = Option<String>, Header)),
    responses((status = OK, content_type = "application/octet-stream", headers(("ETag" = String))),
        (status = PARTIAL_CONTENT, content_type = "application/octet-stream")))]
async fn read_file(
    State(portal): State<Portal>,
    caller: Caller,
    Query(at): Query<At>,
    Query(delivery): Query<Delivery>,
    headers: HeaderMap,
) -> Result<Response> {
    const WHOLE: (Option<u64>, u64) = (Some(0), u64::MAX);
    let files = at.files(&portal, &caller)?;
    let mut range = text(&headers, header::RANGE).and_then(parse_range);
    let (offset, length) = range.unwrap_or(WHOLE);
    let (mut part, mut bytes) = files.read(&at.path, offset, length).await?;
    if range.is_some() && text(&headers, header::IF_RANGE).is_some_and(|tag| tag != etag(&part.version)) {
        (range, (part, bytes)) = (None, files.read(&at.path, WHOLE.0, WHOLE.1).await?);
    }
    let (size, version) = (part.size, [(header::ETAG, etag(&part.version)), (header::ACCEPT_RANGES, "bytes".into())]);
    if range.is_some() && part.length == 0 {
        let problem = Problem::new(StatusCode::RANGE_NOT_SATISFIABLE, format!("The file has only {size} bytes."));
        return Ok((version, [(header::CONTENT_RANGE, format!("bytes */{size}"))], problem).into_response());
    }
    let last = part.offset.saturating_add(part.length).saturating_sub(1);
    let partial = range.map(|_| [(header::CONTENT_RANGE, format!("bytes {}-{last}/{size}", part.offset))]);
    let status = if partial.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
    let name = name_of(&at.path);
    let served = served_as(name, media_type(name).filter(|_| delivery.preview == Some(true)));
    let chunks = ReaderStream::with_capacity(bytes, CHUNK_BYTES.min(part.length as usize).max(1));
    let body = Body::from_stream(portal.service.clone().while_permitted(&caller, chunks));
    Ok((status, version, partial, served, [(header::CONTENT_LENGTH, part.length)], body).into_response())
}

/// Write a whole file
///
/// A file that is there stays untouched until all has arrived, and the new one takes its mode, group and ACL.
#[utoipa::path(put, path = "/files/content", tag = "files", request_body(content_type = "application/octet-stream"),
    params(At,
        ("If-Match" = Option<String>, Header, description = "Refuse with 412 unless the file still has this ETag."),
        ("If-None-Match" = Option<String>, Header, description = "With `*`, refuse with 412 if there is a file.")),
    responses((status = NO_CONTENT, headers(("ETag" = String)))))]
async fn write_file(
    State(portal): State<Portal>,
    caller: Caller,
    Query(at): Query<At>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let Ok(length) = number(&headers, "Content-Length") else {
        let detail = "Send a Content-Length, so that a file that breaks off is not taken for whole.";
        return Ok(Problem::new(StatusCode::LENGTH_REQUIRED, detail).into_response());
    };
    let condition = match (text(&headers, header::IF_MATCH), text(&headers, header::IF_NONE_MATCH)) {
        // A proxy that compresses marks the tag as weak.
        (Some(tag), _) if tag != "*" => Condition::Version(tag.trim_start_matches("W/").trim_matches('"').into()),
        (_, Some("*")) => Condition::Nothing,
        _ => Condition::Anything,
    };
    let mut body = body.into_data_stream();
    let version = at.files(&portal, &caller)?.write(&at.path, length, condition, &mut body).await;
    drain(&mut body).await;
    Ok((StatusCode::NO_CONTENT, [(header::ETAG, etag(&version?))]).into_response())
}

/// Download a folder as a zip, which is made as it is sent
#[utoipa::path(get, path = "/files/zip", tag = "files", params(At, Choice),
    responses((status = OK, content_type = "application/zip")))]
async fn zip_folder(
    State(portal): State<Portal>,
    caller: Caller,
    Query(at): Query<At>,
    Query(choice): Query<Choice>,
) -> Result<Response> {
    let names: std::collections::BTreeSet<_> = choice.names.iter().flat_map(|names| names.split('/')).collect();
    let (folder, chunks) =
        at.files(&portal, &caller)?.zip(&at.path, names.iter().map(|it| it.to_string()).collect()).await?;
    let stem = names.first().filter(|_| names.len() == 1).map_or(name_of(&folder), |only| only);
    let served = served_as(&format!("{stem}.zip"), None);
    let body = Body::from_stream(portal.service.clone().while_permitted(&caller, chunks));
    Ok((served, [(header::CONTENT_TYPE, "application/zip")], body).into_response())
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

fn etag(version: &str) -> String {
    format!("\"{version}\"")
}

/// An SVG stays an attachment: an `img` shows it all the same, and runs none of its scripts.
pub(super) fn served_as(name: &str, media_type: Option<&'static str>) -> [(HeaderName, String); 3] {
    let disposition = if media_type.is_some_and(|it| it != SVG) { "inline" } else { "attachment" };
    let name = shown(name);
    let escaped = name.bytes().map(|byte| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    let plain = name.replace(|c: char| !c.is_ascii() || "\"\\%".contains(c), "_");
    [
        (header::CONTENT_TYPE, media_type.unwrap_or("application/octet-stream").into()),
        (header::CONTENT_SECURITY_POLICY, if media_type == Some(PDF) { FRAMED } else { INERT }.into()),
        (
            header::CONTENT_DISPOSITION,
            format!("{disposition}; filename=\"{plain}\"; filename*=UTF-8''{}", String::from_iter(escaped)),
        ),
    ]
}

/// The offset, if it is from the start, and the length. Anything but one sound range is ignored, as RFC 9110 allows.
fn parse_range(text: &str) -> Option<(Option<u64>, u64)> {
    match text.strip_prefix("bytes=")?.trim().split_once('-')? {
        ("", length) => Some((None, length.parse().ok()?)),
        (first, "") => Some((Some(first.parse().ok()?), u64::MAX)),
        (first, last) => {
            let (first, last): (u64, u64) = (first.parse().ok()?, last.parse().ok()?);
            Some((Some(first), last.checked_sub(first)?.saturating_add(1)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn what_is_not_one_range_is_ignored() {
        for text in ["bytes=5-2", "bytes=0-1,4-5", "bytes=-", "lines=1-2", "bytes=1-99999999999999999999"] {
            assert_eq!(parse_range(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_name_makes_a_header_of_three_parts(name in any::<Vec<char>>().prop_map(String::from_iter)) {
            let [.., (_, disposition)] = served_as(&name, None);
            prop_assert!(disposition.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            prop_assert_eq!(disposition.split('"').count(), 3);
        }
    }
}
