//! What people ask of Slurm's jobs. Each command is followed by a look, so that its effect shows at once.

use jiff::Timestamp;

use super::job::Tracked;
use super::part::{MISSING, Part};
use super::tools::Failure;
use super::{Slurm, rows, unrecorded};
use crate::backend::{Entrance, Error, JobOrder, conflict};
use crate::link::worker::Run;
use crate::model::command::{JobCommand, Reach, Signal};
use crate::model::job::{Job, JobEventKind, JobState};
use crate::model::ranges::RangeSet;
use crate::model::{JobKey, hostlist};
use crate::store::changes::Changes;

/// As many as scancel has under way.
const SIGNALS_AT_ONCE: usize = 10;

/// Some subtasks of a part, or with none, all of it.
type Target<'a> = (&'a Part, Vec<u32>);

impl Slurm {
    pub(super) async fn obey(&self, order: JobOrder) -> Result<(), Error> {
        let JobOrder { job, command, part, audit, .. } = &order;
        // After an outage, its id may be another job's.
        if !self.known().status.problem.is_empty() {
            self.look_at(job.key, &self.with_job(job, |tracked| Ok(ids(tracked))).await?).await;
        }
        let (calls, ids) =
            self.with_job(job, |tracked| Ok((self.calls(*command, &targets(tracked, &order)?), ids(tracked)))).await?;
        let mut done = Ok(());
        for call in calls {
            done = done.and(self.call(&order, call).await);
            if matches!(done, Err(Failure::Unsent(_) | Failure::Unanswered(_))) {
                break;
            }
        }
        // Of an array, Slurm tells the outcome for each element, and fails if any has ended.
        let is_partial = matches!(&done, Err(Failure::Refused(words)) if words.contains("No error"));
        if done.is_ok() || is_partial {
            let is_whole_cancel = matches!(command, JobCommand::Cancel) && part.is_whole();
            self.record(&order, is_whole_cancel.then(|| order.manner.after(&audit.actor))).await.map_err(unrecorded)?;
        }
        self.look_at(job.key, &ids).await;
        match (done, command) {
            (Err(Failure::Refused(words)), JobCommand::Requeue) if words.contains("Invalid job id") => {
                let some = if is_partial { "Some of its runs were requeued. " } else { "" };
                Err(Error::Conflict(format!(
                    "{some}Slurm requeues only runs that had started, for some minutes after their end. Submit the rest again. It said: {words}"
                )))
            }
            (Err(Failure::Refused(words)), JobCommand::TimeLimit { .. }) if is_denial(&words) => {
                Err(Error::Conflict(format!("Slurm lets only its operators raise a time limit. It said: {words}")))
            }
            (Err(Failure::Refused(words)), _) if is_partial => {
                let is_harmless = |outcome: &str| outcome.contains("No error") || outcome.contains("already finished");
                let partly = || Error::Conflict(format!("Slurm did that for only some of its runs. It said: {words}"));
                words.split(". ").all(is_harmless).then_some(()).ok_or_else(partly)
            }
            (done, _) => Ok(done?),
        }
    }

    /// Only Slurm's operators may raise a limit or lift an administrator's hold. The cluster's account may be one.
    async fn call(&self, order: &JobOrder, call: Run) -> Result<(), Failure> {
        if order.by_operator {
            match self.tools.query_as(&self.tools.config.account, call.clone()).await {
                Err(Failure::Refused(words)) if is_denial(&words) => {}
                outcome => return outcome.map(drop),
            }
        }
        self.tools.query_as(&order.job.account, call).await.map(drop)
    }

