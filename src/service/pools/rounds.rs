//! The pools' one duty. In each round it takes in what providers have answered, looks at the nodes and the queue,
//! commits what the ledgers decide, and only then acts. Providers are asked beside it, so that none holds it up.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::tended::Tended;
use crate::backend::NodeCommand;
use crate::link::join::JoinToken;
use crate::model::hostlist;
use crate::model::log::Severity;
use crate::model::node::{Node, NodeFacts, NodeState};
use crate::model::node_template::NodeTemplate;
use crate::model::person::AuditRecord;
use crate::model::pool::{MAX_POOL_SIZE, PoolFault, PoolFaultKind, PoolNodeState};
use crate::model::units::count;
use crate::model::{label, shorten};
use crate::pools::ledger::{Call, Ledger, NodeOrder, Request, Sight};
use crate::pools::{Invitation, Listing};
use crate::scheduler::{Build, Prospect, Stage};
use crate::service::diagnostics::AUTOMATIC;
use crate::service::permit::the_head;
use crate::service::{Action, Service};

const PERIOD: Duration = Duration::from_secs(1);
/// The pause after a round is at least this many times as long as the round was, up to `LONGEST_PAUSE`.
const REST: u32 = 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LAST_LINES: usize = 4;

/// Each is about the pool at this place.
type Talks = JoinSet<(usize, Answer)>;

enum Answer {
    /// With whether none of the pool's calls was under way when it began.
    Listing(Result<Listing, PoolFault>, bool),
    Call(Call, Option<PoolFault>),
}

pub async fn start(service: &Arc<Service>) -> Result<()> {
    let (service, mut talks) = (service.clone(), Talks::new());
    let mut next = service.round(Vec::new(), &mut talks).await?;
    tokio::spawn(async move {
        loop {
            let mut answers = Vec::new();
            tokio::select! {
                () = sleep_until(next) => {}
                () = service.pools.has_news.notified() => {}
                Some(answer) = talks.join_next() => answers.extend(answer),
            }
            answers.extend(std::iter::from_fn(|| talks.try_join_next()).flatten());
            next = service.round(answers, &mut talks).await.unwrap_or_else(|error| {
                tracing::warn!("cannot tend the pools: {error:#}");
                Instant::now() + LONGEST_PAUSE
            });
        }
    });
    Ok(())
}

impl Service {
    /// Gives the time of the next. If it fails, the answers are lost as they are when a head is killed.
    async fn round(&self, mut answers: Vec<(usize, Answer)>, talks: &mut Talks) -> Result<Instant> {
        let (all, began) = (&mut *self.pools.all.lock().await, Instant::now());
        for (index, answer) in &answers {
            let pool = &mut all[*index];
            match answer {
                Answer::Listing(..) => pool.next_listing = Some(began),
                Answer::Call(..) => pool.is_calling = false,
            }
        }
        let (nodes, mut builds) = (self.store.nodes_of_pools().await?, Vec::new());
        for (index, pool) in all.iter_mut().enumerate() {
            let own = Vec::from_iter(
                nodes.iter().filter(|it| (&it.cluster, &it.pool) == (&pool.config.cluster, &pool.config.name)),
            );
            builds.push(self.learn_about(pool, &own).await?);
            let answers = Vec::from_iter(answers.extract_if(.., |(about, _)| *about == index).map(|(_, it)| it));
            let call = self.reconcile(pool, &own, answers).await?;
            self.talk(index, pool, call, talks);
        }
        for cluster in &self.clusters {
            self.follow_queue(all, &cluster.name, &nodes, &builds).await?;
        }
        let rest = Instant::now() + (began.elapsed() * REST).clamp(PERIOD, LONGEST_PAUSE);
        Ok(all.iter().filter_map(|it| it.next_listing).fold(rest, Instant::min))
    }

