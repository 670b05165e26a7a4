//! Who someone is: local passwords, second factors, the site's directory and its single sign-on.

pub mod directory;
pub mod oidc;
pub mod password;
pub mod totp;
