//! The jobs that Slurm may still say something of, and how its answers become commits.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::job::{Memo, Sighting, Tracked};
use super::part::{Part, moment};
use super::rows::{Row, Source};
use super::submit::{self, Intent};
use super::text;
use crate::model::job::{Job, JobEventKind, JobFacts};
use crate::model::person::AuditRecord;
use crate::model::spec::{JobSpec, TaskSpec};
use crate::model::{JobKey, NodeKey, label};
use crate::store::Store;
use crate::store::changes::{Changes, Submitted};

/// Jobs in one commit, so that a first look at a long queue does not keep other writers waiting.
const BATCH: usize = 1000;

pub struct Ledger {
    cluster: String,
    store: Arc<Store>,
    pub jobs: HashMap<JobKey, Tracked>,
    /// Slurm's ids, to the latest job that had each, and its part.
    ids: HashMap<i64, (JobKey, usize)>,
    /// Submissions that are under way or in doubt, by their token.
    pub intents: HashMap<String, Intent>,
    pub nodes: HashMap<String, NodeKey>,
    /// The price of one core's hour, by node.
    pub core_rates: HashMap<String, f64>,
    /// From the first change in memory until its commit. If it stays set, the store is read again.
    is_ahead: bool,
}

impl Ledger {
    pub async fn load(cluster: &str, store: Arc<Store>) -> Result<Self> {
        let (jobs, ids, nodes, core_rates) = Default::default();
        let intents =
            store.open_submissions::<Intent>(cluster).await?.into_iter().map(|it| (it.token.clone(), it)).collect();
        let mut ledger = Self { cluster: cluster.into(), store, jobs, ids, intents, nodes, core_rates, is_ahead: true };
        ledger.begin().await?;
        ledger.is_ahead = false;
        Ok(ledger)
    }

    /// Before any change to the jobs, which [`Ledger::commit`] ends.
    pub async fn begin(&mut self) -> Result<()> {
        if self.is_ahead {
            let stored = self.store.jobs_with_state(&self.cluster, None).await?;
            (self.jobs, self.ids) = Default::default();
            stored.into_iter().try_for_each(|stored| self.restore(stored))?;
        }
        self.is_ahead = true;
        Ok(())
    }

    pub async fn commit(&mut self, touched: impl IntoIterator<Item = JobKey>, mut changes: Changes) -> Result<()> {
        for key in touched {
            if let Some(tracked) = self.jobs.get_mut(&key) {
                tracked.charge(&self.core_rates, &mut changes);
                tracked.settle(&self.nodes, &self.store, &mut changes);
            }
        }
        self.store.apply(&changes).await?;
        changes.closed_submissions.iter().for_each(|token| _ = self.intents.remove(token));
        self.is_ahead = false;
        Ok(())
    }

    fn restore(&mut self, (job, memo): (Job, String)) -> Result<()> {
        if !self.jobs.contains_key(&job.key) {
            self.track(Tracked::new(job, serde_json::from_str(&memo)?));
        }
        Ok(())
    }

    fn track(&mut self, tracked: Tracked) {
        let key = tracked.job.key;
        for (index, part) in tracked.memo.parts.iter().enumerate() {
            let latest = self.ids.entry(part.id).or_insert((key, index));
            *latest = (key, index).max(*latest);
        }
        self.jobs.insert(key, tracked);
    }

    /// Brings jobs that have ended back from the store.
    pub async fn recall(&mut self, ids: impl IntoIterator<Item = i64>) -> Result<()> {
        let unknown: Vec<_> = ids.into_iter().filter(|id| !self.ids.contains_key(id)).collect();
        for ids in unknown.chunks(BATCH) {
            let stored = self.store.jobs_with_state(&self.cluster, Some(ids)).await?;
            stored.into_iter().try_for_each(|stored| self.restore(stored))?;
        }
        Ok(())
    }

