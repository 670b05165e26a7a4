//! Signals for runs: those that someone sends, and those that a script asks to get before its time limit.

use jiff::{SignedDuration, Timestamp};

use super::cluster::Cluster;
use super::managing::Selection;
use crate::backend::{Error, conflict};
use crate::link::control::ToAgent;
use crate::model::command::{Reach, Signal};
use crate::model::step::RunId;
use crate::model::{AllocationKey, GrantKey, JobKey};

/// A run that is due for its warning from the start gets this long to set its handler up.
const SETTLING: SignedDuration = SignedDuration::from_secs(10);

impl Cluster {
    pub fn signal(&mut self, job: JobKey, selection: &Selection, signal: Signal, reach: Reach) -> Result<(), Error> {
        let mut running = self.grants_with(job, selection);
        running.retain(|(key, grant, subtasks)| {
            self.allocations[key].grants[grant].run.is_some_and(|it| subtasks.contains(&it.subtask))
        });
        if let Some(away) =
            running.iter().map(|(key, ..)| &self.members[&self.allocations[key].node]).find(|it| it.link.is_none())
        {
            return Err(Error::Unavailable(format!("{} is not connected, so no signal was sent.", away.node.name)));
        }
        running.iter().for_each(|(allocation, grant, _)| self.signal_run(*allocation, *grant, signal, reach));
        if running.is_empty() { conflict("Nothing of it is running.") } else { Ok(()) }
    }

    /// On all of its nodes, since each may have steps of it.
    fn signal_run(&mut self, first: AllocationKey, grant: GrantKey, signal: Signal, reach: Reach) {
        let it = &self.allocations[&first].grants[&grant];
        let Some(run) = it.run.map(|run| RunId { task: it.seat.task, subtask: run.subtask }) else { return };
        for allocation in [&[first], &it.others[..]].concat() {
            if let Some(node) = self.allocations.get(&allocation).map(|it| it.node) {
                self.tell(node, ToAgent::Signal { allocation, grant, run, signal, reach });
            }
        }
    }

    /// A warning for a node that is away waits for its return.
    pub fn warn_of_time_limits(&mut self, now: Timestamp) {
        let mut due = Vec::new();
        for (key, allocation) in &self.allocations {
            let job = &self.jobs[&allocation.job];
            // Only headers ask for warnings.
            for (grant_key, grant) in allocation.grants.iter().take_while(|_| job.spec.stated.is_some()) {
                let task = &job.spec.tasks[grant.seat.task as usize - 1];
                let Some(warning) = task.batch.as_ref().and_then(|batch| batch.warning) else { continue };
                let Some(run) = grant.run.filter(|run| !run.is_warned && job.stop().is_none()) else { continue };
                let own = task.time_limit_seconds.map(|limit| run.started_at + SignedDuration::from_secs(limit as i64));
                let horizon = now + SignedDuration::from_secs(warning.seconds_before.into());
                if own.into_iter().chain(job.deadline()).any(|deadline| deadline <= horizon)
                    && run.started_at + SETTLING <= now
                    && self.members[&allocation.node].link.is_some()
                {
                    due.push((*key, *grant_key, warning));
                }
            }
        }
        for (allocation, grant, warning) in due {
            let run = self.work(allocation).0.grants.get_mut(&grant).and_then(|grant| grant.run.as_mut());
            run.into_iter().for_each(|run| run.is_warned = true);
            self.signal_run(allocation, grant, warning.signal, warning.reach);
        }
    }
}
