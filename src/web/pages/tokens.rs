//! The viewer's own API tokens and password.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use jiff::Timestamp;

use super::form::{Choice, Fields, choices, number};
use super::show::Moment;
use super::viewer::Viewer;
use crate::model::person::{Source, Token};
use crate::model::{Invalid, Page, Paging};
use crate::service::tokens::NewToken;
use crate::service::{Caller, Result};
use crate::web::request::{Path, Peer, Query};
use crate::web::{Portal, cookie};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/tokens", get(list).post(create))
        .route("/tokens/{id}/revoke", post(revoke))
        .route("/password", post(change_password))
}

#[derive(Template, WebTemplate)]
#[template(path = "tokens.html")]
struct Tokens {
    viewer: Viewer,
    tokens: Page<Token>,
    lifetimes: Vec<Choice>,
    has_password: bool,
}

#[derive(Template, WebTemplate)]
#[template(path = "token_issued.html")]
struct Issued {
    secret: String,
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Tokens> {
    let tokens = portal.service.tokens(&viewer.caller, &paging).await?;
    let lifetimes = choices([("7", "In 7 days"), ("90", "In 90 days"), ("365", "In a year"), ("", "Never")], 90);
    Ok(Tokens { tokens, lifetimes, has_password: portal.service.has_password(&viewer.caller).await?, viewer })
}

async fn create(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Issued> {
    let new = NewToken { name: fields.text("name"), expires_in_days: fields.optional("expires_in_days", number)? };
    Ok(Issued { secret: portal.service.create_token(&caller, new).await?.secret })
}

async fn revoke(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<&'static str> {
    portal.service.revoke_token(&caller, id).await.map(|()| "The token is revoked.")
}

async fn change_password(
    State(portal): State<Portal>,
    caller: Caller,
    peer: Peer,
    fields: Fields,
) -> Result<impl IntoResponse> {
    let (current, new) = (fields.exact("current"), fields.exact("password"));
    if new != fields.exact("again") {
        return Err(Invalid::new("again", "The two passwords differ.").into());
    }
    let secret = portal.service.change_own_password(&caller, current, new, peer.address).await?;
    Ok((cookie::signed_in(&secret, &peer), "Your password is set, and your other sign-ins have ended."))
}

fn has_expired(token: &Token) -> bool {
    token.expires_at.is_some_and(|end| end <= Timestamp::now())
}
