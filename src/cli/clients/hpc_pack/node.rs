//! `node`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use reqwest::Method;
use serde_json::{Value, json};

use super::arguments::{Arguments, Verb};
use super::layout::{self, Record};
use crate::cli::clients::screen::{print, read, text};
use crate::cli::clients::{EVERYTHING, Session};
use crate::formats::hpc_pack::values;
use crate::model::hostlist;
use crate::model::job::Job;
use crate::model::node::{Health, Node, NodeState};
use crate::service::nodes::{NodeGroup, NodeOutcome};

const COLUMNS: [(&str, usize); 7] = [
    ("Node Name", 19),
    ("State", 11),
    ("Max", 3),
    ("Run", 3),
    ("Idle", 4),
    ("Availability", 15),
    ("Cost Per Hour", 13),
];

pub const VERBS: &[Verb] = &[
    Verb { name: "list", operands: &[], options: &["state group format history lastdays activeheadnode"] },
    Verb { name: "listcores", operands: &[], options: &["jobid state format"] },
    Verb { name: "view", operands: &["NAME"], options: &["detailed history lastdays"] },
    Verb { name: "online", operands: &["[NAME]"], options: &["all"] },
    Verb { name: "offline", operands: &["[NAME]"], options: &["all force"] },
    Verb { name: "resume", operands: &["[NAME]"], options: &["all"] },
    Verb { name: "pause", operands: &["[NAME]"], options: &["all force"] },
];

pub async fn run(session: &Session, verb: &str, given: &Arguments) -> Result<()> {
    match verb {
        "list" if given.flag("activeheadnode")? => {
            print(read::<String>(session.ask(session.hpc(Method::GET, &["cluster", "activeHeadNode"])).await?)? + "\n")
        }
        "view" if given.flag("detailed")? => {
            layout::list(&[session.properties(&["nodes", &given.operands[0]]).await?.0])
        }
        "list" | "view" if given.flag("history")? => history(session, given).await,
        "list" => layout::show(given, &COLUMNS, &records(session, &chosen(session, given).await?).await?),
        "view" => layout::list(&records(session, &[named(session, &given.operands[0]).await?]).await?),
        "listcores" => cores(session, given).await,
        _ => switch(session, matches!(verb, "online" | "resume"), given).await,
    }
}

async fn named(session: &Session, name: &str) -> Result<Node> {
    read(session.api.get(&session.in_cluster(&["nodes", name])).await?)
}

async fn all(session: &Session) -> Result<Vec<Node>> {
    session.api.all(&session.in_cluster(&["nodes"]), EVERYTHING).await
}

fn state(node: &Node) -> &'static str {
    match node.state {
        NodeState::Unapproved => "Unknown",
        _ if node.health != Health::Ok => "Unreachable",
        NodeState::Provisioning => "Provisioning",
        NodeState::Offline => "Offline",
        NodeState::Online => "Online",
        NodeState::Draining => "Draining",
    }
}

fn idle_cores(node: &Node) -> u32 {
    let takes_work = state(node) == "Online" && node.unavailable_reason.is_empty();
    if takes_work { node.facts.cores.saturating_sub(node.cores_in_use) } else { 0 }
}

/// Those of `/state`, in lower case. None means all.
fn states(given: &Arguments, known: &[&str]) -> Result<Vec<String>> {
    let states = Vec::from_iter(given.list("state").iter().map(|state| state.to_lowercase()));
    if let Some(other) = states.iter().find(|state| *state != "all" && !known.contains(&state.as_str())) {
        bail!("/state: {other:?} is not one of all, {}", known.join(", "));
    }
    Ok(if states.contains(&"all".into()) { Vec::new() } else { states })
}

async fn chosen(session: &Session, given: &Arguments) -> Result<Vec<Node>> {
    let states = states(given, &["online", "offline", "draining", "provisioning", "unreachable", "unknown"])?;
    let (mut nodes, members) = (all(session).await?, session.nodes_in(&given.list("group")).await?);
    nodes.retain(|node| given.get("group").is_none() || members.contains(&node.name));
    nodes.retain(|node| states.is_empty() || states.contains(&state(node).to_lowercase()));
    Ok(nodes)
}

