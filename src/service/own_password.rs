//! People with a local account change their own password.

use std::net::IpAddr;

use super::throttle::Subject;
use super::{Action, Caller, Error, Result, Service};
use crate::identity::password;
use crate::model::Invalid;
use crate::model::person::{CredentialKind, Door, Source};

impl Service {
    pub async fn has_password(&self, caller: &Caller) -> Result<bool> {
        caller.permit(Action::ChangeOwnPassword)?;
        Ok(self.store.password_hash(caller.person.key).await?.is_some())
    }

    /// Ends all their sign-ins, and gives the secret of a new one. Someone who has no password needs no `current`.
    pub async fn change_own_password(&self, caller: &Caller, current: &str, new: &str, from: IpAddr) -> Result<String> {
        let permit = caller.permit(Action::ChangeOwnPassword)?;
        let person = &caller.person;
        // Or a leaked token would give a way in that outlasts its revoking.
        if caller.door != Door::Portal {
            return Err(Error::Forbidden("Sign in to the portal to change your password.".into()));
        }
        if person.source != Source::Local {
            return Err(Error::Conflict("Your password is kept in the directory; change it there.".into()));
        }
        password::check_strength(new)?;
        if let Some(hash) = self.store.password_hash(person.key).await? {
            let subjects = [Subject::Account(person.name.to_lowercase())];
            self.count_try(&subjects)?;
            if !password::verify(current.into(), Some(hash)).await {
                return Err(Invalid::new("current", "This is not your current password.").into());
            }
            self.failures.take_back(&subjects);
        }
        let hash = password::hash(new.into()).await?;
        let mut write = self.store.write().await?;
        write.set_password_hash(person.key, &hash).await?;
        write.trim_credentials(CredentialKind::SignIn, person.key, 0).await?;
        write.commit_with(permit.audit("Changed their own password")).await?;
        self.begin_sign_in(self.store.write().await?, person.clone(), from, "Stayed signed in").await
    }
}
