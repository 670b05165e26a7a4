//! `nodehouse pool`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use reqwest::Method;
use serde_json::{Value, json};

use super::api::persistently;
use super::screen::{Row, print, print_json, read, text, time};
use super::{EVERYTHING, Session, assign, assignment, harmless};
use crate::model::pool::{Pool, PoolLogLine, PoolNodeState, PoolOperation, PoolOutcome};
use crate::model::{Page, hostlist, units};
use crate::service::PoolChange;

const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the pools
    List,
    /// Show a pool, its nodes and its settings
    Show { pool: String },
    /// Grow or shrink to a size
    #[command(alias = "grow")]
    Resize {
        pool: String,
        size: u32,
        #[command(flatten)]
        manner: Manner,
    },
    /// Drain and delete nodes, by their names or by a count
    Shrink {
        pool: String,
        /// A host list
        #[arg(required_unless_present = "count")]
        nodes: Vec<String>,
        /// This many: idle ones first, and then the oldest
        #[arg(long, value_name = "N", conflicts_with = "nodes")]
        count: Option<u32>,
        #[command(flatten)]
        manner: Manner,
    },
    /// Drain and delete nodes, and add as many fresh ones
    Replace {
        pool: String,
        /// A host list
        #[arg(required = true)]
        nodes: Vec<String>,
        #[command(flatten)]
        manner: Manner,
    },
    /// List a pool's operations, newest first
    Operations {
        pool: String,
        #[arg(long, value_name = "N", default_value = "20", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Call an operation off
    Cancel { pool: String, id: u32 },
    /// Show what a pool did and decided lately
    Log {
        pool: String,
        /// Only this operation's lines
        operation: Option<u32>,
        #[arg(long, value_name = "N", default_value = "50", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Change the settings that `show` lists, as in min=1 idle_seconds=5m; an empty value gives the default
    Set {
        pool: String,
        #[arg(required = true, value_name = "NAME=VALUE", value_parser = assignment)]
        changes: Vec<(String, String)>,
    },
    /// Print the text with which new machines enrol
    CloudInit {
        pool: String,
        /// With a new credential; the old one stops working
        #[arg(long)]
        renew: bool,
    },
    /// For Slurm's ResumeProgram: make these nodes' machines, and print each name with its address, - or failed
    Resume(Powered),
    /// For Slurm's SuspendProgram and ResumeFailProgram: begin to delete these nodes' machines
    Suspend(Powered),
}

#[derive(clap::Args)]
pub struct Manner {
    /// Kill the work on nodes that leave; what is rerunnable is queued again
    #[arg(long)]
    force: bool,
    /// Print the operation's log until it ends, and fail unless it succeeds
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Powered {
    /// A host list, as Slurm gives it
    nodes: String,
    /// If the pools of several clusters have such nodes
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

impl Command {
    pub(super) async fn run(self, session @ Session { api, screen, .. }: &Session) -> Result<()> {
        let (pool, verb, mut body, Manner { force, wait }) = match self {
            Self::Resize { pool, size, manner } => (pool, "resize", json!({"size": size}), manner),
            Self::Shrink { pool, nodes, count, manner } => {
                (pool, "shrink", json!({"nodes": nodes.join(","), "count": count}), manner)
            }
            Self::Replace { pool, nodes, manner } => (pool, "replace", json!({"nodes": nodes.join(",")}), manner),
            Self::List => return screen.table::<Pool>(api.list(&["pools"], EVERYTHING, None).await?),
            Self::Show { pool } => return screen.details(api.get(&["pools", &pool]).await?, details),
            Self::Operations { pool, limit } => {
                return screen
                    .table::<PoolOperation>(api.list(&["pools", &pool, "operations"], EVERYTHING, Some(limit)).await?);
            }
            Self::Cancel { pool, id } => {
                let operation = api.post(&["pools", &pool, "operations", &id.to_string(), "cancel"], &()).await?;
                return screen
                    .say(operation, |it: PoolOperation| format!("Called off operation {id}: {}.", it.title()));
            }
            Self::Log { pool, operation, limit } => {
                let lines = api.list(&["pools", &pool, "log"], &[("operation", operation)], Some(limit)).await?;
                return screen
                    .say(json!(lines), |lines: Page<PoolLogLine>| lines.items.iter().rev().map(written).collect());
            }
            Self::Set { pool, changes } => {
                let settings = assign::changed(api.get(&["pools", &pool]).await?["settings"].take(), &changes)?;
                let saved = api.put(&["pools", &pool, "settings"], &settings).await?;
                return screen.say(saved, |it: Pool| assign::lines("", &json!(it.settings)));
            }
            Self::CloudInit { pool, renew } => {
                let request =
                    api.request(if renew { Method::POST } else { Method::GET }, &["pools", &pool, "cloud-init"]);
                let text = api.text(request).await?;
                return screen.say(json!({"text": text}), |_: Value| text.clone());
            }
            Self::Resume(powered) => return powered.switch(session, true).await,
            Self::Suspend(powered) => return powered.switch(session, false).await,
        };
        body["force"] = force.into();
        let mut answer = api.post(&["pools", &pool, verb], &body).await?;
        let Some(id) = read::<PoolChange>(answer.clone())?.operation.map(|it| it.id).filter(|_| wait) else {
            return screen.say(answer, |it: PoolChange| match it.operation {
                Some(begun) => format!("Began operation {}: {}.", begun.id, begun.title()),
                None => format!("{pool} has {} already, or on the way.", units::count(it.pool.target, "node")),
            });
        };
        let operation = follow(session, &pool, id, !screen.json).await?;
        if screen.json {
            answer = api.get(&["pools", &pool]).await?;
            answer["operation"] = json!(operation);
            print_json(&answer)?;
        }
        check(&operation)
    }
}

async fn follow(Session { api, .. }: &Session, pool: &str, id: u32, prints: bool) -> Result<PoolOperation> {
    let mut printed = 0;
    loop {
        let operation: PoolOperation =
            read(persistently(async || api.get(&["pools", pool, "operations", &id.to_string()]).await).await?)?;
        if prints {
            let lines =
                persistently(async || api.list(&["pools", pool, "log"], &[("operation", id)], None).await).await?;
            for line in lines.items.into_iter().rev().skip(printed) {
                print(harmless(&written(&read(line)?)))?;
                printed += 1;
            }
        }
        if operation.state != PoolOutcome::Running {
            return Ok(operation);
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn check(operation: &PoolOperation) -> Result<()> {
    let fault = operation.fault.as_ref().map_or("It was called off.".into(), ToString::to_string);
    ensure!(
        operation.state == PoolOutcome::Succeeded,
        "operation {} ended as {}. {fault}",
        operation.id,
        operation.state
    );
    Ok(())
}

fn written(line: &PoolLogLine) -> String {
    format!("{}  {}\n", time(line.at), line.message)
}

impl Powered {
    /// Slurm asks only once, so this waits for a head that is away.
    async fn switch(self, session @ Session { api, screen, .. }: &Session, on: bool) -> Result<()> {
        let pools = persistently(async || api.list(&["pools"], EVERYTHING, None).await).await?.items;
        let (mut left, mut begun) = (hostlist::parse(&self.nodes).map_err(anyhow::Error::msg)?, Vec::new());
        for pool in pools {
            let pool: Pool = read(pool)?;
            let powered = hostlist::parse(&pool.slurm_nodes).unwrap_or_default();
            let is_meant = self.cluster.as_ref().is_none_or(|cluster| *cluster == pool.cluster);
            let names = Vec::from_iter(left.extract_if(.., |name| is_meant && powered.contains(name)));
            if !names.is_empty() {
                let body = json!({"nodes": names.join(","), "on": on});
                let answer = persistently(async || api.post(&["pools", &pool.name, "power"], &body).await).await;
                begun.push((pool.name, names, answer.and_then(read::<PoolChange>)));
            }
        }
        let mut faults = Vec::from_iter(left.iter().map(|name| format!("no pool has {name} among its slurm_nodes")));
        let mut addresses = serde_json::Map::from_iter(left.into_iter().map(|name| (name, "failed".into())));
        for (pool, names, change) in begun {
            match change.map(|it| it.operation) {
                Ok(Some(operation)) if on => faults
                    .extend(check(&follow(session, &pool, operation.id, false).await?).err().map(|it| it.to_string())),
                Ok(_) => {}
                Err(refusal) => faults.push(refusal.to_string()),
            }
            let pool: Pool = read(persistently(async || api.get(&["pools", &pool]).await).await?)?;
            for name in names {
                let node = pool.nodes.iter().find(|it| it.name == name && it.state == PoolNodeState::Ready);
                addresses.insert(
                    name,
                    node.map_or("failed", |it| if it.address.is_empty() { "-" } else { &it.address }).into(),
                );
            }
        }
        if on {
            let line =
                |(name, address): (&String, &Value)| format!("{name} {}\n", address.as_str().unwrap_or_default());
            screen.say(json!(addresses), |_: Value| addresses.iter().map(line).collect())?;
        }
        if faults.is_empty() { Ok(()) } else { bail!(faults.join("; ")) }
    }
}

fn details(pool: Pool) -> Vec<(&'static str, String)> {
    let node = |it: &crate::model::pool::PoolNode| {
        let idle = it.idle_since.map(|since| format!(", idle since {}", time(since)));
        let kept = (!it.kept_for.is_empty()).then(|| format!(", {}", it.kept_for));
        format!("{}  {}{}  {}\n", it.name, it.state, text(idle.or(kept)), it.address)
    };
    vec![
        ("Pool", format!("{} of {}, by the provider {}", pool.name, pool.cluster, pool.provider)),
        ("Size", format!("{}, with a target of {} and a maximum of {}", pool.size, pool.target, pool.max)),
        ("Demand", pool.demand.to_string()),
        (
            "Cost",
            text(
                pool.hourly_rate
                    .map(|it| format!("{} for a node's hour, and {:.2} this month", units::rate(it), pool.spent)),
            ),
        ),
        ("Fault", text(pool.fault)),
        ("Cannot grow", text(pool.hindrance)),
        ("Slurm's nodes", pool.slurm_nodes),
        ("Nodes", pool.nodes.iter().map(node).collect()),
        ("Not its own", pool.strangers.join("\n")),
        ("Settings", assign::lines("", &json!(pool.settings))),
    ]
}

impl Row for Pool {
    const HEADINGS: &[&str] = &["name", "cluster", "provider", "size", "target", "max", "demand", "note"];
    const NONE: &str = "There are no pools. Each is a [[pool]] in the head's settings.";

    fn cells(self) -> Vec<String> {
        let figures = [self.size, self.target, self.max, self.demand].map(|it| it.to_string());
        let note = text(self.fault.map(|it| it.to_string()).or(self.hindrance));
        [self.name, self.cluster, self.provider.to_string()].into_iter().chain(figures).chain([note]).collect()
    }
}

impl Row for PoolOperation {
    const HEADINGS: &[&str] = &["id", "began", "state", "done", "what", "why"];
    const NONE: &str = "It has had no operation.";

    fn cells(self) -> Vec<String> {
        let (done, title) = (format!("{} of {}", self.count(PoolOutcome::Succeeded), self.steps.len()), self.title());
        let why = self.fault.map_or(self.reason, |it| it.to_string());
        vec![self.id.to_string(), time(self.began_at), self.state.to_string(), done, title, why]
    }
}
