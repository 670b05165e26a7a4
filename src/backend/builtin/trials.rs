//! The nodes on which a job's runs cannot start, as when a mount is missing there.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::NodeKey;

const FALSE_STARTS: u32 = 3;

/// Not stored: after a restart of the head, a bad node costs a few runs again.
#[derive(Default)]
pub struct Trials {
    false_starts: BTreeMap<NodeKey, u32>,
    /// Where a run has started, so that another's false start is its own fault.
    proven: BTreeSet<NodeKey>,
}

impl Trials {
    /// Says whether this makes the job shun the node.
    pub fn note(&mut self, node: NodeKey, has_started: bool) -> bool {
        if has_started || self.proven.contains(&node) {
            self.proven.insert(node);
            self.false_starts.remove(&node);
            return false;
        }
        let count = self.false_starts.entry(node).or_default();
        *count += 1;
        *count == FALSE_STARTS
    }

    /// For a node that has said itself that it is at fault.
    pub fn condemn(&mut self, node: NodeKey) {
        self.proven.remove(&node);
        self.false_starts.insert(node, FALSE_STARTS);
    }

    pub fn shunned(&self) -> BTreeSet<NodeKey> {
        self.false_starts.iter().filter(|(_, count)| **count >= FALSE_STARTS).map(|(node, _)| *node).collect()
    }
}
