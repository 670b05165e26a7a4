//! Many people at once: what one's flood costs another, and whether open tabs and shells leak.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use rustix::thread::CpuSet;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::harness::{Client, Method, Portal, SHELLS, cluster, run};
use crate::measure::{Target, memory_mb, percentile, report};
use crate::scale::shrunk;

const FLOOD_CONNECTIONS: u32 = 64;
/// All that one person may have.
const LOUD_SHELLS: usize = 20;
const SAMPLES: usize = 300;

async fn pin(pid: u32, core: u32) {
    let mut taskset = Command::new("taskset");
    taskset.args(["--all-tasks", "--pid", "--cpu-list", &core.to_string(), &pid.to_string()]);
    run(taskset, "").await.ok();
}

/// The 95th percentiles of opening the list of jobs and of submitting one, in milliseconds.
async fn waits(person: &Client) -> [f64; 2] {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        let page = person.request(Method::GET, "/jobs");
        let job = person.request(Method::POST, &cluster("/jobs")).json(&json!({"script": "#SBATCH -H\ntrue"}));
        for (times, request) in times.iter_mut().zip([page, job]) {
            sleep(Duration::from_millis(20)).await;
            let began = Instant::now();
            request.send().await.unwrap().error_for_status().unwrap().bytes().await.unwrap();
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
    }
    times.map(|times| percentile(&times, 95))
}

/// Each prints as fast as it can. It takes a thread of its own to the flood's core.
fn watch_loud_shells(person: &Client, stop: &CancellationToken) {
    let mut core = CpuSet::new();
    core.set(1);
    rustix::thread::sched_setaffinity(None, &core).unwrap();
    let watch = async |_| {
        let mut viewer = person.shell(json!({})).await;
        viewer.type_in("yes\n").await;
        stop.run_until_cancelled((&mut viewer.socket).for_each(async |_| ())).await;
        person.delete(&viewer.path()).await.ok();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(futures_util::future::join_all((0..LOUD_SHELLS).map(watch)));
}

/// The head and the one who is timed have one core. The flood, and the node that runs it, have the other.
pub async fn flood() {
    let portal = Portal::up().cores(8).start().await;
    let (flooder, other) = (portal.user("user1").await, portal.user("user2").await);
    let token = flooder.new_token("flood").await;
    let own_cores = rustix::thread::sched_getaffinity(None).unwrap();
    for (pid, core) in [(portal.head.pid(), 0), (std::process::id(), 0), (portal.sandbox.pids("agent")[0], 1)] {
        pin(pid, core).await;
    }
    let wrk = |name: &str, path: &str, body: Option<&str>| {
        let post = |body| {
            format!("wrk.method = 'POST'; wrk.headers['Content-Type'] = 'application/json'; wrk.body = '{body}'")
        };
        let mut wrk = Command::new("taskset");
        wrk.args(["--cpu-list", "1", "wrk", "--threads=1", "--duration=10m", "--timeout=1m"]);
        wrk.args([format!("--connections={FLOOD_CONNECTIONS}"), format!("--header=Authorization: Bearer {token}")]);
        wrk.arg("--script").arg(portal.sandbox.write("flood.lua", body.map(post).unwrap_or_default()));
        wrk.arg(format!("{}{path}", flooder.url));
        portal.sandbox.start(name, wrk)
    };
    waits(&other).await;
    let idle = waits(&other).await;
    println!("  idle: the page {:.1} ms, a submission {:.1} ms", idle[0], idle[1]);
    let compare = async |flood: &str| {
        sleep(Duration::from_secs(2)).await;
        let waits = waits(&other).await;
        for (what, (wait, idle)) in ["the page", "a submission"].into_iter().zip(waits.into_iter().zip(idle)) {
            report(&format!("{what} under a flood of {flood}, over idle"), wait / idle, Target::AtMost(3.0));
        }
    };

    let requests = wrk("requests", "/jobs", None);
    compare("requests").await;
    drop(requests);

    let (person, stop) = (flooder.clone(), CancellationToken::new());
    let stopped = stop.clone();
    let watcher = std::thread::spawn(move || watch_loud_shells(&person, &stopped));
    flooder.wait_until(SHELLS, |page| page["items"].as_array().unwrap().len() == LOUD_SHELLS).await;
    let more_shells = wrk("shells", SHELLS, Some("{}"));
    compare("shells").await;
    drop(more_shells);
    stop.cancel();
    watcher.join().unwrap();

    let jobs = wrk("jobs", &cluster("/jobs"), Some(r#"{"tasks": [{"command": "true"}]}"#));
    compare("jobs").await;
    drop(jobs);
    println!("  the flood made {} jobs", flooder.get(&cluster("/jobs?limit=1")).await.ok()["items"][0]["id"]);
    rustix::thread::sched_setaffinity(None, &own_cores).unwrap();
}

/// Fetches its page at each event, and opens a new stream when one ends.
async fn tab(person: Client) {
    loop {
        let events = person.request(Method::GET, "/events?topics=nodes").timeout(Duration::MAX);
        let mut events = events.send().await.unwrap().error_for_status().unwrap();
        while events.chunk().await.unwrap().is_some() {
            person.with("nodehouse-refresh", "1").get("/jobs").await.expect(200);
        }
    }
}

/// Prints now and then, and makes way for a new one after five minutes.
async fn shell(person: Client) {
    loop {
        let mut viewer = person.shell(json!({})).await;
        for _ in 0..20 {
            viewer.ask("date").await;
            sleep(Duration::from_secs(15)).await;
        }
        person.delete(&viewer.path()).await.ok();
    }
}

/// From the end of the first third, when streams and shells have all been renewed once, to the end.
pub async fn soak() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::setrlimit(
        rustix::process::Resource::Nofile,
        rustix::process::Rlimit { current: limit.maximum, ..limit },
    )
    .unwrap();
    let (portal, mut open, mut people) = (Portal::up().start().await, JoinSet::new(), Vec::new());
    for number in 1..=shrunk(500) {
        let person = portal.user(&format!("user{number}")).await;
        (0..4).for_each(|_| _ = open.spawn_local(tab(person.clone())));
        open.spawn_local(shell(person.clone()));
        people.push(person);
        sleep(Duration::from_millis(200)).await;
    }
    let (pids, mut figures) = ([portal.head.pid(), portal.sandbox.pids("agent")[0]], Vec::new());
    for minute in 1..=30 {
        people[minute % people.len()].run("true").await;
        sleep(Duration::from_secs(60)).await;
        assert!(open.try_join_next().is_none(), "a tab or a shell has failed");
        let descriptors = pids.map(|pid| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as f64);
        figures.push([pids.map(|pid| memory_mb(pid, "VmRSS")), descriptors].concat());
        println!("  minute {minute}: MB and descriptors of head and agent {:.0?}", figures[minute - 1]);
    }
    for (index, what) in
        ["head's memory", "agent's memory", "head's descriptors", "agent's descriptors"].iter().enumerate()
    {
        let around = |end: usize| percentile(&Vec::from_iter(figures[end - 5..end].iter().map(|it| it[index])), 50);
        report(&format!("the {what}, minutes 26 to 30 over 11 to 15"), around(30) / around(15), Target::AtMost(1.1));
    }
    open.shutdown().await;
}
