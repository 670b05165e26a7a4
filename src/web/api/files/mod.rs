//! The caller's own files: looking, changing, and where there is room.

mod content;
mod on_node;
mod uploads;

use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::model::files::{FileDetails, FileKind, FileOperation, FileWork, Listing, Places};
use crate::model::{Page, Paging};
use crate::service::files::{FileFilter, Files};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_files, create_file))
        .routes(routes!(describe_file))
        .routes(routes!(rename_file))
        .routes(routes!(list_file_operations, start_file_operation))
        .routes(routes!(get_file_operation, forget_file_operation))
        .routes(routes!(cancel_file_operation))
        .routes(routes!(list_places))
        .routes(routes!(list_favourites, add_favourite, remove_favourite))
        .merge(content::routes())
        .merge(on_node::routes())
        .merge(uploads::routes())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct On {
    /// Defaults to the default cluster.
    cluster: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct At {
    /// Absolute, or from the home. Defaults to the home.
    #[serde(default)]
    #[param(required = false)]
    path: String,
    /// Defaults to the default cluster.
    cluster: Option<String>,
}

impl At {
    fn files<'a>(&self, portal: &'a Portal, caller: &'a Caller) -> Result<Files<'a>> {
        portal.service.files(caller, self.cluster.as_deref())
    }
}

impl On {
    fn files<'a>(&self, portal: &'a Portal, caller: &'a Caller) -> Result<Files<'a>> {
        portal.service.files(caller, self.cluster.as_deref())
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewFile {
    path: String,
    /// `file` or `folder`.
    kind: FileKind,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Renaming {
    path: String,
    /// A free path on the same file system.
    to: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Favourite {
    path: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct OperationPath {
    id: String,
}

/// List a folder
#[utoipa::path(get, path = "/files", tag = "files", params(At, FileFilter, Paging), responses((status = OK, body = Listing)))]
async fn list_files(
    State(portal): State<Portal>,
    caller: Caller,
    Query(at): Query<At>,
    Query(filter): Query<FileFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Listing> {
    at.files(&portal, &caller)?.list(&at.path, &filter, &paging).await.map(Json)
}

/// Describe a file or a folder, following links
#[utoipa::path(get, path = "/files/details", tag = "files", params(At), responses((status = OK, body = FileDetails)))]
async fn describe_file(State(portal): State<Portal>, caller: Caller, Query(at): Query<At>) -> Reply<FileDetails> {
    at.files(&portal, &caller)?.describe(&at.path).await.map(Json)
}

/// Create an empty file or a folder, with any folders above it
#[utoipa::path(post, path = "/files", tag = "files", params(On), request_body = NewFile,
    responses((status = CREATED, body = FileDetails)))]
async fn create_file(
    State(portal): State<Portal>,
    caller: Caller,
    Query(on): Query<On>,
    Json(new): Json<NewFile>,
) -> Result<(StatusCode, Json<FileDetails>)> {
    Ok((StatusCode::CREATED, Json(on.files(&portal, &caller)?.create(&new.path, new.kind).await?)))
}

/// Rename a file or a folder
#[utoipa::path(post, path = "/files/rename", tag = "files", params(On), request_body = Renaming,
    responses((status = NO_CONTENT)))]
async fn rename_file(
    State(portal): State<Portal>,
    caller: Caller,
    Query(on): Query<On>,
    Json(renaming): Json<Renaming>,
) -> Result<StatusCode> {
    on.files(&portal, &caller)?.rename(&renaming.path, &renaming.to).await.and(Ok(StatusCode::NO_CONTENT))
}

/// Copy, move, delete, chmod, pack or unpack
///
/// Quick work has ended by the time of the answer, and other work goes on in the background: see its `state`.
#[utoipa::path(post, path = "/files/operations", tag = "files", params(On), request_body = FileWork,
    responses((status = ACCEPTED, body = FileOperation)))]
async fn start_file_operation(
    State(portal): State<Portal>,
    caller: Caller,
    Query(on): Query<On>,
    Json(work): Json<FileWork>,
) -> Result<(StatusCode, Json<FileOperation>)> {
    Ok((StatusCode::ACCEPTED, Json(on.files(&portal, &caller)?.start(work).await?)))
}

/// List your running and recent file operations
#[utoipa::path(get, path = "/files/operations", tag = "files", params(On),
    responses((status = OK, body = Page<FileOperation>)))]
