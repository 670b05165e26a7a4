//! Proving who one is: by password, one-time link, cookie, API token, or a node's word.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::throttle::Subject;
use super::{Action, Caller, Error, Result, Service};
use crate::identity::directory::{Entry, Unavailable, Verdict};
use crate::identity::password;
use crate::link::secret;
use crate::model::node::{NodeRole, NodeState};
use crate::model::person::{AuditRecord, CredentialKind, Door, Person, Role, Source};
use crate::model::{NodeKey, PersonKey, shorten, units};
use crate::store::Write;
use crate::store::credentials::Credential;

const MAX_SIGN_INS_PER_PERSON: u32 = 100;
const MAX_NAME_BYTES: usize = 256;
/// How often a credential's last use is written down.
const USE_GRAIN: SignedDuration = SignedDuration::from_secs(60);
const WRONG: &str = "The name or the password is wrong.";

pub(super) type LookUps = Mutex<HashMap<PersonKey, Instant>>;

/// Whether a request counts against the idle limit. A page that refreshes itself does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    ByHand,
    Automatic,
}

impl Service {
    /// Gives the secret for the cookie.
    pub async fn sign_in(&self, name: &str, password: &str, from: IpAddr) -> Result<String> {
        let name = name.trim();
        if name.is_empty() || password.is_empty() {
            return Err(Error::NotSignedIn("Type your name and your password.".into()));
        }
        if name.len() > MAX_NAME_BYTES || !password::is_possible(password) {
            return Err(Error::NotSignedIn(WRONG.into()));
        }
        let subjects = [Subject::Account(name.to_lowercase()), Subject::address(from)];
        self.count_try(&subjects)?;
        match self.check_password(name, password).await.and_then(admitted) {
            Ok(person) => {
                self.failures.take_back(&subjects);
                self.begin_sign_in(self.store.write().await?, person, from, "Signed in with a password").await
            }
            Err(refusal @ (Error::NotSignedIn(_) | Error::Forbidden(_))) => {
                self.record_failure(name, from, &refusal).await?;
                Err(refusal)
            }
            Err(fault) => {
                self.failures.take_back(&subjects);
                Err(fault)
            }
        }
    }

