//! Launches: jobs that serve an interactive app to their owner.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::app::Values;
use super::words;

pub const ID_CHARS: usize = 16;

words! {
    LaunchState {
        Queued = "queued",
        /// Its job runs, and the app has not answered yet.
        Starting = "starting",
        Ready = "ready",
        Stopping = "stopping",
        Ended = "ended",
        Failed = "failed",
    }
}

impl LaunchState {
    pub fn is_over(self) -> bool {
        matches!(self, Self::Ended | Self::Failed)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Launch {
    pub id: String,
    pub app: String,
    pub title: String,
    /// Those of its form that are not the defaults. What a form does not remember, such as a password, is left out.
    #[schema(value_type = std::collections::BTreeMap<String, String>)]
    pub values: Values,
    pub state: LaunchState,
    /// Why it waits, stops or is over. Empty otherwise.
    pub reason: String,
    /// The end of its log, if it failed.
    pub last_lines: String,
    /// To open once it is ready. It takes a browser that is signed in to the portal, or the owner's API token.
    pub url: String,
    pub cluster: String,
    /// The id of its job, whose output is its log.
    pub job: i64,
    /// Where it runs, as a host list.
    pub nodes: String,
    pub cores: u32,
    #[schema(value_type = String, format = DateTime)]
    pub launched_at: Timestamp,
    /// The scheduler's forecast, while it is queued.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expected_start_at: Option<Timestamp>,
    /// When it will be stopped unless it is used or computes, if the site stops idle apps.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub idle_stop_at: Option<Timestamp>,
    /// When its time limit will stop it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ends_at: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

/// An id is fit for a host name and for a path.
pub fn is_id(text: &str) -> bool {
    text.len() == ID_CHARS && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
