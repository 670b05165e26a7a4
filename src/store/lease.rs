//! Which of the heads on one PostgreSQL is the active one.
//!
//! The holder counts up a beat, and the others take over when that has stood still for a while by their own clocks.
//! So no two clocks need agree. The lease only chooses: it is the epoch that keeps a former head from writing.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sqlx::{AnyConnection, Connection, Executor};
use tokio::time::{Instant, sleep, timeout};

use super::Superseded;
use super::database::{self, POSTGRES, STATE};
use super::sql::sql;

const PERIOD: Duration = Duration::from_millis(500);
const LIFE: Duration = Duration::from_secs(5);
/// For a holder whose connection broke to make another.
const RECONNECTING: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(3);

/// It is not among the migrations, since only the holder may run those.
const TABLE: &str = "CREATE TABLE IF NOT EXISTS lease AS
    SELECT 0::bigint AS term, 0::bigint AS beat, ''::text AS holder, 0::bigint AS session, 0::bigint AS looks";
const LOOK: &str = "UPDATE lease SET looks = looks + 1
    RETURNING term, beat, holder, (SELECT COUNT(*) FROM pg_stat_activity WHERE pid = session) AS is_connected";
/// A head that was frozen or cut off in the middle of a transaction would hold its locks for good.
const END_WRITERS: &str =
    "SELECT pg_terminate_backend(pid)::int::bigint FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE usename = current_user AND datname = current_database() AND pid <> pg_backend_pid()
    AND mode IN ('RowShareLock', 'RowExclusiveLock')
    AND relation IN (SELECT oid FROM pg_class WHERE relnamespace = current_schema()::regnamespace)";

pub struct Lease {
    url: String,
    /// Of its own, so that no load on the head holds up the beat.
    connection: Option<AnyConnection>,
    /// The term and the beat that were last seen, and since when.
    seen: Option<((i64, i64), Instant)>,
    /// After a restart of the database the holder has no session either, and needs a moment to come back.
    doubts_sessions: bool,
    /// The host of the active head.
    pub holder: String,
    term: i64,
}

impl Lease {
    pub async fn open(url: &str) -> Result<Self> {
        let opened = async {
            let mut connection = database::connect(url, false).await?;
            let mut tx = connection.begin().await?;
            database::lock_schema(&mut tx, false).await?;
            STATE.stored_format(&mut tx, false).await?;
            tx.execute(TABLE).await?;
            tx.commit().await?;
            anyhow::Ok(connection)
        };
        let connection = Some(opened.await.with_context(|| format!("cannot open {POSTGRES}"))?);
        Ok(Self { url: url.into(), connection, seen: None, doubts_sessions: false, holder: String::new(), term: 0 })
    }

    /// Says whether this head is now the active one.
    pub async fn try_take(&mut self) -> bool {
        let taken = timeout(PATIENCE, self.look()).await.map_err(anyhow::Error::from).flatten();
        taken.unwrap_or_else(|error| {
            if !std::mem::replace(&mut self.doubts_sessions, true) {
                tracing::warn!("the database does not answer: {error:#}");
            }
            (self.connection, self.seen) = (None, None);
            false
        })
    }

    pub async fn wait(&mut self) {
        while !self.try_take().await {
            sleep(PERIOD).await;
        }
    }

    async fn look(&mut self) -> Result<bool> {
        let row = sql!(LOOK).rows(self.connected().await?).await?.pop().context("the table lease is empty")?;
        let (term, beat): (i64, i64) = (row.get("term")?, row.get("beat")?);
        self.holder = row.get("holder")?;
        let is_first_look = self.seen.is_none();
        let since = match self.seen {
            Some((same, since)) if same == (term, beat) => since,
            former => {
                self.doubts_sessions &= former.is_none();
                self.seen.insert(((term, beat), Instant::now())).1
            }
        };
        let has_left = !row.get::<bool>("is_connected")? && !self.doubts_sessions;
        if since.elapsed() < LIFE && !(has_left && (is_first_look || since.elapsed() >= RECONNECTING)) {
            return Ok(false);
        }
        let take =
            "UPDATE lease SET term = term + 1, holder = ?, session = pg_backend_pid() WHERE term = ? AND beat = ?";
        let connection = self.connected().await?;
        if sql!(take, crate::config::host_name(), term, beat).run(connection).await? == 0 {
            return Ok(false);
        }
        sql!(END_WRITERS).rows(connection).await?;
        self.term = term + 1;
        Ok(true)
    }

    /// Ends when this head must go. One that has never seen another stays through any outage of the database.
    pub async fn keep(mut self) -> anyhow::Error {
        let (mut renewed_at, mut first_looks, mut has_standby) = (Instant::now(), None, false);
        loop {
            match timeout(PATIENCE, self.beat()).await {
                Ok(Ok(None)) => return Superseded.into(),
                Ok(Ok(Some(looks))) => {
                    renewed_at = Instant::now();
                    if *first_looks.get_or_insert(looks) != looks && !std::mem::replace(&mut has_standby, true) {
                        tracing::info!("another head stands by");
                    }
                }
                _ if has_standby && renewed_at.elapsed() >= LIFE => {
                    return anyhow!("the database does not answer, so this head makes way for the other");
                }
                _ => self.connection = None,
            }
            sleep(PERIOD).await;
        }
    }

    /// How often other heads have looked. None if one of them has taken over.
    async fn beat(&mut self) -> Result<Option<i64>> {
        let beat = "UPDATE lease SET beat = beat + 1, session = pg_backend_pid() WHERE term = ? RETURNING looks";
        sql!(beat, self.term).first(self.connected().await?, |row| row.get("looks")).await
    }

    async fn connected(&mut self) -> Result<&mut AnyConnection> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => database::connect(&self.url, false).await?,
        };
        Ok(self.connection.insert(connection))
    }
}
