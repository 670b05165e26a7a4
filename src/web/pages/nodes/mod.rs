//! The list of nodes, a node, and how a new one joins.

mod actions;
mod clusrun;
mod groups;
mod import;
mod templates;
mod workstation;

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::{Choice, Fields, choices, filled, number, word_choices};
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word};
use super::viewer::Viewer;
use crate::model::check::{Finding, FindingFilter, Verdict};
use crate::model::cluster::{Cluster, Feature};
use crate::model::job::{Job, JobState};
use crate::model::node::{Health, Node, NodeChange, NodeRole, NodeState, OperationKind};
use crate::model::{Page, Paging, units};
use crate::service::jobs::{Direction, JobFilter};
use crate::service::nodes::{Invitation, NewInvitation, NodeAction, NodeFilter, NodeOrder, NodeSort, OpenInvitation};
use crate::service::{Action, Caller, Error, JoinFailure, Result};
use crate::web::Portal;
use crate::web::request::{Path, Query};

const FAILURES_SHOWN: usize = 5;
const INVITATIONS_SHOWN: u32 = 20;

type NodePath = Path<(String, String)>;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/nodes", get(list))
        .route("/clusters/{cluster}/join-tokens", post(invite))
        .route("/clusters/{cluster}/join-tokens/{id}/revoke", post(revoke))
        .route("/clusters/{cluster}/nodes/{name}", get(show).post(change))
        .route("/clusters/{cluster}/nodes/{name}/approve", post(approve))
        .route("/clusters/{cluster}/nodes/{name}/online", post(online))
        .route("/clusters/{cluster}/nodes/{name}/offline", post(offline))
        .route("/clusters/{cluster}/nodes/{name}/remove", post(remove))
        .route("/clusters/{cluster}/nodes/{name}/reboot", post(reboot))
        .route("/clusters/{cluster}/nodes/{name}/provision", post(provision))
        .merge(actions::routes())
        .merge(clusrun::routes())
        .merge(groups::routes())
        .merge(import::routes())
        .merge(templates::routes())
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/list.html")]
struct NodeList {
    viewer: Viewer,
    nodes: Page<Node>,
    matching: u32,
    /// What is wrong with the host list in the search field, as while it is being typed.
    unclear: String,
    sort: NodeSort,
    direction: Direction,
    actions: Vec<Choice>,
    templates: Vec<Choice>,
    failures: Vec<JoinFailure>,
    invitations: Option<Page<OpenInvitation>>,
    states: Vec<Choice>,
    healths: Vec<Choice>,
    groups: Vec<Choice>,
    lifetimes: Vec<Choice>,
}

async fn list(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(filter): Query<NodeFilter>,
    Query(paging): Query<Paging>,
) -> Result<NodeList> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let mut failures = if caller.may(Action::InviteNode) { service.join_failures(caller)? } else { Vec::new() };
    failures.truncate(FAILURES_SHOWN);
    let cluster = viewer.chosen_cluster();
    let invitations = match caller.may(Action::InviteNode) {
        true => Some(service.invitations(caller, cluster.as_deref(), &Paging::first(INVITATIONS_SHOWN)).await?),
        false => None,
    };
    let groups = service.node_groups(caller, cluster.as_deref()).await?;
    let (nodes, matching, unclear) = match service.nodes(caller, cluster.as_deref(), &filter, &paging).await {
        Err(Error::Invalid(invalid)) if invalid.field == "q" => {
            (Page { items: Vec::new(), next: None }, 0, invalid.message)
        }
        nodes => (nodes?, service.count_nodes(caller, cluster.as_deref(), &filter).await?, String::new()),
    };
    Ok(NodeList {
        nodes,
        matching,
        unclear,
        sort: filter.sort.unwrap_or(NodeSort::Name),
        direction: filter.order.unwrap_or(Direction::Ascending),
        actions: actions::offered(&viewer),
        templates: template_choices(&portal, &viewer, None, "").await?,
        failures,
        invitations: invitations.filter(|open| !open.items.is_empty()),
        states: word_choices(NodeState::ALL, filled(filter.state, NodeState::as_str)),
        healths: word_choices(Health::ALL, filled(filter.health, Health::as_str)),
        groups: choices(groups.iter().map(|group| (group, group)), filter.group.unwrap_or_default()),
        lifetimes: choices([(1, "An hour"), (24, "A day"), (24 * 30, "30 days")], 24),
        viewer,
    })
}

/// None for those who may not see templates. `nothing` is the label of a first choice with no value.
async fn template_choices(
    portal: &Portal,
    viewer: &Viewer,
    nothing: Option<&str>,
    chosen: &str,
) -> Result<Vec<Choice>> {
    if !viewer.caller.may(Action::ManageNodeTemplates) {
        return Ok(Vec::new());
    }
    let templates = portal.service.node_templates(&viewer.caller).await?;
    let names = templates.iter().map(|it| (it.name.as_str(), it.name.as_str()));
    Ok(choices(nothing.map(|label| ("", label)).into_iter().chain(names), chosen))
}

/// A form offers the choice only where there are several.
fn cluster_in(fields: &Fields) -> String {
    fields.all("cluster").first().map_or("default", String::as_str).into()
}

impl NodeList {
    /// The one that new nodes join: that of the filter, or else the default.
    fn joined(&self) -> &Cluster {
        let (all, chosen) = (&self.viewer.clusters, self.viewer.parameter("cluster"));
        all.iter().find(|cluster| cluster.name == chosen).unwrap_or(&all[0])
    }

