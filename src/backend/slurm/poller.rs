//! The one poller of a cluster. It asks at its own pace, whoever is watching, and more seldom when Slurm is slow or down.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::job::Sighting;
use super::site::Site;
use super::tools::Failure;
use super::{Slurm, rows, sinfo};
use crate::backend::Backend;
use crate::model::cluster::{ClusterStatus, Gpus, Partition};
use crate::model::node::Node;
use crate::store::changes::Changes;
use crate::store::{Superseded, Topic};

/// Of the polls, every so many also ask for these.
const ACCOUNTS_EVERY: u32 = 3;
const SITE_EVERY: u32 = 12;
/// The pause after a poll is at least this many times as long as the poll was.
const REST: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How late a record may reach the accounts and still be seen.
const ACCOUNTS_LAG_SECONDS: i64 = 120;
/// Polls for which a job may be missing before it is given up: with no accounts to ask, and with them.
const POLLS_UNTIL_UNKNOWN: (u32, u32) = (3, 120);
/// In each poll, the ends of so many failed jobs' files are read, for so long at most.
const ERROR_FILES: (usize, Duration) = (8, Duration::from_secs(5));

/// What is known beside jobs and nodes. It is stored, so that after a restart pages still say how old their data is.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Known {
    pub site: Arc<Site>,
    pub status: ClusterStatus,
    /// All that ended before this has been read from the accounts.
    accounted_until: Option<i64>,
    /// The next answer is late after this.
    #[serde(skip)]
    pub due_at: Timestamp,
}

#[derive(Default)]
struct Poller {
    polls: u32,
    /// How often in a row the accounts have failed.
    account_failures: u32,
}

pub async fn run(slurm: Arc<Slurm>) {
    let (interval, mut poller, mut pause) = (slurm.interval(), Poller::default(), Duration::ZERO);
    loop {
        // An agent that is about to connect is no outage.
        let patience = Instant::now() + interval.min(LONGEST_PAUSE);
        while slurm.tools.login_node().await.is_err() && Instant::now() < patience {
            sleep(Duration::from_millis(200)).await;
        }
        let began = Instant::now();
        let outcome = poller.poll(&slurm).await;
        pause = match &outcome {
            Ok(_) => began.elapsed() * REST,
            Err(error) if error.is::<Superseded>() => return,
            Err(_) if slurm.tools.login_node().await.is_err() => Duration::ZERO,
            Err(_) => (pause * 2).min(interval * SITE_EVERY),
        }
        .min(LONGEST_PAUSE);
        let problem = outcome.unwrap_or_else(|error| match error.downcast::<Failure>() {
            Ok(Failure::Refused(words)) => format!("Slurm refuses to answer: {words}"),
            Ok(failure) => failure.to_string(),
            Err(error) => super::unrecorded(error).to_string(),
        });
        let is_news = problem != slurm.status().problem;
        match &*problem {
            _ if !is_news => {}
            "" => tracing::info!("cluster {}: Slurm answers", slurm.tools.config.name),
            problem => tracing::warn!("cluster {}: {problem}", slurm.tools.config.name),
        }
        let is_idle = slurm.tools.login_node().await.is_err();
        pause = pause.max(interval);
        slurm.known.send_modify(|known| {
            (known.status.problem, known.due_at) = (problem, Timestamp::now() + 2 * (pause + interval))
        });
        slurm.polls.send_replace(());
        if is_news {
            slurm.tools.store.announce(Topic::Clusters);
        }
        if !is_idle {
            _ = timeout(pause, slurm.wanted.notified()).await;
        }
    }
}

impl Poller {
    /// Gives what is amiss although Slurm answers.
    async fn poll(&mut self, slurm: &Slurm) -> Result<String> {
        let (tools, interval) = (&slurm.tools, slurm.interval());
        if self.polls.is_multiple_of(SITE_EVERY) {
            let site = Arc::new(Site::ask(tools, &slurm.known().site).await?);
            slurm.known.send_modify(|known| known.site = site);
        }
        slurm.look_at_nodes().await?;

        // The accounts first, so that what the queue says is the newer.
        let (known, accounts_asked_at) = (slurm.known(), Timestamp::now().as_second());
        let wants_accounts =
            known.site.has_accounts && self.polls.is_multiple_of(ACCOUNTS_EVERY << self.account_failures.min(2));
        let mut accounts = None;
        if wants_accounts {
            // Each failure halves the history that is asked for, which may be too much for the accounts to give.
            let history = (i64::from(tools.config.history_days) * 86400) >> self.account_failures.min(16);
            let since = known.accounted_until.unwrap_or(0).max(accounts_asked_at - history.max(3600));
            let since = slurm.ledger.lock().await.missing_since().map_or(since, |missing| missing.min(since));
            accounts = Some(rows::ask_accounts(tools, (accounts_asked_at - since).max(0) + ACCOUNTS_LAG_SECONDS).await);
        }
        let asked_at = Timestamp::now();
        let queue = rows::ask_queue(tools, None).await?;
        let mut rows = tokio::task::block_in_place(|| queue.queue())?;
        let ended = accounts
            .as_ref()
            .map(|answer| answer.as_ref().map_err(Failure::clone).and_then(|answer| answer.accounts()));
        let has_read_accounts = matches!(ended, Some(Ok(_)));
        match ended {
            Some(Ok(ended)) => {
                rows.extend(ended);
                self.account_failures = 0;
            }
            Some(Err(failure)) => {
                tracing::warn!("cluster {}: the accounts do not answer: {failure}", tools.config.name);
                self.account_failures += 1;
            }
            None => {}
        }

        let mut ledger = slurm.ledger.lock().await;
        let own = tools.config.account.as_str();
        let is_blind = known.site.privacy.jobs
            && rows.iter().all(|row| row.user == own)
            && ledger
                .jobs
                .values()
                .any(|it| it.job.account != own && !it.job.state.has_ended() && it.observed_at < asked_at);
        let polls = if known.site.has_accounts { POLLS_UNTIL_UNKNOWN.1 } else { POLLS_UNTIL_UNKNOWN.0 };
        let is_all_said = (has_read_accounts || !known.site.has_accounts) && !is_blind;
        let sighting = slurm.sighting(asked_at, is_all_said.then(|| (asked_at - interval * polls).as_second()));
        let found = ledger.learn(rows, sighting, None).await?;
        drop(ledger);
        slurm.known.send_modify(|known| {
            known.status.observed_at = Some(asked_at);
            known.accounted_until = if has_read_accounts { Some(accounts_asked_at) } else { known.accounted_until };
        });
        self.polls = self.polls.wrapping_add(1);

        for (account, ids) in found {
            slurm.let_go(&account, &ids).await;
        }
        if !is_blind {
            slurm.give_up_lost_submissions().await?;
        }
        slurm.read_last_errors().await?;
        let mut write = tools.store.write().await?;
        write.set_site_value(&Slurm::stored_as(&tools.config.name), &slurm.known()).await?;
        write.commit().await?;
        Ok(match (is_blind, self.account_failures) {
            (true, _) => format!(
                "Slurm shows the account {own} none of other people's jobs. If they still run, make it an operator in Slurm."
            ),
            (_, 1..) => "Slurm's accounts do not answer, so usage and history lag.".into(),
            _ => String::new(),
        })
    }
}

