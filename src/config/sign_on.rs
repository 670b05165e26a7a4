//! The `[oidc]` and `[mail]` tables of the head's file.

use std::path::PathBuf;

use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OidcConfig {
    pub issuer: String,
    pub client_id: String,
    /// Without one, the portal is a public client.
    pub client_secret_file: Option<PathBuf>,
    /// Defaults to the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// What the sign-in page calls the provider.
    pub label: Option<String>,
    /// Defaults to those of `openid profile email groups offline_access` that the provider offers.
    pub scopes: Option<Vec<String>>,
    pub name_claim: Option<String>,
    pub groups_claim: Option<String>,
    /// Without one, people have an OS account only when an administrator gives it.
    pub account_claim: Option<String>,
    #[serde(default)]
    pub roles_from: RolesFrom,
    /// How long what the provider said of someone is believed.
    #[serde(default = "super::directory::half_a_minute")]
    pub recheck_after: jiff::SignedDuration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RolesFrom {
    #[default]
    Claim,
    /// The name claim is a login in the directory, and they are that person.
    Directory,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MailConfig {
    pub host: String,
    /// Defaults to what is usual for `security`.
    pub port: Option<u16>,
    #[serde(default)]
    pub security: MailSecurity,
    pub ca_file: Option<PathBuf>,
    pub from: String,
    pub username: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MailSecurity {
    #[default]
    Starttls,
    Tls,
    None,
}
