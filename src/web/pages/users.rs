//! Searching for people, adding one, and importing many.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;

use super::form::Fields;
use super::show::{Figure, Moment, Tag, Word};
use super::viewer::Viewer;
use crate::model::Paging;
use crate::service::people::adding::{Added, NewPerson};
use crate::service::people::import::{ImportOptions, ImportPreview, ImportRow, RowVerdict};
use crate::service::people::search::{Match, Matches, PeopleFilter};
use crate::service::{Action, Caller, Error, Result};
use crate::web::Portal;
use crate::web::request::{Body, Query};

const ROWS: u32 = 50;

/// Those that spreadsheets save CSV in, by the names that people know them by.
pub(super) const ENCODINGS: [(&str, &str); 9] = [
    ("", "Unicode (UTF-8 or UTF-16)"),
    ("windows-1252", "Western European (Windows)"),
    ("macintosh", "Western European (Mac)"),
    ("windows-1250", "Central European (Windows)"),
    ("windows-1251", "Cyrillic (Windows)"),
    ("shift_jis", "Japanese (Shift JIS)"),
    ("euc-kr", "Korean (EUC-KR, CP949)"),
    ("gb18030", "Simplified Chinese (GBK)"),
    ("big5", "Traditional Chinese (Big5)"),
];

pub fn routes() -> Router<Portal> {
    Router::new().route("/users", get(list).post(add)).route("/users/-/import", get(import).post(preview))
}

#[derive(Template, WebTemplate)]
#[template(path = "people/users.html")]
struct Users {
    viewer: Viewer,
    /// A failure is shown in the list's place, so that the search box stays.
    found: Result<Matches<Match>>,
    writes_directory: bool,
}

#[derive(Template, WebTemplate)]
#[template(path = "people/added.html")]
struct AddedPerson {
    added: Added,
}

#[derive(Template, WebTemplate)]
#[template(path = "people/import.html")]
struct Import {
    viewer: Viewer,
    writes_directory: bool,
}

#[derive(Template, WebTemplate)]
#[template(path = "people/import_preview.html")]
struct Preview {
    preview: ImportPreview,
    new: u64,
}

async fn list(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(filter): Query<PeopleFilter>,
    Query(paging): Query<Paging>,
) -> Result<Users> {
    let paging = Paging { limit: paging.limit.or(Some(ROWS)), ..paging };
    match portal.service.search_people(&viewer.caller, &filter, &paging).await {
        Err(refusal @ Error::Forbidden(_)) => Err(refusal),
        found => Ok(Users { viewer, found, writes_directory: portal.service.writes_directory() }),
    }
}

async fn add(State(portal): State<Portal>, caller: Caller, fields: Fields) -> Result<AddedPerson> {
    let new = NewPerson {
        name: fields.text("name"),
        display_name: fields.text("display_name"),
        mail: fields.text("mail"),
        local: fields.has("local"),
        roles: fields.each("roles", str::parse)?,
        groups: fields.list("groups"),
        account: Some(fields.text("account")),
        password: None,
        ssh_key: fields.has("ssh_key"),
    };
    Ok(AddedPerson { added: portal.service.add_person(&caller, new).await? })
}

async fn import(State(portal): State<Portal>, viewer: Viewer) -> Result<Import> {
    viewer.require(Action::AddPerson, "add people")?;
    Ok(Import { viewer, writes_directory: portal.service.writes_directory() })
}

async fn preview(
    State(portal): State<Portal>,
    caller: Caller,
    Query(options): Query<ImportOptions>,
    Body(file): Body,
) -> Result<Preview> {
    let preview = portal.service.preview_import(&caller, &file, &options).await?;
    Ok(Preview { new: preview.rows.iter().filter(|row| row.verdict == RowVerdict::New).count() as u64, preview })
}

/// What the script sends to add the row.
fn request_for(row: &ImportRow) -> String {
    serde_json::to_string(&row.person).expect("it is plain data")
}
