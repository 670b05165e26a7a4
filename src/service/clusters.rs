//! What each cluster can do and has, and how much of it a caller may see.

use super::{Action, Caller, Cluster, Error, Result, Service};
use crate::model::cluster::{self, Feature, JobChoices, Privacy};
use crate::model::rulebook::Booking;
use crate::store::jobs::Sight;

impl Cluster {
    pub(super) fn has(&self, feature: Feature) -> bool {
        self.backend.features().contains(&feature)
    }

    pub(super) fn require(&self, feature: Feature) -> Result<()> {
        if self.has(feature) { Ok(()) } else { Err(Error::Conflict(feature.lack(&self.name))) }
    }

    /// What its scheduler hides from users, the portal hides from all but operators.
    pub(super) fn privacy_from(&self, caller: &Caller) -> Privacy {
        let privacy = if caller.may(Action::TakeOffline) { Privacy::default() } else { self.backend.privacy() };
        Privacy { jobs: privacy.jobs && !caller.may(Action::ViewJob), ..privacy }
    }
}

impl Service {
    /// The first is the default.
    pub fn clusters(&self, caller: &Caller) -> Result<Vec<cluster::Cluster>> {
        self.cluster_names().map(|name| self.describe_cluster(caller, name)).collect()
    }

    pub fn describe_cluster(&self, caller: &Caller, name: &str) -> Result<cluster::Cluster> {
        caller.permit(Action::ViewCluster)?;
        let found @ Cluster { name, kind, backend, .. } = self.cluster(name)?;
        let (mut status, privacy) = (backend.status(), found.privacy_from(caller));
        if found.has(Feature::Policy) {
            let book = found.book();
            status.reservations =
                book.reservations.values().filter(|it| !it.has_ended()).map(Booking::reservation).collect();
            status.reservations.sort_by_key(|it| it.starts_at);
        }
        status.partitions.retain(|_| !privacy.partitions && !privacy.nodes);
        status.gpus.retain(|_| !privacy.nodes);
        status.reservations.retain(|_| !privacy.reservations);
        let (default, features) = (*name == self.clusters[0].name, backend.features().into());
        Ok(cluster::Cluster { name: name.clone(), default, kind: *kind, features, pause: found.pause(), status })
    }

    /// What the caller's jobs may name.
    pub async fn job_choices(&self, caller: &Caller, cluster: &str) -> Result<JobChoices> {
        caller.permit(Action::SubmitJob)?;
        let cluster = self.cluster(cluster)?;
        let mut choices = match &caller.person.account {
            Some(account) => cluster.backend.choices(account).await?,
            None => JobChoices::default(),
        };
        self.offer_rules(caller, cluster, &mut choices);
        Ok(choices)
    }

    /// Whether some cluster shows them other people's jobs.
    pub fn sees_others_jobs(&self, caller: &Caller) -> bool {
        self.sight(caller).is_none_or(|sight| !sight.open_clusters.is_empty())
    }

    /// None if they see every job.
    pub(super) fn sight<'a>(&'a self, caller: &'a Caller) -> Option<Sight<'a>> {
        let site_shows = caller.may(Action::ViewJob) || self.settings.borrow().users_see_all_jobs;
        let open = self.clusters.iter().filter(|cluster| site_shows && !cluster.privacy_from(caller).jobs);
        let open_clusters: Vec<_> = open.map(|cluster| cluster.name.as_str()).collect();
        (open_clusters.len() < self.clusters.len()).then_some(Sight { person: &caller.person, open_clusters })
    }
}
