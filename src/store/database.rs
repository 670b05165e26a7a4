//! Connections to SQLite or PostgreSQL, and migrations.

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::any::AnyPoolOptions;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Connection, Executor, Transaction};

use super::sql::sql;

pub const POSTGRES: &str = "the PostgreSQL database at database.url";
const READERS: u32 = 8;
/// For a connection.
const PATIENCE: Duration = Duration::from_secs(15);

/// Tables that are migrated together. A released migration never changes.
pub struct Schema {
    pub name: &'static str,
    migrations: &'static [&'static str],
}

pub const STATE: Schema =
    Schema { name: "state", migrations: &[include_str!("../../migrations/state/0001_start.sql")] };
pub const BULK: Schema = Schema { name: "bulk", migrations: &[include_str!("../../migrations/bulk/0001_start.sql")] };

impl Schema {
    pub fn latest(&self) -> usize {
        self.migrations.len()
    }

    /// Those that it has after so many migrations, each after those that it refers to.
    pub fn tables(&self, format: usize) -> impl Iterator<Item = &'static str> + use<> {
        let migrations = self.migrations;
        let lines = migrations[..format].iter().flat_map(|migration| migration.lines());
        lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next())
    }

    pub fn check_known(&self, format: usize) -> Result<()> {
        let known = self.latest();
        ensure!(format <= known, "it was written by a newer Nodehouse (format {format}; this one reads up to {known})");
        Ok(())
    }

    /// How many migrations it has had. One of a newer release is refused.
    pub async fn stored_format(&self, connection: &mut AnyConnection, is_sqlite: bool) -> Result<usize> {
        let catalogue = match is_sqlite {
            true => "sqlite_master WHERE name = 'migrations'",
            false => "pg_tables WHERE tablename = 'migrations' AND schemaname = current_schema()",
        };
        if !sql!(format!("SELECT COUNT(*) AS it FROM {catalogue}")).single::<bool>(&mut *connection).await? {
            return Ok(0);
        }
        let done: u32 =
            sql!("SELECT COUNT(*) AS it FROM migrations WHERE part = ?", self.name).single(connection).await?;
        self.check_known(done as usize).map(|()| done as usize)
    }

    /// Within a transaction.
    pub async fn migrate(&self, connection: &mut AnyConnection, is_sqlite: bool, format: usize) -> Result<()> {
        lock_schema(connection, is_sqlite).await?;
        let done = self.stored_format(connection, is_sqlite).await?;
        connection
            .execute("CREATE TABLE IF NOT EXISTS migrations (part TEXT NOT NULL, number BIGINT NOT NULL)")
            .await?;
        for (migration, number) in self.migrations[..format].iter().zip(1u64..).skip(done) {
            let text = match is_sqlite {
                true => migration
                    .replace("BIGSERIAL PRIMARY KEY", "INTEGER PRIMARY KEY AUTOINCREMENT")
                    .replace("BYTEA", "BLOB")
                    .replace("-- SQLite: ", ""),
                false => migration.replace("-- PostgreSQL: ", ""),
            };
            connection.execute(sqlx::raw_sql(AssertSqlSafe(text))).await?;
            sql!("INSERT INTO migrations VALUES (?, ?)", self.name, number).run(connection).await?;
        }
        Ok(())
    }

    pub fn file(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.sqlite", self.name))
    }

    fn place(&self, url: Option<&str>, folder: &Path) -> String {
        url.map_or_else(|| self.file(folder).display().to_string(), |_| POSTGRES.into())
    }
}

/// Until the transaction ends. On SQLite, a transaction that writes is alone anyway.
pub async fn lock_schema(connection: &mut AnyConnection, is_sqlite: bool) -> Result<()> {
    if !is_sqlite {
        connection.execute("SELECT pg_advisory_xact_lock(7411) IS NULL AS locked").await?;
    }
    Ok(())
}

pub struct Database {
    pub readers: AnyPool,
    /// One connection, so writers queue here and not on the database's locks.
    writer: AnyPool,
    pub is_sqlite: bool,
}

impl Database {
    /// Opens PostgreSQL at `url`, or else the schema's SQLite file in `folder`, and brings it up to date.
    pub async fn open(url: Option<&str>, folder: &Path, schema: &Schema) -> Result<Self> {
        let database = Self::reach(url, folder, schema).await?;
        let migrated = async {
            let mut tx = database.begin().await?;
            schema.migrate(&mut tx, database.is_sqlite, schema.latest()).await?;
            anyhow::Ok(tx.commit().await?)
        };
        migrated.await.map_err(plain).with_context(|| format!("cannot open {}", schema.place(url, folder)))?;
        Ok(database)
    }

    /// Leaves its tables as they are.
    pub async fn reach(url: Option<&str>, folder: &Path, schema: &Schema) -> Result<Self> {
        let is_sqlite = url.is_none();
        let address = url.map_or_else(|| sqlite_url(&schema.file(folder)), |url| Ok(url.into()))?;
        let opened = async {
            // A pool would retry a connection that fails until its time is up, and then not say why.
            connect(&address, is_sqlite).await?.close().await?;
            let readers = pool(is_sqlite, READERS).idle_timeout(Duration::from_secs(30)).connect_lazy(&address)?;
            anyhow::Ok(Self { readers, writer: pool(is_sqlite, 1).connect_lazy(&address)?, is_sqlite })
        };
        opened.await.map_err(plain).with_context(|| format!("cannot open {}", schema.place(url, folder)))
    }

    pub async fn begin(&self) -> Result<Transaction<'static, Any>> {
        Ok(self.writer.begin_with(if self.is_sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" }).await?)
    }
}

/// sqlx would say it twice, with a line number of PostgreSQL's own source.
pub fn plain(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(sqlx::Error::Database(said)) => anyhow::anyhow!("{}", said.message()),
        Some(sqlx::Error::Io(cause)) => anyhow::anyhow!("{cause}"),
        _ => error,
    }
}

pub async fn connect(url: &str, is_sqlite: bool) -> Result<AnyConnection> {
    sqlx::any::install_default_drivers();
    let connected = tokio::time::timeout(PATIENCE, AnyConnection::connect(url)).await;
    let mut connection = connected.ok().context("it does not answer")??;
    prepare(&mut connection, is_sqlite).await?;
    Ok(connection)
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
