//! Nodes that an import has announced, until they join.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::paging::{By, Order};
use super::sql::{self, Row, overwriting, sql, values};
use super::{Store, Topic, Write};
use crate::model::{Page, Paging};

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ExpectedNode {
    pub cluster: String,
    /// In lower case.
    pub name: String,
    /// If it has any, only a machine with one of them is taken for it, whatever that calls itself.
    pub mac_addresses: Vec<String>,
    /// If empty, that of the join command.
    pub template: String,
    pub groups: Vec<String>,
    pub location: String,
}

impl Store {
    pub async fn expected_nodes(&self, cluster: Option<&str>, paging: &Paging) -> Result<Page<ExpectedNode>> {
        let order = Order { by: &[By::Text("cluster"), By::Text("name")], descending: false };
        let all = sql!("SELECT * FROM expected_nodes WHERE 1 = 1").and("cluster = ?", cluster);
        all.page(self.readers(), order, paging, expected).await
    }

    pub async fn all_expected_nodes(&self, cluster: &str) -> Result<Vec<ExpectedNode>> {
        sql!("SELECT * FROM expected_nodes WHERE cluster = ?", cluster).all(self.readers(), expected).await
    }

    /// The one that a joining machine is: by an address, or else by its name.
    pub async fn expected_node(&self, cluster: &str, name: &str, macs: &[String]) -> Result<Option<ExpectedNode>> {
        let by_name = "SELECT * FROM expected_nodes WHERE cluster = ? AND (name = ? AND mac_addresses = ''";
        let macs = macs.iter().filter(|mac| mac.len() == 12).take(64);
        let by_mac = macs.map(|mac| sql!("OR mac_addresses LIKE ? ESCAPE '!'", sql::containing(mac)));
        let found = by_mac.fold(sql!(by_name, cluster, name.to_ascii_lowercase()), sql::Sql::then);
        found.then(sql!(") ORDER BY LENGTH(mac_addresses) DESC, name LIMIT 1")).first(self.readers(), expected).await
    }
}

impl Write<'_> {
    pub async fn expect_nodes(&mut self, nodes: &[&ExpectedNode]) -> Result<()> {
        self.topics.push(Topic::Nodes);
        let rows =
            nodes.iter().map(|it| values![it.cluster, it.name, it.mac_addresses, it.template, it.groups, it.location]);
        let overwrite = overwriting("cluster, name", "mac_addresses, template, node_groups, location");
        sql::insert(&mut self.tx, "expected_nodes", rows.collect(), &overwrite).await
    }

    /// With no name, all of the cluster's. Says how many there were.
    pub async fn forget_expected_nodes(&mut self, cluster: &str, name: Option<&str>) -> Result<u64> {
        self.topics.push(Topic::Nodes);
        let forget = sql!("DELETE FROM expected_nodes WHERE cluster = ?", cluster);
        forget.and("name = ?", name.map(str::to_ascii_lowercase)).run(&mut self.tx).await
    }
}

fn expected(row: &Row) -> Result<ExpectedNode> {
    Ok(ExpectedNode {
        cluster: row.get("cluster")?,
        name: row.get("name")?,
        mac_addresses: row.get("mac_addresses")?,
        template: row.get("template")?,
        groups: row.get("node_groups")?,
        location: row.get("location")?,
    })
}
