//! What is counted against a limit: the jobs, cores and GPUs of users and projects, and licences.

use std::collections::HashMap;
use std::sync::Arc;

use super::Terms;
use crate::model::policy::{Rules, UseLimits};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Tenant {
    User(Arc<str>),
    Project(Arc<str>),
}

impl Tenant {
    pub fn all(terms: &Terms) -> impl Iterator<Item = Self> + use<> {
        let project = (!terms.project.is_empty()).then(|| Self::Project(terms.project.clone()));
        std::iter::once(Self::User(terms.user.clone())).chain(project)
    }

    pub fn limits(&self, rules: &Rules) -> UseLimits {
        match self {
            Self::User(name) => rules.users.get(&**name).copied().unwrap_or(rules.policy.user_limits),
            Self::Project(name) => rules.projects.get(&**name).map(|project| project.limits).unwrap_or_default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Meter {
    Jobs(Tenant),
    Cores(Tenant),
    Gpus(Tenant),
    License(Arc<str>),
}

impl Meter {
    pub fn limit(&self, rules: &Rules) -> Option<u32> {
        match self {
            Self::Jobs(tenant) => tenant.limits(rules).running_jobs,
            Self::Cores(tenant) => tenant.limits(rules).cores,
            Self::Gpus(tenant) => tenant.limits(rules).gpus,
            Self::License(name) => Some(rules.policy.licenses.get(&**name).copied().unwrap_or(0)),
        }
    }
}

/// What one job takes, or is about to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Taking {
    pub is_running: bool,
    pub has_licenses: bool,
    pub cores: u64,
    pub gpus: u64,
}

impl Taking {
    pub fn amounts(self, terms: &Terms) -> impl Iterator<Item = (Meter, u64)> {
        let of_tenants = Tenant::all(terms).flat_map(move |it| {
            let jobs = (Meter::Jobs(it.clone()), self.is_running.into());
            [jobs, (Meter::Cores(it.clone()), self.cores), (Meter::Gpus(it), self.gpus)]
        });
        let licenses = terms.licenses.iter().filter(move |_| self.has_licenses);
        let licenses = licenses.map(|(name, count)| (Meter::License(name.clone()), u64::from(*count)));
        of_tenants.chain(licenses).filter(|(_, amount)| *amount > 0)
    }
}

#[derive(Clone, Default)]
pub struct Meters(HashMap<Meter, u64>);

impl Meters {
    pub fn get(&self, meter: &Meter) -> u64 {
        self.0.get(meter).copied().unwrap_or(0)
    }

    pub fn add(&mut self, meter: Meter, amount: u64) {
        *self.0.entry(meter).or_default() += amount;
    }

    pub fn replace(&mut self, terms: &Terms, before: Taking, after: Taking) {
        if before != after {
            after.amounts(terms).for_each(|(meter, amount)| self.add(meter, amount));
            before.amounts(terms).for_each(|(meter, amount)| *self.0.entry(meter).or_default() -= amount);
        }
    }
}
