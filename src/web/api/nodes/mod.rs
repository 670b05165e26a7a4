//! Nodes, and how they join.

mod clusrun;
mod import;
mod templates;

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::site::ClusterPath;
use super::{Reply, whole};
use crate::model::node::{Node, NodeChange};
use crate::model::{Invalid, Page, Paging};
use crate::service::nodes::{
    Invitation, NewInvitation, NodeAction, NodeFilter, NodeOrder, NodeOutcome, NodeSelection, OpenInvitation,
};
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
        .routes(routes!(reboot_node))
        .routes(routes!(provision_node))
        .routes(routes!(read_provisioning_log))
        .routes(routes!(act_on_nodes))
        .merge(templates::routes())
        .merge(import::routes())
        .merge(clusrun::routes())
        .routes(routes!(list_join_tokens, create_join_token))
        .routes(routes!(revoke_join_token))
        .routes(routes!(list_join_failures))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct NodePath {
    pub cluster: String,
    pub name: String,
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
    /// Kill what runs on it. What is rerunnable is queued again.
    force: bool,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Reboot {
    reason: String,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Provisioning {
    #[schema(required)]
    template: String,
    /// Whether it comes online afterwards. By default, if it is online now.
    online: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct BulkAction {
    #[schema(required)]
    select: NodeSelection,
    #[schema(required, nullable = false)]
    action: Option<NodeAction>,
    /// For `offline`, `force_offline` and `reboot`.
    reason: String,
    /// For `provision`.
    template: String,
    /// For `provision`: whether they come online afterwards. By default, those that are online now.
    online: Option<bool>,
    /// For `change`.
    change: NodeChange,
}

async fn obey(portal: State<Portal>, caller: Caller, at: NodePath, order: NodeOrder) -> Reply<Node> {
    portal.service.command_node(&caller, &at.cluster, &at.name, order).await.map(Json)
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

/// Change a node's roles, groups or location
#[utoipa::path(patch, path = "/clusters/{cluster}/nodes/{name}", tag = "nodes", params(NodePath),
    request_body = NodeChange, responses((status = OK, body = Node)))]
async fn change_node(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(change): Json<NodeChange>,
) -> Reply<Node> {
    obey(portal, caller, at, NodeOrder { change, ..NodeOrder::new(NodeAction::Change) }).await
}

/// Remove a node, or reject one that asked to join
///
/// Its certificate stops working, and its work is given up.
#[utoipa::path(delete, path = "/clusters/{cluster}/nodes/{name}", tag = "nodes", params(NodePath),
    responses((status = NO_CONTENT)))]
async fn remove_node(portal: State<Portal>, caller: Caller, Path(at): Path<NodePath>) -> Result<StatusCode> {
    obey(portal, caller, at, NodeOrder::new(NodeAction::Remove)).await.map(|_| StatusCode::NO_CONTENT)
}

/// Approve a node that has joined, leaving it offline
#[utoipa::path(post, path = "/clusters/{cluster}/nodes/{name}/approve", tag = "nodes", params(NodePath),
    responses((status = OK, body = Node)))]
async fn approve_node(portal: State<Portal>, caller: Caller, Path(at): Path<NodePath>) -> Reply<Node> {
    obey(portal, caller, at, NodeOrder::new(NodeAction::Approve)).await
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
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(Offline { reason, force }): Json<Offline>,
) -> Reply<Node> {
    let action = if force { NodeAction::ForceOffline } else { NodeAction::Offline };
    obey(portal, caller, at, NodeOrder { reason, ..NodeOrder::new(action) }).await
}

/// Drain a node, and then reboot it
///
/// If it was online, it is again once it is back and has passed its health check.
#[utoipa::path(post, path = "/clusters/{cluster}/nodes/{name}/reboot", tag = "nodes", params(NodePath),
    request_body = Option<Reboot>, responses((status = OK, body = Node)))]
async fn reboot_node(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(Reboot { reason }): Json<Reboot>,
) -> Reply<Node> {
    obey(portal, caller, at, NodeOrder { reason, ..NodeOrder::new(NodeAction::Reboot) }).await
}

/// Drain a node, and then apply a template to it
#[utoipa::path(post, path = "/clusters/{cluster}/nodes/{name}/provision", tag = "nodes", params(NodePath),
    request_body = Provisioning, responses((status = OK, body = Node)))]
async fn provision_node(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(Provisioning { template, online }): Json<Provisioning>,
) -> Reply<Node> {
    obey(portal, caller, at, NodeOrder { template, online, ..NodeOrder::new(NodeAction::Provision) }).await
}

/// Read what a node's latest provisioning has printed
#[utoipa::path(get, path = "/clusters/{cluster}/nodes/{name}/provisioning-log", tag = "nodes", params(NodePath),
    responses((status = OK, content_type = "text/plain", body = String)))]
async fn read_provisioning_log(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
) -> Result<String> {
    portal.service.provisioning_log(&caller, &at.cluster, &at.name).await
}

/// Do one thing to many nodes
///
/// Each has its own outcome, and a refusal of one does not spare the others.
#[utoipa::path(post, path = "/clusters/{cluster}/node-actions", tag = "nodes", params(ClusterPath),
    request_body = BulkAction, responses((status = OK, body = Page<NodeOutcome>)))]
async fn act_on_nodes(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Json(BulkAction { select, action, reason, template, online, change }): Json<BulkAction>,
) -> Reply<Page<NodeOutcome>> {
    let action = action.ok_or_else(|| Invalid::new("action", "Name an action, such as offline."))?;
    let order = NodeOrder { action, reason, template, online, change };
    portal.service.command_nodes(&caller, &at.cluster, &select, order).await.map(whole)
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
