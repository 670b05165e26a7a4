//! Random secrets, and the digests that are stored in their place.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

/// 256 random bits, safe in URLs, cookies and shell words.
pub fn generate() -> String {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a random source");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, bytes.as_ref()))
}
