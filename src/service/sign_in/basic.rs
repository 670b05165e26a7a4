//! A name and a password with each request, as HPC Pack's clients send them, and acting as someone else.

use std::net::IpAddr;

use super::password::refusal;
use crate::identity::directory::Verdict;
use crate::model::person::{CredentialKind, Door, Source, bare_login, without_domain};
use crate::model::shorten;
use crate::service::{Action, Caller, Error, Result, Service};

impl Service {
    /// One of their API tokens does as the password, and is the only way for someone with a second factor.
    pub async fn caller_with_password(&self, name: &str, password: &str, from: IpAddr) -> Result<Caller> {
        if let token @ Some(_) = self.store.credential(CredentialKind::Token, password).await? {
            let caller = self.bearer_of(token, from.to_string()).await?;
            let is_theirs = bare_login(name).eq_ignore_ascii_case(bare_login(&caller.person.name));
            return if is_theirs { Ok(caller) } else { Err(refusal(Verdict::Wrong)) };
        }
        // Each try counts as a failure until it has succeeded, so many at once would be throttled.
        let _turn = self.password_turns.take(bare_login(name).to_lowercase()).await;
        let (person, verdict) = self.try_password(self.own_name(name).await?, password, from).await?;
        if verdict != Verdict::Accepted {
            return Err(Error::Forbidden(format!("{} Sign in to the portal to change it.", verdict.explanation())));
        }
        if self.store.particulars(person.key).await?.totp_step.is_some() || self.needs_second_factor(&person) {
            let message = "A password is not enough for this account. Send an API token in its place.";
            return Err(Error::NotSignedIn(message.into()));
        }
        Ok(Caller { person, door: Door::Api, origin: from.to_string(), credential: None })
    }

    /// The audit records name the other person, and the caller in their origin.
    pub async fn acting_as(&self, caller: Caller, name: &str) -> Result<Caller> {
        if without_domain(name).eq_ignore_ascii_case(&caller.person.name) {
            return Ok(caller);
        }
        caller.permit(Action::ActAsOther)?;
        let nobody = || Error::NotFound(format!("There is no user {:?} to act as.", shorten(name, 70)));
        let person = match (self.store.person(self.own_name(name).await?).await?, &self.directory) {
            (Some(known), _) => self.refreshed(known).await?,
            (None, None) => return Err(nobody()),
            (None, Some(directory)) => {
                let entry = directory.connect().await?.find(name).await?;
                self.admit(&entry.ok_or_else(nobody)?).await?
            }
        };
        Ok(Caller {
            person,
            origin: format!("{}, by {}", caller.origin, caller.person.name),
            credential: None,
            ..caller
        })
    }

    /// The directory judges a domain. Before any other account's name, it means nothing.
    async fn own_name<'a>(&self, typed: &'a str) -> Result<&'a str> {
        let own = self.store.person(without_domain(typed)).await?.filter(|it| it.source != Source::Directory);
        Ok(if own.is_some() { without_domain(typed) } else { typed })
    }
}
