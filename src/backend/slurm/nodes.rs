//! A Slurm cluster's nodes: those that `sinfo` lists, and those that have an agent. One machine may be both.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::Instant;

use crate::backend::{Error, HEARTBEATS_UNTIL_UNREACHABLE, NodeCommand, REMOVED};
use crate::hub::{AgentEvent, Link};
use crate::link::control::{ToAgent, ToHead, Welcome};
use crate::model::NodeKey;
use crate::model::node::{Health, Node, NodeFacts, NodeRole, NodeState, Reading};
use crate::model::person::AuditRecord;
use crate::store::Store;
use crate::store::changes::Changes;

/// A new load or time of sighting is not worth a write more often than this.
const READING_PERIOD: Duration = Duration::from_secs(60);

pub struct Nodes {
    store: Arc<Store>,
    pub all: BTreeMap<NodeKey, Node>,
    /// With when each agent was last heard, or else when the head started.
    agents: HashMap<NodeKey, (Option<Link>, Instant)>,
    unreachable_after: Duration,
}

/// The other role is for Slurm to give.
fn login_role(node: &Node) -> impl Iterator<Item = NodeRole> {
    node.roles.iter().copied().filter(|role| *role == NodeRole::Login)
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
            // Adding a node does not store what is in use there. A figure that none has makes that news to `save`.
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
