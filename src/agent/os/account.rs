//! OS accounts: looking them up, deciding which may be used, and becoming one.
//! A look-up goes through NSS and may block for long.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use nix::unistd::{self, Uid, User};
use serde::{Deserialize, Serialize};

use crate::model::os_text;

/// What an account's programs have before any login file.
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn is_root() -> bool {
    Uid::effective().is_root()
}

/// The name of the effective uid.
pub fn current_account() -> anyhow::Result<String> {
    name_of(Uid::effective().as_raw())
}

pub fn name_of(uid: u32) -> anyhow::Result<String> {
    let user = User::from_uid(uid.into()).with_context(|| format!("cannot look up uid {uid}"))?;
    let unnamed = || anyhow!("uid {uid} has no account name on this machine; add it to /etc/passwd, or use another");
    user.map(|user| user.name).ok_or_else(unnamed)
}

/// Which accounts an agent acts for. It comes from the agent's own settings, never from the head.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub min_uid: u32,
    pub allow_accounts: Vec<String>,
}

impl Policy {
    /// A refusal is a sentence for the user.
    pub fn check(&self, name: &str, uid: u32, node: &str) -> Result<(), String> {
        self.check_as(Uid::effective().as_raw(), name, uid, node)
    }

    fn check_as(&self, agent_uid: u32, name: &str, uid: u32, node: &str) -> Result<(), String> {
        let allowed = uid >= self.min_uid || self.allow_accounts.iter().any(|allowed| allowed == name);
        match agent_uid {
            0 if allowed => Ok(()),
            0 => Err(format!(
                "The agent on {node} refuses the account {name}, because its uid {uid} is below {}. \
                 An administrator can list it under allow_accounts in the agent's settings.",
                self.min_uid
            )),
            _ if agent_uid == uid => Ok(()),
            _ => Err(format!("The agent on {node} runs without root, so it cannot act for the account {name}.")),
        }
    }
}

/// An account that the agent may act for. A refusal is a sentence for the user.
pub fn look_up(name: &str, policy: &Policy, node: &str) -> Result<User, String> {
    let user = User::from_name(name)
        .map_err(|error| format!("The account {name} could not be looked up on {node}: {}.", error.desc()))?
        .ok_or_else(|| format!("The account {name} does not exist on {node}. Ask an administrator to add it."))?;
    policy.check(&user.name, user.uid.as_raw(), node).map(|()| user)
}

pub struct Account {
    pub name: String,
    pub home: PathBuf,
    pub shell: PathBuf,
}

impl Account {
    /// Makes this process the account's for good. A refusal is a sentence for the user.
    ///
    /// The agent's own account keeps the agent's `$HOME` if it owns that folder, as it would in a shell.
    /// `prepare` runs last before privileges are dropped, with the account's groups already set.
    pub fn assume(
        name: &str,
        policy: &Policy,
        node: &str,
        agent_home: Option<&Path>,
        prepare: impl FnOnce() -> Result<(), String>,
    ) -> Result<Self, String> {
        let user = look_up(name, policy, node)?;
        let is_own = user.uid == Uid::effective();
        let cannot =
            |error: nix::Error| format!("The agent on {node} cannot become the account {name}: {}.", error.desc());
        if !is_own {
            let c_name = CString::new(user.name.as_str()).expect("it came from a C string");
            unistd::initgroups(&c_name, user.gid).map_err(cannot)?;
        }
        prepare()?;
        if !is_own {
            unistd::setgid(user.gid).and_then(|()| unistd::setuid(user.uid)).map_err(cannot)?;
        }
        let is_usable = |home: &&Path| {
            is_own && home.is_absolute() && home.metadata().is_ok_and(|folder| folder.uid() == user.uid.as_raw())
        };
        let home = agent_home.filter(is_usable).map_or(user.dir, Path::to_owned);
        let shell = if user.shell.as_os_str().is_empty() { "/bin/sh".into() } else { user.shell };
        Ok(Self { name: user.name, home, shell })
    }

    /// A path as the user wrote it: `~` is the home, and a relative path starts from `folder`.
    pub fn resolve(&self, folder: &Path, path: &str) -> PathBuf {
        let path = os_text::decode(path);
        match path.as_bytes() {
            [] => folder.to_owned(),
            [b'~'] => self.home.clone(),
            [b'~', b'/', rest @ ..] => {
                let rest = Path::new(OsStr::from_bytes(rest));
                self.home.join(rest.strip_prefix("/").unwrap_or(rest))
            }
            _ => folder.join(path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_agent_keeps_to_its_floor_and_another_to_its_own_account() {
        let policy = Policy { min_uid: 1000, allow_accounts: vec!["backup".into()] };
        assert_eq!(policy.check_as(0, "user1", 1000, "cn1"), Ok(()));
        assert_eq!(policy.check_as(0, "backup", 34, "cn1"), Ok(()));
        assert!(policy.check_as(0, "root", 0, "cn1").unwrap_err().contains("below 1000"));
        assert_eq!(policy.check_as(500, "user5", 500, "cn1"), Ok(()));
        assert!(policy.check_as(500, "user1", 1000, "cn1").unwrap_err().contains("without root"));
    }

    #[test]
    fn paths_start_from_the_home_or_the_folder() {
        let account = Account { name: "user1".into(), home: "/home/u".into(), shell: "/bin/sh".into() };
        let cases = [("", "/w"), ("~", "/home/u"), ("~//a", "/home/u/a"), ("~a", "/w/~a"), ("a", "/w/a"), ("/a", "/a")];
        for (written, meant) in cases {
            assert_eq!(account.resolve(Path::new("/w"), written), Path::new(meant));
        }
    }
}
