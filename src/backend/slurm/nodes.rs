//! A Slurm cluster's nodes: those that `sinfo` lists, and those that have an agent. One machine may be both.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::Instant;

use super::text::{self, Separator, stated};
use super::tools::{Failure, Tools};
use crate::backend::{Error, NodeCommand};
use crate::hub::{AgentEvent, Link};
use crate::link::control::{ToAgent, ToHead, Welcome};
use crate::model::cluster::Gpus;
use crate::model::node::{Health, Node, NodeFacts, NodeRole, NodeState, Reading};
use crate::model::person::AuditRecord;
use crate::model::{NodeKey, label};
use crate::store::Store;
use crate::store::changes::Changes;

#[rustfmt::skip]
const FIELDS: [&str; 11] = [
    "NodeList", "PartitionName", "StateComplete", "CPUsState", "Memory", "AllocMem", "FreeMem", "CPUsLoad", "Gres",
    "GresUsed", "Reason",
];
const HEARTBEATS_UNTIL_UNREACHABLE: u32 = 6;
/// A new load or time of sighting is not worth a write more often than this.
const READING_PERIOD: Duration = Duration::from_secs(60);
const REMOVED: &str = "Its node was removed. Join again with a new command from the Nodes page.";

pub struct Nodes {
    store: Arc<Store>,
    pub all: BTreeMap<NodeKey, Node>,
    /// With when each agent was last heard, or else when the head started.
    agents: HashMap<NodeKey, (Option<Link>, Instant)>,
    unreachable_after: Duration,
}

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
    let state = match () {
        () if has("drain") || has("fail") => {
            if cores_in_use > 0 {
                NodeState::Draining
            } else {
                NodeState::Offline
            }
        }
        () if has("down") && !has("not_responding") || has("future") => NodeState::Offline,
        () if has("powering_up") => NodeState::Provisioning,
        () => NodeState::Online,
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
        facts: NodeFacts { cores: cpus[cpus.len() - 1], memory_mb, gpus: summed(gpus), ..NodeFacts::default() },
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

/// The other role is for Slurm to give.
fn login_role(node: &Node) -> impl Iterator<Item = NodeRole> {
    node.roles.iter().copied().filter(|role| *role == NodeRole::Login)
}

/// One for each type.
pub fn summed(gpus: impl Iterator<Item = Gpus>) -> Vec<Gpus> {
    let mut sums = BTreeMap::<String, (u32, u32)>::new();
    for Gpus { kind, count, in_use } in gpus {
        let sum = sums.entry(kind).or_default();
        *sum = (sum.0 + count, sum.1 + in_use);
    }
    sums.into_iter().map(|(kind, (count, in_use))| Gpus { kind, count, in_use: in_use.min(count) }).collect()
}

impl Nodes {
    pub async fn load(cluster: &str, store: Arc<Store>, unreachable_after: Duration) -> Result<Self> {
        let all: BTreeMap<_, _> = store.all_nodes(cluster).await?.into_iter().map(|node| (node.key, node)).collect();
        let agents =
            all.values().filter(|node| node.has_agent()).map(|node| (node.key, (None, Instant::now()))).collect();
        Ok(Self { store, all, agents, unreachable_after })
    }

    pub fn heartbeat(&self) -> Duration {
        self.unreachable_after / HEARTBEATS_UNTIL_UNREACHABLE
    }

    /// Memory follows the store, so a failed commit is made up for by the next.
    async fn save(&mut self, nodes: Vec<Node>, mut changes: Changes) -> Result<()> {
        let is_news = |new: &Node| {
            let Some(old) = self.all.get(&new.key) else { return true };
            let essence = |it: &Node| {
                serde_json::to_string(&Node { reading: Reading::default(), seen_at: old.seen_at, ..it.clone() }).ok()
            };
            let is_first_reading = old.reading.memory_used_mb == 0 && new.reading.memory_used_mb > 0
                || old.reading.disks.len() != new.reading.disks.len();
            essence(old) != essence(new) || is_first_reading || new.seen_at >= old.seen_at + READING_PERIOD
        };
        changes.nodes = nodes.into_iter().filter(is_news).collect();
        changes.node_use = changes.nodes.iter().map(|it| (it.key, it.cores_in_use, it.memory_in_use_mb)).collect();
        self.store.apply(&changes).await?;
        self.all.extend(changes.nodes.into_iter().map(|node| (node.key, node)));
        changes.removed_nodes.iter().for_each(|key| _ = self.all.remove(key));
        Ok(())
    }

    pub async fn learn(&mut self, mut listed: BTreeMap<String, Node>) -> Result<()> {
        let (mut nodes, mut changes) = (Vec::new(), Changes::default());
        for old in self.all.values() {
            match (listed.remove(&old.name), self.agents.contains_key(&old.key)) {
                (None, false) => changes.removed_nodes.push(old.key),
                (Some(new), false) => {
                    let seen_at = if new.health == Health::Ok { new.seen_at } else { old.seen_at };
                    nodes.push(Node {
                        key: old.key,
                        joined_at: old.joined_at,
                        seen_at,
                        location: old.location.clone(),
                        ..new
                    });
                }
                // Only an administrator lets an agent in.
                (_, true) if old.state == NodeState::Unapproved => {}
                (None, true) => nodes.push(Node {
                    state: if old.state == NodeState::Draining {
                        old.shown_state(NodeState::Offline)
                    } else {
                        old.state
                    },
                    roles: login_role(old).collect(),
                    groups: Vec::new(),
                    cores_in_use: 0,
                    memory_in_use_mb: 0,
                    ..old.clone()
                }),
                (Some(new), true) => {
                    let Node { state, reason, groups, cores_in_use, memory_in_use_mb, facts, .. } = new;
                    let facts = NodeFacts {
                        cores: facts.cores,
                        memory_mb: facts.memory_mb,
                        gpus: facts.gpus,
                        ..old.facts.clone()
                    };
                    let roles = [NodeRole::Compute].into_iter().chain(login_role(old)).collect();
                    nodes.push(Node {
                        state: old.shown_state(state),
                        reason,
                        roles,
                        groups,
                        cores_in_use,
                        memory_in_use_mb,
                        facts,
                        ..old.clone()
                    });
                }
            }
        }
        if !listed.is_empty() {
            let mut write = self.store.write().await?;
            let mut added = Vec::new();
            for node in listed.into_values() {
                added.extend(write.add_node(&node, None).await?.map(|key| Node { key, ..node }));
            }
            write.commit().await?;
            self.all.extend(added.iter().map(|node| (node.key, Node { cores_in_use: u32::MAX, ..node.clone() })));
            nodes.extend(added);
        }
        self.save(nodes, changes).await
    }

    /// It takes the place of the same machine without an agent.
    fn add_agent(&mut self, node: Node) {
        self.all.retain(|key, it| *key == node.key || !it.name.eq_ignore_ascii_case(&node.name));
        self.agents.entry(node.key).or_insert((None, Instant::now()));
        self.all.entry(node.key).or_insert(node);
    }

    /// A node that joins is in the store before the word of it is here.
    pub async fn adopt(&mut self, key: NodeKey) {
        if !self.all.contains_key(&key)
            && let Ok(Some(node)) = self.store.node_by_key(key).await
        {
            self.add_agent(node);
        }
    }

    pub async fn hear(&mut self, event: AgentEvent) -> Result<()> {
        let is_current = |node, link: &Link| self.agents.get(&node).is_some_and(|it| it.0.as_ref() == Some(link));
        match event {
            AgentEvent::Joined(node) => self.add_agent(*node),
            AgentEvent::Connected { node: key, link, hello, address } => {
                let Some(old) = self.all.get(&key).cloned() else {
                    link.send(ToAgent::Refused { why: REMOVED.into() });
                    return Ok(());
                };
                self.agents
                    .insert(key, (Some(link.clone()), Instant::now()))
                    .and_then(|(former, _)| former)
                    .inspect(Link::hang_up);
                let is_compute = old.roles.contains(&NodeRole::Compute);
                let (name, approved) = (old.name.clone(), old.state != NodeState::Unapproved);
                let node = Node {
                    facts: hello.facts.bounded(),
                    address,
                    health: Health::Ok,
                    seen_at: Timestamp::now(),
                    ..old
                };
                let saved = self.save(vec![node], Changes::default()).await;
                let (epoch, heartbeat_ms) = (self.store.epoch(), self.heartbeat().as_millis() as u64);
                link.send(ToAgent::Welcome(Welcome {
                    epoch,
                    name,
                    approved,
                    heartbeat_ms,
                    idle_rule: None,
                    allocations: Vec::new(),
                }));
                if is_compute {
                    link.send(ToAgent::Watch { title: super::job::STEP_TITLE.into() });
                }
                saved?;
            }
            AgentEvent::Message { node: key, link, message: ToHead::Heartbeat { reading, .. } }
                if is_current(key, &link) =>
            {
                self.agents.insert(key, (Some(link), Instant::now()));
                let node = Node { reading, health: Health::Ok, seen_at: Timestamp::now(), ..self.all[&key].clone() };
                self.save(vec![node], Changes::default()).await?;
            }
            AgentEvent::Message { .. } | AgentEvent::Disconnected { .. } => {}
        }
        Ok(())
    }

    pub async fn notice_silence(&mut self) -> Result<()> {
        let silent = self.agents.iter().filter(|(_, (_, heard))| heard.elapsed() >= self.unreachable_after);
        let nodes = silent.map(|(key, _)| Node { health: Health::Unreachable, ..self.all[key].clone() }).collect();
        self.save(nodes, Changes::default()).await
    }

    pub fn find(&self, key: NodeKey) -> Result<&Node, Error> {
        self.all.get(&key).ok_or_else(|| Error::Conflict("The node was just removed.".into()))
    }

    /// The portal's part of a command that Slurm has accepted, or has no say in.
    pub async fn record(&mut self, orders: Vec<(NodeKey, AuditRecord)>, command: &NodeCommand) -> Result<()> {
        let (keys, audit): (Vec<_>, _) = orders.into_iter().unzip();
        let mut nodes = Vec::new();
        for old in keys
            .iter()
            .filter_map(|key| self.all.get(key))
            .filter(|node| node.has_agent() || matches!(command, NodeCommand::Change(_)))
        {
            let (mut node, is_slurms) = (old.clone(), old.roles.contains(&NodeRole::Compute));
            // Only Slurm can tell that no job has started since its last answer.
            let is_busy = is_slurms
                && (old.cores_in_use > 0 || !matches!(old.state, NodeState::Offline | NodeState::Provisioning));
            if command.apply(&mut node, is_busy).is_ok() {
                // A template cannot take from a login node the only role that it has.
                let roles = match is_slurms {
                    true => [NodeRole::Compute].into_iter().chain(login_role(&node)).collect(),
                    false => old.roles.clone(),
                };
                nodes.push(Node { roles, groups: old.groups.clone(), ..node });
            }
        }
        let removed_nodes = if command.removes() { keys } else { Vec::new() };
        self.save(nodes, Changes { audit, removed_nodes: removed_nodes.clone(), ..Changes::default() }).await?;
        for link in removed_nodes.iter().filter_map(|key| self.agents.remove(key)?.0) {
            link.send(ToAgent::Refused { why: REMOVED.into() });
        }
        Ok(())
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
