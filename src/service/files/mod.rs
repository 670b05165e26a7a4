//! A person's files, through their own worker on a login node. No role reaches anybody else's.

mod on_node;
mod transfer;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;

pub use self::transfer::UploadId;
use super::{Action, Caller, Error, Result, Service};
pub use crate::link::files::Condition;
use crate::link::files::{Ask, Browse, FileRequest};
use crate::link::streams::Stream;
use crate::link::worker::{Fault, FaultKind, Request};
use crate::model::files::{
    FileDetails, FileKind, FileOperation, FileOrder, FileWork, Listing, Places, check_path, shown,
};
use crate::model::node::Node;
use crate::model::{Invalid, Paging, check_label, shorten};
use crate::store::jobs::Direction;

const MAX_FAVOURITES: usize = 50;
const PATHS_IN_AUDIT: usize = 20;

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct FileFilter {
    /// Part of the name, whatever its case; or with a `*`, a pattern for all of it.
    pub q: Option<String>,
    /// Whether to list names that begin with a dot. Defaults to true.
    pub hidden: Option<bool>,
    /// Defaults to `name`.
    #[param(inline)]
    pub sort: Option<FileOrder>,
    /// Defaults to `asc`.
    #[param(inline)]
    pub order: Option<Direction>,
}

/// One caller's way to their files on one cluster.
pub struct Files<'a> {
    service: &'a Service,
    caller: &'a Caller,
    account: &'a str,
    pub cluster: &'a str,
    /// Instead of a login node.
    node: Option<Node>,
}

impl From<Fault> for Error {
    fn from(Fault { kind, message }: Fault) -> Self {
        // Its user can speak for a worker.
        let message = shorten(&message, 5000);
        match kind {
            FaultKind::NotFound => Self::NotFound(message),
            FaultKind::Denied => Self::Forbidden(message),
            FaultKind::Changed => Self::Changed(message),
            FaultKind::Full => Self::Full(message),
            FaultKind::Unavailable => Self::Unavailable(message),
            FaultKind::Other => Self::Conflict(message),
        }
    }
}

impl Service {
    pub fn files<'a>(&'a self, caller: &'a Caller, cluster: Option<&str>) -> Result<Files<'a>> {
        caller.permit(Action::ReadFiles)?;
        let account = caller.account(", and so no files")?;
        Ok(Files {
            service: self,
            caller,
            account,
            cluster: &self.cluster(cluster.unwrap_or("default"))?.name,
            node: None,
        })
    }
}

