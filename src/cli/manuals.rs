//! `nodehouse completions` and `nodehouse man`. Both are made from the commands' own help.

use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::Command;
use super::clients::print;

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "nodehouse", &mut script);
    print(script)
}

pub fn pages(dir: &Path) -> Result<()> {
    let written = std::fs::create_dir_all(dir).and_then(|()| clap_mangen::generate_to(Command::command(), dir));
    written.with_context(|| format!("cannot write into {}", dir.display()))
}
