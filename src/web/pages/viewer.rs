//! Who looks at a page, and at which address: their menu, links that keep their filters, and errors as pages.

use std::fmt::Display;

use askama::Template;
use askama_web::WebTemplate;
use axum::extract::{FromRequestParts, Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use http::request::Parts;
use http::{Method, StatusCode, Uri, header};

use super::form::{Choice, choices};
use super::show::Word;
use super::sign_in::Outside;
use crate::model::cluster::{Cluster, Feature};
use crate::model::person::Role;
use crate::model::priority::Priority;
use crate::model::settings::Settings;
use crate::service::{Action, Caller, Error};
use crate::web::Portal;
use crate::web::problem::{self, Problem};
use crate::web::request::MAX_BODY_BYTES;

pub struct MenuEntry {
    pub label: &'static str,
    pub path: &'static str,
    needs: Action,
}

const fn entry(label: &'static str, path: &'static str, needs: Action) -> MenuEntry {
    MenuEntry { label, path, needs }
}

const MENU: &[(&str, &[MenuEntry])] = &[
    (
        "",
        &[
            entry("Dashboard", "/", Action::ViewCluster),
            entry("Jobs", "/jobs", Action::ViewCluster),
            entry("Apps", "/apps", Action::LaunchApp),
            entry("Files", "/files", Action::ReadFiles),
            entry("Shell", "/shell", Action::OpenShell),
            entry("Projects", "/projects", Action::ViewCluster),
        ],
    ),
    (
        "Cluster",
        &[
            entry("Nodes", "/nodes", Action::ViewCluster),
            entry("Pools", "/pools", Action::ViewPools),
            entry("Run a command", "/clusrun", Action::RunOnNodes),
            entry("Charts", "/charts", Action::ViewCluster),
            entry("Reports", "/reports", Action::ViewCluster),
        ],
    ),
    (
        "Manage",
        &[
            entry("Alerts", "/alerts", Action::ViewAlerts),
            entry("Diagnostics", "/diagnostics", Action::ViewAlerts),
            entry("Logs", "/logs", Action::ReadAudit),
            entry("Notices", "/notices", Action::PostNotice),
            entry("Users", "/users", Action::ViewPeople),
            entry("Groups", "/groups", Action::ViewPeople),
            entry("Policy", "/policy", Action::ChangePolicy),
            entry("Settings", "/settings", Action::ChangeSettings),
        ],
    ),
];

pub struct Viewer {
    pub caller: Caller,
    pub clusters: Vec<Cluster>,
    uri: Uri,
    pub has_directory: bool,
    pub has_submission_filter: bool,
    has_projects: bool,
    has_pools: bool,
}

impl FromRequestParts<Portal> for Viewer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self, Error> {
        let caller = Caller::from_request_parts(parts, portal).await?;
        let has_directory = portal.service.has_directory();
        let has_projects = portal.service.shows_projects(&caller);
        Ok(Self {
            clusters: portal.service.clusters(&caller)?,
            caller,
            uri: parts.uri.clone(),
            has_directory,
            has_submission_filter: portal.service.has_submission_filter(),
            has_projects,
            has_pools: portal.service.has_pools(),
        })
    }
}

impl Viewer {
    /// The sections that have something for them.
    pub fn menu(&self) -> Vec<(&'static str, Vec<&'static MenuEntry>)> {
        let has_account = self.has_account();
        let is_offered = |it: &&MenuEntry| {
            self.caller.may(it.needs)
                && (!["/files", "/shell"].contains(&it.path) || has_account)
                && (it.path != "/apps" || has_account || self.caller.may(Action::PublishApps))
                && (it.path != "/groups" || self.has_directory)
                && (it.path != "/projects" || self.has_projects)
                && (it.path != "/pools" || self.has_pools)
        };
        let allowed = |entries: &'static [MenuEntry]| entries.iter().filter(is_offered).collect();
        let sections = MENU.iter().map(|(heading, entries)| (*heading, allowed(entries)));
        sections.filter(|(_, entries): &(_, Vec<_>)| !entries.is_empty()).collect()
    }

    /// Whether they have an OS account, without which nothing runs for them.
    pub fn has_account(&self) -> bool {
        self.caller.person.account.is_some()
    }

    /// Whether this page belongs under a menu entry. `/clusters/main/jobs/7` is under `/jobs`.
    pub fn is_in(&self, entry: &str) -> bool {
        let depth = if self.uri.path().starts_with("/clusters/") { 3 } else { 1 };
        let section = self.uri.path().split('/').nth(depth).map(|it| if it == "templates" { "jobs" } else { it });
        section == entry.strip_prefix('/')
    }

    pub fn is_at(&self, path: &str) -> bool {
        self.uri.path() == path
    }

    /// For an administrator's form, which calls no operation that would refuse others until it is sent.
    pub fn require(&self, action: Action, deed: &str) -> Result<(), Error> {
        self.caller
            .may(action)
            .then_some(())
            .ok_or_else(|| Error::Forbidden(format!("Only administrators may {deed}.")))
    }

