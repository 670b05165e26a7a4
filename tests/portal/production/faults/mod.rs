//! Seeded faults, several at a time, while jobs are submitted and run. `docs/reliability.md` has the method.
//! For a long campaign, set `NODEHOUSE_FAULTS` and `NODEHOUSE_FAULT_SEED`.

mod site;
mod work;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use self::site::{Fault, Kind, Site};
use self::work::Work;
use crate::harness::*;

/// Between two checks.
const ROUND: u64 = 50;
const AT_ONCE: usize = 3;

fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().expect("it is a number"))
}

async fn campaign(has_postgres: bool) {
    if !can_make_namespaces("the fault campaign") {
        return;
    }
    let (total, seed) = (setting("NODEHOUSE_FAULTS", 12), setting("NODEHOUSE_FAULT_SEED", 1));
    let mut dice =
        TestRng::from_seed(RngAlgorithm::ChaCha, &(seed * 2 + u64::from(has_postgres)).to_le_bytes().repeat(4));
    let mut site = Site::start(has_postgres).await;
    let (mut work, mut tally) = (Work::new(&site).await, BTreeMap::new());
    for done in (0..total).step_by(ROUND as usize) {
        let is_over = Cell::new(false);
        let strike = async {
            let (mut lasting, mut left) = (Vec::<(Fault, Instant)>::new(), ROUND.min(total - done));
            while left > 0 || !lasting.is_empty() {
                tokio::time::sleep(Duration::from_millis(100 + dice.next_u64() % 500)).await;
                for (fault, _) in Vec::from_iter(lasting.extract_if(.., |(_, end)| *end <= Instant::now())) {
                    site.set(fault, false).await;
                }
                site.revive(&Vec::from_iter(lasting.iter().map(|it| it.0)));
                let fault = site.draw(&mut dice);
                if left > 0 && lasting.len() < AT_ONCE && lasting.iter().all(|it| it.0 != fault) {
                    // One in six outlasts a node's patience, and a head's lease.
                    let lasts = if dice.next_u32() % 6 == 0 { 7000 } else { dice.next_u64() % 1500 };
                    println!("{} {fault:?} for {lasts} ms", jiff::Timestamp::now());
                    site.set(fault, true).await;
                    lasting.push((fault, Instant::now() + Duration::from_millis(lasts)));
                    *tally.entry(format!("{:?}", fault.kind)).or_insert(0) += 1;
                    left -= 1;
                }
            }
            is_over.set(true);
        };
        tokio::join!(strike, work.keep_submitting(&is_over));
        eventually("all work has ended", async || {
            site.revive(&[]);
            work.drain().await
        })
        .await;
        until("no keeper is left", async || site.portal.sandbox.pids("launch").is_empty()).await;
        site.revive(&[]);
        work.check().await;
    }
    println!("seed {seed}, PostgreSQL {has_postgres}: {tally:?}; {:?}", work.seen);
}

#[tokio::test]
async fn the_promises_hold_under_faults_with_one_head_on_sqlite() {
    campaign(false).await;
}

#[tokio::test]
async fn the_promises_hold_under_faults_with_two_heads_on_postgresql() {
    campaign(true).await;
}

#[tokio::test]
async fn a_job_that_rests_goes_on_when_the_heads_clock_is_set_back() {
    if !can_make_namespaces("a clock that is set back") {
        return;
    }
    let (mut site, ahead) = (Site::start(false).await, Fault { kind: Kind::SkewClock, machine: 0 });
    let user = site.portal.user("user1").await;
    site.set(ahead, true).await;
    let service = serde_json::json!({"max_units": 1, "tasks": [{"kind": "service", "command": "true"}]});
    let job = user.submit(service).await;
    job.wait_until(|job| job["subtasks"]["finished"].as_u64() >= Some(3)).await;
    site.set(ahead, false).await;
    let so_far = job.get().await["subtasks"]["finished"].as_u64().unwrap();
    job.wait_until(|job| job["subtasks"]["finished"].as_u64() >= Some(so_far + 3)).await;
}
