//! `nodehouse hpcfile`: files on one node or on many.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use futures_util::{StreamExt, stream};
use reqwest::{Method, RequestBuilder, header};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::node::Targets;
use super::screen::{Row, print, text, time};
use super::{Session, harmless};
use crate::model::files::{FileEntry, FileKind, folder_of, join, name_of, shown};
use crate::model::wildcard::is_like;
use crate::model::{os_text, units};
use crate::service::nodes::NodeSelection;

const NODES_AT_ONCE: usize = 32;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy a file to nodes, with its mode
    Put {
        file: PathBuf,
        /// Where it goes, from the account's home; a folder if it ends in / [default: the home]
        #[arg(value_name = "PATH", default_value = "~/", hide_default_value = true)]
        to: String,
        #[command(flatten)]
        on: On,
    },
    /// Copy files from nodes; those of several nodes go into a folder for each
    Get {
        /// Its last part may hold *
        path: String,
        /// A folder, a new name, or - for standard output
        #[arg(default_value = ".")]
        to: PathBuf,
        #[command(flatten)]
        on: On,
    },
    /// List a folder on nodes
    #[command(alias = "ls")]
    Dir {
        /// Its last part may hold * [default: the account's home]
        #[arg(default_value = "", hide_default_value = true)]
        path: String,
        #[command(flatten)]
        on: On,
    },
    /// Delete files on nodes
    #[command(alias = "rm")]
    Del {
        /// Its last part may hold *
        path: String,
        /// Also folders, with all that is in them
        #[arg(long, short)]
        recursive: bool,
        #[command(flatten)]
        on: On,
    },
}

#[derive(clap::Args)]
pub struct On {
    /// As root, where the agent's own settings allow it [default: as your account]
    #[arg(long)]
    root: bool,
    #[command(flatten)]
    targets: Targets,
}

/// A file that was copied or deleted.
#[derive(Serialize, Deserialize)]
pub(super) struct Done {
    node: String,
    pub path: String,
    done: String,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    node: String,
    #[serde(flatten)]
    entry: FileEntry,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        match self {
            Self::Put { file, to, on } => {
                let facts = fs::metadata(&file).with_context(|| format!("cannot read {}", file.display()))?;
                ensure!(facts.is_file(), "{} is not a file", file.display());
                let name = os_text::encode(file.file_name().unwrap_or_default());
                let to = if to.ends_with('/') || to == "~" { join(to.trim_end_matches('/'), &name) } else { to };
                on.each(session, true, async |node| node.put(&file, &facts, &to).await).await
            }
            Self::Get { path, to, on } => {
                let is_piped = to == Path::new("-");
                on.each(session, !is_piped, async |node| node.get(&path, Some(&*to).filter(|_| !is_piped)).await).await
            }
            Self::Dir { path, on } => on.each(session, true, async |node| node.dir(&path).await).await,
            Self::Del { path, recursive, on } => {
                on.each(session, true, async |node| node.del(&path, recursive).await).await
            }
        }
    }
}

impl On {
    /// A failure on one node does not spare the others. Only a command that ends with a table goes to several at once.
    async fn each<T: Row + Serialize>(
        self,
        session: &Session,
        has_table: bool,
        act: impl AsyncFn(Remote) -> Result<Vec<T>>,
    ) -> Result<()> {
        let (root, names) = (self.root, NodeSelection::from(self.targets).resolve(session).await?);
        let remotes = names.iter().map(|node| Remote { session, node, root, is_alone: names.len() == 1 });
        let outcomes = stream::iter(remotes).map(|node| act(node)).buffered(if has_table { NODES_AT_ONCE } else { 1 });
        let (mut items, mut failed) = (Vec::new(), 0);
        for (name, outcome) in names.iter().zip(outcomes.collect::<Vec<_>>().await) {
            match outcome {
                Ok(rows) => items.extend(rows),
                Err(error) if names.len() == 1 => return Err(error),
                Err(error) => {
                    eprintln!("nodehouse: {name}: {}", harmless(&format!("{error:#}")));
                    failed += 1;
                }
            }
        }
        if has_table && failed < names.len() {
            session.screen.rows(&items)?;
        }
        ensure!(failed == 0, "that failed for {failed} of {}", names.len());
        Ok(())
    }
}

/// One node's files.
pub(super) struct Remote<'a> {
    pub session: &'a Session,
    pub node: &'a str,
    pub root: bool,
    pub is_alone: bool,
}