    pub fn highest_priority(&self, site: &Settings) -> Priority {
        if self.caller.may(Action::RaisePriority) { Priority::HIGHEST } else { site.highest_user_priority }
    }

    pub fn role(&self) -> String {
        self.caller.person.roles.iter().max().unwrap_or(&Role::User).word()
    }

    pub fn has_several_clusters(&self) -> bool {
        self.clusters.len() > 1
    }

    /// For a filter. Empty unless there are several.
    pub fn cluster_choices(&self) -> Vec<Choice> {
        let names = self.clusters.iter().filter(|_| self.has_several_clusters()).map(|it| (&it.name, &it.name));
        choices(names, self.parameter("cluster"))
    }

    /// The cluster that the address narrows a list to.
    pub fn chosen_cluster(&self) -> Option<String> {
        Some(self.parameter("cluster")).filter(|name| !name.is_empty())
    }

    /// Whether this cluster has a feature or, with no name, any cluster.
    pub fn offers(&self, cluster: &str, feature: Feature) -> bool {
        self.named(cluster).any(|it| it.has(feature))
    }

    /// Of this cluster or, with no name, of all.
    pub fn outages(&self, cluster: &str) -> Vec<String> {
        self.named(cluster).filter_map(Cluster::outage).collect()
    }

    fn named(&self, cluster: &str) -> impl Iterator<Item = &Cluster> {
        self.clusters.iter().filter(move |it| cluster.is_empty() || it.name == cluster)
    }

    /// A parameter of this page's address; empty if it is absent.
    pub fn parameter(&self, name: &str) -> String {
        self.parameters().find(|(it, _)| it == name).map(|(_, value)| value.into()).unwrap_or_default()
    }

    pub fn has(&self, name: &str) -> bool {
        !self.parameter(name).is_empty()
    }

    pub fn has_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.has(name))
    }

    /// This page's address with one parameter changed, or removed if the value is empty.
    pub fn with(&self, name: &str, value: impl Display) -> String {
        self.with_all(&[(name, &value.to_string())])
    }

    /// A cursor belongs to one view of a list, so any change leads back to the first page.
    pub fn with_all(&self, changes: &[(&str, &str)]) -> String {
        let is_kept = |name: &str| name != "cursor" && changes.iter().all(|(changed, _)| *changed != name);
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.parameters().filter(|(name, _)| is_kept(name)));
        query.extend_pairs(changes.iter().filter(|(_, value)| !value.is_empty()));
        format!("{}?{}", self.uri.path(), query.finish()).trim_end_matches('?').into()
    }

    /// Where a column's heading leads: to its `first` order, or to the reverse if the list is sorted `by` it.
    pub fn sorted(&self, column: impl Display, first: &str, by: impl Display, order: impl Display) -> String {
        let column = column.to_string();
        let reverse = if order.to_string() == "asc" { "desc" } else { "asc" };
        self.with_all(&[("sort", &column), ("order", if column == by.to_string() { reverse } else { first })])
    }

    fn parameters(&self) -> form_urlencoded::Parse<'_> {
        form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes())
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "error.html")]
struct ErrorPage {
    viewer: Viewer,
    heading: &'static str,
    detail: String,
}

/// Handlers refuse with problems. Someone who asked for a page gets the problem as a page, or the sign-in.
pub async fn explain_problems(State(portal): State<Portal>, request: Request, next: Next) -> Response {
    let accepted = request.headers().get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if accepted.starts_with("application/json") || accepted.starts_with("text/event-stream") {
        return next.run(request).await;
    }
    let (mut asked, body) = request.into_parts();
    let response = next.run(Request::from_parts(asked.clone(), body)).await;
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != problem::MEDIA_TYPE) {
        return response;
    }
    let (mut answer, body) = response.into_parts();
    if answer.status == StatusCode::UNAUTHORIZED && asked.method == Method::GET {
        let next = asked.uri.path_and_query().map(|it| it.as_str()).filter(|it| *it != "/");
        let query = next.map(|it| form_urlencoded::Serializer::new(String::new()).append_pair("next", it).finish());
        return Redirect::to(&query.map_or("/login".into(), |query| format!("/login?{query}"))).into_response();
    }
    let body = axum::body::to_bytes(body, MAX_BODY_BYTES).await.unwrap_or_default();
    let detail = serde_json::from_slice(&body).map(|problem: Problem| problem.detail).unwrap_or_default();
    let heading = match answer.status {
        StatusCode::UNAUTHORIZED => "Not signed in",
        StatusCode::FORBIDDEN => "Not allowed",
        StatusCode::NOT_FOUND => "Not found",
        status if status.is_client_error() => "Not possible",
        _ => "Not available",
    };
    answer.headers.remove(header::CONTENT_TYPE);
    answer.headers.remove(header::CONTENT_LENGTH);
    crate::web::pacing::exempt(&mut asked);
    match Viewer::from_request_parts(&mut asked, &portal).await {
        Ok(viewer) => (answer, ErrorPage { viewer, heading, detail }).into_response(),
        Err(_) => (answer, Outside { heading, detail }).into_response(),
    }
}
