//! The log.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use jiff::{SignedDuration, Timestamp};

use super::form::{Choice, choices, filled};
use super::show::{BAD, Moment, Tag, WARNING, Word};
use super::viewer::Viewer;
use crate::model::log::{LogEntry, LogFilter, LogLine, LogSource, Severity};
use crate::model::{Page, Paging};
use crate::service::Result;
use crate::web::Portal;
use crate::web::request::Query;

/// Before and after a line.
const SURROUNDINGS: SignedDuration = SignedDuration::from_secs(30);

pub fn routes() -> Router<Portal> {
    Router::new().route("/logs", get(show))
}

#[derive(Template, WebTemplate)]
#[template(path = "log.html")]
struct LogPage {
    viewer: Viewer,
    entries: Page<LogEntry>,
    severities: Vec<Choice>,
    sources: Vec<Choice>,
    /// Each end of the period: its field, its label and its value.
    times: [(&'static str, &'static str, Option<Timestamp>); 2],
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(filter): Query<LogFilter>,
    Query(paging): Query<Paging>,
) -> Result<LogPage> {
    let entries = portal.service.log(&viewer.caller, &filter, &paging).await?;
    let severities = [("", "Any severity"), ("warning", "Warnings and errors"), ("error", "Errors")];
    let sources = LogSource::ALL.iter().map(|it| (it, it.word()));
    Ok(LogPage {
        viewer,
        entries,
        severities: choices(severities, filled(filter.severity, Severity::as_str)),
        sources: choices(sources, filled(filter.source, LogSource::as_str)),
        times: [("from", "From", filter.from), ("to", "To", filter.to)],
    })
}

impl LogPage {
    fn is_filtered(&self) -> bool {
        self.viewer.has_any(&["q", "from", "to", "severity", "source", "cluster", "node", "job", "user", "cursor"])
    }

    /// This view, narrowed to a node or a job of a line's cluster.
    fn narrowed(&self, line: &LogLine, name: &str, value: impl ToString) -> String {
        let cluster = line.cluster.as_deref().filter(|_| self.viewer.has_several_clusters()).unwrap_or_default();
        self.viewer.with_all(&[("cluster", cluster), (name, &value.to_string())])
    }
}

fn surroundings(line: &LogLine) -> String {
    format!("/logs?from={:.0}&to={:.0}", line.at - SURROUNDINGS, line.at + SURROUNDINGS)
}

impl Word for Severity {}

impl Word for LogSource {
    fn word(&self) -> String {
        match self {
            Self::Head => "Head",
            Self::Agent => "Agent",
            Self::Job => "Job",
            Self::File => "File or journal",
            Self::Audit => "Audit",
        }
        .into()
    }
}

impl Tag for Severity {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Info => ("off", "i"),
            Self::Warning => WARNING,
            Self::Error => BAD,
        }
    }
}
