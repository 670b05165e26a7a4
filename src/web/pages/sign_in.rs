//! Signing in and out. These forms work without script.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::{HeaderMap, header};
use serde::Deserialize;

use super::form::Fields;
use super::show::{Moment, QrCode};
use crate::model::Invalid;
use crate::model::notice::Notice;
use crate::service::sign_in::{Callback, Enrolment, Progress, Ways};
use crate::service::{Caller, Error, Result};
use crate::web::request::{Peer, Query, local_path};
use crate::web::{Portal, cookie};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/login", get(form).post(sign_in))
        .route("/login/password", post(replace_password))
        .route("/login/code", post(answer_challenge))
        .route("/auth/oidc", get(go_to_provider))
        .route("/auth/oidc/callback", get(back_from_provider))
        .route("/login/link", get(link).post(use_link))
        .route("/logout", post(sign_out))
}

#[derive(Default, Deserialize, Template, WebTemplate)]
#[template(path = "sign_in/password.html")]
struct SignIn {
    /// The page that they asked for.
    #[serde(default)]
    next: String,
    #[serde(skip)]
    username: String,
    #[serde(skip)]
    refusal: String,
    #[serde(skip)]
    ways: Ways,
    #[serde(skip)]
    notices: Vec<Notice>,
}

#[derive(Template, WebTemplate)]
#[template(path = "sign_in/new_password.html")]
struct NewPassword {
    next: String,
    username: String,
    reason: String,
    is_refused: bool,
    asks_for_code: bool,
}

#[derive(Template, WebTemplate)]
#[template(path = "sign_in/code.html")]
struct Code {
    next: String,
    ticket: String,
    enrolment: Option<Enrolment>,
    refusal: String,
}

#[derive(Template, WebTemplate)]
#[template(path = "sign_in/recovery_codes.html")]
struct RecoveryCodes {
    next: String,
    codes: Vec<String>,
}

#[derive(Template, WebTemplate)]
#[template(path = "sign_in/leaving.html")]
struct Leaving {
    url: String,
}

#[derive(Deserialize, Template, WebTemplate)]
#[template(path = "sign_in/link.html")]
struct OneTimeLink {
    #[serde(default)]
    token: String,
}

/// An outcome or an error, for someone who is not signed in.
#[derive(Template, WebTemplate)]
#[template(path = "outside.html")]
pub struct Outside {
    pub heading: &'static str,
    pub detail: String,
}

async fn form(State(portal): State<Portal>, Query(page): Query<SignIn>) -> SignIn {
    page.completed(&portal).await
}

impl SignIn {
    async fn completed(self, portal: &Portal) -> Self {
        let notices = portal.service.current_notices().await.unwrap_or_default();
        Self { ways: portal.service.ways_in(), notices, ..self }
    }
}

