//! Random secrets, and the digests that are stored in their place.

use aws_lc_rs::digest::{SHA256, digest};
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

pub fn random<const BYTES: usize>() -> [u8; BYTES] {
    let mut bytes = [0; BYTES];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a random source");
    bytes
}

/// 256 random bits, safe in URLs, cookies and shell words.
pub fn generate() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(random::<32>())
}

pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes.as_ref()))
}

/// What only a holder of the key can write under this text.
pub fn sign(key: &str, text: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), text.as_bytes()))
}

pub fn is_signed(key: &str, text: &str, signature: &str) -> bool {
    aws_lc_rs::constant_time::verify_slices_are_equal(sign(key, text).as_bytes(), signature.as_bytes()).is_ok()
}