    fn calls(&self, command: JobCommand, targets: &[Target]) -> Vec<Run> {
        let names: Vec<_> = targets.iter().map(|(part, subtasks)| name(part, subtasks)).collect();
        let scontrol = |verb: &str| vec![self.tools.command("scontrol", [verb, &names.join(",")])];
        match command {
            JobCommand::Cancel => vec![self.tools.command("scancel", names)],
            JobCommand::Hold => scontrol("uhold"),
            JobCommand::Release => scontrol("release"),
            JobCommand::Requeue => scontrol("requeue"),
            JobCommand::TimeLimit { seconds } => {
                let (jobs, limit) =
                    (format!("JobId={}", names.join(",")), format!("TimeLimit={}", seconds.div_ceil(60)));
                vec![self.tools.command("scontrol", ["update".into(), jobs, limit])]
            }
            JobCommand::Signal(signal, reach) => {
                targets.iter().flat_map(|it| self.signalling(signal, reach, it)).collect()
            }
        }
    }

    /// While some of an array waits, Slurm delivers a signal and yet tells scancel to try again, which would repeat it.
    /// So scancel is stopped once it has said that of each run.
    fn signalling(&self, signal: Signal, reach: Reach, (part, subtasks): &Target) -> Vec<Run> {
        let flag = match reach {
            Reach::All => Some("--full"),
            Reach::Script => Some("--batch"),
            Reach::Steps => None,
        };
        let scancel = |subtasks: &[u32]| {
            self.tools.command(
                "scancel",
                flag.map(String::from).into_iter().chain([format!("--signal={signal}"), name(part, subtasks)]),
            )
        };
        if part.counts().queued == 0 {
            return vec![scancel(subtasks)];
        }
        let once = |subtasks: &[u32]| {
            let mut run = scancel(subtasks);
            run.args.insert(0, "--verbose".into());
            Run { enough: Some(("transitional state".into(), subtasks.len())), ..run }
        };
        subtasks.chunks(SIGNALS_AT_ONCE).map(once).collect()
    }

    async fn with_job<T>(&self, job: &Job, read: impl FnOnce(&Tracked) -> Result<T, Error>) -> Result<T, Error> {
        let mut ledger = self.ledger.lock().await;
        ledger.recall([job.id]).await.map_err(unrecorded)?;
        read(
            ledger
                .jobs
                .get(&job.key)
                .ok_or_else(|| Error::Conflict("Slurm has given its id to another job.".into()))?,
        )
    }

    async fn record(&self, order: &JobOrder, canceled_by: Option<String>) -> anyhow::Result<()> {
        let JobOrder { job, command, part, audit, .. } = order;
        let (mut ledger, mut changes) = (self.ledger.lock().await, Changes::default());
        ledger.begin().await?;
        ledger.recall([job.id]).await?;
        if let Some(tracked) = ledger.jobs.get_mut(&job.key) {
            tracked.memo.canceled_by = canceled_by.or(tracked.memo.canceled_by.take());
            tracked.log(
                audit.at,
                JobEventKind::Changed,
                format!("{} {}.", audit.actor, command.done_to(&part.of("the job"))),
                &mut changes,
            );
        }
        changes.audit.push(audit.clone());
        ledger.commit([job.key], changes).await
    }

    /// If this fails, the poller catches up.
    pub(super) async fn look_at(&self, key: JobKey, ids: &[i64]) {
        let sighting = self.sighting(Timestamp::now(), None);
        if let Ok(answer) = rows::ask_queue(&self.tools, Some(ids)).await
            && let Ok(rows) = answer.queue()
            && let Err(error) = self.ledger.lock().await.learn(rows, sighting, Some(key)).await
        {
            unrecorded(error);
        }
    }

