//! The page of reports.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};
use serde::Deserialize;
use serde_json::json;

use super::charts::query_of;
use super::form::{Choice, word_choices};
use super::show::{Amount, Figure, Word};
use super::viewer::Viewer;
use crate::model::Paging;
use crate::model::report::{Grouping, Period, Report, ReportFilter, WastefulJob};
use crate::service::{Action, Error, Result};
use crate::web::Portal;
use crate::web::request::Query;

const WASTEFUL_JOBS_SHOWN: u32 = 10;

pub fn routes() -> Router<Portal> {
    Router::new().route("/reports", get(show))
}

#[derive(Deserialize)]
struct By {
    by: Option<Grouping>,
}

#[derive(Template, WebTemplate)]
#[template(path = "reports/reports.html")]
struct Reports {
    viewer: Viewer,
    by: Grouping,
    groupings: Vec<Choice>,
    /// The usual ones: a label, the first day and the last.
    periods: Vec<(&'static str, String, String)>,
    /// The first and the last of the period shown.
    days: (String, String),
    query: String,
    /// A period that is half typed is no reason to leave the page.
    found: Result<Found, String>,
}

struct Found {
    usage: Report,
    waste: Vec<WastefulJob>,
    /// As JSON.
    charts: String,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(By { by }): Query<By>,
    Query(filter): Query<ReportFilter>,
    Query(paging): Query<Paging>,
) -> Result<Reports> {
    let (service, caller, zone) = (&portal.service, &viewer.caller, TimeZone::system());
    let sees_all = caller.may(Action::ReadReports);
    let by = by.unwrap_or(if sees_all { Grouping::User } else { Grouping::Project });
    let mut days = (viewer.parameter("from"), viewer.parameter("to"));
    let found = match service.report(caller, &filter, by, Some(&paging)).await {
        Ok(usage) => {
            let Period { from, to } = usage.period;
            // An edge may have been moved back to a whole hour.
            let day = |time: Timestamp, by| zone.to_datetime(time.checked_add(by).unwrap_or(time)).date().to_string();
            days = (day(from, SignedDuration::from_mins(59)), day(to, SignedDuration::from_mins(-1)));
            let step = match to.duration_since(from).as_hours() / 24 {
                ..=2 => Grouping::Hour,
                3..=200 => Grouping::Day,
                _ => Grouping::Month,
            };
            let rows = service.report(caller, &filter, step, None).await?.items;
            let waste = service.wasteful_jobs(caller, &filter, &Paging::first(WASTEFUL_JOBS_SHOWN)).await?.items;
            let (first, last) = if step == Grouping::Hour { (from.to_string(), to.to_string()) } else { days.clone() };
            let charts = json!({"step": step, "first": first, "last": last, "rows": rows}).to_string();
            Ok(Found { usage, waste, charts })
        }
        Err(Error::Invalid(fault)) => Err(fault.message),
        Err(other) => return Err(other),
    };
    let offered = Grouping::ALL.iter().copied().filter(|it| sees_all || *it != Grouping::User);
    Ok(Reports {
        groupings: word_choices(&offered.collect::<Vec<_>>(), by),
        periods: periods(zone.to_datetime(Timestamp::now()).date()),
        query: query_of(&viewer, &["from", "to", "cluster", "user", "project"]),
        by,
        days,
        found,
        viewer,
    })
}

fn periods(today: Date) -> Vec<(&'static str, String, String)> {
    let last_month = today.first_of_month() - 1.day();
    let all = [
        ("Today", today, today),
        ("7 days", today - 6.days(), today),
        ("30 days", today - 29.days(), today),
        ("This month", today.first_of_month(), today),
        ("Last month", last_month.first_of_month(), last_month),
        ("This year", today.first_of_year(), today),
    ];
    all.map(|(label, from, to)| (label, from.to_string(), to.to_string())).into()
}

impl Reports {
    fn is_shown(&self, from: &str, to: &str) -> bool {
        (from, to) == (&self.days.0, &self.days.1)
    }

    /// The same report, of one row alone.
    fn narrowed(&self, name: &str) -> Option<String> {
        Some(match self.by {
            Grouping::User => self.viewer.with_all(&[("user", name), ("by", "project")]),
            Grouping::Project | Grouping::Cluster => self.viewer.with_all(&[(self.by.as_str(), name), ("by", "")]),
            Grouping::Day | Grouping::Month => self.viewer.with_all(&[("from", name), ("to", name), ("by", "")]),
            Grouping::Group | Grouping::Hour => return None,
        })
    }
}

impl Word for Grouping {}
