//! The menu's search box. A job's id or a node's name leads straight there, and any other text to a list.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use super::show::{Link, Moment, Tag};
use super::viewer::Viewer;
use crate::model::job::Job;
use crate::model::node::Node;
use crate::model::{Page, Paging, shorten};
use crate::service::jobs::JobFilter;
use crate::service::nodes::NodeFilter;
use crate::service::people::search::{Match, Matches, PeopleFilter};
use crate::service::{Action, Result};
use crate::web::Portal;

const OF_EACH_KIND: u32 = 8;
/// Those that are not in the menu.
const INNER_PAGES: [(&str, &str, Action); 15] = [
    ("New job", "/jobs/new", Action::SubmitJob),
    ("My templates", "/templates", Action::KeepTemplates),
    ("My account", "/account", Action::ChangeOwnPassword),
    ("Password and second factor", "/account", Action::ChangeOwnPassword),
    ("SSH keys", "/account/ssh-keys", Action::ManageSshKeys),
    ("API tokens", "/tokens", Action::ManageTokens),
    ("Node templates", "/nodes/templates", Action::ManageNodeTemplates),
    ("Node groups", "/nodes/groups", Action::ManageNodeGroups),
    ("Import nodes", "/nodes/import", Action::ImportNodes),
    ("Heat map", "/nodes/heat-map", Action::ViewCluster),
    ("Reservations", "/policy/reservations", Action::ChangePolicy),
    ("Job templates", "/policy/job-templates", Action::ChangePolicy),
    ("Audit records", "/logs?source=audit", Action::ReadAudit),
    ("Publish apps", "/apps/-/publications", Action::PublishApps),
    ("Import users", "/users/-/import", Action::AddPerson),
];

pub fn routes() -> Router<Portal> {
    Router::new().route("/find", get(find))
}

#[derive(Template, WebTemplate)]
#[template(path = "find.html")]
struct Found {
    viewer: Viewer,
    typed: String,
    pages: Vec<(&'static str, &'static str)>,
    jobs: Page<Job>,
    nodes: Option<Page<Node>>,
    /// None for a viewer who may not look people up. A directory that is away spoils nothing else.
    people: Option<Result<Matches<Match>>>,
}

async fn find(State(portal): State<Portal>, viewer: Viewer) -> Result<Response> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let typed = shorten(viewer.parameter("anything").trim(), 100);
    let menu = viewer.menu().into_iter().flat_map(|(_, entries)| entries).map(|it| (it.label, it.path));
    let inner = INNER_PAGES.into_iter().filter(|it| caller.may(it.2)).map(|it| (it.0, it.1));
    let pages = Vec::from_iter(menu.chain(inner).filter(|it| it.0.to_lowercase().contains(&typed.to_lowercase())));
    let mut exact = Vec::new();
    for cluster in service.cluster_names() {
        if let Ok(id) = typed.trim_start_matches('#').parse() {
            exact.extend(service.job(caller, cluster, id).await.map(|job| job.url()));
        }
        exact.extend(service.node(caller, cluster, &typed).await.map(|node| node.url()));
    }
    if let [only] = &exact[..] {
        return Ok(Redirect::to(only).into_response());
    }
    let (q, paging) = (Some(typed.clone()).filter(|it| !it.is_empty()), Paging::first(OF_EACH_KIND));
    let jobs = service.jobs(caller, None, &JobFilter { q: q.clone(), ..JobFilter::default() }, &paging).await?;
    // What is no host list matches no node.
    let nodes = service.nodes(caller, None, &NodeFilter { q: q.clone(), ..NodeFilter::default() }, &paging).await.ok();
    let people = match caller.may(Action::ViewPeople) {
        true => Some(service.search_people(caller, &PeopleFilter { q, only: None }, &paging).await),
        false => None,
    };
    let nodes = nodes.filter(|it| !it.items.is_empty());
    let people = people.filter(|it| !it.as_ref().is_ok_and(|it| it.items.is_empty()));
    Ok(Found { viewer, typed, pages, jobs, nodes, people }.into_response())
}