async fn sign_in(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Response {
    let (username, next) = (fields.text("username"), fields.text("next"));
    match portal.service.sign_in(&username, fields.exact("password"), None, peer.address).await {
        Ok(progress) => onward(progress, &peer, username, next),
        Err(error) => refused(
            SignIn { next, username, refusal: error.to_string(), ..Default::default() }.completed(&portal).await,
            error,
        ),
    }
}

async fn replace_password(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Response {
    let (username, next, current) = (fields.text("username"), fields.text("next"), fields.exact("current"));
    let signed_in = async {
        let replacement = (new_password(&fields)?, fields.exact("code"));
        portal.service.sign_in(&username, current, Some(replacement), peer.address).await
    };
    match signed_in.await {
        Ok(progress) => onward(progress, &peer, username, next),
        Err(error) => {
            let (reason, asks_for_code) = (error.to_string(), fields.has("code"));
            refused(NewPassword { next, username, reason, is_refused: true, asks_for_code }, error)
        }
    }
}

async fn answer_challenge(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Result<Response> {
    let (ticket, next) = (fields.text("ticket"), local_path(fields.exact("next")).to_owned());
    Ok(match portal.service.answer_challenge(&ticket, fields.exact("code"), peer.address).await {
        Ok((secret, codes)) if codes.is_empty() => onward(Progress::SignedIn(secret), &peer, String::new(), next),
        Ok((secret, codes)) => (cookie::signed_in(&secret, &peer), RecoveryCodes { next, codes }).into_response(),
        Err(error) => {
            let enrolment = portal.service.enrolment_of_challenge(&ticket).await?;
            refused(Code { next, ticket, enrolment, refusal: error.to_string() }, error)
        }
    })
}

async fn go_to_provider(
    State(portal): State<Portal>,
    peer: Peer,
    Query(page): Query<SignIn>,
) -> Result<impl IntoResponse> {
    let (attempt, url) = portal.service.begin_single_sign_on().await?;
    // A browser drops a cookie that is too long.
    let next = BASE64_URL_SAFE_NO_PAD.encode(if page.next.len() < 2000 { &page.next } else { "" });
    Ok((cookie::attempt(Some(&format!("{attempt}.{next}")), &peer), Redirect::to(&url)))
}

async fn back_from_provider(
    State(portal): State<Portal>,
    peer: Peer,
    headers: HeaderMap,
    Query(callback): Query<Callback>,
) -> Result<impl IntoResponse> {
    let kept = cookie::attempt_in(&headers, &peer).unwrap_or_default();
    let (attempt, next) = kept.split_once('.').unzip();
    let next = next.and_then(|next| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(next).ok()?).ok());
    let progress = portal.service.finish_single_sign_on(attempt, &callback, peer.address).await?;
    Ok((cookie::attempt(None, &peer), onward(progress, &peer, String::new(), next.unwrap_or_default())))
}

fn onward(progress: Progress, peer: &Peer, username: String, next: String) -> Response {
    match progress {
        Progress::SignedIn(secret) => {
            (cookie::signed_in(&secret, peer), Redirect::to(local_path(&next))).into_response()
        }
        Progress::NewPassword { reason, asks_for_code } => {
            let page = NewPassword { next, username, reason: reason.into(), is_refused: false, asks_for_code };
            refused(page, Error::Forbidden(reason.into()))
        }
        Progress::Code { ticket, enrolment } => {
            Code { next, ticket, enrolment, refusal: String::new() }.into_response()
        }
    }
}

/// The page, with the status and the headers of the error.
pub fn refused(page: impl IntoResponse, error: Error) -> Response {
    let (mut answer, _) = error.into_response().into_parts();
    answer.headers.remove(header::CONTENT_TYPE);
    (answer, page).into_response()
}

/// From the fields `password` and `again`.
pub fn new_password(fields: &Fields) -> Result<&str> {
    let typed = Some(fields.exact("password")).filter(|typed| *typed == fields.exact("again"));
    Ok(typed.ok_or_else(|| Invalid::new("again", "The two passwords differ."))?)
}

async fn link(Query(page): Query<OneTimeLink>) -> OneTimeLink {
    page
}

async fn use_link(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Result<impl IntoResponse> {
    let secret = portal.service.sign_in_by_link(&fields.text("token"), peer.address).await?;
    Ok((cookie::signed_in(&secret, &peer), Redirect::to("/")))
}

async fn sign_out(State(portal): State<Portal>, peer: Peer, caller: Result<Caller>) -> Result<impl IntoResponse> {
    let provider = match caller {
        Ok(caller) => {
            portal.service.sign_out(&caller).await?;
            portal.service.provider_sign_out_url(&caller).await?
        }
        Err(Error::NotSignedIn(_) | Error::Forbidden(_)) => None,
        Err(error) => return Err(error),
    };
    let onward = match provider {
        // The content security policy lets no form lead to another site, not even by a redirect.
        Some(url) => ([(header::REFRESH, format!("0; url={url}"))], Leaving { url }).into_response(),
        None => Redirect::to("/login").into_response(),
    };
    Ok((cookie::signed_out(&peer), onward))
}
