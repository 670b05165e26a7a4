//! A node's GPUs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// As many as the scheduler can tell apart on one node.
pub const MAX_GPUS_PER_NODE: usize = 64;

/// What a job can be given: a whole GPU, or one MIG instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct GpuDevice {
    /// As `CUDA_VISIBLE_DEVICES` names it.
    pub id: String,
    /// A job's `gpu_type` matches any part of it, in any letter case.
    pub model: String,
    pub memory_mb: u64,
    /// The device files that only the job which holds it may open.
    pub files: Vec<String>,
}

impl GpuDevice {
    /// An agent may say anything.
    pub(super) fn bounded(self) -> Self {
        let cut = |text: &String| super::shorten(text, 200);
        Self {
            id: cut(&self.id),
            model: cut(&self.model),
            files: self.files.iter().take(16).map(cut).collect(),
            ..self
        }
    }
}