async fn list_file_operations(
    State(portal): State<Portal>,
    caller: Caller,
    Query(on): Query<On>,
) -> Reply<Page<FileOperation>> {
    on.files(&portal, &caller)?.operations().await.map(whole)
}

/// Get a file operation
#[utoipa::path(get, path = "/files/operations/{id}", tag = "files", params(OperationPath, On),
    responses((status = OK, body = FileOperation)))]
async fn get_file_operation(
    State(portal): State<Portal>,
    caller: Caller,
    Path(it): Path<OperationPath>,
    Query(on): Query<On>,
) -> Reply<FileOperation> {
    on.files(&portal, &caller)?.operation(&it.id).await.map(Json)
}

/// Stop a file operation, leaving what it has finished
#[utoipa::path(post, path = "/files/operations/{id}/cancel", tag = "files", params(OperationPath, On),
    responses((status = OK, body = FileOperation)))]
async fn cancel_file_operation(
    State(portal): State<Portal>,
    caller: Caller,
    Path(it): Path<OperationPath>,
    Query(on): Query<On>,
) -> Reply<FileOperation> {
    on.files(&portal, &caller)?.cancel(&it.id).await.map(Json)
}

/// Take a file operation that has ended off the list
#[utoipa::path(delete, path = "/files/operations/{id}", tag = "files", params(OperationPath, On),
    responses((status = NO_CONTENT)))]
async fn forget_file_operation(
    State(portal): State<Portal>,
    caller: Caller,
    Path(it): Path<OperationPath>,
    Query(on): Query<On>,
) -> Result<StatusCode> {
    on.files(&portal, &caller)?.forget(&it.id).await.and(Ok(StatusCode::NO_CONTENT))
}

/// List your home, the site's folders and `path`, with their quotas or free space
#[utoipa::path(get, path = "/files/places", tag = "files", params(At), responses((status = OK, body = Places)))]
async fn list_places(State(portal): State<Portal>, caller: Caller, Query(at): Query<At>) -> Reply<Places> {
    at.files(&portal, &caller)?.places(Some(&*at.path).filter(|path| !path.is_empty())).await.map(Json)
}

/// List your favourites
#[utoipa::path(get, path = "/files/favourites", tag = "files", params(On), responses((status = OK, body = Page<Favourite>)))]
async fn list_favourites(State(portal): State<Portal>, caller: Caller, Query(on): Query<On>) -> Reply<Page<Favourite>> {
    Ok(whole(on.files(&portal, &caller)?.favourites().await?.into_iter().map(|path| Favourite { path }).collect()))
}

/// Add a favourite
#[utoipa::path(post, path = "/files/favourites", tag = "files", params(On), request_body = Favourite,
    responses((status = OK, body = Favourite)))]
async fn add_favourite(
    State(portal): State<Portal>,
    caller: Caller,
    Query(on): Query<On>,
    Json(new): Json<Favourite>,
) -> Reply<Favourite> {
    Ok(Json(Favourite { path: on.files(&portal, &caller)?.add_favourite(&new.path).await? }))
}

/// Remove a favourite
#[utoipa::path(delete, path = "/files/favourites", tag = "files", params(At), responses((status = NO_CONTENT)))]
async fn remove_favourite(State(portal): State<Portal>, caller: Caller, Query(at): Query<At>) -> Result<StatusCode> {
    at.files(&portal, &caller)?.remove_favourite(&at.path).await.and(Ok(StatusCode::NO_CONTENT))
}
