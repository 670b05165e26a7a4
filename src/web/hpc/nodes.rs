//! Nodes: as properties in the routes of 2016, and as objects in those of 2019.

use std::collections::{BTreeMap, BTreeSet};

use http::StatusCode;
use serde_json::{Value, json};

use super::VERSION;
use super::call::{Call, number, unrecorded};
use super::paging::{Window, sort_key};
use super::reply::Reply;
use crate::formats::hpc_pack::Properties;
use crate::formats::hpc_pack::values::write_flag;
use crate::model::node::{GROUPS_OF_ALL, Health, Node, NodeRole, NodeState};
use crate::model::{Invalid, MAX_PAGE_ITEMS, Paging, hostlist};
use crate::service::nodes::{NodeAction, NodeFilter, NodeOrder};
use crate::service::{Error, Result};

pub async fn all(call: &Call) -> Result<Vec<Node>> {
    let (mut nodes, mut paging) = (Vec::new(), Paging::first(MAX_PAGE_ITEMS));
    loop {
        let page = call.service.nodes(&call.caller, Some(&call.cluster), &NodeFilter::default(), &paging).await?;
        nodes.extend(page.items);
        paging.cursor = page.next;
        if paging.cursor.is_none() {
            return Ok(nodes);
        }
    }
}

pub fn state(node: &Node) -> &'static str {
    match node.state {
        NodeState::Unapproved => "Unknown",
        NodeState::Provisioning => "Provisioning",
        NodeState::Offline => "Offline",
        NodeState::Online => "Online",
        NodeState::Draining => "Draining",
    }
}

pub fn health(node: &Node) -> &'static str {
    match node.health {
        _ if node.state == NodeState::Unapproved => "Unapproved",
        _ if node.operation.is_some() => "Transitional",
        Health::Ok => "OK",
        Health::Unreachable | Health::Lost => "Error",
    }
}

fn computes(node: &Node) -> bool {
    node.roles.contains(&NodeRole::Compute)
}

pub fn groups(node: &Node) -> Vec<&str> {
    let own = node.groups.iter().map(String::as_str).filter(|name| !super::groups::is_managed(name));
    GROUPS_OF_ALL.into_iter().filter(|_| computes(node)).chain(own).collect()
}

pub fn is_in(node: &Node, group: &str) -> bool {
    groups(node).iter().any(|it| it.eq_ignore_ascii_case(group))
}

fn properties(node: &Node) -> Properties {
    let mut all = Properties::from_iter([
        ("Id", node.key.to_string()),
        ("Name", node.name.clone()),
        ("State", state(node).into()),
        ("Reachable", write_flag(node.health == Health::Ok)),
        ("Availability", if node.unavailable_reason.is_empty() { "AlwaysOn" } else { "Occupied" }.into()),
        ("NumCores", node.facts.cores.to_string()),
        ("NumSockets", node.facts.sockets.max(1).to_string()),
        ("MemorySize", node.facts.memory_mb.to_string()),
        ("NodeGroups", groups(node).join(",")),
        ("Location", "OnPremise".into()),
        ("JobType", if computes(node) { "Batch, Admin" } else { "Admin" }.into()),
        ("MoveToOffline", write_flag(node.state == NodeState::Draining)),
    ]);
    all.0.extend(unrecorded(&["Guid", "CpuSpeed", "OnlineTime", "OfflineTime", "DnsSuffix", "AzureServiceName"]));
    all
}

pub async fn list_as_properties(call: &Call) -> Result<Reply> {
    let (window, terms, wanted) = (Window::of(call)?, call.filter(&["NodeState"])?, call.wanted(""));
    let mut rows = Vec::from_iter(all(call).await?.iter().map(properties));
    rows.retain(|row| terms.get("NodeState").is_none_or(|state| state.eq_ignore_ascii_case(row.text("State"))));
    rows.sort_by_cached_key(|row| (sort_key(row, call.query.text("sortNodesBy")), sort_key(row, "Id")));
    if window.ascending == Some(false) {
        rows.reverse();
    }
    let (total, start) = (rows.len() as u64, window.span()?.start as usize);
    Ok(window
        .counted(rows.into_iter().skip(start).take(window.rows as usize).map(|it| wanted.of(it)).collect(), total)?)
}

pub async fn get_as_properties(call: &Call, name: &str) -> Result<Reply> {
    let node = call.service.node(&call.caller, &call.cluster, name).await?;
    Ok(Reply::properties(call.wanted("").of(properties(&node))))
}

fn object(node: &Node) -> Value {
    let roles = if computes(node) { &["ComputeNode", "LinuxNode"][..] } else { &[] };
    json!({
        "Name": node.name, "State": state(node), "Health": health(node), "Template": node.template,
        "Location": node.location, "MemorySize": node.facts.memory_mb, "Cores": node.facts.cores,
        "Sockets": node.facts.sockets.max(1), "HpcPackVersion": VERSION, "OnAzure": false, "Groups": groups(node),
        "Roles": roles, "InstalledServiceRoles": roles, "ActiveServiceRoles": roles,
    })
}

pub async fn list(call: &Call) -> Result<Reply> {
    let mut nodes = all(call).await?;
    let mut keep = |names: BTreeSet<String>| nodes.retain(|node| names.contains(&node.name.to_lowercase()));
    call.list("names").into_iter().for_each(|names| keep(names.iter().map(|it| it.to_lowercase()).collect()));
    if let Some(ids) = call.list("jobs") {
        let mut names = BTreeSet::new();
        for id in ids {
            let job = call.service.job(&call.caller, &call.cluster, number(&id)?).await?;
            names.extend(hostlist::unfold(&job.nodes.to_lowercase()));
        }
        keep(names);
    }
    let is = |name, value: &str| call.query.get(name).is_none_or(|wanted| wanted.eq_ignore_ascii_case(value));
    nodes.retain(|it| is("state", state(it)) && is("health", health(it)));
    nodes.retain(|it| call.query.get("group").is_none_or(|group| is_in(it, group)));
    Ok(Reply::of(Value::from_iter(nodes.iter().map(object))))
}

pub async fn get(call: &Call, name: &str) -> Result<Reply> {
    Ok(Reply::of(object(&call.service.node(&call.caller, &call.cluster, name).await?)))
}

pub async fn tally(call: &Call, by: fn(&Node) -> &'static str) -> Result<Reply> {
    let mut counts = BTreeMap::<_, u32>::new();
    all(call).await?.iter().for_each(|node| *counts.entry(by(node)).or_default() += 1);
    Ok(Reply::of(Value::from_iter(counts.iter().map(|(name, count)| json!({"Name": name, "Value": count})))))
}

pub async fn operate(call: &Call, name: &str, operation: &str) -> Result<Reply> {
    let action = match operation {
        "bringonline" => NodeAction::Online,
        "takeoffline" => NodeAction::Offline,
        "reboot" => NodeAction::Reboot,
        "start" | "stop" | "shutdown" => {
            return Err(Error::Conflict(format!(
                "Nodehouse does not switch a node on or off, so it cannot {operation} one."
            )));
        }
        _ => return Err(Invalid::new("operation", "The operations are bringOnline, takeOffline and reboot.").into()),
    };
    call.service.command_node(&call.caller, &call.cluster, name, NodeOrder::new(action)).await?;
    Ok(Reply::empty(StatusCode::ACCEPTED))
}
