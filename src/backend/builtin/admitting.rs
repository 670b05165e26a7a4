//! Taking a job into the queue, or saying why it could never run.

use anyhow::Result;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::job::{ActiveJob, Awaited};
use crate::backend::{Error, Submission};
use crate::model::job::{Job, JobEventKind, JobState};
use crate::model::person::AuditRecord;
use crate::model::spec::{JobSpec, TaskSpec, Unit};
use crate::model::{Invalid, JobKey, units};
use crate::scheduler::{Meter, Misfit, Tenant};
use crate::store::changes::Submitted;

const MAX_JOBS_PER_PERSON: usize = 100_000;
const MAX_QUEUED_BYTES_PER_PERSON: usize = 1 << 30;

impl Cluster {
    pub async fn submit(&mut self, submission: Submission) -> Result<Result<Job, Error>> {
        if let Some(key) = &submission.idempotency_key {
            if self.batch.changes.submitted.values().any(|it| it.idempotency_key.as_ref() == Some(key)) {
                self.flush().await?;
            }
            if let Some(earlier) = submission.earlier(&self.site.store, &self.site.name).await? {
                return Ok(earlier);
            }
        }
        if submission.is_draft {
            return Ok(self.admit(submission, Vec::new()));
        }
        Ok(self.awaited(&submission.spec).await?.and_then(|awaited| self.admit(submission, awaited)))
    }

    /// A job that is in no queue yet.
    pub fn draft(&self, owner: &str, account: &str, spec: JobSpec) -> ActiveJob {
        self.draft_as(JobKey(i64::MAX), owner, account, spec)
    }

    fn draft_as(&self, key: JobKey, owner: &str, account: &str, spec: JobSpec) -> ActiveJob {
        let job = Job::new(key, &self.site.name, self.last_job_id + 1, account, Timestamp::now());
        ActiveJob::new(Job { owner: owner.into(), project: spec.project.clone(), ..job }, spec)
    }

    /// The jobs that one with this description would wait for.
    pub async fn awaited(&self, spec: &JobSpec) -> Result<Result<Vec<Awaited>, Error>> {
        let mut awaited = Vec::new();
        for &dependency in &spec.depends_on {
            let Some(stored) = self.site.store.job(&self.site.name, dependency.job).await? else {
                let message = format!("Cluster {} has no job {} to wait for.", self.site.name, dependency.job);
                return Ok(Err(Invalid::new("depends_on", message).into()));
            };
            let state = self.jobs.get(&stored.key).map_or(stored.state, |active| active.job.state);
            awaited.extend(Some(Awaited { key: stored.key, dependency, state }).filter(|it| !it.is_met()));
        }
        Ok(Ok(awaited))
    }

    fn admit(&mut self, submission: Submission, awaited: Vec<Awaited>) -> Result<Job, Error> {
        let Submission { owner, account, spec, warnings, idempotency_key, is_draft, audit } = submission;
        let mut active = self.draft_as(JobKey(self.site.store.next_key()), &owner.name, &account, spec);
        (active.job.owner_key, active.memo.awaited) = (Some(owner.key), awaited);
        active.job.facts.held = active.spec.held;
        self.check_room(&active)?;
        match is_draft {
            true => (active.job.state, active.job.facts.draft) = (JobState::Configuring, true),
            false => self.check_fit(&active, true)?,
        }
        self.tell_of_pools_at_once(&mut active);
        let (job, changes) = (active.job.clone(), &mut self.batch.changes);
        self.last_job_id = job.id;
        match is_draft {
            true => active.log(JobEventKind::Created, format!("Created by {}.", job.owner), changes),
            false => active.log(JobEventKind::Submitted, format!("Submitted by {}.", job.owner), changes),
        }
        active.log_warnings(warnings, changes);
        changes.submitted.insert(job.key, Submitted { spec: active.spec.clone(), idempotency_key });
        changes.audit.push(AuditRecord { message: format!("Job {} of {}", job.id, job.cluster), ..audit });
        self.add_job(active);
        Ok(job)
    }

