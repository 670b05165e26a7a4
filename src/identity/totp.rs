//! Codes from an authenticator app (RFC 6238), with the parameters that every app has: SHA-1, six digits, 30 seconds.

use aws_lc_rs::{constant_time, hmac};
use data_encoding::BASE32_NOPAD;
use jiff::Timestamp;

use crate::link::secret;

const STEP_SECONDS: i64 = 30;

/// In base 32, as apps take it.
pub fn new_key() -> String {
    BASE32_NOPAD.encode(&secret::random::<20>())
}

/// 80 bits, as `abcd-efgh-ijkl-mnop`.
pub fn new_recovery_code() -> String {
    let code = BASE32_NOPAD.encode(&secret::random::<10>()).to_lowercase();
    [0, 4, 8, 12].map(|at| &code[at..at + 4]).join("-")
}

/// Without the spaces and hyphens with which codes are shown, in lower case.
pub fn plain(typed: &str) -> String {
    typed.chars().filter(|letter| letter.is_alphanumeric()).collect::<String>().to_lowercase()
}

/// The number of the step that has this code: the present one or, for clocks that differ, a neighbour.
pub fn step_of(key: &str, typed: &str, now: Timestamp) -> Option<i64> {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &BASE32_NOPAD.decode(key.as_bytes()).ok()?);
    let (typed, present) = (plain(typed), now.as_second() / STEP_SECONDS);
    let has_it =
        |step: &i64| constant_time::verify_slices_are_equal(code(&key, *step).as_bytes(), typed.as_bytes()).is_ok();
    (present - 1..=present + 1).find(has_it)
}

fn code(key: &hmac::Key, step: i64) -> String {
    let digest = hmac::sign(key, &step.to_be_bytes());
    let digest = digest.as_ref();
    let part = digest[usize::from(digest[19] & 0xf)..].first_chunk().expect("the digest has 20 bytes");
    format!("{:06}", (u32::from_be_bytes(*part) & 0x7fff_ffff) % 1_000_000)
}

/// What an app reads from a QR code.
pub fn address(key: &str, site: &str, login: &str) -> String {
    let [site, login] =
        [site, login].map(|it| form_urlencoded::byte_serialize(it.as_bytes()).collect::<String>().replace('+', "%20"));
    format!("otpauth://totp/{site}:{login}?secret={key}&issuer={site}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_codes_of_the_standard_hold_for_their_step_and_its_neighbours() {
        let key = BASE32_NOPAD.encode(b"12345678901234567890");
        for (second, code) in [(59, "287082"), (1_111_111_109, "081 804"), (20_000_000_000, "353130")] {
            let found =
                [-60, -30, 0, 30, 60].map(|off| step_of(&key, code, Timestamp::from_second(second + off).unwrap()));
            assert_eq!(found[1..], [Some(second / 30), Some(second / 30), Some(second / 30), None]);
            assert_eq!(step_of(&key, &code[..5], Timestamp::from_second(second).unwrap()), None);
        }
    }
}
