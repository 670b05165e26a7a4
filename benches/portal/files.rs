//! Transfers beside sftp, a large folder beside ls, and memory through a large transfer. Needs curl.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::harness::{Method, Portal, Reply};
use crate::measure::{Target, median, memory_mb, report};
use crate::openssh::OpenSsh;

/// A debug build only shows that the benchmarks work.
const SCALE: u64 = if cfg!(debug_assertions) { 32 } else { 1 };
const TRANSFER_BYTES: u64 = (1 << 30) / SCALE;
const LARGE_BYTES: u64 = (10 << 30) / SCALE;
const FOLDER_FILES: u64 = 100_000 / SCALE;
const ROUNDS: usize = 5;

fn seconds(mut command: Command) -> f64 {
    let began = Instant::now();
    assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?} failed");
    began.elapsed().as_secs_f64()
}

/// As a browser does, over HTTP/2 and TLS.
fn curl(portal: &Portal, route: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", "--cacert"])
        .arg(portal.ca().unwrap());
    curl.args(["--oauth2-bearer", &portal.admin_token, &format!("{}{route}", portal.admin.url)]);
    curl
}

fn download(portal: &Portal, from: &Path, to: &Path) -> f64 {
    let mut curl = curl(portal, &format!("/api/v1/files/content?path={}", from.display()));
    curl.arg("--output").arg(to);
    seconds(curl)
}

/// By tus, to the name `copy` beside it.
async fn upload(portal: &Portal, from: &Path) -> f64 {
    let (began, folder) = (Instant::now(), from.parent().unwrap().display());
    let begin = portal.admin.request(Method::POST, &format!("/api/v1/files/uploads?path={folder}"));
    let begin =
        begin.header("upload-length", from.metadata().unwrap().len()).header("upload-metadata", "filename Y29weQ==");
    let mut curl = curl(portal, Reply::to(begin).await.header("location"));
    curl.args(["-X", "PATCH", "-H", "Upload-Offset: 0", "-H", "Content-Type: application/offset+octet-stream", "-T"])
        .arg(from);
    seconds(curl);
    began.elapsed().as_secs_f64()
}

/// Disk to disk, both encrypted, each with its connection's set-up. The portal confirms an upload only once it is
/// on the disk, which sftp does only with -f.
pub async fn transfer() {
    let portal = Portal::up().tls().start().await;
    let openssh = OpenSsh::start(&portal.sandbox).await;
    let (file, copy) = (portal.sandbox.path("file"), portal.sandbox.path("copy"));
    std::io::copy(&mut File::open("/dev/urandom").unwrap().take(TRANSFER_BYTES), &mut File::create(&file).unwrap())
        .unwrap();
    rustix::fs::sync();
    let sftp = |verb: &str| {
        let mut sftp = openssh.client("sftp");
        let batch = portal.sandbox.write("batch", format!("{verb} {} {}\n", file.display(), copy.display()));
        sftp.arg("-b").arg(batch).arg("peer");
        seconds(sftp)
    };
    let rate = |seconds: f64| {
        assert!(Command::new("cmp").args([&file, &copy]).status().unwrap().success());
        fs::remove_file(&copy).unwrap();
        rustix::fs::sync();
        TRANSFER_BYTES as f64 / 1e6 / seconds
    };
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let (down, get) = (rate(download(&portal, &file, &copy)), rate(sftp("get")));
        rounds.push([down, get, rate(upload(&portal, &file).await), rate(sftp("put")), rate(sftp("put -f"))]);
    }
    let [down, get, up, put, synced] =
        std::array::from_fn(|it| median(&Vec::from_iter(rounds.iter().map(|round| round[it]))));
    println!("  MB/s down: ours {down:.0}, sftp {get:.0}; up: ours {up:.0}, sftp {put:.0}, sftp -f {synced:.0}");
    report("download, as a share of sftp's rate", down / get, Target::AtLeast(0.7));
    report("upload, as a share of sftp's rate", up / put, Target::AtLeast(0.7));
}

/// The page that a browser gets, beside `ls -l` in the C locale, where it sorts fastest. Both from a warm cache.
pub async fn listing() {
    let portal = Portal::up().start().await;
    let folder = portal.sandbox.shared_folder("many");
    for number in 1..=FOLDER_FILES {
        File::create(folder.join(format!("result-{number}.dat"))).unwrap();
    }
    rustix::fs::sync();
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..3 * ROUNDS {
        let began = Instant::now();
        let page = portal.admin.get(&format!("/files?path={}", folder.display())).await.expect(200);
        ours.push(began.elapsed().as_secs_f64() * 1000.0);
        assert!(page.contains(">result-100.dat<") && !page.contains(">result-101.dat<"));
        let mut ls = Command::new("ls");
        ls.arg("-l").arg(&folder).env("LC_ALL", "C");
        theirs.push(seconds(ls) * 1000.0);
    }
    println!("  {FOLDER_FILES} files: first page {:.1} ms, ls -l {:.1} ms", median(&ours), median(&theirs));
    report("times as fast as ls -l", median(&theirs) / median(&ours), Target::AtLeast(5.0));
}

/// The peaks of head, agent and worker through an upload and a download, after the same with a fortieth of the size.
pub async fn memory() {
    let portal = Portal::up().tls().start().await;
    let (file, copy) = (portal.sandbox.path("file"), portal.sandbox.path("copy"));
    let mut totals = Vec::new();
    for bytes in [LARGE_BYTES / 40, LARGE_BYTES] {
        File::create(&file).unwrap().set_len(bytes).unwrap();
        upload(&portal, &file).await;
        download(&portal, &copy, Path::new("/dev/null"));
        assert_eq!(copy.metadata().unwrap().len(), bytes);
        fs::remove_file(&copy).unwrap();
        let pids = [portal.head.pid(), portal.sandbox.pids("agent")[0], portal.sandbox.pids("launch")[0]];
        let [head, agent, worker] = pids.map(|pid| memory_mb(pid, "VmHWM"));
        println!("  {} MB each way: peak MB of head {head:.1}, agent {agent:.1}, worker {worker:.1}", bytes >> 20);
        totals.push(head + agent + worker);
    }
    report("peak memory, large over small", totals[1] / totals[0], Target::AtMost(1.25));
}
