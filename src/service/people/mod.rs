//! People and groups: finding them, helping them back in, and administering them.

pub mod adding;
pub mod diagnosis;
pub mod groups;
pub mod help_desk;
pub mod homes;
pub mod import;
mod known;
pub mod search;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(super) use self::known::{Known, LookUps, admitted, outside_record};
use super::jobs::JobFilter;
use super::sign_in::end_sign_ins;
use super::throttle::Subject;
use super::{Action, Caller, Error, Result, Service};
use crate::identity::directory::{Connection, Details, Entry};
use crate::identity::password;
use crate::model::person::{AuditRecord, FIRST_ADMIN, Person, Role, Source, complete_roles};
use crate::model::{Invalid, Page, Paging, check_label, shorten};

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PersonChange {
    pub display_name: Option<String>,
    /// An empty address removes it.
    pub mail: Option<String>,
    /// For someone from the directory, this changes which of the groups in `[roles]` list them.
    pub roles: Option<Vec<Role>>,
    /// Not for someone from the directory. An empty name removes the mapping.
    pub account: Option<String>,
    /// Only for someone from the directory.
    pub shell: Option<String>,
    /// Also ends their sign-ins.
    pub password: Option<String>,
    /// In the portal and, if the portal may write there, in the directory.
    pub disabled: Option<bool>,
    /// Lets the next single sign-on with their name become them. Only for someone from the directory.
    pub forget_subject: bool,
}

impl Service {
    /// Those whom the portal keeps: its own accounts, and others who have used it.
    pub async fn people(&self, caller: &Caller, search: Option<&str>, paging: &Paging) -> Result<Page<Person>> {
        caller.permit(Action::ViewPeople)?;
        Ok(self.store.people(search, paging).await?)
    }

    pub async fn person(&self, caller: &Caller, name: &str) -> Result<Person> {
        caller.permit(Action::ViewPeople)?;
        Ok(self.find_person(name).await?.person)
    }

    pub async fn change_person(&self, caller: &Caller, name: &str, change: PersonChange) -> Result<Person> {
        let permit = caller.permit(Action::ChangePerson)?;
        let known = self.find_person(name).await?;
        change.check(&known)?;
        if change.disabled == Some(true) && known.person.key == caller.person.key {
            return Err(Error::Conflict("You cannot disable yourself.".into()));
        }
        let person = self.stored(&known).await?;
        if let Some(entry) = &known.entry {
            let connection = self.connect().await?;
            let outcome = self.change_entry(&connection, entry, &change).await;
            if let Some(entry) = connection.find(&person.name).await? {
                self.remember(&entry).await?;
            }
            if let Err(fault) = outcome {
                // An earlier part of the change may have been made.
                self.audit(permit.audit(format!("{}: tried to set {}: {fault}", person.name, change.summary())))
                    .await?;
                return Err(fault);
            }
        }
        let mut write = self.store.write().await?;
        let is_own = person.source != Source::Directory;
        let apply = |it: &mut Person| {
            it.disabled = change.disabled.unwrap_or(it.disabled);
            if is_own {
                it.display_name = change.display_name.clone().unwrap_or_else(|| it.display_name.clone());
                it.roles = change.roles.as_deref().map_or_else(|| it.roles.clone(), with_user_role);
                it.account = change.account.as_deref().map_or_else(|| it.account.clone(), stated);
            }
        };
        let person = write.change_person(person.key, apply).await?;
        let particulars = write.change_particulars(person.key, |it| {
            it.is_suspension &= change.disabled.is_none();
            it.mail = change.mail.as_deref().filter(|_| is_own).map_or_else(|| it.mail.clone(), stated);
            if change.forget_subject {
                (it.sso_subject, it.sso_grant) = (None, None);
            }
        });
        particulars.await?;
        if person.disabled {
            end_sign_ins(&mut write, &person).await?;
        }
        match change.summary() {
            nothing if nothing.is_empty() => drop(write),
            summary => write.commit_with(permit.audit(format!("{}; set {summary}", describe(&person)))).await?,
        }
        if let Some(password) = &change.password {
            let record = permit.audit(format!("{}: new password", person.name));
            self.set_password(&self.find_person(&person.name).await?, password, false, record).await?;
        }
        Ok(person)
    }

