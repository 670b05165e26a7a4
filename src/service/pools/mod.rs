//! Elastic pools: what people ask of them. One duty, in `rounds`, carries it out.

mod claims;
mod rounds;
mod tended;

use std::net::SocketAddr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, Notify};
use utoipa::ToSchema;

use self::tended::Tended;
use super::{Action, Caller, Error, Result, Service};
use crate::config::head::HeadConfig;
use crate::link::secret;
use crate::model::hostlist::{self, HostList};
use crate::model::log::Severity;
use crate::model::metric::{Metric, Sample};
use crate::model::pool::{Pool, PoolLogLine, PoolNodeState, PoolOperation, PoolSettings};
use crate::model::{Invalid, Page, Paging, shorten, units};
use crate::pools::ledger::{Ledger, Request};
use crate::store::Store;

pub struct Pools {
    /// Held for a whole round, which waits for no provider.
    all: Mutex<Vec<Tended>>,
    is_empty: bool,
    has_news: Notify,
}

/// The names are host lists.
pub enum PoolWish {
    Resize(u32),
    ShrinkBy(u32),
    Remove(String),
    Replace(String),
    Resume(String),
    Suspend(String),
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PoolChange {
    #[serde(flatten)]
    pub pool: Pool,
    /// Null if there was nothing to do.
    pub operation: Option<PoolOperation>,
}

impl Pools {
    pub async fn load(config: &HeadConfig, store: &Store, agents: SocketAddr) -> anyhow::Result<Self> {
        let (mut stored, mut all) = (store.pool_ledgers().await?, Vec::new());
        for pool in &config.pools {
            let record = stored.extract_if(.., |(name, _)| *name == pool.name).next().map(|(_, record)| record);
            let provider = crate::pools::provider(pool, &config.data_dir, crate::config::reachable(agents))?;
            all.push(Tended::new(pool, provider, record));
        }
        for (name, record) in stored.iter().filter(|(_, record)| record.ledger.size() > 0) {
            let machines = units::count(record.ledger.size(), "machine");
            tracing::warn!("the pool {name} is no longer in the settings, and nothing will delete its {machines}");
        }
        Ok(Self { is_empty: all.is_empty(), all: all.into(), has_news: Notify::new() })
    }
}

/// After the first round, by which the schedulers know what jobs the pools could run.
pub async fn start(service: &Arc<Service>) -> anyhow::Result<()> {
    tokio::spawn(claims::answer(service.clone()));
    if !service.pools.is_empty {
        rounds::start(service).await?;
    }
    Ok(())
}

impl Service {
    pub fn has_pools(&self) -> bool {
        !self.pools.is_empty
    }

    pub async fn pools(&self, caller: &Caller) -> Result<Vec<Pool>> {
        caller.permit(Action::ViewPools)?;
        Ok(self.pools.all.lock().await.iter().map(Tended::shown).collect())
    }

    pub async fn pool(&self, caller: &Caller, name: &str) -> Result<Pool> {
        caller.permit(Action::ViewPools)?;
        Ok(self.tended(name).await?.shown())
    }

    pub async fn pool_operations(&self, caller: &Caller, name: &str, paging: &Paging) -> Result<Page<PoolOperation>> {
        Ok(self.store.pool_operations(&self.pool(caller, name).await?.name, None, paging).await?)
    }

    pub async fn pool_operation(&self, caller: &Caller, name: &str, id: u32) -> Result<PoolOperation> {
        let name = self.pool(caller, name).await?.name;
        let found = self.store.pool_operations(&name, Some(id), &Paging::first(1)).await?.items.pop();
        found.ok_or_else(|| Error::NotFound(format!("The pool {name} has no operation {id}.")))
    }

    pub async fn pool_log(
        &self,
        caller: &Caller,
        name: &str,
        operation: Option<u32>,
        paging: &Paging,
    ) -> Result<Page<PoolLogLine>> {
        Ok(self.store.pool_log(&self.pool(caller, name).await?.name, operation, paging).await?)
    }

