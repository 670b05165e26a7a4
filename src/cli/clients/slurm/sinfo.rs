//! `sinfo`. Each node group is a partition, and so are all compute nodes together.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};

use super::columns::Fields;
use super::given::{Given, Options};
use super::rows::or_null;
use super::times::{date_line, short_span};
use super::{Session, connect, read, say_laid_out};
use crate::cli::clients::EVERYTHING;
use crate::formats::sbatch::options::Support::{Honoured, Ignored, Refused};
use crate::model::batch::DEFAULT_PARTITION;
use crate::model::hostlist;
use crate::model::node::{Health, Node, NodeRole, NodeState};
use crate::model::settings::Settings;

pub const OPTIONS: Options = &[
    (
        Honoured,
        "a/all d/dead e/exact o/format= O/Format= R/list-reasons local l/long N/Node n/nodes= noconvert h/noheader \
         p/partition= r/responding S/sort= t/states= s/summarize",
    ),
    (Ignored, "federation hide i/iterate="),
    (Refused("lists them through `scontrol show reservations`"), "T/reservation"),
    (Refused("gives JSON through `nodehouse node list --json`"), "json? yaml?"),
];
const FIELDS: Fields = Fields(
    "P/partition=PARTITION R/partitionname=PARTITION a/available=AVAIL l/time=TIMELIMIT L/defaulttime=DEFAULTTIME \
     s/size=JOB_SIZE r/root=ROOT h/oversubscribe=OVERSUBSCRIBE g/groups=GROUPS D/nodes=NODES A/nodeai=NODES(A/I) \
     F/nodeaiot=NODES(A/I/O/T) C/cpusstate=CPUS(A/I/O/T) N/nodelist=NODELIST n/nodehost=HOSTNAMES o/nodeaddr=NODE_ADDR \
     t/statecompact=STATE T/statelong=STATE c/cpus=CPUS X/sockets=SOCKETS Y/cores=CORES Z/threads=THREADS \
     z/socketcorethread=S:C:T m/memory=MEMORY e/freemem=FREE_MEM O/cpusload=CPU_LOAD d/disk=TMP_DISK w/weight=WEIGHT \
     G/gres=GRES f/features=AVAIL_FEATURES b/features_act=ACTIVE_FEATURES E/reason=REASON u/user=USER \
     H/timestamp=TIMESTAMP V/cluster=CLUSTER v/version=VERSION allocmem=ALLOCMEM state=STATE p/prioritytier=PRIO_TIER \
     I/priorityjobfactor=PRIO_JOB_FACTOR B/maxcpuspernode=MAX_CPUS_PER_NODE S/allocnodes=ALLOCNODES U/userlong=USER \
     gresused=GRES_USED",
);
/// These add up over the nodes of a line, which are alike in all its other fields.
const TOTALS: [&str; 5] = ["nodes", "nodeai", "nodeaiot", "cpusstate", "nodelist"];
/// In the order of a listing, each with its short name.
const STATES: [(&str, &str); 6] = [
    ("down*", "down*"),
    ("draining", "drng"),
    ("drained", "drain"),
    ("mixed", "mix"),
    ("allocated", "alloc"),
    ("idle", "idle"),
];
const DOWN: usize = 0;
const DRAINING: usize = 1;
const DRAINED: usize = 2;
const MIXED: usize = 3;
const ALLOCATED: usize = 4;
const IDLE: usize = 5;

/// Some nodes of one partition.
#[derive(Clone)]
pub struct Line<'a> {
    pub partition: &'a str,
    pub nodes: Vec<&'a Node>,
    pub site: &'a Site,
}

pub struct Site {
    pub nodes: Vec<Node>,
    pub is_paused: bool,
    pub settings: Settings,
}

impl Site {
    pub async fn ask(session: &Session, is_paused: bool) -> Result<Self> {
        let mut nodes: Vec<Node> = session.api.all(&session.in_cluster(&["nodes"]), EVERYTHING).await?;
        nodes.retain(|node| node.state != NodeState::Unapproved && node.roles.contains(&NodeRole::Compute));
        Ok(Self { nodes, is_paused, settings: read(session.api.get(&["settings"]).await?)? })
    }

