//! What heartbeats measured. It is kept in memory until the next sample, since it is not worth a write each.

use std::collections::HashMap;

use super::{Hub, locked};
use crate::link::work::Usage;
use crate::model::metric::{Blend, Sample};
use crate::model::reading::Reading;
use crate::model::{AllocationKey, NodeKey};

/// Of one heartbeat.
const MAX_ALLOCATIONS: usize = 4096;

#[derive(Default)]
pub struct Pulse {
    pub latest: Reading,
    /// The memory that each allocation uses now, in megabytes.
    pub memory_mb: HashMap<AllocationKey, u64>,
    since_last_sample: Blend,
    is_sampled: bool,
}

impl Hub {
    pub(super) fn note_pulse(&self, node: NodeKey, reading: &mut Reading, usage: &[(AllocationKey, Usage)]) {
        let mut pulses = locked(&self.pulses);
        let pulse = pulses.entry(node).or_default();
        pulse.since_last_sample.add_time(&Sample::of_reading(reading), 1);
        pulse.latest.clone_from(reading);
        // They would tell everyone who sees the node of others' jobs.
        reading.families = Vec::new();
        pulse.memory_mb = usage.iter().take(MAX_ALLOCATIONS).map(|(key, it)| (*key, it.memory_mb)).collect();
        pulse.is_sampled = false;
    }

    /// None unless the node was heard lately.
    pub fn pulse<T>(&self, node: NodeKey, read: impl FnOnce(&Pulse) -> T) -> Option<T> {
        locked(&self.pulses).get(&node).map(read)
    }

    /// The mean readings of each node that was heard since the last call. The others are forgotten.
    pub fn take_samples(&self) -> HashMap<NodeKey, Sample> {
        let mut pulses = locked(&self.pulses);
        pulses.retain(|_, pulse| !std::mem::replace(&mut pulse.is_sampled, true));
        pulses.iter_mut().map(|(node, pulse)| (*node, std::mem::take(&mut pulse.since_last_sample).sample())).collect()
    }
}
