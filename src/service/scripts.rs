//! From a job as it was submitted to the job that a backend takes: its scripts' headers, its template's defaults and
//! limits, the site's defaults, the site's filter, and the right to its project and reservation.

use super::jobs::JobFilter;
use super::{Action, Caller, Cluster, Result, Service};
use crate::backend;
use crate::formats::sbatch::Headers;
use crate::model::cluster::{Feature, check_features};
use crate::model::priority::Priority;
use crate::model::settings::Settings;
use crate::model::spec::{JobDependency, JobSpec, Milestone};
use crate::model::{Invalid, Paging, label};

/// Among nodes of mixed sizes, how many further counts are tried once the largest could hold its share.
const FURTHER_NODE_COUNTS: usize = 16;

impl Service {
    /// `occasion` is for the filter.
    pub(super) async fn completed(
        &self,
        caller: &Caller,
        cluster: &Cluster,
        occasion: &str,
        mut spec: JobSpec,
    ) -> Result<(JobSpec, Headers)> {
        // Only headers give these.
        spec.stated = None;
        spec.tasks.iter_mut().for_each(|task| task.batch = None);
        let (mut headers, settings) = (Headers::of(&spec), self.current_settings());
        let is_named = !spec.name.trim().is_empty() || headers.name().is_some();
        let mut spec = spec.normalized()?;
        headers.warn(|task| spec.likely_mistakes(task));
        check_features(&spec, &cluster.name, cluster.backend.features())?;
        let reads_headers = cluster.has(Feature::SiteDefaults);
        if reads_headers {
            let account = caller.person.account.as_deref().unwrap_or_default();
            choose_nodes(cluster, &mut headers, &spec, account, &settings).await;
            headers.honour(&mut spec, account, &settings)?;
            if headers.is_singleton() {
                spec.depends_on.extend(self.namesakes(caller, cluster, &spec.name).await?);
            }
            spec = spec.normalized().map_err(|fault| headers.blame(fault))?;
        } else {
            spec.name = headers.name().map_or(spec.name, label);
        }
        let site_defaults = |spec: &mut JobSpec| {
            if reads_headers {
                settings.apply_defaults(spec);
            }
        };
        let asked_priority = spec.priority;
        match self.template_for(caller, cluster, spec.template.trim())? {
            Some(template) => {
                spec.template.clone_from(&template.name);
                let apply = |spec: &mut JobSpec| {
                    spec.name.retain(|_| is_named || !template.fields.contains_key("name"));
                    template.apply(spec, site_defaults)
                };
                as_it_will_run(&mut spec, &headers, apply).map_err(|fault| headers.blame(fault))?;
            }
            None => site_defaults(&mut spec),
        }
        self.check_priority(caller, asked_priority)?;
        // The defaults may clash with what was asked for.
        spec = spec.normalized()?;
        if let Some(message) = self.filter_job(caller, cluster, occasion, &mut spec).await? {
            headers.note(message);
            spec = spec.normalized()?;
        }
        check_features(&spec, &cluster.name, cluster.backend.features()).map_err(|fault| headers.blame(fault))?;
        let admitted = as_it_will_run(&mut spec, &headers, |spec| self.admit_job(caller, cluster, spec));
        admitted.map_err(|fault| headers.blame(fault))?;
        self.check_notify(&spec.notify)
            .map_err(|fault| headers.blame(fault))?
            .into_iter()
            .for_each(|it| headers.note(it));
        Ok((spec, headers))
    }

    /// The end of the caller's latest jobs of this name.
    async fn namesakes(&self, caller: &Caller, cluster: &Cluster, name: &str) -> Result<Vec<JobDependency>> {
        let (owner, whole) = (Some(caller.person.name.clone()), Some(name.to_owned()));
        // `names` would split it at a comma.
        let (q, names) = if name.contains(',') { (whole, None) } else { (None, whole) };
        let filter = JobFilter { owner, q, names, active: Some(true), ..JobFilter::default() };
        let jobs = self.store.jobs(Some(&cluster.name), None, &filter, &Paging::first(500)).await?.items;
        let namesakes = jobs.into_iter().filter(|job| job.name == name && !job.facts.draft);
        Ok(namesakes.map(|job| JobDependency { job: job.id, until: Milestone::Ended }).collect())
    }

    pub(super) fn check_priority(&self, caller: &Caller, priority: Option<Priority>) -> Result<(), Invalid> {
        let highest = self.settings.borrow().highest_user_priority;
        match priority > Some(highest) && !caller.may(Action::RaisePriority) {
            true => Err(Invalid::new("priority", format!("Only operators may ask for a priority above {highest}."))),
            false => Ok(()),
        }
    }
}

/// Where a script leaves it open, takes the fewest nodes that can hold its processes. If none can, the refusal comes later.
async fn choose_nodes(cluster: &Cluster, headers: &mut Headers, spec: &JobSpec, account: &str, site: &Settings) {
    let counts = headers.node_counts();
    if counts.len() < 2 {
        return;
    }
    let (mut low, mut high) = (0, counts.len() - 1);
    while low < high {
        let middle = (low + high) / 2;
        let field = field_at_fault(cluster, account, headers.choose_nodes(counts[middle], spec, account, site)).await;
        let is_share_too_large =
            field.is_some_and(|it| ["cores", "gpus", "memory_mb"].iter().any(|end| it.ends_with(end)));
        (low, high) = if is_share_too_large { (middle + 1, high) } else { (low, middle) };
    }
    for index in (low..counts.len()).take(FURTHER_NODE_COUNTS) {
        if field_at_fault(cluster, account, headers.choose_nodes(counts[index], spec, account, site)).await.is_none() {
            return;
        }
    }
    drop(headers.choose_nodes(counts[low], spec, account, site));
}

async fn field_at_fault(cluster: &Cluster, account: &str, job: Result<JobSpec, Invalid>) -> Option<String> {
    match job {
        Ok(job) => match cluster.backend.check(account, &job).await {
            Err(backend::Error::Invalid(fault)) => Some(fault.field),
            _ => None,
        },
        Err(fault) => Some(fault.field),
    }
}

/// Where the scheduler reads the headers, rules judge what they ask for too, and no default replaces it.
fn as_it_will_run(
    spec: &mut JobSpec,
    headers: &Headers,
    judge: impl FnOnce(&mut JobSpec) -> Result<(), Invalid>,
) -> Result<(), Invalid> {
    let Some(before) = headers.foreseen(spec) else { return judge(spec) };
    let mut after = before.clone();
    judge(&mut after)?;
    spec.adopt(&before, &after)
}
