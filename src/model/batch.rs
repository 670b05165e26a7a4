//! What a batch script's header gives a task, beyond the fields that anyone can state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::sweep::Sweep;

/// Read from a script's `#SBATCH` lines at each submission to a built-in cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default)]
pub struct Batch {
    /// Whether output files are added to, and never emptied.
    pub appends: bool,
    /// Of an array that is not one range, in order. The task's sweep then only spans them.
    pub indexes: Vec<Sweep>,
    /// Those of Slurm's variables that are the same for each run.
    pub env: BTreeMap<String, String>,
}
