//! Incidents and who is told of them, notices, and pauses.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::extract::Path;
use serde_json::{Value, json};

use crate::harness::*;

/// Keeps what is posted to `/hook`. It refuses the first post to `/flaky`, and sends `/moved` on to `/hook`.
pub struct Hooks {
    url: String,
    posts: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Hooks {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let hooks = Self { url: format!("http://{}", listener.local_addr().unwrap()), posts: Arc::default() };
        let posts = hooks.posts.clone();
        let take = async move |Path(path): Path<String>, Json(body): Json<Value>| {
            let mut posts = posts.lock().unwrap();
            let status = match &*path {
                "flaky" if posts.iter().all(|(earlier, _)| earlier != "flaky") => 503,
                "moved" => 307,
                _ => 204,
            };
            posts.push((path, body));
            (http::StatusCode::from_u16(status).unwrap(), [("location", "/hook")])
        };
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/{path}", axum::routing::post(take))).into_future(),
        );
        hooks
    }

    pub fn setting(&self, paths: &[&str]) -> String {
        format!("alerts.webhooks = {:?}", Vec::from_iter(paths.iter().map(|path| format!("{}/{path}", self.url))))
    }

    /// The events about one incident that came to a path.
    fn events(&self, path: &str, incident: &Value) -> Vec<String> {
        let posts = self.posts.lock().unwrap();
        let about = posts.iter().filter(|(to, body)| to == path && body["incident"]["id"] == incident["id"]);
        about.map(|(_, body)| body["event"].as_str().unwrap().into()).collect()
    }

    async fn wait_for(&self, path: &str, incident: &Value, expected: &[&str]) {
        eventually("the webhook is told", async || match self.events(path, incident) {
            events if events == expected => Ok(()),
            events => Err(format!("{events:?}")),
        })
        .await;
    }
}

pub async fn open_incident(portal: &Portal, is_it: impl Fn(&Value) -> bool) -> Value {
    let find = |page: &Value| page["items"].as_array().unwrap().iter().find(|it| is_it(it)).cloned();
    find(&portal.admin.wait_until("/api/v1/incidents?open=true", |page| find(page).is_some()).await).unwrap()
}

pub fn path_of(incident: &Value, rest: &str) -> String {
    format!("/api/v1/incidents/{}{rest}", incident["id"])
}

pub async fn wait_until_over(portal: &Portal, incident: &Value) {
    portal.admin.wait_until(&path_of(incident, ""), |it| it["ended_at"].is_string()).await;
}

pub async fn set(portal: &Portal, settings: Value) {
    portal.admin.send(Method::PATCH, "/api/v1/settings", settings).await.ok();
}

pub const QUICK: &str = "agents.unreachable_after = '6s'";

#[tokio::test]
async fn nodes_that_fail_together_are_one_incident_with_one_alert_and_one_all_clear() {
    let hooks = Hooks::start().await;
    let mut portal = Portal::serve().config(QUICK).config(&hooks.setting(&["hook", "flaky"])).start().await;
    let mut agents = [portal.add_node("cn1", 1).await, portal.add_node("cn2", 1).await];
    let job = portal.user("user1").await.run("sleep 600").await;
    job.wait_for("running").await;
    agents.iter_mut().for_each(|agent| agent.process.signal(Signal::STOP));

    let incident = open_incident(&portal, |it| it["kind"] == "unreachable" && it["nodes"] == "cn[1-2]").await;
    assert_eq!(incident["title"], "2 nodes of main are unreachable");
    assert_contains(&portal.admin.get("/").await.expect(200), "Check that the machine is up");
    hooks.wait_for("flaky", &incident, &["alert", "alert"]).await;
    let are_sent = |it: &Value| it["deliveries"].as_array().unwrap().iter().all(|it| it["sent_at"].is_string());
    portal.admin.wait_until(&path_of(&incident, ""), are_sent).await;
    portal.restart().await;

    let id = incident["id"].to_string();
    assert_contains(&portal.cli(&["alert", "jobs", &id]).await.ok(), "sleep");
    assert_contains(&portal.cli(&["alert", "show", &id]).await.ok(), "cn2 Its agent is silent.");
    let requeued = portal.admin.post(&path_of(&incident, "/requeue"), json!({"jobs": [job.id, 999]})).await.ok();
    assert_eq!(requeued, json!({"done": 1, "refusals": ["Cluster main has no job 999."]}));
    job.wait_for("queued").await;

    agents.iter_mut().for_each(|agent| agent.process.signal(Signal::CONT));
    wait_until_over(&portal, &incident).await;
    hooks.wait_for("hook", &incident, &["alert", "all_clear"]).await;
    assert_contains(&portal.cli(&["logs", "--node", "cn2"]).await.ok(), &format!("incident {id} is over for cn2"));
}

