//! A job's page: why it waits or failed, its history, and which commands the viewer is offered.

use askama::Template;
use askama_web::WebTemplate;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use jiff::Timestamp;

use super::form::{Choice, choices, exact_memory, filled, priority_choices, word_choices};
use super::job_work::{View, Work};
use super::show::{Figure, JobSummary, Link, Moment, Tag, Word, seconds_between};
use super::viewer::Viewer;
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::cluster::Feature;
use crate::model::command::Signal;
use crate::model::job::{Job, JobEvent, JobEventKind, JobState, Task};
use crate::model::spec::TaskKind;
use crate::model::{Page, Paging};
use crate::service::output::OutputStream;
use crate::service::{Action, Result};
use crate::web::Portal;
use crate::web::request::{Path, Query};

const EVENTS_PER_PAGE: u32 = 20;

pub fn routes() -> Router<Portal> {
    Router::new().route("/clusters/{cluster}/jobs/{id}", get(show))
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
    let priorities = priority_choices(viewer.highest_priority(&service.settings(caller)?), job.priority);
    Ok(JobPage { viewer, job, ahead, priorities, history, work })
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
