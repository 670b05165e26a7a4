//! Signing in and out. These forms work without script.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use http::header;
use serde::Deserialize;

use super::form::Fields;
use crate::service::{Caller, Error, Result};
use crate::web::request::{Peer, Query};
use crate::web::{Portal, cookie};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/login", get(form).post(sign_in))
        .route("/login/link", get(link).post(use_link))
        .route("/logout", post(sign_out))
}

#[derive(Default, Deserialize, Template, WebTemplate)]
#[template(path = "sign_in.html")]
struct SignIn {
    /// The page that they asked for.
    #[serde(default)]
    next: String,
    #[serde(skip)]
    username: String,
    #[serde(skip)]
    refusal: String,
}

#[derive(Deserialize, Template, WebTemplate)]
#[template(path = "sign_in_link.html")]
struct OneTimeLink {
    #[serde(default)]
    token: String,
}

/// An error, for someone who is not signed in.
#[derive(Template, WebTemplate)]
#[template(path = "outside.html")]
pub struct Outside {
    pub heading: &'static str,
    pub detail: String,
}

async fn form(Query(page): Query<SignIn>) -> SignIn {
    page
}

async fn sign_in(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Response {
    let (username, next) = (fields.text("username"), fields.text("next"));
    match portal.service.sign_in(&username, fields.exact("password"), peer.address).await {
        Ok(secret) => (cookie::signed_in(&secret, &peer), Redirect::to(within_portal(&next))).into_response(),
        Err(error) => {
            let page = SignIn { next, username, refusal: error.to_string() };
            let (mut answer, _) = error.into_response().into_parts();
            answer.headers.remove(header::CONTENT_TYPE);
            (answer, page).into_response()
        }
    }
}

/// Browsers take `//host` and `/\host` for another site, and skip tabs and line breaks in an address.
fn within_portal(next: &str) -> &str {
    let is_plain = next.bytes().all(|byte| byte.is_ascii_graphic());
    let is_path = next.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    if is_plain && is_path { next } else { "/" }
}

async fn link(Query(page): Query<OneTimeLink>) -> OneTimeLink {
    page
}

async fn use_link(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Result<impl IntoResponse> {
    let secret = portal.service.sign_in_by_link(&fields.text("token"), peer.address).await?;
    Ok((cookie::signed_in(&secret, &peer), Redirect::to("/")))
}

async fn sign_out(State(portal): State<Portal>, peer: Peer, caller: Result<Caller>) -> Result<impl IntoResponse> {
    match caller {
        Ok(caller) => portal.service.sign_out(&caller).await?,
        Err(Error::NotSignedIn(_) | Error::Forbidden(_)) => {}
        Err(error) => return Err(error),
    }
    Ok((cookie::signed_out(&peer), Redirect::to("/login")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_leads_only_to_the_portals_own_pages() {
        assert_eq!(within_portal("/jobs?state=failed"), "/jobs?state=failed");
        for next in ["", "https://example.test", "//example.test", "/\\example.test", "/\t/example.test"] {
            assert_eq!(within_portal(next), "/", "{next:?}");
        }
    }
}
