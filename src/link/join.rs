//! Enrolment: an agent trades a join token for a certificate of its own.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::node::NodeFacts;

/// Written as `nhj.AUTHORITY.SECRET`.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinToken {
    /// The fingerprint of the head's certificate authority, so that the secret goes to no one else.
    pub authority: String,
    pub secret: String,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "nhj.{}.{}", self.authority, self.secret)
    }
}

impl FromStr for JoinToken {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().split('.').collect::<Vec<_>>()[..] {
            ["nhj", authority, secret] if authority.len() == 43 && secret.len() == 43 => {
                Ok(Self { authority: authority.into(), secret: secret.into() })
            }
            _ => Err("this is not a whole join token; copy the command again from the Nodes page"),
        }
    }
}

/// Safe to repeat: a request with the same key and name gives the same node.
#[derive(Debug, Serialize, Deserialize)]
pub struct JoinRequest {
    pub secret: String,
    pub name: String,
    /// DER of the SubjectPublicKeyInfo.
    #[serde(with = "super::base64_bytes")]
    pub public_key: Vec<u8>,
    pub facts: NodeFacts,
    /// Twelve hex digits each, by which an imported list may know the machine.
    #[serde(default)]
    pub mac_addresses: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JoinAnswer {
    /// Both in PEM.
    Joined {
        certificate: String,
        authority: String,
    },
    Refused {
        why: String,
    },
}
