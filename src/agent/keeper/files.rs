//! The files that a user names for output. Each attempt empties its own file, but a file that
//! several runs may share is only ever added to.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::Mutex;

use rustix::fs::OFlags;

use super::output::last_lines;
use crate::agent::os::cause;
use crate::model::attempt::MAX_ERROR_BYTES;
use crate::model::spec::{Run, TaskSpec};

const MAX_REMEMBERED_FILES: usize = 16_384;

/// Whether other runs of the job may write to the same file.
#[derive(Debug, PartialEq)]
pub struct Sharing {
    pub stdout: bool,
    pub stderr: bool,
}

impl Sharing {
    pub fn of(task: u32, spec: &TaskSpec) -> Self {
        let is_shared = |path: fn(&Run) -> &str| {
            let place = |task, subtask| {
                let run = spec.run("0", task, subtask);
                let is_relative = !path(&run).starts_with('/') && !path(&run).starts_with("~/");
                (path(&run).to_owned(), is_relative.then_some(run.work_dir))
            };
            (spec.subtasks() > 1 && place(task, 1) == place(task, 2)) || (task > 1 && place(task, 1) == place(1, 1))
        };
        let appends = spec.batch.as_ref().is_some_and(|batch| batch.appends);
        Self { stdout: appends || is_shared(|run| &run.stdout), stderr: appends || is_shared(|run| &run.stderr) }
    }
}

/// The shared files that this keeper has opened, which even the job's first task must not empty.
#[derive(Default)]
pub struct SharedFiles(Mutex<HashSet<(u64, u64)>>);

pub struct OutputFile {
    path: PathBuf,
    file: File,
    /// Where this run's part begins, in a regular file.
    start: Option<u64>,
}

impl OutputFile {
    /// An error is a sentence for the user.
    pub fn open(path: PathBuf, is_shared: bool, shared: &SharedFiles, node: &str) -> Result<Self, String> {
        // Opened here, these would be the keeper's own, and the output would be lost.
        if ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self"].iter().any(|own| path.starts_with(own)) {
            return Err(format!(
                "{} cannot be an output file. Name none, and the portal keeps the output.",
                path.display()
            ));
        }
        let open = || {
            // Without O_NONBLOCK, a FIFO that nobody reads would block here for ever.
            let file = File::options()
                .append(true)
                .create(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(&path)?;
            rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
            let status = file.metadata()?;
            let mut start = status.is_file().then_some(status.len());
            let mut shared = shared.0.lock().expect("a panic ends the keeper");
            let identity = (status.dev(), status.ino());
            if is_shared && shared.len() < MAX_REMEMBERED_FILES {
                shared.insert(identity);
            } else if !is_shared && start > Some(0) && !shared.contains(&identity) {
                file.set_len(0)?;
                start = Some(0);
            }
            io::Result::Ok((file, start))
        };
        let (file, start) = open().map_err(|error| {
            let why = match error.raw_os_error() {
                Some(libc::ENOENT) => "its folder does not exist".into(),
                Some(libc::ENXIO) => "it is a pipe or device that nothing reads".into(),
                _ => cause(&error),
            };
            format!("The output file {} cannot be written on {node}: {why}.", path.display())
        })?;
        Ok(Self { path, file, start })
    }

    pub fn descriptor(&self) -> io::Result<OwnedFd> {
        self.file.try_clone().map(OwnedFd::from)
    }

    /// Of what was written since the file was opened.
    pub fn last_lines(&self) -> String {
        let read = |start: u64| {
            let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path).ok()?;
            let from = file.metadata().ok()?.len().saturating_sub(MAX_ERROR_BYTES as u64).max(start);
            let mut tail = [0; MAX_ERROR_BYTES];
            let length = file.read_at(&mut tail, from).ok()?;
            Some(last_lines(&tail[..length], from > start))
        };
        self.start.and_then(read).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sweep::Sweep;

    #[test]
    fn a_file_is_shared_unless_its_path_tells_the_runs_apart() {
        let cases = [
            (1, 1, "", "out", false),
            (1, 9, "", "out", true),
            (1, 9, "", "out-{value}", false),
            (1, 9, "run-{value}", "out", false),
            (1, 9, "run-{value}", "/tmp/out", true),
            (2, 1, "", "out", true),
            (2, 1, "", "out-{task}", false),
            (2, 9, "", "out-{task}", true),
        ];
        for (task, end, work_dir, stdout, expected) in cases {
            let sweep = Some(Sweep { start: 1, end, step: 1 });
            let spec = TaskSpec { sweep, work_dir: work_dir.into(), stdout: stdout.into(), ..TaskSpec::default() };
            assert_eq!(Sharing::of(task, &spec).stdout, expected, "{task} {end} {work_dir} {stdout}");
        }
    }
}
