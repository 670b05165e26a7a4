//! Jobs as a list of the queue shows them: with what they ask for, and the state and place of each run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::JobFilter;
use super::{Action, Caller, Result, Service};
use crate::model::attempt::{Attempt, AttemptState};
use crate::model::batch::Batch;
use crate::model::job::Job;
use crate::model::ranges::RangeSet;
use crate::model::spec::{JobDependency, Run};
use crate::model::sweep::{self, Sweep};
use crate::model::{Page, Paging};

/// Of each job in a list.
const FIRST_RUNS: u32 = 50;

/// A job and its first task. Paths, arguments, properties and errors are only for those who may read the job.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Outline {
    pub job: Job,
    pub tasks: u32,
    /// The fewest nodes of a run.
    pub nodes: u32,
    /// For each unit.
    pub memory_mb: Option<u64>,
    /// Of a run, or else of the job.
    pub time_limit_seconds: Option<u64>,
    /// The most runs at a time.
    pub at_once: Option<u32>,
    pub rerunnable: bool,
    pub exclusive: bool,
    pub depends_on: Vec<JobDependency>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub hold_until: Option<Timestamp>,
    pub reservation: String,
    pub licenses: BTreeMap<String, u32>,
    pub required_nodes: String,
    pub excluded_nodes: String,
    pub batch: Option<Batch>,
    pub properties: BTreeMap<String, String>,
    /// With its placeholders, and the script's arguments as its command.
    pub paths: Option<Run>,
    /// The values of its subtasks, in order. Empty unless it is a sweep.
    pub values: Vec<Sweep>,
    /// Subtasks, as `1-5,9`. Some may be among the runs by now, which then count.
    #[schema(value_type = String)]
    pub queued: RangeSet,
    #[schema(value_type = String)]
    pub canceled: RangeSet,
    /// The first of the attempts that count.
    pub runs: Page<Attempt>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    /// Only runs in this state.
    pub run_state: Option<AttemptState>,
    /// Of a sweep, only the run with this value.
    pub value: Option<i64>,
}

impl Service {
    pub async fn outlines(
        &self,
        caller: &Caller,
        cluster: &str,
        (jobs, runs): (&JobFilter, &RunFilter),
        paging: &Paging,
    ) -> Result<Page<Outline>> {
        let Page { items: jobs, next } = self.jobs(caller, Some(cluster), jobs, paging).await?;
        let mut items = Vec::new();
        for job in jobs {
            items.push(self.outline(caller, job, runs).await?);
        }
        Ok(Page { items, next })
    }

    /// The rest of an outline's runs, for anyone whose list has the job.
    pub async fn runs(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        filter: &RunFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        caller.permit(Action::ViewCluster)?;
        let job = self.find_job(caller, cluster, id).await?;
        let spec = self.store.job_spec(job.key).await?;
        self.runs_of(caller, &job, spec.tasks.first().map_or(&[], |task| task.ranges()), filter, paging).await
    }

    async fn runs_of(
        &self,
        caller: &Caller,
        job: &Job,
        values: &[Sweep],
        filter: &RunFilter,
        paging: &Paging,
    ) -> Result<Page<Attempt>> {
        let subtask = filter.value.map(|value| sweep::subtask_among(values, value).unwrap_or(0));
        let mut runs = self.store.runs(job.key, subtask, filter.run_state, paging).await?;
        for run in runs.items.iter_mut().filter(|_| !caller.may_for(Action::ReadJob, job)) {
            [&mut run.reason, &mut run.last_error, &mut run.stdout, &mut run.stderr]
                .into_iter()
                .for_each(String::clear);
        }
        Ok(runs)
    }

    async fn outline(&self, caller: &Caller, job: Job, filter: &RunFilter) -> Result<Outline> {
        let spec = self.store.job_spec(job.key).await?;
        let task = if spec.tasks.is_empty() { Default::default() } else { spec.task(0) };
        let (values, may_read) = (task.ranges().to_vec(), caller.may_for(Action::ReadJob, &job));
        let progress = if values.is_empty() { None } else { self.store.task(job.key, 1).await? }.unwrap_or_default();
        let runs = match job.subtasks.queued == job.subtasks.total() {
            true => Page { items: Vec::new(), next: None },
            false => self.runs_of(caller, &job, &values, filter, &Paging::first(FIRST_RUNS)).await?,
        };
        let (units, _) = task.units();
        let by_cores = spec.max_cores.map(|most| most / job.cores.max(1));
        let paths = Run {
            value: None,
            command: task.arguments.join(" "),
            work_dir: task.work_dir,
            stdin: task.stdin,
            stdout: task.stdout,
            stderr: task.stderr,
        };
        Ok(Outline {
            job,
            tasks: spec.tasks.len() as u32,
            nodes: task.units_per_node.map_or(1, |each| units / each.max(1)),
            memory_mb: task.memory_mb,
            time_limit_seconds: task.time_limit_seconds.or(spec.time_limit_seconds),
            at_once: spec.max_units.map(|most| most / units.max(1)).or(by_cores),
            rerunnable: task.rerunnable,
            exclusive: spec.exclusive,
            depends_on: spec.depends_on,
            hold_until: spec.hold_until,
            reservation: spec.reservation,
            licenses: spec.licenses,
            required_nodes: task.required_nodes,
            excluded_nodes: spec.excluded_nodes,
            batch: task.batch,
            properties: if may_read { spec.properties } else { BTreeMap::new() },
            paths: may_read.then_some(paths),
            values,
            queued: progress.queued,
            canceled: progress.canceled,
            runs,
        })
    }
}
