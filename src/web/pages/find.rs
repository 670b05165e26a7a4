//! The menu's search box. A job's id or a node's name leads straight there, and any other text to a list.

use std::time::Duration;

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use tokio::time::timeout;

use super::show::{Link, Moment, Tag};
use super::viewer::Viewer;
use crate::model::job::Job;
use crate::model::node::Node;
use crate::model::rulebook::Project;
use crate::model::{MAX_PAGE_ITEMS, Page, Paging, shorten};
use crate::service::jobs::JobFilter;
use crate::service::nodes::NodeFilter;
use crate::service::people::search::{Match, Matches, PeopleFilter};
use crate::service::{Action, Result, Service};
use crate::web::Portal;

const OF_EACH_KIND: u32 = 8;
/// For a login node or a pool's provider, which may be stuck.
const PATIENCE: Duration = Duration::from_secs(2);
/// Those that are not in the menu.
const INNER_PAGES: [(&str, &str, Action); 16] = [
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
    ("Scheduling", "/policy", Action::ChangePolicy),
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
    pages: Vec<(String, String)>,
    jobs: Page<Job>,
    nodes: Option<Page<Node>>,
    /// None for a viewer who may not look people up. A directory that is away spoils nothing else.
    people: Option<Result<Matches<Match>>>,
}

async fn find(State(portal): State<Portal>, viewer: Viewer) -> Result<Response> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let typed = shorten(viewer.parameter("anything").trim(), 100);
    let mut exact = Vec::new();
    for cluster in service.cluster_names() {
        if let Ok(id) = squeezed(&typed).trim_start_matches("job").trim_start_matches('#').parse() {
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
    let mut pages = pages(service, &viewer).await;
    pages.retain(|(label, _)| squeezed(label).contains(&squeezed(&typed)));
    let nodes = nodes.filter(|it| !it.items.is_empty());
    let people = people.filter(|it| !it.as_ref().is_ok_and(|it| it.items.is_empty()));
    Ok(Found { viewer, typed, pages, jobs, nodes, people }.into_response())
}

fn below(path: &str, name: &str) -> String {
    let Ok(name) = askama::filters::urlencode_strict(name);
    format!("{path}/{name}")
}

fn squeezed(text: &str) -> String {
    text.to_lowercase().replace(' ', "")
}

/// The labels and paths of those that the viewer may open. Apps, pools and projects have one each.
async fn pages(service: &Service, viewer: &Viewer) -> Vec<(String, String)> {
    let caller = &viewer.caller;
    let menu = viewer.menu().into_iter().flat_map(|(_, entries)| entries).map(|it| (it.label, it.path));
    let inner = INNER_PAGES.into_iter().filter(|it| caller.may(it.2)).map(|it| (it.0, it.1));
    let inner = inner.filter(|it| it.1 != "/account/ssh-keys" || viewer.has_account());
    let mut pages = Vec::from_iter(menu.chain(inner).map(|(label, path)| (label.to_owned(), path.to_owned())));
    let (apps, pools) = tokio::join!(timeout(PATIENCE, service.apps(caller)), timeout(PATIENCE, service.pools(caller)));
    for app in apps.into_iter().flatten().flat_map(|catalogue| catalogue.items) {
        pages.push((app.title, below("/apps", &app.name)));
    }
    for pool in pools.into_iter().flatten().flatten() {
        pages.push((format!("Pool {}", pool.name), below("/pools", &pool.name)));
    }
    for cluster in service.cluster_names() {
        let projects = service.rules::<Project>(caller, cluster, &Paging::first(MAX_PAGE_ITEMS));
        for Project { name, .. } in projects.into_iter().flat_map(|page| page.items) {
            pages.push((format!("Project {name}"), below(&format!("/clusters/{cluster}/projects"), &name)));
        }
    }
    pages
}