    pub fn partitions(&self) -> Vec<Line<'_>> {
        let groups = BTreeSet::from_iter(self.nodes.iter().flat_map(|node| &node.groups).map(String::as_str));
        let line = |partition| {
            let nodes = self
                .nodes
                .iter()
                .filter(|it| partition == DEFAULT_PARTITION || it.groups.iter().any(|it| it == partition));
            Line { partition, nodes: nodes.collect(), site: self }
        };
        [DEFAULT_PARTITION]
            .into_iter()
            .chain(groups.into_iter().filter(|it| *it != DEFAULT_PARTITION))
            .map(line)
            .collect()
    }
}

pub async fn run(given: &Given) -> Result<()> {
    given.heed("all|exact|local|noconvert|dead|responding|partition");
    if let Some(word) = given.operands.first() {
        bail!("Unrecognized option: {word}");
    }
    let (by_node, is_long, has_reasons) = (given.has("Node"), given.has("long"), given.has("list-reasons"));
    let usual = match (by_node, is_long) {
        _ if given.has("summarize") => "%#P %.5a %.10l %.16F %N",
        (_, true) if has_reasons => "%20E %12u %19H %6t %N",
        _ if has_reasons => "%20E %9u %19H %N",
        (true, true) => "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        (true, false) => "%#N %.6D %.#P %6t",
        (false, true) => "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        (false, false) => "%#P %.5a %.10l %.6D %.6t %N",
    };
    let layout = FIELDS.layout(given, ["SINFO_FORMAT", ""], usual)?;
    let named = given.nodes("nodes")?;
    let states = given.list("states").map(|list| list.into_iter().map(named_states).collect::<Result<Vec<_>>>());
    let states = states.transpose()?.map(|lists| lists.concat()).or(has_reasons.then(|| vec![DOWN, DRAINING, DRAINED]));
    let is_shown = |node: &&Node| {
        named.as_ref().is_none_or(|names| names.contains(&node.name.to_ascii_lowercase()))
            && states.as_ref().is_none_or(|states| states.contains(&state(node)))
            && !given.has(if node.health == Health::Ok { "dead" } else { "responding" })
    };
    let (session, cluster) = connect(given.get("clusters")).await?;
    let site = Site::ask(&session, cluster.pause.is_some()).await?;

    let names_partition = by_node || layout.names().any(|name| name.starts_with("partition"));
    let (mut lines, mut places, mut seen) = (Vec::<Line>::new(), BTreeMap::new(), BTreeSet::new());
    for mut whole in site.partitions().into_iter().filter(|it| given.admits("partition", it.partition)) {
        whole.nodes.retain(|node| is_shown(node) && (seen.insert(&node.name) || names_partition));
        whole.nodes.sort_by_key(|node| state(node));
        if whole.nodes.is_empty() && names_partition && !by_node && !has_reasons {
            lines.push(whole.clone());
        }
        for node in &whole.nodes {
            let alone = Line { nodes: vec![node], partition: whole.partition, site: &site };
            let mut likeness =
                Vec::from_iter(layout.names().filter(|it| !TOTALS.contains(it)).map(|it| value(&alone, it)));
            likeness.extend(by_node.then(|| format!("{} {}", node.name, whole.partition)));
            match *places.entry(likeness).or_insert(lines.len()) {
                place if place < lines.len() => lines[place].nodes.push(node),
                _ => lines.push(alone),
            }
        }
    }
    given
        .get("sort")
        .or(by_node.then_some("N"))
        .into_iter()
        .try_for_each(|order| FIELDS.sort(&mut lines, order, value))?;
    let has_heading = !given.has("noheader");
    let date = if has_heading && is_long { date_line() } else { String::new() };
    say_laid_out(&(date + &layout.show(&lines, has_heading, value)))
}

/// A place in [`STATES`].
fn state(node: &Node) -> usize {
    match node.state {
        _ if node.health != Health::Ok => DOWN,
        NodeState::Online if node.unavailable_reason.is_empty() => match node.cores_in_use {
            0 => IDLE,
            used if used < node.facts.cores => MIXED,
            _ => ALLOCATED,
        },
        _ if node.cores_in_use > 0 => DRAINING,
        _ => DRAINED,
    }
}

fn named_states(name: &str) -> Result<Vec<usize>> {
    let name = name.to_ascii_lowercase();
    let is_named = |(long, short): (&str, &str)| name == "all" || long.starts_with(&name) || short == name;
    let mut found = Vec::from_iter((0..STATES.len()).filter(|state| is_named(STATES[*state])));
    found.extend(name.starts_with("alloc").then_some(MIXED).into_iter().chain((name == "no_respond").then_some(DOWN)));
    let never = "comp completing fail future maint planned plnd power_down powered_down power_up reboot resv reserved unk unknown";
    ensure!(!found.is_empty() || never.split(' ').any(|it| it == name), "Invalid node state specified: {name}");
    Ok(found)
}

