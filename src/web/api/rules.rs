//! A cluster's policy, users' limits, reservations, projects and job templates. PUT adds one or replaces it whole.

use axum::extract::State;
use http::StatusCode;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::site::ClusterPath;
use super::{Reply, whole};
use crate::model::job::Job;
use crate::model::policy::Policy;
use crate::model::rulebook::{Booking, JobTemplate, Project, ProjectUse, UserLimits};
use crate::model::{Page, Paging};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(get_policy, set_policy))
        .routes(routes!(list_user_limits))
        .routes(routes!(get_user_limits, set_user_limits, delete_user_limits))
        .routes(routes!(list_reservations))
        .routes(routes!(get_reservation, set_reservation, delete_reservation))
        .routes(routes!(list_jobs_in_the_way))
        .routes(routes!(list_projects))
        .routes(routes!(get_project, set_project, delete_project))
        .routes(routes!(get_project_use))
        .routes(routes!(list_job_templates))
        .routes(routes!(get_job_template, set_job_template, delete_job_template))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct RulePath {
    pub cluster: String,
    pub name: String,
}

/// The four handlers of one kind of rule, each with its summary.
#[rustfmt::skip]
macro_rules! handlers {
    (
        $rule:ident at $all:tt and $one:tt, by $setter:ident:
        $list:ident $lists:tt, $get:ident $gets:tt, $set:ident $sets:tt, $delete:ident $deletes:tt
    ) => {
        #[utoipa::path(get, path = $all, tag = "policy", summary = $lists, params(ClusterPath, Paging),
            responses((status = OK, body = Page<$rule>)))]
        async fn $list(
            portal: State<Portal>,
            caller: Caller,
            Path(at): Path<ClusterPath>,
            Query(paging): Query<Paging>,
        ) -> Reply<Page<$rule>> {
            portal.service.rules(&caller, &at.cluster, &paging).map(Json)
        }

        #[utoipa::path(get, path = $one, tag = "policy", summary = $gets, params(RulePath),
            responses((status = OK, body = $rule)))]
        async fn $get(portal: State<Portal>, caller: Caller, Path(at): Path<RulePath>) -> Reply<$rule> {
            portal.service.rule(&caller, &at.cluster, &at.name).map(Json)
        }

        #[utoipa::path(put, path = $one, tag = "policy", summary = $sets, params(RulePath), request_body = $rule,
            responses((status = OK, body = $rule)))]
        async fn $set(
            portal: State<Portal>,
            caller: Caller,
            Path(at): Path<RulePath>,
            rule: Json<$rule>,
        ) -> Reply<$rule> {
            portal.service.$setter(&caller, &at.cluster, &at.name, rule.0).await.map(Json)
        }

        #[utoipa::path(delete, path = $one, tag = "policy", summary = $deletes, params(RulePath),
            responses((status = NO_CONTENT)))]
        async fn $delete(portal: State<Portal>, caller: Caller, Path(at): Path<RulePath>) -> Result<StatusCode> {
            portal.service.delete_rule::<$rule>(&caller, &at.cluster, &at.name).await.map(|()| StatusCode::NO_CONTENT)
        }
    };
}

handlers! {
    UserLimits at "/clusters/{cluster}/user-limits" and "/clusters/{cluster}/user-limits/{name}", by set_rule:
    list_user_limits "List the people who have limits of their own",
    get_user_limits "Get a person's own limits",
    set_user_limits "Give a person limits in place of the policy's",
    delete_user_limits "Put a person back under the policy's limits"
}

handlers! {
    Booking at "/clusters/{cluster}/reservations" and "/clusters/{cluster}/reservations/{name}", by reserve:
    list_reservations "List the reservations that the caller may use",
    get_reservation "Get a reservation",
    set_reservation "Add or replace a reservation",
    delete_reservation "Delete a reservation"
}

handlers! {
    Project at "/clusters/{cluster}/projects" and "/clusters/{cluster}/projects/{name}", by set_rule:
    list_projects "List the caller's projects; for an operator, all",
    get_project "Get a project",
    set_project "Add or replace a project",
    delete_project "Delete a project; its jobs keep its name as a label"
}

handlers! {
    JobTemplate at "/clusters/{cluster}/job-templates" and "/clusters/{cluster}/job-templates/{name}", by set_rule:
    list_job_templates "List the job templates that the caller may use; for an operator, all",
    get_job_template "Get a job template",
    set_job_template "Add or replace a job template",
    delete_job_template "Delete a job template"
}

/// Get a cluster's policy
#[utoipa::path(get, path = "/clusters/{cluster}/policy", tag = "policy", params(ClusterPath),
    responses((status = OK, body = Policy)))]
async fn get_policy(portal: State<Portal>, caller: Caller, Path(at): Path<ClusterPath>) -> Reply<Policy> {
    portal.service.policy(&caller, &at.cluster).map(Json)
}

/// Replace a cluster's policy; what is left out takes its default
#[utoipa::path(put, path = "/clusters/{cluster}/policy", tag = "policy", params(ClusterPath), request_body = Policy,
    responses((status = OK, body = Policy)))]
async fn set_policy(
    portal: State<Portal>,
    caller: Caller,
    Path(at): Path<ClusterPath>,
    Json(policy): Json<Policy>,
) -> Reply<Policy> {
    portal.service.set_policy(&caller, &at.cluster, policy).await.map(Json)
}

/// List the jobs that run on a reservation's nodes, and may still do so when it starts
#[utoipa::path(get, path = "/clusters/{cluster}/reservations/{name}/overlaps", tag = "policy", params(RulePath),
    responses((status = OK, body = Page<Job>)))]
async fn list_jobs_in_the_way(portal: State<Portal>, caller: Caller, Path(at): Path<RulePath>) -> Reply<Page<Job>> {
    portal.service.jobs_in_the_way(&caller, &at.cluster, &at.name).await.map(whole)
}

/// Get what a project has used in the period of its budget
#[utoipa::path(get, path = "/clusters/{cluster}/projects/{name}/use", tag = "policy", params(RulePath),
    responses((status = OK, body = ProjectUse)))]
async fn get_project_use(portal: State<Portal>, caller: Caller, Path(at): Path<RulePath>) -> Reply<ProjectUse> {
    portal.service.project_use(&caller, &at.cluster, &at.name).await.map(Json)
}
