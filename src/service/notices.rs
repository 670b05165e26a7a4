//! Notices, and pausing a cluster.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Action, Caller, Cluster, Error, Result, Service, Topic};
use crate::model::notice::{Notice, Pause};
use crate::model::{Invalid, check_label, shorten};
use crate::store::Store;

const NOTICES: &str = "notices";
const MAX_NOTICE_CHARS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewNotice {
    /// Anyone who reaches the sign-in page can read it.
    pub text: String,
    /// Defaults to now.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub from: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub until: Option<Timestamp>,
}

fn is_over(notice: &Notice) -> bool {
    notice.until.is_some_and(|until| until <= Timestamp::now())
}

pub(super) fn pause_name(cluster: &str) -> String {
    format!("pause/{cluster}")
}

pub(super) async fn stored_pause(store: &Store, cluster: &str) -> anyhow::Result<Option<Pause>> {
    Ok(store.site_value(&pause_name(cluster)).await?.flatten())
}

impl Cluster {
    pub(super) fn pause(&self) -> Option<Pause> {
        self.pause.borrow().clone()
    }

    pub(super) fn obey(&self, pause: Option<Pause>) {
        self.backend.pause_starts(pause.as_ref().filter(|pause| pause.starts).map(|pause| pause.reason.clone()));
        self.pause.send_replace(pause);
    }

    pub(super) fn check_takes_jobs(&self) -> Result<()> {
        let pause = self.pause().filter(|pause| pause.submissions);
        pause.map_or(Ok(()), |pause| Err(Error::Conflict(pause.sentence(&self.name))))
    }
}

impl Service {
    /// Those that are shown now, newest first. The sign-in page shows them, so they need no caller.
    pub async fn current_notices(&self) -> Result<Vec<Notice>> {
        Ok(self.coming_notices().await?.into_iter().filter(|notice| notice.from <= Timestamp::now()).collect())
    }

    /// Administrators also get those that are not shown yet.
    pub async fn notices(&self, caller: &Caller) -> Result<Vec<Notice>> {
        caller.permit(Action::ViewCluster)?;
        if caller.may(Action::PostNotice) { self.coming_notices().await } else { self.current_notices().await }
    }

    async fn coming_notices(&self) -> Result<Vec<Notice>> {
        let mut notices: Vec<Notice> = self.listed(NOTICES).await?;
        notices.retain(|notice| !is_over(notice));
        notices.sort_by_key(|notice| std::cmp::Reverse((notice.from, notice.id)));
        Ok(notices)
    }

    pub async fn post_notice(&self, caller: &Caller, new: NewNotice) -> Result<Notice> {
        let permit = caller.permit(Action::PostNotice)?;
        let (text, from) = (new.text.trim().replace("\r\n", "\n"), new.from.unwrap_or_else(Timestamp::now));
        if !(1..=MAX_NOTICE_CHARS).contains(&text.chars().count()) {
            return Err(Invalid::new("text", "A notice has from 1 to 1,000 characters.").into());
        }
        if new.until.is_some_and(|until| until <= from.max(Timestamp::now())) {
            return Err(Invalid::new("until", "It would never be shown: its end is past, or before its start.").into());
        }
        self.change_listed(NOTICES, |list| {
            list.items.retain(|notice| !is_over(notice));
            let notice = Notice { id: list.next_id("notices")?, text, from, until: new.until };
            list.items.push(notice.clone());
            let record = permit.audit(format!("Posted notice {}: {}", notice.id, shorten(&notice.text, 200)));
            Ok((notice, record))
        })
        .await
    }

    pub async fn remove_notice(&self, caller: &Caller, id: i64) -> Result<()> {
        let permit = caller.permit(Action::PostNotice)?;
        self.change_listed(NOTICES, |list| {
            list.remove(|notice: &Notice| notice.id == id, &format!("notice {id}"))?;
            Ok(((), permit.audit(format!("Removed notice {id}"))))
        })
        .await
    }

    /// With none, the cluster resumes.
    pub async fn pause_cluster(&self, caller: &Caller, cluster: &str, mut pause: Option<Pause>) -> Result<()> {
        let (permit, cluster) = (caller.permit(Action::PauseCluster)?, self.cluster(cluster)?);
        if let Some(pause) = &mut pause {
            pause.reason = pause.reason.trim().into();
            check_label("reason", &pause.reason)?;
            if !pause.starts && !pause.submissions {
                return Err(Invalid::new("starts", "Choose starts, submissions or both.").into());
            }
            if pause.reason.is_empty() {
                return Err(Invalid::new("reason", "Give a reason. Users will see it.").into());
            }
        }
        let _turn = self.alerts.pausing.lock().await;
        if pause.as_ref().is_none_or(|it| !it.starts) {
            self.check_heard_since_restore(cluster).await?;
        }
        cluster.backend.pause(pause.clone()).await?;
        let done = pause.as_ref().map_or_else(|| format!("Resumed {}", cluster.name), |it| it.sentence(&cluster.name));
        let mut write = self.store.write().await?;
        write.set_site_value(&pause_name(&cluster.name), &pause).await?;
        write.commit_with(permit.audit(done)).await?;
        cluster.obey(pause);
        self.store.announce(Topic::Clusters);
        Ok(())
    }
}
