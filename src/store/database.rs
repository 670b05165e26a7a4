//! Connections to SQLite or PostgreSQL, and migrations.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, Transaction};

use super::sql::sql;

const READERS: u32 = 8;
/// For a connection.
const PATIENCE: Duration = Duration::from_secs(15);

/// Tables that are migrated together. A released migration never changes.
pub struct Schema {
    name: &'static str,
    migrations: &'static [&'static str],
}

pub const STATE: Schema =
    Schema { name: "state", migrations: &[include_str!("../../migrations/state/0001_start.sql")] };
pub const BULK: Schema = Schema { name: "bulk", migrations: &[include_str!("../../migrations/bulk/0001_start.sql")] };

pub struct Database {
    pub readers: AnyPool,
    /// One connection, so writers queue here and not on the database's locks.
    writer: AnyPool,
    pub is_sqlite: bool,
}

impl Database {
    /// Opens PostgreSQL at `url`, or else the schema's SQLite file in `folder`, and brings it up to date.
    pub async fn open(url: Option<&str>, folder: &Path, schema: &Schema) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let file = folder.join(format!("{}.sqlite", schema.name));
        let (url, place, is_sqlite) = match url {
            Some(url) => (url.to_owned(), "the PostgreSQL database at database.url".into(), false),
            None => (sqlite_url(&file)?, file.display().to_string(), true),
        };
        let opened = async {
            // A pool would retry a connection that fails until its time is up, and then not say why.
            let trial = tokio::time::timeout(PATIENCE, AnyConnection::connect(&url));
            let mut trial = trial.await.ok().context("it does not answer")??;
            prepare(&mut trial, is_sqlite).await?;
            trial.close().await?;
            let readers = pool(is_sqlite, READERS).idle_timeout(Duration::from_secs(30)).connect_lazy(&url)?;
            let database = Self { readers, writer: pool(is_sqlite, 1).connect_lazy(&url)?, is_sqlite };
            database.migrate(schema).await?;
            anyhow::Ok(database)
        };
        opened.await.with_context(|| format!("cannot open {place}"))
    }

    pub async fn begin(&self) -> Result<Transaction<'static, Any>> {
        Ok(self.writer.begin_with(if self.is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?)
    }

    async fn migrate(&self, schema: &Schema) -> Result<()> {
        let mut tx = self.begin().await?;
        if !self.is_sqlite {
            tx.execute("SELECT pg_advisory_xact_lock(7411) IS NULL AS locked").await?;
        }
        tx.execute("CREATE TABLE IF NOT EXISTS migrations (part TEXT NOT NULL, number BIGINT NOT NULL)").await?;
        let done: u64 =
            sql!("SELECT COUNT(*) AS it FROM migrations WHERE part = ?", schema.name).single(&mut *tx).await?;
        let known = schema.migrations.len() as u64;
        ensure!(done <= known, "it was written by a newer Nodehouse (format {done}; this one reads up to {known})");
        for (migration, number) in schema.migrations.iter().zip(1u64..).skip(done as usize) {
            let text = match self.is_sqlite {
                true => migration
                    .replace("BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")
                    .replace("BYTEA", "BLOB")
                    .replace("-- SQLite: ", ""),
                false => migration.replace("-- PostgreSQL: ", ""),
            };
            tx.execute(sqlx::raw_sql(AssertSqlSafe(text))).await?;
            sql!("INSERT INTO migrations VALUES (?, ?)", schema.name, number).run(&mut tx).await?;
        }
        Ok(tx.commit().await?)
    }
}

fn pool(is_sqlite: bool, size: u32) -> AnyPoolOptions {
    let options = AnyPoolOptions::new().max_connections(size).acquire_timeout(PATIENCE);
    options.test_before_acquire(!is_sqlite).after_connect(move |connection, _| Box::pin(prepare(connection, is_sqlite)))
}

async fn prepare(connection: &mut AnyConnection, is_sqlite: bool) -> sqlx::Result<()> {
    let setup = match is_sqlite {
        true => "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
        false => "SET client_min_messages = warning",
    };
    connection.execute(setup).await.map(drop)
}

/// Also makes the file, so that it is private from its first byte.
fn sqlite_url(file: &Path) -> Result<String> {
    ensure!(file.to_str().is_some(), "SQLite cannot open {}, whose path is not valid UTF-8", file.display());
    if !file.exists() {
        let made = std::fs::OpenOptions::new().append(true).create(true).mode(0o600).open(file);
        made.with_context(|| format!("cannot create {}", file.display()))?;
    }
    let path = std::path::absolute(file)?;
    let url = reqwest::Url::from_file_path(&path).ok().context("the data folder's path cannot stand in a URL")?;
    Ok(format!("sqlite://{}", url.path()))
}
