//! Telling of incidents by mail and webhook. Messages wait in the store, so a restart or an outage loses none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::link::secret;
use crate::model::alert::{Delivery, Incident};
use crate::model::shorten;
use crate::service::{Action, Caller, Error, Result, Service, webhook};
use crate::store::incidents::Outgoing;

const FIRST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY: Duration = Duration::from_secs(900);
/// About a day.
const MAX_TRIES: u32 = 100;
const AT_ONCE: u32 = 16;

struct Message {
    subject: String,
    text: String,
    /// For a webhook. Chat programs show its `text`.
    json: Value,
}

pub async fn deliver(service: Arc<Service>) {
    loop {
        match service.send_due().await {
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) => {
                tracing::warn!("cannot send alerts: {error:#}");
                // What went out unrecorded would go out again.
                tokio::time::sleep(LONGEST_RETRY).await;
            }
        }
        _ = tokio::time::timeout(FIRST_RETRY, service.alerts.has_messages.notified()).await;
    }
}

/// Tells a webhook from others, without the secret in its path.
fn name_of(url: &str) -> String {
    let host = reqwest::Url::parse(url).ok().and_then(|url| Some(url.host_str()?.to_owned())).unwrap_or_default();
    format!("webhook {} at {host}", &secret::fingerprint(url)[..6])
}

impl Service {
    pub(super) fn alert_recipients(&self) -> Vec<String> {
        self.current_settings()
            .alert_mail
            .into_iter()
            .chain(self.alerts.webhooks.iter().map(|it| name_of(it)))
            .collect()
    }

    pub fn recipients_of_alerts(&self, caller: &Caller) -> Result<Vec<String>> {
        caller.permit(Action::ViewAlerts).map(|_| self.alert_recipients())
    }

    /// Sends each recipient a message that says it is a test, once.
    pub async fn test_alerts(&self, caller: &Caller) -> Result<Vec<Delivery>> {
        let (permit, recipients) = (caller.permit(Action::ChangeSettings)?, self.alert_recipients());
        if recipients.is_empty() {
            let fix = "Set alert_mail in the settings, or alerts.webhooks in the head's file.";
            return Err(Error::Conflict(format!("Alerts go to nobody. {fix}")));
        }
        self.audit(permit.audit("Sent a test alert")).await?;
        let text = format!("{} sent this to try the alerts. Nothing is wrong.", caller.person.name);
        let message = Message { subject: "Test alert".into(), json: json!({"event": "test", "text": text}), text };
        Ok(join_all(recipients.into_iter().map(|to| self.try_once(to, false, &message))).await)
    }

    /// Says whether any was due.
    async fn send_due(&self) -> anyhow::Result<bool> {
        let due = self.store.due_messages(AT_ONCE).await?;
        let send = async |Outgoing { key, tries, delivery, incident }| {
            let message = self.message(&incident, delivery.is_all_clear);
            let mut tried = self.try_once(delivery.recipient, delivery.is_all_clear, &message).await;
            if tried.sent_at.is_none() && tries + 1 < MAX_TRIES && self.alert_recipients().contains(&tried.recipient) {
                tried.due_at = Some(Timestamp::now() + (FIRST_RETRY * (1 << tries.min(16))).min(LONGEST_RETRY));
            }
            if tried.failure != delivery.failure && tried.sent_at.is_none() {
                tracing::warn!("cannot tell {} of incident {}: {}", tried.recipient, incident.id, tried.failure);
            }
            let mut write = self.store.write().await?;
            write.note_try(key, &tried).await?;
            write.commit().await
        };
        let outcomes = join_all(due.into_iter().map(send)).await;
        Ok(!outcomes.into_iter().collect::<anyhow::Result<Vec<()>>>()?.is_empty())
    }

    async fn try_once(&self, recipient: String, is_all_clear: bool, message: &Message) -> Delivery {
        let sending = async {
            if let Some(url) = self.alerts.webhooks.iter().find(|url| name_of(url) == recipient) {
                return webhook::post(url, &message.json).await;
            }
            anyhow::ensure!(self.current_settings().alert_mail.contains(&recipient), "it gets alerts no longer");
            let mailer = self.mailer.as_ref().context("the head's settings have no [mail]")?;
            mailer.send(&recipient, &format!("[Nodehouse] {}", message.subject), message.text.clone()).await
        };
        let failure = sending.await.err().map(|error| shorten(&format!("{error:#}"), 300));
        let sent_at = failure.is_none().then(Timestamp::now);
        Delivery { recipient, is_all_clear, failure: failure.unwrap_or_default(), sent_at, due_at: None }
    }

    fn message(&self, incident: &Incident, is_all_clear: bool) -> Message {
        let Incident { id, title, nodes, detail, remedy, opened_at, .. } = incident;
        let url = self.public_url.as_ref().map(|portal| format!("{portal}/alerts/{id}"));
        let (event, subject, advice) = match is_all_clear {
            true => ("all_clear", format!("All clear: {title}"), "This is over.".into()),
            false => ("alert", title.clone(), format!("{detail}\nWhat to do: {remedy}")),
        };
        let nodes = if nodes.is_empty() { String::new() } else { format!("Nodes: {}\n", shorten(nodes, 1000)) };
        let text =
            format!("{subject}\n\n{advice}\n{nodes}Since: {opened_at:.0}\n{}", url.as_deref().unwrap_or_default());
        // Chat programs read <…> as links and mentions, and a node's script may have written the detail.
        let for_chat = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        Message { json: json!({"event": event, "text": for_chat, "url": url, "incident": incident}), subject, text }
    }
}
