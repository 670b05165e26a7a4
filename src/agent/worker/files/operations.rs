//! Long work on files. It belongs to the worker, so it goes on when the browser or the head goes away.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use tokio::net::UnixStream;
use tokio_util::sync::CancellationToken;

use super::copy::Transfer;
use super::fault::Doing;
use super::scope::Scope;
use super::spot::Spot;
use super::{Result, login, pack, part, threads, tree, unpack};
use crate::agent::worker::refuse;
use crate::link::frame;
use crate::link::worker::{Fault, FaultKind};
use crate::model::files::{ArchiveFormat, FileOperation, FileOperationState as State, FileWork, IfTaken, name_of};
use crate::model::mode::ModeChange;
use crate::model::shorten;

const MAX_RUNNING: usize = 8;
const MAX_LISTED: usize = 32;
/// Work that ends within this is answered as ended.
const MOMENT: Duration = Duration::from_millis(300);
/// How long the worker stays for the user to learn of a failure.
const FAILURE_KEPT: Duration = Duration::from_secs(3600);

static LISTED: Mutex<Vec<Arc<Operation>>> = Mutex::new(Vec::new());

struct Operation {
    id: String,
    title: String,
    scope: Arc<Scope>,
    ended: OnceLock<State>,
    forgotten: CancellationToken,
}

type Work = Box<dyn FnOnce(&Scope) -> Result<()> + Send>;

impl Operation {
    fn report(&self) -> FileOperation {
        let tally = &self.scope.tally;
        let state = self.ended.get().copied().unwrap_or(State::Running);
        let (problems, problem_count) = tally.problems();
        FileOperation {
            id: self.id.clone(),
            title: self.title.clone(),
            state,
            items_done: tally.items.load(Relaxed),
            bytes_done: tally.bytes.load(Relaxed),
            bytes_total: Some(tally.bytes_total.load(Relaxed)).filter(|total| *total > 0),
            problems,
            problem_count,
        }
    }

    fn perform(&self, work: Work) {
        let tally = &self.scope.tally;
        let state = match work(&self.scope) {
            Err(_) if tally.stop.is_cancelled() => State::Canceled,
            Err(fault) => {
                tally.note(&fault);
                State::Failed
            }
            Ok(()) if tally.problem_count() > 0 => State::Failed,
            Ok(()) => State::Finished,
        };
        _ = self.ended.set(state);
    }
}

fn listed() -> MutexGuard<'static, Vec<Arc<Operation>>> {
    LISTED.lock().expect("no holder panics")
}

pub fn list() -> Vec<FileOperation> {
    listed().iter().map(|operation| operation.report()).collect()
}

fn find(id: &str) -> Result<Arc<Operation>> {
    let gone = || Fault { kind: FaultKind::NotFound, message: format!("You have no file operation {id:?}.") };
    listed().iter().find(|operation| operation.id == id).cloned().ok_or_else(gone)
}

pub fn cancel(id: &str) -> Result<FileOperation> {
    let operation = find(id)?;
    operation.scope.tally.stop.cancel();
    Ok(operation.report())
}

/// One that was canceled may be stuck on a hung mount, and need not be waited for.
pub fn forget(id: &str) -> Result<()> {
    let operation = find(id)?;
    if operation.ended.get().is_none() && !operation.scope.tally.stop.is_cancelled() {
        return Err(Fault::other("It is still running. Cancel it first."));
    }
    listed().retain(|other| other.id != id);
    operation.forgotten.cancel();
    Ok(())
}

/// Answers soon, but ends only with the work, which keeps the worker from going idle.
pub async fn run(scope: Arc<Scope>, work: FileWork, mut stream: UnixStream) -> io::Result<()> {
    let (operation, mut thread) = match start(scope, work).await {
        Ok(started) => started,
        Err(fault) => return refuse(&mut stream, fault).await,
    };
    let has_ended = tokio::time::timeout(MOMENT, &mut thread).await.is_ok();
    _ = frame::write(&mut stream, &Ok::<_, Fault>(operation.report())).await;
    drop(stream);
    let stay = async {
        if !has_ended {
            _ = thread.await;
        }
        if *operation.ended.get_or_init(|| State::Failed) == State::Failed {
            tokio::time::sleep(FAILURE_KEPT).await;
        }
    };
    operation.forgotten.run_until_cancelled(stay).await;
    Ok(())
}

