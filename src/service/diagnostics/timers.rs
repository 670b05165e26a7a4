//! Running the checks at the intervals that the settings name.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::Scope;
use crate::model::check::Builtin;
use crate::model::settings::Settings;
use crate::service::Service;

const LAST_ROUND: &str = "checks/last_round";

pub async fn check_on_timer(service: Arc<Service>) {
    let (started, stored) = (Timestamp::now(), service.store.site_value(LAST_ROUND).await.ok().flatten());
    if stored.is_none() {
        _ = service.mark_round(started).await;
    }
    let mut last = stored.unwrap_or(started);
    // A round that fell due while the head was away waits for the agents to be back.
    service.next_round(started, |settings| settings.check_interval_seconds.map(|seconds| seconds.min(60))).await;
    loop {
        service.next_round(last, |settings| settings.check_interval_seconds).await;
        last = Timestamp::now();
        if let Err(error) = service.begin_round().await {
            tracing::warn!("the diagnostics could not be started: {error:#}");
        }
    }
}

/// What Slurm says of its nodes stands in for a health check where they have no agent.
pub async fn check_health_on_timer(service: Arc<Service>) {
    loop {
        service.next_round(Timestamp::now(), |settings| settings.health_check_seconds).await;
        for check in [Builtin::Health, Builtin::Scheduler].into_iter().filter(|it| service.has_use_for(*it)) {
            let turn = service.diagnostics.turn(check.as_str()).0.lock_owned().await;
            service.take_turn(check.as_str(), &Scope::default(), turn).await;
        }
    }
}

impl Service {
    /// Ends when the interval that the settings name has passed since `last`.
    async fn next_round(&self, last: Timestamp, interval: fn(&Settings) -> Option<u64>) {
        let mut settings = self.settings.subscribe();
        loop {
            let waited = Duration::try_from(Timestamp::now().duration_since(last)).unwrap_or_default();
            let left =
                interval(&settings.borrow()).map_or(Duration::MAX, |it| Duration::from_secs(it).saturating_sub(waited));
            if tokio::time::timeout(left, settings.changed()).await.is_err() {
                return;
            }
        }
    }

    async fn begin_round(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut checks = self.runnable_checks().await?;
        // Without someone to run them as, what an operator last found by hand stands.
        let needs_user = [Builtin::SharedFolders, Builtin::TestJob].map(Builtin::as_str);
        let has_user = self.current_settings().check_user.is_some();
        checks.retain(|it| it != Builtin::Health.as_str() && (has_user || !needs_user.contains(&&**it)));
        checks.retain(|check| self.diagnostics.turn(check).1 == 0);
        self.start_checks(&checks, Scope::default());
        self.mark_round(Timestamp::now()).await
    }

    async fn mark_round(&self, at: Timestamp) -> anyhow::Result<()> {
        let mut write = self.store.write().await?;
        write.set_site_value(LAST_ROUND, &at).await?;
        write.commit().await
    }
}
