//! `nodehouse node`.

mod import;
mod selection;
mod templates;
mod workstation;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use reqwest::Method;
use serde::Serialize;
use serde_json::{Value, json};

use self::selection::Names;
pub use self::selection::Targets;
use super::screen::{Row, joined, read, text, time};
use super::{EVERYTHING, Session, harmless};
use crate::model::node::{Health, Node, NodeChange, NodeRole, NodeState};
use crate::model::{Page, hostlist, units};
use crate::service::JoinFailure;
use crate::service::nodes::{
    ExpectedNode, FirstStep, Invitation, NewInvitation, NodeAction, NodeOutcome, NodeSelection, OpenInvitation,
    anonymous,
};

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
        /// Gives them its names, roles and groups, and provisions them once they are approved
        #[arg(long, value_name = "NAME", conflicts_with = "roles")]
        template: Option<String>,
    },
    /// List the join commands that still work
    Invitations,
    /// Make a join command stop working
    Revoke { id: i64 },
    /// List agents that were turned away lately, and why
    Refused,
    /// Approve nodes that have joined, leaving them offline
    Approve(Names),
    /// Remove nodes that are not approved
    Reject(Names),
    /// Let nodes take work
    #[command(alias = "resume")]
    Online(Names),
    /// Give nodes no more work; what runs there goes on
    #[command(alias = "drain")]
    Offline {
        /// Shown with each until it is online again
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
        /// Kill what runs there; what is rerunnable is queued again
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        nodes: Names,
    },
    /// Drain nodes and reboot them; those that are online are again afterwards
    Reboot {
        /// Shown with each meanwhile
        #[arg(long, default_value = "", hide_default_value = true)]
        reason: String,
        #[command(flatten)]
        nodes: Names,
    },
    /// Drain nodes and apply a template to them, approving them if need be
    Provision {
        #[arg(long, value_name = "NAME")]
        template: String,
        /// Bring all of them online afterwards [default: those that are online now]
        #[arg(long)]
        online: bool,
        #[command(flatten)]
        nodes: Names,
    },
    /// Print what a node's latest provisioning has printed
    ProvisioningLog { name: String },
    /// Change nodes' roles, groups or location
    Set {
        #[command(flatten)]
        change: Change,
        #[command(flatten)]
        nodes: Names,
    },
    /// Remove nodes: their certificates stop working, and their work is given up
    Remove(Names),
    /// List, make and change node templates
    #[command(subcommand)]
    Template(templates::TemplateCommand),
    /// List node groups, and set their hourly rates
    #[command(subcommand)]
    Group(templates::GroupCommand),
    /// Read a list of nodes, which then need no approval when they join
    Import(import::Options),
    /// List the imported nodes that have not joined yet
    Expected,
    /// Forget imported nodes that have not joined yet
    Forget {
        /// A name, or a list such as cn[01-16,20]
        #[arg(value_name = "NAME", required_unless_present = "all")]
        lists: Vec<String>,
        /// All of them
        #[arg(long, conflicts_with = "lists")]
        all: bool,
    },
    /// List the steps from an empty portal to a first job
    Checklist,
}

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Change {
    /// compute, login or both
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    roles: Option<Vec<NodeRole>>,
    /// All the groups that they are to be in; '' for none
    #[arg(long = "group", value_name = "NAME", value_delimiter = ',')]
    groups: Option<Vec<String>>,
    /// A group to join; may be repeated
    #[arg(long = "add-group", value_name = "NAME", value_delimiter = ',')]
    add_groups: Vec<String>,
    /// A group to leave; may be repeated
    #[arg(long = "remove-group", value_name = "NAME", value_delimiter = ',')]
    remove_groups: Vec<String>,
    /// Such as a rack
    #[arg(long, value_name = "TEXT")]
    location: Option<String>,
    /// Take their template, and so its health check, from them
    #[arg(long)]
    clear_template: bool,
}

#[derive(clap::Args, Serialize)]
pub struct Filter {
    /// Part of a name, or a host list
    #[arg(value_name = "TEXT")]
    q: Option<String>,
    /// unapproved, provisioning, offline, online or draining
    #[arg(long)]
    state: Option<NodeState>,
    /// ok, unreachable or lost
    #[arg(long)]
    health: Option<Health>,
    /// Only those in this group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only those with this template
    #[arg(long, value_name = "NAME")]
    template: Option<String>,
}