    /// What its next node will be like, and cost.
    async fn learn_about(&self, pool: &mut Tended, nodes: &[&Node]) -> Result<Build> {
        let (config, ledger) = (&pool.config, &mut pool.record.ledger);
        let (_, groups) =
            self.groups_of_pool(&config.cluster, &config.name, &config.slurm_nodes, &ledger.settings.template).await?;
        ledger.terms.hourly_rate = self.store.hourly_rates(&config.cluster).await?.of(&groups);
        ledger.terms.reserved = {
            let book = self.cluster(&config.cluster)?.book();
            let coming = book.reservations.values().filter(|it| !it.maintenance && !it.has_ended());
            coming.flat_map(|it| hostlist::parse(&it.nodes).unwrap_or_default()).collect()
        };
        let is_new = |node: &&&Node| {
            ledger.members.iter().any(|it| it.node.name == node.name && it.node.state < PoolNodeState::Ready)
        };
        if let Some(node) = nodes.iter().rfind(is_new) {
            let NodeFacts { cores, memory_mb, sockets, only_account, gpu_devices, .. } = node.facts.clone();
            let real = NodeFacts { cores, memory_mb, sockets, only_account, gpu_devices, ..NodeFacts::default() };
            pool.record.learned = Some((pool.stated.clone(), real));
        }
        Ok(Build::of(pool.record.learned.as_ref().map_or(&pool.stated, |(_, real)| real), &groups, &config.name))
    }

    /// The pool's template, and the groups of its nodes. On Slurm those are the partitions of its first.
    pub(super) async fn groups_of_pool(
        &self,
        cluster: &str,
        pool: &str,
        slurm_nodes: &str,
        template: &str,
    ) -> Result<(NodeTemplate, Vec<String>)> {
        let template = self.store.node_template(template).await?.unwrap_or_default();
        let groups = match hostlist::parse(slurm_nodes).unwrap_or_default().first() {
            Some(first) => self.store.node(cluster, first).await?.map(|node| node.groups).unwrap_or_default(),
            None => [pool.to_owned()].into_iter().chain(template.groups.clone()).collect(),
        };
        Ok((template, groups))
    }

    fn sight_of(&self, node: &Node) -> Sight {
        Sight {
            name: node.name.clone(),
            state: node.state,
            health: node.health,
            reason: node.reason.clone(),
            is_connected: self.is_connected(node),
            is_busy: node.cores_in_use > 0 || node.state == NodeState::Draining,
            is_unfit: node.state != NodeState::Online && node.reason.starts_with(AUTOMATIC),
        }
    }

