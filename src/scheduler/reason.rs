//! Why a job waits, as data and in words.

use std::fmt;
use std::sync::Arc;

use super::ask::Ask;
use super::nodes::{Class, Nodes};
use super::{Meter, Shape, Tenant, Terms};
use crate::model::spec::{GroupMatch, Unit};
use crate::model::units::{count, memory};

#[derive(Clone, Debug, PartialEq)]
pub enum WaitReason {
    /// It comes next on the nodes that could hold it, and they are full.
    Room {
        shape: Arc<Shape>,
        unit: Unit,
        units: u32,
    },
    Behind,
    /// There is room for it, until an earlier job needs that.
    WouldDelay,
    Preempting,
    Suspended,
    /// It holds as much as it asked to.
    OwnLimit,
    Limit {
        meter: Meter,
        limit: u32,
    },
    Budget(String),
    BeforeReservation(String),
    AfterReservation(String),
    OutsideReservation(String),
    Reserved {
        name: String,
        has_begun: bool,
        has_limit: bool,
    },
    HoursEnd,
    Reconnecting,
    NodesUnavailable,
    Workstations,
    Misfit(Misfit),
}

impl WaitReason {
    /// Whether it holds until the nodes change, whatever else runs.
    pub fn is_lack_of_nodes(&self) -> bool {
        matches!(self, Self::Misfit(_) | Self::NodesUnavailable | Self::Workstations)
    }

    /// Whether it is as true of the like jobs behind it.
    pub(super) fn holds_for_like_jobs(&self) -> bool {
        !matches!(self, Self::Room { .. } | Self::Behind | Self::Preempting | Self::Reconnecting)
    }
}

/// Why the cluster could not hold a run, even if all nodes were idle and online.
#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    NoNodes,
    Groups(Vec<String>, GroupMatch),
    TaskGroup(String),
    Account(String),
    Names,
    Required(String),
    Filter,
    Cores { asked: u32, largest: u32 },
    SocketCores { asked: u32, largest: u32 },
    Gpus { asked: u32, model: String, largest: u32 },
    Memory { asked: u64, largest: u64 },
    Units { asked: u32, unit: Unit, most: u64, is_one_node: bool },
    Limit { meter: Meter, asked: u64, limit: u32 },
    OwnBound { field: &'static str, noun: &'static str, asked: u64 },
}

impl Misfit {
    pub(super) fn of(nodes: &Nodes, terms: &Arc<Terms>, shape: &Arc<Shape>, is_start: bool) -> Option<Self> {
        let mut misfits = Vec::new();
        for ask in Ask::all(terms, shape, is_start) {
            if ask.fits_on(nodes, ask.candidates(nodes)) {
                return None;
            }
            misfits.push(Self::cause(nodes, &ask));
        }
        misfits.into_iter().min_by_key(|misfit| matches!(misfit, Self::Groups(..)))
    }

