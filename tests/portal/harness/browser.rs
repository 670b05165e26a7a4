//! Runs a script of `tests/browser/` against a portal.

use serde_json::Value;

use super::{Portal, lab};

impl Portal {
    /// The script reads `given`, to which the portal's `url` is added.
    pub async fn browse(&self, script: &str, given: Value) {
        browse(&self.anonymous.url, script, given).await;
    }
}

/// For a test that changes the portal meanwhile.
pub async fn browse(url: &str, script: &str, mut given: Value) {
    given["url"] = url.into();
    let mut node = tokio::process::Command::new("node");
    node.arg(format!("{}/tests/browser/{script}.js", env!("CARGO_MANIFEST_DIR")));
    node.env("CHROMIUM", lab("CHROMIUM")).env("NODEHOUSE_TEST_GIVEN", given.to_string());
    let ran = node.kill_on_drop(true).output().await.expect("cannot run node");
    let [stdout, stderr] = [&ran.stdout, &ran.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(ran.status.success(), "{script}.js failed:\n{stdout}{stderr}");
}