    /// Gives what the provider is to be asked now.
    async fn reconcile(&self, pool: &mut Tended, nodes: &[&Node], answers: Vec<Answer>) -> Result<Option<Call>> {
        let (mut ledger, sights) = (pool.draft(), Vec::from_iter(nodes.iter().map(|it| self.sight_of(it))));
        let (mut is_fresh, is_heard) = (false, !answers.is_empty());
        let mut is_outdated = false;
        for answer in answers {
            match answer {
                Answer::Listing(Ok(listing), is_current) => {
                    ledger.compare(&listing, is_current, &sights);
                    (pool.listing, is_fresh, is_outdated) = (listing, is_current, is_outdated || !is_current);
                }
                Answer::Listing(Err(fault), _) => {
                    // Such a provider deletes in its own time, and its listing tells of a failure.
                    if pool.listing.tally.is_some() && fault.kind != PoolFaultKind::Unavailable {
                        ledger.hear(&Call::Delete(ledger.leaving_machines()), Some(&fault));
                    }
                    pool.note(Some(fault), &mut ledger);
                }
                Answer::Call(call, fault) => {
                    ledger.hear(&call, fault.as_ref());
                    // An order that is refused for good fails its nodes, and is not tried again.
                    let is_final = matches!(&call, Call::Order(names) if !names.is_empty());
                    pool.note(fault.filter(|it| !is_final || it.kind == PoolFaultKind::Unavailable), &mut ledger);
                    is_outdated = true;
                }
            }
        }
        let orders = ledger.follow(&sights, pool.lasting_outage(), pool.config.oci.is_some());
        let call = if is_fresh { ledger.next_call(&pool.listing) } else { None };
        if is_fresh && call.is_none() {
            pool.note(None, &mut ledger);
        }
        for node in nodes.iter().filter(|it| !it.template.is_empty()) {
            let has_failed = |line: &crate::model::pool::PoolLogLine| {
                line.message.starts_with(&format!("{} is given up.", node.name))
            };
            if let Some(operation) = ledger.lines.iter().find(|it| has_failed(it)).map(|it| it.operation) {
                // Its log goes with the node.
                let log = self.store.provisioning_log(node.key).await?;
                let lines = Vec::from_iter(log.lines().filter(|line| !line.starts_with("== ")).map(label));
                for line in &lines[lines.len().saturating_sub(LAST_LINES)..] {
                    ledger.log(Severity::Info, operation, format!("{} printed: {line}", node.name));
                }
            }
        }
        let (reason, has_news) = (ledger.parting_words(), !ledger.lines.is_empty());
        pool.commit(&self.store, ledger, None).await?;
        if call.is_some() {
            // It fails in a head that another has taken over from.
            self.store.write().await?;
        }
        if is_heard {
            let pause = pool.pause();
            pool.next_listing.iter_mut().for_each(|next| *next = Instant::now() + pause);
        }
        if is_outdated && !pool.is_calling || has_news {
            pool.hurry();
        }
        for order in [NodeOrder::Drain, NodeOrder::Evict, NodeOrder::Retire, NodeOrder::Resume] {
            let command = match order {
                NodeOrder::Drain => NodeCommand::Offline { reason: reason.clone() },
                NodeOrder::Evict => NodeCommand::ForceOffline { reason: reason.clone() },
                NodeOrder::Retire => NodeCommand::Retire,
                NodeOrder::Resume => NodeCommand::Online,
            };
            let meant = nodes.iter().filter(|node| orders.iter().any(|it| (&it.0, it.1) == (&node.name, order)));
            if order == NodeOrder::Retire {
                meant.clone().for_each(|node| self.hub.expect_departure(&node.address));
            }
            let meant = Vec::from_iter(
                meant.map(|it| (it.key, audit(format!("Node {} of {}: {command}", it.name, it.cluster)))),
            );
            // What is refused is looked at again.
            if self.cluster(&pool.config.cluster)?.backend.command_nodes(meant, command).await.iter().any(Result::is_ok)
            {
                self.pools.has_news.notify_one();
            }
        }
        Ok(call)
    }

    fn talk(&self, index: usize, pool: &mut Tended, call: Option<Call>, talks: &mut Talks) {
        let (provider, invitation) = (pool.provider.clone(), self.invitation_to(&pool.record.ledger));
        if let Some(call) = call {
            let listing = pool.listing.clone();
            pool.is_calling = true;
            talks.spawn(async move {
                let outcome = match &call {
                    Call::Order(names) => provider.order(names, &listing, &invitation).await,
                    Call::Delete(ids) => provider.delete(ids).await,
                };
                (index, Answer::Call(call, outcome.err()))
            });
        } else if pool.next_listing.take_if(|next| *next <= Instant::now()).is_some() {
            let (leaving, is_current) = (pool.record.ledger.leaving_machines(), !pool.is_calling);
            talks
                .spawn(async move { (index, Answer::Listing(provider.list(&leaving, &invitation).await, is_current)) });
        }
    }

    pub(super) fn invitation_to(&self, ledger: &Ledger) -> Invitation {
        let token = JoinToken { authority: self.authority().fingerprint(), secret: ledger.secret.clone() };
        Invitation { token: token.to_string(), heads: self.agent_addresses.clone() }
    }

