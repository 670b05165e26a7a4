//! The log. A line's key is its time, so one order serves paging, time ranges, the text index and lines that come late.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};

use anyhow::Result;
use jiff::Timestamp;

use super::sql::{self, Row, Sql, containing, overwriting, sql, values};
use super::{Store, Topic, audit, stray_cursor};
use crate::model::job::{JobEventKind, JobState};
use crate::model::log::{LogEntry, LogFilter, LogLine, LogSource, Severity};
use crate::model::{Page, Paging, check_name};

/// Of a key, below the milliseconds. They tell apart the lines of one millisecond.
const COUNTER_BITS: u32 = 20;
const COUNTER_MASK: i64 = (1 << COUNTER_BITS) - 1;
/// A search reads this many of the newest lines before it asks the index, which is slow for what is common.
const READ_FIRST: u32 = 5000;
/// The index knows runs of three characters.
const INDEXED_CHARS: usize = 3;
/// Rows that are copied or deleted in one transaction.
const STEP: u32 = 1000;

static COUNTER: LazyLock<AtomicI64> = LazyLock::new(|| Timestamp::now().as_microsecond().into());

/// Lines, and how far they bring the streams that they come from. Both are committed together, so none comes twice.
#[derive(Default)]
pub struct LogBatch {
    pub lines: Vec<LogLine>,
    pub positions: std::collections::BTreeMap<String, i64>,
}

fn first_key_at(at: Timestamp) -> i64 {
    at.as_millisecond().clamp(0, i64::MAX >> COUNTER_BITS) << COUNTER_BITS
}

impl Store {
    pub async fn log_position(&self, stream: &str) -> Result<i64> {
        let position = sql!("SELECT COALESCE(MAX(reached), 0) AS it FROM log_streams WHERE name = ?", stream);
        position.single(&self.bulk.readers).await
    }

    pub async fn append_log(&self, LogBatch { lines, positions }: &mut LogBatch) -> Result<()> {
        if positions.is_empty() && lines.is_empty() {
            return Ok(());
        }
        // SQLite's text index takes rising keys far faster.
        lines.sort_by_key(|line| line.at);
        let lower = |name: &Option<String>| name.as_deref().map(str::to_lowercase);
        let rows = lines.iter().map(|it| {
            let key = first_key_at(it.at) | COUNTER.fetch_add(1, Ordering::Relaxed) & COUNTER_MASK;
            let (node, user) = (lower(&it.node), lower(&it.user));
            values![key, it.severity, it.source, it.origin, it.cluster, node, it.job, user, it.message]
        });
        let rows = rows.collect();
        let mut tx = self.bulk.begin().await?;
        sql::insert(&mut tx, "log", rows, "ON CONFLICT DO NOTHING").await?;
        let positions = positions.iter().map(|(stream, reached)| values![stream, reached]).collect();
        sql::insert(&mut tx, "log_streams", positions, &overwriting("name", "reached")).await?;
        tx.commit().await?;
        self.announce(Topic::Log);
        Ok(())
    }

    /// Adds the audit records and the jobs' events that the log lacks. Says whether more are waiting.
    pub async fn gather_records(&self, batch: &mut LogBatch) -> Result<bool> {
        let audit = "SELECT * FROM audit WHERE key > ? ORDER BY key LIMIT ?";
        let events = "SELECT e.*, j.cluster, j.id, j.owner, j.nodes, j.state
            FROM (SELECT * FROM job_events WHERE key > ? ORDER BY key LIMIT ?) e JOIN jobs j ON j.key = e.job_key";
        let mut has_more = false;
        for (stream, statement, read) in [("audit", audit, audit_line as fn(&Row) -> _), ("jobs", events, job_line)] {
            let rows = sql!(statement, self.log_position(stream).await?, STEP).rows(self.readers()).await?;
            has_more |= rows.len() == STEP as usize;
            for row in rows {
                let reached = batch.positions.entry(stream.into()).or_default();
                *reached = row.get::<i64>("key")?.max(*reached);
                batch.lines.push(read(&row)?);
            }
        }
        Ok(has_more)
    }

