//! The site's settings.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use serde_json::json;

use super::form::{Fields, exact_memory, filled, number, percent, priority_choices};
use super::show::Word;
use super::viewer::Viewer;
use crate::model::person::Role;
use crate::model::priority::Priority;
use crate::model::settings::Settings;
use crate::model::units::{exact_duration, parse_duration, parse_memory};
use crate::service::{Action, Caller, Result};
use crate::web::Portal;

pub fn routes() -> Router<Portal> {
    Router::new().route("/settings", get(show).post(save))
}

#[derive(Template, WebTemplate)]
#[template(path = "settings.html")]
struct SettingsPage {
    viewer: Viewer,
    settings: Settings,
}

async fn show(State(portal): State<Portal>, viewer: Viewer) -> Result<SettingsPage> {
    viewer.require(Action::ChangeSettings, "change the site's settings")?;
    Ok(SettingsPage { settings: portal.service.settings(&viewer.caller)?, viewer })
}

async fn save(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<&'static str> {
    let required = |name: &str, read: fn(&str) -> Result<u64, String>| fields.required(name, read);
    let lines = |name| Vec::from_iter(fields.exact(name).lines().map(str::trim).filter(|line| !line.is_empty()));
    let changes = [
        ("default_cores", json!(required("default_cores", number)?)),
        ("default_memory_per_core_mb", json!(fields.optional("default_memory_per_core_mb", parse_memory)?)),
        ("default_time_limit_seconds", json!(fields.optional("default_time_limit_seconds", parse_duration)?)),
        ("highest_user_priority", json!(fields.required("highest_user_priority", str::parse::<Priority>)?)),
        ("require_project", json!(fields.has("require_project"))),
        ("webhook_hosts", json!(fields.words("webhook_hosts"))),
        ("cancel_grace_seconds", json!(required("cancel_grace_seconds", parse_duration)?)),
        ("users_see_all_jobs", json!(fields.has("users_see_all_jobs"))),
        ("kept_output_mb", json!(required("kept_output_mb", parse_memory)?)),
        ("kept_log_lines", json!(required("kept_log_lines", number)?)),
        ("kept_job_seconds", json!(fields.optional("kept_job_seconds", parse_duration)?)),
        ("kept_audit_seconds", json!(fields.optional("kept_audit_seconds", parse_duration)?)),
        ("alert_mail", json!(fields.words("alert_mail"))),
        ("full_disk_percent", json!(required("full_disk_percent", percent)?)),
        ("stuck_queue_seconds", json!(required("stuck_queue_seconds", parse_duration)?)),
        ("check_interval_seconds", json!(fields.optional("check_interval_seconds", parse_duration)?)),
        ("health_check_seconds", json!(fields.optional("health_check_seconds", parse_duration)?)),
        ("auto_drain_percent", json!(required("auto_drain_percent", percent)?)),
        ("check_user", json!(fields.stated("check_user"))),
        ("shared_folders", json!(lines("shared_folders"))),
        ("file_places", json!(lines("file_places"))),
        ("file_roots", json!(lines("file_roots"))),
        ("quota_command", json!(fields.stated("quota_command"))),
        ("shell_unattended_seconds", json!(required("shell_unattended_seconds", parse_duration)?)),
        ("app_idle_seconds", json!(fields.optional("app_idle_seconds", parse_duration)?)),
        ("sign_in_idle_seconds", json!(required("sign_in_idle_seconds", parse_duration)?)),
        ("sign_in_limit_seconds", json!(required("sign_in_limit_seconds", parse_duration)?)),
        ("second_factor_roles", json!(fields.each("second_factor_roles", str::parse::<Role>)?)),
    ];
    let changes = changes.into_iter().map(|(name, value)| (name.into(), value)).collect();
    portal.service.change_settings(&caller, changes).await.map(|_| "The settings are saved.")
}
