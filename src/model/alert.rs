//! Incidents: how troubles are gathered into them, when they are told of, and what silences them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{hostlist, units, words};

/// A node that fails within this long of an incident's latest node is part of that incident.
const TOGETHER: Duration = Duration::from_secs(120);

words! {
    AlertKind {
        Unreachable = "unreachable",
        FailedCheck = "failed_check",
        FullDisk = "full_disk",
        StuckQueue = "stuck_queue",
        StuckPool = "stuck_pool",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    pub kind: AlertKind,
    /// Empty for the head itself.
    pub cluster: String,
    /// The name of the check that failed, or of the pool. Empty for other kinds.
    pub check: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Incident {
    pub id: i64,
    #[serde(flatten)]
    pub cause: Cause,
    pub title: String,
    /// All that it has touched, as a host list.
    pub nodes: String,
    /// Of the first of them that is still in trouble.
    pub detail: String,
    /// The next action.
    pub remedy: String,
    pub silenced: bool,
    #[schema(value_type = String, format = DateTime)]
    pub opened_at: Timestamp,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

/// What is wrong at this moment for one cause: a sentence for each node, or one under the name "" for no node.
#[derive(Default)]
pub struct Trouble {
    pub remedy: String,
    pub details: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Member {
    /// Empty if the trouble is not a node's.
    pub node: String,
    pub detail: String,
    pub is_over: bool,
}

/// An incident, with all that is needed to follow it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub incident: Incident,
    pub members: Vec<Member>,
    /// Whether its alert has been sent, so that an all-clear is owed.
    pub is_told: bool,
    grown_at: Timestamp,
    clear_since: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Silence {
    pub id: i64,
    /// Each of these four is null or empty for any.
    pub cluster: Option<String>,
    pub kind: Option<AlertKind>,
    pub check: String,
    /// As a host list.
    pub nodes: String,
    pub reason: String,
    pub author: String,
    #[schema(value_type = String, format = DateTime)]
    pub until: Timestamp,
}

/// One alert or all-clear, to one recipient.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// A mail address, or a webhook's host.
    pub recipient: String,
    pub is_all_clear: bool,
    /// Why the last try failed. Empty if none has.
    pub failure: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub sent_at: Option<Timestamp>,
    /// Null once it is sent or given up.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub due_at: Option<Timestamp>,
}

/// Brings the open cases up to date, and adds new ones with the id 0. One ends when it has been clear for `settling`.
pub fn follow(cases: &mut Vec<Case>, mut troubles: BTreeMap<Cause, Trouble>, now: Timestamp, settling: Duration) {
    for case in cases.iter_mut() {
        let mut trouble = troubles.get_mut(&case.incident.cause);
        for member in &mut case.members {
            let detail = trouble.as_mut().and_then(|trouble| trouble.details.remove(&member.node));
            member.is_over = detail.is_none();
            detail.into_iter().for_each(|detail| member.detail = detail);
        }
    }
    for (cause, Trouble { remedy, details }) in troubles.into_iter().filter(|(_, it)| !it.details.is_empty()) {
        let members = details.into_iter().map(|(node, detail)| Member { node, detail, is_over: false });
        match cases.iter_mut().find(|case| case.incident.cause == cause && now < case.grown_at + TOGETHER) {
            Some(case) => {
                case.members.extend(members);
                case.grown_at = now;
            }
            None => {
                let (id, title, nodes, detail, silenced, ended_at) = Default::default();
                let incident = Incident { id, cause, title, nodes, detail, remedy, silenced, opened_at: now, ended_at };
                cases.push(Case {
                    incident,
                    members: members.collect(),
                    is_told: false,
                    grown_at: now,
                    clear_since: None,
                });
            }
        }
    }
    for Case { incident, members, clear_since, .. } in cases {
        let first = members.iter().find(|member| !member.is_over);
        *clear_since = first.is_none().then(|| clear_since.unwrap_or(now));
        incident.ended_at = clear_since.filter(|since| *since + settling <= now);
        if let Some(Member { node, detail, .. }) = first {
            incident.detail =
                if members.len() > 1 && !node.is_empty() { format!("{node}: {detail}") } else { detail.clone() };
        }
        let nodes: Vec<_> = members.iter().map(|member| &*member.node).filter(|node| !node.is_empty()).collect();
        (incident.title, incident.nodes) = (incident.cause.title(&nodes), hostlist::fold(nodes));
    }
}

impl Cause {
    fn title(&self, nodes: &[&str]) -> String {
        let Self { kind, cluster, check } = self;
        let place = match nodes {
            [] if cluster.is_empty() => "the head".into(),
            [] => cluster.clone(),
            [node] => format!("{node} of {cluster}"),
            _ => format!("{} of {cluster}", units::count(nodes.len() as u64, "node")),
        };
        match kind {
            AlertKind::Unreachable => format!("{place} {} unreachable", if nodes.len() > 1 { "are" } else { "is" }),
            AlertKind::FailedCheck => format!("The check {check} failed on {place}"),
            AlertKind::FullDisk => format!("A disk is nearly full on {place}"),
            AlertKind::StuckQueue => format!("The queue of {place} is stuck"),
            AlertKind::StuckPool => format!("The pool {check} of {place} is stuck"),
        }
    }
}

impl Silence {
    /// `unreachable alerts on cn[1-4] in main`.
    pub fn scope(&self) -> String {
        let kind = self.kind.map_or("all", AlertKind::as_str).replace('_', " ");
        let cluster = self.cluster.as_deref().map(|name| if name.is_empty() { "the head" } else { name });
        let parts = [("of", &*self.check), ("on", &self.nodes), ("in", cluster.unwrap_or_default())];
        let parts = parts.into_iter().filter(|(_, what)| !what.is_empty());
        parts.fold(format!("{kind} alerts"), |text, (word, what)| format!("{text} {word} {what}"))
    }
}

impl Case {
    pub fn is_silenced_by(&self, silences: &[Silence]) -> bool {
        let cause = &self.incident.cause;
        let fitting = silences.iter().filter(|it| {
            let is_of_check = it.check.is_empty() || it.check == cause.check;
            it.cluster.as_ref().is_none_or(|it| *it == cause.cluster)
                && it.kind.is_none_or(|it| it == cause.kind)
                && is_of_check
        });
        let mut covered = HashSet::new();
        for silence in fitting {
            if silence.nodes.is_empty() {
                return true;
            }
            covered.extend(hostlist::unfold(&silence.nodes.to_ascii_lowercase()));
        }
        let counts = |member: &&Member| !member.is_over || self.clear_since.is_some();
        self.members.iter().filter(counts).all(|member| covered.contains(&member.node.to_ascii_lowercase()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Each case's nodes, with a full stop if it has ended.
    fn after(cases: &mut Vec<Case>, second: i64, silent: &[&str]) -> Vec<String> {
        let cause = Cause { kind: AlertKind::Unreachable, cluster: "main".into(), check: String::new() };
        let details = silent.iter().map(|node| (node.to_string(), String::new())).collect();
        follow(cases, [(cause, Trouble { details, ..Default::default() })].into(), at(second), Duration::from_secs(10));
        cases.iter().map(|it| it.incident.nodes.clone() + it.incident.ended_at.map_or("", |_| ".")).collect()
    }

    #[test]
    fn nodes_that_fail_together_are_one_incident_which_outlasts_a_flap() {
        let cases = &mut Vec::new();
        assert_eq!(after(cases, 0, &["cn1"]), ["cn1"]);
        assert_eq!(after(cases, 100, &["cn1", "cn2"]), ["cn[1-2]"]);
        assert_eq!(after(cases, 500, &["cn2", "cn3"]), ["cn[1-2]", "cn3"]);
        assert_eq!(after(cases, 505, &[]), ["cn[1-2]", "cn3"]);
        assert_eq!(after(cases, 510, &["cn1"]), ["cn[1-2]", "cn3"]);
        assert_eq!(after(cases, 515, &["cn1"]), ["cn[1-2]", "cn3."]);
        assert_eq!(cases[0].incident.title, "2 nodes of main are unreachable");
    }

    #[test]
    fn a_silence_must_cover_every_node_that_is_still_in_trouble() {
        let cases = &mut Vec::new();
        let silence = |nodes: &str, kind| {
            let (id, cluster, check, reason, author) = Default::default();
            Silence { id, cluster, kind, check, nodes: nodes.into(), reason, author, until: at(900) }
        };
        after(cases, 0, &["cn1", "CN2"]);
        assert!(!cases[0].is_silenced_by(&[silence("cn1", None), silence("", Some(AlertKind::FullDisk))]));
        assert!(cases[0].is_silenced_by(&[silence("cn1", None), silence("cn[2-3]", Some(AlertKind::Unreachable))]));
        after(cases, 1, &["cn1"]);
        assert!(cases[0].is_silenced_by(&[silence("cn1", None)]));
        after(cases, 2, &[]);
        assert!(!cases[0].is_silenced_by(&[]));
    }
}