    /// Makes a job of a submission that Slurm has taken as `ids`, one for each task.
    pub fn adopt(&mut self, token: &str, ids: &[i64], changes: &mut Changes) -> JobKey {
        let Intent { key, owner_key, owner, account, spec, idempotency_key, audit, warnings, .. } =
            self.intents[token].clone();
        let job = Job {
            name: spec.name.clone(),
            project: spec.project.clone(),
            time_limit_seconds: spec.time_limit_seconds,
            owner_key: Some(owner_key),
            owner,
            ..Job::new(key, &self.cluster, ids[0], &account, audit.at)
        };
        let mut memo = Memo::default();
        memo.parts =
            (1..).zip(ids).zip(&spec.tasks).map(|((number, id), task)| Part::new(*id, number, task.sweep)).collect();
        memo.parts.iter_mut().for_each(|part| part.reason = "Slurm has taken it.".into());
        let mut message = format!("Submitted by {}.", job.owner);
        if ids.len() > 1 {
            memo.labels = (0..ids.len()).map(|index| spec.task_label(index)).collect();
            message += &format!(" In Slurm, its tasks are the jobs {}.", text::joined(ids).replace(',', ", "));
        }
        let mut tracked = Tracked::new(job, memo);
        // An answer that was asked for before now need not have it.
        tracked.observed_at = Timestamp::now();
        tracked.log(audit.at, JobEventKind::Submitted, message, changes);
        for warning in warnings {
            tracked.log(audit.at, JobEventKind::Warning, format!("Warning. {warning}"), changes);
        }
        self.track(tracked);
        changes.submitted.insert(key, Submitted { spec, idempotency_key });
        changes.other_ids.extend(ids[1..].iter().map(|id| (key, *id)));
        changes.audit.push(AuditRecord { message: format!("Job {} of {}", ids[0], self.cluster), ..audit });
        changes.closed_submissions.push(token.into());
        key
    }

    /// A job that was submitted some other way.
    fn discover(&mut self, row: &Row, changes: &mut Changes) -> JobKey {
        let key = JobKey(self.store.next_key());
        let facts = JobFacts { external: true, ..JobFacts::default() };
        let job = Job { facts, ..Job::new(key, &self.cluster, row.id, row.user, moment(row.submitted)) };
        let mut memo = Memo::default();
        memo.parts = vec![Part::new(row.id, 1, None)];
        let tracked = Tracked::new(job, memo);
        tracked.log(tracked.job.submitted_at, JobEventKind::Submitted, "Submitted outside the portal.".into(), changes);
        self.track(tracked);
        let tasks = vec![TaskSpec { command: row.command.into(), ..TaskSpec::default() }];
        let spec = JobSpec { name: label(row.name), work_dir: row.work_dir.into(), tasks, ..JobSpec::default() };
        changes.submitted.insert(key, Submitted { spec: spec.into(), idempotency_key: None });
        key
    }

    /// Takes in rows, those of `squeue` first. They tell of all jobs, or of `only` one.
    /// Gives the submissions whose answer was lost and which have now been found.
    pub async fn learn(
        &mut self,
        rows: Vec<Row<'_>>,
        sighting: Sighting,
        only: Option<JobKey>,
    ) -> Result<Vec<(String, Vec<i64>)>> {
        self.begin().await?;
        let mut by_id = BTreeMap::<i64, Vec<Row>>::new();
        rows.into_iter().for_each(|row| by_id.entry(row.id).or_insert_with(|| Vec::with_capacity(1)).push(row));
        let (mut changes, mut touched) = (Changes::default(), BTreeSet::new());
        let found =
            if only.is_none() { self.find_submissions(&mut by_id, &mut changes, &mut touched) } else { Vec::new() };
        self.recall(by_id.keys().copied().collect::<Vec<_>>()).await?;

        let mut told = HashSet::new();
        for (id, mut rows) in by_id {
            // The accounts may still tell of the job that had the id before.
            let (user, newest) = (rows[0].user, rows[0].submitted);
            let is_same_job = |row: &Row| row.user == user && (row.indexes.is_some() || row.submitted >= newest);
            rows.retain(is_same_job);
            let known = self.ids.get(&id).copied();
            let (key, part) = match known {
                Some((key, part)) if rows.iter().any(|row| self.jobs[&key].is_told_by(part, row)) => (key, part),
                _ if only.is_some() || is_refused_submission(&rows[0]) || self.may_be_on_its_way(&rows[0]) => continue,
                Some((key, _)) if self.jobs[&key].job.submitted_at.as_second() > newest => continue,
                _ => (self.discover(&rows[0], &mut changes), 0),
            };
            told.insert((key, part));
            self.tell(key, part, &rows, sighting, &mut changes, &mut touched);
            if touched.len() >= BATCH {
                self.commit(std::mem::take(&mut touched), std::mem::take(&mut changes)).await?;
                self.is_ahead = true;
            }
        }
        let keys = only.map_or_else(|| self.jobs.keys().copied().collect(), |key| vec![key]);
        for key in keys {
            let parts = self.jobs.get(&key).map_or(0, |tracked| tracked.memo.parts.len());
            for part in (0..parts).filter(|part| !told.contains(&(key, *part))) {
                self.tell(key, part, &[], sighting, &mut changes, &mut touched);
            }
        }
        self.commit(touched, changes).await?;
        if only.is_none() && sighting.give_up_before.is_some() {
            self.jobs.retain(|key, it| {
                !it.job.state.has_ended() || (0..it.memo.parts.len()).any(|part| told.contains(&(*key, part)))
            });
            self.ids.retain(|_, (key, _)| self.jobs.contains_key(key));
        }
        Ok(found)
    }

