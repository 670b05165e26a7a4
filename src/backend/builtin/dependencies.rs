//! Jobs that wait for other jobs.

use anyhow::Result;
use jiff::Timestamp;

use super::cluster::Cluster;
use super::job::Stop;
use crate::model::JobKey;
use crate::model::job::JobState;

impl Cluster {
    /// For a job that was not in memory while those that it waits for may have changed.
    pub async fn refresh_awaited(&mut self, key: JobKey) -> Result<()> {
        for parent in Vec::from_iter(self.jobs[&key].memo.awaited.iter().map(|it| it.key)) {
            let state = match self.jobs.get(&parent) {
                Some(active) => active.job.state,
                None => self.site.store.job_by_key(parent).await?.map_or(JobState::Unknown, |job| job.state),
            };
            self.tell_dependent(key, parent, state);
        }
        Ok(())
    }

    pub fn tell_dependents(&mut self, parent: JobKey, state: JobState) {
        let dependents = self.dependents.range((parent, JobKey(i64::MIN))..=(parent, JobKey(i64::MAX)));
        for (_, key) in Vec::from_iter(dependents.copied()) {
            self.tell_dependent(key, parent, state);
        }
    }

    /// For `--kill-on-invalid-dep`.
    pub fn cancel_if_in_vain(&mut self, key: JobKey, now: Timestamp) {
        let job = &self.jobs[&key];
        let Some(ended) = job.memo.awaited.iter().find(|it| it.state.has_ended()) else { return };
        if job.stop().is_none() && job.spec.tasks.iter().flat_map(|task| &task.batch).any(|batch| batch.gives_up) {
            let by = format!("its --kill-on-invalid-dep, since job {} is {}", ended.dependency.job, ended.state);
            self.stop_job(key, Stop::Cancel { by }, now);
        }
    }

    fn tell_dependent(&mut self, key: JobKey, parent: JobKey, state: JobState) {
        if self.jobs[&key].memo.awaited.iter().any(|it| it.key == parent && it.state != state) {
            let awaited = &mut self.job(key).memo.awaited;
            awaited.iter_mut().filter(|it| it.key == parent).for_each(|it| it.state = state);
            awaited.retain(|it| !it.is_met());
            if awaited.iter().all(|it| it.key != parent) {
                self.dependents.remove(&(parent, key));
            }
        }
    }
}
