//! Signing in through the site's OpenID Connect provider. A person is tied to issuer and subject at their first
//! sign-in, and no claim leads to anyone else afterwards.

use std::net::IpAddr;
use std::sync::Arc;

use serde::Deserialize;

use super::Progress;
use crate::config::sign_on::RolesFrom;
use crate::identity::oidc::{Claims, Grant, Provider, Withdrawn, state_of};
use crate::link::secret;
use crate::model::person::{Person, Source};
use crate::model::{check_name, shorten};
use crate::service::people::{admitted, outside_record};
use crate::service::{Caller, Error, Result, Service};
use crate::store::Store;

/// What the provider sends the browser back with.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    code: String,
    state: String,
    iss: Option<String>,
    error: Option<String>,
}

impl Service {
    /// Gives the attempt's secret, for a cookie, and where to send the browser.
    pub async fn begin_single_sign_on(&self) -> Result<(String, String)> {
        let attempt = secret::generate();
        let url = self.provider()?.authorization_url(&attempt).await.map_err(unavailable)?;
        Ok((attempt, url))
    }

    pub async fn finish_single_sign_on(
        &self,
        attempt: Option<&str>,
        callback: &Callback,
        from: IpAddr,
    ) -> Result<Progress> {
        let provider = self.provider()?;
        let stale =
            || Error::Forbidden("This sign-in did not begin in this browser, or took too long. Begin again.".into());
        let attempt = attempt.filter(|attempt| state_of(attempt) == callback.state).ok_or_else(stale)?;
        if callback.iss.as_ref().is_some_and(|issuer| *issuer != provider.config.issuer) {
            return Err(stale());
        }
        if let Some(error) = &callback.error {
            return Err(Error::Forbidden(format!("The provider did not sign you in: {}.", shorten(error, 100))));
        }
        let (claims, grant) = match provider.redeem(attempt, &callback.code).await {
            Err(cause) if cause.is::<Withdrawn>() => return Err(stale()),
            redeemed => redeemed.map_err(unavailable)?,
        };
        if grant.refresh_token.is_none() && provider.config.roles_from == RolesFrom::Claim {
            tracing::warn!("the provider gave no refresh token, so a change of groups counts only at the next sign-in");
        }
        let known = self.store.person_with_subject(&claims.subject).await?;
        let name = known.as_ref().map(|person| person.name.clone());
        match self.person_signed_on(known, &claims, &grant).await {
            Ok(person) => self.after_first_factor(person, from, "Signed in through the provider").await,
            Err(refusal @ Error::Forbidden(_)) => {
                self.record_failure(name.as_deref(), from, &refusal).await.and(Err(refusal))
            }
            Err(fault) => Err(fault),
        }
    }

    /// Where the browser goes to sign out at the provider too, for someone who has signed in there.
    pub async fn provider_sign_out_url(&self, caller: &Caller) -> Result<Option<String>> {
        let Some(provider) = &self.provider else { return Ok(None) };
        let Some(id_token) = grant_of(&self.store, &caller.person).await?.id_token else { return Ok(None) };
        Ok(provider.sign_out_url(&id_token).await.map_err(unavailable).unwrap_or_default())
    }

    async fn person_signed_on(&self, known: Option<Person>, claims: &Claims, grant: &Grant) -> Result<Person> {
        let person = match (known, self.provider()?.config.roles_from) {
            (Some(known), _) if known.source == Source::Oidc => take_in(&self.store, known, claims).await?,
            (Some(known), _) => self.refreshed(known).await?,
            (None, RolesFrom::Claim) => self.add_from_provider(claims).await?,
            (None, RolesFrom::Directory) => {
                let name = name_in(claims)?;
                let entry = self.connect().await?.find(name).await?;
                self.admit(&entry.ok_or_else(|| Error::Forbidden(format!("The directory has nobody named {name}.")))?)
                    .await?
            }
        };
        let mut write = self.store.write().await?;
        let grant = serde_json::to_string(grant).map_err(anyhow::Error::from)?;
        let earlier = write.change_particulars(person.key, |it| {
            it.sso_grant = Some(grant);
            it.sso_subject.replace(claims.subject.clone())
        });
        if earlier.await?.is_some_and(|subject| subject != claims.subject) {
            return Err(taken(&person.name));
        }
        write.commit().await?;
        admitted(person)
    }

