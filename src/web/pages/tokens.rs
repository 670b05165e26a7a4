//! The viewer's own API tokens.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use jiff::Timestamp;

use super::form::{Choice, Fields, choices, number};
use super::show::Moment;
use super::viewer::Viewer;
use crate::model::person::Token;
use crate::model::{Page, Paging};
use crate::service::tokens::NewToken;
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Path, Query};

pub fn routes() -> Router<Portal> {
    Router::new().route("/tokens", get(list).post(create)).route("/tokens/{id}/revoke", post(revoke))
}

#[derive(Template, WebTemplate)]
#[template(path = "tokens.html")]
struct Tokens {
    viewer: Viewer,
    tokens: Page<Token>,
    lifetimes: Vec<Choice>,
}

#[derive(Template, WebTemplate)]
#[template(path = "token_issued.html")]
struct Issued {
    secret: String,
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Tokens> {
    let tokens = portal.service.tokens(&viewer.caller, &paging).await?;
    let lifetimes = choices([("7", "In 7 days"), ("90", "In 90 days"), ("365", "In a year"), ("", "Never")], 90);
    Ok(Tokens { tokens, lifetimes, viewer })
}

async fn create(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Issued> {
    let new = NewToken { name: fields.text("name"), expires_in_days: fields.optional("expires_in_days", number)? };
    Ok(Issued { secret: portal.service.create_token(&caller, new).await?.secret })
}

async fn revoke(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<&'static str> {
    portal.service.revoke_token(&caller, id).await.map(|()| "The token is revoked.")
}

fn has_expired(token: &Token) -> bool {
    token.expires_at.is_some_and(|end| end <= Timestamp::now())
}
