//! From a job as it was submitted to the job that a backend takes: its scripts' headers, then the site's defaults.

use super::{Action, Caller, Cluster, Service};
use crate::formats::sbatch::Headers;
use crate::model::cluster::{Feature, check_features};
use crate::model::spec::JobSpec;
use crate::model::{Invalid, label};

impl Service {
    pub(super) fn completed(
        &self,
        caller: &Caller,
        cluster: &Cluster,
        mut spec: JobSpec,
    ) -> Result<(JobSpec, Headers), Invalid> {
        // Only headers give these.
        spec.stated = None;
        spec.tasks.iter_mut().for_each(|task| task.batch = None);
        let (mut headers, settings) = (Headers::of(&spec), self.current_settings());
        let mut spec = spec.normalized()?;
        headers.warn(|task| spec.likely_mistakes(task));
        check_features(&spec, &cluster.name, cluster.backend.features())?;
        if !cluster.has(Feature::SiteDefaults) {
            spec.name = headers.name().map_or(spec.name, label);
            return Ok((spec, headers));
        }
        headers.honour(&mut spec, caller.person.account.as_deref().unwrap_or_default(), &settings)?;
        spec = spec.normalized().map_err(|fault| headers.blame(fault))?;
        settings.apply_defaults(&mut spec);
        let highest = settings.highest_user_priority;
        if spec.priority > Some(highest) && !caller.may(Action::RaisePriority) {
            return Err(Invalid::new("priority", format!("Only operators may ask for a priority above {highest}.")));
        }
        // The defaults may clash with what was asked for.
        Ok((spec.normalized()?, headers))
    }
}
