//! Projects: the list, and one project's use and jobs.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};

use super::{Listing, back_to, deleting, name_in, read_limits, read_members};
use crate::model::cluster::Feature;
use crate::model::job::{Job, JobState};
use crate::model::rulebook::{Budget, BudgetPeriod, Project, ProjectUse};
use crate::model::{Page, Paging};
use crate::service::jobs::JobFilter;
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::{Choice, Fields, choices, filled, number};
use crate::web::pages::show::{Figure, JobSummary, Link, Moment, Tag};
use crate::web::pages::viewer::Viewer;
use crate::web::request::{Path, Query};

const PER_PAGE: u32 = 25;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/projects", get(list))
        .route("/clusters/{cluster}/projects", post(save))
        .route("/clusters/{cluster}/projects/{name}", get(show))
        .route("/clusters/{cluster}/projects/{name}/delete", deleting::<Project>("/projects"))
}

#[derive(Template, WebTemplate)]
#[template(path = "policy/projects.html")]
struct Projects {
    viewer: Viewer,
    list: Listing<Project>,
    /// Of each in the list.
    uses: Vec<ProjectUse>,
    form: Project,
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Projects> {
    let list = Listing::<Project>::load(&portal.service, &viewer, &Paging { limit: Some(PER_PAGE), ..paging })?;
    let mut uses = Vec::new();
    for project in &list.rules.items {
        uses.push(portal.service.project_use(&viewer.caller, &list.cluster.name, &project.name).await?);
    }
    Ok(Projects { form: list.edited.clone().unwrap_or_default(), viewer, list, uses })
}

impl Projects {
    fn periods(&self) -> Vec<Choice> {
        choices([(BudgetPeriod::AllTime, "All time"), (BudgetPeriod::Month, "Each month")], self.form.budget.period)
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "policy/project.html")]
struct ProjectPage {
    viewer: Viewer,
    cluster: String,
    project: Project,
    used: ProjectUse,
    jobs: Page<Job>,
    /// Otherwise it shows only the viewer's own jobs and use.
    with_owner: bool,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path((cluster, name)): Path<(String, String)>,
    Query(paging): Query<Paging>,
) -> Result<ProjectPage> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let (project, with_owner) =
        (service.rule::<Project>(caller, &cluster, &name)?, service.oversees(caller, &cluster, &name));
    let owner = (!with_owner).then(|| caller.person.name.clone());
    let filter = JobFilter { project: Some(project.name.clone()), owner, ..JobFilter::default() };
    let jobs = service.jobs(caller, Some(&cluster), &filter, &Paging { limit: Some(PER_PAGE), ..paging }).await?;
    let used = service.project_use(caller, &cluster, &name).await?;
    Ok(ProjectPage {
        cluster: service.describe_cluster(caller, &cluster)?.name,
        viewer,
        project,
        used,
        jobs,
        with_owner,
    })
}

async fn save(portal: State<Portal>, caller: Caller, Path(cluster): Path<String>, fields: Fields) -> Result<Redirect> {
    let name = name_in::<Project>(&portal.service, &caller, &cluster, &fields)?;
    let project = Project {
        name: String::new(),
        description: fields.text("description"),
        lead: fields.text("lead"),
        members: read_members(&fields),
        shares: fields.optional("shares", number)?.unwrap_or(1),
        limits: read_limits(&fields, "limits")?,
        budget: Budget {
            core_hours: fields.optional("budget.core_hours", parse_amount)?,
            cost: fields.optional("budget.cost", parse_amount)?,
            period: fields.optional("budget.period", str::parse)?.unwrap_or_default(),
        },
    };
    portal.service.set_rule(&caller, &cluster, &name, project).await.map(|_| back_to("/projects", &cluster))
}

/// Reads `1,500.25`.
fn parse_amount(text: &str) -> Result<f64, String> {
    let whole = text.split('.').next().filter(|whole| !whole.is_empty()).map_or(Ok(0), number::<i64>);
    whole
        .ok()
        .and(text.replace(',', "").parse().ok())
        .ok_or_else(|| format!("\"{text}\" is not an amount such as 1500.25"))
}

fn period_of(used: &ProjectUse) -> &'static str {
    if used.since.is_some() { " this month" } else { "" }
}

/// `1,204` or `0.25`.
fn amount(amount: &f64) -> String {
    match *amount < 100.0 {
        true => format!("{amount:.2}").trim_end_matches('0').trim_end_matches('.').into(),
        false => (amount.round() as u64).grouped(),
    }
}
