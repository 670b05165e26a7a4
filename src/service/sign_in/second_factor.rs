//! Codes from an authenticator app, and recovery codes for when it is lost.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};

use super::{Progress, arriving};
use crate::identity::totp;
use crate::link::secret;
use crate::model::person::{CredentialKind, Door, FIRST_ADMIN, Person};
use crate::model::{Invalid, Paging};
use crate::service::permit::Permit;
use crate::service::throttle::Subject;
use crate::service::{Action, Caller, Error, Result, Service};
use crate::store::Write;
use crate::store::people::Particulars;

const CHALLENGE_LIFE: SignedDuration = SignedDuration::from_mins(10);
const MAX_CHALLENGES: u32 = 5;
const RECOVERY_CODES: u32 = 10;

/// A new key, to be put into an app.
pub struct Enrolment {
    pub key: String,
    /// For a QR code.
    pub address: String,
}

pub struct SecondFactor {
    pub is_on: bool,
    pub is_required: bool,
    pub recovery_codes_left: usize,
}

impl Service {
    pub(super) async fn after_first_factor(&self, person: Person, from: IpAddr, how: &str) -> Result<Progress> {
        let is_on = self.store.particulars(person.key).await?.totp_step.is_some();
        let mut write = self.store.write().await?;
        if !is_on && !self.needs_second_factor(&person) {
            return self.begin_sign_in(write, person, from, how).await.map(Progress::SignedIn);
        }
        let enrolment = if is_on { None } else { Some(self.new_key(&mut write, &person).await?) };
        let (ticket, end) = (secret::generate(), Timestamp::now() + CHALLENGE_LIFE);
        write.add_credential(CredentialKind::Challenge, person.key, how, &ticket, Some(end)).await?;
        write.trim_credentials(CredentialKind::Challenge, person.key, MAX_CHALLENGES).await?;
        write.commit().await?;
        Ok(Progress::Code { ticket, enrolment })
    }

    /// To show the key again after a wrong code, if it is a new one.
    pub async fn enrolment_of_challenge(&self, ticket: &str) -> Result<Option<Enrolment>> {
        let person = self.unexpired(CredentialKind::Challenge, ticket).await?.ok_or_else(too_late)?.person;
        let it = self.store.particulars(person.key).await?;
        Ok(it.totp_key.filter(|_| it.totp_step.is_none()).map(|key| self.enrolment(key, &person)))
    }

    /// Gives the secret for the cookie and, if this was a key's first code, the recovery codes.
    pub async fn answer_challenge(&self, ticket: &str, code: &str, from: IpAddr) -> Result<(String, Vec<String>)> {
        let challenge = self.unexpired(CredentialKind::Challenge, ticket).await?.ok_or_else(too_late)?;
        let caller = arriving(self.refreshed(challenge.person).await?, from)?;
        let person = &caller.person;
        let (mut write, spent) = match self.spend_code(person, code).await {
            Err(wrong @ Error::Invalid(_)) => {
                return self.record_failure(Some(&person.name), from, &wrong).await.and(Err(wrong));
            }
            spent => spent?,
        };
        write.remove_credential(CredentialKind::Challenge, person.key, challenge.key).await?.ok_or_else(too_late)?;
        let codes = if spent == Spent::FirstCode { new_recovery_codes(&mut write, person).await? } else { Vec::new() };
        let with = match spent {
            Spent::FirstCode => "a new second factor",
            Spent::Code => "a code",
            Spent::RecoveryCode => "a recovery code",
        };
        Ok((self.begin_sign_in(write, caller.person, from, &format!("{} and {with}", challenge.name)).await?, codes))
    }

    pub async fn second_factor(&self, caller: &Caller) -> Result<SecondFactor> {
        caller.permit(Action::ManageSecondFactor)?;
        let person = &caller.person;
        let left = self.store.credentials(CredentialKind::Recovery, person.key, &Paging::first(RECOVERY_CODES)).await?;
        Ok(SecondFactor {
            is_on: self.store.particulars(person.key).await?.totp_step.is_some(),
            is_required: self.needs_second_factor(person),
            recovery_codes_left: left.items.len(),
        })
    }

    /// The key counts only once [`Self::confirm_second_factor`] has had a code of it.
    pub async fn begin_enrolment(&self, caller: &Caller) -> Result<Enrolment> {
        in_person(caller)?;
        let mut write = self.store.write().await?;
        let enrolment = self.new_key(&mut write, &caller.person).await?;
        write.commit().await?;
        Ok(enrolment)
    }

