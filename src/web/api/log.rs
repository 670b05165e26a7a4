//! The log.

use axum::extract::State;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::model::log::{LogEntry, LogFilter};
use crate::model::{Page, Paging};
use crate::service::Caller;
use crate::web::Portal;
use crate::web::request::{Json, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new().routes(routes!(search_log))
}

/// Search the log of the head, the agents, the jobs, the audit trail and followed files, newest first
#[utoipa::path(get, path = "/logs", tag = "logs", params(LogFilter, Paging),
    responses((status = OK, body = Page<LogEntry>)))]
async fn search_log(
    State(portal): State<Portal>,
    caller: Caller,
    Query(filter): Query<LogFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Page<LogEntry>> {
    portal.service.log(&caller, &filter, &paging).await.map(Json)
}
