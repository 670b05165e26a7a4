//! Incidents and silences, and what the dashboard shows of them.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};
use jiff::SignedDuration;

use super::form::{Choice, Fields, choices, number, word_choices};
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word};
use super::viewer::Viewer;
use crate::model::alert::{AlertKind, Delivery, Incident, Member, Silence};
use crate::model::job::Job;
use crate::model::notice::Notice;
use crate::model::units::parse_duration;
use crate::model::{Invalid, Page, Paging, shorten};
use crate::service::alerts::{IncidentDetails, IncidentOutcome, NewSilence};
use crate::service::{Action, Caller, Error, Result, Service};
use crate::web::Portal;
use crate::web::request::{Path, Query};

const ON_DASHBOARD: usize = 5;
/// Of the log, before an incident opened.
const LEAD_UP: SignedDuration = SignedDuration::from_mins(10);

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/alerts", get(list))
        .route("/alerts/{id}", get(show))
        .route("/alerts/{id}/requeue", post(requeue))
        .route("/alerts/{id}/resume", post(resume))
        .route("/alerts/-/silences", post(silence))
        .route("/alerts/-/silences/{id}/end", post(end_silence))
        .route("/alerts/-/test", post(test))
}

/// The top of the dashboard.
pub struct Bulletin {
    pub notices: Vec<Notice>,
    /// Open, and not silenced.
    pub incidents: Vec<Incident>,
    pub has_more: bool,
}

impl Bulletin {
    pub async fn of(service: &Service, caller: &Caller) -> Result<Self> {
        let mut incidents = Vec::new();
        if caller.may(Action::ViewAlerts) {
            incidents = service.incidents(caller, Some(true), &Paging::default()).await?.items;
        }
        incidents.retain(|incident| !incident.silenced);
        let has_more = incidents.len() > ON_DASHBOARD;
        incidents.truncate(ON_DASHBOARD);
        Ok(Self { notices: service.current_notices().await?, incidents, has_more })
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "watching/alerts.html")]
struct AlertList {
    viewer: Viewer,
    open: Page<Incident>,
    past: Page<Incident>,
    silences: Vec<Silence>,
    recipients: Vec<String>,
    kinds: Vec<Choice>,
    clusters: Vec<Choice>,
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(mut paging): Query<Paging>) -> Result<AlertList> {
    let (service, caller) = (&portal.service, &viewer.caller);
    paging.limit.get_or_insert(20);
    let any = |label| choices([("", label)], "").into_iter();
    Ok(AlertList {
        open: service.incidents(caller, Some(true), &Paging::default()).await?,
        past: service.incidents(caller, Some(false), &paging).await?,
        silences: service.silences(caller).await?,
        recipients: service.recipients_of_alerts(caller)?,
        kinds: any("Any kind").chain(word_choices(AlertKind::ALL, "")).collect(),
        clusters: any("Any cluster").chain(viewer.cluster_choices()).collect(),
        viewer,
    })
}

#[derive(Template, WebTemplate)]
#[template(path = "watching/incident.html")]
struct IncidentPage {
    viewer: Viewer,
    incident: Incident,
    members: Vec<Member>,
    deliveries: Vec<Delivery>,
    jobs: Page<Job>,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path(id): Path<i64>,
    Query(paging): Query<Paging>,
) -> Result<IncidentPage> {
    let IncidentDetails { incident, members, deliveries } = portal.service.incident(&viewer.caller, id).await?;
    let jobs = portal.service.incident_jobs(&viewer.caller, id, &paging).await?;
    Ok(IncidentPage { viewer, incident, members, deliveries, jobs })
}

impl IncidentPage {
    fn has_nodes(&self) -> bool {
        !self.incident.nodes.is_empty()
    }

    fn log(&self, node: &str) -> String {
        let Incident { opened_at, ended_at, cause, .. } = &self.incident;
        let to = ended_at.map(|end| format!("&to={:.0}", end + SignedDuration::from_mins(1))).unwrap_or_default();
        let node = if node.is_empty() { String::new() } else { format!("&cluster={}&node={node}", cause.cluster) };
        format!("/logs?from={:.0}{to}{node}", *opened_at - LEAD_UP)
    }
}

impl Word for AlertKind {}

impl Link for Incident {
    fn url(&self) -> String {
        format!("/alerts/{}", self.id)
    }
}

fn summed_up(IncidentOutcome { done, refusals }: IncidentOutcome, verb: &str, noun: &str) -> Result<String> {
    match refusals.first() {
        None => Ok(format!("{verb} {}.", done.of(noun))),
        Some(first) => {
            Err(Error::Conflict(format!("{verb} {done} of {} {noun}s. {first}", done as usize + refusals.len())))
        }
    }
}

async fn requeue(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>, fields: Fields) -> Result<String> {
    summed_up(portal.service.requeue_after(&caller, id, &fields.each("job", number)?).await?, "Requeued", "job")
}

async fn resume(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>, fields: Fields) -> Result<String> {
    if !fields.has("node") {
        return Err(Invalid::new("node", "Select the nodes to resume.").into());
    }
    summed_up(portal.service.resume_after(&caller, id, fields.all("node")).await?, "Resumed", "node")
}

async fn silence(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let new = NewSilence {
        incident: fields.optional("incident", number)?,
        cluster: fields.stated("cluster"),
        kind: fields.optional("kind", str::parse)?,
        nodes: fields.text("nodes"),
        seconds: fields.required("seconds", parse_duration)?,
        reason: fields.text("reason"),
    };
    Ok(format!("Silenced {}.", shorten(&portal.service.silence(&caller, new).await?.scope(), 200)))
}

async fn end_silence(State(portal): State<Portal>, caller: Caller, Path(id): Path<i64>) -> Result<&'static str> {
    portal.service.end_silence(&caller, id).await.map(|()| "The silence has ended.")
}

async fn test(State(portal): State<Portal>, caller: Caller) -> Result<String> {
    let tried = portal.service.test_alerts(&caller).await?;
    match tried.iter().find(|it| it.sent_at.is_none()) {
        Some(it) => Err(Error::Conflict(format!("The test did not reach {}: {}.", it.recipient, it.failure))),
        None => Ok(format!("Sent a test to {}.", (tried.len() as u64).of("recipient"))),
    }
}
