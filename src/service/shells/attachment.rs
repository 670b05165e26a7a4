//! One viewer's stay at a shell. It lasts only as long as the sign-in or the token that began it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::Serialize;
use tokio::sync::broadcast;

use super::ending::objection;
use crate::link::shell::{FromTerminal, ShellRequest};
use crate::link::streams::Stream;
use crate::model::PersonKey;
use crate::model::shell::{Shell, Size};
use crate::service::sign_in::Activity;
use crate::service::{Caller, Error, Result, Service};

/// For a sign-in that runs out. One that is ended is noticed at once.
const CHECK_PERIOD: Duration = Duration::from_secs(30);
/// A terminal's stream ends a moment before its process has gone.
const PAUSES_UNTIL_GONE_MS: [u64; 3] = [0, 100, 900];

pub struct Attachment {
    service: Arc<Service>,
    caller: Caller,
    shell: Shell,
    changes: broadcast::Receiver<PersonKey>,
}

/// Why a viewer's stay is over.
#[derive(Debug, Serialize)]
pub struct Parting {
    pub reason: Reason,
    /// A sentence for the user.
    pub message: String,
    /// Of a shell that exited by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    /// The shell is no more. After any other reason it can be attached again.
    Ended,
    Displaced,
    SignedOut,
    Interrupted,
}

impl Parting {
    fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), exit_code: None }
    }
}

impl Service {
    /// The stream carries [`crate::link::shell::Packet`]s.
    pub async fn attach_shell(
        self: &Arc<Self>,
        caller: Caller,
        id: &str,
        size: Option<Size>,
    ) -> Result<(Attachment, Stream)> {
        let changes = self.store.access_changes();
        let shell = self.shell(&caller, id).await?;
        let attachment = Attachment { service: self.clone(), caller, shell, changes };
        attachment.check(Activity::Automatic).await?;
        let attached = self.ask_about(&attachment.shell, ShellRequest::Attach { id: id.into(), size }).await;
        if let Err(Error::NotFound(_)) = attached {
            self.end_shell(&attachment.shell, "it has ended").await?;
        }
        attached.map(|((), stream)| (attachment, stream))
    }
}

impl Attachment {
    async fn check(&self, activity: Activity) -> Result<()> {
        let Self { service, shell, .. } = self;
        let caller = service.confirmed(&self.caller, activity).await?;
        service.shell(&caller, &shell.id).await?;
        let node = service.store.node_by_key(shell.node_key).await?;
        let objection = objection(shell, Some(caller.person), node.as_ref());
        objection.map_or(Ok(()), |why| Err(Error::NotFound(format!("The shell was closed: {why}."))))
    }

    /// Ends when the viewer may no longer be here. Typing, which sets `has_typed`, counts as use of their sign-in.
    pub async fn revoked(&mut self, has_typed: &AtomicBool) -> Parting {
        let mut checks = tokio::time::interval_at(tokio::time::Instant::now() + CHECK_PERIOD, CHECK_PERIOD);
        loop {
            tokio::select! {
                _ = checks.tick() => {}
                person = self.changes.recv() => if person.is_ok_and(|person| person != self.shell.owner_key) {
                    continue;
                }
            }
            let activity = if has_typed.swap(false, Relaxed) { Activity::ByHand } else { Activity::Automatic };
            match self.check(activity).await {
                Err(Error::NotSignedIn(why) | Error::Forbidden(why)) => return Parting::new(Reason::SignedOut, why),
                Err(Error::NotFound(_)) => return Parting::new(Reason::Ended, "The shell was closed."),
                // A database in trouble is no reason to throw out those who would mend it.
                _ => {}
            }
        }
    }

    /// For when the terminal's stream has ended, with or without last words.
    pub async fn explain(&self, last_words: Option<FromTerminal>) -> Parting {
        let Self { service, shell, .. } = self;
        let (why, exit_code) = match (last_words, shell.job) {
            (Some(FromTerminal::Displaced), _) => {
                return Parting::new(Reason::Displaced, "This shell is now shown in another window.");
            }
            (Some(FromTerminal::Exited(code)), _) => (format!("exited with {code}"), Some(code)),
            _ if service.store.shell(&shell.id).await.is_ok_and(|it| it.is_none_or(|it| it.is_closed)) => {
                return Parting::new(Reason::Ended, "The shell was closed.");
            }
            _ if !self.is_gone().await => {
                return Parting::new(Reason::Interrupted, format!("The connection to {} was lost.", shell.node));
            }
            (None, Some(job)) => (format!("ended with job {job}'s stay on {}", shell.node), None),
            (None, None) => (format!("was killed on {}", shell.node), None),
        };
        if let Err(error) = service.end_shell(shell, &format!("it {why}")).await {
            tracing::warn!("cannot record the end of shell {}: {:#}", shell.id, anyhow::Error::from(error));
        }
        Parting { reason: Reason::Ended, message: format!("The shell {why}."), exit_code }
    }

    async fn is_gone(&self) -> bool {
        for pause in PAUSES_UNTIL_GONE_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            match self.service.shells_on_node_of(&self.shell).await {
                Some(living) if living.contains(&self.shell.id) => {}
                answer => return answer.is_some(),
            }
        }
        false
    }
}
