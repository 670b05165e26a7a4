//! Statements that run on both databases, and the columns that they read and write.

use anyhow::{Context, Result};
use futures_util::{Stream, TryStreamExt};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, AnyConnection, AssertSqlSafe, Executor, Row as _};

use crate::model::attempt::{AttemptState, Cause};
use crate::model::job::{JobEventKind, JobState};
use crate::model::launch::LaunchState;
use crate::model::log::{LogSource, Severity};
use crate::model::node::{Health, NodeRole, NodeState};
use crate::model::person::{CredentialKind, Door, Role, Source};
use crate::model::priority::Priority;
use crate::model::ranges::RangeSet;
use crate::model::{AllocationKey, GrantKey, JobKey, NodeKey, PersonKey};

/// A statement, with a `?` for each value.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::sql::Sql::new($text, $crate::store::sql::values![$($value),*])
    };
}
macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::store::sql::ToValue::to_value(&$value)),*] };
}
pub(super) use {sql, values};

pub struct Sql {
    text: String,
    values: Vec<Value>,
}

impl Sql {
    pub fn new(text: impl Into<String>, values: Vec<Value>) -> Self {
        Self { text: text.into(), values }
    }

    pub fn then(mut self, more: Sql) -> Self {
        self.text.push(' ');
        self.text.push_str(&more.text);
        self.values.extend(more.values);
        self
    }

    /// Adds `AND condition` if there is a value, which then stands for each `?` in the condition.
    pub fn and(self, condition: &str, value: Option<impl ToValue>) -> Self {
        let Some(value) = value else { return self };
        self.then(Sql::new(format!("AND {condition}"), condition.matches('?').map(|_| value.to_value()).collect()))
    }

    fn query(self) -> sqlx::query::Query<'static, Any, AnyArguments> {
        let mut parts = self.text.split('?');
        let mut text = parts.next().unwrap_or_default().to_owned();
        text.extend(parts.zip(1..).map(|(part, number)| format!("${number}{part}")));
        self.values.into_iter().fold(sqlx::query(AssertSqlSafe(text)), |query, value| match value {
            Value::Int(number) => query.bind(number),
            Value::Text(text) => query.bind(text),
            Value::Bytes(bytes) => query.bind(bytes),
        })
    }

    /// How many rows changed.
    pub async fn run(self, connection: &mut AnyConnection) -> Result<u64> {
        Ok(self.query().execute(connection).await?.rows_affected())
    }

    pub async fn all<'e, T>(
        self,
        from: impl Executor<'e, Database = Any>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.rows(from).await?.iter().map(read).collect()
    }

    pub async fn first<'e, T>(
        self,
        from: impl Executor<'e, Database = Any>,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.rows(from).await?.first().map(read).transpose()
    }

    /// The column `it` of a statement that gives one row.
    pub async fn single<'e, T: FromRow>(self, from: impl Executor<'e, Database = Any>) -> Result<T> {
        self.first(from, |row| row.get("it")).await?.context("a statement gave no row")
    }

    pub fn stream(self, connection: &mut AnyConnection) -> impl Stream<Item = sqlx::Result<Row>> {
        self.query().fetch(connection).map_ok(Row)
    }

    pub async fn rows<'e>(self, from: impl Executor<'e, Database = Any>) -> Result<Vec<Row>> {
        Ok(self.query().fetch_all(from).await?.into_iter().map(Row).collect())
    }
}

/// Runs `INSERT INTO target VALUES … conflict` for any number of rows.
pub async fn insert(
    connection: &mut AnyConnection,
    target: &str,
    mut rows: Vec<Vec<Value>>,
    conflict: &str,
) -> Result<()> {
    while let Some(first) = rows.first() {
        let row = format!("({})", vec!["?"; first.len()].join(","));
        // Powers of two, so that a few prepared statements serve every batch.
        let count = 1 << rows.len().min(64).ilog2();
        let text = format!("INSERT INTO {target} VALUES {} {conflict}", vec![row; count].join(","));
        Sql::new(text, rows.drain(..count).flatten().collect()).run(connection).await?;
    }
    Ok(())
}

/// The clause that makes an insert overwrite `columns` of the row with the same `key`.
pub fn overwriting(key: &str, columns: &str) -> String {
    let set: Vec<_> = columns.split(',').map(str::trim).map(|column| format!("{column} = excluded.{column}")).collect();
    format!("ON CONFLICT ({key}) DO UPDATE SET {}", set.join(", "))
}

/// Like [`overwriting`], but it adds to the columns of the row in `table`.
pub fn adding(table: &str, key: &str, columns: &str) -> String {
    let sum = |column| format!("{column} = {table}.{column} + excluded.{column}");
    format!("ON CONFLICT ({key}) DO UPDATE SET {}", columns.split(", ").map(sum).collect::<Vec<_>>().join(", "))
}

