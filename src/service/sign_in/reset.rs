//! Links that set a password once: sent by mail, or handed out by the help desk. They sign nobody in, so a second
//! factor is still asked for.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Semaphore;

use super::{MAX_NAME_BYTES, arriving};
use crate::link::secret;
use crate::model::person::{CredentialKind, Person};
use crate::model::{Paging, words};
use crate::service::people::Known;
use crate::service::throttle::Subject;
use crate::service::{Action, Error, Result, Service};
use crate::store::Write;

const MAX_MAILS_AT_ONCE: usize = 32;
const LIFE_IN_MAIL: SignedDuration = SignedDuration::from_hours(1);
const LIFE_BY_HAND: SignedDuration = SignedDuration::from_hours(24);

words! {
    Issuer {
        Mail = "mail",
        Helpdesk = "the help desk",
        /// Only theirs works for someone who is protected.
        Admin = "an administrator",
    }
}

impl Service {
    /// One that is handed out voids all earlier links. Gives the new one's path, and its end.
    pub(in crate::service) async fn add_reset_link(
        write: &mut Write<'_>,
        person: &Person,
        issuer: Issuer,
    ) -> Result<(String, Timestamp)> {
        let end = Timestamp::now() + if issuer == Issuer::Mail { LIFE_IN_MAIL } else { LIFE_BY_HAND };
        let secret = secret::generate();
        if issuer != Issuer::Mail {
            write.trim_credentials(CredentialKind::Reset, person.key, 0).await?;
        }
        write.add_credential(CredentialKind::Reset, person.key, issuer.as_str(), &secret, Some(end)).await?;
        Ok((format!("/login/reset?token={secret}"), end))
    }

    /// Answers at once and alike for every name. The rest happens afterwards, and only the log tells how it went.
    pub fn ask_for_reset(self: &Arc<Self>, name: &str, from: IpAddr) -> Result<()> {
        if self.mailer.is_none() {
            return Err(Error::NotFound("This portal sends no mail. Ask the help desk for a new password.".into()));
        }
        self.count_try(&[Subject::Asker(Box::new(Subject::address(from)))])?;
        let (service, name) = (self.clone(), crate::model::shorten(name.trim(), MAX_NAME_BYTES));
        static TURNS: Semaphore = Semaphore::const_new(MAX_MAILS_AT_ONCE);
        tokio::spawn(async move {
            let Ok(_turn) = TURNS.try_acquire() else {
                return tracing::warn!("no reset link was mailed: {MAX_MAILS_AT_ONCE} others are under way");
            };
            if let Err(error) = service.mail_reset_link(&name, from).await {
                tracing::warn!("no reset link was mailed: {:#}", anyhow::Error::from(error));
            }
        });
        Ok(())
    }

    async fn mail_reset_link(&self, name: &str, from: IpAddr) -> Result<()> {
        let (Some(mailer), Some(url)) = (&self.mailer, &self.public_url) else { return Ok(()) };
        let known = self.look_up(name).await?.ok_or_else(|| Error::NotFound("nobody has the name".into()))?;
        let refused = |why: &str| Error::Forbidden(format!("{} {why}", known.person.name));
        self.check_resettable(&known)?;
        if let Some(protection) = known.protection() {
            return Err(refused(&protection));
        }
        let address = known.mail().ok_or_else(|| refused("has no mail address"))?;
        crate::service::people::admitted(known.person.clone())?;
        let caller = arriving(self.stored(&known).await?, from)?;
        let person = &caller.person;
        self.failures
            .begin(&[Subject::Mailbox(person.key)], Instant::now())
            .map_err(|_| refused("was sent several just now"))?;
        let mut write = self.store.write().await?;
        // Anyone can ask for a mail, so it must not void a link from the help desk.
        let earlier = self.store.credentials(CredentialKind::Reset, person.key, &Paging::default()).await?;
        for mailed in earlier.items.iter().filter(|link| link.name == Issuer::Mail.as_str()) {
            write.remove_credential(CredentialKind::Reset, person.key, mailed.id).await?;
        }
        let (path, _) = Self::add_reset_link(&mut write, person, Issuer::Mail).await?;
        let record =
            caller.permit(Action::ChangeOwnPassword)?.audit(format!("Someone asked for a reset link to {address}"));
        write.commit_with(record).await?;
        let text = format!(
            "Someone asked for a new password for {} at {url}.\n\n\
             If that was you, open this link within an hour. It works once.\n\n{url}{path}\n\n\
             If it was not, you need do nothing: your password stays as it is.\n",
            person.name
        );
        Ok(mailer.send(address, "Choose a new password", text).await?)
    }

    /// Whose password a link would set. Looking does not spend it.
    pub async fn reset_link_owner(&self, secret: &str) -> Result<String> {
        Ok(self.unexpired(CredentialKind::Reset, secret).await?.ok_or_else(spent)?.person.name)
    }

    /// A password that is refused leaves the link usable.
    pub async fn use_reset_link(&self, secret: &str, new: &str, from: IpAddr) -> Result<()> {
        let link = self.unexpired(CredentialKind::Reset, secret).await?.ok_or_else(spent)?;
        let known = self.look_up(&link.person.name).await?.filter(|known| known.person.key == link.person.key);
        // They may have been given a role since.
        let may_use = |known: &Known| link.name == Issuer::Admin.as_str() || known.protection().is_none();
        let known = known.filter(may_use).ok_or_else(spent)?;
        let caller = arriving(known.person.clone(), from)?;
        let record =
            caller.permit(Action::ChangeOwnPassword)?.audit(format!("Set a password with a link from {}", link.name));

        let mut write = self.store.write().await?;
        write.remove_credential(CredentialKind::Reset, link.person.key, link.key).await?.ok_or_else(spent)?;
        write.commit().await?;
        let outcome = self.set_password(&known, new, false, record).await;
        if outcome.is_err() {
            let mut write = self.store.write().await?;
            write.add_credential(CredentialKind::Reset, link.person.key, &link.name, secret, link.expires_at).await?;
            write.commit().await?;
        }
        outcome
    }
}

fn spent() -> Error {
    Error::NotFound("This link was used already, or has expired. Ask for a new one.".into())
}
