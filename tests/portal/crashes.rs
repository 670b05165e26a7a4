//! `kill -9` at seeded moments of a sweep. For a long campaign, set `NODEHOUSE_CRASH_SEEDS=1..50`.

use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::harness::*;
use crate::queue::{counts, gate, lines_of};

const STEPS: u32 = 1200;
const KILLS: u32 = 12;

pub fn seeds() -> std::ops::RangeInclusive<u64> {
    let range = std::env::var("NODEHOUSE_CRASH_SEEDS").unwrap_or("1..1".into());
    let (first, last) = range.split_once("..").expect("write the seeds as FIRST..LAST");
    first.parse().unwrap()..=last.parse().unwrap()
}

async fn campaign(seed: u64, setup: Setup) {
    println!("seed {seed}");
    let mut dice = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut portal = setup.start().await;
    let mut agents = [portal.add_node("node1", 2).await, portal.add_node("node2", 2).await];
    // Each part of the sweep waits for a kill, so that none comes too late on a fast machine.
    let part = format!("part$(( (NODEHOUSE_VALUE - 1) * {KILLS} / {STEPS} ))");
    let command = format!("{}; echo $NODEHOUSE_VALUE | tee -a ran; sleep 0.01", gate(&portal, &part));
    let task = json!({"command": command, "sweep": {"start": 1, "end": STEPS}});
    let spec = json!({"work_dir": portal.sandbox.path(""), "tasks": [task]});
    let job = portal.user("user1").await.submit(spec).await;
    for kill in 0..KILLS {
        portal.sandbox.write(&format!("part{kill}"), "");
        tokio::time::sleep(Duration::from_millis(dice.next_u64() % (40 + 50 * u64::from(kill)))).await;
        match dice.next_u32() % 5 {
            0 | 1 => portal.restart().await,
            2 | 3 => agents[dice.next_u32() as usize % 2].process.restart(),
            _ => {
                portal.head.kill();
                agents.iter_mut().for_each(|agent| agent.process.restart());
                portal.restart().await;
            }
        }
    }
    assert_eq!(job.wait_for("finished").await["subtasks"], counts(0, 0, STEPS, 0, 0));
    let mut ran: Vec<u32> = lines_of(&portal, "ran").iter().map(|line| line.parse().unwrap()).collect();
    ran.sort_unstable();
    assert_eq!(ran, Vec::from_iter(1..=STEPS));
    assert_eq!(portal.admin.list(&job.path("/tasks/1/attempts?limit=1000")).await.len(), STEPS as usize);
    for subtask in (1..=STEPS).step_by(37) {
        assert_eq!(
            portal.admin.get(&job.path(&format!("/output?subtask={subtask}"))).await.text,
            format!("{subtask}\n")
        );
    }
    until("no keeper is left", async || portal.sandbox.pids("launch").is_empty()).await;
    assert!(portal.admin.list(&cluster("/nodes")).await.iter().all(|node| node["cores_in_use"] == 0));
}

#[tokio::test]
async fn every_subtask_runs_exactly_once_however_head_and_agents_are_killed() {
    for seed in seeds() {
        campaign(seed, Portal::serve()).await;
    }
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn the_same_holds_on_postgresql() {
    for seed in seeds() {
        campaign(!seed, Portal::serve().postgres().await).await;
    }
}
