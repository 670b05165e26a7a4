//! Nodes, and the tokens that they join with.

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::jobs::Direction;
use super::paging::{By, Order};
use super::sql::{Row, Sql, containing, json, sql};
use super::{Store, Topic, Write};
use crate::link::secret;
use crate::model::hostlist::HostList;
use crate::model::node::{Health, Node, NodeRole, NodeState};
use crate::model::{NodeKey, Page, Paging, words};

const NODES: &str = "SELECT nodes.*,
    COALESCE(held_cores, (SELECT CAST(SUM(cores) AS BIGINT) FROM allocations WHERE node_key = nodes.key), 0) AS cores_in_use,
    COALESCE(held_memory_mb, (SELECT CAST(SUM(memory_mb) AS BIGINT) FROM allocations WHERE node_key = nodes.key), 0)
        AS memory_in_use_mb
    FROM nodes WHERE 1 = 1";

words! {
    NodeSort {
        Name = "name",
        State = "state",
        CoresInUse = "cores_in_use",
    }
}

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct NodeFilter {
    /// Part of the name, or a host list.
    pub q: Option<String>,
    /// A host list, such as `cn[01-32],gpu*`.
    pub nodes: Option<String>,
    /// A host list of nodes to leave out.
    pub exclude: Option<String>,
    pub template: Option<String>,
    pub state: Option<NodeState>,
    pub health: Option<Health>,
    pub group: Option<String>,
    /// Defaults to `name`.
    #[param(inline)]
    pub sort: Option<NodeSort>,
    /// Defaults to `asc`.
    #[param(inline)]
    pub order: Option<Direction>,
    /// The clusters whose nodes the caller may not see.
    #[serde(skip)]
    #[param(ignore)]
    pub hidden_clusters: Vec<String>,
}

/// How many nodes share a state and a health, and what they offer to jobs.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeTally {
    pub state: NodeState,
    pub health: Health,
    pub nodes: u32,
    pub cores: u64,
    pub memory_mb: u64,
}

/// What a node becomes by joining with a token.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Admission {
    pub cluster: String,
    pub state: NodeState,
    pub roles: Vec<NodeRole>,
    /// Empty for none. It decides the roles.
    pub template: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

/// A join token, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OpenInvitation {
    pub id: i64,
    #[serde(flatten)]
    pub admission: Admission,
}

fn admission(row: &Row) -> Result<Admission> {
    let (cluster, state, roles) = (row.get("cluster")?, row.get("state")?, row.get("roles")?);
    Ok(Admission { cluster, state, roles, template: row.get("template")?, expires_at: row.get("expires_at")? })
}

impl NodeFilter {
    /// Adds its conditions to a statement on `nodes`.
    pub(super) fn narrow(&self, found: Sql, cluster: Option<&str>) -> Result<Sql> {
        let (list, part) =
            self.q.as_deref().map(str::trim).into_iter().partition::<Vec<_>, _>(|q| HostList::is_meant(q));
        let group = self.group.as_ref().map(|group| containing(&format!(",{group},")));
        let mut found = found
            .and("cluster = ?", cluster)
            .and("LOWER(name) LIKE ? ESCAPE '!'", part.first().copied().map(containing))
            .and("state = ?", self.state)
            .and("health = ?", self.health)
            .and("template = ?", self.template.as_deref().map(str::to_ascii_lowercase))
            .and("',' || LOWER(node_groups) || ',' LIKE ? ESCAPE '!'", group);
        for (field, joint, list) in [
            ("q", "AND", list.first().copied()),
            ("nodes", "AND", self.nodes.as_deref()),
            ("exclude", "AND NOT", self.exclude.as_deref()),
        ] {
            if let Some(list) = list {
                found = found.then(sql!(joint)).then(named(&HostList::parse(field, list)?));
            }
        }
        Ok(self.hidden_clusters.iter().fold(found, |found, hidden| found.and("cluster <> ?", Some(hidden))))
    }
}

fn named(HostList { names, patterns }: &HostList) -> Sql {
    // There may be more than a statement can have parameters. Each is a checked name, with no quote in it.
    let exact = sql!(format!("(LOWER(name) IN ('{}')", names.join("','")));
    let like = |pattern: &String| {
        let anywhere = containing(pattern);
        sql!("OR LOWER(name) LIKE ? ESCAPE '!'", anywhere[1..anywhere.len() - 1].replace('*', "%"))
    };
    patterns.iter().map(like).fold(exact, Sql::then).then(sql!(")"))
}

impl Store {
    pub async fn nodes(&self, cluster: Option<&str>, filter: &NodeFilter, paging: &Paging) -> Result<Page<Node>> {
        let found =
            filter.narrow(sql!("SELECT * FROM (").then(sql!(NODES)), cluster)?.then(sql!(") AS found WHERE 1 = 1"));
        let by: &[By] = match filter.sort.unwrap_or(NodeSort::Name) {
            NodeSort::Name => &[By::Text("sort_name"), By::Number("key")],
            NodeSort::State => &[By::Text("state"), By::Text("health"), By::Text("sort_name"), By::Number("key")],
            NodeSort::CoresInUse => &[By::Number("cores_in_use"), By::Text("sort_name"), By::Number("key")],
        };
        let order = Order { by, descending: filter.order == Some(Direction::Descending) };
        found.page(self.readers(), order, paging, node).await
    }

