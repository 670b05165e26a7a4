//! People, their roles and their credentials.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{PersonKey, words};

/// The local administrator that every portal has.
pub const FIRST_ADMIN: &str = "admin";

words! {
    Role {
        User = "user",
        Operator = "operator",
        Helpdesk = "helpdesk",
        Admin = "admin",
    }
}

words! {
    /// Who checks a person's password.
    Source {
        Local = "local",
        Directory = "directory",
        Oidc = "oidc",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Person {
    #[serde(skip)]
    pub key: PersonKey,
    pub name: String,
    pub display_name: String,
    pub source: Source,
    /// Every role includes `user`.
    pub roles: Vec<Role>,
    /// The OS account that their work runs as.
    pub account: Option<String>,
    pub disabled: bool,
}

impl Person {
    /// An administrator may do all that the other roles may.
    pub fn may_act_as(&self, role: Role) -> bool {
        self.roles.contains(&role) || self.roles.contains(&Role::Admin)
    }
}

/// Sorted, without repeats, and with `user` beside any other role.
pub fn complete_roles(roles: impl IntoIterator<Item = Role>) -> Vec<Role> {
    let roles: std::collections::BTreeSet<_> = roles.into_iter().flat_map(|role| [Role::User, role]).collect();
    roles.into_iter().collect()
}

/// `user` for `DOMAIN\user` and for `user@realm`.
pub fn bare_login(typed: &str) -> &str {
    let after_domain = typed.split_once('\\').map(|(_, login)| login);
    after_domain.or(typed.rsplit_once('@').map(|(login, _)| login)).unwrap_or(typed)
}

/// `user` for `DOMAIN\user`.
pub fn without_domain(typed: &str) -> &str {
    typed.split_once('\\').map_or(typed, |(_, login)| login)
}

pub const EXPIRING_SOON: SignedDuration = SignedDuration::from_hours(14 * 24);

/// The state of an account where its password is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Standing {
    /// By wrong passwords.
    pub locked: bool,
    pub disabled: bool,
    pub must_change_password: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub password_expires_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub account_expires_at: Option<Timestamp>,
}

impl Standing {
    pub fn account_has_expired(&self) -> bool {
        self.account_expires_at.is_some_and(|end| end <= Timestamp::now())
    }

    /// When the password or the account ends, if that is within [`EXPIRING_SOON`].
    pub fn expires_soon(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = self.password_expires_at.into_iter().chain(self.account_expires_at);
        ends.filter(|end| (now..=now + EXPIRING_SOON).contains(end)).min()
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        use ObstacleKind::*;
        let is_too_old = self.password_expires_at.is_some_and(|end| end <= Timestamp::now());
        let all = [
            (self.disabled, Disabled, "The account is disabled. Only an administrator can enable it."),
            (
                self.account_has_expired(),
                AccountExpired,
                "The account has expired. It must be extended in the directory.",
            ),
            (self.locked, Locked, "Too many wrong passwords have locked the account."),
            (
                is_too_old,
                PasswordExpired,
                "The password has expired. If they know it, they sign in and choose a new one.",
            ),
            (
                self.must_change_password && !is_too_old,
                MustChangePassword,
                "They must choose a new password when they sign in.",
            ),
        ];
        all.into_iter().filter(|(holds, ..)| *holds).map(|(_, kind, message)| Obstacle::new(kind, message)).collect()
    }
}

/// Something that keeps a person from signing in, or from working.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub message: String,
}

impl Obstacle {
    pub fn new(kind: ObstacleKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

words! {
    ObstacleKind {
        Locked = "locked",
        Disabled = "disabled",
        Suspended = "suspended",
        AccountExpired = "account_expired",
        PasswordExpired = "password_expired",
        MustChangePassword = "must_change_password",
        NoPassword = "no_password",
        NotInDirectory = "not_in_directory",
        NoPermittedGroup = "no_permitted_group",
        NoAccountOnNodes = "no_account_on_nodes",
        NoHomeFolder = "no_home_folder",
    }
}

/// A group of the directory.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Group {
    pub name: String,
    /// Null for one that the nodes do not know.
    pub gid: Option<u32>,
    pub description: String,
    /// Those that it gives.
    pub roles: Vec<Role>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub is_group: bool,
    pub name: String,
}

words! {
    CredentialKind {
        /// A browser's cookie.
        SignIn = "sign_in",
        Token = "token",
        /// Signs in once.
        Link = "link",
        /// A sign-in that waits for its second factor.
        Challenge = "challenge",
        /// Stands in for the second factor once.
        Recovery = "recovery",
        /// Sets a password once.
        Reset = "reset",
    }
}

/// An API token or a sign-in, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: i64,
    pub name: String,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// To the minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub used_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Timestamp>,
}

/// Who changed what, and through which door.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditRecord {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub actor: String,
    pub door: Door,
    /// The caller's network address, or the node that vouched for them.
    pub origin: String,
    /// Such as `job.cancel`.
    pub action: String,
    pub message: String,
}

words! {
    Door {
        Portal = "portal",
        Api = "api",
        /// The command line on a node, through its agent.
        Node = "node",
        /// A command run on the head itself.
        Head = "head",
    }
}
