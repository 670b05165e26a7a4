//! The built-in scheduler beside Slurm, and beside itself at a tenth the size.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use serde_json::{Value, json};

use crate::agents::Deed;
use crate::harness::{Portal, cluster, eventually};
use crate::measure::{Target, median, report};
use crate::scale::{Crowd, shrunk};
use crate::slurm::lab::Slurm;

const SLOTS: u32 = 12;
const JOBS: usize = 500;
/// Slurm at its quickest for many short jobs.
const TUNED: &str = "MaxJobCount=100000\nMinJobAge=5\nMessageTimeout=30\nSlurmctldDebug=error\nSlurmdDebug=error
SchedulerType=sched/builtin\nPriorityType=priority/basic
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,default_queue_depth=500";

fn of_slurm(slurm: &Slurm, program: &str, args: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.args(args).env("SLURM_CONF", slurm.sandbox.path("slurm.conf")).current_dir(slurm.work());
    command
}

fn sbatch(slurm: &Slurm, line: &str) -> Command {
    of_slurm(slurm, "sbatch", &["--mem=100", "--output=/dev/null", "--wrap", line])
}

fn submit(portal: &Portal, line: &str) -> Command {
    portal.cli_command(&portal.admin_token, &["job", "submit", "--", line])
}

fn finish(mut command: Command) {
    assert!(command.stdout(Stdio::null()).status().unwrap().success());
}

async fn until_slurm_is_idle(slurm: &Slurm) {
    while !of_slurm(slurm, "squeue", &["--noheader"]).output().unwrap().stdout.is_empty() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn until_idle(portal: &Portal) {
    while portal.admin.get(&cluster("/jobs?active=true&limit=1")).await.ok()["items"] != json!([]) {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn jobs_a_second(work: impl AsyncFnOnce()) -> f64 {
    let began = Instant::now();
    work().await;
    JOBS as f64 / began.elapsed().as_secs_f64()
}

/// The median, in milliseconds, from before a submission until its command has written the time.
async fn time_to_start(file: &std::path::Path, submit: impl AsyncFn(&str)) -> f64 {
    let mut times = Vec::new();
    for _ in 0..15 {
        tokio::time::sleep(Duration::from_millis(1100)).await;
        _ = std::fs::remove_file(file);
        let began = SystemTime::UNIX_EPOCH.elapsed().unwrap();
        submit(&format!("date +%s%N > {}", file.display())).await;
        let read = async || std::fs::read_to_string(file).unwrap_or_default().trim().parse().map_err(|_| String::new());
        times.push((Duration::from_nanos(eventually("it starts", read).await) - began).as_secs_f64() * 1000.0);
    }
    median(&times)
}

/// One submission after another, until the last job has ended; then single jobs on the idle cluster.
pub async fn beside_slurm() {
    let slurm = Slurm::with_cores(SLOTS / 2, TUNED).await;
    let file = slurm.work().join("began");
    let theirs = jobs_a_second(async || {
        (0..JOBS).for_each(|_| finish(sbatch(&slurm, "true")));
        until_slurm_is_idle(&slurm).await;
    });
    let theirs = theirs.await;
    let their_start = time_to_start(&file, async |line| finish(sbatch(&slurm, line))).await;
    drop(slurm);

    let portal = Portal::up().cores(SLOTS).start().await;
    let file = portal.sandbox.path("began");
    let by_api = jobs_a_second(async || {
        for _ in 0..JOBS {
            portal.admin.run("true").await;
        }
        until_idle(&portal).await;
    });
    let by_api = by_api.await;
    let by_command = jobs_a_second(async || {
        (0..JOBS).for_each(|_| finish(submit(&portal, "true")));
        until_idle(&portal).await;
    });
    let by_command = by_command.await;
    let api_start = time_to_start(&file, async |line| drop(portal.admin.run(line).await)).await;
    let command_start = time_to_start(&file, async |line| finish(submit(&portal, line))).await;
    until_idle(&portal).await;
    assert_eq!(portal.admin.list(&cluster("/jobs?state=finished")).await.len(), 2 * JOBS + 30);

    println!("  jobs a second: Slurm {theirs:.1}, API {by_api:.0}, command line {by_command:.0}");
    report("rate through one API connection, over Slurm's", by_api / theirs, Target::AtLeast(15.0));
    report("rate through the command line, over Slurm's", by_command / theirs, Target::AtLeast(7.0));
    println!("  ms to start: Slurm {their_start:.0}, API {api_start:.1}, command line {command_start:.1}");
    report("Slurm's time to start, over the API's", their_start / api_start, Target::AtLeast(30.0));
    report("Slurm's time to start, over the command line's", their_start / command_start, Target::AtLeast(30.0));
}

/// From an agent's word that a job has left its node until that agent is sent the next, with ten jobs queued for each node.
pub async fn dispatch() {
    let (few, many) = (dispatch_among(shrunk(1000)).await, dispatch_among(shrunk(10_000)).await);
    report("time, with ten times the nodes and jobs", many / few, Target::AtMost(3.0));
}

async fn dispatch_among(nodes: u32) -> f64 {
    let portal = Portal::serve().start().await;
    let mut crowd = Crowd::join(&portal, nodes).await;
    // Each fills a node. The limits and priorities differ, so that the jobs stand in many lines.
    let job = |number: u32| -> Value {
        let (limit, priority) = (3600 + number % (nodes / 10).max(1) * 60, 2000 + number % 3);
        json!({"script": "true", "cores": 64, "time_limit_seconds": limit, "priority": priority})
    };
    let users = [portal.user("user1").await, portal.user("user2").await];
    let submissions =
        futures_util::stream::iter(0..11 * nodes).map(|number| users[number as usize % 2].submit(job(number)));
    submissions.buffer_unordered(64).count().await;
    let mut running = Vec::new();
    while running.len() < nodes as usize {
        let Some((Deed::Opened { job }, _)) = crowd.deeds.recv().await else { panic!("a job has ended") };
        running.push(job);
    }
    tokio::time::sleep(Duration::from_secs(5)).await;
    let mut times = Vec::new();
    for job in running.into_iter().take(101) {
        tokio::time::sleep(Duration::from_millis(70)).await;
        portal.admin.job(job).cancel().await.ok();
        let (Some((Deed::Closed, freed)), Some((Deed::Opened { .. }, taken))) =
            (crowd.deeds.recv().await, crowd.deeds.recv().await)
        else {
            panic!("one job must follow one");
        };
        times.push((taken - freed).as_secs_f64() * 1000.0);
    }
    let slowest = times.iter().copied().fold(0.0, f64::max);
    println!("  {nodes} nodes, {} queued jobs: {:.2} ms, and at most {slowest:.0}", 10 * nodes, median(&times));
    median(&times)
}
