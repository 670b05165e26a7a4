//! What nodes offer and who holds it. Like nodes form a class, so that a search passes over thousands at once.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::share::{Cores, Gpus};
use super::{Holding, Share, Time};
use crate::model::node::{GROUPS_OF_ALL, NodeFacts};
use crate::model::{JobKey, NodeKey};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Availability {
    Ready,
    /// Not connected, but not yet unreachable. Jobs wait for it.
    Reconnecting,
    /// A workstation that is outside its hours, or its owner's for now.
    Resting,
    /// Offline, draining or unreachable.
    Closed,
}

impl Availability {
    fn takes_work(self) -> bool {
        matches!(self, Self::Ready | Self::Reconnecting)
    }
}

/// All that the nodes of a class have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Build {
    pub cores: u32,
    pub sockets: u32,
    pub memory_mb: u64,
    /// Of each GPU, in lower case.
    pub gpu_models: Vec<String>,
    pub groups: Vec<String>,
    pub only_account: Option<String>,
    /// Empty unless its nodes are an elastic pool's.
    pub pool: String,
}

impl Build {
    pub fn of(facts: &NodeFacts, groups: &[String], pool: &str) -> Self {
        Self {
            cores: facts.cores,
            sockets: facts.sockets,
            memory_mb: facts.memory_mb,
            gpu_models: facts.gpu_devices.iter().map(|gpu| gpu.model.to_lowercase()).collect(),
            groups: groups.iter().cloned().chain(GROUPS_OF_ALL.map(str::to_ascii_lowercase)).collect(),
            only_account: facts.only_account.clone(),
            pool: pool.into(),
        }
    }

    pub fn whole(&self) -> Share {
        let gpus = Gpus::of(0..self.gpu_models.len() as u32);
        Share { cores: Cores::of(0..self.cores), gpus, memory_mb: self.memory_mb }
    }

    pub(super) fn cores_per_socket(&self) -> u32 {
        self.cores / self.sockets.clamp(1, self.cores.max(1))
    }

    pub(super) fn socket_cores(&self) -> impl Iterator<Item = Cores> {
        let each = self.cores_per_socket().max(1);
        (0..self.cores / each).map(move |socket| Cores::of(socket * each..(socket + 1) * each))
    }

    pub(super) fn gpus_like(&self, model: &str) -> Gpus {
        (0..).zip(&self.gpu_models).filter(|(_, it)| it.contains(model)).map(|(index, _)| index).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// In lower case.
    pub name: String,
    pub build: Build,
    pub availability: Availability,
    /// When its hours end. A run whose time limit reaches further does not start here.
    pub until: Option<Time>,
}

#[derive(Clone)]
pub struct Node {
    pub key: NodeKey,
    pub name: String,
    pub class: usize,
    pub availability: Availability,
    pub until: Option<Time>,
    pub free: Share,
}

#[derive(Clone, Default)]
pub struct Class {
    pub build: Build,
    pub whole: Share,
    pub all: BTreeSet<NodeKey>,
    /// Those that are neither closed nor resting.
    pub available: BTreeSet<NodeKey>,
    /// The ready nodes that have room, by their free cores.
    pub with_room: BTreeSet<(u32, NodeKey)>,
    pub free_cores: u64,
}

#[derive(Clone, Default)]
pub struct Nodes {
    /// A class stays when its last node has gone, so that the others keep their numbers.
    pub classes: Vec<Class>,
    class_of: HashMap<Build, usize>,
    nodes: HashMap<NodeKey, Node>,
    /// Also of nodes that offer nothing any more.
    holdings: BTreeMap<(NodeKey, JobKey), Holding>,
}

impl Nodes {
    pub fn get(&self, key: NodeKey) -> Option<&Node> {
        self.nodes.get(&key)
    }

    pub fn among<'a>(&'a self, keys: &'a BTreeSet<NodeKey>) -> impl Iterator<Item = &'a Node> {
        keys.iter().filter_map(|key| self.get(*key))
    }

    pub fn class(&self, node: &Node) -> &Class {
        &self.classes[node.class]
    }

    pub fn holding(&self, node: NodeKey, job: JobKey) -> Option<&Holding> {
        self.holdings.get(&(node, job))
    }

