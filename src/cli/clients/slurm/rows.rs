//! Jobs as Slurm lists them: a row for a job, for each run of an array, and for what of an array has not started.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::Method;

use super::given::Given;
use super::times::size;
use super::{Session, read};
use crate::formats::sbatch::paths::NO_INDEX;
use crate::formats::sbatch::values;
use crate::model::attempt::{Attempt, AttemptState, Cause};
use crate::model::batch::{ALLOCATED_BY, ALLOCATED_IN, DEFAULT_PARTITION, id_of_run, name_for_id};
use crate::model::job::{Job, JobState, Obstacle};
use crate::model::ranges::RangeSet;
use crate::model::spec::{Milestone, Run, TaskSpec};
use crate::model::sweep::{self, Sweep};
use crate::model::{MAX_PAGE_ITEMS, Page, hostlist};
use crate::service::outlines::Outline;

/// Each with its short name. Those after `NF` never occur here.
const STATES: &str = "PENDING=PD RUNNING=R SUSPENDED=S COMPLETING=CG CONFIGURING=CF COMPLETED=CD CANCELLED=CA FAILED=F \
    TIMEOUT=TO OUT_OF_MEMORY=OOM NODE_FAIL=NF PREEMPTED=PR BOOT_FAIL=BF DEADLINE=DL RESIZING=RS RESV_DEL_HOLD=RD \
    REQUEUED=RQ REQUEUE_FED=RF REQUEUE_HOLD=RH REVOKED=RV SIGNALING=SI SPECIAL_EXIT=SE STAGE_OUT=SO STOPPED=ST";
pub const ACTIVE: [&str; 5] = ["PENDING", "RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING"];

pub type Query = Vec<(&'static str, String)>;

fn states() -> impl Iterator<Item = (&'static str, &'static str)> {
    STATES.split_whitespace().filter_map(|entry| entry.split_once('='))
}

/// The long names of those that a list names in either way.
pub fn named_states(list: &str) -> Result<Vec<&'static str>> {
    let mut named = Vec::new();
    for name in list.split(',').map(str::to_ascii_uppercase) {
        let before = named.len();
        named.extend(states().filter(|(long, short)| [*long, *short, "ALL"].contains(&&*name)).map(|(long, _)| long));
        ensure!(named.len() > before, "Invalid job state specified: {}", name.to_ascii_lowercase());
    }
    Ok(named)
}

/// The id of none.
pub const NO_JOB: i64 = 0;

pub fn is_blank(list: &str) -> bool {
    list.chars().all(|c| c == ',' || c.is_whitespace())
}

/// `12`, `12_3`, `12_[1-5,9]` or `12.batch`.
pub struct Target {
    pub id: i64,
    pub values: Option<Vec<Sweep>>,
    pub step: Option<String>,
}

impl Target {
    /// An empty list is refused, since no targets would mean all jobs.
    pub fn list<'a>(lists: impl IntoIterator<Item = &'a str>) -> Result<Vec<Self>> {
        let mut is_inside = false;
        let mut is_between = |c: char| {
            is_inside = c == '[' || is_inside && c != ']';
            !is_inside && (c == ',' || c.is_whitespace())
        };
        let mut targets = Vec::new();
        for list in lists {
            ensure!(!is_blank(list), "Invalid job id {list}");
            for text in list.split(&mut is_between).filter(|text| !text.is_empty()) {
                targets.push(Self::read(text).with_context(|| format!("Invalid job id {text}"))?);
            }
        }
        Ok(targets)
    }

    /// For a listing, in which empty lists match no job.
    pub fn filter(lists: Vec<&str>) -> Result<Vec<Self>> {
        let mut targets = Self::list(lists.iter().copied().filter(|list| !is_blank(list)))?;
        if targets.is_empty() && !lists.is_empty() {
            targets.push(Self { id: NO_JOB, values: None, step: None });
        }
        Ok(targets)
    }

    fn read(text: &str) -> Option<Self> {
        let (job, step) = text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step.into())));
        let job = name_for_id(job);
        let (id, values) = job.split_once('_').unwrap_or((&job, "*"));
        let values = if values == "*" { None } else { Some(values::array(values).ok()?.ranges) };
        Some(Self { id: id.parse().ok().filter(|id| *id > 0)?, values, step })
    }

    pub fn has(&self, job: i64, value: Option<i64>) -> bool {
        let has_value = |values: &Vec<Sweep>| value.and_then(|value| sweep::subtask_among(values, value)).is_some();
        self.id == job && self.values.as_ref().is_none_or(has_value)
    }

    /// One None for the whole job.
    pub fn each_value(&self) -> Vec<Option<i64>> {
        let Some(ranges) = &self.values else { return vec![None] };
        ranges.iter().flat_map(|range| (1..=range.steps()).map(|subtask| Some(range.value(subtask)))).collect()
    }
}

impl Session {
    /// For `--user`, `--me` and `--name`.
    pub(super) async fn narrowed(&self, given: &Given) -> Result<Query> {
        let account = |user: &str| {
            let by_uid =
                user.parse().ok().and_then(|uid| nix::unistd::User::from_uid(nix::unistd::Uid::from_raw(uid)).ok()?);
            by_uid.map_or(user.to_owned(), |user| user.name)
        };
        let users = given.list("user|users|uid").map(|users| Vec::from_iter(users.into_iter().map(account)).join(","));
        let mut query = Query::from_iter(users.map(|users| ("accounts", users)));
        query.extend(given.list("name|jobname").map(|names| ("names", names.join(","))));
        if given.has("me") {
            query.push(self.own_jobs().await?);
        }
        Ok(query)
    }

