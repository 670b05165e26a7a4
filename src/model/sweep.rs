//! Parametric sweeps, and how a value enters commands and paths.

use serde::{Deserialize, Serialize};

use super::{Invalid, units};

pub const MAX_STEPS: u32 = 1_000_000;

/// One subtask for each value from `start` to `end`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Sweep {
    pub start: i32,
    pub end: i32,
    /// Defaults to 1.
    #[serde(default = "one")]
    pub step: u32,
}

fn one() -> u32 {
    1
}

impl Sweep {
    pub fn check(&self) -> Result<(), Invalid> {
        if self.step == 0 {
            return Err(Invalid::new("step", "A sweep's step must be 1 or more."));
        }
        if self.end < self.start {
            let message = format!("The sweep ends at {}, before its start at {}.", self.end, self.start);
            return Err(Invalid::new("end", message));
        }
        if self.steps() > MAX_STEPS {
            let message = format!("A sweep has at most {} steps; split this one.", units::grouped(MAX_STEPS));
            return Err(Invalid::new("end", message));
        }
        Ok(())
    }

    pub fn steps(&self) -> u32 {
        (self.end.abs_diff(self.start) / self.step.max(1)).saturating_add(1)
    }

    /// Subtasks count from 1.
    pub fn value(&self, subtask: u32) -> i64 {
        i64::from(self.start) + (i64::from(subtask) - 1) * i64::from(self.step)
    }
}

/// The value of a subtask, if the subtasks run through these ranges in turn.
pub fn value_among(ranges: &[Sweep], mut subtask: u32) -> Option<i64> {
    let (last, others) = ranges.split_last()?;
    for range in others {
        if subtask <= range.steps() {
            return Some(range.value(subtask));
        }
        subtask -= range.steps();
    }
    Some(last.value(subtask))
}

/// The inverse of [`value_among`].
pub fn subtask_among(ranges: &[Sweep], value: i64) -> Option<u32> {
    let mut before = 0;
    ranges.iter().find_map(|range| {
        let steps = u32::try_from(value.checked_sub(range.start.into())? / i64::from(range.step.max(1))).ok();
        let found = steps.filter(|steps| *steps < range.steps() && range.value(steps + 1) == value);
        before += range.steps();
        found.map(|steps| before - range.steps() + steps + 1)
    })
}

/// One range that covers them all.
pub fn span(ranges: &[Sweep]) -> Option<Sweep> {
    ranges.iter().copied().reduce(|all, it| Sweep { start: all.start.min(it.start), end: all.end.max(it.end), step: 1 })
}

/// HPC Pack's rule: a run of `*` becomes the value, padded with zeros to the run's length,
/// and `^` escapes `*` and itself.
pub fn replace_asterisks(text: &str, value: i64) -> String {
    let mut result = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '^' => result.push(chars.next_if(|next| matches!(next, '*' | '^')).unwrap_or('^')),
            '*' => {
                let run = 1 + std::iter::from_fn(|| chars.next_if_eq(&'*')).count();
                let digits = value.to_string();
                result.extend(std::iter::repeat_n('0', run.saturating_sub(digits.len())));
                result.push_str(&digits);
            }
            _ => result.push(c),
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asterisks_follow_hpc_packs_rule() {
        let cases = [
            ("in*.dat", 7, "in7.dat"),
            ("in***.dat", 7, "in007.dat"),
            ("**", 123, "123"),
            ("ls ^*.txt", 7, "ls *.txt"),
            ("^**", 7, "*7"),
            ("^^*", 7, "^7"),
            ("a^b^", 7, "a^b^"),
            ("***", -5, "0-5"),
        ];
        for (text, value, expected) in cases {
            assert_eq!(replace_asterisks(text, value), expected);
        }
    }

    #[test]
    fn the_last_value_does_not_pass_the_end() {
        let sweep = Sweep { start: -3, end: 10, step: 5 };
        assert_eq!((sweep.steps(), sweep.value(3)), (3, 7));
    }

    #[test]
    fn the_widest_range_is_refused_without_overflow() {
        assert_eq!(Sweep { start: i32::MIN, end: i32::MAX, step: 1 }.check().unwrap_err().field, "end");
    }
}
