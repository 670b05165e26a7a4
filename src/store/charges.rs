//! Keeps the reports' totals in step with the jobs: each commit adds what is new since the rows that it replaces.

use std::collections::{BTreeMap, HashMap};
use std::sync::PoisonError;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};

use super::changes::Changes;
use super::jobs::belongs_to;
use super::sql::{self, Row, Sql, ToValue, json, overwriting, sql, values};
use super::{Store, Write};
use crate::model::job::{Job, JobState};
use crate::model::report::{HOUR_MS, Totals, WastefulJob, hour_of};
use crate::model::{JobKey, NodeKey};

pub(super) const SUMS: &str = "core_ms, cpu_ms, gpu_ms, cost, started, wait_ms, finished, failed, canceled";
/// What happened longer ago than this is history that a scheduler tells, and no part of the present throughput.
const PRESENT: SignedDuration = SignedDuration::from_mins(15);
/// Of one charge, so that a wrong clock cannot make rows for decades.
const LONGEST_SPAN_MS: i64 = 366 * 24 * HOUR_MS;

/// A part of a job's usage of which its backend knows when it was. The rest counts as having lasted until now.
pub struct Charge {
    pub job: JobKey,
    pub from: Timestamp,
    pub to: Timestamp,
    pub used: Totals,
}

/// A job as it was before this commit.
#[derive(Default)]
struct Before {
    used: Totals,
    cores_in_use: u64,
    has_started: bool,
    state: Option<JobState>,
    /// What it held, by the groups of the nodes.
    shares: BTreeMap<String, Weights>,
}

/// One for each of the [`amounts`].
type Weights = [u64; 4];

impl Before {
    fn hold(&mut self, groups: String, cores: u64, gpus: i64, hourly_cost: u64) {
        let share = self.shares.entry(groups).or_default();
        share.iter_mut().zip([cores, cores, gpus.count_ones().into(), hourly_cost]).for_each(|(sum, it)| *sum += it);
    }
}

/// By hour, job and node groups.
#[derive(Default)]
struct Ledger(BTreeMap<(i64, usize, String), Totals>);

/// What has started and ended lately, by cluster.
pub(super) type Flow = HashMap<String, Totals>;

fn is_concluded(state: JobState) -> bool {
    matches!(state, JobState::Finished | JobState::Failed | JobState::Canceled)
}

fn amounts(of: &Totals) -> [u64; 4] {
    [of.core_ms, of.cpu_ms, of.gpu_ms, of.cost]
}

fn using([core_ms, cpu_ms, gpu_ms, cost]: [u64; 4]) -> Totals {
    Totals { core_ms, cpu_ms, gpu_ms, cost, ..Totals::default() }
}

fn without(whole: &Totals, part: &Totals) -> Totals {
    using(std::array::from_fn(|index| amounts(whole)[index].saturating_sub(amounts(part)[index])))
}

/// Each amount in proportion to its weights, or evenly if all are 0. The parts add up to the whole exactly.
fn divide<K>(whole: Totals, parts: Vec<(K, Weights)>) -> impl Iterator<Item = (K, Totals)> {
    let mut left = amounts(&whole);
    let mut to_come: [u128; 4] = std::array::from_fn(|at| parts.iter().map(|(_, it)| u128::from(it[at])).sum());
    (1..=parts.len() as u64).rev().zip(parts).map(move |(parts_left, (key, weights))| {
        let take = |at: usize| {
            let weight = u128::from(weights[at]);
            let part =
                (u128::from(left[at]) * weight).checked_div(to_come[at]).map_or(left[at] / parts_left, |it| it as u64);
            (left[at], to_come[at]) = (left[at] - part, to_come[at] - weight);
            part
        };
        (key, using(std::array::from_fn(take)))
    })
}

impl Ledger {
    fn add(&mut self, hour: i64, job: usize, groups: &str, totals: Totals) {
        if totals != Totals::default() {
            *self.0.entry((hour, job, groups.into())).or_default() += totals;
        }
    }

    fn spread(&mut self, job: usize, shares: &BTreeMap<String, Weights>, from: Timestamp, to: Timestamp, used: Totals) {
        let to = to.as_millisecond();
        let from = from.as_millisecond().clamp(to - LONGEST_SPAN_MS, to - 1);
        let hours = (from - from.rem_euclid(HOUR_MS)..to).step_by(HOUR_MS as usize);
        let hours = hours.map(|hour| (hour, [(hour + HOUR_MS).min(to).abs_diff(hour.max(from)); 4]));
        for (hour, used) in divide(used, hours.collect()) {
            for (groups, used) in divide(used, shares.iter().map(|(groups, share)| (groups, *share)).collect()) {
                self.add(hour, job, groups, used);
            }
        }
    }
}

