//! One pool while the head runs: its ledger, and where its talk with the provider stands.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::config::pool::PoolConfig;
use crate::link::secret;
use crate::model::gpu::GpuDevice;
use crate::model::hostlist;
use crate::model::log::Severity;
use crate::model::node::NodeFacts;
use crate::model::person::AuditRecord;
use crate::model::pool::{Pool, PoolFault, PoolNodeState, ProviderKind};
use crate::pools::ledger::{Ledger, Terms};
use crate::pools::{Listing, Provider};
use crate::store::Store;

/// While nothing is expected of a provider, it is asked this many times more seldom.
const CALM: u32 = 12;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(60);
/// Fewer failures in a row are only retried.
const LASTING: u32 = 3;
/// Spending alone is worth no commit more often.
const SPENDING_PERIOD: SignedDuration = SignedDuration::from_secs(60);

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub ledger: Ledger,
    /// What the settings said of a node, and what one turned out to have.
    pub learned: Option<(NodeFacts, NodeFacts)>,
}

pub struct Tended {
    pub config: PoolConfig,
    pub provider: Arc<dyn Provider>,
    pub record: Record,
    pub stated: NodeFacts,
    pub listing: Listing,
    /// None while one is being made.
    pub next_listing: Option<Instant>,
    pub is_calling: bool,
    /// With how many tries in a row have failed.
    outage: Option<(PoolFault, u32)>,
    pub demand: u32,
    saved_at: Timestamp,
}

impl Tended {
    pub fn new(config: &PoolConfig, provider: Arc<dyn Provider>, record: Option<Record>) -> Self {
        let mut record = record.unwrap_or_default();
        let mut stated = match config.provider {
            ProviderKind::Local => crate::agent::facts_of_this_machine(),
            _ => NodeFacts::default(),
        };
        (stated.cores, stated.memory_mb) =
            (config.cores.unwrap_or(stated.cores), config.memory_mb.unwrap_or(stated.memory_mb));
        stated
            .gpu_devices
            .extend(config.gpus.iter().map(|model| GpuDevice { model: model.clone(), ..Default::default() }));
        record.learned.take_if(|(then, _)| *then != stated);
        let ledger = &mut record.ledger;
        if ledger.secret.is_empty() {
            ledger.secret = secret::generate();
        }
        ledger.terms = Terms {
            name: config.name.clone(),
            max: config.max,
            slurm_nodes: config.powered_nodes(),
            ..Terms::default()
        };
        ledger.resume(Timestamp::now());
        let (listing, is_calling, outage, demand, saved_at) = Default::default();
        let next_listing = Some(Instant::now());
        Self {
            config: config.clone(),
            provider,
            record,
            stated,
            listing,
            next_listing,
            is_calling,
            outage,
            demand,
            saved_at,
        }
    }

    /// A copy to decide on. It counts only once it is committed.
    pub fn draft(&self) -> Ledger {
        let mut ledger = self.record.ledger.clone();
        ledger.advance(Timestamp::now());
        ledger
    }

    pub async fn commit(&mut self, store: &Store, mut ledger: Ledger, audit: Option<AuditRecord>) -> Result<()> {
        let (lines, ended) = (std::mem::take(&mut ledger.lines), std::mem::take(&mut ledger.ended));
        let (old, has_news) = (&self.record.ledger, audit.is_some() || !lines.is_empty());
        let is_changed = has_news
            || (&ledger.members, &ledger.strangers, &ledger.trouble) != (&old.members, &old.strangers, &old.trouble);
        let is_due = self.saved_at + SPENDING_PERIOD < ledger.now
            && (ledger.size() > 0 || self.saved_at == Timestamp::default());
        let record = Record { ledger, learned: self.record.learned.clone() };
        if is_changed || is_due {
            let mut write = store.write().await?;
            let operations =
                Vec::from_iter(record.ledger.operations.iter().filter(|it| !old.operations.contains(it)).chain(&ended));
            write.save_pool(&self.config.name, &record, &operations, &lines).await?;
            match audit {
                Some(audit) => write.commit_with(audit).await?,
                None => write.commit().await?,
            }
            self.saved_at = record.ledger.now;
        }
        self.record = record;
        let (cluster, pool) = (&*self.config.cluster, &self.config.name);
        for line in lines {
            match line.severity {
                Severity::Info => tracing::info!(cluster, "pool {pool}: {}", line.message),
                _ => tracing::warn!(cluster, "pool {pool}: {}", line.message),
            }
        }
        if has_news {
            self.hurry();
        }
        Ok(())
    }

    /// Asks for a listing soon, unless the provider is being spared.
    pub fn hurry(&mut self) {
        let soon = Instant::now() + self.config.poll_interval() / 20;
        self.next_listing.iter_mut().filter(|_| self.outage.is_none()).for_each(|next| *next = soon.min(*next));
    }

    pub fn pause(&self) -> Duration {
        let usual = self.config.poll_interval();
        match &self.outage {
            Some((_, tries)) => (usual * (1 << (tries - 1).min(10))).min(LONGEST_RETRY_PAUSE.max(usual)),
            None if self.record.ledger.is_calm() && self.config.provider != ProviderKind::Local => usual * CALM,
            None => usual,
        }
    }

    /// Of a listing or a call. A lasting fault is logged once.
    pub fn note(&mut self, fault: Option<PoolFault>, ledger: &mut Ledger) {
        let former = self.outage.take();
        match (&fault, &former) {
            (Some(fault), _) if former.as_ref().is_none_or(|(it, _)| it.kind != fault.kind) => {
                let operation = ledger.operations.last().map(|it| it.id);
                ledger.log(Severity::Warning, operation, format!("{fault} It is tried again."));
            }
            (None, Some((_, LASTING..))) => ledger.log(Severity::Info, None, "The provider answers again.".into()),
            _ => {}
        }
        self.outage = fault.map(|fault| (fault, 1 + former.map_or(0, |(_, tries)| tries)));
    }

    pub fn lasting_outage(&self) -> Option<&PoolFault> {
        self.outage.as_ref().filter(|(_, tries)| *tries >= LASTING).map(|(fault, _)| fault)
    }

    pub fn shown(&self) -> Pool {
        let (config, ledger) = (&self.config, &self.record.ledger);
        Pool {
            name: config.name.clone(),
            cluster: config.cluster.clone(),
            provider: config.provider,
            max: config.max,
            size: ledger.size(),
            target: ledger.target(),
            demand: self.demand,
            nodes: ledger
                .members
                .iter()
                .map(|it| it.node.clone())
                .filter(|it| it.state != PoolNodeState::GivenUp)
                .collect(),
            strangers: ledger.strangers.clone(),
            slurm_nodes: hostlist::fold(ledger.terms.slurm_nodes.iter().map(String::as_str)),
            hourly_rate: ledger.terms.hourly_rate,
            spent: (ledger.spent * 100.0).round() / 100.0,
            fault: self.outage.as_ref().map(|(fault, _)| fault).or(ledger.trouble.as_ref()).cloned(),
            hindrance: ledger.hindrance(),
            settings: ledger.settings.clone(),
        }
    }
}