    async fn follow_queue(&self, all: &mut [Tended], cluster: &str, nodes: &[Node], builds: &[Build]) -> Result<()> {
        let places = Vec::from_iter((0..all.len()).filter(|index| all[*index].config.cluster == cluster));
        if places.is_empty() {
            return Ok(());
        }
        let (mut prospects, mut words) = (Vec::new(), Vec::new());
        for &index in &places {
            let ledger = &all[index].record.ledger;
            let (room, max) = (ledger.room(), ledger.terms.max);
            let nodes = [ledger.coming(), room, max.saturating_sub(ledger.target() + room), MAX_POOL_SIZE];
            prospects.push((Prospect { build: builds[index].clone(), nodes }, max));
            words.push((ledger.terms.name.clone(), ledger.hindrance()));
        }
        let tidings = |stage, place: usize, nodes: u32| match (stage, &words[place]) {
            (Stage::Coming, _) => {
                format!("{} {} starting for you.", count(nodes, "node"), if nodes == 1 { "is" } else { "are" })
            }
            (Stage::Allowed, (pool, _)) => {
                format!("The pool {pool} is about to start {} for you.", count(nodes, "node"))
            }
            (_, (pool, hindrance)) => {
                let hindrance = hindrance.as_deref().unwrap_or("it may not have that many just now");
                format!("The pool {pool} could add nodes for it, but {hindrance}.")
            }
        };
        let outlook = self.cluster(cluster)?.backend.growth(prospects, &tidings).await?;
        for (place, &index) in places.iter().enumerate() {
            let [coming, wanted, denied, beyond] = outlook.used.get(place).copied().unwrap_or_default();
            let (mut ledger, name) = (all[index].draft(), all[index].config.name.clone());
            let own = nodes.iter().filter(|it| it.cluster == cluster && it.pool == name);
            let sights = own.map(|node| {
                let sight = self.sight_of(node);
                Sight { is_busy: sight.is_busy || outlook.worked.contains(&node.key), ..sight }
            });
            let sights = Vec::from_iter(sights);
            let busy =
                if ledger.is_slurms() { ledger.target() } else { sights.iter().filter(|it| it.is_busy).count() as u32 };
            all[index].demand = busy + coming + wanted + denied + beyond;
            let mut record = None;
            if let Some((request, reason)) = ledger.autoscale(&sights, wanted, denied + beyond) {
                let free =
                    if let Request::Remove(_) = request { Vec::new() } else { self.free_names(all, index).await? };
                match ledger.begin(request, false, (&the_head().person.name, &reason), &mut free.into_iter()) {
                    Ok(operation) => {
                        record = operation.map(|it| audit(format!("Pool {name}: {}. {reason}", it.title())))
                    }
                    Err(refusal) => ledger.back_off(&refusal),
                }
                self.pools.has_news.notify_one();
            }
            all[index].commit(&self.store, ledger, record).await?;
        }
        Ok(())
    }

    /// Enough of the names in the pool's series that no node and no other pool has.
    pub(super) async fn free_names(&self, all: &[Tended], index: usize) -> Result<Vec<String>> {
        let (config, template) = (&all[index].config, &all[index].record.ledger.settings.template);
        let (mut template, _) = self.groups_of_pool(&config.cluster, &config.name, "", template).await?;
        if template.naming_series.is_empty() {
            template.naming_series = format!("{}-%{}%", config.name, if config.max < 50 { "01" } else { "0001" });
        }
        let Some(series) = template.series()? else { return Ok(Vec::new()) };
        let mut taken =
            HashSet::<_>::from_iter(self.store.node_names_containing(&config.cluster, series.prefix).await?);
        let others = all.iter().filter(|it| it.config.cluster == config.cluster && it.config.name != config.name);
        taken.extend(others.flat_map(|it| &it.record.ledger.members).map(|it| it.node.name.clone()));
        let ledger = &all[index].record.ledger;
        let enough = MAX_POOL_SIZE as usize + ledger.members.len() + ledger.strangers.len();
        Ok(series
            .names()
            .map(|name| name.to_ascii_lowercase())
            .filter(|name| !taken.contains(name))
            .take(enough)
            .collect())
    }
}

fn audit(message: String) -> AuditRecord {
    let head = the_head();
    let (actor, action, message) = (head.person.name, Action::ManagePools.to_string(), shorten(&message, 2000));
    AuditRecord { at: jiff::Timestamp::now(), actor, door: head.door, origin: head.origin, action, message }
}
