//! Pausing Slurm by the state of its partitions, so that it also holds for jobs that do not come through the portal.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::commands::is_denial;
use super::site::Site;
use super::tools::Failure;
use super::{Slurm, unrecorded};
use crate::backend::Error;
use crate::model::notice::Pause;

impl Slurm {
    /// Only partitions that are up are paused, and only those are brought up again.
    pub(super) async fn set_partitions(&self, pause: Option<Pause>) -> Result<(), Error> {
        let (tools, stored_as) = (&self.tools, format!("{}/paused", Self::stored_as(&self.tools.config.name)));
        let remember = async |partitions: &BTreeSet<String>| {
            let mut write = tools.store.write().await?;
            write.set_site_value(&stored_as, partitions).await?;
            write.commit().await
        };
        let before: BTreeSet<String> =
            tools.store.site_value(&stored_as).await.map_err(unrecorded)?.unwrap_or_default();
        let listed = tools.query("sinfo", ["--noheader", "--all", "--format=%R %a"]).await?;
        let is_ours = |name: &str, state| before.contains(name) || pause.is_some() && state == "up";
        let listed = listed.lines().filter_map(|line| line.split_once(' '));
        let ours = listed.filter(|(name, state)| is_ours(name, *state)).map(|(name, _)| name.to_owned()).collect();
        // First, so that resuming also undoes a pause that was broken off.
        remember(&ours).await.map_err(unrecorded)?;
        let state = match &pause {
            None => "UP",
            Some(Pause { starts: true, submissions: true, .. }) => "INACTIVE",
            Some(Pause { starts: true, .. }) => "DOWN",
            Some(_) => "DRAIN",
        };
        for name in &ours {
            let update = ["update".into(), format!("PartitionName={name}"), format!("State={state}")];
            match tools.query("scontrol", update).await {
                Err(Failure::Refused(words)) if is_denial(&words) => {
                    remember(&before).await.map_err(unrecorded)?;
                    return Err(Error::Conflict(format!(
                        "Slurm does not let the account {} change partitions; that takes its AdminLevel Admin. It said: {words}",
                        tools.config.account
                    )));
                }
                done => done?,
            };
        }
        if pause.is_none() {
            remember(&BTreeSet::new()).await.map_err(unrecorded)?;
        }
        if let Ok(site) = Site::ask(tools, &self.known().site).await {
            self.known.send_modify(|known| known.site = Arc::new(site));
        }
        Ok(())
    }
}
