//! People's own API tokens.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Error, Result, Service};
use crate::link::secret;
use crate::model::person::{CredentialKind, Token};
use crate::model::{Invalid, Page, Paging, check_label};

const MAX_TOKENS_PER_PERSON: u32 = 100;
pub const TOKEN_PREFIX: &str = "nht_";
const MAX_DAYS: u32 = 3650;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// What it is for.
    pub name: String,
    /// Without this, it lasts until it is revoked.
    pub expires_in_days: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    /// Shown only this once.
    pub secret: String,
}

impl Service {
    pub async fn tokens(&self, caller: &Caller, paging: &Paging) -> Result<Page<Token>> {
        caller.permit(Action::ManageTokens)?;
        Ok(self.store.credentials(CredentialKind::Token, caller.person.key, paging).await?)
    }

    pub async fn create_token(&self, caller: &Caller, new: NewToken) -> Result<IssuedToken> {
        let permit = caller.permit(Action::ManageTokens)?;
        let name = new.name.trim();
        check_label("name", name)?;
        if name.is_empty() {
            return Err(Invalid::new("name", "Name the token after what will use it.").into());
        }
        if new.expires_in_days.is_some_and(|days| !(1..=MAX_DAYS).contains(&days)) {
            return Err(Invalid::new(
                "expires_in_days",
                format!("A token lasts from 1 to {MAX_DAYS} days, or for ever."),
            )
            .into());
        }
        let expires_at =
            new.expires_in_days.map(|days| Timestamp::now() + SignedDuration::from_hours(24 * i64::from(days)));
        let mut write = self.store.write().await?;
        if write.count_credentials(CredentialKind::Token, caller.person.key).await? >= MAX_TOKENS_PER_PERSON {
            return Err(Error::Conflict(format!("You have {MAX_TOKENS_PER_PERSON} tokens already. Revoke one first.")));
        }
        let secret = format!("{TOKEN_PREFIX}{}", secret::generate());
        let token = write.add_credential(CredentialKind::Token, caller.person.key, name, &secret, expires_at).await?;
        write.commit_with(permit.audit(format!("Created token {} ({name})", token.id))).await?;
        Ok(IssuedToken { token, secret })
    }

    pub async fn revoke_token(&self, caller: &Caller, id: i64) -> Result<()> {
        let permit = caller.permit(Action::ManageTokens)?;
        let mut write = self.store.write().await?;
        let token = write.remove_credential(CredentialKind::Token, caller.person.key, id).await?;
        let token = token.ok_or_else(|| Error::NotFound(format!("You have no token {id}.")))?;
        Ok(write.commit_with(permit.audit(format!("Revoked token {id} ({})", token.name))).await?)
    }
}
