//! A job: why it waits or failed, its tasks, the map of a sweep, a run's output, and its history.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use jiff::Timestamp;
use serde::Deserialize;

use super::form::{Choice, choices, exact_memory, filled, number, priority_choices, word_choices};
use super::graph::Graph;
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word, seconds_between};
use super::viewer::Viewer;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::batch::{ALLOCATED_BY, ALLOCATED_IN};
use crate::model::cluster::Feature;
use crate::model::command::Signal;
use crate::model::job::{Job, JobEvent, JobEventKind, JobState, Task, Tile};
use crate::model::priority::Priority;
use crate::model::spec::{JobSpec, KEPT_APART, Run, TaskKind, Unit};
use crate::model::typed::write_licenses;
use crate::model::{MAX_PAGE_ITEMS, Page, Paging};
use crate::service::output::OutputStream;
use crate::service::{Action, Caller, Result, Service};
use crate::web::Portal;
use crate::web::request::{Path, Query};

const TASKS_PER_PAGE: u32 = 24;
const RUNS_PER_PAGE: u32 = 10;
const EVENTS_PER_PAGE: u32 = 20;

pub fn routes() -> Router<Portal> {
    Router::new().route("/clusters/{cluster}/jobs/{id}", get(show))
}

/// What is left out follows the job: to a failure, or else to what runs.
#[derive(Deserialize)]
struct View {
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
    history: Option<String>,
}

#[derive(Template, WebTemplate)]
#[template(path = "jobs/job.html")]
struct JobPage {
    viewer: Viewer,
    job: Job,
    ahead: u64,
    priorities: Vec<Choice>,
    history: Page<JobEvent>,
    /// None for a viewer who may see the job's state, but not what it runs, and for a job with no tasks yet.
    work: Option<Work>,
}

/// The tasks, one of them, and one of its subtasks.
struct Work {
    spec: JobSpec,
    graph: Option<Graph>,
    tasks: Page<Task>,
    task: Task,
    map: Vec<Tile>,
    runs: Page<Attempt>,
    subtask: u32,
    run: Run,
    attempt: Option<Attempt>,
    stream: OutputStream,
}

async fn show(
    State(portal): State<Portal>,
    viewer: Viewer,
    Path((cluster, id)): Path<(String, i64)>,
    Query(view): Query<View>,
) -> Result<JobPage> {
    let (service, caller) = (&portal.service, &viewer.caller);
    let job = service.job(caller, &cluster, id).await?;
    let events = Paging { limit: Some(EVENTS_PER_PAGE), cursor: view.history.clone() };
    let history = service.job_history(caller, &cluster, id, &events).await?;
    let ahead = service.jobs_ahead(caller, &job).await?.unwrap_or(0);
    let has_work = caller.may_for(Action::ReadJob, &job)
        && !(job.facts.draft && service.tasks(caller, &cluster, id, &Paging::first(1)).await?.items.is_empty());
    let work = if has_work { Some(Work::load(service, caller, &job, view).await?) } else { None };
    let highest = if caller.may(Action::RaisePriority) {
        Priority::HIGHEST
    } else {
        service.settings(caller)?.highest_user_priority
    };
    let priorities = priority_choices(highest, job.priority);
    Ok(JobPage { viewer, job, ahead, priorities, history, work })
}

