//! The mails and webhooks that jobs have asked for, until they are sent.

use anyhow::Result;
use jiff::Timestamp;

use super::sql::{self, Row, sql, values};
use super::{Store, Topic, Write};
use crate::model::JobKey;
use crate::model::job::JobEventKind;
use crate::model::spec::Notify;

pub struct Notification {
    pub job: JobKey,
    /// Or else of its start.
    pub is_of_end: bool,
    /// Or else a mail.
    pub is_webhook: bool,
    pub failures: u32,
    /// Changes when its job runs again while it is being sent, so that it is not crossed off then.
    due_at: Timestamp,
}

impl Store {
    /// Those whose job has come so far, starts first.
    pub async fn due_notifications(&self, most: u32) -> Result<Vec<Notification>> {
        let notification = |row: &Row| {
            let (is_of_end, is_webhook) = (row.get("is_of_end")?, row.get("is_webhook")?);
            let (failures, due_at) = (row.get("failures")?, row.get("due_at")?);
            Ok(Notification { job: row.get("job_key")?, is_of_end, is_webhook, failures, due_at })
        };
        let statement =
            "SELECT n.* FROM notifications n WHERE due_at <= ? AND EXISTS (SELECT 1 FROM jobs WHERE key = n.job_key
            AND (state NOT IN ('configuring', 'queued', 'running') OR n.is_of_end = 0 AND started_at IS NOT NULL))
            ORDER BY job_key, is_of_end LIMIT ?";
        sql!(statement, Timestamp::now(), most).all(self.readers(), notification).await
    }
}

impl Write<'_> {
    pub async fn await_notifications<'a>(&mut self, jobs: impl Iterator<Item = (JobKey, &'a Notify)>) -> Result<()> {
        let mut rows = Vec::new();
        for (job, notify) in jobs {
            for (_, is_of_end) in [(notify.on_start, false), (notify.on_end, true)].into_iter().filter(|it| it.0) {
                let ways = [(notify.wants_mail(), false), (!notify.webhook.is_empty(), true)].into_iter();
                rows.extend(ways.filter(|it| it.0).map(|(_, is_webhook)| values![job, is_of_end, is_webhook, 0, 0]));
            }
        }
        let again = "ON CONFLICT (job_key, is_of_end, is_webhook) DO UPDATE SET due_at = notifications.due_at + 1";
        sql::insert(&mut self.tx, "notifications", rows, again).await
    }

    /// With no `retry_at`, it is done with.
    pub async fn settle_notification(&mut self, it: &Notification, retry_at: Option<Timestamp>) -> Result<()> {
        let change = match retry_at {
            Some(at) => sql!("UPDATE notifications SET failures = failures + 1, due_at = ?", at),
            None => sql!("DELETE FROM notifications"),
        };
        let which = sql!("WHERE job_key = ? AND is_of_end = ? AND is_webhook = ?", it.job, it.is_of_end, it.is_webhook);
        change.then(which).and("due_at = ?", Some(it.due_at)).run(&mut self.tx).await.map(drop)
    }

    pub async fn warn_in_history(&mut self, job: JobKey, message: &str) -> Result<()> {
        self.topics.push(Topic::Job(job));
        let statement = "INSERT INTO job_events (job_key, at, kind, message) VALUES (?, ?, ?, ?)";
        sql!(statement, job, Timestamp::now(), JobEventKind::Warning, message).run(&mut self.tx).await.map(drop)
    }
}
