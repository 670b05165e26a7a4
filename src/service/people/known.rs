//! Who a name stands for, and keeping the portal's copy of a person up with the directory and the provider.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;

use super::describe;
use crate::identity::directory::{Connection, Entry, Fault};
use crate::model::person::{AuditRecord, Door, Person, Role, Source, Standing};
use crate::model::{PersonKey, shorten};
use crate::service::{Action, Error, Result, Service};
use crate::store::people::Particulars;

/// When each person was last asked about. The lock is held while they are, so that one request asks for all.
pub type LookUps = Mutex<HashMap<PersonKey, Arc<tokio::sync::Mutex<Option<Instant>>>>>;

/// A person as they stand now. Someone from the directory need not be in the store; see [`Service::stored`].
pub struct Known {
    pub person: Person,
    pub particulars: Particulars,
    pub entry: Option<Entry>,
    /// Of the directory's person whose OS account this one has.
    pub borrowed_protection: Option<String>,
}

impl Known {
    pub fn mail(&self) -> Option<&str> {
        self.entry.as_ref().map_or(&self.particulars.mail, |entry| &entry.profile.mail).as_deref()
    }

    pub fn standing(&self) -> Standing {
        standing(&self.person, &self.particulars, self.entry.as_ref().map(|entry| &entry.profile.standing))
    }

    /// Why only an administrator may act on them. It completes a sentence that begins with their name.
    pub fn protection(&self) -> Option<String> {
        // The entry has the roles also of someone who is disabled.
        let roles = self.entry.as_ref().map_or(&self.person.roles, |entry| &entry.roles);
        // Not everyone in a directory is ours to reset, and a provider that has gone quiet may have said "admin".
        let stranger = roles.is_empty().then(|| "has no role in this portal at present".into());
        protection_of(roles, self.entry.as_ref()).or(self.borrowed_protection.clone()).or(stranger)
    }
}

fn protection_of(roles: &[Role], entry: Option<&Entry>) -> Option<String> {
    let role = roles.iter().max().filter(|role| **role != Role::User).map(|role| format!("holds the {role} role"));
    role.or_else(|| entry?.protection.clone())
}

/// What the directory says, with what the portal adds.
pub(super) fn standing(person: &Person, particulars: &Particulars, there: Option<&Standing>) -> Standing {
    let mut standing = there.cloned().unwrap_or_default();
    standing.disabled |= person.disabled && !particulars.is_suspension;
    standing.must_change_password |= particulars.must_change_password;
    standing
}

impl Service {
    pub fn has_directory(&self) -> bool {
        self.directory.is_some()
    }

    pub fn writes_directory(&self) -> bool {
        self.directory.as_ref().is_some_and(|directory| directory.is_writable())
    }

