//! What people ask of the queue. A refusal is answered at once, and all else after its commit.

use anyhow::Result;

use super::cluster::Cluster;
use super::{Answer, Command};
use crate::backend::Error;
use crate::model::person::AuditRecord;

impl Cluster {
    pub async fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Submit(submission, answer) => {
                let verdict = self.submit(*submission).await?;
                self.answer(answer, verdict, None);
            }
            Command::Check { account, spec, answer } => {
                let job = self.draft(&account, &account, *spec);
                _ = answer.send(self.awaited(&job.spec).await?.and_then(|_| self.check_fit(&job, false)));
            }
            Command::Forecast { owner, account, spec, answer } => {
                let mut job = self.draft(&owner, &account, *spec);
                job.memo.awaited = self.awaited(&job.spec).await?.unwrap_or_default();
                self.forecast_for(job, answer);
            }
            Command::Job(order, answer) => {
                let verdict = self.command_job(&order).await?;
                self.answer(answer, verdict, Some(order.audit));
            }
            Command::Amend(job, amendment, audit, answer) => {
                let verdict = self.amend(job, amendment, &audit.actor).await?;
                self.answer(answer, verdict, Some(audit));
            }
            Command::Excerpt(answer) => _ = answer.send(Ok(self.excerpt_for_pools())),
            Command::Tidings(tidings, answer) => {
                self.take_tidings(tidings);
                _ = answer.send(Ok(()));
            }
            Command::Node(node, command, audit, answer) => {
                // A node that joins is in the store before the word of it is here.
                if !self.members.contains_key(&node) && !self.batch.changes.removed_nodes.contains(&node) {
                    self.site.store.node_by_key(node).await?.into_iter().for_each(|node| self.add_member(node));
                }
                let verdict = self.command_node(node, command);
                self.answer(answer, verdict, Some(audit));
            }
        }
        Ok(())
    }

    fn answer<T: Send + Sync + 'static>(
        &mut self,
        to: Answer<T>,
        verdict: Result<T, Error>,
        audit: Option<AuditRecord>,
    ) {
        // A caller who has gone away needs no answer.
        if verdict.is_err() {
            return drop(to.send(verdict));
        }
        self.batch.changes.audit.extend(audit);
        self.batch.answers.push(Box::new(move || drop(to.send(verdict))));
    }
}
