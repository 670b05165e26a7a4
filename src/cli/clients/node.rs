//! `nodehouse node`.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::screen::{Row, joined, text, time};
use super::{EVERYTHING, Session};
use crate::model::node::{Health, Node, NodeChange, NodeRole, NodeState};
use crate::model::{hostlist, units};
use crate::service::JoinFailure;
use crate::service::nodes::{Invitation, NewInvitation, OpenInvitation};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List nodes
    List(Filter),
    /// Show a node
    #[command(alias = "view")]
    Show { name: String },
    /// Print the command that joins new nodes
    Invite {
        /// compute, login or both
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', default_value = "compute")]
        roles: Vec<NodeRole>,
        /// How long the command works
        #[arg(long, value_name = "N", default_value_t = NewInvitation::default().expires_in_hours)]
        hours: u32,
        /// Let them come online without approval
        #[arg(long)]
        approved: bool,
    },
    /// List the join commands that still work
    Invitations,
    /// Make a join command stop working
    Revoke { id: i64 },
    /// List agents that were turned away lately, and why
    Refused,
    /// Approve nodes that have joined, leaving them offline
    Approve(Names),
    /// Let nodes take work
    #[command(alias = "resume")]
    Online(Names),
    /// Give nodes no more work; what runs there goes on
    #[command(alias = "drain")]
    Offline {
        #[command(flatten)]
        nodes: Names,
        /// Shown with each until it is online again
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Change nodes' roles or groups
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
    Set {
        #[command(flatten)]
        nodes: Names,
        /// compute, login or both
        #[arg(long = "role", value_name = "ROLE", value_delimiter = ',', group = "change")]
        roles: Option<Vec<NodeRole>>,
        /// All the groups that they are to be in; '' for none
        #[arg(long = "group", value_name = "NAME", value_delimiter = ',', group = "change")]
        groups: Option<Vec<String>>,
    },
    /// Remove nodes: their certificates stop working, and their work is given up
    Remove(Names),
}

#[derive(clap::Args)]
pub struct Names {
    /// A name, or a list such as cn[01-16,20]
    #[arg(required = true, value_name = "NAME")]
    lists: Vec<String>,
}

impl Names {
    fn all(&self) -> Vec<String> {
        self.lists.iter().flat_map(|list| hostlist::unfold(list)).collect()
    }
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// Part of a name
    #[arg(value_name = "TEXT")]
    q: Option<String>,
    /// unapproved, offline, online or draining
    #[arg(long)]
    state: Option<NodeState>,
    /// ok, unreachable or lost
    #[arg(long)]
    health: Option<Health>,
    /// Only those in this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        let path = |name: &str| session.in_cluster(&["nodes", name]);
        let command = async |nodes: Names, verb, body: Value| {
            let send = async |name: &String| api.post(&session.in_cluster(&["nodes", name, verb]), &body).await;
            screen.each(&nodes.all(), send, |node: Node| format!("{} is {}.", node.name, node.state)).await
        };
        match self {
            Self::List(filter) => {
                session.warn_if_outdated().await;
                screen.table::<Node>(api.list(&session.in_cluster(&["nodes"]), &filter, None).await?)
            }
            Self::Show { name } => screen.details(api.get(&path(&name)).await?, details),
            Self::Invite { roles, hours, approved } => {
                let new = NewInvitation { expires_in_hours: hours, roles, approved, ..Default::default() };
                screen.say(api.post(&session.in_cluster(&["join-tokens"]), &new).await?, |it: Invitation| {
                    eprintln!("Run this as root on each new node, before {}:", time(it.expires_at));
                    it.command
                })
            }
            Self::Invitations => {
                screen.table::<OpenInvitation>(api.list(&session.in_cluster(&["join-tokens"]), EVERYTHING, None).await?)
            }
            Self::Revoke { id } => {
                api.delete(&session.in_cluster(&["join-tokens", &id.to_string()])).await?;
                screen.say(json!({"id": id}), |_: Value| format!("Join command {id} no longer works."))
            }
            Self::Refused => screen.table::<JoinFailure>(api.list(&["join-failures"], EVERYTHING, None).await?),
            Self::Approve(nodes) => command(nodes, "approve", json!({})).await,
            Self::Online(nodes) => command(nodes, "online", json!({})).await,
            Self::Offline { nodes, reason } => command(nodes, "offline", json!({"reason": reason})).await,
            Self::Set { nodes, roles, mut groups } => {
                groups.iter_mut().for_each(|groups| groups.retain(|group| !group.is_empty()));
                let change = NodeChange { roles, groups, ..Default::default() };
                let changed =
                    |it: Node| format!("{}: roles [{}], groups [{}]", it.name, joined(&it.roles), joined(&it.groups));
                screen.each(&nodes.all(), async |name| api.patch(&path(name), &change).await, changed).await
            }
            Self::Remove(nodes) => {
                let remove = async |name: &String| api.delete(&path(name)).await.map(|()| json!({"name": name}));
                screen.each(&nodes.all(), remove, |it: Value| format!("Removed {}.", text(it["name"].as_str()))).await
            }
        }
    }
}