    fn tell(
        &mut self,
        key: JobKey,
        part: usize,
        rows: &[Row],
        sighting: Sighting,
        changes: &mut Changes,
        touched: &mut BTreeSet<JobKey>,
    ) {
        let tracked = self.jobs.get_mut(&key).expect("it was just found");
        if tracked.observed_at <= sighting.asked_at {
            tracked.observed_at = sighting.asked_at;
            touched.extend(tracked.learn(part, rows, sighting, changes).then_some(key));
        }
    }

    /// Adopts each submission in doubt of which Slurm lists every task. The rows of other submissions are set aside.
    fn find_submissions(
        &mut self,
        by_id: &mut BTreeMap<i64, Vec<Row>>,
        changes: &mut Changes,
        touched: &mut BTreeSet<JobKey>,
    ) -> Vec<(String, Vec<i64>)> {
        let mut claimed = Vec::new();
        for row in by_id.values().map(|rows| &rows[0]).filter(|row| !is_refused_submission(row)) {
            let Some((token, task)) = submit::tag_in(row.comment) else { continue };
            if let Some(intent) =
                self.intents.get_mut(token).filter(|it| it.account == row.user && task < it.spec.tasks.len())
            {
                intent.found.insert(task, row.id);
                claimed.push((row.id, intent.key));
            }
        }
        let whole = self.intents.values().filter(|it| !it.is_being_sent && it.found.len() == it.spec.tasks.len());
        let whole: Vec<(String, String, Vec<i64>)> =
            whole.map(|it| (it.token.clone(), it.account.clone(), it.found.values().copied().collect())).collect();
        for (token, _, ids) in &whole {
            let key = self.adopt(token, ids, changes);
            self.jobs.entry(key).and_modify(|tracked| tracked.observed_at = Timestamp::MIN);
            touched.insert(key);
        }
        claimed.iter().filter(|(_, key)| !touched.contains(key)).for_each(|(id, _)| _ = by_id.remove(id));
        whole.into_iter().map(|(_, account, ids)| (account, ids)).collect()
    }

    /// A site's plug-in may replace the comment, and with it the tag. Such a job is left for its submission to claim.
    fn may_be_on_its_way(&self, row: &Row) -> bool {
        let may_be =
            |it: &Intent| it.is_being_sent && it.account == row.user && row.submitted + 60 >= it.audit.at.as_second();
        self.intents.values().any(may_be)
    }

    /// Whether one of these ids was last had by another account's job.
    pub async fn is_anothers(&mut self, ids: &[i64], account: &str) -> Result<bool> {
        self.recall(ids.iter().copied()).await?;
        Ok(ids.iter().filter_map(|id| self.ids.get(id)).any(|(key, _)| self.jobs[key].job.account != account))
    }

    /// How far back the accounts must reach to tell of all that is missing.
    pub fn missing_since(&self) -> Option<i64> {
        let missing = self.jobs.values().flat_map(|it| &it.memo.parts).filter_map(|part| Some(part.missing?.0));
        missing.chain(self.intents.values().map(|intent| intent.audit.at.as_second())).min()
    }
}

/// Slurm keeps a record even of some submissions that it refuses.
fn is_refused_submission(row: &Row) -> bool {
    row.state == "FAILED" && row.nodes.is_empty() && !matches!(row.source, Source::Queue { restarts: 1.. })
}