impl Slurm {
    pub(super) fn sighting(&self, asked_at: Timestamp, give_up_before: Option<i64>) -> Sighting {
        let known = self.known.borrow();
        let last_listed = known.status.observed_at.unwrap_or(asked_at).as_second();
        let is_unbroken =
            known.site.memory_seconds.is_none_or(|memory| Timestamp::now().as_second() - last_listed < memory);
        Sighting { asked_at, last_listed, is_unbroken, give_up_before }
    }

    pub(super) async fn look_at_nodes(&self) -> Result<()> {
        // One look at a time, so that an older answer never follows a newer.
        let _turn = self.looking_at_nodes.lock().await;
        let mut listed = sinfo::ask(&self.tools).await?;
        let shown: Vec<_> = self.known().site.partitions().map(|partition| partition.name).collect();
        listed.values_mut().for_each(|node| node.groups.retain(|group| shown.contains(group)));
        let gpus = |nodes: &[&Node]| Gpus::summed(nodes.iter().flat_map(|node| node.facts.gpus.clone()));
        let filled = |partition: Partition| {
            let members: Vec<_> = listed.values().filter(|node| node.groups.contains(&partition.name)).collect();
            let gpus = gpus(&members);
            Partition {
                nodes: members.len() as u32,
                cores: members.iter().map(|node| u64::from(node.facts.cores)).sum(),
                cores_in_use: members.iter().map(|node| u64::from(node.cores_in_use)).sum(),
                gpus: gpus.iter().map(|it| it.count).sum(),
                gpus_in_use: gpus.iter().map(|it| it.in_use).sum(),
                ..partition
            }
        };
        self.known.send_modify(|Known { site, status, .. }| {
            (status.partitions, status.reservations) = (site.partitions().map(filled).collect(), site.reservations());
            status.gpus = gpus(&listed.values().collect::<Vec<_>>());
        });
        let rates = self.tools.store.hourly_rates(&self.tools.config.name).await?;
        let core_rate =
            |node: &Node| Some((node.name.clone(), rates.of(&node.groups)? / f64::from(node.facts.cores.max(1))));
        let core_rates = listed.values().filter_map(core_rate).collect();
        let mut nodes = self.nodes.lock().await;
        nodes.learn(listed).await?;
        let keys = nodes.all.values().map(|node| (node.name.clone(), node.key)).collect();
        drop(nodes);
        let mut ledger = self.ledger.lock().await;
        (ledger.nodes, ledger.core_rates) = (keys, core_rates);
        Ok(())
    }

    /// Only for jobs that came through the portal: the others' owners have not asked it to open their files.
    async fn read_last_errors(&self) -> Result<()> {
        let mut ledger = self.ledger.lock().await;
        let failed = ledger.jobs.values_mut().filter(|it| !it.job.facts.external);
        let wanted: Vec<_> = failed
            .filter_map(|it| Some((it.job.key, it.errors_in.take()?, it.job.account.clone())))
            .take(ERROR_FILES.0)
            .collect();
        drop(ledger);
        let read = async |(key, file, account): (_, String, String)| {
            Some((key, timeout(ERROR_FILES.1, self.tools.tail(&account, &file)).await.ok()??))
        };
        for (key, text) in futures_util::future::join_all(wanted.into_iter().map(read)).await.into_iter().flatten() {
            let mut ledger = self.ledger.lock().await;
            ledger.begin().await?;
            ledger
                .jobs
                .entry(key)
                .and_modify(|it| it.job.last_error = if it.job.subtasks.failed > 0 { text } else { String::new() });
            ledger.commit([key], Changes::default()).await?;
        }
        Ok(())
    }
}
