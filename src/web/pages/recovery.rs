//! A forgotten password: asking for a link, and using one. These forms work without script.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use serde::Deserialize;

use super::form::Fields;
use super::sign_in::{Outside, new_password, refused};
use crate::service::{Error, Result};
use crate::web::Portal;
use crate::web::request::{Peer, Query};

pub fn routes() -> Router<Portal> {
    Router::new().route("/login/forgot", get(forgot).post(ask)).route("/login/reset", get(link).post(reset))
}

#[derive(Template, WebTemplate)]
#[template(path = "sign_in/forgot.html")]
struct Forgot {
    sends_mail: bool,
    password_url: Option<String>,
}

#[derive(Deserialize, Template, WebTemplate)]
#[template(path = "sign_in/reset.html")]
struct Reset {
    #[serde(default)]
    token: String,
    #[serde(skip)]
    username: String,
    #[serde(skip)]
    refusal: String,
}

async fn forgot(State(portal): State<Portal>) -> Forgot {
    let ways = portal.service.ways_in();
    Forgot { sends_mail: ways.reset_by_mail, password_url: ways.password_url }
}

async fn ask(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Result<Outside> {
    portal.service.ask_for_reset(fields.exact("username"), peer.address)?;
    let detail = "If that account exists and can be reset this way, a link is on its way to its mail address. \
                  It works for an hour. If none comes, ask the help desk.";
    Ok(Outside { heading: "Look in your mail", detail: detail.into() })
}

async fn link(State(portal): State<Portal>, Query(page): Query<Reset>) -> Result<Reset> {
    Ok(Reset { username: portal.service.reset_link_owner(&page.token).await?, ..page })
}

async fn reset(State(portal): State<Portal>, peer: Peer, fields: Fields) -> Result<Response> {
    let token = fields.text("token");
    let username = portal.service.reset_link_owner(&token).await?;
    match async { portal.service.use_reset_link(&token, new_password(&fields)?, peer.address).await }.await {
        Ok(()) => Ok(Outside { heading: "Your password is set", detail: format!("Sign in with it as {username}.") }
            .into_response()),
        Err(error @ Error::Invalid(_)) => Ok(refused(Reset { token, username, refusal: error.to_string() }, error)),
        Err(error) => Err(error),
    }
}
