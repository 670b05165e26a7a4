//! The list of pools, one pool, and its settings.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::{Choice, Fields, choices, filled, number};
use super::show::{Amount, BAD, Figure, GOOD, Link, Moment, OFF, RUNNING, Tag, WAITING, WARNING, Word};
use super::viewer::Viewer;
use crate::model::log::Severity;
use crate::model::node::{Health, Node, NodeState};
use crate::model::pool::{
    MAX_POOL_SIZE, Pool, PoolLogLine, PoolNode, PoolNodeState, PoolOperation, PoolOutcome, PoolSettings, ProviderKind,
};
use crate::model::{Invalid, Page, Paging, hostlist, units};
use crate::service::nodes::{NodeFilter, NodeGroupSettings};
use crate::service::{Action, Caller, PoolWish, Result};
use crate::web::Portal;
use crate::web::request::Path;

const OPERATIONS: u32 = 8;
const LINES: u32 = 30;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/pools", get(list))
        .route("/pools/{name}", get(show).post(change))
        .route("/pools/{name}/settings", get(settings).post(save))
        .route("/pools/{name}/cloud-init", post(cloud_init))
}

#[derive(Template, WebTemplate)]
#[template(path = "pools/list.html")]
struct PoolList {
    viewer: Viewer,
    pools: Vec<Pool>,
}

async fn list(State(portal): State<Portal>, viewer: Viewer) -> Result<PoolList> {
    Ok(PoolList { pools: portal.service.pools(&viewer.caller).await?, viewer })
}

#[derive(Template, WebTemplate)]
#[template(path = "pools/pool.html")]
struct PoolPage {
    viewer: Viewer,
    pool: Pool,
    nodes: Vec<Node>,
    operations: Page<PoolOperation>,
    log: Page<PoolLogLine>,
}

impl PoolPage {
    fn node_of(&self, member: &PoolNode) -> Option<&Node> {
        self.nodes.iter().find(|it| it.name.eq_ignore_ascii_case(&member.name))
    }
}

async fn show(State(portal): State<Portal>, viewer: Viewer, Path(name): Path<String>) -> Result<PoolPage> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let pool = service.pool(caller, &name).await?;
    let page = |limit, parameter| Paging { limit: Some(limit), cursor: Some(viewer.parameter(parameter)) };
    let operations = service.pool_operations(caller, &name, &page(OPERATIONS, "older")).await?;
    let log =
        service.pool_log(caller, &name, viewer.parameter("operation").parse().ok(), &page(LINES, "cursor")).await?;
    let filter =
        NodeFilter { nodes: Some(hostlist::fold(pool.nodes.iter().map(|it| &*it.name))), ..Default::default() };
    let nodes = service.nodes(caller, Some(&pool.cluster), &filter, &Paging::first(MAX_POOL_SIZE)).await?.items;
    Ok(PoolPage { viewer, pool, nodes, operations, log })
}

async fn change(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<String> {
    if let Some(id) = fields.optional("cancel", number)? {
        portal.service.cancel_pool_operation(&caller, &name, id).await?;
        return Ok(format!("Called off operation {id}."));
    }
    let (action, nodes) = (fields.text("action"), fields.all("node").join(","));
    let wish = match action.trim_start_matches("force_") {
        "replace" => PoolWish::Replace(nodes),
        "remove" => PoolWish::Remove(nodes),
        _ => PoolWish::Resize(fields.required("size", number)?),
    };
    let change = portal.service.change_pool(&caller, &name, wish, action.starts_with("force_")).await?;
    Ok(change.operation.map_or("It has that size already.".into(), |it| format!("Began: {}.", it.title())))
}

#[derive(Template, WebTemplate)]
#[template(path = "pools/settings.html")]
struct SettingsForm {
    viewer: Viewer,
    pool: Pool,
    templates: Vec<Choice>,
    /// Of the group that has the pool's name.
    rate: String,
}

async fn settings(State(portal): State<Portal>, viewer: Viewer, Path(name): Path<String>) -> Result<SettingsForm> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let (templates, pool) = (service.node_templates(caller).await?, service.pool(caller, &name).await?);
    let templates = [("", "None")].into_iter().chain(templates.iter().map(|it| (&*it.name, &*it.name)));
    let templates = choices(templates, &pool.settings.template);
    let rate = filled(own_group(&portal, caller, &pool).await?.hourly_rate, units::rate);
    Ok(SettingsForm { viewer, pool, templates, rate })
}

async fn own_group(portal: &Portal, caller: &Caller, pool: &Pool) -> Result<NodeGroupSettings> {
    let group = portal
        .service
        .node_group_details(caller, Some(&pool.cluster))
        .await?
        .into_iter()
        .find(|it| it.name == pool.name);
    Ok(group
        .map(|it| NodeGroupSettings { description: it.description, hourly_rate: it.hourly_rate })
        .unwrap_or_default())
}

async fn save(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<Redirect> {
    let (pool, usual) = (portal.service.pool(&caller, &name).await?, PoolSettings::default());
    // The command line would take a bare number for seconds, and other forms for minutes.
    let duration = |text: &str| match text.trim().parse::<f64>() {
        Ok(bare) if bare != 0.0 => Err(format!("write it as {bare}s or {bare}m")),
        _ => units::parse_duration(text),
    };
    let seconds = |name, usual| Ok::<_, Invalid>(fields.optional(name, duration)?.unwrap_or(usual));
    let settings = PoolSettings {
        autoscale: fields.has("autoscale"),
        min: fields.optional("min", number)?.unwrap_or(usual.min),
        schedule: fields.text("schedule").replace("\r\n", "\n"),
        time_zone: fields.text("time_zone"),
        delay_seconds: seconds("delay_seconds", usual.delay_seconds)?,
        idle_seconds: seconds("idle_seconds", usual.idle_seconds)?,
        monthly_cap: fields
            .optional("monthly_cap", |text| number(text).map(|it: u32| it.into()).or(units::parse_rate(text)))?,
        backoff_seconds: seconds("backoff_seconds", usual.backoff_seconds)?,
        replace_unhealthy: fields.has("replace_unhealthy"),
        template: fields.text("template"),
        join_seconds: seconds("join_seconds", usual.join_seconds)?,
    };
    settings.check(pool.max)?;
    let (group, hourly_rate) =
        (own_group(&portal, &caller, &pool).await?, fields.optional("hourly_rate", units::parse_rate)?);
    if fields.has("hourly_rate") && hourly_rate != group.hourly_rate {
        let group = NodeGroupSettings { hourly_rate, ..group };
        portal.service.save_node_group(&caller, &pool.cluster, &pool.name, group).await?;
    }
    portal.service.set_pool(&caller, &name, settings).await.map(|it| Redirect::to(&format!("/pools/{}", it.name)))
}

#[derive(Template, WebTemplate)]
#[template(path = "pools/cloud_init.html")]
struct CloudInit {
    text: String,
}

async fn cloud_init(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<CloudInit> {
    Ok(CloudInit { text: portal.service.pool_cloud_init(&caller, &name, fields.has("renew")).await? })
}

impl Word for PoolNodeState {}
impl Word for PoolOutcome {}

impl Tag for PoolNodeState {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Ordered | Self::Booting | Self::Provisioning => RUNNING,
            Self::Ready => GOOD,
            Self::Planned | Self::Draining => WAITING,
            Self::Deleting | Self::GivenUp => OFF,
        }
    }
}

impl Tag for PoolOutcome {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Running => RUNNING,
            Self::Succeeded => GOOD,
            Self::Partial => WARNING,
            Self::Failed => BAD,
            Self::Canceled => OFF,
        }
    }
}
