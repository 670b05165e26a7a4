//! What the head needs to reach into one of the user's jobs.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use tokio::net::UnixStream;

use super::{Worker, refuse};
use crate::agent::os::cause;
use crate::agent::tunnel;
use crate::link::frame;
use crate::link::tunnel::{Connect, MAX_PEEK_BYTES};
use crate::link::worker::{Fault, FaultKind};

/// With the requests, their descriptors fit the usual limit of 1,024.
const MAX_TUNNELS: usize = 256;
const OWN_PROGRAM: &str = "/proc/self/exe";

/// A tunnel may last for days, so it takes no place among the requests.
pub async fn connect(worker: Arc<Worker>, request: Connect, mut stream: UnixStream) -> io::Result<()> {
    if worker.tunnels.len() >= MAX_TUNNELS {
        let message = format!("Your apps have {MAX_TUNNELS} connections through {} already.", worker.node);
        return refuse(&mut stream, Fault { kind: FaultKind::Full, message }).await;
    }
    worker.tunnels.spawn(tunnel::serve(request, stream));
    Ok(())
}

pub async fn peek(worker: Arc<Worker>, path: String, stream: UnixStream) -> io::Result<()> {
    answer_about(worker, path, stream, |file| {
        // NFS remembers that a file was missing until its folder is opened.
        _ = file.parent().map(File::open);
        if !file.is_file() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        File::open(file)?.take(MAX_PEEK_BYTES).read_to_end(&mut bytes)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    })
    .await
}

pub async fn lend_program(worker: Arc<Worker>, path: String, stream: UnixStream) -> io::Result<()> {
    let store = worker.account.home.join(".nodehouse/programs");
    answer_about(worker, path, stream, move |target| lend(&store, target)).await
}

/// One copy of each release serves all that link to it, and they outlive it.
fn lend(store: &Path, target: &Path) -> io::Result<()> {
    for folder in [store].into_iter().chain(target.parent()) {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    }
    let program = fs::metadata(OWN_PROGRAM)?;
    let copy = store.join(format!("nodehouse-{}-{}", program.len(), program.mtime()));
    if fs::hard_link(&copy, target).is_ok() {
        return Ok(());
    }
    fs::copy(OWN_PROGRAM, target).inspect_err(|_| _ = fs::remove_file(target))?;
    fs::read_dir(store)?.flatten().for_each(|former| _ = fs::remove_file(former.path()));
    _ = fs::hard_link(target, copy);
    Ok(())
}

async fn answer_about<T: serde::Serialize + Send + 'static>(
    worker: Arc<Worker>,
    path: String,
    mut stream: UnixStream,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> io::Result<()> {
    let answering = tokio::task::spawn_blocking(move || {
        let path = worker.account.resolve(&worker.account.home, &path);
        work(&path).map_err(|error| {
            Fault::other(format!("{} cannot be used on {}: {}.", path.display(), worker.node, cause(&error)))
        })
    });
    frame::write_last(&mut stream, &answering.await?).await
}
