//! A search for units: which nodes will do, how many units fit into some room, and which part of it they take.

use std::ops::{Add, Sub};
use std::sync::Arc;

use super::nodes::{Build, Class, Node, Nodes};
use super::share::Cores;
use super::{Shape, Share, Terms};
use crate::model::NodeKey;
use crate::model::spec::{GroupMatch, NodeFilter, Unit};

#[derive(Clone)]
pub struct Ask {
    pub terms: Arc<Terms>,
    pub shape: Arc<Shape>,
    pub least: u32,
    pub most: u32,
    /// Which of the job's groups, if it must keep to one.
    pub group: Option<usize>,
    /// Where a job for a single node already is.
    pub only_node: Option<NodeKey>,
    pub shuns: bool,
}

/// Units that could be had, and on how many nodes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub units: u64,
    pub nodes: u32,
}

impl Tally {
    pub fn of(units: u32) -> Self {
        Self { units: units.into(), nodes: units.min(1) }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { units: self.units + other.units, nodes: self.nodes + other.nodes }
    }
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { units: self.units.saturating_sub(other.units), nodes: self.nodes.saturating_sub(other.nodes) }
    }
}

impl Ask {
    /// The ways to find one run, or a job's minimum if `is_start`: one for each group that the job may keep to.
    pub fn all(terms: &Arc<Terms>, shape: &Arc<Shape>, is_start: bool) -> impl Iterator<Item = Self> + use<> {
        let floor = terms.min_units.filter(|_| is_start).unwrap_or(0).next_multiple_of(shape.per_node.unwrap_or(1));
        let (least, most) = (shape.least.max(floor), shape.most.max(floor));
        let ask = Self {
            terms: terms.clone(),
            shape: shape.clone(),
            least,
            most,
            group: None,
            only_node: None,
            shuns: false,
        };
        let groups = if terms.group_match == GroupMatch::Uniform { terms.groups.len() } else { 0 };
        (0..groups.max(1)).map(move |group| Self { group: (groups > 0).then_some(group), ..ask.clone() })
    }

    pub fn is_in_groups(&self, build: &Build) -> bool {
        let (groups, is_in) = (&self.terms.groups, |group: &String| build.groups.contains(group));
        let is_chosen = match (self.group, self.terms.group_match) {
            (Some(group), _) => is_in(&groups[group]),
            (None, GroupMatch::All) => groups.iter().all(is_in),
            (None, _) => groups.is_empty() || groups.iter().any(is_in),
        };
        is_chosen && (self.shape.group.is_empty() || is_in(&self.shape.group))
    }

    pub fn is_served_by(&self, build: &Build) -> bool {
        build.only_account.as_ref().is_none_or(|only| *only == self.terms.account)
    }

    pub fn passes_filter(&self, build: &Build) -> bool {
        let NodeFilter { min_cores, max_cores, min_memory_mb, max_memory_mb } = self.terms.filter;
        (min_cores.unwrap_or(0)..=max_cores.unwrap_or(u32::MAX)).contains(&build.cores)
            && (min_memory_mb.unwrap_or(0)..=max_memory_mb.unwrap_or(u64::MAX)).contains(&build.memory_mb)
    }

    pub fn suits(&self, Class { build, whole, .. }: &Class) -> bool {
        self.is_in_groups(build)
            && self.is_served_by(build)
            && self.passes_filter(build)
            && self.units(build, *whole) > 0
    }

    pub fn classes<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = (usize, &'a Class)> {
        nodes.classes.iter().enumerate().filter(|(_, class)| !class.all.is_empty() && self.suits(class))
    }

    /// For a node of a class that suits it.
    pub fn admits(&self, node: &Node) -> bool {
        let Terms { nodes, excluded, shunned, .. } = &*self.terms;
        [nodes, &self.shape.required].iter().all(|names| names.is_empty() || names.contains(&node.name))
            && !excluded.contains(&node.name)
            && !(self.shuns && shunned.contains(&node.key))
            && self.only_node.is_none_or(|only| only == node.key)
    }

