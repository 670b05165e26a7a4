//! Stopping, holding and changing a job that has not ended.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::grant::{Cut, CutKind};
use super::job::{ActiveJob, Hold, Stop};
use super::records::Fate;
use super::rerunning::Rerun;
use crate::backend::{Error, JobOrder, conflict};
use crate::model::command::{Amendment, JobChange, JobCommand, JobPart, Manner};
use crate::model::job::JobEventKind;
use crate::model::node::Health;
use crate::model::spec::{JobSpec, TaskSpec};
use crate::model::{AllocationKey, GrantKey, Invalid, JobKey, check_label, sweep, units};

/// Subtasks, by their task.
pub type Selection = Vec<(u32, Range<u32>)>;

impl Cluster {
    pub async fn command_job(&mut self, order: &JobOrder) -> Result<Result<(), Error>> {
        match order.command {
            JobCommand::Requeue if order.part.is_whole() => {
                self.rerun(order.job.key, Rerun::All, &order.audit.actor).await
            }
            JobCommand::Requeue => self.rerun(order.job.key, Rerun::Part(order.part), &order.audit.actor).await,
            _ => Ok(self.command_active_job(order)),
        }
    }

    fn command_active_job(
        &mut self,
        JobOrder { job, command, part, manner, by_operator, audit }: &JobOrder,
    ) -> Result<(), Error> {
        let (key, by, now) = (job.key, &audit.actor, Timestamp::now());
        let Some(active) = self.jobs.get(&key) else { return conflict("The job has already ended.") };
        match *command {
            JobCommand::Cancel if part.is_whole() => {
                let earlier = active.stop().filter(|stop| matches!(stop, Stop::Cancel { .. })).cloned();
                if earlier.is_none() || manner.force {
                    self.stop_in_manner(key, earlier.unwrap_or(Stop::Cancel { by: manner.after(by) }), manner);
                }
                return Ok(());
            }
            _ if active.stop().is_some() => return conflict("The job is being stopped."),
            JobCommand::Cancel => {
                let kind = if manner.fail { CutKind::Fail } else { CutKind::Cancel };
                self.end_part(key, *part, Cut::new(kind, format!("Canceled by {}.", manner.after(by))), manner)?
            }
            JobCommand::Signal(signal, reach) => self.signal(key, &select(active, *part)?, signal, reach)?,
            _ if !part.is_whole() => return conflict("The built-in scheduler does this only for a whole job."),
            JobCommand::Hold | JobCommand::Release
                if !by_operator && active.memo.hold.as_ref().is_some_and(|it| it.is_imposed) =>
            {
                return conflict("An operator has held the job, so only an operator can release it.");
            }
            JobCommand::Hold if active.job.subtasks.queued == 0 => return conflict("Nothing of it is waiting."),
            JobCommand::Hold => {
                self.job(key).memo.hold = Some(Hold { by: by.clone(), is_imposed: *by_operator && *by != job.owner })
            }
            JobCommand::Release => {
                let spec = JobSpec { hold_until: None, ..JobSpec::clone(&active.spec) };
                self.job(key).memo.hold = None;
                self.set_spec(key, spec);
            }
            JobCommand::TimeLimit { seconds } => {
                // Others may have been planned around its end, and a template may have set it.
                if !by_operator && active.job.time_limit_seconds.is_some_and(|limit| limit < seconds) {
                    return conflict("Only an operator can give a job more time.");
                }
                self.set_spec(key, JobSpec { time_limit_seconds: Some(seconds), ..JobSpec::clone(&active.spec) });
                self.enforce_time_limit(key, now);
            }
            JobCommand::Requeue => unreachable!("it is for ended jobs too"),
        }
        self.log_change(key, by, &command.done_to(&part.of("the job")));
        Ok(())
    }

    pub fn log_change(&mut self, key: JobKey, by: &str, deed: &str) {
        self.batch.touched.jobs.insert(key);
        self.jobs[&key].log(JobEventKind::Changed, format!("{by} {deed}."), &mut self.batch.changes);
    }

    /// The grants that have any of these subtasks, each with those.
    pub fn grants_with(&self, job: JobKey, selection: &Selection) -> Vec<(AllocationKey, GrantKey, Range<u32>)> {
        let grants = self.jobs[&job]
            .allocations
            .iter()
            .flat_map(|key| self.allocations[key].grants.iter().map(move |it| (*key, it)));
        let chosen = grants.filter_map(|(allocation, (key, grant))| {
            let (_, subtasks) = selection.iter().find(|(task, it)| *task == grant.seat.task && grant.has_any_of(it))?;
            Some((allocation, *key, subtasks.clone()))
        });
        chosen.collect()
    }