#[tokio::test]
async fn a_silenced_alert_is_off_the_dashboard_and_is_sent_only_if_it_outlasts_its_silence() {
    let hooks = Hooks::start().await;
    let portal = Portal::serve().config(QUICK).config(&hooks.setting(&["hook"])).start().await;
    portal.cli(&["alert", "silence", "--nodes", "cn[1-4]", "--for", "1h", "--reason", "new memory"]).await.ok();
    portal.add_node("cn1", 1).await.process.kill();
    let silenced = open_incident(&portal, |it| it["kind"] == "unreachable").await;
    assert_eq!(silenced["silenced"], true);

    // This one comes later, is not a node's, and is told of.
    set(&portal, json!({"stuck_queue_seconds": 1})).await;
    let job = portal.user("user1").await.run("true").await;
    let stuck = open_incident(&portal, |it| it["kind"] == "stuck_queue").await;
    assert_contains(stuck["detail"].as_str().unwrap(), &format!("job {} waits", job.id));
    hooks.wait_for("hook", &stuck, &["alert"]).await;
    assert_eq!(hooks.events("hook", &silenced), [""; 0]);
    let dashboard = portal.admin.get("/").await.expect(200);
    assert!(dashboard.contains("The queue of main is stuck") && !dashboard.contains("cn1 of main is unreachable"));

    assert_contains(&portal.cli(&["alert", "silences"]).await.ok(), "all alerts on cn[1-4]");
    portal.cli(&["alert", "unsilence", "1"]).await.ok();
    hooks.wait_for("hook", &silenced, &["alert"]).await;
    job.cancel().await.ok();
    hooks.wait_for("hook", &stuck, &["alert", "all_clear"]).await;
    for (bad, field) in [(json!({}), "seconds"), (json!({"seconds": 9, "nodes": "cn[1"}), "nodes")] {
        assert_contains(&portal.admin.post("/api/v1/silences", bad).await.expect(422), field);
    }
}

#[tokio::test]
async fn a_webhook_that_redirects_is_not_followed_and_its_address_stays_secret() {
    let hooks = Hooks::start().await;
    let portal = Portal::serve().config(&hooks.setting(&["moved"])).start().await;
    let tried = portal.admin.post("/api/v1/alert-tests", json!({})).await.expect(200);
    assert!(tried.contains("it answered 307") && !tried.contains("moved"), "{tried}");
    assert!(hooks.posts.lock().unwrap().iter().all(|(path, _)| path == "moved"));
    assert_contains(&portal.cli(&["alert", "test"]).await.refused(), "did not reach everyone");
    let mail = portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"alert_mail": ["ops@example.test"]}));
    assert_contains(&mail.await.expect(422), "[mail]");
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn a_disk_that_fills_is_told_of_by_mail_and_so_is_its_end() {
    use std::process::Command;
    let setup = Portal::serve().config(QUICK).postgres().await;
    let (smtp, inbox) = (setup.sandbox.free_address(), setup.sandbox.path("inbox"));
    let mut server = Command::new("/usr/bin/python3");
    server.args(["-m", "aiosmtpd", "-n", "-d", "-l", &smtp.to_string(), "-c", "aiosmtpd.handlers.Mailbox"]).arg(&inbox);
    let server = setup.sandbox.start("smtp", server);
    let mail = format!("host = '127.0.0.1'\nport = {}\nsecurity = 'none'\nfrom = 'hpc@example.test'", smtp.port());
    let settings = format!("web.public_url = 'http://{}'\n[mail]\n{mail}", setup.web_address);
    let portal = setup.config(&settings).start().await;
    server.wait_for_log("is listening").await;
    set(&portal, json!({"alert_mail": ["ops@example.test"]})).await;

    let disk = portal.sandbox.shared_folder("disk");
    let mount = format!("mount -t tmpfs -o size=20m none {}", disk.display());
    let agent = crate::diagnostics::machine(&portal, "cn1", &mount, &format!("disks = [{disk:?}]")).await;
    let file = format!("/proc/{}/root{}/file", agent.process.pid(), disk.display());
    std::fs::write(&file, vec![0; 19 << 20]).unwrap();
    let incident = open_incident(&portal, |it| it["kind"] == "full_disk" && it["nodes"] == "cn1").await;
    let mails = async |count| {
        eventually("the mail has come", async || {
            let texts =
                inbox.join("new").read_dir().unwrap().map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap());
            let texts: Vec<_> = texts.map(|text| text.replace("=\n", "")).filter(|text| text.contains("cn1")).collect();
            if texts.len() == count { Ok(texts.concat()) } else { Err(texts.concat()) }
        })
        .await
    };
    let alert = mails(1).await;
    for part in
        ["A disk is nearly full on cn1 of main", "95% full", "Free space", &format!("/alerts/{}", incident["id"])]
    {
        assert_contains(&alert, part);
    }
    std::fs::remove_file(file).unwrap();
    assert_contains(&mails(2).await, "All clear: A disk");
}

