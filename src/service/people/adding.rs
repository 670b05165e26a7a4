//! New people, in the portal or in the directory, and the numbers that they get there.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{check_details, describe, group_for, stated, with_user_role};
use crate::identity::directory::{Connection, Newcomer};
use crate::identity::password;
use crate::model::person::{Person, Role, Source};
use crate::model::{Invalid, check_name, shorten};
use crate::service::permit::Permit;
use crate::service::{Action, Caller, Error, Result, Service};

/// The site value that holds the highest uid or gid that was ever given out or deleted.
const LAST_NUMBER: &str = "last_posix_id";
const MAX_GROUPS: usize = 50;
/// Nodes commonly have these themselves, with rights that a newcomer of the same name would get.
const RESERVED_NAMES: &str =
    "root nobody daemon bin sys adm sudo wheel docker slurm munge ubuntu debian opc ec2-user rocky";

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewPerson {
    pub name: String,
    pub display_name: String,
    pub mail: String,
    /// Keep them in the portal although it has a directory.
    pub local: bool,
    /// Beside `user`, which everyone has. In the directory, they join the first group of each in `[roles]`.
    pub roles: Vec<Role>,
    /// Further groups of the directory.
    pub groups: Vec<String>,
    /// The OS account that a local person's work runs as. Without one they cannot submit jobs.
    pub account: Option<String>,
    /// Without one, they get a one-time password.
    pub password: Option<String>,
    /// Put a key pair into their new home folder, for SSH between the nodes.
    pub ssh_key: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Added {
    #[serde(flatten)]
    pub person: Person,
    pub uid: Option<u32>,
    /// The one-time password, shown only this once.
    pub password: Option<String>,
    /// What is left to do, such as a home folder that no node could make.
    pub warnings: Vec<String>,
}

impl Service {
    pub async fn add_person(&self, caller: &Caller, new: NewPerson) -> Result<Added> {
        let permit = caller.permit(Action::AddPerson)?;
        let connection = self.connection_for_new(new.local).await?;
        let groups = self.check_new_person(connection.as_ref(), &new).await?;
        let one_time = new.password.is_none().then(password::one_time);
        let password = new.password.as_deref().or(one_time.as_deref()).unwrap_or_default();
        let added = match &connection {
            Some(connection) => self.add_to_directory(connection, &new, password, &groups, &permit).await?,
            None => self.add_local(&new, password, &permit).await?,
        };
        Ok(Added { password: one_time, ..added })
    }

    /// None for people who will be local.
    pub(super) async fn connection_for_new(&self, local: bool) -> Result<Option<Connection<'_>>> {
        if local || !self.has_directory() {
            return Ok(None);
        }
        if !self.writes_directory() {
            let message = "This portal only reads its directory. Add the person there, or ask for a local account.";
            return Err(Invalid::new("local", message).into());
        }
        self.connect().await.map(Some)
    }

    /// Gives the groups that they are to join. A name that is taken is [`Error::Conflict`].
    pub(super) async fn check_new_person(
        &self,
        directory: Option<&Connection<'_>>,
        new: &NewPerson,
    ) -> Result<Vec<String>> {
        let name = &new.name;
        if directory.is_some() {
            check_posix_name(name)?
        } else {
            check_name("name", name)?
        }
        check_details(Some(&new.display_name), Some(&new.mail), new.account.as_deref())?;
        new.password.as_deref().map(password::check_strength).transpose()?;
        let stored = self.store.person(name).await?;
        let Some(connection) = directory else {
            return match stored {
                Some(_) => Err(taken(name)),
                None if !new.groups.is_empty() => Err(Invalid::new("groups", "A local account is in no group.").into()),
                None if new.ssh_key => Err(Invalid::new("ssh_key", "A local account gets no home folder.").into()),
                None => Ok(Vec::new()),
            };
        };
        if stored.is_some_and(|it| it.source != Source::Directory) || connection.find_profile(name).await?.is_some() {
            return Err(taken(name));
        }
        if new.account.as_deref().and_then(stated).is_some_and(|account| account != *name) {
            return Err(
                Invalid::new("account", "Someone in the directory has the OS account of their own name.").into()
            );
        }
        if new.groups.len() > MAX_GROUPS {
            return Err(Invalid::new("groups", format!("Name at most {MAX_GROUPS} groups.")).into());
        }
        connection.check_new_login(name).await?;
        let (mut groups, of_roles) = (new.groups.clone(), &connection.directory.roles);
        for role in
            with_user_role(&new.roles).into_iter().filter(|role| *role != Role::User || !of_roles.user.is_empty())
        {
            groups.push(group_for(role, of_roles.groups(role))?.clone());
        }
        for group in &groups {
            let missing = || Invalid::new("groups", format!("The directory has no group {:?}.", shorten(group, 70)));
            connection.group(group).await?.ok_or_else(missing)?;
        }
        Ok(groups)
    }

    async fn add_local(&self, new: &NewPerson, password: &str, permit: &Permit<'_>) -> Result<Added> {
        let hash = password::hash(password.into()).await?;
        let person = Person {
            key: Default::default(),
            name: new.name.clone(),
            display_name: new.display_name.clone(),
            source: Source::Local,
            roles: with_user_role(&new.roles),
            account: new.account.as_deref().and_then(stated),
            disabled: false,
        };
        let mut write = self.store.write().await?;
        let person = write.add_person(&person).await?.ok_or_else(|| taken(&new.name))?;
        write.set_password_hash(person.key, &hash).await?;
        let particulars = (stated(&new.mail), new.password.is_none());
        write.change_particulars(person.key, |it| (it.mail, it.must_change_password) = particulars).await?;
        write.commit_with(permit.audit(describe(&person))).await?;
        Ok(Added { person, uid: None, password: None, warnings: Vec::new() })
    }

    async fn add_to_directory(
        &self,
        connection: &Connection<'_>,
        new: &NewPerson,
        password: &str,
        groups: &[String],
        permit: &Permit<'_>,
    ) -> Result<Added> {
        let (name, display_name, mail) = (new.name.as_str(), new.display_name.trim(), new.mail.trim());
        let turn = self.numbering.lock().await;
        // Again, since another request may have been adding the same name.
        if connection.find_profile(name).await?.is_some() {
            return Err(taken(name));
        }
        let (number, is_temporary) = (self.take_number(connection).await?, new.password.is_none());
        let is_demanded =
            connection.add_person(&Newcomer { name, display_name, mail, number, password, is_temporary }).await?;
        drop(turn);
        self.audit(
            permit.audit(format!("Added {name} to the directory: uid {number}, groups [{}]", groups.join(", "))),
        )
        .await?;

        let hidden =
            || Error::Conflict(format!("{name} was added, where directory.base_dn or user_filter hides them."));
        let profile = connection.find_profile(name).await?.ok_or_else(hidden)?;
        let mut warnings = Vec::new();
        for group in groups {
            warnings
                .extend(connection.set_member(group, &profile, true).await.err().map(|it| Error::from(it).to_string()));
        }
        let person = self.remember(&connection.find(name).await?.ok_or_else(hidden)?).await?;
        let mut write = self.store.write().await?;
        write.change_particulars(person.key, |it| it.must_change_password = !is_demanded).await?;
        write.commit().await?;
        warnings.extend(self.make_homes(name, Some(number), new.ssh_key).await?);
        Ok(Added { person, uid: Some(number), password: None, warnings })
    }

    /// The caller holds `numbering`. The number is used up even if nothing comes of it.
    pub(super) async fn take_number(&self, connection: &Connection<'_>) -> Result<u32> {
        let number = connection.free_number(self.store.site_value(LAST_NUMBER).await?.unwrap_or(0)).await?;
        self.retire_numbers([Some(number)]).await?;
        Ok(number)
    }

    /// Files outlast their owner, and would belong to whoever got the number next.
    pub(super) async fn retire_numbers<const N: usize>(&self, numbers: [Option<u32>; N]) -> Result<()> {
        let Some(site) = self.directory.as_ref().map(|it| &it.config.new) else { return Ok(()) };
        let mut write = self.store.write().await?;
        let ours = numbers.into_iter().flatten().filter(|it| (site.first_id..=site.last_id).contains(it));
        if let Some(highest) = ours.chain(self.store.site_value(LAST_NUMBER).await?).max() {
            write.set_site_value(LAST_NUMBER, &highest).await?;
        }
        Ok(write.commit().await?)
    }
}

/// What every Linux tool takes for the name of an account or a group.
pub(super) fn check_posix_name(name: &str) -> Result<(), Invalid> {
    if RESERVED_NAMES.split(' ').any(|reserved| reserved.eq_ignore_ascii_case(name)) {
        return Err(Invalid::new("name", format!("Nodes have an account or a group of their own named {name}.")));
    }
    let fits = name.len() <= 32
        && name.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
    let rule = "use 1 to 32 letters, digits and the signs . _ -, and begin with a letter";
    if fits {
        Ok(())
    } else {
        Err(Invalid::new("name", format!("{:?} is not a usable name: {rule}.", shorten(name, 40))))
    }
}

fn taken(name: &str) -> Error {
    Error::Conflict(format!("Someone is named {name} already."))
}
