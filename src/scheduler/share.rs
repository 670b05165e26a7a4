//! Part of one node: which cores, which GPUs, and how much memory.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, BitAnd, Range, Sub};

use serde::{Deserialize, Serialize};

use crate::model::node::MAX_CORES_PER_NODE;
use crate::model::ranges::RangeSet;

pub type Cores = Bits<{ MAX_CORES_PER_NODE as usize / 64 }>;
pub type Gpus = Bits<1>;

/// A set of small numbers. Stored as `0-3,8`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "RangeSet", into = "RangeSet")]
pub struct Bits<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Bits<WORDS> {
    pub fn of(Range { start, end }: Range<u32>) -> Self {
        let below = |bound: u32, word: usize| match bound.saturating_sub(word as u32 * 64) {
            64.. => u64::MAX,
            bits => (1 << bits) - 1,
        };
        Self(std::array::from_fn(|word| below(end, word) & !below(start, word)))
    }

    pub fn count(&self) -> u32 {
        self.0.iter().filter(|word| **word != 0).map(|word| word.count_ones()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == [0; WORDS]
    }

    pub fn members(self) -> impl Iterator<Item = u32> {
        let words = (0..).zip(self.0).filter(|(_, word)| *word != 0);
        words.flat_map(|(at, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| at * 64 + bit))
    }

    /// As many as it has of `count`, those in `preferred` first and then the lowest.
    pub fn pick(self, count: u32, preferred: Self) -> Self {
        (self & preferred).members().chain((self - preferred).members()).take(count as usize).collect()
    }

    fn with(mut self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        (0..WORDS).for_each(|word| self.0[word] = combine(self.0[word], other.0[word]));
        self
    }
}

impl<const WORDS: usize> Default for Bits<WORDS> {
    fn default() -> Self {
        Self([0; WORDS])
    }
}

impl<const WORDS: usize> FromIterator<u32> for Bits<WORDS> {
    fn from_iter<I: IntoIterator<Item = u32>>(members: I) -> Self {
        let mut words = [0; WORDS];
        members.into_iter().for_each(|member| words[member as usize / 64] |= 1 << (member % 64));
        Self(words)
    }
}

impl<const WORDS: usize> Add for Bits<WORDS> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.with(other, std::ops::BitOr::bitor)
    }
}

impl<const WORDS: usize> Sub for Bits<WORDS> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.with(other, |one, other| one & !other)
    }
}

impl<const WORDS: usize> BitAnd for Bits<WORDS> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.with(other, BitAnd::bitand)
    }
}

impl<const WORDS: usize> From<RangeSet> for Bits<WORDS> {
    fn from(set: RangeSet) -> Self {
        set.ranges().map(Self::of).fold(Self::default(), Add::add)
    }
}

impl<const WORDS: usize> From<Bits<WORDS>> for RangeSet {
    fn from(bits: Bits<WORDS>) -> Self {
        let mut set = Self::default();
        set.extend(bits.members().map(|member| member..member + 1));
        set
    }
}

impl<const WORDS: usize> fmt::Debug for Bits<WORDS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]", RangeSet::from(*self))
    }
}

/// Subtraction stops at nothing, since a node can come back smaller than its work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub cores: Cores,
    pub gpus: Gpus,
    pub memory_mb: u64,
}

impl Share {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What a job needs of a node where it keeps this much, has these runs, and has held `before`.
    pub fn kept_beside(self, runs: impl Iterator<Item = Self> + Clone, before: Self) -> Self {
        let busy: Self = runs.clone().sum();
        let outside: u64 = runs.filter(|run| !(run.cores - self.cores).is_empty()).map(|run| run.memory_mb).sum();
        // Its idle cores are of no use without their memory, but it takes none that it was not given.
        let memory_mb = (self.memory_mb + outside).min(before.memory_mb).max(busy.memory_mb).max(self.memory_mb);
        Self { memory_mb, ..busy + self }
    }

    pub fn covers(self, other: Self) -> bool {
        (other - self).is_empty()
    }
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cores: self.cores + other.cores,
            gpus: self.gpus + other.gpus,
            memory_mb: self.memory_mb + other.memory_mb,
        }
    }
}

impl Sub for Share {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        let memory_mb = self.memory_mb.saturating_sub(other.memory_mb);
        Self { cores: self.cores - other.cores, gpus: self.gpus - other.gpus, memory_mb }
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), Add::add)
    }
}
