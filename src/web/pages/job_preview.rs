//! What the job form would run, shown beside it as it is filled in.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::post;

use super::form::Fields;
use super::graph::Graph;
use super::job_form;
use super::show::{Figure, Moment};
use crate::formats::sbatch::Headers;
use crate::model::Invalid;
use crate::model::rulebook::JobTemplate;
use crate::service::jobs::JobPreview;
use crate::service::{Caller, Error, Result};
use crate::web::Portal;

const PREVIEWS_SHOWN: usize = 20;

pub fn routes() -> Router<Portal> {
    Router::new().route("/jobs/preview", post(preview))
}

#[derive(Template, WebTemplate)]
#[template(path = "jobs/preview.html")]
struct Previews {
    /// Or what is still wrong, which is no error while someone types.
    job: Result<JobPreview, Invalid>,
    /// The form's script moves it below the tasks.
    graph: Option<Graph>,
    /// What the scripts ask for is shown even then.
    headers: Headers,
    /// The defaults and limits of the job's template.
    template_rules: Vec<(&'static str, String)>,
}

async fn preview(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<Previews> {
    let spec = job_form::read(&fields);
    let headers = spec.as_ref().map(Headers::of).unwrap_or_default();
    let job = match async { portal.service.preview(&caller, &fields.text("cluster"), spec?).await }.await {
        Err(Error::Invalid(invalid)) => Err(invalid),
        Err(Error::Conflict(message) | Error::Unavailable(message)) => Err(Invalid::new("", message)),
        job => Ok(job?),
    };
    let job = job.and_then(|job| match caller.person.account {
        Some(_) => Ok(job),
        None => Err(Invalid::new("", "You have no OS account to run it as. An administrator can give you one.")),
    });
    let template =
        |job: &JobPreview| portal.service.rule::<JobTemplate>(&caller, &fields.text("cluster"), &job.template).ok();
    let template_rules = job.as_ref().ok().and_then(template).map(|it| it.in_words()).unwrap_or_default();
    Ok(Previews { job, graph: Graph::of(&job_form::outline(&fields), &[], 0), headers, template_rules })
}

impl Previews {
    /// A script's fault is the refusal itself, and needs no warning too.
    fn warnings_beside(&self, task: usize, refusal: &str) -> Vec<String> {
        self.headers.warnings(task).into_iter().filter(|warning| warning != refusal).collect()
    }
}