    async fn change_entry(&self, connection: &Connection<'_>, entry: &Entry, change: &PersonChange) -> Result<()> {
        let [display_name, mail, shell] =
            [&change.display_name, &change.mail, &change.shell].map(|it| it.as_deref().map(str::trim));
        connection.change_details(&entry.profile, &Details { display_name, mail, shell }).await?;
        if let Some(disabled) = change.disabled.filter(|_| self.writes_directory()) {
            connection.set_disabled(&entry.profile, disabled).await?;
        }
        let Some(wanted) = change.roles.as_deref().map(with_user_role) else { return Ok(()) };
        // From the highest, so that someone who loses it is then put into the users' group.
        let mut held = entry.roles.clone();
        for &role in Role::ALL.iter().rev() {
            let groups = connection.directory.roles.groups(role);
            if wanted.contains(&role) && !held.contains(&role) {
                connection.set_member(group_for(role, groups)?, &entry.profile, true).await?;
            } else if held.contains(&role) && !wanted.contains(&role) {
                for group in groups {
                    connection.set_member(group, &entry.profile, false).await?;
                }
                held = connection.find(&entry.profile.name).await?.map(|it| it.roles).unwrap_or_default();
                if held.contains(&role) {
                    let name = &entry.profile.name;
                    return Err(Error::Conflict(format!(
                        "{name} keeps the {role} role through a nested or primary group."
                    )));
                }
            }
        }
        Ok(())
    }

    /// Their files stay, and so does the record of their jobs.
    pub async fn delete_person(&self, caller: &Caller, name: &str) -> Result<()> {
        let permit = caller.permit(Action::DeletePerson)?;
        let Known { person, entry, .. } = self.find_person(name).await?;
        if person.name == FIRST_ADMIN || person.key == caller.person.key {
            return Err(Error::Conflict(format!("You cannot delete yourself, nor {FIRST_ADMIN}.")));
        }
        let active = JobFilter { active: Some(true), owner: Some(person.name.clone()), ..Default::default() };
        if !self.store.jobs(None, None, &active, &Paging::first(1)).await?.items.is_empty() {
            return Err(Error::Conflict(format!("{} has jobs that have not ended. Cancel them first.", person.name)));
        }
        if let Some(entry) = &entry {
            self.retire_numbers([entry.profile.uid, entry.profile.gid]).await?;
            self.connect().await?.delete_person(&entry.profile).await?;
        }
        let mut write = self.store.write().await?;
        if person.key != Default::default() {
            write.remove_person(person.key).await?;
        }
        Ok(write.commit_with(permit.audit(format!("Deleted {}", describe(&person)))).await?)
    }

    pub(super) fn check_resettable(&self, known: &Known) -> Result<()> {
        let name = &known.person.name;
        Err(Error::Conflict(match known.person.source {
            Source::Oidc => format!("The password of {name} is kept by the sign-in provider."),
            Source::Directory if known.entry.is_none() => format!("{name} is no longer in the directory."),
            source if !self.sets_passwords_of(source) => {
                let elsewhere = self.ways_in().password_url.map(|url| format!(" Passwords are reset at {url}."));
                format!("This portal only reads its directory.{}", elsewhere.unwrap_or_default())
            }
            _ if known.standing().disabled => format!("{name} is disabled. Only an administrator can enable them."),
            _ => return Ok(()),
        }))
    }

    /// Also unlocks them, and ends their sign-ins.
    pub(super) async fn set_password(
        &self,
        known: &Known,
        new: &str,
        is_temporary: bool,
        record: AuditRecord,
    ) -> Result<()> {
        self.check_resettable(known)?;
        password::check_strength(new)?;
        let person = self.stored(known).await?;
        let (hash, is_demanded) = match &known.entry {
            Some(entry) => (None, self.connect().await?.set_password(&entry.profile, new, is_temporary).await?),
            None => (Some(password::hash(new.into()).await?), false),
        };
        let mut write = self.store.write().await?;
        if let Some(hash) = hash {
            write.set_password_hash(person.key, &hash).await?;
        }
        write.change_particulars(person.key, |it| it.must_change_password = is_temporary && !is_demanded).await?;
        end_sign_ins(&mut write, &person).await?;
        write.commit_with(record).await?;
        self.failures.forgive(&Subject::account(&person.name));
        self.former_passwords.forget(person.key);
        Ok(())
    }
}