    /// It returns once the operation is stored. With `is_forced`, work on the nodes that leave is not waited for.
    pub async fn change_pool(
        &self,
        caller: &Caller,
        name: &str,
        wish: PoolWish,
        is_forced: bool,
    ) -> Result<PoolChange> {
        let is_slurms = matches!(wish, PoolWish::Resume(_) | PoolWish::Suspend(_));
        let permit = caller.permit(if is_slurms { Action::PowerNodes } else { Action::ManagePools })?;
        let mut all = self.pools.all.lock().await;
        let index = place_of(&all, name)?;
        let mut ledger = all[index].draft();
        let (request, reason) = request_for(&ledger, wish, is_forced)?;
        let reason = format!("{} asked {reason}{}.", caller.person.name, if is_forced { ", by force" } else { "" });
        let free = &mut self.free_names(&all, index).await?.into_iter();
        let (operation, pool) =
            (ledger.begin(request, is_forced, (&caller.person.name, &reason), free)?, &mut all[index]);
        if let Some(operation) = &operation {
            let audit = permit.audit(format!("Pool {}: {}. {reason}", pool.config.name, operation.title()));
            pool.commit(&self.store, ledger, Some(audit)).await?;
            self.pools.has_news.notify_one();
        }
        Ok(PoolChange { pool: pool.shown(), operation })
    }

    pub async fn cancel_pool_operation(&self, caller: &Caller, name: &str, id: u32) -> Result<PoolOperation> {
        let permit = caller.permit(Action::ManagePools)?;
        self.pool_operation(caller, name, id).await?;
        self.amend_pool(name, |ledger| {
            ledger.cancel(id, &caller.person.name).map_err(Error::Conflict)?;
            Ok(permit.audit(format!("Pool {}: called off operation {id}", ledger.terms.name)))
        })
        .await?;
        self.pool_operation(caller, name, id).await
    }

    /// It also ends any pause after a failure.
    pub async fn set_pool(&self, caller: &Caller, name: &str, mut settings: PoolSettings) -> Result<Pool> {
        let (permit, pool) = (caller.permit(Action::ManagePools)?, self.pool(caller, name).await?);
        settings.check(pool.max)?;
        if !settings.template.is_empty() {
            let refuse = |why: String| Error::from(Invalid::new("template", why));
            let template = self.find_template(&settings.template).await.map_err(|error| refuse(error.to_string()))?;
            if !pool.slurm_nodes.is_empty() {
                return Err(refuse("A pool of Slurm's nodes has no template.".into()));
            }
            if !template.roles.contains(&crate::model::node::NodeRole::Compute) || template.workstation.is_some() {
                return Err(refuse(format!("{} is not for compute nodes that serve all the time.", template.name)));
            }
            settings.template = template.name;
        }
        let (_, groups) = self.groups_of_pool(&pool.cluster, &pool.name, &pool.slurm_nodes, &settings.template).await?;
        if settings.monthly_cap.is_some() && self.store.hourly_rates(&pool.cluster).await?.of(&groups).is_none() {
            let group = groups.first().unwrap_or(&pool.name);
            let why = format!("A cap needs an hourly rate. Give one to the node group {group} first.");
            return Err(Invalid::new("monthly_cap", why).into());
        }
        self.amend_pool(name, |ledger| {
            let (old, new) = (serde_json::json!(ledger.settings), serde_json::json!(settings));
            let changed = new.as_object().into_iter().flatten().filter(|(name, value)| old[name] != **value);
            let changed = Vec::from_iter(changed.map(|(name, value)| format!("{name}={value}"))).join(", ");
            let changed = if changed.is_empty() { changed } else { format!(": {changed}") };
            ledger.log(Severity::Info, None, format!("{} saved its settings{changed}.", caller.person.name));
            ledger.settings = settings;
            ledger.forgive();
            Ok(permit.audit(format!("Pool {}: saved its settings{changed}", pool.name)))
        })
        .await
    }

    /// With `is_renewed`, the earlier text stops working. Nodes that have joined stay.
    pub async fn pool_cloud_init(&self, caller: &Caller, name: &str, is_renewed: bool) -> Result<String> {
        let permit = caller.permit(Action::ManagePools)?;
        if self.tended(name).await?.record.ledger.is_slurms() {
            return Err(Error::Conflict("The machines of a pool of Slurm's run slurmd, and need no agent.".into()));
        }
        if is_renewed {
            self.amend_pool(name, |ledger| {
                ledger.secret = secret::generate();
                ledger.log(Severity::Info, None, format!("{} renewed its credential.", caller.person.name));
                Ok(permit.audit(format!("Pool {}: renewed its credential", ledger.terms.name)))
            })
            .await?;
        }
        Ok(self.invitation_to(&self.tended(name).await?.record.ledger).cloud_init())
    }

    async fn amend_pool(
        &self,
        name: &str,
        change: impl FnOnce(&mut Ledger) -> Result<crate::model::person::AuditRecord>,
    ) -> Result<Pool> {
        let mut pool = self.tended(name).await?;
        let mut ledger = pool.draft();
        let audit = change(&mut ledger)?;
        pool.commit(&self.store, ledger, Some(audit)).await?;
        self.pools.has_news.notify_one();
        Ok(pool.shown())
    }

