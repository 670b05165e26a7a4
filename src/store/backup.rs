//! The whole store as one file, which either database can take back: gzip around one JSON value for each [`Line`].

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use futures_util::TryStreamExt;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sqlx::{Any, AnyConnection, Transaction};

use super::Store;
use super::database::{BULK, Database, STATE, Schema};
use super::sql::{self, Row, Value, sql};

const SCHEMAS: [&Schema; 2] = [&STATE, &BULK];
pub const RESTORED: &str = "restored";
const ROWS_AT_ONCE: usize = 64;
/// Agents, cookies and the log may know keys that were given out after the backup, so those are skipped.
const KEYS_SKIPPED: i64 = 1 << 32;
const KNOWN_OUTSIDE: [&str; 3] = ["credentials", "audit", "job_events"];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Line {
    /// With the number of migrations that each part has had.
    NodehouseBackup {
        made_at: Timestamp,
        formats: BTreeMap<String, usize>,
    },
    /// With the last key that it has given out.
    Table {
        name: String,
        columns: Vec<String>,
        last_key: i64,
    },
    /// Bytes are in Base64.
    Row(Vec<Json>),
    End,
}

pub struct Summary {
    pub made_at: Timestamp,
    pub rows: u64,
}

/// What a store remembers of its latest restore.
#[derive(Clone, Serialize, Deserialize)]
pub struct Restored {
    pub made_at: Timestamp,
    pub at: Timestamp,
    /// Jobs, allocations and grants up to this key are from the backup.
    pub last_key: i64,
    /// No head has started on it yet.
    pub is_new: bool,
}

impl Store {
    pub async fn restored(&self) -> Result<Option<Restored>> {
        self.site_value(RESTORED).await
    }
}

/// One transaction for each database. PostgreSQL has both parts in one.
struct Parts {
    transactions: Vec<Transaction<'static, Any>>,
    is_sqlite: bool,
}

impl Parts {
    async fn begin(url: Option<&str>, folder: &Path, writes: bool) -> Result<Self> {
        let (is_sqlite, mut transactions) = (url.is_none(), Vec::new());
        let snapshot = if is_sqlite { "BEGIN" } else { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" };
        for schema in &SCHEMAS[..if is_sqlite { 2 } else { 1 }] {
            let database = Database::reach(url, folder, schema).await?;
            transactions.push(if writes {
                database.begin().await?
            } else {
                database.readers.begin_with(snapshot).await?
            });
        }
        Ok(Self { transactions, is_sqlite })
    }

    fn of(&mut self, schema: &Schema) -> &mut AnyConnection {
        &mut self.transactions[usize::from(self.is_sqlite && schema.name == BULK.name)]
    }
}

/// It changes nothing, so a head may be running, also one of an earlier release.
pub async fn write(url: Option<&str>, folder: &Path, file: impl Write) -> Result<Summary> {
    let mut parts = Parts::begin(url, folder, false).await?;
    let (is_sqlite, mut formats) = (parts.is_sqlite, BTreeMap::new());
    for schema in SCHEMAS {
        formats.insert(schema.name.to_owned(), schema.stored_format(parts.of(schema), is_sqlite).await?);
    }
    ensure!(formats[STATE.name] > 0, "no head has run on this store yet");
    let mut summary = Summary { made_at: Timestamp::now(), rows: 0 };
    let mut output = BufWriter::new(GzEncoder::new(file, Compression::fast()));
    let mut put =
        |line: Line| serde_json::to_writer(&mut output, &line).map_err(Into::into).and_then(|()| writeln!(output));
    put(Line::NodehouseBackup { made_at: summary.made_at, formats: formats.clone() })?;
    for schema in SCHEMAS {
        for name in schema.tables(formats[schema.name]) {
            let connection = parts.of(schema);
            let columns = columns_of(connection, is_sqlite, name).await?;
            let last_key = last_key_of(connection, is_sqlite, name).await?;
            put(Line::Table {
                name: name.into(),
                columns: columns.iter().map(|it| it.name.clone()).collect(),
                last_key,
            })?;
            let mut rows = std::pin::pin!(sql!(format!("SELECT * FROM {name}")).stream(connection));
            while let Some(row) = rows.try_next().await? {
                put(Line::Row(columns.iter().map(|column| column.read(&row)).collect::<Result<_>>()?))?;
                summary.rows += 1;
            }
        }
    }
    put(Line::End)?;
    output.into_inner().map_err(|error| error.into_error())?.finish()?;
    Ok(summary)
}

/// Into an empty store, wholly or not at all.
pub async fn restore(url: Option<&str>, folder: &Path, file: impl Read) -> Result<Summary> {
    let mut lines = serde_json::Deserializer::from_reader(BufReader::new(GzDecoder::new(file))).into_iter::<Line>();
    let Some(Ok(Line::NodehouseBackup { made_at, formats })) = lines.next() else {
        bail!("it is not a file that `nodehouse backup` has made");
    };
    let format_of = |schema: &Schema| formats.get(schema.name).copied().unwrap_or(0);
    SCHEMAS.iter().try_for_each(|schema| schema.check_known(format_of(schema)))?;
    let mut parts = Parts::begin(url, folder, true).await?;
    let (is_sqlite, mut rows) = (parts.is_sqlite, 0);
    for schema in SCHEMAS {
        let is_empty = schema.stored_format(parts.of(schema), is_sqlite).await? == 0;
        ensure!(is_empty, "the store is not empty; name a new data folder or a new database");
        schema.migrate(parts.of(schema), is_sqlite, format_of(schema)).await?;
    }

    let mut next = || lines.next().transpose().context("the file is damaged or cut short");
    let mut line = next()?;
    while let Some(Line::Table { name, columns, last_key }) = line {
        let schema = SCHEMAS.into_iter().find(|schema| schema.tables(format_of(schema)).any(|it| it == name));
        let connection = parts.of(schema.with_context(|| format!("it holds an unknown table, {name:?}"))?);
        let known = columns_of(connection, is_sqlite, &name).await?;
        ensure!(known.iter().map(|it| &it.name).eq(&columns), "its table {name} has other columns than expected");
        sql!(format!("DELETE FROM {name}")).run(connection).await?;
        let skipped = if KNOWN_OUTSIDE.contains(&&*name) { KEYS_SKIPPED } else { 0 };
        set_last_key(connection, is_sqlite, &name, last_key.saturating_add(skipped)).await?;
        let mut waiting = Vec::new();
        line = next()?;
        while let Some(Line::Row(values)) = line {
            let values = known.iter().zip(values).map(|(column, value)| column.value(value));
            waiting.push(values.collect::<Result<_>>()?);
            (line, rows) = (next()?, rows + 1);
            if waiting.len() == ROWS_AT_ONCE || !matches!(line, Some(Line::Row(_))) {
                sql::insert(connection, &name, std::mem::take(&mut waiting), "").await?;
            }
        }
    }
    // Reading on to the end also checks the sum.
    ensure!(matches!(line, Some(Line::End)) && next()?.is_none(), "the file is damaged or cut short");

    for schema in SCHEMAS {
        schema.migrate(parts.of(schema), is_sqlite, schema.latest()).await?;
    }
    let state = parts.of(&STATE);
    let last_key = sql!("SELECT last_key AS it FROM head").single(&mut *state).await?;
    sql!("UPDATE head SET last_key = last_key + ?", KEYS_SKIPPED).run(state).await?;
    super::set_site_value(state, RESTORED, &Restored { made_at, at: Timestamp::now(), last_key, is_new: true }).await?;
    for transaction in parts.transactions.into_iter().rev() {
        transaction.commit().await?;
    }
    Ok(Summary { made_at, rows })
}

struct Column {
    name: String,
    /// In lower case, as its database names it.
    kind: String,
}

impl Column {
    fn read(&self, row: &Row) -> Result<Json> {
        Ok(match &*self.kind {
            "text" => json!(row.get::<Option<String>>(&self.name)?),
            "blob" | "bytea" => json!(BASE64_STANDARD.encode(row.get::<Vec<u8>>(&self.name)?)),
            _ => json!(row.get::<Option<i64>>(&self.name)?),
        })
    }

