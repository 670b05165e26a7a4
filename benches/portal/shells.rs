//! How soon a keystroke comes back, and what an open shell costs.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use serde_json::json;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{self, Message, WebSocket};

use crate::harness::{Method, Portal, SHELLS};
use crate::measure::{Target, median, percentile, report};
use crate::openssh::OpenSsh;

const ROUNDS: usize = 5;
const KEYSTROKES: usize = 300;
/// Every process on the way has gone back to sleep by then, as it has between real keystrokes.
const PAUSE: Duration = Duration::from_millis(3);
/// A program echoes, and not the kernel, as with a shell's line editor.
const ECHO: &str = "stty raw -echo; echo ready$((1+1)); exec cat";
const DOWNLOAD_BYTES: u64 = 4 << 30;

trait Terminal {
    fn send(&mut self, keys: &str);
    fn receive(&mut self) -> Vec<u8>;

    fn wait_for(&mut self, text: &str) {
        let mut seen = Vec::new();
        while !String::from_utf8_lossy(&seen).contains(text) {
            seen.extend(self.receive());
        }
    }

    /// In milliseconds.
    fn echoes(&mut self) -> Vec<f64> {
        let echo = |_| {
            std::thread::sleep(PAUSE);
            let began = Instant::now();
            self.send("x");
            self.wait_for("x");
            began.elapsed().as_secs_f64() * 1000.0
        };
        (0..KEYSTROKES).map(echo).collect()
    }
}

impl<S: Read + Write> Terminal for WebSocket<S> {
    fn send(&mut self, keys: &str) {
        WebSocket::send(self, Message::binary(keys.to_owned())).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        if let Message::Binary(bytes) = self.read().unwrap() { bytes.into() } else { Vec::new() }
    }
}

impl Terminal for std::process::Child {
    fn send(&mut self, keys: &str) {
        self.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
    }

    fn receive(&mut self) -> Vec<u8> {
        let mut bytes = [0; 256];
        let length = self.stdout.as_mut().unwrap().read(&mut bytes).unwrap();
        assert!(length > 0, "ssh has exited");
        bytes[..length].into()
    }
}

/// A new shell, over TLS.
async fn shell_of(portal: &Portal) -> impl Terminal + use<> {
    let id = portal.admin.post(SHELLS, json!({})).await.ok()["id"].as_str().unwrap().to_owned();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(portal.ca().unwrap()).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let tls = rustls::ClientConnection::new(Arc::new(config), ServerName::from(portal.web_address.ip())).unwrap();
    let tcp = std::net::TcpStream::connect(portal.web_address).unwrap();
    tcp.set_nodelay(true).unwrap();
    let mut request = format!("wss://{}{SHELLS}/{id}/socket", portal.web_address).into_client_request().unwrap();
    request.headers_mut().insert("authorization", format!("Bearer {}", portal.admin_token).parse().unwrap());
    let settings = tungstenite::protocol::WebSocketConfig::default().read_buffer_size(4096);
    tungstenite::client::client_with_config(request, rustls::StreamOwned::new(tls, tcp), Some(settings)).unwrap().0
}

/// Fetches a file again and again, until told to stop.
#[derive(Default)]
struct Download {
    bytes: AtomicU64,
    is_over: AtomicBool,
}

impl Download {
    /// Says whether to go on.
    fn count(&self, bytes: usize) -> bool {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        !self.is_over.load(Relaxed)
    }

    fn through_portal(&self, portal: &Portal, file: &Path) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            while self.count(0) {
                let request = portal.admin.request(Method::GET, "/api/v1/files/content").query(&[("path", file)]);
                let mut reply = request.send().await.unwrap().error_for_status().unwrap();
                while reply.chunk().await.unwrap().is_some_and(|chunk| self.count(chunk.len())) {}
            }
        });
    }

    fn through_ssh(&self, openssh: &OpenSsh, file: &Path) {
        let mut chunk = vec![0; 256 << 10];
        while self.count(0) {
            let mut ssh = openssh.client("ssh").args(["peer", "cat"]).arg(file).stdout(Stdio::piped()).spawn().unwrap();
            while ssh.stdout.as_mut().unwrap().read(&mut chunk).is_ok_and(|length| length > 0 && self.count(length)) {}
            ssh.kill().and_then(|()| ssh.wait()).unwrap();
        }
    }

    /// The echoes, and the download's rate meanwhile in MB/s.
    fn beside(terminal: &mut dyn Terminal, fetch: impl FnOnce(&Self) + Send) -> (Vec<f64>, f64) {
        let download = Self::default();
        std::thread::scope(|scope| {
            let fetching = scope.spawn(|| fetch(&download));
            while download.bytes.load(Relaxed) == 0 && !fetching.is_finished() {
                std::thread::sleep(PAUSE);
            }
            let (began, before) = (Instant::now(), download.bytes.load(Relaxed));
            let echoes = terminal.echoes();
            download.is_over.store(true, Relaxed);
            (echoes, (download.bytes.load(Relaxed) - before) as f64 / 1e6 / began.elapsed().as_secs_f64())
        })
    }
}

