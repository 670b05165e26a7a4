//! The API. A handler's attribute declares its route and its part of the OpenAPI document at once.

mod alerts;
mod amendments;
mod apps;
mod charts;
mod commands;
mod diagnostics;
mod files;
mod groups;
mod help_desk;
mod job_files;
mod jobs;
mod launches;
mod log;
mod nodes;
mod notices;
mod outlines;
mod output;
mod own_account;
mod people;
mod personal_templates;
mod pools;
mod rules;
mod shells;
mod site;
mod tasks;

use axum::Router;
use axum::routing::{any, get};
use http::{Method, StatusCode, Uri};
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;

use super::Portal;
use super::problem::{self, Problem};
use super::request::Json;
use crate::model::{Page, shorten};

const PREFIX: &str = "/api/v1";

type Reply<T> = crate::service::Result<Json<T>>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Nodehouse",
        version = "1",
        description = "Jobs, nodes and people of a Nodehouse portal. In a path, `default` names the default cluster.",
    ),
    components(schemas(Problem)),
    security(("token" = [])),
)]
struct Frame;

pub fn router() -> Router<Portal> {
    let (routes, _) = described_routes().split_for_parts();
    routes
        .route("/api/v1/openapi.json", get(async || Json(document())))
        .method_not_allowed_fallback(wrong_method)
        .route("/api/{*rest}", any(unknown))
}

fn described_routes() -> OpenApiRouter<Portal> {
    let subjects = [
        site::routes(),
        charts::routes(),
        people::routes(),
        help_desk::routes(),
        groups::routes(),
        own_account::routes(),
        jobs::routes(),
        apps::routes(),
        personal_templates::routes(),
        job_files::routes(),
        commands::routes(),
        amendments::routes(),
        rules::routes(),
        tasks::routes(),
        outlines::routes(),
        output::routes(),
        nodes::routes(),
        pools::routes(),
        log::routes(),
        alerts::routes(),
        diagnostics::routes(),
        notices::routes(),
        files::routes(),
        shells::routes(),
        launches::routes(),
    ];
    let routes = subjects.into_iter().fold(OpenApiRouter::new(), OpenApiRouter::merge);
    OpenApiRouter::with_openapi(Frame::openapi()).nest(PREFIX, routes)
}

/// With what is the same for every operation: the token, and the shape of a refusal.
fn document() -> utoipa::openapi::OpenApi {
    let mut document = described_routes().into_openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal = ResponseBuilder::new().description("Refused, or failed").content(problem::MEDIA_TYPE, problem);
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", token);
    components.responses.insert("Problem".into(), refusal.into());
    for path in document.paths.paths.values_mut() {
        for operation in
            [&mut path.get, &mut path.post, &mut path.put, &mut path.patch, &mut path.delete].into_iter().flatten()
        {
            operation.responses.responses.insert("default".into(), Ref::from_response_name("Problem").into());
        }
    }
    document
}

/// A list that is bounded by nature, in the shape of all lists.
fn whole<T>(items: Vec<T>) -> Json<Page<T>> {
    Json(Page { items, next: None })
}

async fn unknown(uri: Uri) -> Problem {
    let path = shorten(uri.path(), 200);
    Problem::new(StatusCode::NOT_FOUND, format!("The API has no route {path}. {PREFIX}/openapi.json lists them all."))
}

async fn wrong_method(method: Method, uri: Uri) -> Problem {
    let path = shorten(uri.path(), 200);
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, format!("{path} does not take {method}; see the Allow header."))
}
