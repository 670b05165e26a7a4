//! Every list is paged by the sort values of its last row, so that a page costs the same at any depth.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value as Json;
use sqlx::AnyPool;

use super::sql::{Row, Sql, ToValue, Value, json, sql};
use crate::model::{Invalid, Page, Paging};

/// A column to sort by. It is never null, and it is among those selected.
#[derive(Clone, Copy)]
pub enum By {
    Number(&'static str),
    Text(&'static str),
}

impl By {
    fn column(self) -> &'static str {
        let (Self::Number(column) | Self::Text(column)) = self;
        column
    }
}

/// Together the columns tell any two rows apart.
pub struct Order<'a> {
    pub by: &'a [By],
    pub descending: bool,
}

impl Order<'_> {
    pub const NEWEST_FIRST: Self = Self { by: &[By::Number("key")], descending: true };

    pub fn clause(&self) -> Sql {
        let direction = if self.descending { " DESC" } else { "" };
        let columns = self.by.iter().map(|by| format!("{}{direction}", by.column()));
        sql!(format!("ORDER BY {}", Vec::from_iter(columns).join(", ")))
    }

    fn cursor_at(&self, row: &Row) -> Result<String> {
        let values = self.by.iter().map(|by| match by {
            By::Number(column) => row.get::<i64>(column).map(Json::from),
            By::Text(column) => row.get::<String>(column).map(Json::from),
        });
        Ok(BASE64_URL_SAFE_NO_PAD.encode(json(&values.collect::<Result<Vec<_>>>()?)))
    }

    fn values_of(&self, cursor: &str) -> Option<Vec<Value>> {
        let values: Vec<Json> = serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()?;
        let typed = self.by.iter().zip(&values).map(|(by, value)| match by {
            By::Number(_) => Some(value.as_i64()?.to_value()),
            By::Text(_) => Some(value.as_str()?.to_value()),
        });
        typed.collect::<Option<_>>().filter(|_| values.len() == self.by.len())
    }
}

impl Sql {
    /// One page of a statement that ends in a `WHERE` clause.
    pub async fn page<T>(
        mut self,
        from: &AnyPool,
        order: Order<'_>,
        paging: &Paging,
        read: fn(&Row) -> Result<T>,
    ) -> Result<Page<T>> {
        let limit = paging.checked_limit()?;
        let beyond = if order.descending { "<" } else { ">" };
        let each =
            |show: &dyn Fn(&str) -> String| order.by.iter().map(|by| show(by.column())).collect::<Vec<_>>().join(", ");
        if let Some(cursor) = paging.cursor.as_deref().filter(|cursor| !cursor.is_empty()) {
            let condition = format!("AND ({}) {beyond} ({})", each(&str::to_owned), each(&|_| "?".into()));
            self = self.then(Sql::new(condition, order.values_of(cursor).ok_or_else(stray_cursor)?));
        }
        let rows = self.then(order.clause()).then(sql!("LIMIT ?", limit + 1)).rows(from).await?;
        let (shown, more) = rows.split_at(rows.len().min(limit as usize));
        let next = shown.last().filter(|_| !more.is_empty()).map(|row| order.cursor_at(row)).transpose()?;
        Ok(Page { items: shown.iter().map(read).collect::<Result<_>>()?, next })
    }
}

pub fn stray_cursor() -> Invalid {
    Invalid::new("cursor", "The cursor is not from this list; start again without one.")
}
