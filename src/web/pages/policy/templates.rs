//! Job templates.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::Redirect;
use axum::routing::{get, post};
use serde_json::json;

use super::{Listing, back_to, deleting, name_in, read_members, require_admin};
use crate::model::cluster::Feature;
use crate::model::rulebook::{FIELDS, Field, JobTemplate};
use crate::model::{Invalid, Paging};
use crate::service::{Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::Fields;
use crate::web::pages::viewer::Viewer;
use crate::web::request::{Path, Query};

const PAGE: &str = "/policy/job-templates";
/// The first of the fields. The others are behind "More fields" unless the template has them.
const USUAL: usize = 8;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/policy/job-templates", get(list))
        .route("/clusters/{cluster}/job-templates", post(save))
        .route("/clusters/{cluster}/job-templates/{name}/delete", deleting::<JobTemplate>(PAGE))
}

#[derive(Template, WebTemplate)]
#[template(path = "policy/templates.html")]
struct Templates {
    viewer: Viewer,
    list: Listing<JobTemplate>,
    form: JobTemplate,
}

async fn list(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<Templates> {
    require_admin(&viewer)?;
    let list = Listing::<JobTemplate>::load(&portal.service, &viewer, &paging)?;
    Ok(Templates { form: list.edited.clone().unwrap_or_default(), viewer, list })
}

impl Templates {
    fn fields(&self, usual: bool) -> Vec<&'static Field> {
        let is_usual = |place, field: &Field| place < USUAL || self.form.fields.contains_key(field.name);
        let fields = FIELDS.iter().enumerate().filter(|(place, field)| is_usual(*place, field) == usual);
        fields.map(|(_, field)| field).filter(|field| field.needs.is_none_or(|it| self.list.cluster.has(it))).collect()
    }

    fn typed(&self, field: &Field, part: &str) -> String {
        field.write(&json!(self.form.fields.get(field.name))[part])
    }
}

async fn save(portal: State<Portal>, caller: Caller, Path(cluster): Path<String>, fields: Fields) -> Result<Redirect> {
    let name = name_in::<JobTemplate>(&portal.service, &caller, &cluster, &fields)?;
    let mut template = JobTemplate {
        description: fields.text("description"),
        members: read_members(&fields),
        ..JobTemplate::default()
    };
    for field in FIELDS {
        let (mut rule, at) = (json!({}), format!("fields.{}", field.name));
        for (part, _) in field.parts() {
            if let Some(value) = fields.optional(&format!("{at}.{part}"), |text| field.read(part, text))? {
                rule[part] = value;
            }
        }
        let rule = serde_json::from_value(rule).map_err(|fault| Invalid::new(at, fault.to_string()))?;
        template.fields.insert(field.name.into(), rule);
    }
    portal.service.set_rule(&caller, &cluster, &name, template).await.map(|_| back_to(PAGE, &cluster))
}