async fn start(scope: Arc<Scope>, work: FileWork) -> Result<(Arc<Operation>, tokio::sync::oneshot::Receiver<()>)> {
    if !matches!(work, FileWork::Delete { .. }) {
        login::adopt_umask(&scope.worker.account).await;
    }
    let title = shorten(&work.describe(2, name_of), 300);
    // On its own, so that a hung file system is blamed on the right side.
    if let FileWork::Copy { to, .. } | FileWork::Move { to, .. } = &work {
        let probe = |scope: &Scope, to: &Path| {
            scope.folder(to).and_then(|it| it.spot(".").check_writable()).doing("write in", to)
        };
        scope.sibling().watch(to.clone(), probe).await?;
    }
    let subject = work.paths().first().cloned().unwrap_or_default();
    let work = scope.sibling().watch(subject, move |scope, _| prepare(scope, work)).await?;
    let mut listed = listed();
    if listed.iter().filter(|operation| operation.ended.get().is_none()).count() >= MAX_RUNNING {
        let message = format!("You have {MAX_RUNNING} file operations running. Wait for one, or cancel it.");
        return Err(Fault::other(message));
    }
    let id = format!("{:016x}", part::random());
    let operation =
        Arc::new(Operation { id, title, scope, ended: OnceLock::new(), forgotten: CancellationToken::new() });
    let performer = operation.clone();
    let thread = threads::spawn(move || performer.perform(work)).doing("start", Path::new("the operation"))?;
    if listed.len() == MAX_LISTED {
        let oldest = |has_failed| {
            listed.iter().position(|it| it.ended.get().is_some_and(|ended| has_failed == (*ended == State::Failed)))
        };
        // A failure stays longest, since its user may not have seen it.
        let dropped = oldest(false).or(oldest(true)).expect("not all are running");
        listed.remove(dropped).forgotten.cancel();
    }
    listed.push(operation.clone());
    Ok((operation, thread))
}

/// Finds all that the work names, so that a mistake is refused before anything has changed.
fn prepare(scope: &Scope, work: FileWork) -> Result<Work> {
    let follows_links = matches!(work, FileWork::Chmod { .. } | FileWork::Unpack { .. });
    // Most lie in one folder, which is then open only once.
    let mut sources: Vec<Spot> = Vec::new();
    for path in work.paths().iter().map(|path| scope.resolve(path)) {
        let spot = match sources.last().filter(|last| Some(&*last.folder.path) == path.parent()).zip(path.file_name()) {
            _ if follows_links => scope.target(&path),
            Some((last, name)) => Ok(last.folder.spot(name)),
            None => scope.spot(&path, false),
        };
        let found = |spot: Spot| if spot.name == "." { Ok(spot) } else { spot.status().and(Ok(spot)) };
        sources.push(scope.tally.add(1, 0).and(spot).and_then(found).doing("find", &path)?);
    }
    let is_move = matches!(work, FileWork::Move { .. });
    Ok(match work {
        FileWork::Copy { to, if_taken, .. } | FileWork::Move { to, if_taken, .. } => {
            let if_taken = if_taken.unwrap_or(IfTaken::Refuse);
            let pairs =
                Transfer { tally: &scope.tally, is_move, if_taken }.plan(scope, &sources, &scope.resolve(&to))?;
            Box::new(move |scope| Transfer { tally: &scope.tally, is_move, if_taken }.run(&pairs))
        }
        FileWork::Delete { .. } => for_each(sources, |scope, spot| tree::delete(&scope.tally, spot, 0)),
        FileWork::Chmod { mode, recursive, .. } => {
            let change: ModeChange = mode.parse().map_err(Fault::other)?;
            for_each(sources, move |scope, spot| tree::chmod(&scope.tally, spot, &change, recursive))
        }
        FileWork::Pack { to, .. } => {
            let (format, path) =
                (ArchiveFormat::of(&to).map_err(|invalid| Fault::other(invalid.message))?, scope.resolve(&to));
            let free = |to: Spot| to.occupant()?.map_or(Ok(to), |_| Err(io::Error::from(io::ErrorKind::AlreadyExists)));
            let to = scope.spot(&path, false).and_then(free).doing("create", &path)?;
            Box::new(move |scope| pack::pack(&scope.tally, &sources, &to, format))
        }
        FileWork::Unpack { paths } => {
            let beside = |path: &String| scope.spot(&scope.resolve(path), false).doing("unpack", &scope.resolve(path));
            let pairs =
                sources.into_iter().zip(paths.iter().map(beside).collect::<Result<Vec<_>>>()?).collect::<Vec<_>>();
            Box::new(move |Scope { tally, .. }| {
                pairs
                    .iter()
                    .try_for_each(|(archive, beside)| tally.tolerate(unpack::unpack(tally, archive, beside)).map(drop))
            })
        }
    })
}

fn for_each(sources: Vec<Spot>, one: impl Fn(&Scope, &Spot) -> Result<()> + Send + 'static) -> Work {
    Box::new(move |scope| sources.iter().try_for_each(|spot| scope.tally.tolerate(one(scope, spot)).map(drop)))
}
