//! HPC Pack's two ways of paging: by a continuation, and by the number of a row.

use std::ops::Range;

use base64::prelude::*;

use super::call::Call;
use super::reply::Reply;
use crate::formats::hpc_pack::{Properties, values};
use crate::model::{Invalid, MAX_PAGE_ITEMS};

const USUAL_ROWS: u32 = 10;
/// Within a `queryId`, which also has the parameters of its first request.
const CURSOR: &str = "cursor";

/// The parameters that have a value, after those that a `queryId` stands for.
pub fn query(text: &str) -> Result<Properties, Invalid> {
    let read = |bytes: &[u8]| {
        Properties(form_urlencoded::parse(bytes).into_owned().filter(|(_, it)| !it.is_empty()).collect())
    };
    let mut query = read(text.as_bytes());
    if let Some(id) = query.take("queryId").filter(|_| query.get("startRow").is_none()) {
        let earlier = BASE64_URL_SAFE_NO_PAD.decode(id).ok().map(|bytes| read(&bytes));
        let earlier = earlier.filter(|it| it.get(CURSOR).is_some()).ok_or_else(strange_id)?;
        query.0.splice(..0, earlier.0);
    }
    Ok(query)
}

fn strange_id() -> Invalid {
    Invalid::new("queryId", "The queryId is not from this list; start again without one.")
}

pub struct Window<'a> {
    call: &'a Call,
    pub rows: u32,
    pub start_row: Option<u64>,
    pub cursor: Option<String>,
    pub ascending: Option<bool>,
}

impl<'a> Window<'a> {
    pub fn of(call: &'a Call) -> Result<Self, Invalid> {
        // The description of the API makes it a number, which some clients write as 0.0.
        let start_row = call.parameter("startRow", |text| values::count(text.strip_suffix(".0").unwrap_or(text)))?;
        Ok(Self {
            call,
            rows: call
                .parameter("rowsPerRead", values::count)?
                .filter(|it| *it > 0)
                .unwrap_or(USUAL_ROWS)
                .min(MAX_PAGE_ITEMS),
            start_row: start_row.map(u64::from),
            cursor: call.query.get(CURSOR).map(String::from),
            ascending: call.parameter("asc", values::flag)?,
        })
    }

    /// For a list whose cursor is the number of a row.
    pub fn span(&self) -> Result<Range<u64>, Invalid> {
        let cursor = self.cursor.as_deref().map(str::parse::<u32>).transpose().map_err(|_| strange_id())?;
        let start = self.start_row.or(cursor.map(u64::from)).unwrap_or(0);
        Ok(start..start + u64::from(self.rows))
    }

    /// The rows of [`Self::span`], of so many in all.
    pub fn counted(&self, rows: Vec<Properties>, total: u64) -> Result<Reply, Invalid> {
        Ok(match self.start_row {
            Some(_) => Reply::objects(rows).with("x-ms-row-count", total.to_string()),
            None => self.continued(rows, Some(self.span()?.end).filter(|end| *end < total).map(|end| end.to_string())),
        })
    }

    pub fn continued(&self, rows: Vec<Properties>, cursor: Option<String>) -> Reply {
        let Some(cursor) = cursor else { return Reply::objects(rows) };
        let mut query = Properties::default();
        self.call.query.0.iter().for_each(|(name, value)| query.set(name, value));
        query.set(CURSOR, cursor);
        let id = form_urlencoded::Serializer::new(String::new()).extend_pairs(query.0).finish();
        Reply::objects(rows).with("x-ms-continuation-queryId", BASE64_URL_SAFE_NO_PAD.encode(id))
    }
}

/// So that numbers sort by their size.
pub fn sort_key(row: &Properties, by: &str) -> (Option<i64>, String) {
    (row.text(by).parse().ok(), row.text(by).to_lowercase())
}
