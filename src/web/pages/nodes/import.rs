//! Importing a list of nodes, and those that are still expected.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::{get, post};

use crate::model::{Page, Paging};
use crate::service::nodes::{ExpectedNode, NodeImport, NodeImportOptions, NodeImportRow};
use crate::service::people::import::RowVerdict;
use crate::service::{Action, Caller, Result};
use crate::web::Portal;
use crate::web::pages::form::{Choice, Fields, choices};
use crate::web::pages::show::{Figure, Tag};
use crate::web::pages::users::ENCODINGS;
use crate::web::pages::viewer::Viewer;
use crate::web::request::{Body, Path, Query};

const ROWS_SHOWN: usize = 200;

pub fn routes() -> Router<Portal> {
    Router::new()
        .route("/nodes/import", get(show).post(import))
        .route("/clusters/{cluster}/expected-nodes/forget", post(forget))
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/import.html")]
struct ImportPage {
    viewer: Viewer,
    templates: Vec<Choice>,
    encodings: Vec<Choice>,
    expected: Page<ExpectedNode>,
}

async fn show(State(portal): State<Portal>, viewer: Viewer, Query(paging): Query<Paging>) -> Result<ImportPage> {
    let expected = portal.service.expected_nodes(&viewer.caller, None, &paging).await?;
    let templates = super::template_choices(&portal, &viewer, Some("That of the join command"), "").await?;
    Ok(ImportPage { viewer, templates, encodings: choices(ENCODINGS, ""), expected })
}

#[derive(Template, WebTemplate)]
#[template(path = "nodes/import_preview.html")]
struct Preview {
    import: NodeImport,
}

impl Preview {
    /// Those that are refused come first, and then those with a remark.
    fn rows(&self) -> Vec<&NodeImportRow> {
        let mut rows = Vec::from_iter(&self.import.rows);
        rows.sort_by_key(|row| (row.verdict != RowVerdict::Refused, row.message.is_empty()));
        rows.truncate(ROWS_SHOWN);
        rows
    }
}

async fn import(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(options): Query<NodeImportOptions>,
    Body(file): Body,
) -> Result<Preview> {
    let cluster = viewer.chosen_cluster().unwrap_or("default".into());
    Ok(Preview { import: portal.service.import_nodes(&viewer.caller, &cluster, &file, &options).await? })
}

async fn forget(
    State(portal): State<Portal>,
    caller: Caller,
    Path(cluster): Path<String>,
    fields: Fields,
) -> Result<String> {
    let name = fields.has("name").then(|| fields.exact("name"));
    portal.service.forget_expected_nodes(&caller, &cluster, name).await.map(|()| "Forgotten.".into())
}
