//! What agents measure, and the GPUs that they find. `nvml.c` stands in for NVIDIA's library.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// Heartbeats come each second.
pub const BRISK: &str = "agents.unreachable_after = '6s'";

/// The agent's setting for the stand-in, built with a macro defined.
pub async fn with_nvml(portal: &Portal, variant: &str) -> String {
    let (mut build, library) = (Command::new("cc"), portal.sandbox.path(&format!("nvml-{variant}.so")));
    build.args([
        "-shared",
        "-fPIC",
        &format!("-D{variant}"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/portal/nvml.c"),
    ]);
    build.arg("-o").arg(&library);
    run(build, "").await.ok();
    format!("nvml_library = '{}'\n", library.display())
}

async fn command(portal: &Portal, name: &str, settings: &str) -> Command {
    let (mut command, file) = (portal.agent_command(name, 4, &portal.join_token().await), format!("{name}.toml"));
    portal.sandbox.write(&file, settings);
    command.arg("--config").arg(portal.sandbox.path(&file));
    command
}

pub async fn join_with(portal: &Portal, name: &str, settings: &str) -> Agent {
    portal.join(name, command(portal, name, settings).await).await
}

async fn node_where(portal: &Portal, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    portal.admin.wait_until(&cluster(&format!("/nodes/{name}")), wanted).await
}

#[tokio::test]
async fn gpus_and_mig_instances_are_found_and_measured() {
    let portal = Portal::serve().config(BRISK).start().await;
    let _agent = join_with(&portal, "gpu1", &with_nvml(&portal, "SOUND").await).await;
    let node = node_where(&portal, "gpu1", |node| node["gpu_readings"] != json!([])).await;
    let found = json!([
        {"id": "GPU-aaaa", "model": "NVIDIA L40S", "memory_mb": 46068, "files": ["/dev/nvidia4"]},
        {"id": "MIG-cccc", "model": "NVIDIA A100-SXM4-40GB MIG 3g.20gb", "memory_mb": 19968, "files": []},
        {"id": "MIG-dddd", "model": "NVIDIA A100-SXM4-40GB MIG 1g.5gb", "memory_mb": 4864, "files": []},
    ]);
    assert_eq!(node["gpu_devices"], found);
    let measured = json!([
        {"device": 0, "busy_percent": 73, "memory_used_mb": 11517, "memory_mb": 46068},
        {"device": 1, "busy_percent": null, "memory_used_mb": 4992, "memory_mb": 19968},
        {"device": 2, "busy_percent": null, "memory_used_mb": 1216, "memory_mb": 4864},
    ]);
    assert_eq!(node["gpu_readings"], measured);
}

#[tokio::test]
async fn the_settings_gpus_take_the_place_of_the_drivers() {
    let portal = Portal::serve().config(BRISK).start().await;
    let stated = "[[gpu]]\nid = 'other'\nmodel = 'MI300X'\n[[gpu]]\nid = '0'\nmodel = 'L40S'\nmemory_mb = 1024";
    let _agent = join_with(&portal, "gpu1", &(with_nvml(&portal, "SOUND").await + stated)).await;
    let node = node_where(&portal, "gpu1", |node| node["gpu_readings"] != json!([])).await;
    assert_eq!(node["gpu_devices"][0]["model"], "MI300X");
    assert_eq!(node["gpu_devices"][1], json!({"id": "0", "model": "L40S", "memory_mb": 1024, "files": []}));
    assert_eq!(
        node["gpu_readings"],
        json!([{"device": 1, "busy_percent": 73, "memory_used_mb": 11517, "memory_mb": 46068}])
    );

    for (settings, cause) in [
        ("[[gpu]]\n[[gpu]]\nid = '0'", "two GPUs have the id \"0\""),
        ("[[gpu]]\nid = '0,1'", "a [[gpu]] of its own"),
        ("[[gpu]]\nmemory = 5", "unknown field `memory`"),
    ] {
        assert_contains(&run(command(&portal, "gpu2", settings).await, "").await.stderr, cause);
    }
}

#[tokio::test]
async fn a_driver_that_fails_or_hangs_stops_no_other_reading() {
    let portal = Portal::serve().config(BRISK).start().await;
    let broken = join_with(&portal, "broken", &with_nvml(&portal, "BROKEN").await).await;
    let settings = with_nvml(&portal, "HANGS").await + &format!("disks = ['{}']", portal.sandbox.path("").display());
    let _hanging = join_with(&portal, "hanging", &settings).await;

    let node = node_where(&portal, "broken", |node| node["cpu_percent"].is_number()).await;
    assert_eq!(node["gpu_devices"], json!([]));
    assert_contains(&broken.process.log(), "NVIDIA's library does not start (Driver Not Loaded)");

    let node = node_where(&portal, "hanging", |node| node["cpu_percent"].is_number()).await;
    assert_eq!((node["gpu_devices"].as_array().unwrap().len(), &node["gpu_readings"]), (3, &json!([])));
    let mut df = Command::new("df");
    df.args(["--block-size=1M", "--output=used,avail"]).arg(portal.sandbox.path(""));
    let size_mb: u64 = run(df, "").await.ok().split_whitespace().filter_map(|word| word.parse::<u64>().ok()).sum();
    assert!(node["disks"][0]["size_mb"].as_u64().unwrap().abs_diff(size_mb) <= size_mb / 100 + 2, "{size_mb} {node}");
}
