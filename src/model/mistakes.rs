//! What is allowed in a job, but seldom meant.

use super::spec::{JobSpec, TaskKind};

impl JobSpec {
    /// Warnings about the task at `index`, as sentences.
    pub fn likely_mistakes(&self, index: usize) -> Vec<String> {
        let task = &self.tasks[index];
        let variables = task.env.iter().chain(self.env.iter().filter(|_| index == 0));
        let extended = variables.filter(|(name, value)| value.replace("${", "$").contains(&format!("${name}")));
        let mut warnings = Vec::from_iter(extended.map(|(name, _)| {
            format!(
                "${name} in the value of {name} is not expanded. To add to it, begin the command with export {name}=…"
            )
        }));
        if task.sweep.is_some()
            && task.command.match_indices("{value}").any(|(at, _)| !task.command[..at].ends_with('$'))
        {
            warnings.push("{value} is filled in only in paths. In a command, write $NODEHOUSE_VALUE.".into());
        }
        let is_lone_run = self.tasks.len() == 1 && task.sweep.is_none() && task.kind == TaskKind::Basic;
        if is_lone_run && self.min_units > Some(1) && task.units().1 == 1 && !self.run_until_canceled {
            warnings.push(
                "The job holds several units, but its one run gets only one of them. To run across them, as mpirun does, \
                 give the units of a run: --run-units, or among the options for the task."
                    .into(),
            );
        }
        warnings
    }
}