    pub(in crate::service) async fn connect(&self) -> Result<Connection<'_>> {
        let directory =
            self.directory.as_ref().ok_or_else(|| Error::Conflict("This portal has no directory.".into()))?;
        Ok(directory.connect().await?)
    }

    /// The portal's own accounts hide the directory's of the same name.
    pub(in crate::service) async fn look_up(&self, name: &str) -> Result<Option<Known>> {
        let stored = self.store.person(name).await?;
        let entry = match &self.directory {
            Some(directory) if stored.as_ref().is_none_or(|it| it.source == Source::Directory) => {
                directory.connect().await?.find(name).await?
            }
            _ => None,
        };
        let person = match (&entry, stored) {
            (Some(entry), _) if self.store.person(&entry.profile.name).await?.is_some() => self.remember(entry).await?,
            (Some(entry), _) => described(entry, PersonKey::default(), false),
            (None, Some(gone)) if gone.source == Source::Directory => self.without_roles(gone).await?,
            (None, Some(stored)) => stored,
            (None, None) => return Ok(None),
        };
        self.known_as(person, entry).await.map(Some)
    }

    pub(super) async fn known_as(&self, person: Person, entry: Option<Entry>) -> Result<Known> {
        let borrowed_protection = match (&self.directory, &person.account) {
            (Some(directory), Some(account)) if person.source != Source::Directory => {
                match async { directory.connect().await?.find(account).await }.await {
                    Ok(owner) => owner.and_then(|owner| protection_of(&owner.roles, Some(&owner))),
                    Err(_) => Some("cannot be looked up just now".into()),
                }
                .map(|why| format!("has the OS account of {account}, who {why}"))
            }
            _ => None,
        };
        Ok(Known { particulars: self.store.particulars(person.key).await?, person, entry, borrowed_protection })
    }

    pub(in crate::service) async fn find_person(&self, name: &str) -> Result<Known> {
        self.look_up(name).await?.ok_or_else(|| Error::NotFound(format!("Nobody is named {:?}.", shorten(name, 70))))
    }

    /// The person with a key that can be written to.
    pub(in crate::service) async fn stored(&self, known: &Known) -> Result<Person> {
        match &known.entry {
            Some(entry) if known.person.key == PersonKey::default() => self.remember(entry).await,
            _ => Ok(known.person.clone()),
        }
    }

    /// Someone from the directory who may come in. A stranger who may not is not stored.
    pub(in crate::service) async fn admit(&self, entry: &Entry) -> Result<Person> {
        if self.store.person(&entry.profile.name).await?.is_none() {
            admitted(described(entry, PersonKey::default(), false))?;
        }
        admitted(self.remember(entry).await?)
    }

    /// Keeps what the directory says of someone. It never takes over another account of the same name.
    pub(super) async fn remember(&self, entry: &Entry) -> Result<Person> {
        let person = self.store_entry(entry).await?;
        self.held_groups.lock().unwrap().insert(person.key, entry.groups.clone());
        Ok(person)
    }

    async fn store_entry(&self, entry: &Entry) -> Result<Person> {
        let (name, id) = (&entry.profile.name, &entry.profile.id);
        let is_current = |it: &Person, entry_id| *it == described(entry, it.key, it.disabled) && entry_id == *id;
        if let Some(known) = self.store.person(name).await?
            && is_current(&known, self.store.particulars(known.key).await?.entry_id)
        {
            return Ok(known);
        }
        // Held from here, since their other browser tab may be doing the same.
        let mut write = self.store.write().await?;
        let mut known = self.store.person(name).await?;
        if let Some(it) = &known {
            if it.source != Source::Directory {
                return Err(Error::Forbidden(format!(
                    "A {} account is named {} too. Ask an administrator.",
                    it.source, it.name
                )));
            }
            let earlier = self.store.particulars(it.key).await?.entry_id;
            // A new entry with an old one's name is someone else, who must not find the other's tokens and jobs.
            if earlier.is_some() && id.is_some() && earlier != *id {
                write.remove_person(it.key).await?;
                known = None;
            }
        }
        let person = match known {
            Some(known) => write.change_person(known.key, |it| *it = described(entry, it.key, it.disabled)).await?,
            None => {
                let added = write.add_person(&described(entry, PersonKey::default(), false)).await?;
                added.ok_or_else(|| anyhow::anyhow!("{name} was added outside the write lock"))?
            }
        };
        write.change_particulars(person.key, |it| it.entry_id = id.clone()).await?;
        write.commit_with(outside_record(&person)).await?;
        Ok(person)
    }

    async fn without_roles(&self, person: Person) -> Result<Person> {
        if person.roles.is_empty() {
            return Ok(person);
        }
        let mut write = self.store.write().await?;
        let person = write.change_person(person.key, |it| it.roles.clear()).await?;
        write.commit_with(outside_record(&person)).await?;
        Ok(person)
    }

    /// Asks the directory or the provider again now and then. While it is down, people keep the roles that they had.
    pub(in crate::service) async fn refreshed(&self, person: Person) -> Result<Person> {
        let believed_for = match (person.source, &self.directory, &self.provider) {
            (Source::Local, ..) => return admitted(person),
            (Source::Directory, Some(directory), _) => directory.config.recheck_after,
            (Source::Oidc, _, Some(provider)) => provider.config.recheck_after,
            _ => return admitted(Person { roles: Vec::new(), ..person }),
        };
        let is_fresh = |at: &Option<Instant>| at.is_some_and(|at| at.elapsed() < believed_for.unsigned_abs());
        let turn = self.looked_up.lock().unwrap().entry(person.key).or_default().clone();
        if turn.try_lock().is_ok_and(|at| is_fresh(&at)) {
            return admitted(person);
        }
        let mut asked_at = turn.lock_owned().await;
        let person = self.store.person_by_key(person.key).await?.unwrap_or(person);
        if is_fresh(&asked_at) {
            return admitted(person);
        }
        let asked = match self.provider.clone().filter(|_| person.source == Source::Oidc) {
            // On its own, because a request that is broken off must not lose the refresh token that replaces ours.
            Some(provider) => {
                let (store, person) = (self.store.clone(), person.clone());
                let asking = tokio::spawn(async move {
                    let asked = Self::ask_provider_again(&store, &provider, person).await;
                    *asked_at = Some(Instant::now());
                    asked
                });
                asking.await.map_err(anyhow::Error::from)?
            }
            None => {
                let asked = self.ask_directory_again(person.clone()).await;
                // Only now, or a request that is broken off would put the look-up off each time.
                *asked_at = Some(Instant::now());
                asked
            }
        };
        match asked {
            Err(Error::Unavailable(_)) => admitted(person),
            asked => admitted(asked?),
        }
    }

    async fn ask_directory_again(&self, person: Person) -> Result<Person> {
        let found = match self.connect().await?.find(&person.name).await {
            // The directory answers, and leaves it open who they are.
            Err(Fault::Refused(_)) => None,
            found => found?,
        };
        match found {
            // Their name may have become another entry's second login.
            Some(entry) if entry.profile.name.to_lowercase() == person.name.to_lowercase() => {
                let now = self.remember(&entry).await?;
                Ok(if now.key == person.key { now } else { Person { roles: Vec::new(), ..person } })
            }
            _ => self.without_roles(person).await,
        }
    }
}

