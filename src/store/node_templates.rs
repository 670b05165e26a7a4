//! Node templates, and what provisioning printed on each node.

use anyhow::Result;

use super::sql::{Row, json, sql};
use super::{Store, Topic, Write};
use crate::model::NodeKey;
use crate::model::node_template::NodeTemplate;

impl Store {
    /// How often one was saved since the head started, for those who keep a copy.
    pub fn template_changes(&self) -> i64 {
        self.template_changes.load(std::sync::atomic::Ordering::SeqCst)
    }

    pub async fn node_templates(&self) -> Result<Vec<NodeTemplate>> {
        sql!("SELECT json FROM node_templates ORDER BY name").all(self.readers(), template).await
    }

    pub async fn node_template(&self, name: &str) -> Result<Option<NodeTemplate>> {
        let found = sql!("SELECT json FROM node_templates WHERE name = ?", name.to_ascii_lowercase());
        found.first(self.readers(), template).await
    }

    pub async fn provisioning_log(&self, node: NodeKey) -> Result<String> {
        let pieces = sql!("SELECT text FROM provisioning_log WHERE node_key = ? ORDER BY key", node);
        Ok(pieces.all(self.readers(), |row| row.get::<String>("text")).await?.concat())
    }
}

impl Write<'_> {
    pub async fn save_node_template(&mut self, it: &NodeTemplate) -> Result<()> {
        self.changes_templates = true;
        self.topics.push(Topic::Nodes);
        let statement =
            "INSERT INTO node_templates VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET json = excluded.json";
        sql!(statement, it.name, json(it)).run(&mut self.tx).await.map(drop)
    }

    /// Says whether it is gone. It stays while a join command or an imported node names it.
    pub async fn remove_node_template(&mut self, name: &str) -> Result<bool> {
        self.topics.push(Topic::Nodes);
        let statement = "DELETE FROM node_templates WHERE name = ?
            AND NOT EXISTS (SELECT 1 FROM join_tokens WHERE template = ? AND expires_at > ?)
            AND NOT EXISTS (SELECT 1 FROM expected_nodes WHERE template = ?)";
        Ok(sql!(statement, name, name, jiff::Timestamp::now(), name).run(&mut self.tx).await? > 0)
    }

    pub async fn clear_provisioning_log(&mut self, node: NodeKey) -> Result<()> {
        sql!("DELETE FROM provisioning_log WHERE node_key = ?", node).run(&mut self.tx).await.map(drop)
    }

    pub async fn extend_provisioning_log(&mut self, node: NodeKey, text: &str) -> Result<()> {
        self.topics.push(Topic::Nodes);
        let statement = "INSERT INTO provisioning_log (node_key, text) SELECT key, ? FROM nodes WHERE key = ?";
        sql!(statement, text, node).run(&mut self.tx).await.map(drop)
    }
}

fn template(row: &Row) -> Result<NodeTemplate> {
    row.json("json")
}