    /// Newest first.
    pub async fn log(&self, filter: &LogFilter, paging: &Paging) -> Result<Page<LogEntry>> {
        let (limit, terms, from) = (paging.checked_limit()?, filter.terms(), &self.bulk.readers);
        let cursor = paging.cursor.as_deref().filter(|it| !it.is_empty()).map(str::parse::<i64>).transpose();
        let cursor = cursor.map_err(|_| stray_cursor())?;
        let first = filter.from.map_or(0, first_key_at);
        let last = filter.to.map_or(i64::MAX, |to| first_key_at(to) | COUNTER_MASK).min(cursor.unwrap_or(i64::MAX));
        let select = |what: &str, first: i64| {
            sql!(format!("SELECT {what} FROM log WHERE key >= ? AND key <= ?"), first, last).then(narrowing(filter))
        };
        let holding = |lines: Sql| terms.iter().fold(lines, |lines, term| lines.then(self.holds(term)));
        let newest = |lines: Sql, by: &str| lines.then(sql!(format!("ORDER BY {by} DESC LIMIT ?"), limit + 1));

        let indexed: Vec<_> = terms.iter().filter(|term| term.chars().count() >= INDEXED_CHARS).collect();
        let mut edge = None;
        if !indexed.is_empty() {
            let probe = select("key", first).then(sql!("ORDER BY key DESC LIMIT 1 OFFSET ?", READ_FIRST));
            edge = probe.first(from, |row| row.get("key")).await?;
        }
        let read_first = match (edge, self.bulk.is_sqlite) {
            // PostgreSQL must not choose the text index for these.
            (Some(edge), false) => {
                let lines = sql!("SELECT * FROM (").then(select("*", edge));
                lines.then(sql!("ORDER BY key DESC OFFSET 0) AS log WHERE 1 = 1"))
            }
            _ => select("*", edge.unwrap_or(first)),
        };
        let mut items = newest(holding(read_first), "key").all(from, entry).await?;
        if edge.is_some() && items.len() <= limit as usize {
            let found = if self.bulk.is_sqlite {
                let phrases = indexed.iter().map(|term| format!("\"{term}\"")).collect::<Vec<_>>().join(" ");
                let statement = "SELECT log.* FROM log_text CROSS JOIN log ON key = log_text.rowid
                    WHERE log_text MATCH ? AND log_text.rowid >= ? AND log_text.rowid <= ?";
                newest(holding(sql!(statement, phrases, first, last).then(narrowing(filter))), "log_text.rowid")
            } else {
                // A prepared plan takes any range of keys for narrow, and would walk all of it.
                let statement = "WITH found AS MATERIALIZED (SELECT key FROM log WHERE key + 0 BETWEEN ? AND ?";
                let found = holding(sql!(statement, first, last).then(narrowing(filter)));
                let keys = newest(found.then(sql!(") SELECT * FROM log WHERE key IN (SELECT key FROM found")), "key");
                keys.then(sql!(") ORDER BY key DESC"))
            };
            items = found.all(from, entry).await?;
        }
        let next = (items.len() > limit as usize).then(|| items.pop()).flatten().map(|it| it.id);
        Ok(Page { items, next })
    }

    fn holds(&self, term: &str) -> Sql {
        if !self.bulk.is_sqlite {
            return sql!("AND log.message ILIKE ? ESCAPE '!'", containing(term));
        }
        if term.is_ascii() {
            return sql!("AND log.message LIKE ? ESCAPE '!'", containing(term));
        }
        // SQLite's LIKE knows the letter case of ASCII only.
        let either_case = |c: char| match c.is_alphabetic() || "*?[".contains(c) {
            true => format!("[{c}{}{}]", c.to_lowercase(), c.to_uppercase()),
            false => c.into(),
        };
        sql!("AND log.message GLOB ?", format!("*{}*", term.chars().map(either_case).collect::<String>()))
    }

    /// Drops the oldest lines beyond `room`. Audit records take none of it.
    pub async fn trim_log(&self, room: u64) -> Result<()> {
        let edge = sql!("SELECT key FROM log WHERE source <> 'audit' ORDER BY key DESC LIMIT 1 OFFSET ?", room);
        let Some(edge) = edge.first(&self.bulk.readers, |row| row.get::<i64>("key")).await? else { return Ok(()) };
        for source in LogSource::ALL.iter().filter(|source| **source != LogSource::Audit) {
            self.drop_lines(*source, edge).await?;
        }
        Ok(())
    }

