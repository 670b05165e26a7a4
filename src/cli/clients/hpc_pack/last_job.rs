//! `!!`: the job of the last `job` command in this terminal's session, or else of the user's last anywhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::cli::clients::Session;

const KEPT_FOR: Duration = Duration::from_secs(7 * 86400);

fn files() -> Option<[PathBuf; 2]> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let folder = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?.join("nodehouse/last-job");
    // It is 0 under an init that made no session, and if a container was entered from outside. rustix rules that out.
    let session = nix::unistd::getsid(None).ok()?;
    Some([folder.join(session.to_string()), folder.join("any")])
}

impl Session {
    /// An id means something only in one cluster of one portal.
    fn scope(&self) -> String {
        format!("{} {} ", self.api.place(), self.cluster)
    }

    /// A home that cannot be written to costs only `!!`.
    pub(super) fn remember_job(&self, id: i64) {
        let Some([own, any]) = files() else { return };
        if let Some(folder) = own.parent().filter(|_| !own.exists()) {
            _ = fs::create_dir_all(folder);
            let is_old = |file: &Path| Some(file.metadata().ok()?.modified().ok()?.elapsed().ok()? > KEPT_FOR);
            let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
            all.filter(|file| is_old(file) == Some(true)).for_each(|file| _ = fs::remove_file(file));
        }
        [own, any].iter().for_each(|file| _ = fs::write(file, format!("{}{id}", self.scope())));
    }

    pub(super) fn job_id(&self, word: &str) -> Result<i64> {
        if word != "!!" {
            return word.parse().ok().with_context(|| format!("{word:?} is not a job's id"));
        }
        let noted = |file: PathBuf| fs::read_to_string(file).ok()?.strip_prefix(&self.scope())?.parse().ok();
        files()
            .into_iter()
            .flatten()
            .find_map(noted)
            .context("!! stands for the job of an earlier job command, and there was none")
    }
}
