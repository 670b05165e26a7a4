//! The worker acts for one user, as that user, and outlives the agent. Each connection carries one
//! request, so one that hangs holds up no other. It exits when it has had none for a while.

mod files;
mod home;
mod reach;
mod run;
mod script;

use std::collections::BTreeSet;
use std::ffi::CString;
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use super::os::account::Account;
use crate::link::files::{Ask, FileRequest};
use crate::link::frame;
use crate::link::worker::{Fault, Request};

/// The first byte on each connection. Until it comes, the agent may try again with another worker.
pub const VERSION: u8 = 1;
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const GROUPS_KEPT: Duration = Duration::from_secs(10);
/// Further requests wait.
const MAX_REQUESTS: usize = 256;

struct Worker {
    account: Account,
    node: String,
    tunnels: TaskTracker,
}

pub fn serve(account: Account, node: String, listener: UnixListener) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(accept(Arc::new(Worker { account, node, tunnels: TaskTracker::new() }), listener));
    runtime.shutdown_background();
    served
}

async fn accept(worker: Arc<Worker>, listener: UnixListener) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::UnixListener::from_std(listener)?;
    let mut requests = JoinSet::new();
    let mut outdated = tokio::spawn(groups_change(worker.account.name.clone()));
    loop {
        tokio::select! {
            accepted = listener.accept(), if requests.len() < MAX_REQUESTS => {
                requests.spawn(answer(worker.clone(), accepted?.0));
            }
            Some(_) = requests.join_next() => {}
            () = tokio::time::sleep(IDLE_LIMIT), if requests.is_empty() => if worker.tunnels.is_empty() {
                return Ok(());
            },
            _ = &mut outdated => break,
        }
    }
    // The agent starts a successor, with the groups of today.
    drop(listener);
    while requests.join_next().await.is_some() {}
    worker.tunnels.close();
    worker.tunnels.wait().await;
    Ok(())
}

/// Ends when the account's groups are no longer those that it had. A process keeps the groups that it began with.
async fn groups_change(account: String) {
    let look_up = || {
        let name = CString::new(account.as_str()).expect("it came from a C string");
        let groups = move || nix::unistd::getgrouplist(&name, nix::unistd::getegid()).unwrap_or_default();
        tokio::task::spawn_blocking(move || groups().iter().map(|group| group.as_raw()).collect::<BTreeSet<_>>())
    };
    let first = look_up().await.ok();
    loop {
        tokio::time::sleep(GROUPS_KEPT).await;
        if look_up().await.ok() != first {
            return;
        }
    }
}

async fn answer(worker: Arc<Worker>, mut stream: UnixStream) -> io::Result<()> {
    stream.write_u8(VERSION).await?;
    match frame::read(&mut stream, frame::MAX_BYTES).await {
        Ok(Request::Home(request)) => {
            let (folder, node) = (worker.account.home.clone(), &worker.node);
            let answer = tokio::task::spawn_blocking(move || home::answer(&folder, request)).await?.map_err(|error| {
                let (folder, cause) = (worker.account.home.display(), super::os::cause(&error));
                Fault::other(format!("That failed in {folder} on {node}: {cause}."))
            });
            frame::write_last(&mut stream, &answer).await
        }
        Ok(Request::Read { path, offset, length }) => {
            let ask = Ask::Read { path, offset, length };
            files::answer(worker, FileRequest { roots: Vec::new(), ask }, stream).await
        }
        Ok(Request::Files(request)) => files::answer(worker, request, stream).await,
        Ok(Request::Run(request)) => run::answer(worker, request, stream).await,
        Ok(Request::Script(request)) => script::answer(worker, request, stream).await,
        Ok(Request::Environment { given }) => run::environment(worker, given, stream).await,
        Ok(Request::Connect(request)) => reach::connect(worker, request, stream).await,
        Ok(Request::Peek { path }) => reach::peek(worker, path, stream).await,
        Ok(Request::LendProgram { path }) => reach::lend_program(worker, path, stream).await,
        Err(error) => {
            let message = format!("The worker on {} does not understand the request: {error}.", worker.node);
            refuse(&mut stream, Fault::other(message)).await
        }
    }
}

pub async fn refuse(stream: &mut (impl tokio::io::AsyncWrite + Unpin), fault: Fault) -> io::Result<()> {
    frame::write_last(stream, &Err::<(), _>(fault)).await
}
