//! Tasks and subtasks.

use std::ops::Range;

use tokio::io::AsyncReadExt;

use super::call::{Call, Notes, Wanted, date, unrecorded};
use super::jobs::{self, state_name};
use super::paging::{Window, sort_key};
use super::reply::Reply;
use crate::formats::hpc_pack::values::{self, write_flag};
use crate::formats::hpc_pack::{Properties, task};
use crate::model::attempt::Attempt;
use crate::model::command::JobPart;
use crate::model::job::{Job, JobState};
use crate::model::ranges::RangeSet;
use crate::model::spec::{JobSpec, KEPT_APART, TaskSpec};
use crate::model::typed::parse_list;
use crate::model::{Invalid, sweep};
use crate::service::output::{OutputQuery, OutputStream};
use crate::service::subtasks::TaskOutline;
use crate::service::{Error, Result};

const OUTPUT_BYTES: u64 = 4096;
const TASK_BITS: &str =
    "Configuring Submitted Validating Queued Dispatching Running Finishing Finished Failed Canceled";
const USUAL: &str = "TaskId,Name,State,CommandLine,ExitCode,ParentJobId,JobTaskId,InstanceId";

#[derive(Clone, Copy)]
pub struct Id {
    pub job: i64,
    pub task: u32,
    pub subtask: Option<u32>,
}

/// Rows that follow each other and are in one state: a task itself, or some of its subtasks.
struct Rows<'a> {
    of: &'a TaskOutline,
    subtasks: Option<Range<u32>>,
    state: JobState,
}

/// As in HPC Pack, a task has subtasks only once it has begun.
fn is_expanded(TaskOutline { task, .. }: &TaskOutline) -> bool {
    task.spec.value(1).is_some() && task.subtasks.queued < task.subtasks.total()
}

/// In HPC Pack only what never ran is canceled. What was cut short has failed.
fn rows_of(of: &TaskOutline, expanded: bool) -> Vec<Rows<'_>> {
    if !expanded {
        let has_failed = of.task.state == JobState::Canceled && !of.cut_short.is_empty();
        return vec![Rows { of, subtasks: None, state: if has_failed { JobState::Failed } else { of.task.state } }];
    }
    let mut states = of.states.clone();
    states.iter_mut().for_each(|(_, set)| of.cut_short.ranges().for_each(|range| set.remove(range)));
    let mut rows = Vec::new();
    for (state, set) in states.into_iter().chain([(JobState::Failed, of.cut_short.clone())]) {
        rows.extend(set.ranges().map(|range| Rows { of, subtasks: Some(range), state }));
    }
    rows.sort_by_key(|it| it.subtasks.as_ref().map(|range| range.start));
    rows
}

/// A job, read once for all of its rows.
struct Scene<'a> {
    call: &'a Call,
    job: Job,
    spec: JobSpec,
    outlines: Vec<TaskOutline>,
}

impl<'a> Scene<'a> {
    async fn load(call: &'a Call, id: i64, only: Option<u32>) -> Result<Self> {
        let job = call.service.job(&call.caller, &call.cluster, id).await?;
        let (spec, outlines) = call.service.task_outlines(&call.caller, &job, only).await?;
        Ok(Self { call, job, spec, outlines })
    }

    fn only(&self, id: Id) -> Result<&TaskOutline> {
        self.outlines.first().ok_or_else(|| no_task(id))
    }

