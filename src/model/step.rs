//! A program that a running job starts on another of its nodes, as `mpirun` does with its daemons.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::spec::Environment;

/// It starts once its node has reached the caller. All texts are [`super::os_text`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// One that the job holds.
    pub node: String,
    /// Run by bash.
    pub command: String,
    /// Defaults to the owner's home.
    #[serde(default)]
    pub work_dir: String,
    /// All of its environment, but for the variables that say where it is.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
    /// Where the caller listens for the step's input and output. Loopback stands for the head's machine.
    #[schema(value_type = String)]
    pub call_back: SocketAddr,
    /// By which the caller knows that connection.
    pub secret: String,
}
