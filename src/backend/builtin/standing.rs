//! What the queue is told of the site's wishes, and what it tells of its GPUs and licences.

use std::sync::Arc;

use super::cluster::Cluster;
use crate::model::NodeKey;
use crate::model::cluster::{Gpus, Licenses};
use crate::model::policy::Rules;
use crate::scheduler::{Build, Meter, Share, Terms, milliseconds};
use crate::store::jobs::PastJob;

#[derive(Clone, Default)]
pub struct Orders {
    /// None until the service has read them.
    pub rules: Option<Arc<Rules>>,
    /// Why nothing is to start.
    pub pause: Option<String>,
    /// What a node of each elastic pool is like, and how many it may have.
    pub pools: Vec<(Build, u32)>,
}

impl Cluster {
    pub fn take_orders(&mut self) {
        if !self.site.orders.has_changed().unwrap_or(false) {
            return;
        }
        let Orders { rules, pause, .. } = self.site.orders.borrow_and_update().clone();
        if let Some(rules) = rules {
            self.planner.set_rules(rules);
            // How much of past use counts depends on the rules.
            std::mem::take(&mut self.past).into_iter().rev().for_each(|job| self.learn(job));
        }
        if self.pause != pause {
            self.batch.touched.jobs.extend(self.jobs.keys());
        }
        (self.pause, self.has_forecast_aged) = (pause, true);
    }

    fn learn(&mut self, PastJob { user, project, core_ms, time_limit_seconds, last_at, took_ms }: PastJob) {
        let terms = Terms { user: user.into(), project: project.into(), ..Terms::default() };
        self.planner.charge(&terms, core_ms, last_at.as_millisecond());
        took_ms
            .into_iter()
            .for_each(|took| self.planner.note_run(&terms.user, took, time_limit_seconds.map(milliseconds)));
    }

    pub fn count_gpus(&mut self, key: NodeKey) {
        let member = &self.members[&key];
        let devices = &member.node.facts.gpu_devices;
        if devices.is_empty() {
            return;
        }
        let held: Share = member.allocations.iter().map(|key| self.allocations[key].held).sum();
        let is_held = |index| held.gpus.members().any(|held| held == index);
        let each = (0..).zip(devices).map(|(index, it)| Gpus {
            kind: it.model.clone(),
            count: 1,
            in_use: is_held(index).into(),
        });
        let gpus = Gpus::summed(each);
        if gpus != member.node.facts.gpus {
            self.member(key).node.facts.gpus = gpus;
            self.batch.touched.nodes.insert(key);
        }
    }

    pub fn publish_gpus(&self) {
        let all = self.members.values().flat_map(|member| &member.node.facts.gpus);
        let gpus = Gpus::summed(all.cloned());
        self.site.status.send_modify(|status| status.gpus = gpus);
    }

    pub fn publish_licenses(&self) {
        let licenses = self.planner.rules().policy.licenses.iter().map(|(name, count)| {
            let in_use = self.planner.in_use(&Meter::License(name.as_str().into())) as u32;
            Licenses { name: name.clone(), count: *count, in_use }
        });
        self.site.status.send_modify(|status| status.licenses = licenses.collect());
    }
}
