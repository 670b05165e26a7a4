//! What a site needs to run it for good: the package, two heads, backups, certificates and a proxy.

mod backup;
mod cable;
mod failover;
mod faults;
mod front;
mod install;

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn config_check_names_each_fault_and_makes_nothing() {
    let setup = Portal::serve().tls();
    setup.command();
    assert_contains(&run(setup.head_command("config check"), "").await.ok(), "ok      web.tls_cert_file");
    assert_eq!(setup.sandbox.path("data").read_dir().unwrap().count(), 0);

    for (settings, why) in [
        ("web.public_url = 'https://head'", "it does not name head"),
        ("agents.public_addresses = ['head']", "agents.public_addresses: \"head\" is not a head's address"),
        ("web.listen = '127.0.0.1:1'\nagents.listen = '127.0.0.1:1'", "give each a port of its own"),
    ] {
        let other = Portal::serve().tls().config(settings);
        other.command();
        let Ran { status, stdout, stderr } = run(other.head_command("config check"), "").await;
        assert!(!status.success() && (stdout + &stderr).contains(why), "{why}");
    }

    setup.sandbox.write("portal.key", "");
    let nowhere = setup.sandbox.free_address();
    let setup = setup.config(&format!("submission_filter.program = 'gone'\ndatabase.url = 'postgres://{nowhere}/a'"));
    setup.command();
    let checked = run(setup.head_command("config check"), "").await;
    for fault in ["database: cannot open", "web.tls_cert_file: ", "submission_filter: cannot run"] {
        assert_contains(&checked.stdout, &format!("FAILED  {fault}"));
    }
    assert_contains(&checked.refused(), "3 faults");

    setup.sandbox.write("agent.toml", "heads = ['head']\nprologue = '/no/such'");
    let checked = run(setup.sandbox.nodehouse(&["config", "check", "--agent", "agent.toml"]), "").await;
    assert_contains(&checked.refused(), "2 faults");
}

#[tokio::test]
async fn old_jobs_and_audit_records_go_and_reports_stay_as_they_were() {
    for setup in [Portal::serve(), Portal::serve().postgres().await] {
        let portal = setup.start().await;
        let (_agent, user) = (portal.add_node("cn01", 2).await, portal.user("user1").await);
        let sweep = json!({"name": "ancient", "tasks": [{"command": "true", "sweep": {"start": 1, "end": 5}}]});
        let (old, recent) = (user.submit(sweep).await, user.run("true").await);
        for job in [&old, &recent] {
            job.wait_for("finished").await;
        }
        let usage = async || portal.admin.get("/api/v1/reports/usage").await.ok()["items"].clone();
        let before = usage().await;
        assert_eq!(before[0]["finished_jobs"], 2, "{before}");

        let month_ms = 31 * 86_400_000_u64;
        portal.sql(&format!("UPDATE jobs SET ended_at = ended_at - {month_ms} WHERE id = {}", old.id)).await;
        portal.sql(&format!("UPDATE audit SET at = at - {month_ms} WHERE action = 'person.add'")).await;
        let kept = json!({"kept_job_seconds": 30 * 86400, "kept_audit_seconds": 30 * 86400});
        portal.admin.send(Method::PATCH, "/api/v1/settings", kept).await.ok();
        until("the records are gone", async || !portal.admin.get("/api/v1/audit").await.text.contains("person.add"))
            .await;
        assert_contains(&portal.admin.get("/api/v1/audit").await.text, "job.submit");
        user.get(&old.path("")).await.expect(404);
        assert!(user.list(&cluster("/jobs?q=ancient")).await.is_empty());
        assert_eq!(portal.sql("UPDATE attempts SET cpu_ms = cpu_ms").await, 1);
        assert_eq!(recent.get().await["state"], "finished");
        assert_eq!(usage().await, before);
    }
}
