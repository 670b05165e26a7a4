//! What passes between a browser and an app, and who is kept out.

use futures_util::{SinkExt, StreamExt};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

use super::{reason, start};
use crate::harness::*;
use crate::slurm::lab::{Slurm, connect};

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

/// One host name for all apps.
pub fn sharing_a_host(setup: Setup) -> Setup {
    let port = setup.web_address.port();
    setup.config(&format!("[web]\npublic_url = 'http://127.0.0.1:{port}'\napps_url = 'http://apps.localhost:{port}'"))
}

/// A refusal is its status.
async fn socket(app: &Client, path: &str) -> Result<Socket, u16> {
    let plain = app.request(Method::GET, path).build().unwrap();
    let mut request = plain.url().as_str().replacen("http", "ws", 1).into_client_request().unwrap();
    request.headers_mut().extend(plain.headers().clone());
    match tokio_tungstenite::connect_async(request).await {
        Err(Error::Http(refusal)) => Err(refusal.status().as_u16()),
        other => Ok(other.unwrap().0),
    }
}

/// Requests, both directions of a stream, and a WebSocket; and then the end of each with the sign-in.
async fn carries_everything_until_sign_out(portal: &Portal, user: &Client, launch: &Launch) {
    launch.wait_for("ready").await;
    let (app, at) = (launch.connect(portal).await, |rest| format!("{}{rest}", launch.base));
    assert_eq!(app.get(&at("a%20b/seen?x=%2F")).await.ok()["url"], "/a%20b/seen?x=%2F");
    assert_eq!(app.get(&at("large")).await.expect(200).len(), 16 << 20);

    // Each piece comes back before the next is sent.
    let (mut upload, pieces) = tokio::io::duplex(64);
    let body = reqwest::Body::wrap_stream(tokio_util::io::ReaderStream::new(pieces));
    upload.write_all(b"1").await.unwrap();
    let mut echo = app.request(Method::POST, &at("echo")).body(body).send().await.unwrap();
    assert_eq!(echo.chunk().await.unwrap().unwrap(), "1");
    upload.write_all(b"2").await.unwrap();
    assert_eq!(echo.chunk().await.unwrap().unwrap(), "2");
    drop(upload);
    assert_eq!(echo.chunk().await.unwrap(), None);

    let mut events = app.request(Method::GET, &at("events")).send().await.unwrap();
    assert_eq!(events.chunk().await.unwrap().unwrap(), "data: first\n\n");
    let mut talk = socket(&app, &at("talk")).await.unwrap();
    talk.send(Message::text("hello")).await.unwrap();
    assert_eq!(talk.next().await.unwrap().unwrap(), Message::text("hello"));

    user.form("/logout", &[]).await.expect(303);
    app.post(&at("seen"), json!({})).await.expect(401);
    assert!(!events.chunk().await.unwrap_err().is_timeout());
    assert!(tokio::time::timeout(PATIENCE, talk.next()).await.unwrap().is_none_or(|end| end.is_err()));
}

#[tokio::test]
async fn a_launch_has_a_host_of_its_own_which_carries_everything() {
    let (portal, server) = start(Portal::up()).await;
    let user = portal.user("user1").await;
    let launch = user.serve(&server).await;
    assert_eq!(
        format!("{}{}", launch.host, launch.base),
        format!("{}.localhost:{}/", launch.id, portal.web_address.port())
    );
    carries_everything_until_sign_out(&portal, &user, &launch).await;
}

#[tokio::test]
async fn on_slurm_a_relay_in_the_job_carries_everything_also_after_a_restart() {
    let slurm = Slurm::start("").await;
    let setup = sharing_a_host(Portal::serve().config(&slurm.entry("200ms")));
    let server = format!("{} $PORT", setup.sandbox.web_app());
    let (mut portal, _agent) = connect(setup).await;
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let (launch, broken) = (user.serve(&server).await, user.serve("no-such-server").await);
    assert_contains(broken.wait_for("failed").await["last_lines"].as_str().unwrap(), "command not found");
    launch.wait_for("ready").await;
    portal.restart().await;
    let app = launch.connect(&portal).await;
    let seen = app.wait_until(&format!("{}seen", launch.base), |_| true).await;
    assert_eq!((&seen["uid"], &seen["env"]["SLURM_JOB_ID"]), (&json!(42001), &json!(launch.job.id.to_string())));
    carries_everything_until_sign_out(&portal, &user, &launch).await;

    let user = portal.anonymous.sign_in("user1", PASSWORD).await;
    user.post(&launch.path("/stop"), json!({})).await.ok();
    assert_eq!(reason(&user.wait_until(&launch.path(""), |it| it["state"] == "ended").await), "You stopped it.");
    assert_contains(&user.job(launch.job.id).output().await, "listening");
    user.delete(&launch.path("")).await.ok();
    assert!(!std::fs::exists(seen["env"]["NODEHOUSE_APP_DIR"].as_str().unwrap()).unwrap());
}