    /// Says whether any of them was in a grant.
    pub fn cut_selection(&mut self, job: JobKey, selection: &Selection, cut: &Cut) -> bool {
        let grants = self.grants_with(job, selection);
        for (allocation, grant, subtasks) in grants.iter().cloned() {
            let is_repeated = |it: &Cut| (it.kind, it.is_forced, &it.subtasks) == (cut.kind, cut.is_forced, &subtasks);
            if !self.allocations[&allocation].grants[&grant].cuts.iter().any(is_repeated) {
                self.cut(allocation, grant, Cut { subtasks, ..cut.clone() });
            }
        }
        !grants.is_empty()
    }

    fn end_part(&mut self, key: JobKey, part: JobPart, cut: Cut, manner: &Manner) -> Result<(), Error> {
        if self.jobs[&key].job.facts.draft {
            return conflict("The job has not been submitted yet.");
        }
        let (selection, cut) = (select(&self.jobs[&key], part)?, Cut { is_forced: manner.force, ..cut });
        let mut has_effect = self.cut_selection(key, &selection, &cut);
        let job = self.job(key);
        for (task, subtasks) in &selection {
            let task = job.task(*task);
            let was_waiting = task.pending.count_in(subtasks.clone()) > 0;
            has_effect |= was_waiting;
            task.skip(subtasks.clone(), cut.kind == CutKind::Finish);
            if task.progress.counts.queued == 0 && has_effect {
                task.progress.reason.clear();
            }
            if was_waiting && cut.kind == CutKind::Fail {
                job.memo.first_failure.get_or_insert(format!("A task never ran. {}", cut.why));
            }
        }
        job.needs_review = true;
        if has_effect { Ok(()) } else { conflict("It has already ended.") }
    }

    pub async fn amend(&mut self, key: JobKey, amendment: Amendment, by: &str) -> Result<Result<(), Error>> {
        Ok(match (amendment, self.jobs.get(&key).map(ActiveJob::stop)) {
            (Amendment::RerunFailed { memory_mb }, _) => return self.rerun(key, Rerun::Failed { memory_mb }, by).await,
            (_, None) => conflict("The job has already ended."),
            (_, Some(Some(_))) => conflict("The job is being stopped."),
            (Amendment::Finish(..), _) if self.jobs[&key].job.started_at.is_none() => {
                conflict("It has not run yet. Cancel it instead.")
            }
            (Amendment::Finish(part, manner), _) if part.is_whole() => {
                self.stop_in_manner(key, Stop::Finish { by: manner.after(by) }, &manner);
                Ok(())
            }
            (Amendment::Finish(part, manner), _) => {
                let cut = Cut::new(CutKind::Finish, format!("Finished by {}.", manner.after(by)));
                let deed = format!("finished {}", part.of("the job"));
                self.end_part(key, part, cut, &manner).map(|()| self.log_change(key, by, &deed))
            }
            (Amendment::Revise { spec, warnings, submitted }, _) => {
                return self.revise(key, *spec, warnings, submitted).await;
            }
            (Amendment::AddTasks(tasks), _) => self.add_tasks(key, tasks, by),
            (Amendment::Change(change), _) => self.change(key, change, by),
        })
    }

    fn add_tasks(&mut self, key: JobKey, tasks: Vec<TaskSpec>, by: &str) -> Result<(), Error> {
        let (mut spec, count) = (JobSpec::clone(&self.jobs[&key].spec), units::count(tasks.len() as u64, "task"));
        spec.stated
            .iter_mut()
            .for_each(|it| it.tasks.extend(tasks.iter().map(|task| TaskSpec { batch: None, ..task.clone() })));
        spec.tasks.extend(tasks);
        self.check_and_set_spec(key, spec)?;
        self.log_change(key, by, &format!("added {count}"));
        Ok(())
    }

    fn change(&mut self, key: JobKey, change: JobChange, by: &str) -> Result<(), Error> {
        let JobChange { name, priority, hold_until, run_until_canceled, progress, progress_message, properties } =
            change;
        progress_message.iter().try_for_each(|message| check_label("progress_message", message))?;
        if progress > Some(100) {
            return Err(Invalid::new("progress", "Progress is from 0 to 100.").into());
        }
        let deeds = [
            name.as_ref().map(|name| format!("renamed the job to {name}")),
            priority.map(|priority| format!("set the priority to {priority}")),
            hold_until.map(|time| match time > Timestamp::now() {
                true => format!("held the job until {}", time.strftime("%Y-%m-%d %H:%M:%S UTC")),
                false => "let the job start at any time".into(),
            }),
            run_until_canceled.map(|is_on| {
                format!("let the job {}", if is_on { "run until it is canceled" } else { "end with its tasks" })
            }),
            properties.as_ref().map(|_| "changed the job's properties".into()),
        ];
        if deeds.iter().any(Option::is_some) {
            let mut spec = JobSpec::clone(&self.jobs[&key].spec);
            (spec.name, spec.priority, spec.hold_until) =
                (name.unwrap_or(spec.name), priority.or(spec.priority), hold_until.or(spec.hold_until));
            spec.run_until_canceled = run_until_canceled.unwrap_or(spec.run_until_canceled);
            spec.properties = properties.unwrap_or(spec.properties);
            let is_draft = self.jobs[&key].job.facts.draft;
            self.set_spec(key, if is_draft { spec.check_draft().map(|()| spec)? } else { spec.normalized()? });
            deeds.iter().flatten().for_each(|deed| self.log_change(key, by, deed));
        }
        let facts = &mut self.job(key).job.facts;
        facts.progress = progress.or(facts.progress);
        progress_message.into_iter().for_each(|message| facts.progress_message = message);
        Ok(())
    }

