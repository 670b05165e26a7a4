//! The checks that ask each node's agent something.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;

use super::{Field, Outcome, disks, finding};
use crate::link::probe::{Port, Probe};
use crate::link::streams::{Purpose, Stream};
use crate::link::{Lane, frame};
use crate::model::check::{Builtin, Finding, Verdict};
use crate::model::node::Node;
use crate::model::shorten;
use crate::service::Service;

const NODES_AT_ONCE: usize = 64;
/// An agent gives up sooner.
const PATIENCE: Duration = Duration::from_secs(20);
const ACCOUNTS_COMPARED: u32 = 50;
/// A warning, and a failure.
const SKEW_SECONDS: (f64, f64) = (1.0, 5.0);
const SLOW_ROUND_TRIP_MS: f64 = 10.0;

/// An account's uid and gid, if a node knows it.
type Ids = Option<(u32, u32)>;

/// In the order of the nodes.
pub async fn each<T>(asks: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let numbered: Vec<_> = asks.enumerate().map(async |(place, ask)| (place, ask.await)).collect();
    let mut answers: Vec<_> = stream::iter(numbered).buffer_unordered(NODES_AT_ONCE).collect().await;
    answers.sort_by_key(|(place, _)| *place);
    answers.into_iter().map(|(_, answer)| answer).collect()
}

impl<'a> Field<'a> {
    /// The nodes make a ring.
    fn next_to(&self, node: &Node) -> &'a Node {
        self.all[self.all.partition_point(|other| other.name <= node.name) % self.all.len()]
    }
}

impl Service {
    pub(super) async fn check_nodes(&self, check: Builtin, field: &Field<'_>) -> anyhow::Result<Vec<Finding>> {
        if check == Builtin::Accounts {
            return self.compare_accounts(field).await;
        }
        let asks: Vec<_> = field.chosen.iter().map(|node| self.check_node(check, node, field.next_to(node))).collect();
        let outcomes = field.chosen.iter().zip(each(asks.into_iter()).await);
        Ok(outcomes.filter_map(|(node, it)| Some(finding(&node.name, it.unwrap_or_else(Some)?))).collect())
    }

    /// None if it does not apply there.
    async fn check_node(&self, check: Builtin, node: &Node, next: &Node) -> Result<Option<Outcome>, Outcome> {
        Ok(match check {
            Builtin::Clock => {
                let asked = Timestamp::now();
                let told = self.probe(node, Probe::Clock, "read its clock").await?.0;
                Some(clock(asked, told, Timestamp::now()))
            }
            Builtin::Names => Some(self.check_names(node, next).await?),
            Builtin::Reach if node.key != next.key => Some(self.check_reach(node, next).await?),
            Builtin::Infiniband => {
                infiniband(&self.probe::<Vec<Port>>(node, Probe::Infiniband, "read its ports").await?.0)
            }
            Builtin::DiskSpace => disks::judge(&node.reading.disks, self.current_settings().full_disk_percent),
            Builtin::Versions => Some(match (&*node.facts.agent_version, env!("CARGO_PKG_VERSION")) {
                (its, ours) if its == ours => (Verdict::Passed, format!("Nodehouse {its} on {}.", node.facts.os)),
                (its, ours) => (Verdict::Warning, format!("Its agent is {its}, and the head is {ours}.")),
            }),
            _ => None,
        })
    }

    /// The node's own failure is a failure. An agent that does not answer proves nothing, and has an alert of its own.
    async fn probe<T: DeserializeOwned>(&self, node: &Node, probe: Probe, deed: &str) -> Result<(T, Stream), Outcome> {
        let asking = async {
            let mut stream = self.hub.open(node.key, Lane::Control, &Purpose::Check(probe)).await?;
            let answer = tokio::time::timeout(PATIENCE, frame::read(&mut stream, frame::SMALL_BYTES)).await??;
            io::Result::<(Result<T, String>, _)>::Ok((answer, stream))
        };
        match asking.await {
            Ok((Ok(answer), stream)) => Ok((answer, stream)),
            Ok((Err(why), _)) => Err((Verdict::Failed, format!("{} cannot {deed}: {why}.", node.name))),
            Err(error) => {
                Err((Verdict::Warning, format!("{} from the agent of {}: {error}.", super::UNANSWERED, node.name)))
            }
        }
    }

    async fn check_names(&self, node: &Node, next: &Node) -> Result<Outcome, Outcome> {
        let name = shorten(&self.probe::<String>(node, Probe::HostName, "tell its name").await?.0, 255);
        let (deed, mut addresses) = (format!("resolve {name}"), Vec::<IpAddr>::new());
        for asked in [node, next] {
            addresses = self.probe(asked, Probe::Resolve { name: name.clone() }, &deed).await?.0;
        }
        let shown = addresses.iter().map(IpAddr::to_string).collect::<std::collections::BTreeSet<_>>();
        let found = format!("On {}, {name} is {}", next.name, Vec::from_iter(shown).join(", "));
        Ok(match next.address != node.address && addresses.iter().all(IpAddr::is_loopback) {
            true => (Verdict::Failed, format!("{found}, which leads back to {} itself.", next.name)),
            false => (Verdict::Passed, format!("{found}.")),
        })
    }

    async fn check_reach(&self, node: &Node, next: &Node) -> Result<Outcome, Outcome> {
        let address = next.address.parse().map_err(|_| (Verdict::Skipped, format!("{} has no address.", next.name)))?;
        // Behind NAT, the head sees an address that is not the node's.
        let listening = self.probe(next, Probe::Listen { address }, &format!("listen on {address}")).await;
        let (port, _open) = listening.map_err(|(_, why)| (Verdict::Warning, why))?;
        let address = SocketAddr::new(address, port);
        let deed = format!("reach {} at {address}", next.name);
        let milliseconds = self.probe::<f64>(node, Probe::Reach { address }, &deed).await?.0 / 1000.0;
        let verdict = if milliseconds > SLOW_ROUND_TRIP_MS { Verdict::Warning } else { Verdict::Passed };
        Ok((verdict, format!("A round trip to {} takes {milliseconds:.2} ms.", next.name)))
    }

