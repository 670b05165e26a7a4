//! What the file manager asks of a user's worker. Paths are as in [`super::worker::Request::Read`].

use serde::{Deserialize, Serialize};

use crate::model::files::{FileOrder, FileWork};

/// The largest chunk of a streamed zip.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct FileRequest {
    /// The site's folders, in which `{user}` and `{group}` are yet to be filled in. None means everywhere.
    pub roots: Vec<String>,
    pub ask: Ask,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    /// Answered by `FileDetails`. The empty path is the folder to begin in.
    Describe { path: String },
    /// Answered by `Listing`.
    List(Browse),
    /// Answered by `FilePart` and the bytes.
    Read { path: String, offset: Option<u64>, length: u64 },
    /// Answered by the folder's absolute path and then chunks, each after four bytes of length. An empty chunk is the end.
    /// With no names, the zip holds the folder itself.
    Zip { folder: String, names: Vec<String> },
    /// Answered by `FileDetails`.
    Create { path: String, is_folder: bool },
    /// Answered by null. It never replaces.
    Rename { path: String, to: String },
    /// Makes the upload's part file and any missing folders, and is answered by the [`Upload`].
    BeginUpload { path: String, length: u64, condition: Condition },
    /// Answered by how many bytes have arrived.
    FindUpload(Upload),
    /// Answered by null. The head then sends bytes and ends its half, and a second answer is [`Written`].
    Append { upload: Upload, offset: u64 },
    /// Answered by null.
    AbandonUpload(Upload),
    /// Answered by `FileOperation`.
    Start(FileWork),
    /// Answered by a list of `FileOperation`.
    Operations,
    /// Answered by `FileOperation`.
    Cancel { id: String },
    /// Drops one that has ended, and is answered by null.
    Forget { id: String },
    /// Answered by `Places`: the home, those of `folders` that exist, and `also`.
    Places { folders: Vec<String>, also: Option<String>, quota_command: Option<String> },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Browse {
    pub path: String,
    pub order: FileOrder,
    pub descending: bool,
    pub filter: String,
    pub hidden: bool,
    pub limit: u32,
    pub cursor: Option<String>,
}

/// What must be at the path, when an upload begins and again when it takes its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Anything,
    Nothing,
    /// A file with this `FilePart::version`.
    Version(String),
}

/// All that is known of an upload beside its part file, so neither head nor worker has anything to remember.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Upload {
    pub path: String,
    pub length: u64,
    pub condition: Condition,
    /// Names the part file, which lies beside `path`.
    pub part: u64,
    /// By which the part is known once it has taken its place.
    pub inode: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Written {
    pub offset: u64,
    /// The file's, if these were its last bytes.
    pub version: Option<String>,
}
