//! When nodes are reserved, and for whom.

use std::collections::HashMap;
use std::ops::Range;

use super::nodes::Node;
use super::{NEVER, Time, WaitReason};
use crate::model::cluster::Reservation;
use crate::model::hostlist;

#[derive(Clone, Default)]
pub struct Calendar {
    windows: Vec<(String, Range<Time>)>,
    /// Places in `windows`, by a node's name.
    of_node: HashMap<String, Vec<usize>>,
}

impl Calendar {
    pub fn of(reservations: &[Reservation]) -> Self {
        let mut calendar = Self::default();
        for (index, it) in reservations.iter().enumerate() {
            calendar.windows.push((it.name.clone(), it.starts_at.as_millisecond()..it.ends_at.as_millisecond()));
            for node in hostlist::parse(&it.nodes).into_iter().flatten() {
                calendar.of_node.entry(node).or_default().push(index);
            }
        }
        calendar
    }

    /// Why a job that names this reservation cannot start now.
    pub fn closure(&self, reservation: &str, now: Time) -> Option<WaitReason> {
        match self.windows.iter().find(|(name, window)| name == reservation && now < window.end) {
            _ if reservation.is_empty() => None,
            Some((_, window)) => (now < window.start).then(|| WaitReason::BeforeReservation(reservation.into())),
            None => Some(WaitReason::AfterReservation(reservation.into())),
        }
    }

    /// What keeps a run off this node for this time, in a job that names this reservation or none.
    pub fn clash(&self, node: &Node, reservation: &str, run: &Range<Time>) -> Option<Clash<'_>> {
        let windows = || self.of_node.get(&node.name).into_iter().flatten().map(|index| &self.windows[*index]);
        let is_in_the_way = |window: &Range<Time>| window.start < run.end && run.start < window.end;
        if let Some((name, window)) = windows().find(|(name, window)| name != reservation && is_in_the_way(window)) {
            Some(Clash::Reserved { name, has_begun: window.start <= run.start })
        } else if !reservation.is_empty() && !windows().any(|(name, _)| name == reservation) {
            Some(Clash::Outside)
        } else {
            node.until.filter(|until| run.end != NEVER && *until < run.end).map(|_| Clash::HoursEnd)
        }
    }

    /// The next time at which a reservation begins or ends.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        self.windows.iter().flat_map(|(_, window)| [window.start, window.end]).filter(|time| *time > now).min()
    }
}

pub enum Clash<'a> {
    Reserved {
        name: &'a str,
        has_begun: bool,
    },
    /// The node is not in the job's reservation.
    Outside,
    HoursEnd,
}