/// Each with its time.
fn news(job: &Job, before: &Before) -> impl Iterator<Item = (Timestamp, Totals)> {
    let start = job.started_at.filter(|_| !before.has_started).map(|at| {
        let wait_ms = u64::try_from(at.duration_since(job.submitted_at).as_millis()).unwrap_or(0);
        (at, Totals { started: 1, wait_ms, longest_wait_ms: wait_ms, ..Totals::default() })
    });
    let end = job.ended_at.filter(|_| is_concluded(job.state) && !before.state.is_some_and(is_concluded)).map(|at| {
        let [finished, failed, canceled] =
            [JobState::Finished, JobState::Failed, JobState::Canceled].map(|state| u64::from(job.state == state));
        (at, Totals { finished, failed, canceled, ..Totals::default() })
    });
    start.into_iter().chain(end)
}

/// `IN (…)`, filled to a power of two so that a few prepared statements serve every batch.
fn among(keys: &[impl ToValue]) -> Sql {
    sql::among(keys.iter().cycle().take(keys.len().next_power_of_two()).map(ToValue::to_value).collect())
}

impl Write<'_> {
    /// Before the jobs and their holdings are saved.
    pub(super) async fn charge(&mut self, changes: &Changes) -> Result<Flow> {
        let jobs = changes.jobs.iter().map(|(job, _)| job);
        let jobs: Vec<_> =
            jobs.filter(|job| job.started_at.is_some() || job.ended_at.is_some() || job.usage.core_ms > 0).collect();
        let mut befores = self.jobs_before(&jobs, changes).await?;
        let mut charges = HashMap::<JobKey, Vec<&Charge>>::new();
        changes.charges.iter().for_each(|charge| charges.entry(charge.job).or_default().push(charge));
        let (mut ledger, mut flow, mut wasteful, now) = (Ledger::default(), Flow::new(), Vec::new(), Timestamp::now());
        for (index, job) in jobs.iter().enumerate() {
            let mut before = befores.remove(&job.key).unwrap_or_default();
            if !job.facts.partition.is_empty() || before.shares.is_empty() {
                before.shares = [(job.facts.partition.clone(), [1; 4])].into();
            }
            let usage = &job.usage;
            let new = without(&using([usage.core_ms, usage.cpu_ms, usage.gpu_ms, usage.cost]), &before.used);
            let mut rest = new;
            for charge in charges.get(&job.key).into_iter().flatten() {
                ledger.spread(index, &before.shares, charge.from, charge.to, charge.used);
                rest = without(&rest, &charge.used);
            }
            if rest != Totals::default() {
                let (start, to) = (job.started_at.unwrap_or(now), job.ended_at.unwrap_or(now));
                let held_for = rest.core_ms.checked_div(before.cores_in_use).map(std::time::Duration::from_millis);
                let from = held_for.and_then(|time| to.checked_sub(time).ok()).unwrap_or(start).max(start);
                ledger.spread(index, &before.shares, from, to, rest);
            }
            let mostly_on = before.shares.iter().max_by_key(|(_, [cores, ..])| cores).map_or("", |(groups, _)| groups);
            for (at, counts) in news(job, &before) {
                ledger.add(hour_of(at), index, mostly_on, counts);
                if now.duration_since(at) < PRESENT {
                    *flow.entry(job.cluster.clone()).or_default() += counts;
                }
            }
            match WastefulJob::of(job) {
                Some(it) => {
                    let (whose, idle_ms) = (belongs_to(job.owner_key, &job.account), usage.core_ms - usage.cpu_ms);
                    wasteful.push(values![
                        job.key,
                        it.ended_at,
                        it.cluster,
                        whose,
                        it.owner,
                        it.project,
                        idle_ms,
                        json(&it)
                    ]);
                }
                // The accounts have told more of it, or it runs again.
                None if before.state.is_some_and(JobState::has_ended) => {
                    sql!("DELETE FROM wasteful_jobs WHERE key = ?", job.key).run(&mut self.tx).await?;
                }
                None => {}
            }
        }
        sql::insert(&mut self.tx, "wasteful_jobs", wasteful, &overwriting("key", "ended_at, idle_core_ms, json"))
            .await?;
        self.add_usage(&jobs, ledger).await?;
        Ok(flow)
    }

    async fn jobs_before(&mut self, jobs: &[&Job], changes: &Changes) -> Result<HashMap<JobKey, Before>> {
        let mut befores = HashMap::<JobKey, Before>::new();
        let keys: Vec<_> = jobs.iter().map(|job| job.key).collect();
        for keys in keys.chunks(256) {
            let statement =
                "SELECT j.key, j.core_ms, j.cpu_ms, j.gpu_ms, j.cost, j.cores_in_use, j.started_at, j.state,
                a.cores, a.gpus, a.hourly_cost, n.node_groups FROM jobs j LEFT JOIN allocations a ON a.job_key = j.key
                LEFT JOIN nodes n ON n.key = a.node_key WHERE j.key";
            for row in sql!(statement).then(among(keys)).rows(&mut *self.tx).await? {
                let before = befores.entry(row.get("key")?).or_default();
                before.used = using([row.get("core_ms")?, row.get("cpu_ms")?, row.get("gpu_ms")?, row.get("cost")?]);
                (before.cores_in_use, before.state) = (row.get("cores_in_use")?, Some(row.get("state")?));
                // A requeue may have cleared the start.
                before.has_started = row.get::<Option<i64>>("started_at")?.is_some() || before.used.core_ms > 0;
                if let Some(groups) = row.get::<Option<String>>("node_groups")? {
                    before.hold(groups, row.get("cores")?, row.get("gpus")?, row.get("hourly_cost")?);
                }
            }
        }
        let is_first = |job| befores.get(&job).is_none_or(|before| before.shares.is_empty());
        let first_holdings: Vec<_> = changes.holdings.iter().filter(|it| is_first(it.job)).collect();
        for holdings in first_holdings.chunks(256) {
            let keys: Vec<_> = holdings.iter().map(|it| it.node).collect();
            let node = |row: &Row| Ok((row.get::<NodeKey>("key")?, row.get::<String>("node_groups")?));
            let nodes = sql!("SELECT key, node_groups FROM nodes WHERE key").then(among(&keys));
            let groups: HashMap<_, _> = nodes.all(&mut *self.tx, node).await?.into_iter().collect();
            for holding in holdings {
                let groups = groups.get(&holding.node).cloned().unwrap_or_default();
                befores.entry(holding.job).or_default().hold(
                    groups,
                    holding.cores.into(),
                    holding.gpus,
                    holding.hourly_cost,
                );
            }
        }
        Ok(befores)
    }

    async fn add_usage(&mut self, jobs: &[&Job], ledger: Ledger) -> Result<()> {
        // PostgreSQL refuses a statement that names a row twice.
        let mut rows = BTreeMap::<_, Totals>::new();
        for ((hour, index, groups), totals) in ledger.0 {
            let Job { cluster, owner_key, account, owner, project, .. } = jobs[index];
            *rows.entry((hour, cluster, belongs_to(*owner_key, account), owner, project, groups)).or_default() +=
                totals;
        }
        let rows = rows.into_iter().map(|((hour, cluster, whose, owner, project, groups), it)| {
            #[rustfmt::skip]
            let row = values![
                hour, cluster, whose, owner, project, groups, it.core_ms, it.cpu_ms, it.gpu_ms, it.cost, it.started,
                it.wait_ms, it.finished, it.failed, it.canceled, it.longest_wait_ms,
            ];
            row
        });
        let conflict = format!(
            "{}, longest_wait_ms = CASE WHEN usage.longest_wait_ms > excluded.longest_wait_ms
                THEN usage.longest_wait_ms ELSE excluded.longest_wait_ms END",
            sql::adding("usage", "hour, cluster, belongs_to, owner, project, node_groups", SUMS)
        );
        sql::insert(&mut self.tx, "usage", rows.collect(), &conflict).await
    }
}

impl Store {
    /// Once it is committed.
    pub(super) fn note_flow(&self, flow: Flow) {
        let mut so_far = self.flow.lock().unwrap_or_else(PoisonError::into_inner);
        flow.into_iter().for_each(|(cluster, counts)| *so_far.entry(cluster).or_default() += counts);
    }

    /// The starts, waits and ends since this head started.
    pub fn flow(&self, cluster: &str) -> Totals {
        self.flow.lock().unwrap_or_else(PoisonError::into_inner).get(cluster).copied().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn nothing_is_lost_by_dividing(whole: [u32; 4], weights in prop::collection::vec([0..1u64, 0..2, 0..9, 0..4_000_000], 1..30)) {
            let (whole, mut sum) = (using(whole.map(u64::from)), Totals::default());
            divide(whole, weights.into_iter().map(|weight| ((), weight)).collect()).for_each(|((), part)| sum += part);
            prop_assert_eq!(sum, whole);
        }
    }
}
