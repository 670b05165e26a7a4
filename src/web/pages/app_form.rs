//! An app's form. As it is filled in, its script asks the head how each field now stands.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde::Serialize;

use super::form::Fields;
use super::show::Link;
use super::viewer::Viewer;
use crate::formats::markdown::harmless_html;
use crate::model::app::{AppForm, AppKind, AppRequest, AppSource, FieldKind, Resource, Settled, settle};
use crate::service::apps::AppPreview;
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::request::{Json, Path};

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/apps/{app}", get(form))
        .route("/apps/{app}/preview", post(preview))
        .route("/apps/{app}/submit", post(submit))
}

/// What the form sent.
pub fn request(fields: &Fields) -> AppRequest {
    let value = |name: &str| Some((name.strip_prefix("values.")?.into(), fields.exact(name).into()));
    AppRequest {
        cluster: fields.stated("cluster"),
        values: fields.names().filter_map(value).collect(),
        script: (fields.exact("is_edited") == "true").then(|| fields.exact("script").into()),
    }
}

#[derive(Template, WebTemplate)]
#[template(path = "apps/form.html")]
struct Form {
    viewer: Viewer,
    form: AppForm,
    fields: Vec<Settled>,
}

async fn form(State(portal): State<Portal>, viewer: Viewer, Path(app): Path<String>) -> Result<Form> {
    let (cluster, like) = (viewer.chosen_cluster(), viewer.has("like").then(|| viewer.parameter("like")));
    let form = portal.service.app_form(&viewer.caller, &app, cluster.as_deref(), like.as_deref()).await?;
    let mut fields = settle(&form.fields, &form.values, Some(""));
    fields.retain(|it| !matches!(it.field.kind, FieldKind::Hidden | FieldKind::Fixed));
    fields.iter_mut().for_each(|it| it.value.clone_from(&form.values[&it.field.name]));
    Ok(Form { viewer, form, fields })
}

impl Form {
    fn is_batch(&self) -> bool {
        self.form.app.kind == AppKind::Batch
    }
}

impl Settled {
    /// In HTML.
    fn hint(&self) -> String {
        let range = self.field.range().map(|range| format!("<p>{}{}.</p>", range[..1].to_uppercase(), &range[1..]));
        harmless_html(&self.field.help) + &range.unwrap_or_default()
    }

    fn placeholder(&self) -> &'static str {
        match (self.field.resource, self.field.kind) {
            _ if self.field.required => "",
            (Some(Resource::WorkDir), _) => "Your home folder",
            (Some(Resource::Gpus), _) => "None",
            (_, FieldKind::Memory) => "Default, or such as 4 GB",
            (_, FieldKind::Duration) => "Default, or such as 2 h",
            (Some(_), _) => "Default",
            _ => "",
        }
    }

    fn is_software(&self) -> bool {
        matches!(self.field.kind, FieldKind::Modules | FieldKind::Environment | FieldKind::Image)
    }

    fn is_wide(&self) -> bool {
        use FieldKind::{File, Folder, Lines, Switch};
        self.is_software() || matches!(self.field.kind, Lines | File | Folder | Switch) || self.field.help.len() > 60
    }

    /// The first that is offered of those with its value.
    fn chosen(&self) -> Option<usize> {
        self.field
            .choices
            .iter()
            .zip(&self.is_offered)
            .position(|(it, is_offered)| *is_offered && it.value == self.value)
    }
}

#[derive(Serialize)]
struct Preview {
    #[serde(flatten)]
    outcome: AppPreview,
    fields: Vec<FieldState>,
}

#[derive(Serialize)]
struct FieldState {
    name: String,
    value: String,
    label: String,
    hint: String,
    is_shown: bool,
    is_offered: Vec<bool>,
    chosen: Option<usize>,
}

async fn preview(
    State(portal): State<Portal>,
    caller: Caller,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Json<Preview>> {
    let changed = fields.exact("changed").trim_start_matches("values.");
    let mut outcome = portal.service.preview_app(&caller, &app, &request(&fields), Some(changed)).await?;
    let state = |it: Settled| FieldState {
        hint: it.hint(),
        chosen: it.chosen(),
        name: format!("values.{}", it.field.name),
        value: it.value,
        label: it.field.label,
        is_shown: it.is_shown,
        is_offered: it.is_offered,
    };
    Ok(Json(Preview { fields: outcome.fields.drain(..).map(state).collect(), outcome }))
}

async fn submit(
    State(portal): State<Portal>,
    caller: Caller,
    Path(app): Path<String>,
    fields: Fields,
) -> Result<Redirect> {
    let key = fields.stated("idempotency_key");
    Ok(Redirect::to(&portal.service.submit_app(&caller, &app, &request(&fields), key).await?.job.url()))
}
