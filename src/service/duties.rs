//! What the head does by itself, and the housekeeping that keeps the store bounded.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{Service, alerts, charts, diagnostics, log, nodes, notifications, rules, shells};
use crate::model::settings::Settings;

const PERIOD: Duration = Duration::from_secs(60);
/// Until then, an agent that brings an expired token is told that it expired.
const JOIN_TOKEN_MEMORY: SignedDuration = SignedDuration::from_hours(30 * 24);
const INCIDENT_MEMORY: SignedDuration = SignedDuration::from_hours(366 * 24);
const POOL_MEMORY: SignedDuration = SignedDuration::from_hours(92 * 24);

/// Pools and launches start their own.
pub fn start(service: &Arc<Service>) {
    tokio::spawn(charts::recorder::run(service.clone()));
    tokio::spawn(nodes::watch(service.clone()));
    tokio::spawn(rules::watch_budgets(service.clone()));
    tokio::spawn(notifications::watch(service.clone()));
    tokio::spawn(shells::watch(service.clone()));
    tokio::spawn(log::gather(service.clone()));
    tokio::spawn(log::gather_from_agents(service.clone()));
    tokio::spawn(log::trim(service.clone()));
    tokio::spawn(forget_the_old(service.clone()));
    tokio::spawn(alerts::watch(service.clone()));
    tokio::spawn(alerts::deliver(service.clone()));
    tokio::spawn(diagnostics::check_on_timer(service.clone()));
    tokio::spawn(diagnostics::check_health_on_timer(service.clone()));
    tokio::spawn(diagnostics::hear_agents(service.clone()));
    tokio::spawn(keep_house(service.clone()));
}

async fn keep_house(service: Arc<Service>) {
    loop {
        tokio::time::sleep(PERIOD).await;
        if let Err(error) = tidy(&service).await {
            tracing::warn!("housekeeping failed: {error:#}");
        }
    }
}

async fn forget_the_old(service: Arc<Service>) {
    let mut settings = service.settings.subscribe();
    loop {
        _ = tokio::time::timeout(PERIOD, settings.changed()).await;
        let Settings { kept_job_seconds, kept_audit_seconds, .. } = service.current_settings();
        let ago =
            |kept: Option<u64>| kept.map_or(Timestamp::UNIX_EPOCH, |it| Timestamp::now() - Duration::from_secs(it));
        let jobs = service.store.forget_jobs(ago(kept_job_seconds)).await;
        if let Err(error) = jobs.and(service.store.forget_audit(ago(kept_audit_seconds)).await) {
            tracing::warn!("cannot delete old jobs and audit records: {error:#}");
        }
    }
}

async fn tidy(service: &Service) -> anyhow::Result<()> {
    let (settings, now) = (service.current_settings(), Timestamp::now());
    let ago = |seconds| now - Duration::from_secs(seconds);
    let mut write = service.store.write().await?;
    write.remove_expired_sign_ins(ago(settings.sign_in_limit_seconds), ago(settings.sign_in_idle_seconds)).await?;
    write.remove_expired_one_offs().await?;
    write.remove_join_tokens(now - JOIN_TOKEN_MEMORY).await?;
    write.remove_incidents(now - INCIDENT_MEMORY).await?;
    write.remove_pool_history(now - POOL_MEMORY).await?;
    write.commit().await?;
    service.store.trim_output(settings.kept_output_mb << 20).await?;
    Ok(service.forget_old_launches().await?)
}
