//! The file manager: a folder, a file, the editor, and the places with their quotas.
//! What changes files goes through the API, from `static/js/files/`.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::CONTENT_SECURITY_POLICY;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::form::{Choice, choices};
use super::show::{Figure, Moment};
use super::viewer::Viewer;
use crate::model::files::{
    FileDetails, FileEntry, FileKind, FileOrder, Listing, PDF, Place, Places, Room, archive_stem, folder_of, join,
    media_type, name_of, shown,
};
use crate::model::spec::MAX_SCRIPT_BYTES;
use crate::model::{Paging, mode, shorten, units};
use crate::service::files::{FileFilter, Files};
use crate::service::jobs::Direction;
use crate::service::{Caller, Error, Result};
use crate::web::request::Query;
use crate::web::{Portal, guards};

const MAX_EDITED_BYTES: u64 = 10 << 20;

pub fn routes() -> Router<Portal> {
    Router::new().route("/files", get(browse)).route("/files/edit", get(edit)).route("/files/places", get(places))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct At {
    path: String,
    cluster: Option<String>,
}

impl At {
    /// The address of a page or an API route for a path on this cluster.
    fn link(&self, route: &str, parameter: &str, path: &str) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.cluster.iter().map(|cluster| ("cluster", cluster))).append_pair(parameter, path);
        format!("{route}?{}", query.finish().replace("%2F", "/"))
    }

    fn url(&self, path: &str) -> String {
        self.link("/files", "path", path)
    }

    fn content(&self, path: &str) -> String {
        self.link("/api/v1/files/content", "path", path)
    }
}

/// The folders from `top` down to the one that holds `path`, each with its name.
fn crumbs<'a>(top: &'a str, path: &'a str) -> Vec<(String, &'a str)> {
    let above = std::iter::successors(Some(path), |path| (*path != top && *path != "/").then(|| folder_of(path)));
    let mut crumbs: Vec<_> = above.skip(1).map(|it| (shown(if it == top { it } else { name_of(it) }), it)).collect();
    crumbs.reverse();
    crumbs
}

#[derive(Template, WebTemplate)]
#[template(path = "files/folder.html")]
struct FolderPage {
    viewer: Viewer,
    at: At,
    top: String,
    is_writable: bool,
    /// Or why there is none. The page stays, with its places and its uploads.
    listing: Result<Listing, String>,
    is_favourite: bool,
    sort: FileOrder,
    order: Direction,
    clusters: Vec<Choice>,
}

#[derive(Template, WebTemplate)]
#[template(path = "files/file.html")]
struct FilePage {
    viewer: Viewer,
    at: At,
    file: FileDetails,
}

#[derive(Template, WebTemplate)]
#[template(path = "files/edit.html")]
struct EditPage {
    viewer: Viewer,
    at: At,
    file: FileDetails,
}

async fn browse(
    State(portal): State<Portal>,
    viewer: Viewer,
    Query(mut at): Query<At>,
    Query(mut filter): Query<FileFilter>,
    Query(paging): Query<Paging>,
) -> Result<Response> {
    let files = portal.service.files(&viewer.caller, at.cluster.as_deref())?;
    filter.hidden.get_or_insert(false);
    let (details, listing) = tokio::join!(files.describe(&at.path), files.list(&at.path, &filter, &paging));
    let (top, is_writable, listing) = match details {
        Ok(file) if file.kind != FileKind::Folder => {
            let policy = [(CONTENT_SECURITY_POLICY, format!("{}; frame-src 'self'", guards::CONTENT_SECURITY_POLICY))];
            return Ok((policy, FilePage { viewer, at, file }).into_response());
        }
        Ok(folder) => {
            at.path = folder.path;
            (folder.top, folder.writable, listing)
        }
        Err(error) => ("/".into(), false, Err(error)),
    };
    let listing = match listing {
        Err(error @ Error::Internal(_)) => return Err(error),
        other => other.map_err(|error| error.to_string()),
    };
    let page = FolderPage {
        is_favourite: files.favourites().await?.contains(&at.path),
        clusters: choices(portal.service.cluster_names().map(|name| (name, name)), files.cluster),
        sort: filter.sort.unwrap_or(FileOrder::Name),
        order: filter.order.unwrap_or(Direction::Ascending),
        viewer,
        at,
        top,
        is_writable,
        listing,
    };
    Ok(page.into_response())
}

impl FolderPage {
    /// Another folder, seen as this one is.
    fn elsewhere(&self, path: &str) -> String {
        self.viewer.with_all(&[("path", path), ("q", "")]).replace("%2F", "/")
    }