    /// Gives new recovery codes, which void any earlier ones.
    pub async fn confirm_second_factor(&self, caller: &Caller, code: &str) -> Result<Vec<String>> {
        let permit = in_person(caller)?;
        let (mut write, spent) = self.spend_code(&caller.person, code).await?;
        let codes = new_recovery_codes(&mut write, &caller.person).await?;
        let done = if spent == Spent::FirstCode { "Set up a second factor" } else { "Made new recovery codes" };
        write.commit_with(permit.audit(done)).await?;
        Ok(codes)
    }

    /// Someone who must have one sets up another at their next sign-in.
    pub async fn remove_second_factor(&self, caller: &Caller, code: &str) -> Result<()> {
        let permit = in_person(caller)?;
        let (mut write, _) = self.spend_code(&caller.person, code).await?;
        Self::forget_second_factor(&mut write, &caller.person).await?;
        Ok(write.commit_with(permit.audit("Removed their second factor")).await?)
    }

    pub(in crate::service) async fn forget_second_factor(write: &mut Write<'_>, person: &Person) -> Result<()> {
        write.change_particulars(person.key, |it| (it.totp_key, it.totp_step) = (None, None)).await?;
        Ok(write.trim_credentials(CredentialKind::Recovery, person.key, 0).await?)
    }

    /// The first administrator is left out, because a one-time link is the way in when all else fails.
    pub(super) async fn lacks_second_factor(&self, person: &Person) -> Result<bool> {
        let is_needed = person.name != FIRST_ADMIN && self.needs_second_factor(person);
        Ok(is_needed && self.store.particulars(person.key).await?.totp_step.is_none())
    }

    pub(super) fn needs_second_factor(&self, person: &Person) -> bool {
        self.settings.borrow().second_factor_roles.iter().any(|role| person.may_act_as(*role))
    }

    async fn new_key(&self, write: &mut Write<'_>, person: &Person) -> Result<Enrolment> {
        let key = totp::new_key();
        let offer = |it: &mut Particulars| it.totp_step.is_none().then(|| it.totp_key = Some(key.clone()));
        if write.change_particulars(person.key, offer).await?.is_none() {
            return Err(Error::Conflict("You have a second factor already. Remove it first.".into()));
        }
        // An earlier ticket would show the new key.
        write.trim_credentials(CredentialKind::Challenge, person.key, 0).await?;
        Ok(self.enrolment(key, person))
    }

    fn enrolment(&self, key: String, person: &Person) -> Enrolment {
        let url = self.public_url.as_ref().and_then(|url| url.parse::<http::Uri>().ok());
        let site = url.as_ref().and_then(|url| url.host()).unwrap_or("Nodehouse");
        Enrolment { address: totp::address(&key, site, &person.name), key }
    }

    /// The code is spent when the write is committed. Wrong ones count as wrong passwords do.
    pub(super) async fn spend_code(&self, person: &Person, code: &str) -> Result<(Write<'_>, Spent)> {
        let subjects = [Subject::account(&person.name)];
        self.count_try(&subjects)?;
        let recovery = self.store.credential(CredentialKind::Recovery, &totp::plain(code)).await?;
        let mut write = self.store.write().await?;
        let spent = match recovery {
            Some(it) => write
                .remove_credential(CredentialKind::Recovery, person.key, it.key)
                .await?
                .map(|_| Spent::RecoveryCode),
            None => {
                let accept = |it: &mut Particulars| {
                    let step = totp::step_of(it.totp_key.as_ref()?, code, Timestamp::now());
                    let step = step.filter(|step| Some(*step) > it.totp_step)?;
                    Some(if it.totp_step.replace(step).is_none() { Spent::FirstCode } else { Spent::Code })
                };
                write.change_particulars(person.key, accept).await?
            }
        };
        let spent =
            spent.ok_or_else(|| Invalid::new("code", "This code is wrong, or was used already. Try the next one."))?;
        self.failures.take_back(&subjects);
        Ok((write, spent))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spent {
    FirstCode,
    Code,
    RecoveryCode,
}

async fn new_recovery_codes(write: &mut Write<'_>, person: &Person) -> Result<Vec<String>> {
    let codes: Vec<_> = (0..RECOVERY_CODES).map(|_| totp::new_recovery_code()).collect();
    write.trim_credentials(CredentialKind::Recovery, person.key, 0).await?;
    for code in &codes {
        write.add_credential(CredentialKind::Recovery, person.key, "", &totp::plain(code), None).await?;
    }
    Ok(codes)
}

/// A leaked token must not be able to shut its owner out.
fn in_person(caller: &Caller) -> Result<Permit<'_>> {
    match caller.door {
        Door::Portal => caller.permit(Action::ManageSecondFactor),
        _ => Err(Error::Forbidden("Sign in to the portal to change your second factor.".into())),
    }
}

fn too_late() -> Error {
    Error::NotSignedIn("That took too long. Sign in again.".into())
}
