//! The `[directory]` and `[roles]` tables of the head's file.

use std::path::PathBuf;

use anyhow::ensure;
use jiff::SignedDuration;
use serde::Deserialize;

use crate::model::person::Role;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DirectoryConfig {
    #[serde(default)]
    pub kind: DirectoryKind,
    /// `ldaps://`, or `ldap://` for StartTLS. There is no way to turn encryption off.
    pub url: String,
    /// Defaults to the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub base_dn: String,
    /// Without one, searches are anonymous.
    pub bind_dn: Option<String>,
    pub bind_password_file: Option<PathBuf>,
    /// The attribute that holds the login name. Defaults to what is usual for `kind`.
    pub login_attribute: Option<String>,
    /// Narrows which entries are people. Defaults to what is usual for `kind`.
    pub user_filter: Option<String>,
    #[serde(default = "five_seconds")]
    pub timeout: SignedDuration,
    /// How long what the directory said of someone is believed.
    #[serde(default = "one_minute")]
    pub recheck_after: SignedDuration,
}

fn one_minute() -> SignedDuration {
    SignedDuration::from_mins(1)
}

fn five_seconds() -> SignedDuration {
    SignedDuration::from_secs(5)
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DirectoryKind {
    #[default]
    Ldap,
}

/// The directory groups that give each role, by name or by DN.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RoleGroups {
    pub admin: Vec<String>,
    pub operator: Vec<String>,
    pub helpdesk: Vec<String>,
    /// If empty, everyone in the directory is a user.
    pub user: Vec<String>,
}

impl RoleGroups {
    pub fn groups(&self, role: Role) -> &[String] {
        match role {
            Role::Admin => &self.admin,
            Role::Operator => &self.operator,
            Role::Helpdesk => &self.helpdesk,
            Role::User => &self.user,
        }
    }

    pub fn is_empty(&self) -> bool {
        Role::ALL.iter().all(|role| self.groups(*role).is_empty())
    }
}

impl DirectoryConfig {
    pub(super) fn check(&self, roles: &RoleGroups) -> anyhow::Result<()> {
        let url = &self.url;
        ensure!(
            url.starts_with("ldaps://") || url.starts_with("ldap://"),
            "directory.url is {url:?}; it must begin with ldaps://, or with ldap:// for StartTLS"
        );
        ensure!(
            self.bind_dn.is_some() == self.bind_password_file.is_some(),
            "directory.bind_dn and directory.bind_password_file go together: set both or neither"
        );
        ensure!(self.timeout.is_positive(), "directory.timeout must be more than zero");
        ensure!(!self.recheck_after.is_negative(), "directory.recheck_after must not be negative");
        for role in Role::ALL {
            ensure!(
                roles.groups(*role).iter().all(|group| !group.trim().is_empty()),
                "roles.{role} holds an empty name"
            );
        }
        Ok(())
    }
}
