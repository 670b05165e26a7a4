//! The directory's groups.

use axum::extract::State;
use http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use super::people::Search;
use crate::model::Paging;
use crate::model::person::{Group, Member};
use crate::service::people::groups::{GroupChange, NewGroup};
use crate::service::people::search::Matches;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_groups, add_group))
        .routes(routes!(get_group, change_group, delete_group))
        .routes(routes!(list_members))
        .routes(routes!(add_member, remove_member))
}

/// List the directory's groups
#[utoipa::path(get, path = "/groups", tag = "groups", params(Search, Paging),
    responses((status = OK, body = Matches<Group>)))]
async fn list_groups(
    State(portal): State<Portal>,
    caller: Caller,
    Query(search): Query<Search>,
    Query(paging): Query<Paging>,
) -> Reply<Matches<Group>> {
    portal.service.groups(&caller, search.q.as_deref(), &paging).await.map(Json)
}

/// Add a group, with a new gid
#[utoipa::path(post, path = "/groups", tag = "groups", request_body = NewGroup,
    responses((status = CREATED, body = Group)))]
async fn add_group(
    State(portal): State<Portal>,
    caller: Caller,
    Json(new): Json<NewGroup>,
) -> Result<(StatusCode, Json<Group>)> {
    Ok((StatusCode::CREATED, Json(portal.service.add_group(&caller, new).await?)))
}

/// Get a group
#[utoipa::path(get, path = "/groups/{name}", tag = "groups", params(("name" = String, Path)),
    responses((status = OK, body = Group)))]
async fn get_group(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Reply<Group> {
    portal.service.group(&caller, &name).await.map(Json)
}

/// Change a group's description
#[utoipa::path(patch, path = "/groups/{name}", tag = "groups", params(("name" = String, Path)),
    request_body = GroupChange, responses((status = OK, body = Group)))]
async fn change_group(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    Json(change): Json<GroupChange>,
) -> Reply<Group> {
    portal.service.change_group(&caller, &name, change).await.map(Json)
}

/// Delete a group
#[utoipa::path(delete, path = "/groups/{name}", tag = "groups", params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_group(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<StatusCode> {
    portal.service.delete_group(&caller, &name).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the people and groups that a group holds itself
#[utoipa::path(get, path = "/groups/{name}/members", tag = "groups", params(("name" = String, Path), Paging),
    responses((status = OK, body = Matches<Member>)))]
async fn list_members(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Reply<Matches<Member>> {
    portal.service.members(&caller, &name, &paging).await.map(Json)
}

/// Put a user into a group
#[utoipa::path(put, path = "/groups/{name}/members/{user}", tag = "groups",
    params(("name" = String, Path), ("user" = String, Path)), responses((status = NO_CONTENT)))]
async fn add_member(
    State(portal): State<Portal>,
    caller: Caller,
    Path((name, user)): Path<(String, String)>,
) -> Result<StatusCode> {
    portal.service.set_member(&caller, &name, &user, true).await.map(|()| StatusCode::NO_CONTENT)
}

/// Take a user out of a group
#[utoipa::path(delete, path = "/groups/{name}/members/{user}", tag = "groups",
    params(("name" = String, Path), ("user" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_member(
    State(portal): State<Portal>,
    caller: Caller,
    Path((name, user)): Path<(String, String)>,
) -> Result<StatusCode> {
    portal.service.set_member(&caller, &name, &user, false).await.map(|()| StatusCode::NO_CONTENT)
}
