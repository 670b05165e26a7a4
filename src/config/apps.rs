//! Where a site keeps its software and its Open OnDemand apps. All paths are those of the login nodes.

use std::collections::BTreeMap;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AppsConfig {
    /// Searched for environments and images, beside each person's home.
    pub software_folders: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OnDemandConfig {
    /// Each holds Batch Connect apps.
    pub app_folders: Vec<String>,
    /// Each holds Job Composer templates.
    pub template_folders: Vec<String>,
    /// With `clusters.d`, `ondemand.d` and `apps`.
    pub config_folder: Option<String>,
    /// Ruby that is loaded before any ERB.
    pub prelude: Option<String>,
    /// The accounts and groups that may be able to change those files, beside root.
    pub owners: Vec<String>,
    /// Defaults to `ruby`, in the usual places.
    pub ruby: Option<String>,
    /// Open OnDemand's ids, each with the name of a cluster here.
    pub clusters: BTreeMap<String, String>,
}

pub(super) fn check(apps: &AppsConfig, ondemand: &OnDemandConfig, clusters: &[&str]) -> anyhow::Result<()> {
    let paths = [
        ("apps.software_folders", apps.software_folders.as_slice()),
        ("ondemand.app_folders", &ondemand.app_folders),
        ("ondemand.template_folders", &ondemand.template_folders),
        ("ondemand.config_folder", ondemand.config_folder.as_slice()),
        ("ondemand.prelude", ondemand.prelude.as_slice()),
        ("ondemand.ruby", ondemand.ruby.as_slice()),
    ];
    for (setting, paths) in paths {
        let is_whole = |path: &String| path.starts_with('/') && !path.contains(char::is_control);
        ensure!(paths.iter().all(is_whole), "{setting} takes whole paths of the login nodes, which begin with /");
    }
    for (id, name) in &ondemand.clusters {
        ensure!(clusters.contains(&name.as_str()), "ondemand.clusters.{id}: there is no cluster named {name:?}");
    }
    Ok(())
}
