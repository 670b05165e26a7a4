//! HPC Pack's XML files on the command line.

use std::path::Path;

use anyhow::{Result, anyhow};
use reqwest::Method;
use serde_json::{Value, json};

use super::Session;
use super::input::read_bytes;
use super::screen::{print, print_json, read, warn};
use super::submit;
use crate::formats::hpc_pack::{JobFile, read_task};
use crate::model::cluster::Cluster;
use crate::model::spec::{JobSpec, TaskSpec};

/// Its warnings are printed.
pub fn job_in_file(file: &Path, bytes: &[u8]) -> Result<JobFile> {
    let mut read = JobFile::read(bytes).map_err(|fault| anyhow!("{}: {fault}", file.display()))?;
    read.warnings.drain(..).for_each(|warning| warn(&format!("{}: {warning}", file.display())));
    Ok(read)
}

pub fn task_in_file(file: &Path, job: &JobSpec) -> Result<TaskSpec> {
    let (task, warnings) =
        read_task(&read_bytes(file)?, job).map_err(|fault| anyhow!("{}: {fault}", file.display()))?;
    warnings.iter().for_each(|warning| warn(&format!("{}: {warning}", file.display())));
    Ok(task)
}

impl Session {
    /// The job in the terms of this cluster's scheduler.
    pub(super) async fn suited(&self, file: JobFile) -> Result<JobSpec> {
        let cluster: Cluster = read(self.api.get(&self.in_cluster(&[])).await?)?;
        let file = file.suited_to(&cluster.features);
        file.warnings.iter().for_each(|warning| warn(warning));
        Ok(file.spec)
    }

    pub(super) async fn export(&self, path: &[String], task: Option<u32>) -> Result<()> {
        let xml = self.api.text(self.api.request(Method::GET, path).query(&[("task", task)])).await?;
        if self.screen.json { print_json(&json!({"xml": xml})) } else { print(xml) }
    }

    pub(super) async fn import_template(&self, file: &Path) -> Result<()> {
        let request = self.api.request(Method::POST, &self.in_cluster(&["job-templates"])).body(read_bytes(file)?);
        let saved = self.api.json(request).await.inspect(submit::warn)?;
        self.screen
            .say(saved, |it: Value| format!("Saved the job template {}.", it["name"].as_str().unwrap_or_default()))
    }
}
