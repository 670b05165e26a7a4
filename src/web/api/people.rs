//! People, and the caller's own tokens.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::model::person::{Person, Token};
use crate::model::{Page, Paging};
use crate::service::people::PersonChange;
use crate::service::people::adding::{Added, NewPerson};
use crate::service::people::import::{ImportOptions, ImportPreview};
use crate::service::tokens::{IssuedToken, NewToken};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Body, Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(get_me))
        .routes(routes!(list_users, add_user))
        .routes(routes!(get_user, change_user, delete_user))
        .routes(routes!(make_home))
        .routes(routes!(preview_import))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Search {
    /// Part of a name.
    pub q: Option<String>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct NewHome {
    /// Also make an SSH key pair, if there is none.
    ssh_key: bool,
}

/// Get the caller
#[utoipa::path(get, path = "/me", tag = "users", responses((status = OK, body = Person)))]
async fn get_me(caller: Caller) -> Json<Person> {
    Json(caller.person)
}

/// List local users, and others who have used the portal
#[utoipa::path(get, path = "/users", tag = "users", params(Search, Paging),
    responses((status = OK, body = Page<Person>)))]
async fn list_users(
    State(portal): State<Portal>,
    caller: Caller,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Person>> {
    portal.service.people(&caller, search.q.as_deref(), &paging).await.map(Json)
}

/// Add a user, in the directory if there is one
#[utoipa::path(post, path = "/users", tag = "users", request_body = NewPerson,
    responses((status = CREATED, body = Added)))]
async fn add_user(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewPerson>,
) -> Result<(StatusCode, Json<Added>)> {
    Ok((StatusCode::CREATED, Json(portal.service.add_person(&caller, new).await?)))
}

/// Get a user
#[utoipa::path(get, path = "/users/{name}", tag = "users", params(("name" = String, Path)),
    responses((status = OK, body = Person)))]
async fn get_user(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Reply<Person> {
    portal.service.person(&caller, &name).await.map(Json)
}

/// Change a user
#[utoipa::path(patch, path = "/users/{name}", tag = "users", params(("name" = String, Path)),
    request_body = PersonChange, responses((status = OK, body = Person)))]
async fn change_user(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    Json(change): Json<PersonChange>,
) -> Reply<Person> {
    portal.service.change_person(&caller, &name, change).await.map(Json)
}

/// Delete a user, from the directory too
#[utoipa::path(delete, path = "/users/{name}", tag = "users", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_user(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    portal.service.delete_person(&caller, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Make a user's home folder, if it is missing
#[utoipa::path(post, path = "/users/{name}/home", tag = "users", params(("name" = String, Path)),
    request_body = NewHome, responses((status = NO_CONTENT)))]
async fn make_home(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    Json(new): Json<NewHome>,
) -> Result<StatusCode> {
    portal.service.make_home(&caller, &name, new.ssh_key).await.map(|()| StatusCode::NO_CONTENT)
}

/// Give a verdict on each row of a CSV list of people, and change nothing
#[utoipa::path(post, path = "/user-imports/preview", tag = "users", params(ImportOptions),
    request_body(content = String, content_type = "text/csv"), responses((status = OK, body = ImportPreview)))]
async fn preview_import(
    State(portal): State<Portal>,
    caller: Caller,
    Query(options): Query<ImportOptions>,
    Body(file): Body,
) -> Reply<ImportPreview> {
    portal.service.preview_import(&caller, &file, &options).await.map(Json)
}

/// List the caller's API tokens
#[utoipa::path(get, path = "/tokens", tag = "tokens", params(Paging), responses((status = OK, body = Page<Token>)))]
async fn list_tokens(State(portal): State<Portal>, caller: Caller, Query(paging): Query<Paging>) -> Reply<Page<Token>> {
    portal.service.tokens(&caller, &paging).await.map(Json)
}

/// Make an API token that acts as the caller
#[utoipa::path(post, path = "/tokens", tag = "tokens", request_body = NewToken,
    responses((status = CREATED, body = IssuedToken)))]
async fn create_token(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, Json<IssuedToken>)> {
    Ok((StatusCode::CREATED, Json(portal.service.create_token(&caller, new).await?)))
}

/// Revoke one of the caller's API tokens
#[utoipa::path(delete, path = "/tokens/{id}", tag = "tokens", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn revoke_token(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<StatusCode> {
    portal.service.revoke_token(&caller, id).await.map(|()| StatusCode::NO_CONTENT)
}
