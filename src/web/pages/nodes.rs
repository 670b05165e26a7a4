//! The list of nodes, a node, and how a new one joins.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::{Choice, Fields, choices, filled, number, word_choices};
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word};
use super::viewer::Viewer;
use crate::model::cluster::{Cluster, Feature};
use crate::model::job::{Job, JobState};
use crate::model::node::{Health, Node, NodeChange, NodeRole, NodeState};
use crate::model::{Page, Paging};
use crate::service::jobs::JobFilter;
use crate::service::nodes::{Invitation, NewInvitation, NodeAction, NodeFilter, NodeOrder, OpenInvitation};
use crate::service::{Action, Caller, JoinFailure, Result};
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
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/list.html")]
struct NodeList {
    viewer: Viewer,
    nodes: Page<Node>,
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
    Ok(NodeList {
        nodes: service.nodes(caller, cluster.as_deref(), &filter, &paging).await?,
        failures,
        invitations: invitations.filter(|open| !open.items.is_empty()),
        states: word_choices(NodeState::ALL, filled(filter.state, NodeState::as_str)),
        healths: word_choices(Health::ALL, filled(filter.health, Health::as_str)),
        groups: choices(groups.iter().map(|group| (group, group)), filter.group.unwrap_or_default()),
        lifetimes: choices([(1, "An hour"), (24, "A day"), (24 * 30, "30 days")], 24),
        viewer,
    })
}

impl NodeList {
    /// The one that new nodes join: that of the filter, or else the default.
    fn joined(&self) -> &Cluster {
        let (all, chosen) = (&self.viewer.clusters, self.viewer.parameter("cluster"));
        all.iter().find(|cluster| cluster.name == chosen).unwrap_or(&all[0])
    }

    fn is_filtered(&self) -> bool {
        ["q", "cluster", "state", "health", "group", "cursor"].iter().any(|name| self.viewer.has(name))
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/node.html")]
struct NodePage {
    viewer: Viewer,
    node: Node,
    hourly_rate: Option<f64>,
    jobs: Page<Job>,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path((cluster, name)): NodePath,
    Query(paging): Query<Paging>,
) -> Result<NodePage> {
    let node = portal.service.node(&viewer.caller, &cluster, &name).await?;
    let here = JobFilter { node: Some(name), ..Default::default() };
    let jobs = portal.service.jobs(&viewer.caller, Some(&cluster), &here, &paging).await?;
    Ok(NodePage { viewer, hourly_rate: portal.service.hourly_rate(&node).await?, node, jobs })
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
    portal.service.command_node(&caller, &cluster, &name, NodeOrder::new(NodeAction::Approve)).await?;
    Ok(format!("{name} is approved. Bring it online to give it work."))
}

async fn online(State(portal): State<Portal>, caller: Caller, Path((cluster, name)): NodePath) -> Result<String> {
    portal.service.bring_online(&caller, &cluster, &name).await.map(|node| format!("{name} is {}.", node.state))
}

async fn offline(
    State(portal): State<Portal>,
    caller: Caller,
    Path((cluster, name)): NodePath,
    fields: Fields,
) -> Result<String> {
    let order = NodeOrder { reason: fields.text("reason"), ..NodeOrder::new(NodeAction::Offline) };
    let node = portal.service.command_node(&caller, &cluster, &name, order).await?;
    Ok(format!("{name} is {}.", node.state))
}

async fn change(
    State(portal): State<Portal>,
    caller: Caller,
    Path((cluster, name)): NodePath,
    fields: Fields,
) -> Result<String> {
    let change = NodeChange {
        roles: Some(fields.each("roles", str::parse)?),
        groups: Some(fields.words("groups")),
        ..Default::default()
    };
    let order = NodeOrder { change, ..NodeOrder::new(NodeAction::Change) };
    portal.service.command_node(&caller, &cluster, &name, order).await.map(|_| format!("Saved {name}."))
}

async fn remove(State(portal): State<Portal>, caller: Caller, Path((cluster, name)): NodePath) -> Result<Redirect> {
    portal
        .service
        .command_node(&caller, &cluster, &name, NodeOrder::new(NodeAction::Remove))
        .await
        .map(|_| Redirect::to("/nodes"))
}
