//! Signing in with a password, and replacing one that has expired or was set by someone else.

use std::net::IpAddr;

use super::{MAX_NAME_BYTES, Progress, arriving};
use crate::identity::directory::{Directory, Verdict};
use crate::identity::password;
use crate::model::Invalid;
use crate::model::person::{Person, Source};
use crate::service::people::admitted;
use crate::service::throttle::Subject;
use crate::service::{Action, Error, Result, Service};

/// What the sign-in page offers beside a password.
#[derive(Default)]
pub struct Ways {
    /// The provider's name.
    pub single_sign_on: Option<String>,
    pub reset_by_mail: bool,
    /// The site's own page for directory passwords.
    pub password_url: Option<String>,
}

impl Service {
    pub fn ways_in(&self) -> Ways {
        Ways {
            single_sign_on: self
                .provider
                .as_ref()
                .map(|it| it.config.label.as_deref().unwrap_or("single sign-on").into()),
            reset_by_mail: self.mailer.is_some(),
            password_url: self.directory.as_ref().and_then(|it| it.config.password_url.clone()),
        }
    }

    /// `new` answers [`Progress::NewPassword`], with a password and any code.
    pub async fn sign_in(
        &self,
        name: &str,
        password: &str,
        new: Option<(&str, &str)>,
        from: IpAddr,
    ) -> Result<Progress> {
        let (person, verdict) = self.try_password(name, password, from).await?;
        let asks_for_code = self.store.particulars(person.key).await?.totp_step.is_some();
        match (verdict, new) {
            (Verdict::Accepted, None) => {}
            // Or a password alone, without the second factor, could shut its owner out.
            (Verdict::Accepted, Some(_)) => {
                return Err(Error::Conflict("Your password need not be changed. Sign in with it.".into()));
            }
            (_, None) => return Ok(Progress::NewPassword { reason: verdict.explanation(), asks_for_code }),
            (_, Some((new, _))) if new == password => {
                return Err(Invalid::new("password", "The new password must differ from the old one.").into());
            }
            (_, Some((new, code))) => {
                if asks_for_code {
                    password::check_strength(new)?;
                    self.spend_code(&person, code).await?.0.commit().await?;
                }
                let caller = arriving(person.clone(), from)?;
                let permit = caller.permit(Action::ChangeOwnPassword)?;
                self.replace_password(&person, password, new, permit.audit("Chose a new password at sign-in")).await?;
                if asks_for_code {
                    let (write, how) = (self.store.write().await?, "Signed in with a password and a code");
                    return self.begin_sign_in(write, person, from, how).await.map(Progress::SignedIn);
                }
            }
        }
        self.after_first_factor(person, from, "Signed in with a password").await
    }

    /// A failure is counted and recorded.
    pub(super) async fn try_password(&self, name: &str, password: &str, from: IpAddr) -> Result<(Person, Verdict)> {
        let name = name.trim();
        if name.is_empty() || password.is_empty() {
            return Err(Error::NotSignedIn("Type your name and your password.".into()));
        }
        if name.len() > MAX_NAME_BYTES || !password::is_possible(password) {
            return Err(refusal(Verdict::Wrong));
        }
        let mut subjects = [Subject::account(name), Subject::address(from)];
        self.count_try(&subjects)?;
        let mut found_name = None;
        let checked = self.check_password(name, password, &mut found_name, &mut subjects[0]).await;
        match &checked {
            Err(refusal @ (Error::NotSignedIn(_) | Error::Forbidden(_))) => {
                self.record_failure(found_name.as_deref(), from, refusal).await?;
            }
            _ => self.failures.take_back(&subjects),
        }
        checked
    }

    /// Gives only someone who may come in, at the latest with a new password.
    async fn check_password(
        &self,
        name: &str,
        password: &str,
        found_name: &mut Option<String>,
        counted_as: &mut Subject,
    ) -> Result<(Person, Verdict)> {
        let own = self.store.person(name).await?.filter(|person| person.source != Source::Directory);
        if let (None, Some(directory)) = (&own, &self.directory) {
            let connection = directory.connect().await?;
            if let Some(entry) = connection.find(name).await? {
                *found_name = Some(entry.profile.name.clone());
                // A userPrincipalName need not resemble the login.
                let own = Subject::account(&entry.profile.name);
                if own != *counted_as {
                    self.count_try(std::slice::from_ref(&own))?;
                    self.failures.take_back(&[std::mem::replace(counted_as, own)]);
                }
                let verdict = connection.check_password(&entry.profile, password).await?;
                if !matches!(verdict, Verdict::Accepted | Verdict::Expired | Verdict::MustChange) {
                    return Err(refusal(verdict));
                }
                let person = self.admit(&entry).await?;
                if self.former_passwords.holds(person.key, password).await {
                    return Err(refusal(Verdict::Wrong));
                }
                return self.with_demand(person, verdict, Some(directory)).await;
            }
        }
        *found_name = own.as_ref().map(|person| person.name.clone());
        let hash = match &own {
            Some(person) => self.store.password_hash(person.key).await?,
            None => None,
        };
        // Also for an unknown name, so that the time taken does not tell who exists.
        let is_right = password::verify(password.to_owned(), hash).await;
        let person = own.filter(|_| is_right).ok_or_else(|| refusal(Verdict::Wrong))?;
        self.with_demand(admitted(person)?, Verdict::Accepted, None).await
    }

    async fn with_demand(
        &self,
        person: Person,
        verdict: Verdict,
        directory: Option<&Directory>,
    ) -> Result<(Person, Verdict)> {
        let must_change = self.store.particulars(person.key).await?.must_change_password;
        match directory.filter(|directory| !directory.is_writable()) {
            Some(directory) if verdict != Verdict::Accepted => {
                let place =
                    directory.config.password_url.as_ref().map_or("in the directory".into(), |url| format!("at {url}"));
                Err(Error::Forbidden(format!("{} Change it {place}.", verdict.explanation())))
            }
            None if must_change && verdict == Verdict::Accepted => Ok((person, Verdict::MustChange)),
            _ => Ok((person, verdict)),
        }
    }
}

pub(super) fn refusal(verdict: Verdict) -> Error {
    let message = verdict.explanation().into();
    if verdict == Verdict::Wrong { Error::NotSignedIn(message) } else { Error::Forbidden(message) }
}
