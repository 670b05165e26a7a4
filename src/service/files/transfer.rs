//! Downloads and uploads. The bytes pass through the head, which keeps none of them and remembers nothing.

use std::io;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::{Files, checked, checked_or_empty};
use crate::link::files::{Ask, CHUNK_BYTES, Condition, Upload, Written};
use crate::link::frame;
use crate::link::worker::{Fault, FilePart};
use crate::model::files::{MAX_PATHS, shown};
use crate::model::{Invalid, units};
use crate::service::{Action, Caller, Error, Result, Service};

/// For the node to take more bytes, and to put the last on its disk.
const WRITE_PATIENCE: Duration = Duration::from_secs(120);

/// It grants nothing: whoever presents it acts as their own account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UploadId {
    pub cluster: String,
    upload: Upload,
}

impl UploadId {
    pub fn length(&self) -> u64 {
        self.upload.length
    }
}

impl std::fmt::Display for UploadId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(self).expect("it is plain data")))
    }
}

impl std::str::FromStr for UploadId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice::<Self>(&json).ok());
        let id = id.filter(|id| checked("path", &id.upload.path).is_ok());
        id.ok_or_else(|| Error::NotFound("There is no such upload.".into()))
    }
}

impl Service {
    /// Breaks a download off when its caller is disabled or loses their account.
    pub fn while_permitted<S: Stream<Item = io::Result<Bytes>>>(
        self: Arc<Self>,
        caller: &Caller,
        download: S,
    ) -> impl Stream<Item = io::Result<Bytes>> + use<S> {
        let (person, mut changes) = (caller.person.clone(), self.store.access_changes());
        let revoked = async move {
            loop {
                if changes.recv().await.is_ok_and(|changed| changed != person.key) {
                    continue;
                }
                let Ok(now) = self.store.person(&person.name).await else { continue };
                let Some(now) = now.filter(|now| now.account == person.account) else { return };
                if let Err(Error::Forbidden(_)) = self.refreshed(now).await {
                    return;
                }
            }
        };
        let mut chunks = Box::pin(download).take_until(Box::pin(revoked));
        stream::poll_fn(move |context| match ready!(chunks.poll_next_unpin(context)) {
            None => Poll::Ready(chunks.take_result().map(|()| Err(io::ErrorKind::PermissionDenied.into()))),
            chunk => Poll::Ready(chunk),
        })
    }
}

impl Files<'_> {
    /// Without an offset, the last `length` bytes.
    pub async fn read(
        &self,
        path: &str,
        offset: Option<u64>,
        length: u64,
    ) -> Result<(FilePart, impl AsyncRead + use<>)> {
        let (part, stream) = self.open::<FilePart>(Ask::Read { path: checked("path", path)?, offset, length }).await?;
        let bytes = stream.take(part.length);
        Ok((part, bytes))
    }

    /// The folder's absolute path, and a zip of it or of some names in it. One that breaks off ends with an error.
    pub async fn zip(
        &self,
        folder: &str,
        names: Vec<String>,
    ) -> Result<(String, impl Stream<Item = io::Result<Bytes>> + use<>)> {
        if names.len() > MAX_PATHS {
            return Err(Invalid::new("names", format!("Name at most {MAX_PATHS} files or folders.")).into());
        }
        let (path, stream) = self.open(Ask::Zip { folder: checked_or_empty(folder)?, names }).await?;
        let chunks = stream::try_unfold(stream, async |mut stream| {
            let mut chunk = match stream.read_u32().await? as usize {
                0 => return Ok(None),
                length @ ..=CHUNK_BYTES => vec![0; length],
                _ => return Err(io::Error::from(io::ErrorKind::InvalidData)),
            };
            stream.read_exact(&mut chunk).await?;
            Ok(Some((Bytes::from(chunk), stream)))
        });
        Ok((path, chunks))
    }

    /// Nothing shows at `path` until the last byte has been appended, which for an empty file takes one call too.
    pub async fn begin_upload(&self, path: &str, length: u64, condition: Condition) -> Result<UploadId> {
        self.caller.permit(Action::ChangeFiles)?;
        let upload = self.ask(Ask::BeginUpload { path: checked("path", path)?, length, condition }).await?;
        Ok(UploadId { cluster: self.cluster.into(), upload })
    }

    /// Where it goes on.
    pub async fn find_upload(&self, id: &UploadId) -> Result<u64> {
        self.ask(Ask::FindUpload(id.upload.clone())).await
    }

    pub async fn abandon_upload(&self, id: &UploadId) -> Result<()> {
        self.caller.permit(Action::ChangeFiles)?;
        self.ask(Ask::AbandonUpload(id.upload.clone())).await
    }

    /// If `body` breaks off, what came before is kept.
    pub async fn append<E>(
        &self,
        id: &UploadId,
        offset: u64,
        body: &mut (impl Stream<Item = Result<Bytes, E>> + Unpin),
    ) -> Result<Written> {
        self.caller.permit(Action::ChangeFiles)?;
        let ((), stream) = self.open(Ask::Append { upload: id.upload.clone(), offset }).await?;
        let (mut from_worker, mut to_worker) = tokio::io::split(stream);
        let send = async {
            while let Some(bytes) = body.next().await.and_then(Result::ok) {
                timeout(WRITE_PATIENCE, to_worker.write_all(&bytes)).await??;
            }
            to_worker.shutdown().await?;
            tokio::time::sleep(WRITE_PATIENCE).await;
            Err(io::Error::from(io::ErrorKind::TimedOut))
        };
        // A full disk is answered before all has been sent.
        let answer: io::Result<Result<Written, Fault>> = tokio::select! {
            biased;
            answer = frame::read(&mut from_worker, frame::SMALL_BYTES) => answer,
            failure = send => failure,
        };
        let (path, size) = (shown(&id.upload.path), units::bytes(id.length()));
        let written =
            answer.map_err(|error| Error::Unavailable(format!("The node stopped writing {path}: {error}.")))??;
        if written.version.is_some() {
            self.audit(format!("Write {path} ({size})")).await?;
        }
        Ok(written)
    }

    /// An upload in one piece, which leaves nothing behind if it fails. Gives the new version.
    pub async fn write<E>(
        &self,
        path: &str,
        length: u64,
        condition: Condition,
        body: &mut (impl Stream<Item = Result<Bytes, E>> + Unpin),
    ) -> Result<String> {
        let id = self.begin_upload(path, length, condition).await?;
        let short = || Error::Conflict(format!("The content broke off, so {} was left as it was.", shown(path)));
        let version = self.append(&id, 0, body).await.and_then(|written| written.version.ok_or_else(short));
        if version.is_err() {
            _ = self.abandon_upload(&id).await;
        }
        version
    }
}
