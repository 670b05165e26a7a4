//! Seeded faults, several at a time, while jobs are submitted and run. `docs/reliability.md` has the method.
//! For a long campaign, set `NODEHOUSE_FAULTS` and `NODEHOUSE_FAULT_SEED`.

mod outside;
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

/// What faults can strike.
trait Target {
    type Fault: Copy + PartialEq + std::fmt::Debug;
    /// The longest pause between two faults.
    const GAP_MS: u64;

    fn draw(&self, dice: &mut impl Rng) -> Self::Fault;
    fn kind(fault: Self::Fault) -> String;
    /// Begins a fault, or ends it.
    async fn set(&mut self, fault: Self::Fault, is_on: bool);
    /// Starts what has died, as systemd would.
    fn revive(&mut self, _lasting: &[Self::Fault]) {}
}

struct Campaign {
    left: u64,
    dice: TestRng,
    tally: BTreeMap<String, u64>,
}

impl Campaign {
    fn new(usual_faults: u64, variant: u64) -> Self {
        let seed = setting("NODEHOUSE_FAULT_SEED", 1) * 2 + variant;
        let dice = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        Self { left: setting("NODEHOUSE_FAULTS", usual_faults), dice, tally: BTreeMap::new() }
    }

    async fn round<T: Target>(&mut self, site: &mut T, is_over: &Cell<bool>) {
        let (mut lasting, rest) = (Vec::<(T::Fault, Instant)>::new(), self.left.saturating_sub(ROUND));
        while self.left > rest || !lasting.is_empty() {
            tokio::time::sleep(Duration::from_millis(100 + self.dice.next_u64() % (T::GAP_MS - 100))).await;
            for (fault, _) in Vec::from_iter(lasting.extract_if(.., |(_, end)| *end <= Instant::now())) {
                site.set(fault, false).await;
            }
            site.revive(&Vec::from_iter(lasting.iter().map(|it| it.0)));
            let fault = site.draw(&mut self.dice);
            if self.left > rest && lasting.len() < AT_ONCE && lasting.iter().all(|it| it.0 != fault) {
                // One in six outlasts a node's patience, and a head's lease.
                let lasts = if self.dice.next_u32().is_multiple_of(6) { 7000 } else { self.dice.next_u64() % 1500 };
                println!("{} {fault:?} for {lasts} ms", jiff::Timestamp::now());
                site.set(fault, true).await;
                lasting.push((fault, Instant::now() + Duration::from_millis(lasts)));
                *self.tally.entry(T::kind(fault)).or_insert(0) += 1;
                self.left -= 1;
            }
        }
        is_over.set(true);
    }
}

async fn campaign(has_postgres: bool) {
    if !can_make_namespaces("the fault campaign") {
        return;
    }
    let mut site = Site::start(has_postgres).await;
    let (mut work, mut campaign) = (Work::new(&site).await, Campaign::new(12, has_postgres.into()));
    while campaign.left > 0 {
        let is_over = Cell::new(false);
        tokio::join!(campaign.round(&mut site, &is_over), work.keep_submitting(&is_over));
        eventually("all work has ended", async || {
            site.revive(&[]);
            work.drain().await
        })
        .await;
        until("no keeper is left", async || site.portal.sandbox.pids("launch").is_empty()).await;
        site.revive(&[]);
        work.check().await;
    }
    println!("PostgreSQL {has_postgres}: {:?}; {:?}", campaign.tally, work.seen);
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
async fn jobs_go_on_and_no_run_ends_before_it_began_when_the_heads_clock_is_set_back() {
    if !can_make_namespaces("a clock that is set back") {
        return;
    }
    let (mut site, ahead) = (Site::start(false).await, Fault { kind: Kind::SkewClock, machine: 0 });
    let user = site.portal.user("user1").await;
    site.set(ahead, true).await;
    let service = serde_json::json!({"max_units": 1, "tasks": [{"kind": "service", "command": "true"}]});
    let job = user.submit(service).await;
    job.wait_until(|job| job["subtasks"]["finished"].as_u64() >= Some(3)).await;
    let cut_short = user.run("echo began; sleep 600").await;
    cut_short.wait_for_output("began").await;
    site.set(ahead, false).await;
    let so_far = job.get().await["subtasks"]["finished"].as_u64().unwrap();
    job.wait_until(|job| job["subtasks"]["finished"].as_u64() >= Some(so_far + 3)).await;

    let path = cut_short.path("/tasks/1/attempts");
    let node = user.list(&path).await[0]["node"].as_str().unwrap().to_owned();
    site.portal.cli(&["node", "offline", "--force", &node]).await.ok();
    let lost = user.list(&path).await.into_iter().find(|it| it["state"] == "lost").unwrap();
    assert_eq!(lost["ended_at"], lost["started_at"]);
}
