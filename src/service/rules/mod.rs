//! Reading and changing a cluster's rulebook. It is kept in memory, so that a submission waits for no query.

mod admission;
mod filter;
mod projects;
mod reservations;

use std::ops::Bound;
use std::sync::{RwLock, RwLockReadGuard};

use serde_json::json;

pub(super) use self::filter::Filter;
pub(super) use self::projects::watch_budgets;
use super::{Action, Caller, Cluster, Error, Result, Service};
use crate::backend::Backend;
use crate::model::cluster::Feature;
use crate::model::policy::Policy;
use crate::model::rulebook::{MAX_RULES, Named, Rule, Rulebook, Shelf, Who};
use crate::model::{Invalid, Page, Paging, shorten, units};
use crate::store::Store;

const POLICY: &str = "policy";

/// A rulebook, and the turn to change it.
pub(super) struct Keeping {
    book: RwLock<Rulebook>,
    turn: tokio::sync::Mutex<()>,
}

impl Keeping {
    /// The backend has the rules when this returns.
    pub async fn load(store: &Store, cluster: &str, backend: &dyn Backend) -> anyhow::Result<Self> {
        async fn shelf<R: Rule>(store: &Store, cluster: &str) -> anyhow::Result<Shelf<R>> {
            Ok(store.rules(cluster, R::KIND).await?.into_iter().collect())
        }
        let mut book = Rulebook {
            policy: store.rules(cluster, POLICY).await?.pop().map(|(_, policy)| policy).unwrap_or_default(),
            users: shelf(store, cluster).await?,
            reservations: shelf(store, cluster).await?,
            projects: shelf(store, cluster).await?,
            templates: shelf(store, cluster).await?,
            spent: Default::default(),
        };
        book.spent = projects::spent(store, cluster, projects::budgeted(&book)).await?;
        backend.set_rules(book.for_scheduler());
        Ok(Self { book: RwLock::new(book), turn: Default::default() })
    }
}

impl Cluster {
    pub(super) fn book(&self) -> RwLockReadGuard<'_, Rulebook> {
        self.rules.book.read().unwrap()
    }

    fn change_book(&self, change: impl FnOnce(&mut Rulebook)) {
        let mut book = self.rules.book.write().unwrap();
        change(&mut book);
        self.backend.set_rules(book.for_scheduler());
    }
}

impl Service {
    pub fn policy(&self, caller: &Caller, cluster: &str) -> Result<Policy> {
        caller.permit(Action::ViewCluster)?;
        let cluster = self.cluster(cluster)?;
        cluster.require(Feature::Policy)?;
        Ok(cluster.book().policy.clone())
    }

    pub async fn set_policy(&self, caller: &Caller, cluster: &str, policy: Policy) -> Result<Policy> {
        let permit = caller.permit(Action::ChangePolicy)?;
        let cluster = self.cluster(cluster)?;
        cluster.require(Feature::Policy)?;
        let policy = policy.checked()?;
        let _turn = cluster.rules.turn.lock().await;
        let mut write = self.store.write().await?;
        write.save_rule(&cluster.name, POLICY, "", &policy).await?;
        write.commit_with(permit.audit(format!("Set the policy of {} to {}", cluster.name, brief(&policy)))).await?;
        cluster.change_book(|book| book.policy = policy.clone());
        Ok(policy)
    }

    /// By name. Operators see all, and others those that concern them.
    pub fn rules<R: Rule>(&self, caller: &Caller, cluster: &str, paging: &Paging) -> Result<Page<R>> {
        caller.permit(Action::ViewCluster)?;
        let (book, limit) = (self.cluster_for::<R>(cluster)?.book(), paging.checked_limit()? as usize);
        let (who, sees_all) = (self.who(caller), caller.may(Action::ViewPolicy));
        let after = paging.cursor.clone().map_or(Bound::Unbounded, Bound::Excluded);
        let rules = R::shelf(&book).range((after, Bound::Unbounded)).map(|(_, rule)| rule);
        let mut shown = rules.filter(|rule| sees_all || rule.is_shown_to(&who));
        let items: Vec<R> = shown.by_ref().take(limit).cloned().collect();
        Ok(Page { next: shown.next().and(items.last()).map(|last| last.name().to_lowercase()), items })
    }

