//! Charts, the heat map and reports.

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::model::metric::{Chart, Unit};
use crate::model::report::{Grouping, Report, ReportFilter, WastefulJob};
use crate::model::{MAX_PAGE_ITEMS, Page, Paging};
use crate::service::charts::{ChartQuery, HeatMap, HeatMapFilter};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::csv::{self, Wanted};
use crate::web::request::{Json, Query};

#[rustfmt::skip]
const USAGE_COLUMNS: [&str; 14] = [
    "name", "core_hours", "gpu_hours", "cost", "cpu_percent", "started_jobs", "finished_jobs", "failed_jobs",
    "canceled_jobs", "mean_wait_seconds", "longest_wait_seconds", "utilisation_percent", "gpu_utilisation_percent",
    "availability_percent",
];
#[rustfmt::skip]
const WASTE_COLUMNS: [&str; 14] = [
    "cluster", "id", "name", "owner", "project", "ended_at", "cores", "core_hours", "idle_core_hours", "cpu_percent",
    "gpu_hours", "cost", "peak_memory_mb", "held_memory_mb",
];

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(get_chart))
        .routes(routes!(get_heat_map))
        .routes(routes!(get_usage_report))
        .routes(routes!(list_wasteful_jobs))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct By {
    /// Defaults to `user`.
    #[param(inline)]
    by: Option<Grouping>,
}

fn cells(item: &impl Serialize, columns: &[&str]) -> Vec<Value> {
    let mut fields = json!(item);
    columns.iter().map(|column| fields[column].take()).collect()
}

/// Get metrics over time: of all clusters, or of one cluster, group, node or job
#[utoipa::path(get, path = "/charts", tag = "charts", params(ChartQuery, Wanted),
    responses((status = OK, content((Chart = "application/json"), (String = "text/csv")))))]
async fn get_chart(
    State(portal): State<Portal>,
    caller: Caller,
    Query(query): Query<ChartQuery>,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    let chart = portal.service.chart(&caller, &query).await?;
    if !wanted.is_csv() {
        return Ok(Json(chart).into_response());
    }
    let headings = chart.series.iter().map(|it| match it.unit {
        Unit::Count => it.metric.to_string(),
        unit => format!("{}_{unit}", it.metric),
    });
    let headings: Vec<_> = ["time".into()].into_iter().chain(headings).collect();
    let rows = chart.times.iter().enumerate().map(|(index, at)| {
        // As a wider number, it would show digits that were never measured.
        let values = chart.series.iter().map(|it| json!(it.values[index].map(|value| value.to_string())));
        [json!(Timestamp::from_second(*at).ok())].into_iter().chain(values).collect()
    });
    Ok(csv::download("chart", &headings.iter().map(String::as_str).collect::<Vec<_>>(), rows))
}

/// Get one metric of every node, as it is now
#[utoipa::path(get, path = "/heat-map", tag = "charts", params(HeatMapFilter), responses((status = OK, body = HeatMap)))]
async fn get_heat_map(
    State(portal): State<Portal>,
    caller: Caller,
    Query(filter): Query<HeatMapFilter>,
) -> Reply<HeatMap> {
    portal.service.heat_map(&caller, &filter).await.map(Json)
}

/// Get what was used in a period. As CSV it has all of its rows, and no total
#[utoipa::path(get, path = "/reports/usage", tag = "charts", params(By, ReportFilter, Paging, Wanted),
    responses((status = OK, content((Report = "application/json"), (String = "text/csv")))))]
async fn get_usage_report(
    State(portal): State<Portal>,
    caller: Caller,
    Query(By { by }): Query<By>,
    Query(filter): Query<ReportFilter>,
    Query(paging): Query<Paging>,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    let by = by.unwrap_or(Grouping::User);
    let report = portal.service.report(&caller, &filter, by, Some(&paging).filter(|_| !wanted.is_csv())).await?;
    if !wanted.is_csv() {
        return Ok(Json(report).into_response());
    }
    let mut headings = USAGE_COLUMNS;
    headings[0] = by.as_str();
    Ok(csv::download(&format!("usage-by-{by}"), &headings, report.items.iter().map(|row| cells(row, &USAGE_COLUMNS))))
}

/// List the jobs that left most of their cores' time unused, the worst first. As CSV it has the first 1,000
#[utoipa::path(get, path = "/reports/waste", tag = "charts", params(ReportFilter, Paging, Wanted),
    responses((status = OK, content((Page<WastefulJob> = "application/json"), (String = "text/csv")))))]
async fn list_wasteful_jobs(
    State(portal): State<Portal>,
    caller: Caller,
    Query(filter): Query<ReportFilter>,
    Query(paging): Query<Paging>,
    Query(wanted): Query<Wanted>,
) -> Result<Response> {
    if !wanted.is_csv() {
        return Ok(Json(portal.service.wasteful_jobs(&caller, &filter, &paging).await?).into_response());
    }
    let jobs = portal.service.wasteful_jobs(&caller, &filter, &Paging::first(MAX_PAGE_ITEMS)).await?;
    Ok(csv::download("wasteful-jobs", &WASTE_COLUMNS, jobs.items.iter().map(|job| cells(job, &WASTE_COLUMNS))))
}
