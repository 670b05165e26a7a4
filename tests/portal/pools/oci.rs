//! The provider `oci`, against the stand-in only. For a long campaign, set `NODEHOUSE_CRASH_SEEDS=1..50`.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::oci_mock::{Mock, NETWORK_ID, POOL_ID};
use super::*;

async fn start(seed: u64, table: impl FnOnce(&Mock) -> String) -> (Mock, Portal) {
    let setup = Portal::serve();
    let mock = Mock::start(&setup.sandbox, seed).await;
    mock.cloud().add_stranger();
    let pool =
        "[[pool]]\nname = 'burst'\nprovider = 'oci'\nmax = 4\ncores = 1\nmemory_mb = 100\npoll_interval = '100ms'";
    // All of its instances have this address, which therefore tells none from another.
    let shared = "nat_addresses = ['127.0.0.1']";
    let portal = setup
        .config(&format!("{pool}\n{shared}\n[pool.oci]\nendpoint = '{}'\n{}", mock.url, table(&mock)))
        .start()
        .await;
    mock.cloud().user_data = portal.cli(&["pool", "cloud-init", "burst"]).await.ok();
    set(&portal, &["autoscale=false"]).await;
    (mock, portal)
}

/// Waits until nothing is under way, and gives the size.
async fn assert_agreement(mock: &Mock, portal: &Portal) -> usize {
    let is_ready = |it: &Value| it["state"] == "ready";
    let is_calm = |pool: &Value| pool["nodes"].as_array().unwrap().iter().all(is_ready);
    let texts = |all: &[Value], field| BTreeSet::from_iter(all.iter().map(|it| it[field].as_str().unwrap().to_owned()));
    eventually("the portal and the provider agree", async || {
        let (pool, nodes) = (portal.admin.wait_until(POOL, is_calm).await, portal.admin.list(&cluster("/nodes")).await);
        let (members, cloud) = (pool["nodes"].as_array().unwrap(), mock.cloud());
        assert_eq!((&*cloud.instances[0].id, cloud.forged), ("ocid1.instance.oc1..old", 0));
        let own = BTreeSet::from_iter(cloud.instances[1..].iter().map(|it| it.id.clone()));
        let agree = texts(members, "machine") == own
            && texts(members, "name") == texts(&nodes, "name")
            && members.iter().all(|it| it["address"] == "127.0.0.1")
            && cloud.size == own.len() + 1;
        if agree { Ok(own.len()) } else { Err(format!("{pool:#} against {own:?} of {}", cloud.size)) }
    })
    .await
}

#[tokio::test]
async fn a_cluster_network_is_resized_as_an_instance_and_scarcity_is_named() {
    let (mock, portal) =
        start(0, |mock| format!("cluster_network = '{NETWORK_ID}'\n{}", mock.instance_principal())).await;
    // Someone raises the size in Oracle's console.
    mock.cloud().size += 1;
    assert_eq!(assert_agreement(&mock, &portal).await, 1);
    assert_contains(&log(&portal).await, "was not ordered but has the pool's credential");

    mock.cloud().scarcity = (3, "Out of host capacity.");
    assert_eq!(resize(&portal, 4).await, json!(["partial", "no_capacity"]));
    assert_eq!(assert_agreement(&mock, &portal).await, 2);
    mock.cloud().scarcity = (3, "LimitExceeded: standard-e4-core-count");
    mock.cloud().keys.retain(|id, _| !id.starts_with("ST$"));
    assert_eq!(resize(&portal, 3).await, json!(["failed", "quota"]));
    assert_eq!(assert_agreement(&mock, &portal).await, 2);

    mock.cloud().fails_to_terminate = true;
    assert_eq!(resize(&portal, 0).await, json!(["succeeded", null]));
    assert_eq!((assert_agreement(&mock, &portal).await, mock.cloud().launched), (0, 2));
}

#[tokio::test]
async fn errors_throttling_slow_boots_and_restarts_leave_both_sides_agreeing() {
    for seed in crate::crashes::seeds() {
        println!("seed {seed}");
        let mut dice = TestRng::from_seed(RngAlgorithm::ChaCha, &(!seed).to_le_bytes().repeat(4));
        let (mock, mut portal) = start(seed, |mock| format!("instance_pool = '{POOL_ID}'\n{}", mock.api_key())).await;
        mock.cloud().failing_percent = 12;
        mock.cloud().longest_boot_ms = 1500;
        let mut size = 0;
        for _ in 0..8 {
            let nodes = portal.admin.get(POOL).await.ok()["nodes"].take();
            match nodes
                .as_array()
                .unwrap()
                .iter()
                .find(|it| it["state"] == "ready")
                .filter(|_| dice.next_u32().is_multiple_of(2))
            {
                Some(node) => begin(&portal, "replace", json!({"nodes": node["name"]})).await,
                None => {
                    size = (size + 1 + dice.next_u32() % 4) % 5;
                    begin(&portal, "resize", json!({"size": size})).await
                }
            };
            tokio::time::sleep(Duration::from_millis(dice.next_u64() % 2000)).await;
            if dice.next_u32().is_multiple_of(2) {
                portal.restart().await;
            }
        }
        assert_eq!(assert_agreement(&mock, &portal).await, size as usize);
        let operations = portal.admin.list(&format!("{POOL}/operations")).await;
        assert!(operations.iter().all(|it| it["state"] != "running" && it["fault"].is_null()), "{operations:#?}");
        let steps = operations.iter().flat_map(|it| it["steps"].as_array().unwrap());
        assert!(mock.cloud().launched <= steps.filter(|it| it["is_arrival"] == true).count());
    }
}

#[tokio::test]
#[ignore = "needs Oracle's SDK, which is large; docs/development.md has the command"]
async fn oracles_sdk_understands_the_stand_in() {
    let sandbox = Sandbox::new();
    let mock = Mock::start(&sandbox, 0).await;
    mock.cloud().scarcity = (3, "Out of host capacity.");
    let mut python =
        std::process::Command::new(std::env::var("NODEHOUSE_TEST_OCI_PYTHON").expect("it names no Python"));
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/oci-sdk.py"))
        .arg(&mock.url)
        .arg(sandbox.path("oci-key.pem"));
    python.env_clear();
    run(python, "").await.ok();
    let cloud = mock.cloud();
    assert_eq!((cloud.launched, cloud.instances.len(), cloud.size, cloud.forged), (3, 1, 1, 1));
}
