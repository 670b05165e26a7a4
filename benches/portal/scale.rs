//! The head with many nodes, and with a long history. `NODEHOUSE_BENCH_SHRINK=10` divides every size by ten.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection, Row};

use crate::agents::{Deed, Fleet};
use crate::harness::{Client, Portal, cluster, eventually};
use crate::measure::{Target, cpu_seconds, median_time, memory_mb, report};

/// Two samples of the charts.
const WINDOW: Duration = Duration::from_secs(60);
/// For each node, in all tiers together.
const SAMPLES_KEPT: f64 = 2508.0;
const ONLINE: &str = "SELECT COUNT(*) FROM nodes WHERE state = 'online' AND health = 'ok'";

pub fn shrunk(size: u32) -> u32 {
    size / std::env::var("NODEHOUSE_BENCH_SHRINK").map_or(1, |by| by.parse().expect("a whole number"))
}

async fn database(portal: &Portal, name: &str) -> AnyConnection {
    sqlx::any::install_default_drivers();
    let file = portal.sandbox.path(&format!("data/{name}.sqlite"));
    AnyConnection::connect(&format!("sqlite://{}", file.display())).await.unwrap()
}

async fn execute(database: &mut AnyConnection, statements: String) {
    sqlx::raw_sql(AssertSqlSafe(statements)).execute(database).await.unwrap();
}

async fn number(database: &mut AnyConnection, query: &'static str) -> f64 {
    sqlx::query(query).fetch_one(database).await.unwrap().get::<i64, _>(0) as f64
}

async fn page_time(client: &Client, rounds: usize, path: &str) -> f64 {
    median_time(rounds, async || drop(client.get(path).await.expect(200))).await
}

/// Simulated agents whose nodes are online.
pub struct Crowd {
    pub deeds: tokio::sync::mpsc::UnboundedReceiver<(Deed, Instant)>,
    dropped: Arc<AtomicU32>,
    agents: Option<tokio::runtime::Runtime>,
}