impl Files<'_> {
    /// The empty path is the home or, if the site closes that, the first of its roots.
    pub async fn describe(&self, path: &str) -> Result<FileDetails> {
        self.ask(Ask::Describe { path: checked_or_empty(path)? }).await
    }

    pub async fn list(&self, path: &str, filter: &FileFilter, paging: &Paging) -> Result<Listing> {
        let text = filter.q.as_deref().unwrap_or_default();
        check_label("filter", text)?;
        let browse = Browse {
            path: checked_or_empty(path)?,
            order: filter.sort.unwrap_or(FileOrder::Name),
            descending: filter.order == Some(Direction::Descending),
            filter: text.into(),
            hidden: filter.hidden.unwrap_or(true),
            limit: paging.checked_limit()?,
            cursor: paging.cursor.clone(),
        };
        self.ask(Ask::List(browse)).await
    }

    /// With any folders above it that are missing.
    pub async fn create(&self, path: &str, kind: FileKind) -> Result<FileDetails> {
        if !matches!(kind, FileKind::File | FileKind::Folder) {
            return Err(Invalid::new("kind", "Only a file or a folder can be created.").into());
        }
        let ask = Ask::Create { path: checked("path", path)?, is_folder: kind == FileKind::Folder };
        self.change(ask, format!("Create the {kind} {}", shown(path))).await
    }

    pub async fn rename(&self, path: &str, to: &str) -> Result<()> {
        let ask = Ask::Rename { path: checked("path", path)?, to: checked("to", to)? };
        self.change(ask, format!("Rename {} to {}", shown(path), shown(to))).await
    }

    pub async fn start(&self, work: FileWork) -> Result<FileOperation> {
        work.check()?;
        let message = work.describe(PATHS_IN_AUDIT, |path| path);
        self.change(Ask::Start(work), message).await
    }

    /// Those that run and some that have ended, oldest first.
    pub async fn operations(&self) -> Result<Vec<FileOperation>> {
        self.ask(Ask::Operations).await
    }

    pub async fn operation(&self, id: &str) -> Result<FileOperation> {
        let found = self.operations().await?.into_iter().find(|operation| operation.id == id);
        found.ok_or_else(|| Error::NotFound(format!("You have no file operation {:?}.", shorten(id, 40))))
    }

    pub async fn cancel(&self, id: &str) -> Result<FileOperation> {
        let title = self.operation(id).await?.title;
        self.change(Ask::Cancel { id: id.into() }, format!("Cancel: {}", shown(&shorten(&title, 300)))).await
    }

    pub async fn forget(&self, id: &str) -> Result<()> {
        self.ask(Ask::Forget { id: id.into() }).await
    }

    /// The home, the site's folders and `also`, with the room in each.
    pub async fn places(&self, also: Option<&str>) -> Result<Places> {
        let settings = self.service.current_settings();
        let also = also.map(|path| checked("path", path)).transpose()?;
        self.ask(Ask::Places { folders: settings.file_places, also, quota_command: settings.quota_command }).await
    }

    pub async fn favourites(&self) -> Result<Vec<String>> {
        Ok(self.service.store.favourites(self.caller.person.key, self.cluster).await?)
    }

    /// Gives the path as it is kept.
    pub async fn add_favourite(&self, path: &str) -> Result<String> {
        let permit = self.caller.permit(Action::ChangeFiles)?;
        let path = checked("path", &self.describe(path).await?.path)?;
        // Held from here, so that the list cannot change meanwhile.
        let mut write = self.service.store.write().await?;
        match self.favourites().await? {
            own if own.contains(&path) => {}
            own if own.len() >= MAX_FAVOURITES => {
                return Err(Error::Conflict(format!(
                    "You have {MAX_FAVOURITES} favourites already. Remove one first."
                )));
            }
            _ => {
                write.add_favourite(self.caller.person.key, self.cluster, &path).await?;
                write.commit_with(permit.audit(format!("Add the favourite {}", shown(&path)))).await?;
            }
        }
        Ok(path)
    }

    pub async fn remove_favourite(&self, path: &str) -> Result<()> {
        let permit = self.caller.permit(Action::ChangeFiles)?;
        let mut write = self.service.store.write().await?;
        if !write.remove_favourite(self.caller.person.key, self.cluster, &checked("path", path)?).await? {
            return Err(Error::NotFound(format!("{} is not one of your favourites.", shown(path))));
        }
        Ok(write.commit_with(permit.audit(format!("Remove the favourite {}", shown(path)))).await?)
    }

    /// Without an answer the change may yet be made, so only a refusal leaves no record.
    async fn change<T: DeserializeOwned>(&self, ask: Ask, message: String) -> Result<T> {
        self.caller.permit(Action::ChangeFiles)?;
        let answer = self.ask(ask).await;
        match &answer {
            Ok(_) => self.audit(message).await?,
            Err(Error::Unavailable(_)) => self.audit(format!("{message} (not confirmed)")).await?,
            Err(_) => {}
        }
        answer
    }

    async fn audit(&self, message: String) -> Result<()> {
        let record = match &self.node {
            None => self.caller.permit(Action::ChangeFiles)?.audit(format!("{message}, on {}", self.cluster)),
            Some(Node { name, cluster, .. }) => {
                let permit = self.caller.permit(Action::FilesOnNodes)?;
                permit.audit(format!("Node {name} of {cluster}: {message}, as {}", self.account))
            }
        };
        self.service.audit(record).await
    }

    async fn ask<T: DeserializeOwned>(&self, ask: Ask) -> Result<T> {
        self.open(ask).await.map(|(answer, _)| answer)
    }

    async fn login_node(&self) -> Result<Node> {
        let node = self.service.connected_login_node(self.cluster).await?;
        node.ok_or_else(|| {
            Error::Unavailable(format!(
                "Files are reached through a login node, and {} has none connected.",
                self.cluster
            ))
        })
    }

    async fn open<T: DeserializeOwned>(&self, ask: Ask) -> Result<(T, Stream)> {
        let (node, roots) = match &self.node {
            Some(node) => (node.clone(), Vec::new()),
            None => (self.login_node().await?, self.service.current_settings().file_roots),
        };
        let request = Request::Files(FileRequest { roots, ask });
        let (answer, stream) = self.service.ask_worker(&node, self.account, &request).await?;
        Ok((answer?, stream))
    }
}

fn checked(field: &str, path: &str) -> Result<String> {
    Ok(check_path(field, path).map(|()| path.to_owned())?)
}

fn checked_or_empty(path: &str) -> Result<String> {
    if path.is_empty() { Ok(String::new()) } else { checked("path", path) }
}
