//! Importing a list of nodes. Those that are new are expected, and need no approval when they join.

use std::collections::HashMap;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::backend::NodeCommand;
use crate::formats::node_list::{self, Row};
use crate::model::cluster::Feature;
use crate::model::node::{NodeChange, NodeState, checked_groups};
use crate::model::{Page, Paging, check_label, check_name, shorten, units};
use crate::service::people::import::RowVerdict;
use crate::service::{Action, Caller, Error, Result, Service};
pub use crate::store::expected_nodes::ExpectedNode;

const MAX_EXPECTED: usize = 20_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct NodeImportOptions {
    /// For a file that is not in Unicode, such as `windows-1252` or `euc-kr`.
    pub encoding: Option<String>,
    /// For the rows that name no template, or one that the portal lacks.
    pub template: Option<String>,
    /// Without this, nothing changes.
    pub apply: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeImport {
    /// Never while a row is refused.
    pub applied: bool,
    pub rows: Vec<NodeImportRow>,
    /// The columns, elements and attributes that mean nothing here.
    pub ignored: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeImportRow {
    pub line: u64,
    pub verdict: RowVerdict,
    pub message: String,
    pub node: ExpectedNode,
}

impl NodeImport {
    pub fn count(&self, verdict: RowVerdict) -> u32 {
        self.rows.iter().filter(|row| row.verdict == verdict).count() as u32
    }
}

impl Service {
    /// A node that the cluster has already gains the row's groups and location.
    pub async fn import_nodes(
        &self,
        caller: &Caller,
        cluster: &str,
        file: &[u8],
        options: &NodeImportOptions,
    ) -> Result<NodeImport> {
        let (permit, cluster) = (caller.permit(Action::ImportNodes)?, self.cluster(cluster)?);
        let list = node_list::read(file, options.encoding.as_deref())?;
        let usual = match &options.template {
            Some(name) => self.find_template(name).await?.name,
            None => String::new(),
        };
        let (templates, nodes) = (self.store.node_templates().await?, self.store.all_nodes(&cluster.name).await?);
        let nodes: HashMap<_, _> = nodes.iter().map(|node| (node.name.to_ascii_lowercase(), node)).collect();
        let expected = self.store.all_expected_nodes(&cluster.name).await?;
        let mut claims = Claims::new(&expected, &list.rows);
        let (mut rows, mut changes) = (Vec::new(), Vec::new());
        for row in &list.rows {
            let (mut notes, known) = (Vec::new(), nodes.get(&row.name));
            let has_joined = known.is_some_and(|node| node.has_agent());
            let is_ours = templates.iter().any(|it| it.name == row.template);
            if !is_ours && !row.template.is_empty() && !has_joined {
                notes.push(format!("The portal has no template {}.", shorten(&row.template, 70)));
            }
            let mut node = ExpectedNode {
                cluster: cluster.name.clone(),
                name: shorten(&row.name, 70),
                mac_addresses: row.mac_addresses.clone(),
                template: if is_ours { row.template.clone() } else { usual.clone() },
                groups: checked_groups(row.groups.clone()).unwrap_or_default(),
                location: shorten(&row.location, 200),
            };
            if !cluster.has(Feature::ComputeAgents) && !std::mem::take(&mut node.groups).is_empty() {
                notes.push("Its groups are Slurm's partitions.".into());
            }
            if let Some(known) = known {
                let location = Some(node.location.clone()).filter(|it| !it.is_empty() && *it != known.location);
                let add_groups = Vec::from_iter(node.groups.iter().filter(|it| !known.groups.contains(it)).cloned());
                if location.is_some() || !add_groups.is_empty() {
                    changes.push((rows.len(), known, NodeChange { location, add_groups, ..NodeChange::default() }));
                }
                if has_joined {
                    node.template.clone_from(&known.template);
                    let waits = if known.state == NodeState::Unapproved { ", and still needs approval" } else { "" };
                    notes.push(format!("It has joined{waits}. It only gains the groups and the location."));
                }
            }
            let (verdict, message) = match check(row).and_then(|()| claims.take(row)) {
                Err(why) => (RowVerdict::Refused, why),
                Ok(()) => (if has_joined { RowVerdict::Exists } else { RowVerdict::New }, notes.join(" ")),
            };
            rows.push(NodeImportRow { line: row.line, verdict, message, node });
        }
        let mut import = NodeImport { applied: false, rows, ignored: list.ignored };
        if claims.kept + import.count(RowVerdict::New) as usize > MAX_EXPECTED {
            return Err(Error::Conflict(format!("A cluster expects at most {MAX_EXPECTED} nodes. Forget some first.")));
        }
        if !options.apply || import.count(RowVerdict::Refused) > 0 {
            return Ok(import);
        }
        let new = Vec::from_iter(import.rows.iter().filter(|row| row.verdict == RowVerdict::New).map(|row| &row.node));
        let mut write = self.store.write().await?;
        write.expect_nodes(&new).await?;
        let count = units::count(new.len() as u64, "node");
        write.commit_with(permit.audit(format!("Imported {count} that may join {} unapproved", cluster.name))).await?;
        let changed = changes.into_iter().map(|(index, node, change)| {
            let command = NodeCommand::Change(change);
            let audit = super::commands::record(&permit, node, &command);
            let verdict = cluster.backend.command_node(node.key, command, audit);
            async move { (index, verdict.await) }
        });
        for (index, verdict) in join_all(changed).await {
            if let Err(refusal) = verdict {
                import.rows[index].message = format!("It was not changed. {refusal}");
            }
        }
        Ok(NodeImport { applied: true, ..import })
    }

    /// With no cluster, those of all clusters.
    pub async fn expected_nodes(
        &self,
        caller: &Caller,
        cluster: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<ExpectedNode>> {
        caller.permit(Action::ImportNodes)?;
        Ok(self.store.expected_nodes(self.cluster_name(cluster)?, paging).await?)
    }

    /// With no name, all of the cluster's.
    pub async fn forget_expected_nodes(&self, caller: &Caller, cluster: &str, name: Option<&str>) -> Result<()> {
        let (permit, cluster) = (caller.permit(Action::ImportNodes)?, &self.cluster(cluster)?.name);
        let mut write = self.store.write().await?;
        let what = match (write.forget_expected_nodes(cluster, name).await?, name) {
            (0, Some(name)) => {
                return Err(Error::NotFound(format!("{cluster} expects no node {:?}.", shorten(name, 70))));
            }
            (count, name) => name.map_or_else(|| units::count(count, "node"), String::from),
        };
        Ok(write.commit_with(permit.audit(format!("No longer expects {what} to join {cluster}"))).await?)
    }
}

fn check(row: &Row) -> Result<(), String> {
    row.fault.clone().map_or(Ok(()), Err)?;
    if row.name.is_empty() {
        return Err("It has no name.".into());
    }
    let checked = check_name("name", &row.name).and(check_label("location", &row.location));
    checked.and(checked_groups(row.groups.clone())).map(drop).map_err(|invalid| invalid.message)
}

/// Who has each name and each MAC address so far.
struct Claims<'a> {
    lines: HashMap<&'a str, u64>,
    owners: HashMap<&'a str, &'a str>,
    /// How many nodes of earlier imports this one leaves as they are.
    kept: usize,
}

impl<'a> Claims<'a> {
    fn new(expected: &'a [ExpectedNode], rows: &[Row]) -> Self {
        let replaced = std::collections::HashSet::<_>::from_iter(rows.iter().map(|row| &row.name));
        let kept = Vec::from_iter(expected.iter().filter(|it| !replaced.contains(&it.name)));
        let owners = kept.iter().flat_map(|it| it.mac_addresses.iter().map(|mac| (mac.as_str(), it.name.as_str())));
        Self { lines: HashMap::new(), owners: owners.collect(), kept: kept.len() }
    }

    fn take(&mut self, row: &'a Row) -> Result<(), String> {
        if let Some(line) = self.lines.insert(&row.name, row.line) {
            return Err(format!("Line {line} has the same name."));
        }
        for mac in &row.mac_addresses {
            match *self.owners.entry(mac).or_insert(&row.name) {
                owner if owner == row.name => {}
                owner => return Err(format!("{owner} has the MAC address {mac} too.")),
            }
        }
        Ok(())
    }
}
