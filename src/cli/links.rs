//! The binary under other schedulers' names: `nodehouse links`, and what runs when it is called by one of them.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::clients::{hpc_pack, print, slurm};
use crate::model::batch::SLURM_PROGRAMS;

/// It is given its name, and the arguments after that.
type Program = fn(&'static str, &[OsString]) -> Result<ExitCode>;

/// The names of each scheduler's commands, and what runs them.
const FAMILIES: &[(&[&str], Program)] = &[(hpc_pack::PROGRAMS, hpc_pack::run), (SLURM_PROGRAMS, slurm::run)];

fn programs() -> impl Iterator<Item = (&'static str, Program)> {
    FAMILIES.iter().flat_map(|(names, program)| names.iter().map(|name| (*name, *program)))
}

/// For the command's help.
pub fn listing() -> String {
    format!("HPC Pack's: {}\nSlurm's: {}", hpc_pack::PROGRAMS.join(", "), SLURM_PROGRAMS.join(", "))
}

pub fn program_at(path: &OsStr) -> Option<(&'static str, Program)> {
    programs().find(|(name, _)| Path::new(path).ends_with(name))
}

/// A link that it made earlier is renewed. Anything else of such a name stays, and then no link is made.
pub fn make(dir: &Path) -> Result<()> {
    let binary = std::env::current_exe().context("cannot tell where this program is")?;
    let is_ours = |target: &Path| target.ends_with("nodehouse") || target == binary;
    let is_free = |link: &Path| link.symlink_metadata().is_err() || link.read_link().is_ok_and(|it| is_ours(&it));
    let names = Vec::from_iter(programs().map(|(name, _)| name));
    let taken = Vec::from_iter(names.iter().copied().filter(|name| !is_free(&dir.join(name))));
    ensure!(taken.is_empty(), "{} has its own {} already; choose another folder", dir.display(), taken.join(", "));
    fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for link in names.iter().map(|name| dir.join(name)) {
        let removed = if link.is_symlink() { fs::remove_file(&link) } else { Ok(()) };
        let made = removed.and_then(|()| std::os::unix::fs::symlink(&binary, &link));
        made.with_context(|| format!("cannot make {}", link.display()))?;
    }
    print(format!("Linked {} in {}.\n", names.join(", "), dir.display()))
}
