//! What the past says of each user: how long their jobs really run, and how much they have used lately.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::demand::milliseconds;
use super::meters::Tenant;
use super::{Terms, Time};
use crate::model::policy::Rules;

const JOBS_REMEMBERED: usize = 3;
/// Keeps a job that is expected to fail at once from passing everything.
const SHORTEST_PREDICTION: f64 = 10_000.0;
/// For a first job with no time limit.
const BLIND_PREDICTION: f64 = 3_600_000.0;

#[derive(Clone, Default)]
pub struct History {
    /// The share of their limit that a user's last jobs took.
    shares: HashMap<Arc<str>, VecDeque<f64>>,
    /// How long their last jobs without a limit took.
    times: HashMap<Arc<str>, VecDeque<f64>>,
    /// Core-milliseconds, as they stood at a time.
    usage: HashMap<Tenant, (f64, Time)>,
}

impl History {
    pub fn note_run(&mut self, user: &Arc<str>, took: Time, limit: Option<Time>) {
        let (past, figure) = match limit {
            Some(limit) => (&mut self.shares, (took as f64 / limit as f64).min(1.0)),
            None => (&mut self.times, took as f64),
        };
        let past = past.entry(user.clone()).or_default();
        past.push_front(figure);
        past.truncate(JOBS_REMEMBERED);
    }

    /// In milliseconds.
    pub fn prediction(&self, user: &str, limit: Option<Time>) -> f64 {
        let mean = |past: &VecDeque<f64>| past.iter().sum::<f64>() / past.len() as f64;
        let predicted = match limit {
            Some(limit) => limit as f64 * self.shares.get(user).map_or(1.0, mean),
            None => self.times.get(user).map_or(BLIND_PREDICTION, mean),
        };
        predicted.max(SHORTEST_PREDICTION)
    }

    pub fn charge(&mut self, terms: &Terms, core_ms: u64, at: Time, rules: &Rules) {
        for tenant in Tenant::all(terms) {
            let (used, since) = self.usage.entry(tenant).or_insert((0.0, at));
            let latest = at.max(*since);
            (*used, *since) =
                (*used * decay(latest - *since, rules) + core_ms as f64 * decay(latest - at, rules), latest);
        }
    }

    /// Lower goes first: the project's use for each of its shares, then the user's. Someone with no project is their own.
    pub fn standing(&self, terms: &Terms, now: Time, rules: &Rules) -> [f64; 2] {
        let used = |tenant| self.usage.get(&tenant).map_or(0.0, |(used, since)| used * decay(now - since, rules));
        let of_user = used(Tenant::User(terms.user.clone()));
        let project = rules.projects.get(&*terms.project);
        let of_project = project.map(|it| used(Tenant::Project(terms.project.clone())) / f64::from(it.shares.max(1)));
        [of_project.unwrap_or(of_user), of_user]
    }
}

fn decay(age: Time, rules: &Rules) -> f64 {
    0.5_f64.powf(age.max(0) as f64 / milliseconds(rules.policy.half_life_seconds.max(1)) as f64)
}
