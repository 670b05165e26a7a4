//! Files on any one node, for administrators.

use axum::body::Body;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use serde::Deserialize;
use tokio_util::io::ReaderStream;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::content::{CHUNK_BYTES, served_as};
use super::uploads::{drain, number};
use crate::model::Paging;
use crate::model::files::{FileWork, Listing, name_of};
use crate::service::files::{Condition, FileFilter};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::api::Reply;
use crate::web::api::nodes::NodePath;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_node_files, delete_node_file))
        .routes(routes!(read_node_file, write_node_file))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct Target {
    /// Absolute, or from the account's home.
    path: String,
    /// Instead of the caller's account. The agent's own settings must allow it.
    root: bool,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
struct Depth {
    /// Needed for a folder.
    recursive: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Mode {
    /// As for chmod. It is set once the file is whole.
    mode: Option<String>,
}

/// List a folder on a node
#[utoipa::path(get, path = "/clusters/{cluster}/nodes/{name}/files", tag = "nodes",
    params(NodePath, Target, FileFilter, Paging), responses((status = OK, body = Listing)))]
async fn list_node_files(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Query(target): Query<Target>,
    Query(filter): Query<FileFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Listing> {
    let files = portal.service.files_on(&caller, &at.cluster, &at.name, target.root).await?;
    files.list(&target.path, &filter, &paging).await.map(Json)
}

/// Delete a file or a folder on a node
#[utoipa::path(delete, path = "/clusters/{cluster}/nodes/{name}/files", tag = "nodes", params(NodePath, Target, Depth),
    responses((status = NO_CONTENT)))]
async fn delete_node_file(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Query(target): Query<Target>,
    Query(depth): Query<Depth>,
) -> Result<StatusCode> {
    let files = portal.service.files_on(&caller, &at.cluster, &at.name, target.root).await?;
    files.delete(&target.path, depth.recursive).await.map(|()| StatusCode::NO_CONTENT)
}

/// Download a file from a node
#[utoipa::path(get, path = "/clusters/{cluster}/nodes/{name}/files/content", tag = "nodes", params(NodePath, Target),
    responses((status = OK, content_type = "application/octet-stream")))]
async fn read_node_file(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Query(target): Query<Target>,
) -> Result<Response> {
    let files = portal.service.files_on(&caller, &at.cluster, &at.name, target.root).await?;
    let (part, bytes) = files.fetch(&target.path).await?;
    let chunks = portal.service.clone().while_permitted(&caller, ReaderStream::with_capacity(bytes, CHUNK_BYTES));
    let length = [(header::CONTENT_LENGTH, part.length)];
    Ok((served_as(name_of(&target.path), None), length, Body::from_stream(chunks)).into_response())
}

/// Write a whole file on a node, with any folders above it
///
/// A file that is there stays untouched until all has arrived, and the new one takes its mode, group and ACL.
#[utoipa::path(put, path = "/clusters/{cluster}/nodes/{name}/files/content", tag = "nodes",
    params(NodePath, Target, Mode), request_body(content_type = "application/octet-stream"),
    responses((status = NO_CONTENT)))]
async fn write_node_file(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Query(Target { path, root }): Query<Target>,
    Query(Mode { mode }): Query<Mode>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let mut body = body.into_data_stream();
    let written = async {
        let files = portal.service.files_on(&caller, &at.cluster, &at.name, root).await?;
        let chmod = mode.map(|mode| FileWork::Chmod { paths: vec![path.clone()], mode, recursive: false });
        chmod.iter().try_for_each(FileWork::check)?;
        files.write(&path, number(&headers, "Content-Length")?, Condition::Anything, &mut body).await?;
        if let Some(chmod) = chmod { files.finish(chmod).await } else { Ok(()) }
    };
    let written = written.await;
    drain(&mut body).await;
    written.map(|()| StatusCode::NO_CONTENT)
}