    /// The first wish that leaves no node.
    fn cause(nodes: &Nodes, ask: &Ask) -> Self {
        let (terms, shape) = (&ask.terms, &ask.shape);
        let mut left: Vec<_> = nodes.classes.iter().filter(|class| !class.all.is_empty()).collect();
        let mut leaves_none = |stays: &dyn Fn(&Class) -> bool| {
            let former = left.clone();
            left.retain(|class| stays(class));
            left.is_empty().then_some(former)
        };
        let largest = |classes: Vec<&Class>, of: &dyn Fn(&Class) -> u64| classes.into_iter().map(of).max().unwrap_or(0);
        let admitted = |class: &Class| nodes.among(&class.all).filter(|node| ask.admits(node)).count() as u64;
        let any_group = Ask { shape: Arc::default(), ..ask.clone() };
        let is_socket = terms.unit == Unit::Socket;
        let cores = |it: &Class| u64::from(if is_socket { it.build.cores_per_socket() } else { it.build.cores });
        let gpus = |it: &Class| u64::from(it.build.gpus_like(&terms.gpu_type).count());
        let is_missing = |name: &&String| ask.candidates(nodes).all(|node| node.name != **name);
        if leaves_none(&|_| true).is_some() {
            Self::NoNodes
        } else if leaves_none(&|it| any_group.is_in_groups(&it.build)).is_some() {
            Self::Groups(terms.groups.clone(), terms.group_match)
        } else if leaves_none(&|it| ask.is_in_groups(&it.build)).is_some() {
            Self::TaskGroup(shape.group.clone())
        } else if leaves_none(&|it| ask.is_served_by(&it.build)).is_some() {
            Self::Account(terms.account.clone())
        } else if leaves_none(&|it| admitted(it) > 0).is_some() {
            shape.required.first().cloned().map_or(Self::Names, Self::Required)
        } else if leaves_none(&|it| ask.passes_filter(&it.build)).is_some() {
            Self::Filter
        } else if let Some(classes) = leaves_none(&|it| cores(it) >= shape.cores.into()) {
            let (asked, largest) = (shape.cores, largest(classes, &cores) as u32);
            if is_socket { Self::SocketCores { asked, largest } } else { Self::Cores { asked, largest } }
        } else if let Some(classes) = leaves_none(&|it| gpus(it) >= shape.gpus.into()) {
            Self::Gpus { asked: shape.gpus, model: terms.gpu_type.clone(), largest: largest(classes, &gpus) as u32 }
        } else if let Some(classes) = leaves_none(&|it| Some(it.build.memory_mb) >= shape.memory_mb) {
            Self::Memory { asked: shape.memory_mb.unwrap_or(0), largest: largest(classes, &|it| it.build.memory_mb) }
        } else if let Some(name) = shape.required.iter().find(is_missing) {
            Self::Required(name.clone())
        } else {
            let any_count = Ask { least: 1, ..ask.clone() };
            let units = |class: &Class| u64::from(any_count.units(&class.build, class.whole));
            let in_all = left.iter().map(|class| admitted(class) * units(class)).sum();
            let most = if terms.is_single_node { largest(left, &units) } else { in_all };
            Self::Units { asked: ask.least, unit: terms.unit, most, is_one_node: terms.is_single_node }
        }
    }
}

fn units_of(number: u64, unit: Unit, shape: Option<&Shape>) -> String {
    match (unit, shape) {
        (Unit::Core, Some(shape)) if shape.gpus == 0 => count(number * u64::from(shape.cores), "core"),
        (Unit::Gpu, Some(shape)) => count(number * u64::from(shape.gpus), "GPU"),
        (Unit::Core | Unit::Gpu, _) => count(number, "unit"),
        (Unit::Socket, _) => count(number, "whole socket"),
        (Unit::Node, _) => count(number, "whole node"),
    }
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BEHIND: &str = "Jobs with a higher priority, or further ahead in the queue, come first.";
        match self {
            Self::Room { shape, unit: Unit::Core | Unit::Gpu, units: 1 } => {
                let gpus = if shape.gpus > 0 { format!("{}, ", count(shape.gpus, "GPU")) } else { String::new() };
                let memory =
                    shape.memory_mb.map_or("its share of memory".into(), |it| format!("{} of memory", memory(it)));
                write!(
                    f,
                    "Next in line. One run needs {gpus}{} and {memory} free on one node.",
                    count(shape.cores, "core")
                )
            }
            Self::Room { shape, unit, units } => {
                write!(f, "Next in line. It needs {} free at once.", units_of((*units).into(), *unit, Some(shape)))
            }
            Self::Behind => f.write_str(BEHIND),
            Self::WouldDelay => write!(f, "{BEHIND} With a shorter time limit it could start in the gap before them."),
            Self::Preempting => f.write_str("Next in line. Jobs of lower priority are making way for it."),
            Self::Suspended => f.write_str("Suspended while a job of higher priority has its cores."),
            Self::OwnLimit => f.write_str("It holds as much as it may at once."),
            Self::Limit { meter: Meter::License(name), limit } => {
                write!(f, "It waits for licences of {name}: of the {limit} that there are, too few are free.")
            }
            Self::Limit { meter, limit } => {
                write!(f, "{} With this one, and those before it, that would be too many.", allowed(meter, *limit))
            }
            Self::Budget(project) => {
                write!(f, "The project {project} has used up its budget. Its lead can ask for more.")
            }
            Self::BeforeReservation(name) => write!(f, "Its reservation, {name}, has not begun."),
            Self::AfterReservation(name) => write!(f, "Its reservation, {name}, is over. Submit it again without."),
            Self::OutsideReservation(name) => {
                write!(f, "The available nodes of its reservation, {name}, cannot hold it.")
            }
            Self::Reserved { name, has_begun: true, .. } => write!(f, "Nodes that it needs are reserved for {name}."),
            Self::Reserved { name, has_limit: true, .. } => {
                write!(
                    f,
                    "Its time limit reaches into the reservation {name}. With a shorter one it could start before."
                )
            }
            Self::Reserved { name, .. } => {
                write!(
                    f,
                    "It has no time limit, so it could run into the reservation {name}. Give it one that ends before."
                )
            }
            Self::HoursEnd => {
                f.write_str("Its time limit reaches beyond the hours of the workstations that could run it.")
            }
            Self::Reconnecting => f.write_str("A node that has room for it is reconnecting."),
            Self::NodesUnavailable => f.write_str("Nodes that it needs are offline or unreachable."),
            Self::Workstations => f.write_str(
                "It needs workstations that are outside their hours or in their owners' use. The Nodes page says why each is.",
            ),
            Self::Misfit(misfit) => misfit.fmt(f),
        }
    }
}