    fn row(&self, id: Id) -> Result<Rows<'_>> {
        let outline = self.only(id)?;
        let holds =
            |rows: &Rows| id.subtask.is_none_or(|it| rows.subtasks.as_ref().is_some_and(|all| all.contains(&it)));
        let found = rows_of(outline, id.subtask.is_some() && is_expanded(outline)).into_iter().find(holds);
        found.ok_or_else(|| not_expanded(id))
    }

    /// What can be told without a look at its runs.
    fn settings(&self, rows: &Rows, subtask: Option<u32>) -> Properties {
        let (id, task) = (self.job.id, &rows.of.task);
        let mut all = Properties::from_iter([
            ("TaskId", format!("{id}.{}{}", task.number, subtask.map_or(String::new(), |it| format!(".{it}")))),
            ("ParentJobId", id.to_string()),
            ("JobTaskId", task.number.to_string()),
            ("InstanceId", subtask.unwrap_or(0).to_string()),
            ("State", state_name(rows.state)),
        ]);
        all.0.extend(task::describe(&task.spec, &self.spec).0);
        if let Some((subtask, value)) = subtask.and_then(|it| Some((it, task.spec.value(it)?))) {
            let run = task.spec.run(&id.to_string(), task.number, subtask);
            all.set("Name", sweep::replace_asterisks(&task.spec.name, value));
            all.set("CommandLine", run.command);
            all.set("StdInFilePath", run.stdin);
            all.set("StdOutFilePath", run.stdout);
            all.set("StdErrFilePath", if run.stderr == KEPT_APART { "" } else { &run.stderr });
            all.set("InstanceValue", value);
        }
        all
    }

    async fn describe(&self, rows: &Rows<'_>, subtask: Option<u32>, wanted: &Wanted) -> Result<Properties> {
        let (Call { service, caller, .. }, job, task) = (self.call, &self.job, &rows.of.task);
        let mut all = self.settings(rows, subtask);
        if wanted.are_among(&all) {
            return Ok(wanted.of(all));
        }
        let run = subtask.or(task.spec.value(1).is_none().then_some(1));
        let has_begun = !matches!(rows.state, JobState::Configuring | JobState::Queued);
        let (attempt, [started_at, ended_at]) = match run {
            _ if !has_begun => (None, [None; 2]),
            None => (None, service.task_span(caller, job, task.number).await?),
            Some(run) => {
                let attempt = service.latest_attempt(caller, job, task.number, run).await?.filter(|it| !it.superseded);
                let span = attempt.as_ref().map_or([None; 2], |it| [Some(it.started_at), it.ended_at]);
                (attempt, span)
            }
        };
        let (has_ended, attempt) = (rows.state.has_ended(), attempt.as_ref());
        let ended_at = ended_at.or(job.ended_at).filter(|_| has_ended);
        let of_run = |read: fn(&Attempt) -> Option<String>| attempt.and_then(read).unwrap_or_default();
        let reason = match (attempt, rows.state) {
            (Some(attempt), _) => attempt.reason.clone(),
            (None, JobState::Running | JobState::Finished) => String::new(),
            (None, _) => if task.reason.is_empty() { &job.reason } else { &task.reason }.clone(),
        };
        let previous = match started_at {
            Some(_) if has_ended => JobState::Running,
            _ if has_begun => JobState::Queued,
            _ => JobState::Configuring,
        };
        let more = Properties::from_iter([
            ("PreviousState", state_name(previous)),
            ("CreateTime", date(job.facts.created_at.unwrap_or(job.submitted_at))),
            ("SubmitTime", date((!job.facts.draft).then_some(job.submitted_at))),
            ("StartTime", date(started_at)),
            ("EndTime", date(ended_at)),
            ("ChangeTime", date(ended_at.or(started_at).unwrap_or(job.submitted_at))),
            ("HasRuntime", write_flag(task.spec.time_limit_seconds.is_some())),
            ("PendingReason", if has_ended { String::new() } else { reason.clone() }),
            ("ErrorMessage", if has_ended { reason } else { String::new() }),
            ("ExitCode", of_run(|it| it.exit_code.map(|code| code.to_string()))),
            ("AllocatedNodes", of_run(|it| Some(it.node.clone()))),
            ("TotalCpuTime", of_run(|it| Some(it.cpu_ms.to_string()))),
            ("MemoryUsed", of_run(|it| Some(it.peak_memory_kb.to_string()))),
        ]);
        all.0.extend(more.0.into_iter().chain(unrecorded(&["AllocatedCoreIds"])));
        if wanted.has("RequeueCount") {
            all.set("RequeueCount", service.times_rerun(caller, job, task.number, run).await?);
        }
        if wanted.has("Output") {
            let keeps_errors = task.spec.stderr == KEPT_APART;
            let kept = attempt.filter(|it| keeps_errors || task.spec.stdout.is_empty() && it.stdout.is_empty());
            all.set("Output", self.output(kept, keeps_errors.then_some(OutputStream::Stderr)).await?);
        }
        Ok(wanted.of(all))
    }

    async fn output(&self, attempt: Option<&Attempt>, stream: Option<OutputStream>) -> Result<String> {
        let (Call { service, caller, cluster, .. }, mut bytes) = (self.call, Vec::new());
        let Some(attempt) = attempt else { return Ok(String::new()) };
        let query =
            OutputQuery { task: Some(attempt.task), subtask: Some(attempt.subtask), stream, ..OutputQuery::default() };
        match service.output(caller, cluster, self.job.id, &query).await {
            Ok(output) => {
                _ = output.body.take(OUTPUT_BYTES).read_to_end(&mut bytes).await.map_err(anyhow::Error::from)?
            }
            // It is no longer kept.
            Err(Error::NotFound(_)) => {}
            Err(other) => return Err(other),
        }
        Ok(String::from_utf8_lossy(&bytes).into())
    }

    /// Those that pass `$filter`.
    async fn rows(&self) -> Result<Vec<Rows<'_>>> {
        let Call { service, caller, .. } = self.call;
        let terms = self.call.filter(&["TaskState", "TaskStates", "TaskIds", "TaskInstanceIds", "ChangeTimeFrom"])?;
        let states = terms
            .get("TaskState")
            .or(terms.get("TaskStates"))
            .map(|it| jobs::states("TaskState", it, TASK_BITS))
            .transpose()?;
        let [tasks, instances] = ["TaskIds", "TaskInstanceIds"].map(|name| terms.get(name).map(|it| numbers(name, it)));
        let (tasks, instances, since) = (tasks.transpose()?, instances.transpose()?, jobs::changed_since(&terms)?);
        let expands = self.call.parameter("expandParametric", values::flag)?.unwrap_or(true);
        let mut all = Vec::new();
        for outline in self.outlines.iter().filter(|it| tasks.as_ref().is_none_or(|ids| has(ids, it.task.number))) {
            let mut rows = rows_of(outline, expands && is_expanded(outline));
            rows.retain(|it| states.as_ref().is_none_or(|states| states.contains(&it.state)));
            if let Some(instances) = &instances {
                rows = narrowed(rows, instances, has(instances, 0));
            }
            if let Some(since) = since.filter(|since| self.job.submitted_at < *since) {
                let changed = service.subtasks_changed_since(caller, &self.job, outline.task.number, since).await?;
                // What never ran has no time of its own.
                let (canceled, others) = rows.into_iter().partition(|it| it.state == JobState::Canceled);
                rows = narrowed(others, &changed, !changed.is_empty());
                rows.extend(if self.job.ended_at.is_none_or(|end| end >= since) { canceled } else { Vec::new() });
                rows.sort_by_key(|it| it.subtasks.as_ref().map(|range| range.start));
            }
            all.extend(rows);
        }
        Ok(all)
    }
}

