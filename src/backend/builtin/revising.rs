//! Giving a job of which nothing has run another description, and submitting one that is configuring.

use anyhow::Result;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::job::{ActiveJob, Awaited, Hold};
use crate::backend::{Error, conflict};
use crate::model::job::{JobEventKind, JobState};
use crate::model::spec::JobSpec;
use crate::model::{Invalid, JobKey};

impl Cluster {
    /// A job that is submitted again goes to the back of the queue.
    pub async fn revise(
        &mut self,
        key: JobKey,
        spec: JobSpec,
        warnings: Vec<String>,
        is_submitted: bool,
    ) -> Result<Result<(), Error>> {
        let awaited = if is_submitted { self.awaited(&spec).await? } else { Ok(Vec::new()) };
        Ok(awaited.and_then(|awaited| {
            let job = &self.jobs[&key].job;
            let revised = self.draft(&job.owner, &job.account, spec);
            self.check_revision(key, &revised, is_submitted)?;
            self.take_revision(key, JobSpec::clone(&revised.spec), awaited, is_submitted);
            self.jobs[&key].log_warnings(warnings, &mut self.batch.changes);
            Ok(())
        }))
    }

    fn check_revision(&mut self, key: JobKey, revised: &ActiveJob, is_submitted: bool) -> Result<(), Error> {
        let job = &self.jobs[&key].job;
        let is_untouched = job.nodes.is_empty() && job.subtasks.queued == job.subtasks.total();
        if job.state != JobState::Configuring && !(is_submitted && job.state == JobState::Queued && is_untouched) {
            return conflict("Some of the job has run or was canceled, so this cannot be changed any more.");
        }
        if is_submitted && revised.spec.depends_on.iter().any(|other| other.job == job.id) {
            return Err(Invalid::new("depends_on", "A job cannot wait for itself.").into());
        }
        self.count_load(key, false);
        let room = self.check_room(revised);
        self.count_load(key, true);
        room.and_then(|()| if is_submitted { self.check_fit(revised, true) } else { Ok(()) })
    }

    fn take_revision(&mut self, key: JobKey, spec: JobSpec, awaited: Vec<Awaited>, is_submitted: bool) {
        let job = self.job(key);
        job.tasks.clear();
        job.job.project.clone_from(&spec.project);
        if spec.held != job.spec.held && job.memo.hold.as_ref().is_none_or(|hold| !hold.is_imposed) {
            job.memo.hold = spec.held.then(|| Hold { by: job.job.owner.clone(), is_imposed: false });
        }
        if is_submitted {
            job.job.facts.created_at.get_or_insert(job.job.submitted_at);
            (job.job.state, job.job.facts.draft, job.job.submitted_at) = (JobState::Queued, false, Timestamp::now());
        }
        let former = std::mem::replace(&mut job.memo.awaited, awaited);
        former.iter().for_each(|parent| _ = self.dependents.remove(&(parent.key, key)));
        self.set_spec(key, spec);
        let (job, changes) = (&self.jobs[&key], &mut self.batch.changes);
        self.dependents.extend(job.memo.awaited.iter().map(|parent| (parent.key, key)));
        changes.revised.insert(key, job.job.submitted_at);
        if is_submitted {
            job.log(JobEventKind::Submitted, format!("Submitted by {}.", job.job.owner), changes);
        }
    }
}
