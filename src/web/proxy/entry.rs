//! Who may come in, and how a browser gets its pass: from here to the portal with a nonce, and back with a ticket.

use std::net::IpAddr;

use axum::extract::{FromRequestParts, Request};
use axum::response::{IntoResponse, Redirect, Response};
use http::{HeaderMap, Method, header};
use serde::{Deserialize, Serialize};

use super::{Arrival, OWN_PATH, headers};
use crate::link::secret;
use crate::model::launch::is_id;
use crate::service::launches::{Proof, Visitor};
use crate::service::sign_in::Activity;
use crate::service::{Error, Result};
use crate::web::cookie::{self, APP_NONCE, APP_PASS};
use crate::web::request::{Query, local_path};

/// The query of each step on the way in.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Onward {
    pub launch: Option<String>,
    /// The name by which the browser knows a portal on its own machine.
    pub via: Option<String>,
    /// Its fingerprint.
    pub nonce: Option<String>,
    pub ticket: Option<String>,
    /// The path that was asked for.
    pub next: Option<String>,
}

impl Onward {
    /// `step` is `knock` or `enter`.
    pub fn at_apps(&self, origin: &str, step: &str) -> String {
        self.at(&format!("{origin}{OWN_PATH}{step}"))
    }

    fn at(&self, url: &str) -> String {
        format!("{url}?{}", serde_urlencoded::to_string(self).expect("it holds only texts"))
    }
}

impl Arrival {
    pub(super) async fn visitor(&self, method: &Method, headers: &HeaderMap) -> Result<Visitor> {
        let (service, from) = (&self.portal.service, self.peer.address);
        if let Some(token) = headers::portal_token(headers) {
            return service.visitor(Proof::Token(token), from, Activity::Automatic).await;
        }
        let origin = self.apps.origin_of(self.launch.as_deref().unwrap_or_default());
        if is_from_elsewhere(method, headers, &origin) {
            return Err(Error::Forbidden("The request came from a page of another site or another app.".into()));
        }
        let none = "Press Connect in the portal, or send an API token as `Authorization: Bearer TOKEN`.";
        let pass = cookie::beside_in(APP_PASS, headers, &self.peer).ok_or_else(|| Error::NotSignedIn(none.into()))?;
        // Apps poll by themselves.
        let is_by_hand = !method.is_safe() || headers.contains_key("sec-fetch-user");
        let activity = if is_by_hand { Activity::ByHand } else { Activity::Automatic };
        service.visitor(Proof::Pass(&pass, &self.host), from, activity).await
    }

    /// For a browser that has no pass.
    pub(super) fn send_round(&self, request: &Request) -> Response {
        let next = request.uri().path_and_query().map(ToString::to_string);
        self.to_portal(request.headers(), Onward { launch: self.launch.clone(), next, ..Onward::default() })
    }

    pub(super) async fn knock(&self, request: Request) -> Result<Response> {
        let (mut parts, _) = request.into_parts();
        let Query(onward) = Query::from_request_parts(&mut parts, &()).await?;
        Ok(self.to_portal(&parts.headers, onward))
    }

    fn to_portal(&self, headers: &HeaderMap, Onward { launch, via, next, .. }: Onward) -> Response {
        let portal = self.portal_url(via.as_deref());
        let Some(id) = launch.filter(|id| is_id(id)) else {
            return Redirect::to(&format!("{portal}/apps")).into_response();
        };
        // Several tabs may be on their way at once.
        let nonce = cookie::beside_in(APP_NONCE, headers, &self.peer).unwrap_or_else(secret::generate);
        let onward = Onward { nonce: Some(secret::fingerprint(&nonce)), next, ..Onward::default() };
        let onward = Redirect::to(&onward.at(&format!("{portal}/launches/{id}/open")));
        (cookie::beside(APP_NONCE, &nonce, &self.peer), onward).into_response()
    }

    pub(super) async fn enter(&self, request: Request) -> Result<Response> {
        let (mut parts, _) = request.into_parts();
        let Query(Onward { ticket, next, .. }) = Query::from_request_parts(&mut parts, &()).await?;
        let nonce = cookie::beside_in(APP_NONCE, &parts.headers, &self.peer).unwrap_or_else(secret::generate);
        let pass = self.portal.service.pass_for(&ticket.unwrap_or_default(), &self.host, &nonce)?;
        let onward = Redirect::to(local_path(next.as_deref().unwrap_or_default()));
        Ok((cookie::beside(APP_PASS, &pass, &self.peer), onward).into_response())
    }

    /// Without a public address the portal is on the browser's machine, at the port that the apps have.
    pub(super) fn portal_url(&self, via: Option<&str>) -> String {
        self.portal.public_url.as_deref().map(String::from).unwrap_or_else(|| {
            let usual = if self.portal.address.is_ipv4() { "127.0.0.1" } else { "[::1]" };
            let host = via.filter(|host| is_loopback(host)).unwrap_or(usual);
            let port = self.apps.port.map(|port| format!(":{port}")).unwrap_or_default();
            format!("{}://{host}{port}", self.apps.scheme())
        })
    }
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host == "[::1]" || host.parse().is_ok_and(|it: IpAddr| it.is_ipv4() && it.is_loopback())
}

pub fn is_navigation(request: &Request) -> bool {
    request.headers().get(header::ACCEPT).is_some_and(|accepted| accepted.as_bytes().starts_with(b"text/html"))
}

/// A page's own requests could not follow a redirect to another origin, and a token needs none.
pub fn may_be_sent_round(request: &Request) -> bool {
    let headers = request.headers();
    request.method() == Method::GET
        && headers.get("sec-fetch-mode").is_none_or(|mode| mode == "navigate")
        && !headers.contains_key(header::UPGRADE)
        && headers::portal_token(headers).is_none()
}

/// To a browser, other people's apps are of the same site, and get its cookies. The secret that the proxy adds would
/// also switch an app's own check off. So from elsewhere only a plain link may lead in.
fn is_from_elsewhere(method: &Method, headers: &HeaderMap, origin: &str) -> bool {
    let is_link = method == Method::GET && headers.get("sec-fetch-dest").is_some_and(|it| it == "document");
    match headers.get("sec-fetch-site") {
        Some(site) => !(site == "same-origin" || site == "none" || is_link),
        None => headers.get(header::ORIGIN).is_some_and(|stated| stated != origin),
    }
}
