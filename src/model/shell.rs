//! Shells in the browser.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{NodeKey, PersonKey};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Shell {
    pub id: String,
    #[serde(skip)]
    pub owner_key: PersonKey,
    pub owner: String,
    /// The OS account that it runs as.
    pub account: String,
    pub cluster: String,
    #[serde(skip)]
    pub node_key: NodeKey,
    pub node: String,
    /// The id of the job that it runs inside.
    pub job: Option<i64>,
    #[schema(value_type = String, format = DateTime)]
    pub opened_at: Timestamp,
    /// Nobody can reach it any more, but its node has yet to hear of that.
    #[serde(skip)]
    pub is_closed: bool,
}

/// Of a terminal, in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

impl Size {
    const LARGEST: Self = Self { columns: 1000, rows: 300 };

    /// What is left out is as on a VT100. A window may have any size, so one beyond the limits is cut to them.
    pub fn new(columns: Option<u16>, rows: Option<u16>) -> Self {
        Self {
            columns: columns.unwrap_or(80).clamp(2, Self::LARGEST.columns),
            rows: rows.unwrap_or(24).clamp(1, Self::LARGEST.rows),
        }
    }
}
