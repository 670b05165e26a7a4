//! Node groups. One exists while it has a node or a row of its own, which holds its description and its rate.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::sql::{Row, sql};
use super::{Store, Topic, Write};

/// Rates are stored in millionths.
const SCALE: f64 = 1e6;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct NodeGroup {
    pub cluster: String,
    pub name: String,
    pub description: String,
    /// What an hour of one whole node costs, in the site's currency.
    pub hourly_rate: Option<f64>,
    pub nodes: u32,
    pub cores: u64,
}

/// Of one cluster's groups.
pub struct HourlyRates(HashMap<String, f64>);

impl HourlyRates {
    /// What an hour of a whole node in these groups costs: the highest of their rates.
    pub fn of(&self, groups: &[String]) -> Option<f64> {
        groups.iter().filter_map(|group| self.0.get(&group.to_ascii_lowercase()).copied()).reduce(f64::max)
    }
}

impl Store {
    pub async fn hourly_rates(&self, cluster: &str) -> Result<HourlyRates> {
        let described = self.described_groups(cluster).await?.into_iter();
        Ok(HourlyRates(described.filter_map(|it| Some((it.name, it.hourly_rate?))).collect()))
    }

    /// By name.
    pub async fn node_group_details(&self, cluster: &str) -> Result<Vec<NodeGroup>> {
        let described = self.described_groups(cluster).await?;
        let mut groups: BTreeMap<_, _> = described.into_iter().map(|it| (it.name.clone(), it)).collect();
        let statement = "SELECT node_groups, COUNT(*) AS nodes, CAST(SUM(cores) AS BIGINT) AS cores
            FROM nodes WHERE cluster = ? GROUP BY node_groups";
        for row in sql!(statement, cluster).rows(self.readers()).await? {
            for name in row.get::<Vec<String>>("node_groups")? {
                let group = groups.entry(name.to_ascii_lowercase()).or_default();
                (group.cluster, group.name) = (cluster.into(), name);
                group.nodes += row.get::<u32>("nodes")?;
                group.cores += row.get::<u64>("cores")?;
            }
        }
        Ok(groups.into_values().collect())
    }

    async fn described_groups(&self, cluster: &str) -> Result<Vec<NodeGroup>> {
        let group = |row: &Row| {
            let (cluster, name, description) = (row.get("cluster")?, row.get("name")?, row.get("description")?);
            let hourly_rate = row.get::<Option<i64>>("hourly_rate")?.map(|rate| rate as f64 / SCALE);
            Ok(NodeGroup { cluster, name, description, hourly_rate, nodes: 0, cores: 0 })
        };
        sql!("SELECT * FROM node_groups WHERE cluster = ?", cluster).all(self.readers(), group).await
    }
}

impl Write<'_> {
    pub async fn save_node_group(&mut self, it: &NodeGroup) -> Result<()> {
        self.remove_node_group(&it.cluster, &it.name).await?;
        let (name, rate) = (it.name.to_ascii_lowercase(), it.hourly_rate.map(|rate| (rate * SCALE).round() as i64));
        let add = sql!("INSERT INTO node_groups VALUES (?, ?, ?, ?)", it.cluster, name, it.description, rate);
        add.run(&mut self.tx).await.map(drop)
    }

    /// Its nodes stay in it.
    pub async fn remove_node_group(&mut self, cluster: &str, name: &str) -> Result<()> {
        self.topics.push(Topic::Nodes);
        let remove = sql!("DELETE FROM node_groups WHERE cluster = ? AND name = ?", cluster, name.to_ascii_lowercase());
        remove.run(&mut self.tx).await.map(drop)
    }
}
