//! Files on any one node, for administrators: what `hpcfile` does.

use std::time::Duration;

use tokio::io::AsyncRead;

use super::Files;
use crate::link::worker::FilePart;
use crate::model::files::{FileKind, FileOperationState, FileWork, shown};
use crate::service::nodes::clusrun::account_of;
use crate::service::nodes::script::check_reachable;
use crate::service::{Action, Caller, Error, Result, Service};

const POLL_PAUSE: Duration = Duration::from_millis(20);
const WORK_PATIENCE: Duration = Duration::from_secs(90);

impl Service {
    /// The site's file roots do not apply.
    pub async fn files_on<'a>(
        &'a self,
        caller: &'a Caller,
        cluster: &str,
        node: &str,
        as_root: bool,
    ) -> Result<Files<'a>> {
        caller.permit(Action::FilesOnNodes)?;
        let (account, node) = (account_of(caller, as_root)?, self.find_node(cluster, node).await?);
        check_reachable(&node)?;
        Ok(Files { service: self, caller, account, cluster: &self.cluster(cluster)?.name, node: Some(node) })
    }
}

impl Files<'_> {
    /// Unlike a look at one's own files, this leaves a record.
    pub async fn fetch(&self, path: &str) -> Result<(FilePart, impl AsyncRead + use<>)> {
        let opened = self.read(path, Some(0), u64::MAX).await?;
        self.audit(format!("Read {}", shown(path))).await.map(|()| opened)
    }

    pub async fn delete(&self, path: &str, with_contents: bool) -> Result<()> {
        if !with_contents && self.describe(path).await.is_ok_and(|it| it.kind == FileKind::Folder) {
            return Err(Error::Conflict(format!("{} is a folder. Only a recursive deletion takes it.", shown(path))));
        }
        self.finish(FileWork::Delete { paths: vec![path.into()] }).await
    }

    /// Starts the work, and waits for its end.
    pub async fn finish(&self, work: FileWork) -> Result<()> {
        let (mut operation, mut pause) = (self.start(work).await?, POLL_PAUSE);
        while operation.state == FileOperationState::Running {
            // The pauses double, so together they last about as long as the next would.
            if pause > WORK_PATIENCE / 2 {
                return Err(Error::Unavailable(format!("This takes long, and goes on: {}.", operation.title)));
            }
            tokio::time::sleep(pause).await;
            (operation, pause) = (self.operation(&operation.id).await?, pause * 2);
        }
        self.forget(&operation.id).await?;
        match operation.state {
            FileOperationState::Finished => Ok(()),
            state => Err(Error::Conflict(operation.problems.first().cloned().unwrap_or(format!("It was {state}.")))),
        }
    }
}
