//! Running Slurm's commands on a login node, through the worker of an account.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::sync::Semaphore;

use crate::backend::Error;
use crate::config::head::ClusterConfig;
use crate::hub::Hub;
use crate::link::streams::Stream;
use crate::link::worker::{Fault, FaultKind, FilePart, Ran, Request, Run};
use crate::model::attempt::MAX_ERROR_BYTES;
use crate::model::node::{Node, NodeState};
use crate::model::spec::Environment;
use crate::model::{os_text, shorten, units};
use crate::store::Store;

/// For one command. The hub waits a little longer.
const PATIENCE: Duration = Duration::from_secs(50);
/// Commands that run at once as one account. Others wait their turn.
const MAX_CALLS: usize = 4;
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
/// From any account but the cluster's own, which alone is asked for lists.
const MAX_USERS_OUTPUT_BYTES: u64 = 1 << 20;
/// How `scancel` exits, saying nothing, when its signal has ended the job.
const ALREADY_DONE: i32 = 229;
/// What Slurm's commands say when a request never left the login node.
const UNSENT: [&str; 3] = ["connect failure", "Could not establish a configuration source", "Munge encode failed"];
/// What they say when a request left, and no answer came.
const UNANSWERED: [&str; 6] = [
    "Socket timed out",
    "Zero Bytes were transmitted",
    "Unable to contact slurm controller",
    "Communication",
    "Connection re",
    "Unexpected missing socket",
];

pub struct Tools {
    pub config: ClusterConfig,
    pub store: Arc<Store>,
    hub: Arc<Hub>,
    turns: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// Each holds a sentence.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Failure {
    /// Slurm has heard nothing of it.
    #[error("{0}")]
    Unsent(String),
    #[error("{0}")]
    NoFolder(String),
    /// In Slurm's own words.
    #[error("{0}")]
    Refused(String),
    /// Slurm may have done it.
    #[error("{0}")]
    Unanswered(String),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(words) => Self::Conflict(format!("Slurm refused: {words}")),
            Failure::Unanswered(why) => Self::Unavailable(format!("{why} This may have taken effect all the same.")),
            Failure::Unsent(why) | Failure::NoFolder(why) => Self::Unavailable(why),
        }
    }
}

impl Tools {
    pub fn new(config: ClusterConfig, store: Arc<Store>, hub: Arc<Hub>) -> Self {
        Self { config, store, hub, turns: Mutex::default() }
    }

