//! The link between the head and its agents: mutual TLS, dialled by the agent, carrying HTTP/2
//! streams that the head opens. `docs/link.md` specifies it.

pub mod accounts;
pub mod answer;
pub mod control;
pub mod files;
pub mod frame;
pub mod join;
pub mod log;
pub mod pki;
pub mod probe;
pub mod script;
pub mod secret;
pub mod shell;
pub mod step;
pub mod streams;
pub mod tunnel;
pub mod work;
pub mod worker;

/// Raised when a peer must know of a change. Fields that default may be added without it.
pub const VERSION: u32 = 1;

/// What a connection is for, chosen by ALPN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// One request and one answer, before the agent has a certificate.
    Join,
    /// Commands, reports and whatever else must not wait.
    Control,
    /// Dialled on demand, so that a download never delays a heartbeat.
    Bulk,
}

impl Lane {
    const ALL: [Self; 3] = [Self::Join, Self::Control, Self::Bulk];

    fn alpn(self) -> &'static [u8] {
        match self {
            Self::Join => b"nodehouse-join",
            Self::Control => b"nodehouse-control",
            Self::Bulk => b"nodehouse-bulk",
        }
    }

    pub fn from_alpn(alpn: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|lane| lane.alpn() == alpn)
    }
}

/// Bytes in JSON, as base64.
pub mod base64_bytes {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(input)?).map_err(Error::custom)
    }
}
