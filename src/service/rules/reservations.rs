//! Setting nodes aside, and the running jobs that are in the way.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::model::job::{Job, JobState};
use crate::model::node::NodeRole;
use crate::model::rulebook::Booking;
use crate::model::{Invalid, MAX_PAGE_ITEMS, Paging, hostlist};
use crate::service::jobs::JobFilter;
use crate::service::{Action, Caller, Result, Service};

impl Service {
    /// Adds it, or replaces the one of that name. Running jobs are left alone; see [`Self::jobs_in_the_way`].
    pub async fn reserve(&self, caller: &Caller, cluster: &str, name: &str, mut booking: Booking) -> Result<Booking> {
        caller.permit(Action::ChangePolicy)?;
        let mut nodes = self.store.all_nodes(&self.cluster_for::<Booking>(cluster)?.name).await?;
        nodes.retain(|node| node.roles.contains(&NodeRole::Compute));
        let known: HashMap<_, _> = nodes.iter().map(|node| (node.name.to_ascii_lowercase(), &*node.name)).collect();
        let named = hostlist::parse(&booking.nodes).map_err(|why| Invalid::new("nodes", why))?;
        let unknown = |name| Invalid::new("nodes", format!("The cluster has no compute node {name}."));
        let named = named.iter().map(|name| known.get(name).copied().ok_or_else(|| unknown(name)));
        let named = named.collect::<Result<Vec<_>, _>>()?;
        booking.nodes = hostlist::fold(if named.is_empty() { known.into_values().collect() } else { named });
        if booking.nodes.is_empty() {
            return Err(Invalid::new("nodes", "The cluster has no compute node to reserve yet.").into());
        }
        self.set_rule_if(caller, cluster, name, booking, |new, book| {
            match book.reservations.values().find_map(|other| Some((new.clash_with(other)?, &other.name))) {
                Some((node, other)) => {
                    Err(Invalid::new("nodes", format!("{node} is reserved for {other} then.")).into())
                }
                None => Ok(()),
            }
        })
        .await
    }

    /// Those that run on its nodes now, and whose time limit does not end them before it starts. At most 1,000.
    pub async fn jobs_in_the_way(&self, caller: &Caller, cluster: &str, name: &str) -> Result<Vec<Job>> {
        caller.permit(Action::ViewPolicy)?;
        let (booking, cluster) = (self.rule::<Booking>(caller, cluster, name)?, &self.cluster(cluster)?.name);
        let names: HashSet<_> = booking.node_names().into_iter().filter(|_| !booking.has_ended()).collect();
        let nodes = self.store.all_nodes(cluster).await?.into_iter();
        let nodes: HashSet<_> =
            nodes.filter(|it| names.contains(&it.name.to_ascii_lowercase())).map(|it| it.key).collect();
        let holdings = self.store.holdings(cluster).await?.into_iter();
        let there: HashSet<_> = holdings.filter(|it| nodes.contains(&it.node)).map(|it| it.job).collect();
        let outlasts = |job: &Job| {
            let end =
                job.started_at.zip(job.time_limit_seconds).map(|(start, limit)| start + Duration::from_secs(limit));
            end.is_none_or(|end| end > booking.starts_at)
        };
        let running = JobFilter { state: Some(JobState::Running), active: Some(true), ..JobFilter::default() };
        let (mut jobs, mut paging) = (Vec::new(), Paging::first(MAX_PAGE_ITEMS));
        loop {
            let page = self.store.jobs(Some(cluster), None, &running, &paging).await?;
            for job in page.items.into_iter().filter(|job| there.contains(&job.key) && outlasts(job)) {
                if self.store.job_spec(job.key).await?.reservation != booking.name {
                    jobs.push(job);
                }
            }
            paging.cursor = page.next;
            if paging.cursor.is_none() || jobs.len() >= MAX_PAGE_ITEMS as usize {
                jobs.truncate(MAX_PAGE_ITEMS as usize);
                return Ok(jobs);
            }
        }
    }
}
