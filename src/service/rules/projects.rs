//! What projects have used, and whether their budgets are spent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::model::rulebook::{Project, ProjectUse, Rule, Rulebook};
use crate::service::{Action, Caller, Cluster, Result, Service};
use crate::store::Store;

const PERIOD: Duration = Duration::from_secs(2);

impl Service {
    pub async fn project_use(&self, caller: &Caller, cluster: &str, name: &str) -> Result<ProjectUse> {
        let project = self.rule::<Project>(caller, cluster, name)?;
        let mut used = used(&self.store, &self.cluster(cluster)?.name, &project).await?;
        if !self.oversees(caller, cluster, name) {
            used.by_user.retain(|user, _| *user == caller.person.name);
        }
        Ok(used)
    }

    /// Whether the page of projects has anything for them.
    pub fn shows_projects(&self, caller: &Caller) -> bool {
        let (who, sees_all) = (self.who(caller), caller.may(Action::ViewPolicy));
        let has_any = |it: &Cluster| it.book().projects.values().any(|project| sees_all || project.is_shown_to(&who));
        caller.may(Action::ChangePolicy) || self.clusters.iter().any(has_any)
    }

    /// Whether they see all of a project's jobs and use.
    pub fn oversees(&self, caller: &Caller, cluster: &str, project: &str) -> bool {
        let leads =
            |it: &Cluster| it.book().find::<Project>(project).is_some_and(|it| it.is_led_by(&caller.person.name));
        caller.may(Action::ViewPolicy) || self.cluster(cluster).is_ok_and(leads)
    }

    /// The caller has the turn to change the rulebook.
    pub(super) async fn judge_budgets(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let projects = budgeted(&cluster.book());
        let spent = spent(&self.store, &cluster.name, projects).await?;
        if spent != cluster.book().spent {
            cluster.change_book(|book| book.spent = spent);
        }
        Ok(())
    }
}

pub async fn watch_budgets(service: Arc<Service>) {
    let mut took = Duration::ZERO;
    loop {
        // However many projects there are, this takes a small part of the head's time.
        tokio::time::sleep(PERIOD.max(took * 20)).await;
        let began = Instant::now();
        for cluster in &service.clusters {
            let _turn = cluster.rules.turn.lock().await;
            if let Err(error) = service.judge_budgets(cluster).await {
                tracing::warn!(cluster = %cluster.name, "cannot add up what projects have used: {error:#}");
            }
        }
        took = began.elapsed();
    }
}

pub fn budgeted(book: &Rulebook) -> Vec<Project> {
    book.projects.values().filter(|project| project.budget.is_set()).cloned().collect()
}

pub async fn spent(store: &Store, cluster: &str, projects: Vec<Project>) -> anyhow::Result<BTreeMap<String, String>> {
    let mut spent = BTreeMap::new();
    for project in projects {
        let ProjectUse { refusal, .. } = used(store, cluster, &project).await?;
        spent.extend((!refusal.is_empty()).then(|| (project.name.to_lowercase(), refusal)));
    }
    Ok(spent)
}

async fn used(store: &Store, cluster: &str, project: &Project) -> anyhow::Result<ProjectUse> {
    let mut used = ProjectUse { since: project.budget.since(Timestamp::now()), ..ProjectUse::default() };
    for (user, spending) in store.project_use(cluster, &project.name, used.since).await? {
        used.total.add(spending);
        used.by_user.entry(user).or_default().add(spending);
    }
    Ok(ProjectUse { refusal: project.refusal(used.total).unwrap_or_default(), ..used })
}
