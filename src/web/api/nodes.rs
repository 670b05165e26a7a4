//! Nodes, and how they join.

use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::site::ClusterPath;
use super::{Reply, whole};
use crate::model::node::{Node, NodeChange};
use crate::model::{Page, Paging};
use crate::service::nodes::{Invitation, NewInvitation, NodeFilter, OpenInvitation};
use crate::service::{Caller, JoinFailure, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_nodes))
        .routes(routes!(get_node, change_node, remove_node))
        .routes(routes!(approve_node))
        .routes(routes!(bring_node_online))
        .routes(routes!(take_node_offline))
        .routes(routes!(list_node_groups))
        .routes(routes!(list_join_tokens, create_join_token))
        .routes(routes!(revoke_join_token))
        .routes(routes!(list_join_failures))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct NodePath {
    cluster: String,
    name: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct JoinTokenPath {
    cluster: String,
    id: i64,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Offline {
    /// Shown with the node until it is online again.
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct NodeGroup {
    name: String,
}

/// List nodes
#[utoipa::path(get, path = "/clusters/{cluster}/nodes", tag = "nodes", params(ClusterPath, NodeFilter, Paging),
    responses((status = OK, body = Page<Node>)))]
async fn list_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Query(filter): Query<NodeFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<Node>> {
    portal.service.nodes(&caller, Some(&at.cluster), &filter, &paging).await.map(Json)
}

/// Get a node
#[utoipa::path(get, path = "/clusters/{cluster}/nodes/{name}", tag = "nodes", params(NodePath),
    responses((status = OK, body = Node)))]
async fn get_node(State(portal): State<Portal>, caller: Caller, Path(at): Path<NodePath>) -> Reply<Node> {
    portal.service.node(&caller, &at.cluster, &at.name).await.map(Json)
}

/// Change a node's roles or groups
#[utoipa::path(patch, path = "/clusters/{cluster}/nodes/{name}", tag = "nodes", params(NodePath),
    request_body = NodeChange, responses((status = OK, body = Node)))]
async fn change_node(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(change): Json<NodeChange>,
) -> Reply<Node> {
    portal.service.change_node(&caller, &at.cluster, &at.name, change).await.map(Json)
}

/// Remove a node, or reject one that asked to join
///
/// Its certificate stops working, and its work is given up.
#[utoipa::path(delete, path = "/clusters/{cluster}/nodes/{name}", tag = "nodes", params(NodePath),
    responses((status = NO_CONTENT)))]
async fn remove_node(State(portal): State<Portal>, caller: Caller, Path(at): Path<NodePath>) -> Result<StatusCode> {
    portal.service.remove_node(&caller, &at.cluster, &at.name).await.map(|()| StatusCode::NO_CONTENT)
}

/// Approve a node that has joined, leaving it offline
#[utoipa::path(post, path = "/clusters/{cluster}/nodes/{name}/approve", tag = "nodes", params(NodePath),
    responses((status = OK, body = Node)))]
async fn approve_node(State(portal): State<Portal>, caller: Caller, Path(at): Path<NodePath>) -> Reply<Node> {
    portal.service.approve_node(&caller, &at.cluster, &at.name).await.map(Json)
}

/// Let a node take work
#[utoipa::path(post, path = "/clusters/{cluster}/nodes/{name}/online", tag = "nodes", params(NodePath),
    responses((status = OK, body = Node)))]
async fn bring_node_online(State(portal): State<Portal>, caller: Caller, Path(at): Path<NodePath>) -> Reply<Node> {
    portal.service.bring_online(&caller, &at.cluster, &at.name).await.map(Json)
}

/// Give a node no more work
///
/// It is `draining` until what runs on it has ended.
#[utoipa::path(post, path = "/clusters/{cluster}/nodes/{name}/offline", tag = "nodes", params(NodePath),
    request_body = Option<Offline>, responses((status = OK, body = Node)))]
async fn take_node_offline(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(Offline { reason }): Json<Offline>,
) -> Reply<Node> {
    portal.service.take_offline(&caller, &at.cluster, &at.name, &reason).await.map(Json)
}

/// List the groups that nodes are in
#[utoipa::path(get, path = "/clusters/{cluster}/node-groups", tag = "nodes", params(ClusterPath),
    responses((status = OK, body = Page<NodeGroup>)))]
async fn list_node_groups(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
) -> Reply<Page<NodeGroup>> {
    let names = portal.service.node_groups(&caller, Some(&at.cluster)).await?;
    Ok(whole(names.into_iter().map(|name| NodeGroup { name }).collect()))
}

/// Make a token with which nodes can join
#[utoipa::path(post, path = "/clusters/{cluster}/join-tokens", tag = "nodes", params(ClusterPath),
    request_body = Option<NewInvitation>, responses((status = CREATED, body = Invitation)))]
async fn create_join_token(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Json(new): Json<NewInvitation>,
) -> Result<(StatusCode, Json<Invitation>)> {
    Ok((StatusCode::CREATED, Json(portal.service.invite_nodes(&caller, &at.cluster, new).await?)))
}

/// List the join tokens that still work, newest first
#[utoipa::path(get, path = "/clusters/{cluster}/join-tokens", tag = "nodes", params(ClusterPath, Paging),
    responses((status = OK, body = Page<OpenInvitation>)))]
async fn list_join_tokens(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Query(paging): Query<Paging>,
) -> Reply<Page<OpenInvitation>> {
    portal.service.invitations(&caller, Some(&at.cluster), &paging).await.map(Json)
}

/// Make a join token stop working
///
/// Nodes that have joined with it stay.
#[utoipa::path(delete, path = "/clusters/{cluster}/join-tokens/{id}", tag = "nodes", params(JoinTokenPath),
    responses((status = NO_CONTENT)))]
async fn revoke_join_token(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<JoinTokenPath>,
) -> Result<StatusCode> {
    portal.service.revoke_invitation(&caller, &at.cluster, at.id).await.map(|()| StatusCode::NO_CONTENT)
}

/// List agents that were turned away lately, newest first
#[utoipa::path(get, path = "/join-failures", tag = "nodes", responses((status = OK, body = Page<JoinFailure>)))]
async fn list_join_failures(State(portal): State<Portal>, caller: Caller) -> Reply<Page<JoinFailure>> {
    portal.service.join_failures(&caller).map(whole)
}
