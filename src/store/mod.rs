//! All SQL. One set of statements serves SQLite and PostgreSQL.
//!
//! Reads are methods of [`Store`], and writes of [`Write`], a transaction that only the head of the
//! current epoch can commit.

pub mod allocations;
mod apps;
mod attempts;
mod audit;
pub mod backup;
pub mod changes;
pub mod charges;
pub mod credentials;
mod database;
pub mod expected_nodes;
mod favourites;
mod findings;
pub mod incidents;
pub mod jobs;
pub mod launches;
pub mod lease;
pub mod log;
pub mod node_groups;
mod node_templates;
pub mod nodes;
pub mod notifications;
pub mod output;
mod paging;
pub mod people;
mod pools;
pub mod reports;
mod retention;
mod rules;
pub mod samples;
mod shells;
mod sql;
#[cfg(test)]
pub mod tests;

use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{Any, AnyConnection, AnyPool, Transaction};
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use self::database::Database;
pub use self::paging::stray_cursor;
use self::sql::{json, sql};
use crate::model::{JobKey, PersonKey};

/// What a commit touched, for pages that keep themselves up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    Job(JobKey),
    Nodes,
    /// Whether a cluster's scheduler answers.
    Clusters,
    Log,
    /// Incidents, findings, silences and notices.
    Alerts,
    Launches,
}

#[derive(Debug, thiserror::Error)]
#[error("another head has taken over this database")]
pub struct Superseded;

pub struct Store {
    state: Database,
    bulk: Database,
    /// None for a command that works beside the running head.
    epoch: Option<i64>,
    last_key: AtomicI64,
    flow: std::sync::Mutex<charges::Flow>,
    template_changes: AtomicI64,
    topics: broadcast::Sender<Topic>,
    access_changes: broadcast::Sender<PersonKey>,
    superseded: CancellationToken,
}

impl Store {
    pub async fn open(url: Option<&str>, folder: &Path) -> Result<Self> {
        Ok(Self {
            state: Database::open(url, folder, &database::STATE).await?,
            bulk: Database::open(url, folder, &database::BULK).await?,
            epoch: None,
            last_key: AtomicI64::new(0),
            flow: Default::default(),
            template_changes: AtomicI64::new(0),
            topics: broadcast::Sender::new(1024),
            access_changes: broadcast::Sender::new(1024),
            superseded: CancellationToken::new(),
        })
    }

    /// Makes this process the head. Any earlier one can write no more.
    pub async fn take_epoch(mut self) -> Result<Self> {
        let mut tx = self.state.begin().await?;
        // Never below the clock, so that agents also accept a head whose database was put back from a copy.
        let now = jiff::Timestamp::now();
        let raise = sql!(
            "UPDATE head SET epoch = CASE WHEN epoch < ? THEN ? ELSE epoch + 1 END RETURNING epoch AS it",
            now,
            now
        );
        self.epoch = Some(raise.single(&mut *tx).await?);
        self.last_key = AtomicI64::new(sql!("SELECT last_key AS it FROM head").single(&mut *tx).await?);
        tx.commit().await?;
        Ok(self)
    }

    pub fn epoch(&self) -> i64 {
        self.epoch.unwrap_or_default()
    }

    /// Ends when a write has found that another head took over.
    pub async fn superseded(&self) {
        self.superseded.cancelled().await;
    }

    /// A key for a job, an allocation or a grant. It is safe to use once [`Store::apply`] has committed.
    pub fn next_key(&self) -> i64 {
        self.last_key.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Topic> {
        self.topics.subscribe()
    }

    /// Tells pages that something which they show has changed.
    pub fn announce(&self, topic: Topic) {
        // It is fine if nobody listens.
        _ = self.topics.send(topic);
    }

    /// People who may have lost a right, a credential or a shell, for connections that outlast their permit.
    pub fn access_changes(&self) -> broadcast::Receiver<PersonKey> {
        self.access_changes.subscribe()
    }

    pub async fn write(&self) -> Result<Write<'_>> {
        let mut tx = self.state.begin().await?;
        let lock = if self.state.is_sqlite { "" } else { "FOR UPDATE" };
        let current: i64 = sql!(format!("SELECT epoch AS it FROM head {lock}")).single(&mut *tx).await?;
        if self.epoch.is_some_and(|ours| ours != current) {
            self.superseded.cancel();
            return Err(Superseded.into());
        }
        Ok(Write { store: self, tx, topics: Vec::new(), changes_templates: false, access_changes: Vec::new() })
    }

    pub async fn check(&self) -> Result<()> {
        sql!("SELECT epoch AS it FROM head").single::<i64>(self.readers()).await.map(drop)
    }

    /// Something of which the site has one, such as its settings.
    pub async fn site_value<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        sql!("SELECT json FROM site WHERE name = ?", name).first(self.readers(), |row| row.json("json")).await
    }

    fn readers(&self) -> &AnyPool {
        &self.state.readers
    }
}

/// Dropped without a commit, it changes nothing.
pub struct Write<'a> {
    store: &'a Store,
    tx: Transaction<'static, Any>,
    topics: Vec<Topic>,
    changes_templates: bool,
    access_changes: Vec<PersonKey>,
}

impl Write<'_> {
    pub async fn commit(self) -> Result<()> {
        self.tx.commit().await?;
        self.store.template_changes.fetch_add(self.changes_templates.into(), Ordering::SeqCst);
        for topic in self.topics {
            self.store.announce(topic);
        }
        for person in self.access_changes {
            _ = self.store.access_changes.send(person);
        }
        Ok(())
    }

    pub async fn set_site_value(&mut self, name: &str, value: &(impl Serialize + Sync)) -> Result<()> {
        set_site_value(&mut self.tx, name, value).await
    }
}

async fn set_site_value(connection: &mut AnyConnection, name: &str, value: &(impl Serialize + Sync)) -> Result<()> {
    let statement = "INSERT INTO site VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET json = excluded.json";
    sql!(statement, name, json(value)).run(connection).await.map(drop)
}

/// Whether a head could open it. This neither makes nor migrates one.
pub async fn check(url: Option<&str>, folder: &Path) -> Result<()> {
    let file = database::STATE.file(folder);
    if url.is_none() && !file.exists() {
        return Ok(());
    }
    let state = Database::reach(url, folder, &database::STATE).await?;
    // It is never committed.
    let mut trial = state.readers.begin().await?;
    if database::STATE.stored_format(&mut trial, state.is_sqlite).await? == 0 && url.is_some() {
        anyhow::ensure!(
            !file.exists(),
            "it is empty, and there is a store in {}. Restore a backup of that first or, to begin anew, move it away",
            file.display()
        );
        let made = database::STATE.migrate(&mut trial, false, database::STATE.latest()).await.map_err(database::plain);
        made.context("the head could not make its tables; its role should own the database")?;
    }
    trial.rollback().await?;
    Ok(())
}

/// Whether the database could not be reached, which may pass.
pub fn is_outage(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(sqlx::Error::PoolTimedOut | sqlx::Error::Io(_)))
}
