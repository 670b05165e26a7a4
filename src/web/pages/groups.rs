//! The directory's groups, and their members.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::form::Fields;
use super::show::Word;
use super::viewer::Viewer;
use crate::model::Paging;
use crate::model::person::{Group, Member};
use crate::service::people::groups::{GroupChange, NewGroup};
use crate::service::people::search::Matches;
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::request::{Path, Query};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/groups", get(list).post(add))
        .route("/groups/{name}", get(show).post(change))
        .route("/groups/{name}/delete", post(delete))
        .route("/group-members/add", post(add_member))
        .route("/group-members/remove", post(remove_member))
}

#[derive(Template, WebTemplate)]
#[template(path = "people/groups.html")]
struct Groups {
    viewer: Viewer,
    found: Matches<Group>,
    may_change: bool,
}

#[derive(Template, WebTemplate)]
#[template(path = "people/group.html")]
struct OneGroup {
    viewer: Viewer,
    group: Group,
    members: Matches<Member>,
    may_change: bool,
}

fn may_change(portal: &Portal, viewer: &Viewer) -> bool {
    viewer.caller.may(Action::ManageGroups) && portal.service.writes_directory()
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Groups> {
    let found = portal.service.groups(&viewer.caller, Some(&viewer.parameter("q")), &paging).await?;
    Ok(Groups { found, may_change: may_change(&portal, &viewer), viewer })
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<OneGroup> {
    let group = portal.service.group(&viewer.caller, &name).await?;
    let members = portal.service.members(&viewer.caller, &name, &paging).await?;
    Ok(OneGroup { group, members, may_change: may_change(&portal, &viewer), viewer })
}

async fn add(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    let new = NewGroup { name: fields.text("name"), description: fields.text("description") };
    Ok(Redirect::to(&format!("/groups/{}", portal.service.add_group(&caller, new).await?.name)))
}

async fn change(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    fields: Fields,
) -> Result<&'static str> {
    let change = GroupChange { description: fields.text("description") };
    portal.service.change_group(&caller, &name, change).await.map(|_| "The change is saved.")
}

async fn delete(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Result<Redirect> {
    portal.service.delete_group(&caller, &name).await.map(|()| Redirect::to("/groups"))
}

async fn add_member(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let (group, user) = (fields.text("group"), fields.text("user"));
    portal.service.set_member(&caller, &group, &user, true).await.map(|()| format!("{user} is in {group}."))
}

async fn remove_member(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let (group, user) = (fields.text("group"), fields.text("user"));
    portal.service.set_member(&caller, &group, &user, false).await.map(|()| format!("{user} has left {group}."))
}