    /// Whether its user and project may have one more job.
    pub fn check_room(&self, job: &ActiveJob) -> Result<(), Error> {
        for tenant in Tenant::all(&job.terms) {
            let (jobs, most) = (self.load_of(&tenant).jobs, tenant.limits(self.planner.rules()).active_jobs);
            let (who, most) = match &tenant {
                Tenant::User(name) => (
                    format!("The user {name}"),
                    most.map_or(MAX_JOBS_PER_PERSON, |it| MAX_JOBS_PER_PERSON.min(it as usize)),
                ),
                Tenant::Project(name) => (format!("The project {name}"), most.map_or(usize::MAX, |it| it as usize)),
            };
            if jobs >= most {
                let most = units::count(most as u64, "job");
                return Err(Error::Conflict(format!(
                    "{who} may have {most} in the queue. Let some end first, or use a sweep."
                )));
            }
        }
        self.check_weight(job, job.weight)
    }

    pub fn check_weight(&self, job: &ActiveJob, more: usize) -> Result<(), Error> {
        if self.load_of(&Tenant::User(job.terms.user.clone())).bytes + more > MAX_QUEUED_BYTES_PER_PERSON {
            let most = units::memory(MAX_QUEUED_BYTES_PER_PERSON as u64 >> 20);
            return Err(Error::Conflict(format!(
                "One person can have {most} of job descriptions in the queue. Let some end first."
            )));
        }
        Ok(())
    }

    /// A cluster with no nodes yet takes any job. The user's limits count only if the owner `is_known`.
    pub fn check_fit(&self, job: &ActiveJob, is_known: bool) -> Result<(), Error> {
        let demand = job.full_demand();
        let misfit = self.planner.misfit_at_most(&demand, &self.site.orders.borrow().pools);
        let Some((want, misfit)) = misfit else { return Ok(()) };
        let (index, message) = (want.task as usize - 1, misfit.to_string());
        let task = &job.spec.tasks[index];
        let message = task.batch.as_ref().and_then(|_| in_words_of_sbatch(&misfit, task)).unwrap_or(message);
        let field = |name, is_own| if is_own { format!("tasks[{index}].{name}") } else { String::from(name) };
        let field = match misfit {
            Misfit::NoNodes => return Ok(()),
            Misfit::Limit { meter: Meter::License(_), .. } => "licenses".into(),
            Misfit::Limit { .. } if !is_known => return Ok(()),
            Misfit::Account(_) | Misfit::Limit { .. } => return Err(Error::Conflict(message)),
            Misfit::OwnBound { field, .. } => field.into(),
            Misfit::Groups(..) => "node_groups".into(),
            Misfit::TaskGroup(_) => field("node_group", true),
            Misfit::Names => if job.spec.nodes.is_empty() { "excluded_nodes" } else { "nodes" }.into(),
            Misfit::Required(_) => field("required_nodes", true),
            Misfit::Filter => "node_filter".into(),
            Misfit::Cores { .. } | Misfit::SocketCores { .. } => field("cores", task.cores.is_some()),
            Misfit::Gpus { largest: 0, .. } if !job.spec.gpu_type.is_empty() => "gpu_type".into(),
            Misfit::Gpus { .. } => field("gpus", task.gpus.is_some()),
            Misfit::Memory { .. } => field("memory_mb", task.memory_mb.is_some()),
            Misfit::Units { asked, .. } => field("min_units", asked == want.shape.least),
        };
        Err(Invalid::new(field, message).into())
    }
}

/// A batch script asks for nodes and processes, and knows of no units.
fn in_words_of_sbatch(misfit: &Misfit, task: &TaskSpec) -> Option<String> {
    let why = match *misfit {
        Misfit::Cores { asked, largest } => format!(
            "it asks for {asked} cores on one node, but the largest that it may use has {largest}. Lower --cpus-per-task \
             or --ntasks, or allow more --nodes."
        ),
        Misfit::Units { asked, unit, most, is_one_node: false }
            if unit == Unit::Node || task.units_per_node == Some(1) =>
        {
            format!("it needs {} for its processes, but there is room on {most}.", units::count(asked, "node"))
        }
        Misfit::Units { asked, unit: Unit::Core, most, is_one_node: false } if task.units_per_node.is_none() => {
            format!("the nodes that it may use have room for {most} of its {asked} processes.")
        }
        _ => return None,
    };
    Some(format!("Requested node configuration is not available: {why}"))
}
