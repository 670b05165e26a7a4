//! Jobs as Slurm lists them: a row for a job, for each run of an array, and for what of an array has not started.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;

use super::states::{ACTIVE, short_name, state_of_job, state_of_run};
use super::targets::Target;
use super::times::size;
use crate::formats::sbatch::paths::NO_INDEX;
use crate::model::attempt::Attempt;
use crate::model::batch::{ALLOCATED_BY, ALLOCATED_IN, DEFAULT_PARTITION, id_of_run};
use crate::model::hostlist;
use crate::model::job::{Job, Obstacle};
use crate::model::ranges::RangeSet;
use crate::model::spec::{Milestone, Run, TaskSpec};
use crate::model::sweep::{self, Sweep};
use crate::service::outlines::Outline;

#[derive(Clone)]
pub struct Row<'a> {
    pub of: &'a Outline,
    pub job: &'a Job,
    /// Of an array: one value, or a list of them.
    pub indexes: Option<String>,
    pub attempt: Option<&'a Attempt>,
    pub state: &'static str,
}

/// With `expands`, and for targets that name values, each run that has not started has a row too.
pub fn rows<'a>(of: &'a Outline, targets: &[Target], expands: bool) -> Vec<Row<'a>> {
    let job = &of.job;
    let is_wanted = |value| targets.is_empty() || targets.iter().any(|target| target.has(job.id, value));
    let row = |indexes, attempt, state| Row { of, job, indexes, attempt, state };
    if of.values.is_empty() || of.tasks > 1 {
        let attempt = of.runs.items.last().filter(|_| of.tasks == 1 && job.subtasks.queued == 0);
        return Vec::from_iter(is_wanted(None).then(|| row(None, attempt, state_of_job(of, attempt))));
    }
    let mut unstarted = [("PENDING", of.queued.clone()), ("CANCELLED", of.canceled.clone())];
    let mut rows = Vec::new();
    for attempt in &of.runs.items {
        unstarted.iter_mut().for_each(|(_, subtasks)| subtasks.remove(attempt.subtask..attempt.subtask + 1));
        let index = attempt.value.map(|value| value.to_string());
        rows.extend(is_wanted(attempt.value).then(|| row(index, Some(attempt), state_of_run(job, attempt))));
    }
    for (state, subtasks) in unstarted.into_iter().filter(|(_, subtasks)| !subtasks.is_empty()) {
        if expands || !is_wanted(None) {
            let values = subtasks.ranges().flatten().filter_map(|subtask| sweep::value_among(&of.values, subtask));
            rows.extend(values.filter(|it| is_wanted(Some(*it))).map(|it| row(Some(it.to_string()), None, state)));
        } else {
            let at_once = of.at_once.map(|most| format!("%{most}")).unwrap_or_default();
            rows.push(row(Some(format!("[{}{at_once}]", listed(&of.values, &subtasks))), None, state));
        }
    }
    rows
}

/// The values of these subtasks, as `1-5,9,20-90:5`.
fn listed(values: &[Sweep], subtasks: &RangeSet) -> String {
    let (mut before, mut parts) = (0, Vec::new());
    for range in values {
        for span in subtasks.within(before + 1..before + 1 + range.steps()).ranges() {
            let value = |subtask: u32| range.value(subtask - before).to_string();
            match (span.len(), range.step) {
                (2.., 1) => parts.push(format!("{}-{}", value(span.start), value(span.end - 1))),
                (11.., step) => parts.push(format!("{}-{}:{step}", value(span.start), value(span.end - 1))),
                _ => parts.extend(span.map(value)),
            }
        }
        before += range.steps();
    }
    parts.join(",")
}

