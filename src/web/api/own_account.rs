//! The caller's own sign-ins and SSH keys.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Reply, whole};
use crate::model::person::Token;
use crate::model::ssh_key::SshKey;
use crate::model::{Page, Paging};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_sign_ins))
        .routes(routes!(end_sign_in))
        .routes(routes!(list_ssh_keys, add_ssh_key))
        .routes(routes!(remove_ssh_key))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSshKey {
    /// What a `.pub` file holds.
    key: String,
}

/// List the caller's sign-ins, each named after the address that it began from
#[utoipa::path(get, path = "/sign-ins", tag = "tokens", params(Paging), responses((status = OK, body = Page<Token>)))]
async fn list_sign_ins(
    State(portal): State<Portal>,
    caller: Caller,
    Query(paging): Query<Paging>,
) -> Reply<Page<Token>> {
    portal.service.sign_ins(&caller, &paging).await.map(Json)
}

/// End one of the caller's sign-ins
#[utoipa::path(delete, path = "/sign-ins/{id}", tag = "tokens", params(("id" = i64, Path)),
    responses((status = NO_CONTENT)))]
async fn end_sign_in(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<StatusCode> {
    portal.service.end_sign_in(&caller, id).await.map(|()| StatusCode::NO_CONTENT)
}

/// List the keys in the caller's authorized_keys
#[utoipa::path(get, path = "/clusters/{cluster}/ssh-keys", tag = "users", params(("cluster" = String, Path)),
    responses((status = OK, body = Page<SshKey>)))]
async fn list_ssh_keys(
    State(portal): State<Portal>,
    caller: Caller,
    Path(cluster): Path<String>,
) -> Reply<Page<SshKey>> {
    portal.service.ssh_keys(&caller, &cluster).await.map(whole)
}

/// Add a key to the caller's authorized_keys
#[utoipa::path(post, path = "/clusters/{cluster}/ssh-keys", tag = "users", params(("cluster" = String, Path)),
    request_body = NewSshKey, responses((status = CREATED, body = SshKey)))]
async fn add_ssh_key(
    State(portal): State<Portal>,
    caller: Caller,
    Path(cluster): Path<String>,
    Json(new): Json<NewSshKey>,
) -> Result<(StatusCode, Json<SshKey>)> {
    Ok((StatusCode::CREATED, Json(portal.service.add_ssh_key(&caller, &cluster, &new.key).await?)))
}

/// Remove a key from the caller's authorized_keys
#[utoipa::path(delete, path = "/clusters/{cluster}/ssh-keys/{id}", tag = "users",
    params(("cluster" = String, Path), ("id" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_ssh_key(
    State(portal): State<Portal>,
    caller: Caller,
    Path((cluster, id)): Path<(String, String)>,
) -> Result<StatusCode> {
    portal.service.remove_ssh_key(&caller, &cluster, &id).await.map(|()| StatusCode::NO_CONTENT)
}
