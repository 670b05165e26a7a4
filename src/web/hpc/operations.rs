//! The log of operations: here, the audit records of what was done to nodes.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::call::{Call, moment, number};
use super::reply::Reply;
use crate::formats::hpc_pack::values;
use crate::model::log::{LogEntry, LogFilter, LogSource};
use crate::model::{MAX_PAGE_ITEMS, Paging};
use crate::service::{Error, Result};

const INSTANT: Duration = Duration::from_millis(1);

/// Each record ends with its action, such as `(node.online by admin)`.
fn of_nodes() -> LogFilter {
    LogFilter { source: Some(LogSource::Audit), q: Some("(node.".into()), ..LogFilter::default() }
}

/// The newest, between two times that are left out.
async fn newest(call: &Call, after: Option<Timestamp>, before: Option<Timestamp>, most: u32) -> Result<Vec<LogEntry>> {
    let (from, to) =
        (after.and_then(|at| at.checked_add(INSTANT).ok()), before.and_then(|at| at.checked_sub(INSTANT).ok()));
    let nodes = call.list("nodeNames").map_or(vec![None], |names| names.into_iter().map(Some).collect());
    let mut found = Vec::new();
    for node in nodes {
        let filter = LogFilter { from, to, node, ..of_nodes() };
        found.extend(call.service.log(&call.caller, &filter, &Paging::first(most)).await?.items);
        found.sort_by_key(|entry| std::cmp::Reverse(entry.id.parse::<i64>().ok()));
        found.truncate(most as usize);
    }
    Ok(found)
}

fn object(LogEntry { id, line }: &LogEntry, with_detail: bool) -> Value {
    let entry =
        json!({"Message": line.message, "Severity": "Information", "Source": line.origin, "CreateTime": line.at});
    json!({
        "Id": id, "Name": line.message, "State": "Committed", "Operator": line.user.as_deref().unwrap_or("SYSTEM"),
        "Node": line.node.as_deref().unwrap_or("(cluster)"), "Cancelable": false, "UpdateTime": line.at,
        "Entries": with_detail.then_some([entry]),
    })
}

fn none() -> Error {
    Error::NotFound("There is no such operation.".into())
}

pub async fn list(call: &Call) -> Result<Reply> {
    let (after, before) = (call.parameter("fromTime", moment)?, call.parameter("toTime", moment)?);
    let most = call.parameter("limit", values::count)?.unwrap_or(MAX_PAGE_ITEMS).clamp(1, MAX_PAGE_ITEMS);
    let with_detail = call.parameter("withDetail", values::flag)? == Some(true);
    Ok(Reply::of(Value::from_iter(newest(call, after, before, most).await?.iter().map(|it| object(it, with_detail)))))
}

/// The log is read from its end, so the oldest is found by halving the time.
pub async fn first(call: &Call) -> Result<Reply> {
    let (after, before) = (call.parameter("fromTime", moment)?, call.parameter("toTime", moment)?);
    let (mut oldest, mut clear) = (newest(call, after, before, 1).await?.pop().ok_or_else(none)?, 0);
    // None is older than `clear`.
    while clear < oldest.line.at.as_millisecond() {
        let middle = clear.midpoint(oldest.line.at.as_millisecond()) + 1;
        match newest(call, after, Timestamp::from_millisecond(middle).ok(), 1).await?.pop() {
            Some(older) => oldest = older,
            None => clear = middle,
        }
    }
    Ok(Reply::of(object(&oldest, true)))
}

pub async fn get(call: &Call, id: &str) -> Result<Reply> {
    let from_there = Paging { limit: Some(1), cursor: Some(number::<i64>(id)?.to_string()) };
    let found = call.service.log(&call.caller, &of_nodes(), &from_there).await?.items.pop();
    Ok(Reply::of(object(&found.filter(|entry| entry.id == id).ok_or_else(none)?, true)))
}
