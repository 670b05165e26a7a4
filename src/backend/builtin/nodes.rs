//! The cluster's nodes: connecting, falling silent, and what administrators make of them.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::cluster::Cluster;
use super::records::Fate;
use super::telling::Told;
use super::workstations::Station;
use crate::backend::{Error, NodeCommand, REMOVED};
use crate::hub::{AgentEvent, Link};
use crate::link::control::{Hello, ToAgent, ToHead, Welcome};
use crate::model::node::{Health, Node, NodeRole, NodeState, is_mass_silence};
use crate::model::{AllocationKey, NodeKey, shorten, units};
use crate::scheduler::{Availability, Build, Offer};

const READINGS_STORED_PER_HEARTBEAT: i64 = 100;
const MOST_TURNS: i64 = 12;

pub struct Member {
    pub node: Node,
    pub link: Option<Link>,
    pub boot_id: String,
    pub station: Station,
    pub allocations: BTreeSet<AllocationKey>,
    /// Counted in ticks, so that the time when the head was not serving is left out.
    silence: Duration,
}

impl Member {
    fn offer(&self) -> Option<Offer> {
        let Node { state, health, roles, groups, facts, pool, .. } = &self.node;
        let availability = match (state, health, &self.link) {
            (NodeState::Online, Health::Ok, _) if !self.station.is_open() => Availability::Resting,
            (NodeState::Online, Health::Ok, Some(_)) => Availability::Ready,
            (NodeState::Online, Health::Ok, None) => Availability::Reconnecting,
            _ => Availability::Closed,
        };
        (*state != NodeState::Unapproved && roles.contains(&NodeRole::Compute)).then(|| Offer {
            name: self.node.name.to_ascii_lowercase(),
            build: Build::of(facts, groups, pool),
            availability,
            until: self.station.until().map(Timestamp::as_millisecond),
        })
    }
}

impl Cluster {
    pub fn add_member(&mut self, node: Node) {
        let (key, (link, boot_id, station, allocations, silence)) = (node.key, Default::default());
        let member = self.members.entry(key).or_insert(Member { node, link, boot_id, station, allocations, silence });
        self.planner.set_offer(key, member.offer());
    }

    pub fn update_node(&mut self, key: NodeKey) {
        self.batch.touched.nodes.insert(key);
        self.planner.set_offer(key, self.members[&key].offer());
        self.count_gpus(key);
    }

    pub fn hear(&mut self, event: AgentEvent) {
        let is_current = |node, link: &Link| self.members.get(&node).is_some_and(|it| it.link.as_ref() == Some(link));
        match event {
            AgentEvent::Joined(node) => self.add_member(*node),
            AgentEvent::Connected { node, link, hello, address } => self.connect(node, link, *hello, address),
            AgentEvent::Message { node, link, message } if is_current(node, &link) => self.take(node, message),
            AgentEvent::Disconnected { node, link } if is_current(node, &link) => {
                self.member(node).link = None;
                self.update_node(node);
            }
            AgentEvent::Message { .. } | AgentEvent::Disconnected { .. } => {}
        }
    }

    fn connect(&mut self, key: NodeKey, link: Link, Hello { boot_id, facts, holds, .. }: Hello, address: String) {
        let Some(member) = self.members.get_mut(&key) else {
            return self.batch.messages.push((link, ToAgent::Refused { why: REMOVED.into() }));
        };
        member.link.replace(link).inspect(Link::hang_up);
        (member.boot_id, member.node.facts, member.node.address) = (shorten(&boot_id, 100), facts.bounded(), address);
        (member.silence, member.node.seen_at, member.node.health) = (Duration::ZERO, Timestamp::now(), Health::Ok);
        let (name, boot_id) = (member.node.name.clone(), member.boot_id.clone());
        for held in member.allocations.clone() {
            let (allocation, ..) = self.work(held);
            allocation.told = Told::default();
            // If the agent still has the spool, it reports that and then the restart.
            allocation.is_closing |= allocation.boot_id != boot_id;
            if allocation.boot_id != boot_id && !holds.contains(&held) {
                self.end_allocation(held, &Fate::Lost(format!("{name} restarted.")));
            } else if held.0 <= self.restored_through && !holds.contains(&held) {
                let why = format!("Its work on {name} ended after the backup from which the portal was restored.");
                self.end_allocation(held, &Fate::Lost(why));
            }
        }
        let idle_rule = self.member(key).station.greet();
        let member = &self.members[&key];
        let welcome = Welcome {
            epoch: self.site.store.epoch(),
            name,
            approved: member.node.state != NodeState::Unapproved,
            idle_rule,
            heartbeat_ms: self.site.heartbeat().as_millis() as u64,
            allocations: member.allocations.iter().map(|key| (*key, self.allocations[key].offset)).collect(),
        };
        self.tell(key, ToAgent::Welcome(welcome));
        self.tend_workstation(key);
        self.update_node(key);
    }