    /// The nodes that would do, whether or not they take work now.
    pub fn candidates<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = &'a Node> {
        self.classes(nodes).flat_map(|(_, class)| nodes.among(&class.all)).filter(|node| self.admits(node))
    }

    pub fn available<'a>(&'a self, nodes: &'a Nodes) -> impl Iterator<Item = &'a Node> {
        self.classes(nodes).flat_map(|(_, class)| nodes.among(&class.available)).filter(|node| self.admits(node))
    }

    /// Whether these nodes would be enough if they were idle.
    pub fn fits_on<'a>(&self, nodes: &Nodes, mut some: impl Iterator<Item = &'a Node>) -> bool {
        let mut tally = Tally::default();
        some.any(|node| {
            let class = nodes.class(node);
            tally = tally + Tally::of(self.units(&class.build, class.whole));
            self.is_met_by(tally)
        })
    }

    pub fn is_met_by(&self, tally: Tally) -> bool {
        tally.units >= self.least.into() && tally.nodes as usize >= self.shape.required.len()
    }

    pub fn unit_cores(&self, build: &Build) -> u32 {
        match self.terms.unit {
            Unit::Core | Unit::Gpu => self.shape.cores,
            Unit::Socket => build.cores_per_socket(),
            Unit::Node => build.cores,
        }
    }

    fn unit_memory(&self, build: &Build) -> u64 {
        let share = || build.memory_mb * u64::from(self.unit_cores(build)) / u64::from(build.cores);
        self.shape.memory_mb.unwrap_or_else(share)
    }

    fn takes_whole_nodes(&self) -> bool {
        self.terms.unit == Unit::Node || self.shape.is_exclusive
    }

    /// How many units it could use of this room, on a node where the job is not yet.
    pub fn units(&self, build: &Build, room: Share) -> u32 {
        if self.terms.is_exclusive && !room.covers(build.whole()) { 0 } else { self.units_at_home(build, room) }
    }

    pub fn units_at_home(&self, build: &Build, room: Share) -> u32 {
        let cores = self.unit_cores(build);
        if !(self.shape.cores..=build.cores).contains(&cores) || self.takes_whole_nodes() && !room.covers(build.whole())
        {
            return 0;
        }
        let by_cores = match self.terms.unit {
            Unit::Socket => build.socket_cores().filter(|socket| (*socket - room.cores).is_empty()).count() as u32,
            _ => room.cores.count() / cores,
        };
        let by_memory = (room.memory_mb / self.unit_memory(build).max(1)).min(by_cores.into()) as u32;
        let by_gpus = match self.shape.gpus {
            0 => by_memory,
            each => (room.gpus & build.gpus_like(&self.terms.gpu_type)).count() / each,
        };
        self.rounded(by_memory.min(by_gpus))
    }

    /// As many of these units on one node as are of use.
    pub fn rounded(&self, units: u32) -> u32 {
        let units = self.shape.per_node.map_or(units, |each| if units < each { 0 } else { each });
        if self.terms.is_single_node && units < self.least { 0 } else { units }
    }

    /// The part of `room` for units that fit into it, as far as may be out of `preferred`.
    pub fn take(&self, build: &Build, room: Share, preferred: Share, units: u32) -> Share {
        if self.takes_whole_nodes() {
            return build.whole();
        }
        let count = units * self.unit_cores(build);
        let cores = if self.terms.unit == Unit::Socket {
            let mut free: Vec<_> = build.socket_cores().filter(|socket| (*socket - room.cores).is_empty()).collect();
            free.sort_by_key(|socket| (*socket & preferred.cores).is_empty());
            free.into_iter().take(units as usize).fold(Cores::default(), Add::add)
        } else if preferred.cores.is_empty() && build.sockets > 1 {
            // On one socket if it can be, and there on the fullest, so that whole ones stay free.
            let roomy = build.socket_cores().map(|socket| socket & room.cores).filter(|free| free.count() >= count);
            roomy.min_by_key(Cores::count).unwrap_or(room.cores).pick(count, preferred.cores)
        } else {
            room.cores.pick(count, preferred.cores)
        };
        let gpus = match self.shape.gpus {
            0 => Default::default(),
            each => (room.gpus & build.gpus_like(&self.terms.gpu_type)).pick(units * each, preferred.gpus),
        };
        Share { cores, gpus, memory_mb: u64::from(units) * self.unit_memory(build) }
    }
}
