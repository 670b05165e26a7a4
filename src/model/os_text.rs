//! Paths and environment values are bytes, but JSON, URLs and SQL carry text.
//!
//! A byte that is not part of valid UTF-8 travels as the private-use character U+10FF00 + byte.
//! Those characters are themselves escaped byte by byte, so every name survives the round trip.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

const BASE: u32 = 0x10_FF00;

fn escape(byte: u8) -> char {
    char::from_u32(BASE + u32::from(byte)).expect("the last plane holds no surrogates")
}

fn unescape(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(BASE)?).ok().filter(|byte| !byte.is_ascii())
}

pub fn encode(bytes: impl AsRef<OsStr>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().as_bytes().utf8_chunks() {
        for c in chunk.valid().chars() {
            match unescape(c) {
                Some(_) => text.extend(c.encode_utf8(&mut [0; 4]).bytes().map(escape)),
                None => text.push(c),
            }
        }
        text.extend(chunk.invalid().iter().copied().map(escape));
    }
    text
}

pub fn decode(text: &str) -> OsString {
    let mut bytes = Vec::with_capacity(text.len());
    for c in text.chars() {
        match unescape(c) {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    OsString::from_vec(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn ordinary_names_are_left_alone() {
        assert_eq!(encode("결과/a #b%20?.txt"), "결과/a #b%20?.txt");
    }

    #[test]
    fn a_name_that_holds_an_escape_character_survives() {
        assert_eq!(decode(&encode("a\u{10FFFF}")), "a\u{10FFFF}");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn any_bytes_survive(bytes: Vec<u8>) {
            let name = OsString::from_vec(bytes);
            prop_assert_eq!(decode(&encode(&name)), name);
        }
    }
}
