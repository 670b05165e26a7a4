//! A cluster's policy, licences and limits, and what the pages of its rulebook share.

mod projects;
mod reservations;
mod templates;

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};

use super::form::{Choice, Fields, choices, filled, number};
use super::show::Figure;
use super::viewer::Viewer;
use crate::model::cluster::{Cluster, Feature};
use crate::model::policy::{Policy, UseLimits};
use crate::model::rulebook::{Members, Rule, UserLimits};
use crate::model::typed::{parse_licenses, parse_list, write_licenses};
use crate::model::units::{exact_duration, parse_duration};
use crate::model::{Invalid, Page, Paging};
use crate::service::{Action, Caller, Result, Service};
use crate::web::Portal;
use crate::web::request::{Path, Query};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/policy", get(show))
        .route("/clusters/{cluster}/policy", post(save))
        .route("/clusters/{cluster}/user-limits", post(save_limits))
        .route("/clusters/{cluster}/user-limits/{name}/delete", deleting::<UserLimits>("/policy"))
        .merge(projects::routes())
        .merge(reservations::routes())
        .merge(templates::routes())
}

/// A page of one kind of rule, and the one that its form holds.
struct Listing<R> {
    cluster: Cluster,
    rules: Page<R>,
    edited: Option<R>,
}

impl<R: Rule> Listing<R> {
    fn load(service: &Service, viewer: &Viewer, paging: &Paging) -> Result<Self> {
        let (caller, edit) = (&viewer.caller, viewer.parameter("edit"));
        let cluster = service.describe_cluster(caller, viewer.chosen_cluster().as_deref().unwrap_or("default"))?;
        let edited = (!edit.is_empty()).then(|| service.rule(caller, &cluster.name, &edit)).transpose()?;
        Ok(Self { rules: service.rules(caller, &cluster.name, paging)?, cluster, edited })
    }

    fn is_new(&self) -> bool {
        self.edited.is_none()
    }
}

/// The way to the one tab that a cluster without a policy has.
fn detour(service: &Service, viewer: &Viewer) -> Result<Option<Response>> {
    require_admin(viewer)?;
    let cluster = service.describe_cluster(&viewer.caller, viewer.chosen_cluster().as_deref().unwrap_or("default"))?;
    Ok((!cluster.has(Feature::Policy)).then(|| back_to("/policy/job-templates", &cluster.name).into_response()))
}

fn require_admin(viewer: &Viewer) -> Result<()> {
    viewer.require(Action::ChangePolicy, "change a cluster's policy")
}

fn back_to(page: &str, cluster: &str) -> Redirect {
    Redirect::to(&format!("{page}?cluster={cluster}"))
}

fn deleting<R: Rule>(page: &'static str) -> MethodRouter<Portal> {
    post(move |portal: State<Portal>, caller: Caller, Path((cluster, name)): Path<(String, String)>| async move {
        portal.service.delete_rule::<R>(&caller, &cluster, &name).await.map(|()| back_to(page, &cluster))
    })
}

/// A form for a new rule must not replace one unseen.
fn name_in<R: Rule>(service: &Service, caller: &Caller, cluster: &str, fields: &Fields) -> Result<String, Invalid> {
    let name = fields.required("name", |name| Ok(name.to_owned()))?;
    match !fields.has("replaces")
        && caller.may(Action::ChangePolicy)
        && service.rule::<R>(caller, cluster, &name).is_ok()
    {
        true => Err(Invalid::new("name", format!("{name} is in the list already. Change it there."))),
        false => Ok(name),
    }
}

pub(super) fn read_members(fields: &Fields) -> Members {
    Members { people: parse_list(fields.exact("members.people")), groups: parse_list(fields.exact("members.groups")) }
}

fn read_limits(fields: &Fields, of: &str) -> Result<UseLimits, Invalid> {
    let limit = |name| fields.optional(&format!("{of}.{name}"), number);
    let (running_jobs, active_jobs) = (limit("running_jobs")?, limit("active_jobs")?);
    Ok(UseLimits { running_jobs, active_jobs, cores: limit("cores")?, gpus: limit("gpus")? })
}

#[derive(Template, WebTemplate)]
#[template(path = "policy/scheduling.html")]
struct Scheduling {
    viewer: Viewer,
    list: Listing<UserLimits>,
    form: UserLimits,
    policy: Policy,
}

async fn show(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Response> {
    if let Some(detour) = detour(&portal.service, &viewer)? {
        return Ok(detour);
    }
    let list = Listing::<UserLimits>::load(&portal.service, &viewer, &paging)?;
    let policy = portal.service.policy(&viewer.caller, &list.cluster.name)?;
    Ok(Scheduling { form: list.edited.clone().unwrap_or_default(), viewer, list, policy }.into_response())
}

impl Scheduling {
    fn modes(&self) -> Vec<Choice> {
        choices([("queued", "Queued: one job after another"), ("balanced", "Balanced: all at once")], self.policy.mode)
    }

    fn orders(&self) -> Vec<Choice> {
        choices([("learned", "Likely short jobs first"), ("arrival", "By arrival")], self.policy.order)
    }

    fn preemptions(&self) -> Vec<Choice> {
        let ways = [
            ("graceful", "Gives way as its runs end"),
            ("requeue", "Is stopped and requeued"),
            ("suspend", "Is suspended"),
        ];
        choices(ways, self.policy.preemption)
    }
}

async fn save(
    portal: State<Portal>,
    caller: Caller,
    Path(cluster): Path<String>,
    fields: Fields,
) -> Result<&'static str> {
    let policy = Policy {
        mode: fields.required("mode", str::parse)?,
        priority_bias: fields.required("priority_bias", number)?,
        order: fields.required("order", str::parse)?,
        backfill_depth: fields.required("backfill_depth", number)?,
        fair_share: fields.has("fair_share"),
        half_life_seconds: fields.required("half_life_seconds", parse_duration)?,
        preemption: fields.required("preemption", str::parse)?,
        licenses: fields.optional("licenses", parse_licenses)?.unwrap_or_default(),
        user_limits: read_limits(&fields, "user_limits")?,
    };
    portal.service.set_policy(&caller, &cluster, policy).await.map(|_| "The policy is saved.")
}

async fn save_limits(
    portal: State<Portal>,
    caller: Caller,
    Path(cluster): Path<String>,
    fields: Fields,
) -> Result<Redirect> {
    let name = name_in::<UserLimits>(&portal.service, &caller, &cluster, &fields)?;
    let own = UserLimits { limits: read_limits(&fields, "limits")?, ..UserLimits::default() };
    portal.service.set_rule(&caller, &cluster, &name, own).await.map(|_| back_to("/policy", &cluster))
}
