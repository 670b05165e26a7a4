//! The pages of charts and of the heat map. Their script fetches the figures from the API.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;

use super::form::{Choice, choices};
use super::viewer::Viewer;
use crate::model::metric::Metric;
use crate::service::charts::HeatMapFilter;
use crate::service::{Action, Error, Result};
use crate::web::Portal;
use crate::web::request::Query;

pub fn routes() -> Router<Portal> {
    Router::new().route("/charts", get(charts)).route("/nodes/heat-map", get(heat_map))
}

#[derive(Template, WebTemplate)]
#[template(path = "charts/charts.html")]
struct Charts {
    viewer: Viewer,
    groups: Vec<Choice>,
    /// Or why there is none.
    subject: Result<Subject, String>,
}

struct Subject {
    /// Only `clusters` have a queue.
    kind: &'static str,
    query: String,
}

#[derive(Template, WebTemplate)]
#[template(path = "charts/heat_map.html")]
struct HeatMap {
    viewer: Viewer,
    groups: Vec<Choice>,
    metrics: Vec<Choice>,
    orders: Vec<Choice>,
    query: String,
}

/// These of the page's parameters, for a request to the API.
pub(super) fn query_of(viewer: &Viewer, names: &[&str]) -> String {
    let stated = names.iter().filter(|name| viewer.has(name)).map(|name| (name, viewer.parameter(name)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(stated).finish()
}

async fn groups(portal: &Portal, viewer: &Viewer) -> Result<Vec<Choice>> {
    portal.service.cluster_name(viewer.chosen_cluster().as_deref())?;
    let groups = portal.service.node_groups(&viewer.caller, None).await?;
    Ok(choices(groups.iter().map(|group| (group, group)), viewer.parameter("group")))
}

async fn charts(State(portal): State<Portal>, viewer: Viewer) -> Result<Charts> {
    let groups = groups(&portal, &viewer).await?;
    let subject = if viewer.has("node") {
        let (cluster, name) = (viewer.chosen_cluster(), viewer.parameter("node"));
        match portal.service.node_in_any(&viewer.caller, cluster.as_deref(), &name).await {
            Ok(node) => {
                let pairs = [("cluster", node.cluster), ("node", node.name)];
                let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish();
                Ok(Subject { kind: "nodes", query })
            }
            Err(Error::NotFound(why)) => Err(why),
            Err(other) => return Err(other),
        }
    } else {
        let kind = if viewer.has("group") { "nodes" } else { "clusters" };
        Ok(Subject { kind, query: query_of(&viewer, &["cluster", "group"]) })
    };
    Ok(Charts { viewer, groups, subject })
}

async fn heat_map(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(filter): Query<HeatMapFilter>,
) -> Result<HeatMap> {
    Ok(HeatMap {
        groups: groups(&portal, &viewer).await?,
        metrics: choices(Metric::of_nodes().map(|it| (it, it.label())), filter.metric.unwrap_or(Metric::CoresInUse)),
        orders: choices([("", "By name"), ("value", "Highest first")], viewer.parameter("sort")),
        query: query_of(&viewer, &["metric", "cluster", "group", "q"]),
        viewer,
    })
}
