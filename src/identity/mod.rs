//! Who someone is: local passwords, and the site's directory.

pub mod directory;
mod dn;
pub mod password;
