//! Agents that come with a pool's credential. It admits only a machine that the provider lists, and each only once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use jiff::Timestamp;

use crate::hub::{Claim, Seat};
use crate::model::node::{NodeRole, NodeState};
use crate::model::pool::PoolNodeState;
use crate::pools::ledger::Ledger;
use crate::service::Service;
use crate::store::nodes::Admission;

/// A machine may be up before the provider is next asked. An agent waits ten seconds.
const PATIENCE: Duration = Duration::from_secs(6);
const PAUSE: Duration = Duration::from_millis(200);

enum Verdict {
    Seat(Seat),
    Refused(String),
    NotYet(String),
}

pub async fn answer(service: Arc<Service>) {
    loop {
        for claim in service.hub.claims.next(64).await {
            tokio::spawn(consider(service.clone(), claim));
        }
    }
}

async fn consider(service: Arc<Service>, claim: Claim) {
    let began = Instant::now();
    let verdict = loop {
        match service.judge(&claim, began.elapsed() < PAUSE).await {
            Ok(None) => return,
            Ok(Some(Verdict::Seat(seat))) => break Ok(seat),
            Ok(Some(Verdict::NotYet(_))) if began.elapsed() < PATIENCE => tokio::time::sleep(PAUSE).await,
            Ok(Some(Verdict::NotYet(why) | Verdict::Refused(why))) => break Err(why),
            Err(error) => {
                tracing::error!("cannot record a pool's new node: {error:#}");
                break Err("The head's database does not answer. Try again.".into());
            }
        }
    };
    _ = claim.answer.send(verdict);
}

impl Service {
    /// None if its token is no pool's.
    async fn judge(
        &self,
        Claim { secret, name, address, .. }: &Claim,
        is_first_look: bool,
    ) -> anyhow::Result<Option<Verdict>> {
        let all = &mut *self.pools.all.lock().await;
        let is_its = |ledger: &Ledger| verify_slices_are_equal(ledger.secret.as_bytes(), secret.as_bytes()).is_ok();
        let Some(index) = all.iter().position(|it| is_its(&it.record.ledger) && !it.record.ledger.is_slurms()) else {
            return Ok(None);
        };
        let (pool, from) = (&all[index], address.parse()?);
        let (title, cluster, ledger) = (pool.config.name.clone(), pool.config.cluster.clone(), &pool.record.ledger);
        let is_behind_nat = pool.config.nat_addresses.iter().any(|network| network.contains(&from));
        let Some(machine) = ledger.identify(&pool.listing, name, from, is_behind_nat).cloned() else {
            if is_first_look {
                all[index].hurry();
                self.pools.has_news.notify_one();
            }
            return Ok(Some(Verdict::NotYet(format!(
                "The provider of the pool {title} lists no such machine at this address."
            ))));
        };
        let refuse = |why: &str| Ok(Some(Verdict::Refused(format!("The pool {title} {why}."))));
        let template = ledger.settings.template.clone();
        let name = match ledger.members.iter().map(|it| &it.node).find(|it| it.machine.as_ref() == Some(&machine.id)) {
            Some(node) if node.state <= PoolNodeState::Ready => node.name.clone(),
            Some(_) => return refuse("has given this machine up"),
            None if pool.listing.tally.is_none() => return refuse("did not order this machine"),
            None if ledger.target() >= ledger.terms.max => {
                return refuse("did not order this machine, and is at its maximum");
            }
            None => {
                let is_free = |name: &String| ledger.members.iter().all(|it| it.node.name != *name);
                let Some(name) = self.free_names(all, index).await?.into_iter().find(is_free) else {
                    return refuse("has no name left");
                };
                let mut ledger = pool.draft();
                ledger.adopt(&machine, &name);
                all[index].commit(&self.store, ledger, None).await?;
                name
            }
        };
        let (state, roles, expires_at) = (NodeState::Online, vec![NodeRole::Compute], Timestamp::MAX);
        Ok(Some(Verdict::Seat(Seat {
            pool: title,
            name,
            admission: Admission { cluster, state, roles, template, expires_at },
        })))
    }
}