    async fn add_from_provider(&self, claims: &Claims) -> Result<Person> {
        let name = name_in(claims)?;
        for name in [name].into_iter().chain(claims.account.as_deref()) {
            check_name("name", name).map_err(|invalid| Error::Forbidden(invalid.message))?;
            if self.look_up(name).await?.is_some() {
                return Err(taken(name));
            }
        }
        let new = admitted(Person {
            key: Default::default(),
            name: name.into(),
            display_name: claims.display_name.clone(),
            source: Source::Oidc,
            roles: claims.roles.clone(),
            account: claims.account.clone(),
            disabled: false,
        })?;
        // Held from here, so that two people cannot get one account.
        let mut write = self.store.write().await?;
        if let Some(account) = &new.account
            && self.store.person_with_account(account).await?.is_some()
        {
            return Err(taken(account));
        }
        let person = write.add_person(&new).await?.ok_or_else(|| taken(name))?;
        let subject = Some(claims.subject.clone());
        write.change_particulars(person.key, |it| (it.mail, it.sso_subject) = (claims.mail.clone(), subject)).await?;
        write.commit_with(outside_record(&person)).await?;
        Ok(person)
    }

    fn provider(&self) -> Result<&Arc<Provider>> {
        self.provider.as_ref().ok_or_else(|| Error::NotFound("This portal has no single sign-on.".into()))
    }

    /// Someone whom the provider no longer vouches for has no role until they sign in again.
    pub(in crate::service) async fn ask_provider_again(
        store: &Store,
        provider: &Provider,
        person: Person,
    ) -> Result<Person> {
        let old = grant_of(store, &person).await?;
        let Some(refresh_token) = &old.refresh_token else { return Ok(person) };
        let refreshed = match provider.refresh(refresh_token).await {
            Err(cause) if cause.is::<Withdrawn>() => None,
            refreshed => Some(refreshed.map_err(unavailable)?),
        };
        let new = refreshed.as_ref().map(|it| it.grant.clone());
        let grant = Grant {
            id_token: new.as_ref().and_then(|it| it.id_token.clone()).or(old.id_token),
            refresh_token: new.and_then(|it| it.refresh_token.or(old.refresh_token)),
        };
        let grant = serde_json::to_string(&grant).map_err(anyhow::Error::from)?;
        let mut write = store.write().await?;
        let subject = write.change_particulars(person.key, |it| {
            it.sso_grant = Some(grant);
            it.sso_subject.clone()
        });
        let subject = subject.await?;
        let Some(refreshed) = refreshed else {
            let person = write.change_person(person.key, |it| it.roles.clear()).await?;
            super::end_sign_ins(&mut write, &person).await?;
            write.commit_with(outside_record(&person)).await?;
            return Ok(person);
        };
        write.commit().await?;
        match provider.claims_in(&refreshed).await.map_err(unavailable)? {
            claims if subject.as_ref() == Some(&claims.subject) => take_in(store, person, &claims).await,
            _ => Err(unavailable(anyhow::anyhow!("a refreshed token is of someone else"))),
        }
    }
}

/// Their name and their OS account stay as they were at first, whatever the claims say later.
async fn take_in(store: &Store, person: Person, claims: &Claims) -> Result<Person> {
    let Claims { roles, display_name, mail, .. } = claims;
    if (&person.roles, &person.display_name, &store.particulars(person.key).await?.mail) == (roles, display_name, mail)
    {
        return Ok(person);
    }
    let mut write = store.write().await?;
    write.change_particulars(person.key, |it| it.mail = mail.clone()).await?;
    let person = write
        .change_person(person.key, |it| (it.roles, it.display_name) = (roles.clone(), display_name.clone()))
        .await?;
    write.commit_with(outside_record(&person)).await?;
    Ok(person)
}

async fn grant_of(store: &Store, person: &Person) -> Result<Grant> {
    let stored = store.particulars(person.key).await?.sso_grant;
    Ok(stored.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default())
}

fn name_in(claims: &Claims) -> Result<&str> {
    let nameless = "The provider did not say what your name is. An administrator should check oidc.name_claim.";
    claims.name.as_deref().ok_or_else(|| Error::Forbidden(nameless.into()))
}

fn taken(name: &str) -> Error {
    Error::Forbidden(format!("The name {name} belongs to another account here. Ask an administrator."))
}

fn unavailable(cause: anyhow::Error) -> Error {
    tracing::error!("the provider in oidc.issuer cannot be used: {cause:#}");
    Error::Unavailable(
        "The sign-in provider cannot be used just now. Try again soon; the head's log has the cause.".into(),
    )
}