impl PersonChange {
    fn check(&self, Known { person, entry, .. }: &Known) -> Result<()> {
        let demoted = self.roles.as_ref().is_some_and(|roles| !roles.contains(&Role::Admin));
        if person.name == FIRST_ADMIN && (demoted || self.disabled == Some(true)) {
            return Err(Error::Conflict(format!(
                "{FIRST_ADMIN} is the way in when all else fails, so it stays an administrator."
            )));
        }
        let from_elsewhere: &[_] = match person.source {
            Source::Local => &["shell", "forget_subject"],
            Source::Directory if entry.is_some() => &["account"],
            Source::Directory => &["display_name", "mail", "roles", "account", "shell", "password"],
            Source::Oidc => &["display_name", "mail", "roles", "shell", "password", "forget_subject"],
        };
        if let Some(field) = self.fields().find(|field| from_elsewhere.contains(field)) {
            let Person { name, source, .. } = person;
            return Err(
                Invalid::new(field, format!("The {field} of {name}, a {source} account, cannot be set here.")).into()
            );
        }
        if self.shell.as_ref().is_some_and(|shell| {
            !shell.starts_with('/') || !shell.bytes().all(|it| it.is_ascii_graphic() && it != b':')
        }) {
            return Err(Invalid::new("shell", "Write the shell's whole path, such as /bin/bash.").into());
        }
        self.password.as_deref().map(password::check_strength).transpose()?;
        Ok(check_details(self.display_name.as_deref(), self.mail.as_deref(), self.account.as_deref())?)
    }

    fn fields(&self) -> impl Iterator<Item = &'static str> {
        let all = [
            ("display_name", self.display_name.is_some()),
            ("mail", self.mail.is_some()),
            ("roles", self.roles.is_some()),
            ("account", self.account.is_some()),
            ("shell", self.shell.is_some()),
            ("password", self.password.is_some()),
            ("disabled", self.disabled.is_some()),
            ("forget_subject", self.forget_subject),
        ];
        all.into_iter().filter(|(_, is_stated)| *is_stated).map(|(field, _)| field)
    }

    /// With the mail address, since reset links go there. A password gets a record of its own, if it is accepted.
    fn summary(&self) -> String {
        let shown = |field| match (field, &self.mail) {
            ("mail", Some(mail)) => format!("mail to {mail:?}"),
            _ => field.into(),
        };
        self.fields().filter(|field| *field != "password").map(shown).collect::<Vec<_>>().join(", ")
    }
}

fn check_details(display_name: Option<&str>, mail: Option<&str>, account: Option<&str>) -> Result<(), Invalid> {
    display_name.into_iter().try_for_each(|name| check_label("display_name", name))?;
    account.into_iter().try_for_each(|account| check_label("account", account))?;
    match mail.and_then(stated) {
        Some(mail) if !mail.is_ascii() || mail.parse::<lettre::Address>().is_err() => {
            Err(Invalid::new("mail", format!("{:?} is not a mail address.", shorten(&mail, 70))))
        }
        _ => Ok(()),
    }
}

fn stated(typed: &str) -> Option<String> {
    Some(typed.trim().to_owned()).filter(|text| !text.is_empty())
}

fn with_user_role(roles: &[Role]) -> Vec<Role> {
    complete_roles(roles.iter().copied().chain([Role::User]))
}

fn group_for(role: Role, groups: &[String]) -> Result<&String, Invalid> {
    groups.first().ok_or_else(|| Invalid::new("roles", format!("[roles] names no group that gives the {role} role.")))
}

fn describe(person: &Person) -> String {
    let roles = person.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(", ");
    let account = person.account.as_deref().unwrap_or("none");
    format!("{}: roles [{roles}], OS account {account}{}", person.name, if person.disabled { ", disabled" } else { "" })
}
