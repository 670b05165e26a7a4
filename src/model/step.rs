//! A program that is started in a running job: by `mpirun` on its other nodes, or by `srun`.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::shell::Size;
use super::spec::Environment;

/// It starts once its node has reached the caller. All texts are [`super::os_text`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// One that the job holds.
    pub node: String,
    /// Run by bash, unless there is a `launch`.
    pub command: String,
    /// Defaults to the owner's home.
    #[serde(default)]
    pub work_dir: String,
    /// All of its environment, but for the variables that say where it is.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: Environment,
    /// Where the caller listens for the step's input and output. Loopback stands for the head's machine, and
    /// 0.0.0.0 for the address that the request comes from.
    #[schema(value_type = String)]
    pub call_back: SocketAddr,
    /// By which the caller knows that connection.
    pub secret: String,
    #[serde(default)]
    pub launch: Option<Launch>,
}

/// One run of a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RunId {
    pub task: u32,
    pub subtask: u32,
}

/// What `srun` starts on one node. Each process has a connection of its own.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = StepLaunch)]
pub struct Launch {
    /// With its arguments.
    pub program: Vec<String>,
    pub processes: u32,
    /// They have its cores and GPUs, and get its signals.
    pub run: RunId,
    #[schema(value_type = Option<Object>)]
    pub terminal: Option<Size>,
    /// It takes the place of the run's own process, so the run ends as it does.
    pub takes_over: bool,
}
