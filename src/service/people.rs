//! Local accounts, and looking people up.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::throttle::Subject;
use super::{Action, Caller, Error, Result, Service};
use crate::identity::password;
use crate::model::person::{CredentialKind, FIRST_ADMIN, Person, Role, Source, complete_roles};
use crate::model::{Invalid, Page, Paging, check_label, check_name};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewPerson {
    pub name: String,
    pub display_name: String,
    /// Keep them in the portal although it has a directory.
    pub local: bool,
    /// Beside `user`, which everyone has.
    pub roles: Vec<Role>,
    /// The OS account that their work runs as. Without one they cannot submit jobs.
    pub account: Option<String>,
    /// Without one they cannot sign in with a password.
    pub password: Option<String>,
}

/// What is left out stays as it is. Of a directory user, only `disabled` can be changed here.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PersonChange {
    pub display_name: Option<String>,
    pub roles: Option<Vec<Role>>,
    /// An empty name removes the mapping.
    pub account: Option<String>,
    /// Also ends their sign-ins.
    pub password: Option<String>,
    pub disabled: Option<bool>,
}

impl Service {
    pub async fn people(&self, caller: &Caller, search: Option<&str>, paging: &Paging) -> Result<Page<Person>> {
        caller.permit(Action::ViewPeople)?;
        Ok(self.store.people(search, paging).await?)
    }

    pub async fn person(&self, caller: &Caller, name: &str) -> Result<Person> {
        caller.permit(Action::ViewPeople)?;
        self.find_person(name).await
    }

    pub async fn add_person(&self, caller: &Caller, new: NewPerson) -> Result<Person> {
        let permit = caller.permit(Action::AddPerson)?;
        if self.directory.is_some() && !new.local {
            let message = "This portal only reads its directory. Add the person there, or ask for a local account.";
            return Err(Invalid::new("local", message).into());
        }
        check_name("name", &new.name)?;
        check_details(Some(&new.display_name), new.account.as_deref())?;
        let hash = hash_of(new.password).await?;
        let person = Person {
            key: Default::default(),
            name: new.name,
            display_name: new.display_name,
            source: Source::Local,
            roles: complete_roles(new.roles.into_iter().chain([Role::User])),
            account: new.account.as_deref().and_then(account_named),
            disabled: false,
        };
        let mut write = self.store.write().await?;
        let taken = || Error::Conflict(format!("Someone is named {} already.", person.name));
        let person = write.add_person(&person).await?.ok_or_else(taken)?;
        if let Some(hash) = hash {
            write.set_password_hash(person.key, &hash).await?;
        }
        write.commit_with(permit.audit(describe(&person))).await?;
        Ok(person)
    }

    pub async fn change_person(&self, caller: &Caller, name: &str, change: PersonChange) -> Result<Person> {
        let permit = caller.permit(Action::ChangePerson)?;
        let person = self.find_person(name).await?;
        let PersonChange { display_name, roles, account, password, disabled } = change;
        if person.source == Source::Directory
            && (display_name.is_some() || roles.is_some() || account.is_some() || password.is_some())
        {
            return Err(Error::Conflict(format!(
                "{} comes from the directory; change their details there.",
                person.name
            )));
        }
        let demoted = roles.as_ref().is_some_and(|roles| !roles.contains(&Role::Admin));
        if person.name == FIRST_ADMIN && (demoted || disabled == Some(true)) {
            return Err(Error::Conflict(format!(
                "{FIRST_ADMIN} is the way in when all else fails, so it stays an administrator."
            )));
        }
        check_details(display_name.as_deref(), account.as_deref())?;
        let hash = hash_of(password).await?;
        let mut write = self.store.write().await?;
        let apply = |it: &mut Person| {
            it.display_name = display_name.unwrap_or_else(|| it.display_name.clone());
            it.disabled = disabled.unwrap_or(it.disabled);
            if let Some(roles) = roles {
                it.roles = complete_roles(roles.into_iter().chain([Role::User]));
            }
            if let Some(account) = account {
                it.account = account_named(&account);
            }
        };
        let person = write.change_person(person.key, apply).await?;
        let mut message = describe(&person);
        if let Some(hash) = &hash {
            write.set_password_hash(person.key, hash).await?;
            self.failures.forgive(&Subject::Account(person.name.to_lowercase()));
            message.push_str(", new password");
        }
        if hash.is_some() || person.disabled {
            write.trim_credentials(CredentialKind::SignIn, person.key, 0).await?;
        }
        write.commit_with(permit.audit(message)).await?;
        Ok(person)
    }

    async fn find_person(&self, name: &str) -> Result<Person> {
        self.store.person(name).await?.ok_or_else(|| Error::NotFound(format!("Nobody is named {name:?}.")))
    }
}

fn check_details(display_name: Option<&str>, account: Option<&str>) -> Result<(), Invalid> {
    display_name.into_iter().try_for_each(|name| check_label("display_name", name))?;
    account.into_iter().try_for_each(|account| check_label("account", account))
}

fn account_named(typed: &str) -> Option<String> {
    Some(typed.trim().to_owned()).filter(|account| !account.is_empty())
}

async fn hash_of(password: Option<String>) -> Result<Option<String>> {
    let Some(password) = password else { return Ok(None) };
    password::check_strength(&password)?;
    Ok(Some(password::hash(password).await?))
}

pub(super) fn describe(person: &Person) -> String {
    let roles = person.roles.iter().map(|role| role.as_str()).collect::<Vec<_>>().join(", ");
    let account = person.account.as_deref().unwrap_or("none");
    format!("{}: roles [{roles}], OS account {account}{}", person.name, if person.disabled { ", disabled" } else { "" })
}
