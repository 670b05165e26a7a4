//! The portal's certificate, and nginx in front of it.

use std::process::Command;

use serde_json::json;

use super::failover::Partner;
use crate::harness::*;

#[tokio::test]
async fn a_renewed_certificate_is_served_without_a_restart() {
    let portal = Portal::serve().tls().start().await;
    let renewed = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    portal.sandbox.write("portal.pem", renewed.cert.pem());
    portal.head.wait_for_log("the former certificate stays in use").await;
    portal.admin.get("/api/v1/me").await.ok();

    portal.sandbox.write("portal.key", renewed.signing_key.serialize_pem());
    portal.head.wait_for_log("serving the new certificate").await;
    Client::new(&portal.admin.url, Some(renewed.cert.pem().as_bytes())).get("/healthz").await.expect(200);
}

#[tokio::test]
async fn the_example_for_nginx_carries_pages_shells_files_and_apps_to_whichever_head_is_active() {
    let setup = Portal::serve().postgres().await;
    let (secure, plain) = (setup.sandbox.free_address(), setup.sandbox.free_address());
    let settings = format!(
        "[web]\npublic_url = 'https://{secure}'\napps_url = 'https://*.apps.example.org'\ntrusted_proxies = ['127.0.0.1']"
    );
    let mut portal = setup.config(&settings).start().await;
    let partner = Partner::of(&portal).await;
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    portal.sandbox.write("portal.pem", made.cert.pem());
    portal.sandbox.write("portal.key", made.signing_key.serialize_pem());
    // The tests' client for WebSockets has no TLS, so it gets a port of its own.
    let example = include_str!("../../../config/nginx.conf")
        .replace("head1.example.org:7411", &portal.web_address.to_string())
        .replace("head2.example.org:7411", &partner.web_address.to_string())
        .replace("listen 443", &format!("listen {plain}; listen {secure}"))
        .replace("/etc/nginx/portal", "portal");
    let whole =
        format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off;\n{example}}}");
    let mut nginx = Command::new("/usr/sbin/nginx");
    nginx
        .args(["-e", "stderr", "-p"])
        .arg(portal.sandbox.path(""))
        .arg("-c")
        .arg(portal.sandbox.write("nginx.conf", whole));
    let _nginx = portal.sandbox.start("nginx", nginx);
    until("nginx listens", async || std::net::TcpStream::connect(secure).is_ok()).await;

    let invitation = portal.admin.post(&cluster("/join-tokens"), json!({"roles": ["compute", "login"]})).await.ok();
    let _agent = portal.join("cn01", portal.agent_command("cn01", 2, invitation["token"].as_str().unwrap())).await;
    portal.bring_online("cn01").await;
    portal.user("user1").await;
    let front = Client::new(&format!("https://{secure}"), Some(made.cert.pem().as_bytes()));
    let signed_in = front.try_sign_in("user1", PASSWORD).await;
    assert_contains(signed_in.header("set-cookie"), "Secure");
    let user = front.with_cookie_from(&signed_in);

    let mut events = user.request(Method::GET, "/events?topics=jobs").send().await.unwrap();
    let mut through_plain = front.with_token(&user.new_token("a").await);
    through_plain.url = format!("http://{plain}");
    assert_eq!(through_plain.shell(json!({})).await.ask("echo $((6 * 7))").await, "42");
    let file = portal.sandbox.path("large");
    let upload = user.request(Method::PUT, &format!("/api/v1/files/content?path={}", file.display()));
    Reply::to(upload.body(vec![b'x'; 3 << 20])).await.ok();
    assert_eq!(file.metadata().unwrap().len(), 3 << 20);
    let path = std::env::var("PATH").unwrap();
    let launch = user.serve(&format!("PATH='{path}' {} $PORT", portal.sandbox.web_app())).await;
    launch.wait_for("ready").await;
    let seen = through_plain.with("host", &launch.host).get("/seen").await.ok();
    assert_eq!(seen["headers"]["host"], launch.host);
    assert!(events.chunk().await.unwrap().is_some());
    launch.stop().await;
    launch.wait_for("ended").await;

    portal.head.kill();
    user.wait_until("/api/v1/me", |me| me["name"] == "user1").await;
}