impl Row<'_> {
    pub fn value(&self) -> Option<i64> {
        self.indexes.as_ref()?.parse().ok()
    }

    pub fn id(&self) -> String {
        self.indexes.as_ref().map_or(self.job.id.to_string(), |indexes| format!("{}_{indexes}", self.job.id))
    }

    /// What its runs have as `SLURM_JOB_ID`.
    pub fn raw_id(&self) -> String {
        id_of_run(self.job.id, self.value())
    }

    pub fn short_state(&self) -> &'static str {
        short_name(self.state)
    }

    pub fn has_ended(&self) -> bool {
        !ACTIVE.contains(&self.state)
    }

    /// One word.
    pub fn reason(&self) -> &'static str {
        match (self.state, self.job.facts.obstacle) {
            ("FAILED", _) if self.attempt.is_none_or(|it| it.cause.is_some()) => "JobLaunchFailure",
            // PSI/J stops at Slurm's `OutOfMemory`, which the state says anyway.
            ("FAILED" | "OUT_OF_MEMORY", _) => "NonZeroExitCode",
            ("TIMEOUT", _) => "TimeLimit",
            ("NODE_FAIL", _) => "NodeDown",
            ("PENDING", Some(obstacle)) => match obstacle {
                Obstacle::Stopping => "Cleaning",
                Obstacle::OwnHold => "JobHeldUser",
                Obstacle::OperatorsHold => "JobHeldAdmin",
                Obstacle::Jobs => "Dependency",
                Obstacle::JobsInVain => "DependencyNeverSatisfied",
                Obstacle::StartTime => "BeginTime",
                Obstacle::Pause => "PartitionDown",
                Obstacle::Room => "Resources",
                Obstacle::Turn => "Priority",
                Obstacle::OwnLimit => "JobArrayTaskLimit",
                Obstacle::SiteLimit => "AssociationResourceLimit",
                Obstacle::Licenses => "Licenses",
                Obstacle::Reservation => "Reservation",
                Obstacle::Nodes => "ReqNodeNotAvail",
            },
            _ => "None",
        }
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        self.of.batch.as_ref()?.env.get(name).map(String::as_str)
    }

    pub fn property(&self, name: &str) -> &str {
        self.of.properties.get(name).map_or("", String::as_str)
    }

    pub fn is_batch(&self) -> bool {
        self.of.tasks == 1 && self.property(ALLOCATED_BY).is_empty()
    }

    pub fn partition(&self) -> &str {
        let group = self.job.facts.node_groups.first().map(String::as_str);
        self.variable("SLURM_JOB_PARTITION").or(group).unwrap_or(DEFAULT_PARTITION)
    }

    pub fn hosts(&self) -> Vec<String> {
        match self.attempt {
            Some(attempt) => attempt.hosts.iter().map(|(name, _)| name.clone()).collect(),
            None if self.started_at().is_some() => hostlist::unfold(&self.job.nodes),
            None => Vec::new(),
        }
    }

    pub fn node_list(&self) -> String {
        hostlist::fold_in_order(self.hosts().iter().map(String::as_str))
    }

    /// For `--nodelist`.
    pub fn is_on_any(&self, names: &Option<Vec<String>>) -> bool {
        names.as_ref().is_none_or(|names| self.hosts().iter().any(|host| names.contains(&host.to_ascii_lowercase())))
    }

    pub fn nodes(&self) -> usize {
        Some(self.hosts().len()).filter(|count| *count > 0).unwrap_or(self.of.nodes as usize)
    }

    pub fn cores(&self) -> u32 {
        let in_all = self.job.cores.max(if self.of.tasks > 1 { self.job.cores_in_use } else { 0 });
        self.attempt.map_or(in_all, |attempt| attempt.hosts.iter().map(|(_, cores)| cores).sum())
    }

    pub fn processes(&self) -> String {
        self.variable("SLURM_NTASKS").map_or(self.nodes().to_string(), String::from)
    }

    /// Of all its nodes. None if it has the cores' share.
    pub fn memory_mb(&self) -> Option<u64> {
        let each = |name| self.variable(name)?.parse::<u64>().ok();
        let by_cores = each("SLURM_MEM_PER_CPU").map(|each| each * u64::from(self.cores()));
        by_cores.or(self.of.memory_mb.map(|each| each * self.nodes() as u64))
    }

    /// For each core if it was asked for so, and else for each node.
    pub fn least_memory(&self) -> String {
        let per_core = self.variable("SLURM_MEM_PER_CPU").and_then(|each| each.parse().ok());
        per_core.or(self.of.memory_mb).map_or("0".into(), size)
    }

    /// `cpu=4,gres/gpu=1,mem=2G,node=1`.
    pub fn resources(&self) -> String {
        let gpus = Some(self.job.facts.gpus).filter(|gpus| *gpus > 0).map(|gpus| format!("gres/gpu={gpus},"));
        let memory = self.memory_mb().map(|all| format!("mem={},", size(all)));
        format!("cpu={},{}{}node={}", self.cores(), gpus.unwrap_or_default(), memory.unwrap_or_default(), self.nodes())
    }

    pub fn started_at(&self) -> Option<Timestamp> {
        let of_job = self.job.started_at.filter(|_| self.indexes.is_none() && self.state != "PENDING");
        self.attempt.map(|attempt| attempt.started_at).or(of_job)
    }

    pub fn ended_at(&self) -> Option<Timestamp> {
        let of_run = self.attempt.filter(|_| self.indexes.is_some()).and_then(|attempt| attempt.ended_at);
        of_run.or(self.job.ended_at).filter(|_| self.has_ended())
    }

    /// When it started, or is expected to.
    pub fn start(&self) -> Option<Timestamp> {
        self.started_at().or(self.job.facts.expected_start_at)
    }

    /// When it ended, or must.
    pub fn end(&self) -> Option<Timestamp> {
        self.ended_at().or_else(|| self.start()?.checked_add(Duration::from_secs(self.of.time_limit_seconds?)).ok())
    }

    pub fn elapsed(&self) -> u64 {
        let until = self.ended_at().unwrap_or_else(Timestamp::now);
        self.started_at().map_or(0, |start| until.duration_since(start).as_secs().max(0).unsigned_abs())
    }

    pub fn eligible_at(&self) -> Timestamp {
        self.job.submitted_at.max(self.of.hold_until.unwrap_or_default())
    }

    /// In seconds, until its start.
    pub fn waited_since(&self, since: Timestamp) -> u64 {
        let until = self.started_at().or(self.ended_at()).unwrap_or_else(Timestamp::now);
        until.duration_since(since).as_secs().max(0).unsigned_abs()
    }

    /// Its code, and the signal that ended it.
    pub fn exit(&self) -> (i32, i32) {
        match self.attempt.map(|attempt| (attempt.exit_code, attempt.cause)) {
            Some((Some(code), None)) => (code, 0),
            Some((Some(code @ 129..), Some(_))) => (0, code - 128),
            _ => (i32::from(self.state == "FAILED"), 0),
        }
    }

    pub fn dependencies(&self) -> String {
        let each = self.of.depends_on.iter().filter(|_| self.job.facts.awaits_jobs).map(|dependency| {
            let kind = match dependency.until {
                Milestone::Started => "after",
                Milestone::Ended => "afterany",
                Milestone::Finished => "afterok",
                Milestone::Failed => "afternotok",
            };
            let is_vain = self.job.facts.obstacle == Some(Obstacle::JobsInVain);
            format!("{kind}:{}({})", dependency.job, if is_vain { "failed" } else { "unfulfilled" })
        });
        Vec::from_iter(each).join(",")
    }

    pub fn licenses(&self) -> String {
        Vec::from_iter(self.of.licenses.iter().map(|(name, count)| format!("{name}:{count}"))).join(",")
    }

    /// Its folder, and its files for input, output and errors. Empty for someone else's job.
    pub fn paths(&self) -> [String; 4] {
        let Some(Run { work_dir, stdin, stdout, stderr, .. }) = self.of.paths.clone() else {
            return Default::default();
        };
        let work_dir = self.of.properties.get(ALLOCATED_IN).cloned().unwrap_or(work_dir);
        let sweep = self.value().map(|value| Sweep { start: value as i32, end: value as i32, step: 1 });
        let task = TaskSpec { work_dir, stdin, stdout, stderr, sweep, ..TaskSpec::default() };
        let run = task.run(&self.job.id.to_string(), 1, 1).in_attempt(self.attempt);
        let whole = |path: &str| match path {
            "" => String::new(),
            _ => Path::new(&run.work_dir).join(path.replace("{value}", NO_INDEX)).to_string_lossy().into_owned(),
        };
        let errors = if run.stderr.is_empty() { &run.stdout } else { &run.stderr };
        [
            run.work_dir.clone(),
            whole(if run.stdin.is_empty() { "/dev/null" } else { &run.stdin }),
            whole(&run.stdout),
            whole(errors),
        ]
    }

    pub fn command(&self) -> String {
        let arguments = self.of.paths.as_ref().map_or("", |paths| &paths.command);
        format!("{}{} {arguments}", self.property(ALLOCATED_BY), self.property("script_file")).trim().into()
    }
}

pub fn or_null(text: impl Into<String>) -> String {
    Some(text.into()).filter(|text| !text.is_empty()).unwrap_or("(null)".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn what_is_listed_of_an_array_names_the_same_runs(step in 1..4u32, spans in prop::collection::vec((1..40u32, 1..15u32), 1..4)) {
            let values = [Sweep { start: 3, end: 3 + 24 * step as i32, step }, Sweep { start: 200, end: 240, step: 1 }];
            let mut subtasks = RangeSet::default();
            subtasks.extend(spans.into_iter().map(|(start, length)| start..start + length));
            let targets = Target::list([&*format!("7_[{}%2],8", listed(&values, &subtasks))]).unwrap();
            let expected = Vec::from_iter(subtasks.ranges().flatten().map(|it| sweep::value_among(&values, it)));
            prop_assert_eq!((targets.len(), targets[0].each_value()), (2, expected));
        }
    }
}