    pub fn rule<R: Rule>(&self, caller: &Caller, cluster: &str, name: &str) -> Result<R> {
        caller.permit(Action::ViewCluster)?;
        let cluster = self.cluster_for::<R>(cluster)?;
        let rule = cluster.book().find::<R>(name).cloned();
        let rule = rule.filter(|rule| caller.may(Action::ViewPolicy) || rule.is_shown_to(&self.who(caller)));
        rule.ok_or_else(|| Error::NotFound(format!("{} has no {} {:?}.", cluster.name, R::KIND, shorten(name, 70))))
    }

    /// Adds it, or replaces the one of that name. Reservations go through [`Self::reserve`].
    pub async fn set_rule<R: Rule>(&self, caller: &Caller, cluster: &str, name: &str, rule: R) -> Result<R> {
        self.set_rule_if(caller, cluster, name, rule, |_, _| Ok(())).await
    }

    async fn set_rule_if<R: Rule>(
        &self,
        caller: &Caller,
        cluster: &str,
        name: &str,
        rule: R,
        fits: impl FnOnce(&R, &Rulebook) -> Result<()>,
    ) -> Result<R> {
        let permit = caller.permit(Action::ChangePolicy)?;
        let cluster = self.cluster_for::<R>(cluster)?;
        let _turn = cluster.rules.turn.lock().await;
        let earlier = cluster.book().find::<R>(name).cloned();
        // Jobs have the name as it was first spelled.
        let rule =
            rule.named(earlier.as_ref().map_or(name, R::name)).checked(&cluster.name, cluster.backend.features())?;
        fits(&rule, &cluster.book())?;
        if earlier.is_none() && R::shelf(&cluster.book()).len() >= MAX_RULES {
            return Err(Error::Conflict(format!("A cluster has at most {}.", units::count(MAX_RULES as u64, R::KIND))));
        }
        let known = earlier.as_ref().map(R::names).unwrap_or_default();
        for name in rule.names() {
            if !known.contains(&name) {
                self.check_exists(name).await?;
            }
        }
        let key = rule.name().to_lowercase();
        let mut write = self.store.write().await?;
        write.save_rule(&cluster.name, R::KIND, &key, &rule).await?;
        let message = format!("Set the {} {} of {} to {}", R::KIND, rule.name(), cluster.name, brief(&rule));
        write.commit_with(permit.audit(message)).await?;
        cluster.change_book(|book| _ = R::shelf_mut(book).insert(key, rule.clone()));
        self.judge_budgets(cluster).await?;
        Ok(rule)
    }

    pub async fn delete_rule<R: Rule>(&self, caller: &Caller, cluster: &str, name: &str) -> Result<()> {
        let permit = caller.permit(Action::ChangePolicy)?;
        let (rule, cluster) = (self.rule::<R>(caller, cluster, name)?, self.cluster(cluster)?);
        let (key, _turn) = (rule.name().to_lowercase(), cluster.rules.turn.lock().await);
        let mut write = self.store.write().await?;
        write.remove_rule(&cluster.name, R::KIND, &key).await?;
        write.commit_with(permit.audit(format!("Deleted the {} {} of {}", R::KIND, rule.name(), cluster.name))).await?;
        cluster.change_book(|book| _ = R::shelf_mut(book).remove(&key));
        Ok(())
    }

    fn cluster_for<R: Rule>(&self, name: &str) -> Result<&Cluster> {
        let cluster = self.cluster(name)?;
        R::NEEDS.map_or(Ok(()), |feature| cluster.require(feature)).map(|()| cluster)
    }

    /// With the groups that the directory named when it was last asked for their roles.
    pub(super) fn who(&self, caller: &Caller) -> Who {
        let groups = self.held_groups.lock().unwrap().get(&caller.person.key).cloned().unwrap_or_default();
        Who { name: caller.person.name.clone(), groups }
    }

    pub(super) async fn check_exists(&self, name: Named<'_>) -> Result<()> {
        let fault = match name {
            // People of a provider are known only once they have signed in.
            Named::Person(field, name) if self.provider.is_none() && self.look_up(name).await?.is_none() => {
                Invalid::new(field, format!("Nobody is named {name:?}."))
            }
            Named::Group(_) if self.directory.is_none() => {
                Invalid::new("members.groups", "This portal has no directory, and so no groups. Name people.")
            }
            Named::Group(name) if self.connect().await?.group(name).await?.is_none() => {
                Invalid::new("members.groups", format!("The directory has no group {name:?}."))
            }
            _ => return Ok(()),
        };
        Err(fault.into())
    }
}

fn brief(rule: &impl serde::Serialize) -> String {
    shorten(&json!(rule).to_string(), 2000)
}