fn has(set: &RangeSet, number: u32) -> bool {
    set.count_in(number..number + 1) > 0
}

fn numbers(name: &str, list: &str) -> Result<RangeSet, Invalid> {
    let mut set = RangeSet::default();
    for item in parse_list(&list.replace(' ', ",")) {
        // A task's own id has its job's before it.
        let number = values::count(item.split('.').nth(1).unwrap_or(&item))
            .map_err(|why| Invalid::new("$filter", format!("{name}: {why}.")))?;
        set.insert(number..number + 1);
    }
    Ok(set)
}

fn narrowed<'a>(all: Vec<Rows<'a>>, subtasks: &RangeSet, keeps_whole_tasks: bool) -> Vec<Rows<'a>> {
    let narrow = |rows: Rows<'a>| match &rows.subtasks {
        Some(range) => {
            Vec::from_iter(subtasks.within(range.clone()).ranges().map(|it| Rows { subtasks: Some(it), ..rows }))
        }
        None => Vec::from_iter(keeps_whole_tasks.then_some(rows)),
    };
    all.into_iter().flat_map(narrow).collect()
}

fn no_task(id: Id) -> Error {
    Error::NotFound(format!("Job {} has no task {}.", id.job, id.task))
}

/// Clients look for these words.
fn not_expanded(Id { job, task, subtask }: Id) -> Error {
    let subtask = subtask.unwrap_or_default();
    Error::NotFound(format!(
        "There is no task {job}.{task}.{subtask}, or the specified subtask has not been expanded yet."
    ))
}