    fn check_and_set_spec(&mut self, key: JobKey, spec: JobSpec) -> Result<(), Error> {
        let job = &self.jobs[&key];
        let changed = self.draft(&job.job.owner, &job.job.account, spec.normalized()?);
        self.check_weight(job, changed.weight.saturating_sub(job.weight))?;
        self.check_fit(&changed, true)?;
        self.set_spec(key, JobSpec::clone(&changed.spec));
        Ok(())
    }

    pub fn set_spec(&mut self, key: JobKey, spec: JobSpec) {
        self.count_load(key, false);
        self.job(key).set_spec(spec);
        self.count_load(key, true);
        let job = &self.jobs[&key];
        self.batch.changes.specs.insert(key, job.spec.clone());
        self.batch.touched.allocations.extend(&job.allocations);
    }

    pub fn enforce_time_limit(&mut self, key: JobKey, now: Timestamp) {
        let deadline = self.jobs.get(&key).filter(|job| job.stop().is_none()).and_then(ActiveJob::deadline);
        if let Some(deadline) = deadline.filter(|deadline| *deadline <= now) {
            self.stop_job(key, Stop::TimeLimit, deadline);
        }
    }

    fn stop_in_manner(&mut self, key: JobKey, stop: Stop, manner: &Manner) {
        if manner.graceful && self.jobs[&key].stop().is_none() {
            return self.job(key).memo.graceful_stop = Some(stop);
        }
        if manner.force {
            self.job(key).memo.is_forced = true;
            self.jobs[&key].allocations.clone().into_iter().for_each(|held| self.work(held).0.told.forget_close());
        }
        self.stop_job(key, stop, Timestamp::now());
    }

    pub fn end_graceful_stop(&mut self, key: JobKey, now: Timestamp) {
        let job = &self.jobs[&key];
        let is_idle =
            || job.stop().is_none() && job.allocations.iter().all(|it| self.allocations[it].grants.is_empty());
        if let Some(stop) = job.memo.graceful_stop.clone().filter(|_| is_idle()) {
            self.stop_job(key, stop, now);
        }
    }

    pub fn stop_job(&mut self, key: JobKey, stop: Stop, at: Timestamp) {
        let (job, is_asked_for) = (&self.jobs[&key], stop.is_asked_for());
        if !job.allocations.is_empty() && !matches!(stop, Stop::Refused { .. }) {
            job.log(JobEventKind::Stopping, format!("Stopping. {}", job.explain(&stop)), &mut self.batch.changes);
        }
        self.job(key).set_stop(stop, at);
        for held in self.jobs[&key].allocations.clone() {
            let (allocation, ..) = self.work(held);
            allocation.is_closing |= !allocation.is_release;
            // Nobody should wait for a node that may never return. If it does, it kills what no longer counts.
            if is_asked_for && self.members[&self.allocations[&held].node].node.health != Health::Ok {
                self.end_allocation(held, &Fate::Stopped);
            }
        }
    }
}

/// A value with no task is looked for in every sweep.
pub fn select(job: &ActiveJob, JobPart { task, value }: JobPart) -> Result<Selection, Error> {
    let tasks = (1..).zip(&job.spec.tasks).filter(|(number, _)| task.is_none_or(|task| task == *number));
    let subtasks = |(number, spec): (u32, &TaskSpec)| match value {
        _ if !spec.kind.is_work() => None,
        Some(value) => sweep::subtask_among(spec.ranges(), value).map(|subtask| (number, subtask..subtask + 1)),
        None => Some((number, 0..u32::MAX)),
    };
    match (Vec::from_iter(tasks.filter_map(subtasks)), value) {
        (selection, _) if !selection.is_empty() => Ok(selection),
        (_, Some(value)) => Err(Invalid::new("value", format!("It has no run with the value {value}.")).into()),
        (_, None) => conflict("A task that prepares or releases nodes goes with its job."),
    }
}
