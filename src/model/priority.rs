//! A job's priority: 0 to 4000, with a name at each thousand.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const NAMES: [&str; 5] = ["lowest", "below_normal", "normal", "above_normal", "highest"];

/// `lowest`, `below_normal`, `normal`, `above_normal` or `highest`, or a number from 0 to 4000.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "serde_json::Value", into = "String")]
#[schema(value_type = String, example = "normal")]
pub struct Priority(u16);

impl Priority {
    pub const NAMED: [Self; 5] = [Self(0), Self(1000), Self(2000), Self(3000), Self(4000)];
    pub const HIGHEST: Self = Self(4000);

    pub fn number(self) -> u16 {
        self.0
    }

    pub fn from_number(number: i64) -> Option<Self> {
        u16::try_from(number).ok().map(Self).filter(|priority| *priority <= Self::HIGHEST)
    }
}

impl Default for Priority {
    fn default() -> Self {
        Self(2000)
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMED.iter().position(|named| named == self) {
            Some(position) => f.pad(NAMES[position]),
            None => self.0.fmt(f),
        }
    }
}

impl FromStr for Priority {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let letters = |name: &str| name.replace(['_', '-', ' '], "").to_ascii_lowercase();
        let named = NAMES.iter().position(|name| letters(name) == letters(text)).map(|position| Self::NAMED[position]);
        named.or_else(|| Self::from_number(text.trim().parse().ok()?)).ok_or_else(|| {
            format!("\"{text}\" is not a priority: use {}, or a number from 0 to 4000", NAMES.join(", "))
        })
    }
}

impl TryFrom<serde_json::Value> for Priority {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<Priority> for String {
    fn from(priority: Priority) -> Self {
        priority.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_one_scale() {
        for text in ["AboveNormal", "above-normal", "Above normal", "3000"] {
            assert_eq!(text.parse::<Priority>().unwrap().to_string(), "above_normal");
        }
        assert_eq!(serde_json::from_str::<Priority>("2500").unwrap().to_string(), "2500");
        assert!("4001".parse::<Priority>().unwrap_err().contains("0 to 4000"));
    }
}
