//! The parts of a job's description that say where and when it runs, and who hears of it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Invalid, words};

words! {
    /// What a job's `min_units` and `max_units`, and those of its tasks, count. A unit lies on one node.
    #[derive(Default)]
    Unit {
        /// As many cores as `cores` says, 1 by default.
        #[default]
        Core = "core",
        Socket = "socket",
        Node = "node",
        /// As many GPUs as `gpus` says, 1 by default, with `cores`.
        Gpu = "gpu",
    }
}

words! {
    /// Which nodes a job's `node_groups` stand for.
    #[derive(Default)]
    GroupMatch {
        /// Those that are in all of them.
        #[default]
        All = "all",
        /// Those that are in any of them.
        Any = "any",
        /// Those of one group: the first in which the job can start.
        Uniform = "uniform",
    }
}

words! {
    /// Which nodes are tried first.
    #[derive(Default)]
    NodeOrder {
        /// So that whole nodes stay free. A run of several units starts from the emptiest.
        #[default]
        Fullest = "fullest",
        MostCores = "most_cores",
        FewestCores = "fewest_cores",
        MostMemory = "most_memory",
        LeastMemory = "least_memory",
    }
}

/// Bounds on what a node has, whatever is free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeFilter {
    pub min_cores: Option<u32>,
    pub max_cores: Option<u32>,
    pub min_memory_mb: Option<u64>,
    pub max_memory_mb: Option<u64>,
}

/// Another job of the same cluster that this one waits for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct JobDependency {
    /// Its id.
    pub job: i64,
    #[serde(default)]
    pub until: Milestone,
}

words! {
    #[derive(Default)]
    Milestone {
        Started = "started",
        /// In any way.
        Ended = "ended",
        #[default]
        Finished = "finished",
        /// Failed or canceled.
        Failed = "failed",
    }
}

/// With no `webhook`, mail goes to `mail` or else to the owner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Notify {
    pub on_start: bool,
    pub on_end: bool,
    pub mail: String,
    /// A URL that is sent the job as JSON.
    pub webhook: String,
}

impl Notify {
    pub fn wants_mail(&self) -> bool {
        self.webhook.is_empty() || !self.mail.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), Invalid> {
        let is_url =
            self.webhook.len() <= 2000 && ["http://", "https://"].iter().any(|it| self.webhook.starts_with(it));
        if !self.webhook.is_empty() && !is_url {
            return Err(Invalid::new("webhook", "A webhook is an http:// or https:// URL of at most 2,000 bytes."));
        }
        crate::model::check_label("mail", &self.mail)
    }
}
