//! Ending shells. One is closed in the store first, which cuts everyone off from it, and is forgotten
//! once its node has hung it up. A node that is away hears of it when it is back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;

use super::{NODE_PATIENCE, describe};
use crate::link::shell::ShellRequest;
use crate::model::PersonKey;
use crate::model::node::{Node, NodeRole};
use crate::model::person::{AuditRecord, Person, Role};
use crate::model::shell::Shell;
use crate::service::permit::head_record;
use crate::service::{Action, Caller, Error, Result, Service};

const REVIEW_PERIOD: Duration = Duration::from_secs(15);
const NODES_AT_ONCE: usize = 32;

/// Ends the shells that may not stay, and records the end of those that ended with nobody watching.
pub async fn watch(service: Arc<Service>) {
    let review = async |owner| {
        if let Err(error) = service.review_shells(owner).await {
            tracing::warn!("cannot review the open shells: {:#}", anyhow::Error::from(error));
        }
    };
    let regularly = async {
        loop {
            tokio::time::sleep(REVIEW_PERIOD).await;
            review(None).await;
        }
    };
    let mut changes = service.store.access_changes();
    let at_changes = async {
        loop {
            review(changes.recv().await.ok()).await;
        }
    };
    tokio::join!(regularly, at_changes);
}

impl Service {
    pub async fn close_shell(&self, caller: &Caller, id: &str) -> Result<()> {
        let permit = caller.permit(Action::CloseShell)?;
        let shell = self.shell(caller, id).await?;
        self.record_end(&shell, permit.audit(format!("Closed {}", describe(&shell)))).await
    }

    /// `why` completes a sentence.
    pub(super) async fn end_shell(&self, shell: &Shell, why: &str) -> Result<()> {
        self.record_end(shell, head_record(Action::CloseShell, format!("Closed {}: {why}", describe(shell)))).await
    }

    async fn record_end(&self, shell: &Shell, record: AuditRecord) -> Result<()> {
        let mut write = self.store.write().await?;
        if write.close_shell(shell).await? {
            write.commit_with(record).await?;
        } else {
            drop(write);
        }
        self.hang_up(shell).await
    }

    async fn hang_up(&self, shell: &Shell) -> Result<()> {
        let is_done = self.ask_about::<()>(shell, ShellRequest::Close { id: shell.id.clone() }).await.is_ok();
        if is_done || self.store.node_by_key(shell.node_key).await?.is_none() {
            let mut write = self.store.write().await?;
            write.remove_shell(&shell.id).await?;
            write.commit().await?;
        }
        Ok(())
    }

    /// None if the node does not say.
    pub(super) async fn shells_on_node_of(&self, shell: &Shell) -> Option<Vec<String>> {
        self.ask_about(shell, ShellRequest::List).await.ok().map(|(ids, _)| ids)
    }

    async fn review_shells(&self, owner: Option<PersonKey>) -> Result<()> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for shell in self.store.shells(owner).await? {
            by_node.entry(shell.node_key).or_default().push(shell);
        }
        let reviews: Vec<_> = by_node.values().map(|shells| self.review_node(shells)).collect();
        futures_util::stream::iter(reviews)
            .buffer_unordered(NODES_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect()
    }

    async fn review_node(&self, shells: &[Shell]) -> Result<()> {
        // One that is newer may still be starting.
        let settled_before = Timestamp::now() - NODE_PATIENCE;
        let node = self.store.node_by_key(shells[0].node_key).await?;
        let living = self.shells_on_node_of(&shells[0]).await;
        for shell in shells {
            if shell.is_closed {
                self.hang_up(shell).await?;
            } else if let Some(why) = objection(shell, self.admitted_owner(shell).await?, node.as_ref()) {
                self.end_shell(shell, why).await?;
            } else if shell.opened_at < settled_before && living.as_ref().is_some_and(|ids| !ids.contains(&shell.id)) {
                self.end_shell(shell, "it has ended").await?;
            }
        }
        Ok(())
    }

    async fn admitted_owner(&self, shell: &Shell) -> Result<Option<Person>> {
        let Some(owner) = self.store.person(&shell.owner).await? else { return Ok(None) };
        match self.refreshed(owner).await {
            Err(Error::Forbidden(_)) => Ok(None),
            other => other.map(Some),
        }
    }
}

/// Why a shell that was rightly opened may not stay.
pub(super) fn objection(shell: &Shell, owner: Option<Person>, node: Option<&Node>) -> Option<&'static str> {
    let Some(owner) = owner else { return Some("its owner may no longer use the portal") };
    let Some(node) = node else { return Some("its node was removed") };
    if owner.account.as_ref() != Some(&shell.account) {
        return Some("its owner no longer has that OS account");
    }
    let may_be_there = shell.job.is_some() || node.roles.contains(&NodeRole::Login) || owner.may_act_as(Role::Admin);
    (!may_be_there).then_some("its owner may no longer log in on that node")
}