    fn value(&self, value: Json) -> Result<Value> {
        Ok(match &*self.kind {
            "text" => Value::Text(serde_json::from_value(value)?),
            "blob" | "bytea" => Value::Bytes(BASE64_STANDARD.decode(serde_json::from_value::<String>(value)?)?),
            _ => Value::Int(serde_json::from_value(value)?),
        })
    }
}

const POSTGRES_COLUMNS: &str =
    "information_schema.columns WHERE table_schema = current_schema() AND table_name::text = ?";
const POSTGRES_SEQUENCE: &str = "pg_get_serial_sequence(table_name::text, column_name::text)::regclass";
const IS_SERIAL: &str = "AND column_default LIKE 'nextval%'";

async fn columns_of(connection: &mut AnyConnection, is_sqlite: bool, table: &str) -> Result<Vec<Column>> {
    let statement = match is_sqlite {
        true => "SELECT name, LOWER(type) AS kind FROM pragma_table_info(?) ORDER BY cid".into(),
        false => format!(
            "SELECT column_name::text AS name, data_type::text AS kind FROM {POSTGRES_COLUMNS} ORDER BY ordinal_position"
        ),
    };
    sql!(statement, table).all(connection, |row| Ok(Column { name: row.get("name")?, kind: row.get("kind")? })).await
}

async fn last_key_of(connection: &mut AnyConnection, is_sqlite: bool, table: &str) -> Result<i64> {
    let statement = match is_sqlite {
        true => "SELECT seq AS it FROM sqlite_sequence WHERE name = ?".into(),
        false => {
            format!("SELECT pg_sequence_last_value({POSTGRES_SEQUENCE}) AS it FROM {POSTGRES_COLUMNS} {IS_SERIAL}")
        }
    };
    Ok(sql!(statement, table).first(connection, |row| row.get::<Option<i64>>("it")).await?.flatten().unwrap_or(0))
}

async fn set_last_key(connection: &mut AnyConnection, is_sqlite: bool, table: &str, key: i64) -> Result<()> {
    let statement = match is_sqlite {
        _ if key == 0 => return Ok(()),
        true => "INSERT INTO sqlite_sequence (seq, name) VALUES (?, ?)".into(),
        false => format!("SELECT setval({POSTGRES_SEQUENCE}, ?) FROM {POSTGRES_COLUMNS} {IS_SERIAL}"),
    };
    sql!(statement, key, table).run(connection).await.map(drop)
}