    /// Each account has its own, since a user can make their commands hang.
    fn turns_of(&self, account: &str) -> Arc<Semaphore> {
        let mut all = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, turns| turns.strong_count() > 0);
        let turns = all.get(account).and_then(Weak::upgrade).unwrap_or_else(|| Semaphore::new(MAX_CALLS).into());
        all.insert(account.into(), Arc::downgrade(&turns));
        turns
    }

    /// A command with a clean environment, since variables such as `SQUEUE_USERS` would filter its answer.
    pub fn command(&self, program: &str, args: impl IntoIterator<Item = impl Into<String>>) -> Run {
        let formats = [("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0"), ("LC_ALL", "C")];
        let mut env = self.config.env.clone();
        env.extend(formats.map(|(name, value)| (name.into(), value.into())));
        Run {
            program: program.into(),
            path: self.config.path.clone(),
            args: args.into_iter().map(Into::into).collect(),
            env,
            folder: "/".into(),
            input: String::new(),
            enough: None,
            max_output_bytes: MAX_USERS_OUTPUT_BYTES,
            patience_ms: PATIENCE.as_millis() as u64,
        }
    }

    /// As the cluster's own account. An error counts even beside exit code 0: the answer may then lack rows.
    pub async fn query(
        &self,
        program: &str,
        args: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<String, Failure> {
        self.query_as(&self.config.account, self.command(program, args)).await
    }

    pub async fn query_as(&self, account: &str, run: Run) -> Result<String, Failure> {
        match self.run(account, run).await? {
            (_, errors) if errors.contains("error:") => Err(judged(&errors)),
            (output, _) => Ok(output),
        }
    }

    /// The output and the error output of a command that exited with 0.
    pub async fn run(&self, account: &str, run: Run) -> Result<(String, String), Failure> {
        let _turn = self.turns_of(account).acquire_owned().await;
        let program = run.program.clone();
        let most = if account == self.config.account { MAX_OUTPUT_BYTES } else { run.max_output_bytes };
        let (ran, stream) = self.ask::<Ran>(account, &Request::Run(Run { max_output_bytes: most, ..run })).await?;
        let mut output = Vec::new();
        let mut body = stream.take(ran.length.min(most));
        _ = tokio::time::timeout(PATIENCE, body.read_to_end(&mut output)).await;
        let is_whole = output.len() as u64 == ran.length && !ran.is_cut;
        let output =
            String::from_utf8(output).unwrap_or_else(|it| os_text::encode(OsString::from_vec(it.into_bytes())));
        let unanswered = |why: String| Err(Failure::Unanswered(why));
        match ran.code {
            None => unanswered(format!("{program} was killed, or took over {}.", units::duration(PATIENCE.as_secs()))),
            Some(0) if is_whole => Ok((output, ran.errors)),
            Some(0) => {
                unanswered(format!("Only {} of the answer of {program} came.", units::bytes(output.len() as u64)))
            }
            Some(ALREADY_DONE) if program == "scancel" && ran.errors.is_empty() => Ok((output, ran.errors)),
            Some(code) if ran.errors.trim().is_empty() => unanswered(format!("{program} exited with {code}.")),
            Some(_) => Err(judged(&ran.errors)),
        }
    }

    /// What a job of this account starts from.
    pub async fn environment(&self, account: &str, given: Option<Environment>) -> Result<Environment, Failure> {
        let asked = self.ask(account, &Request::Environment { given }).await;
        asked.map(|(environment, _)| environment).map_err(|failure| Failure::Unsent(failure.to_string()))
    }

    /// The last whole lines of a file.
    pub async fn tail(&self, account: &str, path: &str) -> Option<String> {
        let request = Request::Read { path: path.into(), offset: None, length: MAX_ERROR_BYTES as u64 };
        let (part, stream) = self.ask::<FilePart>(account, &request).await.ok()?;
        let mut bytes = Vec::new();
        stream.take(part.length.min(MAX_ERROR_BYTES as u64)).read_to_end(&mut bytes).await.ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some(text.split_once('\n').filter(|_| part.offset > 0).map_or(&*text, |(_, whole)| whole).trim_end().into())
    }

    /// One that is online comes first.
    pub async fn login_node(&self) -> Result<Node, Failure> {
        let nodes = self.store.login_nodes(&self.config.name).await;
        let nodes = nodes.map_err(|_| Failure::Unsent("The head's database does not answer.".into()))?;
        let connected = nodes.into_iter().filter(|node| self.hub.is_connected(node.key));
        let none = || Failure::Unsent(format!("No approved login node of {} is connected.", self.config.name));
        connected.min_by_key(|node| node.state != NodeState::Online).ok_or_else(none)
    }

    async fn ask<T: DeserializeOwned>(&self, account: &str, request: &Request) -> Result<(T, Stream), Failure> {
        let node = self.login_node().await?;
        match self.hub.ask_worker(node.key, account, request).await {
            Ok((Ok(answer), stream)) => Ok((answer, stream)),
            Ok((Err(Fault { kind: FaultKind::NotFound, message }), _)) => {
                Err(Failure::NoFolder(shorten(&message, 5000)))
            }
            Ok((Err(fault), _)) => Err(Failure::Unsent(shorten(&fault.message, 5000))),
            Err(error) => Err(Failure::Unanswered(format!("{} did not answer: {error}.", node.name))),
        }
    }
}

fn judged(errors: &str) -> Failure {
    let lines = errors.lines().map(|line| line.split_once("error: ").map_or(line, |(_, rest)| rest).trim());
    let lines = lines.filter(|line| !line.is_empty()).map(|line| format!("{}.", line.trim_end_matches('.')));
    let words = shorten(&lines.collect::<Vec<_>>().join(" "), 1000);
    let says = |signs: &[&str]| signs.iter().any(|sign| errors.contains(sign));
    if says(&UNSENT) {
        Failure::Unsent(format!("Slurm cannot be reached: {words}"))
    } else if says(&UNANSWERED) {
        Failure::Unanswered(format!("Slurm did not answer: {words}"))
    } else {
        Failure::Refused(words)
    }
}