impl Work {
    async fn load(service: &Service, caller: &Caller, job: &Job, view: View) -> Result<Self> {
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
            true => &service.tasks(caller, cluster, id, &Paging::first(MAX_PAGE_ITEMS)).await?,
            false => &tasks,
        };
        let graph = Graph::of(&spec, &Vec::from_iter(all.items.iter().map(|task| task.state)));
        Ok(Self { spec, graph, tasks, task, map, runs, subtask, run, attempt, stream })
    }

    /// What the job has asked for beyond the usual, as labels and values.
    fn wishes(&self) -> Vec<(&str, String)> {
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
    fn run_name(&self, job: &Job) -> String {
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

    fn exit_code(&self) -> Option<i32> {
        self.attempt.as_ref().filter(|attempt| !attempt.superseded)?.exit_code
    }

    fn output_url(&self, job: &Job) -> String {
        format!("/api/v1{}/output?task={}&subtask={}&stream={}", job.url(), self.task.number, self.subtask, self.stream)
    }

    /// Empty if the portal keeps the output.
    fn output_file(&self) -> &str {
        let is_apart = self.stream == OutputStream::Stderr && !self.run.stderr.is_empty();
        let file = if is_apart { &self.run.stderr } else { &self.run.stdout };
        if file == KEPT_APART { "" } else { file }
    }

    /// Of the chosen subtask. None if no command applies to it.
    fn run_state(&self) -> Option<JobState> {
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
    fn tile(&self, tile: &Tile) -> (&'static str, &'static str, String) {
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

impl JobPage {
    fn may(&self, action: Action) -> bool {
        self.viewer.caller.may_for(action, &self.job)
    }

    fn offers(&self, feature: Feature) -> bool {
        self.viewer.offers(&self.job.cluster, feature)
    }

    fn is_own(&self) -> bool {
        self.job.belongs_to(&self.viewer.caller.person)
    }

    fn has_several_tasks(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.spec.tasks.len() > 1)
    }

    fn can_clone(&self) -> bool {
        self.work.is_some() && !self.job.facts.external && self.is_repeatable()
    }

    fn is_repeatable(&self) -> bool {
        self.work.as_ref().is_none_or(|work| work.spec.check_repeatable().is_ok())
    }

    fn launch(&self) -> Option<&str> {
        self.work.as_ref().map(|work| work.spec.launch.as_str()).filter(|id| !id.is_empty())
    }

    fn shows_output(&self) -> bool {
        self.work.is_some() && (self.launch().is_none() || self.is_own() || self.job.state.has_ended())
    }

    fn can_save(&self) -> bool {
        self.can_clone() || self.is_own() && self.is_repeatable()
    }

    /// Where each task is a job of the scheduler's, they are requeued one by one.
    fn can_requeue(&self) -> bool {
        let is_in_parts = self.offers(Feature::Partitions) && self.has_several_tasks();
        let is_repeatable = !self.job.facts.draft && !is_in_parts && self.is_repeatable();
        self.job.state.can_requeue() && self.may(Action::RequeueJob) && is_repeatable
    }

    fn can_amend(&self) -> bool {
        self.offers(Feature::Workflows) && self.may(Action::ChangeJob)
    }

    fn can_add_tasks(&self) -> bool {
        let has_service = self.work.iter().flat_map(|work| &work.spec.tasks).any(|task| task.kind == TaskKind::Service);
        self.can_amend() && self.is_own() && !has_service
    }

    fn can_rerun_failed(&self) -> bool {
        self.can_amend()
            && self.is_repeatable()
            && self.job.subtasks.failed > 0
            && matches!(self.job.state, JobState::Running | JobState::Failed)
    }

    /// Twice what a run had.
    fn more_memory(&self) -> String {
        let stated = self.work.as_ref().and_then(|work| work.task.spec.memory_mb);
        filled(stated.or(Some(self.job.usage.held_memory_mb)).filter(|had| *had > 0), |had| exact_memory(had * 2))
    }

    fn hold_until(&self) -> Option<Timestamp> {
        self.work.as_ref()?.spec.hold_until.filter(|at| *at > Timestamp::now())
    }

    fn signals(&self) -> Vec<Choice> {
        word_choices(Signal::ALL, "")
    }

    /// For a command's dialog.
    fn task_choices(&self) -> Vec<Choice> {
        let tasks = self.work.iter().flat_map(|work| &work.tasks.items);
        let tasks = tasks.map(|task| (task.number.to_string(), format!("{}: {}", task.number, task.spec.summary())));
        choices([(String::new(), "All".into())].into_iter().chain(tasks), "")
    }

    fn time_limit_of_a_run(&self) -> Option<u64> {
        self.work.as_ref()?.task.spec.time_limit_seconds
    }

    /// This page with another task or subtask chosen.
    fn showing(&self, task: &Task, subtask: impl std::fmt::Display) -> String {
        let (task, subtask) = (task.number.to_string(), subtask.to_string());
        self.viewer.with_all(&[("task", &task), ("subtask", &subtask), ("value", "")])
    }

    /// At the pace so far. Several tasks have no common pace, and a requeued job's clock began again.
    fn time_left(&self) -> Option<String> {
        let (counts, task) = (self.job.subtasks, &self.work.as_ref()?.task);
        let is_first_go = self.history.next.is_none()
            && !self.viewer.has("history")
            && self.history.items.iter().all(|event| event.kind != JobEventKind::Requeued);
        let has_pace = counts.ended() >= counts.running.max(5) && counts.total() == task.subtasks.total();
        let so_far = self.job.run_seconds(Timestamp::now()).filter(|seconds| *seconds >= 3)?;
        (self.job.state == JobState::Running && is_first_go && has_pace)
            .then(|| so_far * u64::from(counts.total() - counts.ended()) / u64::from(counts.ended()))
            .map(|left| if left < 60 { left.max(1) } else { left.next_multiple_of(60) }.duration())
    }

    fn cpu_percent(&self) -> u64 {
        100 * self.job.usage.cpu_ms / self.job.usage.core_ms.max(1)
    }
}

fn run_time(attempt: &Attempt) -> String {
    seconds_between(attempt.started_at, attempt.ended_at.unwrap_or_else(Timestamp::now)).duration()
}
