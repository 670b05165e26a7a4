//! The list of jobs.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};

use super::form::{Choice, Fields, choices, filled, number, word_choices};
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word};
use super::viewer::Viewer;
use crate::model::cluster::Feature;
use crate::model::command::{JobCommand, JobPart};
use crate::model::job::{Job, JobState};
use crate::model::{Invalid, MAX_PAGE_ITEMS, Page, Paging};
use crate::service::jobs::{Direction, JobFilter, JobSort};
use crate::service::{Action, Caller, Error, Result};
use crate::web::Portal;
use crate::web::request::Query;

const JOBS_PER_PAGE: u32 = 50;

pub fn routes() -> Router<Portal> {
    Router::new().route("/jobs", get(list)).route("/jobs/cancel", post(cancel))
}

#[derive(Template, WebTemplate)]
#[template(path = "jobs/list.html")]
struct JobList {
    viewer: Viewer,
    jobs: Page<Job>,
    sort: JobSort,
    direction: Direction,
    states: Vec<Choice>,
    /// Empty if the viewer sees only their own jobs.
    owners: Vec<Choice>,
}

async fn list(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(filter): Query<JobFilter>,
    Query(mut paging): Query<Paging>,
) -> Result<JobList> {
    paging.limit.get_or_insert(JOBS_PER_PAGE);
    let jobs = portal.service.jobs(&viewer.caller, viewer.chosen_cluster().as_deref(), &filter, &paging).await?;
    let sort = filter.sort.unwrap_or(JobSort::Id);
    let (me, owner) = (viewer.caller.person.name.as_str(), filter.owner.as_deref().unwrap_or_default());
    let other = Some((owner, owner)).filter(|_| !["", me].contains(&owner));
    let owners = [("", "Everyone's"), (me, "Mine")].into_iter().chain(other);
    let owners = choices(owners.filter(|_| portal.service.sees_others_jobs(&viewer.caller)), owner);
    let states = word_choices(JobState::ALL, filled(filter.state, JobState::as_str));
    Ok(JobList { jobs, sort, direction: filter.order.unwrap_or(sort.usual_direction()), states, owners, viewer })
}

impl JobList {
    fn is_filtered(&self) -> bool {
        self.viewer.has_any(&["q", "cluster", "state", "active", "owner", "project", "node", "cursor"])
    }

    fn may_cancel(&self, job: &Job) -> bool {
        !job.state.has_ended() && self.viewer.caller.may_for(Action::CancelJob, job)
    }
}

/// One job that cannot be canceled does not spare the others.
async fn cancel(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<String> {
    let chosen = fields.each("job", |text| {
        let (cluster, id) = text.split_once('/').ok_or("A job is written CLUSTER/ID")?;
        Ok((cluster.to_owned(), number(id)?))
    })?;
    if !(1..=MAX_PAGE_ITEMS as usize).contains(&chosen.len()) {
        return Err(Invalid::new("job", format!("Select from 1 to {MAX_PAGE_ITEMS} jobs.")).into());
    }
    let (mut canceled, mut refusal) = (0u32, None);
    for (cluster, id) in &chosen {
        match portal.service.command_job(&caller, cluster, *id, JobCommand::Cancel, JobPart::default()).await {
            Ok(_) => canceled += 1,
            Err(error @ Error::Internal(_)) => return Err(error),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    match refusal {
        None => Ok(format!("Canceled {}.", canceled.of("job"))),
        Some(error) if canceled == 0 => Err(error),
        Some(error) => Err(Error::Conflict(format!("Canceled {canceled} of {} jobs. {error}", chosen.len()))),
    }
}
