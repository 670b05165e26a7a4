//! Managing a job that has been submitted, or a part of it.

use super::{Action, Caller, Result, Service};
use crate::backend::JobOrder;
use crate::model::cluster::Feature;
use crate::model::command::{JobCommand, JobPart, Manner};
use crate::model::job::{Job, JobState};
use crate::model::spec::check_time_limit;

impl Service {
    /// Gives the job as it is afterwards. One that is canceled may still be stopping.
    pub async fn command_job(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        command: JobCommand,
        part: JobPart,
    ) -> Result<Job> {
        self.order(caller, cluster, id, command, part, Manner::default()).await
    }

    pub async fn cancel_job(&self, caller: &Caller, cluster: &str, id: i64, part: JobPart, how: Manner) -> Result<Job> {
        self.order(caller, cluster, id, JobCommand::Cancel, part, how).await
    }

    async fn order(
        &self,
        caller: &Caller,
        cluster: &str,
        id: i64,
        command: JobCommand,
        part: JobPart,
        manner: Manner,
    ) -> Result<Job> {
        let action = match command {
            JobCommand::Cancel => Action::CancelJob,
            JobCommand::Requeue => Action::RequeueJob,
            JobCommand::Hold | JobCommand::Release => Action::HoldJob,
            JobCommand::Signal(..) => Action::SignalJob,
            JobCommand::TimeLimit { .. } => Action::ChangeJob,
        };
        let (job, cluster) = (self.find_job(caller, cluster, id).await?, self.cluster(cluster)?);
        let permit = caller.permit_for(action, &job)?;
        if command != JobCommand::Cancel {
            caller.check_account_of(action, &job)?;
        }
        let needs = command.needs().into_iter().chain((!part.is_whole()).then_some(Feature::PartOfJob));
        let mut needs = needs.chain((manner.force || manner.graceful || manner.fail).then_some(Feature::Workflows));
        needs.try_for_each(|feature| cluster.require(feature))?;
        manner.check(part)?;
        if command == JobCommand::Requeue {
            self.store.job_spec(job.key).await?.check_repeatable()?;
        }
        if let JobCommand::TimeLimit { seconds } = command {
            check_time_limit(seconds)?;
            self.check_by_template(caller, &job, "time_limit_seconds", seconds.into()).await?;
        }
        if let Some(task) = part.task {
            self.find_task(&job, task).await?;
        }
        if !(command == JobCommand::Cancel && job.state == JobState::Canceled) {
            let mut message = format!("Job {id} of {}", job.cluster);
            if command.needs().is_some() || !part.is_whole() {
                message += &format!(": {}", command.done_to(&part.of("it")));
            }
            let audit = permit.audit(manner.after(&message));
            let order = JobOrder { job, command, part, manner, by_operator: caller.may(action), audit };
            cluster.backend.command_job(order).await?;
        }
        let job = self.find_job(caller, &cluster.name, id).await?;
        if command == JobCommand::Requeue {
            self.await_another_end(&job).await?;
        }
        Ok(job)
    }
}