/// A limit as a sentence.
fn allowed(meter: &Meter, limit: u32) -> String {
    let (tenant, noun) = match meter {
        Meter::Jobs(tenant) => (tenant, "running job"),
        Meter::Cores(tenant) => (tenant, "core"),
        Meter::Gpus(tenant) => (tenant, "GPU"),
        Meter::License(name) => return format!("The cluster has {} of {name}.", count(limit, "licence")),
    };
    match tenant {
        Tenant::User(name) => format!("The user {name} may have {} at once.", count(limit, noun)),
        Tenant::Project(name) => format!("The project {name} may have {} at once.", count(limit, noun)),
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoNodes => f.write_str("The cluster has no approved compute node yet."),
            Self::Groups(groups, how) => match (&groups[..], how) {
                ([group], _) => write!(f, "No compute node is in the group {group}."),
                (_, GroupMatch::All) => write!(f, "No compute node is in all of the groups {}.", groups.join(", ")),
                _ => write!(f, "No compute node is in any of the groups {}.", groups.join(", ")),
            },
            Self::TaskGroup(group) => write!(f, "No compute node that the job may use is in the group {group}."),
            Self::Account(account) => {
                write!(f, "No node can run work as {account}: an agent without root runs only its own account's jobs.")
            }
            Self::Names => f.write_str("The nodes that it names or excludes leave no compute node that it may use."),
            Self::Required(name) => write!(f, "It requires {name}, which is no compute node that could run it."),
            Self::Filter => f.write_str("No node that it may use has the cores and memory that its filter asks for."),
            Self::Cores { asked, largest } => {
                let asked = count(*asked, "core");
                write!(
                    f,
                    "One run asks for {asked}, but the largest node that it may use has {largest}. Ask for fewer, or \
                     for that many units of a run, which can span nodes."
                )
            }
            Self::SocketCores { asked, largest } => {
                write!(f, "It asks for sockets of {}, but the largest has {largest}.", count(*asked, "core"))
            }
            Self::Gpus { largest: 0, model, .. } if model.is_empty() => {
                f.write_str("No node that it may use has a GPU.")
            }
            Self::Gpus { largest: 0, model, .. } => write!(f, "No node that it may use has a GPU of the type {model}."),
            Self::Gpus { asked, largest, .. } => {
                write!(
                    f,
                    "It asks for {} on one node, but no node that it may use has more than {largest}.",
                    count(*asked, "GPU")
                )
            }
            Self::Memory { asked, largest } => {
                let (asked, largest) = (memory(*asked), memory(*largest));
                write!(f, "One run asks for {asked} of memory, but no node that it may use has more than {largest}.")
            }
            Self::Units { asked, unit, most, is_one_node } => {
                let place = if *is_one_node {
                    "the largest node that it may use has"
                } else {
                    "the nodes that it may use have"
                };
                write!(f, "It needs {} at once, but {place} room for {most}.", units_of((*asked).into(), *unit, None))
            }
            Self::OwnBound { field, noun, asked } => {
                write!(f, "It needs {} to start, more than its own {field} allows.", count(*asked, noun))
            }
            Self::Limit { meter, asked, limit } => write!(f, "{} This job needs {asked}.", allowed(meter, *limit)),
        }
    }
}
