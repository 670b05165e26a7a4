//! Who an agent is to its head: a key, a certificate for it, and the newest epoch that it has seen.
//! The key is on disk before it is first used, so a join that was cut short can be repeated.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use super::dial;
use super::os::machine;
use crate::link::join::{JoinAnswer, JoinRequest, JoinToken};
use crate::link::{Lane, frame, pki, secret};
use crate::model::node::NodeFacts;

/// What joining gives.
#[derive(Clone, Serialize, Deserialize)]
pub struct Membership {
    pub authority: String,
    pub certificate: String,
    pub heads: Vec<String>,
    /// What the hardware that joined calls itself. Empty if that could not be read.
    #[serde(default)]
    pub machine: String,
    pub epoch: i64,
}

impl Membership {
    pub fn is_moved(&self) -> bool {
        !self.machine.is_empty() && self.machine != machine::hardware_id()
    }

    pub fn is_under(&self, token: &JoinToken) -> bool {
        let authority = CertificateDer::from_pem_slice(self.authority.as_bytes());
        authority.is_ok_and(|authority| secret::fingerprint(authority) == token.authority)
    }
}

pub struct Identity {
    key: String,
    membership_file: PathBuf,
}

impl Identity {
    pub fn open(data: &Path) -> anyhow::Result<Self> {
        let key_file = data.join("agent.key");
        if !key_file.exists() {
            store(&key_file, pki::generate_agent_key()?.as_bytes())?;
        }
        let key = fs::read_to_string(&key_file).with_context(|| format!("cannot read {}", key_file.display()))?;
        pki::agent_public_key(&key).with_context(|| format!("{} is damaged", key_file.display()))?;
        Ok(Self { key, membership_file: data.join("membership.json") })
    }

    /// With a new key, and no membership.
    pub fn start_afresh(self, data: &Path) -> anyhow::Result<Self> {
        store(&data.join("agent.key"), pki::generate_agent_key()?.as_bytes())?;
        fs::remove_file(&self.membership_file)?;
        Self::open(data)
    }

    pub fn public_key(&self) -> Vec<u8> {
        pki::agent_public_key(&self.key).expect("checked when it was read")
    }

    pub fn membership(&self) -> anyhow::Result<Option<Membership>> {
        let read = || match fs::read(&self.membership_file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => io::Result::Ok(Some(serde_json::from_slice(&bytes?)?)),
        };
        read().with_context(|| format!("cannot read {}", self.membership_file.display()))
    }

    pub fn remember(&self, membership: &Membership) -> anyhow::Result<()> {
        store(&self.membership_file, &serde_json::to_vec_pretty(membership)?)
    }

    pub fn tls(&self, membership: &Membership, lane: Lane) -> anyhow::Result<std::sync::Arc<rustls::ClientConfig>> {
        pki::agent_config(lane, &membership.authority, &membership.certificate, &self.key)
    }

    /// Asks each head in turn, until one answers.
    pub async fn join(
        &self,
        token: &JoinToken,
        heads: &[String],
        name: &str,
        facts: &NodeFacts,
    ) -> anyhow::Result<Membership> {
        let (secret, public_key, mac_addresses) = (token.secret.clone(), self.public_key(), machine::mac_addresses());
        let request = JoinRequest { secret, name: name.to_owned(), public_key, facts: facts.clone(), mac_addresses };
        let mut failures = Vec::new();
        for head in heads {
            let exchange = async {
                let mut connection = dial::connect(head, pki::joining_config(&token.authority)).await?;
                frame::write(&mut connection, &request).await?;
                tokio::time::timeout(dial::PATIENCE, frame::read(&mut connection, frame::SMALL_BYTES)).await?
            };
            match exchange.await {
                Ok(JoinAnswer::Joined { certificate, authority }) => {
                    let former = self.membership()?.filter(|former| former.is_under(token));
                    let epoch = former.map_or(0, |former| former.epoch);
                    let membership = Membership {
                        authority,
                        certificate,
                        heads: heads.to_vec(),
                        epoch,
                        machine: machine::hardware_id(),
                    };
                    self.remember(&membership)?;
                    return Ok(membership);
                }
                Ok(JoinAnswer::Refused { why }) => bail!("the head at {head} refused to let {name} join: {why}"),
                Err(error) => failures.push(dial::explain(head, &error)),
            }
        }
        bail!("cannot join: {}", failures.join("; "))
    }
}

/// Replaces a private file, whole or not at all, also across a power cut.
fn store(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let draft = path.with_extension("new");
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(draft, path)?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
