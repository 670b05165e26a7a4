//! The cookie of a sign-in. Scripts cannot read it, and other sites' forms do not send it.

use axum_extra::extract::cookie::{Cookie, CookieJar, SameSite};
use http::HeaderMap;

use super::request::Peer;

/// These two are on the apps' origin.
pub(super) const APP_NONCE: &str = "-nonce";
pub(super) const APP_PASS: &str = "-pass";
const ATTEMPT: &str = "-attempt";

pub fn signed_in(secret: &str, peer: &Peer) -> CookieJar {
    CookieJar::new().add(cookie(secret, peer))
}

pub fn signed_out(peer: &Peer) -> CookieJar {
    let mut cookie = cookie("", peer);
    cookie.make_removal();
    CookieJar::new().add(cookie)
}

pub(super) fn secret(headers: &HeaderMap, peer: &Peer) -> Option<String> {
    beside_in("", headers, peer)
}

/// Ties a single sign-on to the browser that began it. `None` takes it away again.
pub(super) fn attempt(value: Option<&str>, peer: &Peer) -> CookieJar {
    let mut cookie = cookie(value.unwrap_or_default(), peer);
    cookie.set_name(name(peer) + ATTEMPT);
    cookie.set_max_age(std::time::Duration::from_secs(if value.is_some() { 900 } else { 0 }).try_into().ok());
    CookieJar::new().add(cookie)
}

pub(super) fn attempt_in(headers: &HeaderMap, peer: &Peer) -> Option<String> {
    beside_in(ATTEMPT, headers, peer)
}

/// One that is like the sign-in's, with this ending to its name.
pub(super) fn beside(ending: &str, value: &str, peer: &Peer) -> CookieJar {
    let mut cookie = cookie(value, peer);
    cookie.set_name(name(peer) + ending);
    CookieJar::new().add(cookie)
}

pub(super) fn beside_in(ending: &str, headers: &HeaderMap, peer: &Peer) -> Option<String> {
    CookieJar::from_headers(headers).get(&(name(peer) + ending)).map(|cookie| cookie.value().into())
}

/// Of `NAME=VALUE`. A browser sends a cookie that has no name as its value alone, which could then pass for ours.
pub(super) fn is_ours(pair: &[u8]) -> bool {
    let pair = String::from_utf8_lossy(pair).to_ascii_lowercase();
    let rest = pair.trim_start_matches(['=', ' ', '\t']).trim_start_matches("__host-");
    rest.starts_with("nodehouse")
}

fn cookie(value: &str, peer: &Peer) -> Cookie<'static> {
    let cookie = Cookie::build((name(peer), value.to_owned()));
    cookie.path("/").http_only(true).same_site(SameSite::Lax).secure(peer.secure).build()
}

/// Browsers share cookies between the ports of a host, so the port is part of the name.
fn name(peer: &Peer) -> String {
    let prefix = if peer.secure { "__Host-" } else { "" };
    match peer.port {
        None | Some(80 | 443) => format!("{prefix}nodehouse"),
        Some(port) => format!("{prefix}nodehouse-{port}"),
    }
}
