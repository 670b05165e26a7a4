//! Threads for calls that may never return. One that is stuck costs a message and its stack, and holds up nothing.

use std::any::{Any, TypeId};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::{Semaphore, oneshot};

use super::Result;
use super::fault::{Doing, display};
use super::scope::Scope;
use crate::link::worker::{Fault, FaultKind};

/// With no progress for this long, a file system counts as hung.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_THREADS: usize = 128;

static THREADS: Semaphore = Semaphore::const_new(MAX_THREADS);
/// What was asked, and of which path.
type Question = (TypeId, PathBuf);
/// Those for which a thread still waits. Asking again would only add another.
static STUCK: Mutex<Vec<(Question, Weak<()>)>> = Mutex::new(Vec::new());

pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> io::Result<oneshot::Receiver<T>> {
    let busy =
        |_| io::Error::new(io::ErrorKind::ResourceBusy, format!("you have {MAX_THREADS} file requests under way"));
    let place = THREADS.try_acquire().map_err(busy)?;
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().name("nh-files".into()).spawn(move || {
        _ = sender.send(work());
        drop(place);
    })?;
    Ok(receiver)
}

/// Hands the rest of a request to a thread.
pub async fn converse(
    stream: tokio::net::UnixStream,
    work: impl FnOnce(&mut UnixStream) -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let mut stream = stream.into_std()?;
    stream.set_nonblocking(false)?;
    spawn(move || work(&mut stream))?.await.map_err(io::Error::other)?
}

impl Scope {
    /// Does `work` on a path as the user wrote it. If this is dropped or gives up, the work stops at its next step.
    pub async fn watch<T: Send + 'static>(
        self: &Arc<Self>,
        path: String,
        work: impl FnOnce(&Scope, &Path) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let resolved = self.resolve(&path);
        let hung = || Fault {
            kind: FaultKind::Unavailable,
            message: format!("The file system of {} does not answer on {}.", display(&resolved), self.worker.node),
        };
        let question = (work.type_id(), resolved.clone());
        if is_stuck(&question) {
            return Err(hung());
        }
        let (scope, alive) = (self.clone(), Arc::new(()));
        let thread = Arc::downgrade(&alive);
        let mut answer = spawn(move || {
            let _alive = alive;
            work(&scope, &if path.is_empty() { scope.beginning() } else { scope.resolve(&path) })
        })
        .doing("reach", &resolved)?;
        let stop = self.tally.stop.clone().drop_guard();
        loop {
            let steps = self.tally.steps();
            match tokio::time::timeout(PATIENCE, &mut answer).await {
                Ok(answer) => {
                    stop.disarm();
                    return answer.map_err(io::Error::other).doing("reach", &resolved)?;
                }
                Err(_) if self.tally.steps() > steps => {}
                Err(_) => {
                    STUCK.lock().expect("no holder panics").push((question, thread));
                    return Err(hung());
                }
            }
        }
    }
}

fn is_stuck(question: &Question) -> bool {
    let mut stuck = STUCK.lock().expect("no holder panics");
    stuck.retain(|(_, thread)| thread.strong_count() > 0);
    stuck.iter().any(|(stuck, _)| stuck == question)
}