#[tokio::test]
async fn a_notice_shows_between_its_dates_at_sign_in_and_on_dashboards() {
    let portal = Portal::serve().start().await;
    let user = portal.user("user1").await;
    portal.cli(&["notice", "post", "점검 <b>on Friday</b>"]).await.ok();
    portal.cli(&["notice", "post", "Not yet", "--from", "2999-01-01T00:00Z"]).await.ok();
    let late = json!({"text": "Too late", "until": "2001-01-01T00:00:00Z"});
    assert_contains(&portal.admin.post("/api/v1/notices", late).await.expect(422), "never be shown");
    for page in [portal.anonymous.get("/login").await, user.get("/").await] {
        let page = page.expect(200);
        assert!(page.contains("점검 &#60;b&#62;on Friday") && !page.contains("Not yet"), "{page}");
    }
    assert_eq!((user.list("/api/v1/notices").await.len(), portal.admin.list("/api/v1/notices").await.len()), (1, 2));
    portal.cli(&["notice", "remove", "1"]).await.ok();
    assert!(!portal.anonymous.get("/login").await.expect(200).contains("Friday"));
}

#[tokio::test]
async fn a_pause_outlasts_a_restart_and_users_see_its_reason() {
    let mut portal = Portal::serve().start().await;
    let _agent = portal.add_node("cn1", 1).await;
    let user = portal.user("user1").await;
    assert_contains(&portal.admin.post(&cluster("/pause"), json!({"starts": true})).await.expect(422), "reason");
    portal.cli(&["cluster", "pause", "--starts", "--reason", "The cooling failed"]).await.ok();
    portal.restart().await;
    let job = user.run("true").await;
    job.wait_until(|job| job["reason"].as_str().unwrap().contains("The cooling failed")).await;
    assert_contains(&user.get("/jobs/new").await.expect(200), "Job starts are paused on main: The cooling failed");

    portal.cli(&["cluster", "pause", "--submissions", "--reason", "Upgrade"]).await.ok();
    job.wait_for("finished").await;
    let refusal = user.post(&cluster("/jobs"), json!({"tasks": [{"command": "true"}]})).await.expect(409);
    assert_contains(&refusal, "Job submissions are paused on main: Upgrade");
    portal.cli(&["cluster", "resume"]).await.ok();
    user.run("true").await.wait_for("finished").await;
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn an_administrator_posts_pauses_checks_and_works_through_an_incident() {
    let portal = Portal::serve().config(QUICK).start().await;
    let agents = [portal.add_node("cn1", 1).await, portal.add_node("cn2", 1).await];
    let user = portal.user("user1").await;
    for _ in &agents {
        user.run("sleep 600").await.wait_for("running").await;
    }
    portal.add_user("admin1", &["admin"], Some(&me())).await;
    portal
        .browse("alerts", json!({"password": PASSWORD, "agents": agents.each_ref().map(|it| it.process.pid())}))
        .await;
}
