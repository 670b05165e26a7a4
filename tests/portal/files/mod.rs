//! The file manager, through its API and in Chromium.

#[cfg(feature = "lab")]
mod accounts;
mod browsing;
#[cfg(feature = "lab")]
mod mounts;
mod operations;
mod transfers;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::harness::*;

/// A portal, and the empty home of its administrator.
async fn portal_and_home() -> (Portal, PathBuf) {
    let setup = Portal::up();
    let home = setup.sandbox.path("home");
    fs::create_dir_all(&home).unwrap();
    (setup.start().await, home)
}

/// The address of `/api/v1/files{route}` for a path.
fn at(route: &str, path: impl AsRef<Path>) -> String {
    let query = serde_urlencoded::to_string([("path", path.as_ref())]).unwrap();
    format!("/api/v1/files{route}?{query}")
}

fn put(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

/// What a folder really holds, sorted.
fn on_disk(folder: impl AsRef<Path>) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned());
    names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

async fn shell(folder: &Path, line: &str) -> String {
    let mut command = std::process::Command::new("bash");
    command.args(["-ec", line]).current_dir(folder);
    run(command, "").await.ok()
}

impl Client {
    async fn file_names(&self, address: &str) -> Vec<String> {
        self.list(address).await.iter().map(|entry| entry["name"].as_str().unwrap().into()).collect()
    }

    async fn write_file(&self, path: impl AsRef<Path>, content: impl Into<reqwest::Body>) -> Reply {
        Reply::to(self.request(Method::PUT, &at("/content", path)).body(content)).await
    }

    async fn create_file(&self, path: impl AsRef<Path>, kind: &str) -> Reply {
        self.post("/api/v1/files", json!({"path": path.as_ref(), "kind": kind})).await
    }

    async fn start_on_files(&self, work: Value) -> Reply {
        self.post("/api/v1/files/operations", work).await
    }

    /// Starts an operation, and gives it once it has ended.
    async fn work_on_files(&self, work: Value) -> Value {
        let id = self.start_on_files(work).await.ok()["id"].as_str().unwrap().to_owned();
        self.wait_until(&format!("/api/v1/files/operations/{id}"), |it| it["state"] != "running").await
    }

    async fn finish_on_files(&self, work: Value) {
        let ended = self.work_on_files(work).await;
        assert_eq!(ended["state"], "finished", "{ended}");
    }

    async fn begin_upload(&self, folder: impl AsRef<Path>, name: &str, length: usize, replace: bool) -> Reply {
        let [name, replace] = [name, &replace.to_string()].map(|value| BASE64_STANDARD.encode(value));
        let request = self.request(Method::POST, &at("/uploads", folder)).header("tus-resumable", "1.0.0");
        let metadata = format!("filename {name},replace {replace}");
        Reply::to(request.header("upload-length", length).header("upload-metadata", metadata)).await
    }

    fn appending(&self, upload: &str, offset: usize) -> RequestBuilder {
        let request = self.request(Method::PATCH, upload).header("upload-offset", offset);
        request.header("content-type", "application/offset+octet-stream")
    }

    async fn upload_offset(&self, upload: &str) -> Result<usize, String> {
        let reply = Reply::to(self.request(Method::HEAD, upload)).await;
        reply.header("upload-offset").parse().map_err(|_| reply.status.to_string())
    }

    async fn change_site(&self, settings: Value) {
        self.send(Method::PATCH, "/api/v1/settings", settings).await.ok();
    }
}
