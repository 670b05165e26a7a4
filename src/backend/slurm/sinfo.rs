//! Nodes as `sinfo` lists them.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::text::{self, Separator, stated};
use super::tools::{Failure, Tools};
use crate::model::cluster::Gpus;
use crate::model::node::{Health, Node, NodeFacts, NodeRole, NodeState, Reading};
use crate::model::{NodeKey, label};

#[rustfmt::skip]
const FIELDS: [&str; 11] = [
    "NodeList", "PartitionName", "StateComplete", "CPUsState", "Memory", "AllocMem", "FreeMem", "CPUsLoad", "Gres",
    "GresUsed", "Reason",
];

/// Slurm's nodes by name, as the portal shows them, without a key.
pub async fn ask(tools: &Tools) -> Result<BTreeMap<String, Node>, Failure> {
    let separator = Separator::new();
    let text = tools.query("sinfo", ["--noheader", "--Node", "--all", "--Format", &separator.format(&FIELDS)]).await?;
    let rows =
        separator.rows(&text).ok_or_else(|| Failure::Unanswered("The answer of sinfo cannot be read.".into()))?;
    let mut nodes = BTreeMap::new();
    // A node has a row for each of its partitions.
    for row in rows {
        nodes.entry(row[0].to_owned()).or_insert_with(|| node(&tools.config.name, row)).groups.push(row[1].into());
    }
    Ok(nodes)
}

fn node(cluster: &str, [name, _, states, cpus, memory, held, free, load, gres, gres_used, reason]: [&str; 11]) -> Node {
    let has = |state: &str| states.split('+').any(|it| it == state);
    let number = |text: &str| text.parse::<u64>().ok();
    // Allocated, idle, other and total.
    let cpus: Vec<u32> = cpus.split('/').map(|count| count.parse().unwrap_or(0)).collect();
    let (cores_in_use, memory_mb) = (cpus[0], number(memory).unwrap_or(0));
    let is_drained = has("drain") || has("fail");
    let state = if is_drained && cores_in_use > 0 {
        NodeState::Draining
    } else if is_drained || has("down") && !has("not_responding") || has("future") {
        NodeState::Offline
    } else if has("powering_up") {
        NodeState::Provisioning
    } else {
        NodeState::Online
    };
    let health = match (has("not_responding") && !has("powering_up") && !has("powered_down"), has("down")) {
        (false, _) => Health::Ok,
        (true, false) => Health::Unreachable,
        (true, true) => Health::Lost,
    };
    let used = text::gpus(gres_used);
    let in_use = |kind: &str| used.iter().filter(|(other, _)| other == kind).map(|(_, count)| count).sum();
    let gpus = text::gpus(gres).into_iter().map(|(kind, count)| Gpus { in_use: in_use(&kind), kind, count });
    Node {
        key: NodeKey::default(),
        cluster: cluster.into(),
        name: name.into(),
        state,
        reason: label(stated(reason)),
        health,
        roles: vec![NodeRole::Compute],
        groups: Vec::new(),
        template: String::new(),
        pool: String::new(),
        location: String::new(),
        operation: None,
        address: String::new(),
        facts: NodeFacts { cores: cpus[cpus.len() - 1], memory_mb, gpus: Gpus::summed(gpus), ..NodeFacts::default() },
        reading: Reading {
            load: load.parse().unwrap_or(0.0),
            memory_used_mb: memory_mb.saturating_sub(number(free).unwrap_or(memory_mb)),
            memory_installed_mb: memory_mb,
            ..Reading::default()
        },
        cores_in_use,
        memory_in_use_mb: number(held).unwrap_or(0),
        unavailable_reason: String::new(),
        joined_at: Timestamp::now(),
        seen_at: Timestamp::now(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slurms_states_become_a_state_and_a_health() {
        let cases = [
            ("mixed+drain", "1/0/3/4", NodeState::Draining, Health::Ok),
            ("idle+drain", "0/0/4/4", NodeState::Offline, Health::Ok),
            ("down", "0/0/4/4", NodeState::Offline, Health::Ok),
            ("down+not_responding", "0/0/4/4", NodeState::Online, Health::Lost),
            ("idle+not_responding", "0/4/0/4", NodeState::Online, Health::Unreachable),
            ("idle+cloud+powered_down+not_responding", "0/4/0/4", NodeState::Online, Health::Ok),
        ];
        for (states, cpus, state, health) in cases {
            let node = node("c", ["n", "p", states, cpus, "1", "0", "N/A", "N/A", "(null)", "gpu:0", "none"]);
            assert_eq!((node.state, node.health), (state, health), "{states}");
        }
    }
}
