//! Which of the cluster's workstations serve: each is judged by its template's terms, the clock, and what its agent sees.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::cluster::Cluster;
use crate::link::control::ToAgent;
use crate::model::NodeKey;
use crate::model::workstation::{Desk, IdleRule, Owner, Standing, Terms, Workstation};

/// What each template asks, or why it cannot be followed.
type Reading = Arc<Result<Terms, String>>;

/// The templates that make workstations.
#[derive(Default)]
pub struct Templates {
    /// The store's count of changes when these were read.
    version: Option<i64>,
    terms: HashMap<String, Reading>,
}

/// A node's part as a workstation. Other nodes have the default.
#[derive(Default)]
pub struct Station {
    /// What its agent was last told.
    rule: Option<IdleRule>,
    seen: Option<(Owner, TimeZone)>,
    standing: Option<Standing>,
}

impl Station {
    pub fn is_open(&self) -> bool {
        matches!(self.standing, None | Some(Standing::Open { .. }))
    }

    /// The end of its hours.
    pub fn until(&self) -> Option<Timestamp> {
        if let Some(Standing::Open { until }) = self.standing { until } else { None }
    }

    /// For the welcome on a new connection, which the agent answers afresh.
    pub fn greet(&mut self) -> Option<IdleRule> {
        self.seen.iter_mut().for_each(|(owner, _)| *owner = Owner::Unknown);
        self.rule
    }
}

impl Cluster {
    /// At each tick, and once the queue has been read.
    pub async fn tend_workstations(&mut self) -> Result<()> {
        let version = Some(self.site.store.template_changes());
        let has_changed = std::mem::replace(&mut self.templates.version, version) != version;
        if has_changed {
            // A time zone may have gone from the head since the template was saved.
            let read = |it: Workstation| {
                Arc::new(it.terms().map_err(|fault| format!("Its template cannot be followed. {}", fault.message)))
            };
            let all = self.site.store.node_templates().await?.into_iter();
            self.templates.terms = all.filter_map(|it| Some((it.name, read(it.workstation?)))).collect();
        }
        if has_changed || !self.templates.terms.is_empty() {
            for key in Vec::from_iter(self.members.keys().copied()) {
                self.tend_workstation(key);
            }
        }
        Ok(())
    }

    pub fn take_desk(&mut self, key: NodeKey, desk: &Desk) {
        self.member(key).station.seen = Some((desk.owner, desk.zone()));
        self.tend_workstation(key);
    }

    /// Also when its template may have become another.
    pub fn tend_workstation(&mut self, key: NodeKey) {
        let Some(member) = self.members.get_mut(&key) else { return };
        let (terms, station) = (self.templates.terms.get(&member.node.template), &mut member.station);
        let rule = terms.and_then(|terms| Some(terms.as_ref().as_ref().ok()?.idle));
        let is_new_rule = std::mem::replace(&mut station.rule, rule) != rule;
        if is_new_rule {
            station.greet();
        }
        let standing = terms.map(|terms| match &**terms {
            Ok(terms) => terms.standing(Timestamp::now(), station.seen.as_ref()),
            Err(why) => Standing::Closed(why.clone()),
        });
        let why = match &standing {
            Some(Standing::Closed(why) | Standing::Reclaimed(why)) => why.as_str(),
            _ => "",
        };
        if station.standing != standing || member.node.unavailable_reason != why {
            let is_reclaimed = |it: &Option<Standing>| matches!(it, Some(Standing::Reclaimed(_)));
            let is_taken_back = is_reclaimed(&standing) && !is_reclaimed(&station.standing);
            let event = format!("{} gave its work back. {why}", member.node.name);
            member.node.unavailable_reason = why.into();
            station.standing = standing;
            self.update_node(key);
            if is_taken_back {
                self.hand_back(key, &event);
            }
        }
        if is_new_rule {
            self.tell(key, ToAgent::IdleRule(rule));
        }
    }
}
