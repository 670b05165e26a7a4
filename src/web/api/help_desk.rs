//! Finding people, why they cannot get in, and what the help desk does about it.

use axum::extract::State;
use http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Reply;
use crate::model::Paging;
use crate::service::people::diagnosis::Diagnosis;
use crate::service::people::help_desk::{Case, OneTimePassword, Remedy, ResetLink};
use crate::service::people::search::{Match, Matches, PeopleFilter};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Origin, Path, Query};

pub fn routes() -> OpenApiRouter<Portal> {
    OpenApiRouter::new()
        .routes(routes!(search_users))
        .routes(routes!(diagnose_user))
        .routes(routes!(reset_password))
        .routes(routes!(issue_reset_link))
        .routes(routes!(unlock_user))
        .routes(routes!(clear_second_factor))
        .routes(routes!(sign_user_out))
        .routes(routes!(revoke_user_tokens))
        .routes(routes!(suspend_user))
        .routes(routes!(resume_user))
}

/// Search the directory and the portal's own accounts
#[utoipa::path(get, path = "/user-search", tag = "help desk", params(PeopleFilter, Paging),
    responses((status = OK, body = Matches<Match>)))]
async fn search_users(
    State(portal): State<Portal>,
    caller: Caller,
    Query(filter): Query<PeopleFilter>,
    Query(paging): Query<Paging>,
) -> Reply<Matches<Match>> {
    portal.service.search_people(&caller, &filter, &paging).await.map(Json)
}

/// Tell what keeps a user from signing in or working
#[utoipa::path(get, path = "/users/{name}/diagnosis", tag = "help desk", params(("name" = String, Path)),
    responses((status = OK, body = Diagnosis)))]
async fn diagnose_user(State(portal): State<Portal>, caller: Caller, Path(name): Path<String>) -> Reply<Diagnosis> {
    portal.service.diagnose(&caller, &name).await.map(Json)
}

/// Unlock a user, and give them a password that they must change
#[utoipa::path(post, path = "/users/{name}/reset-password", tag = "help desk", params(("name" = String, Path)),
    request_body = Case, responses((status = OK, body = OneTimePassword)))]
async fn reset_password(
    State(portal): State<Portal>,
    caller: Caller,
    Path(name): Path<String>,
    Json(case): Json<Case>,
) -> Reply<OneTimePassword> {
    portal.service.reset_password(&caller, &name, &case).await.map(Json)
}

/// Make a link with which a user sets their password once
#[utoipa::path(post, path = "/users/{name}/reset-link", tag = "help desk", params(("name" = String, Path)),
    request_body = Case, responses((status = OK, body = ResetLink)))]
async fn issue_reset_link(
    State(portal): State<Portal>,
    caller: Caller,
    Origin(origin): Origin,
    Path(name): Path<String>,
    Json(case): Json<Case>,
) -> Reply<ResetLink> {
    portal.service.issue_reset_link(&caller, &name, &case, &origin).await.map(Json)
}

macro_rules! remedies {
    ($($handler:ident $path:tt $remedy:ident $summary:tt;)*) => {$(
        #[utoipa::path(post, path = $path, summary = $summary, tag = "help desk", params(("name" = String, Path)),
            request_body = Case, responses((status = NO_CONTENT)))]
        async fn $handler(
            State(portal): State<Portal>,
            caller: Caller,
            Path(name): Path<String>,
            Json(case): Json<Case>,
        ) -> Result<StatusCode> {
            portal.service.help(&caller, &name, Remedy::$remedy, &case).await.map(|()| StatusCode::NO_CONTENT)
        }
    )*};
}

remedies! {
    unlock_user "/users/{name}/unlock" Unlock "Unlock a user whom wrong passwords have locked";
    clear_second_factor "/users/{name}/clear-second-factor" ClearSecondFactor "Remove a user's second factor";
    sign_user_out "/users/{name}/sign-out" SignOut "End all of a user's sign-ins";
    revoke_user_tokens "/users/{name}/revoke-tokens" RevokeTokens "Revoke all of a user's API tokens";
    suspend_user "/users/{name}/suspend" Suspend "Keep a user out of the portal, without changing the directory";
    resume_user "/users/{name}/resume" Resume "Lift a user's suspension";
}
