//! Saying which nodes a command is for.

use anyhow::{Result, ensure};

use crate::cli::clients::Session;
use crate::model::hostlist::{self, HostList};
use crate::model::node::{Health, Node, NodeState};
use crate::service::nodes::NodeSelection;

/// Each narrows the choice.
#[derive(clap::Args)]
#[command(next_help_heading = "Which nodes")]
pub struct Criteria {
    /// Every node
    #[arg(long)]
    all: bool,
    /// Those in this group
    #[arg(long, alias = "nodegroup", value_name = "NAME")]
    in_group: Option<String>,
    /// Those with this template
    #[arg(long, value_name = "NAME")]
    with_template: Option<String>,
    /// unapproved, provisioning, offline, online or draining
    #[arg(long)]
    state: Option<NodeState>,
    /// ok, unreachable or lost
    #[arg(long)]
    health: Option<Health>,
    /// Leave these out
    #[arg(long, value_name = "LIST")]
    exclude: Option<String>,
}

impl Criteria {
    pub fn among(self, lists: &[String]) -> NodeSelection {
        let Self { all, in_group: group, with_template: template, state, health, exclude } = self;
        let nodes = (!lists.is_empty()).then(|| lists.join(","));
        NodeSelection { all, nodes, exclude, q: None, group, template, state, health }
    }
}

/// For a command that takes its nodes as arguments.
#[derive(clap::Args)]
pub struct Names {
    /// A name, or a host list such as cn[01-16,20] or 'gpu*'
    #[arg(value_name = "NAME")]
    lists: Vec<String>,
    #[command(flatten)]
    criteria: Criteria,
}

impl From<Names> for NodeSelection {
    fn from(Names { lists, criteria }: Names) -> Self {
        criteria.among(&lists)
    }
}

/// For one whose arguments are something else.
#[derive(clap::Args)]
pub struct Targets {
    /// A name, or a host list such as cn[01-16,20] or 'gpu*'
    #[arg(long, short = 'w', aliases = ["node", "targetnode"], value_name = "LIST", help_heading = "Which nodes")]
    nodes: Vec<String>,
    #[command(flatten)]
    criteria: Criteria,
}

impl From<Targets> for NodeSelection {
    fn from(Targets { nodes, criteria }: Targets) -> Self {
        criteria.among(&nodes)
    }
}

impl NodeSelection {
    /// The one node that it names, if that is all that it says.
    pub(super) fn only_name(&self) -> Option<&str> {
        let is_plain = [&self.exclude, &self.group, &self.template].iter().all(|it| it.is_none());
        let is_plain = is_plain && self.state.is_none() && self.health.is_none();
        self.nodes.as_deref().filter(|list| is_plain && !HostList::is_meant(list))
    }

    /// The names of the approved nodes among them.
    pub(in crate::cli::clients) async fn resolve(&self, session: &Session) -> Result<Vec<String>> {
        ensure!(self.is_stated(), "say which nodes, with --nodes, --in-group or --all");
        if let Some(name) = self.only_name() {
            return Ok(vec![name.into()]);
        }
        let path = session.in_cluster(&["nodes"]);
        let mut unknown = HostList::parse("nodes", self.nodes.as_deref().unwrap_or_default())?.names;
        let spared = HostList::parse("exclude", self.exclude.as_deref().unwrap_or_default())?.names;
        if !unknown.is_empty() {
            let known: Vec<Node> =
                session.api.all(&path, &Self { nodes: self.nodes.clone(), ..Self::default() }).await?;
            let known =
                std::collections::HashSet::<_>::from_iter(known.iter().map(|it| it.name.to_lowercase()).chain(spared));
            unknown.retain(|name| !known.contains(name));
        }
        ensure!(unknown.is_empty(), "there is no node {}", hostlist::fold(unknown.iter().map(String::as_str)));
        let mut found: Vec<Node> = session.api.all(&path, self).await?;
        found.retain(|node| node.state != NodeState::Unapproved);
        ensure!(!found.is_empty(), "no approved node matches");
        Ok(found.into_iter().map(|node| node.name).collect())
    }
}
