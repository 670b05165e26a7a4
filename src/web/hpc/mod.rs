//! HPC Pack's REST API. `docs/hpc-pack.md` says where it differs from the original.

mod call;
mod groups;
mod jobs;
mod metrics;
mod nodes;
mod operations;
mod paging;
mod reply;
mod tasks;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::{MethodFilter, on};
use http::request::Parts;

use self::call::{Call, Notes, number};
use self::reply::Reply;
use super::Portal;
use super::request::Body;
use crate::formats::hpc_pack::values::DATE_FORMAT;
use crate::model::person::Role;
use crate::model::shorten;
use crate::service::{Error, Result};

/// The release whose API this is. Clients choose their routes by it.
const VERSION: &str = "6.0.0.0";

/// One route takes all, because HPC Pack's paths are in any letter case.
pub fn router() -> Router<Portal> {
    let changes = MethodFilter::POST.or(MethodFilter::PUT).or(MethodFilter::PATCH).or(MethodFilter::DELETE);
    Router::new().route("/hpc/{*path}", on(MethodFilter::GET.or(changes), answer))
}

async fn answer(State(portal): State<Portal>, mut parts: Parts, Body(body): Body) -> Response {
    let reply = match Call::read(&portal, &mut parts, body).await {
        Ok(call) => route(&call, parts.method.as_str()).await,
        Err(refusal) => Err(refusal),
    };
    reply.unwrap_or_else(Reply::from).in_format_for(&parts.headers)
}

async fn route(call: &Call, method: &str) -> Result<Reply> {
    let path = call.path.to_ascii_lowercase();
    let path = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
    match (method, &path[..]) {
        ("GET", ["cluster", "version"]) => Ok(Reply::of(VERSION)),
        ("GET", ["cluster", "activeheadnode"]) => Ok(Reply::of(rustix::system::uname().nodename().to_string_lossy())),
        ("GET", ["cluster", "info", "datetimeformat"]) => Ok(Reply::of(DATE_FORMAT)),
        ("GET", ["cluster", "userroles"]) => Ok(roles(call)),

        ("GET", ["jobs"]) => jobs::list(call).await,
        ("POST", ["jobs"]) => jobs::create(call).await,
        ("POST", ["jobs", "jobfile"]) => jobs::create_from_file(call).await,
        ("GET", ["jobs", "templates"]) => jobs::templates(call).await,
        (_, ["jobs", id, rest @ ..]) => of_job(call, method, number(id)?, rest).await,

        ("GET", ["nodes"]) => nodes::list_as_properties(call).await,
        ("GET", ["nodes", "groups"]) => groups::list_as_properties(call).await,
        ("GET", ["nodes", "groups", name]) => groups::members(call, name).await,
        ("GET", ["nodes", name]) => nodes::get_as_properties(call, name).await,

        ("GET", ["cluster", "nodes"]) => nodes::list(call).await,
        ("GET", ["cluster", "nodes", "metrics"]) => metrics::of_nodes(call).await,
        ("GET", ["cluster", "nodes", "stats", "state"]) => nodes::tally(call, nodes::state).await,
        ("GET", ["cluster", "nodes", "stats", "health"]) => nodes::tally(call, nodes::health).await,
        ("GET", ["cluster", "nodes", name]) => nodes::get(call, name).await,
        ("POST", ["cluster", "nodes", name, "operations", operation]) => nodes::operate(call, name, operation).await,
        ("GET", ["cluster", "nodegroups"]) => groups::list(call).await,
        ("POST", ["cluster", "nodegroups"]) => groups::create(call).await,
        ("GET", ["cluster", "nodegroups", name]) => groups::get(call, name).await,
        ("PUT", ["cluster", "nodegroups", name]) => groups::update(call, name).await,
        ("DELETE", ["cluster", "nodegroups", name]) => groups::delete(call, name).await,
        ("GET", ["cluster", "nodegroups", name, "nodes"]) => groups::members(call, name).await,
        ("PATCH", ["cluster", "nodegroups", name, "nodes"]) => groups::move_nodes(call, name).await,
        ("GET", ["cluster", "metrics", "definitions"]) => Ok(metrics::definitions()),
        ("GET", ["cluster", "metrics", "history", name]) => metrics::history(call, name).await,
        ("GET", ["cluster", "metrics", "jobs"]) => metrics::of_jobs(call).await,
        ("GET", ["cluster", "operations"]) => operations::list(call).await,
        ("GET", ["cluster", "operations", "first"]) => operations::first(call).await,
        ("GET", ["cluster", "operations", id]) => operations::get(call, id).await,
        _ => Err(no_route(call, method)),
    }
}

async fn of_job(call: &Call, method: &str, id: i64, path: &[&str]) -> Result<Reply> {
    match (method, path) {
        ("GET", []) => jobs::get(call, id).await,
        ("PUT", []) => jobs::set(call, id).await,
        ("POST", ["submit"]) => jobs::submit(call, id).await,
        ("POST", [verb @ ("cancel" | "finish" | "requeue")]) => jobs::command(call, id, Default::default(), verb).await,
        ("GET", ["envvariables"]) => jobs::notes(call, id, Notes::Variables).await,
        ("GET", ["customproperties"]) => jobs::notes(call, id, Notes::Properties).await,
        ("POST", ["envvariables"]) => jobs::set_notes(call, id, Notes::Variables).await,
        ("POST", ["customproperties"]) => jobs::set_notes(call, id, Notes::Properties).await,
        ("GET", ["tasks"]) => tasks::list(call, id).await,
        ("POST", ["tasks"]) => tasks::add(call, id).await,
        (_, ["tasks", task, "subtasks", subtask, rest @ ..]) => {
            of_task(call, method, tasks::Id { job: id, task: number(task)?, subtask: Some(number(subtask)?) }, rest)
                .await
        }
        (_, ["tasks", task, rest @ ..]) => {
            of_task(call, method, tasks::Id { job: id, task: number(task)?, subtask: None }, rest).await
        }
        _ => Err(no_route(call, method)),
    }
}

async fn of_task(call: &Call, method: &str, id: tasks::Id, path: &[&str]) -> Result<Reply> {
    match (method, path, id.subtask) {
        ("GET", [], _) => tasks::get(call, id).await,
        ("PUT", [], _) => tasks::set(call, id).await,
        ("POST", [verb @ ("cancel" | "finish" | "requeue")], _) => tasks::command(call, id, verb).await,
        ("GET", ["envvariables"], None) => tasks::notes(call, id, Notes::Variables).await,
        ("GET", ["customproperties"], None) => tasks::notes(call, id, Notes::Properties).await,
        ("POST", ["envvariables"], None) => tasks::set_notes(call, id, Notes::Variables).await,
        ("POST", ["customproperties"], None) => tasks::set_notes(call, id, Notes::Properties).await,
        _ => Err(no_route(call, method)),
    }
}

fn no_route(call: &Call, method: &str) -> Error {
    Error::NotFound(format!("There is no route {method} /hpc/{}.", shorten(&call.path, 200)))
}

fn roles(call: &Call) -> Reply {
    let all = [(Role::User, "User"), (Role::Operator, "JobOperator"), (Role::Admin, "Administrator")];
    let held = all.iter().filter(|(role, _)| call.caller.person.roles.contains(role));
    Reply::of(Vec::from_iter(held.map(|(_, name)| name)))
}
