use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use serde_json::json;

use super::*;

/// Takes webhooks, and notes the job, the event and the job's state of each. It refuses the first for a job named `flaky`.
pub async fn receiver(portal: &Portal) -> (String, Arc<Mutex<Vec<Value>>>) {
    let (heard, has_refused) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(false)));
    let notes = heard.clone();
    let take = move |axum::Json(body): axum::Json<Value>| async move {
        if body["job"]["name"] == "flaky" && !std::mem::replace(&mut *has_refused.lock().unwrap(), true) {
            return StatusCode::BAD_GATEWAY;
        }
        notes.lock().unwrap().push(json!([body["job"]["id"], body["event"], body["job"]["state"]]));
        StatusCode::OK
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(take)).into_future());
    let url = format!("http://{host}/hook");
    let spec = json!({"script": "true", "notify": {"on_end": true, "webhook": url}});
    let (field, why) = refusal(portal.user("asker1").await.post(&cluster("/jobs"), spec).await);
    assert!(field == "notify.webhook" && why.starts_with("This site allows no webhooks"), "{why}");
    portal.admin.send(Method::PATCH, "/api/v1/settings", json!({"webhook_hosts": [host]})).await.ok();
    (url, heard)
}

#[tokio::test]
async fn a_webhook_is_called_once_at_the_start_and_once_at_the_end_also_across_a_restart() {
    let mut portal = Portal::up().cores(1).start().await;
    let (url, heard) = receiver(&portal).await;
    let count = async |count| until("the webhook is called", async || heard.lock().unwrap().len() >= count).await;
    let spec = |name, script: &str, url: &str| json!({"name": name, "script": script, "notify": {"on_start": true, "on_end": true, "webhook": url}});
    let own = &portal.admin.url;
    for other in [own.clone(), format!("{}@{}", url.trim_end_matches("/hook"), own.trim_start_matches("http://"))] {
        assert_contains(&refused(&portal.admin, spec("other", "true", &other)).await.1, "allows webhooks only to");
    }

    let long = portal.admin.submit(spec("long", "sleep 600", &url)).await;
    count(1).await;
    // Once this is heard of, the first call has been crossed off.
    let unstarted = portal.admin.submit(spec("flaky", "true", &url)).await;
    unstarted.cancel().await.ok();
    let history = async || json!(portal.admin.list(&unstarted.path("/history")).await).to_string();
    until("the failure is told of", async || history().await.contains("was not sent: it answered 502")).await;

    portal.restart().await;
    count(2).await;
    long.cancel().await.ok();
    count(3).await;
    long.command("requeue", json!({})).await.ok();
    long.cancel().await.ok();
    count(4).await;
    let ended = |job: &Job| json!([job.id, "ended", "canceled"]);
    assert_eq!(
        *heard.lock().unwrap(),
        [json!([long.id, "started", "running"]), ended(&unstarted), ended(&long), ended(&long)]
    );
}

#[cfg(feature = "lab")]
#[tokio::test]
async fn mail_goes_to_the_owner_or_to_the_address_that_a_script_names() {
    let setup = Portal::up();
    let (smtp, inbox) = (setup.sandbox.free_address(), setup.sandbox.path("inbox"));
    let mut server = std::process::Command::new("/usr/bin/python3");
    server.args(["-m", "aiosmtpd", "-n", "-d", "-l", &smtp.to_string(), "-c", "aiosmtpd.handlers.Mailbox"]).arg(&inbox);
    let server = setup.sandbox.start("smtp", server);
    let mail = format!("host = '127.0.0.1'\nport = {}\nsecurity = 'none'\nfrom = 'hpc@example.test'", smtp.port());
    let settings = format!("web.public_url = 'http://{}'\n[mail]\n{mail}", setup.web_address);
    let portal = setup.config(&settings).start().await;
    server.wait_for_log("is listening").await;
    let (user, unreachable) = (portal.user("user1").await, portal.user("user2").await);
    portal.admin.send(Method::PATCH, "/api/v1/users/user1", json!({"mail": "user1@example.test"})).await.ok();

    let failing = json!({"name": "wing", "script": "echo no mesh >&2; exit 3", "notify": {"on_end": true}});
    user.submit(failing.clone()).await;
    user.submit(json!({"script": "#SBATCH --mail-type=BEGIN --mail-user=team@example.test\ntrue"})).await;
    let mails = eventually("two mails have come", async || {
        let files = std::fs::read_dir(inbox.join("new")).unwrap();
        let mails: Vec<_> = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
        Some(mails).filter(|mails| mails.len() == 2).ok_or_else(|| portal.head.log())
    });
    let mails = mails.await;
    let to = |address: &str| mails.iter().find(|mail| mail.contains(&format!("To: {address}"))).unwrap();
    for part in ["Subject: Job 1 failed: wing", "no mesh", "/clusters/main/jobs/1"] {
        assert_contains(to("user1@example.test"), part);
    }
    assert_contains(to("team@example.test"), "Subject: Job 2 started");
    let job = unreachable.submit(failing).await;
    unreachable.wait_until(&job.path("/history"), |it| it.to_string().contains("user2 has no mail address")).await;
    assert_eq!(refused(&user, json!({"script": "true", "notify": {"mail": "a, b"}})).await.0, "notify.mail");
}
