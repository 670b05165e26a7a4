//! Sign-ins, API tokens and one-time links. The secret itself is never stored.

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::paging::Order;
use super::people::person;
use super::sql::{Row, sql};
use super::{Store, Write};
use crate::link::secret;
use crate::model::person::{CredentialKind, Person, Token};
use crate::model::{Page, Paging, PersonKey};

/// The name of tokens that are not worth listing once they have expired.
pub const SHORT_TOKEN: &str = "nodehouse admin-token";

const CREDENTIALS: &str = "SELECT p.*, c.key AS credential, c.name AS label, c.created_at AS issued_at, c.used_at,
    c.expires_at FROM credentials c JOIN people p ON p.key = c.person_key WHERE";

pub struct Credential {
    pub key: i64,
    pub person: Person,
    pub name: String,
    pub created_at: Timestamp,
    pub used_at: Option<Timestamp>,
    pub expires_at: Option<Timestamp>,
}

impl Store {
    pub async fn credential(&self, kind: CredentialKind, secret: &str) -> Result<Option<Credential>> {
        let matching = sql!("c.digest = ? AND c.kind = ?", secret::fingerprint(secret), kind);
        sql!(CREDENTIALS).then(matching).first(self.readers(), credential).await
    }

    pub async fn credential_by_key(&self, key: i64) -> Result<Option<Credential>> {
        sql!(CREDENTIALS).then(sql!("c.key = ?", key)).first(self.readers(), credential).await
    }

    pub async fn credentials(&self, kind: CredentialKind, person: PersonKey, paging: &Paging) -> Result<Page<Token>> {
        let owned = sql!("SELECT * FROM credentials WHERE person_key = ? AND kind = ?", person, kind);
        owned.page(self.readers(), Order::NEWEST_FIRST, paging, token).await
    }
}

impl Write<'_> {
    pub async fn add_credential(
        &mut self,
        kind: CredentialKind,
        person: PersonKey,
        name: &str,
        secret: &str,
        expires_at: Option<Timestamp>,
    ) -> Result<Token> {
        let statement = "INSERT INTO credentials (digest, kind, person_key, name, created_at, expires_at)
            VALUES (?, ?, ?, ?, ?, ?) RETURNING *";
        let add = sql!(statement, secret::fingerprint(secret), kind, person, name, Timestamp::now(), expires_at);
        add.first(&mut *self.tx, token).await?.context("an insert gave no row")
    }

    pub async fn count_credentials(&mut self, kind: CredentialKind, person: PersonKey) -> Result<u32> {
        let statement = "SELECT COUNT(*) AS it FROM credentials WHERE person_key = ? AND kind = ?";
        sql!(statement, person, kind).single(&mut *self.tx).await
    }

    pub async fn mark_credential_used(&mut self, key: i64) -> Result<()> {
        sql!("UPDATE credentials SET used_at = ? WHERE key = ?", Timestamp::now(), key)
            .run(&mut self.tx)
            .await
            .map(drop)
    }

    /// None if the person has no such credential.
    pub async fn remove_credential(
        &mut self,
        kind: CredentialKind,
        person: PersonKey,
        key: i64,
    ) -> Result<Option<Token>> {
        self.access_changes.push(person);
        let statement = "DELETE FROM credentials WHERE person_key = ? AND kind = ? AND key = ? RETURNING *";
        sql!(statement, person, kind, key).first(&mut *self.tx, token).await
    }

    /// Removes all of a kind but the newest `keep`.
    pub async fn trim_credentials(&mut self, kind: CredentialKind, person: PersonKey, keep: u32) -> Result<()> {
        self.access_changes.push(person);
        let statement = "DELETE FROM credentials WHERE person_key = ? AND kind = ? AND key NOT IN
            (SELECT key FROM credentials WHERE person_key = ? AND kind = ? ORDER BY key DESC LIMIT ?)";
        sql!(statement, person, kind, person, kind, keep).run(&mut self.tx).await.map(drop)
    }

    /// Challenges for a second factor, reset links, and the tokens of `nodehouse admin-token`.
    pub async fn remove_expired_one_offs(&mut self) -> Result<()> {
        let statement = "DELETE FROM credentials WHERE (kind IN (?, ?) OR name = ?) AND expires_at < ?";
        sql!(statement, CredentialKind::Challenge, CredentialKind::Reset, SHORT_TOKEN, Timestamp::now())
            .run(&mut self.tx)
            .await
            .map(drop)
    }

    /// Expired API tokens stay, so that their owners see why they stopped working.
    pub async fn remove_expired_sign_ins(&mut self, begun_before: Timestamp, used_before: Timestamp) -> Result<()> {
        let statement =
            "DELETE FROM credentials WHERE kind = ? AND (created_at < ? OR COALESCE(used_at, created_at) < ?)";
        sql!(statement, CredentialKind::SignIn, begun_before, used_before).run(&mut self.tx).await.map(drop)
    }
}

fn credential(row: &Row) -> Result<Credential> {
    Ok(Credential {
        key: row.get("credential")?,
        person: person(row)?,
        name: row.get("label")?,
        created_at: row.get("issued_at")?,
        used_at: row.get("used_at")?,
        expires_at: row.get("expires_at")?,
    })
}

fn token(row: &Row) -> Result<Token> {
    Ok(Token {
        id: row.get("key")?,
        name: row.get("name")?,
        created_at: row.get("created_at")?,
        used_at: row.get("used_at")?,
        expires_at: row.get("expires_at")?,
    })
}