    async fn compare_accounts(&self, field: &Field<'_>) -> anyhow::Result<Vec<Finding>> {
        let names = self.store.newest_accounts(ACCOUNTS_COMPARED).await?;
        if names.is_empty() {
            return Ok(vec![finding("", (Verdict::Skipped, "Nobody has an OS account yet.".into()))]);
        }
        let ask = |node| self.probe::<Vec<Ids>>(node, Probe::Accounts { names: names.clone() }, "look accounts up");
        let asks: Vec<_> = field.all.iter().copied().map(ask).collect();
        let answers = each(asks.into_iter().map(|ask| futures_util::TryFutureExt::map_ok(ask, |it| it.0))).await;
        let mut votes = vec![HashMap::new(); names.len()];
        for answer in answers.iter().flatten() {
            for (votes, ids) in votes.iter_mut().zip(answer) {
                ids.iter().for_each(|ids| *votes.entry(*ids).or_default() += 1);
            }
        }
        let chosen: std::collections::HashSet<_> = field.chosen.iter().map(|node| node.key).collect();
        let asked = field.all.iter().zip(answers).filter(|(node, _)| chosen.contains(&node.key));
        Ok(asked
            .map(|(node, ids)| finding(&node.name, ids.map_or_else(|it| it, |ids| accounts(&names, &ids, &votes))))
            .collect())
    }
}

/// The node read its clock at some time between the two of ours.
fn clock(asked: Timestamp, told: Timestamp, answered: Timestamp) -> Outcome {
    let skew: SignedDuration = told.duration_since(told.clamp(asked, answered.max(asked)));
    let (seconds, side) = (skew.abs().as_secs_f64(), if skew.is_negative() { "behind" } else { "ahead of" });
    let off = format!("Its clock is {seconds:.1} s {side} the head's.");
    match seconds {
        _ if seconds >= SKEW_SECONDS.1 => (Verdict::Failed, off),
        _ if seconds >= SKEW_SECONDS.0 => (Verdict::Warning, off),
        _ => (Verdict::Passed, "Its clock agrees with the head's.".into()),
    }
}

/// A node is wrong unless more nodes agree with it than with any other.
fn accounts(names: &[String], its: &[Ids], votes: &[HashMap<(u32, u32), u32>]) -> Outcome {
    let (mut faults, mut unknown) = (Vec::new(), Vec::new());
    for ((name, ids), votes) in names.iter().zip(its).zip(votes) {
        let rival = votes.iter().filter(|(other, _)| Some(**other) != *ids).max_by_key(|(ids, count)| (**count, **ids));
        match (ids, rival) {
            (None, None) => unknown.push(&**name),
            (None, Some(_)) => faults.push(format!("{name} is unknown here.")),
            (Some(ids @ (uid, gid)), Some(((other_uid, other_gid), count))) if *count >= votes[ids] => {
                faults.push(format!("{name} is {uid}:{gid} here, and {other_uid}:{other_gid} elsewhere."));
            }
            _ => {}
        }
    }
    match (&faults[..], &unknown[..]) {
        ([], []) => {
            (Verdict::Passed, format!("{} compared.", crate::model::units::count(names.len() as u64, "account")))
        }
        ([], _) => (Verdict::Warning, format!("No node knows {}.", unknown.join(", "))),
        _ => (Verdict::Failed, faults.join(" ")),
    }
}

/// A spare port has no cable. It is a fault only if no port is active.
fn infiniband(ports: &[Port]) -> Option<Outcome> {
    let is_active = |port: &Port| port.state == "ACTIVE";
    let is_spare = |port: &Port| matches!(&*port.physical_state, "Polling" | "Disabled" | "Sleep");
    let is_well = ports.iter().any(is_active) && ports.iter().all(|port| is_active(port) || is_spare(port));
    let shown = ports.iter().map(|it| format!("{} is {} ({}, {}).", it.name, it.state, it.physical_state, it.rate));
    let verdict = if is_well { Verdict::Passed } else { Verdict::Failed };
    (!ports.is_empty()).then(|| (verdict, shown.collect::<Vec<_>>().join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_answer_is_not_taken_for_skew() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(clock(at(100), at(108), at(110)).0, Verdict::Passed);
        assert_eq!(clock(at(100), at(112), at(110)).0, Verdict::Warning);
        assert_eq!(clock(at(100), at(40), at(101)), (Verdict::Failed, "Its clock is 60.0 s behind the head's.".into()));
    }

    #[test]
    fn a_spare_infiniband_port_is_no_fault_but_a_cabled_one_that_is_not_active_is() {
        let verdict = |ports: &[(&str, &str)]| {
            let port = |&(state, physical): &(&str, &str)| Port {
                name: "mlx5_0:1".into(),
                state: state.into(),
                physical_state: physical.into(),
                rate: String::new(),
            };
            infiniband(&ports.iter().map(port).collect::<Vec<_>>()).map(|outcome| outcome.0)
        };
        assert_eq!(verdict(&[]), None);
        assert_eq!(verdict(&[("ACTIVE", "LinkUp"), ("DOWN", "Polling")]), Some(Verdict::Passed));
        assert_eq!(verdict(&[("ACTIVE", "LinkUp"), ("INIT", "LinkUp")]), Some(Verdict::Failed));
        assert_eq!(verdict(&[("DOWN", "Polling")]), Some(Verdict::Failed));
    }
}
