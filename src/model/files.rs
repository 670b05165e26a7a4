//! Files and folders as the file manager shows them. Names and paths are [`os_text`].

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::mode::ModeChange;
pub use super::spec::MAX_PATH_BYTES;
use super::{Invalid, os_text, shorten, units, words};

/// How many paths one operation may name.
pub const MAX_PATHS: usize = 1000;
const MAX_SITE_FOLDERS: usize = 32;
/// A quota or a disk counts as nearly full from here.
const NEARLY_FULL_PERCENT: u64 = 90;

words! {
    FileKind {
        Folder = "folder",
        File = "file",
        Link = "link",
        /// A FIFO, a socket or a device.
        Special = "special",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    /// A byte that is not UTF-8 is written as the character U+10FF00 plus that byte, here and in every path.
    pub name: String,
    pub kind: FileKind,
    /// Absent in a folder that may be read but not entered.
    #[serde(flatten)]
    pub facts: Option<FileFacts>,
    /// What a link points to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileFacts {
    pub size: u64,
    #[schema(value_type = String, format = DateTime)]
    pub modified_at: Timestamp,
    /// In octal, such as `0644`.
    pub mode: String,
    pub owner: String,
    pub group: String,
}

/// What is at a path, after following links.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileDetails {
    /// Absolute.
    pub path: String,
    /// The highest folder above it that the site opens to the file manager.
    pub top: String,
    pub kind: FileKind,
    #[serde(flatten)]
    pub facts: FileFacts,
    pub writable: bool,
}

words! {
    FileOrder {
        Name = "name",
        Size = "size",
        Modified = "modified",
    }
}

/// One page of a folder. Folders come first.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Listing {
    /// Absolute.
    pub path: String,
    pub items: Vec<FileEntry>,
    /// Pass this as `cursor` for the next page; null on the last.
    pub next: Option<String>,
    /// How many entries match, on all pages.
    pub total: u64,
    /// How many more would match if hidden ones were listed.
    pub hidden: u64,
}

words! {
    /// What to do where the name is taken.
    IfTaken {
        /// Change nothing.
        Refuse = "refuse",
        /// Replace files, and merge folders.
        Replace = "replace",
        /// Add a number to the new one's name.
        KeepBoth = "keep_both",
    }
}

