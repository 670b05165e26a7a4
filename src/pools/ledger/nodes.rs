//! Keeping the members and the cluster's nodes in step.

use super::{Ledger, State};
use crate::model::log::Severity;
use crate::model::node::{Health, NodeState};
use crate::model::pool::{PoolFault, PoolFaultKind};
use crate::model::units;

/// For the address of a machine of Slurm's, which its resume program passes on.
const ADDRESS_SECONDS: u64 = 60;

/// A node that joined with the pool's credential.
#[derive(Clone, Debug)]
pub struct Sight {
    pub name: String,
    pub state: NodeState,
    pub health: Health,
    pub reason: String,
    pub is_connected: bool,
    pub is_busy: bool,
    /// The head drained it by itself.
    pub is_unfit: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeOrder {
    Drain,
    Evict,
    /// Removes it, if it has no work.
    Retire,
    Resume,
}

impl Ledger {
    /// The reason of the nodes that it drains.
    pub fn parting_words(&self) -> String {
        format!("Leaving the pool {}", self.terms.name)
    }

    /// `outage` is why the provider cannot be used just now. The orders are safe to repeat.
    pub fn follow(
        &mut self,
        nodes: &[Sight],
        outage: Option<&PoolFault>,
        tells_addresses: bool,
    ) -> Vec<(String, NodeOrder)> {
        let mut orders = Vec::new();
        for index in 0..self.members.len() {
            let name = self.members[index].node.name.clone();
            let node = nodes.iter().find(|it| it.name == name).filter(|_| self.members[index].node.machine.is_some());
            self.move_on(index, node, outage, tells_addresses);
        }
        for node in nodes {
            let member = self.members.iter().find(|it| it.node.name == node.name && it.node.machine.is_some());
            let order = match (member, node.state) {
                (Some(it), NodeState::Offline | NodeState::Draining) if it.is_staying() => {
                    (node.reason == self.parting_words()).then_some(NodeOrder::Resume)
                }
                (Some(it), _) if it.is_staying() => None,
                (_, NodeState::Offline) => Some(NodeOrder::Retire),
                (Some(it), NodeState::Draining) if !it.is_forced => None,
                (Some(it), _) if !it.is_forced => Some(NodeOrder::Drain),
                _ => Some(NodeOrder::Evict),
            };
            orders.extend(order.map(|order| (node.name.clone(), order)));
        }
        orders
    }

    fn move_on(&mut self, index: usize, sight: Option<&Sight>, outage: Option<&PoolFault>, tells_addresses: bool) {
        let (member, limit) = (&self.members[index], self.settings.join_seconds);
        let (node, is_late) = (&member.node, self.has_passed(member.node.since, limit));
        let fault = match (node.state, sight) {
            (State::Planned | State::Ordered, _) if is_late && outage.is_some() => outage.cloned(),
            (State::Ordered, _) if is_late => {
                Some(PoolFaultKind::NeverJoined.because(format!("the provider listed no machine within {}", units::duration(limit))))
            }
            (State::Booting, _) if self.is_slurms() => {
                if !tells_addresses || !node.address.is_empty() || self.has_passed(node.since, ADDRESS_SECONDS) {
                    self.change(index, State::Ready, "has a machine.");
                }
                None
            }
            (State::Booting, Some(_)) => return self.change(index, State::Provisioning, "has joined."),
            (State::Booting, None) if is_late => Some(PoolFaultKind::NeverJoined.because(format!(
                "its machine was there for {}, and no agent of it joined. The Nodes page lists agents that were turned away",
                units::duration(limit)
            ))),
            (State::Provisioning, None) => Some(PoolFaultKind::FailedSetUp.because("its node was removed")),
            (State::Provisioning, Some(it)) if it.health == Health::Lost => {
                Some(PoolFaultKind::FailedSetUp.because("its agent fell silent"))
            }
            (State::Provisioning, Some(it)) if it.state == NodeState::Offline => {
                Some(PoolFaultKind::FailedSetUp.because(if it.reason.is_empty() { "it was taken offline" } else { &it.reason }))
            }
            (State::Provisioning, Some(it)) if it.state.is_serving() && it.is_connected => {
                return self.change(index, State::Ready, "is online.");
            }
            (State::Ready, None) if !self.is_slurms() => {
                return self.change(index, State::Deleting, "was removed from the cluster, so its machine is deleted.");
            }
            (State::Draining, None) => return self.change(index, State::Deleting, "has no work, and its machine is deleted."),
            (State::Draining, Some(it)) if it.is_busy && !member.is_asked => {
                let news = if member.is_forced { "has work, which is killed." } else { "drains: its work goes on to its end." };
                self.members[index].is_asked = true;
                return self.tell(Severity::Info, &it.name, news);
            }
            _ => None,
        };
        fault.inspect(|fault| self.fail(index, fault));
    }
}
