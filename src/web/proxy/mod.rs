//! The apps' origin. Whatever is asked of its host names goes to a launch of the asker, and never to the portal.

mod desktop;
mod entry;
mod forward;
mod headers;

use askama::Template;
use askama_web::WebTemplate;
use axum::extract::{FromRequestParts, Request};
use axum::response::{Html, IntoResponse, Redirect, Response};
use http::request::Parts;
use http::uri::Authority;
use http::{Method, header};

pub(super) use self::entry::{Onward, is_loopback};
use self::forward::Target;
use super::request::{Path, Peer};
use super::{Portal, guards, pages, problem};
use crate::config::apps_url::AppsUrl;
use crate::model::app::Way;
use crate::model::launch::is_id;
use crate::model::shorten;
use crate::service::launches::Route;
use crate::service::{Error, Result};

/// Nothing below it reaches an app.
const OWN_PATH: &str = "/.nodehouse/";

/// Where apps are, for the one who asks.
impl FromRequestParts<Portal> for AppsUrl {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self> {
        if let Some(url) = portal.service.apps_url() {
            return Ok(url.clone());
        }
        Ok(match Peer::from_request_parts(parts, portal).await {
            Ok(peer) => Self::local(peer.secure, peer.port),
            Err(_) => Self::local(portal.serves_tls, Some(portal.address.port())),
        })
    }
}

/// How a request came to the apps' origin.
pub struct Arrival {
    portal: Portal,
    apps: AppsUrl,
    peer: Peer,
    /// In lower case, without the port.
    host: String,
    /// The launch that its host name or else its path names.
    launch: Option<String>,
}

impl Arrival {
    /// None for a request to the portal.
    pub async fn of(parts: &mut Parts, portal: &Portal) -> Option<Self> {
        let host = authority_of(parts)?.host().trim_end_matches('.').to_ascii_lowercase();
        let apps = AppsUrl::from_request_parts(parts, portal).await.ok()?;
        let in_path = || parts.uri.path().split('/').nth(1).filter(|first| is_id(first));
        let launch = apps.meaning_of(&host)?.or_else(in_path).map(String::from);
        let address = Peer::from_request_parts(parts, portal).await.ok()?.address;
        let peer = Peer { address, secure: apps.is_secure, port: apps.port };
        Some(Self { portal: portal.clone(), apps, peer, host, launch })
    }

    pub async fn answer(self, request: Request) -> Response {
        let is_for_page = entry::is_navigation(&request);
        let error = match self.dispatch(request).await {
            Ok(response) => return response,
            Err(error) => error,
        };
        if !is_for_page || matches!(error, Error::Internal(_)) {
            return error.into_response();
        }
        let page = Refusal { detail: error.to_string(), portal: self.portal_url(None) };
        (problem::status_of(&error), own_page(), page).into_response()
    }

    async fn dispatch(&self, request: Request) -> Result<Response> {
        match request.uri().path().strip_prefix(OWN_PATH) {
            Some("knock") => return self.knock(request).await,
            Some("enter") => return self.enter(request).await,
            Some(other) => {
                let file = other.strip_prefix("static/").ok_or_else(|| nothing_at(&request))?;
                return Ok(pages::assets::file(Path(file.into()), request.headers().clone()).await);
            }
            None => {}
        }
        let visitor = match self.visitor(request.method(), request.headers()).await {
            Err(Error::NotSignedIn(_)) if entry::may_be_sent_round(&request) => return Ok(self.send_round(&request)),
            other => other?,
        };
        let path = request.uri().path().to_owned();
        let own = match &self.launch {
            Some(id) => Some(visitor.route_of(id).await?),
            None => None,
        };
        let Some(own) = own else {
            let (host, target) = Target::on_node(&path).ok_or_else(|| nothing_at(&request))?;
            let route = target.port.and_then(|port| visitor.route_at(host, port));
            return self.forward(visitor, route.ok_or_else(|| nothing_at(&request))?, target, request).await;
        };
        let base = self.apps.base_of(&own.launch.id);
        let Some(rest) = path.strip_prefix(&base) else {
            let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
            return Ok(Redirect::temporary(&format!("{base}{query}")).into_response());
        };
        match (&own.launch.way, rest) {
            (way, "") if way.is_desktop() => Ok(desktop::page(self, &own)),
            (way, "socket") if way.is_desktop() => desktop::socket(visitor, own, request).await,
            (way, "launch") if way.is_desktop() => desktop::launch(self, &visitor, &own).await,
            (Way::Native(listen), _) if !own.launch.way.is_desktop() => {
                let prefix = base.trim_end_matches('/').into();
                let target = Target { port: None, prefix, is_prefix_kept: listen.keeps_prefix };
                self.forward(visitor, own, target, request).await
            }
            (Way::OnDemand { folder, .. }, "") if request.method() == Method::GET => self.view(&own, folder).await,
            _ => match Target::on_node(&path) {
                Some((host, target)) if target.port.is_some_and(|port| own.answers_at(host, port)) => {
                    self.forward(visitor, own, target, request).await
                }
                _ => Err(nothing_at(&request)),
            },
        }
    }

    /// An Open OnDemand app's own way in. It may hold script, and set cookies for the app.
    async fn view(&self, route: &Route, folder: &str) -> Result<Response> {
        let (service, launch) = (&self.portal.service, &route.launch);
        let view = service.ondemand_view(route.account(), folder, &route.told).await?;
        let page =
            View { title: &launch.title, view, portal: self.portal_url(None) }.render().map_err(anyhow::Error::from)?;
        let headers =
            [(header::CACHE_CONTROL, "no-store"), (header::CONTENT_SECURITY_POLICY, "frame-ancestors 'none'")];
        Ok((headers, Html(page)).into_response())
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "launches/refusal.html")]
struct Refusal {
    detail: String,
    portal: String,
}

#[derive(Template)]
#[template(path = "launches/view.html")]
struct View<'a> {
    title: &'a str,
    /// HTML.
    view: String,
    portal: String,
}

/// noVNC draws pictures and the pointer from data URLs.
fn own_page() -> [(http::HeaderName, String); 2] {
    let policy = guards::CONTENT_SECURITY_POLICY.replace("img-src 'self'", "img-src 'self' data:");
    [(header::CONTENT_SECURITY_POLICY, policy), (header::CACHE_CONTROL, "no-store".into())]
}

pub(super) fn authority_of(parts: &Parts) -> Option<Authority> {
    parts.uri.authority().cloned().or_else(|| Authority::try_from(parts.headers.get(header::HOST)?.as_bytes()).ok())
}

fn nothing_at(request: &Request) -> Error {
    Error::NotFound(format!("None of your apps is at {}.", shorten(request.uri().path(), 200)))
}
