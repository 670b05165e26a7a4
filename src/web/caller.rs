//! Who is asking: whom a node vouches for, the bearer of a token, or the holder of a cookie.

use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, header};

use super::local::Vouched;
use super::request::Peer;
use super::{Portal, cookie};
use crate::service::sign_in::Activity;
use crate::service::{Caller, Error};

impl FromRequestParts<Portal> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, portal: &Portal) -> Result<Self, Error> {
        let (caller, began) = (identify(parts, portal).await?, Instant::now());
        let caller = portal.pacing.admit(parts, caller).await?;
        // Their access may have been taken away while they waited.
        if began.elapsed() > Duration::from_secs(1) { identify(parts, portal).await } else { Ok(caller) }
    }
}

async fn identify(parts: &mut Parts, portal: &Portal) -> Result<Caller, Error> {
    if let Some(Vouched { node, account }) = parts.extensions.get() {
        return portal.service.vouched_caller(*node, account).await;
    }
    let peer = Peer::from_request_parts(parts, portal).await?;
    if let Some(token) = parts.headers.get(header::AUTHORIZATION).and_then(bearer) {
        return portal.service.caller_with_token(token, peer.address).await;
    }
    match cookie::secret(&parts.headers, &peer) {
        Some(secret) => portal.service.caller_with_cookie(&secret, peer.address, activity(&parts.headers)).await,
        None => Err(Error::NotSignedIn("Sign in, or send an API token as `Authorization: Bearer TOKEN`.".into())),
    }
}

/// Other schemes are meant for a proxy in front of the portal.
pub(super) fn bearer(authorization: &HeaderValue) -> Option<&str> {
    let (scheme, token) = authorization.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn activity(headers: &HeaderMap) -> Activity {
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let is_automatic = headers.contains_key("nodehouse-refresh") || accepted.starts_with("text/event-stream");
    if is_automatic { Activity::Automatic } else { Activity::ByHand }
}
