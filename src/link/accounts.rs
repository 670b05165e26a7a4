//! OS accounts and their home folders. Answers are `Result<_, Fault>` frames, as a worker's are.

use serde::{Deserialize, Serialize};

/// Of the agent. Both are answered by [`OsAccount`], as it was found.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AccountRequest {
    LookUp {
        account: String,
    },
    /// Makes the empty folder if it is missing, and only directly under one of the agent's own `home_bases`.
    MakeHome {
        account: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OsAccount {
    pub uid: u32,
    pub home: String,
    pub has_home: bool,
}

/// Of the account's worker. All are answered by the `SshKey`s that are authorised afterwards.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HomeRequest {
    /// Copies /etc/skel, and makes and authorises a key pair. What is there stays.
    Furnish {
        skeleton: bool,
        ssh_key: bool,
    },
    Keys,
    AddKey {
        line: String,
    },
    RemoveKey {
        id: String,
    },
}
