//! The dashboard.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;

use super::alerts::Bulletin;
use super::show::{Figure, JobSummary, Link, Moment, Tag};
use super::viewer::Viewer;
use crate::model::cluster::{Cluster, ClusterKind, Feature};
use crate::model::job::{Job, JobState};
use crate::model::metric::Metric;
use crate::model::node::{Health, Node, NodeState};
use crate::model::{Page, Paging};
use crate::service::jobs::{Direction, JobFilter};
use crate::service::nodes::{FirstStep, NodeFilter};
use crate::service::overview::{NodeTally, Overview};
use crate::service::{Action, Result};
use crate::web::Portal;

const JOBS_SHOWN: u32 = 8;
const QUEUED_SHOWN: u32 = 4;
const TROUBLES_SHOWN: u32 = 3;

pub fn routes() -> Router<Portal> {
    Router::new().route("/", get(show))
}

#[derive(Template, WebTemplate)]
#[template(path = "dashboard.html")]
struct Dashboard {
    viewer: Viewer,
    bulletin: Bulletin,
    overview: Overview,
    /// In the order of the viewer's clusters.
    loads: Vec<Overview>,
    /// Nodes that wait for the viewer's approval. Silent ones are alerts.
    troubled: Vec<Node>,
    first_steps: Vec<FirstStep>,
    queue: Page<Job>,
    jobs: Page<Job>,
}

async fn show(State(portal): State<Portal>, viewer: Viewer) -> Result<Dashboard> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let mut troubled = Vec::<Node>::new();
    if caller.may(Action::ApproveNode) {
        let filter = NodeFilter { state: Some(NodeState::Unapproved), health: Some(Health::Ok), ..Default::default() };
        troubled = service.nodes(caller, None, &filter, &Paging::first(TROUBLES_SHOWN)).await?.items;
    }
    let queued = JobFilter { state: Some(JobState::Queued), order: Some(Direction::Ascending), ..Default::default() };
    let own = JobFilter { owner: Some(caller.person.name.clone()), ..Default::default() };
    let mut loads = Vec::new();
    for cluster in &viewer.clusters {
        loads.push(service.overview(caller, &cluster.name).await?);
    }
    Ok(Dashboard {
        bulletin: Bulletin::of(service, caller).await?,
        overview: Overview::sum(loads.iter()),
        loads,
        troubled,
        first_steps: if caller.may(Action::InviteNode) { service.first_steps(caller).await? } else { Vec::new() },
        queue: service.jobs(caller, None, &queued, &Paging::first(QUEUED_SHOWN)).await?,
        jobs: service.jobs(caller, None, &own, &Paging::first(JOBS_SHOWN)).await?,
        viewer,
    })
}

impl Dashboard {
    fn is_next_step(&self, index: &usize) -> bool {
        self.first_steps.iter().position(|step| !step.done) == Some(*index)
    }

    fn clusters(&self) -> impl Iterator<Item = (&Cluster, &Overview)> {
        self.viewer.clusters.iter().zip(&self.loads)
    }

    /// Completes a heading, where it could be of another cluster too.
    fn of(&self, cluster: &Cluster) -> String {
        if self.viewer.has_several_clusters() { format!(" of {}", cluster.name) } else { String::new() }
    }

    fn nodes_where(&self, holds: impl Fn(&NodeTally) -> bool) -> u32 {
        self.overview.nodes.iter().filter(|it| holds(it)).map(|it| it.nodes).sum()
    }

    fn all_nodes(&self) -> u32 {
        self.nodes_where(|_| true)
    }

    fn online_nodes(&self) -> u32 {
        self.nodes_where(|it| it.state == NodeState::Online && it.health == Health::Ok)
    }

    /// For each way of not being online that occurs: its class, its count in words, and the list's filter.
    fn other_nodes(&self) -> Vec<(&'static str, String, String)> {
        let online_but = |health| self.nodes_where(|it| it.state == NodeState::Online && it.health == health);
        let silent = [Health::Unreachable, Health::Lost]
            .map(|health| (health.look().0, online_but(health), "state=online&health", health.as_str()));
        let idle = NodeState::ALL.iter().filter(|state| **state != NodeState::Online);
        let idle =
            idle.map(|state| (state.look().0, self.nodes_where(|it| it.state == *state), "state", state.as_str()));
        let found = silent.into_iter().chain(idle).filter(|(_, nodes, ..)| *nodes > 0);
        found
            .map(|(class, nodes, name, word)| (class, format!("{} {word}", nodes.grouped()), format!("{name}={word}")))
            .collect()
    }
}
