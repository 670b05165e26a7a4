//! Interactive apps: the time to a ready JupyterLab, and the proxy beside JupyterHub's.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Method, PATIENCE, Portal, Signal, run, until};
use crate::measure::{Target, median, report};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ROUNDS: usize = 7;
const LOAD_ROUNDS: usize = 3;

/// Asks so often that the asking adds nothing that counts.
async fn seconds_until(began: Instant, mut holds: impl AsyncFnMut() -> bool) -> f64 {
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "JupyterLab did not start");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    began.elapsed().as_secs_f64()
}

/// Until it answers through the proxy, against the same program started by hand until it answers on its socket.
pub async fn start() {
    let apps = format!("{ROOT}/target/apps");
    assert!(Command::new(format!("{ROOT}/tests/lab/install-apps")).arg(&apps).status().unwrap().success());
    let setup = Portal::up();
    setup.sandbox.offer_programs(&apps);
    let portal = setup.start().await;
    let (home, mut by_hand, mut launched) = (portal.sandbox.path("home"), Vec::new(), Vec::new());
    for round in 0..=ROUNDS {
        let socket = portal.sandbox.path(&format!("{round}.sock"));
        let mut command = Command::new(format!("{apps}/bin/jupyter-lab"));
        command.args(["--no-browser", "--allow-root", "--sock"]).arg(&socket);
        command.env("HOME", &home).env("JUPYTER_TOKEN", "token").current_dir(&home);
        let client = reqwest::Client::builder().unix_socket(socket).no_proxy().build().unwrap();
        let (began, mut jupyter) = (Instant::now(), portal.sandbox.start("jupyter", command));
        by_hand.push(seconds_until(began, async || client.get("http://localhost/api").send().await.is_ok()).await);
        jupyter.signal(Signal::TERM);
        jupyter.exit().await;

        let (began, launch) = (Instant::now(), portal.admin.launch("jupyterlab", json!({})).await);
        seconds_until(began, async || portal.admin.get(&launch.path("")).await.ok()["state"] == "ready").await;
        portal.admin.with("host", &launch.host).get("/api").await.ok();
        launched.push(began.elapsed().as_secs_f64());
        launch.stop().await;
        launch.wait_for("ended").await;
    }
    // The first round warms the caches.
    let (by_hand, launched) = (median(&by_hand[1..]), median(&launched[1..]));
    println!("  by hand {by_hand:.2} s, launched {launched:.2} s");
    report("times as long as by hand", launched / by_hand, Target::AtMost(1.2));
}

/// Requests a second, from wrk.
async fn rate(url: &str, connections: u32, headers: &[String]) -> f64 {
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads=1", "--duration=5s", "--timeout=30s", &format!("--connections={connections}"), url]);
    wrk.args(headers.iter().map(|header| format!("--header={header}")));
    let output = run(wrk, "").await.ok();
    assert!(!output.contains("Non-2xx") && !output.contains("Socket errors"), "{output}");
    output.split_once("Requests/sec:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// Both lead to the same nginx. Ours checks a pass at each request, and crosses the agent's encrypted link.
pub async fn proxy() {
    let portal = Portal::up().start().await;
    let folder = portal.sandbox.shared_folder("site");
    portal.sandbox.write("site/small", [b'x'; 1000]);
    portal.sandbox.write("site/large", vec![b'x'; 16 << 20]);
    let settings = "daemon off; master_process off; pid pid; error_log stderr; events {}
        http { access_log off; sendfile on; keepalive_requests 1000000000; server { listen 127.0.0.1:PORT; root .; } }";
    portal.sandbox.write("site/template", settings);
    let serve = r#"echo $PORT; sed s/PORT/$PORT/ template >conf; /usr/sbin/nginx -p "$PWD" -c conf"#;
    let user = portal.user("user1").await;
    let launch = user.launch("web-server", json!({"command": serve, "work_dir": folder})).await;
    launch.wait_for("ready").await;
    let port = launch.job.wait_for_output("\n").await.lines().next().unwrap().to_owned();
    let pass = launch.connect(&portal).await.request(Method::GET, "/").build().unwrap();
    let ours = ["Host", "Cookie"].map(|name| format!("{name}: {}", pass.headers()[name].to_str().unwrap()));

    let (front, api) = (portal.sandbox.free_address(), portal.sandbox.free_address());
    let mut peer = Command::new(format!("{ROOT}/node_modules/.bin/configurable-http-proxy"));
    peer.args(["--ip=127.0.0.1", "--api-ip=127.0.0.1", "--log-level=error"]);
    peer.args([format!("--port={}", front.port()), format!("--api-port={}", api.port())]);
    peer.arg(format!("--default-target=http://127.0.0.1:{port}"));
    let _peer = portal.sandbox.start("peer", peer);
    until("the peer listens", async || std::net::TcpStream::connect(front).is_ok()).await;

    for (what, file, connections) in [("requests of 1 kB", "small", 32), ("downloads of 16 MiB", "large", 4)] {
        let (mut own, mut peers) = (Vec::new(), Vec::new());
        for _ in 0..LOAD_ROUNDS {
            own.push(rate(&format!("http://{}/{file}", portal.web_address), connections, &ours).await);
            peers.push(rate(&format!("http://{front}/{file}"), connections, &[]).await);
        }
        let (own, peers) = (median(&own), median(&peers));
        println!(
            "  {what} a second, {connections} at a time: {own:.1}, and {peers:.1} through configurable-http-proxy"
        );
        report("times its rate", own / peers, Target::AtLeast(2.0));
    }
}
