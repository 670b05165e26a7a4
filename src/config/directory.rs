//! The `[directory]` and `[roles]` tables of the head's file.

use std::path::PathBuf;

use anyhow::ensure;
use jiff::SignedDuration;
use serde::Deserialize;

use crate::model::person::{Role, complete_roles};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DirectoryConfig {
    #[serde(default)]
    pub kind: DirectoryKind,
    /// `ldaps://`, or `ldap://` for StartTLS. There is no way to turn encryption off.
    #[serde(rename = "url", deserialize_with = "one_or_more")]
    pub urls: Vec<String>,
    /// Defaults to the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub base_dn: String,
    /// Defaults to `base_dn`, and in Active Directory to the whole domain.
    pub group_base_dn: Option<String>,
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
    #[serde(default = "half_a_minute")]
    pub recheck_after: SignedDuration,
    #[serde(default)]
    pub read_only: bool,
    /// The site's own page for changing and resetting passwords.
    pub password_url: Option<String>,
    /// OpenLDAP's default policy, which only its own settings name.
    pub password_policy_dn: Option<String>,
    /// Beside the directory's own administrators.
    #[serde(default)]
    pub protected_groups: Vec<String>,
    #[serde(default)]
    pub new: NewEntries,
}

/// How new people and groups are made. What is not stated follows those that are there.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NewEntries {
    pub people_dn: Option<String>,
    pub groups_dn: Option<String>,
    pub naming_attribute: Option<String>,
    /// The range of uid and gid numbers.
    pub first_id: u32,
    pub last_id: u32,
    /// Without one, each person gets a gid of their own.
    pub primary_group: Option<String>,
    pub home_base: String,
    pub shell: String,
}

impl Default for NewEntries {
    fn default() -> Self {
        Self {
            people_dn: None,
            groups_dn: None,
            naming_attribute: None,
            first_id: 10_001,
            last_id: 2_000_000_000,
            primary_group: None,
            home_base: "/home".into(),
            shell: "/bin/bash".into(),
        }
    }
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a URL, or a list of URLs")]
    enum Stated {
        One(String),
        More(Vec<String>),
    }
    Ok(match Stated::deserialize(input)? {
        Stated::One(url) => vec![url],
        Stated::More(urls) => urls,
    })
}

pub(super) fn half_a_minute() -> SignedDuration {
    SignedDuration::from_secs(30)
}

fn five_seconds() -> SignedDuration {
    SignedDuration::from_secs(5)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DirectoryKind {
    #[default]
    Ldap,
    Ad,
}

/// The groups that give each role: the directory's by name or by DN, the provider's as its claim spells them.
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

    /// The roles of someone who is in the groups that `holds` says yes to.
    pub fn of_member(&self, holds: impl Fn(&str) -> bool) -> Vec<Role> {
        let given = Role::ALL.iter().copied().filter(|role| self.groups(*role).iter().any(|group| holds(group)));
        complete_roles(given.chain(self.user.is_empty().then_some(Role::User)))
    }

    pub fn is_empty(&self) -> bool {
        Role::ALL.iter().all(|role| self.groups(*role).is_empty())
    }
}

impl DirectoryConfig {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(!self.urls.is_empty(), "directory.url names no server");
        for url in &self.urls {
            ensure!(
                url.starts_with("ldaps://") || url.starts_with("ldap://"),
                "directory.url is {url:?}; it must begin with ldaps://, or with ldap:// for StartTLS"
            );
        }
        ensure!(
            self.password_url.as_ref().is_none_or(|url| url.starts_with("https://") || url.starts_with("http://")),
            "directory.password_url must begin with https://"
        );
        let NewEntries { first_id, last_id, home_base, shell, .. } = &self.new;
        ensure!(
            1000 <= *first_id && first_id <= last_id && *last_id < 1 << 31,
            "directory.new.first_id and last_id must be a range between 1000 and 2147483647"
        );
        ensure!(
            home_base.starts_with('/') && shell.starts_with('/'),
            "directory.new.home_base and shell must begin with /"
        );
        ensure!(
            self.bind_dn.is_some() == self.bind_password_file.is_some(),
            "directory.bind_dn and directory.bind_password_file go together: set both or neither"
        );
        ensure!(self.timeout.is_positive(), "directory.timeout must be more than zero");
        ensure!(!self.recheck_after.is_negative(), "directory.recheck_after must not be negative");
        Ok(())
    }
}
