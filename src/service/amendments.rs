//! Changing a job that has been submitted: more tasks, other settings, an early end, and a rerun of what failed.

use serde_json::json;

use super::configuring::Added;
use super::jobs::MAX_WARNINGS;
use super::{Action, Caller, Cluster, Error, Result, Service};
use crate::formats::sbatch::Headers;
use crate::model::cluster::{Feature, check_features};
use crate::model::command::{Amendment, JobChange, JobPart, Manner};
use crate::model::job::Job;
use crate::model::rulebook::JobTemplate;
use crate::model::spec::{JobSpec, MAX_MEMORY_MB, TaskKind, TaskSpec, check_resources};
use crate::model::{Invalid, check_label, units};

impl Service {
    /// Only its owner may, since they run as the owner.
    pub async fn add_tasks(&self, caller: &Caller, cluster: &str, id: i64, tasks: Vec<TaskSpec>) -> Result<Added> {
        let permit = caller.permit(Action::AddTasks)?;
        let ((job, _turn), cluster) = (self.own_job(caller, cluster, id, "add tasks").await?, self.cluster(cluster)?);
        if tasks.is_empty() {
            return Err(Invalid::new("tasks", "Give at least one task to add.").into());
        }
        let other_kind = tasks.iter().position(|task| task.kind != TaskKind::Basic);
        if let Some(index) = other_kind.filter(|_| !job.facts.draft) {
            let message = "Only basic tasks can be added to a job that has been submitted.";
            return Err(Invalid::new(format!("tasks[{index}].kind"), message).into());
        }
        let mut spec = self.store.job_spec(job.key).await?;
        let (first, count) = (spec.tasks.len(), units::count(tasks.len() as u64, "task"));
        let among_new = |error| match error {
            Error::Invalid(fault) => counted_from(first, fault).into(),
            other => other,
        };
        let (amendment, warnings) = if job.facts.draft {
            spec.tasks.extend(tasks);
            let spec = Box::new(self.checked_draft(spec).map_err(among_new)?);
            (Amendment::Revise { spec, warnings: Vec::new(), submitted: false }, Vec::new())
        } else {
            let (tasks, warnings) = self.completed_tasks(caller, cluster, spec, tasks).await.map_err(among_new)?;
            (Amendment::AddTasks(tasks), warnings)
        };
        let audit = permit.audit(format!("Job {id} of {}: added {count}", job.cluster));
        cluster.backend.amend_job(job.key, amendment, audit).await.map_err(|it| among_new(it.into()))?;
        Ok(Added { job: self.find_job(caller, &cluster.name, id).await?, first_task: first as u32 + 1, warnings })
    }

    async fn completed_tasks(
        &self,
        caller: &Caller,
        cluster: &Cluster,
        mut spec: JobSpec,
        tasks: Vec<TaskSpec>,
    ) -> Result<(Vec<TaskSpec>, Vec<String>)> {
        let (first, settings) = (spec.tasks.len(), self.current_settings());
        (spec.base_env, spec.stated) = (None, None);
        // The new scripts' headers win over the job's resources, and the old ones' have been honoured.
        let mut bare = JobSpec { cores: None, memory_mb: None, gpus: None, time_limit_seconds: None, ..spec.clone() };
        bare.gpu_type.clear();
        bare.tasks.iter_mut().for_each(|task| (task.command, task.script) = ("true".into(), String::new()));
        bare.tasks.extend(tasks.into_iter().map(|task| TaskSpec { batch: None, ..task }));
        let mut headers = Headers::of(&bare);
        let mut bare = bare.normalized()?;
        headers.warn(|task| if task < first { Vec::new() } else { bare.likely_mistakes(task) });
        let of_job = |it: &JobSpec| JobSpec { tasks: Vec::new(), stated: None, ..it.clone() };
        let before = of_job(&bare);
        headers.honour(&mut bare, caller.person.account.as_deref().unwrap_or_default(), &settings)?;
        if of_job(&bare) != before {
            headers.note("What an added script's #SBATCH lines ask for the whole job is ignored.".into());
        }
        spec.tasks.extend(bare.tasks.drain(first..));

        let memory_for =
            |cores: u32| Some((settings.default_memory_per_core_mb? * u64::from(cores)).min(MAX_MEMORY_MB));
        if spec.memory_mb == spec.cores.and_then(memory_for) {
            for task in &mut spec.tasks[first..] {
                task.memory_mb = task.memory_mb.or(task.cores.and_then(memory_for));
            }
        }
        let template = cluster.book().find::<JobTemplate>(&spec.template).cloned();
        let mut spec = spec.normalized().map_err(|fault| headers.blame(fault))?;
        template.map_or(Ok(()), |it| it.check_tasks(&spec)).map_err(|fault| headers.blame(fault))?;
        if let Some(message) = self.filter_job(caller, cluster, "add_tasks", &mut spec).await? {
            headers.note(message);
            spec = spec.normalized()?;
        }
        check_features(&spec, &cluster.name, cluster.backend.features())?;
        Ok((spec.tasks.into_iter().skip(first).collect(), headers.all_warnings(MAX_WARNINGS)))
    }

