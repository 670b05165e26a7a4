//! Lines of OpenSSH's `authorized_keys`.

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Invalid, shorten};

const MAX_KEY_BYTES: usize = 8192;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SshKey {
    /// The fingerprint, spelled for a URL.
    pub id: String,
    /// Such as `ssh-ed25519`.
    pub kind: String,
    /// As `ssh-keygen -l` shows it.
    pub fingerprint: String,
    pub comment: String,
}

impl SshKey {
    /// None for a line that holds no key. Options before the key are passed over.
    pub fn read(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().take_while(|_| !line.trim_start().starts_with('#')).collect();
        (1..words.len()).find_map(|at| {
            let (kind, bytes) = (words[at - 1], BASE64_STANDARD.decode(words[at]).ok()?);
            let hash = Some(digest(&SHA256, &bytes)).filter(|_| is_whole(kind, &bytes))?;
            Some(Self {
                id: BASE64_URL_SAFE_NO_PAD.encode(hash),
                kind: shorten(kind, 64),
                fingerprint: format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(hash)),
                comment: shorten(&words[at + 1..].join(" "), 200),
            })
        })
    }

    /// What someone pasted, and the line to keep for it.
    pub fn pasted(text: &str) -> Result<(Self, String), Invalid> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
        let why = match Self::read(&line) {
            _ if text.contains("PRIVATE KEY") || text.starts_with("PuTTY-User-Key-File") => {
                "This is a private key, which should stay on your computer. Paste the file that ends in .pub."
            }
            _ if text.contains("BEGIN SSH2 PUBLIC KEY") => {
                "This key is in PuTTY's format. `ssh-keygen -i -f FILE` prints it as OpenSSH wants it."
            }
            _ if text.len() > MAX_KEY_BYTES => "This is too long for a public key.",
            _ if text.lines().filter_map(Self::read).count() > 1 => "Add one key at a time.",
            Some(key) if line.starts_with(&key.kind) && !line.contains(char::is_control) => return Ok((key, line)),
            _ => "This is not a whole public key. Paste the one line that begins with its kind, such as ssh-ed25519.",
        };
        Err(Invalid::new("key", why))
    }
}

/// A key is a row of fields, each after its length, and the first is its kind.
fn is_whole(kind: &str, mut bytes: &[u8]) -> bool {
    let mut fields = Vec::new();
    while let Some((length, rest)) = bytes.split_first_chunk() {
        let Some((field, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize) else { return false };
        fields.push(field);
        bytes = rest;
    }
    bytes.is_empty() && fields.len() >= 2 && fields[0] == kind.as_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn line(key: &[u8; 32]) -> String {
        format!("ssh-ed25519 {}", BASE64_STANDARD.encode([b"\0\0\0\x0bssh-ed25519\0\0\0\x20", &key[..]].concat()))
    }

    #[test]
    fn what_is_not_one_public_key_is_refused_with_the_cause() {
        let key = line(&[1; 32]);
        for (text, cause) in [
            ("-----BEGIN OPENSSH PRIVATE KEY-----".into(), "private key"),
            ("---- BEGIN SSH2 PUBLIC KEY ----".into(), "ssh-keygen -i"),
            (format!("{key}\n{}", line(&[2; 32])), "one key at a time"),
            (key[..key.len() - 4].to_owned(), "not a whole"),
            (key.replace("ssh-ed25519 ", "ssh-rsa "), "not a whole"),
            (format!("command=\"true\" {key}"), "not a whole"),
        ] {
            assert!(SshKey::pasted(&text).unwrap_err().message.contains(cause), "{text}");
        }
        assert_eq!(SshKey::read(&format!("# {key}")), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_key_is_the_same_however_it_is_pasted_or_restricted(bytes: [u8; 32], comment in "[a-z@é한]{0,9}") {
            let clean = format!("{} {comment}", line(&bytes));
            let (key, kept) = SshKey::pasted(&format!("\u{feff} {}\r\n", clean.replace(' ', " \t"))).unwrap();
            prop_assert_eq!((kept.as_str(), &key.comment), (clean.trim(), &comment));
            prop_assert_eq!(SshKey::read(&format!("command=\"echo a b\",no-pty {clean}")), Some(key));
        }
    }
}
