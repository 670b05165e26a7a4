//! The socket on which the command line needs no sign-in. The kernel says who is calling, the agent
//! tells the head, and the head serves its API on a stream that the agent joins to the caller.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, bail};
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::Agent;
use super::os::{account, socket};
use crate::link::control::ToHead;
use crate::link::streams::Stream;

const MAX_CALLS_PER_ACCOUNT: usize = 64;
const MAX_CALLS: usize = 1024;
/// Callers beyond the limits who are told so. Any more are cut off.
const MAX_REFUSALS: usize = 64;
/// For the account's look-up, and again for the head to take the call.
const CALL_PATIENCE: Duration = Duration::from_secs(15);
const REFUSAL_PATIENCE: Duration = Duration::from_secs(2);

type Refusal = (StatusCode, String);

struct Call {
    uid: u32,
    waiting: Option<oneshot::Sender<Stream>>,
}

#[derive(Default)]
pub struct Calls(RefCell<HashMap<u64, Call>>);

impl Calls {
    /// Hands the head's stream to the caller who waits for it.
    pub fn answer(&self, call: u64, stream: Stream) {
        let waiting = self.0.borrow_mut().get_mut(&call).and_then(|call| call.waiting.take());
        let _ = waiting.map(|caller| caller.send(stream));
    }

    /// Tells those who wait that the head has gone.
    pub fn hang_up(&self) {
        self.0.borrow_mut().values_mut().for_each(|call| call.waiting = None);
    }
}

pub async fn listen(path: &Path) -> anyhow::Result<UnixListener> {
    if socket::connect(path).await.is_ok() {
        bail!("another agent listens on {}; give this one its own --socket", path.display());
    }
    let listen = || {
        if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
            DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        let listener = socket::listen(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o666))?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    };
    listen().with_context(|| format!("cannot listen on {}", path.display()))
}

pub async fn serve(agent: Rc<Agent>, listener: UnixListener) {
    let refusals = Rc::new(());
    for number in 0.. {
        let accepted = listener.accept().await.and_then(|(caller, _)| Ok((caller.peer_cred()?.uid(), caller)));
        let Ok((uid, caller)) = accepted else {
            // Such as for want of descriptors.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut calls = agent.calls.0.borrow_mut();
        if calls.len() < MAX_CALLS && calls.values().filter(|call| call.uid == uid).count() < MAX_CALLS_PER_ACCOUNT {
            calls.insert(number, Call { uid, waiting: None });
            tokio::task::spawn_local(attend(agent.clone(), number, uid, caller));
        } else if Rc::strong_count(&refusals) <= MAX_REFUSALS {
            let why = format!("Too many commands are using the agent on {} at once. Try again.", agent.name());
            let counted = refusals.clone();
            tokio::task::spawn_local(async move {
                refuse(caller, (StatusCode::TOO_MANY_REQUESTS, why)).await;
                drop(counted);
            });
        }
    }
}

async fn attend(agent: Rc<Agent>, number: u64, uid: u32, mut caller: UnixStream) {
    match call_head(&agent, number, uid).await {
        Ok(mut head) => drop(tokio::io::copy_bidirectional(&mut caller, &mut head).await),
        Err(refusal) => refuse(caller, refusal).await,
    }
    agent.calls.0.borrow_mut().remove(&number);
}

async fn call_head(agent: &Agent, call: u64, uid: u32) -> Result<Stream, Refusal> {
    let node = agent.name();
    let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("The agent on {node} {why}."));
    let lookup = timeout(CALL_PATIENCE, tokio::task::spawn_blocking(move || account::name_of(uid))).await;
    let account = lookup.ok().and_then(Result::ok).ok_or_else(|| unavailable("could not look up your account"))?;
    let account = account.map_err(|error| (StatusCode::FORBIDDEN, format!("On {node}, {error:#}.")))?;
    agent.policy.check(&account, uid, &node).map_err(|why| (StatusCode::FORBIDDEN, why))?;

    let (waiting, stream) = oneshot::channel();
    agent.calls.0.borrow_mut().insert(call, Call { uid, waiting: Some(waiting) });
    if !agent.tell_head(ToHead::LocalCall { call, account }) {
        return Err(unavailable("is not connected to the head. Try again shortly"));
    }
    let stream = timeout(CALL_PATIENCE, stream).await.ok().and_then(Result::ok);
    stream.ok_or_else(|| unavailable("got no answer from the head. Try again shortly"))
}

async fn refuse(mut caller: UnixStream, (status, detail): Refusal) {
    let body = serde_json::json!({"title": status.canonical_reason(), "status": status.as_u16(), "detail": detail});
    let body = body.to_string();
    let headers = format!("content-type: application/problem+json\r\ncontent-length: {}", body.len());
    let exchange = async {
        // Clients mistrust an answer that comes before their request, and lose one that is followed by a reset.
        caller.read_u8().await?;
        caller
            .write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\nconnection: close\r\n\r\n{body}").as_bytes())
            .await?;
        caller.shutdown().await?;
        tokio::io::copy(&mut caller, &mut tokio::io::sink()).await
    };
    let _: Result<io::Result<u64>, _> = timeout(REFUSAL_PATIENCE, exchange).await;
}