    pub async fn change_job(&self, caller: &Caller, cluster: &str, id: i64, mut change: JobChange) -> Result<Job> {
        let job = self.amendable(caller, Action::ChangeJob, cluster, id).await?;
        change.name = change.name.map(|name| name.trim().to_owned()).filter(|name| *name != job.name);
        let JobChange { name, priority, run_until_canceled, progress, progress_message, .. } = &change;
        if name.as_deref() == Some("") {
            return Err(Invalid::new("name", "A job needs a name.").into());
        }
        name.iter().try_for_each(|name| check_label("name", name))?;
        progress_message.iter().try_for_each(|text| check_label("progress_message", text))?;
        if *progress > Some(100) {
            return Err(Invalid::new("progress", "Progress is a percentage, from 0 to 100.").into());
        }
        self.check_priority(caller, priority.filter(|priority| *priority > job.priority))?;
        let priority = priority.filter(|priority| *priority != job.priority);
        let bounded =
            [("name", json!(name)), ("priority", json!(priority)), ("run_until_canceled", json!(run_until_canceled))];
        for (field, value) in bounded.into_iter().filter(|(_, value)| !value.is_null()) {
            self.check_by_template(caller, &job, field, value).await?;
        }
        let mut stated = json!(change);
        stated.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        stated.get_mut("properties").into_iter().for_each(|notes| *notes = "…".into());
        self.amend(caller, Action::ChangeJob, &job, Amendment::Change(change), format!("changed to {stated}")).await
    }

    /// Stops it as a cancel does, but it ends as finished.
    pub async fn finish_job(&self, caller: &Caller, cluster: &str, id: i64, part: JobPart, how: Manner) -> Result<Job> {
        let job = self.amendable(caller, Action::FinishJob, cluster, id).await?;
        how.check(part)?;
        if how.fail {
            return Err(Invalid::new("fail", "What is finished does not fail. Cancel it instead.").into());
        }
        if let Some(task) = part.task {
            self.find_task(&job, task).await?;
        }
        let done = how.after(&if part.is_whole() { "finished".into() } else { format!("finished {}", part.of("it")) });
        self.amend(caller, Action::FinishJob, &job, Amendment::Finish(part, how), done).await
    }

    pub async fn rerun_failed(&self, caller: &Caller, cluster: &str, id: i64, memory_mb: Option<u64>) -> Result<Job> {
        let job = self.amendable(caller, Action::RequeueJob, cluster, id).await?;
        self.store.job_spec(job.key).await?.check_repeatable()?;
        check_resources(None, memory_mb)?;
        self.check_by_template(caller, &job, "memory_mb", json!(memory_mb)).await?;
        let memory = memory_mb.map(|megabytes| format!(", with {}", units::memory(megabytes))).unwrap_or_default();
        let done = format!("what failed runs again{memory}");
        let job = self.amend(caller, Action::RequeueJob, &job, Amendment::RerunFailed { memory_mb }, done).await?;
        Ok(self.await_another_end(&job).await.map(|()| job)?)
    }

    /// Its template's limits hold after its submission too, except for operators.
    pub(super) async fn check_by_template(
        &self,
        caller: &Caller,
        job: &Job,
        field: &str,
        value: serde_json::Value,
    ) -> Result<()> {
        let cluster = self.cluster(&job.cluster)?;
        if caller.may(Action::ChangeJob) || job.facts.external || cluster.book().templates.is_empty() {
            return Ok(());
        }
        let name = self.store.job_spec(job.key).await?.template;
        Ok(cluster.book().find::<JobTemplate>(&name).map_or(Ok(()), |template| template.check(field, &value))?)
    }

    async fn amendable(&self, caller: &Caller, action: Action, cluster: &str, id: i64) -> Result<Job> {
        let job = self.permitted_job(caller, action, cluster, id).await?;
        caller.check_account_of(action, &job)?;
        self.cluster(cluster)?.require(Feature::Workflows).map(|()| job)
    }

    async fn amend(
        &self,
        caller: &Caller,
        action: Action,
        job: &Job,
        amendment: Amendment,
        done: String,
    ) -> Result<Job> {
        let audit = caller.permit_for(action, job)?.audit(format!("Job {} of {}: {done}", job.id, job.cluster));
        self.cluster(&job.cluster)?.backend.amend_job(job.key, amendment, audit).await?;
        self.find_job(caller, &job.cluster, job.id).await
    }
}

/// Names a task by its place in the request, and not in the job.
fn counted_from(first: usize, fault: Invalid) -> Invalid {
    let in_task = fault.field.strip_prefix("tasks[").and_then(|rest| rest.split_once(']'));
    let field = in_task
        .and_then(|(index, rest)| Some(format!("tasks[{}]{rest}", index.parse::<usize>().ok()?.checked_sub(first)?)));
    Invalid { field: field.unwrap_or(fault.field.clone()), ..fault }
}