fn details(node: Node) -> Vec<(&'static str, String)> {
    let agent = node.has_agent().then(|| format!("{}, from {}", node.facts.agent_version, node.address));
    let Node { facts, reading, .. } = node;
    let gpus = facts.gpus.iter().map(|it| format!("{} of {} {}", it.in_use, it.count, it.kind).trim_end().to_owned());
    let [held, offered, used] = [node.memory_in_use_mb, facts.memory_mb, reading.memory_used_mb].map(units::memory);
    vec![
        ("Node", format!("{} of {}", node.name, node.cluster)),
        ("State", node.state.to_string()),
        ("Reason", node.reason),
        ("Health", node.health.to_string()),
        ("Roles", joined(&node.roles)),
        ("Groups", joined(&node.groups)),
        (
            "GPUs",
            facts.gpu_devices.iter().map(|it| format!("{} ({})\n", it.model, units::memory(it.memory_mb))).collect(),
        ),
        ("Fullest disk", text(reading.fullest_disk().map(|it| format!("{}, {:.0} % full", it.mount, it.percent())))),
        ("Cores", format!("{} of {} held by jobs; load {:.2}", node.cores_in_use, facts.cores, reading.load)),
        ("Memory", format!("{held} of {offered} held by jobs; {used} in use")),
        ("GPUs in use", gpus.collect::<Vec<_>>().join(", ")),
        ("Limits", facts.limits_note),
        ("Runs only for", text(facts.only_account)),
        ("System", facts.os),
        ("Agent", text(agent)),
        ("Joined", time(node.joined_at)),
        ("Last heard", time(node.seen_at)),
    ]
}

impl Row for Node {
    const HEADINGS: &[&str] = &["name", "state", "health", "cores", "memory", "load", "roles", "groups", "reason"];
    const NONE: &str = "No nodes found. `nodehouse node invite` prints the command that joins one.";

    fn cells(self) -> Vec<String> {
        vec![
            self.name,
            self.state.to_string(),
            self.health.to_string(),
            format!("{}/{}", self.cores_in_use, self.facts.cores),
            units::memory(self.facts.memory_mb),
            format!("{:.2}", self.reading.load),
            joined(&self.roles),
            joined(&self.groups),
            self.reason,
        ]
    }
}

impl Row for OpenInvitation {
    const HEADINGS: &[&str] = &["id", "joins as", "roles", "expires"];
    const NONE: &str = "No join command works at present. `nodehouse node invite` makes one.";

    fn cells(self) -> Vec<String> {
        let it = self.admission;
        vec![self.id.to_string(), it.state.to_string(), joined(&it.roles), time(it.expires_at)]
    }
}

impl Row for JoinFailure {
    const HEADINGS: &[&str] = &["time", "name", "address", "reason"];
    const NONE: &str = "No agent has been turned away since the head started.";

    fn cells(self) -> Vec<String> {
        vec![time(self.at), self.name, self.address, self.why]
    }
}