impl Remote<'_> {
    pub async fn put(&self, file: &Path, facts: &fs::Metadata, to: &str) -> Result<Vec<Done>> {
        let content = tokio::fs::File::open(file).await.with_context(|| format!("cannot read {}", file.display()))?;
        let mode = format!("{:03o}", facts.permissions().mode() & 0o777);
        let request = self.request(Method::PUT, &["files", "content"], to).query(&[("mode", mode)]);
        self.session.api.send(request.header(header::CONTENT_LENGTH, facts.len()).body(content)).await?;
        Ok(vec![self.done(to, format!("wrote {}", units::bytes(facts.len())))])
    }

    pub async fn get(&self, pattern: &str, to: Option<&Path>) -> Result<Vec<Done>> {
        let mut all = Vec::new();
        for path in self.matches(pattern, |entry| entry.kind != FileKind::Folder).await? {
            let mut response = self.session.api.send(self.request(Method::GET, &["files", "content"], &path)).await?;
            let mut next = async || response.chunk().await.map_err(|error| self.session.api.explain(error));
            let Some(to) = to else {
                while let Some(bytes) = next().await? {
                    print(bytes)?;
                }
                continue;
            };
            let target = self.target(pattern, &path, to)?;
            let unwritable = || format!("cannot write {}", target.display());
            // What is there stays until all has come.
            let draft = target.with_file_name(format!(".nodehouse-{}", &crate::link::secret::generate()[..12]));
            let saved = async {
                let mut file = fs::File::create_new(&draft).with_context(unwritable)?;
                while let Some(bytes) = next().await? {
                    file.write_all(&bytes).with_context(unwritable)?;
                }
                fs::rename(&draft, &target).with_context(unwritable)
            };
            saved.await.inspect_err(|_| _ = fs::remove_file(&draft))?;
            all.push(self.done(&path, format!("saved as {}", target.display())));
        }
        Ok(all)
    }

    /// Where a file that matches the pattern is saved. Its folder is made.
    pub fn target(&self, pattern: &str, path: &str, to: &Path) -> Result<PathBuf> {
        let name = os_text::decode(name_of(path));
        let is_folder = to.is_dir() || to.as_os_str().as_encoded_bytes().ends_with(b"/") || has_wildcard(pattern);
        let target = match self.is_alone {
            false => to.join(self.node).join(name),
            true if is_folder => to.join(name),
            true => to.to_owned(),
        };
        target
            .parent()
            .map_or(Ok(()), fs::create_dir_all)
            .with_context(|| format!("cannot write {}", target.display()))?;
        Ok(target)
    }

    pub async fn has_folder(&self, path: &str) -> bool {
        self.session.api.send(self.request(Method::GET, &["files"], path).query(&[("limit", 1)])).await.is_ok()
    }

    async fn dir(&self, path: &str) -> Result<Vec<Listed>> {
        let entries = self.entries(path).await?;
        Ok(entries.into_iter().map(|entry| Listed { node: self.node.into(), entry }).collect())
    }

    pub async fn del(&self, pattern: &str, recursive: bool) -> Result<Vec<Done>> {
        let mut all = Vec::new();
        for path in self.matches(pattern, |entry| recursive || entry.kind != FileKind::Folder).await? {
            self.session
                .api
                .send(self.request(Method::DELETE, &["files"], &path).query(&[("recursive", recursive)]))
                .await?;
            all.push(self.done(&path, "deleted".into()));
        }
        Ok(all)
    }

    /// Of a folder, or those that a pattern stands for. As in a shell, `*` does not stand for a leading dot.
    pub async fn entries(&self, path: &str) -> Result<Vec<FileEntry>> {
        let (folder, pattern) = if has_wildcard(path) { (parent(path), name_of(path)) } else { (path, "") };
        let hidden = pattern.is_empty() || pattern.starts_with('.');
        let filter = json!({"path": folder, "q": pattern, "hidden": hidden, "root": self.root});
        let route = self.session.in_cluster(&["nodes", self.node, "files"]);
        let mut entries: Vec<FileEntry> = self.session.api.all(&route, &filter).await?;
        // A node can say anything, and these names become local paths.
        entries.retain(|it| !it.name.contains('/') && !matches!(it.name.as_str(), "" | "." | ".."));
        // The node's search takes no notice of case, but a deletion must.
        entries.retain(|it| pattern.is_empty() || is_like(pattern, &it.name));
        Ok(entries)
    }

    pub async fn matches(&self, pattern: &str, is_wanted: impl Fn(&FileEntry) -> bool) -> Result<Vec<String>> {
        if !has_wildcard(pattern) {
            return Ok(vec![pattern.into()]);
        }
        let folder = &pattern[..pattern.len() - name_of(pattern).len()];
        let found = Vec::from_iter(
            self.entries(pattern).await?.iter().filter(|it| is_wanted(it)).map(|it| format!("{folder}{}", it.name)),
        );
        ensure!(!found.is_empty(), "no file matches {pattern}");
        Ok(found)
    }

    pub fn request(&self, method: Method, rest: &[&str], path: &str) -> RequestBuilder {
        let route = self.session.in_cluster(&[&["nodes", self.node], rest].concat());
        self.session.api.request(method, &route).query(&json!({"path": path, "root": self.root}))
    }

    fn done(&self, path: &str, done: String) -> Done {
        Done { node: self.node.into(), path: path.into(), done }
    }
}

fn has_wildcard(path: &str) -> bool {
    !path.ends_with('/') && name_of(path).contains('*')
}

pub(super) fn parent(path: &str) -> &str {
    if path.contains('/') { folder_of(path) } else { "" }
}

impl Row for Done {
    const HEADINGS: &[&str] = &["node", "path", "done"];
    const NONE: &str = "Nothing was done.";

    fn cells(self) -> Vec<String> {
        vec![self.node, shown(&self.path), self.done]
    }
}

impl Row for Listed {
    const HEADINGS: &[&str] = &["node", "mode", "owner", "size", "modified", "name"];
    const NONE: &str = "Nothing is there.";

    fn cells(self) -> Vec<String> {
        let FileEntry { name, kind, facts, .. } = self.entry;
        let (facts, is_folder) = (facts.as_ref(), kind == FileKind::Folder);
        vec![
            self.node,
            text(facts.map(|it| &it.mode)),
            text(facts.map(|it| &it.owner)),
            text(facts.filter(|_| !is_folder).map(|it| units::bytes(it.size))),
            time(facts.map(|it| it.modified_at)),
            shown(&name) + if is_folder { "/" } else { "" },
        ]
    }
}