/// Of one of [`FIELDS`].
pub fn value(Line { partition, nodes, site }: &Line, field: &str) -> String {
    let total = |each: &dyn Fn(&Node) -> u32| nodes.iter().map(|node| each(node)).sum::<u32>();
    let count = |states: &[usize]| total(&|node| states.contains(&state(node)).into());
    match field {
        "partition" if *partition == DEFAULT_PARTITION => format!("{partition}*"),
        "partition" | "partitionname" => partition.to_string(),
        "available" => if site.is_paused { "down" } else { "up" }.into(),
        "time" => "infinite".into(),
        "defaulttime" => site.settings.default_time_limit_seconds.map_or("n/a".into(), short_span),
        "size" => "1-infinite".into(),
        "root" => "no".into(),
        "oversubscribe" => "NO".into(),
        "groups" | "allocnodes" => "all".into(),
        "prioritytier" | "priorityjobfactor" => "1".into(),
        "maxcpuspernode" => "UNLIMITED".into(),
        "nodes" => nodes.len().to_string(),
        "nodelist" => hostlist::fold(nodes.iter().map(|node| node.name.as_str())),
        "nodeai" => format!("{}/{}", count(&[DRAINING, MIXED, ALLOCATED]), count(&[IDLE])),
        "nodeaiot" => format!(
            "{}/{}/{}/{}",
            count(&[DRAINING, MIXED, ALLOCATED]),
            count(&[IDLE]),
            count(&[DOWN, DRAINED]),
            nodes.len()
        ),
        "cpusstate" => {
            let (used, all) = (total(&|it| it.cores_in_use), total(&|it| it.facts.cores));
            let idle =
                total(&|it| if state(it) > DRAINED { it.facts.cores.saturating_sub(it.cores_in_use) } else { 0 });
            format!("{used}/{idle}/{}/{all}", all.saturating_sub(used + idle))
        }
        _ => nodes.first().map_or("n/a".into(), |node| of_node(node, field)),
    }
}

pub fn of_node(node: &Node, field: &str) -> String {
    let (facts, sockets) = (&node.facts, node.facts.sockets.max(1));
    match field {
        "nodehost" => node.name.clone(),
        "nodeaddr" => node.address.clone(),
        "statecompact" => STATES[state(node)].1.into(),
        "statelong" | "state" => STATES[state(node)].0.into(),
        "cpus" => facts.cores.to_string(),
        "sockets" => sockets.to_string(),
        "cores" => (facts.cores / sockets).to_string(),
        "threads" | "weight" => "1".into(),
        "socketcorethread" => format!("{sockets}:{}:1", facts.cores / sockets),
        "memory" => facts.memory_mb.to_string(),
        "allocmem" => node.memory_in_use_mb.to_string(),
        "freemem" => node.reading.memory_installed_mb.saturating_sub(node.reading.memory_used_mb).to_string(),
        "cpusload" => format!("{:.2}", node.reading.load),
        "disk" => "0".into(),
        "gres" => {
            // Any part of the model's name will do as a type, and the first word with a digit tells most.
            let kind = |model: &str| {
                model
                    .split(' ')
                    .find(|word| word.contains(|c: char| c.is_ascii_digit()))
                    .unwrap_or(model)
                    .to_lowercase()
            };
            let like = facts.gpu_devices.chunk_by(|one, next| one.model == next.model);
            or_null(
                Vec::from_iter(
                    like.map(|gpus| format!("gpu:{}:{}", kind(&gpus[0].model), gpus.len()).replace("::", ":")),
                )
                .join(","),
            )
        }
        "gresused" => format!("gpu:{}", facts.gpus.iter().map(|it| it.in_use).sum::<u32>()),
        "features" | "features_act" => or_null(node.groups.join(",")),
        "reason" if node.health != Health::Ok => "Not responding".into(),
        "reason" => [&node.reason, &node.unavailable_reason]
            .into_iter()
            .find(|it| !it.is_empty())
            .map_or("none", |it| it)
            .into(),
        "cluster" => node.cluster.clone(),
        "version" => facts.agent_version.clone(),
        // Who gave the reason, and when.
        _ => "Unknown".into(),
    }
}
