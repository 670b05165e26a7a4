//! Starts portals for tests to use, prints their logs if the test fails, and leaves no process behind.
//!
//! ```text
//! let portal = Portal::up().cores(4).start().await;
//! let job = portal.admin.run("echo hello").await;
//! job.wait_for("finished").await;
//! assert_eq!(job.output().await, "hello\n");
//! ```

mod agent;
#[cfg(feature = "lab")]
mod browser;
mod client;
#[cfg(feature = "lab")]
mod directory;
mod job;
#[cfg_attr(not(feature = "lab"), allow(dead_code))]
mod launch;
mod portal;
mod sandbox;
mod setup;
mod shell;

use std::time::{Duration, Instant};

pub use self::{agent::*, client::*, job::*, portal::*, sandbox::*, setup::*, shell::*};
#[cfg(feature = "lab")]
pub use self::{browser::browse, directory::Directory, launch::*};

/// Long enough for two busy cores. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Asks until the answer is `Ok`. The last `Err` tells what was seen instead.
pub async fn eventually<T>(what: &str, mut ask: impl AsyncFnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match ask().await {
            Ok(answer) => return answer,
            Err(seen) => assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}; last seen: {seen}"),
        }
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250))).await;
    }
}

/// Waits until a plain condition holds.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || if holds().await { Ok(()) } else { Err("not so".into()) }).await;
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// For a test that this machine cannot run. It goes past the capture of output, so that it is seen.
pub fn not_checked(what: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("NOT CHECKED: {what}\n").as_bytes()).unwrap();
}

#[cfg(feature = "lab")]
pub fn can_make_namespaces(needed_for: &str) -> bool {
    let can = std::process::Command::new("unshare").args(["--net", "--mount", "true"]).status().unwrap().success();
    if !can {
        not_checked(&format!("{needed_for}, because root cannot make namespaces on this machine"));
    }
    can
}

/// The OS account that runs the tests.
pub fn me() -> String {
    nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().expect("this uid has no account").name
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// A variable that describes a test server or the test accounts.
#[cfg(feature = "lab")]
pub fn lab(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: run this test through tests/run"))
}