    fn is_filtered(&self) -> bool {
        self.viewer.has_any(&["q", "cluster", "state", "health", "group", "template", "nodes", "exclude", "cursor"])
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/node.html")]
struct NodePage {
    viewer: Viewer,
    node: Node,
    hourly_rate: String,
    provisioning_log: String,
    /// Those that failed or warn.
    findings: Vec<Finding>,
    templates: Vec<Choice>,
    jobs: Page<Job>,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path((cluster, name)): NodePath,
    Query(paging): Query<Paging>,
) -> Result<NodePage> {
    let node = portal.service.node(&viewer.caller, &cluster, &name).await?;
    let here = JobFilter { node: Some(name.clone()), ..Default::default() };
    let jobs = portal.service.jobs(&viewer.caller, Some(&cluster), &here, &paging).await?;
    let hourly_rate = filled(portal.service.hourly_rate(&node).await?, units::rate);
    let provisioning_log = match viewer.caller.may(Action::ReadProvisioningLog) {
        true => portal.service.provisioning_log(&viewer.caller, &cluster, &name).await?,
        false => String::new(),
    };
    let templates = template_choices(&portal, &viewer, None, &node.template).await?;
    let amiss =
        FindingFilter { check: None, cluster: Some(cluster), node: Some(name), verdict: Some(Verdict::Warning) };
    let findings = match viewer.caller.may(Action::ViewAlerts) {
        true => portal.service.findings(&viewer.caller, &amiss, &Paging::default()).await?.items,
        false => Vec::new(),
    };
    Ok(NodePage { viewer, node, hourly_rate, provisioning_log, findings, templates, jobs })
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/invitation.html")]
struct Invited {
    invitation: Invitation,
}

async fn invite(
    State(portal): State<Portal>,
    caller: Caller,
    Path(cluster): Path<String>,
    fields: Fields,
) -> Result<Invited> {
    let new = NewInvitation {
        expires_in_hours: fields.required("expires_in_hours", number)?,
        roles: fields.each("roles", str::parse)?,
        approved: fields.has("approved"),
        template: fields.text("template"),
    };
    Ok(Invited { invitation: portal.service.invite_nodes(&caller, &cluster, new).await? })
}

async fn revoke(
    State(portal): State<Portal>,
    caller: Caller,
    Path((cluster, id)): Path<(String, i64)>,
) -> Result<String> {
    portal
        .service
        .revoke_invitation(&caller, &cluster, id)
        .await
        .map(|()| format!("Join command {id} no longer works."))
}

async fn approve(State(portal): State<Portal>, caller: Caller, Path((cluster, name)): NodePath) -> Result<String> {
    let node = portal.service.command_node(&caller, &cluster, &name, NodeOrder::new(NodeAction::Approve)).await?;
    Ok(match node.state {
        NodeState::Offline => format!("{name} is approved. Bring it online to give it work."),
        state => format!("{name} is approved, and {state}."),
    })
}

async fn online(State(portal): State<Portal>, caller: Caller, Path((cluster, name)): NodePath) -> Result<String> {
    let node = portal.service.bring_online(&caller, &cluster, &name).await?;
    Ok(if node.operation.is_some() {
        format!("{name} comes online once it is provisioned.")
    } else {
        format!("{name} is {}.", node.state)
    })
}

async fn obey(
    portal: State<Portal>,
    caller: Caller,
    Path((cluster, name)): NodePath,
    order: NodeOrder,
) -> Result<String> {
    let is_reboot = matches!(order.action, NodeAction::Reboot);
    let node = portal.service.command_node(&caller, &cluster, &name, order).await?;
    Ok(match is_reboot {
        true => format!("{name} will reboot once no job is left."),
        false => format!("{name} is {}.", node.state),
    })
}

async fn offline(portal: State<Portal>, caller: Caller, at: NodePath, fields: Fields) -> Result<String> {
    let action = if fields.has("force") { NodeAction::ForceOffline } else { NodeAction::Offline };
    obey(portal, caller, at, NodeOrder { reason: fields.text("reason"), ..NodeOrder::new(action) }).await
}

async fn reboot(portal: State<Portal>, caller: Caller, at: NodePath, fields: Fields) -> Result<String> {
    obey(portal, caller, at, NodeOrder { reason: fields.text("reason"), ..NodeOrder::new(NodeAction::Reboot) }).await
}

async fn provision(portal: State<Portal>, caller: Caller, at: NodePath, fields: Fields) -> Result<String> {
    let (template, online) = (fields.text("template"), Some(fields.has("online")));
    obey(portal, caller, at, NodeOrder { template, online, ..NodeOrder::new(NodeAction::Provision) }).await
}

async fn change(portal: State<Portal>, caller: Caller, at: NodePath, fields: Fields) -> Result<String> {
    let (location, clear_template) = (Some(fields.text("location")), fields.has("clear_template"));
    let mut change = NodeChange { location, clear_template, ..NodeChange::default() };
    // The form of a Slurm node has neither.
    if fields.has("groups") || fields.has("roles") {
        (change.roles, change.groups) = (Some(fields.each("roles", str::parse)?), Some(fields.words("groups")));
    }
    let saved = format!("Saved {}.", at.0.1);
    obey(portal, caller, at, NodeOrder { change, ..NodeOrder::new(NodeAction::Change) }).await.map(|_| saved)
}

async fn remove(State(portal): State<Portal>, caller: Caller, Path((cluster, name)): NodePath) -> Result<Redirect> {
    portal
        .service
        .command_node(&caller, &cluster, &name, NodeOrder::new(NodeAction::Remove))
        .await
        .map(|_| Redirect::to("/nodes"))
}
