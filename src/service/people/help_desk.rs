//! What the help desk does to get someone working again, or to stop an account that is in the wrong hands.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Known;
use crate::identity::password;
use crate::model::person::{AuditRecord, CredentialKind, FIRST_ADMIN};
use crate::model::{check_label, words};
use crate::service::sign_in::{Issuer, end_sign_ins};
use crate::service::throttle::Subject;
use crate::service::{Action, Caller, Error, Result, Service};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    /// For the audit trail.
    pub ticket: Option<String>,
}

words! {
    /// Those that answer nothing.
    Remedy {
        Unlock = "unlock",
        ClearSecondFactor = "clear-second-factor",
        SignOut = "sign-out",
        RevokeTokens = "revoke-tokens",
        Suspend = "suspend",
        Resume = "resume",
    }
}

impl Remedy {
    fn action(self) -> Action {
        match self {
            Self::Unlock => Action::Unlock,
            Self::ClearSecondFactor => Action::ClearSecondFactor,
            Self::SignOut | Self::RevokeTokens => Action::EndSignIns,
            Self::Suspend => Action::Suspend,
            Self::Resume => Action::Resume,
        }
    }

    pub fn done(self, name: &str) -> String {
        match self {
            Self::Unlock => format!("Unlocked {name}"),
            Self::ClearSecondFactor => format!("Cleared the second factor of {name}"),
            Self::SignOut => format!("Signed {name} out everywhere"),
            Self::RevokeTokens => format!("Revoked the tokens of {name}"),
            Self::Suspend => format!("Suspended {name}"),
            Self::Resume => format!("Lifted the suspension of {name}"),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OneTimePassword {
    /// Shown only this once. It must be changed at the next sign-in.
    pub password: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResetLink {
    /// Shown only this once.
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

impl Service {
    pub async fn help(&self, caller: &Caller, name: &str, remedy: Remedy, case: &Case) -> Result<()> {
        let (known, record) = self.take_up(caller, remedy.action(), name, case, |name| remedy.done(name)).await?;
        let person = self.stored(&known).await?;
        let name = &person.name;
        let is_disabled = person.disabled && !known.particulars.is_suspension;
        match (remedy, &known.entry) {
            (Remedy::Unlock, Some(entry)) if entry.profile.standing.locked || entry.profile.standing.disabled => {
                self.connect().await?.unlock(&entry.profile).await?;
            }
            (Remedy::Suspend, _) if name == FIRST_ADMIN => {
                return Err(Error::Conflict(format!("{name} is the way in when all else fails.")));
            }
            (Remedy::Suspend | Remedy::Resume, _) if is_disabled => {
                return Err(Error::Conflict(format!("{name} is disabled. Only an administrator can enable them.")));
            }
            _ => {}
        }
        let mut write = self.store.write().await?;
        match remedy {
            Remedy::Unlock => self.failures.forgive(&Subject::account(name)),
            Remedy::ClearSecondFactor => Self::forget_second_factor(&mut write, &person).await?,
            Remedy::SignOut => end_sign_ins(&mut write, &person).await?,
            Remedy::RevokeTokens => write.trim_credentials(CredentialKind::Token, person.key, 0).await?,
            Remedy::Suspend | Remedy::Resume => {
                let is_suspended = remedy == Remedy::Suspend;
                write.change_person(person.key, |it| it.disabled = is_suspended).await?;
                write.change_particulars(person.key, |it| it.is_suspension = is_suspended).await?;
                if is_suspended {
                    end_sign_ins(&mut write, &person).await?;
                }
            }
        }
        Ok(write.commit_with(record).await?)
    }

    /// Also unlocks them, and ends their sign-ins.
    pub async fn reset_password(&self, caller: &Caller, name: &str, case: &Case) -> Result<OneTimePassword> {
        let done = |name: &str| format!("Gave {name} a one-time password");
        let (known, record) = self.take_up(caller, Action::ResetPassword, name, case, done).await?;
        let password = password::one_time();
        self.set_password(&known, &password, true, record).await?;
        Ok(OneTimePassword { password })
    }

    /// Their password stays until the link is used. `origin` is where the caller reached the portal.
    pub async fn issue_reset_link(&self, caller: &Caller, name: &str, case: &Case, origin: &str) -> Result<ResetLink> {
        let done = |name: &str| format!("Made a reset link for {name}");
        let (known, record) = self.take_up(caller, Action::ResetPassword, name, case, done).await?;
        self.check_resettable(&known)?;
        super::admitted(known.person.clone()).map_err(|refusal| Error::Conflict(refusal.to_string()))?;
        let issuer = if caller.may(Action::ChangePerson) { Issuer::Admin } else { Issuer::Helpdesk };
        let person = self.stored(&known).await?;
        let mut write = self.store.write().await?;
        let (path, expires_at) = Self::add_reset_link(&mut write, &person, issuer).await?;
        write.commit_with(record).await?;
        Ok(ResetLink { url: format!("{}{path}", self.public_url.as_deref().unwrap_or(origin)), expires_at })
    }

    /// Every action begins here, with the directory's word of this moment on who the person is.
    async fn take_up(
        &self,
        caller: &Caller,
        action: Action,
        name: &str,
        case: &Case,
        done: impl Fn(&str) -> String,
    ) -> Result<(Known, AuditRecord)> {
        let permit = caller.permit(action)?;
        let ticket = case.ticket.as_deref().and_then(super::stated);
        ticket.iter().try_for_each(|ticket| check_label("ticket", ticket))?;
        let ticket = ticket.map(|ticket| format!(" (ticket {ticket})")).unwrap_or_default();
        // An administrator must be able to shut someone out while the directory cannot say who they are.
        let needs_no_directory =
            caller.may(Action::ChangePerson) && matches!(action, Action::EndSignIns | Action::Suspend);
        let known = match (self.find_person(name).await, self.store.person(name).await?) {
            (Err(Error::Unavailable(_) | Error::Conflict(_)), Some(person)) if needs_no_directory => {
                self.known_as(person, None).await?
            }
            (known, _) => known?,
        };
        if let Err(refusal) = check_reach(caller, &known) {
            self.audit(permit.audit(format!("Refused{ticket}: {refusal}"))).await?;
            return Err(refusal);
        }
        let record = permit.audit(done(&known.person.name) + &ticket);
        Ok((known, record))
    }
}

pub(super) fn check_reach(caller: &Caller, known: &Known) -> Result<()> {
    match known.protection().filter(|_| !caller.may(Action::ChangePerson)) {
        Some(why) => {
            Err(Error::Forbidden(format!("{} {why}, so only an administrator may act on them.", known.person.name)))
        }
        None => Ok(()),
    }
}