    async fn tended(&self, name: &str) -> Result<MappedMutexGuard<'_, Tended>> {
        let all = self.pools.all.lock().await;
        let index = place_of(&all, name)?;
        Ok(MutexGuard::map(all, |all| &mut all[index]))
    }

    pub(super) async fn pool_with_template(&self, template: &str) -> Option<String> {
        let all = self.pools.all.lock().await;
        all.iter().find(|it| it.record.ledger.settings.template == template).map(|it| it.config.name.clone())
    }

    pub(super) async fn pool_samples(&self) -> Vec<(String, Sample)> {
        let sample = |pool: &Tended| {
            let ledger = &pool.record.ledger;
            let sample = Sample::default().with(Metric::PoolSize, f64::from(ledger.size()));
            let cost = ledger.terms.hourly_rate.map(|_| ledger.hourly_cost());
            (
                pool.config.name.clone(),
                sample.with(Metric::PoolDemand, f64::from(pool.demand)).with(Metric::PoolCost, cost),
            )
        };
        self.pools.all.lock().await.iter().map(sample).collect()
    }

    /// The cluster, the pool, and a sentence.
    pub(super) async fn pool_troubles(&self) -> Vec<(String, String, String)> {
        let trouble = |pool: &Tended| {
            let ledger = &pool.record.ledger;
            let capped = ledger.is_capped().then(|| "It has reached its spending cap for this month.".into());
            let unpriced =
                ledger.lacks_rate().then(|| "It has a spending cap, and its nodes have no hourly rate.".into());
            let fault = pool.lasting_outage().or(ledger.trouble.as_ref()).map(ToString::to_string);
            Some((pool.config.cluster.clone(), pool.config.name.clone(), fault.or(capped).or(unpriced)?))
        };
        self.pools.all.lock().await.iter().filter_map(trouble).collect()
    }
}

fn place_of(all: &[Tended], name: &str) -> Result<usize> {
    let found = all.iter().position(|it| it.config.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| Error::NotFound(format!("There is no pool named {:?}.", shorten(name, 70))))
}

/// With what was asked, as part of a sentence.
fn request_for(ledger: &Ledger, wish: PoolWish, is_forced: bool) -> Result<(Request, String), Invalid> {
    let named = |list: &str| {
        let list = HostList::parse("nodes", list)?;
        let mut names = list.names.clone();
        let is_meant = list.into_test();
        let members = ledger.members.iter().map(|it| &it.node).filter(|it| it.state != PoolNodeState::GivenUp);
        let matching =
            Vec::from_iter(members.map(|it| it.name.clone()).filter(|it| is_meant(it) && !names.contains(it)));
        names.extend(matching);
        Some(names).filter(|it| !it.is_empty()).ok_or_else(|| Invalid::new("nodes", "Name some of the pool's nodes."))
    };
    let (target, bounds) = (ledger.target(), ledger.settings.bounds(ledger.terms.max, Timestamp::now()));
    let sized = |field, size: u32| match ledger.settings.autoscale && !ledger.is_slurms() && size <= ledger.terms.max {
        true if !bounds.contains(&size) => {
            let (min, max) = (bounds.start(), bounds.end());
            let why = format!(
                "Autoscaling keeps it between {min} and {max} nodes just now. Change that in its settings first."
            );
            Err(Invalid::new(field, why))
        }
        _ => Ok((Request::Resize(size), format!("for a size of {size}"))),
    };
    let listed = |list: &str| hostlist::parse(list).map_err(|why| Invalid::new("nodes", why));
    // Or repeating a shrink by force would take as many nodes again.
    let draining = if is_forced { ledger.waiting_for_work() } else { Vec::new() };
    Ok(match wish {
        PoolWish::Resize(size) => sized("size", size)?,
        PoolWish::ShrinkBy(count) if (count as usize) < draining.len() => {
            (Request::Remove(draining[..count as usize].into()), "for this".into())
        }
        PoolWish::ShrinkBy(count) => match target.checked_sub(count - draining.len() as u32) {
            Some(size) => sized("count", size)?,
            None => return Err(Invalid::new("count", format!("The pool has only {}.", units::count(target, "node")))),
        },
        PoolWish::Remove(list) => (Request::Remove(named(&list)?), "for this".into()),
        PoolWish::Replace(list) => (Request::Replace(named(&list)?), "for this".into()),
        PoolWish::Resume(list) => (Request::Resume(listed(&list)?), "for this, for Slurm".into()),
        PoolWish::Suspend(list) => (Request::Suspend(listed(&list)?), "for this, for Slurm".into()),
    })
}
