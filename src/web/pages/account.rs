//! The viewer's own password, second factor, SSH keys and sign-ins.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::IntoResponse;
use axum::routing::{get, post};

use super::form::Fields;
use super::show::{Moment, QrCode};
use super::sign_in::new_password;
use super::viewer::Viewer;
use crate::model::person::{Source, Token};
use crate::model::ssh_key::SshKey;
use crate::model::{Page, Paging};
use crate::service::sign_in::{Enrolment, SecondFactor};
use crate::service::{Caller, Result};
use crate::web::request::{Path, Peer};
use crate::web::{Portal, cookie};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/account", get(show))
        .route("/password", post(change_password))
        .route("/account/second-factor", post(begin_enrolment))
        .route("/account/second-factor/confirm", post(confirm_second_factor))
        .route("/account/second-factor/remove", post(remove_second_factor))
        .route("/account/sign-ins/{id}/end", post(end_sign_in))
        .route("/account/ssh-keys", get(ssh_keys).post(add_ssh_key))
        .route("/account/ssh-keys/remove", post(remove_ssh_key))
}

#[derive(Template, WebTemplate)]
#[template(path = "account/account.html")]
struct Account {
    viewer: Viewer,
    sets_password: bool,
    has_password: bool,
    password_url: Option<String>,
    second_factor: SecondFactor,
    /// All of them, since there are no more than one page holds.
    sign_ins: Page<Token>,
}

#[derive(Template, WebTemplate)]
#[template(path = "account/ssh_keys.html")]
struct SshKeys {
    viewer: Viewer,
    clusters: Vec<String>,
    cluster: String,
    keys: Result<Vec<SshKey>>,
}

#[derive(Template, WebTemplate)]
#[template(path = "account/enrolment.html")]
struct Enrolling {
    enrolment: Enrolment,
}

#[derive(Template, WebTemplate)]
#[template(path = "account/recovery_codes.html")]
struct RecoveryCodes {
    codes: Vec<String>,
}

async fn show(State(portal): State<Portal>, viewer: Viewer) -> Result<Account> {
    let (service, caller) = (&portal.service, &viewer.caller);
    Ok(Account {
        sets_password: service.sets_passwords_of(caller.person.source),
        has_password: service.has_password(caller).await?,
        password_url: service.ways_in().password_url.filter(|_| caller.person.source == Source::Directory),
        second_factor: service.second_factor(caller).await?,
        sign_ins: service.sign_ins(caller, &Paging::default()).await?,
        viewer,
    })
}

async fn change_password(
    State(portal): State<Portal>,
    caller: Caller,
    peer: Peer,
    fields: Fields,
) -> Result<impl IntoResponse> {
    let (current, new) = (fields.exact("current"), new_password(&fields)?);
    let secret = portal.service.change_own_password(&caller, current, new, peer.address).await?;
    Ok((cookie::signed_in(&secret, &peer), "Your password is set, and your other sign-ins have ended."))
}

async fn begin_enrolment(State(portal): State<Portal>, caller: Caller) -> Result<Enrolling> {
    Ok(Enrolling { enrolment: portal.service.begin_enrolment(&caller).await? })
}

async fn confirm_second_factor(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<RecoveryCodes> {
    Ok(RecoveryCodes { codes: portal.service.confirm_second_factor(&caller, fields.exact("code")).await? })
}

async fn remove_second_factor(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<&'static str> {
    portal.service.remove_second_factor(&caller, fields.exact("code")).await.map(|()| "Your second factor is removed.")
}

async fn end_sign_in(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<&'static str> {
    portal.service.end_sign_in(&caller, id).await.map(|()| "That sign-in has ended.")
}

async fn ssh_keys(State(portal): State<Portal>, viewer: Viewer) -> SshKeys {
    let clusters: Vec<_> = portal.service.cluster_names().map(String::from).collect();
    let cluster = if viewer.has("cluster") { viewer.parameter("cluster") } else { clusters[0].clone() };
    SshKeys { keys: portal.service.ssh_keys(&viewer.caller, &cluster).await, clusters, cluster, viewer }
}

async fn add_ssh_key(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<&'static str> {
    portal.service.add_ssh_key(&caller, fields.exact("cluster"), fields.exact("key")).await.map(|_| "The key is added.")
}

async fn remove_ssh_key(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<&'static str> {
    portal
        .service
        .remove_ssh_key(&caller, fields.exact("cluster"), fields.exact("key_id"))
        .await
        .map(|()| "The key is removed.")
}
