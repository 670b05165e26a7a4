//! People change their own password, wherever it is kept.

use std::net::IpAddr;

use super::end_sign_ins;
use super::password::refusal;
use crate::identity::directory::Verdict;
use crate::identity::password;
use crate::model::Invalid;
use crate::model::person::{AuditRecord, Door, Person, Source};
use crate::service::throttle::Subject;
use crate::service::{Action, Caller, Error, Result, Service};

impl Service {
    pub async fn has_password(&self, caller: &Caller) -> Result<bool> {
        caller.permit(Action::ChangeOwnPassword)?;
        Ok(caller.person.source == Source::Directory || self.store.password_hash(caller.person.key).await?.is_some())
    }

    /// Whether the portal can write the password of people from there.
    pub fn sets_passwords_of(&self, source: Source) -> bool {
        source == Source::Local || source == Source::Directory && self.writes_directory()
    }

    /// Ends all their sign-ins, and gives the secret of a new one. Someone who has no password needs no `current`.
    pub async fn change_own_password(&self, caller: &Caller, current: &str, new: &str, from: IpAddr) -> Result<String> {
        let permit = caller.permit(Action::ChangeOwnPassword)?;
        let person = &caller.person;
        // Or a leaked token would give a way in that outlasts its revoking.
        if caller.door != Door::Portal {
            return Err(Error::Forbidden("Sign in to the portal to change your password.".into()));
        }
        let subjects = [Subject::account(&person.name)];
        self.count_try(&subjects)?;
        match self.replace_password(person, current, new, permit.audit("Changed their own password")).await {
            Err(Error::NotSignedIn(_)) => {
                return Err(Invalid::new("current", "This is not your current password.").into());
            }
            outcome => {
                self.failures.take_back(&subjects);
                outcome?;
            }
        }
        self.begin_sign_in(self.store.write().await?, person.clone(), from, "Stayed signed in").await
    }

    /// A wrong `current` is [`Error::NotSignedIn`].
    pub(super) async fn replace_password(
        &self,
        person: &Person,
        current: &str,
        new: &str,
        record: AuditRecord,
    ) -> Result<()> {
        password::check_strength(new)?;
        let hash = match person.source {
            Source::Oidc => return Err(Error::Conflict("Your password is kept by your sign-in provider.".into())),
            Source::Directory => {
                let connection = self.connect().await?;
                let profile = connection.find_profile(&person.name).await?.filter(|_| password::is_possible(current));
                match connection.change_password(&profile.ok_or(refusal(Verdict::Wrong))?, current, new).await? {
                    Verdict::Accepted if current == new || !connection.directory.is_ad() => None,
                    Verdict::Accepted => self.former_passwords.add(person.key, current).await.map(|()| None)?,
                    verdict => return Err(refusal(verdict)),
                }
            }
            Source::Local => {
                let stored = self.store.password_hash(person.key).await?;
                if stored.is_some() && !password::verify(current.into(), stored).await {
                    return Err(refusal(Verdict::Wrong));
                }
                Some(password::hash(new.into()).await?)
            }
        };
        let mut write = self.store.write().await?;
        if let Some(hash) = hash {
            write.set_password_hash(person.key, &hash).await?;
        }
        write.change_particulars(person.key, |it| it.must_change_password = false).await?;
        end_sign_ins(&mut write, person).await?;
        Ok(write.commit_with(record).await?)
    }
}