    /// Spends a one-time link, and gives the secret for the cookie. It works even while passwords are throttled.
    pub async fn sign_in_by_link(&self, link: &str, from: IpAddr) -> Result<String> {
        let spent = || {
            Error::NotSignedIn(
                "This link was used already, or has expired. `nodehouse admin-link` on the head prints a new one."
                    .into(),
            )
        };
        let found = self.store.credential(CredentialKind::Link, link).await?;
        let link = found.filter(|link| link.expires_at.is_some_and(|end| end > Timestamp::now())).ok_or_else(spent)?;
        let mut write = self.store.write().await?;
        write.remove_credential(CredentialKind::Link, link.person.key, link.key).await?.ok_or_else(spent)?;
        self.begin_sign_in(write, link.person, from, "Signed in with a one-time link").await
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
        let credential = self.store.credential_by_key(caller.credential.unwrap_or_default()).await?;
        match caller.door {
            Door::Portal => self.signed_in(credential, caller.origin.clone(), activity).await,
            _ => self.bearer_of(credential, caller.origin.clone()).await,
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
        match directory.find(account).await?.filter(|entry| entry.name == account) {
            Some(entry) => self.remember(&entry).await.map(Some),
            None => Ok(None),
        }
    }

    async fn check_password(&self, name: &str, password: &str) -> Result<Person> {
        let wrong = || Error::NotSignedIn(WRONG.into());
        let local = self.store.person(name).await?.filter(|person| person.source == Source::Local);
        if let (None, Some(directory)) = (&local, &self.directory)
            && let Some(entry) = directory.find(name).await?
        {
            let refusal = match directory.check_password(&entry, password).await? {
                Verdict::Accepted => return self.remember(&entry).await,
                Verdict::Wrong => return Err(wrong()),
                Verdict::Locked => "Your account is locked in the directory. Ask the help desk to unlock it.",
                Verdict::Expired => "Your password has expired. Change it in the directory, or ask the help desk.",
                Verdict::MustChange => {
                    "Your password must be changed before you can sign in. Change it in the directory first."
                }
            };
            return Err(Error::Forbidden(refusal.into()));
        }
        let hash = match &local {
            Some(person) => self.store.password_hash(person.key).await?,
            None => None,
        };
        // Also for an unknown name, so that the time taken does not tell who exists.
        let is_right = password::verify(password.to_owned(), hash).await;
        local.filter(|_| is_right).ok_or_else(wrong)
    }

    /// Stores what the directory says of someone. It never takes over a local account of the same name.
    async fn remember(&self, entry: &Entry) -> Result<Person> {
        let described = |key, disabled| Person {
            key,
            name: entry.name.clone(),
            display_name: entry.display_name.clone(),
            source: Source::Directory,
            roles: entry.roles.clone(),
            account: Some(entry.name.clone()),
            disabled,
        };
        let person = match self.store.person(&entry.name).await? {
            Some(known) if known.source == Source::Local => {
                return Err(Error::Forbidden(format!(
                    "A local account is named {} too. Ask an administrator.",
                    known.name
                )));
            }
            Some(known) if known == described(known.key, known.disabled) => known,
            Some(known) => self.update_from_directory(&known, |it| *it = described(it.key, it.disabled)).await?,
            None => {
                let new = admitted(described(PersonKey::default(), false))?;
                let mut write = self.store.write().await?;
                let Some(added) = write.add_person(&new).await? else {
                    // Their other browser tab came first.
                    drop(write);
                    return Box::pin(self.remember(entry)).await;
                };
                write.commit_with(directory_record(&added)).await?;
                added
            }
        };
        self.looked_up.lock().unwrap().insert(person.key, Instant::now());
        Ok(person)
    }

    async fn update_from_directory(&self, person: &Person, change: impl FnOnce(&mut Person)) -> Result<Person> {
        let mut write = self.store.write().await?;
        let person = write.change_person(person.key, change).await?;
        write.commit_with(directory_record(&person)).await?;
        Ok(person)
    }

    /// Asks the directory again now and then. While it is down, people keep the roles that they had.
    pub(super) async fn refreshed(&self, person: Person) -> Result<Person> {
        if person.source == Source::Local || self.was_looked_up_lately(person.key) {
            return admitted(person);
        }
        let found = match &self.directory {
            Some(directory) => directory.find(&person.name).await,
            None => Ok(None),
        };
        let person = match found {
            // Their name may have become another entry's second login.
            Ok(Some(entry)) if entry.name.to_lowercase() == person.name.to_lowercase() => self.remember(&entry).await?,
            Ok(_) if person.roles.is_empty() => person,
            Ok(_) => self.update_from_directory(&person, |it| it.roles.clear()).await?,
            Err(fault) => {
                tracing::warn!("cannot look {} up again: {fault}", person.name);
                person
            }
        };
        // Only now, or a request that is broken off would put the look-up off each time.
        self.looked_up.lock().unwrap().insert(person.key, Instant::now());
        admitted(person)
    }

    fn was_looked_up_lately(&self, person: PersonKey) -> bool {
        let at = self.looked_up.lock().unwrap().get(&person).copied();
        self.directory.as_ref().zip(at).is_some_and(|(directory, at)| at.elapsed() < directory.recheck_after())
    }

    pub(super) async fn begin_sign_in(
        &self,
        mut write: Write<'_>,
        person: Person,
        from: IpAddr,
        how: &str,
    ) -> Result<String> {
        let caller = Caller { person, door: Door::Portal, origin: from.to_string(), credential: None };
        let secret = secret::generate();
        write.add_credential(CredentialKind::SignIn, caller.person.key, &caller.origin, &secret, None).await?;
        write.trim_credentials(CredentialKind::SignIn, caller.person.key, MAX_SIGN_INS_PER_PERSON).await?;
        write.commit_with(caller.permit(Action::SignIn)?.audit(how)).await?;
        Ok(secret)
    }

    pub(super) fn count_try(&self, subjects: &[Subject]) -> Result<()> {
        self.failures.begin(subjects, Instant::now()).map_err(|wait| {
            let seconds = wait.as_secs() + 1;
            let message = format!("Too many sign-ins have failed. Try again in {}.", units::duration(seconds));
            Error::TooMany { message, retry_after_seconds: seconds }
        })
    }

    async fn record_failure(&self, name: &str, from: IpAddr, refusal: &Error) -> Result<()> {
        // A name that nobody has is often a password, typed into the wrong field.
        let actor = self.store.person(name).await?.map_or_else(|| "(unknown)".into(), |person| person.name);
        let (origin, action) = (from.to_string(), "person.sign_in_failed".into());
        let record = AuditRecord {
            at: Timestamp::now(),
            actor,
            door: Door::Portal,
            origin,
            action,
            message: refusal.to_string(),
        };
        Ok(self.store.write().await?.commit_with(record).await?)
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

fn admitted(person: Person) -> Result<Person> {
    if person.disabled {
        return Err(Error::Forbidden(format!("The account {} is disabled. Ask an administrator.", person.name)));
    }
    if person.roles.is_empty() {
        return Err(Error::Forbidden(format!(
            "{} is in no directory group that may use this portal. Ask an administrator.",
            person.name
        )));
    }
    Ok(person)
}

fn directory_record(person: &Person) -> AuditRecord {
    AuditRecord {
        at: Timestamp::now(),
        actor: "(directory)".into(),
        door: Door::Head,
        origin: String::new(),
        action: Action::ChangePerson.to_string(),
        message: super::people::describe(person),
    }
}

impl From<Unavailable> for Error {
    fn from(fault: Unavailable) -> Self {
        tracing::error!("{fault}");
        Self::Unavailable(
            "The directory is not answering, so nobody can be looked up. Try again soon; the head's log has the cause."
                .into(),
        )
    }
}
