//! The catalogue of apps, a card for each launch, and the way from a card into its app.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use http::{HeaderMap, header};
use jiff::Timestamp;

use super::app_form;
use super::form::Fields;
use super::show::{Figure, Moment, Tag, seconds_between};
use super::viewer::Viewer;
use crate::config::apps_url::AppsUrl;
use crate::model::app::{App, AppKind};
use crate::model::launch::{Launch, LaunchState};
use crate::model::{Paging, shorten};
use crate::service::{Action, Caller, Error, Result};
use crate::web::Portal;
use crate::web::proxy::{Onward, is_loopback};
use crate::web::request::{Origin, Path, Query};

/// Of launches, besides those that are not over.
const LATEST: u32 = 8;
const WARNING_SECONDS: u64 = 10 * 60;
const FRESH_SECONDS: u64 = 30 * 60;
const NO_ADDRESS: &str = "Apps have no address that your browser can reach. An administrator can set web.apps_url. \
    Until then, open the portal at localhost through an SSH tunnel.";

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/apps", get(show))
        .route("/apps/{app}/launch", post(launch))
        .route("/launches/{id}/open", get(open))
        .route("/launches/{id}/stop", post(stop))
        .route("/launches/{id}/dismiss", post(dismiss))
}

#[derive(Template, WebTemplate)]
#[template(path = "launches/apps.html")]
struct AppsPage {
    viewer: Viewer,
    going: Vec<Launch>,
    over: Vec<Launch>,
    shelves: [(&'static str, Vec<App>); 2],
    problems: Vec<String>,
}

#[derive(Template, WebTemplate)]
#[template(path = "launches/opening.html")]
struct Opening {
    title: String,
    url: String,
}

async fn show(State(portal): State<Portal>, viewer: Viewer, apps: AppsUrl, origin: Origin) -> Result<AppsPage> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let catalogue = service.apps(caller).await?;
    let mut going = service.open_launches(caller, &apps).await?;
    let mut over = service.launches(caller, &apps, &Paging::first(going.len() as u32 + LATEST)).await?.items;
    over.retain(|launch| launch.state.is_over());
    going.retain(|launch| over.iter().all(|other| other.id != launch.id));
    // One that has just failed stays where its owner was looking.
    let is_fresh = |at| seconds_between(at, Timestamp::now()) <= FRESH_SECONDS;
    going.extend(over.extract_if(.., |it| it.state == LaunchState::Failed && it.ended_at.is_none_or(is_fresh)));
    going.sort_by_key(|launch| std::cmp::Reverse(launch.launched_at));
    let (interactive, batch) = catalogue.items.into_iter().partition(|app| app.kind == AppKind::Interactive);
    let problems = local_host(&portal, &origin).err().map(|why| why.to_string()).into_iter().chain(catalogue.problems);
    let shelves = [("Interactive apps", interactive), ("Job forms", batch)];
    Ok(AppsPage { viewer, going, over, shelves, problems: problems.collect() })
}

async fn launch(
    State(portal): State<Portal>,
    caller: Caller,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Redirect> {
    portal.service.launch(&caller, &app, app_form::request(&fields)).await.map(|_| Redirect::to("/apps"))
}

/// A card leads here, and on to the apps' origin for a nonce. With that the browser returns for its ticket.
async fn open(
    State(portal): State<Portal>,
    (caller, apps, origin): (Caller, AppsUrl, Origin),
    Path(id): Path<String>,
    Query(Onward { nonce, next, .. }): Query<Onward>,
    headers: HeaderMap,
) -> Result<Response> {
    let Launch { title, url, .. } = portal.service.find_launch(&caller, &id, &apps).await?;
    let (via, there) = (local_host(&portal, &origin)?, apps.origin_of(&id));
    let next = next.or_else(|| url.strip_prefix(&there).map(String::from));
    let url = match nonce {
        None => Onward { launch: Some(id), via, next, ..Onward::default() }.at_apps(&there, "knock"),
        Some(nonce) => {
            let ticket = Some(portal.service.ticket(&caller, &apps.host_of(&id), &nonce)?);
            Onward { ticket, next, ..Onward::default() }.at_apps(&there, "enter")
        }
    };
    // After the sign-in's form, the content security policy allows no redirect to another site.
    Ok(match headers.contains_key(header::REFERER) {
        true => ([(header::REFRESH, format!("0; url={url}"))], Opening { title, url }).into_response(),
        false => Redirect::to(&url).into_response(),
    })
}

/// Where apps are under `localhost`, the name that the browser has for this machine.
fn local_host(portal: &Portal, Origin(origin): &Origin) -> Result<Option<String>> {
    if portal.service.apps_url().is_some() {
        return Ok(None);
    }
    let host = origin.parse::<http::Uri>().ok().and_then(|it| it.host().map(String::from));
    host.filter(|host| is_loopback(host)).map(Some).ok_or_else(|| Error::Conflict(NO_ADDRESS.into()))
}

async fn stop(State(portal): State<Portal>, caller: Caller, Path(id): Path<String>) -> Result<&'static str> {
    portal.service.stop_launch(&caller, &id).await.map(|()| "It is being stopped.")
}

async fn dismiss(State(portal): State<Portal>, caller: Caller, Path(id): Path<String>) -> Result<&'static str> {
    portal.service.dismiss_launch(&caller, &id).await.map(|()| "It is off your list.")
}

fn left(until: &Timestamp) -> String {
    seconds_between(Timestamp::now(), *until).duration()
}

/// What tells it from others of its app. The card has its cores and its time already.
fn choices(launch: &Launch) -> String {
    let telling = launch.values.iter().filter(|(name, _)| !["cores", "time_limit"].contains(&name.as_str()));
    let told = telling.filter(|(_, value)| !value.is_empty()).map(|(name, value)| {
        format!("{}: {}", name.trim_start_matches("software.").replace('_', " "), shorten(value, 60))
    });
    shorten(&Vec::from_iter(told).join(" · "), 160)
}

fn warning(launch: &Launch) -> Option<String> {
    let soon = |end: Option<Timestamp>| end.filter(|end| seconds_between(Timestamp::now(), *end) <= WARNING_SECONDS);
    let at_limit = soon(launch.ends_at).map(|end| format!("It ends in {}. Save your work.", left(&end)));
    let idle = soon(launch.idle_stop_at).filter(|idle| launch.ends_at.is_none_or(|end| *idle < end));
    idle.map(|end| format!("It will be stopped in {} unless it is used.", left(&end))).or(at_limit)
}
