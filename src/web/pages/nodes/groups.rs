//! Node groups and their rates.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};

use crate::model::cluster::Feature;
use crate::model::units;
use crate::service::nodes::{NodeGroup, NodeGroupSettings};
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::{Fields, filled};
use crate::web::pages::show::Figure;
use crate::web::pages::viewer::Viewer;
use crate::web::request::Path;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/nodes/groups", get(list).post(save))
        .route("/clusters/{cluster}/node-groups/{name}/delete", post(delete))
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/groups.html")]
struct GroupList {
    viewer: Viewer,
    groups: Vec<NodeGroup>,
}

async fn list(State(portal): State<Portal>, viewer: Viewer) -> Result<GroupList> {
    Ok(GroupList { groups: portal.service.node_group_details(&viewer.caller, None).await?, viewer })
}

async fn save(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let settings = NodeGroupSettings {
        description: fields.text("description"),
        hourly_rate: fields.optional("hourly_rate", units::parse_rate)?,
    };
    let group =
        portal.service.save_node_group(&caller, &super::cluster_in(&fields), &fields.text("name"), settings).await?;
    Ok(format!("Saved {}.", group.name))
}

async fn delete(
    State(portal): State<Portal>,
    caller: Caller,
    Path((cluster, name)): Path<(String, String)>,
) -> Result<String> {
    portal.service.remove_node_group(&caller, &cluster, &name).await.map(|()| format!("Deleted {name}."))
}

fn rate(group: &NodeGroup) -> String {
    filled(group.hourly_rate, units::rate)
}
