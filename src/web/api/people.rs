//! People, and the caller's own tokens.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::model::person::{Person, Token};
use crate::model::{Page, Paging};
use crate::service::people::{NewPerson, PersonChange};
use crate::service::tokens::{IssuedToken, NewToken};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(get_me))
        .routes(routes!(list_users, add_user))
        .routes(routes!(get_user, change_user))
        .routes(routes!(list_tokens, create_token))
        .routes(routes!(revoke_token))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Search {
    /// Part of a name.
    q: Option<String>,
}

/// Get the caller
#[utoipa::path(get, path = "/me", tag = "users", responses((status = OK, body = Person)))]
async fn get_me(caller: Caller) -> Json<Person> {
    Json(caller.person)
}

/// List local users, and directory users who have used the portal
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

/// Add a user
#[utoipa::path(post, path = "/users", tag = "users", request_body = NewPerson,
    responses((status = CREATED, body = Person)))]
async fn add_user(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewPerson>,
) -> Result<(StatusCode, Json<Person>)> {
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