pub async fn list(call: &Call, id: i64) -> Result<Reply> {
    let (scene, window, wanted) = (Scene::load(call, id, None).await?, Window::of(call)?, call.wanted(USUAL));
    let (mut all, is_descending) = (scene.rows().await?, window.ascending == Some(false));
    if let Some(by) = call.query.get("sortTasksBy").filter(|by| !by.eq_ignore_ascii_case("TaskId")) {
        all.sort_by_cached_key(|rows| sort_key(&scene.settings(rows, None), by));
    }
    if is_descending {
        all.reverse();
    }
    let (span, mut total, mut page) = (window.span()?, 0, Vec::new());
    for rows in &all {
        let count = rows.subtasks.as_ref().map_or(1, |range| range.len() as u64);
        for place in (span.start.max(total)..span.end.min(total + count)).map(|row| (row - total) as u32) {
            let subtask =
                rows.subtasks.as_ref().map(|it| if is_descending { it.end - 1 - place } else { it.start + place });
            page.push(scene.describe(rows, subtask, &wanted).await?);
        }
        total += count;
    }
    Ok(window.counted(page, total)?)
}

pub async fn get(call: &Call, id: Id) -> Result<Reply> {
    let scene = Scene::load(call, id.job, Some(id.task)).await?;
    scene.describe(&scene.row(id)?, id.subtask, &call.wanted("")).await.map(Reply::properties)
}

pub async fn add(call: &Call, id: i64) -> Result<Reply> {
    let (Call { service, caller, cluster, .. }, mut new) = (call, TaskSpec::default());
    let warnings =
        task::apply(&mut new, &service.job_spec(caller, cluster, id).await?, &call.properties()?)?.strictly()?;
    let added = service.add_tasks(caller, cluster, id, vec![new]).await?;
    Ok(Reply::of(added.first_task).warning_of([warnings, added.warnings].concat()))
}

/// `edit` is given the task and its job.
async fn change(call: &Call, id: Id, edit: impl Fn(&mut TaskSpec, &JobSpec) -> Result<Vec<String>>) -> Result<Reply> {
    let of_job = |job: &mut JobSpec| {
        let index = (id.task as usize).wrapping_sub(1);
        let mut task = job.tasks.get(index).ok_or_else(|| no_task(id))?.clone();
        let warnings = edit(&mut task, job)?;
        job.tasks[index] = task;
        Ok(warnings)
    };
    Ok(Reply::done().warning_of(call.service.edit_job(&call.caller, &call.cluster, id.job, of_job).await?))
}

pub async fn set(call: &Call, id: Id) -> Result<Reply> {
    if id.subtask.is_some() {
        Scene::load(call, id.job, Some(id.task)).await?.row(id)?;
        return Err(Error::Conflict(
            "A subtask has its task's settings, which are fixed once the job has begun.".into(),
        ));
    }
    let given = call.properties()?;
    change(call, id, |it, job| Ok(task::apply(it, job, &given)?.strictly()?)).await
}

pub async fn command(call: &Call, id: Id, verb: &str) -> Result<Reply> {
    let task = call.service.task(&call.caller, &call.cluster, id.job, id.task).await?;
    let value = |subtask| task.spec.value(subtask).filter(|_| (1..=task.subtasks.total()).contains(&subtask));
    let value = id.subtask.map(|subtask| value(subtask).ok_or_else(|| not_expanded(id))).transpose()?;
    jobs::command(call, id.job, JobPart { task: Some(id.task), value }, verb).await
}

pub async fn notes(call: &Call, id: Id, notes: Notes) -> Result<Reply> {
    let task = call.service.task(&call.caller, &call.cluster, id.job, id.task).await?.spec;
    Ok(Reply::properties(notes.read(call, notes.among(&task.env, &task.properties))))
}

pub async fn set_notes(call: &Call, id: Id, notes: Notes) -> Result<Reply> {
    let given = call.properties()?;
    let edit = |task: &mut TaskSpec, _: &JobSpec| {
        notes.write(notes.among(&mut task.env, &mut task.properties), &given);
        Ok(Vec::new())
    };
    change(call, id, edit).await
}
