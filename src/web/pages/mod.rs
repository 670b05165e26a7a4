//! The pages. `docs/pages.md` says how one is put together.

mod account;
mod alerts;
mod app_form;
pub(super) mod assets;
mod charts;
mod dashboard;
mod diagnostics;
mod events;
mod files;
mod find;
mod form;
mod graph;
mod groups;
mod job;
mod job_commands;
mod job_form;
mod job_preview;
mod job_work;
mod jobs;
mod launches;
mod log;
mod new_job;
mod nodes;
mod notices;
mod personal_templates;
mod policy;
mod pools;
mod publications;
mod recovery;
mod reports;
mod settings;
mod shell;
mod show;
mod sign_in;
mod tokens;
mod user;
mod users;
mod viewer;

use axum::Router;
use axum::middleware::from_fn_with_state;
use http::Uri;

use super::Portal;
use crate::model::shorten;
use crate::service::Error;

pub fn router(portal: &Portal) -> Router<Portal> {
    Router::new()
        .merge(account::routes())
        .merge(app_form::routes())
        .merge(charts::routes())
        .merge(dashboard::routes())
        .merge(events::routes())
        .merge(files::routes())
        .merge(find::routes())
        .merge(groups::routes())
        .merge(job::routes())
        .merge(job_commands::routes())
        .merge(job_preview::routes())
        .merge(jobs::routes())
        .merge(launches::routes())
        .merge(log::routes())
        .merge(alerts::routes())
        .merge(diagnostics::routes())
        .merge(notices::routes())
        .merge(new_job::routes())
        .merge(nodes::routes())
        .merge(personal_templates::routes())
        .merge(policy::routes())
        .merge(pools::routes())
        .merge(publications::routes())
        .merge(recovery::routes())
        .merge(reports::routes())
        .merge(settings::routes())
        .merge(shell::routes())
        .merge(sign_in::routes())
        .merge(tokens::routes())
        .merge(user::routes())
        .merge(users::routes())
        .fallback(async |uri: Uri| Error::NotFound(format!("There is no page at {}.", shorten(uri.path(), 200))))
        .layer(from_fn_with_state(portal.clone(), viewer::explain_problems))
        .merge(assets::routes())
}
