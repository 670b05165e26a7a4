//! One command on many nodes: the form, and what comes of it.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use crate::model::node_template::ROOT;
use crate::model::{Page, Paging, shorten, units};
use crate::service::nodes::{NewNodeRun, NodeRun, NodeRunResult, NodeRunState, NodeSelection};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::{Choice, Fields, choices};
use crate::web::pages::show::{BAD, Figure, GOOD, Moment, RUNNING, Tag, WAITING, Word};
use crate::web::pages::viewer::Viewer;
use crate::web::request::{Path, Query};

const RESULTS_SHOWN: u32 = 20;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/clusrun", get(form).post(start))
        .route("/clusrun/{id}", get(show))
        .route("/clusrun/{id}/cancel", post(cancel))
}

impl Word for NodeRunState {}

impl Tag for NodeRunState {
    fn look(&self) -> (&'static str, &'static str) {
        match self {
            Self::Waiting => WAITING,
            Self::Running => RUNNING,
            Self::Succeeded => GOOD,
            Self::Failed => BAD,
        }
    }
}

fn state(run: &NodeRun) -> NodeRunState {
    match (run.ended_at, run.failed) {
        (None, _) => NodeRunState::Running,
        (_, 0) => NodeRunState::Succeeded,
        _ => NodeRunState::Failed,
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/clusrun.html")]
struct RunForm {
    viewer: Viewer,
    given: NewNodeRun,
    clusters: Vec<Choice>,
    groups: Vec<Choice>,
    runs: Vec<NodeRun>,
}

async fn form(State(portal): State<Portal>, viewer: Viewer) -> Result<RunForm> {
    let runs = portal.service.node_runs(&viewer.caller)?;
    let listed = |nodes| NodeSelection { nodes: Some(nodes), ..Default::default() };
    let (cluster, given) = match runs.iter().find(|run| run.id == viewer.parameter("again")).cloned() {
        Some(NodeRun { cluster, command, account, work_dir, time_limit_seconds, nodes, .. }) => {
            let root = account == ROOT && viewer.caller.person.account.as_deref() != Some(ROOT);
            (cluster, NewNodeRun { select: listed(nodes), command, root, work_dir, time_limit_seconds })
        }
        None => (
            viewer.parameter("cluster"),
            NewNodeRun { select: listed(viewer.parameter("nodes")), ..Default::default() },
        ),
    };
    let groups = portal.service.node_groups(&viewer.caller, None).await?;
    let groups = [("", "Any")].into_iter().chain(groups.iter().map(|group| (group.as_str(), group.as_str())));
    let clusters = choices(viewer.clusters.iter().map(|it| (&it.name, &it.name)), cluster);
    Ok(RunForm { given, clusters, groups: choices(groups, ""), runs, viewer })
}

async fn start(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Redirect> {
    let select = NodeSelection {
        nodes: fields.stated("nodes"),
        exclude: fields.stated("exclude"),
        group: fields.stated("group"),
        ..Default::default()
    };
    // The form says that a * means all of them.
    let select = if fields.text("nodes") == "*" { NodeSelection { all: true, nodes: None, ..select } } else { select };
    let limit = fields.optional("time_limit_seconds", units::parse_duration)?;
    let new = NewNodeRun {
        select,
        command: fields.exact("command").into(),
        root: fields.has("root"),
        work_dir: fields.text("work_dir"),
        time_limit_seconds: limit.unwrap_or(NewNodeRun::default().time_limit_seconds),
    };
    let run = portal.service.start_node_run(&caller, &super::cluster_in(&fields), new).await?;
    Ok(Redirect::to(&format!("/clusrun/{}", run.id)))
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/clusrun_results.html")]
struct RunPage {
    viewer: Viewer,
    run: NodeRun,
    results: Page<NodeRunResult>,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path(id): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<RunPage> {
    // In this order, so that a run which shows as ended has all of its output.
    let run = portal.service.node_run(&viewer.caller, &id)?;
    let results =
        portal.service.node_run_results(&viewer.caller, &id, &Paging { limit: Some(RESULTS_SHOWN), ..paging })?;
    Ok(RunPage { viewer, run, results })
}

async fn cancel(State(portal): State<Portal>, caller: Caller, Path(id): Path<String>) -> Result<String> {
    portal.service.cancel_node_run(&caller, &id).await.map(|_| "The command is killed wherever it still runs.".into())
}
