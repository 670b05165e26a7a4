//! The provider `command`, with programs whose machines are files and agents.

use std::process::Command;

use serde_json::json;

use super::*;

/// Writes the programs of a pool, as bash that runs in the sandbox, and gives their table.
pub fn programs(sandbox: &Sandbox, create: &str, list: &str, delete: &str) -> String {
    sandbox.shared_folder("machines");
    let program = |(name, body): (&str, &str)| {
        let text =
            sandbox.write(&format!("{name}.txt"), format!("#!/bin/bash\ncd {}\n{body}\n", sandbox.path("").display()));
        assert!(Command::new("install").arg(text).arg(sandbox.path(name)).status().unwrap().success());
        format!("{name} = '{name}'\n")
    };
    format!("[pool.command]\n{}", [("create", create), ("list", list), ("delete", delete)].map(program).concat())
}

const CREATE: &str = r#"
cat >user-data
for name; do
    echo "$name" >>created
    until [ -e go ]; do sleep 0.05; done
    [ "$(ls machines | wc -l)" -lt "$(cat capacity)" ] || { echo "no host is free" >&2; exit 10; }
    if [ -e dud ]; then touch "machines/$name"; continue; fi
    # As systemd does.
    (trap 'kill $!; exit' TERM; for _ in {1..20}; do
        ./nodehouse agent --config /dev/null --head "$NODEHOUSE_HEADS" --name "$name" --cores 1 --data "$PWD/$name" \
            --socket "$PWD/$name.sock" &
        wait $! || sleep 0.2
    done) </dev/null &>>agents.log &
    echo $! >"machines/$name"
done"#;
const LIST: &str = r#"[ ! -e outage ] || { echo "try later" >&2; exit 75; }; ls machines | sed "s/$/ $(cat address)/""#;
const DELETE: &str =
    r#"for name; do echo "$name" >>deleted; xargs -r kill <"machines/$name"; rm -rf "machines/$name" "$name"; done"#;

#[tokio::test]
async fn a_sites_programs_are_asked_once_and_their_faults_are_told_apart() {
    let setup = Portal::up().nodes(0);
    let table = programs(&setup.sandbox, CREATE, LIST, DELETE);
    for (file, text) in [("machines/burst-01", ""), ("capacity", "3"), ("address", "127.0.0.1")] {
        setup.sandbox.write(file, text);
    }
    let pool =
        "[[pool]]\nname = 'burst'\nprovider = 'command'\nmax = 4\ncores = 1\nmemory_mb = 100\npoll_interval = '100ms'";
    let mut portal = setup.config(&format!("{pool}\n{table}")).start().await;
    set(&portal, &["autoscale=false"]).await;
    portal.admin.wait_until(POOL, |pool| pool["strangers"] == json!(["burst-01"])).await;

    let growth = begin(&portal, "resize", json!({"size": 1})).await;
    until("create runs", async || !lines_of(&portal, "created").is_empty()).await;
    portal.sandbox.write("outage", "");
    portal.restart().await;
    portal.admin.wait_until(POOL, |pool| pool["fault"]["detail"] == "list said: try later").await;
    std::fs::remove_file(portal.sandbox.path("outage")).unwrap();
    portal.admin.wait_until(POOL, |pool| pool["fault"].is_null()).await;
    portal.sandbox.write("go", "");
    assert_eq!(end_of(&portal, &growth).await["state"], "succeeded");
    assert_eq!(lines_of(&portal, "created"), ["burst-02"]);

    let text = portal.cli(&["pool", "cloud-init", "burst"]).await.ok();
    assert_eq!(std::fs::read_to_string(portal.sandbox.path("user-data")).unwrap(), text);
    let token = text.split("NODEHOUSE_JOIN=").nth(1).unwrap().lines().next().unwrap();
    let refusal = async |name| {
        let mut agent = portal.sandbox.nodehouse(&["agent", "--join", token, "--name", name, "--data", "other"]);
        agent.args(["--socket", "other.sock", "--head", &portal.agent_address.to_string()]);
        run(agent, "").await.refused()
    };
    assert_contains(&refusal("burst-01").await, "did not order this machine");
    assert_contains(&refusal("burst-02").await, "A node named burst-02 exists");

    assert_eq!(resize(&portal, 3).await, json!(["partial", "no_capacity"]));
    assert_contains(&log(&portal).await, "The provider is out of capacity: create said: no host is free.");
    for (file, text) in [("capacity", "9"), ("dud", ""), ("address", "192.0.2.1")] {
        portal.sandbox.write(file, text);
    }
    let growth = begin(&portal, "resize", json!({"size": 3})).await;
    wait_for_members(&portal, "burst-02 ready, burst-03 ready, burst-05 booting").await;
    assert_contains(&refusal("burst-05").await, "lists no such machine at this address");
    set(&portal, &["join_seconds=1"]).await;
    assert_eq!(end_of(&portal, &growth).await["fault"]["kind"], "never_joined");
    portal.cli(&["pool", "cloud-init", "burst", "--renew"]).await.ok();
    assert_contains(&refusal("burst-05").await, "does not know this join token");

    wait_for_members(&portal, "burst-02 ready, burst-03 ready").await;
    assert_eq!(resize(&portal, 0).await, json!(["succeeded", null]));
    let mut deleted = lines_of(&portal, "deleted");
    deleted.sort();
    assert_eq!(deleted, ["burst-02", "burst-03", "burst-05"]);
}