/// A lock takes no roles away, or anyone could throw them out by guessing.
fn described(entry: &Entry, key: PersonKey, disabled: bool) -> Person {
    let Entry { profile, roles, .. } = entry;
    let is_shut_out = profile.standing.disabled || profile.standing.account_has_expired();
    Person {
        key,
        name: profile.name.clone(),
        display_name: profile.display_name.clone(),
        source: Source::Directory,
        roles: if is_shut_out { Vec::new() } else { roles.clone() },
        account: Some(profile.name.clone()),
        disabled,
    }
}

pub fn admitted(person: Person) -> Result<Person> {
    let name = &person.name;
    Err(Error::Forbidden(match person.source {
        _ if person.disabled => format!("The account {name} is disabled or suspended. Ask the help desk."),
        _ if !person.roles.is_empty() => return Ok(person),
        Source::Oidc => format!(
            "The provider names no group of {name} that may use this portal. Sign in again, or ask the help desk."
        ),
        _ => format!(
            "{name} is in no directory group that may use this portal, or is disabled there. Ask the help desk."
        ),
    }))
}

/// For a change that came from the directory or the provider.
pub fn outside_record(person: &Person) -> AuditRecord {
    AuditRecord {
        at: Timestamp::now(),
        actor: format!("({})", person.source),
        door: Door::Head,
        origin: String::new(),
        action: Action::ChangePerson.to_string(),
        message: describe(person),
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(why) => Self::Conflict(why),
            Fault::Invalid(invalid) => Self::Invalid(invalid),
            Fault::Unavailable(cause) => {
                tracing::error!("{cause}");
                Self::Unavailable(
                    "The directory is not answering. Try again soon; the head's log has the cause.".into(),
                )
            }
        }
    }
}
