//! Incidents, the jobs that they touched, and the messages that tell of them.

use anyhow::Result;
use jiff::Timestamp;

use super::paging::Order;
use super::sql::{self, Row, json, sql, values};
use super::{Store, Topic, Write, jobs};
use crate::model::alert::{Case, Delivery, Incident};
use crate::model::job::Job;
use crate::model::{JobKey, Page, Paging};

/// Of the jobs' events, so many are searched for a lost node.
const RECENT_EVENTS: u32 = 20_000;

/// A message that is due.
pub struct Outgoing {
    pub key: i64,
    pub tries: u32,
    pub delivery: Delivery,
    /// As it was when the message was made.
    pub incident: Incident,
}

impl Store {
    pub async fn incidents(&self, open: Option<bool>, paging: &Paging) -> Result<Page<Incident>> {
        let condition = open.map_or("1 = 1", |open| if open { "ended_at IS NULL" } else { "ended_at IS NOT NULL" });
        let found = sql!(format!("SELECT key, summary FROM incidents WHERE {condition}"));
        found.page(self.readers(), Order::NEWEST_FIRST, paging, |row| row.json("summary")).await
    }

    pub async fn case(&self, id: i64) -> Result<Option<Case>> {
        sql!("SELECT json FROM incidents WHERE key = ?", id).first(self.readers(), |row| row.json("json")).await
    }

    pub async fn open_cases(&self) -> Result<Vec<Case>> {
        let open = sql!("SELECT json FROM incidents WHERE ended_at IS NULL ORDER BY key");
        open.all(self.readers(), |row| row.json("json")).await
    }

    pub async fn jobs_of_incident(&self, id: i64, paging: &Paging) -> Result<Page<Job>> {
        let found =
            sql!("SELECT * FROM jobs WHERE key IN (SELECT job_key FROM incident_jobs WHERE incident_key = ?)", id);
        found.page(self.readers(), Order::NEWEST_FIRST, paging, jobs::job).await
    }

    /// Each with a host list: the jobs that hold a node, and those that have lost one since a time.
    pub async fn jobs_and_their_nodes(&self, cluster: &str, since: Timestamp) -> Result<Vec<(JobKey, String)>> {
        let statement = "SELECT a.job_key, n.name AS nodes FROM allocations a JOIN nodes n ON n.key = a.node_key
            WHERE n.cluster = ? UNION ALL
            SELECT j.key, j.nodes FROM (SELECT * FROM job_events ORDER BY key DESC LIMIT ?) e CROSS JOIN jobs j
            WHERE j.key = e.job_key AND e.kind = 'node_lost' AND e.at >= ? AND j.cluster = ?";
        let read = |row: &Row| Ok((row.get("job_key")?, row.get("nodes")?));
        sql!(statement, cluster, RECENT_EVENTS, since, cluster).all(self.readers(), read).await
    }

    pub async fn deliveries(&self, incident: i64) -> Result<Vec<Delivery>> {
        sql!("SELECT * FROM alert_messages WHERE incident_key = ? ORDER BY key", incident)
            .all(self.readers(), delivery)
            .await
    }

    /// An all-clear waits for its alert.
    pub async fn due_messages(&self, most: u32) -> Result<Vec<Outgoing>> {
        let statement = "SELECT * FROM alert_messages m WHERE due_at <= ? AND NOT EXISTS (SELECT 1 FROM alert_messages o
            WHERE o.incident_key = m.incident_key AND o.recipient = m.recipient AND o.key < m.key AND o.due_at IS NOT NULL)
            ORDER BY due_at LIMIT ?";
        let outgoing = |row: &Row| {
            let (key, tries) = (row.get("key")?, row.get("tries")?);
            Ok(Outgoing { key, tries, delivery: delivery(row)?, incident: row.json("summary")? })
        };
        sql!(statement, Timestamp::now(), most).all(self.readers(), outgoing).await
    }
}

impl Write<'_> {
    /// Gives a new one its id.
    pub async fn save_case(&mut self, case: &mut Case) -> Result<()> {
        self.topics.push(Topic::Alerts);
        if case.incident.id == 0 {
            let add = sql!("INSERT INTO incidents (summary, json) VALUES ('', '') RETURNING key AS it");
            case.incident.id = add.single(&mut *self.tx).await?;
        }
        let statement = "UPDATE incidents SET ended_at = ?, summary = ?, json = ? WHERE key = ?";
        let save = sql!(statement, case.incident.ended_at, json(&case.incident), json(case), case.incident.id);
        save.run(&mut self.tx).await.map(drop)
    }

    pub async fn add_incident_jobs(&mut self, incident: i64, jobs: &[JobKey]) -> Result<()> {
        let rows = jobs.iter().map(|job| values![incident, job]).collect();
        sql::insert(&mut self.tx, "incident_jobs", rows, "ON CONFLICT DO NOTHING").await
    }

    pub async fn add_messages(&mut self, incident: &Incident, is_all_clear: bool, recipients: &[String]) -> Result<()> {
        let rows = recipients.iter().map(|to| values![incident.id, to, is_all_clear, json(incident), Timestamp::now()]);
        let target = "alert_messages (incident_key, recipient, is_all_clear, summary, due_at)";
        sql::insert(&mut self.tx, target, rows.collect(), "").await
    }

    pub async fn note_try(&mut self, message: i64, it: &Delivery) -> Result<()> {
        self.topics.push(Topic::Alerts);
        let statement =
            "UPDATE alert_messages SET tries = tries + 1, failure = ?, sent_at = ?, due_at = ? WHERE key = ?";
        sql!(statement, it.failure, it.sent_at, it.due_at, message).run(&mut self.tx).await.map(drop)
    }

    pub async fn remove_incidents(&mut self, ended_before: Timestamp) -> Result<()> {
        sql!("DELETE FROM incidents WHERE ended_at < ?", ended_before).run(&mut self.tx).await.map(drop)
    }
}

fn delivery(row: &Row) -> Result<Delivery> {
    Ok(Delivery {
        recipient: row.get("recipient")?,
        is_all_clear: row.get("is_all_clear")?,
        failure: row.get("failure")?,
        sent_at: row.get("sent_at")?,
        due_at: row.get("due_at")?,
    })
}