    fn path_of(&self, entry: &FileEntry) -> String {
        join(&self.at.path, &entry.name)
    }
}

impl FilePage {
    fn is_regular(&self) -> bool {
        self.file.kind == FileKind::File
    }

    fn may_be_edited(&self) -> bool {
        self.is_regular() && self.file.writable && self.file.facts.size <= MAX_EDITED_BYTES
    }

    /// By its name or its mode; in the browser, a `#!` line counts too.
    fn is_script(&self) -> bool {
        let endings = [".sh", ".bash", ".sbatch", ".slurm", ".job"];
        endings.iter().any(|ending| self.file.path.ends_with(ending))
    }
}

async fn edit(State(portal): State<Portal>, viewer: Viewer, Query(at): Query<At>) -> Result<EditPage> {
    let file = portal.service.files(&viewer.caller, at.cluster.as_deref())?.describe(&at.path).await?;
    let why = match file.kind {
        FileKind::File if file.facts.size <= MAX_EDITED_BYTES => return Ok(EditPage { viewer, at, file }),
        FileKind::File => format!("is {}, and the editor takes {}", file.facts.size.bytes(), MAX_EDITED_BYTES.bytes()),
        _ => "is not a regular file".into(),
    };
    Err(Error::Conflict(format!("{} {why}.", shown(&file.path))))
}

/// A script to submit: its folder, a name for the job, and its text.
pub async fn read_script(files: &Files<'_>, path: &str) -> Result<(String, String, String)> {
    let path = files.describe(path).await?.path;
    let refuse = |why: &str| Error::Conflict(format!("{} cannot be a job's script: {why}.", shown(&path)));
    let folder = folder_of(&path);
    // The form would trim, drop or fill in these, and the job would run elsewhere.
    if folder.trim() != folder || folder.contains(['\r', '\n', '{']) {
        return Err(refuse("the path of its folder has a line break or a {, or ends in a space. Rename the folder"));
    }
    let (part, mut content) = files.read(&path, Some(0), MAX_SCRIPT_BYTES as u64).await?;
    if part.size > part.length {
        return Err(refuse(&format!("it is larger than {}", units::bytes(MAX_SCRIPT_BYTES as u64))));
    }
    let mut bytes = Vec::new();
    if content.read_to_end(&mut bytes).await.ok() != Some(part.length as usize) {
        return Err(Error::Unavailable(format!("{} did not arrive whole. Try again.", shown(&path))));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| refuse("it is not text in UTF-8"))?;
    Ok((folder.into(), shorten(&shown(name_of(&path)), 100), text))
}

#[derive(Template, WebTemplate)]
#[template(path = "files/places.html")]
struct PlacesPart {
    at: At,
    places: Result<Places, String>,
    favourites: Vec<String>,
}

/// Fetched after its page, which a slow file system then does not hold up.
async fn places(State(portal): State<Portal>, caller: Caller, Query(at): Query<At>) -> Result<PlacesPart> {
    let files = portal.service.files(&caller, at.cluster.as_deref())?;
    let places = files.places(Some(&*at.path).filter(|path| !path.is_empty())).await.map_err(|error| error.to_string());
    Ok(PlacesPart { places, favourites: files.favourites().await?, at })
}

impl PlacesPart {
    /// The open folder is listed only if its room differs from that of the places above it.
    fn worth_showing<'a>(&self, places: &'a Places) -> Vec<&'a Place> {
        let limits = |place: &Place| [place.bytes, place.files].map(|room| room.map(|room| room.limit));
        let is_told = |place: &Place| {
            let above = |other: &&Place| place.path.starts_with(&join(&other.path, "")) && other.path != place.path;
            place.is_visited && places.items.iter().filter(above).any(|other| limits(other) == limits(place))
        };
        places.items.iter().filter(|place| !is_told(place)).collect()
    }
}

/// What to say of bytes and of files. A file system's own count of files matters only when it runs out.
fn meters(place: &Place) -> Vec<(Room, String)> {
    let bytes = place.bytes.map(|room| match room.is_quota {
        true => (room, format!("{} of {} used", room.used.bytes(), room.limit.bytes())),
        false => (room, format!("{} free of {}", room.left().bytes(), room.limit.bytes())),
    });
    let files = place.files.filter(|room| room.is_quota || room.is_nearly_full());
    let files = files.map(|room| (room, format!("{} of {}", room.used.grouped(), room.limit.of("file"))));
    bytes.into_iter().chain(files).collect()
}
