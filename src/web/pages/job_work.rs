//! The part of a job's page that is for those who may read the job: its tasks, the map of a sweep, and one run.

use serde::Deserialize;

use super::form::{filled, number};
use super::graph::Graph;
use super::show::{Figure, Link, Tag};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::batch::{ALLOCATED_BY, ALLOCATED_IN};
use crate::model::job::{Job, JobState, Task, Tile};
use crate::model::spec::{JobSpec, KEPT_APART, Run, TaskKind, Unit};
use crate::model::typed::write_licenses;
use crate::model::{MAX_PAGE_ITEMS, Page, Paging};
use crate::service::output::OutputStream;
use crate::service::{Caller, Result, Service};

const TASKS_PER_PAGE: u32 = 24;
const RUNS_PER_PAGE: u32 = 10;

/// What is left out follows the job: to a failure, or else to what runs.
#[derive(Deserialize)]
pub struct View {
    task: Option<u32>,
    subtask: Option<u32>,
    /// A sweep's value as it was typed, in place of `subtask`.
    value: Option<String>,
    stream: Option<OutputStream>,
    /// Filters the runs.
    state: Option<AttemptState>,
    // The cursors of the runs, the tasks and the history.
    cursor: Option<String>,
    tasks: Option<String>,
    pub history: Option<String>,
}

/// The tasks, one of them, and one of its subtasks.
pub struct Work {
    pub spec: JobSpec,
    pub graph: Option<Graph>,
    pub tasks: Page<Task>,
    pub task: Task,
    pub map: Vec<Tile>,
    pub runs: Page<Attempt>,
    pub subtask: u32,
    pub run: Run,
    pub attempt: Option<Attempt>,
    pub stream: OutputStream,
}

impl Work {
    pub async fn load(service: &Service, caller: &Caller, job: &Job, view: View) -> Result<Self> {
        let (cluster, id) = (job.cluster.as_str(), job.id);
        let tasks = Paging { limit: Some(TASKS_PER_PAGE), cursor: view.tasks };
        let tasks = service.tasks(caller, cluster, id, &tasks).await?;
        let number = view.task.or_else(|| telling_task(&tasks.items)).unwrap_or(1);
        let mut task = service.task(caller, cluster, id, number).await?;
        let map = service.sweep_map(caller, cluster, id, number).await?;
        let runs = Paging { limit: Some(RUNS_PER_PAGE), cursor: view.cursor };
        let runs = service.attempts(caller, cluster, id, number, view.state, &runs).await?;
        let subtask = match view.value.and_then(|value| nearest_subtask(&task, &value)).or(view.subtask) {
            Some(subtask) => subtask.clamp(1, task.subtasks.total().max(1)),
            None => service.telling_subtask(caller, job, number).await?,
        };
        let attempt = service.latest_attempt(caller, job, number, subtask).await?;
        let spec = service.job_as_run(caller, job).await?;
        // Its own script only waits.
        if let Some((line, folder)) = spec.allocated_by().filter(|_| number == 1) {
            (task.spec.command, task.spec.script, task.spec.work_dir) = (line.into(), String::new(), folder.into());
        }
        let run = task.spec.run(&id.to_string(), number, subtask).in_attempt(attempt.as_ref());
        let stream = view.stream.unwrap_or(OutputStream::Stdout);
        let all = match spec.tasks.len() > tasks.items.len() {
            true => Some(service.tasks(caller, cluster, id, &Paging::first(MAX_PAGE_ITEMS)).await?),
            false => None,
        };
        let graph = Graph::of(&spec, &all.as_ref().unwrap_or(&tasks).items, number);
        // What is drawn task by task needs no pages.
        let tasks = all.filter(|_| graph.as_ref().is_some_and(|it| !it.has_groups)).unwrap_or(tasks);
        Ok(Self { spec, graph, tasks, task, map, runs, subtask, run, attempt, stream })
    }

    /// Whether it has a box of its own in the graph. Any other task has a card.
    pub fn is_drawn(&self, task: &Task) -> bool {
        task.spec.kind == TaskKind::Basic && self.graph.as_ref().is_some_and(|it| !it.has_groups)
    }

