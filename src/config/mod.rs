//! The TOML files of the head and the agent. A mistyped setting is refused, with its line.

pub mod agent;
pub mod directory;
pub mod head;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;

/// Reads a file, and gives the folder from which its relative paths start.
fn read<T: DeserializeOwned>(path: &Path) -> anyhow::Result<(T, PathBuf)> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let config = toml::from_str(&text).map_err(|error| anyhow!("{}: {error}", path.display()))?;
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    Ok((config, folder))
}

/// Reads a secret that stands alone in a file, less the line end and BOM that editors add.
pub fn read_secret(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
