//! The exit codes that count as success, written as `0,3,10..20` or `0..max`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{MAX_LABEL_CHARS, shorten};

#[derive(Default)]
pub struct ExitCodes(Vec<RangeInclusive<i32>>);

impl ExitCodes {
    pub fn contains(&self, code: i32) -> bool {
        if self.0.is_empty() { code == 0 } else { self.0.iter().any(|range| range.contains(&code)) }
    }
}

impl FromStr for ExitCodes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LABEL_CHARS {
            return Err(format!("A list of exit codes is at most {MAX_LABEL_CHARS} characters long. Use ranges."));
        }
        let number = |word: &str| match word.trim().to_ascii_lowercase().as_str() {
            "min" => Some(i32::MIN),
            "max" => Some(i32::MAX),
            digits => digits.parse().ok(),
        };
        let range = |item: &str| {
            let (first, last) = item.split_once("..").unwrap_or((item, item));
            let range = number(first).zip(number(last)).map(|(first, last)| first..=last).filter(|it| !it.is_empty());
            range.ok_or_else(|| format!("{:?} is no exit code or range. Write them as 0,3,10..20.", shorten(item, 30)))
        };
        text.split([',', ';'])
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(range)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codes_and_ranges_are_read() {
        let valid =
            |text: &str| Vec::from_iter((0..6).filter(|code| text.parse::<ExitCodes>().unwrap().contains(*code)));
        assert_eq!([valid(""), valid("1, 3..4;"), valid("4..MAX")], [vec![0], vec![1, 3, 4], vec![4, 5]]);
        assert!(["3..1", "1-3", "x"].iter().all(|text| text.parse::<ExitCodes>().is_err()));
    }
}