/// Work on files that may take long.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "action", rename_all = "snake_case", deny_unknown_fields)]
pub enum FileWork {
    /// Into the folder `to`.
    Copy {
        paths: Vec<String>,
        to: String,
        if_taken: Option<IfTaken>,
    },
    /// Into the folder `to`.
    Move {
        paths: Vec<String>,
        to: String,
        if_taken: Option<IfTaken>,
    },
    Delete {
        paths: Vec<String>,
    },
    /// `mode` is as for the chmod command: `640`, or `g+rX,o=`.
    Chmod {
        paths: Vec<String>,
        mode: String,
        #[serde(default)]
        recursive: bool,
    },
    /// Into the new file `to`, which ends in .zip, .tar.gz, .tgz or .tar.
    Pack {
        paths: Vec<String>,
        to: String,
    },
    /// Each beside itself, under a name that is free.
    Unpack {
        paths: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArchiveFormat {
    Zip,
    TarGz,
    Tar,
}

impl ArchiveFormat {
    pub fn of(name: &str) -> Result<Self, Invalid> {
        let endings = [(".zip", Self::Zip), (".tar.gz", Self::TarGz), (".tgz", Self::TarGz), (".tar", Self::Tar)];
        let found = endings.into_iter().find(|(ending, _)| name.to_ascii_lowercase().ends_with(ending));
        found.map(|(_, format)| format).ok_or_else(|| Invalid::new("to", "End the name with .zip, .tar.gz or .tar."))
    }
}

/// An archive's name without its ending, if it is one that can be unpacked.
pub fn archive_stem(name: &str) -> Option<&str> {
    let without = |name: &'_ str, ending: &str| name.to_ascii_lowercase().strip_suffix(ending).map(str::len);
    let endings = [".zip", ".tar", ".tgz", ".tbz2", ".txz", ".gz", ".bz2", ".xz", ".zst"];
    let stem = &name[..endings.iter().find_map(|ending| without(name, ending))?];
    Some(&stem[..without(stem, ".tar").unwrap_or(stem.len())]).filter(|stem| !matches!(*stem, "" | "." | ".."))
}

impl FileWork {
    pub fn paths(&self) -> &[String] {
        use FileWork::*;
        let (Copy { paths, .. }
        | Move { paths, .. }
        | Delete { paths }
        | Chmod { paths, .. }
        | Pack { paths, .. }
        | Unpack { paths }) = self;
        paths
    }

    pub fn check(&self) -> Result<(), Invalid> {
        if !(1..=MAX_PATHS).contains(&self.paths().len()) {
            return Err(Invalid::new("paths", format!("Name from 1 to {MAX_PATHS} files or folders.")));
        }
        self.paths().iter().try_for_each(|path| check_path("paths", path))?;
        match self {
            Self::Copy { to, .. } | Self::Move { to, .. } => check_path("to", to),
            Self::Pack { to, .. } => check_path("to", to).and(ArchiveFormat::of(to).map(drop)),
            Self::Chmod { mode, .. } => mode.parse::<ModeChange>().map(drop).map_err(|why| Invalid::new("mode", why)),
            Self::Delete { .. } | Self::Unpack { .. } => Ok(()),
        }
    }

    /// Such as `Copy a, b and 3 more to /data`, naming at most `most` of the paths, each as `name` gives it.
    pub fn describe(&self, most: usize, name: fn(&str) -> &str) -> String {
        let paths = self.paths();
        let mut what = paths.iter().take(most).map(|path| shown(name(path))).collect::<Vec<_>>().join(", ");
        if paths.len() > most {
            what = format!("{what} and {} more", paths.len() - most);
        }
        match self {
            Self::Copy { to, .. } => format!("Copy {what} to {}", shown(to)),
            Self::Move { to, .. } => format!("Move {what} to {}", shown(to)),
            Self::Delete { .. } => format!("Delete {what}"),
            Self::Chmod { mode, recursive: false, .. } => format!("Set {} on {what}", shown(mode)),
            Self::Chmod { mode, .. } => format!("Set {} on {what} and all inside", shown(mode)),
            Self::Pack { to, .. } => format!("Pack {what} into {}", shown(name(to))),
            Self::Unpack { .. } => format!("Unpack {what}"),
        }
    }
}

words! {
    FileOperationState {
        Running = "running",
        Finished = "finished",
        /// All or part of it was not done.
        Failed = "failed",
        Canceled = "canceled",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileOperation {
    pub id: String,
    pub title: String,
    pub state: FileOperationState,
    pub items_done: u64,
    pub bytes_done: u64,
    /// Null while it is not known.
    pub bytes_total: Option<u64>,
    /// The first things that went wrong.
    pub problems: Vec<String>,
    pub problem_count: u64,
}

/// A folder that is worth a shortcut, and the room in it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Place {
    pub path: String,
    pub is_home: bool,
    /// Whether it is listed only because it was asked for.
    pub is_visited: bool,
    pub bytes: Option<Room>,
    /// Counted in inodes.
    pub files: Option<Room>,
    /// Why it cannot be used.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Places {
    pub items: Vec<Place>,
    /// Why the site's quota command gave no figures.
    pub quota_problem: Option<String>,
}

/// Of several limits, the one that leaves the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Room {
    pub used: u64,
    pub limit: u64,
    /// Otherwise it is the whole file system's, shared with others.
    pub is_quota: bool,
}

impl Room {
    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    pub fn percent(&self) -> u64 {
        (u128::from(self.used) * 100 / u128::from(self.limit.max(1))).min(100) as u64
    }

    pub fn is_nearly_full(&self) -> bool {
        self.percent() >= NEARLY_FULL_PERCENT
    }
}

pub fn check_path(field: &str, path: &str) -> Result<(), Invalid> {
    let fault = match os_text::decode(path).as_bytes() {
        [] => "Name a file or a folder.".into(),
        bytes if bytes.contains(&0) => "A path cannot hold a NUL character.".into(),
        bytes if bytes.len() > MAX_PATH_BYTES => {
            format!("The path {} is longer than {} bytes.", shorten(path, 40), units::grouped(MAX_PATH_BYTES as u64))
        }
        _ => return Ok(()),
    };
    Err(Invalid::new(field, fault))
}

/// Checks a list of folders in the site's settings.
pub fn check_site_folders(field: &str, folders: &[String]) -> Result<(), Invalid> {
    if folders.len() > MAX_SITE_FOLDERS {
        return Err(Invalid::new(field, format!("List at most {MAX_SITE_FOLDERS} folders.")));
    }
    folders.iter().try_for_each(|folder| {
        check_path(field, folder)?;
        let rule = if !(folder.starts_with('/') || folder == "~" || folder.starts_with("~/")) {
            "begin it with / or ~/"
        } else if folder.replace("{user}", "").replace("{group}", "").contains(['{', '$', '*']) {
            "only {user} and {group} are filled in"
        } else {
            return Ok(());
        };
        Err(Invalid::new(field, format!("{:?} is not usable: {rule}.", shorten(folder, 70))))
    })
}

pub const PDF: &str = "application/pdf";
pub const SVG: &str = "image/svg+xml";

/// For the files that a browser may show as they are.
pub fn media_type(name: &str) -> Option<&'static str> {
    Some(match name.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "gif" => "image/gif",
        "webp" => "image/webp",
        "avif" => "image/avif",
        "bmp" => "image/bmp",
        "svg" => SVG,
        "pdf" => PDF,
        _ => return None,
    })
}

/// The last part of a path.
pub fn name_of(path: &str) -> &str {
    path.rsplit('/').find(|part| !part.is_empty()).unwrap_or(path)
}

/// The folder that holds an absolute path.
pub fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map(|(folder, _)| folder).filter(|folder| !folder.is_empty()).unwrap_or("/")
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// A name on one line, for people: `\xFF` for a byte that is not UTF-8, `\n` for a line break.
/// Marks that reverse the direction of text are spelled out too, since they can disguise a name.
pub fn shown(name: &str) -> String {
    let mut text = String::new();
    for chunk in os_text::decode(name).as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                true => text.extend(c.escape_default()),
                false => text.push(c),
            }
        }
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "\\x{byte:02X}"));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn odd_names_are_shown_on_one_line() {
        let name = os_text::encode(std::ffi::OsStr::from_bytes(b"\xff\x01 a\nb"));
        assert_eq!(shown(&name), r"\xFF\u{1} a\nb");
        assert_eq!(shown("결과 'a'\u{202e}fdp.sh"), r"결과 'a'\u{202e}fdp.sh");
    }

    #[test]
    fn an_archive_is_known_by_its_ending() {
        let stems = ["a.TAR.gz", "결과.zip", "a.csv.xz", "a.txt", ".zip", "...tar"].map(archive_stem);
        assert_eq!(stems, [Some("a"), Some("결과"), Some("a.csv"), None, None, None]);
    }
}
