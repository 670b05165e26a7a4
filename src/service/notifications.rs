//! Telling of a job's start and end, by mail or webhook. Each wish is committed with its job, and crossed off when sent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::json;

use super::{Service, webhook};
use crate::model::job::Job;
use crate::model::spec::Notify;
use crate::model::{Invalid, units};
use crate::store::notifications::Notification;

const PERIOD: Duration = Duration::from_secs(1);
const JOBS_AT_ONCE: u32 = 16;
const RETRY_SECONDS: [u64; 5] = [5, 60, 600, 3600, 4 * 3600];

pub async fn watch(service: Arc<Service>) {
    loop {
        let began = Instant::now();
        let due = service.store.due_notifications(JOBS_AT_ONCE).await;
        // However many jobs wait with a wish, looking takes a small part of the head's time.
        let pause = PERIOD.max(began.elapsed() * 20);
        let sent = async {
            let due = due?;
            let in_order = async |notifications: &[Notification]| {
                for notification in notifications {
                    service.deliver(notification).await?;
                }
                anyhow::Ok(())
            };
            join_all(due.chunk_by(|one, next| one.job == next.job).map(in_order))
                .await
                .into_iter()
                .try_for_each(|it| it)?;
            anyhow::Ok(due.len())
        };
        let sent = sent.await.inspect_err(|error| tracing::warn!("cannot send jobs' notifications: {error:#}"));
        if !sent.is_ok_and(|count| count == JOBS_AT_ONCE as usize) {
            tokio::time::sleep(pause).await;
        }
    }
}

impl Service {
    pub fn sends_mail(&self) -> bool {
        self.mailer.is_some()
    }

    /// Gives a warning if a wish cannot be met, but does no harm.
    pub(super) fn check_notify(&self, notify: &Notify) -> Result<Option<String>, Invalid> {
        if !notify.webhook.is_empty() {
            self.check_webhook(&notify.webhook).map_err(|why| Invalid::new("notify.webhook", why))?;
        }
        if !notify.mail.is_empty() && notify.mail.parse::<lettre::Address>().is_err() {
            return Err(Invalid::new("notify.mail", format!("{:?} is not one mail address.", notify.mail)));
        }
        let warning = match notify.on_start || notify.on_end {
            false if *notify != Notify::default() => {
                "Nothing is sent, since the job asks for no notification of its start or end."
            }
            true if notify.wants_mail() && self.mailer.is_none() => {
                "No mail is sent, since this portal has no mail server."
            }
            _ => return Ok(None),
        };
        Ok(Some(warning.into()))
    }

    /// The head can reach what its users cannot, so they choose only among the site's hosts.
    fn check_webhook(&self, url: &str) -> Result<(), String> {
        let url = reqwest::Url::parse(url).map_err(|why| format!("This is not a URL: {why}."))?;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = format!("{}{port}", url.host_str().unwrap_or_default());
        let allowed = &self.settings.borrow().webhook_hosts;
        match &allowed[..] {
            _ if allowed.iter().any(|it| it.eq_ignore_ascii_case(&host)) => Ok(()),
            [] => {
                Err("This site allows no webhooks from jobs. An administrator can, with the setting webhook_hosts."
                    .into())
            }
            _ => Err(format!("This site allows webhooks only to {}, and not to {host}.", allowed.join(", "))),
        }
    }

    /// A job that runs again tells of that end too.
    pub(super) async fn await_another_end(&self, job: &Job) -> anyhow::Result<()> {
        let notify = Notify { on_start: false, ..self.store.job_spec(job.key).await?.notify };
        if !notify.on_end {
            return Ok(());
        }
        let mut write = self.store.write().await?;
        write.await_notifications([(job.key, &notify)].into_iter()).await?;
        write.commit().await
    }

    async fn deliver(&self, notification: &Notification) -> anyhow::Result<()> {
        let job = self.store.job_by_key(notification.job).await?.context("the job is gone")?;
        let notify = self.store.job_spec(job.key).await?.notify;
        let (event, at) = if notification.is_of_end { ("ended", job.ended_at) } else { ("started", job.started_at) };
        let sent = match notification.is_webhook {
            _ if at.is_none() && !notification.is_of_end => Ok(()),
            true => match self.check_webhook(&notify.webhook) {
                Ok(()) => {
                    let id = format!("{}/{}/{event}/{}", job.cluster, job.id, at.map_or(0, Timestamp::as_millisecond));
                    let body = json!({"id": id, "event": event, "url": self.page_of(&job), "job": job});
                    webhook::post(&notify.webhook, &body).await.map_err(|error| (true, error))
                }
                Err(why) => Err((false, anyhow!(why))),
            },
            false => self.mail_about(&job, &notify, notification.is_of_end).await,
        };
        let (mut write, mut retry_at) = (self.store.write().await?, None);
        if let Err((may_pass, error)) = sent {
            let wait = RETRY_SECONDS.get(notification.failures as usize).filter(|_| may_pass);
            retry_at = wait.map(|seconds| Timestamp::now() + Duration::from_secs(*seconds));
            let way = if notification.is_webhook { "webhook" } else { "mail" };
            let next =
                wait.map(|seconds| format!(" It is tried again in {}.", units::duration(*seconds))).unwrap_or_default();
            let cause = format!("{error:#}");
            let message = format!("The {way} that it {event} was not sent: {}.{next}", cause.trim_end_matches('.'));
            write.warn_in_history(job.key, &message).await?;
        }
        write.settle_notification(notification, retry_at).await?;
        write.commit().await
    }

    /// A failure says whether it may pass.
    async fn mail_about(&self, job: &Job, notify: &Notify, is_of_end: bool) -> Result<(), (bool, anyhow::Error)> {
        let Some(mailer) = &self.mailer else { return Ok(()) };
        let address = match &*notify.mail {
            "" => {
                let owner = self.look_up(&job.owner).await.map_err(|error| (true, error.into()))?;
                let address = owner.filter(|it| job.belongs_to(&it.person)).and_then(|it| it.mail().map(String::from));
                address.ok_or_else(|| (false, anyhow!("{} has no mail address", job.owner)))?
            }
            address => address.into(),
        };
        let news = match is_of_end {
            true if job.state == crate::model::job::JobState::Unknown => "ended",
            true => job.state.as_str(),
            false => "started",
        };
        let mut lines = vec![format!("Job {} ({}) of {} on {}: {news}.", job.id, job.name, job.owner, job.cluster)];
        if is_of_end {
            lines.extend(job.run_seconds(Timestamp::now()).map(|ran| format!("It ran for {}.", units::duration(ran))));
            lines.extend([&job.reason, &job.last_error].into_iter().filter(|it| !it.is_empty()).cloned());
        }
        lines.extend(self.page_of(job));
        let subject = format!("Job {} {news}: {}", job.id, job.name);
        mailer.send(&address, &subject, lines.join("\n\n")).await.map_err(|error| (true, error))
    }

    fn page_of(&self, job: &Job) -> Option<String> {
        self.public_url.as_ref().map(|url| format!("{url}/clusters/{}/jobs/{}", job.cluster, job.id))
    }
}