#[tokio::test]
async fn only_the_owner_gets_in_and_only_from_the_apps_own_pages() {
    let (portal, server) = start(Portal::up().cores(2)).await;
    let (owner, other) = (portal.user("user1").await, portal.user("user2").await);
    let (launch, others) = (owner.serve(&server).await, other.serve(&server).await);
    launch.wait_for("ready").await;
    let (app, at_app) = (launch.connect(&portal).await, |client: &Client| client.with("host", &launch.host));

    // Neither the portal's cookie nor another launch's pass counts here, and no role does.
    for client in [&portal.anonymous, &owner, &others.connect(&portal).await] {
        at_app(client).post("/seen", json!({})).await.expect(401);
    }
    at_app(&portal.admin).get("/seen").await.expect(404);
    let knocked = at_app(&portal.anonymous).get("/seen").await;
    let way_in = split(knocked.header("location")).1;
    other.get(&way_in).await.expect(404);
    // A ticket is of no use to a browser that did not ask for it.
    let ticket = split(owner.get(&way_in).await.header("location")).1;
    at_app(&portal.anonymous).get(&ticket).await.expect(403);
    assert_eq!(at_app(&portal.anonymous).with_cookie_from(&knocked).get(&ticket).await.header("location"), "/seen");
    // The portal is not served at an app's host, and a pass does not open it.
    assert_eq!(app.get("/api/v1/me").await.ok()["url"], "/api/v1/me");
    app.with("host", &portal.web_address.to_string()).get("/api/v1/me").await.expect(401);

    let neighbour = format!("http://{}", others.host);
    app.with("origin", &neighbour).post("/seen", json!({})).await.expect(403);
    assert_eq!(socket(&app.with("origin", &neighbour), "/talk").await.err(), Some(403));
    socket(&app.with("origin", &format!("http://{}", launch.host)), "/talk").await.unwrap();
    for (destination, status) in [("document", 200), ("iframe", 403), ("script", 403), ("empty", 403)] {
        app.with("sec-fetch-site", "same-site").with("sec-fetch-dest", destination).get("/seen").await.expect(status);
    }

    portal.admin.send(Method::PATCH, "/api/v1/users/user1", json!({"account": "user2"})).await.ok();
    assert_contains(&app.get("/seen").await.expect(403), "no longer your account");
}

#[tokio::test]
async fn the_portals_cookies_and_tokens_stop_at_the_proxy_in_both_directions() {
    let (portal, server) = start(sharing_a_host(Portal::up())).await;
    let launch = portal.admin.serve(&server).await;
    launch.wait_for("ready").await;
    let base = format!("/{}", launch.id);
    let app = portal.admin.with("host", &launch.host).with("x-forwarded-for", "192.0.2.1");
    let seen =
        app.with("cookie", "nodehouse=a; theme=dark; __Host-nodehouse-pass=b").get(&format!("{base}/seen")).await.ok();
    let headers = json!({"accept": "*/*", "cookie": "theme=dark", "host": launch.host, "x-forwarded-host": launch.host,
        "x-forwarded-for": "127.0.0.1", "x-forwarded-proto": "http", "x-forwarded-prefix": base});
    assert_eq!(seen["headers"], headers);
    let by_pass = launch.connect(&portal).await.with_token("the-apps-own").get(&format!("{base}/seen")).await.ok();
    assert_eq!(
        (&by_pass["headers"]["authorization"], by_pass["headers"].get("cookie")),
        (&json!("Bearer the-apps-own"), None)
    );

    let set = [
        ("set-cookie", "nodehouse=mine"),
        ("set-cookie", "theme=light; Domain=localhost; Path=/"),
        ("clear-site-data", "\"cookies\""),
        ("location", "/login"),
    ];
    let answer = Reply::to(app.request(Method::GET, &format!("{base}/answer")).query(&set)).await;
    let given = ["set-cookie", "clear-site-data", "location"].map(|name| answer.header(name));
    assert_eq!(given, [&format!("theme=light; Path={base}/"), "", &format!("{base}/login")]);
    assert_eq!(app.get(&format!("{base}?a=1")).await.header("location"), format!("{base}/?a=1"));
    app.get("/api/v1/me").await.expect(404);
}

#[tokio::test]
async fn a_route_never_leads_to_what_another_account_listens_on() {
    let portal = Portal::serve().start().await;
    let (_agent, server) = (portal.add_node("cn01", 2).await, portal.sandbox.web_app());
    let user = portal.add_user("user1", &["user"], Some("user1")).await;
    let launch = user.serve(&format!("echo $PORT $NODEHOUSE_APP_TMP; {server} $PORT; sleep 600")).await;
    launch.wait_for("ready").await;
    let output = launch.job.wait_for_output("listening").await;
    let [port, private, ..] = output.split_whitespace().collect::<Vec<_>>()[..] else { panic!("{output}") };
    let mut look = std::process::Command::new("ls");
    look.arg(private);
    assert_contains(&run(as_account(look, "user2"), "").await.refused(), private);

    let app = launch.connect(&portal).await;
    app.get("/quit?code=0").await.expect(200);
    let bind = async || std::net::TcpListener::bind(format!("127.0.0.1:{port}")).map_err(|error| error.to_string());
    let _successor = eventually("the port is free", bind).await;
    until("the proxy refuses", async || app.get("/seen").await.expect(503).contains("another account listens")).await;
}

#[tokio::test]
async fn under_tls_the_certificate_covers_the_apps_and_their_cookies_are_secure() {
    let (portal, server) = start(Portal::up().tls()).await;
    let launch = portal.admin.serve(&server).await;
    let url = launch.wait_for("ready").await["url"].as_str().unwrap().to_owned();
    let authority = reqwest::Certificate::from_pem(&std::fs::read(portal.ca().unwrap()).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = client.resolve(launch.host.split(':').next().unwrap(), portal.web_address).tls_certs_only([authority]);
    let client = client.build().unwrap();
    let seen = Reply::to(client.get(format!("{url}seen")).bearer_auth(&portal.admin_token)).await.ok();
    assert_eq!(seen["headers"]["x-forwarded-proto"], "https");
    let knocked = Reply::to(client.get(url)).await;
    assert!(knocked.header("set-cookie").starts_with("__Host-") && knocked.header("set-cookie").contains("Secure"));
}