    /// What the job has asked for beyond the usual, as labels and values.
    pub fn wishes(&self) -> Vec<(&str, String)> {
        let it = &self.spec;
        let unit = if it.unit == Unit::Gpu { "GPU" } else { it.unit.as_str() };
        let size = match (it.min_units, it.max_units) {
            (None, None) if it.unit == Unit::Core => String::new(),
            (least, None) => format!("{} or more", least.unwrap_or(1).of(unit)),
            (least, Some(most)) if least.unwrap_or(1) == most => most.of(unit),
            (least, Some(most)) => format!("{} to {}", least.unwrap_or(1).grouped(), most.of(unit)),
        };
        let flags = [
            (it.exclusive, "exclusive"),
            (it.single_node, "single node"),
            (it.preemptable == Some(false), "not pre-emptable"),
            (it.run_until_canceled, "runs until canceled"),
            (it.fail_on_task_failure, "stops at a failure"),
            (it.notify.on_start, "tells of its start"),
            (it.notify.on_end, "tells of its end"),
        ];
        let all = [
            ("Template", it.template.clone()),
            ("Size", size),
            ("Node groups", it.node_groups.join(", ")),
            ("Only on", it.nodes.clone()),
            ("Not on", it.excluded_nodes.clone()),
            ("Reservation", it.reservation.clone()),
            ("Licences", write_licenses(&it.licenses)),
            ("Success", it.valid_exit_codes.clone()),
            ("Retries", filled(Some(it.retries).filter(|retries| *retries > 0), u32::from)),
            ("Options", Vec::from_iter(flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1)).join(", ")),
        ];
        let notes =
            it.properties.iter().chain(&self.task.spec.properties).map(|(name, value)| (name.as_str(), value.clone()));
        let notes = notes.filter(|(name, _)| ![ALLOCATED_BY, ALLOCATED_IN].contains(name));
        all.into_iter().chain(notes).filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The task's name if the job has several, and the value if it is a sweep.
    pub fn run_name(&self, job: &Job) -> String {
        let noun = if self.task.spec.sweep.is_some() { "value" } else { "run" };
        if let Some(value) = self.run.value.filter(|_| self.task.subtasks.total() == job.subtasks.total()) {
            return format!("{noun} {value}");
        }
        let task = if self.task.spec.name.is_empty() {
            format!("task {}", self.task.number)
        } else {
            self.task.spec.name.clone()
        };
        self.run.value.map_or(task.clone(), |value| format!("{task}, {noun} {value}"))
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.attempt.as_ref().filter(|attempt| !attempt.superseded)?.exit_code
    }

    pub fn output_url(&self, job: &Job) -> String {
        format!("/api/v1{}/output?task={}&subtask={}&stream={}", job.url(), self.task.number, self.subtask, self.stream)
    }

    /// Empty if the portal keeps the output.
    pub fn output_file(&self) -> &str {
        let is_apart = self.stream == OutputStream::Stderr && !self.run.stderr.is_empty();
        let file = if is_apart { &self.run.stderr } else { &self.run.stdout };
        if file == KEPT_APART { "" } else { file }
    }

    /// Of the chosen subtask. None if no command applies to it.
    pub fn run_state(&self) -> Option<JobState> {
        let current = self.attempt.as_ref().filter(|attempt| !attempt.superseded);
        match current.map(|attempt| attempt.state) {
            Some(AttemptState::Running) => Some(JobState::Running),
            Some(AttemptState::Failed) => Some(JobState::Failed),
            Some(AttemptState::Canceled) => Some(JobState::Canceled),
            Some(AttemptState::Finished | AttemptState::Lost) => None,
            None => {
                let tile = self.map.iter().find(|tile| (tile.first..=tile.last).contains(&self.subtask))?;
                (tile.subtasks.queued > 0 && self.task.state != JobState::Configuring).then_some(JobState::Queued)
            }
        }
    }

    /// The class, the sign and the title of a tile. One that stands for many subtasks shows the most pressing.
    pub fn tile(&self, tile: &Tile) -> (&'static str, &'static str, String) {
        let counts = tile.subtasks;
        let state = if counts.failed > 0 { JobState::Failed } else { counts.state() };
        let sign = match state {
            JobState::Running => "▸",
            JobState::Failed | JobState::Canceled | JobState::Unknown => state.look().1,
            _ => "",
        };
        let value = |subtask| filled(self.task.spec.value(subtask), i64::from);
        let title = match (tile.first == tile.last, counts.failed) {
            (true, _) => format!("{}: {state}", value(tile.first)),
            (false, 0) => format!("{} to {}: {state}", value(tile.first), value(tile.last)),
            (false, failed) => format!("{} to {}: {failed} failed", value(tile.first), value(tile.last)),
        };
        (if state == JobState::Queued { "" } else { state.look().0 }, sign, title)
    }
}

/// The first that failed, or else the first that runs, or else the last that ran.
fn telling_task(tasks: &[Task]) -> Option<u32> {
    let failed = tasks.iter().find(|task| task.subtasks.failed > 0);
    let running = || tasks.iter().find(|task| task.state == JobState::Running);
    let ran = || tasks.iter().rfind(|task| task.subtasks.finished > 0);
    failed.or_else(running).or_else(ran).or(tasks.first()).map(|task| task.number)
}

fn nearest_subtask(task: &Task, value: &str) -> Option<u32> {
    let value = number::<i64>(value.trim()).ok()?;
    let up_to_it = task.spec.ranges().iter().filter(|range| i64::from(range.start) <= value).map(|range| {
        let steps = value.saturating_sub(range.start.into()) / i64::from(range.step);
        steps.min(i64::from(range.steps()) - 1) as u32 + 1
    });
    task.spec.sweep.map(|_| up_to_it.sum::<u32>().max(1))
}
