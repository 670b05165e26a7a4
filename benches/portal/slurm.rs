//! What the portal costs a Slurm, and how it compares with Slurm's own commands.

#[allow(dead_code)]
#[path = "../../tests/portal/slurm/lab.rs"]
pub mod lab;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use self::lab::{Slurm, connect};
use crate::harness::{Client, Method, Portal, cluster, me};
use crate::measure::{Target, cpu_seconds, median_time, memory_mb, report};

const SETTINGS: &str = "MaxJobCount=200000\nSlurmctldDebug=error\nMessageTimeout=60";

/// Adds jobs that stay queued, each with a row of its own in `squeue` and in the portal. Several to a call of `sbatch`
/// are the parts of a heterogeneous job, which are far quicker to submit.
async fn enqueue(slurm: &Slurm, count: u32, to_a_call: u32) {
    let (calls, parts) = (count / to_a_call, ": --ntasks=1 ".repeat(to_a_call as usize - 1));
    let submit =
        format!("seq {calls} | xargs -P 4 -I @ sbatch --quiet --hold --export=NONE -J job@ {parts} --wrap true");
    let mut bash = tokio::process::Command::new("bash");
    assert!(
        bash.args(["-c", &submit])
            .env("SLURM_CONF", slurm.sandbox.path("slurm.conf"))
            .current_dir(slurm.work())
            .status()
            .await
            .unwrap()
            .success()
    );
}

async fn until_listed(portal: &Portal, count: u32) {
    while portal.admin.get(&cluster("/overview")).await.ok()["queued_jobs"] != count {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

/// A page of the job list beside plain `squeue`, with 10,000 jobs queued.
pub async fn list() {
    let slurm = Slurm::start(SETTINGS).await;
    enqueue(&slurm, 10_000, 1).await;
    let (portal, _agent) = connect(Portal::serve().config(&slurm.entry("5s"))).await;
    until_listed(&portal, 10_000).await;
    let user = portal.add_user("user1", &["user"], Some(&me())).await;
    let mut squeue = Command::new(slurm.sandbox.path("bin/squeue"));
    let theirs = median_time(21, async || assert!(squeue.stdout(Stdio::null()).status().unwrap().success())).await;
    for page in ["/jobs", "/jobs?owner=user1&state=queued", &cluster("/jobs?limit=50")] {
        let ours = median_time(201, async || drop(user.get(page).await.expect(200))).await;
        println!("  squeue {theirs:.1} ms, {page} {ours:.2} ms");
        report("times faster than squeue", theirs / ours, Target::AtLeast(20.0));
    }
}

/// As a visible tab does, it holds an event stream and fetches its page at each event.
async fn tab(client: &Client, page: &str) {
    let mut events = client.request(Method::GET, "/events?topics=jobs+nodes").send().await.unwrap();
    while events.chunk().await.unwrap().is_some() {
        client.get(page).await.expect(200);
    }
}

/// Slurm's commands in a minute with one tab open, and with 200.
pub async fn tabs() {
    let slurm = Slurm::start(SETTINGS).await;
    enqueue(&slurm, 1000, 100).await;
    let (portal, _agent) = connect(Portal::serve().config(&slurm.entry("1s"))).await;
    let user = portal.add_user("user1", &["user"], Some(&me())).await;
    let mut calls = Vec::new();
    for count in [1, 200] {
        let pages = ["/jobs", "/", "/nodes", "/clusters/big/jobs/1"].into_iter().cycle().take(count);
        let (tabs, before) = (join_all(pages.map(|page| tab(&user, page))), slurm.calls());
        assert!(tokio::time::timeout(Duration::from_secs(60), tabs).await.is_err());
        calls.push((slurm.calls() - before) as f64);
    }
    println!("  calls in a minute: {calls:?}");
    // The edge of a minute may fall before or after one poll.
    report("calls with 200 tabs, over those with one", calls[1] / calls[0], Target::AtMost(1.05));
}

/// The processor time that head, agent and worker spend on one poll, at 10,000 queued jobs and at 100,000.
pub async fn poller() {
    const POLLS: u32 = 6;
    let slurm = Slurm::start(SETTINGS).await;
    let mut costs = Vec::new();
    for (more, count) in [(10_000, 10_000), (90_000, 100_000)] {
        enqueue(&slurm, more, 100).await;
        let began = Instant::now();
        let (portal, _agent) = connect(Portal::serve().config(&slurm.entry("1s"))).await;
        until_listed(&portal, count).await;
        let first = began.elapsed().as_secs_f64();
        let observed = async || portal.admin.get(&cluster("")).await.ok()["observed_at"].clone();
        let next_poll = async || {
            let last = observed().await;
            while observed().await == last {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        next_poll().await;
        let pids: Vec<_> = ["serve", "agent", "worker"].iter().flat_map(|name| portal.sandbox.pids(name)).collect();
        let before = processor_ms(&pids);
        for _ in 0..POLLS {
            next_poll().await;
        }
        let (cost, memory) = ((processor_ms(&pids) - before) / f64::from(POLLS), memory_mb(portal.head.pid(), "VmHWM"));
        println!(
            "  {count} jobs: first read in {first:.1} s, then {cost:.0} ms a poll; the head's peak memory {memory:.0} MB"
        );
        costs.push(cost);
    }
    report("cost at ten times the queue, over the cost before", costs[1] / costs[0], Target::AtMost(10.0));
}

fn processor_ms(pids: &[u32]) -> f64 {
    pids.iter().map(|pid| 1000.0 * cpu_seconds(*pid)).sum()
}