/// One keystroke there and back, both encrypted. During a download, each has its own kind of download beside it.
pub async fn echo() {
    let portal = Portal::up().tls().start().await;
    let openssh = OpenSsh::start(&portal.sandbox).await;
    let mut ours = shell_of(&portal).await;
    ours.send(&format!("{ECHO}\n"));
    let mut ssh = openssh.client("ssh");
    let mut theirs = ssh.args(["-tt", "peer", ECHO]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    ours.wait_for("ready2");
    theirs.wait_for("ready2");

    let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        our_times.extend(ours.echoes());
        their_times.extend(theirs.echoes());
    }
    compare("at rest", &our_times, &their_times);

    let file = portal.sandbox.path("large");
    std::fs::File::create(&file).unwrap().set_len(DOWNLOAD_BYTES).unwrap();
    let (mut our_rounds, mut their_rounds) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        our_rounds.push(Download::beside(&mut ours, |download| download.through_portal(&portal, &file)));
        their_rounds.push(Download::beside(&mut theirs, |download| download.through_ssh(&openssh, &file)));
    }
    let [(our_times, our_rates), (their_times, their_rates)]: [(Vec<_>, Vec<_>); 2] =
        [our_rounds, their_rounds].map(|rounds| rounds.into_iter().unzip());
    println!("  the downloads ran at {:.0} MB/s, and OpenSSH's at {:.0}", median(&our_rates), median(&their_rates));
    compare("during a download", &our_times.concat(), &their_times.concat());
    theirs.kill().and_then(|()| theirs.wait()).unwrap();
}

fn compare(when: &str, ours: &[f64], theirs: &[f64]) {
    let describe = |times| format!("median {:.3} ms, 99th percentile {:.3} ms", median(times), percentile(times, 99));
    println!("  {when}: ours {}; OpenSSH {}", describe(ours), describe(theirs));
    report(&format!("median echo {when}, over OpenSSH's"), median(ours) / median(theirs), Target::AtMost(2.0));
}

/// PSS beyond the shell itself, with a large window, a full scrollback and a viewer who has just been given all of it.
pub async fn memory() {
    const PEOPLE: usize = 10;
    let portal = Portal::up().start().await;
    let mut people = Vec::new();
    for number in 1..=PEOPLE {
        people.push(portal.user(&format!("user{number}")).await);
    }
    let sum = |kind| portal.sandbox.pids(kind).into_iter().map(pss_mb).sum::<f64>();
    let everything = || pss_mb(portal.head.pid()) + sum("agent") + sum("launch");
    let (before, mut viewers) = (everything(), Vec::new());
    for person in &people {
        let mut shell = person.shell(json!({"columns": 200, "rows": 50})).await;
        shell.type_in("seq -f '%070g' 20000; echo end$((1+1))\n").await;
        shell.see("end2").await;
        let mut again = person.attach(&shell.id).await;
        again.see("end2").await;
        viewers.push(again);
        if viewers.len() == 1 {
            report("the only shell's terminal, MB", sum("launch"), Target::AtMost(5.0));
        }
    }
    let each = (everything() - before) / PEOPLE as f64;
    report(&format!("each of {PEOPLE} users, with the growth of head and agent, MB"), each, Target::AtMost(5.0));
}

/// Reading this of a terminal needs root.
fn pss_mb(pid: u32) -> f64 {
    let rollup = std::fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).expect("run this benchmark as root");
    let kilobytes = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).unwrap();
    kilobytes.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}
