//! Nodes that are set aside for a while, and who may use them then.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Members, Named, Rule, Rulebook, Shelf, Who, shelved};
use crate::model::cluster::{Feature, Reservation};
use crate::model::{Invalid, check_label, check_name, hostlist};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Booking {
    #[serde(default)]
    #[schema(read_only)]
    pub name: String,
    #[serde(default)]
    pub description: String,
    /// A host list. Left empty, it becomes all of the compute nodes that the cluster has now.
    #[serde(default)]
    pub nodes: String,
    #[serde(default)]
    pub maintenance: bool,
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub ends_at: Timestamp,
    /// Who may submit jobs to it, beside operators.
    #[serde(default)]
    pub members: Members,
}

impl Booking {
    pub fn reservation(&self) -> Reservation {
        let Self { name, nodes, maintenance, starts_at, ends_at, .. } = self.clone();
        Reservation { name, nodes, maintenance, starts_at, ends_at }
    }

    pub fn has_ended(&self) -> bool {
        self.ends_at <= Timestamp::now()
    }

    /// In lower case.
    pub fn node_names(&self) -> Vec<String> {
        hostlist::parse(&self.nodes).unwrap_or_default()
    }

    /// A node that both promise at one time. Maintenance may cut across anything.
    pub fn clash_with(&self, other: &Self) -> Option<String> {
        let meet = self.starts_at < other.ends_at && other.starts_at < self.ends_at;
        if !meet || self.maintenance || other.maintenance || self.name.eq_ignore_ascii_case(&other.name) {
            return None;
        }
        let theirs: std::collections::HashSet<_> = other.node_names().into_iter().collect();
        self.node_names().into_iter().find(|node| theirs.contains(node))
    }
}

impl Rule for Booking {
    shelved!("reservation", reservations, Some(Feature::Policy));

    fn checked(self, _: &str, _: &[Feature]) -> Result<Self, Invalid> {
        check_name("name", &self.name)?;
        check_label("description", &self.description)?;
        self.members.check()?;
        hostlist::parse(&self.nodes).map_err(|why| Invalid::new("nodes", why))?;
        match (self.ends_at <= self.starts_at, self.has_ended()) {
            (true, _) => Err(Invalid::new("ends_at", "It must end after it starts.")),
            (_, true) => Err(Invalid::new("ends_at", "That time has passed. To end a reservation now, delete it.")),
            _ => Ok(self),
        }
    }

    /// Everyone sees where and when it is, in the cluster's status.
    fn is_shown_to(&self, who: &Who) -> bool {
        self.members.include(who)
    }

    fn names(&self) -> Vec<Named<'_>> {
        self.members.names()
    }
}