    pub(super) async fn trim_logged_audit(&self, before: Timestamp) -> Result<()> {
        self.drop_lines(LogSource::Audit, first_key_at(before) - 1).await
    }

    async fn drop_lines(&self, source: LogSource, through: i64) -> Result<()> {
        let oldest =
            "DELETE FROM log WHERE key IN (SELECT key FROM log WHERE source = ? AND key <= ? ORDER BY key LIMIT ?)";
        loop {
            let mut tx = self.bulk.begin().await?;
            let dropped = sql!(oldest, source, through, STEP).run(&mut tx).await?;
            tx.commit().await?;
            if dropped < STEP.into() {
                return Ok(());
            }
        }
    }
}

/// Only the condition that leaves the fewest lines may use its index. SQLite would take any.
fn narrowing(filter: &LogFilter) -> Sql {
    let mut found = sql!("").and("job = ?", filter.job);
    let mut is_narrow = filter.job.is_some();
    let mut column = |name: &str, is_used: bool| match is_used && !std::mem::replace(&mut is_narrow, true) {
        true => name.to_owned(),
        false => format!("{name} || ''"),
    };
    for (name, value) in [("node", &filter.node), ("person", &filter.user)] {
        let value = value.as_deref().map(|it| it.trim().to_lowercase());
        found = found.and(&format!("{} = ?", column(name, value.is_some())), value);
    }
    // Written out, as the partial indexes have it.
    found = match filter.severity {
        Some(Severity::Error) => found.then(sql!(format!("AND {} = 'error'", column("severity", true)))),
        Some(Severity::Warning) => found.then(sql!(format!("AND {} <> 'info'", column("severity", true)))),
        Some(Severity::Info) | None => found,
    };
    found.and(&format!("{} = ?", column("source", true)), filter.source).and("cluster = ?", filter.cluster.as_ref())
}

fn entry(row: &Row) -> Result<LogEntry> {
    let key: i64 = row.get("key")?;
    let line = LogLine {
        at: Timestamp::from_millisecond(key >> COUNTER_BITS)?,
        severity: row.get("severity")?,
        source: row.get("source")?,
        origin: row.get("origin")?,
        cluster: row.get("cluster")?,
        node: row.get("node")?,
        job: row.get("job")?,
        user: row.get("person")?,
        message: row.get("message")?,
    };
    Ok(LogEntry { id: key.to_string(), line })
}

/// A record is about a node or a job if its message begins `Node NAME of CLUSTER` or `Job ID of CLUSTER`.
fn audit_line(row: &Row) -> Result<LogLine> {
    let record = audit::record(row)?;
    let severity = if record.action.ends_with("_failed") { Severity::Warning } else { Severity::Info };
    let mut line = LogLine::now(LogSource::Audit, severity, &record.message);
    line.message += &format!(" ({} by {})", record.action, record.actor);
    if let [kind @ ("Node" | "Job"), name, "of", cluster] =
        record.message.splitn(5, ' ').take(4).collect::<Vec<_>>()[..]
    {
        line.cluster = Some(cluster.trim_end_matches([':', ',', ';']).into());
        (line.node, line.job) = if kind == "Node" { (Some(name.into()), None) } else { (None, name.parse().ok()) };
    }
    let origin = format!("{} from {}", record.door, record.origin);
    // A node that joins is its own actor.
    let user = Some(record.actor).filter(|actor| line.node.as_ref() != Some(actor));
    Ok(LogLine { at: record.at, origin, user, ..line })
}

fn job_line(row: &Row) -> Result<LogLine> {
    let (id, nodes, kind): (i64, String, _) = (row.get("id")?, row.get("nodes")?, row.get("kind")?);
    let is_bad = matches!(kind, JobEventKind::RunFailed | JobEventKind::NodeLost)
        || kind == JobEventKind::Ended && row.get::<JobState>("state")? == JobState::Failed;
    let severity = if is_bad { Severity::Warning } else { Severity::Info };
    Ok(LogLine {
        at: row.get("at")?,
        cluster: row.get("cluster")?,
        node: Some(nodes).filter(|one| kind != JobEventKind::Submitted && check_name("node", one).is_ok()),
        job: Some(id),
        user: row.get("owner")?,
        ..LogLine::now(LogSource::Job, severity, &format!("Job {id}: {}", row.get::<String>("message")?))
    })
}
