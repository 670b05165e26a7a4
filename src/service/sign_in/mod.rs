//! Proving who one is: by password, one-time link, cookie, API token, or a node's word.

mod basic;
pub(super) mod former_passwords;
mod own_password;
mod password;
mod reset;
mod second_factor;
mod single_sign_on;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

pub use self::password::Ways;
pub(super) use self::reset::Issuer;
pub use self::second_factor::{Enrolment, SecondFactor};
pub use self::single_sign_on::Callback;
use super::people::admitted;
use super::throttle::Subject;
use super::{Action, Caller, Error, Result, Service};
use crate::link::secret;
use crate::model::node::{NodeRole, NodeState};
use crate::model::person::{AuditRecord, CredentialKind, Door, Person, Role, Token};
use crate::model::{NodeKey, Page, Paging, shorten, units};
use crate::store::Write;
use crate::store::credentials::Credential;

const MAX_SIGN_INS_PER_PERSON: u32 = 100;
const MAX_NAME_BYTES: usize = 256;
/// How often a credential's last use is written down.
const USE_GRAIN: SignedDuration = SignedDuration::from_secs(60);

/// How far a sign-in has come.
pub enum Progress {
    /// With the secret for the cookie.
    SignedIn(String),
    /// The password is right and must be replaced, for this reason. Someone who has a second factor gives its code too.
    NewPassword { reason: &'static str, asks_for_code: bool },
    /// A code is wanted, along with this ticket. With an enrolment, it is the first of a new key.
    Code { ticket: String, enrolment: Option<Enrolment> },
}

/// Whether a request counts against the idle limit. A page that refreshes itself does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    ByHand,
    Automatic,
}

impl Service {
    /// Spends a one-time link, and gives the secret for the cookie. It works even while passwords are throttled.
    pub async fn sign_in_by_link(&self, link: &str, from: IpAddr) -> Result<String> {
        let spent = || {
            Error::NotSignedIn(
                "This link was used already, or has expired. On the head, the command nodehouse admin-link prints a new one."
                    .into(),
            )
        };
        let link = self.unexpired(CredentialKind::Link, link).await?.ok_or_else(spent)?;
        let mut write = self.store.write().await?;
        write.remove_credential(CredentialKind::Link, link.person.key, link.key).await?.ok_or_else(spent)?;
        self.begin_sign_in(write, link.person, from, "Signed in with a one-time link").await
    }

    async fn unexpired(&self, kind: CredentialKind, secret: &str) -> Result<Option<Credential>> {
        let found = self.store.credential(kind, secret).await?;
        Ok(found.filter(|it| it.expires_at.is_some_and(|end| end > Timestamp::now())))
    }

    /// The caller's own. Each is named after the address that it began from.
    pub async fn sign_ins(&self, caller: &Caller, paging: &Paging) -> Result<Page<Token>> {
        caller.permit(Action::ManageTokens)?;
        Ok(self.store.credentials(CredentialKind::SignIn, caller.person.key, paging).await?)
    }

    pub async fn end_sign_in(&self, caller: &Caller, id: i64) -> Result<()> {
        let permit = caller.permit(Action::ManageTokens)?;
        let mut write = self.store.write().await?;
        let ended = write.remove_credential(CredentialKind::SignIn, caller.person.key, id).await?;
        let ended = ended.ok_or_else(|| Error::NotFound(format!("You have no sign-in {id}.")))?;
        Ok(write.commit_with(permit.audit(format!("Ended their sign-in from {}", ended.name))).await?)
    }

    /// Ends the sign-in that the caller came with.
    pub async fn sign_out(&self, caller: &Caller) -> Result<()> {
        let permit = caller.permit(Action::SignOut)?;
        let mut write = self.store.write().await?;
        let key = caller.credential.unwrap_or_default();
        if write.remove_credential(CredentialKind::SignIn, caller.person.key, key).await?.is_some() {
            write.commit_with(permit.audit("Signed out")).await?;
        }
        Ok(())
    }

    pub async fn caller_with_cookie(&self, secret: &str, from: IpAddr, activity: Activity) -> Result<Caller> {
        self.signed_in(self.store.credential(CredentialKind::SignIn, secret).await?, from.to_string(), activity).await
    }

    pub async fn caller_with_token(&self, secret: &str, from: IpAddr) -> Result<Caller> {
        self.bearer_of(self.store.credential(CredentialKind::Token, secret).await?, from.to_string()).await
    }

    /// The same caller as things stand now, for a connection that lasts.
    pub(super) async fn confirmed(&self, caller: &Caller, activity: Activity) -> Result<Caller> {
        self.holder_of(caller.credential.unwrap_or_default(), caller.door, caller.origin.clone(), activity).await
    }

    /// For someone who has shown before that this sign-in or token is theirs.
    pub(super) async fn holder_of(&self, key: i64, door: Door, origin: String, activity: Activity) -> Result<Caller> {
        let credential = self.store.credential_by_key(key).await?;
        match door {
            Door::Portal => self.signed_in(credential, origin, activity).await,
            _ => self.bearer_of(credential, origin).await,
        }
    }

