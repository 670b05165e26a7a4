//! `nodehouse node template` and `nodehouse node group`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::workstation::{self, WorkstationChange};
use crate::cli::clients::screen::{Row, joined, read, text};
use crate::cli::clients::{EVERYTHING, Session};
use crate::model::node::NodeRole;
use crate::model::node_template::NodeTemplate;
use crate::model::units;
use crate::service::nodes::{NodeGroup, NodeGroupSettings};

#[derive(clap::Subcommand)]
pub enum TemplateCommand {
    /// List node templates
    List,
    /// Show a template with its scripts
    Show { name: String },
    /// Make a template, or change what is stated of one
    Set(Box<TemplateChange>),
    /// Delete a template that nothing uses
    Delete { name: String },
}

#[derive(clap::Args)]
pub struct TemplateChange {
    name: String,
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// compute, login or both [default: compute]
    #[arg(long = "role", value_name = "ROLE", value_delimiter = ',')]
    roles: Option<Vec<NodeRole>>,
    /// All the groups that its nodes join; '' for none
    #[arg(long = "group", value_name = "NAME", value_delimiter = ',')]
    groups: Option<Vec<String>>,
    /// Names for the nodes that join, such as cn%001%; '' for their own
    #[arg(long, value_name = "SERIES")]
    naming_series: Option<String>,
    /// Sets a node up; /dev/null for none
    #[arg(long, value_name = "FILE")]
    provisioning_script: Option<PathBuf>,
    /// [default: 1h]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    provisioning_time_limit: Option<u64>,
    /// Exits with 0 on a healthy node; /dev/null for none
    #[arg(long, value_name = "FILE")]
    health_check: Option<PathBuf>,
    /// [default: 1m]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    health_check_time_limit: Option<u64>,
    /// Whom the scripts run as [default: root]
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    #[command(flatten)]
    workstation: WorkstationChange,
}

impl TemplateCommand {
    pub(super) async fn run(self, Session { api, screen, .. }: &Session) -> Result<()> {
        let all = async || api.list(&["node-templates"], EVERYTHING, None).await;
        match self {
            Self::List => screen.table::<NodeTemplate>(all().await?),
            Self::Show { name } => screen.details(api.get(&["node-templates", &name]).await?, details),
            Self::Set(change) => {
                let old = all().await?.items.into_iter().find(|it| it["name"] == change.name.to_lowercase());
                let new = change.applied_to(old.map(read).transpose()?.unwrap_or_default())?;
                let saved = api.put(&["node-templates", &new.name], &new).await?;
                screen.say(saved, |it: NodeTemplate| format!("Saved the template {}.", it.name))
            }
            Self::Delete { name } => {
                api.delete(&["node-templates", &name]).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Deleted the template {name}."))
            }
        }
    }
}

impl TemplateChange {
    fn applied_to(self, old: NodeTemplate) -> Result<NodeTemplate> {
        let script = |file: Option<PathBuf>, old| match file {
            Some(file) => std::fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display())),
            None => Ok(old),
        };
        Ok(NodeTemplate {
            name: self.name,
            description: self.description.unwrap_or(old.description),
            roles: self.roles.unwrap_or(old.roles),
            groups: self.groups.unwrap_or(old.groups).into_iter().filter(|group| !group.is_empty()).collect(),
            naming_series: self.naming_series.unwrap_or(old.naming_series),
            provisioning_script: script(self.provisioning_script, old.provisioning_script)?,
            provisioning_time_limit_seconds: self
                .provisioning_time_limit
                .unwrap_or(old.provisioning_time_limit_seconds),
            health_check: script(self.health_check, old.health_check)?,
            health_check_time_limit_seconds: self
                .health_check_time_limit
                .unwrap_or(old.health_check_time_limit_seconds),
            account: self.account.unwrap_or(old.account),
            workstation: self.workstation.applied_to(old.workstation),
        })
    }
}

fn details(it: NodeTemplate) -> Vec<(&'static str, String)> {
    let [provisioning, check] =
        [it.provisioning_time_limit_seconds, it.health_check_time_limit_seconds].map(units::exact_duration);
    vec![
        ("Template", it.name),
        ("Description", it.description),
        ("Roles", joined(&it.roles)),
        ("Groups", joined(&it.groups)),
        ("Naming series", it.naming_series),
        ("Workstations", text(it.workstation.map(workstation::describe))),
        ("Scripts run as", it.account),
        ("Time limits", format!("{provisioning} for provisioning, {check} for the health check")),
        ("Provisioning script", it.provisioning_script),
        ("Health check", it.health_check),
    ]
}

impl Row for NodeTemplate {
    const HEADINGS: &[&str] = &["name", "roles", "groups", "naming series", "description"];
    const NONE: &str = "There is no node template. `nodehouse node template set NAME` makes one.";

    fn cells(self) -> Vec<String> {
        vec![self.name, joined(&self.roles), joined(&self.groups), self.naming_series, self.description]
    }
}

#[derive(clap::Subcommand)]
pub enum GroupCommand {
    /// List node groups, which on Slurm are its partitions
    List,
    /// Make a group, or change what is stated of one; `node set --add-group` puts nodes in it
    Set {
        name: String,
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// What an hour of one whole node costs, such as 2.50; '' for no rate
        #[arg(long, value_name = "RATE")]
        hourly_rate: Option<String>,
    },
    /// Delete a group; its nodes leave it
    Delete { name: String },
}

impl GroupCommand {
    pub(super) async fn run(self, session: &Session) -> Result<()> {
        let Session { api, screen, .. } = session;
        let all = async || api.list(&session.in_cluster(&["node-groups"]), EVERYTHING, None).await;
        match self {
            Self::List => screen.table::<NodeGroup>(all().await?),
            Self::Set { name, description, hourly_rate } => {
                let all: Vec<NodeGroup> = all().await?.items.into_iter().map(read).collect::<Result<_>>()?;
                let old = all.into_iter().find(|it| it.name.eq_ignore_ascii_case(&name)).unwrap_or_default();
                let hourly_rate = match hourly_rate.as_deref() {
                    None => old.hourly_rate,
                    Some("") => None,
                    Some(rate) => Some(units::parse_rate(rate).map_err(anyhow::Error::msg)?),
                };
                let new = NodeGroupSettings { description: description.unwrap_or(old.description), hourly_rate };
                let saved = api.put(&session.in_cluster(&["node-groups", &name]), &new).await?;
                screen.say(saved, |it: NodeGroup| format!("Saved the group {}.", it.name))
            }
            Self::Delete { name } => {
                api.delete(&session.in_cluster(&["node-groups", &name])).await?;
                screen.say(json!({"name": name}), |_: Value| format!("Deleted the group {name}."))
            }
        }
    }
}

impl Row for NodeGroup {
    const HEADINGS: &[&str] = &["name", "nodes", "cores", "hourly rate", "description"];
    const NONE: &str = "There is no node group. `nodehouse node set NODES --add-group NAME` makes one.";

    fn cells(self) -> Vec<String> {
        let rate = text(self.hourly_rate.map(units::rate));
        vec![self.name, self.nodes.to_string(), self.cores.to_string(), rate, self.description]
    }
}
