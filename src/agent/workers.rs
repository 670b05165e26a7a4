//! The agent's part in a request to a worker: start the account's worker if none runs, and pass bytes both ways.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::launcher::{Launch, Launcher, Role};
use super::os::{cause, socket};
use super::{Agent, worker};
use crate::link::secret;
use crate::link::streams::Stream;
use crate::link::worker::{Fault, FaultKind};

const GREETING_PATIENCE: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 256 << 10;

pub struct Workers {
    folder: PathBuf,
    /// Held while an account's worker is being reached, so that it never gets two.
    turns: RefCell<HashMap<String, Weak<Mutex<()>>>>,
}

impl Workers {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, turns: RefCell::default() }
    }

    fn turn(&self, account: &str) -> Rc<Mutex<()>> {
        let mut turns = self.turns.borrow_mut();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(account).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(account.to_owned(), Rc::downgrade(&turn));
        turn
    }
}

pub async fn relay(agent: &Agent, account: &str, mut stream: Stream) -> io::Result<()> {
    match reach(agent, account).await {
        Ok(worker) => {
            let worker = worker.into_std()?;
            agent.bulk.spawn(async move {
                let mut worker = UnixStream::from_std(worker)?;
                tokio::io::copy_bidirectional_with_sizes(&mut stream, &mut worker, BUFFER_BYTES, BUFFER_BYTES).await
            });
        }
        Err(fault) => stream.answer(&Err::<(), _>(fault)).await?,
    }
    Ok(())
}

async fn reach(agent: &Agent, account: &str) -> Result<UnixStream, Fault> {
    let node = agent.name();
    let failed = |error: io::Error| {
        Fault::other(format!("The worker of {account} on {node} does not answer: {}.", cause(&error)))
    };
    // The head chooses the name, so it is not fit for a path.
    let path = agent.workers.folder.join(secret::fingerprint(account));
    let turn = agent.workers.turn(account);
    let _turn = turn.lock().await;
    match greet(&path, worker::VERSION).await {
        Err(error) if error.kind() != io::ErrorKind::TimedOut => {}
        answer => return answer.map_err(failed),
    }
    let launcher = socket::listen(&path).and_then(|listener| Launcher::spawn(&["worker"], listener));
    let policy = agent.policy.clone();
    let launch = Launch { account: account.to_owned(), policy, node: node.clone(), cgroup: None, role: Role::Worker };
    launcher.map_err(failed)?.launch(launch).await.map_err(|message| Fault { kind: FaultKind::Denied, message })?;
    greet(&path, worker::VERSION).await.map_err(failed)
}

/// Connects to a worker or a terminal, whose first byte is its version.
pub async fn greet(path: &Path, version: u8) -> io::Result<UnixStream> {
    let mut worker = socket::connect(path).await?;
    match tokio::time::timeout(GREETING_PATIENCE, worker.read_u8()).await?? {
        spoken if spoken == version => Ok(worker),
        other => Err(io::Error::other(format!("it speaks version {other}"))),
    }
}
