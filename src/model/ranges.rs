//! Sets of subtask numbers, kept as ranges so that a million waiting steps cost one entry.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Written as `1-5,9`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RangeSet {
    /// Start to exclusive end. Ranges neither overlap nor touch.
    ranges: BTreeMap<u32, u32>,
    len: u32,
}

impl RangeSet {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u32>> + '_ {
        self.ranges.iter().map(|(&start, &end)| start..end)
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<u32>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.ranges.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.ranges.remove(&from);
            self.len -= to - from;
            (start, end) = (start.min(from), end.max(to));
        }
        self.ranges.insert(start, end);
        self.len += end - start;
    }

    pub fn remove(&mut self, Range { start, end }: Range<u32>) {
        if start >= end {
            return;
        }
        while let Some((&from, &to)) = self.ranges.range(..end).next_back().filter(|(_, to)| **to > start) {
            self.ranges.remove(&from);
            self.len -= to - from;
            self.insert(from..start);
            self.insert(end..to);
        }
    }

    /// Removes and returns the lowest numbers: consecutive ones, and at most `most`.
    pub fn take(&mut self, most: u32) -> Option<Range<u32>> {
        let first = self.ranges().next()?;
        let taken = first.start..first.end.min(first.start.saturating_add(most));
        self.remove(taken.clone());
        Some(taken)
    }

    /// Its members that lie in `span`.
    pub fn within(&self, span: Range<u32>) -> Self {
        let mut set = Self::default();
        set.extend(self.ranges().map(|range| range.start.max(span.start)..range.end.min(span.end)));
        set
    }

    /// How many members lie in `span`.
    pub fn count_in(&self, span: Range<u32>) -> u32 {
        let overlapping = self.ranges.range(..span.end).rev().take_while(|(_, to)| **to > span.start);
        overlapping.map(|(&from, &to)| to.min(span.end) - from.max(span.start)).sum()
    }
}

impl Extend<Range<u32>> for RangeSet {
    fn extend<I: IntoIterator<Item = Range<u32>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

impl From<Range<u32>> for RangeSet {
    fn from(range: Range<u32>) -> Self {
        let mut set = Self::default();
        set.insert(range);
        set
    }
}

impl fmt::Display for RangeSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.ranges().enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { "," }, range.start)?;
            if range.len() > 1 {
                write!(f, "-{}", range.end - 1)?;
            }
        }
        Ok(())
    }
}

impl FromStr for RangeSet {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut set = Self::default();
        for part in text.split_terminator(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            set.insert(first.parse()?..last.parse::<u32>()?.saturating_add(1));
        }
        Ok(set)
    }
}

impl Serialize for RangeSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RangeSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn behaves_like_a_plain_set(steps in prop::collection::vec((0..3u8, 0..60u32, 0..12u32), 0..40)) {
            let (mut set, mut plain) = (RangeSet::default(), BTreeSet::new());
            for (action, start, len) in steps {
                let span = start..start + len;
                match action {
                    0 => { set.insert(span.clone()); plain.extend(span.clone()) }
                    1 => { set.remove(span.clone()); plain.retain(|n| !span.contains(n)) }
                    _ => for number in set.take(len + 1).into_iter().flatten() {
                        prop_assert_eq!(plain.pop_first(), Some(number));
                    },
                }
                prop_assert!(set.ranges().flatten().eq(plain.iter().copied()));
                prop_assert_eq!(set.len() as usize, plain.len());
                prop_assert_eq!(set.count_in(start..start + 9) as usize, plain.range(start..start + 9).count());
                prop_assert_eq!(&set.to_string().parse::<RangeSet>()?, &set);
            }
        }
    }
}