impl Crowd {
    pub async fn join(portal: &Portal, count: u32) -> Self {
        let most = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        rustix::process::setrlimit(
            rustix::process::Resource::Nofile,
            rustix::process::Rlimit { current: most, maximum: most },
        )
        .unwrap();
        let mut state = database(portal, "state").await;
        let authority =
            sqlx::query("SELECT json FROM site WHERE name = 'authority'").fetch_one(&mut state).await.unwrap();
        let authority: Value = serde_json::from_str(&authority.get::<String, _>(0)).unwrap();
        let token = portal.admin.post(&cluster("/join-tokens"), json!({"approved": true})).await.ok();
        let (fleet, deeds) =
            Fleet::new(portal.agent_address, token["token"].as_str().unwrap(), authority[0].as_str().unwrap());

        // A thread of their own, so that they delay no request that is timed.
        let agents = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let dropped = Arc::new(AtomicU32::new(0));
        for number in 0..count {
            let (fleet, dropped) = (fleet.clone(), dropped.clone());
            agents.spawn(async move {
                let parting = fleet.be_agent(number).await;
                if dropped.fetch_add(1, Ordering::Relaxed) == 0 {
                    println!("  agent {number} was dropped: {parting:?}");
                }
            });
        }
        while number(&mut state, ONLINE).await + f64::from(dropped.load(Ordering::Relaxed)) < f64::from(count) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Self { deeds, dropped, agents: Some(agents) }
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        self.agents.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// What the head needs while 1,000 and 10,000 nodes report.
pub async fn nodes() {
    let (few, many) = (with_nodes(shrunk(1000)).await, with_nodes(shrunk(10_000)).await);
    for (index, what) in ["processor time", "memory", "growth of the store"].into_iter().enumerate() {
        // A tenth more than linear is noise.
        report(&format!("{what}, with ten times the nodes"), many[index] / few[index], Target::AtMost(11.0));
    }
}

/// The share of a core, megabytes of memory, and megabytes stored in a minute.
async fn with_nodes(count: u32) -> [f64; 3] {
    let portal = Portal::serve().start().await;
    let (mut state, mut bulk) = (database(&portal, "state").await, database(&portal, "bulk").await);
    let began = Instant::now();
    let crowd = Crowd::join(&portal, count).await;
    let joined_in = began.elapsed().as_secs_f64();
    // The window begins midway between two samples.
    tokio::time::sleep(Duration::from_secs(5 + (40 - Timestamp::now().as_second() as u64 % 30) % 30)).await;

    let (pid, size) = (
        portal.head.pid(),
        "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
    );
    let mut stored = async || {
        let bytes = number(&mut bulk, size).await + number(&mut state, size).await;
        (bytes, number(&mut bulk, "SELECT COUNT(*) FROM samples").await)
    };
    let (cpu_before, stored_before) = (cpu_seconds(pid), stored().await);
    tokio::time::sleep(WINDOW).await;
    let (cpu, memory) = ((cpu_seconds(pid) - cpu_before) / WINDOW.as_secs_f64(), memory_mb(pid, "VmRSS"));
    let stored_after = stored().await;
    // A roll-up falls into one window in five, so the growth is taken for each sample.
    let sample_mb =
        (stored_after.0 - stored_before.0) / (stored_after.1 - stored_before.1) * f64::from(count) / 1048576.0;
    println!(
        "  {count} nodes: joined in {joined_in:.0} s; {:.1} % of a core, {memory:.0} MB of memory; the store grows by \
         {:.2} MB a minute at first, and stops at {:.0} MB",
        100.0 * cpu,
        2.0 * sample_mb,
        SAMPLES_KEPT * sample_mb
    );
    let mut times = Vec::new();
    for path in
        ["/", "/nodes", "/api/v1/heat-map?metric=cpu", "/api/v1/charts", "/api/v1/charts?node=node00001", "/metrics"]
    {
        times.push(format!("{path} {:.1} ms", page_time(&portal.admin, 5, path).await));
    }
    println!("    {}", times.join("; "));
    let unwell = f64::from(count) - number(&mut state, ONLINE).await + f64::from(crowd.dropped.load(Ordering::Relaxed));
    report("nodes that were dropped or counted as silent", unwell, Target::AtMost(0.0));
    [cpu, memory, sample_mb]
}

const VIEWS: &[&str] = &[
    "/",
    "/jobs",
    "/jobs?cluster=main",
    "/jobs?owner=user1",
    "/jobs?state=failed",
    "/jobs?state=running",
    "/jobs?project=project7",
    "/jobs?project=none",
    "/jobs?sort=name",
    "/jobs?sort=owner",
    "/jobs?sort=priority",
    "/jobs?sort=state",
    "/clusters/main/jobs/1",
    "/nodes",
    "/logs",
    "/logs?severity=error",
    "/logs?node=node7",
    "/api/v1/charts?last=365d",
    "/api/v1/charts?job=1",
];
/// For what is common, for one row, and for none.
const SEARCHES: &[&str] = &[
    "/jobs?q=solver",
    "/jobs?q=needle",
    "/jobs?q=777",
    "/jobs?q=absent",
    "/logs?q=solver",
    "/logs?q=needle",
    "/logs?q=absent",
];

/// Pages with a million jobs and a million lines of log, beside the same with 10,000 of each.
pub async fn history() {
    let portals = [with_history(shrunk(10_000)).await, with_history(shrunk(1_000_000)).await];
    // Both have jobs all through these days.
    let report_of = |days: u32| format!("/reports?from={:.0}", Timestamp::now() - Duration::from_hours(24) * days);
    for (paths, most) in [(VIEWS, 2.0), (&[&*report_of(5)], 2.0), (SEARCHES, 10.0)] {
        for path in paths {
            let [few, many] =
                [page_time(&portals[0].admin, 15, path).await, page_time(&portals[1].admin, 15, path).await];
            report(&format!("{path} ({few:.1} and {many:.1} ms)"), many / few, Target::AtMost(most));
        }
    }
    for days in [30, 365] {
        println!("  the reports of {days} days: {:.0} ms", page_time(&portals[1].admin, 3, &report_of(days)).await);
    }
}

/// One real job, and copies of its row: one a minute until now, of 50 people and 20 projects.
async fn with_history(count: u32) -> Portal {
    let mut portal = Portal::up().start().await;
    portal.user("user1").await.run("true").await.wait_for("finished").await;
    let (mut state, mut bulk, began) =
        (database(&portal, "state").await, database(&portal, "bulk").await, Instant::now());
    let numbers =
        format!("WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})");
    let at = format!("({} - ({count} - n) * 60000)", Timestamp::now().as_millisecond() - 60_000);
    let name = "(CASE n WHEN 7 THEN 'needle' ELSE 'solver' END || '-' || (n * 7919 % 100003))";
    let (owner, project) = ("('user' || (1 + n % 50))", "('project' || (n % 20))");
    let value = |column: &str| match column {
        "key" | "id" => "1000 + n".into(),
        "name" => name.into(),
        "owner" | "lower_owner" | "account" => owner.into(),
        "owner_key" => "CASE n % 50 WHEN 0 THEN owner_key END".into(),
        "belongs_to" => format!("CASE n % 50 WHEN 0 THEN belongs_to ELSE '@' || {owner} END"),
        "project" => project.into(),
        "search_text" => format!("{name} || char(10) || {project} || char(10) || {owner}"),
        "state" => "CASE n % 9 WHEN 0 THEN 'failed' ELSE state END".into(),
        "submitted_at" | "started_at" | "ended_at" => at.clone(),
        other => other.to_owned(),
    };
    let columns = sqlx::query("SELECT name FROM pragma_table_info('jobs')").fetch_all(&mut state).await.unwrap();
    let values: Vec<_> = columns.iter().map(|row| value(&row.get::<String, _>(0))).collect();
    let jobs = format!(
        "PRAGMA cache_size = -500000;
        {numbers} INSERT INTO jobs SELECT {} FROM (SELECT * FROM jobs LIMIT 1) CROSS JOIN numbers;
        INSERT INTO usage SELECT ended_at / 3600000 * 3600000, cluster, belongs_to, owner, project, 'simulated',
            60000 * COUNT(*), 50000 * COUNT(*), 0, 0, COUNT(*), 0, COUNT(*), 0, 0, 0 FROM jobs WHERE id > 1 GROUP BY 1, 2, 3, 4, 5;
        PRAGMA wal_checkpoint(TRUNCATE)",
        values.join(", ")
    );
    let lines = format!(
        "PRAGMA cache_size = -500000;
        {numbers} INSERT INTO log (key, severity, source, origin, cluster, node, message)
        SELECT {at} * 1048576, CASE n % 20 WHEN 0 THEN 'error' ELSE 'info' END, 'agent', '', 'main', 'node' || (n % 50),
            'Started ' || {name} || ' for ' || {owner} FROM numbers;
        PRAGMA wal_checkpoint(TRUNCATE)"
    );
    // Were the head to write meanwhile, it would give up waiting for the database.
    portal.head.kill();
    tokio::join!(execute(&mut state, jobs), execute(&mut bulk, lines));
    portal.restart().await;
    eventually("the node is back", async || {
        let node = portal.admin.list(&cluster("/nodes")).await.remove(0);
        (node["health"] == "ok").then_some(()).ok_or(node.to_string())
    })
    .await;
    println!("  {count} jobs and lines were stored in {:.0} s", began.elapsed().as_secs_f64());
    portal
}
