//! The portal's one log: gathering it from the head, the store and the agents, and reading it.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Action, Caller, Result, Service};
use crate::hub::AgentLines;
use crate::link::control::ToAgent;
use crate::link::log::{self as own, MAX_BATCH_LINES};
use crate::model::log::{Allowance, LogEntry, LogFilter, LogLine, LogSource, MAX_MESSAGE_CHARS};
use crate::model::node::NodeState;
use crate::model::{Invalid, NodeKey, Page, Paging, label, shorten, units};
use crate::store::log::LogBatch;

/// What arrives meanwhile is stored together.
const PERIOD: Duration = Duration::from_millis(500);
const TRIM_PERIOD: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);
/// From one node, whatever its own settings allow. The rest waits in its spool.
const NODE_LINES_PER_MINUTE: u32 = 6000;
const THROTTLE_REPORT: Duration = Duration::from_secs(600);
const MAX_SEARCH_CHARS: usize = 200;

#[derive(Default)]
pub(super) struct Logbook {
    /// Held while lines are stored. It has those that a failure left over.
    writing: tokio::sync::Mutex<Vec<LogLine>>,
    /// Since the last trim.
    added: AtomicU64,
}

impl Service {
    /// Newest first.
    pub async fn log(&self, caller: &Caller, filter: &LogFilter, paging: &Paging) -> Result<Page<LogEntry>> {
        caller.permit(Action::ReadAudit)?;
        if filter.q.as_ref().is_some_and(|text| text.chars().count() > MAX_SEARCH_CHARS) {
            return Err(Invalid::new("q", format!("Search for at most {MAX_SEARCH_CHARS} characters.")).into());
        }
        let cluster = self.cluster_name(filter.cluster.as_deref())?.map(String::from);
        // So that what was done a moment ago shows. What is stored can be read even when nothing more can be.
        _ = self.catch_up().await;
        Ok(self.store.log(&LogFilter { cluster, ..filter.clone() }, paging).await?)
    }

    /// Stores the head's own lines and some of the store's records. Says whether more are waiting.
    async fn catch_up(&self) -> anyhow::Result<bool> {
        let waiting = &mut *self.logbook.writing.lock().await;
        if waiting.is_empty() {
            *waiting = own::take();
        }
        let mut batch = LogBatch { lines: waiting.clone(), ..Default::default() };
        let has_more = self.store.gather_records(&mut batch).await?;
        self.store.append_log(&mut batch).await?;
        waiting.clear();
        self.logbook.added.fetch_add(batch.lines.len() as u64, Relaxed);
        Ok(has_more)
    }
}

/// Finding the oldest line to keep reads all that are kept, so it waits for a hundredth more, or for a new setting.
pub(super) async fn trim(service: Arc<Service>) {
    let (mut settings, mut trimmed_to) = (service.settings.subscribe(), None);
    loop {
        _ = tokio::time::timeout(TRIM_PERIOD, settings.changed()).await;
        let room = settings.borrow().kept_log_lines;
        if trimmed_to.replace(room) != Some(room) || service.logbook.added.load(Relaxed) >= room / 100 {
            service.logbook.added.store(0, Relaxed);
            if let Err(error) = service.store.trim_log(room).await {
                tracing::warn!("cannot drop the log's oldest lines: {error:#}");
            }
        }
    }
}

pub(super) async fn gather(service: Arc<Service>) {
    let mut commits = service.subscribe();
    loop {
        match service.catch_up().await {
            Ok(true) => continue,
            Ok(false) => tokio::time::sleep(PERIOD).await,
            Err(error) => {
                tracing::warn!("cannot add to the log: {error:#}");
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
        tokio::select! {
            _ = commits.recv() => commits = commits.resubscribe(),
            () = own::arrival() => {}
        }
    }
}

struct Sender {
    allowance: Allowance,
    reached: i64,
    throttled_at: Option<Instant>,
}

/// A batch that is not confirmed is sent again, so neither a failure nor the throttle loses a line.
pub(super) async fn gather_from_agents(service: Arc<Service>) {
    let mut senders = HashMap::new();
    loop {
        if let Err(error) = store_lines(&service, &mut senders, service.hub.lines.next(64).await).await {
            senders.clear();
            tracing::warn!("cannot add the agents' lines to the log: {error:#}");
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        }
    }
}

async fn store_lines(
    service: &Service,
    senders: &mut HashMap<NodeKey, Sender>,
    arrived: Vec<AgentLines>,
) -> anyhow::Result<()> {
    let (mut batch, mut confirmations, now) = (LogBatch::default(), Vec::new(), Instant::now());
    for AgentLines { node, link, mut lines } in arrived {
        // Whoever has a join token could otherwise write to the log before anyone has let them in.
        let found = service.store.node_by_key(node).await?;
        let Some(node) = found.filter(|it| it.state != NodeState::Unapproved) else { continue };
        let stream = format!("node/{}", node.key);
        let sender = match senders.entry(node.key) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let reached = service.store.log_position(&stream).await?;
                new.insert(Sender { allowance: Allowance::new(NODE_LINES_PER_MINUTE), reached, throttled_at: None })
            }
        };
        lines.truncate(MAX_BATCH_LINES);
        lines.retain(|(number, _)| *number > sender.reached);
        if !sender.allowance.take(lines.len(), now) {
            if sender.throttled_at.is_none_or(|at| now - at > THROTTLE_REPORT) {
                sender.throttled_at = Some(now);
                let (name, rate) = (&node.name, units::count(NODE_LINES_PER_MINUTE, "line"));
                tracing::warn!(
                    cluster = node.cluster,
                    node = name,
                    "{name} floods the log, and is throttled to {rate} a minute"
                );
            }
            continue;
        }
        for (number, line) in lines {
            sender.reached = sender.reached.max(number);
            // A node speaks for itself alone, and a fast clock must not keep its lines at the top.
            batch.lines.push(LogLine {
                at: line.at.min(Timestamp::now()),
                source: if line.source == LogSource::File { LogSource::File } else { LogSource::Agent },
                origin: label(&line.origin),
                cluster: Some(node.cluster.clone()),
                node: Some(node.name.clone()),
                user: line.user.as_deref().map(label),
                message: shorten(&line.message, MAX_MESSAGE_CHARS + 1),
                ..line
            });
        }
        batch.positions.insert(stream, sender.reached);
        confirmations.push((link, sender.reached));
    }
    service.store.append_log(&mut batch).await?;
    service.logbook.added.fetch_add(batch.lines.len() as u64, Relaxed);
    confirmations.into_iter().for_each(|(link, through)| link.send(ToAgent::Logged { through }));
    Ok(())
}
