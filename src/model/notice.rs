//! What administrators tell everyone: notices, and why a cluster is paused.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Notice {
    pub id: i64,
    pub text: String,
    /// It is shown from then on, under this date.
    #[schema(value_type = String, format = DateTime)]
    pub from: Timestamp,
    /// Null for one that is shown until it is removed.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pause {
    /// What runs goes on, and what waits does not start.
    pub starts: bool,
    /// New jobs are refused.
    pub submissions: bool,
    /// Users see it.
    pub reason: String,
}

impl Pause {
    pub fn what(&self) -> &'static str {
        match (self.starts, self.submissions) {
            (true, true) => "starts and submissions",
            (true, false) => "starts",
            (false, _) => "submissions",
        }
    }

    pub fn sentence(&self, cluster: &str) -> String {
        format!("Job {} are paused on {cluster}: {}", self.what(), self.reason)
    }
}
