//! Node templates and node groups.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::NodePath;
use crate::model::node_template::NodeTemplate;
use crate::model::{Invalid, Page};
use crate::service::nodes::{NodeGroup, NodeGroupSettings};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::api::site::ClusterPath;
use crate::web::api::{Reply, whole};
use crate::web::request::{Json, Path};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(list_node_templates))
        .routes(routes!(get_node_template, save_node_template, remove_node_template))
        .routes(routes!(list_node_groups))
        .routes(routes!(save_node_group, remove_node_group))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct TemplatePath {
    name: String,
}

/// List node templates
#[utoipa::path(get, path = "/node-templates", tag = "nodes", responses((status = OK, body = Page<NodeTemplate>)))]
async fn list_node_templates(State(portal): State<Portal>, caller: Caller) -> Reply<Page<NodeTemplate>> {
    portal.service.node_templates(&caller).await.map(whole)
}

/// Get a node template
#[utoipa::path(get, path = "/node-templates/{name}", tag = "nodes", params(TemplatePath),
    responses((status = OK, body = NodeTemplate)))]
async fn get_node_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TemplatePath>,
) -> Reply<NodeTemplate> {
    portal.service.node_template(&caller, &at.name).await.map(Json)
}

/// Make or replace a node template
///
/// Nodes that have it keep their roles and groups until they are provisioned again.
#[utoipa::path(put, path = "/node-templates/{name}", tag = "nodes", params(TemplatePath),
    request_body = NodeTemplate, responses((status = OK, body = NodeTemplate)))]
async fn save_node_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(TemplatePath { name }): Path<TemplatePath>,
    Json(template): Json<NodeTemplate>,
) -> Reply<NodeTemplate> {
    if !template.name.is_empty() && !template.name.eq_ignore_ascii_case(&name) {
        return Err(Invalid::new("name", "The name in the body is not the one in the path.").into());
    }
    portal.service.save_node_template(&caller, NodeTemplate { name, ..template }, true).await.map(Json)
}

/// Delete a node template that nothing uses
#[utoipa::path(delete, path = "/node-templates/{name}", tag = "nodes", params(TemplatePath),
    responses((status = NO_CONTENT)))]
async fn remove_node_template(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<TemplatePath>,
) -> Result<StatusCode> {
    portal.service.remove_node_template(&caller, &at.name).await.map(|()| StatusCode::NO_CONTENT)
}

/// List node groups, which on Slurm are its partitions
#[utoipa::path(get, path = "/clusters/{cluster}/node-groups", tag = "nodes", params(ClusterPath),
    responses((status = OK, body = Page<NodeGroup>)))]
async fn list_node_groups(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
) -> Reply<Page<NodeGroup>> {
    portal.service.node_group_details(&caller, Some(&at.cluster)).await.map(whole)
}

/// Make a node group, or set its description and hourly rate
#[utoipa::path(put, path = "/clusters/{cluster}/node-groups/{name}", tag = "nodes", params(NodePath),
    request_body = NodeGroupSettings, responses((status = OK, body = NodeGroup)))]
async fn save_node_group(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
    Json(settings): Json<NodeGroupSettings>,
) -> Reply<NodeGroup> {
    portal.service.save_node_group(&caller, &at.cluster, &at.name, settings).await.map(Json)
}

/// Delete a node group
///
/// Its nodes leave it. A partition of Slurm's only loses its description and its rate.
#[utoipa::path(delete, path = "/clusters/{cluster}/node-groups/{name}", tag = "nodes", params(NodePath),
    responses((status = NO_CONTENT)))]
async fn remove_node_group(
    State(portal): State<Portal>,
    caller: Caller,
    Path(at): Path<NodePath>,
) -> Result<StatusCode> {
    portal.service.remove_node_group(&caller, &at.cluster, &at.name).await.map(|()| StatusCode::NO_CONTENT)
}
