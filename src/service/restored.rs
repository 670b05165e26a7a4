//! After a restore, the store may be behind what the nodes have done. Nothing starts until an administrator agrees.

use super::notices::{pause_name, stored_pause};
use super::{Action, Caller, Cluster, Error, Result, Service};
use crate::config::head::HeadConfig;
use crate::model::cluster::ClusterKind;
use crate::model::hostlist;
use crate::model::node::{Health, Node};
use crate::model::notice::Pause;
use crate::store::Store;
use crate::store::backup::{RESTORED, Restored};

/// Slurm keeps its own queue, which the portal then reads again.
pub(super) async fn pause_starts(store: &Store, config: &HeadConfig, head: &Caller) -> anyhow::Result<()> {
    let Some(restored) = store.restored().await?.filter(|it| it.is_new) else { return Ok(()) };
    let reason = format!("The portal was restored from a backup of {} UTC.", restored.made_at.strftime("%F %R"));
    let mut write = store.write().await?;
    for cluster in config.clusters.iter().filter(|it| it.kind == ClusterKind::Builtin) {
        let before = stored_pause(store, &cluster.name).await?.unwrap_or_default();
        let pause = Pause { starts: true, reason: reason.clone(), ..before };
        write.set_site_value(&pause_name(&cluster.name), &pause).await?;
    }
    write.set_site_value(RESTORED, &Restored { is_new: false, ..restored }).await?;
    write.commit_with(head.permit(Action::PauseCluster)?.audit(reason)).await
}

impl Service {
    /// A node that has not been heard may still run what the store has in its queue.
    pub(super) async fn check_heard_since_restore(&self, cluster: &Cluster) -> Result<()> {
        let restored = self.store.restored().await?.filter(|_| cluster.kind == ClusterKind::Builtin);
        let Some(Restored { at, .. }) = restored else { return Ok(()) };
        let is_unheard = |it: &&Node| it.state.is_serving() && it.health != Health::Lost && it.seen_at < at;
        let nodes = self.store.all_nodes(&cluster.name).await?;
        match hostlist::fold(nodes.iter().filter(is_unheard).map(|it| it.name.as_str())) {
            none if none.is_empty() => Ok(()),
            unheard => Err(Error::Conflict(format!(
                "Nothing has been heard of {unheard} since the restore. Start its agent, or force it offline."
            ))),
        }
    }
}
