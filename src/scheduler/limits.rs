//! How much more a job may have, by its own bounds and by the site's limits.

use std::sync::Arc;

use super::ask::Ask;
use super::gather::Allowance;
use super::meters::{Meter, Taking, Tenant};
use super::pass::Pass;
use super::{Misfit, Planner, Shape, Terms, WaitReason};
use crate::model::JobKey;

impl Planner {
    pub(super) fn allowance(&self, job: JobKey, pass: &Pass) -> Allowance {
        let entry = &self.jobs[&job];
        let terms = &entry.demand.terms;
        let left = |meter: fn(Tenant) -> Meter| Tenant::all(terms).map(|it| self.left_of(&meter(it), pass)).min();
        Allowance {
            units: terms.max_units.unwrap_or(u32::MAX).saturating_sub(entry.units),
            busy_cores: terms.max_cores.map_or(u64::MAX, u64::from).saturating_sub(entry.busy_cores),
            held_cores: left(Meter::Cores).unwrap_or_default(),
            held_gpus: left(Meter::Gpus).unwrap_or_default(),
        }
    }

    fn left_of(&self, meter: &Meter, pass: &Pass) -> u64 {
        match meter.limit(&self.rules) {
            None => u64::MAX,
            Some(_) if pass.exhausted.contains(meter) => 0,
            Some(limit) => u64::from(limit).saturating_sub(self.meters.get(meter) + pass.promised.get(meter)),
        }
    }

    /// The least that an ask takes of the meters, on the smallest nodes that suit it.
    fn least_taking(&self, ask: &Ask) -> Taking {
        let least = u64::from(ask.least);
        let cores = ask.classes(&self.nodes).map(|(_, class)| {
            let is_whole = ask.terms.is_exclusive || ask.shape.is_exclusive;
            (least * u64::from(ask.unit_cores(&class.build))).max(if is_whole { class.build.cores.into() } else { 0 })
        });
        let cores = cores.min().unwrap_or(least * u64::from(ask.shape.cores));
        Taking { is_running: true, has_licenses: true, cores, gpus: least * u64::from(ask.shape.gpus) }
    }

    pub(super) fn over_limit(&self, terms: &Arc<Terms>, shape: &Arc<Shape>) -> Option<Misfit> {
        let ask = Ask::all(terms, shape, true).next()?;
        // What an exclusive job holds beside its runs does not count towards its own bound.
        let sharing = Ask { terms: Arc::new(Terms { is_exclusive: false, ..Terms::clone(terms) }), ..ask.clone() };
        let bounds = [
            ("max_units", "unit", terms.max_units, ask.least.into()),
            ("max_cores", "core", terms.max_cores, self.least_taking(&sharing).cores),
        ];
        if let Some((field, noun, _, asked)) =
            bounds.into_iter().find(|(.., most, asked)| most.is_some_and(|most| u64::from(most) < *asked))
        {
            return Some(Misfit::OwnBound { field, noun, asked });
        }
        self.least_taking(&ask).amounts(terms).find_map(|(meter, asked)| {
            let limit = meter.limit(&self.rules).filter(|limit| u64::from(*limit) < asked)?;
            Some(Misfit::Limit { meter, asked, limit })
        })
    }

    /// What the next run adds to the meters, beyond what the job has taken or has lying idle.
    pub(super) fn further_taking(&self, job: JobKey, ask: &Ask) -> Taking {
        let (entry, least) = (&self.jobs[&job], self.least_taking(ask));
        let idle = entry.idle_on.iter().filter_map(|node| self.nodes.holding(*node, job));
        let idle_gpus: u64 = idle.filter(|_| least.gpus > 0).map(|it| u64::from(it.idle.gpus.count())).sum();
        Taking {
            is_running: !entry.taking.is_running,
            has_licenses: !entry.taking.has_licenses,
            cores: least.cores.saturating_sub(entry.taking.cores - entry.busy_cores),
            gpus: least.gpus.saturating_sub(idle_gpus),
        }
    }

    /// A job that waits for a limit takes no node out of others' way, but nobody passes it at that limit.
    pub(super) fn limit_reached(&self, job: JobKey, index: usize, pass: &mut Pass) -> Option<WaitReason> {
        let entry = &self.jobs[&job];
        let terms = &entry.demand.terms;
        let ask = Ask::all(terms, &entry.demand.wants[index].shape, entry.nodes.is_empty()).next()?;
        let own = self.allowance(job, pass);
        if own.units < ask.least || own.busy_cores < u64::from(ask.least) * u64::from(ask.shape.cores) {
            return Some(WaitReason::OwnLimit);
        }
        // It has its licences already, but starts nothing more while an earlier job waits for them.
        let taking = self.further_taking(job, &ask);
        let is_wanted = terms.licenses.keys().any(|name| pass.exhausted.contains(&Meter::License(name.clone())));
        let mut amounts = Taking { has_licenses: taking.has_licenses || is_wanted, ..taking }.amounts(terms);
        let (meter, asked) = amounts.find(|(meter, amount)| self.left_of(meter, pass) < *amount)?;
        let limit = meter.limit(&self.rules)?;
        if u64::from(limit) < asked {
            return Some(WaitReason::Misfit(Misfit::Limit { meter, asked, limit }));
        }
        pass.exhausted.insert(meter.clone());
        Some(WaitReason::Limit { meter, limit })
    }

    /// For a job whose allowance is enough for some nodes, but not for those that are free.
    pub(super) fn nearest_limit(&self, terms: &Terms, pass: &Pass) -> WaitReason {
        let meters = Tenant::all(terms).flat_map(|tenant| [Meter::Cores(tenant.clone()), Meter::Gpus(tenant)]);
        let limits = meters.filter_map(|meter| Some((self.left_of(&meter, pass), meter.limit(&self.rules)?, meter)));
        let nearest = limits.min_by_key(|(left, _, meter)| (matches!(meter, Meter::Gpus(_)), *left));
        nearest
            .filter(|_| terms.max_cores.is_none())
            .map_or(WaitReason::OwnLimit, |(_, limit, meter)| WaitReason::Limit { meter, limit })
    }
}
