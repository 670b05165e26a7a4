//! Which output files several runs of a job may write to. Those are only added to; any other is emptied by its run.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::files::name_of;
use super::spec::{JobSpec, Run, TaskKind, TaskSpec};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sharing {
    pub stdout: bool,
    pub stderr: bool,
}

impl Sharing {
    /// For each task. Paths that differ may still lead to one file, so two tasks share by its name alone.
    pub fn of(job: &JobSpec) -> Vec<Self> {
        let tasks: Vec<_> = (0..job.tasks.len()).map(|index| job.task(index)).collect();
        let mut writers = HashMap::<&str, usize>::new();
        for task in &tasks {
            let (stdout, stderr) = (name_of(&task.stdout), name_of(&task.stderr));
            *writers.entry(stdout).or_default() += 1;
            *writers.entry(stderr).or_default() += usize::from(stderr != stdout);
        }
        let is_shared = |task: &TaskSpec, written: &str, path: fn(Run) -> String| {
            let place = |number, subtask| {
                let run = task.run("0", number, subtask);
                let is_relative = !written.starts_with('/') && !written.starts_with("~/");
                (is_relative.then(|| run.work_dir.clone()), path(run))
            };
            task.batch.as_ref().is_some_and(|batch| batch.appends)
                || ((task.subtasks() > 1 || task.kind != TaskKind::Basic) && place(1, 1) == place(1, 2))
                || (writers[name_of(written)] > 1 && place(1, 1) == place(2, 1))
        };
        let sharing = |task: &TaskSpec| Self {
            stdout: is_shared(task, &task.stdout, |run| run.stdout),
            stderr: is_shared(task, &task.stderr, |run| run.stderr),
        };
        tasks.iter().map(sharing).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sweep::Sweep;

    #[test]
    fn a_file_is_shared_unless_its_path_tells_the_runs_apart() {
        let cases: [(&[&str], _, _, _); 10] = [
            (&["out"], 1, "", false),
            (&["out"], 9, "", true),
            (&["out-{value}"], 9, "", false),
            (&["out"], 9, "run-{value}", false),
            (&["/tmp/out"], 9, "run-{value}", true),
            (&["out", "./out"], 1, "", true),
            (&["one", "two"], 1, "", false),
            (&["out-{task}", "out-{task}"], 1, "", false),
            (&["out-{task}", "out-{task}"], 9, "", true),
            (&["{value}.log", "{value}.log"], 9, "", true),
        ];
        for (files, end, work_dir, expected) in cases {
            let sweep = Some(Sweep { start: 1, end, step: 1 });
            let tasks = files.iter().map(|file| TaskSpec { sweep, stdout: file.to_string(), ..TaskSpec::default() });
            let job = JobSpec { work_dir: work_dir.into(), tasks: tasks.collect(), ..JobSpec::default() };
            assert!(Sharing::of(&job).iter().all(|it| it.stdout == expected), "{files:?} {end} {work_dir}");
        }
    }
}