    pub async fn matching_nodes(&self, cluster: &str, filter: &NodeFilter) -> Result<Vec<Node>> {
        filter.narrow(sql!(NODES), Some(cluster))?.then(sql!("ORDER BY sort_name")).all(self.readers(), node).await
    }

    pub async fn count_nodes(&self, cluster: Option<&str>, filter: &NodeFilter) -> Result<u32> {
        filter.narrow(sql!("SELECT COUNT(*) AS it FROM nodes WHERE 1 = 1"), cluster)?.single(self.readers()).await
    }

    pub async fn node_states(&self, cluster: &str) -> Result<Vec<(NodeKey, NodeState)>> {
        let states = sql!("SELECT key, state FROM nodes WHERE cluster = ?", cluster);
        states.all(self.readers(), |row| Ok((row.get("key")?, row.get("state")?))).await
    }

    pub async fn nodes_in_operation(&self) -> Result<Vec<Node>> {
        sql!(NODES).then(sql!("AND operation IS NOT NULL ORDER BY key")).all(self.readers(), node).await
    }

    pub async fn nodes_of_pools(&self) -> Result<Vec<Node>> {
        sql!(NODES).then(sql!("AND pool <> '' ORDER BY key")).all(self.readers(), node).await
    }

    /// In lower case, and with those of imported nodes.
    pub async fn node_names_containing(&self, cluster: &str, part: &str) -> Result<Vec<String>> {
        let statement = "SELECT LOWER(name) AS it FROM nodes WHERE cluster = ? AND LOWER(name) LIKE ? ESCAPE '!'
            UNION ALL SELECT name FROM expected_nodes WHERE cluster = ?";
        sql!(statement, cluster, containing(part), cluster).all(self.readers(), |row| row.get("it")).await
    }

    pub async fn all_nodes(&self, cluster: &str) -> Result<Vec<Node>> {
        sql!(NODES).then(sql!("AND cluster = ? ORDER BY sort_name, key", cluster)).all(self.readers(), node).await
    }

    pub async fn node(&self, cluster: &str, name: &str) -> Result<Option<Node>> {
        self.first_node(sql!("AND cluster = ? AND LOWER(name) = ?", cluster, name.to_ascii_lowercase())).await
    }

    pub async fn node_by_key(&self, key: NodeKey) -> Result<Option<Node>> {
        self.first_node(sql!("AND key = ?", key)).await
    }

    pub async fn node_with_public_key(&self, public_key: &[u8]) -> Result<Option<Node>> {
        self.first_node(sql!("AND fingerprint = ?", secret::fingerprint(public_key))).await
    }

    /// Some approved login nodes that answer.
    pub async fn login_nodes(&self, cluster: &str) -> Result<Vec<Node>> {
        let healthy = "AND cluster = ? AND roles LIKE '%login%' AND state <> 'unapproved' AND health = 'ok' ORDER BY key LIMIT 16";
        sql!(NODES).then(sql!(healthy, cluster)).all(self.readers(), node).await
    }

    async fn first_node(&self, condition: Sql) -> Result<Option<Node>> {
        sql!(NODES).then(condition).first(self.readers(), node).await
    }

    pub async fn node_tallies(&self, cluster: Option<&str>) -> Result<Vec<NodeTally>> {
        let statement = "SELECT state, health, COUNT(*) AS nodes,
            CAST(SUM(CASE WHEN roles LIKE '%compute%' THEN cores ELSE 0 END) AS BIGINT) AS cores,
            CAST(SUM(CASE WHEN roles LIKE '%compute%' THEN memory_mb ELSE 0 END) AS BIGINT) AS memory_mb
            FROM nodes WHERE 1 = 1";
        let tallies =
            sql!(statement).and("cluster = ?", cluster).then(sql!("GROUP BY state, health ORDER BY state, health"));
        let tally = |row: &Row| {
            let (nodes, cores, memory_mb) = (row.get("nodes")?, row.get("cores")?, row.get("memory_mb")?);
            Ok(NodeTally { state: row.get("state")?, health: row.get("health")?, nodes, cores, memory_mb })
        };
        tallies.all(self.readers(), tally).await
    }

