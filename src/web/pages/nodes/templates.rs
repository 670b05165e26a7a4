//! The list of node templates, and the form of one.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::workstation;
use crate::model::node::NodeRole;
use crate::model::node_template::NodeTemplate;
use crate::model::units;
use crate::service::nodes::NodeFilter;
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::Fields;
use crate::web::pages::show::{Figure, Word};
use crate::web::pages::viewer::Viewer;
use crate::web::request::Path;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/nodes/templates", get(list))
        .route("/nodes/templates/-/new", get(new).post(create))
        .route("/nodes/templates/{name}", get(edit).post(replace))
        .route("/nodes/templates/{name}/delete", post(delete))
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/templates.html")]
struct TemplateList {
    viewer: Viewer,
    /// Each with how many nodes have it.
    templates: Vec<(NodeTemplate, u32)>,
}

async fn list(State(portal): State<Portal>, viewer: Viewer) -> Result<TemplateList> {
    let mut templates = Vec::new();
    for template in portal.service.node_templates(&viewer.caller).await? {
        let filter = NodeFilter { template: Some(template.name.clone()), ..Default::default() };
        templates.push((template, portal.service.count_nodes(&viewer.caller, None, &filter).await?));
    }
    Ok(TemplateList { viewer, templates })
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/template.html")]
struct TemplateForm {
    viewer: Viewer,
    /// With no name if it is new.
    template: NodeTemplate,
}

async fn new(State(portal): State<Portal>, viewer: Viewer) -> Result<TemplateForm> {
    // Only for its refusal.
    portal.service.node_templates(&viewer.caller).await?;
    Ok(TemplateForm { viewer, template: NodeTemplate::default() })
}

async fn edit(State(portal): State<Portal>, viewer: Viewer, Path(name): Path<String>) -> Result<TemplateForm> {
    Ok(TemplateForm { template: portal.service.node_template(&viewer.caller, &name).await?, viewer })
}

async fn create(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    let template = read(&fields, fields.text("name"), NodeTemplate::default())?;
    portal.service.save_node_template(&caller, template, false).await.map(|_| Redirect::to("/nodes/templates"))
}

async fn replace(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<String> {
    let old = portal.service.node_template(&caller, &name).await?;
    portal.service.save_node_template(&caller, read(&fields, name, old)?, true).await?;
    Ok("Saved. Nodes get the new roles, groups and provisioning script when they are provisioned again.".into())
}

async fn delete(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<Redirect> {
    portal.service.remove_node_template(&caller, &name).await.map(|()| Redirect::to("/nodes/templates"))
}

fn read(fields: &Fields, name: String, old: NodeTemplate) -> Result<NodeTemplate> {
    let limit = |field, old| fields.optional(field, units::parse_duration).map(|seconds| seconds.unwrap_or(old));
    Ok(NodeTemplate {
        name,
        description: fields.text("description"),
        roles: fields.each("roles", str::parse)?,
        groups: fields.words("groups"),
        naming_series: fields.text("naming_series"),
        provisioning_script: fields.exact("provisioning_script").into(),
        provisioning_time_limit_seconds: limit("provisioning_time_limit_seconds", old.provisioning_time_limit_seconds)?,
        health_check: fields.exact("health_check").into(),
        health_check_time_limit_seconds: limit("health_check_time_limit_seconds", old.health_check_time_limit_seconds)?,
        account: fields.stated("account").unwrap_or(old.account),
        workstation: workstation::read(fields)?,
    })
}