    fn take(&mut self, key: NodeKey, message: ToHead) {
        let member = self.member(key);
        (member.silence, member.node.seen_at) = (Duration::ZERO, Timestamp::now());
        self.set_health(key, Health::Ok);
        match message {
            ToHead::Heartbeat { reading, usage } => {
                self.member(key).node.reading = reading;
                self.measured.nodes.extend(self.is_turn_to_store_reading(key).then_some(key));
                for (held, usage) in usage {
                    if let Some(allocation) = self.allocations.get_mut(&held).filter(|it| it.node == key) {
                        allocation.measure(usage);
                        self.measured.allocations.insert(held);
                    }
                }
            }
            ToHead::Report { allocation, from, to, records } => self.take_report(key, allocation, from, to, records),
            ToHead::Closed { allocation, ending, usage } => self.take_ending(key, allocation, ending, usage),
            ToHead::Desk(desk) => self.take_desk(key, &desk),
            // The hub deals with these.
            ToHead::Hello(_) | ToHead::Unfit { .. } | ToHead::Log(_) | ToHead::LocalCall { .. } => {}
        }
    }

    /// In a large cluster they take turns, so that the writes stay few. Charts take every reading from the hub.
    fn is_turn_to_store_reading(&self, key: NodeKey) -> bool {
        let turns = (self.members.len() as i64 / READINGS_STORED_PER_HEARTBEAT).clamp(1, MOST_TURNS);
        let beat = Timestamp::now().as_millisecond() / self.site.heartbeat().as_millis() as i64;
        (beat + key.0) % turns == 0
    }

    pub fn count_silence(&mut self) {
        let (tick, unreachable_after, lost_after) =
            (self.site.tick(), self.site.unreachable_after, self.site.lost_after);
        let serving = self.members.values().filter(|it| it.node.state.is_serving());
        let count = |health| serving.clone().filter(|it| it.node.health == health).count() as u32;
        let was_mass_silence = self.is_mass_silence;
        self.is_mass_silence = is_mass_silence(count(Health::Unreachable), count(Health::Ok));
        if self.is_mass_silence && !was_mass_silence {
            tracing::error!("most nodes of {} are silent; their work is not given up meanwhile", self.site.name);
        }
        let mut worse = Vec::new();
        for (key, member) in &mut self.members {
            let Node { health, state, .. } = member.node;
            if self.is_mass_silence && health == Health::Unreachable && state.is_serving() {
                continue;
            }
            member.silence += tick;
            match health {
                Health::Ok if member.silence >= unreachable_after => worse.push((*key, Health::Unreachable)),
                Health::Unreachable if member.silence >= lost_after => worse.push((*key, Health::Lost)),
                _ => {}
            }
        }
        worse.into_iter().for_each(|(key, health)| self.set_health(key, health));
    }

    fn set_health(&mut self, key: NodeKey, health: Health) {
        let member = self.member(key);
        if std::mem::replace(&mut member.node.health, health) == health {
            return;
        }
        let name = member.node.name.clone();
        if health != Health::Ok {
            tracing::warn!(cluster = member.node.cluster, node = name, "node {name} is {health}");
            // What is given up below is killed by the next welcome, so there must be one.
            member.link.take().inspect(Link::hang_up);
        }
        let silent_for = units::duration(self.site.lost_after.as_secs());
        for held in self.members[&key].allocations.clone() {
            match (health, self.work(held).1.stop()) {
                (Health::Ok, _) => {}
                (_, Some(stop)) if stop.is_asked_for() => self.end_allocation(held, &Fate::Stopped),
                (Health::Unreachable, _) => {}
                (Health::Lost, _) => {
                    self.end_allocation(held, &Fate::Lost(format!("{name} was silent for {silent_for}.")))
                }
            }
        }
        self.update_node(key);
    }

    pub fn command_node(&mut self, key: NodeKey, command: NodeCommand) -> Result<(), Error> {
        let member = self.members.get_mut(&key).ok_or_else(|| Error::Conflict("The node was just removed.".into()))?;
        command.apply(&mut member.node, !member.allocations.is_empty())?;
        if command.removes() {
            self.remove_node(key);
            return Ok(());
        }
        if let NodeCommand::ForceOffline { .. } = command {
            self.evict(key, "was forced offline");
        }
        self.tend_workstation(key);
        self.update_node(key);
        Ok(())
    }

    /// Gives up all of a node's work, which its agent kills now or when it is back.
    fn evict(&mut self, key: NodeKey, deed: &str) {
        let Member { node, allocations, .. } = &self.members[&key];
        let fate = Fate::Lost(format!("{} {deed}.", node.name));
        for allocation in allocations.clone() {
            self.end_allocation(allocation, &fate);
            self.tell(key, ToAgent::Forget { allocation });
        }
    }

    fn remove_node(&mut self, key: NodeKey) {
        self.evict(key, "was removed");
        self.tell(key, ToAgent::Refused { why: REMOVED.into() });
        self.members.remove(&key);
        self.planner.set_offer(key, None);
        self.batch.changes.removed_nodes.push(key);
    }
}