    /// The cores and the memory that jobs hold.
    pub async fn held(&self, cluster: Option<&str>) -> Result<(u64, u64)> {
        let statement = "SELECT CAST(COALESCE(SUM(cores_in_use), 0) AS BIGINT) AS cores,
            CAST(COALESCE(SUM(memory_in_use_mb), 0) AS BIGINT) AS memory_mb FROM (";
        let sums = sql!(statement).then(sql!(NODES)).and("cluster = ?", cluster).then(sql!(") AS each_node"));
        Ok(sums.first(self.readers(), |row| Ok((row.get("cores")?, row.get("memory_mb")?))).await?.unwrap_or_default())
    }

    pub async fn open_invitations(&self, cluster: Option<&str>, paging: &Paging) -> Result<Page<OpenInvitation>> {
        let open = sql!("SELECT * FROM join_tokens WHERE expires_at > ?", Timestamp::now()).and("cluster = ?", cluster);
        let read = |row: &Row| Ok(OpenInvitation { id: row.get("key")?, admission: admission(row)? });
        open.page(self.readers(), Order::NEWEST_FIRST, paging, read).await
    }

    pub async fn admission(&self, secret: &str) -> Result<Option<Admission>> {
        sql!("SELECT * FROM join_tokens WHERE digest = ?", secret::fingerprint(secret))
            .first(self.readers(), admission)
            .await
    }
}

impl Write<'_> {
    /// Gives its id.
    pub async fn add_join_token(&mut self, secret: &str, it: &Admission) -> Result<i64> {
        self.topics.push(Topic::Nodes);
        let statement = "INSERT INTO join_tokens (digest, cluster, state, roles, template, expires_at)
            VALUES (?, ?, ?, ?, ?, ?)
            RETURNING key AS it";
        let add =
            sql!(statement, secret::fingerprint(secret), it.cluster, it.state, it.roles, it.template, it.expires_at);
        add.single(&mut *self.tx).await
    }

    /// Says whether there was one.
    pub async fn remove_join_token(&mut self, cluster: &str, id: i64) -> Result<bool> {
        self.topics.push(Topic::Nodes);
        Ok(sql!("DELETE FROM join_tokens WHERE cluster = ? AND key = ?", cluster, id).run(&mut self.tx).await? > 0)
    }

    pub async fn remove_join_tokens(&mut self, expired_before: Timestamp) -> Result<()> {
        sql!("DELETE FROM join_tokens WHERE expires_at < ?", expired_before).run(&mut self.tx).await.map(drop)
    }

    /// None if the name or the key is taken. A node without an agent has no key.
    pub async fn add_node(&mut self, it: &Node, public_key: Option<&[u8]>) -> Result<Option<NodeKey>> {
        self.topics.push(Topic::Nodes);
        let statement =
            "INSERT INTO nodes (cluster, name, sort_name, fingerprint, state, reason, health, roles, node_groups,
            address, cores, memory_mb, facts, reading, joined_at, seen_at, template, location, operation, pool)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING key";
        #[rustfmt::skip]
        let add = sql!(
            statement, it.cluster, it.name, sort_name(&it.name), public_key.map(secret::fingerprint), it.state, it.reason,
            it.health, it.roles, it.groups, it.address, it.facts.cores, it.facts.memory_mb, json(&it.facts),
            json(&it.reading), it.joined_at, it.seen_at, it.template, it.location, it.operation.as_ref().map(json),
            it.pool,
        );
        add.first(&mut *self.tx, |row| row.get("key")).await
    }

    /// Makes room for the same machine with an agent.
    pub async fn remove_node_without_agent(&mut self, key: NodeKey) -> Result<()> {
        sql!("DELETE FROM nodes WHERE key = ? AND fingerprint IS NULL", key).run(&mut self.tx).await.map(drop)
    }

    pub(super) async fn update_node(&mut self, it: &Node) -> Result<()> {
        let statement = "UPDATE nodes SET state = ?, reason = ?, health = ?, roles = ?, node_groups = ?, address = ?,
            cores = ?, memory_mb = ?, facts = ?, reading = ?, seen_at = ?,
            template = ?, location = ?, operation = ?, unavailable_reason = ? WHERE key = ?";
        #[rustfmt::skip]
        let update = sql!(
            statement, it.state, it.reason, it.health, it.roles, it.groups, it.address,
            it.facts.cores, it.facts.memory_mb, json(&it.facts), json(&it.reading), it.seen_at,
            it.template, it.location, it.operation.as_ref().map(json), it.unavailable_reason, it.key,
        );
        update.run(&mut self.tx).await.map(drop)
    }
}

fn sort_name(name: &str) -> String {
    let lower = name.to_ascii_lowercase();
    let runs = lower.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
    runs.map(|run| if run.starts_with(|c: char| c.is_ascii_digit()) { format!("{run:0>10}") } else { run.into() })
        .collect()
}

fn node(row: &Row) -> Result<Node> {
    Ok(Node {
        key: row.get("key")?,
        cluster: row.get("cluster")?,
        name: row.get("name")?,
        state: row.get("state")?,
        reason: row.get("reason")?,
        unavailable_reason: row.get("unavailable_reason")?,
        health: row.get("health")?,
        roles: row.get("roles")?,
        groups: row.get("node_groups")?,
        template: row.get("template")?,
        pool: row.get("pool")?,
        location: row.get("location")?,
        operation: row.get::<Option<String>>("operation")?.map(|json| serde_json::from_str(&json)).transpose()?,
        address: row.get("address")?,
        facts: row.json("facts")?,
        reading: row.json("reading")?,
        cores_in_use: row.get("cores_in_use")?,
        memory_in_use_mb: row.get("memory_in_use_mb")?,
        joined_at: row.get("joined_at")?,
        seen_at: row.get("seen_at")?,
    })
}