async fn records(session: &Session, nodes: &[Node]) -> Result<Vec<Record>> {
    let groups: Vec<NodeGroup> = read(session.api.get(&session.in_cluster(&["node-groups"])).await?["items"].take())?;
    let record = |node: &Node| {
        let rates = groups.iter().filter(|it| node.groups.contains(&it.name)).filter_map(|it| it.hourly_rate);
        let cells = [
            node.name.clone(),
            state(node).into(),
            node.facts.cores.to_string(),
            node.cores_in_use.to_string(),
            idle_cores(node).to_string(),
            if node.unavailable_reason.is_empty() { "AlwaysOn" } else { "Occupied" }.into(),
            text(rates.reduce(f64::max)),
        ];
        COLUMNS.iter().map(|(label, _)| *label).zip(cells).collect()
    };
    Ok(nodes.iter().map(record).collect())
}

async fn history(session: &Session, given: &Arguments) -> Result<()> {
    let days = given.parsed("lastdays", values::count)?.map(|days| Duration::from_secs(86400 * u64::from(days)));
    let since = days.and_then(|days| Timestamp::now().checked_sub(days).ok()).map(|at| at.to_string());
    let query = [("nodeNames", given.operands.first()), ("fromTime", since.as_ref())];
    let operations: Vec<Value> =
        read(session.ask(session.hpc(Method::GET, &["cluster", "operations"]).query(&query)).await?)?;
    let line = |mut it: Value| {
        Ok((
            values::write_date(read::<Timestamp>(it["UpdateTime"].take())?, TimeZone::system()),
            read(it["Name"].take())?,
        ))
    };
    layout::list(&[operations.into_iter().rev().map(line).collect::<Result<Vec<_>>>()?])
}

/// The head tells how many of a node's cores are in use, and not which, so those come first.
async fn cores(session: &Session, given: &Arguments) -> Result<()> {
    let states = states(given, &["offline", "idle", "jobscheduled", "readyfortask", "taskrunning", "taskscheduled"])?;
    let job = given.get("jobid").map(|id| session.job_id(id)).transpose()?;
    let mut nodes = all(session).await?;
    if let Some(id) = job {
        let job: Job = read(session.api.get(&session.in_job(id, &[])).await?)?;
        let visited = hostlist::unfold(&job.nodes);
        nodes.retain(|node| visited.contains(&node.name));
    }
    let mut records = Vec::new();
    for node in nodes {
        let mut jobs = Vec::new();
        if node.cores_in_use > 0 {
            let found = session.api.list(&session.in_cluster(&["jobs"]), &[("node", &node.name)], None).await?;
            jobs.extend(found.items.iter().filter_map(|job| job["id"].as_i64()));
        }
        for core in 0..node.facts.cores {
            let is_busy = core < node.cores_in_use;
            let state = if is_busy {
                "TaskRunning"
            } else if idle_cores(&node) > 0 {
                "Idle"
            } else {
                "Offline"
            };
            let holders = Vec::from_iter(jobs.iter().filter(|_| is_busy).map(i64::to_string)).join(",");
            let is_wanted = (states.is_empty() || states.contains(&state.to_lowercase()))
                && job.is_none_or(|id| is_busy && jobs.contains(&id));
            let record = vec![
                ("Node Processor", format!("{} - {core}", node.name)),
                ("State", state.into()),
                ("Job Id", holders),
            ];
            records.extend(is_wanted.then_some(record));
        }
    }
    layout::show(given, &[("Node Processor", 25), ("State", 14), ("Job Id", 30)], &records)
}

async fn switch(session: &Session, to_online: bool, given: &Arguments) -> Result<()> {
    let select = match (given.operands.first(), given.flag("all")?) {
        (Some(name), false) => {
            let node = named(session, name).await?;
            ensure!(to_online || node.state != NodeState::Offline, "{} is offline already", node.name);
            json!({"nodes": node.name})
        }
        (None, true) => json!({"all": true}),
        _ => bail!("give either a node's name or /all"),
    };
    let action = if to_online {
        "online"
    } else if given.flag("force")? {
        "force_offline"
    } else {
        "offline"
    };
    let mut answer =
        session.api.post(&session.in_cluster(&["node-actions"]), &json!({"select": select, "action": action})).await?;
    let outcomes: Vec<NodeOutcome> = read(answer["items"].take())?;
    let refusals = Vec::from_iter(outcomes.into_iter().filter_map(|it| it.refusal));
    ensure!(refusals.is_empty(), "{}", refusals.join("\n"));
    Ok(())
}
