//! How many nodes of elastic pools the queue could use: a copy of the planner is given nodes that are not there.
//! So whatever keeps a job from starting, be it a limit, a licence or its size, also keeps it from asking for nodes.

use std::collections::{BTreeSet, HashMap};

use super::{Availability, Build, Demand, Misfit, Offer, Planner, Time, Want};
use crate::model::{JobKey, NodeKey};

/// Above those of real nodes, which therefore fill first.
const FIRST_KEY: i64 = i64::MAX / 2;

/// How near a pool's further nodes are. Work is tried on them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Coming,
    Allowed,
    /// Below its maximum, but it would not order them now.
    Denied,
    /// Above its maximum. Jobs are told nothing of these.
    Beyond,
}

/// What one pool could add.
#[derive(Clone, Debug, Default)]
pub struct Prospect {
    pub build: Build,
    /// For each [`Stage`].
    pub nodes: [u32; 4],
}

#[derive(Debug, Default)]
pub struct Growth {
    /// For each prospect, how many of each [`Stage`] would get work.
    pub used: Vec<[u32; 4]>,
    /// For each job that would run there: the stage at which it would start, of which prospect, and on how many nodes.
    pub jobs: HashMap<JobKey, (Stage, usize, u32)>,
}

impl Planner {
    /// A copy with up to `most` jobs from the front of the queue, and as many of those that lack nodes.
    pub fn excerpt_for_growth(&self, most: usize) -> Self {
        let mut copy = self.excerpt(&[self.front(most), self.set_aside(most)].concat());
        copy.nodes.expect_all_back();
        copy
    }

    /// It is asked of a copy. Earlier prospects fill first.
    pub fn growth(mut self, prospects: &[Prospect], now: Time) -> Growth {
        let (mut phantoms, mut used, mut jobs) = (Vec::new(), HashMap::new(), HashMap::new());
        for stage in [Stage::Coming, Stage::Allowed, Stage::Denied, Stage::Beyond] {
            for (index, Prospect { build, nodes }) in prospects.iter().enumerate() {
                let count = nodes[stage as usize];
                if count == 0 || self.jobs.values().all(|it| !it.demand.is_waiting()) {
                    continue;
                }
                self.add_phantoms(build, count, phantoms.len());
                phantoms.extend(std::iter::repeat_n((stage, index), count as usize));
                let mut places = HashMap::<JobKey, BTreeSet<usize>>::new();
                for (job, step) in self.review(now).steps {
                    let new = step.nodes().into_iter().filter_map(|node| usize::try_from(node.0 - FIRST_KEY).ok());
                    places.entry(job).or_default().extend(new);
                }
                for (job, places) in places.into_iter().filter(|(_, places)| !places.is_empty()) {
                    if stage < Stage::Beyond {
                        jobs.entry(job).or_insert((stage, index, places.len() as u32));
                    }
                    // No node is worth ordering for a job that also needs some that it cannot have.
                    let own = |place: usize| if stage < Stage::Denied { phantoms[place] } else { (stage, index) };
                    places.into_iter().for_each(|place| _ = used.entry(place).or_insert(own(place)));
                }
            }
        }
        let mut growth = Growth { used: vec![[0; 4]; prospects.len()], jobs };
        used.into_values().for_each(|(stage, index)| growth.used[index][stage as usize] += 1);
        growth
    }

    /// Like [`Planner::misfit`], but with each pool at its maximum.
    pub fn misfit_at_most<'a>(&self, demand: &'a Demand, pools: &[(Build, u32)]) -> Option<(&'a Want, Misfit)> {
        let misfit = self.misfit(demand)?;
        if pools.is_empty() {
            return Some(misfit);
        }
        let (mut grown, mut added) =
            (Self { rules: self.rules.clone(), nodes: self.nodes.clone(), ..Self::default() }, 0);
        for (build, max) in pools {
            let classes = self.nodes.classes.iter().filter(|class| class.build.pool == build.pool);
            let count = max.saturating_sub(classes.map(|class| class.all.len() as u32).sum());
            grown.add_phantoms(build, count, added);
            added += count as usize;
        }
        grown.misfit(demand)
    }

    fn add_phantoms(&mut self, build: &Build, count: u32, before: usize) {
        for key in (FIRST_KEY + before as i64..).take(count as usize) {
            let offer =
                Offer { name: String::new(), build: build.clone(), availability: Availability::Ready, until: None };
            self.set_offer(NodeKey(key), Some(offer));
        }
    }
}
