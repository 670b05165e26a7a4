use serde_json::{Value, json};

use crate::harness::*;
use crate::queue::{gate, lines_of, wait_for_reason};

async fn on_head(portal: &Portal, command: &str) -> Ran {
    run(portal.head_command(command), "").await
}

/// Changes the head's settings file.
fn set_database(portal: &Portal, url: Option<&str>) {
    let mut settings: toml::Table = std::fs::read_to_string(portal.sandbox.path("head.toml")).unwrap().parse().unwrap();
    settings.remove("database");
    settings
        .extend(url.map(|url| format!("database.url = '{url}'").parse::<toml::Table>().unwrap()).unwrap_or_default());
    portal.sandbox.write("head.toml", settings.to_string());
}

fn empty_data_folder(portal: &Portal) {
    portal.sandbox.path("data").read_dir().unwrap().for_each(|it| std::fs::remove_file(it.unwrap().path()).unwrap());
}

async fn resume(portal: &Portal) {
    until("it resumes", async || portal.cli(&["cluster", "resume"]).await.status.success()).await;
}

#[tokio::test]
async fn a_site_moves_to_postgresql_and_back_while_a_job_runs() {
    let mut portal = Portal::serve().start().await;
    portal.sandbox.shared_folder("backups");
    let (_agent, user) = (portal.add_node("cn01", 1).await, portal.user("user1").await);
    let done = user.submit(json!({"name": "解析 'a'", "tasks": [{"command": r"printf 'a\0\377b'"}]})).await;
    done.wait_for("finished").await;
    let running = user.run(&format!("echo began; {}; echo ended", gate(&portal, "go"))).await;
    running.wait_for_output("began").await;
    let waiting = user.run("true").await;
    let stored = async |portal: &Portal| -> Vec<Value> {
        let paths = [done.path(""), done.path("/history"), done.path("/tasks/1/attempts"), "/api/v1/settings".into()];
        let mut seen = vec![json!(done.output().await), json!(user.list(&cluster("/jobs?q=解析")).await.len())];
        for path in paths {
            seen.push(portal.admin.get(&path).await.ok());
        }
        seen
    };
    let before = stored(&portal).await;

    for url in [Some(new_database().await), None] {
        portal.head.kill();
        assert_contains(&on_head(&portal, "backup backups/site.gz").await.ok(), "keep it private");
        set_database(&portal, url.as_deref());
        if url.is_some() {
            assert_contains(&on_head(&portal, "serve").await.refused(), "Restore a backup of that first");
        }
        empty_data_folder(&portal);
        on_head(&portal, "restore backups/site.gz").await.ok();
        portal.restart().await;
        assert_eq!(stored(&portal).await, before);
        assert!(!portal.admin.list("/api/v1/logs?q=Submitted").await.is_empty());
        portal.user(if url.is_some() { "user2" } else { "user3" }).await;
    }
    portal.sandbox.write("go", "");
    running.wait_for("finished").await;
    assert_eq!(running.output().await, "began\nended\n");
    wait_for_reason(&waiting, "restored from a backup").await;
    resume(&portal).await;
    waiting.wait_for("finished").await;
    assert_eq!(user.run("true").await.id, waiting.id + 1);
}

#[tokio::test]
async fn after_a_restore_nothing_runs_again_until_the_nodes_are_heard_and_an_administrator_agrees() {
    let mut portal = Portal::serve().start().await;
    let (backups, ran) = (portal.sandbox.shared_folder("backups"), portal.sandbox.path("ran"));
    let (mut agent, user) = (portal.add_node("cn01", 1).await, portal.user("user1").await);
    let job = user.run(&format!("echo >>{}; {}", ran.display(), gate(&portal, "go"))).await;
    until("it runs", async || ran.exists()).await;
    on_head(&portal, "backup backups/site.gz").await.ok();
    assert_contains(&on_head(&portal, "backup data/bulk.sqlite").await.refused(), "is not a backup");
    let file = backups.join("site.gz");
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&file.metadata().unwrap()) & 0o777, 0o600);
    portal.sandbox.write("go", "");
    job.wait_for("finished").await;
    let later = portal.admin.new_token("later").await;
    assert_contains(&on_head(&portal, "restore backups/site.gz").await.refused(), "the store is not empty");
    until("the node has let go of it", async || portal.sandbox.pids("launch").is_empty()).await;
    agent.process.kill();
    portal.head.kill();

    empty_data_folder(&portal);
    let as_root = portal.sandbox.nodehouse(&["restore", "backups/site.gz", "--config", "head.toml"]);
    assert_contains(&run(as_root, "").await.refused(), "Run this as that account");
    let whole = std::fs::read(&file).unwrap();
    let flipped = [&whole[..whole.len() - 6], &[!whole[whole.len() - 6]], &whole[whole.len() - 5..]].concat();
    for (bytes, why) in
        [(&whole[..whole.len() * 9 / 10], "cut short"), (&flipped, "damaged"), (b"text", "not a file that")]
    {
        portal.sandbox.write("broken.gz", bytes);
        assert_contains(&on_head(&portal, "restore broken.gz").await.refused(), why);
    }
    on_head(&portal, "restore backups/site.gz").await.ok();
    portal.restart().await;
    portal.anonymous.with_token(&later).get("/api/v1/me").await.expect(401);
    assert_contains(&portal.cli(&["cluster", "resume"]).await.refused(), "Nothing has been heard of cn01");

    agent.process.restart();
    // The node may have kept the result, if it was killed before it heard that this was stored.
    let seen = job.wait_until(|job| job["subtasks"]["running"] == 0).await;
    assert_eq!(lines_of(&portal, "ran").len(), 1);
    resume(&portal).await;
    job.wait_for("finished").await;
    assert_eq!(lines_of(&portal, "ran").len(), if seen["subtasks"]["finished"] == 1 { 1 } else { 2 });
}