    pub fn holdings_on(&self, node: NodeKey) -> impl Iterator<Item = (JobKey, &Holding)> {
        self.holdings.range((node, JobKey(i64::MIN))..=(node, JobKey(i64::MAX))).map(|((_, job), it)| (*job, it))
    }

    pub fn holdings(&self) -> impl Iterator<Item = (NodeKey, JobKey, &Holding)> {
        self.holdings.iter().map(|((node, job), holding)| (*node, *job, holding))
    }

    /// What a look at all of it costs.
    pub fn size(&self) -> usize {
        self.nodes.len() + self.holdings.len()
    }

    /// Says whether anything changed, and whether that bears on which jobs could run at all.
    pub fn set_offer(&mut self, key: NodeKey, offer: Option<Offer>) -> (bool, bool) {
        let former = self.unlist(key);
        let node = offer.map(|Offer { name, build, availability, until }| {
            let class = *self.class_of.entry(build).or_insert_with_key(|build| {
                self.classes.push(Class { build: build.clone(), whole: build.whole(), ..Class::default() });
                self.classes.len() - 1
            });
            Node { key, name, class, availability, until, free: Share::default() }
        });
        let passing = |node: &Node| (node.availability, node.until);
        let lasting =
            |node: &Node| (node.class, node.name.clone(), Some(node.availability).filter(|it| !it.takes_work()));
        let is_lasting = former.as_ref().map(lasting) != node.as_ref().map(lasting);
        let has_changed = is_lasting || former.as_ref().map(passing) != node.as_ref().map(passing);
        if let Some(node) = node {
            let class = &mut self.classes[node.class];
            class.all.insert(key);
            class.available.extend(node.availability.takes_work().then_some(key));
            self.nodes.insert(key, node);
            self.set_free(key, |nodes, whole, _| whole - nodes.holdings_on(key).map(|(_, it)| it.total()).sum());
        }
        (has_changed, is_lasting)
    }

    /// Counts those that are reconnecting as ready, as all are just after a restart of the head.
    pub fn expect_all_back(&mut self) {
        let away = self.nodes.values().filter(|node| node.availability == Availability::Reconnecting);
        for Node { key, name, class, until, .. } in Vec::from_iter(away.cloned()) {
            let build = self.classes[class].build.clone();
            self.set_offer(key, Some(Offer { name, build, availability: Availability::Ready, until }));
        }
    }

    /// Gives the one that it replaces.
    pub fn set_holding(&mut self, node: NodeKey, job: JobKey, holding: Option<Holding>) -> Option<Holding> {
        let former = match holding {
            Some(holding) => self.holdings.insert((node, job), holding),
            None => self.holdings.remove(&(node, job)),
        };
        let [before, after] = [former, holding].map(|it| it.map(|it| it.total()).unwrap_or_default());
        if before != after {
            self.set_free(node, |nodes, whole, free| match free.memory_mb > 0 && whole.covers(before) {
                true => free + before - after,
                // It may hold more than it has.
                false => whole - nodes.holdings_on(node).map(|(_, it)| it.total()).sum(),
            });
        }
        former
    }

    fn set_free(&mut self, key: NodeKey, free: impl FnOnce(&Self, Share, Share) -> Share) {
        let Some(free) = self.get(key).map(|node| free(self, self.class(node).whole, node.free)) else { return };
        let node = self.nodes.get_mut(&key).expect("it was just found");
        let class = &mut self.classes[node.class];
        if class.with_room.remove(&(node.free.cores.count(), key)) {
            class.free_cores -= u64::from(node.free.cores.count());
        }
        node.free = free;
        if node.availability == Availability::Ready && !free.cores.is_empty() && free.memory_mb > 0 {
            class.with_room.insert((free.cores.count(), key));
            class.free_cores += u64::from(free.cores.count());
        }
    }

    fn unlist(&mut self, key: NodeKey) -> Option<Node> {
        self.set_free(key, |_, _, _| Share::default());
        let node = self.nodes.remove(&key)?;
        self.classes[node.class].all.remove(&key);
        self.classes[node.class].available.remove(&key);
        Some(node)
    }
}
