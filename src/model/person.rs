//! People, their roles and their credentials.

use jiff::Timestamp;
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

words! {
    CredentialKind {
        /// A browser's cookie.
        SignIn = "sign_in",
        Token = "token",
        /// Signs in once.
        Link = "link",
    }
}

/// An API token, without its secret.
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
