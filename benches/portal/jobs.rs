//! What the built-in scheduler costs: for each run, for each submission, and when idle.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::harness::{Portal, cluster};
use crate::measure::{Target, median, memory_mb, report};

const SLOTS: u32 = 12;
const RUNS: u32 = 10_000;
const ROUNDS: usize = 5;

fn sweep_of(steps: u32) -> Value {
    json!({"tasks": [{"command": "true", "sweep": {"start": 1, "end": steps}}]})
}

/// From submission until the job shows as finished, beside a loop that only spawns the same processes.
pub async fn sweep() {
    let portal = Portal::up().cores(SLOTS).start().await;
    let probe = portal.admin.run("env -0").await;
    probe.wait_for("finished").await;
    let environment = probe.output().await;
    let environment: Vec<_> = environment.split('\0').filter_map(|entry| entry.split_once('=')).collect();
    let (mut bare, mut ours) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        bare.push(f64::from(RUNS) / spawn_loop(&environment).as_secs_f64());
        let job = portal.admin.submit(sweep_of(RUNS)).await.wait_for("finished").await;
        let time = |field: &str| job[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        ours.push(f64::from(RUNS) / time("ended_at").duration_since(time("submitted_at")).as_secs_f64());
    }
    let node = portal.admin.list(&cluster("/nodes")).await.remove(0);
    println!("  limits enforced: {}; runs a second: bare {bare:.0?}, ours {ours:.0?}", node["limits_enforced"]);
    report("rate, as a share of the bare loop's", median(&ours) / median(&bare), Target::AtLeast(0.8));
}

fn spawn_loop(environment: &[(&str, &str)]) -> Duration {
    let (started, began) = (AtomicU32::new(0), Instant::now());
    let slot = || {
        while started.fetch_add(1, Ordering::Relaxed) < RUNS {
            let mut bash = Command::new("/bin/bash");
            bash.args(["-c", "true"]).env_clear().envs(environment.iter().copied());
            assert!(bash.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
        }
    };
    std::thread::scope(|scope| (0..SLOTS).for_each(|_| _ = scope.spawn(slot)));
    began.elapsed()
}

/// A million steps beside ten, each size on a fresh head whose node is offline.
pub async fn submission() {
    const SUBMISSIONS: usize = 201;
    let mut figures = Vec::new();
    for steps in [10, 1_000_000] {
        let portal = Portal::up().start().await;
        let node = portal.admin.list(&cluster("/nodes")).await.remove(0);
        portal
            .admin
            .post(&cluster(&format!("/nodes/{}/offline", node["name"].as_str().unwrap())), json!({}))
            .await
            .ok();
        let (before, mut times) = (memory_mb(portal.head.pid(), "VmHWM"), Vec::new());
        for _ in 0..SUBMISSIONS {
            let began = Instant::now();
            portal.admin.submit(sweep_of(steps)).await;
            times.push(began.elapsed().as_secs_f64() * 1000.0);
        }
        let (time, growth) = (median(&times), memory_mb(portal.head.pid(), "VmHWM") - before);
        println!(
            "  {steps} steps: {time:.2} ms each; the head's peak memory grew by {growth:.2} MB over {SUBMISSIONS}"
        );
        figures.push((time, growth));
    }
    report("time, a million steps over ten", figures[1].0 / figures[0].0, Target::AtMost(2.0));
    report("memory, a million steps over ten", figures[1].1 / figures[0].1, Target::AtMost(2.0));
}

/// Resident memory, once someone has signed in with a password and run a sweep.
pub async fn idle() {
    let portal = Portal::up().start().await;
    portal.user("user1").await.submit(sweep_of(1000)).await.wait_for("finished").await;
    tokio::time::sleep(Duration::from_secs(15)).await;
    report("head, MB", memory_mb(portal.head.pid(), "VmRSS"), Target::AtMost(40.0));
    report("agent, MB", memory_mb(portal.sandbox.pids("agent")[0], "VmRSS"), Target::AtMost(15.0));
}
