//! Getting a keeper: the one that a former agent left, or the site's prologue and then a new one.

use std::io;

use super::Supervisor;
use crate::agent::allocation::channel::Channel;
use crate::agent::allocation::site_scripts;
use crate::agent::keeper::{Charter, Order};
use crate::agent::launcher::{Launch, Role};
use crate::agent::os::cgroup::Cgroup;
use crate::agent::os::{activity, cause, socket};
use crate::link::work::Ending;

/// In a row and through the node's fault, before it counts as unfit.
const MAX_FAILED_LAUNCHES: u32 = 3;

impl Supervisor {
    pub(super) async fn adopt(&mut self) {
        // Its result went with the former agent, so it runs again.
        let script = self.journal.state.script.take().filter(|_| self.journal.state.boot_id == self.agent.boot_id);
        script.into_iter().for_each(site_scripts::kill);
        let Some(keeper) = self.journal.state.keeper else {
            self.journal.state.boot_id.clone_from(&self.agent.boot_id);
            self.unproven = Some(Vec::new());
            return;
        };
        if let Err(error) = self.reports.open(&self.journal.spool()) {
            tracing::warn!("cannot read {}: {error}", self.journal.spool().display());
            self.close(Ending::KeeperDied { out_of_memory: false }, 0);
        }
        if self.journal.state.boot_id != self.agent.boot_id {
            self.journal.state.is_over = true;
            return self.close(Ending::NodeRestarted, 0);
        }
        self.unproven = self.reports.is_blank().then(Vec::new);
        self.keeper_seen = keeper.is_alive();
        if self.keeper_seen {
            self.channel = socket::connect(&self.journal.socket()).await.ok().map(Channel::new);
        }
    }

    pub(super) async fn prepare(&mut self) {
        if let Some(prologue) = self.agent.allocations.prologue.clone() {
            if let Err(error) = self.journal.create() {
                return self.fail_setup(&error);
            }
            if !self.run_script(Some(prologue)).await {
                self.close(Ending::NodeFault(format!("The site's prologue failed on {}.", self.agent.name())), 0);
            }
        }
        self.journal.state.is_prepared = true;
    }

    pub(super) async fn launch(&mut self, orders: Vec<Order>) -> io::Result<()> {
        self.journal.create()?;
        let cgroup = self.journal.state.cgroup.clone();
        if let Some(cgroup) = &cgroup {
            cgroup.create()?;
            let Charter { allocation, hardware, .. } = &self.journal.charter;
            cgroup.fence(&hardware.gpu_files(&allocation.devices))?;
            cgroup.limit(allocation.limits)?;
        }
        let spool = self.reports.open(&self.journal.spool())?;
        let listener = socket::listen(&self.journal.socket())?;
        let mut channel = Channel::new(socket::connect(&self.journal.socket()).await?);
        let charter = self.journal.charter.clone();
        let launcher = self.agent.forker.borrow_mut().spawn(charter.allocation.job_id, listener, spool)?;
        (self.journal.state.keeper, self.keeper_seen, self.was_launched) = (Some(launcher.id), true, true);
        self.journal.save()?;
        if self.agent.lookout.is_on() {
            activity::give_lowest_priority(launcher.id);
            cgroup.iter().for_each(Cgroup::give_way);
        }

        let (account, node) = (charter.allocation.account.clone(), charter.node.clone());
        let launch =
            Launch { account, policy: self.agent.policy.clone(), node, cgroup, role: Role::Keeper(charter.into()) };
        self.launching = Some(tokio::spawn(launcher.try_launch(launch)));
        orders.iter().for_each(|order| channel.send(order));
        self.channel = Some(channel);
        Ok(())
    }

    pub(super) fn fail_setup(&mut self, error: &io::Error) {
        self.fail_launch(format!("The job could not be set up on {}: {}.", self.agent.name(), cause(error)));
    }

    pub(super) fn fail_launch(&mut self, why: String) {
        let failed = &self.agent.allocations.failed_launches;
        failed.set(failed.get() + 1);
        if failed.get() >= MAX_FAILED_LAUNCHES {
            self.find_unfit(format!("{MAX_FAILED_LAUNCHES} jobs in a row could not start. {why}"));
        }
        self.close(Ending::NodeFault(why), 0);
    }
}
