//! The worker's part in the file manager. All of it runs as the user, so the kernel decides what is allowed.
//! Whatever touches a file system runs on a thread of its own, since any such call may hang for good.

mod copy;
mod fault;
mod listing;
mod login;
mod operations;
mod pack;
mod part;
mod places;
mod scope;
mod spot;
mod threads;
mod tree;
mod unpack;
mod upload;

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::Mode;
use serde::Serialize;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;

use self::fault::Doing;
use self::scope::Scope;
use super::{Worker, refuse};
use crate::link::files::{Ask, CHUNK_BYTES, FileRequest};
use crate::link::frame;
use crate::link::worker::{Fault, FilePart};
use crate::model::files::FileDetails;
use crate::model::os_text;

type Result<T, E = Fault> = std::result::Result<T, E>;

pub async fn answer(worker: Arc<Worker>, request: FileRequest, mut stream: UnixStream) -> io::Result<()> {
    let scope = Arc::new(Scope::new(worker, request.roots));
    if matches!(request.ask, Ask::Create { .. } | Ask::BeginUpload { .. }) {
        login::adopt_umask(&scope.worker.account).await;
    }
    match request.ask {
        Ask::Describe { path } => reply(stream, scope.watch(path, listing::describe)).await,
        Ask::List(browse) => {
            reply(stream, scope.watch(browse.path.clone(), move |scope, path| listing::list(scope, path, &browse)))
                .await
        }
        Ask::Create { path, is_folder } => {
            reply(stream, scope.watch(path, move |scope, path| create(scope, path, is_folder))).await
        }
        Ask::Rename { path, to } => reply(stream, scope.watch(path, move |scope, path| rename(scope, path, &to))).await,
        Ask::BeginUpload { path, length, condition } => {
            reply(stream, scope.watch(path, move |scope, path| upload::begin(scope, path, length, condition))).await
        }
        Ask::FindUpload(it) => {
            reply(stream, scope.watch(it.path.clone(), move |scope, path| upload::find(scope, path, &it))).await
        }
        Ask::AbandonUpload(it) => {
            reply(stream, scope.watch(it.path.clone(), move |scope, path| upload::abandon(scope, path, &it))).await
        }
        Ask::Operations => reply(stream, async { Ok(operations::list()) }).await,
        Ask::Cancel { id } => reply(stream, async { operations::cancel(&id) }).await,
        Ask::Forget { id } => reply(stream, async { operations::forget(&id) }).await,
        Ask::Places { folders, also, quota_command } => {
            reply(stream, places::survey(&scope, folders, also, quota_command)).await
        }
        Ask::Start(work) => operations::run(scope, work, stream).await,
        Ask::Read { path, offset, length } => {
            match scope.watch(path, move |scope, path| open_part(scope, path, offset, length)).await {
                Ok((file, part)) => {
                    frame::write(&mut stream, &Ok::<_, Fault>(&part)).await?;
                    let mut bytes = BufReader::with_capacity(CHUNK_BYTES, file.take(part.length));
                    threads::converse(stream, move |stream| pour(&mut bytes, stream)).await
                }
                Err(fault) => refuse(&mut stream, fault).await,
            }
        }
        Ask::Zip { folder, names } => match scope.watch(folder, move |scope, at| pack::choose(scope, at, &names)).await
        {
            Ok((folder, spots)) => {
                frame::write(&mut stream, &Ok::<_, Fault>(os_text::encode(folder))).await?;
                threads::converse(stream, move |stream| {
                    let chunks = BufWriter::with_capacity(CHUNK_BYTES, Chunks(&mut *stream));
                    pack::stream_zip(&scope, &spots, chunks).map_err(io::Error::other)?;
                    stream.write_all(&[0; 4])
                })
                .await
            }
            Err(fault) => refuse(&mut stream, fault).await,
        },
        Ask::Append { upload, offset } => {
            match scope.watch(upload.path.clone(), move |scope, path| upload::resume(scope, path, upload, offset)).await
            {
                Ok(receiver) => {
                    frame::write(&mut stream, &Ok::<_, Fault>(())).await?;
                    threads::converse(stream, move |stream| receiver.receive(stream)).await
                }
                Err(fault) => refuse(&mut stream, fault).await,
            }
        }
    }
}

/// Gives up when the head hangs up, so that nobody's abandoned request goes on working.
async fn reply<T: Serialize>(mut stream: UnixStream, answer: impl Future<Output = Result<T>>) -> io::Result<()> {
    tokio::select! {
        biased;
        answer = answer => frame::write_last(&mut stream, &answer).await,
        _ = stream.read_u8() => Ok(()),
    }
}

fn pour(from: &mut impl io::BufRead, to: &mut impl Write) -> io::Result<()> {
    while let bytes @ [_, ..] = from.fill_buf()? {
        let length = bytes.len();
        to.write_all(bytes)?;
        from.consume(length);
    }
    Ok(())
}

/// Puts its length before each write, so that the head can tell a finished stream from a broken one.
struct Chunks<W>(W);

impl<W: Write> Write for Chunks<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let bytes = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !bytes.is_empty() {
            self.0.write_all(&(bytes.len() as u32).to_be_bytes())?;
            self.0.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn open_part(scope: &Scope, path: &Path, offset: Option<u64>, length: u64) -> Result<(File, FilePart)> {
    let open = || {
        let (mut file, status) = scope.target(path)?.open()?;
        let size = status.size;
        let offset = offset.unwrap_or(size.saturating_sub(length)).min(size);
        file.seek(SeekFrom::Start(offset))?;
        io::Result::Ok((file, FilePart { size, offset, length: length.min(size - offset), version: status.version() }))
    };
    open().doing("read", path)
}

fn create(scope: &Scope, path: &Path, is_folder: bool) -> Result<FileDetails> {
    let spot = scope.spot(path, true).doing("create", path)?;
    if is_folder { spot.make_folder(Mode::from(0o777)) } else { spot.create(Mode::from(0o666)).map(drop) }
        .doing("create", path)?;
    listing::describe(scope, path)
}

fn rename(scope: &Scope, path: &Path, to: &str) -> Result<()> {
    let to = scope.resolve(to);
    let from = scope.spot(path, false).and_then(|from| from.status().and(Ok(from))).doing("rename", path)?;
    scope.spot(&to, false).and_then(|to| from.rename(&to, false)).doing("give it the name", &to)
}