/// `IN (…)`.
pub fn among(values: Vec<Value>) -> Sql {
    Sql::new(format!("IN ({})", vec!["?"; values.len()].join(",")), values)
}

/// A pattern for `LIKE ? ESCAPE '!'` that finds `text` anywhere, in lower case.
pub fn containing(text: &str) -> String {
    // SQLite refuses a very long pattern, and nothing that is searched is as long as this.
    let text: String = text.chars().take(1000).collect();
    format!("%{}%", text.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

#[derive(Clone)]
pub enum Value {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

pub struct Row(AnyRow);

impl Row {
    pub fn get<T: FromRow>(&self, column: &str) -> Result<T> {
        T::read(self, column).with_context(|| format!("column {column}"))
    }

    pub fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.get::<String>(column)?).with_context(|| format!("column {column}"))
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("stored values are plain data")
}

pub trait ToValue {
    const NULL: Value;
    fn to_value(&self) -> Value;
}

pub trait FromRow: Sized {
    fn read(row: &Row, column: &str) -> Result<Self>;
}

impl<T: ToValue + ?Sized> ToValue for &T {
    const NULL: Value = T::NULL;
    fn to_value(&self) -> Value {
        T::to_value(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    const NULL: Value = T::NULL;
    fn to_value(&self) -> Value {
        self.as_ref().map_or(T::NULL, T::to_value)
    }
}

impl<T: FromRow> FromRow for Option<T> {
    fn read(row: &Row, column: &str) -> Result<Self> {
        use sqlx::ValueRef;
        if row.0.try_get_raw(column)?.is_null() { Ok(None) } else { T::read(row, column).map(Some) }
    }
}

impl ToValue for str {
    const NULL: Value = Value::Text(None);
    fn to_value(&self) -> Value {
        // PostgreSQL refuses NUL in text.
        Value::Text(Some(self.replace('\0', "\u{fffd}")))
    }
}

impl ToValue for [u8] {
    const NULL: Value = Value::Bytes(Vec::new());
    fn to_value(&self) -> Value {
        Value::Bytes(self.to_vec())
    }
}

impl FromRow for Vec<u8> {
    fn read(row: &Row, column: &str) -> Result<Self> {
        Ok(row.0.try_get(column)?)
    }
}

macro_rules! stored_as_integer {
    ($($kind:ty: $to:expr, $from:expr;)*) => {$(
        impl ToValue for $kind {
            const NULL: Value = Value::Int(None);
            fn to_value(&self) -> Value {
                let to: fn($kind) -> i64 = $to;
                Value::Int(Some(to(*self)))
            }
        }

        impl FromRow for $kind {
            fn read(row: &Row, column: &str) -> Result<Self> {
                let from: fn(i64) -> Option<$kind> = $from;
                from(row.0.try_get(column)?).context("the number is out of range")
            }
        }
    )*};
}

stored_as_integer! {
    i64: |it| it, Some;
    i32: i64::from, |it| it.try_into().ok();
    u32: i64::from, |it| it.try_into().ok();
    u64: |it| it.try_into().unwrap_or(i64::MAX), |it| it.try_into().ok();
    bool: i64::from, |it| Some(it != 0);
    Timestamp: Timestamp::as_millisecond, |it| Timestamp::from_millisecond(it).ok();
    Priority: |it| it.number().into(), Priority::from_number;
    JobKey: |it| it.0, |it| Some(JobKey(it));
    NodeKey: |it| it.0, |it| Some(NodeKey(it));
    PersonKey: |it| it.0, |it| Some(PersonKey(it));
    AllocationKey: |it| it.0, |it| Some(AllocationKey(it));
    GrantKey: |it| it.0, |it| Some(GrantKey(it));
}

macro_rules! stored_as_text {
    ($($kind:ty),*; lists of $($word:ty),*) => {
        $(
            impl ToValue for $kind {
                const NULL: Value = Value::Text(None);
                fn to_value(&self) -> Value {
                    self.to_string().as_str().to_value()
                }
            }

            impl FromRow for $kind {
                fn read(row: &Row, column: &str) -> Result<Self> {
                    row.0.try_get::<String, _>(column)?.parse().map_err(anyhow::Error::msg)
                }
            }
        )*
        $(
            impl ToValue for Vec<$word> {
                const NULL: Value = Value::Text(None);
                fn to_value(&self) -> Value {
                    self.iter().map(ToString::to_string).collect::<Vec<_>>().join(",").to_value()
                }
            }

            impl FromRow for Vec<$word> {
                fn read(row: &Row, column: &str) -> Result<Self> {
                    let words = String::read(row, column)?;
                    words.split_terminator(',').map(|word| word.parse().map_err(anyhow::Error::msg)).collect()
                }
            }
        )*
    };
}

stored_as_text! {
    Cause, Severity, LogSource, LaunchState,
    String, RangeSet, JobState, JobEventKind, AttemptState, NodeState, Health, Source, Door, CredentialKind;
    lists of String, Role, NodeRole
}