    async fn signed_in(&self, sign_in: Option<Credential>, origin: String, activity: Activity) -> Result<Caller> {
        let ended = || Error::NotSignedIn("Your sign-in has ended. Sign in again.".into());
        let sign_in = sign_in.ok_or_else(ended)?;
        let (settings, now) = (self.current_settings(), Timestamp::now());
        let used_at = sign_in.used_at.unwrap_or(sign_in.created_at);
        let idle_end = used_at + Duration::from_secs(settings.sign_in_idle_seconds);
        if now >= idle_end.min(sign_in.created_at + Duration::from_secs(settings.sign_in_limit_seconds)) {
            return Err(ended());
        }
        if activity == Activity::ByHand && now >= used_at + USE_GRAIN {
            self.mark_used(sign_in.key).await;
        }
        let person = self.refreshed(sign_in.person).await?;
        if self.lacks_second_factor(&person).await? {
            return Err(Error::NotSignedIn("You need a second factor now. Sign in again to set it up.".into()));
        }
        Ok(Caller { person, door: Door::Portal, origin, credential: Some(sign_in.key) })
    }

    async fn bearer_of(&self, token: Option<Credential>, origin: String) -> Result<Caller> {
        let unknown =
            || Error::NotSignedIn("The token is not valid: it was revoked, or is not from this portal.".into());
        let token = token.ok_or_else(unknown)?;
        let now = Timestamp::now();
        if let Some(end) = token.expires_at.filter(|end| *end <= now) {
            return Err(Error::NotSignedIn(format!(
                "The token expired at {end:.0}. Make a new one on the Tokens page."
            )));
        }
        if token.used_at.is_none_or(|used_at| now >= used_at + USE_GRAIN) {
            self.mark_used(token.key).await;
        }
        let person = self.refreshed(token.person).await?;
        Ok(Caller { person, door: Door::Api, origin, credential: Some(token.key) })
    }

    /// A login node may vouch for anyone, another node only for the owners of jobs on it.
    /// Neither gives more than the user role.
    pub async fn vouched_caller(&self, node: NodeKey, account: &str) -> Result<Caller> {
        let node = self.store.node_by_key(node).await?.filter(|node| node.state != NodeState::Unapproved);
        let node = node.ok_or_else(|| Error::Forbidden("An administrator has not approved this node yet.".into()))?;
        let account = shorten(account, MAX_NAME_BYTES);
        let person = if node.roles.contains(&NodeRole::Login) {
            self.person_behind(&account).await?.ok_or_else(|| {
                Error::Forbidden(format!(
                    "No portal user has the OS account {account}. Ask an administrator to add one."
                ))
            })?
        } else {
            let refusal =
                || Error::Forbidden(format!("{} is not a login node, and {account} has no job on it.", node.name));
            let owner = self.store.owner_of_work_on(node.key, &account).await?.ok_or_else(refusal)?;
            self.store.person(&owner).await?.ok_or_else(refusal)?
        };
        let person = Person { roles: vec![Role::User], ..self.refreshed(person).await? };
        Ok(Caller { person, door: Door::Node, origin: node.name, credential: None })
    }

    async fn person_behind(&self, account: &str) -> Result<Option<Person>> {
        let known = self.store.person_with_account(account).await?;
        let (None, Some(directory)) = (&known, &self.directory) else { return Ok(known) };
        match directory.connect().await?.find(account).await?.filter(|entry| entry.profile.name == account) {
            Some(entry) => self.admit(&entry).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) async fn begin_sign_in(
        &self,
        mut write: Write<'_>,
        person: Person,
        from: IpAddr,
        how: &str,
    ) -> Result<String> {
        let caller = arriving(person, from)?;
        let secret = secret::generate();
        write.add_credential(CredentialKind::SignIn, caller.person.key, &caller.origin, &secret, None).await?;
        write.trim_credentials(CredentialKind::SignIn, caller.person.key, MAX_SIGN_INS_PER_PERSON).await?;
        write.commit_with(caller.permit(Action::SignIn)?.audit(how)).await?;
        Ok(secret)
    }

    pub(super) fn count_try(&self, subjects: &[Subject]) -> Result<()> {
        self.failures.begin(subjects, Instant::now()).map_err(|wait| {
            let seconds = wait.as_secs() + 1;
            let what = if let [Subject::Asker(_)] = subjects { "links were asked for" } else { "sign-ins have failed" };
            let message = format!("Too many {what}. Try again in {}.", units::duration(seconds));
            Error::TooMany { message, retry_after_seconds: seconds }
        })
    }

    /// With no name that nobody has, since that is often a password, typed into the wrong field.
    async fn record_failure(&self, name: Option<&str>, from: IpAddr, refusal: &Error) -> Result<()> {
        let actor = name.unwrap_or("(unknown)").into();
        let (origin, action) = (from.to_string(), "person.sign_in_failed".into());
        let record = AuditRecord {
            at: Timestamp::now(),
            actor,
            door: Door::Portal,
            origin,
            action,
            message: refusal.to_string(),
        };
        self.audit(record).await
    }

    /// A database that cannot be written to should not also stop people from reading.
    async fn mark_used(&self, credential: i64) {
        let marked = async {
            let mut write = self.store.write().await?;
            write.mark_credential_used(credential).await?;
            write.commit().await
        };
        if let Err(error) = marked.await {
            tracing::warn!("cannot note the use of a credential: {error:#}");
        }
    }
}

/// Ends their sign-ins, and all that could become one without a password.
pub(super) async fn end_sign_ins(write: &mut Write<'_>, person: &Person) -> Result<()> {
    for kind in [CredentialKind::SignIn, CredentialKind::Challenge, CredentialKind::Reset] {
        write.trim_credentials(kind, person.key, 0).await?;
    }
    Ok(())
}

/// Someone in the middle of signing in.
fn arriving(person: Person, from: IpAddr) -> Result<Caller> {
    Ok(Caller { person: admitted(person)?, door: Door::Portal, origin: from.to_string(), credential: None })
}