    pub(super) async fn own_jobs(&self) -> Result<(&'static str, String)> {
        Ok(("owner", read(self.api.get(&["me"]).await?["name"].take())?))
    }

    /// As in Slurm, a filter alone does not reach for the jobs of others, which most people may not touch.
    pub(super) async fn within_reach(&self) -> Result<Option<(&'static str, String)>> {
        let mut me = self.api.get(&["me"]).await?;
        let is_operator = ["operator", "admin"].iter().any(|role| me["roles"].to_string().contains(role));
        Ok(if is_operator { None } else { Some(("owner", read(me["name"].take())?)) })
    }

    /// By their ids, each with all of its runs that the query admits. With no targets, all jobs that it admits.
    pub(super) async fn outlines(&self, query: &Query, targets: &[Target]) -> Result<BTreeMap<i64, Outline>> {
        // The API takes an empty filter for none.
        if query.iter().any(|(_, list)| is_blank(list)) {
            return Ok(BTreeMap::new());
        }
        let ids = Vec::from_iter(targets.iter().map(|target| target.id.to_string()));
        let mut batches = Vec::from_iter(ids.chunks(500).map(|ids| vec![("ids", ids.join(","))]));
        match targets {
            [] => batches.push(Vec::new()),
            [only] => batches[0].extend(only.values.as_ref().and_then(|ranges| match ranges[..] {
                [Sweep { start, end, .. }] if start == end => Some(("value", start.to_string())),
                _ => None,
            })),
            _ => {}
        }
        let mut found = BTreeMap::new();
        for batch in batches {
            let query = [query.clone(), batch].concat();
            for item in self.api.list(&self.in_cluster(&["outlines"]), &query, None).await?.items {
                let mut outline: Outline = read(item)?;
                while let Some(cursor) = outline.runs.next.take() {
                    let request = self.api.request(Method::GET, &self.in_job(outline.job.id, &["runs"])).query(&query);
                    let request = request.query(&[("cursor", cursor), ("limit", MAX_PAGE_ITEMS.to_string())]);
                    let Page { items, next } = read::<Page<Attempt>>(self.api.json(request).await?)?;
                    outline.runs.items.extend(items);
                    outline.runs.next = next;
                }
                // Slurm has no word for a job that has not been submitted.
                found.extend((!outline.job.facts.draft).then_some((outline.job.id, outline)));
            }
        }
        Ok(found)
    }

    pub(super) async fn outline(&self, id: i64) -> Result<Outline> {
        let mut found = self.outlines(&Query::new(), &[Target { id, values: None, step: None }]).await?;
        found.remove(&id).with_context(|| format!("Invalid job id {id}"))
    }

    /// Asks less and less often.
    pub(super) async fn wait_until(&self, id: i64, mut holds: impl FnMut(&Job) -> bool) -> Result<Job> {
        let began = std::time::Instant::now();
        let request = || self.api.request(Method::GET, &self.in_job(id, &[]));
        loop {
            let job = read(crate::cli::clients::api::persistently(async || self.api.json(request()).await).await?)?;
            if holds(&job) {
                return Ok(job);
            }
            tokio::time::sleep((began.elapsed() / 5).clamp(Duration::from_millis(20), Duration::from_secs(2))).await;
        }
    }
}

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

fn state_of_run(job: &Job, attempt: &Attempt) -> &'static str {
    match (attempt.state, attempt.cause) {
        (AttemptState::Running, _) if job.facts.obstacle == Some(Obstacle::Stopping) => "COMPLETING",
        (AttemptState::Running, _) if job.facts.suspended => "SUSPENDED",
        (AttemptState::Running, _) => "RUNNING",
        (AttemptState::Finished, _) => "COMPLETED",
        (AttemptState::Canceled, _) => "CANCELLED",
        (_, Some(Cause::TimeLimit)) => "TIMEOUT",
        (_, Some(Cause::OutOfMemory)) => "OUT_OF_MEMORY",
        (_, Some(Cause::NodeLost)) => "NODE_FAIL",
        _ => "FAILED",
    }
}

fn state_of_job(Outline { job, tasks, .. }: &Outline, attempt: Option<&Attempt>) -> &'static str {
    match job.state {
        JobState::Finished => "COMPLETED",
        JobState::Canceled => "CANCELLED",
        JobState::Failed | JobState::Unknown => {
            attempt.filter(|it| it.state == AttemptState::Failed).map_or("FAILED", |it| state_of_run(job, it))
        }
        JobState::Configuring | JobState::Queued => "PENDING",
        JobState::Running if job.facts.obstacle == Some(Obstacle::Stopping) => "COMPLETING",
        JobState::Running if job.facts.suspended => "SUSPENDED",
        JobState::Running if job.subtasks.running > 0 => "RUNNING",
        JobState::Running if job.cores_in_use == 0 && job.subtasks.queued > 0 => "PENDING",
        JobState::Running if *tasks > 1 => "RUNNING",
        JobState::Running if job.subtasks.queued > 0 => "CONFIGURING",
        JobState::Running => "COMPLETING",
    }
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
        states().find(|(long, _)| *long == self.state).map_or("", |(_, short)| short)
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

pub fn named_nodes(given: &Given, option: &str) -> Result<Option<Vec<String>>> {
    given.get(option).map(|list| hostlist::parse(list).map_err(anyhow::Error::msg)).transpose()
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
