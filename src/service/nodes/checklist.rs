//! The way from an empty portal to a first job.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::Paging;
use crate::model::cluster::Feature;
use crate::model::job::JobState;
use crate::model::node::{Health, NodeState};
use crate::service::jobs::JobFilter;
use crate::service::{Action, Caller, Result, Service};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FirstStep {
    pub title: String,
    pub done: bool,
    pub advice: String,
    /// The page on which it is done.
    pub page: String,
}

impl Service {
    /// For the default cluster. Empty once any job has finished.
    pub async fn first_steps(&self, caller: &Caller) -> Result<Vec<FirstStep>> {
        caller.permit(Action::InviteNode)?;
        let finished = JobFilter { state: Some(JobState::Finished), ..Default::default() };
        if !self.jobs(caller, None, &finished, &Paging::first(1)).await?.items.is_empty() {
            return Ok(Vec::new());
        }
        let cluster = self.cluster("default")?;
        let tallies = self.store.node_tallies(Some(&cluster.name)).await?;
        let has_login = !self.store.login_nodes(&cluster.name).await?.is_empty();
        let step = |title: &str, done, advice: &str, page: &str| FirstStep {
            title: title.into(),
            done,
            advice: advice.into(),
            page: page.into(),
        };
        let mut steps = Vec::new();
        if cluster.has(Feature::ComputeAgents) {
            let is_approved = tallies.iter().any(|it| it.state != NodeState::Unapproved);
            let is_online =
                tallies.iter().any(|it| (it.state, it.health) == (NodeState::Online, Health::Ok) && it.cores > 0);
            steps.extend([
                step(
                    "Let a node join",
                    !tallies.is_empty(),
                    "Choose Add nodes, and paste the command on a machine.",
                    "/nodes",
                ),
                step("Accept it", is_approved, "A node is given nothing until it is approved.", "/nodes"),
                step("Put it in service", is_online, "Jobs start on compute nodes that are online.", "/nodes"),
                step(
                    "Have a login node",
                    has_login,
                    "It gives people their shells and files. A compute node can be one too.",
                    "/nodes",
                ),
            ]);
        } else {
            let status = cluster.backend.status();
            steps.extend([
                step(
                    "Have a login node",
                    has_login,
                    "Choose Add nodes, paste the command on a login node of Slurm, and approve it.",
                    "/nodes",
                ),
                step(
                    "Reach Slurm",
                    status.problem.is_empty(),
                    &format!("{} See the cluster's account and path in the head's settings.", status.problem),
                    "/nodes",
                ),
            ]);
        }
        let own_page = format!("/users/{}", caller.person.name);
        steps.extend([
            step(
                "Give yourself an OS account",
                caller.person.account.is_some(),
                "Jobs run as their owner's account, which the nodes must have.",
                &own_page,
            ),
            step(
                "Run a first job",
                false,
                "This list goes away once a job has finished.",
                "/jobs/new?command=hostname",
            ),
        ]);
        Ok(steps)
    }
}
