//! One action for the ticked nodes, for all that match the list's filter, or for a host list.

use std::collections::BTreeMap;

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::post;

use crate::model::node::NodeChange;
use crate::model::{Invalid, hostlist, shorten, units};
use crate::service::nodes::{NodeAction, NodeFilter, NodeOrder, NodeOutcome, NodeSelection, anonymous};
use crate::service::{Action, Error, Result};
use crate::web::Portal;
use crate::web::pages::form::{Choice, Fields, choices};
use crate::web::pages::viewer::Viewer;
use crate::web::request::Query;

const REFUSALS_SHOWN: usize = 10;

/// What the form offers. All but the last two and `run` are spelled as in the API.
const OFFERED: [(&str, &str, Action); 11] = [
    ("online", "Bring online", Action::BringOnline),
    ("offline", "Take offline", Action::TakeOffline),
    ("force_offline", "Force offline", Action::TakeOffline),
    ("reboot", "Reboot", Action::RebootNode),
    ("approve", "Approve", Action::ApproveNode),
    ("provision", "Provision", Action::ProvisionNode),
    ("run", "Run a command on", Action::RunOnNodes),
    ("reject", "Reject", Action::RemoveNode),
    ("remove", "Remove", Action::RemoveNode),
    ("add_groups", "Add to groups", Action::ChangeNode),
    ("remove_groups", "Take out of groups", Action::ChangeNode),
];

pub fn routes() -> Router<Portal> {
    Router::new().route("/nodes/actions", post(act))
}

pub fn offered(viewer: &Viewer) -> Vec<Choice> {
    choices(OFFERED.iter().filter(|(.., needs)| viewer.caller.may(*needs)).map(|(value, label, _)| (value, label)), "")
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/outcomes.html")]
struct Outcomes {
    summary: String,
    /// A host list, and why.
    refusals: Vec<(String, String)>,
    more: usize,
}

async fn act(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(filter): Query<NodeFilter>,
    fields: Fields,
) -> Result<Response> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let selections = selections(&viewer, filter, &fields)?;
    if fields.exact("action") == "run" {
        let [(cluster, select)] = &selections[..] else {
            return Err(Error::Conflict("A command runs on the nodes of one cluster. Filter the list by one.".into()));
        };
        let nodes = service.host_list(caller, cluster, select).await?;
        let query = serde_urlencoded::to_string([("cluster", cluster), ("nodes", &nodes)]).unwrap_or_default();
        return Ok(Redirect::to(&format!("/clusrun?{query}")).into_response());
    }
    let (order, mut outcomes) = (order(&fields)?, Vec::new());
    for (cluster, select) in &selections {
        match service.command_nodes(caller, cluster, select, order.clone()).await {
            Err(Error::NotFound(_)) if selections.len() > 1 && select.all => {}
            some => outcomes.extend(some?),
        }
    }
    let (mut refused, mut states) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, u32>::new());
    for NodeOutcome { name, state, refusal } in &outcomes {
        match refusal {
            Some(why) => refused.entry(anonymous(why, name)).or_default().push(name.as_str()),
            None => *states.entry(state.map_or("removed", |state| state.as_str())).or_default() += 1,
        }
    }
    let done = states.iter().map(|(state, count)| format!("{} {state}", units::count(*count, "node")));
    let summary = if states.is_empty() {
        "Nothing was done.".into()
    } else if fields.exact("action") == "reboot" {
        format!("{} will reboot once no job is left.", units::count(states.values().sum::<u32>(), "node"))
    } else {
        format!("Done: {}.", Vec::from_iter(done).join(", "))
    };
    if refused.is_empty() {
        return Ok(summary.into_response());
    }
    let more = refused.len().saturating_sub(REFUSALS_SHOWN);
    let refusals =
        refused.into_iter().take(REFUSALS_SHOWN).map(|(why, names)| (shorten(&hostlist::fold(names), 300), why));
    Ok(Outcomes { summary, refusals: refusals.collect(), more }.into_response())
}

fn selections(viewer: &Viewer, filter: NodeFilter, fields: &Fields) -> Result<Vec<(String, NodeSelection)>, Invalid> {
    let listed = |nodes| NodeSelection { nodes: Some(nodes), ..Default::default() };
    match fields.exact("which") {
        "matching" => {
            let NodeFilter { q, nodes, exclude, template, state, health, group, .. } = filter;
            let select = NodeSelection { all: true, q, nodes, exclude, template, state, health, group };
            let clusters =
                viewer.clusters.iter().filter(|it| viewer.chosen_cluster().is_none_or(|chosen| chosen == it.name));
            Ok(clusters.map(|cluster| (cluster.name.clone(), select.clone())).collect())
        }
        "ticked" => {
            let mut ticked = BTreeMap::<_, Vec<_>>::new();
            for (cluster, name) in fields.all("node").iter().filter_map(|it| it.split_once('/')) {
                ticked.entry(cluster).or_default().push(name);
            }
            if ticked.is_empty() {
                return Err(Invalid::new("which", "No node is ticked."));
            }
            Ok(ticked.into_iter().map(|(cluster, names)| (cluster.into(), listed(names.join(",")))).collect())
        }
        _ => Ok(vec![(super::cluster_in(fields), listed(fields.text("nodes")))]),
    }
}

fn order(fields: &Fields) -> Result<NodeOrder, Invalid> {
    let groups = || fields.required("groups", |_| Ok(fields.words("groups")));
    let (action, change) = match fields.exact("action") {
        "add_groups" => (NodeAction::Change, NodeChange { add_groups: groups()?, ..Default::default() }),
        "remove_groups" => (NodeAction::Change, NodeChange { remove_groups: groups()?, ..Default::default() }),
        _ => (fields.required("action", str::parse)?, NodeChange::default()),
    };
    let online = fields.has("online").then_some(true);
    Ok(NodeOrder { action, reason: fields.text("reason"), template: fields.text("template"), online, change })
}