    pub(super) async fn entrance_of(&self, job: &Job, node: Option<&str>) -> Result<Entrance, Error> {
        let run_there = |tracked: &Tracked| {
            let runs = tracked.memo.parts.iter().flat_map(|part| part.runs.values());
            let mut places =
                runs.flat_map(|run| hostlist::unfold(&run.nodes).into_iter().map(|name| (run.own_id, name)));
            let on = node.map(|node| format!(" on {node}")).unwrap_or_default();
            places
                .find(|(_, name)| node.is_none_or(|node| node == name))
                .ok_or_else(|| Error::Conflict(format!("Job {} is not running{on}.", job.id)))
        };
        let (id, name) = self.with_job(job, run_there).await?;
        let config = &self.tools.config;
        let variables = config
            .env
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .chain(config.path.iter().map(|path| format!("PATH={path}")));
        let srun = format!("srun --jobid={id} --overlap --nodes=1 --ntasks=1 --nodelist={name} --pty");
        let through =
            ["/usr/bin/env".into()].into_iter().chain(variables).chain(srun.split(' ').map(String::from)).collect();
        Ok(Entrance { login_node: self.tools.login_node().await?, node: name, through })
    }
}

pub(super) fn is_denial(words: &str) -> bool {
    words.contains("permission denied") || words.contains("Invalid user id")
}

fn ids(tracked: &Tracked) -> Vec<i64> {
    tracked.memo.parts.iter().map(|part| part.id).collect()
}

fn targets<'a>(
    tracked: &'a Tracked,
    JobOrder { job, command, part: wanted, .. }: &JobOrder,
) -> Result<Vec<Target<'a>>, Error> {
    use JobState::*;
    // Slurm would split an array into its elements if they were named, so that is done only where it must be.
    let (states, names_elements, nothing): (&[JobState], _, _) = match command {
        JobCommand::Cancel | JobCommand::TimeLimit { .. } => (&[Queued, Running], false, "It has already ended."),
        JobCommand::Hold | JobCommand::Release => (&[Queued], false, "Nothing of it is waiting."),
        JobCommand::Signal(..) => (&[Running], true, "Nothing of it is running."),
        JobCommand::Requeue if tracked.memo.parts.len() > 1 && wanted.is_whole() => {
            return conflict(
                "Slurm cannot requeue several tasks in their order. Requeue one task, and those that wait for it once it has finished; or clone the job.",
            );
        }
        JobCommand::Requeue if job.state == Queued => return conflict("The job is queued. It has not run yet."),
        JobCommand::Requeue => (
            &[Running, Failed, Canceled],
            true,
            "Nothing of it runs, failed or was canceled. Clone it to run it again.",
        ),
    };
    let mut targets = Vec::new();
    let first_sweep = tracked.memo.parts.iter().find(|part| part.is_array()).map_or(1, |part| part.task);
    let task = wanted.task.or(wanted.value.map(|_| first_sweep));
    for part in tracked.memo.parts.iter().filter(|part| task.is_none_or(|task| task == part.task)) {
        // Its id may be another job's by now.
        if part.missing.is_some() && part.reason == MISSING {
            return conflict(MISSING);
        }
        if wanted.value.is_some() && !part.is_array() {
            return conflict("That task is not a sweep, so it has no values.");
        }
        let is_wanted = |subtask: &u32| wanted.value.is_none_or(|wanted| Some(wanted) == part.value(*subtask));
        if let Some(value) = wanted.value.filter(|_| !(1..=part.counts().total()).any(|subtask| is_wanted(&subtask))) {
            return conflict(&format!("It has no run with the value {value}."));
        }
        let subtasks: Vec<_> = part.in_states(states).ranges().flatten().filter(is_wanted).collect();
        if !subtasks.is_empty() {
            targets.push((part, if names_elements || wanted.value.is_some() { subtasks } else { Vec::new() }));
        }
    }
    if targets.is_empty() { conflict(nothing) } else { Ok(targets) }
}

/// What Slurm calls a target.
fn name(part: &Part, subtasks: &[u32]) -> String {
    let mut indexes = RangeSet::default();
    indexes
        .extend(subtasks.iter().filter_map(|subtask| part.value(*subtask)).map(|index| index as u32..index as u32 + 1));
    if indexes.is_empty() { part.id.to_string() } else { format!("{}_[{indexes}]", part.id) }
}