impl Command {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        let path = |name: &str| session.in_cluster(&["nodes", name]);
        match self {
            Self::List(filter) => {
                session.warn_if_outdated().await;
                screen.table::<Node>(api.list(&session.in_cluster(&["nodes"]), &filter, None).await?)
            }
            Self::Show { name } => screen.details(api.get(&path(&name)).await?, details),
            Self::Invite { roles, hours, approved, template } => {
                let new =
                    NewInvitation { expires_in_hours: hours, roles, approved, template: template.unwrap_or_default() };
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
            Self::Approve(nodes) => act(session, nodes, NodeAction::Approve, json!({})).await,
            Self::Reject(nodes) => act(session, nodes, NodeAction::Reject, json!({})).await,
            Self::Online(nodes) => act(session, nodes, NodeAction::Online, json!({})).await,
            Self::Offline { nodes, reason, force } => {
                let action = if force { NodeAction::ForceOffline } else { NodeAction::Offline };
                act(session, nodes, action, json!({"reason": reason})).await
            }
            Self::Reboot { nodes, reason } => act(session, nodes, NodeAction::Reboot, json!({"reason": reason})).await,
            Self::Provision { nodes, template, online } => {
                let order = json!({"template": template, "online": online.then_some(true)});
                act(session, nodes, NodeAction::Provision, order).await
            }
            Self::ProvisioningLog { name } => {
                let request = api.request(Method::GET, &session.in_cluster(&["nodes", &name, "provisioning-log"]));
                let log = api.text(request).await?;
                let words =
                    |_: Value| if log.is_empty() { format!("{name} has not been provisioned.") } else { log.clone() };
                screen.say(json!({"log": log}), words)
            }
            Self::Set {
                nodes,
                change: Change { roles, mut groups, add_groups, remove_groups, location, clear_template },
            } => {
                groups.iter_mut().for_each(|groups| groups.retain(|group| !group.is_empty()));
                let change = NodeChange { roles, groups, add_groups, remove_groups, location, clear_template };
                act(session, nodes, NodeAction::Change, json!({"change": change})).await
            }
            Self::Remove(nodes) => act(session, nodes, NodeAction::Remove, json!({})).await,
            Self::Template(command) => command.run(session).await,
            Self::Group(command) => command.run(session).await,
            Self::Import(options) => import::run(options, session).await,
            Self::Expected => screen
                .table::<ExpectedNode>(api.list(&session.in_cluster(&["expected-nodes"]), EVERYTHING, None).await?),
            Self::Forget { all: true, .. } => {
                api.delete(&session.in_cluster(&["expected-nodes"])).await?;
                screen.say(json!({}), |_: Value| "No node is expected any more.".into())
            }
            Self::Forget { lists, .. } => {
                let names = hostlist::parse(&lists.join(",")).map_err(anyhow::Error::msg)?;
                let forget = async |name: &String| {
                    api.delete(&session.in_cluster(&["expected-nodes", name])).await.map(|()| json!({"name": name}))
                };
                screen.each(&names, forget, |it: Value| format!("Forgot {}.", text(it["name"].as_str()))).await
            }
            Self::Checklist => screen.table::<FirstStep>(api.list(&["first-steps"], EVERYTHING, None).await?),
        }
    }
}

/// One request serves all the nodes, and those that fare alike share a line.
async fn act(session: &Session, nodes: Names, action: NodeAction, mut order: Value) -> Result<()> {
    let select = NodeSelection::from(nodes);
    ensure!(select.is_stated(), "say which nodes: by name, with --in-group, or with --all");
    (order["select"], order["action"]) = (json!(select), json!(action));
    let answer = session.api.post(&session.in_cluster(&["node-actions"]), &order).await?;
    let outcomes = read::<Page<NodeOutcome>>(answer.clone())?.items;
    // As elsewhere, one name gives its object.
    if let (true, Some(name), [NodeOutcome { state: Some(_), refusal: None, .. }]) =
        (session.screen.json, select.only_name(), &outcomes[..])
    {
        return session.screen.details(session.api.get(&session.in_cluster(&["nodes", name])).await?, details);
    }
    let (mut done, mut refused) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
    for NodeOutcome { name, state, refusal } in &outcomes {
        match (refusal, state) {
            (Some(why), _) => refused.entry(anonymous(why, name)).or_default(),
            (None, _) if action == NodeAction::Change => done.entry("Changed").or_default(),
            (None, state) => done.entry(state.map_or("Removed", NodeState::as_str)).or_default(),
        }
        .push(name.as_str());
    }
    let line = |(state, names): (&str, Vec<_>)| {
        let verb = if names.len() == 1 { "is" } else { "are" };
        let names = hostlist::fold(names);
        if matches!(state, "Changed" | "Removed") {
            format!("{state} {names}.\n")
        } else {
            format!("{names} {verb} {state}.\n")
        }
    };
    if session.screen.json || !done.is_empty() {
        session.screen.say(answer, |_: Value| done.into_iter().map(line).collect())?;
    }
    let count: usize = refused.values().map(Vec::len).sum();
    for (why, names) in refused {
        eprintln!("nodehouse: {}: {}", hostlist::fold(names), harmless(&why));
    }
    ensure!(count == 0, "that failed for {count} of {}", outcomes.len());
    Ok(())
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
        ("Not available", node.unavailable_reason),
        ("Under way", text(node.operation.map(|it| format!("{}, asked for by {}", it.kind, it.by)))),
        ("Health", node.health.to_string()),
        ("Roles", joined(&node.roles)),
        ("Groups", joined(&node.groups)),
        (
            "GPUs",
            facts.gpu_devices.iter().map(|it| format!("{} ({})\n", it.model, units::memory(it.memory_mb))).collect(),
        ),
        ("Fullest disk", text(reading.fullest_disk().map(|it| format!("{}, {:.0} % full", it.mount, it.percent())))),
        ("Template", node.template),
        ("Location", node.location),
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
            if self.reason.is_empty() { self.unavailable_reason } else { self.reason },
        ]
    }
}

impl Row for OpenInvitation {
    const HEADINGS: &[&str] = &["id", "joins as", "roles", "template", "expires"];
    const NONE: &str = "No join command works at present. `nodehouse node invite` makes one.";

    fn cells(self) -> Vec<String> {
        let it = self.admission;
        vec![self.id.to_string(), it.state.to_string(), joined(&it.roles), it.template, time(it.expires_at)]
    }
}

impl Row for JoinFailure {
    const HEADINGS: &[&str] = &["time", "name", "address", "reason"];
    const NONE: &str = "No agent has been turned away since the head started.";

    fn cells(self) -> Vec<String> {
        vec![time(self.at), self.name, self.address, self.why]
    }
}
