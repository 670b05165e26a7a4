//! People: where they come from, how the help desk gets them back in, and their administration.

#[cfg(feature = "lab")]
mod administration;
#[cfg(feature = "lab")]
mod browser;
#[cfg(feature = "lab")]
mod directory;
#[cfg(feature = "lab")]
mod help_desk;
mod local;
#[cfg(feature = "lab")]
mod second_factor;
#[cfg(feature = "lab")]
mod self_service;
#[cfg(feature = "lab")]
mod single_sign_on;

use serde_json::{Value, json};

use crate::harness::*;

const ME: &str = "/api/v1/me";
const NEW_PASSWORD: &str = "Other \"Pass\" é-5678";

/// One of the help desk's actions, such as `unlock`.
async fn act(desk: &Client, name: &str, action: &str) -> Reply {
    desk.post(&format!("/api/v1/users/{name}/{action}"), json!({"ticket": "T-17"})).await
}

async fn change(portal: &Portal, name: &str, change: Value) -> Reply {
    portal.admin.send(Method::PATCH, &format!("/api/v1/users/{name}"), change).await
}

async fn diagnosis(desk: &Client, name: &str) -> Value {
    desk.get(&format!("/api/v1/users/{name}/diagnosis")).await.ok()
}

async fn obstacles(desk: &Client, name: &str) -> Vec<String> {
    each(diagnosis(desk, name).await["obstacles"].as_array().unwrap(), "kind")
}

/// The logins that a search finds, given its query string.
async fn found(desk: &Client, query: &str) -> Vec<String> {
    each(&desk.list(&format!("/api/v1/user-search?limit=1000&{query}")).await, "name")
}

fn each(items: &[Value], field: &str) -> Vec<String> {
    items.iter().map(|item| item[field].as_str().unwrap().into()).collect()
}

/// The form that follows a sign-in with a password that must be replaced.
async fn replace_password(portal: &Portal, name: &str, current: &str, new: &str) -> Reply {
    let fields = [("username", name), ("current", current), ("password", new), ("again", new)];
    portal.anonymous.form("/login/password", &fields).await
}

async fn use_link(portal: &Portal, link: &str, new: &str) -> Reply {
    let fields = [("token", link.split_once("token=").unwrap().1), ("password", new), ("again", new)];
    portal.anonymous.form("/login/reset", &fields).await
}

/// All that the head has written down: its database and its log.
fn written(portal: &Portal) -> String {
    let files = std::fs::read_dir(portal.sandbox.path("data")).unwrap().map(|file| file.unwrap().path());
    let stored: Vec<_> = files.filter(|file| file.is_file()).flat_map(|file| std::fs::read(file).unwrap()).collect();
    String::from_utf8_lossy(&stored).into_owned() + &portal.head.log()
}
