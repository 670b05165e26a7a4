//! The directory's groups.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::adding::check_posix_name;
use super::search::Matches;
use crate::identity::directory::Connection;
use crate::model::person::{Group, Member};
use crate::model::{Invalid, Paging, check_label, shorten};
use crate::service::{Action, Caller, Error, Result, Service};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewGroup {
    pub name: String,
    pub description: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GroupChange {
    pub description: String,
}

impl Service {
    pub async fn groups(&self, caller: &Caller, search: Option<&str>, paging: &Paging) -> Result<Matches<Group>> {
        caller.permit(Action::ViewPeople)?;
        let text = search.unwrap_or_default().trim();
        check_label("q", text)?;
        Matches::page(self.connect().await?.search_groups(text).await?, paging)
    }

    pub async fn group(&self, caller: &Caller, name: &str) -> Result<Group> {
        caller.permit(Action::ViewPeople)?;
        existing(&self.connect().await?, name).await
    }

    /// Those that it lists itself: people, and then other groups.
    pub async fn members(&self, caller: &Caller, name: &str, paging: &Paging) -> Result<Matches<Member>> {
        caller.permit(Action::ViewPeople)?;
        let connection = self.connect().await?;
        existing(&connection, name).await?;
        Matches::page(connection.members(name).await?, paging)
    }

    pub async fn add_group(&self, caller: &Caller, new: NewGroup) -> Result<Group> {
        let permit = caller.permit(Action::ManageGroups)?;
        let (name, description) = (new.name.trim(), new.description.trim());
        check_posix_name(name)?;
        check_label("description", description)?;
        let connection = self.connect().await?;
        let _turn = self.numbering.lock().await;
        if connection.group(name).await?.is_some() {
            return Err(Error::Conflict(format!("A group is named {name} already.")));
        }
        let gid = self.take_number(&connection).await?;
        connection.add_group(name, description, gid).await?;
        self.audit(permit.audit(format!("Added the group {name}: gid {gid}"))).await?;
        existing(&connection, name).await
    }

    pub async fn change_group(&self, caller: &Caller, name: &str, change: GroupChange) -> Result<Group> {
        let permit = caller.permit(Action::ManageGroups)?;
        let (connection, description) = (self.connect().await?, change.description.trim());
        check_label("description", description)?;
        let group = existing(&connection, name).await?;
        connection.describe_group(name, description).await?;
        self.audit(permit.audit(format!("Described the group {} as {description:?}", group.name))).await?;
        Ok(Group { description: description.into(), ..group })
    }

    pub async fn delete_group(&self, caller: &Caller, name: &str) -> Result<()> {
        let permit = caller.permit(Action::ManageGroups)?;
        let connection = self.connect().await?;
        let group = existing(&connection, name).await?;
        if let Some(role) = group.roles.first() {
            return Err(Error::Conflict(format!(
                "{} gives the {role} role. Take it out of [roles] first.",
                group.name
            )));
        }
        self.retire_numbers([group.gid]).await?;
        connection.delete_group(&group).await?;
        self.audit(permit.audit(format!("Deleted the group {}", group.name))).await
    }

    /// It counts at once for what they have open in the portal.
    pub async fn set_member(&self, caller: &Caller, group: &str, name: &str, is_member: bool) -> Result<()> {
        let permit = caller.permit(Action::ManageGroups)?;
        let connection = self.connect().await?;
        let shown = existing(&connection, group).await?.name;
        let nobody = || Invalid::new("user", format!("The directory has nobody named {:?}.", shorten(name, 70)));
        let profile = connection.find_profile(name).await?.ok_or_else(nobody)?;
        connection.set_member(group, &profile, is_member).await?;
        let (name, done) = (&profile.name, if is_member { "joined" } else { "left" });
        self.audit(permit.audit(format!("{name} {done} the group {shown}"))).await?;
        self.look_up(name).await.map(drop)
    }
}

async fn existing(connection: &Connection<'_>, name: &str) -> Result<Group> {
    connection.group(name).await?.ok_or_else(|| Error::NotFound(format!("There is no group {:?}.", shorten(name, 70))))
}
